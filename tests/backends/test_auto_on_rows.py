"""How ``auto`` moves between SMC and NUTS on a model with a row per pull."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb
from pmbandit.backends import costs, nuts

rng = np.random.default_rng(0)
LOG = pd.DataFrame({"arm": rng.integers(2, size=300), "x": rng.uniform(1, 2, 300)})
LOG["y"] = (1 + LOG.arm) * LOG.x + rng.normal(size=300)


@pytest.fixture(scope="module")
def slopes():
    """A positive slope that the data keep far from 0, so its posterior is as good as Gaussian."""
    with pm.Model(coords={"arm": [0, 1]}) as model:
        arm_idx, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [1.0], dims="pull")
        slope = pm.TruncatedNormal("slope", 0, 3, lower=-5, dims="arm")
        pm.Normal("reward", slope[arm_idx] * x, 1, dims="pull")
    return pmb.ThompsonSampling(model, seed=1, discount=0.995)


def assert_exact(agent, weights):
    seen = LOG[: len(weights)]
    precision = 1 / 9 + np.bincount(seen.arm, weights * seen.x**2)
    mean, sd = np.bincount(seen.arm, weights * seen.x * seen.y) / precision, precision**-0.5
    table = agent.summary(context={"x": 1})
    # At least a thousand draws are effective.
    np.testing.assert_array_less(abs(table["mean"] - mean) / sd, 4 / 1000**0.5)
    np.testing.assert_allclose(table["sd"], sd, rtol=4 / 2000**0.5)


@pytest.fixture
def no_work(monkeypatch):
    monkeypatch.setattr(costs, "_LEAST_WORK", 1)
    monkeypatch.setattr(costs, "_VALUES_PER_FIT", 1)


@pytest.mark.usefixtures("no_work")
def test_nuts_takes_over_and_is_weighed_between_fits(slopes, monkeypatch):
    fits, tuned = [], nuts.NUTS.tuned
    monkeypatch.setattr(nuts.NUTS, "tuned", lambda *given: fits.append(1) or tuned(*given))
    agent = slopes.copy(1)
    agent.update(LOG.arm[:200], LOG.y[:200], context=LOG[:200], elapsed=0)
    for i, (arm, x, y) in enumerate(LOG[200:].itertuples(index=False), 1):
        agent.select(context={"x": x})
        agent.update(arm, y, context={"x": x}, elapsed=1)
        if i % 25 == 0:
            assert_exact(agent, 0.995 ** np.r_[np.full(200, i), np.arange(i)[::-1]])
    assert agent.backend.name == "nuts"
    assert 1 < len(fits) < 25


@pytest.mark.usefixtures("no_work")
def test_smc_goes_on_for_good_where_nuts_fails(slopes, monkeypatch):
    fits = []

    def fail(*_):
        fits.append(1)
        raise pmb.SampleCollapsed("it diverged")

    monkeypatch.setattr(nuts.NUTS, "tuned", fail)
    agent = slopes.copy(1)
    for part in (LOG[:100], LOG[100:]):
        agent.update(part.arm, part.y, context=part, elapsed=0)
        agent.select(context={"x": 1})
    assert (agent.backend.name, len(fits)) == ("smc", 1)
    assert_exact(agent, np.ones(300))


def test_inputs_at_which_a_model_is_undefined_are_named():
    with pm.Model(coords={"arm": [0, 1]}) as model:
        arm_idx, year = pm.Data("arm_idx", [0], dims="pull"), pm.Data("year", [2020], dims="pull")
        dose = pm.Data("dose", [1.0], dims="pull")
        level, power = pm.Gamma("level", 2, 2, shape=3), pm.Beta("power", 2, 2, dims="arm")
        pm.Normal("reward", level[year - 2020] * dose ** power[arm_idx], 1, dims="pull")
    agent = pmb.ThompsonSampling(model, seed=1)
    with pytest.raises(ValueError, match=r"'year': 2030.*a position that does not exist"):
        agent.select(context=pd.DataFrame({"year": [2020, 2030, 2021], "dose": 1.0}))
    with pytest.raises(ValueError, match=r"no mean reward.*'dose': -1"):
        agent.select(context=pd.DataFrame({"year": 2020, "dose": [1, 2, -1]}))
