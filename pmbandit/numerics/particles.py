"""The array work of sequential Monte Carlo. Particles are columns."""

import math

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, Ints, Mask, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.vectors import dot, exp_negative, largest, total


@kernel
def reweight(weights: Floats, gain: Floats, share: float) -> tuple[Floats, float, float]:
    """Weights times exp(share·gain), normalised; the log of their sum; their effective size.

    A gain of −∞ or NaN gives the weight 0.
    """
    out = np.empty(weights.size)
    for i in range(out.size):
        out[i] = gain[i] if weights[i] > 0 and gain[i] < math.inf else -math.inf
    top = largest(out)
    for i in range(out.size):
        out[i] = weights[i] * exp_negative(share * (out[i] - top))
    mass = total(out)
    if not mass > 0:
        return out, -math.inf, 0.0
    scale = 1.0 / mass
    for i in range(out.size):
        out[i] *= scale
    return out, share * top + math.log(mass), 1.0 / dot(out, out)


@kernel
def temper(weights: Floats, gain: Floats, left: float) -> tuple[float, Floats, float, float]:
    """The largest share of ``left`` that keeps the sample sound, and ``reweight`` by it."""
    new, log_mass, size = reweight(weights, gain, left)
    if size >= 0.5 * weights.size:
        return left, new, log_mass, size
    wanted = min(0.5 * weights.size, 0.7 * reweight(weights, gain, 1e-300)[2])
    if size >= wanted:
        return left, new, log_mass, size
    low, high = math.log(left) - 60.0, math.log(left)
    for _ in range(11):
        middle = 0.5 * (low + high)
        if reweight(weights, gain, math.exp(middle))[2] >= wanted:
            low = middle
        else:
            high = middle
    new, log_mass, size = reweight(weights, gain, math.exp(low))
    return math.exp(low), new, log_mass, size


@kernel
def systematic(weights: Floats, stream: Stream) -> Ints:
    """Ancestors by systematic resampling of normalised weights."""
    n = weights.size
    out, filled, last = np.empty(n, np.int64), 0, 0
    reach = random.uniform(stream)
    for i in range(n):
        if weights[i] > 0:
            reach, last = reach + n * weights[i], i
            while filled < n and filled + 1 <= reach:
                out[filled] = i
                filled += 1
    out[filled:] = last
    return out


@kernel
def fit_gaussian(particles: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance."""
    size, n = particles.shape
    mean, cov, centred = np.empty(size), np.empty((size, size)), np.empty((size, n))
    for j in range(size):
        mean[j] = total(particles[j]) / n
        for i in range(n):
            centred[j, i] = particles[j, i] - mean[j]
        for k in range(j + 1):
            cov[j, k] = cov[k, j] = dot(centred[j], centred[k]) / n
    return mean, cov


_BLOCK = 256


@kernel
def student_draws(
    mean: Floats, root: Floats, nu: float, n: int, stream: Stream
) -> tuple[Floats, Floats]:
    """Draws of a multivariate Student-t with the scale root·rootᵀ, and their log densities."""
    size = mean.size
    out, log_density = np.empty((size, n)), np.empty(n)
    z, stretch, squares = np.empty((size, _BLOCK)), np.empty(_BLOCK), np.empty(_BLOCK)
    for first in range(0, n, _BLOCK):
        width = min(_BLOCK, n - first)
        random.fill_normal(stream, z)
        for i in range(width):
            stretch[i] = random.gamma(stream, 0.5 * nu)
        for i in range(width):
            stretch[i], squares[i] = math.sqrt(0.5 * nu / stretch[i]), 0.0
        for j in range(size):
            row = out[j, first:]
            for i in range(width):
                z[j, i] *= stretch[i]
                squares[i] += z[j, i] * z[j, i]
                row[i] = mean[j]
            for k in range(j + 1):
                value = root[j, k]
                for i in range(width):
                    row[i] += value * z[k, i]
        for i in range(width):
            log_density[first + i] = -0.5 * (nu + size) * math.log(1.0 + squares[i] / nu)
    return out, log_density


@kernel
def student_log_density(mean: Floats, root: Floats, nu: float, particles: Floats) -> Floats:
    """The log density that goes with ``student_draws``, with the same constant left out."""
    size, n = particles.shape
    out, z = np.zeros(n), np.empty((size, _BLOCK))
    for first in range(0, n, _BLOCK):
        width, squares = min(_BLOCK, n - first), out[first:]
        for j in range(size):
            row, inverse = particles[j, first:], 1.0 / root[j, j]
            for i in range(width):
                z[j, i] = (row[i] - mean[j]) * inverse
            for k in range(j):  # in blocks, this solve is faster than BLAS's dtrsm
                value = root[j, k] * inverse
                for i in range(width):
                    z[j, i] -= value * z[k, i]
            for i in range(width):
                squares[i] += z[j, i] * z[j, i]
    for i in range(n):
        out[i] = -0.5 * (nu + size) * math.log(1.0 + out[i] / nu)
    return out


@kernel
def accept(
    particles: Floats, level: Floats, proposals: Floats, proposed_level: Floats, stream: Stream
) -> Mask:
    """Metropolis-Hastings, in place: take a proposal with chance exp(proposed_level − level)."""
    taken = np.empty(level.size, np.bool_)
    for i in range(level.size):
        rise = proposed_level[i] - level[i]
        taken[i] = (rise > -random.exponential(stream)) & (proposed_level[i] < math.inf)
    for i in range(level.size):
        level[i] = proposed_level[i] if taken[i] else level[i]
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
