"""Arms that never pay, that were never tried, or that equal each other."""

import math

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb


def shop(agent, rates, days, unit=1.0):
    """Each arm's share of 1,000 daily visitors, who spend about 50 if they buy."""
    rng = np.random.default_rng(0)
    for _ in range(days):
        shown = agent.select(1000)
        amounts = rng.normal(50, 5, 1000) * (rng.random(1000) < np.array(rates)[shown])
        agent.update(shown, unit * amounts)
    return agent.statistics.pulls / (1000 * days)


@pytest.mark.parametrize("policy", [pmb.ThompsonSampling, pmb.BayesUCB, pmb.InformationDirected])
@pytest.mark.parametrize("model", [pmb.models.normal, pmb.models.exponential])
def test_an_arm_that_never_pays_gets_little_traffic_in_any_unit(policy, model):
    shares = [shop(policy(model(3), seed=1), [0.05, 0.03, 0], 100, unit) for unit in (1, 2**-20)]
    assert shares[0][2] < 0.05
    assert shares[0][0] > 0.6
    assert shares[0] == pytest.approx(shares[1])


def test_an_arm_that_begins_with_ten_zeros_is_not_given_up():
    agent = pmb.ThompsonSampling(pmb.models.normal(3), seed=1)
    agent.update(0, np.zeros(10))
    for arm, buyers in ((1, 30), (2, 20)):
        agent.update(arm, 50.0 * (np.arange(1000) < buyers))
    assert agent.probabilities()[0] > 0.2
    assert shop(agent, [0.05, 0.03, 0.02], 30).argmax() == 0


def test_a_tied_arm_varies_as_the_others_do_and_the_model_says_so():
    varied = np.random.default_rng(0).normal(1, 3, 40)
    agent = pmb.ThompsonSampling(pmb.models.normal(2), seed=1)
    agent.update(0, np.full(12, 0.1))
    agent.update(1, varied)
    # Under a flat prior on a mean and a sigma, the mean is Student-t with n − 2 degrees of freedom.
    for arm, (n, mean) in enumerate([(12, 0.1), (40, varied.mean())]):
        ends = stats.t.interval(0.95, n - 2, mean, varied.std() / math.sqrt(n - 2))
        assert agent.summary().loc[arm, ["lower", "upper"]].tolist() == pytest.approx(ends)
    log_density = agent.model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    at = [{"mean": [0.1, 1.0], "precision_log__": np.log([x, 1.0])} for x in (1.0, 2.0)]
    expected = (12 / 2 - 1.5) * math.log(2) - 12 * varied.var() / 2
    assert log_density(at[1]) - log_density(at[0]) == pytest.approx(expected)


def test_constant_rewards_rank_by_their_value():
    agent = pmb.ThompsonSampling(pmb.models.normal(3), seed=1)
    agent.update(np.arange(300) % 3, 1.0 + np.arange(300) % 3)
    assert agent.prob_best()[2] > 0.999
    agent = pmb.ThompsonSampling(pmb.models.normal(3), seed=1)
    agent.update(np.arange(300) % 3, np.full(300, 0.1))
    assert agent.probabilities().tolist() == pytest.approx([1 / 3] * 3)


def test_an_arm_that_stays_improper_takes_no_more_than_its_share():
    with pm.Model(coords={"arm": range(3)}) as model:
        pm.Poisson("reward", pm.math.exp(pm.Flat("log_rate", dims="arm")), dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update([0, 1, 2], [5, 9, 0], trials=5)
    assert agent.probabilities().tolist() == [0, 0, 1]
    agent.update(2, 0, trials=50)
    assert agent.probabilities().tolist() == pytest.approx([1 / 3] * 3)
    agent = pmb.ThompsonSampling(pmb.models.poisson(3, alpha=0), seed=1)
    agent.update([0, 1, 2], [50, 90, 0], trials=50)
    assert agent.probabilities()[2] < 1e-6


def test_nothing_says_stop_while_the_champion_has_no_data():
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(3), seed=1)
    agent.update([0, 1], [400, 430], trials=10_000)
    assert agent.prob_best().idxmax() == 2
    assert agent.value_remaining() == math.inf
    assert agent.value_remaining(available=[0, 1]) < 0.1


@pytest.mark.parametrize(
    "make",
    [
        lambda: pmb.InformationDirected(pmb.models.bernoulli(3), seed=1),
        lambda: pmb.InformationDirected(pmb.models.bernoulli(3), batch=1, seed=1),
        lambda: pmb.InformationDirected(pmb.models.bernoulli(3), horizon=900, batch=1, seed=1),
        lambda: pmb.InformationDirected(pmb.models.probit(pmb.factorial(a=3)), batch=1, seed=1),
        lambda: pmb.BayesUCB(pmb.models.probit(3), seed=1),
    ],
)
def test_equal_arms_get_equal_chances(make):
    agent = make()
    assert agent.probabilities().tolist() == pytest.approx([1 / 3] * 3)
    agent.update(agent.arms, [12, 12, 12], trials=100)
    assert agent.probabilities().tolist() == pytest.approx([1 / 3] * 3)
    agent.update(agent.arms[1], 0, trials=100)
    first, worse, last = agent.probabilities()
    assert first == pytest.approx(last)
    assert worse < first


def test_equal_data_do_not_make_unequal_priors_equal():
    agent = pmb.BayesUCB(pmb.models.probit(3, mu=[0, 0.5, 0]), seed=1)
    assert agent.probabilities().tolist() == [0, 1, 0]


@pytest.mark.parametrize("hook", ["compute_probabilities", "compute_indices"])
def test_a_subclass_that_calls_super_decides_like_its_base(hook):
    def passing_on(self, argument):
        return getattr(super(kind, self), hook)(argument)

    kind = type("Mine", (pmb.ThompsonSampling,), {hook: passing_on})
    assert len(set(kind(pmb.models.bernoulli(6), draws=1, seed=1).select(50))) == 1
    assert len(set(kind(pmb.models.bernoulli(6), seed=1).select(200))) == 6


def test_a_setting_is_checked_and_takes_effect_whenever_it_is_set():
    agent = pmb.EpsilonGreedy(2, epsilon=0, seed=1)
    agent.update(1, 1)
    assert {agent.select() for _ in range(50)} == {1}
    agent.epsilon = 1
    assert {agent.select() for _ in range(50)} == {0, 1}
    with pytest.raises(ValueError, match="at most 1"):
        agent.epsilon = 2


def test_an_agent_warns_once_when_its_models_data_change():
    with pm.Model(coords={"arm": range(2)}) as model:
        rate = pm.Beta("rate", pm.Data("alpha", [1.0, 9.0]), 1, dims="arm")
        pm.Bernoulli("reward", rate, dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    pm.set_data({"alpha": [9.0, 1.0]}, model)
    with pytest.warns(UserWarning, match="keeps the old value"):
        agent.select()
    assert agent.prob_best()[1] == pytest.approx(0.9, abs=1e-4)
