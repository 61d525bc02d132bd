"""Gaussian posteriors of independent blocks of coefficients, updated one row at a time.

A block's precision is held as UᵀDU, with U upper triangular with a unit diagonal, and its mean m as
c = U·m. Row j of a block's *factor* is (Dⱼ, cⱼ, Uⱼ,ⱼ₊₁, ...), and all factors lie end to end in one
array. Rows enter by Gentleman's rotations, whose error does not grow with their number, as that of
an updated covariance does.
"""

import math

import numpy as np

from pmbandit.numerics import tape
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.linear import Rows
from pmbandit.numerics.random import Stream, gamma, normal

type Packing = tuple[Ints, Ints, Ints]
"""By block, and once more at the end: where its factor and its coefficients start. By coefficient:
its place in its block; the coefficients block after block; and the prior precision of each of
those, which is 1, or 0 for a flat prior. By arm: its block."""

type Data = tuple[Ints, Floats, Floats, Floats]
"""The arm, the inputs, the pulls and the total of each data row."""

CHUNK = 512
"""The rows whose design is held at a time."""
WEIGHT, SQUARES, LOG_SDS = range(3)
"""The sums kept for each learned noise, and last for the known one."""
_LANES = 32  # draws at a time


def pack(block_of_coefficient: Ints, block_of_arm: Ints, is_flat: Mask) -> Packing:
    """The layout of the factors of these blocks."""
    sizes = np.bincount(block_of_coefficient)
    starts = np.vstack([[0, 0], np.column_stack([sizes * (sizes + 3) // 2, sizes]).cumsum(axis=0)])
    order, place = np.argsort(block_of_coefficient, kind="stable"), block_of_coefficient.copy()
    place[order] = np.arange(len(order)) - starts[block_of_coefficient[order], 1]
    return starts, np.array([place, order, ~is_flat[order]]), np.ascontiguousarray(block_of_arm)


@inline
def bounds(packing: Packing, block: int) -> tuple[int, int, int]:
    """Where a block's factor begins and ends, and its number of coefficients."""
    starts = packing[0]
    return starts[block, 0], starts[block + 1, 0], starts[block + 1, 1] - starts[block, 1]


@inline
def row_start(size: int, j: int) -> int:
    """Where row j of a factor starts."""
    return j * (2 * size + 3 - j) >> 1


@inline
def reset(factors: Floats, packing: Packing, block: int) -> None:
    """Make a block's factor that of its prior."""
    begin, end, size = bounds(packing, block)
    factor = factors[begin:end]
    for k in range(factor.size):
        factor[k] = 0.0
    for j in range(size):
        factor[row_start(size, j)] = packing[1][2, packing[0][block, 1] + j]


@kernel
def standard(packing: Packing) -> Floats:
    """The factors of the prior."""
    factors = np.empty(packing[0][-1, 0])
    for block in range(len(packing[0]) - 1):
        reset(factors, packing, block)
    return factors


@inline
def scatter(rows: Rows, row: int, packing: Packing, x: Floats) -> None:
    """Write a row's design into x, by the places in its block."""
    starts, columns, values, _ = rows
    for j in range(x.size):
        x[j] = 0.0
    for k in range(starts[row], starts[row + 1]):
        x[packing[1][0, columns[k]]] = values[k]


@inline
def absorb(factor: Floats, x: Floats, weight: float, pull: float) -> float:
    """Multiply a Gaussian by exp(pull·η − weight·η²/2), for η = x·θ, and use x up.

    For an observation y = pull/weight, it returns the growth of the residual sum of squares.
    """
    size = x.size
    for j in range(size):
        load, at = x[j], row_start(size, j)
        if load != 0:
            old, centre = factor[at], factor[at + 1]
            factor[at] = old + weight * load * load
            if factor[at] == 0:  # The row was used up by an earlier coefficient with a flat prior.
                return 0.0
            inverse = 1.0 / factor[at]
            keep, gain = old * inverse, weight * load * inverse
            factor[at + 1] = keep * centre + load * pull * inverse
            weight, pull = keep * weight, keep * (pull - weight * load * centre)
            base = np.uint64(at + 1 - j)
            for k in range(np.uint64(j + 1), np.uint64(size)):
                entry, value = factor[base + k], x[k]
                factor[base + k], x[k] = keep * entry + gain * value, value - load * entry
    return pull * pull / weight if weight > 0 else 0.0


@inline
def marginal(factor: Floats, x: Floats) -> tuple[float, float]:
    """The mean and the variance of x·θ. It uses x up."""
    size = x.size
    mean = variance = 0.0
    for j in range(size):
        load, at = x[j], row_start(size, j)
        if load != 0:
            mean += load * factor[at + 1]
            variance += load * load / factor[at]
            base = np.uint64(at + 1 - j)
            for k in range(np.uint64(j + 1), np.uint64(size)):
                x[k] -= load * factor[base + k]
    return mean, variance


@inline
def marginals(factor: Floats, design: Floats, means: Floats, variances: Floats) -> None:
    """Add ``marginal`` of each leading column of the design to its mean and its variance."""
    size, lanes = len(design), np.uint64(means.size)
    for j in range(size):
        at, loads = row_start(size, j), design[j]
        centre, inverse = factor[at + 1], 1.0 / factor[at]
        for i in range(lanes):
            means[i] += loads[i] * centre
            variances[i] += loads[i] * loads[i] * inverse
        base = np.uint64(at + 1 - j)
        for k in range(np.uint64(j + 1), np.uint64(size)):
            entry = factor[base + k]
            for i in range(lanes):
                design[k, i] -= loads[i] * entry


@kernel
def block_mean(factor: Floats, size: int) -> Floats:
    """The mean of a block."""
    mean = np.empty(size)
    for j in range(size - 1, -1, -1):
        at = row_start(size, j)
        mean[j] = factor[at + 1]
        for k in range(j + 1, size):
            mean[j] -= factor[at + 1 + k - j] * mean[k]
    return mean


@kernel
def distance(factor: Floats, point: Floats) -> float:
    """The squared Mahalanobis distance of a point from a block's mean."""
    out = 0.0
    for j in range(point.size):
        at = row_start(point.size, j)
        away, base = point[j] - factor[at + 1], np.uint64(at + 1 - j)
        for k in range(np.uint64(j + 1), np.uint64(point.size)):
            away += factor[base + k] * point[k]
        out += factor[at] * away * away
    return out


@inline
def log_determinant(factor: Floats, size: int) -> float:
    """The log determinant of a block's precision."""
    out = 0.0
    for j in range(size):
        out += math.log(factor[row_start(size, j)])
    return out


@kernel
def log_volume(factors: Floats, packing: Packing) -> float:
    """Half the log determinant of the covariance of all blocks."""
    out = 0.0
    for block in range(len(packing[0]) - 1):
        begin, end, size = bounds(packing, block)
        factor = factors[begin:end]
        out -= 0.5 * log_determinant(factor, size)
    return out


@kernel
def fade(factors: Floats, packing: Packing, kept: float) -> Floats:
    """Raise the likelihood to the power ``kept``, in place.

    That scales the prior too, whose loss is put back as one row per coefficient. Returns what each
    of those rows adds to the residual sum of squares.
    """
    starts, order, precisions = packing[0], packing[1][1], packing[1][2]
    squares, work = np.zeros(order.size), np.empty(order.size)
    for block in range(len(starts) - 1):
        begin, end, size = bounds(packing, block)
        factor = factors[begin:end]
        x = work[:size]
        for j in range(size):
            factor[row_start(size, j)] *= kept
        for j in range(size):
            for k in range(size):
                x[k] = precisions[starts[block, 1] + j] if k == j else 0.0
            squares[order[starts[block, 1] + j]] = absorb(factor, x, 1.0 - kept, 0.0)
    return squares


@kernel
def regress(
    factors: Floats,
    sums: Floats,
    packing: Packing,
    program: tape.Tape,
    table: Rows,
    noise_register: int,
    noise_of_arm: Ints,
    data: Data,
    squares: Floats,
    known: int,
) -> int:
    """Add the rows after the ``known`` ones, in place. Returns the first undefined row, or −1."""
    arms, inputs, pulls, total = data
    work = np.empty(packing[1].shape[1])
    for first in range(known, arms.size, CHUNK):
        end = min(first + CHUNK, arms.size)
        rows, sds = tape.design(
            program, table, work.size, arms[first:end], inputs[first:end], noise_register
        )
        for i in range(first, end):
            offset, sd, noise = rows[3][i - first], sds[i - first], noise_of_arm[arms[i]]
            if not pulls[i] > 0:
                continue
            if not (abs(offset) < math.inf and 0 < sd < math.inf):
                return i
            begin, stop, size = bounds(packing, packing[2][arms[i]])
            scatter(rows, i - first, packing, work[:size])
            pull = (total[i] - pulls[i] * offset) / sd**2
            residual = absorb(factors[begin:stop], work[:size], pulls[i] / sd**2, pull)
            sums[WEIGHT, noise] += pulls[i]
            sums[SQUARES, noise] += residual + squares[i] / sd**2
            sums[LOG_SDS, noise] += pulls[i] * math.log(sd)
    return -1


@kernel
def _fill(stream: Stream, factors: Floats, packing: Packing, group: Ints, points: Floats) -> None:
    """Draw the coefficients of each point. The scale that ``group`` names multiplies the sd."""
    starts, order = packing[0], packing[1][1]
    n, scales = len(points), order.size
    work = np.empty((order.size, min(n, _LANES)))
    for first in range(0, n, _LANES):
        lanes = min(_LANES, n - first)
        for block in range(len(starts) - 1):
            begin, end, size = bounds(packing, block)
            factor = factors[begin:end]
            for j in range(size - 1, -1, -1):
                at = row_start(size, j)
                column, sd = order[starts[block, 1] + j], 1.0 / math.sqrt(factor[at])
                scale = scales + group[column]
                for i in range(lanes):
                    spread = sd * points[first + i, scale] if scale >= scales else sd
                    work[j, i] = factor[at + 1] + spread * normal(stream)
                entries, own = factor[at + 2 : at + 1 + size - j], work[j]
                if lanes == 1:
                    value = own[0]
                    for k in range(entries.size):
                        value -= entries[k] * work[np.uint64(j + 1 + k), 0]
                    own[0] = value
                else:
                    for k in range(entries.size):
                        entry, later = entries[k], work[j + 1 + k]
                        for i in range(lanes):
                            own[i] -= entry * later[i]
                for i in range(lanes):
                    points[first + i, column] = own[i]


@kernel
def draw(stream: Stream, factors: Floats, packing: Packing, group: Ints, n: int) -> Floats:
    """``n`` draws of all coefficients, one per row. No ``group`` may name a scale."""
    points = np.empty((n, group.size))
    _fill(stream, factors, packing, group, points)
    return points


@inline
def noise_sd(stream: Stream, prior: Floats, sums: Floats, noise: int) -> float:
    """A posterior draw of a learned noise's sd. ``prior`` is each one's shape and rate."""
    shape = prior[0, noise] + 0.5 * sums[WEIGHT, noise]
    root = math.sqrt(prior[1, noise] + 0.5 * sums[SQUARES, noise])
    # Under a tiny shape a draw underflows, and its sd would be infinite.
    return root / math.sqrt(max(gamma(stream, shape), 1e-200))


@kernel
def draw_with_noise(
    stream: Stream,
    factors: Floats,
    packing: Packing,
    group: Ints,
    n: int,
    prior: Floats,
    sums: Floats,
) -> Floats:
    """Draws of the coefficients and then of each noise's sd."""
    points = np.empty((n, group.size + prior.shape[1]))
    for noise in range(prior.shape[1]):
        for i in range(n):
            points[i, group.size + noise] = noise_sd(stream, prior, sums, noise)
    _fill(stream, factors, packing, group, points)
    return points
