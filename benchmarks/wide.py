"""Problems with thousands of arms: how time and memory grow, and the dearest calls. Needs Linux."""

import json
import subprocess
import sys
import time

import numpy as np
from scipy import special

import pmbandit as pmb
from benchmarks.common import Result, faster, seconds, show

SIZES, PULLS = (5000, 50_000), 6
# A process serves a group, since importing takes longer than most of these models do.
GROUPS = (
    ("bernoulli", "poisson", "exponential", "normal", "linear"),
    ("probit", "logit"),
    ("hierarchical",),
    ("revenue", "counts", "ratings"),
)


def _arms(kind, size):
    if kind == "list":
        return [f"arm {at}" for at in range(size)]
    return pmb.factorial(a=10, b=10, c=10, d=size // 1000)


def _rewards(name, n, rng):
    if name in ("poisson", "ratings"):
        return 1 + rng.binomial(4, 0.6, n)
    if name in ("exponential", "normal", "linear"):
        return rng.exponential(size=n)
    return rng.binomial(1, 0.1, n)


def _timed(call):
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def _steps(name, kind, size):
    """The time of each step. Models whose chain takes minutes at 50,000 arms are only built."""
    arms, scores = _arms(kind, size), [[1, 2, 3, 4, 5]] * (name == "ratings")
    agent, built = _timed(
        lambda: pmb.ThompsonSampling(getattr(pmb.models, name)(arms, *scores), seed=1)
    )
    if name in ("revenue", "counts") or (name, kind) == ("ratings", "factorial"):
        return {"building": built}
    agent.update(np.tile(agent.arms, PULLS), _rewards(name, PULLS * size, np.random.default_rng(0)))
    agent.select()
    readings = {"probabilities": agent.probabilities, "summary": agent.summary}
    if name in ("bernoulli", "poisson"):  # They take a millisecond, and keep nothing for later.
        times = {step: seconds(lambda _, read=read: read()) for step, read in readings.items()}
    else:
        times = {step: _timed(read)[1] for step, read in readings.items()}
    return {"building": built, **times}


def _measure(names):
    """Runs in a process of its own."""
    found = []
    for name in names:
        _steps(name, "list", 300)  # It loads the kernels.
        for kind in ("list", "factorial"):
            found.append([name, kind, *(_steps(name, kind, size) for size in SIZES)])
    with open("/proc/self/status") as status:
        megabytes = int(status.read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    print(json.dumps([found, megabytes]))


def r7():
    for names in GROUPS:
        command = [sys.executable, "-m", "benchmarks.wide", *names]
        run = subprocess.run(command, capture_output=True, check=True, text=True)
        found, megabytes = json.loads(run.stdout)
        for name, kind, few, many in found:
            step = max(few, key=lambda step: many[step] / few[step])
            work = f"{name}, {kind}: {step}, which grows most, at 50,000 arms; 15 times 5,000"
            yield faster(work, many[step], 15 * few[step], 1)
        work = f"the peak of {', '.join(names)}; limit"
        yield Result(work, f"{megabytes:.0f} MB", "1,500 MB", 1500 / megabytes, 1)


def r8():
    rng = np.random.default_rng(0)
    for name, model, most, floor in (
        ("Beta arms, up to 10 pulls", pmb.models.bernoulli(2000), 10, 0),
        ("Beta arms, up to 1,000 pulls and a floor", pmb.models.bernoulli(2000), 1000, 1e-4),
        ("probit", pmb.models.probit(_arms("factorial", 2000)), 10, 0),
    ):
        agent, trials = (
            pmb.ThompsonSampling(model, seed=1, floor=floor),
            rng.integers(1, most, 2000),
        )
        agent.update(agent.arms, rng.binomial(trials, rng.beta(10, 90, 2000)), trials=trials)
        slate = seconds(lambda _, agent=agent: agent.probabilities(n=10, distinct=True))
        single = seconds(lambda _, agent=agent: agent.probabilities())
        yield faster(f"{name}: a slate of 10 in 2,000; 10 times one arm", slate, 10 * single, 1)


def r9():
    rng, arms = np.random.default_rng(0), pmb.factorial(product=500, layout=4)
    eta = -1.5 + np.add.outer(rng.normal(0, 0.3, 500), rng.normal(0, 0.2, 4)).ravel()
    rates = special.ndtr(eta + rng.normal(0, 0.1, 2000))
    for pulls in (5, 5000):

        def first_decision(seed, pulls=pulls):
            agent = pmb.ThompsonSampling(pmb.models.hierarchical(arms), seed=seed)
            agent.update(agent.arms, rng.binomial(pulls, rates), trials=pulls)
            agent.select()

        taken = seconds(first_decision, 1)
        work = f"hierarchical, 500 × 4 levels, {pulls:,} pulls each: the first decision; limit"
        yield Result(work, show(taken), "9.7 s", 9.7 / taken, 1)


TARGETS = {"R7": r7, "R8": r8, "R9": r9}

if __name__ == "__main__":
    _measure(sys.argv[1:])
