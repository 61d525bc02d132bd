"""The likelihood of a probit, logit or Poisson regression, at many points at once.

Points are columns. The loops over them call no library function, so they vectorise, and no array
has more than one row of data at a time.
"""

from typing import NamedTuple

import numpy as np

from pmbandit.numerics.elementary import log_positive
from pmbandit.numerics.jit import Floats, inline, kernel, reduction
from pmbandit.numerics.linear import Rows, predict_arm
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


@kernel
def new_lanes(count: int | np.int64) -> Floats:
    """Zeros of shape (count, ``LANES``). Each row starts a cache line, so loads are fast."""
    room = np.zeros(count * LANES + 8)
    skip = (-np.int64(room.ctypes.data) & 63) // 8
    return room[skip : skip + count * LANES].reshape(count, LANES)


@kernel
def new_work() -> Floats:
    """Room for the predictors of four rows."""
    return new_lanes(np.int64(4))  # a literal would be compiled apart


@inline
def _exp(x: float) -> float:
    """exp(x), cut off at a height that a sum over many rows still holds."""
    return exp_negative(x if x < 600.0 else 600.0)  # its method holds on both sides of 0


@inline
def add_log_likelihood(
    data: Regression, points: Floats, first: int | np.int64, work: Floats, out: Floats
) -> None:
    """Add the log likelihood of up to ``LANES`` points from ``first`` on. Poisson's lacks −log r!.

    ``work`` is from ``new_work``.
    """
    eta, product, rows = work[0, : out.size], work[1], data.pulls.size
    for i in range(LANES):
        product[i] = 1.0
    for row in range(rows):
        pulls, total = data.pulls[row], data.total[row]
        predict_arm(data.rows, row, points, first, eta)
        if data.link == PROBIT:
            for i in range(eta.size):  # so few points would not repay a polynomial's set-up
                out[i] += binomial_terms(PROBIT, eta[i], total, pulls - total)[0]
        elif data.link == LOGIT:
            for i in range(eta.size):
                out[i] += (total - pulls if eta[i] > 0 else total) * eta[i]
                product[i] *= 1.0 + exp_negative(-abs(eta[i]))
            # Rows of equal weight share one logarithm, before their product can overflow.
            if row + 1 == rows or data.pulls[row + 1] != pulls or row % 512 == 511:
                for i in range(eta.size):
                    out[i], product[i] = out[i] - pulls * log_positive(product[i]), 1.0
        else:
            for i in range(eta.size):
                out[i] += total * eta[i] - pulls * _exp(eta[i])


@kernel
def log_likelihood(data: Regression, points: Floats) -> Floats:
    """The log likelihood at each point."""
    out, work = np.zeros(points.shape[1]), new_work()
    for first in range(0, points.shape[1], LANES):
        add_log_likelihood(data, points, first, work, out[first:])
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
def _four_alike(rows: Rows, first: int) -> bool:
    """Whether four rows from ``first`` on have the same columns."""
    starts, columns = rows[0], rows[1]
    if first + 4 >= starts.size:
        return False
    width, unlike = starts[first + 1] - starts[first], 0
    for row in range(first + 1, first + 4):
        if starts[row + 1] - starts[row] != width:
            return False
    ours, next_ = columns[starts[first] :], columns[starts[first + 1] :]
    for k in range(3 * width):
        unlike |= ours[k] ^ next_[k]
    return unlike == 0


@inline
def add_gradient(data: Regression, points: Floats, work: Floats, out: Floats) -> None:
    """Add the log likelihood's gradient at ``LANES`` points. ``work`` is from ``new_work``."""
    (starts, columns, values, _), row = data.rows, 0
    w, x, y, z = work[0], work[1], work[2], work[3]
    while row < data.pulls.size:
        count = 4 if _four_alike(data.rows, row) else 1
        for k in range(count):
            predict_arm(data.rows, row + k, points, np.int64(0), work[k])
            _to_slope(data, row + k, work[k])
        step = starts[row + 1] - starts[row]
        for k in range(starts[row], starts[row + 1]):
            a, line = values[k], out[columns[k]]
            if count == 1:
                for i in range(LANES):
                    line[i] += a * w[i]
            else:
                b, c, d = values[k + step], values[k + 2 * step], values[k + 3 * step]
                for i in range(LANES):
                    line[i] = line[i] + a * w[i] + b * x[i] + c * y[i] + d * z[i]
        row += count


@kernel
def gradient(data: Regression, points: Floats) -> Floats:
    """The log likelihood's gradient at each point."""
    size, n = points.shape
    out, work = np.empty((size, n)), new_work()
    for first in range(0, n, LANES):
        width, lanes, sums = min(LANES, n - first), new_lanes(size), new_lanes(size)
        for j in range(size):
            for i in range(width):
                lanes[j, i] = points[j, first + i]
        add_gradient(data, lanes, work, sums)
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
        predict_arm(data.rows, row, points, np.int64(0), eta)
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
