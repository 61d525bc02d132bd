"""Files of results, read piece by piece into totals by arm, so that memory stays flat."""

import io
import sys
from collections.abc import Iterator
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli import subtotals
from pmbandit.cli.cells import Numbers, refuse_first
from pmbandit.cli.defaults import refuse_unlikely_factors
from pmbandit.cli.header import Header, find_header
from pmbandit.cli.levels import Factor
from pmbandit.cli.options import BINARY_MODELS, MAX_ARMS, Request
from pmbandit.cli.rows import Rows, text_lines
from pmbandit.cli.text import listed, name_key, quoted

_LARGEST = 2.0**53


class Results(NamedTuple):
    """Totals of groups of rows. An arm has one group for each piece in which it occurs."""

    levels: pd.DataFrame
    """A categorical column per factor."""
    totals: pd.DataFrame
    """``trials``, ``total`` and ``squares``, as ``Agent.update`` takes them."""


def read_results(request: Request) -> Results:
    """Read and check all files. An error names the file, the row and the cause."""
    if not request.files and sys.stdin.isatty():
        raise click.UsageError("name a file of results, or pipe one in")
    reader = _Reader(request)
    for file in request.files or ["-"]:
        name = "standard input" if file == "-" else file
        try:
            with click.open_file(file, "rb") as binary:
                stream = io.TextIOWrapper(binary, request.encoding)
                try:
                    reader.read(text_lines(stream))
                finally:
                    stream.detach()  # standard input is not ours to close
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return reader.results()


class _Reader:
    def __init__(self, request: Request) -> None:
        self.request, self.rows = request, 0
        self.factors: list[Factor] = []
        self.groups: list[pd.DataFrame] = []
        self.arms: set[object] = set()

    def _factor_positions(self, header: Header) -> list[int]:
        request = self.request
        asked = {name_key(name) for name in request.columns}
        names = request.factors or [name for name in header.named if name_key(name) not in asked]
        if not names:
            raise ValueError(f"row {header.row}: no column is left to tell the arms apart")
        if not self.factors:
            spelled = [header.names[header.position(name)] for name in names]
            self.factors = [Factor(name, request.exact_levels) for name in spelled]
        known = [factor.name for factor in self.factors]
        if set(map(name_key, names)) != set(map(name_key, known)):
            raise ValueError(
                f"row {header.row}: the factors are {listed(names)} here but {listed(known)} in "
                "the first file; name the common ones with --factors"
            )
        return [header.position(name) for name in known]

    def read(self, lines: Iterator[str]) -> None:
        request, header = self.request, find_header(lines, self.request)
        factors = self._factor_positions(header)
        counts = [header.position(name) for name in (request.rewards, request.trials) if name]
        unnamed = [at for at in range(header.end) if not header.names[at] and not request.factors]
        is_binary = request.model in BINARY_MODELS
        whole = is_binary or request.model == "poisson"
        rewards = Numbers(request, header.sep, whole, binary=is_binary and not request.trials)
        trials = Numbers(request, header.sep, whole=True)

        # Among single rewards of 0 or 1, a sum is refused as it is.
        may_hold_sums = not (rewards.binary or request.exact_levels)
        kept, rows_before = [], self.rows

        for piece in Rows(header, counts, factors, unnamed).pieces(lines):
            named = {at: piece[at].rename(header.names[at]) for at in (*counts, *factors)}
            totals, pulls = rewards.read(named[counts[0]]), np.ones(len(piece))
            if request.trials:
                pulls = trials.read(named[counts[1]])
                bad = (pulls < 0) | (pulls % 1 != 0) | (pulls > _LARGEST)
                refuse_first(named[counts[1]], bad, "but trials are whole numbers from 0 to 2^53")
            _check_rewards(named[counts[0]], totals, pulls, request)
            pairs = zip(self.factors, factors, strict=True)
            codes = [factor.read(named[at]) for factor, at in pairs]
            self._add(codes, totals, pulls)
            may_hold_sums &= self.rows - rows_before <= subtotals.MOST_ROWS
            if may_hold_sums:
                amounts = np.column_stack([totals, pulls][: len(counts)])
                kept.append((piece.drop(columns=counts), amounts, np.column_stack(codes)))
        if may_hold_sums and kept:
            labels, numbers, levels = zip(*kept, strict=True)
            arms = np.unique(np.vstack(levels), axis=0, return_inverse=True)[1].ravel()
            subtotals.refuse_subtotals(pd.concat(labels), np.vstack(numbers), arms)

    def _add(
        self,
        codes: list[NDArray[np.int64]],
        totals: NDArray[np.float64],
        pulls: NDArray[np.float64],
    ) -> None:
        rows = pd.DataFrame({"trials": pulls, "total": totals})
        by_arm = rows.groupby([pd.Series(column) for column in codes], sort=False)
        groups = by_arm.sum()
        if self.request.model == "normal":
            groups["squares"] = by_arm["total"].var(ddof=0) * groups["trials"]
        self.groups.append(groups)
        self.rows += len(rows)
        self.arms.update(groups.index[: MAX_ARMS + 1])
        if len(self.arms) > MAX_ARMS:
            widest = max(self.factors, key=lambda factor: len(factor.codes))
            raise ValueError(
                f"the factors make more than {MAX_ARMS:,} arms, the limit; {quoted(widest.name)} "
                f"alone has {len(widest.codes):,} levels. Name fewer factors with --factors"
            )

    def results(self) -> Results:
        if not self.groups:
            raise ValueError("there are no rows of results below the header")
        groups = pd.concat(self.groups)
        levels = {
            factor.name: factor.column(groups.index.get_level_values(at).to_numpy())
            for at, factor in enumerate(self.factors)
        }
        results = Results(pd.DataFrame(levels), groups.reset_index(drop=True))
        if not self.request.factors:
            refuse_unlikely_factors(*results, None if self.request.trials else self.rows)
        return results


def _check_rewards(
    column: "pd.Series[str]",
    totals: NDArray[np.float64],
    pulls: NDArray[np.float64],
    request: Request,
) -> None:
    """The family's check of an agent's rewards, here where the row is known."""
    from pmbandit.families import BY_NAME  # It loads Numba, for which no earlier error waits.

    model = request.model
    family = BY_NAME["bernoulli" if model in BINARY_MODELS else model]
    takes = f"{family.describe()}; only --model normal takes any number"
    if model in BINARY_MODELS and request.trials:
        takes = (
            "whole counts from 0, never more than the row's trials; "
            "are --rewards and --trials the right way round?"
        )
    elif model in BINARY_MODELS:
        takes = (
            "0 or 1; for counts of successes add --trials COL, and for other rewards use "
            "--model poisson, exponential or normal"
        )
    refuse_first(column, (pulls == 0) & (totals != 0), "but the row has no trials")
    refuse_first(column, ~family.can_total(totals, pulls), f"but the {model} model takes {takes}")
    if model == "exponential":
        why = (
            "but the exponential model takes only amounts above 0; for amounts that are often 0, "
            "such as revenue per visitor, use --model normal with one row per visitor"
        )
        refuse_first(column, (totals == 0) & (pulls > 0), why)
    refuse_first(column, np.abs(totals) > 1e100, "which is too large; use another unit")
