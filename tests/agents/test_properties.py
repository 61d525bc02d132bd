"""Properties that hold for any data."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pmbandit as pmb
from tests import properties

M = pmb.models
seeded = settings(properties.seeded, max_examples=25)
logs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1)), max_size=60)
MAKERS = {
    "kl": pmb.KLUCB,
    "ucb v": pmb.UCBV,
    "beta": lambda arms: pmb.ThompsonSampling(M.bernoulli(arms)),
    "normal": lambda arms: pmb.BayesUCB(M.normal(arms, kappa=1, alpha=2, beta=1)),
    "probit": lambda arms: pmb.ThompsonSampling(M.probit(arms, sigma=1)),
    "information": lambda arms: pmb.InformationDirected(
        M.hierarchical(arms), pmb.backends.SMC(500)
    ),
}
each = pytest.mark.parametrize("name", MAKERS)


@cache
def blank(name, labels):
    return MAKERS[name](list(labels))


def told(name, log, labels=(0, 1, 2, 3)):
    agent = blank(name, labels).copy(seed=1)
    agent.update([labels[arm] for arm, _ in log], [reward for _, reward in log])
    return agent


@each
@seeded
@given(logs, st.randoms())
def test_order_and_batching_do_not_matter(name, log, random):
    shuffled, agent = random.sample(log, len(log)), told(name, [])
    cut = random.randint(0, len(log))
    for arm, reward in shuffled[:cut]:
        agent.update(arm, reward)
    agent.update([arm for arm, _ in shuffled[cut:]], [reward for _, reward in shuffled[cut:]])
    assert np.allclose(agent.summary(), told(name, log).summary(), equal_nan=True)


@seeded
@given(logs)
def test_particles_carried_through_any_history_give_the_exact_posterior(log):
    agent = told("probit", [])
    for arm, reward in log:
        agent.update(arm, reward)
        agent.select()
    found, exact = agent.summary(), told("beta", log).summary()
    assert ((found["mean"] - exact["mean"]).abs() < 4.5 * exact["sd"] / 2000**0.5).all()


@each
@seeded
@given(logs)
def test_renaming_arms_changes_nothing(name, log):
    labels = ("z", "y|", "3", "")
    named, numbered = told(name, log, labels), told(name, log)
    assert np.array_equal(named.probabilities(), numbered.probabilities())
    assert named.select(9).tolist() == [labels[arm] for arm in numbered.select(9)]


@each
@seeded
@given(logs, st.sets(st.integers(0, 3), min_size=1))
def test_probabilities_sum_to_one_over_the_available_arms(name, log, available):
    chances = told(name, log).probabilities(available=list(available))
    assert chances.min() >= 0
    assert chances[list(available)].sum() == pytest.approx(1) == chances.sum()


@each
@seeded
@given(logs, logs, st.sampled_from([(9, 1), (0, np.nan), (1, -np.inf), (None, 0), (2, "x")]))
def test_a_failed_call_changes_nothing(name, log, batch, fault):
    agent = told(name, log)
    with pytest.raises((ValueError, TypeError), match=f"position {len(batch)}"):
        agent.update(*map(list, zip(*batch, fault, strict=True)))
    assert agent.select(9).tolist() == told(name, log).select(9).tolist()


@each
@settings(seeded, max_examples=4)
@given(logs)
def test_saving_and_loading_is_the_identity(name, tmp_path_factory, log):
    agent, path = told(name, log), tmp_path_factory.mktemp("saved") / "agent.nc"
    agent.select()
    agent.save(path)
    back = pmb.load(path)
    assert back.summary().equals(agent.summary())
    assert back.select(9).tolist() == agent.select(9).tolist()
