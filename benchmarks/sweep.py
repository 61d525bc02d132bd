"""Milliseconds of each public call, by policy, backend, arms and observations.

Usage: ``python -m benchmarks.sweep [--arms 2 30] [--observations 10 1e8] [NAME ...]``
Each cell is one call, after the kernels are loaded. ``first`` is the decision that follows the
whole history; ``round`` is the mean of some further rounds of ``select`` and ``update``.
"""

import argparse
import math
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special

import pmbandit as pmb

M = pmb.models
LEVELS = {2: (2,), 30: (2, 3, 5), 480: (2, 6, 20, 2), 5000: (10, 20, 25)}
AGENTS = {
    **{
        policy.__name__: policy
        for policy in (
            pmb.EpsilonGreedy,
            pmb.Softmax,
            pmb.UCB,
            pmb.UCBTuned,
            pmb.UCBV,
            pmb.KLUCB,
            pmb.EmpiricalKLUCB,
        )
    },
    **{
        f"{policy.__name__}/{name}": lambda arms, policy=policy, model=model: policy(model(arms))
        for policy in (pmb.ThompsonSampling, pmb.BayesUCB, pmb.InformationDirected, pmb.TopTwo)
        for name, model in (("conjugate", M.bernoulli), ("smc", partial(M.probit, sigma=1)))
    },
    **{
        f"ThompsonSampling/{name}": lambda arms, name=name: pmb.ThompsonSampling(
            M.probit(arms, sigma=1), name
        )
        for name in ("sun", "gibbs", "nuts", "ep")
    },
    "ThompsonSampling/hierarchical": lambda arms: pmb.ThompsonSampling(M.hierarchical(arms)),
}
CALLS = [
    "build",
    "update",
    "first",
    "round",
    "probabilities",
    "summary",
    "posterior",
    "save",
    "load",
    "simulate",
]


def measure(make, size, n, path):
    """Yield the milliseconds of each of ``CALLS``."""
    arms, rng = (
        pmb.factorial(**dict(zip("abcd", LEVELS[size], strict=False))),
        np.random.default_rng(1),
    )
    design = pmb.design_matrix(arms).to_numpy()
    rates = special.ndtr(design @ rng.normal(0, 0.25, design.shape[1]) - 1.3)
    pulls = rng.multinomial(n, np.full(size, 1 / size))
    start = time.perf_counter()

    def lap(calls=1):
        nonlocal start
        before, start = start, time.perf_counter()
        return 1000 * (start - before) / calls

    agent = make(arms)
    yield lap()
    agent.update(agent.arms, rng.binomial(pulls, rates), trials=pulls)
    yield lap()
    agent.select()
    yield lap()
    rounds = 0
    while rounds < 200 and time.perf_counter() - start < 0.2:
        agent.update(agent.select(), rounds % 8 == 0)
        rounds += 1
    yield lap(rounds)
    for call in (agent.probabilities, agent.summary):
        call()
        yield lap()
    if isinstance(agent, pmb.BayesianAgent):
        agent.posterior(500, 2)
        yield lap()
    else:
        yield math.nan
    agent.save(path)
    yield lap()
    pmb.load(path)
    yield lap()
    pmb.simulate({"agent": agent}, pmb.Environment(rates), min(rounds, 20), progress=False)
    yield lap()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the agents to time")
    parser.add_argument("--arms", nargs="+", type=int, choices=LEVELS, default=list(LEVELS))
    parser.add_argument("--observations", nargs="+", type=float, default=[10, 1e4, 1e8])
    options = parser.parse_args()
    warnings.simplefilter("ignore", pmb.SamplingWarning)
    print(f"{'':30}{'arms':>5}{'n':>7}", *(f"{call[:9]:>9}" for call in CALLS))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "agent.nc")
        for name, make in AGENTS.items():
            if options.names and not any(part in name for part in options.names):
                continue
            list(measure(make, 2, 100, path))
            for size in options.arms:
                for n in options.observations:
                    print(f"{name:30}{size:5}{n:7.0e}", end="")
                    try:
                        for milliseconds in measure(make, size, int(n), path):
                            print(
                                f"{milliseconds:10.3f}"
                                if milliseconds < 1
                                else f"{milliseconds:10.1f}",
                                end="",
                                flush=True,
                            )
                    except pmb.SamplingBudgetExceeded:
                        print("  out of reach", end="")
                    print()


if __name__ == "__main__":
    main()
