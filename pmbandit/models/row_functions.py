"""Scores, log densities and draws of a row model, at any points and any rows."""

import math
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from numpy.random import Generator
from pymc.pytensorf import find_rng_nodes

from pmbandit.models.copying import double_precision
from pmbandit.models.evaluation import AtPoints, Program
from pmbandit.models.graphs import Graph, substitute, without_checks
from pmbandit.models.prior import Prior
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics.jit import Floats, Ints

_MOST_ENTRIES = 2**17  # of points times rows at once, which bounds the temporaries


class ByRow:
    """A graph by row, as a function of the parameters' values, arms, inputs and further vectors."""

    def __init__(
        self, prior: Prior, likelihood: RowLikelihood, graph: Graph, *vectors: Graph
    ) -> None:
        self._function = AtPoints(prior.layout, [graph], [*likelihood.row_data.values(), *vectors])
        self._row_values = likelihood.row_values

    def __call__(self, values: Floats, arms: Ints, inputs: Floats, *vectors: Floats) -> Floats:
        """An array of shape (rows, points)."""
        out = np.empty((len(arms), len(values)))
        step = max(1, _MOST_ENTRIES // max(len(values), 1))
        for start in range(0, len(arms) if len(values) else 0, step):
            part = slice(start, start + step)
            data = self._row_values(arms[part], inputs[part])
            out[part] = self._function(values, *data, *[x[part] for x in vectors])[0].T
        return out


class RowFunctions:
    """What agents evaluate of a row model. ``values`` are rows of the parameters' values."""

    def __init__(self, prior: Prior, likelihood: RowLikelihood) -> None:
        self._prior, self._likelihood = prior, likelihood
        self._arms = np.arange(likelihood.arms)
        own = likelihood.own_mean
        self.scores = self.by_row(likelihood.score() if own is None else own)

    @double_precision()
    def by_row(self, graph: Graph, *vectors: Graph) -> ByRow:
        """Any graph of the likelihood as a function."""
        return ByRow(self._prior, self._likelihood, graph, *vectors)

    def arm_scores(self, values: Floats, inputs: Floats) -> Floats:
        """Of shape (arms, points), at one row of inputs."""
        return self._scores(values, self._arms, inputs[None].repeat(len(self._arms), 0))

    def _scores(self, values: Floats, arms: Ints, inputs: Floats) -> Floats:
        try:
            return self.scores(values, arms, inputs)
        except IndexError as error:
            if len(inputs) > 1:  # The half with the row at fault raises.
                for half in np.array_split(np.arange(len(inputs)), 2):
                    self._scores(values[:1], arms[half], inputs[half])
            (given,) = self._likelihood.inputs.frame(inputs[:1]).to_dict("records")
            raise ValueError(
                f"at the inputs {given} the model computes a position that does not exist: {error}"
            ) from None

    def paired_scores(self, values: Floats, inputs: Floats) -> Floats:
        """Of shape (arms, points), each point at its own row of inputs."""
        count = len(self._arms)
        if len(values) == 1:
            return self.arm_scores(values, inputs[0])
        # A small square of points by rows costs little more than its diagonal.
        out, step = np.empty((count, len(values))), max(1, math.isqrt(4096 // count))
        for start in range(0, len(values), step):
            part = slice(start, start + step)
            n = len(values[part])
            square = self._scores(
                values[part], self._arms.repeat(n), np.tile(inputs[part], (count, 1))
            )
            out[:, part] = square.reshape(count, n, n).diagonal(axis1=1, axis2=2)
        return out

    @cached_property
    @double_precision()
    def log_density(self) -> ByRow:
        """Takes a reward for each row as well."""
        rewards, variables = pt.dvector(), self._prior.model.basic_RVs
        hidden = {rv: rv.type() for rv in variables}
        graph = substitute(self._likelihood.row_log_density(rewards), hidden)
        graph = substitute(without_checks(graph), {symbol: rv for rv, symbol in hidden.items()})
        return self.by_row(graph, rewards)

    @cached_property
    def parameters(self) -> list[ByRow]:
        """The likelihood's parameters."""
        return [self.by_row(x) for x in self._likelihood.parameters]

    @cached_property
    @double_precision()
    def draw_rewards(self) -> "Draws":
        """One reward for each row."""
        return Draws(self._prior, self._likelihood, self._likelihood.reward)


class Draws:
    """A random graph by row, as a function that draws it once at each point."""

    def __init__(self, prior: Prior, likelihood: RowLikelihood, graph: Graph) -> None:
        self._layout, self._row_values = prior.layout, likelihood.row_values
        symbols = {rv: rv.type() for rv in prior.variables}
        observed = {rv: prior.model.rvs_to_values[rv] for rv in prior.model.observed_RVs}
        graph = substitute(graph, symbols | observed)
        self._generators = find_rng_nodes([graph])
        inputs = [*symbols.values(), *likelihood.row_data.values(), *self._generators]
        self._program = Program(inputs, [graph])

    def __call__(self, values: Floats, arms: Ints, inputs: Floats, rng: Generator) -> Floats:
        """An array of shape (points, rows)."""
        out, data = np.empty((len(values), len(arms))), self._row_values(arms, inputs)
        for at, point in enumerate(values if len(arms) else []):
            # An op draws from a copy of its generator, so each needs a new one each time.
            fresh = [np.random.default_rng(rng.integers(2**63)) for _ in self._generators]
            (out[at],) = self._program(*self._layout.named(point).values(), *data, *fresh)
        return out
