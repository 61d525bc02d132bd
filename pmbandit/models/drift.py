"""Reads a linear predictor that also has the terms of ``periods.period_terms``."""

import copy
from collections.abc import Callable, Collection

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from pmbandit.models import graphs
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.graphs import Graph, depends_on, parameters_of, substitute
from pmbandit.models.linear_gaussian import LinearGaussian
from pmbandit.models.predictor import POWERS, NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.terms import IDENTITY, mean_reward

_VARIABLES = ("drift_scale", "cell_scale", "drift_z", "cell_z")


class DriftPredictor:
    """η = the ``static`` predictor + walk[period] + noise[period, arm]; its scores omit the noise.

    A point holds the static point, the sds of the walk's steps and of the noise, the walk, and last
    the noise. The ``width`` numbers before the noise are all that a decision needs, and every
    method takes points that end there. The sds are the model's scales times the rewards' sd, if
    those are Normal.

    ``prior_without`` gives the model of the parameters without some named variables.
    """

    def __init__(
        self,
        prior: Prior,
        likelihood: RowLikelihood,
        typical: Floats,
        prior_without: Callable[[Collection[str]], pm.Model],
    ) -> None:
        model, inputs, self._layout = prior.model, likelihood.inputs, prior.layout
        # A name ends in underscores where an input has taken the plain one.
        named = {rv.name.rstrip("_"): rv for rv in prior.variables}
        if inputs.period is None or likelihood.own_mean is None or set(_VARIABLES) - set(named):
            raise NotRecognised("it has no periods")
        self._own = own = [named[name] for name in _VARIABLES]
        self.periods, self.arms = len(inputs.fields[inputs.period].levels or ()), likelihood.arms
        self.column = inputs.slices[inputs.period].start
        """That of the period among the encoded inputs."""
        self.log_normals = np.array([_parameters(prior, rv, pm.LogNormal) for rv in own[:2]])
        shapes = [prior.layout.shapes[prior.variables.index(rv)] for rv in own]
        if shapes != [(), (), (self.periods,), (self.periods, self.arms)] or any(
            _parameters(prior, rv, pm.Normal) != [0, 1] for rv in own[2:]
        ):
            raise NotRecognised("its periods have other priors than those of periods=")
        others = [*(x for x in model.basic_RVs if x not in own), *model.potentials]
        if any(depends_on(x, own) for x in others):
            raise NotRecognised("other variables depend on those of its periods")
        if likelihood.admissible is not None and depends_on(likelihood.admissible, own[3:]):
            raise NotRecognised("its constraint needs the noise by arm and period")

        gone = [name for name, x in model.named_vars.items() if depends_on(x, own)]
        self._rest = rest = Prior(prior_without(gone))
        plain, same = copy.copy(likelihood), {model[rv.name]: rv for rv in rest.variables}
        plain.parameters = [
            substitute(x, same | _picks(x, own[2:], likelihood)) for x in likelihood.parameters
        ]
        if any(depends_on(x, own) for x in plain.parameters):
            raise NotRecognised("the terms of its periods are not simply added")
        self.static = static = RowPredictor(rest, plain, typical)
        self.link, self.coefficients = static.link, len(static.group)
        self.gaussian = LinearGaussian(static) if self.link == IDENTITY else None
        """The same regression without periods, which is improper just where this one is."""
        self.first_level = self.coefficients + len(static.scale_sds) + 2
        self.width = self.first_level + self.periods
        self._confirm(prior, likelihood, typical)

    def _confirm(self, prior: Prior, likelihood: RowLikelihood, typical: Floats) -> None:
        """Refuse a model whose own graphs differ from this form at the prior's probes."""
        refusal = NotRecognised("its predictor or its mean is not that of periods=")
        given, also = likelihood.parameters, POWERS if self.link == IDENTITY else ()
        if not graphs.is_polynomial(given[0], prior.variables, also):
            raise refusal
        rng, count = np.random.default_rng(0), 2 * max(16, self.periods, self.arms)
        arms, inputs = rng.permutation(count) % self.arms, rng.choice(typical, count)
        inputs[:, self.column] = period = np.arange(count) % self.periods
        function = AtPoints(
            prior.layout, [likelihood.own_mean, *given], [*likelihood.row_data.values()]
        )
        theirs = function(prior.probes, *likelihood.row_values(arms, inputs))
        self.sigma = 1.0
        """The sd of Normal rewards, if it is known."""
        if self.link == IDENTITY and self.static.noise is None:
            self.sigma = float(theirs[2].flat[0])
        points = self.points(prior.probes)
        eta = linear.predict(self.rows_of(arms, inputs), np.ascontiguousarray(points.T)).T
        noise = points[:, self.width + period * self.arms + arms]
        ours = [mean_reward(self.link, eta), eta + noise, self.units(points)[:, None]]
        for mine, found in zip(ours, theirs, strict=False):
            if not np.allclose(mine, found, 1e-6, 1e-9 * np.abs(found).max(), equal_nan=True):
                raise refusal

    def units(self, points: Floats) -> Floats:
        """The sd of Normal rewards at each point, or else 1."""
        if self.static.noise is None:
            return np.full(len(points), self.sigma)
        return points[:, self.coefficients]

    def points(self, values: Floats) -> Floats:
        """Rows of the model's own parameters as points."""
        named, rest = self._layout.unpack(values), self._rest.layout
        static = self.static.points(rest.pack(named[name] for name in rest.names))
        step_sd, cell_sd, steps, cells = (named[x.name].reshape(len(values), -1) for x in self._own)
        step_sd, cell_sd = (sd * self.units(static)[:, None] for sd in (step_sd, cell_sd))
        return np.hstack([static, step_sd, cell_sd, step_sd * steps.cumsum(1), cell_sd * cells])

    def values(self, points: Floats) -> Floats:
        """The inverse of ``points``. The noise is NaN if they end before it."""
        ends = [self.first_level - 2, self.first_level - 1, self.first_level, self.width]
        static, step_sd, cell_sd, walk, noise = np.hsplit(points, ends)
        if not noise.size:
            noise = np.full((len(points), self.periods * self.arms), np.nan)
        unit = self.units(points)[:, None]
        own = step_sd / unit, cell_sd / unit, np.diff(walk, prepend=0) / step_sd, noise / cell_sd
        named = self._rest.layout.unpack(self.static.values(static))
        named |= {rv.name: value for rv, value in zip(self._own, own, strict=True)}
        return self._layout.pack(named[name] for name in self._layout.names)

    def period_of(self, inputs: Floats) -> Ints:
        """The position of each encoded row's period."""
        return inputs[:, self.column].astype(np.int64)

    def rows_of(self, arms: Ints, inputs: Floats) -> linear.Rows:
        """The design of data rows over a point's entries, without the noise."""
        starts, columns, values, offset = self.static.rows_of(arms, inputs)
        starts = starts + np.arange(len(starts))
        is_static = np.ones(starts[-1], bool)
        is_static[starts[1:] - 1] = False
        all_columns, all_values = np.empty(starts[-1], np.int64), np.ones(starts[-1])
        all_columns[is_static], all_values[is_static] = columns, values
        all_columns[~is_static] = self.first_level + self.period_of(inputs)
        return starts, all_columns, all_values, offset

    def predict(self, points: Floats, inputs: Floats) -> Floats:
        """The scores at one encoded row, of shape (arms, points)."""
        level = points[:, self.first_level + int(inputs[self.column])]
        return self.static.predict(points[:, : self.coefficients], inputs) + level

    def predict_paired(self, points: Floats, inputs: Floats) -> Floats:
        """The scores at point i and row i of the inputs, of shape (arms, points)."""
        static = self.static.predict_paired(points[:, : self.coefficients].copy(), inputs)
        return static + points[np.arange(len(points)), self.first_level + self.period_of(inputs)]


def _parameters(prior: Prior, rv: Graph, kind: type) -> list[float]:
    """Those of a variable of this kind, if they are fixed and it has the usual transform."""
    transform = getattr(prior.model.rvs_to_transforms[rv], "name", None)
    if isinstance(rv.owner.op, kind) and transform in (None, None if kind is pm.Normal else "log"):
        given = parameters_of(rv)
        if not any(depends_on(x, prior.variables) for x in given):
            return [float(x) for value in given for x in np.unique(graphs.constant(value))]
    raise NotRecognised(f"{rv.name!r} has another prior than that of periods=")


def _picks(graph: Graph, variables: list[Graph], likelihood: RowLikelihood) -> dict[Graph, Graph]:
    """Zeros in place of whatever a row picks from these variables, and of its multiples."""
    found: dict[Graph, Graph] = {}
    for node in toposort([graph], variables):
        is_pick = isinstance(node.op, AdvancedSubtensor) and depends_on(node.inputs[0], variables)
        if is_pick or (node.op == pt.mul and any(x in found for x in node.inputs)):
            found[node.outputs[0]] = pt.zeros_like(likelihood.row_data["arm_idx"], dtype="float64")
    return found
