"""Reweight, resample, move: the one loop that takes particles from a density to the next."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.errors import SampleCollapsed
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import categorical, new_streams
from pmbandit.numerics.threads import one_blas_thread

type Move = Callable[[Floats, Generator], Floats]
"""Moves equally weighted particles, perhaps in place, and keeps their distribution."""

_MOST_STEPS = 2000


class Population(NamedTuple):
    """Particles as columns, their weights, and the log of the mass gathered so far."""

    particles: Floats
    weights: Floats
    log_evidence: float = 0.0

    @classmethod
    def even(cls, particles: Floats, log_evidence: float = 0.0) -> "Population":
        """Particles of equal weight."""
        n = particles.shape[1]
        return cls(np.ascontiguousarray(particles), np.full(n, 1 / n), log_evidence)


def collapsed(why: str) -> SampleCollapsed:
    """The error for a sample that cannot be trusted."""
    return SampleCollapsed(f"SMC cannot keep a sound sample: {why}; use backend='nuts'")


@one_blas_thread()
def resample_move(population: Population, move: Move, rng: Generator) -> Population:
    """Even out the weights, then spread the duplicates."""
    ancestors = kernels.systematic(population.weights, new_streams(rng))
    return Population.even(
        move(population.particles.take(ancestors, axis=1), rng), population.log_evidence
    )


def advance(
    population: Population,
    gain: Callable[[Floats], Floats],
    move_at: Callable[[float], Move],
    rng: Generator,
) -> Population:
    """Multiply the density by exp(gain), in as many tempered steps as it takes.

    ``move_at(share)`` keeps the density that has received that share of the gain.
    """
    left, done = 1.0, 0.0
    for _ in range(_MOST_STEPS):
        share, weights, log_mass, size = kernels.temper(
            population.weights, gain(population.particles), left
        )
        if size == 0:
            raise collapsed("the data are impossible at every particle")
        left -= share
        done = done + share if left > 1 - 1e-9 else 1 - left  # a tiny share is lost beside 1
        population = Population(population.particles, weights, population.log_evidence + log_mass)
        if left > 0 or size < kernels.LEAST_EFFECTIVE * len(weights):
            population = resample_move(population, move_at(done), rng)
        if left == 0:
            return population
    raise collapsed("the data lie too far from the prior")


def advance_plainly(population: Population, gain: Floats, rng: Generator) -> Population:
    """Reweight and resample multinomially, without any move."""
    weights, log_mass, size = kernels.reweight(population.weights, gain, 1.0)
    if size == 0:
        raise collapsed("the data are impossible at every particle")
    ancestors = categorical(new_streams(rng), weights, len(weights))
    return Population.even(
        population.particles.take(ancestors, axis=1), population.log_evidence + log_mass
    )
