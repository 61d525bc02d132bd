"""The target for Gaussian coefficients with learned scales; see ``numerics.multilevel``."""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import Move, collapsed
from pmbandit.backends.smc.moves import Independence
from pmbandit.backends.smc.targets import LinearTarget
from pmbandit.history import Statistics
from pmbandit.models.latent import Latent, sparse_rows
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import linear, multilevel
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import fill_normal, new_streams

_MOST_SCALES, _MOST_SHARED = 12, 120


def _own_columns(latent: Latent) -> tuple[int, Ints]:
    """The largest group with at most one arm per coefficient and one coefficient per arm."""
    best: tuple[int, Ints] = -1, np.empty(0, np.int64)
    for group in range(len(latent.scale_sds)):
        columns = np.flatnonzero(latent.group == group)
        used = latent.design[:, columns].astype(bool)
        if len(columns) > len(best[1]) and (used.sum(axis=0) == 1).all() and used.sum(1).max() == 1:
            best = group, columns
    return best


def is_multilevel(model: ReadModel) -> bool:
    """Whether the model has learned scales, and few enough shared coefficients for this target."""
    latent = model.latent
    if latent is None or not 0 < len(latent.scale_sds) <= _MOST_SCALES:
        return False
    return len(latent.group) - len(_own_columns(latent)[1]) <= _MOST_SHARED


class MultilevelTarget(LinearTarget):
    """Particles are the points: coefficients, then scales."""

    def __init__(self, latent: Latent) -> None:
        super().__init__(latent)
        self.size = len(latent.group)
        self.own_group, own = _own_columns(latent)
        self.shared = np.setdiff1d(np.arange(self.size), own)
        self.design = latent.design[:, self.shared]
        entries = latent.design[:, own].tocoo()
        self.load, self.own = np.zeros(len(latent.offset)), np.zeros(len(latent.offset), np.int64)
        self.load[entries.row], self.own[entries.row] = entries.data, own[entries.col]

    def prior(self, n: int, rng: Generator) -> Floats:
        sds = self.latent.scale_sds
        scales = np.vstack([sds[:, None] * np.abs(rng.normal(size=(len(sds), n))), np.ones(n)])
        return np.vstack([super().prior(n, rng) * scales[self.latent.group], scales[:-1]])

    def move(self, statistics: Statistics) -> Move:
        return lambda particles, rng: self._move(particles, statistics, rng)

    def _move(self, particles: Floats, statistics: Statistics, rng: Generator) -> Floats:
        latent, n, groups = self.latent, particles.shape[1], len(self.latent.scale_sds)
        played = np.flatnonzero(statistics.pulls)
        counts = statistics.total[played], statistics.failures[played]
        eta = linear.predict(latent.rows, np.ascontiguousarray(particles[:, :: max(1, n // 500)]))
        sites = *counts, *multilevel.fit_sites(latent.link, eta[played], *counts), self.load[played]
        model = sparse_rows(self.design[played], latent.offset[played]), latent.link, sites
        own, stream = particles[self.own[played]], new_streams(rng)
        # On the square root of a scale, the posterior is nearest to a Gaussian.
        x = np.vstack([np.sqrt(particles[self.size :]), particles[self.shared]])
        scales = np.ones((groups + 1, n))

        def transport(x: Floats, job: int = multilevel.EVALUATE) -> Floats:
            np.square(x[:groups], out=scales[:groups])
            level = multilevel.transport(
                *model, latent.group[self.shared], self.own_group, scales, x[groups:], own, job
            )
            with np.errstate(all="ignore"):  # a root below 0 gives NaN, and is refused
                priors = (
                    np.log(x[:groups]) - 0.5 * (scales[:groups] / latent.scale_sds[:, None]) ** 2
                )
            return np.asarray(level + priors.sum(axis=0))

        scales[:groups] = particles[self.size :]
        multilevel.move_own(*model, scales[self.own_group], x[groups:], own, stream)
        transport(x, multilevel.STRAIGHTEN)
        if not Independence(x, transport).run(np.zeros(n, dtype=bool), 60, rng):
            raise collapsed("its proposals for the scales are refused too often")
        transport(x, multilevel.RESTORE)

        particles[self.size :], particles[self.shared] = scales[:groups], x[groups:]
        loaded = self.load[played] != 0
        particles[self.own[played][loaded]] = own[loaded]
        unplayed = self.own[(statistics.pulls == 0) & (self.load != 0)]
        fresh = np.empty((len(unplayed), n))
        fill_normal(stream, fresh)
        particles[unplayed] = fresh * scales[self.own_group]
        return particles
