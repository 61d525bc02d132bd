"""Data rows as the kernels of the random walk take them: pooled, and sorted by cell."""

from typing import NamedTuple

import numpy as np

from pmbandit.history import Statistics
from pmbandit.models.distributions import LEAST_SPREAD
from pmbandit.models.drift import DriftPredictor
from pmbandit.models.drift_parts import Part
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.walk_counts import new_counts
from pmbandit.numerics.walk_rewards import COUNT, Rewards
from pmbandit.rows import DataRows, group_equal

_NO_COUNTS = new_counts(0, np.empty(0, np.int64), np.empty(0), np.empty(0))


class Cells(NamedTuple):
    """Distinct rows. Those from ``first_row[i]`` to the next are in the cell ``numbers[i]``."""

    arms: Ints
    inputs: Floats
    rewards: Rewards
    numbers: Ints
    first_row: Ints
    played: Ints
    """The arms that ``rewards.arm`` counts."""


def by_part(drift: DriftPredictor, statistics: Statistics) -> list[Statistics]:
    """The data of each part. Revenue has whether each visitor bought, and the amounts of sales."""
    assert statistics.rows is not None
    if drift.parts[-1].spread is None:
        return [statistics]
    pulls, rewards = statistics.pulls, statistics.rows.rewards
    sizes = statistics._replace(total=pulls * rewards, squares=np.zeros(len(pulls)))
    if len(drift.parts) == 1:
        return [sizes]
    sales = pulls * (rewards > 0)
    squares = sales * (LEAST_SPREAD * rewards) ** 2
    return [sizes._replace(total=sales), sizes._replace(pulls=sales, squares=squares)]


def cell_numbers(part: Part, rows: DataRows) -> Ints:
    """The place of each row's noise in the table of periods by arms; 0 without periods."""
    return part.period_of(rows.inputs) * part.arms + rows.arms * bool(part.periods)


def by_cell(part: Part, statistics: Statistics) -> Cells:
    """The rows that have pulls."""
    rows = statistics.rows
    assert rows is not None
    numbers, order = cell_numbers(part, rows), np.flatnonzero(statistics.pulls > 0)
    order = order[np.argsort(numbers[order], kind="stable")]
    arms, inputs, values = rows.arms[order], rows.inputs[order], rows.rewards[order]
    pulls, total, squares = (x[order] for x in statistics[:3])
    group = first = np.arange(len(order))
    if len(order) > 1:
        group, first = group_equal([arms, *inputs.T], len(order))
    counts = new_counts(len(first), group, values, pulls) if part.link == COUNT else _NO_COUNTS
    tallies = np.empty((0, 0))
    if part.shares is not None:
        size, scores = len(part.shares.scores), part.shares.scores
        places = group * size + (0.5 * (scores[1:] + scores[:-1])).searchsorted(values)
        tallies = np.bincount(places, pulls, len(first) * size).reshape(-1, size) + 0.0
    if len(first) < len(group):
        weights, means = pulls, total / pulls
        pulls, total = np.bincount(group, pulls), np.bincount(group, total)
        squares = np.bincount(group, squares + weights * (means - (total / pulls)[group]) ** 2)
    rest = np.maximum(pulls - total, 0.0) if part.link in (PROBIT, LOGIT) else pulls
    arms, numbers, played = arms[first], numbers[order[first]], np.bincount(arms).nonzero()[0]
    rewards = Rewards(part.link, total, rest, squares, played.searchsorted(arms), counts, tallies)
    changes = np.ones(len(first) + 1, bool)
    changes[1:-1] = numbers[1:] != numbers[:-1]
    first_row = changes.nonzero()[0]
    return Cells(arms, inputs[first], rewards, numbers[first_row[:-1]], first_row, played)
