"""Ctrl-C, several savers and several workers lose no data and repeat no decisions."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pmbandit as pmb

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.nc"


def poisson():
    return pmb.ThompsonSampling(pmb.models.poisson(3, 1, 1), seed=1)


def faded():
    return pmb.EmpiricalKLUCB(3, discount=0.999, seed=1)


def particles():
    return pmb.ThompsonSampling(pmb.models.probit(3), pmb.backends.SMC(500), seed=1)


@posix
@pytest.mark.parametrize(
    ("make", "size"), [(poisson, 1), (poisson, 30_000), (faded, 3), (particles, 30)]
)
def test_ctrl_c_leaves_an_update_whole_or_absent_and_the_lock_free(make, size, path):
    agent, rng = make(), np.random.default_rng(0)
    arms, rewards = (0, 1) if size == 1 else (np.arange(size) % 3, np.arange(size) % 2)
    timing = {"elapsed": 1} if agent.discount < 1 else {}

    def one_round():
        agent.update(arms, rewards, **timing)
        agent.select(3 if size > 1 else None)

    for _ in range(30):  # Kernels compile before the first interrupt.
        one_round()
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Python drops an interrupt that lands in a finalizer or a collector's callback.
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):  # noqa: PT012
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 2e-3))
                for _ in range(10_000):
                    one_round()
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(agent.save, path).result(timeout=60)
    for found in (agent, pmb.load(path)):
        count = int(repr(found).split(", ")[1].split()[0].replace(",", ""))
        rounds, left_over = divmod(count, size)
        weight = sum(agent.discount**age for age in range(rounds)) if timing else rounds
        assert left_over == 0
        assert found.statistics.pulls.sum() == pytest.approx(weight * size, rel=1e-9)
        assert found.statistics.total.sum() == pytest.approx(weight * np.sum(rewards), rel=1e-9)


@pytest.mark.parametrize("reads_first", [False, True])
def test_a_kept_traceback_does_not_keep_every_later_fit(reads_first):
    class Watched(pmb.backends.SMC):
        def update(self, model, state, statistics, rng):
            if statistics.pulls.sum() == 1:
                raise KeyboardInterrupt
            token = np.empty(1)
            fits.append(weakref.ref(token))
            return {**super().update(model, state, statistics, rng), "token": token}

    fits, agent = [], pmb.ThompsonSampling(pmb.models.probit(3), Watched(200), seed=1)
    agent.update(0, 1)
    with pytest.raises(KeyboardInterrupt) as kept:
        agent.select()
    for _ in range(20):
        agent.update(0, 1)
        if reads_first:
            agent.probabilities()
        agent.select()
    assert kept.tb is not None
    assert sum(fit() is not None for fit in fits) <= 2


def test_a_save_does_not_replace_what_another_agent_saved(path):
    pmb.UCB(2).save(path)
    first, second = pmb.load(path), pmb.load(path)
    first.update(0, 1)
    first.save(path)
    first.save(path)
    for stale in (second, second.with_arms(3), second.copy(), pmb.Profitable(second, 0.5)):
        with pytest.raises(pmb.SaveConflict, match="editing"):
            stale.save(path.parent / "." / path.name)
    assert pmb.load(path).statistics.total.tolist() == [1, 0]
    pmb.UCB(5).save(path)
    assert len(pmb.load(path).arms) == 5


def test_processes_that_take_turns_lose_no_reward(path):
    pmb.UCB(2).save(path)
    script = (
        "import sys, pmbandit as pmb\n"
        "for _ in range(50):\n"
        "    with pmb.editing(sys.argv[1]) as agent:\n"
        "        agent.update(0, 1)"
    )
    workers = [subprocess.Popen([sys.executable, "-c", script, path]) for _ in range(2)]
    assert [worker.wait() for worker in workers] == [0, 0]
    assert pmb.load(path).statistics.total.tolist() == [100, 0]


def test_editing_saves_nothing_after_an_error_and_lets_a_successor_stand(path):
    pmb.UCB(2).save(path)
    with pytest.raises(ValueError, match="unknown arm"), pmb.editing(path) as agent:  # noqa: PT012
        agent.update(0, 1)
        agent.update(7, 1)
    assert pmb.load(path).statistics.pulls.sum() == 0
    with pmb.editing(path) as agent:
        agent.update(0, 1)
        agent.with_arms(3).save(path)
    assert pmb.load(path).statistics.pulls.tolist() == [1, 0, 0]


@pytest.mark.parametrize("backend", ["conjugate", "smc", "sun"])
def test_only_a_seeded_agent_repeats_itself(backend, path):
    model = pmb.models.bernoulli(4) if backend == "conjugate" else pmb.models.probit(4)
    for seed in (None, 1):
        agent = pmb.ThompsonSampling(model, backend, seed=seed)
        agent.select()
        agent.save(path)
        packed = pickle.dumps(agent)
        for make in (
            lambda: pmb.load(path),
            lambda packed=packed: pickle.loads(packed),
            lambda: pmb.load(path).with_backend(backend),
        ):
            assert np.array_equal(make().select(60), make().select(60)) == (seed is not None)


def test_a_seed_at_loading_sets_the_stream_and_keeps_the_fit(path):
    agent = pmb.ThompsonSampling(pmb.models.probit(4), seed=1)
    agent.update(range(4), [3, 4, 5, 4], trials=20)
    agent.select()
    agent.save(path)
    one, same, other = (pmb.load(path, seed=seed) for seed in (5, 5, 6))
    assert one.prob_best().equals(agent.prob_best())
    assert list(one.select(60)) == list(same.select(60)) != list(other.select(60))


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("seed", [None, 1])
def test_forked_workers_differ_unless_seeded(seed):
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(4), seed=seed)
    agent.select()
    fork = multiprocessing.get_context("fork")
    results = fork.SimpleQueue()
    for _ in range(2):
        worker = fork.Process(target=lambda: results.put([agent.select() for _ in range(60)]))
        worker.start()
        worker.join()
    assert (results.get() == results.get()) == (seed is not None)
