"""Counts with an exposure, censored times and ratings, against their closed forms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit import models

ARMS = ["a", "b"]
EXPOSED = pd.DataFrame(
    {"arm": list("aabbb"), "reward": [5, 7, 0, 20, 1], "exposure": [50, 53.5, 8, 90, 0.2]}
)
TIMES = pd.DataFrame(
    {
        "arm": ["a"] * 6 + ["b"] * 10,
        "reward": [2.0, 4, 6, 8, 20, 20, 1, 2, 3, 4, 5, 5, 5, 5, 5, 20],
    }
).assign(censored=lambda x: x.reward == 20, limit=20.0)
STARS = np.array([[2, 3, 10, 25, 20], [9, 2, 4, 10, 35]])


def fitted(model, log, **options):
    agent = pmb.ThompsonSampling(model, seed=1, **options)
    for _, row in log.groupby(np.arange(len(log)) // 2):
        agent.update(row.arm, row.reward, context=row)
        agent.select()
    return agent


def on_rows(reward, prior=None, **inputs):
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx = pm.Data("arm_idx", [0], dims="pull")
        data = [pm.Data(name, [value], dims="pull") for name, value in inputs.items()]
        own = prior() if prior else pm.Gamma("rate", 1, 1, dims="arm")
        reward(own[arm_idx], *data)
    return model


def test_counts_with_an_exposure():
    agent = fitted(models.poisson(ARMS, exposure=True), EXPOSED)
    table, exact = agent.summary(), stats.gamma([12.5, 21.5], scale=1 / np.array([103.5, 98.2]))
    assert agent.backend.name == "conjugate"
    np.testing.assert_allclose(table["mean"], [0.1208, 0.2189], atol=5e-5)
    np.testing.assert_allclose(table["lower"], exact.ppf(0.025), rtol=1e-9)
    assert table["prob_best"]["b"] == pytest.approx(0.9576, abs=1e-4)
    draws = agent.posterior(draws=2000, chains=1)["posterior"]["rate"].values[0]
    assert stats.kstest(exact.cdf(draws).ravel(), "uniform").pvalue > 0.001


def test_an_arm_without_exposure_is_played_first():
    agent = pmb.ThompsonSampling(models.poisson(ARMS, exposure=True), seed=1)
    agent.update("a", 0, context={"exposure": 3.0})
    assert set(agent.select(20)) == {"b"}
    with pytest.raises(ValueError, match="exposure"):
        agent.update("b", 1)
    with pytest.raises(ValueError, match="exposure"):
        agent.update("b", 1, context={"exposure": -1.0})


CENSORED = {
    "ready": lambda: models.exponential(ARMS, 1, 1, censored=True),
    "by a limit": lambda: on_rows(
        lambda rate, limit: (
            pm.Censored("time", pm.Exponential.dist(rate), upper=limit, dims="pull"),
            pm.Deterministic("mean_reward", 1 / rate, dims="pull"),
        ),
        limit=9.0,
    ),
    "by its mean": lambda: on_rows(
        lambda mean, censored: models.CensoredTime("time", 1 / mean, censored, dims="pull"),
        lambda: pm.InverseGamma("mean", 1, 1, dims="arm"),
        censored=False,
    ),
}


@pytest.mark.parametrize("spelling", CENSORED)
def test_censored_times(spelling):
    agent = fitted(CENSORED[spelling](), TIMES, backend="conjugate")
    np.testing.assert_allclose(agent.summary()["mean"], [15.25, 56 / 9], rtol=1e-12)
    assert agent.prob_best()["a"] == pytest.approx(0.9336, abs=1e-4)
    evidence = special.gammaln([5, 10]).sum() - 5 * np.log(61) - 10 * np.log(56)
    assert agent.log_evidence() == pytest.approx(evidence)


def test_an_arm_whose_times_never_end_has_a_posterior_in_any_unit():
    log = TIMES.assign(censored=TIMES.censored | (TIMES.arm == "a"))
    tables = [
        fitted(
            models.exponential(ARMS, censored=True), log.assign(reward=log.reward * unit)
        ).summary()
        for unit in (1, 3600)
    ]
    assert tables[0]["lower"]["a"] == pytest.approx(60 / stats.gamma(0.5).ppf(0.975))
    np.testing.assert_allclose(tables[0]["prob_best"], tables[1]["prob_best"], atol=1e-9)


def test_the_evidence_and_a_discount_with_an_exposure():
    model = on_rows(lambda rate, x: pm.Poisson("y", 2 * x * rate / 2, dims="pull"), exposure=1.0)
    agent = pmb.ThompsonSampling(model, "conjugate")
    agent.update(EXPOSED.arm, EXPOSED.reward, context=EXPOSED)
    evidence = special.gammaln([13, 22]).sum() - 13 * np.log(104.5) - 22 * np.log(99.2)
    evidence += (
        EXPOSED.reward * np.log(EXPOSED.exposure) - special.gammaln(EXPOSED.reward + 1)
    ).sum()
    assert agent.log_evidence() == pytest.approx(evidence)
    agent = pmb.ThompsonSampling(models.poisson(ARMS, 1, 1, exposure=True), discount=0.5)
    for count in (12, 2):
        agent.update("a", count, context={"exposure": 4.0}, elapsed=1)
        agent.select()
    assert agent.summary()["mean"]["a"] == pytest.approx((1 + 6 + 2) / (1 + 2 + 4))


@pytest.mark.parametrize(
    "mean",
    [
        lambda rate, x: rate * x + (x > 5),
        lambda rate, x: rate ** (1.0 + (x > 5)),
        lambda rate, x: rate * rate * x,
        lambda rate, x: (rate + 1) * x,
    ],
)
def test_other_rates_are_not_taken_for_conjugate(mean):
    model = on_rows(lambda *given: pm.Poisson("y", mean(*given), dims="pull"), x=1.0)
    assert models.ReadModel(model).summed is None


def categorical(form):
    def shares():
        return pm.Dirichlet("p", np.ones((2, 5)), dims=("arm", "star"))

    with pm.Model(coords={"arm": ARMS, "star": range(5)}) as model:
        if form == "short":
            pm.Categorical("reward", shares(), dims="arm")
        else:
            pm.Categorical("y", shares()[pm.Data("arm_idx", [0], dims="pull")], dims="pull")
    return model


@pytest.mark.parametrize(
    ("build", "scores"),
    [
        (lambda scores: models.ratings(ARMS, scores), np.arange(1, 6)),
        (lambda scores: models.ratings(ARMS, scores), np.arange(5) / 2 - 0.7),
        (lambda _: categorical("short"), np.arange(5)),
        (lambda _: categorical("rows"), np.arange(5)),
    ],
)
def test_ratings(build, scores):
    agent = pmb.ThompsonSampling(build(scores), "conjugate", seed=1)
    for arm, seen in zip(ARMS, STARS, strict=True):
        agent.update(arm, scores.repeat(seen))
        agent.select()
    table = agent.summary()
    stars = 1 + (table["mean"] - scores[0]) / (scores[1] - scores[0])
    np.testing.assert_allclose(stars, [3.892, 3.923], atol=0.005)  # 4 errors of 20,000 draws
    assert table["prob_best"]["b"] == pytest.approx(0.561, abs=0.014)
    evidence = special.gammaln(STARS + 1).sum() + 2 * (special.gammaln(5) - special.gammaln(65))
    assert agent.log_evidence() == pytest.approx(evidence)
    with pytest.raises(ValueError, match="impossible"):
        agent.update("a", scores[-1] + 1)
