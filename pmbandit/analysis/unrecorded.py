"""Stands in for the rewards that a live experiment has no record of.

Leaving those rows out would count an arm that reports less often as one that earns less. They are
taken to be like the recorded rows of the same arm, context and inputs. An estimate that uses both
results of ``imputed`` is right if either of them is (augmented inverse probability weighting).
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from pmbandit.numerics.jit import Floats, Ints, Mask

_LEAST_PART = 0.1  # of its cell's chance of a record, below which the inputs may not push a row's


def imputed(
    rewards: Floats,
    propensities: Floats,
    arms: Ints,
    groups: Ints,
    design: sparse.csr_array | None,
) -> tuple[Floats, Floats]:
    """Each row's expected reward, and its chance of a record, which is 0 if its cell has none.

    Rows are weighted by 1/propensity, so that a time in which an arm got more traffic counts for
    no more than another.
    """
    is_known = ~np.isnan(rewards)
    weights, values = 1 / propensities, np.nan_to_num(rewards)
    cells = np.unique(groups * (arms.max() + 1) + arms, return_inverse=True)[1]

    def means(of: Floats | Mask, by: Ints, own: Floats, otherwise: Floats | float) -> Floats:
        sizes = np.bincount(by, own)[by]
        return np.where(sizes, np.bincount(by, own * of)[by] / np.where(sizes, sizes, 1), otherwise)

    known = weights * is_known
    expected = means(values, cells, known, means(values, arms, known, values[is_known].mean()))
    chances = means(is_known, cells, weights, 0.0)
    if design is not None:
        fitted = _regression(design, arms)
        expected += fitted(values - expected, known)
        chances = np.clip(chances + fitted(is_known - chances, weights), _LEAST_PART * chances, 1)
        # After that, the recorded rows of a cell must again stand for exactly all of its rows.
        chances *= means(is_known / np.where(is_known, chances, 1), cells, weights, 0.0)
    return expected.clip(values[is_known].min(), values[is_known].max()), chances


def _regression(design: sparse.csr_array, arms: Ints) -> Callable[[Floats, Floats], Floats]:
    """A function from values and their weights to each arm's ridge fit of them."""

    def fitted(values: Floats, weights: Floats) -> Floats:
        out, width = np.zeros(len(arms)), design.shape[1]
        for arm in np.unique(arms[weights > 0]):
            rows = np.flatnonzero(arms == arm)
            own, sizes = design[rows], weights[rows]
            weighted = own.multiply(sizes[:, None]).T
            gram = (weighted @ own).toarray() + width * sizes[sizes > 0].mean() * np.eye(width)
            out[rows] = own @ np.linalg.solve(gram, weighted @ values[rows])
        return out

    return fitted
