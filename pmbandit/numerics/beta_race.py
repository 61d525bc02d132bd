"""Which of several Beta variables is the largest, and what stopping rules read from that.

On the logit scale each density is smooth and log-concave. The chances Pₐ = ∫ fₐ ∏ F solve a
differential equation together with the distribution functions F. Gauss–Legendre collocation follows
it from left to right, in panels of a few standard deviations, and needs no incomplete Beta
function. ``shapes`` has a row for α and one for β, and a column per arm.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from pmbandit.numerics import looks
from pmbandit.numerics.jit import Floats, Mask, inline, kernel
from pmbandit.numerics.looks import Criterion

COARSE, FINE = 3.5, 1.0
"""A panel's width in sds. COARSE is right to 1e-6, and FINE also in the digits of tiny chances."""
LEAST_SHAPE, MOST_SHAPE = 0.1, 1e9
_DEPTH = 28.0  # A density counts until its log has fallen so far.
_N = 8
_START, _END, _MODE, _SD, _LOG_NORM, _CDF = range(6)


def _collocation() -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on [0, 1], and by row what a node adds to the integrals up to each node."""
    nodes, weights = legendre.leggauss(_N)
    through_each = np.linalg.inv(legendre.legvander(nodes, _N - 1))
    partial = legendre.legval(nodes, legendre.legint(through_each, lbnd=-1))
    return (nodes + 1) / 2, weights / 2, np.ascontiguousarray(partial / 2)


_NODES, _WEIGHTS, _PARTIAL = _collocation()


@inline
def _reach(a: float, b: float, sd: float) -> float:
    """How far below its mode the density ends. A Newton step from outside stays outside."""
    gap, mean = math.sqrt(2 * _DEPTH) * sd + _DEPTH / a, a / (a + b)
    fall = math.expm1(-gap)
    excess = a * gap + (a + b) * math.log1p(mean * fall) - _DEPTH
    return gap - excess / (a - a * (1 + fall) / (1 + mean * fall))


@inline
def _stretched(z: float, scale: float) -> float:
    """The logit of scale·x, given that of x."""
    y = scale / (1 + math.exp(-z))
    return z + math.log(scale) + math.log1p(-y / scale) - math.log1p(-y) if y < 1 else math.inf


@inline
def _describe(a: float, b: float, scale: float, out: Floats) -> None:
    mode, sd = math.log(a / b), math.sqrt(1 / a + 1 / b)
    out[_START], out[_END] = mode - _reach(a, b, sd), mode + _reach(b, a, sd)
    out[_MODE], out[_SD], out[_CDF] = mode, sd, 0.0
    out[_LOG_NORM] = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b)
    if scale != 1:
        out[_START], out[_END] = _stretched(out[_START], scale), _stretched(out[_END], scale)


@inline
def _width(arm: Floats, scale: float, z: float, step: float) -> float:
    """The widest panel from z on that an arm allows. A broad one has long, straight tails."""
    sd = arm[_SD]
    if scale != 1:
        return float(step * min(sd * (1 + (1 - 1 / scale) * math.exp(z)), 0.6))
    if sd < 0.6:
        return float(step * sd)
    return float(step * min(max(0.6, 0.15 * min(abs(z - arm[_MODE]), abs(z))), 2 * sd * sd))


@kernel
def race(shapes: Floats, scales: Floats, lowest: bool, step: float) -> tuple[Floats, float]:
    """Each arm's chance that its scale·μ is the largest or the ``lowest``, and that one's mean.

    Scales are at least 1. If any is larger, only the chances of the other arms are complete.
    """
    size = scales.size
    step /= max(1.0, math.log10(size))  # The largest of many is narrower than any of them.
    arms, shares, extreme = np.empty((size, 6)), np.zeros(size), 0.0
    room = np.empty((3 * size + 4, _N))
    densities, rivals, others = room[:size], room[size : 2 * size], room[2 * size : 3 * size]
    y, log_y, log_rest, product = room[-4], room[-3], room[-2], room[-1]
    highest_start, z, end = -math.inf, math.inf, -math.inf
    for a in range(size):
        _describe(shapes[0, a], shapes[1, a], scales[a], arms[a])
        highest_start = max(highest_start, arms[a, _START])
    for a in range(size):
        if not lowest and arms[a, _END] < highest_start:
            arms[a, _CDF], arms[a, _END] = 1.0, -math.inf
        else:
            z = min(z, arms[a, _START])
            end = max(end, arms[a, _END]) if scales[a] == 1 else end
    while z < end:
        width = math.inf
        for a in range(size):
            if z < arms[a, _END]:
                width = min(width, max(arms[a, _START] - z, _width(arms[a], scales[a], z, step)))
        for i in range(_N):
            at = z + width * _NODES[i]
            small = math.exp(-abs(at))
            log_y[i] = min(at, 0.0) - math.log1p(small)
            y[i], log_rest[i] = (1.0 if at > 0 else small) / (1 + small), log_y[i] - at
        for a in range(size):
            is_inside = arms[a, _START] < z + width * (1 - 1e-9) and z < arms[a, _END]
            p, q, scale, log_norm = shapes[0, a], shapes[1, a], scales[a], arms[a, _LOG_NORM]
            for i in range(_N):
                rivals[a, i], densities[a, i] = arms[a, _CDF], 0.0
            for i in range(_N if is_inside else 0):
                if scale == 1:
                    log_f = p * log_y[i] + q * log_rest[i]
                else:
                    log_f = p * (log_y[i] - math.log(scale)) + log_rest[i]
                    log_f += (q - 1) * math.log1p(-y[i] / scale)
                mass = width * math.exp(log_f + log_norm)
                densities[a, i] = mass * _WEIGHTS[i]
                arms[a, _CDF] += densities[a, i]
                for j in range(_N):
                    rivals[a, j] += mass * _PARTIAL[i, j]
            for i in range(_N if lowest else 0):
                rivals[a, i] = 1 - rivals[a, i]
        product[:] = 1.0
        for a in range(size):
            for i in range(_N):
                others[a, i] = product[i]
                product[i] *= rivals[a, i]
        product[:] = 1.0
        for a in range(size - 1, -1, -1):
            for i in range(_N):
                wins = densities[a, i] * others[a, i] * product[i]
                shares[a], extreme = shares[a] + wins, extreme + wins * y[i]
                product[i] *= rivals[a, i]
        z += width
    for a in range(size):
        shares[a] = max(shares[a], 0.0)
    return shares, extreme


@kernel
def prob_best(shapes: Floats, mask: Mask, sign: float, step: float) -> tuple[Floats, float]:
    """Each arm's chance of the largest sign·μ among those in ``mask``, and the mean of that."""
    own, size = np.empty((2, mask.sum())), 0
    for a in range(mask.size):
        if mask[a]:  # 1 − μ is Beta too, with the shapes swapped.
            own[0, size], own[1, size] = shapes[int(sign < 0), a], shapes[int(sign > 0), a]
            size += 1
    shares, largest = race(own, np.ones(size), False, step)
    out, total, size = np.zeros(mask.size), shares.sum(), 0
    for a in range(mask.size):
        if mask[a]:
            out[a], size = shares[size] / total, size + 1
    return out, largest / total - (sign < 0)


@kernel
def _unbeaten(shapes: Floats, rivals: Mask, arm: int, lift: float, sign: float) -> float:
    """The chance that no rival is better than an arm by the fraction ``lift`` of that one's μ."""
    factor = 1 + sign * lift
    if factor <= 0:
        return 1.0
    own, scales, size = np.empty((2, rivals.sum() + 1 - rivals[arm])), np.empty(rivals.size), 1
    own[0, 0], own[1, 0], scales[0] = shapes[0, arm], shapes[1, arm], max(factor, 1.0)
    for a in range(rivals.size):
        if rivals[a] and a != arm:
            own[0, size], own[1, size] = shapes[0, a], shapes[1, a]
            scales[size], size = max(1 / factor, 1.0), size + 1
    shares = race(own, scales[:size], sign < 0, COARSE)[0]
    return float(min(max(shares[0] if factor <= 1 else 1 - shares[1:].sum(), 0.0), 1.0))


@kernel
def _value_remaining(
    shapes: Floats, mask: Mask, leader: int, share: float, level: float, sign: float, most: float
) -> float:
    """The lift up to which the leader is unbeaten with chance ``level``; infinite past ``most``."""
    low, at_low, high = 0.0, share - level, most if most < math.inf else 0.1
    if at_low >= 0:
        return 0.0
    at_high = _unbeaten(shapes, mask, leader, high, sign) - level
    while at_high < 0:
        if high >= min(most, 1e100):
            return math.inf
        low, at_low, high = high, at_high, 4 * high
        at_high = _unbeaten(shapes, mask, leader, high, sign) - level
    side, lift = 0, high
    for _ in range(100):  # False position, in the Illinois form.
        lift = (low * at_high - high * at_low) / (at_high - at_low)
        gap = _unbeaten(shapes, mask, leader, lift, sign) - level
        if abs(gap) < 1e-9:
            break
        if gap < 0:
            low, at_low, at_high, side = lift, gap, at_high * (0.5 if side < 0 else 1.0), -1
        else:
            high, at_high, at_low, side = lift, gap, at_low * (0.5 if side > 0 else 1.0), 1
    return lift


@kernel
def figure(
    criterion: Criterion,
    shapes: Floats,
    mask: Mask,
    sign: float,
    best: tuple[Floats, float],
    most: float,
) -> tuple[float, int]:
    """A rule's figure and the arm that it speaks for, given the result of ``prob_best``.

    A value remaining above ``most`` is given as infinite, which saves finding it.
    """
    shares, largest = best
    if criterion.kind == looks.EXPECTED_LOSS:
        top, arm = -math.inf, -1
        for a in range(mask.size):
            mean = sign * shapes[0, a] / (shapes[0, a] + shapes[1, a])
            if mask[a] and mean > top:
                top, arm = mean, a
        return max(largest - top, 0.0), arm
    if criterion.control < 0:
        arm = int(shares.argmax())
        if criterion.kind == looks.PROB_BEST:
            return shares[arm], arm
        return _value_remaining(shapes, mask, arm, shares[arm], criterion.quantile, sign, most), arm
    chances, one = np.zeros(mask.size), np.zeros(mask.size, np.bool_)
    for a in range(mask.size):
        if mask[a] and a != criterion.control:
            one[a] = True
            chances[a] = 1 - _unbeaten(shapes, one, criterion.control, criterion.lift, sign)
            one[a] = False
    return looks.challenger(criterion, chances, mask, shares)
