"""Ready-made models of the rate of events: counted over an exposure, or timed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from pmbandit.arms import ArmsLike, PerArm, arm_table, positive
from pmbandit.models.distributions import CensoredTime
from pmbandit.models.graphs import Graph
from pmbandit.models.independent import gamma_prior
from pmbandit.models.recipe import new_model
from pmbandit.models.row_design.layout import RowDesign
from pmbandit.models.row_priors import pooled_design
from pmbandit.models.row_regression import Pooling
from pmbandit.numerics.jit import Floats

_ANY_LOG_RATE = 0.0, 20.0  # No unit of time moves it by more than one such sd.
_EFFECT_SCALE, _ARM_SCALE = 1.0, 0.2


def poisson(
    arms: ArmsLike,
    alpha: PerArm = 0.5,
    beta: PerArm = 0,
    *,
    exposure: bool = False,
    formula: str | None = None,
    context: pd.DataFrame | None = None,
) -> pm.Model:
    """Counts, with a Gamma(alpha, rate beta) prior on each arm's ``rate``.

    The default is Jeffreys' prior, which is improper until an arm has one observation.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    alpha, beta
        One number, a sequence in the arms' order, or a mapping by label.
    exposure
        Each count comes with the input ``exposure``, such as the hours watched. The mean reward is
        the rate per unit of exposure, so ``select`` needs no input.
    formula, context
        With ``exposure``, as in ``hierarchical``. With either, or with arms that have factors, the
        log rate has such a predictor, and ``alpha`` and ``beta`` describe the typical rate. Pass
        the arms' labels alone to keep them independent.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> poisson(3, alpha=2, beta=1).free_RVs
    [rate, reward]
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(poisson(["a", "b"], exposure=True))
    >>> agent.update("a", 12, context={"exposure": 103.5})
    """
    table, alpha, beta = _checked(arms, alpha, beta)
    if _is_wanted("exposure", exposure, formula, context):
        return _with_input("exposure", table, alpha, beta, formula, context)
    with new_model("poisson", table, alpha=alpha, beta=beta) as model:
        pm.Poisson("reward", mu=gamma_prior("rate", alpha, beta), dims="arm")
    return model


def exponential(
    arms: ArmsLike,
    alpha: PerArm | None = None,
    beta: PerArm = 0,
    *,
    censored: bool = False,
    formula: str | None = None,
    context: pd.DataFrame | None = None,
) -> pm.Model:
    """Exponential rewards of mean 1/``rate``, with a Gamma(alpha, rate beta) prior on ``rate``.

    The default is improper until an arm has one observation, and decides alike in any unit.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    alpha, beta
        One number, a sequence in the arms' order, or a mapping by label. By default ``alpha`` is 0,
        which is Jeffreys' prior. With ``censored`` it is 0.5, so that an arm has a posterior before
        any of its times has ended.
    censored
        Each time comes with the input ``censored``, which is true where it is only a lower bound.
        The mean reward is the mean of the whole times, so ``select`` needs no input.
    formula, context
        With ``censored``, as in ``poisson``.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> exponential(3).potentials
    [rate_prior]
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(exponential(["a", "b"], censored=True))
    >>> agent.update("a", 30.0, context={"censored": True})
    """
    is_censored = _is_wanted("censored", censored, formula, context)
    table, alpha, beta = _checked(arms, 0.5 * is_censored if alpha is None else alpha, beta)
    if is_censored:
        return _with_input("censored", table, alpha, beta, formula, context)
    with new_model("exponential", table, alpha=alpha, beta=beta) as model:
        pm.Exponential("reward", lam=gamma_prior("rate", alpha, beta), dims="arm")
    return model


def independent_rates(table: pd.DataFrame, given: str, alpha: Floats, beta: Floats) -> pm.Model:
    """Either model with its input, which ``given`` names, from checked arguments."""
    with new_model("independent_rates", table, given=given, alpha=alpha, beta=beta) as model:
        arm_idx = pm.Data("arm_idx", np.arange(len(table)), dims="pull")
        _reward(given, gamma_prior("rate", alpha, beta)[arm_idx], len(table), "pull")
    return model


def pooled_rates(
    table: pd.DataFrame,
    given: str,
    design: Mapping[str, Any],
    pooling: Mapping[str, Any],
    typical: tuple[float, float],
) -> pm.Model:
    """The same with factors or a context. ``typical`` is the prior of the intercept."""
    rows, effects = RowDesign(**design), Pooling(**pooling)
    arguments = {"given": given, "design": design, "pooling": pooling, "typical": typical}
    with new_model("pooled_rates", table, **arguments) as model:
        log_rate = effects.predictor(model, rows, pm.Normal(rows.name("intercept"), *typical))
        _reward(given, pm.math.exp(log_rate), len(rows.sample), rows.name("pull"))
    return model


def _reward(given: str, rate: Graph, length: int, pull: str) -> None:
    """Adds the input and the outcome to the current model."""
    if given == "exposure":
        exposure = pm.Data("exposure", np.ones(length), dims=pull)
        pm.Poisson("reward", rate * exposure, dims=pull)
        pm.Deterministic("mean_reward", rate, dims=pull)
    else:
        censored = pm.Data("censored", np.zeros(length, bool), dims=pull)
        CensoredTime("reward", rate, censored, dims=pull)


def _checked(arms: ArmsLike, alpha: PerArm, beta: PerArm) -> tuple[pd.DataFrame, Floats, Floats]:
    table = arm_table(arms)
    shape = positive("alpha", alpha, table.index, zero=True)
    return table, shape, positive("beta", beta, table.index, zero=True)


def _is_wanted(name: str, flag: object, formula: str | None, context: Any) -> bool:
    if not isinstance(flag, bool | np.bool_):
        raise TypeError(
            f"{name} must be True or False; its values come with the rewards, as in "
            f"update(arm, reward, context={{{name!r}: ...}})"
        )
    if not flag and (formula is not None or context is not None):
        raise ValueError(f"a formula or a context needs {name}=True")
    return bool(flag)


def _with_input(
    given: str, table: pd.DataFrame, alpha: Floats, beta: Floats, formula: str | None, context: Any
) -> pm.Model:
    if isinstance(context, pd.DataFrame):  # A log of pulls may serve as the sample of visitors.
        context = context.drop(columns=given, errors="ignore")
        context = None if context.columns.empty else context
    table, design, pooling = pooled_design(table, formula, context, _EFFECT_SCALE, _ARM_SCALE)
    if not pooling["is_learned"]:
        return independent_rates(table, given, alpha, beta)
    if np.ptp(alpha) or np.ptp(beta):
        raise ValueError(
            "with factors or a context, alpha and beta describe the typical rate: give one number "
            "for each, or pass the arms' labels alone to keep the arms independent"
        )
    typical = _ANY_LOG_RATE
    if alpha[0] > 0 and beta[0] > 0:  # The mean and sd of the logarithm of a Gamma variable.
        centre = special.digamma(alpha[0]) - np.log(beta[0])
        typical = float(centre), float(special.polygamma(1, alpha[0]) ** 0.5)
    return pooled_rates(table, given, design, pooling, typical)
