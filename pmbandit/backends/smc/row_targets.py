"""What the SMC loop needs of a row model: its independent blocks, each with its own target."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.few_rows import FewRows
from pmbandit.backends.smc.loop import Move
from pmbandit.backends.smc.moves import View, best_move
from pmbandit.backends.smc.regression import move_regression
from pmbandit.backends.smc.targets import GeneralTarget, standard_prior
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.models.separation import arms_of_values
from pmbandit.numerics import regression
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.regression import Regression
from pmbandit.numerics.terms import IDENTITY
from pmbandit.rows import RowTable

_FEW_ROWS = 3


class RegressionBlock:
    """Some coefficients of a probit, logit or Poisson regression, then their scales; on kernels."""

    def __init__(self, latent: RowPredictor, coordinates: Ints, position: Ints) -> None:
        """``position`` is each of the model's coordinates' place in its own block."""
        self.latent, self.coordinates, self._position = latent, coordinates, position
        size = len(latent.group)
        group, scales = (
            latent.group[coordinates[coordinates < size]],
            coordinates[coordinates >= size],
        )
        self.group = np.where(group < 0, -1, np.searchsorted(scales - size, group))
        self.scale_sds = latent.scale_sds[scales - size]

    def _data(self, statistics: Statistics) -> Regression:
        assert statistics.rows is not None
        starts, columns, values, offset = self.latent.rows_of(*statistics.rows[:2])
        rows = starts, self._position[columns], values, offset
        return Regression(rows, self.latent.link, statistics.pulls, statistics.total)

    def prior(self, n: int, rng: Generator) -> Floats:
        """``n`` particles from the prior, as columns."""
        return standard_prior(self.group, self.scale_sds, n, rng)

    def log_likelihood(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log likelihood."""
        return regression.log_likelihood(self._data(statistics), particles)

    def move(self, statistics: Statistics) -> Move:
        """A move that keeps the posterior given these rows."""
        return partial(move_regression, self._data(statistics), self.group, self.scale_sds)


class GeneralBlock:
    """Some unconstrained values of any model, on its own log density.

    The others are held at ``rest``. They are independent of these, so that adds only a constant.
    """

    def __init__(self, whole: GeneralTarget, coordinates: Ints, rest: Floats | None = None) -> None:
        self.whole, self.coordinates, self._rest = whole, coordinates, rest
        self.model, self.size = whole.model, len(coordinates)

    def _completed(self, particles: Floats) -> Floats:
        if self._rest is None:
            return particles
        whole = self._rest[:, None].repeat(particles.shape[1], axis=1)
        whole[self.coordinates] = particles
        return whole

    def _own(self, function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        return lambda x: function(self._completed(x))[self.coordinates]

    def prior(self, n: int, rng: Generator) -> Floats:
        """``n`` particles from the prior, as columns."""
        return self.whole.prior(n, rng)[self.coordinates]

    def log_likelihood(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log likelihood."""
        model, particles = self.whole.model, self._completed(particles)
        if len(statistics.pulls) <= _FEW_ROWS:
            few_rows = model.once("smc few rows", lambda: FewRows(model))
            if few_rows.is_vectorised:
                return few_rows(particles, statistics)
        return model.density.log_likelihood(particles.T, statistics)

    def log_posterior(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log posterior density, but for a constant."""
        return self.whole.log_posterior(self._completed(particles), statistics)

    def views(self, statistics: Statistics) -> list[View]:
        """The posterior given these rows, in each of the model's charts."""
        views = self.whole.views(_merged(self.model, statistics))
        return views if self._rest is None else list(map(self._view, views))

    def move(self, statistics: Statistics) -> Move:
        """A move that keeps the posterior given these rows."""
        return best_move(*self.views(statistics))

    def _view(self, view: View) -> View:
        own = map(self._own, (view.gradient, view.enter, view.leave))
        return View(lambda x: view.log_density(self._completed(x)), *own)  # type: ignore[arg-type]


def _merged(model: ReadModel, statistics: Statistics) -> Statistics:
    """With one set of stand-ins for a cell's old and new rewards, which halves a move's work."""
    rows, compress = statistics.rows, model.family.compress
    # The first steps of tempering give weights that pooling would lose, and yet they count.
    if rows is None or compress is None or not 1e-9 < statistics.pulls.min(initial=np.inf) < np.inf:
        return statistics
    columns = np.array([*statistics[:3], rows.rewards])
    table = RowTable.of(rows.arms, rows.inputs, columns, True, compress=compress)
    return Statistics.of_rows(table.pooled())


class Blocks(NamedTuple):
    """A row model's parameters, in groups that the posterior leaves independent."""

    targets: Sequence[RegressionBlock | GeneralBlock]
    of_arm: Ints
    """The block that each arm's rows speak about."""
    of_coordinate: Ints
    points: Callable[[Floats], Floats]
    """Particles of all blocks together as the model's points."""

    @property
    def on_kernels(self) -> bool:
        """Whether the model's own graph is never compiled."""
        return isinstance(self.targets[0], RegressionBlock)

    @property
    def widest(self) -> int:
        """The size of the largest block."""
        return max(len(target.coordinates) for target in self.targets)


def _members(of_coordinate: Ints) -> list[Ints]:
    order = np.argsort(of_coordinate, kind="stable")
    return np.split(order, np.cumsum(np.bincount(of_coordinate))[:-1])


def _regression_blocks(latent: RowPredictor) -> Blocks:
    of_coordinate = np.r_[latent.blocks.block_of_coefficient, latent.blocks.block_of_scale]
    members, position = _members(of_coordinate), np.empty(len(of_coordinate), np.int64)
    for coordinates in members:
        position[coordinates] = np.arange(len(coordinates))
    targets = [RegressionBlock(latent, coordinates, position) for coordinates in members]
    return Blocks(targets, latent.blocks.block_of_arm, of_coordinate, np.transpose)


def _general_blocks(model: ReadModel) -> Blocks:
    whole, size = GeneralTarget(model), model.prior.free.size
    owners = [arms_of_values(model.prior, x.likelihood) for x in model.by_outcome.values()]
    if (owner := owners[0]) is None or any(x is None for x in owners):
        of_arm, owner = np.zeros(model.arms, np.int64), np.zeros(size, np.int64)
        return Blocks([GeneralBlock(whole, np.arange(size))], of_arm, owner, whole.points)
    rest = np.median(whole.prior(101, np.random.default_rng(0)), axis=1)
    targets = [GeneralBlock(whole, coordinates, rest) for coordinates in _members(owner)]
    return Blocks(targets, np.arange(model.arms), owner, whole.points)


def blocks_of(model: ReadModel) -> Blocks:
    """The blocks of a row model, with the fastest targets that serve it."""

    def build() -> Blocks:
        if model.row_predictor is not None and model.row_predictor.link != IDENTITY:
            return _regression_blocks(model.row_predictor)
        return _general_blocks(model)

    return model.once("smc blocks", build)
