"""log Φ and log σ with their derivatives, right far into both tails.

On [-8, 8) each is a quintic on pieces of width 1/64, which is about twenty times faster than
``erfc`` and ``log``. The relative error is below 1e-11 everywhere and near 1e-15 on [-3, 3].
"""

import math

import numpy as np
from scipy import special

from pmbandit.numerics.jit import Floats, inline, kernel

PROBIT, LOGIT = 0, 1
LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)
_EDGE, _PER_UNIT = 8.0, 64
_PIECES = int(2 * _EDGE * _PER_UNIT)


def _fit_pieces() -> Floats:
    nodes = 0.5 + 0.5 * np.cos(np.pi * (np.arange(6) + 0.5) / 6)
    # One spare piece per link, for an argument just below the edge that rounds up to it.
    x = (np.arange(_PIECES + 1)[:, None] + nodes) / _PER_UNIT - _EDGE
    values = np.concatenate([special.log_ndtr(x), special.log_expit(x)])
    base = values[:, :1]
    pieces = np.linalg.solve(np.vander(nodes, increasing=True), (values - base).T).T
    pieces[:, :1] += base
    return np.ascontiguousarray(pieces, dtype=np.float64)


_TABLE = _fit_pieces()


@kernel
def _tail(link: int, x: float) -> tuple[float, float]:
    """The value and the derivative outside the table."""
    if link == LOGIT:
        small = math.exp(-abs(x))
        return min(x, 0.0) - math.log1p(small), (small if x > 0 else 1.0) / (1.0 + small)
    if x > 0:
        beyond = 0.5 * math.erfc(x / math.sqrt(2.0))
        return -beyond, math.exp(-0.5 * x * x - LOG_ROOT_TAU)
    ratio = -x  # φ/Φ by Laplace's continued fraction
    for k in range(16 if x > -30 else 6, 0, -1):
        ratio = k / ratio - x
    return -0.5 * x * x - LOG_ROOT_TAU - math.log(ratio), ratio


@inline
def log_link_and_slope(link: int, x: float) -> tuple[float, float]:
    """log F(x) and its derivative, where F is Φ for ``PROBIT`` and σ for ``LOGIT``."""
    if not abs(x) < _EDGE:
        return _tail(link, x)
    scaled = x * _PER_UNIT
    floor = np.floor(scaled)
    u = scaled - floor
    i = np.uint64(np.int64(floor) + (_PIECES // 2 + link * (_PIECES + 1)))
    c1, c2, c3, c4, c5 = _TABLE[i, 1], _TABLE[i, 2], _TABLE[i, 3], _TABLE[i, 4], _TABLE[i, 5]
    value = _TABLE[i, 0] + u * (c1 + u * (c2 + u * (c3 + u * (c4 + u * c5))))
    return value, _PER_UNIT * (c1 + u * (2 * c2 + u * (3 * c3 + u * (4 * c4 + u * 5 * c5))))


@inline
def log_link(link: int, x: float) -> float:
    """log F(x)."""
    return log_link_and_slope(link, x)[0]


@inline
def log_ndtr(x: float) -> float:
    """log Φ(x)."""
    return log_link_and_slope(PROBIT, x)[0]


@kernel
def log_ndtr_between(low: float, high: float) -> float:
    """log(Φ(high) − Φ(low)), for low < high; either may be infinite."""
    if low + high > 0:
        low, high = -high, -low
    width, middle = high - low, 0.5 * (low + high)
    if width * (1.0 - middle) < 1e-3:  # the difference would cancel
        bend = width * width * (middle * middle - 1.0) / 24.0
        return math.log(width) - 0.5 * middle * middle - LOG_ROOT_TAU + math.log1p(bend)
    upper = log_ndtr(high)
    if low == -math.inf:
        return upper
    return upper + math.log(-math.expm1(log_ndtr(low) - upper))


@inline
def binomial_terms(
    link: int, eta: float, successes: float, failures: float
) -> tuple[float, float, float]:
    """ℓ = s·log F(η) + f·log F(−η), with ℓ′ and −ℓ″. What a caller drops is not computed."""
    value = slope = curvature = 0.0
    if successes != 0:
        log_p, h = log_link_and_slope(link, eta)
        value, slope = successes * log_p, successes * h
        curvature = successes * h * (h + eta if link == PROBIT else 1.0 - h)
    if failures != 0:
        log_q, h = log_link_and_slope(link, -eta)
        value += failures * log_q
        slope -= failures * h
        curvature += failures * h * (h - eta if link == PROBIT else 1.0 - h)
    return value, slope, curvature


@kernel
def binomial_rows(link: int, eta: Floats, successes: Floats, failures: Floats) -> Floats:
    """``binomial_terms`` of each row, as an array of shape (3, rows)."""
    out = np.empty((3, eta.size))
    for a in range(eta.size):
        out[0, a], out[1, a], out[2, a] = binomial_terms(link, eta[a], successes[a], failures[a])
    return out


def inverse_link(link: int, eta: Floats) -> Floats:
    """F(η), elementwise."""
    return special.ndtr(eta) if link == PROBIT else special.expit(eta)
