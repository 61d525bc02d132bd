"""BLAS rounds differently on each number of threads. No result may show it."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

import pmbandit as pmb
from pmbandit.numerics.threads import one_blas_thread

WIDE = pmb.factorial(a=12, b=12)
COV = 0.5 ** np.abs(np.subtract.outer(range(144), range(144)))


def figures(model, backend, pulls=2):
    agent = pmb.ThompsonSampling(model, backend, seed=1)
    agent.update(agent.arms[::4], np.arange(len(agent.arms[::4])) % 2 * pulls // 2, trials=pulls)
    chosen = agent.arms.get_indexer(agent.select(50))
    posterior = agent.posterior(200, 1).posterior["mean_reward"]
    return np.concatenate([chosen, agent.indices(), agent.summary(), posterior], axis=None)


def wide(backend):
    return lambda: figures(pmb.models.probit(WIDE, "a * b", cov=COV), backend)


CASES = {
    "conjugate": lambda: figures(pmb.models.bernoulli(5), "conjugate"),
    "smc": wide(pmb.backends.SMC(500)),
    "importance start": lambda: figures(
        pmb.models.probit(120, sigma=1), pmb.backends.SMC(2500), 1000
    ),
    "sun": wide("sun"),
    "ep": wide("ep"),
    "truncated": lambda: pmb.TruncatedMultivariateNormal(0, COV, -2).rvs(50, 1),
    "skew": lambda: pmb.UnifiedSkewNormal.from_probit(COV[::4], [1] * 36, cov=COV).rvs(50, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_the_same_to_the_last_digit(name):
    found = []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            found.append(CASES[name]())
    np.testing.assert_array_equal(*found)


def test_the_users_limit_comes_back_after_calls_from_several_threads():
    def counts():
        return [library["num_threads"] for library in ThreadpoolController().info()]

    def enter(_):
        for _ in range(2000):
            with one_blas_thread():
                pass

    before, interval = counts(), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(enter, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert counts() == before
