"""Top-two sampling and the even split, and a whole batch's pulls drawn as totals."""

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.random import Stream

UNSEEN = 1e-12
"""If the leader's rivals have less chance of being best, the challenger is a draw's runner-up."""


@kernel
def top_two(best: Floats, runner_up: Floats, beta: float) -> Floats:
    """Top-two sampling's chances. ``runner_up`` is P(best) without the leader, or else empty."""
    leader, rest, odds, out = best.argmax(), 0.0, 0.0, np.empty(best.size)
    for a in range(best.size):
        if a != leader:
            rest, odds = rest + best[a], odds + best[a] / (1 - best[a])
    for a in range(best.size):
        own = 0.0 if a == leader else best[a]
        challenger = runner_up[a] if runner_up.size else own / rest
        second = best[leader] * challenger + best[a] * (odds - own / (1 - own))
        out[a] = beta * best[a] + (1 - beta) * second
    return out


@inline
def _shuffle(stream: Stream, values: Ints) -> None:
    for i in range(values.size - 1, 0, -1):
        j = random.below(stream, i + 1)
        values[i], values[j] = values[j], values[i]


@kernel
def even_counts(stream: Stream, mask: Mask, n: int) -> Ints:
    """n pulls shared evenly by the arms in ``mask``. What is left over goes to arms at random."""
    available, counts = np.flatnonzero(mask), np.zeros(mask.size, np.int64)
    _shuffle(stream, available)
    for i, arm in enumerate(available):
        counts[arm] = n // available.size + (i < n % available.size)
    return counts


@kernel
def deal(stream: Stream, mask: Mask, out: Ints) -> None:
    """Fill ``out`` with the pulls of ``even_counts``, in a random order."""
    at = 0
    for arm, count in enumerate(even_counts(stream, mask, out.size)):
        out[at : at + count] = arm
        at += count
    _shuffle(stream, out)


@kernel
def binomial(stream: Stream, n: int, p: float) -> int:
    """A Binomial draw: the number of n uniforms below p.

    The one whose rank is about n·p is drawn first. That settles all but about √(n·p) of the count,
    and the last few are found by inversion.
    """
    count, sign = 0, 1
    while True:
        if p > 0.5:
            count, sign, p = count + sign * n, -sign, 1 - p
        if n * p < 16:
            break
        rank = int((n + 1) * p)
        cut = random.beta(stream, float(rank), float(n + 1 - rank))
        if cut <= p:
            count, n, p = count + sign * rank, n - rank, (p - cut) / (1 - cut)
        else:
            n, p = rank - 1, p / cut
    k, term, odds = 0, np.exp(n * np.log1p(-p)), p / (1 - p)
    left = random.uniform(stream) - term
    while left > 0 and k < n and term > 0:
        term *= odds * (n - k) / (k + 1)
        k, left = k + 1, left - term
    return count + sign * k


@kernel
def multinomial(stream: Stream, n: int, chances: Floats) -> Ints:
    """How many of n independent choices fall on each position."""
    counts, so_far = np.zeros(chances.size, np.int64), np.cumsum(chances)
    for a in range(chances.size - 1, -1, -1):
        if n > 0 and chances[a] > 0:
            counts[a] = binomial(stream, n, chances[a] / so_far[a])
            n -= counts[a]
    return counts
