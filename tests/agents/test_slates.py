"""The chances of a slate, against the sum over all its orders and against ``select`` itself."""

import numpy as np
import pytest

import pmbandit as pmb
from pmbandit.agents import slates


def taught(model, rewards, trials, **options):
    agent = pmb.ThompsonSampling(model, seed=1, **options)
    agent.update(agent.arms, rewards, trials=trials)
    return agent


def narrow_and_broad(**options):
    trials = np.array([10**5, 10**5, 10**4, 3, 3, 3, 40, 400])
    rates = np.array([0.6, 0.4, 0.405, 1 / 3, 1 / 3, 0, 0.35, 0.3])
    return taught(pmb.models.bernoulli(8), np.rint(trials * rates), trials, **options)


def with_twins(**options):
    design = np.vstack([np.eye(5), np.eye(5)[:2]])
    return taught(pmb.models.probit(design), [9, 5, 6, 2, 7, 8, 4], 20, **options)


@pytest.mark.parametrize("build", [narrow_and_broad, with_twins])
@pytest.mark.parametrize(
    "options", [{}, {"goal": "min"}, {"floor": 0.06}, {"floor": {3: 0.5, 5: 0.2}}], ids=str
)
def test_simulated_slates_agree_with_the_sum_over_all_sets(build, options, monkeypatch):
    agent = build(**options)
    wanted = {"n": 3, "distinct": True, "available": [0, 1, 2, 3, 4, 5, 6]}
    exact = agent.probabilities(**wanted)
    monkeypatch.setattr(slates, "_FEW_ARMS", 0)
    simulated = agent.probabilities(**wanted)
    assert not simulated.equals(exact)
    assert simulated.sum() == pytest.approx(3)
    assert ((simulated > 0) == (exact > 0)).all()
    # The standard error is below 0.009 with the usual number of slates, and a tenth of it here.
    assert np.abs(simulated - exact).max() < 0.03
    monkeypatch.setattr(slates, "_RACED_SLATES", 40_000)
    monkeypatch.setattr(slates, "_DRAWN_SLATES", 400_000)
    slack = 0.003 if build is narrow_and_broad else 0.012  # Twins are told apart by 5,000 lots.
    assert np.abs(agent.probabilities(**wanted) - exact).max() < slack


@pytest.mark.parametrize(
    "options", [{"floor": 0.004}, pytest.param({"average": 3}, marks=pytest.mark.slow)], ids=str
)
def test_the_chances_of_many_arms_are_those_of_select(options):
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 200, 60)
    agent = taught(pmb.models.bernoulli(60), rng.binomial(trials, 0.2), trials, **options)
    chances = agent.probabilities(n=6, distinct=True).to_numpy()
    shown = np.concatenate([agent.select(6, distinct=True) for _ in range(3000)])
    seen = np.bincount(shown, minlength=60) / 3000
    errors = np.sqrt(chances * (1 - chances) * (1 / 3000 + 1 / 10_000))
    assert (np.abs(seen - chances) < 4 * errors + 1e-3).all()


def test_arms_without_a_posterior_come_first_and_equal_arms_have_equal_chances():
    agent = pmb.ThompsonSampling(pmb.models.poisson(500), seed=1)
    agent.update(np.arange(2, 500), np.full(498, 3))
    chances = agent.probabilities(n=7, distinct=True).to_numpy()
    assert chances == pytest.approx([1, 1, *[5 / 498] * 498])
