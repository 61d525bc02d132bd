"""Adds many rows of one arm to a Gaussian block at once, in loops that run along the rows."""

import math

import numpy as np

from pmbandit.numerics.gaussian import Data, Packing, bounds, marginals, row_start
from pmbandit.numerics.jit import Floats, Ints, kernel, reduction
from pmbandit.numerics.paired import LANES, Program, fill_design

_AT_ONCE = 4 * LANES  # rows that are absorbed together


@kernel
def design_of(
    program: Program, packing: Packing, register: int, data: Data, rows: Ints
) -> tuple[Floats, Floats, Floats]:
    """The dense design of some rows of one arm, a column for each; their offsets; one register."""
    arms, inputs, _, _ = data
    arm, widest = arms[rows[0]], 0
    for block in range(len(packing[0]) - 1):
        widest = max(widest, bounds(packing, block)[2])
    size = bounds(packing, packing[2][arm])[2]
    design, offset, held = np.empty((size, rows.size)), np.empty(rows.size), np.empty(rows.size)
    work, played = np.empty((len(program[0][0]), LANES)), np.empty(LANES, np.int64)
    own, part = np.empty((LANES, inputs.shape[1])), np.empty((widest, LANES))
    for first in range(0, rows.size, LANES):
        lanes = min(LANES, rows.size - first)
        for i in range(lanes):
            row = np.uint64(rows[first + i])
            for k in range(inputs.shape[1]):
                own[i, k] = inputs[row, k]
        eta = offset[first : first + lanes]
        fill_design(program, packing, arm, True, played[:lanes], own, work, eta, part)
        for j in range(size):
            loads = design[j, first:]
            for i in range(lanes):
                loads[i] = part[j, i]
        for i in range(lanes):
            held[first + i] = work[register, i]
    return design, offset, held


@kernel
def moments(factor: Floats, design: Floats) -> tuple[Floats, Floats]:
    """The mean and the variance of each column's η, without its offset."""
    size, n = design.shape
    means, variances, work = np.zeros(n), np.zeros(n), np.empty((size, _AT_ONCE))
    for first in range(0, n, _AT_ONCE):
        lanes = min(_AT_ONCE, n - first)
        for j in range(size):
            loads = design[j, first:]
            for i in range(lanes):
                work[j, i] = loads[i]
        marginals(factor, work, means[first : first + lanes], variances[first:])
    return means, variances


@reduction
def absorb_all(factor: Floats, design: Floats, weights: Floats, pulls: Floats) -> float:
    """``gaussian.absorb`` for every column of a design.

    The rows of the factor join the data, and modified Gram-Schmidt factors them all anew.
    """
    size, n = design.shape
    step, squares = max(_AT_ONCE, 2 * size), 0.0
    x, work = np.empty((size, step + size)), np.empty((3, step + size))
    weight, pull, scaled = work[0], work[1], work[2]
    for first in range(0, n, step):
        new = min(step, n - first)
        lanes = new + size
        for i in range(new):
            weight[i], pull[i] = weights[first + i], pulls[first + i]
        for j in range(size):
            at, loads = row_start(size, j), design[j, first:]
            for i in range(new):
                x[j, i] = loads[i]
            weight[new + j], pull[new + j] = factor[at], factor[at] * factor[at + 1]
            for k in range(size):
                x[k, new + j] = factor[at + 1 + k - j] if k > j else 1.0 if k == j else 0.0
        for j in range(size):
            at, loads, precision, potential = row_start(size, j), x[j], 0.0, 0.0
            for i in range(lanes):
                scaled[i] = weight[i] * loads[i]
                precision += scaled[i] * loads[i]
                potential += pull[i] * loads[i]
            inverse = 1.0 / precision if precision > 0 else 0.0  # A flat prior may be uninformed.
            factor[at], factor[at + 1] = precision, potential * inverse
            for i in range(lanes):
                pull[i] -= scaled[i] * (potential * inverse)
            for k in range(j + 1, size):
                later, entry = x[k], 0.0
                for i in range(lanes):
                    entry += scaled[i] * later[i]
                factor[at + 1 + k - j] = entry = entry * inverse
                for i in range(lanes):
                    later[i] -= entry * loads[i]
        for i in range(lanes):
            squares += pull[i] * pull[i] / weight[i] if weight[i] > 0 else 0.0
    return squares


def rows_by_arm(arms: Ints, first: int, count: int) -> list[Ints]:
    """The positions of each arm's rows, from ``first`` on."""
    small = arms[first:].astype(np.min_scalar_type(count))  # NumPy sorts these in linear time.
    ends = np.bincount(small, minlength=count).cumsum()
    return np.split(np.argsort(small, kind="stable") + first, ends[:-1])


def is_worth_it(packing: Packing, rows: int) -> bool:
    """Whether so many new rows are better added arm by arm than one by one."""
    # A block's own rows are factored anew for each arm, so the arms must bring more than those.
    return rows > LANES and bool(
        rows >= len(packing[2]) * max(LANES, 2 * math.sqrt(packing[0][-1, 0]))
    )
