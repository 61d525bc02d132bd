"""The target for revenue per visitor, under the ready-made model and a hand-written one."""

import time

import numpy as np
import pymc as pm

import pmbandit as pmb
from benchmarks.common import faster, seconds

ARMS, ROUND, ROUNDS = 6, 3000, 10


def _amounts(arms, rng):
    return (rng.random(len(arms)) < 0.02 + 0.001 * arms) * rng.lognormal(3.5, 1, len(arms))


def _parameters():
    psi, mu = pm.Beta("psi", 1, 1, dims="arm"), pm.Normal("mu", 3, 2, dims="arm")
    return psi, mu, pm.HalfNormal("sigma", 1, dims="arm")


def _model(on_rows=False):
    with pm.Model(coords={"arm": range(ARMS)}) as model:
        given = _parameters()
        if on_rows:
            arm_idx = pm.Data("arm_idx", [0], dims="pull")
            given = [x[arm_idx] for x in given]
        dim = "pull" if on_rows else "arm"
        pm.HurdleLogNormal("reward", *given, dims=dim, default_transform=None)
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


def _refit(arms, amounts):
    """As an expert writes it: the buyers by arm, and a row for each sale only."""
    sold = amounts > 0
    with pm.Model(coords={"arm": range(ARMS)}):
        psi, mu, sigma = _parameters()
        pm.Binomial("buyers", np.bincount(arms), psi, observed=np.bincount(arms, sold))
        pm.LogNormal("amount", mu[arms[sold]], sigma[arms[sold]], observed=amounts[sold])
        pm.sample(chains=2, random_seed=0, quiet=True, compute_convergence_checks=False)


def r1():
    rng = np.random.default_rng(0)
    arms = rng.integers(ARMS, size=30_000)
    amounts = _amounts(arms, rng)
    refit = seconds(lambda _: _refit(arms, amounts), 3)
    for name, model in (
        ("revenue", pmb.models.revenue(ARMS)),
        ("HurdleLogNormal, short form", _model()),
        ("HurdleLogNormal, rows", _model(on_rows=True)),
    ):
        agent = pmb.ThompsonSampling(model)
        _round(agent, 30_000, rng)  # It compiles.
        early, late = (
            np.median([_round(agent, visitors, rng) for _ in range(3)])
            for visitors in (30_000, 1_000_000)
        )
        yield faster(f"{name}: a round after 30,000 visitors; a plain refit", early, refit, 50)
        yield faster("the same after a million visitors; after 30,000", late, early, 0.8)


TARGETS = {"R1": r1}
