"""Files of format 2, which every later version must open. Run this file to add a missing one."""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARMS, ROWS = ["a", "b"], np.arange(60)
LOG = pd.DataFrame(
    {
        "arm": ARMS * 30,
        "age": 20.0 + ROWS % 7,
        "device": ["pc", "pc", "tv"] * 20,
        "period": ROWS // 20,
    }
)
LOG["bought"] = (ROWS % 2 == 1) & (ROWS % 3 > 0) | (ROWS % 10 == 0)
LOG["amount"] = LOG.bought * (10.0 + ROWS)
SAMPLE = LOG[["age", "device"]]


def two_outcomes():
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        p, risk = pm.Beta("p", 1, 1, dims="arm"), pm.Beta("risk", 1, 1, dims="arm")
        pm.Bernoulli("response", p[arm_idx], dims="pull")
        pm.Bernoulli("harm", risk[arm_idx], dims="pull")
        pm.Deterministic("mean_reward", p, dims="arm")
        pm.Deterministic("admissible", risk < 0.3, dims="arm")
    return model


def thompson(model, **options):
    return pmb.ThompsonSampling(model, seed=1, **options)


AGENTS = {
    "linear": lambda: thompson(
        pmb.models.linear(ARMS, context=SAMPLE),
        goal="min",
        floor={"b": 0.1},
        discount=0.9,
        average=4,
    ),
    "logit": lambda: thompson(
        pmb.models.logit(ARMS, "arm * bs(age, df=4) + device", context=SAMPLE), backend="ep"
    ),
    "periods": lambda: thompson(pmb.models.hierarchical(ARMS, periods=4)),
    "revenue": lambda: thompson(pmb.models.revenue(ARMS)),
    "linucb": lambda: pmb.LinUCB(ARMS, ["age"], alpha=0.5, seed=1),
    "outcomes": lambda: thompson(two_outcomes(), min_admissible=0.1),
}
FITTED = {"linear": "a", "logit": "b", "linucb": "b"}


def taught(name):
    agent, rewards = AGENTS[name](), LOG.amount if name in ("linear", "revenue") else LOG.bought
    if name == "outcomes":
        rewards = pd.DataFrame({"response": rewards, "harm": np.where(ROWS < 40, ROWS < 3, np.nan)})
    agent.update(LOG.arm, rewards, context=LOG, elapsed=0)
    return agent


@pytest.mark.parametrize("name", AGENTS)
def test_a_file_opens_whole(name):
    model = two_outcomes() if name == "outcomes" else None
    loaded, again = pmb.load(FIXTURES / f"format2_{name}.nc", model), taught(name)
    for setting in ("goal", "floor", "discount", "average", "alpha", "min_admissible"):
        assert getattr(loaded, setting, None) == getattr(again, setting, None)
    assert loaded.inputs.fields == again.inputs.fields
    pd.testing.assert_frame_equal(pmb.Agent.summary(loaded), pmb.Agent.summary(again))
    np.testing.assert_allclose(loaded.row_statistics[:3], again.row_statistics[:3])
    if name in FITTED:
        chances = loaded.probabilities(context=LOG)
        np.testing.assert_allclose(chances, again.probabilities(context=LOG), atol=0.02)
        assert chances.mean().idxmax() == FITTED[name]


if __name__ == "__main__":
    for name in AGENTS:
        if not (path := FIXTURES / f"format2_{name}.nc").exists():
            agent = taught(name)
            if name in FITTED:
                agent.select(context=LOG)
            agent.save(path)
