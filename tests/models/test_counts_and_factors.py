"""Overdispersed counts, and the models of measurements with factors, visitors and files."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit import models

ARMS = ["old", "new"]
GRID = pmb.factorial(colour=["red", "blue"], size=2)
VISITORS = pd.DataFrame({"age": [25.0, 40, 61], "phone": [True, False, True]})
STARS = [1, 1.5, 2]
KINDS = {
    "revenue": (models.revenue, {}),
    "counts": (models.counts, {}),
    "ratings": (lambda arms, **more: models.ratings(arms, STARS, **more), {}),
    "exposure": (lambda arms, **more: models.poisson(arms, exposure=True, **more), {"exposure": 2}),
    "censored": (
        lambda arms, **more: models.exponential(arms, censored=True, **more),
        {"censored": False},
    ),
}


@pytest.fixture(scope="module")
def blank():
    return pmb.ThompsonSampling(models.counts(ARMS), seed=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "pulls"),
    [
        (lambda rng, n: rng.poisson(0.002, n), 50_000),
        (lambda rng, n: rng.negative_binomial(5 / 199, 1 / 200, n), 5000),
        (lambda rng, n: rng.poisson(1e10 * rng.gamma(4, 0.25, n)), 100),
        (lambda rng, n: rng.poisson(1e6, n), 100),
    ],
    ids=["rare", "bursts", "huge", "huge and regular"],
)
def test_counts_of_any_size_give_the_sample_mean_and_its_error(blank, draw, pulls):
    agent, seen = blank.copy(1), draw(np.random.default_rng(0), (2, pulls))
    agent.update(np.repeat(ARMS, pulls), seen.ravel())
    table, errors = agent.summary(), stats.sem(seen, axis=1)
    np.testing.assert_allclose((table["mean"] - seen.mean(axis=1)) / errors, 0, atol=0.3)
    np.testing.assert_allclose(table["sd"], errors, rtol=0.3)


def test_counts_that_are_all_zero_favour_no_arm(blank):
    agent = blank.copy(1)
    agent.update(ARMS * 300, np.zeros(600))
    assert agent.prob_best()["new"] == pytest.approx(0.5, abs=0.05)
    assert (agent.summary()["upper"] < 0.01).all()
    for impossible in (-1, 0.5):
        with pytest.raises(ValueError, match="impossible"):
            agent.update("old", impossible)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("arms", [ARMS, pytest.param(GRID, marks=pytest.mark.slow)])
def test_a_file_holds_the_model(kind, arms, tmp_path):
    (build, given), has_visitors = KINDS[kind], arms is GRID
    model = build(arms, context=VISITORS) if has_visitors else build(arms)
    agent, visitor = pmb.ThompsonSampling(model, seed=1), {"age": 30, "phone": True}
    assert {x.name for x in agent.inputs if x.decides} == set(visitor if has_visitors else ())
    agent.update(
        agent.arms[:2], [2, 1], context=(given | visitor if has_visitors else given) or None
    )
    agent.save(tmp_path / "agent.nc")
    loaded = pmb.load(tmp_path / "agent.nc")
    np.testing.assert_array_equal(loaded.statistics[:2], agent.statistics[:2])
    assert set(loaded.model.named_vars) == set(agent.model.named_vars)
    if agent.backend.name == "conjugate":
        assert list(loaded.select(20)) == list(agent.select(20))


def test_ratings_with_factors_are_an_ordered_logit():
    model = models.ratings(GRID, STARS)
    values = {"shares": [0.2, 0.3, 0.5], "scale": np.ones(3), "z": np.linspace(-1, 2, 8)}
    read = models.ReadModel(model)
    point = read.points({name: [x] for name, x in values.items()})
    z = values["z"]
    eta = z[[0, 0, 1, 1]] + z[[2, 3, 2, 3]] + z[4:]
    chances = pm.logp(pm.OrderedLogistic.dist(eta, special.logit([0.2, 0.5])), [[0], [1], [2]])
    np.testing.assert_allclose(
        read.scores(point)[:, 0], STARS @ chances.exp().eval(mode="FAST_COMPILE")
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_factors_speak_for_an_arm_that_was_never_played(kind):
    (build, given), rng = KINDS[kind], np.random.default_rng(0)
    arms = pmb.factorial(colour=["red", "blue"], size=3)
    agent = pmb.ThompsonSampling(build(arms), seed=1)
    for arm in arms.index.drop(["red|2", "blue|2"]):
        chance = 0.6 if arm.startswith("blue") else 0.2
        rewards = 1.0 * (rng.random(400) < chance) + (kind in ("ratings", "censored"))
        agent.update(arm, rewards, context=given or None)
    assert agent.prob_best(available=["red|2", "blue|2"])["blue|2"] > 0.8
    print(agent.backend)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: models.revenue(2, rate=2), ValueError, "rate must be above 0 and below 1"),
        (lambda: models.revenue(2, amount=0), ValueError, "amount must be above 0"),
        (lambda: models.counts(2, prior_sd=0), ValueError, "prior_sd"),
        (lambda: models.ratings(2, 5), ValueError, "rising order"),
        (lambda: models.ratings(2, [3, 2, 1]), ValueError, "rising order"),
        (lambda: models.ratings(2, STARS, alpha=[1, 1]), ValueError, "each of the 3 scores"),
        (lambda: models.poisson(2, exposure=[1, 2]), TypeError, "come with the rewards"),
        (lambda: models.poisson(GRID, formula="colour"), ValueError, "exposure=True"),
        (lambda: models.poisson(GRID, [1, 2, 3, 4], exposure=True), ValueError, "labels alone"),
    ],
)
def test_bad_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()
