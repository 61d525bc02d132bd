"""A linear predictor and its binomial likelihood, at many points at once.

Points are columns, so that the loops over them vectorise. A design is sparse rows and an offset:
(starts, columns, values, offset).
"""

import math

import numpy as np

from pmbandit.numerics import vectors
from pmbandit.numerics.jit import Floats, Ints, inline, kernel, reduction
from pmbandit.numerics.links import binomial_terms, log_link

type Rows = tuple[Ints, Ints, Floats, Floats]

_BLOCK = 256  # points at a time, to stay in the first-level cache


@inline
def predict_arm(rows: Rows, arm: int | np.intp, points: Floats, first: int, out: Floats) -> None:
    """η of one arm at ``out.size`` points from ``first`` on."""
    starts, columns, values, offset = rows
    out[:] = offset[arm]
    for k in range(starts[arm], starts[arm + 1]):
        value, row = values[k], points[columns[k], first:]
        for i in range(out.size):
            out[i] += value * row[i]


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
    for first in range(0, points.shape[1], _BLOCK):
        for arm in range(offset.size):
            predict_arm(rows, arm, points, first, out[arm, first : first + _BLOCK])
    return out


@inline
def add_binomial(link: int, eta: Floats, successes: float, failures: float, out: Floats) -> None:
    """Add s·log F(η) + f·log F(−η) to ``out``."""
    if successes != 0:
        for i in range(eta.size):
            out[i] += successes * log_link(link, eta[i])
    if failures != 0:
        for i in range(eta.size):
            out[i] += failures * log_link(link, -eta[i])


@kernel
def log_likelihood(rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats) -> Floats:
    """The log likelihood at each point. Counts may be negative; arms without any cost nothing."""
    out, work = np.zeros(points.shape[1]), np.empty(_BLOCK)
    played = np.flatnonzero((pulls != 0) | (total != 0))
    for first in range(0, out.size, _BLOCK):
        part = out[first : first + _BLOCK]
        eta = work[: part.size]
        for arm in played:
            predict_arm(rows, arm, points, first, eta)
            add_binomial(link, eta, total[arm], pulls[arm] - total[arm], part)
    return out


@kernel
def arms_log_likelihood(link: int, eta: Floats, pulls: Floats, total: Floats) -> Floats:
    """``log_likelihood`` from each arm's η, of shape (arms, points)."""
    out = np.zeros(eta.shape[1])
    for arm in range(pulls.size):
        add_binomial(link, eta[arm], total[arm], pulls[arm] - total[arm], out)
    return out


@kernel
def log_posterior(rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats) -> Floats:
    """``log_likelihood`` plus the log density of N(0, I), without its constant."""
    out = log_likelihood(rows, link, points, pulls, total)
    for row in points:
        for i in range(out.size):
            out[i] -= 0.5 * row[i] * row[i]
    return out


@kernel
def gradient(rows: Rows, link: int, points: Floats, pulls: Floats, total: Floats) -> Floats:
    """The gradient of ``log_posterior``."""
    starts, columns, values, _ = rows
    out, work = -points, np.empty(_BLOCK)
    played = np.flatnonzero(pulls)
    for first in range(0, points.shape[1], _BLOCK):
        slope = work[: min(_BLOCK, points.shape[1] - first)]
        for arm in played:
            predict_arm(rows, arm, points, first, slope)
            successes, failures = total[arm], pulls[arm] - total[arm]
            for i in range(slope.size):
                slope[i] = binomial_terms(link, slope[i], successes, failures)[1]
            for k in range(starts[arm], starts[arm + 1]):
                value, row = values[k], out[columns[k], first:]
                for i in range(slope.size):
                    row[i] += value * slope[i]
    return out


@reduction
def largest_skew(rows: Rows, points: Floats, pulls: Floats, total: Floats) -> float:
    """The largest absolute skewness of η among arms with many pulls and almost one outcome."""
    largest, eta = 0.0, np.empty(points.shape[1])
    for arm in np.flatnonzero((pulls >= 10) & (np.minimum(total, pulls - total) < 3)):
        predict_arm(rows, arm, points, 0, eta)
        mean, second, third = vectors.total(eta) / eta.size, 0.0, 0.0
        for i in range(eta.size):
            second += (eta[i] - mean) ** 2
            third += (eta[i] - mean) ** 3
        if second > 0:
            largest = max(largest, abs(third) * math.sqrt(eta.size / second) / second)
    return largest
