"""Ready-made models of revenue, counts and ratings.

Each is built from its design in a second step, which is all that a saved agent repeats.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from pmbandit import checks
from pmbandit.arms import ArmsLike
from pmbandit.models.distributions import Rating, Sales
from pmbandit.models.periods import AMOUNT_LIMITS, Periods, period_labels, period_terms
from pmbandit.models.recipe import new_model
from pmbandit.models.row_design.layout import RowDesign
from pmbandit.models.row_priors import pooled_design
from pmbandit.models.row_regression import Labels, Pooling, in_periods
from pmbandit.numerics.jit import Floats

type Normal = tuple[float, float]
"""A mean and a standard deviation."""

# What is assumed without a guess. No currency moves a log amount by more than one such sd.
_ANY_LOGIT, _ANY_LOG_AMOUNT, _ANY_LOG_COUNT = (-2.0, 3.0), (0.0, 20.0), (0.0, 10.0)
_LOGIT_UNIT = 2.0  # A logit spans about twice a probit's range.


def revenue(
    arms: ArmsLike,
    formula: str | None = None,
    *,
    context: pd.DataFrame | None = None,
    rate: float | None = None,
    amount: float | None = None,
    prior_sd: float = 1,
    effect_scale: float = 0.5,
    arm_scale: float = 0.1,
    periods: Periods = None,
) -> pm.Model:
    """Revenue per visitor: a chance to buy times an amount. A reward is 0 if nothing was sold.

    Amounts may follow any law, since only their mean and their variance are modelled; see
    ``Sales``. The default decides alike in any currency. It then knows nothing of the amounts'
    size until the first sale, so only comparisons between arms mean anything before that.

    Parameters
    ----------
    arms, formula, context
        As in ``hierarchical``. The chance and the amount each have such a predictor.
    rate, amount
        Guesses of the share of visitors who buy, and of the mean amount of a sale.
    prior_sd
        How far off a guess may be, as an sd of its logit or its logarithm.
    effect_scale, arm_scale
        As in ``hierarchical``, for the log amount; twice as much for the chance's logit. Arms
        without factors differ with the fixed sd ``effect_scale``.
    periods
        As in ``hierarchical``.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(revenue(["old", "new"]), seed=1)
    >>> agent.update(["old", "new", "new"], [0, 0, 24.90])
    """
    labels = period_labels(periods)
    table, design, pooling = pooled_design(arms, formula, context, effect_scale, arm_scale, labels)
    prior_sd, buy = checks.number("prior_sd", prior_sd, above=0), _ANY_LOGIT
    if rate is not None:
        buy = float(special.logit(checks.number("rate", rate, above=0, below=1))), prior_sd
    size = _log_guess("amount", amount, prior_sd, _ANY_LOG_AMOUNT)
    return revenue_rows(table, design, pooling, buy, size, labels)


def revenue_rows(
    table: pd.DataFrame,
    design: Mapping[str, Any],
    pooling: Mapping[str, Any],
    buy: Normal,
    size: Normal,
    periods: Labels = None,
) -> pm.Model:
    """``revenue``, from checked arguments. ``buy`` and ``size`` are the intercepts' priors."""
    rows, effects = RowDesign(**design), Pooling(**pooling)
    arguments = {"design": design, "pooling": pooling, "buy": buy, "size": size}
    with new_model("revenue_rows", table, periods=periods, **arguments) as model:
        typical_logit = pm.Normal(rows.name("buy_intercept"), *buy)
        typical_log = pm.Normal(rows.name("amount_intercept"), *size)
        logit = effects.predictor(model, rows, typical_logit, "buy_", _LOGIT_UNIT)
        log = effects.predictor(model, rows, typical_log, "amount_")
        if periods is not None:
            buying = period_terms(model, periods, lambda x: rows.name(f"buy_{x}"), _LOGIT_UNIT)
            paying = period_terms(
                model, periods, lambda x: rows.name(f"amount_{x}"), limits=AMOUNT_LIMITS
            )
            mean = pm.math.invlogit(logit + buying.common) * pm.math.exp(log + paying.common)
            pm.Deterministic("mean_reward", mean, dims=rows.name("pull"))
            logit, log = logit + sum(buying), log + sum(paying)
        rate, amount = pm.math.invlogit(logit), pm.math.exp(log)
        # An sd in proportion to the amount would let a few large orders bias the mean.
        spread = pm.Normal(rows.name("log_spread"), -0.5, 1)
        sd = pm.LogNormal(rows.name("amount_sd"), typical_log + spread, 1, dims="arm")
        Sales("reward", rate, amount, sd[model["arm_idx"]], dims=rows.name("pull"))
    return model


def counts(
    arms: ArmsLike,
    formula: str | None = None,
    *,
    context: pd.DataFrame | None = None,
    mean: float | None = None,
    prior_sd: float = 1,
    effect_scale: float = 1,
    arm_scale: float = 0.2,
    periods: Periods = None,
) -> pm.Model:
    """Counts that vary more than Poisson counts do, such as pages per visit.

    They are negative binomial. At the mean μ, their variance is (1 + d)·μ + log(1 + d)·μ², where d
    is the arm's ``dispersion``. In that form one prior suits rare and huge counts alike.

    Parameters
    ----------
    arms, formula, context
        As in ``hierarchical``, for the logarithm of the mean.
    mean, prior_sd
        A guess of the mean count, and how far off it may be, as an sd of its logarithm.
    effect_scale, arm_scale
        As in ``hierarchical``. Arms without factors differ with the fixed sd ``effect_scale``.
    periods
        As in ``hierarchical``.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(counts(["old", "new"]), seed=1)
    >>> agent.update(["old", "new", "new"], [2, 0, 41])
    """
    labels = period_labels(periods)
    table, design, pooling = pooled_design(arms, formula, context, effect_scale, arm_scale, labels)
    prior_sd = checks.number("prior_sd", prior_sd, above=0)
    size = _log_guess("mean", mean, prior_sd, _ANY_LOG_COUNT)
    return counts_rows(table, design, pooling, size, labels)


def counts_rows(
    table: pd.DataFrame,
    design: Mapping[str, Any],
    pooling: Mapping[str, Any],
    size: Normal,
    periods: Labels = None,
) -> pm.Model:
    """``counts``, from checked arguments. ``size`` is the prior of the intercept."""
    rows, effects = RowDesign(**design), Pooling(**pooling)
    arguments = {"design": design, "pooling": pooling, "size": size, "periods": periods}
    with new_model("counts_rows", table, **arguments) as model:
        eta = effects.predictor(model, rows, pm.Normal(rows.name("intercept"), *size))
        mean = in_periods(model, rows, periods, eta, pm.math.exp, _LOGIT_UNIT)
        typical = pm.Normal(rows.name("log_dispersion"), -1, 2)
        dispersion = pm.LogNormal(rows.name("dispersion"), typical, 1, dims="arm")
        own = dispersion[model["arm_idx"]]
        excess = own + pt.log1p(own) * mean  # This is the variance over the mean, less 1.
        pm.NegativeBinomial("reward", n=mean / excess, p=1 / (1 + excess), dims=rows.name("pull"))
    return model


def ratings(
    arms: ArmsLike,
    scores: ArrayLike,
    formula: str | None = None,
    *,
    context: pd.DataFrame | None = None,
    alpha: ArrayLike = 1,
    effect_scale: float = 0.5,
    arm_scale: float = 0.1,
) -> pm.Model:
    """Rewards that are one of a few scores, such as 1 to 5 stars. The mean score is maximised.

    Each arm has its own ``shares`` of the scores, with a conjugate Dirichlet prior. With factors or
    a context, the arms instead shift the odds of a higher score, from shares that are common to
    all: an ordered logit model.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table. Pass the labels alone to ignore their factors.
    scores
        The possible rewards, in rising order.
    formula, context
        As in ``hierarchical``.
    alpha
        The Dirichlet prior, in ratings already seen: one number, or one for each score.
    effect_scale, arm_scale
        As in ``hierarchical``; the log odds have twice as much.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(ratings(["old", "new"], [1, 2, 3, 4, 5]), seed=1)
    >>> agent.update(["old", "new", "new"], [3, 5, 4])
    """
    table, design, pooling = pooled_design(arms, formula, context, effect_scale, arm_scale)
    values, weights = checks.finite("scores", scores), checks.finite("alpha", alpha)
    if values.ndim != 1 or len(values) < 2 or (np.diff(values) <= 1e-6 * abs(values).max()).any():
        raise ValueError(
            f"scores must be two or more numbers in rising order, such as [1, 2, 3], not {scores!r}"
        )
    if weights.shape not in ((), values.shape) or (weights <= 0).any():
        raise ValueError(
            f"alpha must be a number above 0, or one for each of the {len(values)} scores, "
            f"not {alpha!r}"
        )
    weights = weights + np.zeros(len(values))
    if pooling["is_learned"]:
        return ratings_rows(table, design, pooling, values, weights)
    return independent_ratings(table, values, weights)


def independent_ratings(table: pd.DataFrame, scores: Floats, alpha: Floats) -> pm.Model:
    """``ratings`` without factors, from checked arguments."""
    with new_model("independent_ratings", table, scores=scores, alpha=alpha) as model:
        model.add_coord("score", scores.tolist())
        Rating("reward", pm.Dirichlet("shares", alpha, dims=("arm", "score")), scores, dims="arm")
    return model


def ratings_rows(
    table: pd.DataFrame,
    design: Mapping[str, Any],
    pooling: Mapping[str, Any],
    scores: Floats,
    alpha: Floats,
) -> pm.Model:
    """``ratings`` with factors or a context, from checked arguments."""
    rows, effects = RowDesign(**design), Pooling(**pooling)
    arguments = {"design": design, "pooling": pooling, "scores": scores, "alpha": alpha}
    with new_model("ratings_rows", table, **arguments) as model:
        model.add_coord(rows.name("score"), scores.tolist())
        shares = pm.Dirichlet(rows.name("shares"), alpha, dims=rows.name("score"))
        odds = pm.math.exp(effects.predictor(model, rows, pt.constant(0.0), unit=_LOGIT_UNIT))
        # This is the difference of two logistic functions, in a form that cannot cancel.
        below = pm.math.dot(shares, np.triu(np.ones((len(scores), len(scores) + 1)), 1))
        scale = below + (1 - below) * odds[:, None]
        p = shares * odds[:, None] / (scale[:, :-1] * scale[:, 1:])
        Rating("reward", p, scores, dims=rows.name("pull"))
    return model


def _log_guess(name: str, guess: float | None, sd: float, default: Normal) -> Normal:
    return default if guess is None else (math.log(checks.number(name, guess, above=0)), sd)
