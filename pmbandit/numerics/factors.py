"""Sparse Cholesky factors of H + diag(d), for ``LANES`` vectors d at once.

A factor L has a row of lanes per entry: first the reciprocals of its diagonal, then what lies
below. Where each arm has coefficients of its own beside a few shared ones, most of L is zero.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.regression import LANES


class Pattern(NamedTuple):
    """Where a factor is not zero."""

    order: Ints
    """The columns, in the order in which they are eliminated."""
    starts: Ints
    """The entries below the diagonal at each step of that order."""
    line: Ints
    """The matrix row of each entry."""
    entry: Ints
    """The entry at each row and column."""
    values: Floats
    """H at each entry."""


@kernel
def pattern_of(matrix: Floats) -> Pattern:
    """The pattern of a symmetric matrix, with its sparsest columns eliminated first."""
    size = len(matrix)
    filled, left = matrix != 0, np.ones(size, np.bool_)
    order, starts = np.empty(size, np.int64), np.full(size + 1, size)
    line, values = np.empty(size * (size + 1) // 2, np.int64), np.empty(size * (size + 1) // 2)
    entry, degree = np.zeros((size, size), np.int64), np.zeros(size, np.int64)
    for j in range(size):
        line[j], values[j], entry[j, j] = j, matrix[j, j], j
        for i in range(size):
            degree[j] += filled[j, i]
    end = size
    for step in range(size):
        j = order[step] = int(degree.argmin())
        left[j], degree[j] = False, size + 1
        for i in range(size):
            if left[i] and filled[j, i]:
                line[end], values[end], entry[i, j], entry[j, i] = i, matrix[j, i], end, end
                end += 1
        starts[step + 1] = end
        for a in range(starts[step], end):
            for b in range(starts[step], end):
                filled[line[a], line[b]] = True
    return Pattern(order, starts, line[:end], entry, values[:end])


@kernel
def factorise(pattern: Pattern, diagonal: Floats, factor: Floats) -> None:
    """Fill ``factor`` with L, where L·Lᵀ is H plus each lane's ``diagonal``."""
    order, starts, line, entry, values = pattern
    for e in range(values.size):
        value = values[e]
        for i in range(LANES):
            factor[e, i] = value
    pivot = np.empty(LANES)
    for step in range(order.size):
        j = order[step]
        for i in range(LANES):
            factor[j, i] = pivot[i] = 1.0 / math.sqrt(factor[j, i] + diagonal[j, i])
        for a in range(starts[step], starts[step + 1]):
            for i in range(LANES):
                factor[a, i] *= pivot[i]
            for b in range(starts[step], a + 1):
                e = entry[line[a], line[b]]
                for i in range(LANES):
                    factor[e, i] -= factor[a, i] * factor[b, i]


@inline
def solve(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """Replace x by L⁻¹x."""
    for step in range(pattern.order.size):
        j = pattern.order[step]
        for i in range(LANES):
            x[j, i] *= factor[j, i]
        for e in range(pattern.starts[step], pattern.starts[step + 1]):
            k = pattern.line[e]
            for i in range(LANES):
                x[k, i] -= factor[e, i] * x[j, i]


@inline
def solve_transposed(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """Replace x by L⁻ᵀx."""
    for step in range(pattern.order.size - 1, -1, -1):
        j = pattern.order[step]
        for e in range(pattern.starts[step], pattern.starts[step + 1]):
            k = pattern.line[e]
            for i in range(LANES):
                x[j, i] -= factor[e, i] * x[k, i]
        for i in range(LANES):
            x[j, i] *= factor[j, i]


@inline
def multiply_transposed(pattern: Pattern, factor: Floats, x: Floats) -> None:
    """Replace x by Lᵀx."""
    for step in range(pattern.order.size):
        j = pattern.order[step]
        for i in range(LANES):
            x[j, i] /= factor[j, i]
        for e in range(pattern.starts[step], pattern.starts[step + 1]):
            k = pattern.line[e]
            for i in range(LANES):
                x[j, i] += factor[e, i] * x[k, i]
