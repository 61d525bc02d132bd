"""Evaluates graphs at the few points of a check, for which vectorising them would not pay."""

from collections.abc import Callable, Sequence

import numpy as np
from pymc.pytensorf import rvs_in_graph

from pmbandit.models.evaluation import Program
from pmbandit.models.graphs import Graph, Layout, substitute
from pmbandit.numerics.jit import Floats


def one_by_one(layout: Layout, graphs: Sequence[Graph]) -> Callable[[Floats], list[Floats]]:
    """``layout.function(graphs)``, ready at once but slow on many rows."""
    symbols = {variable: variable.type() for variable in layout.variables}
    outputs = [substitute(graph, symbols) for graph in graphs]
    if rvs_in_graph(outputs):  # The layout puts in observed values, and refuses any other.
        return layout.function(graphs)
    program = Program(list(symbols.values()), outputs)

    def call(matrix: Floats) -> list[Floats]:
        results = [program(*layout.named(row).values()) for row in matrix]
        return [np.stack(values) for values in zip(*results, strict=True)]

    return call
