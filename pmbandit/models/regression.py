"""Ready-made models whose arms share coefficients.

Each is built from its design in a second step. A saved agent repeats only that step, because
evaluating a formula runs code.
"""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.typing import ArrayLike

from pmbandit import checks
from pmbandit.arms import ArmsLike, PerArm, arm_table, per_label, positive
from pmbandit.design import Columns, design_columns, term_columns
from pmbandit.models.exchangeable import exchangeable_prior
from pmbandit.models.periods import Periods
from pmbandit.models.recipe import new_model
from pmbandit.models.row_priors import Coefficients, covariance
from pmbandit.models.row_regression import LINKS, binary_rows, hierarchical_rows, linear_rows
from pmbandit.models.stored_design import StoredDesign, product, stored
from pmbandit.numerics.jit import Floats

# The default sds of the common term and of each effect. A logit spans about twice a probit's range.
_DEFAULT_SDS = {"probit": (2.0, 0.5), "logit": (4.0, 1.0)}


def probit(
    arms: ArmsLike,
    formula: str | None = None,
    mu: PerArm | None = None,
    sigma: PerArm | None = None,
    cov: ArrayLike | None = None,
    *,
    context: pd.DataFrame | None = None,
    periods: Periods = None,
) -> pm.Model:
    """Rewards of 0 or 1 with rates Φ(Xθ), and a Gaussian prior on ``theta``.

    By default the predictor is a common N(0, sd 2) term, plus an N(0, sd 0.5) effect for every
    level and per standard deviation of every number. Neither the order of levels nor a number's
    unit or origin then matters. Arms without columns are independent N(0, sd 2).

    With any of ``mu``, ``sigma`` and ``cov``, or with an array for ``arms``, the prior is instead
    on the coefficients as they are coded, with mean 0 and sd 1 unless given.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table for ``design_matrix``. A 2-D array is the
        design matrix itself, with labels 0 to K − 1.
    formula
        As in ``design_matrix``.
    mu, sigma
        The prior's means and standard deviations: one number, a sequence, or a mapping by
        coefficient.
    cov
        The prior's covariance matrix, in place of ``sigma``.
    context
        A table of typical visitors, which makes this a row model and fixes its inputs, their
        levels and their scales. By default each arm has its own intercept and slopes, or those of
        its levels if the arms have columns. A formula may name ``arm`` and both tables' columns.
        Every level then has a coefficient, and numbers are standardised. One number for ``mu`` is
        the intercepts' mean. A mapping may name terms too, and what it omits keeps its default.
    periods
        The labels or the number of periods, in order. It adds the input ``period``, a random walk
        that is common to all arms, and a little noise by arm and period, which the mean reward
        leaves out. The other arguments are then read as with a context.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> from pmbandit import factorial
    >>> probit(factorial(colour=["red", "blue"], size=3)).coords["coef"]
    ('Intercept', 'colour[blue]', 'size[1]', 'size[2]')
    >>> probit(["a", "b"], context=pd.DataFrame({"age": [25, 40, 61]})).coords["coef"]
    ('arm[a]', 'arm[a]:age', 'arm[b]', 'arm[b]:age')
    """
    return _regression("probit", arms, formula, mu, sigma, cov, context, periods)


def logit(
    arms: ArmsLike,
    formula: str | None = None,
    mu: PerArm | None = None,
    sigma: PerArm | None = None,
    cov: ArrayLike | None = None,
    *,
    context: pd.DataFrame | None = None,
    periods: Periods = None,
) -> pm.Model:
    """As ``probit``, with rates 1/(1 + exp(−Xθ)) and a default prior twice as wide.

    Parameters
    ----------
    arms, formula, mu, sigma, cov, context, periods
        As in ``probit``.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> logit([[1, 0], [1, 1]], sigma=1.6).coords["coef"]
    ('x0', 'x1')
    """
    return _regression("logit", arms, formula, mu, sigma, cov, context, periods)


def _regression(
    name: str,
    arms: Any,
    formula: str | None,
    mu: PerArm | None,
    sigma: PerArm | None,
    cov: ArrayLike | None,
    context: pd.DataFrame | None,
    periods: Periods,
) -> pm.Model:
    if context is not None or periods is not None:
        is_default = mu is None and sigma is None and cov is None
        rows = Coefficients(arms, formula, context, periods=periods, default_prior=is_default)
        given = rows.gaussian(mu, sigma, cov, *_DEFAULT_SDS[name])
        return binary_rows(rows.table, rows.design._asdict(), name, **given, periods=rows.periods)
    is_array = not isinstance(arms, pd.DataFrame) and np.ndim(arms) == 2
    if is_array:
        if formula is not None:
            raise ValueError("a formula needs a table of arms, not an array")
        matrix = checks.finite("the design matrix", arms)
        table = arm_table(len(matrix))
        design = Columns.of((f"x{j}" for j in range(matrix.shape[1])), matrix)
    else:
        table = arm_table(arms)
        design = design_columns(table, formula)
    coefs = pd.Index(design.names)
    if coefs.empty:
        raise ValueError("the design matrix has no columns")
    build = partial(linear_from_design, name, table, stored(design.matrix), design.names)
    if mu is None and sigma is None and cov is None and not is_array:
        prior = exchangeable_prior(table, design, formula, *_DEFAULT_SDS[name])
        return build(np.zeros(len(coefs)), *prior)
    mu = per_label("mu", 0 if mu is None else mu, coefs)
    sigma = positive("sigma", 1 if sigma is None else sigma, coefs)
    if cov is not None:
        if (sigma != 1).any():
            raise ValueError("give sigma or cov, not both")
        cov = covariance(cov, coefs)
    return build(mu, sigma, cov)


def linear_from_design(
    name: str,
    table: pd.DataFrame,
    design: StoredDesign,
    coefs: list[str],
    mu: Floats,
    sigma: Floats,
    cov: ArrayLike | None,
    baseline: Floats | None = None,
) -> pm.Model:
    """``probit`` or ``logit``, from checked arguments. ``CoefficientPrior`` explains the last."""
    prior = {"mu": mu, "sigma": sigma, "cov": cov, "baseline": baseline}
    with new_model(name, table, design=design, coefs=coefs, **prior) as model:
        model.add_coord("coef", coefs)
        if baseline is not None:
            mu = mu + pm.math.dot(baseline, pm.Normal("baseline_z", shape=baseline.shape[1]))
        if cov is None:
            theta = pm.Normal("theta", mu, sigma, dims="coef")
        else:
            theta = pm.MvNormal("theta", mu, cov=cov, dims="coef")
        pm.Bernoulli("reward", p=LINKS[name](product(design, theta)), dims="arm")
    return model


def hierarchical(
    arms: ArmsLike,
    formula: str | None = None,
    mu: float = 0,
    sigma: float = 1,
    effect_scale: float = 0.5,
    arm_scale: float = 0.1,
    *,
    context: pd.DataFrame | None = None,
    periods: Periods = None,
) -> pm.Model:
    """A probit model that learns how much each factor matters, and outgrows additivity.

    Each level of each factor has an ``effect`` drawn from N(0, that factor's ``scale``), so no
    level is a baseline. Each arm has an effect of its own too, under the term ``"(arm)"``.
    A numeric column is centred, and its effect is per standard deviation.

    Parameters
    ----------
    arms
        A table of arms. Arms without columns are partly pooled, with ``effect_scale``.
    formula
        Its terms, such as ``colour:font``, each get a scale. By default each column is a term.
    mu, sigma
        The prior of the ``intercept``.
    effect_scale
        The scale of each term is HalfNormal(effect_scale).
    arm_scale
        The scale of the arms' own effects is HalfNormal(arm_scale). Keep it small: the data
        overrule it where factors interact, while a large one gives up the sharing between arms.
    context
        A table of typical visitors, as in ``probit``. By default each arm's slopes are pooled
        around common ones, and the visitors' columns share their scales.
    periods
        The labels or the number of periods, as in ``probit``: for a base rate that moves.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> from pmbandit import factorial
    >>> hierarchical(factorial(colour=["red", "blue"], size=3)).coords["term"]
    ('colour', 'size', '(arm)')
    """
    mu, sigma = checks.number("mu", mu), checks.number("sigma", sigma, above=0)
    effect_scale = checks.number("effect_scale", effect_scale, above=0)
    arm_scale = checks.number("arm_scale", arm_scale, above=0)
    if context is not None or periods is not None:
        rows = Coefficients(arms, formula, context, pooled=True, periods=periods)
        pools = rows.pooled(effect_scale, arm_scale)
        return hierarchical_rows(
            rows.table, rows.design._asdict(), **pools, mu=mu, sigma=sigma, periods=rows.periods
        )
    table = arm_table(arms)
    terms = term_columns(table, formula)
    # A term that tells all arms apart already is the arms' own effect.
    own = [name for name, block in terms.items() if _separates(block.matrix)]
    shared = {name: block for name, block in terms.items() if name not in own}
    priors = [effect_scale] * len(shared) + [effect_scale if own or not terms else arm_scale]
    design = stored(Columns.joined(shared.values(), len(table)).matrix)
    levels = {name: block.names for name, block in shared.items()}
    return hierarchical_from_design(table, design, levels, np.array(priors), mu, sigma)


def hierarchical_from_design(
    table: pd.DataFrame,
    design: StoredDesign,
    levels: dict[str, list[str]],
    scales: Floats,
    mu: float,
    sigma: float,
) -> pm.Model:
    """``hierarchical``, from checked arguments. ``levels`` names the columns of each term."""
    term_of = np.repeat(np.arange(len(levels)), [len(names) for names in levels.values()])
    arguments = {"design": design, "levels": levels, "scales": scales, "mu": mu, "sigma": sigma}
    with new_model("hierarchical", table, **arguments) as model:
        model.add_coord("term", [*levels, "(arm)"])
        scale = pm.HalfNormal("scale", scales, dims="term")
        own_effect = scale[-1] * pm.Normal("arm_z", dims="arm")
        eta = pm.Normal("intercept", mu, sigma) + pm.Deterministic(
            "arm_effect", own_effect, dims="arm"
        )
        if levels:
            model.add_coord("level", [level for names in levels.values() for level in names])
            z = pm.Normal("z", dims="level")
            eta += product(design, pm.Deterministic("effect", scale[term_of] * z, dims="level"))
        pm.Bernoulli("reward", p=pm.math.invprobit(eta), dims="arm")
    return model


def linear(
    arms: ArmsLike,
    formula: str | None = None,
    context: pd.DataFrame | None = None,
    sigma: float | None = None,
    *,
    mu: PerArm | None = None,
    kappa: PerArm | None = None,
    alpha: float = -0.5,
    beta: float = 0,
    periods: Periods = None,
) -> pm.Model:
    """Gaussian rewards whose mean is linear in ``theta``, with a conjugate prior.

    The default decides alike in any unit and origin of the rewards. It is flat in the noise's sd
    and in the terms that involve no visitor, so arms are first played until those are known. Each
    other coefficient has mean 0, and ten times the noise's sd.

    Parameters
    ----------
    arms, formula, context
        As in ``probit`` with a context. Without one, the model has no inputs.
    sigma
        The noise's standard deviation, if it is known. All arms share it.
    mu, kappa
        The prior on each coefficient is N(mu, sigma²/kappa): worth kappa rewards. Each is a
        number, a sequence, or a mapping by term or coefficient. One number for ``mu`` is the
        intercepts' mean.
    alpha, beta
        Without ``sigma``, the Gamma(alpha, rate beta) prior on the ``precision``, 1/sigma².
    periods
        As in ``probit``. The walk and the noise by arm and period are in units of sigma.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> visitors = pd.DataFrame({"age": [25, 40, 61]})
    >>> linear(["a", "b"], "arm + log(age)", visitors).coords["coef"]
    ('Intercept', 'log(age)', 'arm[a]', 'arm[b]')
    >>> linear(["a", "b"], mu=50, kappa=1, alpha=2, beta=200).free_RVs
    [precision, effect, reward]
    """
    sigma = None if sigma is None else checks.number("sigma", sigma, above=0)
    alpha, beta = checks.number("alpha", alpha), checks.number("beta", beta, least=0)
    rows = Coefficients(arms, formula, context, periods=periods)
    prior = rows.conjugate(mu, kappa)
    return linear_rows(
        rows.table,
        rows.design._asdict(),
        **prior,
        sigma=sigma,
        alpha=alpha,
        beta=beta,
        periods=rows.periods,
    )


def _separates(block: Any) -> bool:
    has_ones = (block.max(axis=1).toarray() == 1).all()
    return bool(has_ones and block.nnz == block.shape[0] == len(np.unique(block.indices)))
