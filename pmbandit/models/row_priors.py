"""From the arguments of a ready-made row model to the design and prior that its recipe holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from pmbandit import checks
from pmbandit.arms import ArmsLike, PerArm, arm_table, per_label, positive
from pmbandit.models.periods import Periods, period_labels, without_period
from pmbandit.models.row_design.layout import lay_out
from pmbandit.models.row_design.terms import INTERCEPT, Term, read_terms
from pmbandit.numerics.jit import Floats, Mask

# An effect of `linear` has a prior sd of ten times the noise's, which is worth 0.01 rewards.
_DEFAULT_KAPPA = 0.01


class Coefficients:
    """The coefficients of a row model, and their priors from what a user gives."""

    def __init__(
        self,
        arms: ArmsLike,
        formula: str | None,
        context: Any,
        pooled: bool = False,
        periods: Periods = None,
        default_prior: bool = False,
    ) -> None:
        if not isinstance(arms, pd.DataFrame) and np.ndim(arms) == 2:
            raise TypeError("arms must be labels or a DataFrame here, so that columns have names")
        self.table, self.periods = arm_table(arms), period_labels(periods)
        if periods is not None:
            context = without_period(self.table, formula, context)
        tables, terms = read_terms(self.table, formula, context, pooled)
        if default_prior and periods is not None and formula is None and terms[0].factors:
            # Many independent arms could not share a level, so the walk's first step would hold it.
            terms = [Term((), INTERCEPT), *terms]
        self.design, self._terms = lay_out(tables, terms)
        self._index = pd.Index(self.design.coefs)
        # Without an intercept, the first term of levels alone sets the rewards' general height.
        first = next((term for term in terms if len(term.levels) == len(term.factors)), None)
        self._is_intercept = np.array([term is first for term in self._terms])

    def gaussian(
        self,
        mu: PerArm | None,
        sigma: PerArm | None,
        cov: ArrayLike | None,
        common_sd: float,
        effect_sd: float,
    ) -> dict[str, Any]:
        """The prior of ``probit`` and ``logit``."""
        if cov is not None and sigma is not None:
            raise ValueError("give sigma or cov, not both")
        sds = np.where(self._is_intercept, common_sd, effect_sd)
        return {
            "mu": self._means(mu),
            "sigma": positive("sigma", self._filled("sigma", sigma, sds), self._index),
            "cov": None if cov is None else covariance(cov, self._index),
        }

    def pooled(self, effect_scale: float, arm_scale: float) -> dict[str, Any]:
        """The pool of each coefficient but the intercept, and the prior of each pool's scale."""
        is_shared = any(t.of_arms and t.factors and t.pool != "(arm)" for t in self._terms)
        # Where a column tells the arms apart, their own effects are that column's.
        is_shared &= any(term.name == "arm" for term in self._terms)
        pool_of, pools = pd.factorize(pd.Index([term.pool for term in self._terms[1:]]))
        own = ("(arm)", "(arm):(context)") if is_shared else ()
        scales = [arm_scale if pool in own else effect_scale for pool in pools]
        return {"pools": pools.tolist(), "pool_of": pool_of, "scales": np.array(scales)}

    def conjugate(self, mu: PerArm | None, kappa: PerArm | None) -> dict[str, Any]:
        """The prior of ``linear``. Flat coefficients that others make redundant are held at 0."""
        of_arms = np.array([term.of_arms for term in self._terms])
        given = self._filled("kappa", kappa, np.where(of_arms, 0, _DEFAULT_KAPPA))
        weights, means = positive("kappa", given, self._index, zero=True), self._means(mu)
        flat = weights == 0
        if (stray := flat & ~of_arms).any():
            raise ValueError(
                f"kappa must be above 0 for {self._index[stray][0]!r}, which depends on the visitor"
            )
        if (stray := flat & (means != 0)).any():
            raise ValueError(
                f"mu means nothing for {self._index[stray][0]!r}, whose prior is flat: give kappa "
                "too, the number of rewards that mu is worth"
            )
        if any(len(set(flat[at])) > 1 for at in self._by_term().values()):
            raise ValueError("kappa must be above 0 for all of a term's coefficients, or for none")
        if flat.any():
            flat[flat] = _independent(self.design.over_arms(flat, len(self.table)))
        return {"mu": means, "kappa": weights, "flat": flat}

    def _by_term(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for at, term in enumerate(self._terms):
            found.setdefault(term.name, []).append(at)
        return found

    def _means(self, mu: PerArm | None) -> Floats:
        """One number is the intercept's mean, since the same number suits no slope."""
        means = per_label("mu", self._filled("mu", mu, np.zeros(len(self._index))), self._index)
        if not isinstance(mu, Mapping) and np.ndim(mu) == 0:  # type: ignore[arg-type]
            if means.any() and not self._is_intercept.any():
                raise ValueError("the formula has no intercept, so give mu by term or coefficient")
            return np.where(self._is_intercept, means, 0)
        return means

    def _filled(self, name: str, given: PerArm | None, default: Floats) -> PerArm:
        """A mapping names terms or coefficients, and the others keep their default."""
        if not isinstance(given, Mapping | pd.Series):
            return default if given is None else given
        values, terms = default.astype(float), self._by_term()
        for key, value in sorted(given.items(), key=lambda item: item[0] not in terms):
            if key not in terms and key not in self._index:
                raise ValueError(
                    f"{name} has a value for {key!r}, which is none of the terms "
                    f"{list(terms)[:20]} nor a coefficient such as {self._index[-1]!r}"
                )
            at: Sequence[Any] = terms.get(str(key)) or [self._index.get_loc(key)]
            values[at] = checks.number(f"{name} of {key!r}", value)
        return values


def pooled_design(
    arms: ArmsLike,
    formula: str | None,
    context: Any,
    effect_scale: float,
    arm_scale: float,
    periods: Periods = None,
) -> tuple[pd.DataFrame, dict[str, Any], dict[str, Any]]:
    """The arms, and the fields of a ``RowDesign`` and a ``Pooling`` with ``hierarchical``'s terms.

    Without factors or visitors, a few arms say too little of their scale to pay for learning it.
    """
    effect_scale = checks.number("effect_scale", effect_scale, above=0)
    arm_scale = checks.number("arm_scale", arm_scale, above=0)
    rows = Coefficients(arms, formula, context, pooled=True, periods=periods)
    pooling = rows.pooled(effect_scale, arm_scale)
    return rows.table, rows.design._asdict(), pooling | {"is_learned": len(pooling["pools"]) > 1}


def covariance(cov: ArrayLike, coefs: "pd.Index[str]") -> Floats:
    """A user's covariance matrix, checked, and in the coefficients' order if it names them."""
    if isinstance(cov, pd.DataFrame) and set(cov.index) == set(cov.columns) == set(coefs):
        cov = cov.loc[coefs, coefs]
    checks.cholesky("cov", cov, len(coefs))
    return np.atleast_2d(checks.finite("cov", cov))


def _independent(columns: "sparse.csc_array") -> Mask:
    """Each column that the earlier ones do not span."""
    used = columns.astype(bool).astype(int)
    if used.sum(axis=1).max() <= 1:  # Columns on different arms, however many, need no algebra.
        return np.asarray(used.sum(axis=0) > 0)
    checks.fits(
        "the flat coefficients", columns.shape[1], "give kappa above 0, or use fewer levels", 5000
    )
    gram = (columns.T @ columns).toarray()
    root, kept = np.zeros_like(gram), np.zeros(len(gram), bool)
    for at in range(len(gram)):
        rest = gram[at, at:] - root[at, :at] @ root[at:, :at].T
        if rest[0] > 1e-9 * gram[at, at]:
            root[at:, at], kept[at] = rest / np.sqrt(rest[0]), True
    return kept
