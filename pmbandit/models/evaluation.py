"""Evaluates a graph as a list of NumPy calls: ready at once, and a few microseconds a call."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import optdb
from pytensor.compile.rewriting import inline_ofg_node
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pmbandit.models.array_calls import array_call
from pmbandit.models.graphs import COMPILING, Graph, Layout, compiled, interpreted, substitute
from pmbandit.numerics.jit import Floats

# These would give ops that only a compiler runs well, or that write to their arguments.
_UNWANTED = ["cxx_only", "BlasOpt", "fusion", "inplace", "local_pow_to_nested_squaring"]


def _loops_in_python(node: Any) -> bool:
    """Whether the op's own code takes a Python call for each entry or each step."""
    if isinstance(node.op, Elemwise):
        return not all(node.outputs[0].type.broadcastable)
    if isinstance(node.op, Blockwise):
        return not all(node.outputs[0].type.broadcastable[: node.op.batch_ndim(node)])
    return isinstance(node.op, HasInnerGraph)


def _performed(node: Any) -> Callable[..., Sequence[Any]]:
    """The op's own Python code, as a function that returns all of its outputs."""
    if isinstance(node.op, OpFromGraph):
        return Program(node.op.inner_inputs, node.op.inner_outputs)
    if isinstance(getattr(node.op, "core_op", node.op), HasInnerGraph):
        free = [at for at, x in enumerate(node.inputs) if not isinstance(x, Constant)]
        symbols = [x.type() if at in free else x for at, x in enumerate(node.inputs)]
        outputs = node.op.make_node(*symbols).outputs
        function = interpreted([symbols[at] for at in free], outputs)
        return lambda *values: function(*(values[at] for at in free))

    if isinstance(node.op, Elemwise):  # Unprepared, it would take the reciprocal of 2 to be 0.
        node = node.op.make_node(*(x.type() for x in node.inputs))
        node.op.prepare_node(node, None, None, "py")
    # An op that is repeated over a batch keeps its arguments in itself.
    lock = threading.Lock() if isinstance(node.op, Blockwise) else nullcontext()

    def perform(*values: Any) -> list[Any]:
        cells: list[list[Any]] = [[None] for _ in node.outputs]
        with lock:
            node.op.perform(node, list(values), cells)
        return [cell[0] for cell in cells]

    return perform


class Program:
    """Graphs as a function of some inputs, which threads may share.

    It checks no types, and its results may be views of its arguments or of its constants.
    """

    def __init__(self, inputs: Sequence[Graph], outputs: Sequence[Graph]) -> None:
        slots = {x: at for at, x in enumerate(inputs)}
        varying, values = set(inputs), [None] * len(inputs)
        steps: list[tuple[Callable[..., Any], list[int], int | slice]] = []
        self.loops: list[Any] = []
        """The ops that take a Python call for each entry, and so are slow on large arrays."""

        def slot(x: Graph) -> int:
            if x not in slots:
                slots[x] = len(values)
                values.append(x.data if x.owner is None else None)
            return slots[x]

        for node in toposort(outputs, blockers=inputs):
            reads = [slot(x) for x in node.inputs]
            made = [slot(x) for x in node.outputs]
            writes = slice(made[0], made[-1] + 1)
            if varying.isdisjoint(node.inputs):
                with np.errstate(all="ignore"):
                    values[writes] = _performed(node)(*(values[at] for at in reads))
                continue
            varying.update(node.outputs)
            if call := array_call(node):
                steps.append((call, reads, writes if made[1:] else made[0]))
                continue
            steps.append((call := _performed(node), reads, writes))
            if isinstance(call, Program):
                self.loops += call.loops
            elif _loops_in_python(node):
                self.loops.append(node.op)
        self._results, self._values = [slot(x) for x in outputs], values
        # An array is dropped after its last use, so that the next one finds its memory in cache.
        last = {at: step for step, (_, reads, _) in enumerate(steps) for at in reads}
        self._steps = [
            (*parts, [at for at in parts[1] if last[at] == step and at not in self._results])
            for step, parts in enumerate(steps)
        ]

    @np.errstate(all="ignore")
    def __call__(self, *given: Any) -> list[Any]:
        values = self._values.copy()
        values[: len(given)] = given
        for call, reads, writes, spent in self._steps:
            values[writes] = call(*[values[at] for at in reads])
            for at in spent:
                values[at] = None
        return [values[at] for at in self._results]


def _rewritten(inputs: Sequence[Graph], outputs: Sequence[Graph]) -> FunctionGraph:
    """A copy that is rewritten for stability and speed, and in which no op stands for a graph."""
    graph = FunctionGraph(inputs, outputs, clone=True)
    with COMPILING:
        optdb.query(RewriteDatabaseQuery(["fast_run"], exclude=_UNWANTED)).rewrite(graph)
    while nested := [x for x in graph.toposort() if isinstance(x.op, OpFromGraph)]:
        graph.replace_all(zip(nested[0].outputs, inline_ofg_node(nested[0]), strict=True))
    return graph


def rewritten(
    layout: Layout, graphs: Sequence[Graph], inputs: Sequence[Graph]
) -> tuple[Layout, list[Graph], list[Graph]]:
    """Rewritten copies of graphs at one point, with the layout and the inputs that they take."""
    parts = zip(layout.variables, layout.shapes, strict=True)
    symbols = {x: pt.tensor(x.name, shape=shape, dtype=x.dtype) for x, shape in parts}
    new = _rewritten([*symbols.values(), *inputs], [substitute(x, symbols) for x in graphs])
    count = len(symbols)
    return Layout(new.inputs[:count], layout.shapes), new.outputs, new.inputs[count:]


def for_large_arrays(inputs: Sequence[Graph], outputs: Sequence[Graph]) -> Callable[..., list[Any]]:
    """The graphs as a function, where they are evaluated so often that rewriting them pays.

    NumPy's vectorised loops beat compiled scalar ones, and are ready at once. So Numba compiles
    only graphs with an op that would loop in Python.
    """
    graph = _rewritten(inputs, outputs)
    program = Program(graph.inputs, graph.outputs)
    if not program.loops:
        return program
    function = compiled(inputs, list(outputs))
    # Numba would compile again for an array of another layout.
    return lambda *given: function(*(np.require(x, None, ["C", "W"]) for x in given))


class AtPoints:
    """Graphs as a function of a matrix of a layout's vectors, and of further inputs.

    Each result has a leading axis over the matrix's rows, of length 1 if it is the same for all.
    """

    def __init__(
        self,
        layout: Layout,
        graphs: Sequence[Graph],
        inputs: Sequence[Graph] = (),
        function_of: Callable[..., Callable[..., list[Any]]] = Program,
    ) -> None:
        batches, outputs = layout.batched(graphs)
        outputs = [y if y.ndim > x.ndim else y[None] for x, y in zip(graphs, outputs, strict=True)]
        self._program = function_of([*batches, *inputs], outputs)
        parts = zip(layout.slices, layout.shapes, batches, strict=True)
        self._parts = [(where, (-1, *shape), batch.dtype) for where, shape, batch in parts]

    def __call__(self, matrix: Floats, *inputs: Any) -> list[Floats]:
        batches = [np.asarray(matrix[:, at], t).reshape(shape) for at, shape, t in self._parts]
        return self._program(*batches, *inputs)


def at_each_point(layout: Layout, graphs: Sequence[Graph]) -> Callable[[Floats], list[Floats]]:
    """``AtPoints`` with results that are new arrays, and have an entry for every point."""
    function = AtPoints(layout, graphs)
    return lambda matrix: [
        np.array(np.broadcast_to(x, (len(matrix), *x.shape[1:]))) for x in function(matrix)
    ]
