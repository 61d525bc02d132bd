"""Six row models as a modeller would write them, each with visitors and true rewards.

``case.model()`` holds placeholders only. ``case.model(table)`` is the same regression with
``observed=``, on a table that ``case.log(n, rng)`` makes: the inputs, ``arm`` and ``reward``.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

ARMS = ["a", "b", "c"]
SITES = ["north", "south", "east", "west"]
FEATURES = [f"f{i}" for i in range(6)]


class Case(NamedTuple):
    model: Callable
    visitors: Callable
    """Of a number and a generator: a DataFrame of inputs."""
    means: Callable
    """Of visitors: the true mean rewards, of shape (visitors, arms)."""
    noise: Callable
    """Of mean rewards and a generator: rewards."""

    def rewards(self, arms, visitors, rng):
        """True rewards for arms, given by label or by position."""
        at = [ARMS.index(arm) if isinstance(arm, str) else arm for arm in np.atleast_1d(arms)]
        return self.noise(self.means(visitors)[np.arange(len(visitors)), at], rng)

    def log(self, n, rng):
        """Visitors, each with an arm chosen at random and its reward."""
        visitors, arms = self.visitors(n, rng), rng.choice(ARMS, n)
        return visitors.assign(arm=arms, reward=self.rewards(arms, visitors, rng))


def _data(name, table, placeholder=0.0, dims="pull"):
    return pm.Data(name, [placeholder] if table is None else table[name].to_numpy(), dims=dims)


def _positions(name, labels, table, dims="pull"):
    codes = [0] if table is None else pd.Index(labels).get_indexer(table[name])
    return pm.Data(f"{name}_idx", codes, dims=dims)


def _observed(table):
    return None if table is None else table["reward"].to_numpy()


def _column(visitors, name):
    return visitors[name].to_numpy()[:, None]


def spline(table=None):
    """Each arm's mean is piecewise linear in age, through values that follow a random walk."""
    knots = np.linspace(20, 70, 6)
    with pm.Model(coords={"arm": ARMS, "knot": knots}) as model:
        arm_idx, age = _positions("arm", ARMS, table), _data("age", table, 45.0)
        basis = pt.maximum(0, 1 - abs(age[:, None] - knots) / 10)
        steps = pm.Normal("steps", 0, 0.7, dims=("arm", "knot"))
        heights = pm.Deterministic("heights", steps.cumsum(axis=1), dims=("arm", "knot"))
        mu = pm.Deterministic("mu", (heights[arm_idx] * basis).sum(axis=1), dims="pull")
        pm.Normal("spend", mu, pm.HalfNormal("sigma"), observed=_observed(table), dims="pull")
    return model


def varying_slopes(table=None):
    """A logistic regression whose slopes vary by arm, and whose intercepts vary by site too."""
    with pm.Model(coords={"arm": ARMS, "site": SITES}) as model:
        arm_idx, site_idx = _positions("arm", ARMS, table), _positions("site", SITES, table)
        x = _data("x", table)
        a = pm.Normal("a", dims="arm")
        mean_slope, slope_sd = pm.Normal("mean_slope"), pm.HalfNormal("slope_sd")
        slope = mean_slope + slope_sd * pm.Normal("slope_z", dims="arm")
        by_site = pm.HalfNormal("site_sd", 0.5) * pm.Normal("site_z", dims="site")
        eta = a[arm_idx] + by_site[site_idx] + slope[arm_idx] * x
        pm.Bernoulli("bought", logit_p=eta, observed=_observed(table), dims="pull")
    return model


def horseshoe(table=None):
    """A vector of features, few of which matter, under a regularised horseshoe."""
    with pm.Model(coords={"arm": ARMS, "feature": FEATURES}) as model:
        arm_idx = _positions("arm", ARMS, table, "obs")
        values = np.zeros((1, len(FEATURES))) if table is None else table[FEATURES].to_numpy()
        features = pm.Data("features", values, dims=("obs", "feature"))
        spread = pm.HalfStudentT("tau", 4, 0.3) * pm.HalfStudentT("local", 4, 1, dims="feature")
        shrunk = spread / pt.sqrt(1 + spread**2 / 4)
        beta = pm.Deterministic("beta", shrunk * pm.Normal("z", dims="feature"), dims="feature")
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", 0, 0.5, dims="arm")
        mu = a[arm_idx] + b[arm_idx] * features[:, 0] + features @ beta
        pm.Normal("y", mu, 1.5, observed=_observed(table), dims="obs")
    return model


def saturating(table=None):
    """Michaelis-Menten curves in a dose."""
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx, dose = _positions("arm", ARMS, table), _data("dose", table, 1.0)
        top = pm.LogNormal("top", 0.5, 0.5, dims="arm")
        half = pm.LogNormal("half", 0, 0.7, dims="arm")
        mu = top[arm_idx] * dose / (half[arm_idx] + dose)
        sigma = pm.HalfNormal("sigma", 0.5)
        pm.Normal("response", mu, sigma, observed=_observed(table), shape=dose.shape)
    return model


def poisson_offset(table=None):
    """Counts over an exposure. The rate is maximised, so a decision needs no exposure."""
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx, x = _positions("arm", ARMS, table), _data("x", table)
        exposure = _data("exposure", table, 1.0)
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", 0, 0.5, dims="arm")
        eta = a[arm_idx] + b[arm_idx] * x
        pm.Deterministic("mean_reward", pt.exp(eta), dims="pull")
        pm.Poisson("clicks", pt.exp(eta + pt.log(exposure)), observed=_observed(table), dims="pull")
    return model


def student_t(table=None):
    """Lines with heavy-tailed noise."""
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx, x = _positions("arm", ARMS, table), _data("x", table)
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", dims="arm")
        nu, sigma = pm.Gamma("nu", 4, 1), pm.HalfNormal("sigma")
        mu = a[arm_idx] + b[arm_idx] * x
        pm.StudentT("reward", nu=nu, mu=mu, sigma=sigma, observed=_observed(table), dims="pull")
    return model


def _lines(visitors, name="x"):
    return np.array([0.2, 0.0, -0.1]) + np.array([-0.5, 0.1, 0.6]) * _column(visitors, name)


def _site_rates(visitors):
    by_site = visitors["site"].map(dict(zip(SITES, [0.4, -0.3, 0.0, -0.2], strict=True)))
    return 1 / (1 + np.exp(-_lines(visitors) - by_site.to_numpy(float)[:, None]))


class _ExposedCase(Case):
    def rewards(self, arms, visitors, rng):
        exposed = self._replace(means=lambda v: self.means(v) * _column(v, "exposure"))
        return Case.rewards(exposed, arms, visitors, rng)


CASES = {
    "spline": Case(
        spline,
        lambda n, rng: pd.DataFrame({"age": rng.uniform(20, 70, n)}),
        lambda v: np.sin((_column(v, "age") - 20) / 15 + np.array([0.0, 1.0, -1.0])),
        lambda mean, rng: rng.normal(mean, 0.8),
    ),
    "varying_slopes": Case(
        varying_slopes,
        lambda n, rng: pd.DataFrame({"site": rng.choice(SITES, n), "x": rng.normal(size=n)}),
        _site_rates,
        lambda mean, rng: rng.binomial(1, mean).astype(float),
    ),
    "horseshoe": Case(
        horseshoe,
        lambda n, rng: pd.DataFrame(rng.normal(size=(n, len(FEATURES))), columns=FEATURES),
        lambda v: _lines(v, "f0") + 0.9 * _column(v, "f2"),
        lambda mean, rng: rng.normal(mean, 1.5),
    ),
    "saturating": Case(
        saturating,
        lambda n, rng: pd.DataFrame({"dose": rng.lognormal(0, 1, n)}),
        lambda v: np.array([1.2, 1.8, 2.6]) / (1 + np.array([0.3, 1, 2.5]) / _column(v, "dose")),
        lambda mean, rng: rng.normal(mean, 0.4),
    ),
    "poisson_offset": _ExposedCase(
        poisson_offset,
        lambda n, rng: pd.DataFrame({"x": rng.normal(size=n), "exposure": rng.uniform(0.5, 3, n)}),
        lambda v: np.exp(_lines(v)),
        lambda mean, rng: rng.poisson(mean).astype(float),
    ),
    "student_t": Case(
        student_t,
        lambda n, rng: pd.DataFrame({"x": rng.normal(size=n)}),
        _lines,
        lambda mean, rng: mean + 0.7 * rng.standard_t(3, len(mean)),
    ),
}
