"""Data, clocks and the report that the benchmarks share."""

import statistics
import time
from typing import NamedTuple

import arviz as az
import numpy as np

import pmbandit as pmb


class Result(NamedTuple):
    """One line of the report. ``ratio`` is good when it is at least ``target``."""

    work: str
    ours: str
    peer: str
    ratio: float
    target: float


def seconds(work, repeats=5):
    """The median time of ``work(repeat)``, after one call that is not timed."""
    work(repeats)
    times = []
    for repeat in range(repeats):
        start = time.perf_counter()
        work(repeat)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(time_):
    """A time in the unit that suits it."""
    scale, unit = (1, "s") if time_ >= 1 else (1e3, "ms") if time_ >= 1e-3 else (1e6, "µs")
    return f"{time_ * scale:.3g} {unit}"


def faster(work, ours, peer, target):
    """A result from two times."""
    return Result(work, show(ours), show(peer), peer / ours, target)


def richer(work, ours, peer, target, unit="ESS/s"):
    """A result from two rates."""
    return Result(work, f"{ours:,.0f} {unit}", f"{peer:,.0f} {unit}", ours / peer, target)


def ess(tree):
    """The smallest bulk ESS over the coefficients."""
    return float(az.ess(tree, var_names=["theta"])["theta"].min())


def truth(size, seed):
    """One run's rates of a factorial bed."""
    return pmb.beds.factorial_bed(size).means(np.random.default_rng([20, seed]))


def play(agent, rates, rounds, seed):
    """Rounds of one pull, through the public calls."""
    rates = dict(rates.items())
    for luck in np.random.default_rng(seed).random(rounds).tolist():
        arm = agent.select()
        agent.update(arm, luck < rates[arm])
    return agent


def history(size, n, seed):
    """Each arm's pulls and successes after n pulls of Thompson sampling, in growing batches."""
    agent = pmb.ThompsonSampling(
        pmb.models.probit(pmb.beds.factorial_arms(size), sigma=1), seed=seed
    )
    rates, rng, done = truth(size, seed), np.random.default_rng(seed), 0
    while done < n:
        batch = min(max(1, done // 10), n - done)
        pulls = rng.multinomial(batch, agent.probabilities())
        agent.update(agent.arms, rng.binomial(pulls, rates), trials=pulls)
        done += batch
    return agent.statistics[:2]
