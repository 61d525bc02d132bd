"""A linear predictor and its binomial likelihood, at many points at once.

Points are columns, so that the loops over them vectorise. A design is sparse rows and an offset:
(starts, columns, values, offset).
"""

import math

import numpy as np

from pmbandit.numerics.binomial import BLOCK, SLOPE, VALUE, add_terms
from pmbandit.numerics.jit import Floats, Ints, inline, kernel, reduction

type Rows = tuple[Ints, Ints, Floats, Floats]


@inline
def predict_arm(
    rows: Rows, arm: int | np.intp, points: Floats, first: int | np.int64, out: Floats
) -> None:
    """η of one arm at ``out.size`` points from ``first`` on.

    Four columns at a time save most of the loads and stores. The last stands in for missing ones.
    """
    starts, columns, values, offset = rows
    start, last, level = starts[arm], starts[arm + 1] - 1, offset[arm]
    if last < start:
        for i in range(out.size):
            out[i] = level
    for k in range(start, last + 1, 4):
        a, w = values[k], points[columns[k], first:]
        b, x = values[k + 1] if k + 1 <= last else 0.0, points[columns[min(k + 1, last)], first:]
        c, y = values[k + 2] if k + 2 <= last else 0.0, points[columns[min(k + 2, last)], first:]
        d, z = values[k + 3] if k + 3 <= last else 0.0, points[columns[min(k + 3, last)], first:]
        for i in range(out.size):
            out[i] = (level if k == start else out[i]) + a * w[i] + b * x[i] + c * y[i] + d * z[i]


@kernel
def predict(rows: Rows, points: Floats) -> Floats:
    """η, of shape (arms, points)."""
    starts, columns, values, offset = rows
    out = np.empty((offset.size, points.shape[1]))
    if points.shape[1] == 1:
        for arm in range(offset.size):
            out[arm, 0] = offset[arm]
            for k in range(starts[arm], starts[arm + 1]):
                out[arm, 0] += values[k] * points[columns[k], 0]
        return out
    for first in range(0, points.shape[1], BLOCK):
        for arm in range(offset.size):
            predict_arm(rows, arm, points, first, out[arm, first : first + BLOCK])
    return out


@inline
def add_binomial(link: int, eta: Floats, successes: float, failures: float, out: Floats) -> None:
    """Add s·log F(η) + f·log F(−η) to ``out``."""
    for first in range(0, eta.size if successes != 0 or failures != 0 else 0, BLOCK):
        add_terms(
            link, np.int64(VALUE), eta[first : first + BLOCK], successes, failures, out[first:]
        )


@kernel
def log_likelihood(rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats) -> Floats:
    """The log likelihood at each point. Counts may be negative; arms without any cost nothing."""
    out, work = np.zeros(points.shape[1]), np.empty(BLOCK)
    for first in range(0, out.size, BLOCK):
        eta, part = work[: out.size - first], out[first:]
        for arm in range(pulls.size):
            if pulls[arm] != 0 or total[arm] != 0:
                predict_arm(rows, arm, points, first, eta)
                add_terms(link, np.int64(VALUE), eta, total[arm], pulls[arm] - total[arm], part)
    return out


@kernel
def arms_log_likelihood(link: int, eta: Floats, pulls: Floats, total: Floats) -> Floats:
    """``log_likelihood`` from each arm's η, of shape (arms, points)."""
    out = np.zeros(eta.shape[1])
    for arm in range(pulls.size):
        add_binomial(link, eta[arm], total[arm], pulls[arm] - total[arm], out)
    return out


def log_posterior(rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats) -> Floats:
    """``log_likelihood`` plus the log density of N(0, I), without its constant."""
    return log_likelihood(rows, link, points, pulls, total) - 0.5 * _squared_lengths(points)


@kernel
def _squared_lengths(points: Floats) -> Floats:
    """Σ x² of each column."""
    out = np.zeros(points.shape[1])
    for j in range(len(points)):
        for i in range(out.size):
            out[i] += points[j, i] * points[j, i]
    return out


@kernel
def _add_gradient(
    rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats, out: Floats
) -> None:
    starts, columns, values, _ = rows
    work, slope = np.empty(BLOCK), np.empty(BLOCK)
    for first in range(0, points.shape[1], BLOCK):
        eta = work[: points.shape[1] - first]
        for arm in range(pulls.size):
            if pulls[arm] == 0:
                continue
            predict_arm(rows, arm, points, first, eta)
            for i in range(eta.size):
                slope[i] = 0.0
            add_terms(link, np.int64(SLOPE), eta, total[arm], pulls[arm] - total[arm], slope)
            for k in range(starts[arm], starts[arm + 1]):
                value, row = values[k], out[columns[k], first:]
                for i in range(eta.size):
                    row[i] += value * slope[i]


def gradient(rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats) -> Floats:
    """The gradient of ``log_posterior``."""
    _add_gradient(rows, link, points, pulls, total, out := -points)
    return out


@reduction
def largest_skew(rows: Rows, points: Floats, pulls: Floats, total: Floats) -> float:
    """The largest absolute skewness of η among arms with many pulls and almost one outcome."""
    largest, eta = 0.0, np.empty(points.shape[1])
    for arm in range(pulls.size):
        if pulls[arm] < 10 or min(total[arm], pulls[arm] - total[arm]) >= 3:
            continue
        predict_arm(rows, arm, points, np.int64(0), eta)
        mean = second = third = 0.0
        for i in range(eta.size):
            mean += eta[i]
        mean /= eta.size
        for i in range(eta.size):
            away = eta[i] - mean
            second, third = second + away * away, third + away * away * away
        if second > 0:
            largest = max(largest, abs(third) * math.sqrt(eta.size / second) / second)
    return largest
