"""Decisions from joint draws. Draws are columns of an array with one row per arm."""

import math

import numpy as np

from pmbandit.numerics import random, special
from pmbandit.numerics.jit import Floats, Ints, Mask, kernel
from pmbandit.numerics.links import log_link
from pmbandit.numerics.random import Stream
from pmbandit.numerics.vectors import dot, exp_negative, total

_BINS = 256


@kernel
def add_leaders(scores: Floats, mask: Mask, best: Floats, ties: Floats) -> None:
    """Bring the results of ``leaders`` up to date with further arms."""
    for a in range(mask.size):
        row = scores[a]
        for i in range(best.size if mask[a] else 0):
            ties[i] = 1.0 if row[i] > best[i] else ties[i] + (row[i] == best[i])
            best[i] = row[i] if row[i] > best[i] else best[i]


@kernel
def leaders(scores: Floats, mask: Mask) -> tuple[Floats, Floats]:
    """The best score among ``mask`` in each draw, and how many arms have it."""
    best, ties = np.empty(scores.shape[1]), np.empty(scores.shape[1])
    for i in range(best.size):
        best[i], ties[i] = -math.inf, 0.0
    add_leaders(scores, mask, best, ties)
    return best, ties


@kernel
def winners(scores: Floats, mask: Mask, stream: Stream) -> Ints:
    """The best arm among ``mask`` in each draw; a tie goes to any of its holders."""
    best, ties = leaders(scores, mask)
    for i in range(best.size):
        ties[i] = random.below(stream, int(ties[i])) if ties[i] > 1 else 0
    available = np.flatnonzero(mask)
    out = np.full(best.size, available[0])
    for a in available:
        row = scores[a]
        for i in range(best.size):
            if row[i] == best[i]:
                if ties[i] == 0:
                    out[i] = a
                ties[i] -= 1
    return out


@kernel
def wins(scores: Floats, mask: Mask, best: Floats, share: Floats) -> Floats:
    """The sum of ``share`` over the draws in which each arm of ``mask`` has the ``best`` score."""
    out, won = np.zeros(mask.size), np.empty(best.size)
    for a in range(mask.size):
        if mask[a]:
            row = scores[a]
            for i in range(best.size):
                won[i] = share[i] if row[i] == best[i] else 0.0
            out[a] = total(won)
    return out


def win_shares(scores: Floats, weights: Floats, mask: Mask) -> Floats:
    """The weight of the draws in which each arm is best, with ties shared equally."""
    best, ties = leaders(scores, mask)
    out = wins(scores, mask, best, weights / np.maximum(ties, 1.0))
    return out / (total(out) or math.nan)


def beats(values: Floats, bar: Floats, weights: Floats) -> Floats:
    """The weight of the draws in which each arm passes that draw's bar. A tie counts half."""
    return np.asarray(np.minimum(((values > bar) + 0.5 * (values == bar)) @ weights, 1.0))


@kernel
def rates(link: int, eta: Floats) -> Floats:
    """Φ or σ of a vector, through the table of their logarithms. Below 1e-304 it gives 0."""
    out = np.empty(eta.size)
    for i in range(eta.size):
        out[i] = log_link(link, eta[i]) if eta[i] > -1e100 else -math.inf
    for i in range(eta.size):
        out[i] = exp_negative(out[i]) if eta[i] == eta[i] else math.nan
    return out


def describe(values: Floats, weights: Floats, outside: float) -> Floats:
    """Rows of mean, sd, and the quantiles that leave ``outside`` below and above."""
    values = np.ascontiguousarray(values)
    ends = quantiles(values, weights, [outside, 1 - outside])
    return np.vstack([_moments(values, weights), ends])


def quantiles(values: Floats, weights: Floats, levels: list[float]) -> Floats:
    """A row for each level, with that quantile of each row of ``values``."""
    values, tails = np.ascontiguousarray(values), 1 - np.array(levels)
    return _binned_quantiles(values, values.min(axis=1), values.max(axis=1), weights, tails)


@kernel
def _moments(values: Floats, weights: Floats) -> Floats:
    out = np.empty((2, len(values)))
    for a in range(len(values)):
        out[0, a], out[1, a] = _mean_and_sd(values[a], weights)
    return out


@kernel
def _binned_quantiles(
    values: Floats, low: Floats, high: Floats, weights: Floats, tails: Floats
) -> Floats:
    """As ``_quantiles``, but a histogram finds the few values that need to be compared."""
    out, n = np.empty((tails.size, len(values))), weights.size
    bins, masses, near = np.empty(n, np.uint8), np.empty(_BINS), np.empty(n, np.int64)
    for a in range(len(values)):
        row, start, scale = values[a], low[a], (_BINS - 0.5) / (high[a] - low[a])
        if start == high[a]:
            for t in range(tails.size):
                out[t, a] = start
            continue
        for i in range(n):
            bins[i] = int((row[i] - start) * scale) if 0 < scale < math.inf else 0
        for k in range(_BINS):
            masses[k] = 0.0
        for i in range(n):
            masses[bins[i]] += weights[i]
        for t in range(tails.size):
            wanted, left, count = _BINS - 1, tails[t], 0
            while wanted > 0 and (left > masses[wanted] or masses[wanted] == 0):
                wanted, left = wanted - 1, left - masses[wanted]
            for i in range(n):
                if bins[i] == wanted:
                    near[count], count = i, count + 1
            out[t, a] = _select(row, weights, near, np.int64(count), left)
    return out


@kernel
def _select(row: Floats, weights: Floats, near: Ints, count: int | np.int64, tail: float) -> float:
    """The value with the weight ``tail`` above it, among ``near[:count]``, which is overwritten.

    This is quickselect, since Numba takes over a second to compile its own sort.
    """
    while True:
        pivot, above, equal, higher, lower = row[near[count // 2]], 0.0, 0.0, False, False
        for k in range(count):
            value, weight = row[near[k]], weights[near[k]]
            above += weight if value > pivot else 0.0
            equal += weight if value == pivot else 0.0
            higher, lower = higher or value > pivot, lower or value < pivot
        goes_up = higher and tail <= above
        if not goes_up:
            if tail <= above + equal or not lower:
                return float(pivot)
            tail -= above + equal
        kept = 0
        for k in range(count):
            if row[near[k]] > pivot if goes_up else row[near[k]] < pivot:
                near[kept], kept = near[k], kept + 1
        count = kept


@kernel
def _quantiles(values: Floats, order: Ints, weights: Floats, tail: float) -> Floats:
    """The value that each row exceeds with chance ``tail``."""
    out = np.empty(len(values))
    for a in range(out.size):
        k, left = weights.size - 1, tail
        while k > 0 and left > weights[order[a, k]]:
            k, left = k - 1, left - weights[order[a, k]]
        out[a] = values[a, order[a, k]]
    return out


@kernel
def upper_quantiles(scores: Floats, order: Ints, weights: Floats, tail: float) -> Floats:
    """The score that each arm exceeds with chance ``tail``; ``order`` sorts each row upward.

    Beyond what the draws resolve, the quantile goes on along a straight line in the normal
    score. Stopping at the largest draw would end exploration late in a run.
    """
    resolved = min(25.0 * dot(weights, weights), 0.25)
    far, near = max(tail, resolved), min(8.0 * resolved, 0.5)
    out = _quantiles(scores, order, weights, far)
    if tail < far:
        z, z_far, z_near = special.ndtri(tail, 0), special.ndtri(far, 0), special.ndtri(near, 0)
        out += (out - _quantiles(scores, order, weights, near)) * ((z_far - z) / (z_near - z_far))
    return out


@kernel
def regret_and_information(means: Floats, best: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """Δ = E[max μ − μ], and v = Var E[μ | best arm]. Here draws are rows of ``means``."""
    arms = means.shape[1]
    slot, count = np.full(arms, -1), 0
    for b in best:
        if slot[b] < 0:
            slot[b], count = count, count + 1
    sums, mass, top = np.zeros((count, arms)), np.zeros(count), 0.0
    for i in range(best.size):
        weight, k = weights[i], slot[best[i]]
        mass[k] += weight
        top += weight * means[i, best[i]]
        for a in range(arms):
            sums[k, a] += weight * means[i, a]
    mean, gain = sums.sum(axis=0), np.zeros(arms)
    for k in range(count):
        if 0 < mass[k] < 1 and count > 1:
            for a in range(arms):
                gain[a] += (sums[k, a] - mass[k] * mean[a]) ** 2 / mass[k]
    return np.maximum(top - mean, 0.0), gain


@kernel
def least_ratio(regret: Floats, gain: Floats, mask: Mask) -> Floats:
    """The distribution π on ``mask`` that minimises (π·Δ)²/(π·v); it has two arms at most.

    Arms with the same Δ and v share their part equally.
    """
    front = np.flatnonzero(mask)
    front = front[np.argsort(regret[front])]
    count = 1  # only an arm that tells more than every cheaper one can take part
    for a in front[1:]:
        if gain[a] > gain[front[count - 1]]:
            front[count], count = a, count + 1
    cheap, dear, part, least = front[0], front[0], 0.0, math.inf
    for i in range(count):
        for j in range(i + 1, count):
            a, b = front[i], front[j]
            cost, worth = regret[b] - regret[a], gain[b] - gain[a]
            q = regret[a] / cost - 2.0 * gain[a] / worth
            q = min(max(q, 0.0), 1.0) if cost > 0 else 1.0
            ratio = 2.0 * math.log(regret[a] + q * cost) - math.log(gain[a] + q * worth)
            if ratio < least:
                cheap, dear, part, least = a, b, q, ratio
    out = np.zeros(mask.size)
    for arm, chance in ((cheap, 1.0 - part), (dear, part)):
        alike = mask & (regret == regret[arm]) & (gain == gain[arm])
        out += alike * (chance / alike.sum())
    return out


@kernel
def _mean_and_sd(values: Floats, weights: Floats) -> tuple[float, float]:
    mean = dot(values, weights)
    squares = np.empty(values.size)
    for i in range(values.size):
        squares[i] = (values[i] - mean) * (values[i] - mean)
    return mean, math.sqrt(dot(squares, weights))


@kernel
def share_among_equals(
    chances: Floats, mask: Mask, data: Floats, scores: Floats, weights: Floats
) -> None:
    """Even out, in place, the chances of arms that differ only by Monte Carlo error.

    Such arms have the same column of ``data``. Unless ``scores`` is empty, because the data settle
    it, the means and the sds of their draws also agree within five standard errors.
    """
    left, slack = mask.copy(), 5.0 * math.sqrt(2.0 * dot(weights, weights))
    moments = np.full((2, mask.size), math.nan)
    for a in np.flatnonzero(mask & (chances > 0)):
        if not left[a]:
            continue
        equal = left.copy()
        for row in data:
            equal &= np.abs(row - row[a]) <= 1e-12 * abs(row[a])
        if scores.size and equal.sum() > 1:
            for b in np.flatnonzero(equal & np.isnan(moments[0])):
                moments[0, b], moments[1, b] = _mean_and_sd(scores[b], weights)
            for row in moments:
                equal &= np.abs(row - row[a]) <= slack * moments[1, a]
        equal[a] = True
        chances[equal] = chances[equal].mean()
        left &= ~equal
