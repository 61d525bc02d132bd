"""The models of measurements over many data sets, and against PyMC on a row per observation."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit import models
from pmbandit.backends import Auto

pytestmark = pytest.mark.slow

ARMS, STARS = ["old", "new"], [1, 2, 3, 4, 5]


def check_equal_arms(agent, rewards, mean, pulls, runs):
    """95% intervals cover 92% of the time or more, and at most 4% of the tests find a winner."""
    rng, covered, wrong = np.random.default_rng(0), [], []
    for run in range(runs):
        test = agent.copy(run)
        test.update(np.repeat(ARMS, pulls), rewards(rng, 2 * pulls))
        table = test.summary()
        covered.append((table["lower"] < mean) & (mean < table["upper"]))
        wrong.append(table["prob_best"].max() > 0.99)
    print(f"coverage {np.mean(covered):.3f}, false winners {np.mean(wrong):.3f}")
    assert np.mean(covered) >= 0.92
    assert np.mean(wrong) <= 0.04


@pytest.mark.parametrize(
    ("amounts", "mean"),
    [
        (lambda rng, n: rng.lognormal(3, 1, n), np.exp(3.5)),
        (lambda rng, n: rng.gamma(1, 40, n), 40),
        (lambda rng, n: rng.choice([10, 30, 100], n, p=[0.6, 0.3, 0.1]), 25),
    ],
    ids=["log-normal", "gamma", "three prices"],
)
def test_revenue_covers_under_any_law_of_amounts(amounts, mean):
    agent = pmb.ThompsonSampling(models.revenue(ARMS), Auto(1500))
    check_equal_arms(
        agent, lambda rng, n: (rng.random(n) < 0.02) * amounts(rng, n), mean / 50, 5000, 600
    )


def test_counts_cover_when_the_variance_is_200_times_the_mean():
    agent = pmb.ThompsonSampling(models.counts(ARMS), Auto(1500))
    check_equal_arms(agent, lambda rng, n: rng.negative_binomial(5 / 199, 1 / 200, n), 5, 500, 600)


def plain_revenue(arm, log):
    sold, logit = log.reward > 0, pm.Normal("logit", np.log(0.25), 1)
    level = pm.Normal("level", np.log(30), 1)
    rate = pm.math.invlogit(pm.Normal("own_logit", logit, 1, shape=2))
    amount = pm.LogNormal("amount", level, 0.5, shape=2)
    sd = pm.LogNormal("sd", pm.Normal("spread", level - 0.5, 1), 1, shape=2)[arm[sold]]
    pm.Bernoulli("sold", rate[arm], observed=sold)
    pm.Normal("paid", amount[arm[sold]], sd, observed=log.reward[sold])
    pm.Potential("rounding", -0.5 * (0.05 * log.reward[sold].to_numpy() / sd) ** 2)
    return rate * amount


def plain_counts(arm, log):
    mean = pm.LogNormal("mu", pm.Normal("level", np.log(4), 1), 1, shape=2)
    d = pm.LogNormal("d", pm.Normal("typical", -1, 2), 1, shape=2)
    variance = (1 + d) * mean + pm.math.log(1 + d) * mean**2
    alpha = mean**2 / (variance - mean)
    pm.NegativeBinomial("y", mu=mean[arm], alpha=alpha[arm], observed=log.reward)
    return mean


def plain_ratings(arm, log):
    p = pm.Dirichlet("p", np.ones((2, 5)))
    pm.Categorical("y", p[arm], observed=log.reward.astype(int) - 1)
    return p @ np.array(STARS)


def plain_exposure(arm, log):
    rate = pm.Gamma("rate", 3, 2, shape=2)
    pm.Poisson("y", rate[arm] * log.exposure.to_numpy(), observed=log.reward)
    return rate


def plain_censored(arm, log):
    rate = pm.Gamma("rate", 3, 2, shape=2)
    pm.Censored("y", pm.Exponential.dist(rate[arm]), upper=1.5, observed=log.reward)
    return 1 / rate


def times(rng, n):
    whole = rng.exponential(1.5, n)
    return {"reward": np.minimum(whole, 1.5), "censored": whole > 1.5}


CASES = {
    "revenue": (
        lambda: models.revenue(ARMS, rate=0.2, amount=30),
        plain_revenue,
        lambda rng, n: {"reward": (rng.random(n) < 0.2) * rng.lognormal(3, 1, n)},
    ),
    "counts": (
        lambda: models.counts(ARMS, mean=4),
        plain_counts,
        lambda rng, n: {"reward": rng.negative_binomial(0.7, 0.1, n)},
    ),
    "ratings": (
        lambda: models.ratings(ARMS, STARS),
        plain_ratings,
        lambda rng, n: {"reward": 1 + rng.binomial(4, 0.7, n)},
    ),
    "exposure": (
        lambda: models.poisson(ARMS, 3, 2, exposure=True),
        plain_exposure,
        lambda rng, n: {"reward": rng.poisson(1, n), "exposure": rng.uniform(0.1, 3, n)},
    ),
    "censored": (lambda: models.exponential(ARMS, 3, 2, censored=True), plain_censored, times),
}


@pytest.mark.parametrize("name", CASES)
def test_live_rounds_agree_with_pymc(name):
    (build, plain, draw), rng = CASES[name], np.random.default_rng(0)
    log, arm = pd.DataFrame(draw(rng, 300)), rng.integers(2, size=300)
    agent = pmb.ThompsonSampling(build(), seed=1)
    for part in np.split(np.arange(300), 15):
        agent.update(agent.arms[arm[part]], log.reward[part], context=log.iloc[part])
        agent.select()
    with pm.Model():
        pm.Deterministic("mean", plain(arm, log))
        settings = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        tree = pm.sample(4000, nuts_sampler="nutpie", target_accept=0.9, random_seed=2, **settings)
    theirs, table = tree.posterior["mean"].to_numpy().reshape(-1, 2), agent.summary()
    gaps = (table["mean"] - theirs.mean(axis=0)) / theirs.std(axis=0)
    print(f"{name}: means {gaps.abs().max():.3f} sds apart")
    # Each side has 1,000 effective draws or more.
    assert gaps.abs().max() < 4 * (2 / 1000) ** 0.5
    np.testing.assert_allclose(table["sd"], theirs.std(axis=0), rtol=0.13)


@pytest.mark.parametrize("name", ["counts", "ratings", "exposure", "censored"])
def test_calibration_under_a_proper_prior(name):
    inputs = {"exposure": [0.2, 1, 5], "censored": [False]}
    context = pd.DataFrame({name: inputs[name]}) if name in inputs else None
    settings = {"simulations": 60, "draws": 50, "thin": 2, "seed": 1, "progress": False}
    result = pmb.check_calibration(CASES[name][0](), Auto(1000), context=context, **settings)
    assert result, result


def test_the_mean_revenue_is_calibrated_under_a_proper_prior():
    """A quasi-likelihood promises this of the mean alone, not of ``amount_sd``."""
    agent, rng = pmb.ThompsonSampling(CASES["revenue"][0](), Auto(1000)), np.random.default_rng(0)
    read, arm, ranks = agent.read_model, np.arange(400) % 2, []
    truths = read.from_value_rows(read.prior.forward_draws(100, rng))
    for run, truth in enumerate(truths[:, None]):
        test = agent.copy(run)
        test.update(agent.arms[arm], read.draw_rewards_at(truth, arm, np.empty((400, 0)), rng)[0])
        means, weights = test.sample()
        ranks.append(weights @ (means[:, 0] < read.means(read.scores(truth))[0, 0]))
    print(f"90% intervals cover {np.mean(np.abs(np.array(ranks) - 0.5) < 0.45):.2f}")
    assert stats.kstest(ranks, "uniform").pvalue > 0.01
