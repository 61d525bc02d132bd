"""Metropolis moves of the arms' spreads, given the predictor of each row.

The log spreads are N(t, 1), and t is Normal around a number plus a multiple of one coefficient.
Only arms with rows take part, as the others would tie t to where it stands.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.walk_rewards import Rewards, fill_terms, spread_pair


class Spreads(NamedTuple):
    """The prior of t, and arrays that the moves change in place."""

    mean: float
    anchor: int
    slope: float
    """The mean of t grows by this with the coefficient at ``anchor``."""
    precision: float
    """It is 0 if there are no spreads."""
    logs: Floats
    """Those of the spreads, and last t."""
    steps: Floats
    """The size of each one's moves. That of t is for a shift of them all."""
    pairs: Floats
    """Each arm's ``spread_pair``."""


@inline
def gap_of(spreads: Spreads, latent: Floats) -> float:
    """How far t lies above its prior mean."""
    return float(spreads.logs[-1] - spreads.mean - spreads.slope * latent[spreads.anchor])


@inline
def _step(stream: Stream) -> float:
    """About ±1, since a step near 0 is wasted even if it is taken."""
    return (1.0 if random.uniform(stream) < 0.5 else -1.0) + 0.3 * random.normal(stream)


@kernel
def move(
    rewards: Rewards,
    spreads: Spreads,
    latent: Floats,
    eta: Floats,
    terms: Floats,
    spare: Floats,
    adapts: bool,
    stream: Stream,
) -> float:
    """Move each spread, then t, then all at once, which few data need.

    It keeps ``terms`` up to date, and returns the change in their sum plus the log prior of t.
    """
    logs, steps, pairs, precision = spreads.logs, spreads.steps, spreads.pairs, spreads.precision
    arms, arm, change = len(pairs), rewards.arm, 0.5 * precision * gap_of(spreads, latent) ** 2
    new, gain, new_pairs = np.empty(arms), np.empty(arms), np.empty((arms, 2))
    for together in (False, True):
        shift, mean = steps[arms] * _step(stream), logs[arms] - gap_of(spreads, latent)
        for a in range(arms):
            new[a] = logs[a] + (shift if together else steps[a] * _step(stream))
            new_pairs[a, 0], new_pairs[a, 1] = spread_pair(rewards.link, new[a])
            gain[a] = 0.5 * ((logs[a] - logs[arms]) ** 2 - (new[a] - logs[arms]) ** 2)
        whole = fill_terms(rewards, new_pairs, eta, spare)
        whole -= precision * shift * (logs[arms] - mean + 0.5 * shift)
        for r in range(eta.size):
            gain[arm[r]] += spare[0, r] - terms[0, r]
            whole -= terms[0, r]
        all_move, total = -random.exponential(stream) < whole < math.inf, 0.0
        for a in range(arms):
            moves = all_move if together else -random.exponential(stream) < gain[a] < math.inf
            gain[a] = moves
            if moves:
                logs[a], pairs[a, 0], pairs[a, 1] = new[a], new_pairs[a, 0], new_pairs[a, 1]
            if adapts and not together:
                steps[a] *= math.exp(0.3 * (moves - 0.33))
            total += logs[a]
        for r in range(eta.size):
            if gain[arm[r]]:
                change += spare[0, r] - terms[0, r]
                terms[0, r], terms[1, r], terms[2, r] = spare[0, r], spare[1, r], spare[2, r]
        if together:
            logs[arms] += shift * all_move
            steps[arms] *= math.exp(0.3 * (all_move - 0.33)) if adapts else 1.0
        else:
            noise = math.sqrt(arms + precision) * random.normal(stream)
            logs[arms] = (total + precision * mean + noise) / (arms + precision)
    return change - 0.5 * precision * gap_of(spreads, latent) ** 2
