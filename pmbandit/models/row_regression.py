"""The ready-made row models as PyMC models, from checked arguments that a file can hold.

Each states a prior on the coefficients ``theta``, and a likelihood of the design's predictor.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pmbandit.models.graphs import Graph
from pmbandit.models.independent import gamma_prior
from pmbandit.models.periods import period_terms
from pmbandit.models.recipe import new_model
from pmbandit.models.row_design.layout import RowDesign
from pmbandit.numerics.jit import Floats, Ints, Mask

LINKS = {"probit": pm.math.invprobit, "logit": pm.math.invlogit}
_PROBITS = {"probit": 1.0, "logit": 2.0}  # A logit spans about twice a probit's range.

type Labels = pd.Index[Any] | None


class Pooling(NamedTuple):
    """The prior of all coefficients but the intercept: each is N(0, the scale of its pool)."""

    pools: list[str]
    pool_of: Ints
    scales: Floats
    """Each pool's scale is HalfNormal of this, or if not ``is_learned``, this itself."""
    is_learned: bool = True

    def predictor(
        self, model: pm.Model, rows: RowDesign, intercept: Graph, prefix: str = "", unit: float = 1
    ) -> Graph:
        """Adds the effects to the current model, and returns η by row. ``unit`` widens them all."""
        scale = unit * self.scales
        if self.is_learned:
            model.add_coord(rows.name("term"), self.pools)
            scale = pm.HalfNormal(rows.name(f"{prefix}scale"), scale, dims=rows.name("term"))
        levels = _dimension(model, rows, "level", slice(1, None))
        effects = scale[self.pool_of] * pm.Normal(rows.name(f"{prefix}z"), dims=levels)
        theta = _theta(model, rows, pt.concatenate([intercept[None], effects]), prefix)
        return rows.predictor(model, theta)


def binary_rows(
    table: pd.DataFrame,
    design: Mapping[str, Any],
    link: str,
    mu: Floats,
    sigma: Floats,
    cov: Floats | None,
    periods: Labels = None,
) -> pm.Model:
    """``probit`` or ``logit`` with a context."""
    rows, prior = RowDesign(**design), {"mu": mu, "sigma": sigma, "cov": cov}
    with new_model(
        "binary_rows", table, design=design, link=link, periods=periods, **prior
    ) as model:
        coef = _dimension(model, rows, "coef", slice(None))
        if cov is None:
            theta = pm.Normal(rows.name("theta"), mu, sigma, dims=coef)
        else:
            theta = pm.MvNormal(rows.name("theta"), mu, cov=cov, dims=coef)
        eta = rows.predictor(model, theta)
        rate = in_periods(model, rows, periods, eta, LINKS[link], _PROBITS[link])
        pm.Bernoulli("reward", p=rate, dims=rows.name("pull"))
    return model


def hierarchical_rows(
    table: pd.DataFrame,
    design: Mapping[str, Any],
    pools: list[str],
    pool_of: Ints,
    scales: Floats,
    mu: float,
    sigma: float,
    periods: Labels = None,
) -> pm.Model:
    """``hierarchical`` with a context. The first coefficient is the intercept."""
    rows = RowDesign(**design)
    prior = {"pools": pools, "pool_of": pool_of, "scales": scales, "mu": mu, "sigma": sigma}
    with new_model("hierarchical_rows", table, design=design, periods=periods, **prior) as model:
        intercept = pm.Normal(rows.name("intercept"), mu, sigma)
        eta = Pooling(pools, pool_of, scales).predictor(model, rows, intercept)
        rate = in_periods(model, rows, periods, eta, pm.math.invprobit)
        pm.Bernoulli("reward", p=rate, dims=rows.name("pull"))
    return model


def linear_rows(
    table: pd.DataFrame,
    design: Mapping[str, Any],
    mu: Floats,
    kappa: Floats,
    flat: Mask,
    sigma: float | None,
    alpha: float,
    beta: float,
    periods: Labels = None,
) -> pm.Model:
    """``linear``. A coefficient that is not ``flat`` and has no ``kappa`` is held at 0."""
    rows, proper = RowDesign(**design), kappa > 0
    prior = {"mu": mu, "kappa": kappa, "flat": flat, "sigma": sigma, "alpha": alpha, "beta": beta}
    with new_model("linear_rows", table, design=design, periods=periods, **prior) as model:
        noise: Any = np.float64(sigma)
        if sigma is None:
            shape, rate = np.array(alpha), np.array(beta)
            noise = gamma_prior(rows.name("precision"), shape, rate, None) ** -0.5
        parts = []
        if flat.any():
            dims = _dimension(model, rows, "flat_coef", flat)
            parts.append(pm.Flat(rows.name("intercept"), dims=dims))
        if proper.any():
            dims, sds = _dimension(model, rows, "normal_coef", proper), kappa[proper] ** -0.5
            parts.append(pm.Normal(rows.name("effect"), mu[proper], noise * sds, dims=dims))
        order = np.full(len(flat), flat.sum() + proper.sum())
        order[flat], order[proper] = np.arange(flat.sum()), flat.sum() + np.arange(proper.sum())
        theta = _theta(model, rows, pt.concatenate([*parts, np.zeros(1)])[order])
        eta = rows.predictor(model, theta)
        mean = in_periods(model, rows, periods, eta, lambda x: x, sigma=noise)
        pm.Normal("reward", mean, noise, dims=rows.name("pull"))
    return model


def in_periods(
    model: pm.Model,
    rows: RowDesign,
    periods: Labels,
    eta: Graph,
    inverse_link: Callable[[Graph], Graph],
    probit: float = 1.0,
    sigma: Any = 1.0,
) -> Graph:
    """Each row's mean. Periods add their terms, and a ``mean_reward`` that omits their noise."""
    if periods is None:
        return inverse_link(eta)
    common, noise = period_terms(model, periods, rows.name, probit, sigma)
    pm.Deterministic("mean_reward", inverse_link(eta + common), dims=rows.name("pull"))
    return inverse_link(eta + common + noise)


def _dimension(model: pm.Model, rows: RowDesign, name: str, which: slice | Mask) -> str:
    """Adds a coordinate of some of the coefficients."""
    model.add_coord(rows.name(name), np.array(rows.coefs, object)[which].tolist())
    return rows.name(name)


def _theta(model: pm.Model, rows: RowDesign, values: Graph, prefix: str = "") -> Graph:
    dims = _dimension(model, rows, "coef", slice(None))
    return pm.Deterministic(rows.name(f"{prefix}theta"), values, dims=dims)
