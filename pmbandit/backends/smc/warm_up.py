"""Exact draws for the first rounds of SMC, which then become its particles."""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State
from pmbandit.backends.smc import blocks
from pmbandit.backends.sun import SUN
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel

EXACT = SUN()


def exact_state(state: State) -> State:
    """The exact sampler's part of a state that has no particles yet."""
    return {k.removeprefix("exact_"): v for k, v in state.items() if k.startswith("exact_")}


def exact_warm_up(
    model: ReadModel, state: State, statistics: Statistics, cutoff: int, n: int, rng: Generator
) -> State:
    """The state after one more round. At the cutoff it holds ``n`` exact draws as particles."""
    exact, new = EXACT.fit(model, statistics, rng), {} if statistics.rows else statistics.arrays()
    if (rounds := np.array(state["rounds"] + bool(statistics.pulls.any()))) < cutoff:
        return {**new, "rounds": rounds, **{f"exact_{k}": v for k, v in exact.items()}}
    evidence = np.array(EXACT.log_evidence(model, statistics, lambda: exact, rng))
    points = np.asfortranarray(EXACT.draw(model, exact, n, rng))
    if statistics.rows:
        return blocks.from_draws(model, points, statistics, float(evidence))
    return {**new, "points": points, "weights": np.full(n, 1 / n), "log_evidence": evidence}
