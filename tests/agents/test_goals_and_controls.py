"""Lower is better, floors by label, lift over a control, and the period of a decision."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import optimize, stats

import pmbandit as pmb

REWARDS = np.random.default_rng(0).random((3, 40)) < [[0.3], [0.4], [0.5]]
ARMS = np.repeat([0, 1, 2], 40)


def beta(policy, **options):
    return lambda **more: policy(pmb.models.bernoulli(3), **options, **more)


def probit(policy):
    return lambda **more: policy(pmb.models.probit(3), **more)


def plain(policy, **options):
    return lambda **more: policy(3, **options, **more)


MIRRORED = {
    **{p.__name__: plain(p) for p in (pmb.EpsilonGreedy, pmb.Softmax, pmb.UCB, pmb.UCBTuned)},
    **{p.__name__: plain(p) for p in (pmb.UCBV, pmb.KLUCB, pmb.EmpiricalKLUCB)},
    **{p.__name__: beta(p) for p in (pmb.ThompsonSampling, pmb.BayesUCB, pmb.TopTwo)},
    "InformationDirected": beta(pmb.InformationDirected),
    "averaged": beta(pmb.ThompsonSampling, average=4),
    "probit": probit(pmb.ThompsonSampling),
    "probit quantiles": probit(pmb.BayesUCB),
}


@pytest.mark.parametrize("name", MIRRORED)
def test_the_least_failures_are_the_most_successes(name, tmp_path):
    low, high = MIRRORED[name](goal="min", seed=1), MIRRORED[name](seed=1)
    low.update(ARMS, REWARDS.ravel())
    high.update(ARMS, ~REWARDS.ravel())
    chances = low.probabilities()
    np.testing.assert_allclose(chances, high.probabilities(), atol=0.04)
    low.save(tmp_path / "a.nc")
    shown = pmb.load(tmp_path / "a.nc").select(4000)
    np.testing.assert_allclose(np.bincount(shown, minlength=3) / 4000, chances, atol=0.035)
    if "UCB" in name:
        np.testing.assert_allclose(low.indices(), 1 - high.indices(), atol=1e-6)
        served = pmb.Profitable(low, float(np.sort(low.indices(120))[:2].mean()), rounds=120)
        assert served.select().tolist() == [low.indices().idxmin()]


@pytest.mark.parametrize(
    ("family", "divergence"),
    [
        ("poisson", lambda m, q: q - m + m * np.log(m / q)),
        ("exponential", lambda m, q: m / q - 1 - np.log(m / q)),
        ("gaussian", lambda m, q: (m - q) ** 2 / 2),
    ],
)
def test_kl_ucb_takes_the_lower_bound(family, divergence):
    agent = pmb.KLUCB(2, family, goal="min")
    agent.update([0, 1], [17, 40], trials=10)
    right = optimize.brentq(lambda q: 10 * divergence(1.7, q) - np.log(20), 1e-3, 1.7)
    assert agent.indices()[0] == pytest.approx(right, rel=1e-9)


def test_readings_stay_in_the_rewards_units():
    agent = pmb.ThompsonSampling(pmb.models.poisson(["a", "b"], 1, 1), goal="min", seed=1)
    agent.update(["a", "b"], [20, 30], trials=9)
    table = agent.summary(control="b")
    np.testing.assert_allclose(table["mean"], [2.1, 3.1])
    assert table.prob_best["a"] == pytest.approx(stats.beta(21, 31).cdf(0.5), abs=1e-5)
    assert table.prob_beats_control["a"] == pytest.approx(table.prob_best["a"], abs=0.006)
    assert table.lift["a"] == pytest.approx(stats.betaprime(21, 31).median() - 1, abs=0.005)
    assert table.expected_loss["b"] - table.expected_loss["a"] == pytest.approx(1, abs=0.02)
    means, weights = agent.sample(40_000)
    np.testing.assert_allclose(weights @ means, [2.1, 3.1], atol=0.012)
    below = pmb.Profitable(agent, 2.5).summary().prob_profitable
    np.testing.assert_allclose(below, stats.gamma([21, 31], scale=0.1).cdf(2.5))


def test_a_policy_of_ones_own_and_linucb_seek_the_least():
    class Greedy(pmb.Agent):
        def compute_indices(self, t):
            return self.statistics.total / self.statistics.pulls

    class BayesGreedy(pmb.BayesianAgent):
        def compute_indices(self, t):
            return self.sample()[0].mean(axis=0)

    agents = Greedy(3, goal="min"), BayesGreedy(pmb.models.bernoulli(3), goal="min")
    for agent in (*agents, pmb.LinUCB(3, ["x"], goal="min")):
        agent.update([0, 1, 2], [50, 10, 90], trials=100, context=pd.DataFrame({"x": [1] * 3}))
        assert agent.select(context=pd.DataFrame({"x": [1]})) == [1]
        assert agent.statistics.total.tolist() == [50, 10, 90]


@pytest.mark.parametrize("floor", [0.0, {1: 0.2}])
def test_regret_is_against_the_least_mean(floor):
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(2), goal="min", floor=floor)
    result = pmb.simulate(
        {"a": agent}, pmb.Environment([0.1, 0.9]), 500, 20, seed=1, progress=False
    )
    wasted = result["pulls"].sel(arm=1)
    np.testing.assert_allclose(result["regret"].isel(round=-1), 0.8 * wasted)
    assert float(wasted.mean()) == pytest.approx(100 if floor else 4, abs=9)


def test_floors_by_label(tmp_path):
    agent = pmb.EpsilonGreedy(["a", "b", "c"], 0, floor={"a": 0.1, "c": 0.3}, seed=1)
    agent.update("b", 1)
    np.testing.assert_allclose(agent.probabilities(), [0.1, 0.6, 0.3])
    np.testing.assert_allclose(agent.probabilities(available=["a", "b"]), [0.1, 0.9, 0])
    shown = pd.Series([agent.select() for _ in range(4000)]).value_counts(normalize=True)
    np.testing.assert_allclose(shown.sort_index(), [0.1, 0.6, 0.3], atol=0.031)
    agent.save(tmp_path / "a.nc")
    assert pmb.load(tmp_path / "a.nc").with_arms(["b", "c", "d"]).floor == {"c": 0.3}
    for floor, message in [({"z": 0.1}, "unknown arm 'z'"), ({"a": 0.6, "b": 0.5}, "at most 1")]:
        with pytest.raises(ValueError, match=message):
            agent.floor = floor
    lender = pmb.Profitable(pmb.UCB(2, floor={1: 0.25}, seed=1), 99)
    lender.update([0, 1], [0, 0], trials=1000)
    assert lender.probabilities().tolist() == [0, 0.25]
    assert np.mean([len(lender.select()) for _ in range(2000)]) == pytest.approx(0.25, abs=0.04)


def test_lift_over_a_control():
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(["A", "B"]), seed=1)
    agent.update(["A", "B"], [400, 460], trials=10_000)
    table = agent.summary(control="A").iloc[:, -4:]
    np.testing.assert_allclose(table.loc["B"], [0.150, 0.009, 0.311, 0.982], atol=0.004)
    np.testing.assert_array_equal(table.loc["A"], [0, 0, 0, np.nan])
    around_zero = pmb.ThompsonSampling(pmb.models.normal(["A", "B"], sigma=1), seed=1)
    around_zero.update(["A", "B"], [1, 30], trials=10)
    lift, *_, beats = around_zero.summary(control="A").iloc[1, -4:]
    assert np.isnan(lift)
    assert beats > 0.999
    with pytest.raises(ValueError, match="unknown arm 'C'"):
        agent.summary(control="C")


def test_a_decision_is_for_the_latest_period_with_data():
    with pm.Model(coords={"arm": ["A", "B"], "period": ["mon", "tue", "wed"]}) as model:
        arm_idx, day = (pm.Data(name, [0], dims="pull") for name in ("arm_idx", "period_idx"))
        mean = pm.Normal("mean", dims=("arm", "period"))
        pm.Normal("reward", mean[arm_idx, day], 0.01, dims="pull")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(["A", "B"], [1, 0], context={"period": "mon"})
    assert agent.select() == "A"
    agent.update(["A", "B"], [0, 1], context={"period": "tue"})
    agent.update("A", 1, context={"period": "mon"})
    assert agent.select() == "B"
    assert agent.select(context=pd.DataFrame(index=range(3))).tolist() == ["B"] * 3
    assert agent.select(context={"period": "mon"}) == "A"
    with pytest.raises(ValueError, match="lacks the input 'period'"):
        agent.update("A", 1)
