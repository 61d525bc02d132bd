"""Starts, tunes and checks the chains of ``numerics.sparse_chain``."""

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.smc.targets import standard_prior
from pmbandit.backends.sparse.structure import Structure
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.predictor import LinearPredictor
from pmbandit.numerics import sparse_chain
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import binomial_rows
from pmbandit.numerics.random import Stream, new_streams, standard_normal
from pmbandit.numerics.sparse_chain import Position
from pmbandit.numerics.threads import one_blas_thread, parallel_map

_NEWTON_STEPS = 60
_WINDOWS = (8, 0.6, False), (20, 0.6, True), (60, 0.3, True), (12, 0.1, False)
"""The arguments of ``_Chain.tune``, in turn."""
_FEWEST_DRAWS, _FEWEST_SWEEPS = 1000, 2000  # in all chains; the second is for learned scales
_LEAST_EFFECTIVE, _MOST_THINNING = 100, 32
_WATCHED, _AT_ONCE = 24, 25


class _Chain:
    """One chain, with sites and steps of its own."""

    def __init__(self, structure: Structure, stream: Stream) -> None:
        self.structure, self.problem, self.stream = structure, structure.problem, stream
        problem, self.sweeps = structure.problem, 0
        groups, size, entries = (
            len(problem.scale_sds),
            len(problem.group),
            len(problem.pattern.rows),
        )
        sizes = groups + 1, size, size, size, entries, size, 1, len(problem.successes)
        self.now, self.new = (Position(*map(np.zeros, sizes)) for _ in range(2))
        # Chains that start apart can show that they have not mixed.
        spread = np.exp(0.4 * standard_normal(stream, groups))
        self.now.scales[:] = np.r_[0.7 * spread * problem.scale_sds, 1.0]
        self.steps = np.r_[0.2 * np.sqrt(problem.scale_sds), 1.0]

    def _place(self, keeps_z: bool) -> float:
        sparse_chain.place(self.problem, *self.gaussian, self.now, keeps_z)
        return float(self.now.levels.sum() - 0.5 * self.now.z @ self.now.z)

    def _terms(self) -> Floats:
        """Rows of each arm's η, and of its log likelihood's slope and curvature there."""
        problem, now = self.problem, self.now
        eta = problem.rows[3] + self.structure.design @ (now.sds * now.z)
        terms = binomial_rows(problem.link, eta, problem.successes, problem.failures)
        terms[0] = eta
        return terms

    def _fit_sites(self, terms: Floats) -> float:
        eta, slope, curvature = terms
        self.gaussian = self.structure.gaussian(curvature, slope + curvature * eta)
        return self._place(keeps_z=True)

    def start(self) -> None:
        """Draw a position around the mode, which Newton's method finds."""
        now = self.now
        for _ in range(_NEWTON_STEPS):
            before, level = now.z.copy(), self._fit_sites(self._terms())
            now.residuals[:] = 0.0
            reached = self._place(keeps_z=False)
            for _ in range(40):
                if reached >= level:
                    break
                now.z[:] = 0.5 * (before + now.z)
                reached = self._place(keeps_z=True)
            if reached < level + 0.01:
                break
        now.residuals[:] = standard_normal(self.stream, len(now.z))
        self._place(keeps_z=False)

    def sweep(self, tuning: float = 0.0) -> Floats:
        """Returns the coefficients. Once it is tuned, the scales take turns."""
        groups, self.sweeps = len(self.problem.scale_sds), self.sweeps + 1
        count = groups if tuning or groups < 3 else (groups + 1) // 2
        scales = (np.arange(count, dtype=np.int64) + count * self.sweeps) % max(groups, 1)
        problem, (gram, shift) = self.problem, self.gaussian
        sparse_chain.sweep(
            problem, gram, shift, self.now, self.new, self.steps, scales, tuning, self.stream
        )
        return self.now.sds * self.now.z

    def tune(self, sweeps: int, tuning: float, refits: bool) -> None:
        """Adapt the steps, and then fit the sites to the mean slope and curvature on the way."""
        terms = np.zeros((3, len(self.problem.successes)))
        for _ in range(sweeps):
            self.sweep(tuning)
            terms += self._terms() / sweeps if refits else 0.0
        if refits:
            self._fit_sites(terms)

    def fill(self, latent: LinearPredictor, out: Floats, thinning: int) -> None:
        """Fill columns with points. Coefficients that no played arm has come from their prior."""
        size, known = len(latent.group), self.structure.coefficients
        is_free = np.ones(size, bool)
        is_free[known] = False
        free, points = np.flatnonzero(is_free), np.empty(out.shape[::-1])
        for point in points:
            for _ in range(thinning):
                point[known] = self.sweep()
            point[size:] = self.now.scales[:-1]
            sds = self.now.scales[latent.group[free]]
            point[free] = sds * standard_normal(self.stream, len(free))
        out[:] = points.T


def _effective_size(structure: Structure, points: Floats) -> float:
    """The least among the scales, the coefficients with most arms, and some others."""
    known, groups = structure.coefficients, len(structure.problem.scale_sds)
    others = known[:: max(1, len(known) // _WATCHED)]
    watched = points[np.r_[known[-_WATCHED:], others, len(points) - groups : len(points)]]
    from arviz_stats.base import array_stats  # It takes a second, which other backends save.

    with np.errstate(all="ignore"):
        sizes = array_stats.ess(watched, method="bulk", chain_axis=1, draw_axis=2)
    return float(np.nan_to_num(sizes).min())


@one_blas_thread()
def sample(
    latent: LinearPredictor, statistics: Statistics, draws: int, chains: int, rng: Generator
) -> tuple[Floats, float]:
    """Points of shape (size, chains, draws), and their effective size.

    Chains that mix too slowly are tuned again and thinned.
    """
    size = len(latent.group) + len(latent.scale_sds)
    if (structure := Structure.of(latent, statistics)) is None:
        out = np.empty((size, chains * draws))
        for part in np.array_split(out, 1 + out.size // 2**22, axis=1):
            part[:] = standard_prior(latent.group, latent.scale_sds, part.shape[1], rng)
        return out.reshape(size, chains, draws), chains * draws
    length = max(draws, _FEWEST_DRAWS // chains, 100)
    checks.fits("the fewest draws times the parameters", chains * length * size, "use fewer arms")
    thinning = math.ceil(_FEWEST_SWEEPS / (chains * length)) if len(latent.scale_sds) else 1
    out, every = (
        np.empty((size, chains, length)),
        [_Chain(structure, new_streams(rng)) for _ in range(chains)],
    )
    parallel_map(_Chain.start, every)

    def fill(columns: slice, at: int) -> None:
        every[at].fill(latent, out[:, at, columns], thinning)

    while True:
        for sweeps, tuning, refits in _WINDOWS:
            parallel_map(partial(_Chain.tune, sweeps=sweeps, tuning=tuning, refits=refits), every)
        for first in range(0, length, _AT_ONCE):  # Ctrl-C is noticed between these.
            parallel_map(partial(fill, slice(first, first + _AT_ONCE)), range(chains))
        if (effective := _effective_size(structure, out)) >= _LEAST_EFFECTIVE:
            return out[:, :, :draws], effective * draws / length
        if thinning >= _MOST_THINNING:
            raise SampleCollapsed("the chains of sparse do not mix; use backend='nuts'")
        wanted = math.ceil(1.5 * _LEAST_EFFECTIVE / max(effective, 1))
        thinning = min(thinning * min(wanted, 4), _MOST_THINNING)
