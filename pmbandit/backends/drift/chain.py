"""Tunes and runs one chain of ``numerics.walk_chain``, and turns its draws into points."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from pmbandit.backends.drift.cells import by_cell
from pmbandit.backends.drift.envelope import places_and_lengths
from pmbandit.backends.drift.ratings import first_cuts, shares_of, with_shares
from pmbandit.backends.drift.spreads import fill_spreads, first_spreads
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.drift_parts import Part
from pmbandit.numerics import walk, walk_chain, walk_spreads
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.random import new_streams, standard_normal
from pmbandit.numerics.terms import IDENTITY
from pmbandit.numerics.walk_chain import Trace, Tuning
from pmbandit.numerics.walk_density import FIXED, FLAT, Posterior, sites_around
from pmbandit.numerics.walk_ratings import place_cuts
from pmbandit.numerics.walk_rewards import AMOUNT, COUNT, ORDERED

FEWEST_DRAWS = 400  # Fewer could not show how well a chain mixes.
_NUMBERS_AT_ONCE = 2**22
_BATCH, _SLOWEST = 20, 12
"""A chain is run again if the means of such batches show so many draws to be worth one."""
_WORK_AT_ONCE = 20_000_000  # draws times rows in one call of a kernel, which Ctrl-C cannot end


class Fit(NamedTuple):
    """Draws, and about how many independent ones they are worth for the slowest coefficient."""

    points: Floats
    """Those of one part, with a column per draw."""
    cells: Ints
    noise: Floats
    """A row for each of the ``cells``."""
    effective_size: float


class Chain:
    """A chain on one part's data. It covers the periods up to the last that has any."""

    def __init__(self, part: Part, statistics: Statistics, rng: Generator) -> None:
        self.part, static = part, part.static
        self._stream, self._for_unseen = new_streams(rng, 2)[:, None]
        self._seen = seen = by_cell(part, statistics)
        starts, columns, values, offset = static.rows_of(seen.arms, seen.inputs)
        period, sigma = seen.numbers // part.arms, part.sigma
        sizes = part.coefficients, int(period.max(initial=0)) + 1
        self._places, lengths = np.arange(sizes[0]), np.arange(1, sizes[0] + 1)
        if not part.periods:
            self._places, lengths = places_and_lengths(starts, columns, seen.arms, sizes[0])
        rows = starts, self._places[columns], values / sigma, offset / sigma
        rewards = seen.rewards._replace(total=seen.rewards.total / sigma)
        group, scale_sds, unit = static.group[self._places.argsort()], static.scale_sds, np.empty(0)
        if part.link == IDENTITY:
            group, scale_sds = np.where(static.is_flat, FLAT, FIXED), np.empty(0)
        if (noise := static.noise) is not None:
            free = rewards.rest.sum() - static.is_flat.sum()
            unit = np.r_[noise.shape + free / 2, noise.rate + rewards.squares.sum() / 2]
        design = walk.Design(*rows, seen.first_row, period, np.r_[0, lengths.cumsum()], *sizes)
        priors = group, scale_sds, part.log_normals, unit, np.empty((2, 0))
        spreads = first_spreads(part, seen)
        spreads = spreads._replace(anchor=int(self._places[spreads.anchor]))
        self._posterior = Posterior(design, rewards, spreads, *priors)
        self._lengths = lengths.astype(float)
        self.entries = self._lengths.sum()
        """Those of the coefficients' Cholesky factor."""
        if part.shares is not None:
            self._posterior = with_shares(self._posterior, part.shares.alpha)
        self.rows, self._origin = len(self._posterior.design.offset), np.zeros(part.coefficients)
        if static.is_flat.any():
            self._move_origin()
        self._start()

    def _move_origin(self) -> None:
        """Count flat coefficients from a first fit, lest rewards far from 0 lose their digits."""
        posterior, rewards = self._posterior, self._posterior.rewards
        design, is_flat = posterior.design, posterior.group == FLAT
        factor, eta = walk.new_factor(design), np.empty(len(design.offset))
        sites = sites_around(posterior, rewards.total / rewards.rest, posterior.spreads.pairs)
        walk.factorise(design, sites, np.where(is_flat, 0, 1e30), 1e-15, 1e-15, factor)
        walk.expand(design, sites, factor, factor.pull, eta)
        self._origin = np.where(is_flat, factor.pull[: len(is_flat)], 0.0)
        total = rewards.total - rewards.rest * (eta - design.offset)
        self._posterior = posterior._replace(rewards=rewards._replace(total=total))

    def _start(self) -> None:
        """Alternate Newton's steps for the sites with sweeps over the scales."""
        posterior = self._posterior
        (link, total, rest, *_), design = posterior.rewards, posterior.design
        psi = np.r_[np.sqrt(0.6 * posterior.scale_sds), posterior.log_normals[:, 0]]
        widths = np.where(np.arange(len(psi)) < len(posterior.scale_sds), psi, 2.0)
        if link in (PROBIT, LOGIT):
            inverse = special.ndtri if link == PROBIT else special.logit
            centre = inverse((total + 0.5) / (total + rest + 1))
        elif link in (AMOUNT, COUNT):
            # Single rewards scatter too much on a log scale, so each row leans on its arm's mean.
            arm, added = posterior.rewards.arm, 0.5 * (link == COUNT)
            typical = (np.bincount(arm, total) + added) / (np.bincount(arm, rest) + added)
            centre = np.log((total + typical[arm]) / (rest + 1))
            if link == AMOUNT and self.part.periods:  # A huge sale must not start a period off.
                centre = np.minimum(centre, np.log(typical[arm]) + 1)
        elif link == ORDERED:
            log_gaps, intercept = first_cuts(posterior.categories)
            psi, centre = np.r_[psi, log_gaps], np.full(self.rows, intercept)
            widths = np.r_[widths, 3 / np.sqrt(posterior.categories[0, 1:-1] + 0.5)]
        else:
            centre = total / rest
        if posterior.unit.size:
            squares = posterior.unit[1] + rest @ (centre - design.offset) ** 2 / 2
            log_unit = 0.5 * np.log(squares / posterior.unit[0])
            psi, widths = np.r_[0, psi] + log_unit, np.r_[1, widths]
        self._sites = self._sites_around(centre, psi)
        for sweeps in (False, False, True, False, True, False, True, True, True, True):
            moving = widths if sweeps else widths[:0]
            at = walk_chain.slice_sweep(posterior, self._sites, psi, moving, self._stream)
            for _ in range(5 if sweeps and posterior.spreads.precision else 0):
                place = at.latent, at.eta, at.terms, np.empty(at.terms.shape)
                walk_spreads.move(posterior.rewards, posterior.spreads, *place, True, self._stream)
            if link != IDENTITY:
                centre = centre + np.clip(at.eta - centre, -1, 1)
                self._sites = self._sites_around(centre, psi)
        p, periods, lengths = design.coefficients, design.periods, self._lengths
        # With hundreds of arms a factorisation costs many moves of all else.
        work = 2 * self.entries * periods + lengths @ np.minimum(lengths, 2 * lengths.mean())
        every = int(np.clip(work / (600 * self.rows + 80 * self.entries + 1e5), 1, 8))
        self._tuning = Tuning(psi, np.diag(widths / 3), 1.0, every, 1, True)
        self._z = np.zeros(len(psi))
        self._standard = standard_normal(self._stream, p + periods + len(design.period))

    def _sites_around(self, centre: Floats, psi: Floats) -> walk.Sites:
        posterior, pairs = self._posterior, self._posterior.spreads.pairs
        if (categories := posterior.categories).size:
            pairs = np.empty(categories.shape[::-1])
            place_cuts(categories, psi[len(posterior.scale_sds) :], pairs)
        return sites_around(posterior, centre, pairs)

    def _run(self, n: int, latent: int = 0, noise: int = 0, spreads: int = 0) -> Trace:
        """n draws of ψ, and of so many of the other quantities."""
        drawn = [np.empty((n, width)) for width in (len(self._z), latent, noise, spreads)]
        out, tuning = Trace._make([*drawn, np.zeros((4, self.rows))]), self._tuning
        work = (self.rows + 2 * self.entries + 1) * tuning.thin * tuning.steps
        step = max(8, int(_WORK_AT_ONCE / work))
        for first in range(0, n, step):
            part = Trace._make([*(x[first:][:step] for x in drawn), out.moments])
            state = self._z, self._standard, self._stream
            steps = walk_chain.run(self._posterior, self._sites, self._tuning, *state, part)
            self._tuning = self._tuning._replace(steps=steps)
        return out

    def _tune(self, n: int) -> None:
        """Run so many draws, and fit the sites and the scales' proposal to them."""
        self._tuning = tuning = self._tuning._replace(adapts=True)
        psi, *_, moments = self._run(n)
        centre, slope, curvature, log_curvature = moments / (n * tuning.thin)
        if self._posterior.spreads.precision:  # A few small spreads would make up all of a mean.
            curvature = np.exp(log_curvature)
        if self._posterior.rewards.link != IDENTITY:
            self._sites = walk.sites_at(self._posterior.design, centre, slope, curvature)
        self._tuning = self._tuning._replace(adapts=False)
        if not psi.size:
            return
        # The draws are far from independent, so the proposal so far keeps a share.
        worth, mean = n / (4 * tuning.every), psi.mean(axis=0)
        cov = (psi - mean).T @ (psi - mean) / n
        cov += (np.diag(cov.diagonal()) - cov) * len(mean) / (len(mean) + worth / 2)
        root = np.linalg.cholesky((worth * cov + 3 * tuning.root @ tuning.root.T) / (worth + 3))
        self._z = linalg.solve_triangular(root, psi[-1] - mean, lower=True, check_finite=False)
        self._tuning = self._tuning._replace(mean=mean, root=root)

    def sample(self, n: int, cells: int | None) -> Fit:
        """n points, with the noise of at most so many of the last cells that have rows, or all."""
        design, every = self._posterior.design, self._tuning.every
        p = design.coefficients
        noise = len(design.period) if cells is None else min(cells, len(design.period))
        spreads = len(self._posterior.spreads.logs) if self._posterior.spreads.precision else 0
        size = max(n, FEWEST_DRAWS)
        for length in (30, 50 + size // 40, 70 + size // 12):
            self._tune(length)
        for thin in (1, 3, 9, 27):
            if thin > 1:
                self._tuning = self._tuning._replace(thin=thin)
                self._tune(size // 4)
            trace = self._run(size, p + design.periods, noise * bool(self.part.periods), spreads)
            slowest = _draws_per_independent(trace.latent[:, :p], _BATCH)
            scales = _draws_per_independent(trace.psi, _BATCH * every) / every
            if max(slowest, scales, _draws_per_independent(trace.spreads, _BATCH)) < _SLOWEST:
                psi, latent, noises, logs = (x[-n:].T for x in trace[:4])
                points = self._points(psi, latent, logs)
                return Fit(points, *self._noise(points, noises, cells), n / max(slowest, 1.0))
            del trace  # It may take much of the memory.
        raise SampleCollapsed("the chain of the backend drift does not mix; try backend='nuts'")

    def _points(self, psi: Floats, latent: Floats, logs: Floats) -> Floats:
        """Later periods, and the spreads of arms without rows, are drawn from their prior."""
        part, n, p = self.part, psi.shape[1], self.part.coefficients
        known, first = self._posterior.design.periods, part.first_level
        out, scales = np.empty((part.width, n)), len(self._posterior.scale_sds)
        out[self._places.argsort()] = latent[:p]
        out[:p] += self._origin[:, None]
        out[p : p + scales] = psi[:scales] ** 2
        if part.shares is not None:
            out[first:] = shares_of(self._posterior.categories, psi[scales:], latent[p])
        else:
            out[p + scales : first] = np.exp(psi[scales:])
        if part.periods:
            out[first - 2 : first] *= part.sigma
            out[first : first + known] = part.sigma * latent[p:]
            steps = standard_normal(self._for_unseen, part.periods - known, n) * out[first - 2]
            out[first + known : part.first_spread] = out[first + known - 1] + steps.cumsum(axis=0)
        if part.spread is not None:
            fill_spreads(part, self._seen.played, logs, out, self._for_unseen)
        return out

    def _noise(self, points: Floats, drawn: Floats, most: int | None) -> tuple[Ints, Floats]:
        """The last cells and their noise; or all, of which those without rows follow the prior."""
        part, numbers = self.part, self._seen.numbers
        numbers, drawn = numbers[len(numbers) - len(drawn) :], part.sigma * drawn
        if most is not None or not part.periods:
            return numbers[::-1], drawn[::-1]
        noise = standard_normal(self._for_unseen, part.periods * part.arms, points.shape[1])
        noise *= points[part.first_level - 1]
        noise[numbers] = drawn
        return np.arange(len(noise)), noise


def _draws_per_independent(draws: Floats, batch: int) -> float:
    """The columns' largest autocorrelation time, by batch means; ``batch`` if one is stuck."""
    if not draws.size:
        return 0.0
    if draws.size > _NUMBERS_AT_ONCE and draws.shape[1] > 1:
        return max(_draws_per_independent(x, batch) for x in np.array_split(draws, 2, axis=1))
    draws = draws[: len(draws) // batch * batch]
    draws = draws - draws[0]
    between, overall = draws.reshape(-1, batch, draws.shape[1]).mean(1).var(0), draws.var(0)
    return batch * float(
        np.divide(between, overall, np.ones(len(overall)), where=overall > 0).max()
    )
