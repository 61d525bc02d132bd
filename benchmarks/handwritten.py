"""The target for hand-written models. ``python -m benchmarks.handwritten emax`` runs one."""

import signal
import sys
import time
import warnings
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

import pmbandit as pmb
from benchmarks.common import Result, show
from benchmarks.handwritten_models import CASES

EXACT = ("conjugate", "smc", "nuts", "sun", "gibbs")
_LEAST_SECONDS = 1.0
"""Another backend is cut short once it has taken this long, and longer than ``auto``."""
clock = time.perf_counter


class Timing(NamedTuple):
    seconds: float
    outcome: str = ""
    """Empty, "cut" if the time is a lower bound, or "unsound" if the sample failed its checks."""

    def __str__(self):
        if self.outcome == "unsound":
            return "failed its checks"
        return ("more than " if self.outcome else "") + show(self.seconds)


@contextmanager
def _limited(seconds):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _timed(work, limit=0):
    start = clock()
    try:
        with warnings.catch_warnings(action="error", category=pmb.SamplingWarning), _limited(limit):
            work()
    except (TimeoutError, SystemError) as error:  # Numba turns the first into the second.
        if isinstance(error, SystemError) and not 0 < 0.9 * limit < clock() - start:
            raise
        return Timing(clock() - start, "cut")
    except (pmb.SamplingWarning, pmb.SampleCollapsed):
        return Timing(np.inf, "unsound")
    return Timing(clock() - start)


def _median(work, limit=0):
    """Of three runs on their own seeds, unless one takes over a second."""
    first = _timed(lambda: work(1), limit)
    if first.seconds > _LEAST_SECONDS:
        return first
    return sorted([first, *(_timed(partial(work, seed), limit) for seed in (2, 3))])[1]


def _context(case, visitors):
    return {"context": visitors[list(case.inputs)]} if case.inputs else {}


def _decide(agent, case, visitors):
    return np.asarray(
        agent.select(None if case.inputs else len(visitors), **_context(case, visitors))
    )


def play(agent, case, seed=0):
    """A run from no data, which ends in a decision. Returns the table of its pulls."""
    rng, batches = np.random.default_rng(seed), []
    for _ in range(case.rounds):
        visitors = case.visitors(case.batch, rng)
        arms = _decide(agent, case, visitors)
        rewards = case.rewards(arms, visitors, rng)
        agent.update(arms, rewards, **_context(case, visitors))
        batches.append((visitors, arms, rewards))
    _decide(agent, case, visitors)
    visitors, arms, rewards = zip(*batches, strict=True)
    return pd.concat(visitors, ignore_index=True).assign(
        arm=np.hstack(arms), reward=np.hstack(rewards)
    )


def first_fit(agent, case, seen):
    """The first decision after a history that arrives at once."""
    agent.update(seen.arm, seen.reward, **_context(case, seen))
    _decide(agent, case, seen[: case.batch])
    return agent


def refit(case, seen, seed=0, **options):
    """Draws of each arm's value from ``pm.sample``, of shape (chain, draw, arm)."""
    with case.model(seen), warnings.catch_warnings(action="ignore"):
        tree = pm.sample(
            chains=2, random_seed=seed, quiet=True, compute_convergence_checks=False, **options
        )
    return tree.posterior["value"].to_numpy()


def values(agent, case):
    """The agent's draws of each arm's value, and their weights."""
    return agent.sample(**({"context": pd.DataFrame(1.0, [0], case.inputs)} if case.inputs else {}))


def _error(agent, case, reference):
    """The worst arm's error in a mean, in posterior sds, and in P(best)."""
    draws, weights = values(agent, case)
    reference, arms = np.vstack(reference), reference.shape[-1]
    in_mean = np.abs(weights @ draws - reference.mean(axis=0)) / reference.std(axis=0)
    best = np.bincount(draws.argmax(axis=1), weights, arms)
    in_best = np.abs(best - np.bincount(reference.argmax(axis=1), minlength=arms) / len(reference))
    return in_mean.max(), in_best.max()


def _others(blank):
    for name in EXACT:
        try:
            yield name, blank.with_backend(name)
        except pmb.UnsupportedModel:
            continue


def _against(work, ours, plain, others, per=1):
    """Two lines of the report. A backend whose sample failed its checks is no rival."""
    ours = Timing(ours.seconds / per, ours.outcome)
    others = {name: Timing(x.seconds / per, x.outcome) for name, x in others.items()}
    yield Result(f"{work}; a plain refit", str(ours), str(plain), plain.seconds / ours.seconds, 1)
    best, shown = min(others.values()).seconds, (f"{name} {x}" for name, x in others.items())
    yield Result(
        "the same; our other backends", str(ours), ", ".join(shown), best / ours.seconds, 1 / 1.5
    )


def one_model(name):
    case = CASES[name]
    blank = pmb.ThompsonSampling(case.model())
    others = dict(_others(blank))
    _compile(blank, case)
    live, runs = blank.copy(1), []
    run = _timed(lambda: runs.append(play(live, case)))
    (seen,) = runs
    first = _median(lambda seed: first_fit(blank.copy(seed), case, seen))

    references = [refit(case, seen)]  # It compiles.
    plain = _timed(lambda: references.append(refit(case, seen, 1)))
    limits = [max(x.seconds, _LEAST_SECONDS) for x in (run, first)]
    runs = {k: _timed(lambda x=x: play(x.copy(1), case), limits[0]) for k, x in others.items()}
    firsts = {
        k: _median(lambda seed, x=x: first_fit(x.copy(seed), case, seen), limits[1])
        for k, x in others.items()
    }
    yield from _against(f"{name}, a round of {case.batch}", run, plain, runs, case.rounds)
    yield from _against(f"{name}, a first fit of {len(seen):,}", first, plain, firsts)
    in_mean, in_best = _error(live, case, np.vstack(references))
    shown = f"{in_mean:.3f} sd, {in_best:.3f}"
    yield Result(
        f"{name}, error in a mean and in P(best); limit", shown, "0.15 sd", 0.15 / in_mean, 1
    )


def _compile(blank, case):
    """Compile all that any backend may come to need, so that no timing includes it."""
    model, rng = blank.read_model, np.random.default_rng(0)
    point, nothing = np.zeros((1, model.prior.free.size)), model.no_data()
    model.density.log_likelihood(point, nothing)
    for chart in model.density.charts:
        chart.log_posterior(point, nothing)
        chart.log_posterior.gradient(point, nothing)
    _timed(lambda: pmb.backends.NUTS(2, 20, 0.99).fit(model, nothing, rng))
    play(blank.copy(0), case._replace(rounds=2, batch=3 * case.batch))


def r2(names=CASES):
    for name in names:
        yield from one_model(name)


TARGETS = {"R2": r2}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(CASES):
        sys.exit(f"no model {unknown.pop()}; there are {', '.join(CASES)}")
    for work, ours, peer, ratio, target in r2(sys.argv[1:] or CASES):
        verdict = "" if ratio >= target else ", missed"
        print(f"{work}: {ours} against {peer}; ratio {ratio:.3g}{verdict}", flush=True)
