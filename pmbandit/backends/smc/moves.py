"""Metropolis-Hastings moves that learn their proposals from the particles."""

import math
from collections.abc import Callable
from itertools import product
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.cluster.vq import kmeans, vq

from pmbandit.backends.smc.loop import Move, collapsed
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.elementary import fill_normal
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.marginals import fit_knots, mapped
from pmbandit.numerics.random import new_streams

type OfParticles = Callable[[Floats], Floats]

_MOST_UNMOVED = 0.05
_POOL_STEPS, _LEAST_DISTINCT, _NU_OF_POOL = (1.7, 0.7, 1, 1.5, 2.5), 0.98, 10.0
_WIDEST_FOR_INDEPENDENCE, _NU_IF_NORMAL = 64, 10.0
_MOST_GRADIENTS, _MOST_MIXTURE_SWEEPS, _WATCHED = 1000, 40, 1000


class View(NamedTuple):
    """A density in some coordinates, and the maps from the particles' own and back."""

    log_density: OfParticles
    gradient: OfParticles
    enter: OfParticles = np.asarray
    leave: OfParticles = np.asarray
    nu_factor: float = 1.0
    """Multiplies the degrees of freedom of the independence proposal."""
    is_log_concave: bool = False
    """If so, its marginals are near enough to normal as they are."""


def _fitted(particles: Floats) -> tuple[Floats, Floats] | None:
    """The mean and the Cholesky factor of the covariance, if the particles span the space."""
    mean, cov = kernels.fit_gaussian(particles)
    try:
        return mean, np.asarray(np.linalg.cholesky(cov), dtype=np.float64)
    except np.linalg.LinAlgError:
        return None


def _degrees(size: int, factor: float = 1.0) -> float:
    """A proposal's degrees of freedom. An even number of them is the fastest to draw."""
    return 2.0 * math.floor(0.5 * factor * max(6.0, 0.75 * size) + 0.5)


class Independence:
    """Proposals from a Student-t fitted to the particles, which it moves in place.

    A Gaussian would be accepted more often, and lose the tail of a skewed posterior.
    """

    def __init__(self, particles: Floats, log_density: OfParticles, nu_factor: float = 1.0) -> None:
        self.particles, self.log_density = particles, log_density
        self.misfit = math.inf
        """How much the density's ratio to the proposal varies over the particles, in nats."""
        if (fitted := _fitted(particles)) is not None:
            nu = _degrees(len(particles), nu_factor)
            self.law = fitted[0], fitted[1] * math.sqrt(1 - 1 / nu), nu
            self.level = log_density(particles) - kernels.student_log_density(*self.law, particles)
            self.misfit = spread if (spread := float(self.level.std())) >= 0 else math.inf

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
            if waiting <= _MOST_UNMOVED:
                return True
            if (
                sweep >= patience
                or at_first * (waiting / at_first) ** (sweeps / sweep) > _MOST_UNMOVED
            ):
                break
        return False


def drawn_anew(particles: Floats, log_density: OfParticles, rng: Generator) -> Floats | None:
    """As many fresh particles, resampled from a pool of proposals that grows until few repeat.

    That is nearly rejection sampling. It takes half the work of sweeps, but suits only a density
    whose tails the Student-t is sure to cover. None if the largest pool is too small.
    """
    if (fitted := _fitted(particles)) is None:
        return None
    law = fitted[0], fitted[1] * math.sqrt(1 - 1 / _NU_OF_POOL), _NU_OF_POOL
    n, stream, pools, levels = particles.shape[1], new_streams(rng), [], np.empty(0)
    for step in _POOL_STEPS:
        proposals, log_proposal = kernels.student_draws(*law, round(step * n), stream)
        pools.append(proposals)
        levels = np.concatenate([levels, log_density(proposals) - log_proposal])
        weights, _, size = kernels.reweight(np.ones(len(levels)), levels, 1.0)
        # Weights that sum to less than 1 fill only the first places.
        chosen = kernels.systematic(weights * (n / len(levels)), stream)[:n]
        copies = np.bincount(chosen)
        if size and n >= _LEAST_DISTINCT * (copies @ copies):
            return (np.hstack(pools) if len(pools) > 1 else proposals).take(chosen, axis=1)
    return None


def _for_independence(view: View, few: Floats) -> tuple[float, View]:
    """The view, or if the Student-t fits that better, the same with normal marginals; its misfit.

    Such marginals take in a long or a lopsided tail, but would bend a narrow ridge.
    """
    entered = view.enter(few)
    level = view.log_density(entered)
    misfit = Independence(entered, lambda _: level, view.nu_factor).misfit
    if (fitted := fit_knots(entered)) is None:
        return misfit, view
    knots, scores = fitted

    def log_density(x: Floats) -> Floats:
        points, log_jacobian = mapped(x, scores, knots)
        return view.log_density(points) + log_jacobian

    normal, log_jacobian = mapped(entered, knots, scores)
    nu_factor = max(1.0, _NU_IF_NORMAL / _degrees(len(few)))
    other = Independence(normal, lambda _: level - log_jacobian, nu_factor).misfit
    if not other < misfit:
        return misfit, view
    return other, view._replace(
        log_density=log_density,
        enter=lambda x: mapped(view.enter(x), knots, scores)[0],
        leave=lambda x: view.leave(mapped(x, scores, knots)[0]),
        nu_factor=nu_factor,
    )


def _autocorrelation(particles: Floats) -> OfParticles:
    """Each coordinate's later correlation with these, in place or in size, outliers clipped."""
    some = np.sort(particles[:, :_WATCHED], axis=1)
    centre, spread = some[:, [some.shape[1] // 2]], some.std(axis=1, keepdims=True)

    def directions(moment: Floats) -> Floats:
        x = np.clip((moment[:, :_WATCHED] - centre) / spread, -2, 2)
        x = np.array([x, np.abs(x)])
        x -= x.mean(axis=2, keepdims=True)
        return np.asarray(x / (np.sqrt(np.vecdot(x, x))[..., None] + 1e-300))

    before = directions(particles)
    return lambda after: np.vecdot(before, directions(after)).max(axis=0)


def _has_mixed(correlations: Floats) -> bool:
    return bool(correlations.max() < 0.35 and correlations.mean() < 0.2)


def move_by_gradients(particles: Floats, view: View, rng: Generator) -> bool:
    """Hamiltonian moves, in place, until the particles have mixed; False if they do not.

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

    @np.errstate(all="ignore")
    def force_at(x: Floats) -> Floats:
        return stretch(view.gradient(x), back=True)

    level, force, stream = view.log_density(particles), force_at(particles), new_streams(rng)
    step, leapfrogs, spent, since_start = 1.2 * size**-0.25, 2, 0, _autocorrelation(particles)
    noise = np.empty(size * n + size * n % 2)
    while spent < _MOST_GRADIENTS:
        steps = step * np.exp(rng.uniform(-1.2, 0.3, n))
        fill_normal(stream, noise)
        momentum, proposals = noise[: size * n].reshape(size, n), particles.copy()
        energy = 0.5 * np.einsum("ij,ij->j", momentum, momentum)
        with np.errstate(all="ignore"):  # a diverging path ends in NaN, and is refused
            momentum += 0.5 * steps * force
            for left in reversed(range(leapfrogs)):
                proposals += stretch(steps * momentum)
                last_force = force_at(proposals)
                momentum += (steps if left else 0.5 * steps) * last_force
            reached = view.log_density(proposals)
            gained = reached + energy - 0.5 * np.einsum("ij,ij->j", momentum, momentum)
        taken = kernels.accept(particles, level, proposals, gained, stream)
        level, force = np.where(taken, reached, level), np.where(taken, last_force, force)
        spent += leapfrogs + 1
        rate = taken.mean()
        step *= math.exp(1.5 * (rate - 0.72))
        leapfrogs = min(math.ceil(2.2 / step), 64) if rate > 0.4 else 2
        correlations = since_start(particles)
        if _has_mixed(correlations):
            return True
    return bool(correlations.max() < 0.6)


def shows_modes(particles: Floats) -> bool:
    """Whether some coordinate's kurtosis less its squared skewness is too low for one mode.

    No unimodal law goes below 186/125 (Klaassen, Mokveld and van Es, 2000).
    """
    z = particles - particles.mean(axis=1, keepdims=True)
    z /= z.std(axis=1, keepdims=True) + 1e-300
    squares = z * z
    return bool(((squares**2).mean(axis=1) - (squares * z).mean(axis=1) ** 2 < 186 / 125).any())


def _mixture_step(
    particles: Floats, level: Floats, rows: slice, view: View, rng: Generator
) -> None:
    """Propose these rows, in place, from Student-t laws fitted to clusters of the particles."""
    block, n, stream = particles[rows], particles.shape[1], new_streams(rng)
    some = block.take(rng.permutation(n)[:1000], axis=1)
    scaled = some.T / (some.std(axis=1) + 1e-300)
    clusters = int(rng.integers(2, 3 + min(6, len(scaled) // (20 * len(block)))))
    labels = vq(scaled, kmeans(scaled, clusters, iter=1, thresh=1e-2, rng=rng)[0])[0]
    # The law of all particles together covers what lies between the clusters.
    groups = [some, *(some.compress(labels == k, axis=1) for k in np.unique(labels))]
    laws = [law for x in groups if x.shape[1] > 2 * len(block) and (law := _fitted(x))]
    if not laws:
        return
    nu, proposals = _degrees(len(block)), particles.copy()
    chosen = rng.integers(len(laws), size=n)
    for k, law in enumerate(laws):
        count = int(np.count_nonzero(chosen == k))
        proposals[rows, chosen == k] = kernels.student_draws(*law, nu, count, stream)[0]

    def log_proposal(x: Floats) -> Floats:
        parts = [
            kernels.student_log_density(mean, root, nu, x) - np.log(root.diagonal()).sum()
            for mean, root in laws
        ]
        return np.asarray(np.logaddexp.reduce(parts))

    reached = view.log_density(proposals)
    corrected = reached + log_proposal(block) - log_proposal(proposals[rows])
    taken = kernels.accept(particles, level, proposals, corrected, stream)
    level[taken] = reached[taken]


def move_between_modes(particles: Floats, view: View, rng: Generator) -> bool:
    """Mixture proposals, in place, until the particles have mixed; False if they do not.

    They are made for all coordinates together, which suits a few joint modes, and for each by
    itself, which suits the many combinations of separate ones.
    """
    if not particles[:, :_WATCHED].std(axis=1).all():
        return False
    level, since_start = view.log_density(particles), _autocorrelation(particles)
    for _ in range(_MOST_MIXTURE_SWEEPS):
        for rows in (slice(None), *(slice(j, j + 1) for j in range(len(particles)))):
            _mixture_step(particles, level, rows, view, rng)
        if _has_mixed(since_start(particles)):
            return True
    return False


def best_move(*views: View) -> Move:
    """The cheap independence move where it works, else the dearer ones; the best view first."""

    def move(particles: Floats, rng: Generator) -> Floats:
        ranked, moved = list(reversed(views)), np.zeros(particles.shape[1], dtype=bool)
        if len(particles) <= _WIDEST_FOR_INDEPENDENCE:
            ranked, turns = list(views), [(views[0], 12)]
            if not views[0].is_log_concave:
                few = np.ascontiguousarray(particles[:, :: max(1, len(moved) // 1000)])
                found = [(*_for_independence(view, few), view) for view in views]
                found.sort(key=itemgetter(0))
                best, ranked = [each[1] for each in found], [each[2] for each in found]
                # What one view leaves behind, the other often moves at once: change early.
                turns = [(best[0], 5), (best[1], 3)] if len(best) > 1 else []
                turns += [(view, 12) for view in best]
            for view, patience in turns:
                proposal = Independence(view.enter(particles), view.log_density, view.nu_factor)
                done = proposal.run(moved, 12, rng, patience)
                particles = view.leave(proposal.particles)
                if done:
                    return particles
        kinds = [move_by_gradients, move_between_modes]
        for kind, view in product(kinds[::-1] if shows_modes(particles) else kinds, ranked):
            done = kind(entered := view.enter(particles), view, rng)
            particles = view.leave(entered)
            if done:
                return particles
        raise collapsed("its particles do not mix")

    return move
