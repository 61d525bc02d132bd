"""Metropolis moves of the coefficients that belong to one row each, in a model without periods.

A Hamiltonian move is accepted for all arms or for none, so among thousands the arm whose site fits
worst holds up the others. These moves are accepted one by one.
"""

import math

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, Ints, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.walk import Factor
from pmbandit.numerics.walk_density import Given, Position, Posterior
from pmbandit.numerics.walk_rewards import fill_terms


@kernel
def own_entries(posterior: Posterior) -> Ints:
    """Each row's entry of the design whose coefficient can move with one entry of ε alone, or −1.

    No other row has that coefficient, and its row of L has nothing before the diagonal.
    """
    starts, columns, _, offset, _, _, envelope, p, _ = posterior.design
    found, uses = np.full(offset.size, -1), np.zeros(p, np.int64)
    uses[posterior.spreads.anchor] = 1  # The spreads' prior uses it too.
    for j in columns:
        uses[j] += 1
    for r in range(0 if posterior.log_normals.size else offset.size):
        for k in range(starts[r], starts[r + 1]):
            if uses[columns[k]] == 1 and envelope[columns[k] + 1] == envelope[columns[k]] + 1:
                found[r] = k
    return found


@kernel
def move(
    posterior: Posterior,
    entries: Ints,
    factor: Factor,
    given: Given,
    at: Position,
    spare: Position,
    stream: Stream,
) -> float:
    """Move the coefficients of these entries and keep ``at`` whole. Returns the density's gain."""
    design, gained = posterior.design, 0.0
    steps: Floats = np.zeros(entries.size)
    for r, k in enumerate(entries):
        spare.eta[r] = at.eta[r]
        if k >= 0:  # The right size depends on the arm's spread, so it is drawn from a wide range.
            steps[r] = math.exp(2.5 * random.uniform(stream) - 1.0) * random.normal(stream)
            sd = factor.root[design.envelope[design.columns[k]]]
            spare.eta[r] += design.values[k] * sd * steps[r]
    fill_terms(posterior.rewards, given.pairs, spare.eta, spare.terms)
    for r, k in enumerate(entries):
        if k < 0:
            continue
        j = design.columns[k]
        change = factor.root[design.envelope[j]] * steps[r]
        gain = spare.terms[0, r] - at.terms[0, r]
        gain -= given.numbers[j] * change * (at.latent[j] + 0.5 * change)
        if -random.exponential(stream) < gain < math.inf:
            at.standard[j] += steps[r]
            at.latent[j] += change
            at.eta[r] = spare.eta[r]
            for i in range(3):
                at.terms[i, r] = spare.terms[i, r]
            gained += gain
    return gained
