import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import pmbandit as pmb


def one_arm(rewards):
    return pd.DataFrame({"arm": 0, "reward": rewards, "propensity": 1.0})


def covers(table, value):
    return (table["lower"] <= value) & (value <= table["upper"])


def test_rare_clicks_under_heavy_weights_are_covered(data):
    log = data("open_bandit_bts.csv").rename(
        columns={"item_id": "arm", "propensity_score": "propensity"}
    )
    clicks = np.random.default_rng(0).random((150, len(log))) < 0.004
    hits = [covers(pmb.evaluate("uniform", log.assign(reward=c)), 0.004) for c in clicks]
    assert (np.mean(hits, axis=0) >= 0.92).all()


@pytest.mark.parametrize("reward", [0, 1])
def test_equal_rewards_leave_a_limit_between_the_exact_ones(reward):
    table = pmb.evaluate(pmb.UCB(1), one_arm([reward] * 122), replay=True)
    width = table["upper"] - table["lower"]
    assert width.between(1 - 0.05 ** (1 / 122), 1 - 0.025 ** (1 / 122)).all()
    assert covers(table, reward).all()


def test_binomial_coverage_at_every_small_rate():
    tables = [pmb.evaluate("uniform", one_arm(np.arange(122) < k)) for k in range(40)]
    for rate in np.geomspace(1e-4, 0.1, 40):
        coverage = stats.binom.pmf(range(40), 122, rate) @ [covers(t, rate) for t in tables]
        assert coverage.min() > 0.93


def test_the_limits_solve_the_likelihood_equation():
    rewards = np.random.default_rng(0).exponential(size=500)
    upper = pmb.evaluate("uniform", one_arm(rewards), interval=0.9).loc["ips", "upper"]
    gaps = np.append(rewards, rewards.max() + np.ptp(rewards) / 499) - upper
    counts = np.append(np.ones(500), 0.5)
    best = optimize.minimize_scalar(
        lambda bet: -counts @ np.log1p(bet * gaps), bounds=(-1 / gaps.max(), 0)
    )
    assert -2 * best.fun == pytest.approx(stats.chi2.ppf(0.9, 1), rel=1e-3)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (1e6, 1), (-5e-9, 1e-9)])
def test_an_easy_log_gets_the_normal_interval_in_any_unit(shift, unit):
    rewards = shift + unit * np.random.default_rng(0).normal(size=5000)
    table = pmb.evaluate("uniform", one_arm(rewards))
    np.testing.assert_allclose(table["upper"] - table["lower"], 3.92 * table["se"], rtol=0.03)


def test_an_unlogged_arm_may_earn_anything():
    table = pmb.evaluate({0: 0.75, 1: 0.25}, one_arm(np.arange(4000) % 2))
    np.testing.assert_allclose(table[["lower", "upper"]], [[0.375, 0.625]] * 3, atol=0.02)


@pytest.mark.parametrize(("rows", "evenness"), [(10, 0.4), (50, 0.4), (200, 0.1), (1000, 0.4)])
def test_honest_logs_with_heavy_weights_raise_no_alarm(rows, evenness):
    rng, rates, hits = np.random.default_rng(0), np.array([0.02, 0.05, 0.1, 0.3]), []
    for _ in range(100):
        chances = 0.01 + 0.96 * rng.dirichlet(np.full(4, evenness), rows)
        arms = (chances.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1)
        log = pd.DataFrame({"arm": arms, "propensity": chances[np.arange(rows), arms]})
        table = pmb.evaluate("uniform", log.assign(reward=rng.random(rows) < rates[arms]))
        assert table.attrs["slots"] == 1
        hits.append(covers(table, rates[np.unique(arms)].mean()))
    assert (np.mean(hits, axis=0) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 100)).all()
