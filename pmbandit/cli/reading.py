"""Files of results, read piece by piece into totals, so that memory stays flat."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli import defaults, subtotals
from pmbandit.cli.cells import MISSING, holds, refuse_first
from pmbandit.cli.dates import Period, is_named_for_a_time, share_of_periods
from pmbandit.cli.header import Header, find_header
from pmbandit.cli.levels import Factor
from pmbandit.cli.request import MAX_ARMS, PERIOD_MODELS, Request
from pmbandit.cli.rewards import Rewards, pooled, refuse_totals, settle_model
from pmbandit.cli.rows import pieces
from pmbandit.cli.sources import Text, opened
from pmbandit.cli.text import counted, listed, name_key, quoted

_MOST_GROUPS = 1_000_000


class Results(NamedTuple):
    """Groups of rows. The first three fields have a row for each."""

    levels: pd.DataFrame
    """A categorical column per factor."""
    totals: pd.DataFrame
    """The columns of ``rewards.pooled``."""
    context: pd.DataFrame
    """A categorical column for each of ``--by``, then one for the period, if there is one."""
    period: str | None
    model: str
    remarks: list[str]
    """What was decided for the user."""
    notes: list[str]
    """What every reader of the result must know."""


def read_results(request: Request) -> Results:
    """Read and check all files. An error names the file, the row and the cause."""
    if not request.files and sys.stdin.isatty():
        raise click.UsageError("name a file of results, or pipe one in")
    reader = _Reader(request)
    for file in request.files or ["-"]:
        with opened(file, request) as text:
            reader.read(text)
    return reader.results()


def incomplete(piece: pd.DataFrame, values: list[int], levels: list[int]) -> NDArray[np.bool_]:
    """The rows with a cell missing in these columns. NA is a level like any other."""
    gaps = [holds(piece[at], *MISSING) for at in values] + [holds(piece[at], "") for at in levels]
    return np.asarray(np.any(gaps, axis=0))


def _stacked(
    header: Header, tables: Iterator[pd.DataFrame], arms: list[int]
) -> tuple[Header, Iterator[pd.DataFrame]]:
    """A column per arm as the two columns arm and reward. A blank cell is no pull."""
    names, end = header.names[: header.end], header.end
    kept = [
        "" if at in arms or name_key(x) in ("arm", "reward") else x for at, x in enumerate(names)
    ]

    def stack(piece: pd.DataFrame) -> pd.DataFrame:
        parts = [piece.assign(arm=names[at], reward=piece[at]) for at in arms]
        long = pd.concat(parts).set_axis(range(end + 2), axis=1)
        return long[~holds(long[end + 1], "")]

    return header._replace(names=[*kept, "arm", "reward"]), filter(len, map(stack, tables))


class _Reader:
    def __init__(self, request: Request) -> None:
        self.request, self.skipped = request, 0
        self.named = ("arm",) if request.arm_columns else request.factors
        self.keys: list[Factor | Period] = []
        """The factors, then the segments, then the columns of dates."""
        self.factors: list[str] = []
        self.others: list[str] = []
        self.groups: list[pd.DataFrame] = []
        self.arms: set[object] = set()
        self.rewards = Rewards(request)
        self.uses_periods = request.model in (None, *PERIOD_MODELS) and not request.pools

    def _free(self, header: Header) -> list[str]:
        """The columns that no option names."""
        asked = {
            name_key(x) for x in (*self.request.columns, *self.request.numbers, *(self.named or ()))
        }
        return [name for name in header.named if name_key(name) not in asked]

    def _start(self, header: Header, piece: pd.DataFrame) -> None:
        """Give each column its part, from the first rows."""
        request, free = self.request, self._free(header)
        found = [(x, piece[at].rename(x)) for at, x in enumerate(header.names) if x in free]
        shares = {name: share_of_periods(column) for name, column in found}
        # A date that is often missing, such as that of a purchase, is not the row's own.
        dates = [name for name, share in shares.items() if share >= 0.75]
        self.sparse_dates = [name for name, share in shares.items() if 0.2 < share < 0.75]
        self.others = [name for name in free if name not in dates]
        # A time that is left out unread must not be pooled without a word.
        unread = [name for name in self.others if self.named and self.uses_periods]
        self.sparse_dates += filter(is_named_for_a_time, unread)
        if not (self.named or self.others):
            raise ValueError(
                f"row {header.row}: no column is left to tell the arms apart; "
                "name one with --factors"
            )

        def spelled(names: list[str] | tuple[str, ...]) -> list[str]:
            return [header.names[header.position(name)] for name in names]

        self.dates = spelled([request.period]) if request.period and not request.pools else dates
        self.factors, self.left_out = spelled(self.named or self.others), dates
        self.keys += [Factor(x, request.exact_levels) for x in self.factors + spelled(request.by)]
        self.keys += [Period(x, request.date_order) for x in self.dates if self.uses_periods]

    def _positions(self, header: Header) -> list[int]:
        """Where this file has the columns of the first."""
        dates = {name_key(name) for name in self.left_out}
        names = [name for name in self._free(header) if name_key(name) not in dates]
        if not self.named and set(map(name_key, names)) != set(map(name_key, self.factors)):
            raise ValueError(
                f"row {header.row}: the factors are {listed(names)} here but "
                f"{listed(self.factors)} in the first file; name the common ones with --factors"
            )
        if missing := header.lacks([key.name for key in self.keys]):
            raise ValueError(
                f"row {header.row}: the first file has its periods in {quoted(missing[0])}, which "
                "this one lacks; add the column, or pool the rows with --period none"
            )
        return [header.position(key.name) for key in self.keys]

    def read(self, text: Text) -> None:
        request, header = self.request, find_header(text, self.request)
        counts = [header.position(name) for name in request.arm_columns or request.numbers]
        used = [
            header.position(x) for x in request.columns + ([] if self.named else self._free(header))
        ]
        tables = pieces(text, header, counts, used)
        if request.arm_columns:
            header, tables = _stacked(header, tables, counts)
            counts = [header.position("reward")]
        unnamed = [at for at in range(header.end) if not header.names[at] and not self.named]
        self.rewards.begin(header.sep)
        kept, rows = [], 0
        for piece in tables:
            for at in unnamed:
                why = "but has no name; name it in the header, or choose columns with --factors"
                refuse_first(piece[at].rename(f"column {at + 1}"), ~holds(piece[at], ""), why)
            if not self.keys:
                self._start(header, piece)
                if not (self.named or request.trials):
                    defaults.check_layout(
                        request.numbers[0],
                        piece[counts[0]],
                        {x: piece[header.position(x)] for x in self.factors},
                    )
            keys, levels = self._positions(header), len(self.factors) + len(request.by)
            if request.skip_missing:
                gaps = incomplete(piece, counts + keys[levels:], keys[:levels])
                piece, self.skipped = piece[~gaps], self.skipped + int(gaps.sum())
                if piece.empty:
                    continue
            totals = self.rewards.read([piece[at].rename(header.names[at]) for at in counts])
            pairs = zip(self.keys, keys, strict=True)
            codes = [key.read(piece[at].rename(header.names[at])) for key, at in pairs]
            self._add(codes, totals)
            # Among single rewards of 0 or 1, a sum stands out as it is.
            if (rows := rows + len(piece)) <= subtotals.MOST_ROWS:
                amounts = totals[["total", "trials"][: len(counts)]].to_numpy()
                arms = np.column_stack(codes[: len(self.factors)])
                kept.append((piece.drop(columns=counts), amounts, arms))
        may_hold_sums = self.rewards.may_be_sums and not (
            request.exact_levels or request.arm_columns
        )
        if may_hold_sums and kept and rows <= subtotals.MOST_ROWS:
            labels, numbers, by_factor = zip(*kept, strict=True)
            arms = np.unique(np.vstack(by_factor), axis=0, return_inverse=True)[1].ravel()
            subtotals.refuse_subtotals(pd.concat(labels), np.vstack(numbers), arms)

    def _add(self, codes: list[NDArray[np.int64]], totals: pd.DataFrame) -> None:
        groups = pooled(totals, [*codes, self.rewards.values(totals)])
        self.groups.append(groups)
        if len(self.groups) > 1 and sum(map(len, self.groups[1:])) > max(
            _MOST_GROUPS, len(self.groups[0])
        ):
            self.groups = [self._joined()]
        arms = groups.index.to_frame(index=False).iloc[:, : len(self.factors)].drop_duplicates()
        self.arms.update(arms[: MAX_ARMS + 1].itertuples(index=False, name=None))
        if len(self.arms) > MAX_ARMS:
            widest = max(self.keys[: len(self.factors)], key=lambda factor: len(factor.codes))
            raise ValueError(
                f"the factors make more than {MAX_ARMS:,} arms, the limit; {quoted(widest.name)} "
                f"alone has {len(widest.codes):,} levels. Name fewer factors with --factors"
            )
        if (
            len(dates := [x.name for x in self.keys if isinstance(x, Period) and len(x.codes) > 1])
            > 1
        ):
            raise ValueError(
                f"{listed(dates)} all hold dates; name the one on which an arm was shown with "
                "--period COL, or pool the rows with --period none"
            )

    def _joined(self) -> pd.DataFrame:
        groups = pd.concat(self.groups)
        return pooled(
            groups, [groups.index.get_level_values(at) for at in range(groups.index.nlevels)]
        )

    def results(self) -> Results:
        request = self.request
        if not self.groups:
            what = (
                "every row has a cell missing"
                if self.skipped
                else "there are no rows of results below the header"
            )
            raise ValueError(what)
        groups = self._joined()
        columns = {
            key.name: key.column(groups.index.get_level_values(at).to_numpy())
            for at, key in enumerate(self.keys)
        }
        table = pd.DataFrame(columns)
        totals = groups.reset_index(drop=True).assign(value=groups.index.get_level_values(-1))
        refuse_totals(request, table, totals, self.others)
        period = next((x for x in self.dates if x in table and table[x].nunique() > 1), None)
        segments = list(table.columns[len(self.factors) :][: len(request.by)])
        levels, context = table[self.factors], table[segments + [period] * bool(period)]
        remarks, notes = list[str](), list[str]()
        if request.skip_missing:
            notes.append(f"Skipped {counted(self.skipped, 'row')} with a missing cell.")
        has_trials = bool(request.trials)
        if not self.named and (measures := defaults.measures(levels, context, totals, has_trials)):
            levels = levels.drop(columns=measures)
            remarks.append(f"Left out as measures: {', '.join(measures)}.")
        if self.dates and not (self.uses_periods or request.pools):
            notes.append(
                f"The {request.model} model has no periods, so the rows are pooled over "
                f"{listed(self.dates)}. If traffic and rewards both moved, the wrong arm may "
                "lead; without --model, the periods are used."
            )
        elif self.sparse_dates and not (period or request.period):
            remarks.append(
                f"Too few cells of {quoted(self.sparse_dates[0])} are dates to take it for the "
                "period; --period does so all the same."
            )
        self.rewards.check_whole(levels, context[segments], totals)
        model, said = settle_model(request, levels, context, totals)
        (notes if request.model else remarks).extend(said)
        return Results(levels, totals, context, period, model, remarks, notes)
