"""Moves the weight of many rewards onto three of them, and keeps their sufficient statistics.

Each kind of likelihood here has a log density a + b·u(y) + c·v(y) in a reward y. Among any four
rewards, weight can be shifted so that the sums of 1, u and v stay as they are, until one reward has
none left (Carathéodory's theorem). Those that remain were really seen, so they are possible and
exactly representable, however extreme.
"""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline, kernel

NORMAL, LOG_NORMAL, GAMMA, BETA, POISSON, BINOMIAL = range(6)


@inline
def _statistics(kind: int, y: float, trials: float) -> tuple[float, float]:
    """u and v. That of a count is the term without parameters, which the evidence needs."""
    if kind == NORMAL:
        return y, 0.0
    if kind == LOG_NORMAL:
        return math.log(y), 0.0
    if kind == GAMMA:
        return math.log(y), y
    if kind == BETA:
        return math.log(y), math.log1p(-y)
    return y, math.lgamma(y + 1) + (math.lgamma(trials - y + 1) if kind == BINOMIAL else 0.0)


@inline
def _null_vector(is_square: bool, held: Ints, u: Floats, v: Floats, shift: Floats) -> None:
    """Changes in four weights that leave the three sums alone. With ``is_square``, v is u²."""
    a, b, c, d = held[0], held[1], held[2], held[3]
    du = u[b] - u[a], u[c] - u[a], u[d] - u[a]
    slopes = du
    if not is_square:
        slopes = (v[b] - v[a]) / du[0], (v[c] - v[a]) / du[1], (v[d] - v[a]) / du[2]
    shift[1] = (slopes[2] - slopes[1]) / du[0]
    shift[2] = (slopes[0] - slopes[2]) / du[1]
    shift[3] = (slopes[1] - slopes[0]) / du[2]
    if slopes[0] == slopes[1] == slopes[2]:  # Rounding has put the four on a line.
        shift[1], shift[2] = 1 / du[0], -1 / du[1]
    for j in range(3):
        if du[j] == 0:  # Two differ by less than the last digit of their logarithms.
            for k in range(3):
                shift[k + 1] = 1.0 if k == j else 0.0
    shift[0] = -(shift[1] + shift[2] + shift[3])


@inline
def _empty_one(held: Ints, shift: Floats, weights: Floats) -> int:
    """Take the shortest step that leaves a reward without weight, and return its place."""
    size = abs(shift[0]) + abs(shift[1]) + abs(shift[2]) + abs(shift[3])
    if not 0 < size < math.inf:  # The statistics overflow, so the last reward is left as it is.
        return 3
    step, emptied = math.inf, 0
    for j in range(4):
        shift[j] /= size
        if abs(weights[held[j]] / shift[j]) < abs(step):
            step, emptied = weights[held[j]] / shift[j], j
    for j in range(4):
        weights[held[j]] = 0.0 if j == emptied else max(weights[held[j]] - step * shift[j], 0.0)
    return emptied


@kernel
def concentrate(cells: Ints, rewards: Floats, weights: Floats, kind: int, trials: Floats) -> None:
    """Change the weights in place, so that each cell has three rewards left besides its zeros.

    ``trials`` are by cell. Zeros stay apart, as hurdles give them a law of their own.
    """
    slots, counts = np.empty((len(trials), 4), np.int64), np.zeros(len(trials), np.int64)
    u, v, shift = np.empty(len(cells)), np.empty(len(cells)), np.empty(4)
    for i, cell in enumerate(cells):
        held = slots[cell]
        if rewards[i] == 0:
            continue
        u[i], v[i] = _statistics(kind, rewards[i], trials[cell])
        if not math.isfinite(u[i] + v[i]):
            continue
        held[counts[cell]] = i
        if counts[cell] < 3:
            counts[cell] += 1
            continue
        # Differences are taken from the heaviest, which is no outlier, so no digits are lost.
        for j in range(1, 4):
            if weights[held[j]] > weights[held[0]]:
                held[0], held[j] = held[j], held[0]
        _null_vector(kind in (NORMAL, LOG_NORMAL), held, u, v, shift)
        held[_empty_one(held, shift, weights)] = held[3]
