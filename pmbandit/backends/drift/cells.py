"""Data rows as the kernels of the random walk take them: pooled, and sorted by cell."""

from typing import NamedTuple

import numpy as np

from pmbandit.history import Statistics
from pmbandit.models.drift import DriftPredictor
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.rows import DataRows, group_equal


class Cells(NamedTuple):
    """Distinct rows. Those from ``first_row[i]`` to the next are in the cell ``numbers[i]``."""

    statistics: Statistics
    numbers: Ints
    first_row: Ints


def cell_numbers(drift: DriftPredictor, rows: DataRows) -> Ints:
    """The place of each row's noise in the table of periods by arms."""
    return drift.period_of(rows.inputs) * drift.arms + rows.arms


def by_cell(drift: DriftPredictor, statistics: Statistics) -> Cells:
    """The rows that have pulls."""
    if len(statistics.pulls) == 1 and statistics.rows and statistics.pulls[0] > 0:
        return Cells(statistics, cell_numbers(drift, statistics.rows), np.arange(2))
    seen = statistics.take(np.flatnonzero(statistics.pulls > 0))
    assert seen.rows is not None
    seen = seen.take(np.argsort(cell_numbers(drift, seen.rows), kind="stable"))
    assert seen.rows is not None
    group, first = group_equal([seen.rows.arms, *seen.rows.inputs.T], len(seen.pulls))
    numbers = cell_numbers(drift, seen.rows)[first]
    if len(first) < len(group):
        pulls, total = np.bincount(group, seen.pulls), np.bincount(group, seen.total)
        gaps = seen.total / seen.pulls - (total / pulls)[group]
        squares = np.bincount(group, seen.squares + seen.pulls * gaps**2)
        seen = seen.take(first)._replace(pulls=pulls, total=total, squares=squares)
    first_row = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
    return Cells(
        seen, numbers[first_row[:-1]], first_row if len(numbers) else np.zeros(1, np.int64)
    )


def totals_and_rest(link: int, statistics: Statistics) -> tuple[Floats, Floats]:
    """What ``walk_density.terms`` takes of each row."""
    rest = statistics.failures if link in (PROBIT, LOGIT) else statistics.pulls
    return np.array(statistics.total), np.array(rest)
