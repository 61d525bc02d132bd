"""The likelihood of a probit, logit or Poisson regression, at many points at once.

Points are columns. The loops over them call no library function, so they vectorise, and no array
has more than one row of data at a time.
"""

from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, inline, kernel, reduction
from pmbandit.numerics.linear import Rows, add_binomial, predict_arm
from pmbandit.numerics.links import LOGIT, PROBIT, binomial_terms
from pmbandit.numerics.vectors import exp_negative

LANES = 128
"""Points at a time, so that they stay in the first-level cache."""


class Regression(NamedTuple):
    """Rows of data. A link that is neither ``PROBIT`` nor ``LOGIT`` is that of Poisson counts."""

    rows: Rows
    link: int
    pulls: Floats
    total: Floats


@inline
def _log1p(x: float) -> float:
    """log(1 + x) for 0 ≤ x ≤ 1, to 1e-13, by the series of 2·artanh(x/(2 + x))."""
    s = x / (2.0 + x)
    q = s * s
    series = 1 / 15 + q * (1 / 17 + q * (1 / 19 + q * (1 / 21 + q * (1 / 23 + q * (1 / 25)))))
    series = 1 / 5 + q * (1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13 + q * series))))
    return 2.0 * s * (1.0 + q * (1 / 3 + q * series))


@inline
def _exp(x: float) -> float:
    """exp(x), cut off at a height that a sum over many rows still holds."""
    return exp_negative(x if x < 600.0 else 600.0)  # its method holds on both sides of 0


@inline
def add_log_likelihood(
    data: Regression, points: Floats, first: int, eta: Floats, out: Floats
) -> None:
    """Add the log likelihood of ``eta.size`` points from ``first`` on. Poisson's lacks −log r!."""
    for row in range(data.pulls.size):
        pulls, total = data.pulls[row], data.total[row]
        predict_arm(data.rows, row, points, first, eta)
        if data.link == PROBIT:
            add_binomial(PROBIT, eta, total, pulls - total, out)
        elif data.link == LOGIT:
            for i in range(eta.size):
                count = total - pulls if eta[i] > 0 else total
                out[i] += count * eta[i] - pulls * _log1p(exp_negative(-abs(eta[i])))
        else:
            for i in range(eta.size):
                out[i] += total * eta[i] - pulls * _exp(eta[i])


@kernel
def log_likelihood(data: Regression, points: Floats) -> Floats:
    """The log likelihood at each point."""
    out, eta = np.zeros(points.shape[1]), np.empty(LANES)
    for first in range(0, out.size, LANES):
        add_log_likelihood(data, points, first, eta[: out.size - first], out[first:])
    return out


@inline
def _to_slope(data: Regression, row: int, eta: Floats) -> None:
    """Replace η by the derivative of the row's log likelihood."""
    pulls, total = data.pulls[row], data.total[row]
    if data.link == PROBIT:
        for i in range(eta.size):
            eta[i] = binomial_terms(PROBIT, eta[i], total, pulls - total)[1]
    elif data.link == LOGIT:
        for i in range(eta.size):
            eta[i] = total - pulls / (1.0 + _exp(-eta[i]))
    else:
        for i in range(eta.size):
            eta[i] = total - pulls * _exp(eta[i])


@inline
def add_gradient(data: Regression, points: Floats, slopes: Floats, out: Floats) -> None:
    """Add the log likelihood's gradient at ``LANES`` points. ``slopes`` is room for one row."""
    starts, columns, values, _ = data.rows
    for row in range(data.pulls.size):
        predict_arm(data.rows, row, points, 0, slopes)
        _to_slope(data, row, slopes)
        for k in range(starts[row], starts[row + 1]):
            value, line = values[k], out[columns[k]]
            for i in range(LANES):
                line[i] += value * slopes[i]


@kernel
def gradient(data: Regression, points: Floats) -> Floats:
    """The log likelihood's gradient at each point."""
    size, n = points.shape
    out, slopes = np.empty((size, n)), np.empty(LANES)
    for first in range(0, n, LANES):
        width, lanes, sums = min(LANES, n - first), np.zeros((size, LANES)), np.zeros((size, LANES))
        for j in range(size):
            for i in range(width):
                lanes[j, i] = points[j, first + i]
        add_gradient(data, lanes, slopes, sums)
        for j in range(size):
            for i in range(width):
                out[j, first + i] = sums[j, i]
    return out


@reduction
def fit_quadratic(data: Regression, points: Floats) -> tuple[Floats, Floats]:
    """H and h such that hᵀθ − θᵀHθ/2 is near the log likelihood where these points lie.

    Each row's slope is regressed on its η. Unlike a second derivative, that notices a wall which
    only a few of the points touch.
    """
    starts, columns, values, offset = data.rows
    size, n = points.shape
    precision, shift = np.zeros((size, size)), np.zeros(size)
    eta, slopes = np.empty(n), np.empty(n)
    for row in range(data.pulls.size):
        predict_arm(data.rows, row, points, 0, eta)
        mean = mean_slope = variance = covariance = 0.0
        for i in range(n):
            slopes[i] = eta[i]
            mean += eta[i]
        mean /= n
        _to_slope(data, row, slopes)
        for i in range(n):
            mean_slope += slopes[i]
            variance += (eta[i] - mean) * (eta[i] - mean)
            covariance += (eta[i] - mean) * (slopes[i] - slopes[0])
        w = max(-covariance / variance, 0.0) if variance > 0 else 0.0
        h = mean_slope / n + w * (mean - offset[row])
        for k in range(starts[row], starts[row + 1]):
            shift[columns[k]] += h * values[k]
            for m in range(starts[row], starts[row + 1]):
                precision[columns[k], columns[m]] += w * values[k] * values[m]
    return precision, shift
