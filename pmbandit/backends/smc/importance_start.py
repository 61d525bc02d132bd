"""A short way to the posterior, when data are too many to temper in quickly.

Importance sampling reaches the posterior under the sites, and only their misfit is tempered in.
"""

import math

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import Move, Population, advance, resample_move
from pmbandit.backends.smc.targets import LinearTarget
from pmbandit.backends.smc.transport import Split, Transport
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream, fill_normal, new_streams
from pmbandit.numerics.threads import one_blas_thread

_NEWTON_STEPS, _PILOTS, _PILOT_SIZE = 20, 24, 1000
_LEAST_EFFECTIVE = 0.3  # the effective share below which tempering has to do all the work


def _propose(
    transport: Transport, mean: Floats, root: Floats, n: int, stream: Stream
) -> tuple[Floats, Floats, Floats]:
    """Standardised particles, and the log of their importance weights."""
    size = len(mean)
    nu = max(8.0, 1.5 * size)
    x, log_proposal = kernels.student_draws(mean, root, nu, n, stream)
    log_proposal += math.lgamma((nu + size) / 2) - math.lgamma(nu / 2)
    log_proposal -= size / 2 * math.log(nu * math.pi) + np.log(np.diag(root)).sum()
    own = np.zeros((len(transport.owners), n))
    if transport.loaded.any():
        fill_normal(stream, own)
        own[~transport.loaded] = 0
    log_proposal -= 0.5 * np.einsum("ij,ij->j", own, own)
    return x, own, transport.log_density(x, own) - log_proposal


def importance_start(
    target: LinearTarget, old: Statistics, new: Statistics, n: int, rng: Generator
) -> Population | None:
    """Fresh particles if the new data dwarf the old and the posterior is nearly Gaussian."""
    known = old.pulls.sum() + len(target.split.shared) + 40  # the prior is worth a few pulls too
    if not target.split.is_small or new.pulls.sum() < 10 * known:
        return None
    return _sample(target.split, new, n, target.move(new), rng)


@one_blas_thread()
def _sample(
    split: Split, statistics: Statistics, n: int, move: Move, rng: Generator
) -> Population | None:
    transport, stream = Transport(split, statistics).blended(0.0), new_streams(rng)
    groups, shared = transport.groups, len(split.shared)
    roots = np.sqrt(split.latent.scale_sds)
    mean = np.concatenate([0.8 * roots, np.zeros(shared)])
    root = np.diag(np.concatenate([0.35 * roots, np.ones(shared)]))
    particles, centre = np.zeros((transport.size + groups, 1)), np.zeros((len(transport.owners), 1))
    for _ in range(_NEWTON_STEPS):  # the centre of the standardised space is Newton's next point
        transport.fit(particles)
        particles = transport.restore(mean[:, None].copy(), centre.copy(), stream)
    for _ in range(_PILOTS):
        transport.fit(particles)
        x, own, gain = _propose(transport, mean, root, _PILOT_SIZE, stream)
        share, weights, _, size = kernels.temper(np.full(_PILOT_SIZE, 1 / _PILOT_SIZE), gain, 1.0)
        if size < 50:
            return None
        chosen = kernels.systematic(weights, stream)
        x = x.take(chosen, axis=1)
        mean[:groups], cov = kernels.fit_gaussian(x[:groups])
        root[:groups, :groups] = 1.1 * np.linalg.cholesky(cov)
        particles = transport.restore(x, own.take(chosen, axis=1), stream)
        if share == 1:
            break
    transport.fit(particles)
    x, own, gain = _propose(transport, mean, root, n, stream)
    weights, log_evidence, size = kernels.reweight(np.full(n, 1 / n), gain, 1.0)
    if size < _LEAST_EFFECTIVE * n:
        return None
    population = Population(transport.restore(x, own, stream), weights, log_evidence)
    try:
        population = advance(
            population, transport.misfit, lambda share: transport.blended(share).move, rng
        )
        return resample_move(population, move, rng)
    except SampleCollapsed:
        return None
