"""The target for a hand-written model of revenue per visitor. Each function yields results."""

import time

import numpy as np
import pymc as pm

import pmbandit as pmb
from benchmarks.common import faster, seconds

ARMS, ROUND, ROUNDS = 6, 3000, 10


def _amounts(arms, rng):
    return (rng.random(len(arms)) < 0.02 + 0.001 * arms) * rng.lognormal(3.5, 1, len(arms))


def _model(arms=None, observed=None):
    """In the short form, or with a row for each of ``arms``."""
    with pm.Model(coords={"arm": range(ARMS)}) as model:
        given = [pm.Beta("psi", 1, 1, dims="arm"), pm.Normal("mu", 3, 2, dims="arm")]
        given += [pm.HalfNormal("sigma", 1, dims="arm")]
        if arms is not None:
            arm_idx = pm.Data("arm_idx", arms, dims="pull")
            given = [x[arm_idx] for x in given]
        dim = "arm" if arms is None else "pull"
        pm.HurdleLogNormal("reward", *given, dims=dim, observed=observed, default_transform=None)
    return model


def _round(agent, visitors, rng):
    """The mean time of the rounds after so many visitors, since only some rounds move particles."""
    agent, arms = agent.copy(1), rng.integers(ARMS, size=visitors)
    agent.update(arms, _amounts(arms, rng))
    agent.select()
    start = time.perf_counter()
    for _ in range(ROUNDS):
        arms = np.asarray(agent.select(ROUND))
        agent.update(arms, _amounts(arms, rng))
    agent.select()
    return (time.perf_counter() - start) / ROUNDS


def hand_written():
    """R1 for a ``HurdleLogNormal``, against ``pm.sample`` on a row per visitor."""
    rng = np.random.default_rng(0)
    arms = rng.integers(ARMS, size=30_000)
    plain = _model(arms, _amounts(arms, rng))
    options = {"chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
    refit = seconds(
        lambda seed: pm.sample(500, tune=500, model=plain, random_seed=seed, **options), 1
    )
    for form, model in (("short form", _model()), ("rows", _model([0]))):
        agent = pmb.ThompsonSampling(model)
        _round(agent, 30_000, rng)  # It compiles.
        early, late = (_round(agent, visitors, rng) for visitors in (30_000, 1_000_000))
        yield faster(f"HurdleLogNormal, {form}: a round; a plain refit", early, refit, 50)
        yield faster("the same after a million visitors; after 30,000", late, early, 0.8)


TARGETS = {"R1H": hand_written}
