"""The Cholesky factor of a sparse precision matrix, whose pattern is found once."""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline, kernel


class Pattern(NamedTuple):
    """A lower triangle by columns, each of which starts with its diagonal entry."""

    starts: Ints
    rows: Ints
    targets: Ints
    """The entry that each product of two others is taken from, in the order of ``factorise``."""


@kernel
def fill_in(starts: Ints, rows: Ints, new_starts: Ints, new_rows: Ints) -> bool:
    """The factor's pattern, unsorted, from the matrix's. False if ``new_rows`` is too short.

    A column also has the rows of its children, which are the columns whose first row below it is.
    """
    size, at = starts.size - 1, 0
    marks = np.empty((3, size), np.int64)
    seen_in, last_child, sibling = marks[0], marks[1], marks[2]
    for j in range(size):
        seen_in[j] = last_child[j] = -1
    for j in range(size):
        source, begin, end, child = rows, starts[j], starts[j + 1], last_child[j]
        parent = size
        while True:
            for p in range(begin, end):
                row = source[p]
                if row >= j and seen_in[row] != j:
                    if at == new_rows.size:
                        return False
                    new_rows[at], seen_in[row], at = row, j, at + 1
                    parent = row if j < row < parent else parent
            if child < 0:
                break
            source, begin, end = new_rows, new_starts[child], new_starts[child + 1]
            child = sibling[child]
        new_starts[j + 1] = at
        if parent < size:
            sibling[j], last_child[parent] = last_child[parent], j
    return True


@kernel
def fill_targets(pattern: Pattern) -> None:
    """Fill in the ``targets`` of a sorted pattern."""
    starts, rows, targets = pattern
    t = 0
    for j in range(starts.size - 1):
        for p in range(starts[j] + 1, starts[j + 1]):
            at = starts[rows[p]]
            for q in range(p, starts[j + 1]):
                while rows[at] != rows[q]:
                    at += 1
                targets[t], t = at, t + 1


@kernel
def fill_heights(parents: Ints, heights: Ints) -> None:
    """Raise zeros to each node's longest way down the tree. A root is its own parent."""
    for j in range(parents.size):
        if parents[j] != j:
            heights[parents[j]] = max(heights[parents[j]], heights[j] + 1)


@inline
def factorise(pattern: Pattern, root: Floats, pull: Floats) -> float:
    """Turn the identity plus a Gram matrix into its factor L, and b into L⁻¹b. Returns log det L.

    The diagonal is stored inverted.
    """
    starts, rows, targets = pattern
    t, log_det, product = 0, 0.0, 1.0
    for j in range(pull.size):
        first, end = starts[j], starts[j + 1]
        inverse = 1.0 / math.sqrt(max(root[first], 1.0))  # Only rounding takes it below 1.
        root[first], pull[j], product = inverse, pull[j] * inverse, product * inverse
        if product < 1e-200:
            log_det, product = log_det - math.log(product), 1.0
        for p in range(first + 1, end):
            root[p] *= inverse
            pull[np.uint64(rows[p])] -= root[p] * pull[j]
        for p in range(np.uint64(first + 1), np.uint64(end)):
            entry = root[p]
            for q in range(p, np.uint64(end)):
                root[np.uint64(targets[np.uint64(t)])] -= entry * root[q]
                t += 1
    return log_det - math.log(product)


@inline
def known_part(pattern: Pattern, root: Floats, j: int, z: Floats) -> float:
    """Entry j of Lᵀz, without the diagonal's term."""
    total = 0.0
    for p in range(np.uint64(pattern.starts[j] + 1), np.uint64(pattern.starts[j + 1])):
        total += root[p] * z[np.uint64(pattern.rows[p])]
    return total
