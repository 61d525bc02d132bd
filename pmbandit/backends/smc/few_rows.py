"""The log likelihood of a round's few new rows, at particles that stay the same for many rounds."""

import weakref
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.traversal import toposort

from pmbandit.history import Statistics
from pmbandit.models.evaluation import Program, rewritten
from pmbandit.models.graphs import Graph, without_checks
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats


class FewRows:
    """Splits the graph in two. What follows from the particles alone is computed once for them.

    The model's density would compute it again for each new row.
    """

    def __init__(self, model: ReadModel) -> None:
        self._likelihood = likelihood = model.likelihood
        self._free = model.prior.free
        data = {
            key: pt.tensor(key, shape=(None, *array.shape[1:]), dtype=array.dtype)
            for key, array in likelihood.data(model.no_data()).items()
        }
        linked = likelihood.link is not None
        graph = (
            likelihood.on_data(likelihood.parameters[0], data) if linked else likelihood.terms(data)
        )
        (graph,) = model.prior.model.replace_rvs_by_values([graph])
        layout, graphs, rows = rewritten(self._free, [without_checks(graph)], list(data.values()))
        values, (terms,) = layout.batched(graphs)
        by_row, moving = set(rows), set(values)
        shared: dict[Graph, None] = {}
        for node in toposort([terms]):
            if not by_row.isdisjoint(node.inputs):
                by_row.update(node.outputs)
                shared |= dict.fromkeys(x for x in node.inputs if x in moving)
            elif not moving.isdisjoint(node.inputs):
                moving.update(node.outputs)
        self._prepare = Program(values, list(shared))
        self._finish = Program([*shared, *rows], [terms])
        self.is_vectorised = not (self._prepare.loops or self._finish.loops)
        self._prepared: dict[int, list[Any]] = {}

    def _shared(self, particles: Floats) -> list[Any]:
        if (key := id(particles)) not in self._prepared:
            values = self._prepare(*self._free.unpack(particles.T).values())
            # These are copies, since a view would keep the particles alive.
            self._prepared[key] = [np.array(x, order="F") if np.ndim(x) else x for x in values]
            weakref.finalize(particles, self._prepared.pop, key, None)
        return self._prepared[key]

    def __call__(self, particles: Floats, rows: Statistics) -> Floats:
        """Each particle's log likelihood."""
        (terms,) = self._finish(*self._shared(particles), *self._likelihood.data(rows).values())
        # Only a predictor can be the same for all rows, and several outcomes come as one term.
        count = terms.shape[-1] if self._likelihood.link is None else len(rows.pulls)
        if terms.shape != (shape := (particles.shape[1], count)):
            terms = np.broadcast_to(terms, shape)
        if (link := self._likelihood.link) is not None:
            eta = np.array(terms.T, order="C")
            return linear.arms_log_likelihood(link, eta, rows.pulls, rows.total)
        with np.errstate(all="ignore"):
            return np.array(terms[:, 0] if shape[1] == 1 else terms.sum(axis=1), np.float64)
