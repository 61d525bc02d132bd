"""Kullback-Leibler divergences between reward distributions, and their inverses."""

import math

from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.tally import BERNOULLI, COUNT, EXPONENTIAL, POISSON, Kept


@inline
def _entropy_term(x: float, y: float) -> float:
    return x * math.log(x / y) if x > 0 else 0.0


@kernel
def divergence(family: int, p: float, q: float) -> float:
    """d(p, q) between the family's members with these means; Gaussians have unit variance."""
    if p == q:
        return 0.0
    if family == BERNOULLI:
        if not 0 < q < 1:
            return math.inf
        return _entropy_term(p, q) + _entropy_term(1.0 - p, 1.0 - q)
    if family <= EXPONENTIAL and q <= 0:
        return math.inf
    if family == POISSON:
        return q - p + _entropy_term(p, q)
    if family == EXPONENTIAL:
        return p / q - 1.0 - math.log(p / q)
    return 0.5 * (p - q) * (p - q)


@kernel
def upper_mean(family: int, m: float, radius: float) -> float:
    """The largest q with d(m, q) ≤ radius. Newton's method falls onto it from an upper bound."""
    if radius <= 0:
        return m
    if family > EXPONENTIAL:
        return m + math.sqrt(2.0 * radius)
    if family == EXPONENTIAL:
        x = radius + math.sqrt(2.0 * radius)  # log(q/m), in which d is convex
        for _ in range(50):
            step = (x + math.expm1(-x) - radius) / -math.expm1(-x)
            x -= step
            if not step > 1e-12 * x:
                break
        return m * math.exp(x) if m > 0 else 0.0
    if family == POISSON:
        q = m + radius + math.sqrt(radius * (radius + 2.0 * m))
    else:
        near_one = 1.0 - (1.0 - m) * math.exp((_entropy_term(m, 1.0) - radius) / (1.0 - m))
        q = min(m + math.sqrt(0.5 * radius), near_one)
        if m >= 1 or q >= 1:
            return 1.0
    for _ in range(50):
        variance = q if family == POISSON else q * (1.0 - q)
        step = (divergence(family, m, q) - radius) * variance / (q - m)
        if not 0 < step < q - m:
            break
        q -= step
        if step < 1e-12 * min(q, variance):
            break
    return q


@kernel
def lower_mean(family: int, m: float, radius: float) -> float:
    """The smallest q with d(m, q) ≤ radius.

    In m/q, the Poisson divergence has the form that the exponential one has in q/m, and back.
    """
    if radius <= 0:
        return m
    if family == BERNOULLI:
        return 1.0 - upper_mean(family, 1.0 - m, radius)
    if family == POISSON:
        return m / upper_mean(EXPONENTIAL, 1.0, radius / m) if m > 0 else 0.0
    if family == EXPONENTIAL:
        return m / upper_mean(POISSON, 1.0, radius)
    return m - math.sqrt(2.0 * radius)


@kernel
def _log_gaps(
    table: Floats, kept: Kept, arm: int, bound: float, sign: float, top: float, with_logs: bool
) -> tuple[float, float, float]:
    """The means of log g, 1/g and 1/g² over an arm's kept rewards, where g = top − reward.

    Under a negative sign, here and below, bound − reward stands for each reward.
    """
    logs = inverses = squares = 0.0
    i = kept.last[arm]
    while i >= 0:
        weight, gap = (
            kept.weights[i],
            top - (kept.values[i] if sign > 0 else bound - kept.values[i]),
        )
        if weight > 0:
            inverse = 1.0 / gap
            logs += weight * math.log(gap) if with_logs else 0.0
            inverses += weight * inverse
            squares += weight * inverse * inverse
        i = kept.previous[i]
    n = table[COUNT, arm]
    return logs / n, inverses / n, squares / n


@kernel
def empirical_upper_mean(
    table: Floats, kept: Kept, arm: int, bound: float, sign: float, radius: float
) -> float:
    """The largest mean on [0, bound] within ``radius`` of an arm's empirical distribution.

    By duality it is the minimum over ν ≥ bound of ν − exp(E log(ν − X) − radius). The minimum
    is at the root of E log(ν − X) + log E 1/(ν − X) − radius, which is convex and falls, so
    Newton's method climbs to it from the left.
    """
    top = bound * (1.0 + 1e-14)
    for _ in range(200):
        logs, inverses, squares = _log_gaps(table, kept, arm, bound, sign, top, True)
        excess = logs + math.log(inverses) - radius
        if not excess > 1e-7 * radius:
            break
        top += excess / (squares / inverses - inverses)
    return min(top - math.exp(logs - radius), bound)


@kernel
def empirical_divergence(
    table: Floats, kept: Kept, arm: int, bound: float, sign: float, mean: float
) -> float:
    """The least divergence from an arm's rewards to a distribution with this larger mean.

    It is the maximum over ν ≥ bound of E log((ν − X)/(ν − mean)), which lies where the harmonic
    mean of ν − X, a concave function of ν, reaches ν − mean.
    """
    if mean >= bound:
        return math.inf
    top = bound * (1.0 + 1e-14)
    for _ in range(200):
        _, inverses, squares = _log_gaps(table, kept, arm, bound, sign, top, False)
        step = (top - mean - 1.0 / inverses) / (squares / (inverses * inverses) - 1.0)
        if not step > 1e-6 * (top - bound):
            break
        top += step
    return _log_gaps(table, kept, arm, bound, sign, top, True)[0] - math.log(top - mean)
