"""Simulated slates of Thompson sampling, in which each slot takes a fresh draw's best free arm.

A floor takes a slot instead with the chance of the free arms' floors. Both simulations return three
rows by arm, as sums over the slates: the rule's chances of it, the slates that took it, and the
slots that came after it.
"""

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel, reduction
from pmbandit.numerics.random import Stream
from pmbandit.numerics.vectors import dot, exp_negative


@inline
def _is_below(heap: Floats, k: int, score: float, lot: float) -> bool:
    return bool(heap[k, 0] < score or (heap[k, 0] == score and heap[k, 1] < lot))


@inline
def _sink(heap: Floats, size: int, score: float, lot: float, arm: float) -> None:
    """Put an entry in place of the heap's lowest."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _is_below(heap, child + 1, heap[child, 0], heap[child, 1]):
            child += 1
        if not _is_below(heap, child, score, lot):
            break
        heap[at, 0], heap[at, 1], heap[at, 2] = heap[child, 0], heap[child, 1], heap[child, 2]
        at = child
    heap[at, 0], heap[at, 1], heap[at, 2] = score, lot, arm


@kernel
def keep_best(heaps: Floats, scores: Floats, mask: Mask, first: int, stream: Stream) -> None:
    """Offer the arms from ``first`` on to each draw's heap of (score, lot for ties, arm).

    ``heaps`` has the shape (draws, arms kept, 3), and is all −∞ at the start.
    """
    least = heaps[:, 0, 0].copy()
    for a in np.flatnonzero(mask):
        row = scores[a]
        for i in range(least.size):
            if row[i] < least[i]:
                continue
            lot = random.uniform(stream)
            if _is_below(heaps[i], 0, row[i], lot):
                _sink(heaps[i], heaps.shape[1], row[i], lot, float(first + a))
                least[i] = heaps[i, 0, 0]


@kernel
def ranked(heaps: Floats) -> Ints:
    """Each draw's best arms in order. It uses the heaps up."""
    out = np.empty(heaps.shape[:2], np.int64)
    for i in range(len(out)):
        heap = heaps[i]
        for k in range(len(heap) - 1, -1, -1):
            out[i, k] = int(heap[0, 2])
            _sink(heap, k, heap[k, 0], heap[k, 1], heap[k, 2])
    return out


@kernel
def _by_floor(totals: Floats, copies: Floats, free: Floats, stream: Stream) -> int:
    """The arm that a floor forces, or −1. ``totals`` are the running sums of all arms' floors."""
    u = random.uniform(stream)
    if u < totals[-1]:
        arm = np.searchsorted(totals, u)
        if random.uniform(stream) * copies[arm] < free[arm]:
            return int(arm)
    return -1


@kernel
def from_draws(ranks: Ints, weights: Floats, floors: Floats, slates: int, stream: Stream) -> Floats:
    """From each draw's ``ranked`` arms. Each slot uses each draw as often as its weight says."""
    n, draws = ranks.shape[1], np.empty(slates, np.int64)
    at, reach = 0, weights[0] * slates - random.uniform(stream)
    for i in range(slates):
        while reach < i and at < weights.size - 1:
            at, reach = at + 1, reach + weights[at + 1] * slates
        j = random.below(stream, i + 1)
        draws[i] = draws[j]
        draws[j] = at
    shifts = [random.below(stream, slates) for _ in range(n)]
    out, taken = np.zeros((3, floors.size)), np.empty(n, np.int64)
    totals, ones, free = np.cumsum(floors), np.ones(floors.size), np.ones(floors.size)
    for i in range(slates):
        forced = totals[-1]
        for slot in range(n):
            draw, k = draws[(i + shifts[slot]) % slates], 0
            while not free[ranks[draw, k]]:
                k += 1
            out[0, ranks[draw, k]] += max(1.0 - forced, 0.0)
            arm = _by_floor(totals, ones, free, stream)
            if arm < 0:
                arm = int(ranks[draw, k])
            taken[slot], free[arm], forced = arm, 0.0, forced - floors[arm]
            out[1, arm], out[2, arm] = out[1, arm] + 1, out[2, arm] + n - 1 - slot
        for slot in range(n):
            free[taken[slot]] = 1.0
    return out


@reduction
def _fill_heights(log_level: Floats, level: Floats, heights: Floats) -> None:
    """G at the nodes, and each cell's mass over its rise of log G."""
    for c in range(level.size):
        level[c] = exp_negative(min(log_level[c], 0.0))
    for c in range(heights.size):
        rise = log_level[c + 1] - log_level[c]
        heights[c] = (level[c + 1] - level[c]) / rise if rise > 1e-6 else level[c + 1]


@kernel
def _in_cell(rises: Floats, free: Floats, share: float) -> int:
    """The arm at this share of the free arms' rises."""
    left, found = share * dot(rises, free), -1
    for arm in range(free.size):
        if free[arm] > 0 and (found < 0 or rises[arm] > 0):
            found, left = arm, left - rises[arm] * free[arm]
            if left < 0:
                break
    return found


@kernel
def from_race(
    table: Floats, copies: Floats, floors: Floats, n: int, slates: int, stream: Stream
) -> Floats:
    """From a ``race.table``, for each posterior's copies together.

    An arm that is taken divides G by its F. The chances of all others are summed cell by cell.
    """
    rises = table[1:] - table[:-1]
    log_cdfs, own_rises = np.ascontiguousarray(table.T), np.ascontiguousarray(rises.T)
    out, taken, free = np.zeros((3, copies.size)), np.empty(n, np.int64), copies.copy()
    totals, of_all = np.cumsum(floors * copies), np.array([dot(row, copies) for row in table])
    log_level, level = np.empty(len(table)), np.empty(len(table))
    heights, summed = np.empty(len(rises)), np.zeros(len(rises))
    for _ in range(slates):
        log_level[:], forced = of_all, totals[-1]
        for slot in range(n):
            _fill_heights(log_level, level, heights)
            share = max(1.0 - forced, 0.0)
            for c in range(heights.size):
                summed[c] += share * heights[c]
            for arm in taken[:slot]:
                out[0, arm] -= share * dot(heights, own_rises[arm])
            arm = _by_floor(totals, copies, free, stream)
            if arm < 0:
                cell = min(max(int(np.searchsorted(level, random.uniform(stream))), 1), len(rises))
                arm = _in_cell(rises[cell - 1], free, random.uniform(stream))
            taken[slot], free[arm], forced = arm, free[arm] - 1, forced - floors[arm]
            out[1, arm], out[2, arm] = out[1, arm] + 1, out[2, arm] + n - 1 - slot
            for c in range(log_level.size):
                log_level[c] -= log_cdfs[arm, c]
        for arm in taken:
            free[arm] += 1
    for arm in range(copies.size):
        out[0, arm] += copies[arm] * dot(summed, own_rises[arm])
    return out
