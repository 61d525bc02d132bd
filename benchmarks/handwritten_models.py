"""A dozen models as a modeller would write them, each with a world in which to play it.

Called without data, a model is a policy. Called with the table of a run's pulls, it is the same
posterior as an expert would write it for ``pm.sample``.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

DOSES = np.linspace(0, 10, 40)
FEW_DOSES = np.array([0, 5, 10, 25, 50, 100, 150, 200.0])
FEATURES = [f"x{i}" for i in range(12)]


def _by_arm(seen, arms):
    """Each arm's trials and successes."""
    return np.bincount(seen.arm, minlength=arms), np.bincount(seen.arm, seen.reward, arms)


def _binary(logit, seen, arms):
    if seen is None:
        pm.Bernoulli("reward", logit_p=logit, dims="arm")
    else:
        trials, successes = _by_arm(seen, arms)
        pm.Binomial("reward", trials, logit_p=logit, observed=successes)


def _pulled(seen):
    """What picks the rewards' parameters by arm, and the rewards' last arguments."""
    if seen is None:
        return slice(None), {"dims": "arm"}
    return seen.arm.to_numpy(), {"observed": seen.reward.to_numpy()}


def _rows(seen, **defaults):
    """The arms and inputs of a row model, and the rewards' last arguments."""
    given = {"arm_idx": [0], **defaults}
    if seen is not None:
        columns = {name: FEATURES if name == "x" else name for name in defaults}
        given = {"arm_idx": seen.arm.to_numpy()} | {
            k: seen[v].to_numpy() for k, v in columns.items()
        }
    data = [pm.Data(k, v, dims=("pull", "feature")[: np.ndim(v)]) for k, v in given.items()]
    return *data, {"dims": "pull", "observed": None if seen is None else seen.reward.to_numpy()}


def gaussian_process(seen=None):
    with pm.Model(coords={"arm": range(40)}) as model:
        length = pm.InverseGamma("length", 5, 10)
        amplitude = pm.HalfNormal("amplitude", 1.5)
        process = pm.gp.Latent(cov_func=amplitude**2 * pm.gp.cov.Matern52(1, ls=length))
        logit = process.prior("f", X=DOSES[:, None], dims="arm")
        pm.Deterministic("value", pm.math.invlogit(logit), dims="arm")
        _binary(logit, seen, 40)
    return model


def student_t(seen=None):
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(30)}) as model:
        mu, sigma = pm.Normal("mu", 0, 2, dims="arm"), pm.HalfNormal("sigma", 2)
        pm.Deterministic("value", mu, dims="arm")
        pm.StudentT("reward", nu=pm.Gamma("nu", 2, 0.1), mu=mu[arm], sigma=sigma, **rest)
    return model


def ordinal(seen=None):
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(6)}) as model:
        effect = pm.ZeroSumNormal("effect", 1, dims="arm")
        cuts = pm.Normal("cuts", [-2, -1, 0, 1], 1.5, transform=pm.distributions.transforms.ordered)
        pm.Deterministic("value", pm.math.invlogit(effect[:, None] - cuts).sum(axis=1), dims="arm")
        pm.OrderedLogistic("reward", effect[arm], cuts, compute_p=False, **rest)
    return model


def negative_binomial(seen=None):
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(8)}) as model:
        mu = pm.Deterministic(
            "value", pm.math.exp(pm.Normal("log_mu", 1, 1, dims="arm")), dims="arm"
        )
        pm.NegativeBinomial("reward", mu=mu[arm], alpha=pm.Exponential("alpha", 0.5), **rest)
    return model


def censored(seen=None):
    """Days until a customer leaves, watched for 30 days."""
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(5)}) as model:
        scale, shape = pm.LogNormal("scale", 3, 1, dims="arm"), pm.Gamma("shape", 4, 3)
        pm.Deterministic("mean_reward", scale, dims="arm")
        pm.Deterministic("value", scale, dims="arm")
        pm.Censored("reward", pm.Weibull.dist(shape, scale[arm]), lower=None, upper=30, **rest)
    return model


def horseshoe(seen=None):
    """Few of the features change an arm's effect. The slab is that of the regularised form."""
    with pm.Model(coords={"arm": range(2), "feature": FEATURES}) as model:
        arm_idx, x, rest = _rows(seen, x=np.zeros((1, len(FEATURES))))
        tau = pm.HalfStudentT("tau", 3, 0.1)
        local = pm.HalfStudentT("local", 3, 1, dims="feature")
        shrunk = tau * local / pm.math.sqrt(1 + (tau * local / 2) ** 2)
        beta = pm.Normal("z", dims="feature") * shrunk
        level = pm.Normal("level", 0, 1, dims="arm")
        pm.Deterministic("value", level + np.arange(2) * beta.sum(), dims="arm")
        mu = level[arm_idx] + arm_idx * pm.math.dot(x, beta)
        pm.Normal("reward", mu, pm.HalfNormal("sigma", 1), **rest)
    return model


def centred(seen=None):
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(12)}) as model:
        mu = pm.Normal("mu", pm.Normal("mean", 0, 2), pm.HalfCauchy("spread", 1), dims="arm")
        pm.Deterministic("value", mu, dims="arm")
        pm.Normal("reward", mu[arm], pm.Exponential("sigma", 1), **rest)
    return model


def non_centred(seen=None):
    with pm.Model(coords={"arm": range(20)}) as model:
        spread, z = pm.Exponential("spread", 2), pm.Normal("z", dims="arm")
        logit = pm.StudentT("mean", nu=3, mu=-2, sigma=1.5) + spread * z
        pm.Deterministic("value", pm.math.invlogit(logit), dims="arm")
        _binary(logit, seen, 20)
    return model


def beta_binomial(seen=None):
    """The items opened, out of ten that a reader was sent."""
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(6)}) as model:
        rate, kappa = pm.Beta("rate", 2, 4, dims="arm"), pm.Gamma("kappa", 2, 0.2)
        pm.Deterministic("value", 10 * rate, dims="arm")
        alpha, beta = rate[arm] * kappa, (1 - rate[arm]) * kappa
        pm.BetaBinomial("reward", n=10, alpha=alpha, beta=beta, **rest)
    return model


def emax(seen=None):
    """A response that saturates with the dose, less a cost for each milligram."""
    arm, rest = _pulled(seen)
    with pm.Model(coords={"arm": range(8)}) as model:
        placebo, top = pm.Normal("placebo", 0, 1), pm.Normal("top", 1, 2)
        half = pm.LogNormal("half", np.log(30), 1)
        response = placebo + top * FEW_DOSES / (half + FEW_DOSES)
        pm.Deterministic("mean_reward", response - 0.004 * FEW_DOSES, dims="arm")
        pm.Deterministic("value", response - 0.004 * FEW_DOSES, dims="arm")
        pm.Normal("reward", response[arm], pm.HalfNormal("sigma", 2), **rest)
    return model


def zero_inflated(seen=None):
    with pm.Model(coords={"arm": range(4)}) as model:
        arm_idx, tenure, rest = _rows(seen, tenure=[0.0])
        active = pm.Beta("active", 2, 2, dims="arm")
        level, slope = pm.Normal("level", 0, 1, dims="arm"), pm.Normal("slope", 0, 0.5)
        pm.Deterministic("value", active * pm.math.exp(level + slope), dims="arm")
        mu = pm.math.exp(level[arm_idx] + slope * tenure)
        pm.ZeroInflatedPoisson("reward", psi=active[arm_idx], mu=mu, **rest)
    return model


def mixture(seen=None):
    """Each arm turns its own share of the visitors into responders."""
    with pm.Model(coords={"arm": range(4)}) as model:
        arm_idx, age, rest = _rows(seen, age=[0.0])
        share = pm.Beta("share", 2, 2, dims="arm")
        means = pm.Normal("means", [0, 2], 1, transform=pm.distributions.transforms.ordered)
        slope, sigma = pm.Normal("slope", 0, 1), pm.HalfNormal("sigma", 1)
        pm.Deterministic("value", means[0] + share * (means[1] - means[0]) + slope, dims="arm")
        weights = pm.math.stack([1 - share[arm_idx], share[arm_idx]], axis=1)
        pm.NormalMixture("reward", weights, means + slope * age[:, None], sigma, **rest)
    return model


class Case(NamedTuple):
    """A model and a run. Its ``value`` is the mean reward of a visitor whose inputs are all 1."""

    model: Callable
    rewards: Callable
    """Takes the arms pulled, the visitors and a generator."""
    batch: int
    inputs: tuple[str, ...] = ()
    rounds: int = 20

    def visitors(self, n, rng):
        return pd.DataFrame(rng.normal(size=(n, len(self.inputs))), columns=list(self.inputs))


def _effects(arms, sd):
    return np.random.default_rng(arms).normal(0, sd, arms)


def _overdispersed(arm, _, rng):
    return rng.negative_binomial(2, 2 / (2 + np.exp(1.2 + _effects(8, 0.2)[arm])))


def _opened(arm, _, rng):
    rate = expit(_effects(6, 0.2)[arm] - 1)
    return rng.binomial(10, rng.beta(6 * rate, 6 * (1 - rate)))


def _orders(arm, visitors, rng):
    orders = rng.poisson(np.exp(0.7 + _effects(4, 0.2)[arm] + 0.3 * visitors.tenure.to_numpy()))
    return orders * (rng.random(len(arm)) < 0.4 + 0.03 * arm)


def _responses(arm, visitors, rng):
    responds = rng.random(len(arm)) < 0.3 + 0.05 * arm
    return rng.normal(2.5 * responds + 0.4 * visitors.age.to_numpy(), 0.8)


CASES = {
    "gaussian_process": Case(
        gaussian_process,
        lambda arm, _, rng: rng.binomial(1, expit(1.8 * np.exp(-((DOSES[arm] - 6) ** 2) / 6) - 1)),
        30,
        rounds=12,
    ),
    "student_t": Case(
        student_t, lambda arm, _, rng: _effects(30, 0.5)[arm] + rng.standard_t(4, len(arm)), 30
    ),
    "ordinal": Case(
        ordinal,
        lambda arm, _, rng: np.digitize(rng.logistic(_effects(6, 0.3)[arm]), [-2, -1, 0.2, 1.5]),
        50,
    ),
    "negative_binomial": Case(negative_binomial, _overdispersed, 50),
    "censored": Case(
        censored,
        lambda arm, _, rng: np.minimum((20 + arm) * rng.weibull(1.3, len(arm)), 30),
        25,
    ),
    "horseshoe": Case(
        horseshoe,
        lambda arm, x, rng: rng.normal(arm * (0.1 + 0.8 * x.x0 - 0.5 * x.x3).to_numpy()),
        20,
        tuple(FEATURES),
    ),
    "centred": Case(centred, lambda arm, _, rng: rng.normal(_effects(12, 0.25)[arm]), 25),
    "non_centred": Case(
        non_centred, lambda arm, _, rng: rng.binomial(1, expit(_effects(20, 0.3)[arm] - 2.5)), 200
    ),
    "beta_binomial": Case(beta_binomial, _opened, 50),
    "emax": Case(
        emax, lambda arm, _, rng: rng.normal(1.5 * FEW_DOSES[arm] / (20 + FEW_DOSES[arm])), 12
    ),
    "zero_inflated": Case(zero_inflated, _orders, 30, ("tenure",)),
    "mixture": Case(mixture, _responses, 25, ("age",)),
}
