"""Reads the models that ``Drift`` serves: those of ``measured``, and any with ``periods=``."""

import copy
from itertools import pairwise

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.basic import NegBinomialRV
from scipy import special

from pmbandit.models import graphs
from pmbandit.models.distributions import RatingRV, SalesRV
from pmbandit.models.drift_parts import Part, Without, variables_of_periods
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.graphs import Graph, depends_on, parameters_of, substitute, uses_values
from pmbandit.models.linear_gaussian import LinearGaussian
from pmbandit.models.ordered_logit import chances, mean_scores
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import LOGIT
from pmbandit.numerics.terms import IDENTITY, LOG, mean_reward
from pmbandit.numerics.walk_rewards import AMOUNT, COUNT, ORDERED

_LINKS = {SalesRV: [LOGIT, AMOUNT], NegBinomialRV: [COUNT], RatingRV: [ORDERED]}
_SMOOTH = graphs.RATIONAL | {"Exp", "Log1p", "Sigmoid"}


class DriftPredictor:
    """A model whose likelihood is a product of ``parts``, which share no parameter.

    Revenue has two, for the chance to buy and for the amount; the other models have one. A point
    holds each part's numbers, and last each part's noise by arm and period. The ``width`` numbers
    before the noise are all that a decision needs, and every method takes points that end there.
    Scores omit the noise, and ``link`` turns them into mean rewards.
    """

    def __init__(
        self, prior: Prior, likelihood: RowLikelihood, typical: Floats, without: Without
    ) -> None:
        self._layout, self.arms = prior.layout, likelihood.arms
        has_periods = likelihood.own_mean is not None and variables_of_periods(prior.variables)
        if links := _LINKS.get(type(likelihood.reward.owner.op)):
            self.parts = _measured_parts(prior, likelihood, links, typical, without)
            self.link, given = LOG, parameters_of(likelihood.reward)
            if ORDERED in links:
                self.link, given = IDENTITY, given[:1]
        elif has_periods:
            self.parts = [Part(prior, likelihood, prior.variables, typical, without)]
            self.link, given = self.parts[0].link, likelihood.parameters
        else:
            raise NotRecognised("it has no periods")
        self.periods = self.parts[0].periods
        if any(part.periods != self.periods for part in self.parts):
            raise NotRecognised("only one of its predictors has periods")
        first = self.parts[0]
        self.gaussian = LinearGaussian(first.static) if first.link == IDENTITY else None
        """The same regression without periods, which is improper just where this one is."""
        ends = np.cumsum([0, *(part.width for part in self.parts)]).tolist()
        self.width: int = ends[-1]
        self._places = [slice(*pair) for pair in pairwise(ends)]
        self._confirm(prior, likelihood, given, typical)

    def _confirm(
        self, prior: Prior, likelihood: RowLikelihood, given: list[Graph], typical: Floats
    ) -> None:
        """Refuse a model whose own graphs differ from this form at the prior's probes."""
        rng, count = np.random.default_rng(0), 2 * max(16, self.periods, self.arms)
        arms, inputs = rng.permutation(count) % self.arms, rng.choice(typical, count)
        last, mean = self.parts[-1], likelihood.own_mean
        if self.periods:
            inputs[:, last.column] = np.arange(count) % self.periods
        outputs = given if mean is None else [*given, mean]
        function = AtPoints(prior.layout, outputs, [*likelihood.row_data.values()])
        theirs = function(prior.probes, *likelihood.row_values(arms, inputs))
        if last.link == IDENTITY and last.static.noise is None:
            last.sigma = float(theirs[1].flat[0])
        points = self.points(prior.probes)
        etas = [part.predict(own, arms, inputs).T for part, own in self.split(points)]
        if self.periods:
            cells = last.period_of(inputs) * self.arms + arms
            etas = [eta + x[:, cells] for eta, x in zip(etas, self._noise(points), strict=True)]
        ours = [etas[0], last.units(points)[:, None]][: len(given)]
        if last.spread is not None:
            spread = np.exp(points[:, self._places[-1]][:, last.first_spread + arms])
            size = np.exp(etas[-1])
            excess = spread + np.log1p(spread) * size
            ours = [special.expit(etas[0]), size, spread]
            ours = ours if last.link == AMOUNT else [size / excess, 1 / (1 + excess)]
        if last.shares is not None:
            shares, each = points.T[last.first_spread :], range(len(last.shares.scores))
            ours = [np.dstack([chances(shares, etas[0].T, np.full(count, k)).T for k in each])]
        ours.append(mean_reward(self.link, self.row_scores(points, arms, inputs).T))
        for mine, found in zip(ours, theirs, strict=False):
            slack = 0.0 if last.link >= AMOUNT else 1e-9 * np.abs(found).max()
            if not np.allclose(mine, found, 1e-6, slack, equal_nan=True):
                raise NotRecognised("its likelihood or its mean is not that of a ready-made model")

    def split(self, points: Floats) -> list[tuple[Part, Floats]]:
        """Each part with its own points."""
        return [(part, points[:, at]) for part, at in zip(self.parts, self._places, strict=True)]

    def _noise(self, points: Floats) -> list[Floats]:
        if not (noise := points[:, self.width :]).size:
            return [np.full((len(points), self.periods * self.arms), np.nan)] * len(self.parts)
        return list(np.hsplit(noise, len(self.parts)))

    def points(self, values: Floats) -> Floats:
        """Rows of the model's own parameters as points."""
        named = self._layout.unpack(values)
        points, noise = zip(*(part.points(named) for part in self.parts), strict=True)
        return np.hstack([*points, *noise])

    def values(self, points: Floats) -> Floats:
        """The inverse of ``points``. The noise is NaN if they end before it."""
        named: dict[str, Floats] = {}
        for (part, own), noise in zip(self.split(points), self._noise(points), strict=True):
            named |= part.values(own, noise)
        return self._layout.pack(named[name] for name in self._layout.names)

    def is_defined(self, arms: Ints, inputs: Floats) -> bool:
        """Whether every reward of the family is known to be possible at all these rows."""
        last = self.parts[-1]
        return last.link < AMOUNT and last.static.is_defined(arms, inputs)

    def row_scores(self, points: Floats, arms: Ints, inputs: Floats) -> Floats:
        """The scores of some rows, of shape (rows, points)."""
        etas = [part.predict(own, arms, inputs) for part, own in self.split(points)]
        return self._scores(etas, points)

    def predict(self, points: Floats, inputs: Floats) -> Floats:
        """The scores at one encoded row, of shape (arms, points)."""
        return self.row_scores(points, np.arange(self.arms), inputs[None].repeat(self.arms, 0))

    def predict_paired(self, points: Floats, inputs: Floats) -> Floats:
        """The scores at point i and row i of the inputs, of shape (arms, points)."""
        etas = [part.predict_paired(own, inputs) for part, own in self.split(points)]
        return self._scores(etas, points)

    def _scores(self, etas: list[Floats], points: Floats) -> Floats:
        """The one predictor, the mean rating, or the log of the chance to buy times the amount."""
        if shares := self.parts[0].shares:
            return mean_scores(points.T[self.parts[0].first_spread :], etas[0], shares.scores)
        if len(etas) == 1:
            return etas[0]
        scores: Floats = etas[1] + np.minimum(etas[0], 0) - np.log1p(np.exp(-np.abs(etas[0])))
        return scores


def _measured_parts(
    prior: Prior, likelihood: RowLikelihood, links: list[int], typical: Floats, without: Without
) -> list[Part]:
    """Those of ``revenue``, ``counts`` or ``ratings``."""
    given, variables = parameters_of(likelihood.reward), prior.variables
    etas = [_predictors(x, variables) for x in given[: len(links)]]
    owned = [[x for x in variables if eta and depends_on(eta[-1], [x])] for eta in etas]
    left = [x for x in variables if not any(x in own for own in owned)]
    is_partition = all(owned) and sum(map(len, owned)) + len(left) == len(variables)
    has_more = prior.model.potentials or prior.model.observed_RVs
    if has_more or not is_partition or len(left) != (1 if ORDERED in links else 2):
        raise NotRecognised("its variables are not those of a ready-made model")
    _, *inputs = likelihood.row_data.values()
    for graph in given if likelihood.own_mean is None else [*given, likelihood.own_mean]:
        outside = substitute(graph, {x: pt.zeros_like(x) for x in _predictors(graph, variables)})
        if uses_values(outside, inputs) or not graphs.is_polynomial(graph, variables, _SMOOTH):
            raise NotRecognised("its likelihood or its mean has a term that probes could miss")
    parts = []
    for link, eta, own in zip(links, etas, owned, strict=True):
        alone = copy.copy(likelihood)
        alone.link, alone.parameters = link, eta[-1:]
        parts.append(Part(prior, alone, own, typical, without))
    if ORDERED not in links:
        parts[-1].add_spreads(prior, *left)
    elif depends_on(given[1], [*variables, *likelihood.row_data.values()]):
        raise NotRecognised("its scores are not fixed")
    else:
        parts[0].add_shares(prior, left[0], graphs.constant(given[1]).ravel())
    return parts


def _predictors(graph: Graph, variables: list[Graph]) -> list[Graph]:
    """Whatever the graph takes the exponential or the logistic function of."""
    nodes = toposort([graph], variables)
    found = (x for x in nodes if isinstance(getattr(x.op, "scalar_op", 0), ps.Exp | ps.Sigmoid))
    return [node.inputs[0] for node in found if uses_values(node.inputs[0], variables)]
