"""A fit with few particles, and a bridge from where it ends to a full sample.

Tempering from the prior takes a dozen moves or more. The pilot makes them cheaply, and only
chooses a Student-t from which all particles are then tempered to the posterior in a move or two.
"""

import math
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.random import Generator
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.traversal import toposort
from scipy.linalg import cho_solve

from pmbandit.backends.smc.changes import Change
from pmbandit.backends.smc.loop import Move, Population, advance, resample_move
from pmbandit.backends.smc.moves import Independence, View, best_move
from pmbandit.history import Statistics
from pmbandit.models.prior import Prior
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.threads import one_blas_thread

PILOT_SIZE = 500


class Target(Protocol):
    """A model on its own density, or an independent block of its parameters."""

    model: ReadModel
    size: int
    """The coordinates of a particle."""

    def prior(self, n: int, rng: Generator) -> Floats:
        """``n`` particles from the prior, as columns."""

    def log_posterior(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log posterior density, but for a constant."""

    def views(self, statistics: Statistics) -> list[View]:
        """The posterior given these statistics, in each of the model's charts."""


class Fit(NamedTuple):
    """Particles that were tempered from the prior, and some of those of each step."""

    population: Population
    stages: list[Floats]

    @classmethod
    def of(cls, target: Target, whole: Change, n: int, rng: Generator) -> Self:
        """A fresh fit of ``n`` particles, along a change that starts from no data."""
        stages = []

        def gain(particles: Floats) -> Floats:
            stages.append(particles[:, :: max(1, n // PILOT_SIZE)])
            return whole.gain(particles)

        return cls(advance(Population.even(target.prior(n, rng)), gain, whole.move_at, rng), stages)


def _bridge(views: list[View], guide: Floats, n: int, rng: Generator) -> Population | None:
    """Temper from a Student-t fitted to ``guide``, in the view that it fits best.

    The evidence is the whole mass of the views' density.
    """
    fits = [(Independence(view.enter(guide), view.log_density), view) for view in views]
    proposal, view = min(fits, key=lambda pair: pair[0].misfit)
    if not math.isfinite(proposal.misfit):
        return None
    (mean, root, nu), size = proposal.law, len(guide)
    constant = math.lgamma((nu + size) / 2) - math.lgamma(nu / 2)
    constant -= size / 2 * math.log(nu * math.pi) + np.log(root.diagonal()).sum()

    def log_start(x: Floats) -> Floats:
        return np.asarray(kernels.student_log_density(mean, root, nu, x) + constant)

    def start_gradient(x: Floats) -> Floats:
        pull = cho_solve((root, True), away := mean[:, None] - x, check_finite=False)
        return np.asarray((nu + size) * pull / (nu + (pull * away).sum(axis=0)))

    def move_at(share: float) -> Move:
        if share == 1:  # The last move may use all views, so that it reaches into every tail.
            move = best_move(*views)
            return lambda x, rng: view.enter(move(view.leave(x), rng))
        return best_move(
            View(
                lambda x: (1 - share) * log_start(x) + share * view.log_density(x),
                lambda x: (1 - share) * start_gradient(x) + share * view.gradient(x),
            )
        )

    start = Population.even(kernels.student_draws(mean, root, nu, n, new_streams(rng))[0])
    end = advance(start, lambda x: view.log_density(x) - log_start(x), move_at, rng)
    if np.ptp(end.weights):
        end = resample_move(end, move_at(1.0), rng)
    return end._replace(particles=view.leave(end.particles))


def _is_custom(op: object) -> bool:
    is_foreign = type(op).__module__.partition(".")[0] not in ("pymc", "pytensor")
    return is_foreign or isinstance(op, CustomDistRV | CustomSymbolicDistRV)


def _is_normalised(prior: Prior) -> bool:
    """Whether the model's prior density is known to have the mass 1."""
    if prior.model.potentials or prior.model.observed_RVs:
        return False
    # A density that the user wrote may lack its constant.
    if any(_is_custom(node.op) for node in toposort(prior.variables)):
        return False
    values = prior.forward_draws(2000, np.random.default_rng(0))
    return bool(np.allclose(prior.constrain(prior.unconstrain(values)), values))


@one_blas_thread()
def bridged(
    target: Target, pilot: Fit, statistics: Statistics, n: int, rng: Generator
) -> Population | None:
    """``n`` particles from the posterior that a pilot has found, with its evidence."""
    particles, weights, _ = pilot.population
    guide = particles.take(kernels.systematic(weights, new_streams(rng)), axis=1)
    found = _bridge(target.views(statistics), guide, n, rng)
    model = target.model
    is_whole = target.size == model.prior.free.size
    if not found or (is_whole and model.once("normalised", lambda: _is_normalised(model.prior))):
        return found
    from_prior = np.ascontiguousarray(pilot.stages[0])
    prior = _bridge(target.views(model.no_data()), from_prior, n, rng)
    return prior and found._replace(log_evidence=found.log_evidence - prior.log_evidence)
