"""The order in which a design's coefficients are eliminated, and the tree that it gives."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pmbandit.history import Statistics
from pmbandit.models.predictor import LinearPredictor, sparse_rows
from pmbandit.numerics import elimination
from pmbandit.numerics.elimination import Pattern
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.sparse_chain import Problem

_MOST_WORK = 150  # products in a factor, for each arm and coefficient
_MOST_SCALES, _MOST_SINGLES = 32, 4


def _most_work(latent: LinearPredictor) -> int:
    return _MOST_WORK * int(sum(latent.design.shape))


def _order(latent: LinearPredictor) -> Ints:
    """The coefficients with the fewest arms first, which for factors leaves little to fill in."""
    counts = np.bincount(latent.design.indices, minlength=len(latent.group))
    return np.argsort(counts, kind="stable")


def _products(starts: Ints) -> int:
    below = np.diff(starts) - 1
    return int((below * (below + 1) // 2).sum())


def _filled(design: "sparse.csr_array", most: int) -> tuple[Ints, Ints] | None:
    """The starts and rows of the factor's pattern, or None if it takes too many products."""
    if _products(design.indptr.astype(np.int64)) > most:
        return None
    used, size = design.astype(bool), design.shape[1]
    matrix = sparse.csc_array(used.T @ used + sparse.eye_array(size, dtype=bool))
    # A column with c entries below its diagonal takes about c²/2 products.
    starts, rows = (
        np.zeros(size + 1, np.int64),
        np.empty(size + int((2 * most * size) ** 0.5), np.int64),
    )
    given = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    if not elimination.fill_in(*given, starts, rows) or _products(starts) > most:
        return None
    rows = rows[: starts[-1]]
    return starts, rows[np.lexsort([rows, np.arange(size).repeat(np.diff(starts))])]


def is_sparse(latent: LinearPredictor) -> bool:
    """Whether a sweep of the chain takes a time in proportion to the model's size."""
    if len(latent.scale_sds) > _MOST_SCALES:
        return False
    return _filled(latent.design[:, _order(latent)], _most_work(latent)) is not None


def _ancestors(parents: Ints, goes_on: Mask) -> Ints:
    """The first node on the way up from each at which it does not go on."""
    found = np.where(goes_on, parents, np.arange(len(parents)))
    while not np.array_equal(further := found[found], found):
        found = further
    return found


def _passes(pattern: Pattern) -> tuple[Ints, Ints, int]:
    """The ``heights``, ``blocks`` and ``singles`` of a ``Problem``."""
    starts = pattern.starts
    parents = pattern.rows[starts[:-1] + (np.diff(starts) > 1)]
    heights = np.zeros(len(parents), np.int64)
    elimination.fill_heights(parents, heights)
    # From the first height with a single node on, there is nothing to accept apart.
    singles = min(max(int((np.bincount(heights) > 1).sum()), 1), _MOST_SINGLES)
    blocks = []
    for height in range(min(singles, int(heights.max())) + 1):
        if height < singles:
            tops = _ancestors(parents, heights < height)
            blocks.append(np.where(heights[tops] == height, tops, -1))
        else:
            tops = _ancestors(parents, np.ones(len(parents), bool))
            blocks.append(np.where(heights[tops] >= height, tops, -1))
    return heights, np.array(blocks), singles


class Structure(NamedTuple):
    """The part of a model that some data speak about."""

    problem: Problem
    design: "sparse.csr_array"
    coefficients: Ints
    """The model's position of each of the problem's."""

    @classmethod
    def of(cls, latent: LinearPredictor, statistics: Statistics) -> "Structure | None":
        """For a model that ``is_sparse``. None if the data say nothing of any coefficient."""
        played = np.flatnonzero((statistics.pulls > 0) & (np.diff(latent.design.indptr) > 0))
        if not len(played):
            return None
        design, order = latent.design[played], _order(latent)
        order = order[np.isin(order, design.indices)]
        design = design[:, order]
        filled = _filled(design, _most_work(latent))
        assert filled is not None
        pattern = Pattern(*filled, np.empty(_products(filled[0]), np.int64))
        elimination.fill_targets(pattern)
        problem = Problem(
            sparse_rows(design, latent.offset[played]),
            latent.link,
            statistics.total[played],
            statistics.failures[played],
            latent.group[order] % (len(latent.scale_sds) + 1),
            latent.scale_sds,
            pattern,
            *_passes(pattern),
        )
        return cls(problem, design, order)

    def gaussian(self, precision: Floats, shift: Floats) -> tuple[Floats, Floats]:
        """The Gram matrix on the pattern, and the shift, that these sites give the coefficients."""
        design, (starts, rows, _) = self.design, self.problem.pattern
        gram = sparse.csr_array(design.T @ (design * precision[:, None]))
        gram.sort_indices()
        entries = gram[np.arange(len(starts) - 1).repeat(np.diff(starts)), rows]
        return entries, design.T @ (shift - precision * self.problem.rows[3])
