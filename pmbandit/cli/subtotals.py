"""Rows that are sums of other rows, as pivot tables leave them, and so would count twice.

They are found by their numbers. Honest numbers can add up too, so a match is refused only if
chance would hardly make it, or if the row's text says that it is a sum.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.levels import SUM
from pmbandit.cli.text import listed

MOST_ROWS = 100_000
"""A longer file is a log, not a report, and is not kept for this check."""
_UNLIKELY = 0.003
_HINT = re.compile(
    r"\b((sub)?tota+l[seit]?|sum|som|suma|summ[ae]|somm[ae]|alle?|overall|combined|tous|todos"
    r"|razem|celkem|toplam|итого?|всего)\b|gesamt|ergebnis|[合総总總小集][計计]|합계",
    re.IGNORECASE,
)

type _Amounts = NDArray[np.float64]  # a row each: the rewards, then the trials if there are any


class _Match(NamedTuple):
    at: int
    """The first of the rows that may be sums."""
    text: str
    """What they are called."""
    sums: _Amounts
    """Each sum that came out."""


def refuse_subtotals(labels: pd.DataFrame, amounts: _Amounts, arms: NDArray[np.int64]) -> None:
    """Check one file: its other columns by row number, its numbers, and each row's arm."""
    labels = labels.apply(lambda column: column.astype(str).str.strip())
    for at in _subtotals(labels, amounts, arms):
        raise ValueError(
            f"row {labels.index[at]}: {listed(filter(None, labels.iloc[at]), 4)} looks like the "
            "sum of other rows, which would count twice; remove all such rows, or pass "
            "--exact-levels to take them as written"
        )


def _subtotals(labels: pd.DataFrame, amounts: _Amounts, arms: NDArray[np.int64]) -> Iterator[int]:
    yield from _named(labels, amounts[:, -1], arms)
    every = np.arange(len(labels))
    # The largest row may be a grand total over rows that have subtotals.
    for rows in every, np.delete(every, amounts[:, -1].argmax()):
        for find, order in (_halves, rows), (_blocks, rows), (_blocks, rows[::-1]):
            for match in find(labels.iloc[order], amounts[order]):
                if _HINT.search(match.text) or _chance(match.sums) < _UNLIKELY:
                    yield order[match.at]


def _chance(sums: _Amounts) -> float:
    """Roughly how often two Poisson counts of these sizes are equal. Round trials are planned."""
    if sums.shape[1] == 1:  # single rewards add up too easily
        return 1.0
    free = np.concatenate([sums[:, 0], sums[sums[:, 1] % 10 != 0, 1]])
    return float(np.exp(-0.5 * np.log1p(4 * np.pi * free).sum()))


def _named(
    labels: pd.DataFrame, sizes: NDArray[np.float64], arms: NDArray[np.int64]
) -> Iterator[int]:
    """Rows called Total that are their arm's largest. Distinct visitors need not add up."""
    for _, column in labels.items():
        named = column.isin(list(filter(SUM.fullmatch, column.unique()))).to_numpy()
        if named.any():
            largest = pd.Series(np.where(named, np.nan, sizes)).groupby(arms).transform("max")
            yield from np.flatnonzero(named & (sizes > largest.to_numpy())).tolist()


def _halves(labels: pd.DataFrame, amounts: _Amounts) -> Iterator[_Match]:
    """A level, such as the device All, that holds as much in few rows as all others in more."""
    table, whole = pd.DataFrame(amounts, labels.index), amounts.sum(axis=0)
    for _, column in labels.items() if whole.any() else ():
        sums = table.groupby(column).sum()
        for level in sums.index[np.isclose(2 * sums, whole, rtol=1e-12).all(axis=1)]:
            own = (column == level).to_numpy()
            if 2 * own.sum() >= len(own):
                continue
            first = int(own.argmax())
            yield _Match(first, level, whole[None] / 2)
            for _, other in labels.items():  # if it holds for each variant too, that says more
                parts = table.mul(own, axis=0).groupby(other).sum().to_numpy()
                if np.allclose(2 * parts, table.groupby(other).sum(), rtol=1e-12):
                    yield _Match(first, level, parts)


def _blocks(labels: pd.DataFrame, amounts: _Amounts) -> Iterator[_Match]:
    """The whole file as blocks of rows, each followed by its sum, such as A Total."""
    above = amounts.cumsum(axis=0) - amounts
    # A row is the sum of a block if the running total less the row is that at the block's start.
    before, after = (map(tuple, (above + sign * amounts).round(6).tolist()) for sign in (-1, 1))
    starts, start_of = {(0.0,) * amounts.shape[1]: 0}, {}
    for at, (back, ahead) in enumerate(zip(before, after, strict=True)):
        if starts.get(back, at) < at:
            start_of[at] = starts[back]
            starts.setdefault(ahead, at + 1)
    ends, at = list[int](), len(amounts) - 1
    while at in start_of:
        if at - start_of[at] > 1 and amounts[at].any():
            ends.append(at)
        at = start_of[at] - 1
    if ends:
        first, part = set(labels.iloc[ends[-1]]), set(labels.iloc[ends[-1] - 1])
        yield _Match(ends[-1], " ".join(first - part), amounts[ends])
