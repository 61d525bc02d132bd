"""Metropolis-Hastings moves that learn their proposals from the particles."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import Move, collapsed
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.random import fill_normal, new_streams

type OfParticles = Callable[[Floats], Floats]

_LEFT_BEHIND = 0.05
_WIDEST_FOR_INDEPENDENCE = 64
_MOST_GRADIENTS = 1000


class View(NamedTuple):
    """A density in some coordinates, and the maps from the particles' own and back."""

    log_density: OfParticles
    gradient: OfParticles
    enter: OfParticles = np.asarray
    leave: OfParticles = np.asarray
    lightness: float = 1.0
    """Multiplies the degrees of freedom of the independence proposal."""


def _fitted(particles: Floats) -> tuple[Floats, Floats] | None:
    """The mean and the Cholesky factor of the covariance, if the particles span the space."""
    mean, cov = kernels.fit_gaussian(particles)
    try:
        return mean, np.asarray(np.linalg.cholesky(cov), dtype=np.float64)
    except np.linalg.LinAlgError:
        return None


class Independence:
    """Proposals from a Student-t fitted to the particles, which it moves in place.

    A Gaussian would be accepted more often, and lose the tail of a skewed posterior.
    """

    def __init__(self, particles: Floats, log_density: OfParticles, lightness: float = 1.0) -> None:
        self.particles, self.log_density = particles, log_density
        self.misfit = math.inf
        """How much the density's ratio to the proposal varies over the particles, in nats."""
        if (fitted := _fitted(particles)) is not None:
            nu = lightness * max(6.0, 0.75 * len(particles))
            self.law = fitted[0], fitted[1] * math.sqrt(1 - 1 / nu), nu
            self.level = log_density(particles) - kernels.student_log_density(*self.law, particles)
            self.misfit = float(np.nan_to_num(self.level.std(), nan=math.inf))

    def run(self, moved: Mask, sweeps: int, rng: Generator, patience: float = math.inf) -> bool:
        """Sweep until nearly all particles are marked in ``moved``.

        False after ``patience`` sweeps, or once ``sweeps`` of them cannot be enough.
        """
        n, stream = len(moved), new_streams(rng)
        at_first = 1 - np.count_nonzero(moved) / n
        for sweep in range(1, sweeps + 1 if math.isfinite(self.misfit) else 0):
            proposals, log_proposal = kernels.student_draws(*self.law, n, stream)
            proposed = self.log_density(proposals) - log_proposal
            moved |= kernels.accept(self.particles, self.level, proposals, proposed, stream)
            waiting = 1 - np.count_nonzero(moved) / n
            if waiting <= _LEFT_BEHIND:
                return True
            if (
                sweep >= patience
                or at_first * (waiting / at_first) ** (sweeps / sweep) > _LEFT_BEHIND
            ):
                break
        return False


def _memory(before: Floats, after: Floats) -> Floats:
    """Each coordinate's correlation between two moments, in place or in size, outliers tamed."""
    centre, spread = np.median(before, axis=1, keepdims=True), before.std(axis=1, keepdims=True)
    x, y = (np.clip((rows - centre) / spread, -2, 2) for rows in (before, after))

    def correlation(x: Floats, y: Floats) -> Floats:
        covariance = (x * y).mean(axis=1) - x.mean(axis=1) * y.mean(axis=1)
        return np.asarray(covariance / (x.std(axis=1) * y.std(axis=1) + 1e-300))

    return np.maximum(correlation(x, y), correlation(np.abs(x), np.abs(y)))


def move_by_gradients(particles: Floats, view: View, rng: Generator) -> bool:
    """Hamiltonian moves, in place, until the particles forget where they were; False if in vain.

    Each particle takes its own random step size, so some get through a narrow place.
    """
    size, n = particles.shape
    fitted = _fitted(particles) if 20 * size <= n else None
    spread = particles.std(axis=1, keepdims=True)
    if not spread.all():
        return False

    def stretch(vectors: Floats, back: bool = False) -> Floats:
        if fitted is None:
            return spread * vectors
        return (fitted[1].T if back else fitted[1]) @ vectors

    start, level, stream = particles[:, :1000].copy(), view.log_density(particles), new_streams(rng)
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
                momentum += kick * stretch(view.gradient(proposals), back=True)
            reached = view.log_density(proposals)
            gained = reached + energy - 0.5 * np.einsum("ij,ij->j", momentum, momentum)
        taken = kernels.accept(particles, level, proposals, gained, stream)
        level[taken] = reached[taken]
        spent += leaps + 1
        rate = taken.mean()
        step *= math.exp(1.5 * (rate - 0.72))
        leaps = min(math.ceil(2.2 / step), 64) if rate > 0.4 else 2
        memory = _memory(start, particles[:, :1000])
        if memory.max() < 0.35 and memory.mean() < 0.2:
            return True
    return bool(memory.max() < 0.6)


def best_move(*views: View) -> Move:
    """The cheap independence move where it works, else gradients; the best view first."""

    def move(particles: Floats, rng: Generator) -> Floats:
        ranked, moved = list(reversed(views)), np.zeros(particles.shape[1], dtype=bool)
        if len(particles) <= _WIDEST_FOR_INDEPENDENCE:
            ranked, turns = list(views), [(views[0], 12)]
            if len(views) > 1:
                few = np.ascontiguousarray(particles[:, :: max(1, len(moved) // 1000)])
                ranked.sort(key=lambda view: Independence(view.enter(few), view.log_density).misfit)
                # What one view leaves behind, the other often moves at once: change early.
                turns = [(ranked[0], 5), (ranked[1], 3), *((view, 12) for view in ranked)]
            for view, patience in turns:
                proposal = Independence(view.enter(particles), view.log_density, view.lightness)
                done = proposal.run(moved, 12, rng, patience)
                particles = view.leave(proposal.particles)
                if done:
                    return particles
        for view in ranked:
            done = move_by_gradients(entered := view.enter(particles), view, rng)
            particles = view.leave(entered)
            if done:
                return particles
        raise collapsed("its particles do not mix under gradient moves")

    return move
