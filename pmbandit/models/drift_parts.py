"""One linear predictor of a model that ``DriftPredictor`` reads, with its periods and spreads."""

import copy
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.subtensor import AdvancedSubtensor

from pmbandit.models import graphs
from pmbandit.models.distributions import CappedLogNormal
from pmbandit.models.graphs import Graph, depends_on, parameters_of, substitute
from pmbandit.models.ordered_logit import SharesPrior
from pmbandit.models.predictor import POWERS, NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.terms import IDENTITY

type Without = Callable[[Collection[str]], pm.Model]
"""Gives the model of the parameters without some named variables."""

_OF_PERIODS = ("drift_scale", "cell_scale", "drift_z", "cell_z")


class SpreadPrior(NamedTuple):
    """The arms' log spreads are N(t, 1), where t is the variable ``top`` plus a shift.

    The shift is ``offset`` plus ``slope`` times the coefficient at ``anchor``.
    """

    name: str
    top: str
    mean: float
    sd: float
    """With ``mean``, the Normal prior of ``top``."""
    anchor: int = 0
    offset: float = 0.0
    slope: float = 0.0


class Part:
    """η = the ``static`` predictor + walk[period] + noise[period, arm], or the first term alone.

    Its ``width`` numbers in a point are the static point, the sds of the walk's steps and of the
    noise, the walk, and the arms' log spreads followed by their t, or the shares of ratings. The
    sds are the model's scales times the rewards' sd, if those are Normal.

    ``likelihood`` has the predictor as its first parameter, and ``variables`` are this part's.
    """

    def __init__(
        self,
        prior: Prior,
        likelihood: RowLikelihood,
        variables: list[Graph],
        typical: Floats,
        without: Without,
    ) -> None:
        model, inputs, self.arms = prior.model, likelihood.inputs, likelihood.arms
        self._own = own = variables_of_periods(variables)
        self.periods, self.column = 0, 0
        """That of the period among the encoded inputs."""
        if own and inputs.period is not None:
            self.periods = len(inputs.fields[inputs.period].levels or ())
            self.column = inputs.slices[inputs.period].start
        self.log_normals = np.reshape([_log_normal(prior, x) for x in own[:2]], (-1, 3))
        shapes = [prior.layout.shapes[prior.variables.index(rv)] for rv in own]
        if shapes not in ([], [(), (), (self.periods,), (self.periods, self.arms)]) or any(
            _fixed(prior, rv, pm.Normal) != [0, 1] for rv in own[2:]
        ):
            raise NotRecognised("its periods have other priors than those of periods=")
        others = [*(x for x in model.basic_RVs if x not in own), *model.potentials]
        if any(depends_on(x, own) for x in others):
            raise NotRecognised("other variables depend on those of its periods")
        if likelihood.admissible is not None and depends_on(likelihood.admissible, own[3:]):
            raise NotRecognised("its constraint needs the noise by arm and period")

        foreign = [x for x in prior.variables if x in own or x not in variables]
        gone = [name for name, x in model.named_vars.items() if depends_on(x, foreign)]
        if any(rv.name in gone for rv in variables if rv not in own):
            raise NotRecognised("its predictors depend on each other")
        self._rest = rest = Prior(without(gone))
        plain, same = copy.copy(likelihood), {model[rv.name]: rv for rv in rest.variables}
        plain.parameters = [
            substitute(x, same | _picks(x, own[2:], likelihood)) for x in likelihood.parameters
        ]
        if any(depends_on(x, own) for x in plain.parameters):
            raise NotRecognised("the terms of its periods are not simply added")
        self.static = static = RowPredictor(rest, plain, typical)
        self.link, self.coefficients = static.link, len(static.group)
        also = POWERS if self.link == IDENTITY else ()
        if not graphs.is_polynomial(likelihood.parameters[0], variables, also):
            raise NotRecognised("its predictor is not that of periods=")
        self.first_level = self.coefficients + len(static.scale_sds) + len(self.log_normals)
        self.width = self.first_spread = self.first_level + self.periods
        self.spread: SpreadPrior | None = None
        self.shares: SharesPrior | None = None
        self.sigma = 1.0
        """The sd of Normal rewards, if it is known."""

    def add_spreads(self, prior: Prior, top: Graph, spread: Graph) -> None:
        """Read the prior of the arms' spreads."""
        refusal = NotRecognised("the spreads of its arms have another prior")
        shapes = dict(zip(prior.variables, prior.layout.shapes, strict=True))
        _require(prior, spread, pm.LogNormal)
        (mu, sigma), given = parameters_of(spread), prior.layout.unpack(prior.probes)
        anchors = [x for x in prior.variables if x is not top and depends_on(mu, [x])]
        if shapes[spread] != (self.arms,) or anchors[1:] or any(shapes[x] for x in (top, *anchors)):
            raise refusal
        mean, sd = _fixed(prior, top, pm.Normal)
        found = SpreadPrior(spread.name, top.name, mean, sd)
        static = self._static_points(given)
        for rv in anchors:
            mean, sd = _fixed(prior, rv, pm.Normal)
            gaps = np.abs(mean + sd * static.T[: self.coefficients] - given[rv.name]).max(axis=1)
            found = found._replace(anchor=int(gaps.argmin()), offset=mean, slope=sd)
        ours = given[top.name] + found.offset + found.slope * static[:, found.anchor]
        if (
            not graphs.is_polynomial(mu, prior.variables)
            or not np.allclose(prior.at_probes(mu).T, ours)
            or depends_on(sigma, prior.variables)
            or (graphs.constant(sigma) != 1).any()
        ):
            raise refusal
        self.spread, self.width = found, self.first_spread + self.arms + 1

    def add_shares(self, prior: Prior, rv: Graph, scores: Floats) -> None:
        """Read the prior of the common shares of ratings."""
        _require(prior, rv, pm.Dirichlet)
        (alpha,), shape = parameters_of(rv), prior.layout.shapes[prior.variables.index(rv)]
        is_fit = shape == scores.shape and (np.diff(scores) > 0).all() and not self.periods
        if not is_fit or depends_on(alpha, prior.variables):
            raise NotRecognised("the shares of its scores have another prior")
        self.shares = SharesPrior(rv.name, graphs.constant(alpha).astype(float).ravel(), scores)
        self.width = self.first_spread + len(scores)

    def units(self, points: Floats) -> Floats:
        """The sd of Normal rewards at each of this part's points, or else 1."""
        if self.static.noise is None:
            return np.full(len(points), self.sigma)
        return points[:, self.coefficients]

    def _static_points(self, named: Mapping[str, Floats]) -> Floats:
        layout = self._rest.layout
        return self.static.points(layout.pack(named[name] for name in layout.names))

    def points(self, named: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """This part's points and their noise, from the model's own parameters."""
        static = self._static_points(named)
        pieces, noise = [static], static[:, :0]
        if self.periods:
            step_sd, cell_sd, steps, z = (named[x.name].reshape(len(static), -1) for x in self._own)
            step_sd, cell_sd = (sd * self.units(static)[:, None] for sd in (step_sd, cell_sd))
            pieces, noise = [static, step_sd, cell_sd, step_sd * steps.cumsum(1)], cell_sd * z
        if spread := self.spread:
            t = named[spread.top] + spread.offset + spread.slope * static[:, spread.anchor]
            pieces += [np.log(named[spread.name]), t[:, None]]
        if self.shares:
            pieces.append(named[self.shares.name])
        return np.hstack(pieces), noise

    def values(self, points: Floats, noise: Floats) -> dict[str, Floats]:
        """The inverse of ``points``."""
        ends = [self.first_level - len(self.log_normals), self.first_level, self.first_spread]
        static, sds, walk, logs = np.hsplit(points, ends)
        named = self._rest.layout.unpack(self.static.values(static))
        if self.periods:
            scales = sds.T / self.units(points)
            own = *scales, np.diff(walk, prepend=0) / sds[:, :1], noise / sds[:, 1:]
            named |= {rv.name: value for rv, value in zip(self._own, own, strict=True)}
        if spread := self.spread:
            named[spread.name] = np.exp(logs[:, :-1])
            named[spread.top] = logs[:, -1] - spread.offset - spread.slope * static.T[spread.anchor]
        return named | ({self.shares.name: logs} if self.shares else {})

    def period_of(self, inputs: Floats) -> Ints:
        """The position of each encoded row's period."""
        if not self.periods:
            return np.zeros(len(inputs), np.int64)
        return inputs[:, self.column].astype(np.int64)

    def predict(self, points: Floats, arms: Ints, inputs: Floats) -> Floats:
        """η without the noise, of shape (rows, points)."""
        static = np.ascontiguousarray(points.T[: self.coefficients])
        eta = linear.predict(self.static.rows_of(arms, inputs), static)
        if self.periods:
            eta += points.T[self.first_level + self.period_of(inputs)]
        return eta

    def predict_paired(self, points: Floats, inputs: Floats) -> Floats:
        """The same at point i and row i of the inputs, of shape (arms, points)."""
        eta = self.static.predict_paired(points[:, : self.coefficients].copy(), inputs)
        if self.periods:
            eta += points[np.arange(len(points)), self.first_level + self.period_of(inputs)]
        return eta


def variables_of_periods(variables: list[Graph]) -> list[Graph]:
    """Those with the names that ``periods.period_terms`` gives, in a fixed order."""
    # A name ends in underscores where an input has taken the plain one.
    return [x for key in _OF_PERIODS for x in variables if x.name.rstrip("_").endswith(key)]


def _require(prior: Prior, rv: Graph, kind: type) -> None:
    """Refuse a variable of another kind, or with an unusual transform."""
    transform = getattr(prior.model.rvs_to_transforms[rv], "name", None)
    usual = {pm.LogNormal: "log", CappedLogNormal: "interval", pm.Dirichlet: "simplex"}.get(kind)
    if not isinstance(rv.owner.op, kind) or transform not in (None, usual):
        raise NotRecognised(f"{rv.name!r} has another prior than in the ready-made models")


def _fixed(prior: Prior, rv: Graph, kind: type) -> list[float]:
    """The parameters of a variable of this kind, if each is one fixed number."""
    _require(prior, rv, kind)
    given = parameters_of(rv)
    if not any(depends_on(x, prior.variables) for x in given):
        found = [float(x) for value in given for x in np.unique(graphs.constant(value))]
        if len(found) == len(given):
            return found
    raise NotRecognised(f"the parameters of {rv.name!r} are not fixed numbers")


def _log_normal(prior: Prior, rv: Graph) -> list[float]:
    """The mean, the sd and the upper limit of a log-normal variable's logarithm."""
    if not isinstance(rv.owner.op, CappedLogNormal):
        return [*_fixed(prior, rv, pm.LogNormal), np.inf]
    mean, sd, upper = _fixed(prior, rv, CappedLogNormal)
    return [mean, sd, np.log(upper)]


def _picks(graph: Graph, variables: list[Graph], likelihood: RowLikelihood) -> dict[Graph, Graph]:
    """Zeros in place of whatever a row picks from these variables, and of its multiples."""
    found: dict[Graph, Graph] = {}
    for node in toposort([graph], variables):
        is_pick = isinstance(node.op, AdvancedSubtensor) and depends_on(node.inputs[0], variables)
        if is_pick or (node.op == pt.mul and any(x in found for x in node.inputs)):
            found[node.outputs[0]] = pt.zeros_like(likelihood.row_data["arm_idx"], dtype="float64")
    return found
