"""A design by arm, as a ready-made model's recipe holds it and its graph multiplies by it."""

import numpy as np
import pymc as pm
from scipy import sparse

from pmbandit.models.graphs import Graph
from pmbandit.numerics.jit import Floats, Ints

type StoredDesign = Floats | tuple[Ints, Floats]
"""The matrix, or the columns and the values of each row's entries, padded with zeros."""

_FEW_COLUMNS, _FEW_ENTRIES = 64, 1_000_000


def stored(matrix: "sparse.csr_array") -> StoredDesign:
    """Only the entries of a large matrix that is mostly zeros."""
    (arms, width), lengths = matrix.shape, np.diff(matrix.indptr)
    is_small = width <= _FEW_COLUMNS and arms * width <= _FEW_ENTRIES
    if is_small or not 0 < 3 * lengths.max() <= width:
        return np.asarray(matrix.toarray())
    is_used = np.arange(lengths.max()) < lengths[:, None]
    columns, values = np.zeros(is_used.shape, np.int64), np.zeros(is_used.shape)
    columns[is_used], values[is_used] = matrix.indices, matrix.data
    return columns, values


def product(design: StoredDesign, coefficients: Graph) -> Graph:
    """The design times a vector."""
    if isinstance(design, tuple):
        columns, values = design
        return (coefficients[columns] * values).sum(axis=1)
    return pm.math.dot(design, coefficients)
