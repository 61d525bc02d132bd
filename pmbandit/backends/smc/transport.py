"""Coordinates in which a multilevel posterior is nearly Gaussian; see ``numerics.multilevel``."""

import copy
import math
from typing import Self

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import collapsed
from pmbandit.backends.smc.moves import Independence
from pmbandit.history import Statistics
from pmbandit.models.predictor import LinearPredictor, sparse_rows
from pmbandit.numerics import linear, multilevel
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import Stream, new_streams, standard_normal
from pmbandit.numerics.threads import parallel_map

_MOST_SCALES, _MOST_SHARED = 12, 120
_PIECE, _WORTH_THREADS = 1280, 4_000_000  # particles; particles times design entries


class Split:
    """A design's coefficients, split into those that are one arm's own and the shared rest."""

    def __init__(self, latent: LinearPredictor) -> None:
        self.latent, self.own_group = latent, -1
        own: Ints = np.empty(0, np.int64)
        for group in range(len(latent.scale_sds)):
            columns = np.flatnonzero(latent.group == group)
            used = latent.design[:, columns].astype(bool)
            if len(columns) > len(own) and (used.sum(0) == 1).all() and used.sum(1).max() == 1:
                self.own_group, own = group, columns
        self.shared = np.setdiff1d(np.arange(len(latent.group)), own)
        self.design = latent.design[:, self.shared]
        entries = latent.design[:, own].tocoo()
        self.load, self.own = np.zeros(len(latent.offset)), np.zeros(len(latent.offset), np.int64)
        self.load[entries.row], self.own[entries.row] = entries.data, own[entries.col]
        self.is_small = len(latent.scale_sds) <= _MOST_SCALES and len(self.shared) <= _MOST_SHARED
        """Whether a Cholesky factor per particle is affordable."""


class Transport:
    """The change of variables for some data.

    A standardised particle is a column of ``x``, which holds the square roots of the scales (on
    which their posterior is nearest to a Gaussian) and then the shared ε, and a column of ``own``,
    which holds the ε of each played arm.

    ``share`` of the log likelihood is the data's, and the rest is the sites'.
    """

    def __init__(self, split: Split, statistics: Statistics) -> None:
        self.split, self.latent = split, split.latent
        self.groups, self.size = len(self.latent.scale_sds), len(self.latent.group)
        self.played = played = np.flatnonzero(statistics.pulls)
        self.counts = statistics.total[played], statistics.failures[played]
        self.rows = sparse_rows(split.design[played], self.latent.offset[played])
        self.share = 1.0
        self.owners = played if split.load[played].any() else played[:0]
        """The arms that have a row of ``own``. Without own coefficients it would be all zeros."""
        self.loaded = split.load[self.owners] != 0
        self.unplayed = split.own[(statistics.pulls == 0) & (split.load != 0)]

    def fit(self, particles: Floats) -> None:
        """Fit each arm's site to where these particles lie."""
        some = np.ascontiguousarray(particles[:, :: max(1, particles.shape[1] // 500)])
        eta = linear.predict(self.latent.rows, some)[self.played]
        self.fitted = multilevel.fit_sites(self.latent.link, eta, *self.counts)

    @property
    def sites(self) -> multilevel.Sites:
        """What the kernels take of the data."""
        share, (successes, failures) = self.share, self.counts
        load = self.split.load[self.played]
        return multilevel.Sites(
            share * successes, share * failures, *self.fitted, load, 1.0 - share
        )

    def blended(self, share: float) -> Self:
        """A copy with another ``share``."""
        other = copy.copy(self)
        other.share = share
        return other

    def _scales(self, x: Floats) -> Floats:
        return np.vstack([x[: self.groups] ** 2, np.ones(x.shape[1])])

    def run(self, x: Floats, own: Floats, job: multilevel.Job) -> Floats:
        split, n = self.split, x.shape[1]
        model = self.rows, self.latent.link, self.sites, self.latent.group[split.shared]
        arrays = self._scales(x), x[self.groups :], own
        level = np.empty(n)
        step = _PIECE if n * 8 * len(self.rows[2]) >= _WORTH_THREADS else n
        parallel_map(
            lambda first: multilevel.transport(
                *model, split.own_group, *arrays, job, first, level[: first + step]
            ),
            range(0, n, step),
        )
        return level

    def log_density(self, x: Floats, own: Floats) -> Floats:
        """The prior times the likelihood, but for a factor (2π)^(-1/2) per entry of ``own``."""
        roots, sds = x[: self.groups], self.latent.scale_sds[:, None]
        with np.errstate(all="ignore"):  # a root below 0 gives NaN, and is refused
            priors = np.log(roots * math.sqrt(8 / math.pi) / sds) - 0.5 * (roots * roots / sds) ** 2
        constant = 0.5 * len(self.split.shared) * math.log(2 * math.pi)
        return np.asarray(self.run(x, own, multilevel.EVALUATE) + priors.sum(axis=0) - constant)

    def _parts(self, particles: Floats) -> tuple[Floats, Floats]:
        x = np.vstack([np.sqrt(particles[self.size :]), particles[self.split.shared]])
        return x, particles[self.split.own[self.owners]]

    def misfit(self, particles: Floats) -> Floats:
        """The log likelihood less the sites."""
        ends = (self.blended(share) for share in (1.0, 0.0))
        true, sites = (end.run(*self._parts(particles), multilevel.STANDARDISE) for end in ends)
        return true - sites

    def move(self, particles: Floats, rng: Generator) -> Floats:
        """Move the arms' own coefficients one by one, then all else at once."""
        stream, (x, own) = new_streams(rng), self._parts(particles)
        own_sd, model = self._scales(x)[self.split.own_group], (self.rows, self.latent.link)
        multilevel.move_own(*model, self.sites, own_sd, x[self.groups :], own, stream)
        self.run(x, own, multilevel.STANDARDISE)
        proposal = Independence(x, lambda x: self.log_density(x, own))
        if not proposal.run(np.zeros(x.shape[1], dtype=bool), 60, rng):
            raise collapsed("its proposals for the scales are refused too often")
        return self.restore(x, own, stream)

    def restore(self, x: Floats, own: Floats, stream: Stream) -> Floats:
        """The particles of ``x`` and ``own``, which are used up. Unplayed arms are drawn anew."""
        self.run(x, own, multilevel.RESTORE)
        split, scales = self.split, self._scales(x)
        particles = np.empty((self.size + self.groups, x.shape[1]))
        particles[self.size :], particles[split.shared] = scales[:-1], x[self.groups :]
        particles[split.own[self.owners][self.loaded]] = own[self.loaded]
        fresh = standard_normal(stream, len(self.unplayed), x.shape[1])
        particles[self.unplayed] = fresh * scales[split.own_group]
        return particles
