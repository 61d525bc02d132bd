"""The mass, mean and variance of a standard normal cut to an interval, right in both tails."""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, kernel
from pmbandit.numerics.links import PROBIT, log_link_and_slope, log_ndtr_between


@kernel
def _moments_below(high: float) -> tuple[float, float, float]:
    if high == math.inf:
        return 0.0, 0.0, 1.0
    log_mass, h = log_link_and_slope(PROBIT, high)
    if high < -100.0:  # 1 − h·(h + high) cancels
        return log_mass, -h, (1.0 - 6.0 / (high * high)) / (high * high)
    return log_mass, -h, 1.0 - h * (h + high)


@kernel
def moments_between(low: float, high: float) -> tuple[float, float, float]:
    """The log mass, mean and variance of N(0, 1) between two limits, which may be infinite."""
    sign = 1.0
    if low + high > 0:
        low, high, sign = -high, -low, -1.0
    log_mass, mean, variance = _moments_below(high)
    if low == -math.inf:
        return log_mass, sign * mean, variance
    width, middle = high - low, 0.5 * (low + high)
    if width * (1.0 - middle) < 1e-2:
        variance = width * width / 12.0
        mean = middle * (1.0 - variance)
    else:  # all below `high` is a mixture of the interval and all below `low`
        log_rest, rest_mean, rest_variance = _moments_below(low)
        odds = 1.0 / math.expm1(log_mass - log_rest)
        apart = mean - rest_mean
        mean += odds * apart
        variance += odds * (variance - rest_variance - (1.0 + odds) * apart * apart)
    return log_ndtr_between(low, high), sign * mean, min(max(variance, 1e-30), 1.0)


@kernel
def interval_moments(low: Floats, high: Floats) -> Floats:
    """``moments_between`` of each interval, as an array of shape (3, intervals)."""
    out = np.empty((3, low.size))
    for k in range(low.size):
        out[0, k], out[1, k], out[2, k] = moments_between(low[k], high[k])
    return out
