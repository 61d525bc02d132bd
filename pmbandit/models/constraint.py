"""The constraint ``admissible``: at which values of the parameters an arm may be played."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from pmbandit.errors import UnsupportedModel
from pmbandit.models.copying import double_precision
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.graphs import Graph, uses_values
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics.jit import Floats, Ints, Mask

_COMPARISONS = ps.LT | ps.LE | ps.GT | ps.GE


def check_kind(model: pm.Model) -> None:
    """Refuse an ``admissible`` that could not be read as a constraint, so that none is ignored."""
    if "admissible" not in model.named_vars:
        return
    if (found := model["admissible"]) not in model.deterministics or found.dtype != "bool":
        raise UnsupportedModel(
            '"admissible" must be a Deterministic that is true or false, such as a comparison: '
            'pm.Deterministic("admissible", risk < 0.3, dims="arm")'
        )


class Constraint:
    """A boolean graph with an entry per arm, or in a row model per row.

    ``uses`` tells on which of the encoded inputs it depends.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood, graph: Graph) -> None:
        self._prior, self._likelihood, self._graph = prior, likelihood, graph
        self._data = list(likelihood.row_data.values())
        self._function = AtPoints(prior.layout, [graph], self._data)
        self.uses: Mask = np.zeros(0, bool)
        if inputs := likelihood.inputs:
            used = [uses_values(graph, [likelihood.row_data[name]]) for name in inputs.names]
            self.uses = np.repeat(used, [where.stop - where.start for where in inputs.slices])

    def holds(self, values: Floats, inputs: Floats) -> Mask:
        """Of shape (visitors, arms, points), at rows of parameters and rows of encoded inputs."""
        count = self._likelihood.arms
        rows = np.tile(np.arange(count), len(inputs)), inputs.repeat(count, axis=0)
        (found,) = self._function(values, *self._likelihood.row_values(*rows))
        by_arm = np.reshape(found, (len(found), -1, count)).transpose(1, 2, 0)
        return np.broadcast_to(by_arm, (len(inputs), count, len(values)))

    def margins(self, values: Floats, arms: Ints, inputs: Floats) -> Floats:
        """For each point, a number that changes with the distance to any of the limits.

        True and false at a few points could not tell a limit of 0.3 from one of 0.25.
        """
        (found,) = self._margins(values, *self._likelihood.row_values(arms, inputs))
        return np.array(np.broadcast_to(found, len(values)))

    @cached_property
    @double_precision()
    def _margins(self) -> AtPoints:
        sizes = (pt.log1p(abs(gap)) for gap in self._gaps())
        total = sum((pt.switch(x < np.inf, x, 0).mean() for x in sizes), self._graph.mean())
        return AtPoints(self._prior.layout, [total], self._data)

    def _gaps(self) -> Iterator[Graph]:
        for node in toposort([self._graph], self._prior.model.basic_RVs):
            if isinstance(getattr(node.op, "scalar_op", None), _COMPARISONS):
                left, right = node.inputs
                yield left.astype("float64") - right.astype("float64")
