"""Tunes and runs one chain of ``numerics.walk_chain``, and turns its draws into points."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from pmbandit.backends.drift.cells import by_cell, totals_and_rest
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.drift import DriftPredictor
from pmbandit.numerics import walk, walk_chain
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.random import new_streams, standard_normal
from pmbandit.numerics.terms import IDENTITY
from pmbandit.numerics.walk_chain import Trace, Tuning
from pmbandit.numerics.walk_density import FIXED, FLAT, Posterior, sites_around

_BATCH, _SLOWEST = 20, 12
"""A chain is run again if the means of such batches show so many draws to be worth one."""
_WORK_AT_ONCE = 20_000_000  # draws times rows in one call of a kernel, which Ctrl-C cannot end


class Fit(NamedTuple):
    """Draws, and about how many independent ones they are worth for the slowest coefficient."""

    points: Floats
    effective_size: float


class Chain:
    """A chain on some data. It covers the periods up to the last that has any."""

    def __init__(self, drift: DriftPredictor, statistics: Statistics, rng: Generator) -> None:
        self._drift, static = drift, drift.static
        self._stream, self._for_unseen = new_streams(rng, 2)[:, None]
        seen, self._cells, first_row = by_cell(drift, statistics)
        assert seen.rows is not None
        starts, columns, values, offset = static.rows_of(seen.rows.arms, seen.rows.inputs)
        period, sigma = self._cells // drift.arms, drift.sigma
        sizes = drift.coefficients, int(period.max(initial=0)) + 1
        rows = starts, columns, values / sigma, offset / sigma
        total, rest = totals_and_rest(drift.link, seen)
        group, scale_sds, unit = static.group, static.scale_sds, np.empty(0)
        if drift.link == IDENTITY:
            group, scale_sds = np.where(static.is_flat, FLAT, FIXED), np.empty(0)
        if (noise := static.noise) is not None:
            free = rest.sum() - static.is_flat.sum()
            unit = np.r_[noise.shape + free / 2, noise.rate + seen.squares.sum() / 2]
        design = walk.Design(*rows, first_row, period, *sizes)
        self._posterior = Posterior(
            design, drift.link, total / sigma, rest, group, scale_sds, drift.log_normals, unit
        )
        self.rows, self._origin = len(total), np.zeros(drift.coefficients)
        if static.is_flat.any():
            self._move_origin()
        self._start()

    def _move_origin(self) -> None:
        """Count flat coefficients from a first fit, lest rewards far from 0 lose their digits."""
        posterior = self._posterior
        design, is_flat = posterior.design, posterior.group == FLAT
        factor, eta = walk.new_factor(design), np.empty(len(design.offset))
        sites = sites_around(posterior, posterior.total / posterior.rest)
        walk.factorise(design, sites, np.where(is_flat, 0, 1e30), 1e-15, 1e-15, factor)
        walk.expand(design, sites, factor, factor.pull, eta)
        self._origin = np.where(is_flat, factor.pull[: len(is_flat)], 0.0)
        total = posterior.total - posterior.rest * (eta - design.offset)
        self._posterior = posterior._replace(total=total)

    def _start(self) -> None:
        """Alternate Newton's steps for the sites with sweeps over the scales."""
        posterior = self._posterior
        total, rest, design = posterior.total, posterior.rest, posterior.design
        psi = np.r_[np.sqrt(0.6 * posterior.scale_sds), posterior.log_normals[:, 0]]
        widths = np.r_[psi[:-2], 2.0, 2.0]
        if posterior.link in (PROBIT, LOGIT):
            link = special.ndtri if posterior.link == PROBIT else special.logit
            centre = link((total + 0.5) / (total + rest + 1))
        else:
            centre = total / rest
        if posterior.unit.size:
            squares = posterior.unit[1] + rest @ (centre - design.offset) ** 2 / 2
            log_unit = 0.5 * np.log(squares / posterior.unit[0])
            psi, widths = np.r_[0, psi] + log_unit, np.r_[1, widths]
        self._sites = sites_around(posterior, centre)
        for sweeps in (False, False, True, False, True, False, True, True, True, True):
            moving = widths if sweeps else widths[:0]
            eta = walk_chain.slice_sweep(posterior, self._sites, psi, moving, self._stream)
            if posterior.link != IDENTITY:
                centre = centre + np.clip(eta - centre, -1, 1)
                self._sites = sites_around(posterior, centre)
        p, periods, rows = design.coefficients, design.periods, len(total)
        # With hundreds of arms a factorisation costs many moves of all else.
        every = int(np.clip(p * p * (periods + p / 3) / (600 * rows + 40 * p * p + 1e5), 1, 8))
        self._tuning = Tuning(psi, np.diag(widths / 3), 1.0, every, 1, True)
        self._z = np.zeros(len(psi))
        self._standard = standard_normal(self._stream, p + periods + len(self._cells))

    def _run(self, n: int, columns: int) -> Trace:
        rows, tuning = len(self._posterior.total), self._tuning
        out = Trace(np.empty((n, len(self._z))), np.empty((n, columns)), np.zeros((3, rows)))
        work = (rows + self._drift.coefficients**2 + 1) * tuning.thin * tuning.steps
        step = max(8, int(_WORK_AT_ONCE / work))
        for first in range(0, n, step):
            part = Trace(out.psi[first:][:step], out.latent[first:][:step], out.moments)
            state = self._z, self._standard, self._stream
            steps = walk_chain.run(self._posterior, self._sites, self._tuning, *state, part)
            self._tuning = self._tuning._replace(steps=steps)
        return out

    def _tune(self, n: int) -> None:
        """Run so many draws, and fit the sites and the scales' proposal to them."""
        self._tuning = tuning = self._tuning._replace(adapts=True)
        psi, _, moments = self._run(n, 0)
        if self._posterior.link != IDENTITY:
            self._sites = walk.sites_at(self._posterior.design, *moments / (n * tuning.thin))
        # The draws are far from independent, so the proposal so far keeps a share.
        worth, mean = n / (4 * tuning.every), psi.mean(axis=0)
        cov = (psi - mean).T @ (psi - mean) / n
        cov += (np.diag(cov.diagonal()) - cov) * len(mean) / (len(mean) + worth / 2)
        root = np.linalg.cholesky((worth * cov + 3 * tuning.root @ tuning.root.T) / (worth + 3))
        self._z = linalg.solve_triangular(root, psi[-1] - mean, lower=True, check_finite=False)
        self._tuning = self._tuning._replace(mean=mean, root=root, adapts=False)

    def sample(self, n: int, with_noise: bool) -> Fit:
        """n points, which end before the noise unless it is asked for."""
        design, every = self._posterior.design, self._tuning.every
        columns = len(self._standard) if with_noise else design.coefficients + design.periods
        size, batch = max(n, 400), _BATCH * every
        for length in (30, 50 + size // 40, 70 + size // 12):
            self._tune(length)
        for thin in (1, 3, 9, 27):
            if thin > 1:
                self._tuning = self._tuning._replace(thin=thin)
                self._tune(size // 4)
            psi, latent, _ = self._run(size, columns)
            slowest = _draws_per_independent(latent[:, : design.coefficients], _BATCH)
            if slowest < _SLOWEST and _draws_per_independent(psi, batch) < _SLOWEST * every:
                return Fit(self._points(psi[-n:], latent[-n:], with_noise), n / max(slowest, 1.0))
        raise SampleCollapsed("the chain for the periods does not mix; try backend='nuts'")

    def _points(self, psi: Floats, latent: Floats, with_noise: bool) -> Floats:
        """Later periods and cells without data are drawn from their prior."""
        drift, n, p = self._drift, len(psi), self._drift.coefficients
        known, first = self._posterior.design.periods, drift.first_level
        out = np.empty((drift.width + with_noise * drift.periods * drift.arms, n))
        out[:p], out[p:first] = (latent[:, :p] + self._origin).T, np.exp(psi.T)
        if self._posterior.scale_sds.size:
            out[p : first - 2] = psi.T[:-2] ** 2
        out[first - 2 : first] *= drift.sigma
        out[first : first + known] = drift.sigma * latent[:, p : p + known].T
        steps = standard_normal(self._for_unseen, drift.periods - known, n) * out[first - 2]
        out[first + known : drift.width] = out[first + known - 1] + steps.cumsum(axis=0)
        if with_noise:
            noise = out[drift.width :]
            np.multiply(standard_normal(self._for_unseen, *noise.shape), out[first - 1], out=noise)
            noise[self._cells] = drift.sigma * latent[:, p + known :].T
        return out.T


def _draws_per_independent(draws: Floats, batch: int) -> float:
    """The columns' largest autocorrelation time, by batch means; ``batch`` if one is stuck."""
    draws = draws[: len(draws) // batch * batch]
    draws = draws - draws[0]
    between, overall = draws.reshape(-1, batch, draws.shape[1]).mean(1).var(0), draws.var(0)
    return batch * float(
        np.divide(between, overall, np.ones(len(overall)), where=overall > 0).max()
    )
