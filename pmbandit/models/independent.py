"""Ready-made models whose arms are independent.

A prior's parameter is one number, a sequence in the arms' order, or a mapping by label.
"""

from typing import Any

import pymc as pm

from pmbandit.arms import ArmsLike, PerArm, arm_table, per_label, positive
from pmbandit.models.recipe import new_model
from pmbandit.numerics.jit import Floats


def bernoulli(arms: ArmsLike, alpha: PerArm = 1, beta: PerArm = 1) -> pm.Model:
    """Rewards of 0 or 1, with a Beta(alpha, beta) prior on each arm's ``rate``.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    alpha, beta
        One number, a sequence in the arms' order, or a mapping by label.

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> bernoulli(["a", "b"], alpha=1, beta={"a": 9, "b": 19}).free_RVs
    [rate, reward]
    """
    table = arm_table(arms)
    alpha, beta = positive("alpha", alpha, table.index), positive("beta", beta, table.index)
    with new_model("bernoulli", table, alpha=alpha, beta=beta) as model:
        rate = pm.Beta("rate", alpha, beta, dims="arm")
        pm.Bernoulli("reward", p=rate, dims="arm")
    return model


def gamma_prior(name: str, alpha: Floats, beta: Floats, dims: str | None = "arm") -> Any:
    """A Gamma(alpha, rate beta) variable in the current model, which may be improper."""
    if (alpha > 0).all() and (beta > 0).all():
        return pm.Gamma(name, alpha, beta, dims=dims)
    x = pm.HalfFlat(name, dims=dims)
    pm.Potential(f"{name}_prior", (alpha - 1) * pm.math.log(x) - beta * x)
    return x


def normal(
    arms: ArmsLike,
    *,
    sigma: PerArm | None = None,
    mu: PerArm = 0,
    kappa: PerArm = 0,
    alpha: PerArm = -0.5,
    beta: PerArm = 0,
) -> pm.Model:
    """Gaussian rewards, with a Normal or Normal-inverse-Gamma prior on each arm.

    The default is flat in each arm's mean and sigma, so it decides alike in any unit. An arm is
    then played first until it has three rewards. While they are all equal, as before a first
    sale, it is taken to vary as the other arms do, which ``agent.model`` states as a potential.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    sigma
        The rewards' standard deviation, if it is known.
    mu, kappa
        The prior on each ``mean`` is N(mu, sigma²/kappa): worth kappa rewards. 0 is flat.
    alpha, beta
        Without ``sigma``, the Gamma(alpha, rate beta) prior on each ``precision``, 1/sigma².

    Returns
    -------
    pymc.Model
        A model for any Bayesian agent.

    Examples
    --------
    >>> sorted(rv.name for rv in normal(3, mu=10, kappa=1, alpha=2, beta=5).free_RVs)
    ['mean', 'precision', 'reward']
    """
    table = arm_table(arms)
    labels = table.index
    mu, alpha = per_label("mu", mu, labels), per_label("alpha", alpha, labels)
    kappa, beta = positive("kappa", kappa, labels, True), positive("beta", beta, labels, True)
    if kappa.any() and not kappa.all():
        raise ValueError("kappa must be 0 for all arms or above 0 for all arms")
    sigma = None if sigma is None else positive("sigma", sigma, labels)
    arguments = {"sigma": sigma, "mu": mu, "kappa": kappa, "alpha": alpha, "beta": beta}
    with new_model("normal", table, **arguments) as model:
        noise = gamma_prior("precision", alpha, beta) ** -0.5 if sigma is None else sigma
        if kappa.all():
            mean = pm.Normal("mean", mu, noise / kappa**0.5, dims="arm")
        else:
            mean = pm.Flat("mean", dims="arm")
        pm.Normal("reward", mean, noise, dims="arm")
    return model
