"""The table of statistics, with a column per row of data, and the rewards that are kept singly."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, direct, inline, kernel

# Likelihoods. STUDENT is the Gaussian with unknown sigma, whose mean has a Student-t posterior.
BERNOULLI, POISSON, EXPONENTIAL, GAUSSIAN, STUDENT, OTHER = range(6)

# The table's rows. ESTIMATE is the mean by constant steps, SEEN is the count without any discount,
# and LOG_BASE is the term of the log likelihood that holds no parameter.
COUNT, TOTAL, SQUARES, ESTIMATE, SEEN, LOG_BASE = range(6)


class Kept(NamedTuple):
    """Single rewards in the order of their arrival. A record without ``last`` keeps nothing."""

    columns: Ints
    values: Floats
    weights: Floats
    previous: Ints
    """For each reward, the position of the one before it in its column, or −1."""
    last: Ints
    """For each column, the position of its latest reward, or −1."""
    size: Ints
    """The number of rewards, in an array so that a kernel can change it."""


def new_table(columns: int) -> Floats:
    """A table without data."""
    return np.zeros((6, columns))


def new_kept(columns: int) -> Kept:
    """A record without rewards."""
    ints, floats = np.empty(0, np.int64), np.empty(0)
    return Kept(ints, floats, floats, ints, np.full(columns, -1), np.zeros(1, np.int64))


def with_room(kept: Kept, more: int) -> Kept:
    """A record to which ``more`` rewards can be added without changing what ``kept`` holds."""
    if not kept.last.size:
        return kept
    arrays, needed = kept[:4], int(kept.size[0]) + more
    if needed > kept.values.size:
        arrays = tuple(np.resize(x, max(2 * x.size, needed)) for x in arrays)  # type: ignore[assignment]
    return Kept(*arrays, kept.last.copy(), kept.size.copy())


@inline
def keep(kept: Kept, column: int, value: float, weight: float) -> None:
    """Append a reward that was seen ``weight`` times."""
    if kept.last.size:
        i = kept.size[0]
        kept.columns[i], kept.values[i], kept.weights[i] = column, value, weight
        kept.previous[i], kept.last[column], kept.size[0] = kept.last[column], i, i + 1


@kernel
def keep_all(kept: Kept, rewards: Floats) -> None:
    """Append rows of (column, reward, weight)."""
    for row in rewards:
        keep(kept, int(row[0]), row[1], row[2])


@inline
def pool(table: Floats, column: int, n: float, total: float, squares: float, step: float) -> None:
    """Merge ``n`` rewards into a column. ``step`` is the constant step size, or 0."""
    before = table[COUNT, column]
    if before > 0:
        gap = total / n - table[TOTAL, column] / before
        squares += gap * gap * n * before / (before + n)
    table[COUNT, column] = before + n
    table[SEEN, column] += n
    table[TOTAL, column] += total
    table[SQUARES, column] += squares
    if step > 0:
        share = step if n == 1 else 1.0 - math.pow(1.0 - step, n)
        table[ESTIMATE, column] += share * (total / n - table[ESTIMATE, column])


@inline
def is_inside(x: float, low: float, high: float, whole: bool) -> bool:
    """Whether a value lies in a family's support."""
    return low <= x <= high and (not whole or x == np.floor(x))


@kernel
def first_outside(values: Floats, low: float, high: float, whole: bool) -> int:
    """The position of the first value outside a family's support, or −1."""
    for i in range(values.size):
        if not is_inside(values[i], low, high, whole):
            return i
    return -1


@inline
def log_base(family: int, n: float, total: float) -> float:
    """The term without parameters of a total's log likelihood, beyond what a family's own has."""
    return total * math.log(n) - math.lgamma(total + 1.0) if family == POISSON else 0.0


@inline
def _pool_if_inside(
    table: Floats, column: int, reward: float, rules: tuple[int, float, float, bool, float]
) -> bool:
    family, low, high, whole, step = rules
    if not is_inside(reward, low, high, whole):
        return False
    pool(table, column, 1.0, reward, 0.0, step)
    table[LOG_BASE, column] += log_base(family, 1.0, reward)
    return True


@cache
def direct_pool() -> Callable[..., bool]:
    """Check and merge one reward in a single call, which no interrupt can cut in two."""
    return direct(_pool_if_inside, "(f8[:, ::1], i8, f8, Tuple((i8, f8, f8, b1, f8)))")


@kernel
def record(
    table: Floats, kept: Kept, columns: Ints, batch: Floats, family: int, step: float
) -> None:
    """Merge a batch, whose first rows are those of a table, or whose only row is the rewards.

    A total of several trials is kept as zeros and ones.
    """
    if len(batch) == 1 and not kept.last.size:  # Passing ``kept`` on would take most of the time.
        for i in range(columns.size):
            pool(table, columns[i], 1.0, batch[0, i], 0.0, step)
            table[LOG_BASE, columns[i]] += log_base(family, 1.0, batch[0, i])
        return
    for i, column in enumerate(columns):
        n, total = (1.0, batch[0, i]) if len(batch) == 1 else (batch[COUNT, i], batch[TOTAL, i])
        if n == 1:
            pool(table, column, n, total, 0.0 if len(batch) == 1 else batch[SQUARES, i], step)
            keep(kept, column, total, 1.0)
        elif n > 0:
            pool(table, column, n, total, batch[SQUARES, i], step)
            keep(kept, column, 1.0, total)
            keep(kept, column, 0.0, n - total)
        if n > 0:
            table[LOG_BASE, column] += log_base(family, n, total)


@kernel
def fade(table: Floats, kept: Kept, factor: float) -> None:
    """Multiply the weight of all past data by ``factor``."""
    for column in range(table.shape[1]):
        # A count is set to 0 before the ratio of its total to it loses its digits.
        is_gone = table[COUNT, column] * factor < 1e-200
        for row in (COUNT, TOTAL, SQUARES):
            table[row, column] = 0.0 if is_gone else table[row, column] * factor
    for i in range(kept.size[0]):
        kept.weights[i] *= factor
