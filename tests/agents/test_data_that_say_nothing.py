"""Counts in no exposure, and rewards that a discount has all but erased."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb

ARMS = ["a", "b"]
COUNTS = pd.DataFrame(
    {"arm": list("abbab"), "count": [5, 0, 0, 0, 3], "exposure": [2.0, 0.0, 1.5, 0.0, 4.0]}
)


def on_rows(outcomes):
    with pm.Model(coords={"arm": ARMS}) as model:
        outcomes(pm.Data("arm_idx", [0], dims="pull"), pm.Data("exposure", [1.0], dims="pull"))
    return model


def offset(arm, exposure):
    log_rate = pm.Normal("log_rate", dims="arm")
    pm.Poisson("count", pm.math.exp(log_rate[arm] + pm.math.log(exposure)), dims="pull")
    pm.Deterministic("mean_reward", pm.math.exp(log_rate), dims="arm")


@pytest.fixture(scope="module", params=["gamma", "offset"])
def counter(request):
    is_gamma = request.param == "gamma"
    model = pmb.models.poisson(ARMS, exposure=True) if is_gamma else on_rows(offset)
    return pmb.ThompsonSampling(model, "auto" if is_gamma else "ep")


@pytest.mark.parametrize("way", ["table", "totals", "named", "singly"])
def test_no_events_in_no_exposure_are_left_out(counter, way):
    agent, without, exposed = counter.copy(1), counter.copy(1), COUNTS[COUNTS["exposure"] > 0]
    without.update(exposed["arm"], exposed["count"], context=exposed)
    if way == "singly":
        for arm, count, exposure in COUNTS.to_numpy():
            agent.update(arm, count, context={"exposure": exposure})
    else:
        rewards = {agent.outcomes[0]: COUNTS["count"]} if way == "named" else COUNTS["count"]
        trials = np.ones(5) if way == "totals" else None
        agent.update(COUNTS["arm"], rewards, trials=trials, context=COUNTS)
        assert trials is None or trials.all()
    found, expected = agent.summary(), without.summary()
    assert found["pulls"].tolist() == expected["pulls"].tolist() == [1, 2]
    assert (abs(found["mean"] - expected["mean"]) < 4 * expected["sd"] * (2 / 40_000) ** 0.5).all()


@pytest.mark.parametrize(("count", "exposure"), [(1, 0.0), (0, -1.0)])
def test_other_impossible_rows_beside_them_are_refused(counter, count, exposure):
    context = pd.DataFrame({"exposure": [0.0, exposure]})
    with pytest.raises(ValueError, match="at position 1"):
        counter.copy().update(ARMS, [0, count], context=context)


def flat_means(arm, exposure):
    pm.Normal("y", pm.Flat("mean", dims="arm")[arm] * exposure, 1, dims="pull")


@pytest.mark.parametrize(
    ("model", "mean"),
    [(lambda: pmb.models.poisson(ARMS, exposure=True), 6.5 / 3), (lambda: on_rows(flat_means), 2)],
)
def test_an_arm_that_has_faded_away_starts_anew(model, mean):
    start, context = pmb.ThompsonSampling(model(), discount=0.5), {"exposure": 1.0}
    for half_lives in 1000, 1030, 1070, 1100:
        agent = start.copy(1)
        agent.update(ARMS * 2, [1, 2, 3, 5], context=context, elapsed=0)
        for _ in range(10):
            agent.select(available=["a"], context=context)
            agent.update("a", [1, 2, 4], context=context, elapsed=half_lives / 10)
        assert agent.probabilities(context=context)["b"] == 1
        agent.update("b", [1, 2, 3], context=context, elapsed=0)
        assert agent.summary(context=context).loc["b", "mean"] == pytest.approx(mean, abs=0.02)
