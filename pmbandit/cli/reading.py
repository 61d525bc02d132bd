"""Files of results, read piece by piece into totals by arm, so that memory stays flat."""

import io
import re
import sys
from collections.abc import Iterator
from typing import IO, NamedTuple

import click
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.cells import Numbers, refuse_first
from pmbandit.cli.header import Header, find_header
from pmbandit.cli.levels import Factor
from pmbandit.cli.options import BINARY_MODELS, MAX_ARMS, Request
from pmbandit.cli.text import GARBLED, NOT_TEXT, listed, name_key, quoted

CELLS_PER_PIECE = 2_000_000
_SPARE = 8  # columns read beyond the header's, to see a row that is too long
_LARGEST = 2.0**53
_FEWEST_IDS = 50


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
                # What cannot be decoded is refused later, where its row is known.
                stream = io.TextIOWrapper(binary, request.encoding, errors="replace")
                try:
                    reader.read(stream)
                finally:
                    stream.detach()  # standard input is not ours to close
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    return reader.results()


def _pieces(stream: IO[str], header: Header, used: list[int]) -> Iterator[pd.DataFrame]:
    """The rows below the header as categorical text, indexed by their numbers."""
    width = len(header.names) + _SPARE
    try:
        with pd.read_csv(
            _Widened(stream, header.sep * (width - 1)),
            sep=header.sep,
            header=0,
            names=range(width),
            usecols=used,
            index_col=False,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=header.sep != " ",
            low_memory=False,
            chunksize=max(1, CELLS_PER_PIECE // width),
        ) as pieces:
            for piece in pieces:
                columns = {at: _categorical(cells) for at, cells in piece.items()}
                yield pd.DataFrame(columns, piece.index + header.row + 1)
    except pd.errors.ParserError as error:
        if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
            raise ValueError(f"row {header.row + int(found[1])}: a quote is never closed") from None
        raise


def _categorical(cells: "pd.Series[str]") -> "pd.Categorical[str]":
    """Not by ``dtype="category"``, under which pandas may turn text into numbers."""
    codes, distinct = pd.factorize(cells.to_numpy())
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=str))


class _Widened(io.TextIOBase):
    """The rest of a stream under a blank header, which tells pandas how many columns to expect."""

    def __init__(self, stream: IO[str], header: str) -> None:
        self.stream, self.header = stream, header + "\n"

    def read(self, size: int | None = -1) -> str:
        header, self.header = self.header, ""
        # pandas would end a cell at a NUL without a word.
        return header + self.stream.read(size or -1).replace("\0", GARBLED)


def _matches(column: "pd.Series[str]", text: str) -> NDArray[np.bool_]:
    """Which cells hold this text, but for spaces and letter case."""
    cells = column.cat.categories.str.lstrip("\ufeff").str.strip().str.lower()
    return np.asarray(cells == text.lower())[column.cat.codes.to_numpy()]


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
            if garbled := [name for name in spelled if GARBLED in name]:
                raise ValueError(f"row {header.row} holds {quoted(garbled[0])}, {NOT_TEXT}")
            self.factors = [Factor(name, request.exact_levels) for name in spelled]
        known = [factor.name for factor in self.factors]
        if set(map(name_key, names)) != set(map(name_key, known)):
            raise ValueError(
                f"row {header.row}: the factors are {listed(names)} here but {listed(known)} in "
                "the first file; name the common ones with --factors"
            )
        return [header.position(name) for name in known]

    def read(self, stream: IO[str]) -> None:
        request, header = self.request, find_header(stream, self.request)
        factors = self._factor_positions(header)
        counts = [header.position(name) for name in (request.rewards, request.trials) if name]
        end = max(at for at, name in enumerate(header.names) if name) + 1
        beyond = list(range(end, len(header.names) + _SPARE))
        unnamed = [] if request.factors else [at for at in range(end) if not header.names[at]]
        is_binary = request.model in BINARY_MODELS
        whole = is_binary or request.model == "poisson"
        rewards = Numbers(request, header.sep, whole, binary=is_binary and not request.trials)
        trials = Numbers(request, header.sep, whole=True)

        for piece in _pieces(stream, header, [*factors, *counts, *unnamed, *beyond]):
            used = [piece[at] for at in (*counts, *factors)]
            blank = np.all([_matches(column, "") for column in used], axis=0)
            again = [_matches(piece[at], header.names[at]) for at in (*counts, *factors)]
            if (skipped := blank | np.all(again, axis=0)).all():
                continue
            if skipped.any():
                piece = pd.DataFrame(
                    {
                        at: cells[~skipped].cat.remove_unused_categories()
                        for at, cells in piece.items()
                    }
                )
            for at in (*unnamed, *beyond):
                why = "but has no name; name it in the header, or choose columns with --factors"
                if at >= end:
                    why = f"beyond the header's last name; quote any cell that holds {header.sep!r}"
                refuse_first(piece[at].rename(f"column {at + 1}"), ~_matches(piece[at], ""), why)
            named = {at: piece[at].rename(header.names[at]) for at in (*counts, *factors)}
            totals, pulls = rewards.read(named[counts[0]]), np.ones(len(piece))
            if request.trials:
                pulls = trials.read(named[counts[1]])
                bad = (pulls < 0) | (pulls % 1 != 0) | (pulls > _LARGEST)
                refuse_first(named[counts[1]], bad, "but trials are whole numbers from 0 to 2^53")
            _check_rewards(named[counts[0]], totals, pulls, request)
            pairs = zip(self.factors, factors, strict=True)
            self._add([factor.read(named[at], header.sep) for factor, at in pairs], totals, pulls)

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
        for factor in [] if self.request.factors or self.request.trials else self.factors:
            if len(factor.codes) >= max(_FEWEST_IDS, self.rows / 2):
                raise ValueError(
                    f"{quoted(factor.name)} has {len(factor.codes):,} different values in "
                    f"{self.rows:,} rows, like an ID or a time; name the factors with --factors"
                )
        groups = pd.concat(self.groups)
        levels = {
            factor.name: factor.column(groups.index.get_level_values(at).to_numpy())
            for at, factor in enumerate(self.factors)
        }
        return Results(pd.DataFrame(levels), groups.reset_index(drop=True))


def _check_rewards(
    column: "pd.Series[str]",
    totals: NDArray[np.float64],
    pulls: NDArray[np.float64],
    request: Request,
) -> None:
    """The agent checks these too, but only here is the row known and PyMC not yet loaded."""
    model = request.model
    if model in BINARY_MODELS and not request.trials:
        why = (
            f"but the {model} model takes 0 or 1; for counts of successes add --trials COL, and "
            "for other rewards use --model poisson, exponential or normal"
        )
        refuse_first(column, (totals != 0) & (totals != 1), why)
    if model != "normal":
        refuse_first(column, totals < 0, "but only --model normal takes rewards below 0")
    if model in (*BINARY_MODELS, "poisson"):
        refuse_first(column, totals % 1 != 0, f"but the {model} model takes whole counts")
    if model in BINARY_MODELS:
        why = "more than the row's trials; are --rewards and --trials the right way round?"
        refuse_first(column, totals > pulls, why)
    refuse_first(column, (pulls == 0) & (totals != 0), "but the row has no trials")
    refuse_first(column, np.abs(totals) > 1e100, "which is too large; use another unit")
