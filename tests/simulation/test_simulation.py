import multiprocessing
import os
import pickle
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pmbandit as pmb
from pmbandit.backends import SMC

M = pmb.models


def by_calls(agent):
    """The same agent as a class of the user's, which ``simulate`` must step call by call."""
    stepped = agent.copy()
    stepped.__class__ = type("Stepped", (type(agent),), {"__module__": __name__})
    return stepped


RULES = {
    "epsilon": lambda **k: pmb.EpsilonGreedy(5, pmb.schedules.InverseSqrt(), **k),
    "softmax": lambda **k: pmb.Softmax(5, step_size=0.1, **k),
    "ucb": lambda **k: pmb.UCB(5, delta=lambda t: t**-2, **k),
    "ucb tuned": lambda **k: pmb.UCBTuned(5, **k),
    "ucb v": lambda **k: pmb.UCBV(5, **k),
    "kl": lambda **k: pmb.KLUCB(5, plus=True, **k),
    "empirical": lambda **k: pmb.EmpiricalKLUCB(5, **k),
    "bayes": lambda **k: pmb.BayesUCB(M.bernoulli(5), **k),
    "thompson": lambda **k: pmb.ThompsonSampling(M.bernoulli(5), draws=2, **k),
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize(
    "options", [{}, {"floor": 0.05, "discount": 0.98}], ids=["plain", "bounded"]
)
def test_the_compiled_path_equals_stepping_the_live_agent(name, options):
    agent = RULES[name](**options)
    agent.update([0, 1, 1], [1, 0, 1], elapsed=0)
    pairs = [
        ({"compiled": agent, "stepped": by_calls(agent)}, pmb.beds.five_arms(), b) for b in (1, 3)
    ]
    if name not in ("epsilon", "softmax"):
        bed = pmb.beds.profitable()
        pairs.append(
            ({k: pmb.Profitable(a, bed.thresholds) for k, a in pairs[0][0].items()}, bed, 1)
        )
    for agents, bed, batch in pairs:
        result = pmb.simulate(agents, bed, 120, runs=3, batch=batch, seed=1)
        assert np.array_equal(*result["pulls"])
        assert np.array_equal(*result["regret"])
    assert agent.statistics.pulls.sum() == 3


def test_regret_is_counted_from_the_true_means_by_label():
    means = pd.Series({"b": 1.0, "c": 4.0, "a": 2.5})
    agents = {"one": pmb.UCB(["a", "b", "c"]), "other": pmb.UCB(["c", "a", "b"])}
    bed = pmb.Environment(means, "gaussian", sigma=2, clients=3)
    result = pmb.simulate(agents, bed, 25, runs=4, batch=2, every=10, seed=1)
    assert result["round"].to_numpy().tolist() == [10, 20, 25]
    assert (result["pulls"].sum("arm") == 150).all()
    assert np.allclose(
        result["regret"].isel(round=-1), result["pulls"].to_numpy() @ [1.5, 3.0, 0.0]
    )


def test_profitable_regret_counts_what_was_left_out():
    class Always(pmb.Agent):
        def compute_indices(self, t):
            return [9, 0]

    bed = pmb.Environment([1.0, 5.0], "poisson", clients=lambda rng: [2, 3], thresholds=2)
    result = pmb.simulate({"wrong": pmb.Profitable(Always(2), 2)}, bed, 4)
    assert result["regret"].to_numpy().ravel().tolist() == [2, 13, 24, 35]


@pytest.mark.parametrize(
    ("family", "mean", "variance"),
    [
        ("bernoulli", 0.3, 0.21),
        ("poisson", 3, 3),
        ("poisson", 40, 40),
        ("exponential", 3, 9),
        ("gaussian", 3, 4),
    ],
)
def test_rewards_have_their_familys_moments(family, mean, variance):
    seen = []

    class Listener(pmb.UCB):
        def update(self, arms, rewards):
            seen.extend(rewards)

    pmb.simulate(
        {"a": Listener(1)}, pmb.Environment([mean], family, sigma=2, clients=50_000), 1, seed=1
    )
    assert np.mean(seen) == pytest.approx(mean, abs=4 * (variance / 50_000) ** 0.5)
    assert np.var(seen) == pytest.approx(variance, rel=4 * (8 / 50_000) ** 0.5)


def test_a_model_gives_the_truth_and_its_potential_counts():
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        rate = pm.Beta("rate", [1, 3], 1, dims="arm")
        pm.Potential("tilt", 2 * pm.math.log(1 - rate))
        pm.Bernoulli("reward", rate, dims="arm")
    result = pmb.simulate(
        {"u": pmb.UCB(["b", "a"])}, pmb.Environment.from_model(model), 1, 2000, seed=1
    )
    assert result["means"].mean("run").to_numpy() == pytest.approx(
        [0.5, 0.25], abs=4 * 0.2 / 1500**0.5
    )


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("bernoulli", 102.9),
        ("exponential close", 6670),
        ("exponential wide", 880),
        ("poisson wide", 201.5),
    ],
)
def test_the_profitable_bounds(name, bound):
    bed = pmb.beds.profitable(name)
    assert bed.lower_bound(10**4) == pytest.approx(bound, rel=1e-3)
    assert bed.upper_bound(10**4, 2, 6) == pytest.approx(3 * bound, rel=1e-3)


@pytest.mark.parametrize(
    ("agents", "bed", "message"),
    [
        (lambda: {"a": pmb.UCB(3)}, lambda: pmb.Environment([0.1, 0.2]), "agents have 3 arms"),
        (lambda: {"a": pmb.UCB(2)}, lambda: pmb.Environment({0: 0.1, 5: 0.2}), "only one has"),
        (
            lambda: {"a": pmb.UCB(2), "b": pmb.UCB(3)},
            lambda: pmb.Environment([0, 1]),
            "'b' must have",
        ),
        (lambda: {"a": pmb.UCB(2)}, lambda: pmb.Environment([0.1, 1.2]), "1.2 at position 1"),
        (
            lambda: {"a": pmb.KLUCB(2)},
            lambda: pmb.Environment([1, 2], "poisson"),
            "'a' takes as a reward 0 or 1",
        ),
        (lambda: {"a": pmb.UCB(5)}, pmb.beds.profitable, "wrap 'a' in pmb.Profitable"),
        (lambda: {"a": pmb.UCB(2)}, lambda: pmb.Environment([[0, 1]] * 3), "3 rows"),
        (lambda: {"a": pmb.UCB(2)}, lambda: pmb.Environment([0, 1], clients=1.5), "whole numbers"),
        (lambda: [pmb.UCB(2)], lambda: pmb.Environment([0, 1]), "map names to agents"),
    ],
)
def test_a_mismatch_is_refused_before_any_work(agents, bed, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pmb.simulate(agents(), bed(), 10**9, every=10**8)


def study(executor, runs=12):
    arms = pmb.beds.factorial_arms()
    agents = {
        "probit": pmb.ThompsonSampling(M.probit(arms), SMC(500)),
        "beta": pmb.ThompsonSampling(M.bernoulli(arms)),
        "annealed": pmb.EpsilonGreedy(arms, lambda t: t**-0.5),
    }
    result = pmb.simulate(agents, pmb.beds.factorial_bed(), 150, runs, seed=7, executor=executor)
    return result.drop_vars("seconds")


@pytest.mark.slow
def test_a_seed_gives_the_same_dataset_on_threads_and_processes(monkeypatch):
    serial = study(None)
    with ThreadPoolExecutor(3) as threads:
        xr.testing.assert_identical(study(threads), serial)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        xr.testing.assert_identical(study(processes), serial)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    xr.testing.assert_identical(study(None), serial)


@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@mock.patch.dict(os.environ)  # Dask leaves its workers' thread limits there
@pytest.mark.slow
def test_a_dask_cluster_survives_a_killed_worker():
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        address, pid = next(iter(client.run(os.getpid).items()))
        killed = threading.Event()

        def kill_when_busy():
            for _ in range(6000):
                if cluster.scheduler.workers[address].processing:
                    os.kill(pid, signal.SIGKILL)
                    killed.set()
                    return
                time.sleep(0.01)

        threading.Thread(target=kill_when_busy, daemon=True).start()
        remote = study(client, 30)
    assert killed.is_set()
    xr.testing.assert_identical(remote, study(None, 30))


@pytest.mark.parametrize("model", [M.bernoulli, M.probit])
def test_a_discounted_agent_recovers_when_the_best_arm_changes(model):
    def later_regret(discount, seed):
        agent, rng = blank[discount].copy(seed), np.random.default_rng(seed)
        regret = 0.0
        for t in range(200):
            means = np.array([0.6, 0.3, 0.3] if t < 100 else [0.3, 0.3, 0.6])
            shown = agent.select(10)
            agent.update(shown, rng.random(10) < means[shown], elapsed=1)
            regret += (t >= 100) * (0.6 - means[shown]).sum()
        return regret

    blank = {d: pmb.ThompsonSampling(model(3), discount=d) for d in (1.0, 0.93)}
    kept, faded = (np.mean([later_regret(d, seed) for seed in range(12)]) for d in blank)
    assert faded < 0.5 * kept


def test_a_pickled_agent_keeps_its_particles_meaning():
    agent = pmb.ThompsonSampling(M.hierarchical(pmb.factorial(a=2, b=2)), SMC(500), seed=1)
    agent.update(agent.arms, [10, 50, 300, 400], trials=1000)
    agent.select()
    back = pickle.loads(pickle.dumps(agent))
    assert np.allclose(back.summary(), agent.summary())
    assert back.select(20).tolist() == agent.select(20).tolist()


def test_a_truth_from_a_model_is_always_possible():
    with pm.Model(coords={"arm": [0, 1]}) as model:
        pm.Bernoulli(
            "reward", pm.Beta("p", 2, 20) + pm.Normal("d", 0, 0.05) * np.arange(2), dims="arm"
        )
    result = pmb.simulate({"u": pmb.UCB(2)}, pmb.Environment.from_model(model), 1, 300, seed=1)
    assert result["means"].min() >= 0
