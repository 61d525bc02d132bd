"""The table of per-arm statistics, and the log of kept rewards.

A table has one column per arm and the rows named below. A log has one row per kept reward, each
pointing to its arm's previous one; row 0 holds only the number of rows in use, and ends each chain.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, direct, inline, kernel

# Likelihoods. STUDENT is the Gaussian with unknown sigma, whose mean has a Student-t posterior.
BERNOULLI, POISSON, EXPONENTIAL, GAUSSIAN, STUDENT, OTHER = range(6)

COUNT, TOTAL, SQUARES, ESTIMATE, LAST = range(5)
ARM, VALUE, WEIGHT, PREVIOUS = range(4)


def new_table(arms: int) -> Floats:
    """A table without data."""
    return np.zeros((5, arms))


def new_log(keep: bool) -> Floats:
    """A log without rewards. One without any row keeps nothing."""
    log = np.zeros((int(keep), 4))
    log[:, 0] = 1
    return log


@kernel
def with_room(log: Floats, rewards: int) -> Floats:
    """The log, or a larger copy, with room for that many more rewards."""
    if len(log) == 0 or log[0, 0] + rewards <= len(log):
        return log
    larger = np.zeros((max(2 * len(log), int(log[0, 0]) + rewards), 4))
    for i in range(int(log[0, 0])):
        for j in range(4):
            larger[i, j] = log[i, j]
    return larger


@inline
def keep(log: Floats, table: Floats, arm: int, value: float, weight: float) -> None:
    """Append a reward that was seen ``weight`` times."""
    if len(log) > 0:
        i = int(log[0, 0])
        log[i, ARM], log[i, VALUE], log[i, WEIGHT] = arm, value, weight
        log[i, PREVIOUS], table[LAST, arm] = table[LAST, arm], i
        log[0, 0] = i + 1


@kernel
def keep_all(log: Floats, table: Floats, rows: Floats) -> None:
    """Append rows of (arm, reward, weight)."""
    for row in rows:
        keep(log, table, int(row[ARM]), row[VALUE], row[WEIGHT])


@inline
def pool(table: Floats, arm: int, n: float, total: float, squares: float, step: float) -> None:
    """Merge ``n`` rewards into an arm's column. ``step`` is the constant step size, or 0."""
    before = table[COUNT, arm]
    if before > 0:
        gap = total / n - table[TOTAL, arm] / before
        squares += gap * gap * n * before / (before + n)
    table[COUNT, arm] = before + n
    table[TOTAL, arm] += total
    table[SQUARES, arm] += squares
    if step > 0:
        share = step if n == 1 else 1.0 - math.pow(1.0 - step, n)
        table[ESTIMATE, arm] += share * (total / n - table[ESTIMATE, arm])


@cache
def direct_pool() -> Callable[..., None]:
    """``pool`` for Python's loop over single rewards."""
    return direct(pool, "(f8[:, ::1], i8, f8, f8, f8, f8)")


@inline
def record_one(table: Floats, log: Floats, arm: int, reward: float, step: float) -> None:
    """Record one reward."""
    pool(table, arm, 1.0, reward, 0.0, step)
    keep(log, table, arm, reward, 1.0)


@kernel
def record(table: Floats, log: Floats, arms: Ints, rewards: Floats, step: float) -> None:
    """Record rewards, one per entry."""
    for i in range(arms.size):
        record_one(table, log, arms[i], rewards[i], step)


@kernel
def record_totals(
    table: Floats, log: Floats, arms: Ints, n: Floats, totals: Floats, squares: Floats, step: float
) -> None:
    """Record totals. A total of several trials enters the log as zeros and ones."""
    for i in range(arms.size):
        if n[i] == 1:
            record_one(table, log, arms[i], totals[i], step)
        elif n[i] > 0:
            pool(table, arms[i], n[i], totals[i], squares[i], step)
            keep(log, table, arms[i], 1.0, totals[i])
            keep(log, table, arms[i], 0.0, n[i] - totals[i])


@kernel
def fade(table: Floats, log: Floats, factor: float) -> None:
    """Multiply the weight of all past data by ``factor``."""
    for row in (COUNT, TOTAL, SQUARES):
        for arm in range(table.shape[1]):
            table[row, arm] *= factor
    for arm in range(table.shape[1]):
        if table[COUNT, arm] < 1e-200:  # before the ratio of total to count loses its digits
            table[COUNT, arm] = table[TOTAL, arm] = table[SQUARES, arm] = 0.0
    if len(log) > 0:
        for i in range(1, int(log[0, 0])):
            log[i, WEIGHT] *= factor


@kernel
def first_outside(values: Floats, low: float, high: float, whole: bool) -> int:
    """The position of the first value outside a family's support, or −1."""
    for i in range(values.size):
        x = values[i]
        if not low <= x <= high or (whole and x != np.floor(x)):
            return i
    return -1
