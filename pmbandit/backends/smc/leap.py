"""A short way to the posterior, when data are too many to temper in quickly.

Importance sampling reaches the posterior under the sites, and only their misfit is tempered in.
"""

import math

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import Cloud, Move, advance, resample_move
from pmbandit.backends.smc.transport import Split, Transport
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream, fill_normal, new_streams
from pmbandit.numerics.threads import one_blas_thread

_NEWTON_STEPS, _PILOTS, _PILOT_SIZE = 20, 24, 1000
_SOUND = 0.3  # the effective share below which tempering has to do all the work


def _propose(
    transport: Transport, mean: Floats, root: Floats, n: int, stream: Stream
) -> tuple[Floats, Floats, Floats]:
    """Straightened particles, and the log of their importance weights."""
    size = len(mean)
    nu = max(8.0, 1.5 * size)
    x, log_proposal = kernels.student_draws(mean, root, nu, n, stream)
    log_proposal += math.lgamma((nu + size) / 2) - math.lgamma(nu / 2)
    log_proposal -= size / 2 * math.log(nu * math.pi) + np.log(np.diag(root)).sum()
    own = np.zeros((len(transport.played), n))
    if transport.loaded.any():
        fill_normal(stream, own)
        own[~transport.loaded] = 0
    log_proposal -= 0.5 * np.einsum("ij,ij->j", own, own)
    return x, own, transport.log_density(x, own) - log_proposal


@one_blas_thread()
def leap(split: Split, statistics: Statistics, n: int, move: Move, rng: Generator) -> Cloud | None:
    """Moved particles with their evidence, or None if the posterior is too far from Gaussian."""
    transport, stream = Transport(split, statistics).blended(0.0), new_streams(rng)
    groups, shared = transport.groups, len(split.shared)
    roots = np.sqrt(split.latent.scale_sds)
    mean = np.concatenate([0.8 * roots, np.zeros(shared)])
    root = np.diag(np.concatenate([0.35 * roots, np.ones(shared)]))
    particles = np.zeros((transport.size + groups, 1))
    for _ in range(_NEWTON_STEPS):  # the centre of the straightened space is Newton's next point
        transport.fit(particles)
        particles = transport.restore(
            mean[:, None].copy(), np.zeros((len(transport.played), 1)), stream
        )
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
    if size < _SOUND * n:
        return None
    cloud = Cloud(transport.restore(x, own, stream), weights, log_evidence)
    try:
        cloud = advance(cloud, transport.misfit, lambda share: transport.blended(share).move, rng)
        return resample_move(cloud, move, rng)
    except SampleCollapsed:
        return None
