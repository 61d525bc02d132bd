"""The array work of sequential Monte Carlo. Particles are columns."""

import math
from functools import cache

import numpy as np
from scipy.linalg.lapack import dtrtri

from pmbandit.numerics import elementary, random
from pmbandit.numerics.elementary import log_positive, reserve, two_uniforms, word
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel, reduction
from pmbandit.numerics.linear import Rows, predict_arm
from pmbandit.numerics.random import Stream
from pmbandit.numerics.vectors import exp_negative, total

LEAST_EFFECTIVE = 0.5
"""The effective share of the particles below which they are resampled."""
_BLOCK = 256
_MOST_FACTORS = 64  # uniform draws, whose product must not underflow


@inline
def _ordered(bits: np.int64) -> np.int64:
    """Maps a float's bits to an integer in the order of the floats, and back."""
    return bits ^ ((bits >> 63) & 0x7FFFFFFFFFFFFFFF)


@reduction
def reweight(weights: Floats, gain: Floats, share: float) -> tuple[Floats, float, float]:
    """Weights times exp(share·gain), normalised; the log of their sum; their effective size.

    A gain of −∞ or NaN gives the weight 0.
    """
    out, highest = np.empty(weights.size), np.int64(-(2**63))
    for i in range(out.size):  # a maximum of integers vectorises, and one of floats does not
        value = gain[i]
        out[i] = value = value if (weights[i] > 0) & (value < math.inf) else -math.inf
        highest = max(highest, _ordered(np.float64(value).view(np.int64)))
    top, mass, squares = np.int64(_ordered(highest)).view(np.float64), 0.0, 0.0
    for i in range(out.size):
        out[i] = value = weights[i] * exp_negative(share * (out[i] - top))
        mass += value
    if not mass > 0:
        return out, -math.inf, 0.0
    scale = 1.0 / mass
    for i in range(out.size):
        out[i] = value = out[i] * scale
        squares += value * value
    return out, share * top + math.log(mass), 1.0 / squares


def temper(weights: Floats, gain: Floats, left: float) -> tuple[float, Floats, float, float]:
    """The largest share of ``left`` that keeps the sample sound, and ``reweight`` by it."""
    found = reweight(weights, gain, left)
    if found[2] >= LEAST_EFFECTIVE * weights.size:
        return left, *found
    wanted = min(LEAST_EFFECTIVE * weights.size, 0.7 * reweight(weights, gain, 1e-300)[2])
    if found[2] >= wanted:
        return left, *found
    low, high = math.log(left) - 60.0, math.log(left)
    for _ in range(11):
        middle = 0.5 * (low + high)
        if reweight(weights, gain, math.exp(middle))[2] >= wanted:
            low = middle
        else:
            high = middle
    return math.exp(low), *reweight(weights, gain, math.exp(low))


@kernel
def systematic(weights: Floats, stream: Stream) -> Ints:
    """Ancestors by systematic resampling of normalised weights."""
    n = weights.size
    out, filled, last = np.zeros(n + 1, np.int64), 0, 0
    reach = random.uniform(stream)
    for i in range(n):  # a particle without copies is overwritten, which saves a branch
        last = i if weights[i] > 0 else last
        out[np.uint64(filled)] = last
        reach += n * weights[i]
        filled = min(int(reach), n)
    for i in range(1, n):
        out[i] = max(out[i], out[i - 1])
    return out[:n]


@reduction
def fit_gaussian(particles: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance."""
    size, n = particles.shape
    mean, cov, centred = np.empty(size), np.zeros((size, size)), np.empty((size, _BLOCK))
    for j in range(size):
        mean[j] = total(particles[j]) / n
    for first in range(0, n, _BLOCK):
        width = min(_BLOCK, n - first)
        for j in range(size):
            row, centre = particles[j, first:], mean[j]
            for i in range(width):
                centred[j, i] = row[i] - centre
            for k in range(j + 1):
                product = 0.0
                for i in range(width):
                    product += centred[j, i] * centred[k, i]
                cov[j, k] = cov[k, j] = cov[j, k] + product / n
    return mean, cov


@cache
def _triangle(size: int) -> tuple[Ints, Ints, Ints]:
    lines, columns = (np.array(x, np.int64) for x in np.tril_indices(size))
    return np.cumsum(np.arange(size + 1)), lines, columns


def _as_rows(matrix: Floats, offset: Floats) -> Rows:
    """The map from z to offset + matrix·z, for a lower triangular matrix."""
    starts, lines, columns = _triangle(len(matrix))
    return starts, columns, matrix[lines, columns], np.ascontiguousarray(offset)


@kernel
def _student_draws(rows: Rows, nu: float, n: int, stream: Stream) -> tuple[Floats, Floats]:
    size, factors = rows[3].size, int(nu / 2)
    out, level = np.empty((size, n)), np.zeros(n)
    z, stretch = np.empty((size, _BLOCK)), np.empty(_BLOCK)
    for first in range(0, n, _BLOCK):
        if nu == 2 * factors and factors <= _MOST_FACTORS:  # Gamma(k) from k uniforms' product
            for k in range(0, factors, 2):
                start = reserve(stream, _BLOCK)
                for i in range(_BLOCK):
                    u, v = two_uniforms(word(start, i))
                    stretch[i] = (stretch[i] if k else 1.0) * u * (v if k + 1 < factors else 1.0)
            for i in range(_BLOCK):
                stretch[i] = math.sqrt(-0.5 * nu / log_positive(stretch[i]))
        else:
            for i in range(_BLOCK):
                stretch[i] = math.sqrt(0.5 * nu / random.gamma(stream, 0.5 * nu))
        squares = level[first : first + _BLOCK]
        for j in range(size):
            elementary.fill_normal(stream, z[j])
            for i in range(squares.size):
                z[j, i] = x = z[j, i] * stretch[i]
                squares[i] += x * x
            predict_arm(rows, j, z, np.int64(0), out[j, first : first + _BLOCK])
    for i in range(n):
        level[i] = -0.5 * (nu + size) * log_positive(1.0 + level[i] / nu)
    return out, level


def student_draws(
    mean: Floats, root: Floats, nu: float, n: int, stream: Stream
) -> tuple[Floats, Floats]:
    """Draws of a multivariate Student-t with the scale root·rootᵀ, and their log densities.

    They are fastest where ``nu`` is even.
    """
    return _student_draws(_as_rows(root, mean), float(nu), n, stream)


@kernel
def _student_log_density(rows: Rows, nu: float, particles: Floats) -> Floats:
    size, n = particles.shape
    level, work = np.zeros(n), np.empty(_BLOCK)
    for first in range(0, n, _BLOCK):
        z, squares = work[: n - first], level[first:]
        for j in range(size):
            predict_arm(rows, j, particles, first, z)
            for i in range(z.size):
                squares[i] += z[i] * z[i]
    for i in range(n):
        level[i] = -0.5 * (nu + size) * elementary.log(1.0 + level[i] / nu)
    return level


def student_log_density(mean: Floats, root: Floats, nu: float, particles: Floats) -> Floats:
    """The log density that goes with ``student_draws``, with the same constant left out."""
    inverse = dtrtri(root, lower=True)[0]
    return _student_log_density(_as_rows(inverse, -inverse @ mean), float(nu), particles)


@kernel
def accept(
    particles: Floats, level: Floats, proposals: Floats, proposed_level: Floats, stream: Stream
) -> Mask:
    """Metropolis-Hastings, in place: take a proposal with chance exp(proposed_level − level)."""
    taken, start = np.empty(level.size, np.bool_), reserve(stream, level.size)
    for i in range(level.size):
        old, proposed, (u, v) = level[i], proposed_level[i], two_uniforms(word(start, i))
        threshold = log_positive(u + (v - 0.5) * 2.0**-32)
        taken[i] = is_taken = (proposed - old > threshold) & (proposed < math.inf)
        level[i] = proposed if is_taken else old
    for j in range(len(particles)):
        row, new = particles[j], proposals[j]
        for i in range(level.size):
            old, proposed = row[i], new[i]
            row[i] = proposed if taken[i] else old
    return taken


@kernel
def join_draws(particles: Floats, weights: Floats, block: Ints, n: int, stream: Stream) -> Floats:
    """``n`` columns, in which the rows of each block come from a pick by its own weights."""
    chosen, out = np.empty((len(weights), n), np.int64), np.empty((len(particles), n))
    for k in range(len(weights)):
        random.fill_categorical(stream, weights[k], chosen[k])
    for j in range(len(particles)):
        for i in range(n):
            out[j, i] = particles[j, chosen[block[j], i]]
    return out
