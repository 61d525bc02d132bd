import tracemalloc

import numpy as np
import pytest

import pmbandit as pmb

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("model", "exact"), [("probit", "sun"), ("bernoulli", "conjugate")])
def test_a_million_rounds_keep_memory_flat_and_the_posterior_right(model, exact):
    rng, arms = np.random.default_rng(0), pmb.beds.factorial_arms()
    rates = pmb.beds.factorial_bed().means(rng).to_dict()
    agent = pmb.ThompsonSampling(getattr(pmb.models, model)(arms), seed=1)
    tally = {arm: [0, 0] for arm in rates}

    def play(rounds):
        for _ in range(rounds):
            arm = agent.select()
            agent.update(arm, reward := rng.random() < rates[arm])
            tally[arm][0] += reward
            tally[arm][1] += 1

    play(2000)
    tracemalloc.start()
    play(48_000)
    early = tracemalloc.get_traced_memory()[0]
    play(950_000)
    late = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert late < early + 50_000

    fresh = pmb.ThompsonSampling(getattr(pmb.models, model)(arms), exact, seed=2)
    totals, trials = np.array(list(tally.values())).T
    fresh.update(arms.index, totals, trials=trials)
    found, truth = agent.summary(), fresh.summary()
    assert ((found["mean"] - truth["mean"]).abs() < 4 * truth["sd"] / 2000**0.5).all()
    assert np.allclose(found["sd"], truth["sd"], rtol=0.1)


def test_top_two_finds_the_best_of_five_arms_quickly():
    means, pulls = np.array([0.58, 0.4, 0.3, 0.2, 0.1]), []
    blank = pmb.TopTwo(pmb.models.bernoulli(5))
    for seed in range(200):
        agent, rng, n = blank.copy(seed), np.random.default_rng([1, seed]), 0
        while n < 1000 and agent.prob_best().max() < 0.999:
            arm, n = agent.select(), n + 1
            agent.update(arm, rng.random() < means[arm])
        pulls.append(n)
    print("median pulls:", np.median(pulls))
    assert np.median(pulls) <= 450
