"""Metropolis-Hastings moves that learn their proposals from the particles."""

import math
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import Move, collapsed
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import fill_normal, new_streams

type OfParticles = Callable[[Floats], Floats]

_NEARLY_ALL = 0.95
_WIDEST_FOR_INDEPENDENCE = 64
_MOST_GRADIENTS = 1500


def _fitted(particles: Floats) -> tuple[Floats, Floats] | None:
    """The mean and the Cholesky factor of the covariance, if the particles span the space."""
    mean, cov = kernels.fit_gaussian(particles)
    try:
        return mean, np.asarray(np.linalg.cholesky(cov), dtype=np.float64)
    except np.linalg.LinAlgError:
        return None


def move_independently(
    particles: Floats, log_density: OfParticles, rng: Generator, sweeps: int
) -> bool:
    """Propose from a fitted Student-t until nearly every particle has moved; False if in vain.

    A Gaussian proposal would be accepted more often, and lose the tail of a skewed posterior.
    """
    if (fitted := _fitted(particles)) is None:
        return False
    size, n = particles.shape
    nu = max(6.0, 0.75 * size)
    mean, root, stream = fitted[0], fitted[1] * math.sqrt(1 - 1 / nu), new_streams(rng)
    level = log_density(particles) - kernels.student_log_density(mean, root, nu, particles)
    moved = np.zeros(n, dtype=bool)
    for sweep in range(1, sweeps + 1):
        proposals, log_proposal = kernels.student_draws(mean, root, nu, n, stream)
        moved |= kernels.accept(
            particles, level, proposals, log_density(proposals) - log_proposal, stream
        )
        waiting = 1 - np.count_nonzero(moved) / n
        if waiting <= 1 - _NEARLY_ALL:
            return True
        if waiting ** (sweeps / sweep) > 1 - _NEARLY_ALL:  # even at this pace it would not do
            break
    return False


def _correlations(before: Floats, after: Floats) -> Floats:
    x, y = (rows - rows.mean(axis=1, keepdims=True) for rows in (before, after))
    return np.asarray((x * y).mean(axis=1) / (x.std(axis=1) * y.std(axis=1) + 1e-300))


def move_by_gradients(
    particles: Floats, log_density: OfParticles, gradient: OfParticles, rng: Generator
) -> None:
    """Hamiltonian moves, until the particles have forgotten where they were.

    Each particle takes its own random step size, so some get through a funnel's neck.
    """
    size, n = particles.shape
    fitted = _fitted(particles) if 20 * size <= n else None
    spread = particles.std(axis=1, keepdims=True)
    if not spread.all():
        raise collapsed("its particles have become copies of one")

    def stretch(vectors: Floats, back: bool = False) -> Floats:
        if fitted is None:
            return spread * vectors
        return (fitted[1].T if back else fitted[1]) @ vectors

    start, level, stream = particles.copy(), log_density(particles), new_streams(rng)
    step, leaps, spent, momentum = 1.2 * size**-0.25, 2, 0, np.empty((size, n))
    while spent < _MOST_GRADIENTS:
        steps = step * np.exp(rng.uniform(-1.2, 0.3, n))
        fill_normal(stream, momentum)
        energy = 0.5 * np.einsum("ij,ij->j", momentum, momentum)
        proposals = particles.copy()
        with np.errstate(all="ignore"):  # a diverging path ends in NaN, and is refused
            for leap in range(leaps + 1):
                if leap:
                    proposals += stretch(steps * momentum)
                kick = steps if 0 < leap < leaps else 0.5 * steps
                momentum += kick * stretch(gradient(proposals), back=True)
            reached = log_density(proposals)
            gained = reached + energy - 0.5 * np.einsum("ij,ij->j", momentum, momentum)
        taken = kernels.accept(particles, level, proposals, gained, stream)
        level[taken] = reached[taken]
        spent += leaps + 1
        rate = taken.mean()
        step *= math.exp(1.5 * (rate - 0.72))
        leaps = min(math.ceil(2.2 / step), 64) if rate > 0.4 else 2
        memory = np.maximum(_correlations(start, particles), _correlations(start**2, particles**2))
        if memory.max() < 0.35 and memory.mean() < 0.2:
            return
    if memory.max() > 0.6:
        raise collapsed("its particles do not mix under gradient moves")


def best_move(log_density: OfParticles, gradient: OfParticles) -> Move:
    """The cheap independence move where it works, and gradients where it does not."""

    def move(particles: Floats, rng: Generator) -> Floats:
        is_narrow = len(particles) <= _WIDEST_FOR_INDEPENDENCE
        if not (is_narrow and move_independently(particles, log_density, rng, sweeps=12)):
            move_by_gradients(particles, log_density, gradient, rng)
        return particles

    return move
