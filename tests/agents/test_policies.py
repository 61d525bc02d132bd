"""Each policy's own rule."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import pmbandit as pmb
from pmbandit.numerics import samples

M = pmb.models


def two_arms(agent):
    agent.update([0, 1], [10, 108], trials=[20, 180])
    return agent


@pytest.mark.parametrize(
    ("make", "indices"),
    [
        (lambda: pmb.UCB(2), [1.2279, 0.8426]),
        (lambda: pmb.UCB(2, delta=lambda t: 1 / t), [1.2279, 0.8426]),
        (lambda: pmb.UCBTuned(2), [0.7573, 0.6858]),
        (lambda: pmb.UCBV(2), [1.6587, 0.8072]),
        (lambda: pmb.KLUCB(2), [0.8207, 0.7133]),
        (lambda: pmb.EmpiricalKLUCB(2), [0.8207, 0.7133]),
        (lambda: pmb.BayesUCB(M.bernoulli(2)), [0.7576, 0.6897]),
    ],
)
def test_known_indices_which_grow_while_an_arm_rests(make, indices):
    agent = two_arms(make())
    assert agent.indices().tolist() == pytest.approx(indices, abs=6e-5)
    assert agent.select() == 0
    agent.update(1, 60, trials=100)
    assert agent.indices()[0] > indices[0] + 1e-3


@pytest.mark.parametrize(
    ("options", "divergence"),
    [
        ({"family": "poisson"}, lambda p, q: q - p + special.xlogy(p, p / q)),
        ({"family": "exponential"}, lambda p, q: p / q - 1 - np.log(p / q)),
        ({"family": "gaussian", "sigma": 3}, lambda p, q: (p - q) ** 2 / 18),
        ({"bound": 5}, lambda p, q: special.rel_entr([p / 5, 1 - p / 5], [q / 5, 1 - q / 5]).sum()),
    ],
)
@pytest.mark.parametrize("plus", [False, True])
def test_kl_indices_solve_their_equation(options, divergence, plus):
    agent, pulls = pmb.KLUCB(3, c=3, plus=plus, **options), np.array([4, 50, 9000])
    agent.update(range(3), 2 * pulls, trials=pulls)
    allowed = np.log(9054 / (pulls if plus else 1)) + 3 * np.log(np.log(9054))
    assert pulls * [divergence(2, q) for q in agent.indices()] == pytest.approx(allowed + 0 * pulls)


@pytest.mark.parametrize("bound", [3, 100])
def test_the_empirical_index_is_the_best_distribution_within_reach(bound):
    rewards = np.array([0.5, 1.0, 2.5, 0.2, 1.4])
    agent = pmb.EmpiricalKLUCB(1, bound)
    agent.update(0, rewards)
    support = np.append(rewards, bound)
    best = optimize.minimize(
        lambda q: -q @ support,
        np.full(6, 1 / 6),
        bounds=[(1e-9, 1)] * 6,
        constraints=[
            {"type": "eq", "fun": lambda q: q.sum() - 1},
            {"type": "ineq", "fun": lambda q: np.log(5) / 5 - np.log(0.2 / q[:5]).mean()},
        ],
        tol=1e-12,
    )
    assert agent.indices()[0] == pytest.approx(-best.fun, rel=1e-5)


def test_bayes_ucb_from_draws_keeps_growing_beyond_the_largest_draw():
    agent = two_arms(pmb.BayesUCB(M.probit(2, sigma=1), seed=1))
    assert agent.indices().tolist() == pytest.approx([0.7576, 0.6897], abs=0.02)
    assert agent.indices(1e9)[1] == pytest.approx(stats.beta(109, 73).isf(1e-9), abs=0.03)
    assert agent.indices(1e9)[1] > agent.sample()[0][:, 1].max()


def test_softmax_does_not_overflow():
    agent = pmb.Softmax(3, 0.5)
    agent.update(range(3), [5000, 5001, 4990])
    assert agent.probabilities().tolist() == pytest.approx([0.1192, 0.8808, 0], abs=5e-5)


def test_a_constant_step_follows_recent_rewards_and_a_schedule_sees_the_next_round():
    agent = pmb.EpsilonGreedy(2, lambda t: 1 / t, step_size=0.5)
    agent.update([0, 0, 1], [1, 0, 0.6])
    assert agent.summary()["estimate"].tolist() == [0.25, 0.3]
    assert agent.probabilities().tolist() == [1 / 8, 7 / 8]


def test_shared_draws_make_a_batch_rest_on_them():
    for backend in ("conjugate", "smc"):
        model = M.bernoulli(50) if backend == "conjugate" else M.probit(50, sigma=1)
        assert len(set(pmb.ThompsonSampling(model, draws=1, seed=1).select(500))) == 1
        agent = pmb.ThompsonSampling(model, draws=3, seed=1)
        assert max(len(set(agent.select(500))) for _ in range(5)) == 3


def test_a_subclass_rule_replaces_the_compiled_one():
    class Contrary(pmb.UCB):
        def compute_indices(self, t):
            return -super().compute_indices(t)

    assert two_arms(Contrary(2)).select() == 1
    assert pmb.Profitable(two_arms(Contrary(2)), 0).select().size == 0


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pmb.EpsilonGreedy(2, 1.5), "epsilon must be at least 0 and at most 1, not 1.5"),
        (lambda: pmb.EpsilonGreedy(2, lambda t: 2.0), "epsilon at t=1"),
        (lambda: pmb.Softmax(2, 0), "temperature must be above 0, not 0"),
        (lambda: pmb.UCB(2, delta=0), "delta must be above 0"),
        (lambda: pmb.KLUCB(2, "cauchy"), "family must be one of"),
        (lambda: pmb.KLUCB(2, "poisson").update(0, -1), "reward -1 at position 0"),
        (lambda: pmb.UCBV(2, 10).update(0, 30, trials=5), "squares="),
        (lambda: pmb.UCB(2, discount=0), "discount must be above 0"),
        (lambda: pmb.UCB(2).select(-1), "n must be at least 0"),
        (lambda: pmb.UCB(2).select(available=[True, False]), "must hold labels"),
        (
            lambda: pmb.UCB(["a", "b"]).update(["a", "b"], pd.Series({"b": 1, "a": 0})),
            "another order",
        ),
        (lambda: pmb.Profitable(pmb.UCB(["a", "b"]), {"a": 1}), "no value for 'b'"),
        (lambda: pmb.Profitable(pmb.Softmax(2), 1), "index policy"),
        (lambda: pmb.ThompsonSampling(3), "must be a pm.Model"),
        (lambda: pmb.ThompsonSampling(M.probit(2), "gibbs", discount=0.9), "Gibbs.*whole counts"),
        (lambda: pmb.ThompsonSampling(M.probit(2), "hmc"), "backend must be one of"),
        (lambda: pmb.ThompsonSampling(M.poisson(2), "smc"), "improper"),
    ],
)
def test_bad_settings_are_named(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()


def test_top_two_has_its_formula():
    agent = pmb.TopTwo(M.bernoulli(3), beta=0.3)
    agent.update(range(3), [12, 15, 9], trials=100)
    w = agent.prob_best().to_numpy()
    assert np.allclose(agent.probabilities(), w * (0.3 + 0.7 * ((w / (1 - w)).sum() - w / (1 - w))))


@pytest.mark.parametrize("model", [M.bernoulli, M.probit])
def test_top_two_challenges_with_the_runner_up_when_one_arm_always_wins(model):
    agent = pmb.TopTwo(model(3), seed=1)
    agent.update(range(3), [9000, 5000, 1000], trials=10_000)
    assert agent.probabilities().tolist() == pytest.approx([0.5, 0.5, 0], abs=1e-6)


def test_the_information_ratio_is_least():
    rng = np.random.default_rng(0)
    for _ in range(20):
        means, weights = rng.beta(rng.uniform(1, 9, 5), 5, (300, 5)), rng.dirichlet(np.ones(300))
        best = means.argmax(axis=1)
        regret, gain = samples.regret_and_information(means, best, weights)
        given = [
            (weights[best == b].sum(), np.average(means[best == b], 0, weights[best == b]))
            for b in set(best)
        ]
        assert np.allclose(regret, weights @ (means.max(axis=1, keepdims=True) - means))
        assert np.allclose(gain, sum(p * (m - weights @ means) ** 2 for p, m in given))
        found = samples.least_ratio(regret, gain, np.ones(5, bool))
        rivals = rng.dirichlet(np.full(5, 0.1), 5000)
        least = ((rivals @ regret) ** 2 / (rivals @ gain)).min()
        assert (found @ regret) ** 2 / (found @ gain) <= least * (1 + 1e-9)


def test_information_directed_spreads_a_batch_and_turns_greedy_at_the_horizon():
    def chances(**settings):
        agent = pmb.InformationDirected(M.bernoulli(6), seed=1, **settings)
        agent.update(range(6), [5, 6, 4, 5, 7, 3], trials=20)
        return agent.probabilities()

    assert (chances(batch=1) > 0).sum() <= 2
    assert (chances(batch=100) > 0).sum() == (chances() > 0).sum() == 6
    assert chances(horizon=120)[4] == 1


def test_a_horizon_prices_information_by_the_pulls_left():
    """Against a known 0.75, a uniform rate costs 0.25 more, and has v = 3/64."""

    def choice(left):
        agent = pmb.InformationDirected(M.bernoulli(2), horizon=10**6 + left, batch=1, seed=1)
        agent.update(0, 750_000, trials=10**6)
        return agent.select()

    # They tie where ∛(left/14)·√v = 0.25, at 21.6 pulls.
    assert [choice(left) for left in (1, 14, 32, 10**6)] == [0, 0, 1, 1]


def test_a_mixins_rule_counts_and_a_changed_setting_takes_effect():
    class Second:
        def compute_indices(self, t):
            return [0, 1]

    assert two_arms(type("Mixed", (Second, pmb.UCB), {})(2)).select() == 1
    agent = two_arms(pmb.UCB(2))
    assert [agent.select(), agent.select()] == [0, 0]
    pmb.Profitable(agent, 0).sigma = 0.01
    assert agent.select() == 1


def test_a_subclass_that_only_calls_super_decides_alike():
    class Same(pmb.InformationDirected):
        def compute_probabilities(self, available):
            return super().compute_probabilities(available)

    agents = [policy(M.bernoulli(4), seed=1) for policy in (Same, pmb.InformationDirected)]
    for t in range(30):
        arm, same = (agent.select() for agent in agents)
        assert arm == same
        for agent in agents:
            agent.update(arm, t % 3 == 0)


@pytest.mark.parametrize("labels", [["a", "b"], [10, 20], [0, 1]])
def test_trials_by_arm_in_another_order_are_refused(labels):
    log = pd.DataFrame({"arm": np.repeat(labels, [2, 5]), "reward": 1})
    totals, trials = log.groupby("arm")["reward"].sum(), log["arm"].value_counts()
    agent = pmb.UCB(labels)
    with pytest.raises(ValueError, match=r"trials\.loc\[arms\]"):
        agent.update(totals.index, totals, trials=trials)
    agent.update(totals.index, totals, trials=trials.loc[totals.index])
    assert agent.summary()["mean"].tolist() == [1, 1]


def test_dates_are_labels_too():
    agent = pmb.UCB(pd.date_range("2020-01-01", periods=2).as_unit("ns"))
    agent.update(agent.select(2, distinct=True), [1, 1])
    assert agent.summary()["pulls"].tolist() == [1, 1]
