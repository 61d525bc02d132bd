import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb

M = pmb.models
INDEX_POLICIES = {
    "ucb": lambda: pmb.UCB(3),
    "ucb tuned": lambda: pmb.UCBTuned(3),
    "ucb v": lambda: pmb.UCBV(3),
    "kl": lambda: pmb.KLUCB(3, c=3),
    "kl plus": lambda: pmb.KLUCB(3, plus=True),
    "empirical": lambda: pmb.EmpiricalKLUCB(3),
    "bayes": lambda: pmb.BayesUCB(M.bernoulli(3), c=3),
    "bayes from draws": lambda: pmb.BayesUCB(M.probit(3), c=3, seed=1),
}


@pytest.mark.parametrize("name", INDEX_POLICIES)
@pytest.mark.parametrize("t", [0, 1, 2, 500])
def test_an_arm_is_played_exactly_when_its_index_reaches_its_threshold(name, t):
    agent = INDEX_POLICIES[name]()
    assert pmb.Profitable(agent, 1e6).select().tolist() == [0, 1, 2]
    agent.update(range(3), [3, 40, 0], trials=[10, 100, 30])
    indices = pmb.Profitable(agent, 0, rounds=t).indices()
    assert pmb.Profitable(agent, indices, rounds=t).select().tolist() == [0, 1, 2]
    above = pmb.Profitable(agent, indices + np.array([1e-3, -1e-3, 1e-3]), rounds=t)
    assert above.probabilities().tolist() == [0, 1, 0]
    assert above.select().tolist() == [1]


@pytest.mark.parametrize(("model", "truth"), [(M.poisson, 0.2578), (M.exponential, 0.3470)])
def test_the_chance_of_profit_under_jeffreys_priors(model, truth):
    lender = pmb.Profitable(pmb.ThompsonSampling(model(1), seed=1), 2)
    lender.update(0, 17, trials=10)
    assert lender.summary()["prob_profitable"][0] == pytest.approx(truth, abs=5e-5)
    assert lender.probabilities()[0] == pytest.approx(truth, abs=5e-5)
    played = np.mean([len(lender.select()) for _ in range(4000)])
    assert played == pytest.approx(truth, abs=4 * 0.5 / 4000**0.5)


@pytest.mark.parametrize("make", [lambda: pmb.KLUCB(1), lambda: pmb.BayesUCB(M.bernoulli(1))])
def test_earlier_data_start_the_clock_which_then_counts_calls(make):
    lender = pmb.Profitable(make(), 0.9)
    lender.update(0, 95, trials=100)
    assert lender.select().tolist() == [0]
    lender.update(0, 0, trials=100)
    assert lender.select().size == 0
    assert lender.rounds == 102


def test_a_shared_model_learns_of_a_group_from_the_others():
    groups = pmb.factorial(age=["young", "old"], region=["north", "south"])
    lender = pmb.Profitable(pmb.ThompsonSampling(M.probit(groups), seed=1), 0.6)
    lender.update(groups.index[:3], [500, 500, 900], trials=1000)
    assert lender.summary().loc["old|south", "prob_profitable"] > 0.99


def test_the_floor_and_new_arms_pass_through_the_wrapper():
    lender = pmb.Profitable(
        pmb.KLUCB(["a", "b"], floor=0.2, seed=1), pd.Series({"b": 0.1, "a": 0.9})
    )
    lender.update(["a", "b"], [500, 500], trials=1000)
    assert lender.probabilities().tolist() == [0.2, 1]
    assert np.mean([len(lender.select()) for _ in range(2000)]) == pytest.approx(1.2, abs=0.036)
    with pytest.raises(ValueError, match="no value for 'c'"):
        lender.with_arms(["a", "b", "c"])
    assert lender.with_arms(["a", "b", "c"], thresholds=0.4).select().tolist() == ["a", "b", "c"]


def test_german_credit(data):
    loans = data("german_credit.csv")
    lender = pmb.Profitable(pmb.BayesUCB(M.bernoulli(sorted(set(loans.checking)), 0.5, 0.5)), 5 / 6)
    lender.update(loans.checking, loans.repaid)
    assert lender.summary()["prob_profitable"].tolist() == pytest.approx(
        [0, 0, 0.1205, 0.9972], abs=5e-5
    )
