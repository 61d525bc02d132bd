"""The default prior of a regression, under which the coding of its columns changes nothing.

The predictor is a common term plus independent Gaussian effects: one for every level of a factor,
the first too, and a slope per standard deviation of a number. The coefficients are linear in those
effects, and so are Gaussian as well.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from pmbandit import checks
from pmbandit.design import Columns, as_factor, centre_and_scale, term_columns
from pmbandit.numerics.jit import Floats

# Up to this many coefficients, a full covariance matrix costs the samplers little.
_MOST_DENSE = 12
_MOST_DECOMPOSED = 2500  # The work grows with the cube of the coefficients.


class CoefficientPrior(NamedTuple):
    """θ is N(baseline @ z, cov) for standard normal z. Without ``cov``, ``sigma`` has the sds."""

    sigma: Floats
    cov: Floats | None = None
    baseline: Floats | None = None


def exchangeable_prior(
    table: pd.DataFrame,
    design: Columns,
    formula: str | None,
    common_sd: float,
    effect_sd: float,
) -> CoefficientPrior:
    """The prior of the coefficients of ``design``, which is ``design_columns(table, formula)``.

    The rows need not be arms: they only supply the levels, and the scales of the numbers.
    """
    if formula is not None:
        _check_width(len(design.names))
        loadings = _of_formula(table, design.matrix.toarray(), formula)
    elif table.columns.empty:
        return CoefficientPrior(np.full(len(design.names), common_sd))
    else:
        loadings = _of_main_effects(table, design)
    sds = np.r_[common_sd, np.full(loadings.shape[1] - 1, effect_sd)]
    prior = _from_loadings(sparse.csc_array(loadings @ sparse.diags_array(sds)))
    if prior.cov is not None:
        _check_precision(prior.cov, design.names)
    return prior


def _check_width(coefficients: int) -> None:
    advice = "give sigma= for independent ones, or use models.hierarchical"
    what = "the correlated coefficients of the default prior"
    checks.fits(what, coefficients, advice, _MOST_DECOMPOSED)


def _of_main_effects(table: pd.DataFrame, design: Columns) -> "sparse.csc_array":
    """What one unit of each effect adds to the coefficients. The common term comes first.

    The closed form spares a factor with thousands of levels a dense decomposition.
    """
    matrix = design.matrix.tocsc()
    low, high = matrix.min(axis=0).toarray(), matrix.max(axis=0).toarray()
    # A constant column of the table may stand in for the intercept.
    intercept = int(np.argmax((low == high) & (low != 0)))
    unit = 1 / low[intercept]
    position = {name: at for at, name in enumerate(design.names)}
    effects: list[dict[int, float]] = [{intercept: unit}]
    for name, column in table.items():
        if (factor := as_factor(column)) is not None:
            dummies = [position[f"{name}[{level}]"] for level in factor.categories[1:]]
            effects.append({intercept: unit} | dict.fromkeys(dummies, -1.0))
            effects += [{at: 1.0} for at in dummies]
        elif (at := position[str(name)]) != intercept:
            centre, scale = centre_and_scale(column.to_numpy(float))
            effects.append({at: 1 / scale, intercept: -unit * centre / scale})
    entries = [(row, at, x) for at, effect in enumerate(effects) for row, x in effect.items()]
    rows, columns, values = zip(*entries, strict=True)
    return sparse.csc_array((values, (rows, columns)), shape=(matrix.shape[1], len(effects)))


def _of_formula(table: pd.DataFrame, design: Floats, formula: str) -> "sparse.csc_array":
    """The same for any contrasts, by regressing each effect's column on the design."""
    terms = term_columns(table, formula, margins=True).values()
    effects = np.hstack([np.ones((len(table), 1)), *(x.matrix.toarray() for x in terms)])
    lengths = np.abs(design).max(axis=0)
    lengths[lengths == 0] = 1
    u, s, vt = np.linalg.svd(design / lengths, full_matrices=len(design) < len(lengths))
    rank = int((s > 1e-12 * s[0]).sum())
    solved = vt[:rank].T @ (u[:, :rank].T @ effects / s[:rank, None])
    # Directions that move no row's predictor still need a proper prior.
    loadings = np.hstack([solved, vt[rank:].T])
    # Rounding errors would hide the zeros that keep the samplers' design sparse.
    whole = np.rint(loadings)
    loadings = np.where(np.abs(loadings - whole) < 1e-11, whole, loadings)
    return sparse.csc_array(loadings / lengths[:, None])


def _from_loadings(loadings: "sparse.csc_array") -> CoefficientPrior:
    """The law of ``loadings`` times a standard normal vector.

    The effect of a baseline level enters every coefficient of its factor. In the covariance it
    would fill the Cholesky factor, and with it the design that the samplers see. In a wide model
    such effects therefore stay variables, given which the coefficients are independent.
    """
    entered = loadings.astype(bool).astype(int)
    is_single = entered.sum(axis=0) == 1
    # Only coefficients with an effect of their own keep a proper prior when another is taken out.
    lacks_own = entered @ is_single == 0
    apart = ~is_single & (entered.sum(axis=0) > 0) & (lacks_own @ entered == 0)
    apart &= loadings.shape[0] > _MOST_DENSE
    baseline = loadings[:, apart].toarray() if apart.any() else None
    cov = loadings[:, ~apart] @ loadings[:, ~apart].T
    if cov.count_nonzero() == cov.shape[0]:
        return CoefficientPrior(np.sqrt(cov.diagonal()), None, baseline)
    _check_width(cov.shape[0])
    return CoefficientPrior(np.ones(cov.shape[0]), cov.toarray(), baseline)


def _check_precision(cov: Floats, coefs: list[str]) -> None:
    """Refuse a coefficient that the earlier ones fix to within rounding errors."""
    root, failed_at = linalg.lapack.dpotrf(cov)
    left = np.diag(root) ** 2 / np.diag(cov)
    if failed_at or left.min() < 1e-14:
        name = coefs[failed_at - 1 if failed_at else int(left.argmin())]
        raise ValueError(
            f"the column {name!r} varies too little for its distance from 0, or from another "
            "column: subtract a typical value from the numbers in it"
        )
