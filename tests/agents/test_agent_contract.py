"""What every agent promises, checked on each of them."""

import random
import threading

import numpy as np
import pandas as pd
import pytest

import pmbandit as pmb
from pmbandit.backends import SMC


class Noisy(pmb.Agent):
    """A user's random index policy."""

    def compute_indices(self, t):
        pulls, total = self.statistics[:2]
        return self.rng.beta(1 + total, 1 + pulls - total)


class Proportional(pmb.BayesianAgent):
    """A user's Bayesian policy, written as probabilities."""

    def compute_probabilities(self, available):
        means, weights = self.sample()
        return weights @ means


def bayesian(policy, model, backend="auto", **settings):
    return lambda arms, **options: policy(model(arms), backend, **settings, **options)


def probit(arms):
    return pmb.models.probit(arms.index if isinstance(arms, pd.DataFrame) else arms, sigma=1)


BETA = pmb.models.bernoulli
EXACT = {  # their probabilities owe nothing to draws
    "epsilon": pmb.EpsilonGreedy,
    "epsilon annealed": lambda a, **k: pmb.EpsilonGreedy(a, pmb.schedules.InverseSqrt(), **k),
    "softmax": pmb.Softmax,
    "ucb": pmb.UCB,
    "ucb tuned": pmb.UCBTuned,
    "ucb v": pmb.UCBV,
    "kl": pmb.KLUCB,
    "kl plus": lambda a, **k: pmb.KLUCB(a, plus=True, c=3, **k),
    "empirical kl": pmb.EmpiricalKLUCB,
    "thompson": bayesian(pmb.ThompsonSampling, BETA),
    "bayes ucb": bayesian(pmb.BayesUCB, BETA),
    "even split": bayesian(pmb.EvenSplit, BETA),
    "top two": bayesian(pmb.TopTwo, BETA),
}
SAMPLED = {
    "thompson smc": bayesian(pmb.ThompsonSampling, probit),
    "thompson sun": bayesian(pmb.ThompsonSampling, probit, "sun"),
    "bayes ucb smc": bayesian(pmb.BayesUCB, probit, SMC(1000)),
    "top two smc": bayesian(pmb.TopTwo, probit),
    "information": bayesian(pmb.InformationDirected, BETA),
    "information smc": bayesian(pmb.InformationDirected, probit, SMC(1000), horizon=10**11),
    "own bayesian": bayesian(Proportional, BETA),
    "own random": lambda a, **k: Noisy(a, "bernoulli", **k),
}
AGENTS = EXACT | SAMPLED
TAKES_ANY_NUMBER = ("epsilon", "epsilon annealed", "softmax", "ucb")
TAKES_FRACTIONS = (*TAKES_ANY_NUMBER, "ucb tuned", "ucb v", "empirical kl")
ABC = ["a", "b", "c"]


@pytest.fixture(params=AGENTS)
def name(request):
    return request.param


@pytest.fixture
def make(name):
    return AGENTS[name]


def loaded(make, **options):
    agent = make(ABC, seed=1, **options)
    agent.update(ABC, [12, 15, 9], trials=100, elapsed=0)
    return agent


def play(agent, rounds=30):
    """Decisions under rewards that depend only on the round."""
    decisions = []
    for t in range(rounds):
        decisions.append(agent.select())
        agent.update(decisions[-1], t % 3 == 0)
    return decisions


def assert_frequencies(labels, probabilities):
    n = len(labels)
    seen = pd.Series(labels).value_counts().reindex(probabilities.index, fill_value=0)
    # Estimated probabilities rest on at least 4,000 draws, whose error counts too.
    error = np.sqrt(probabilities * (1 - probabilities) * (1 / n + 1 / 4000))
    assert ((seen / n - probabilities).abs() <= 4 * error + 1e-9).all()
    assert (probabilities[seen > 0] > 0).all()


@pytest.mark.parametrize("data", [False, True], ids=["no data", "equal data"])
def test_equal_arms_are_treated_equally(name, make, data):
    agent = make(4, seed=0)
    if data:
        agent.update(range(4), [3] * 4, trials=10)
    assert agent.select() in range(4)
    if name in EXACT:
        assert np.allclose(agent.probabilities(), 0.25)
        assert_frequencies(agent.select(3000), pd.Series(0.25, agent.arms))
        return
    seeds = 8 if name == "own random" else 100
    rows = np.array([agent.copy(seed).probabilities() for seed in range(seeds)])
    assert (np.abs(rows.mean(0) - 0.25) <= 4 * rows.std(0, ddof=1) / np.sqrt(seeds)).all()


def test_a_refused_batch_names_its_fault_and_changes_nothing(name, make):
    agent, untouched = loaded(make), loaded(make)
    faults = [
        (ABC, [1, 0, np.nan], None, "nan at position 2"),
        (ABC, [1, 0, np.inf], None, "inf at position 2"),
        (ABC, [1, 0, "1"], None, "'1' at position 2"),
        (ABC, [1, 0, None], None, "None at position 2"),
        (["a", "b", "z"], [1, 0, 1], None, "'z' at position 2"),
        (ABC, [1, 0], None, "3 arms but 2 rewards"),
        (ABC, [1, 0, 1], [1, 1], "3 rewards but 2 trials"),
        (ABC, [1, 0, 1], [1, 1, -4], "-4 at position 2"),
        (ABC, [1, 0, 1], [1, 1, 0], "1 at position 2"),
        ("a", np.nan, None, "nan at position 0"),
        ("z", 1, None, "'z' at position 0"),
    ]
    if name not in TAKES_ANY_NUMBER:
        faults += [
            (ABC, [1, 0, 2], None, "2 at position 2"),
            (ABC, [1, 0, 7], 5, "7 at position 2"),
        ]
    if name not in TAKES_FRACTIONS:
        faults += [(ABC, [1, 0, 0.5], None, r"0\.5 at position 2"), ("a", 0.5, None, r"0\.5")]
    for arms, rewards, trials, message in faults:
        with pytest.raises((ValueError, TypeError), match=message):
            agent.update(arms, rewards, trials=trials)
    assert play(agent) == play(untouched)


def test_late_shuffled_and_missing_rewards_count_as_they_come(make):
    rng = np.random.default_rng(0)
    agent, at_once = make(ABC, seed=1), make(ABC, seed=1)
    shown, clicks = agent.select(100), rng.random(100) < 0.4
    arrived = rng.permutation(100)[:70]
    for i in arrived:
        agent.update(shown[i], clicks[i])
    at_once.update(shown[np.sort(arrived)], clicks[np.sort(arrived)])
    assert agent.summary()["pulls"].sum() == 70
    pd.testing.assert_frame_equal(agent.summary(), at_once.summary())


def test_rewards_may_come_in_any_container(make):
    arms = np.array(ABC * 1000)
    rewards = [1, 0, 1] * 1000
    shuffled = pd.Series(rewards, np.random.default_rng(0).permutation(3000))
    empty = make(ABC, seed=1)
    for labels, values in [
        (arms.tolist(), rewards),
        (arms, np.array(rewards, bool)),
        (pd.Categorical(arms), np.array(rewards, np.int8)),
        (pd.Series(arms), shuffled),
    ]:
        agent, before = empty.copy(1), list(values)
        agent.update(labels, values)
        agent.update([], [])
        assert agent.statistics.total.tolist() == [1000, 0, 1000]
        assert list(values) == before


@pytest.mark.parametrize("labels", [[10, 20, 30], [2, 1, 0]])
def test_labels_are_never_positions(make, labels):
    agent = make(labels, seed=1)
    agent.update(labels, [900, 100, 100], trials=1000)
    assert agent.summary()["mean"].idxmax() == labels[0]
    assert set(agent.select(20, available=[labels[2]])) == {labels[2]}


def test_billions_of_trials_stay_right(make):
    agent = make(ABC, seed=1)
    agent.update("a", 3 * 10**9, trials=8 * 10**9)
    assert agent.summary().loc["a", "mean"] == pytest.approx(0.375, abs=2e-5)
    assert agent.select() in ABC


def test_seeds_decide_and_reading_does_not(make):
    legacy, builtin = np.random.get_state()[1].copy(), random.getstate()  # noqa: NPY002
    quiet, curious = loaded(make), loaded(make)
    for t in range(6):
        for agent in (quiet, curious):
            agent.update("b", t % 2)
        curious.summary()
        if t % 3 == 0:
            curious.probabilities()
            for agent in (quiet, curious):
                agent.update(ABC, [5, 0, 3], trials=5)
        assert quiet.select(5).tolist() == curious.select(5).tolist()
    assert (np.random.get_state()[1] == legacy).all()  # noqa: NPY002
    assert random.getstate() == builtin


def test_decisions_have_the_frequencies_of_the_probabilities(make):
    agent = loaded(make)
    probabilities = agent.probabilities()
    assert probabilities.sum() == pytest.approx(1)
    assert_frequencies(agent.select(20_000), probabilities)


def test_unavailable_arms_are_never_picked(make):
    agent = loaded(make)
    probabilities = agent.probabilities(available=["a", "c"])
    assert probabilities["b"] == 0
    assert_frequencies(agent.select(2000, available=["a", "c"]), probabilities)
    with pytest.raises(ValueError, match="no arm is available"):
        agent.select(available=[])


def test_the_floor_holds_and_keeps_the_order(make):
    floored, free = loaded(make, floor=0.1), loaded(make)
    probabilities = floored.probabilities()
    assert np.allclose(probabilities, 0.1 + 0.7 * free.probabilities())
    assert_frequencies(floored.select(5000), probabilities)
    with pytest.raises(ValueError, match="at most 1/3"):
        make(ABC, floor=0.4)


def test_discounting_does_not_depend_on_batching(make):
    many, once = (make(ABC, discount=0.9, seed=1) for _ in range(2))
    for agent in (many, once):
        agent.update("a", 8, trials=10, elapsed=0)
    for _ in range(20):
        many.update("b", 1, elapsed=1)
    once.update("b", 1, elapsed=20)
    for agent in (many, once):
        assert np.allclose(
            agent.summary().loc["a", ["pulls", "total"]], 0.9**20 * np.array([10, 8])
        )
        assert agent.summary().loc["c", "pulls"] == 0
        assert agent.select() in ABC
    with pytest.raises(ValueError, match="elapsed"):
        many.update("a", 1)


def test_distinct_decisions_differ_and_have_their_probabilities(name, make):
    agent = make(5, seed=1)
    agent.update(range(5), [12, 15, 9, 14, 11], trials=100)
    slates = [agent.select(3, distinct=True) for _ in range(300)]
    assert all(len(set(slate)) == 3 for slate in slates)
    with pytest.raises(ValueError, match="6 distinct arms of the 5"):
        agent.select(6, distinct=True)
    if name != "own random":
        among = agent.probabilities(n=3, distinct=True)
        seen = np.bincount(np.concatenate(slates), minlength=5) / 300
        assert among.sum() == pytest.approx(3)
        assert (np.abs(seen - among) <= 4 * np.sqrt(np.abs(among * (1 - among)) / 300) + 1e-6).all()


def test_context_keeps_the_matching_arms(make):
    table = pmb.factorial(device=["phone", "desk"], font=2)
    agent = make(table, seed=1)
    if isinstance(agent, pmb.BayesianAgent):
        agent = agent.with_model(pmb.models.probit(table))
    assert set(agent.select(50, context={"device": "phone"})) <= {"phone|0", "phone|1"}
    assert agent.probabilities(context={"device": "desk", "font": 1})["desk|1"] == pytest.approx(1)
    with pytest.raises(ValueError, match="no arm has device='watch'"):
        agent.select(context={"device": "watch"})


def test_an_added_arm_keeps_the_history(make):
    def grown(labels, **options):
        agent = loaded(make)
        if isinstance(agent, pmb.BayesianAgent):
            return agent.with_model(probit(labels), "smc", **options)
        return agent.with_arms(labels, **options)

    agent = grown(["new", "c", "b", "a"])
    assert agent.summary()["total"].to_dict() == {"new": 0, "c": 9, "b": 15, "a": 12}
    assert play(agent, 10) == play(grown(["new", "c", "b", "a"]), 10)
    with pytest.raises(ValueError, match="'c' has data"):
        grown(["a", "b"])
    assert grown(["a", "b"], drop=True).summary()["total"].tolist() == [12, 15]


def test_threads_lose_no_update(make):
    agent = make(ABC, seed=1)

    def work():
        for t in range(50):
            agent.update(agent.select(), t % 2)
            agent.update(ABC, [1, 0, 1])

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert agent.summary()[["pulls", "total"]].sum().tolist() == [800, 500]


def test_the_floor_can_change_on_the_way(make):
    agent = loaded(make)
    agent.select()
    with pytest.raises(ValueError, match="at most 1/3"):
        agent.floor = 0.4
    agent.floor = 1 / 3
    assert_frequencies([agent.select() for _ in range(600)], pd.Series(1 / 3, agent.arms))


@pytest.mark.parametrize(
    "labels", [np.array([False, True]), np.array(["2020-01-01", "2020-01-02"], "M8[D]")]
)
def test_booleans_and_dates_are_labels(make, labels):
    agent = make(labels)
    agent.update(labels, [0, 1])
    assert agent.summary()["total"].tolist() == [0, 1]
    assert agent.select(available=labels[:1]) == labels[0]
