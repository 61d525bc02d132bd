"""Evaluates a graph as a list of NumPy calls: ready at once, and a few microseconds a call."""

import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from scipy import special

from pmbandit.models.graphs import Graph, Layout, interpreted
from pmbandit.numerics.jit import Floats

# PyTensor would apply these to one number at a time.
_ELEMENTWISE: dict[type, Callable[..., Any]] = {
    ps.Identity: lambda x: x,
    ps.Softplus: lambda x: np.logaddexp(0.0, x),
    ps.Second: lambda like, x: np.broadcast_to(x, np.broadcast(like, x).shape),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Switch: np.where,
}


def _elementwise(node: Any) -> Callable[..., Any] | None:
    op, dtype = node.op.scalar_op, node.outputs[0].dtype
    if isinstance(op, ps.Cast):
        return partial(np.asarray, dtype=dtype)
    if known := _ELEMENTWISE.get(type(op)):
        return lambda *given: np.asarray(known(*given), dtype)
    name, count, _ = getattr(op, "nfunc_spec", None) or ("", 0, 0)
    ufunc = getattr(special if name.startswith("scipy") else np, name.split(".")[-1], None)
    if not isinstance(ufunc, np.ufunc) or dtype not in ("float64", "bool"):
        return None
    is_plain = dtype == "bool" or all(x.dtype == dtype for x in node.inputs)
    call: Callable[..., Any] = ufunc if is_plain else partial(ufunc, dtype=dtype)
    return call if count == len(node.inputs) else lambda *given: reduce(call, given)


def _shortcut(node: Any) -> Callable[..., Any] | None:
    """A direct NumPy call for the commonest ops, which have one output."""
    op = node.op
    if isinstance(op, TypeCastingOp):
        return lambda x: x
    if isinstance(op, Elemwise) and len(node.outputs) == 1 and node.outputs[0].ndim:
        return _elementwise(node)
    if isinstance(op, DimShuffle) and list(op.shuffle) == list(range(node.inputs[0].ndim)):
        index = (*(None if axis == "x" else slice(None) for axis in op.new_order), ...)
        return lambda x: x[index]
    return None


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
        self._steps: list[tuple[Callable[..., Any], list[int], int | slice]] = []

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
            call = _shortcut(node)
            self._steps.append(
                (call, reads, made[0]) if call else (_performed(node), reads, writes)
            )
        self._results, self._values = [slot(x) for x in outputs], values

    @np.errstate(all="ignore")
    def __call__(self, *given: Any) -> list[Any]:
        values = self._values.copy()
        values[: len(given)] = given
        for call, reads, writes in self._steps:
            values[writes] = call(*[values[at] for at in reads])
        return [values[at] for at in self._results]


class AtPoints:
    """Graphs as a function of a matrix of a layout's vectors, and of further inputs.

    Each result has a leading axis over the matrix's rows, of length 1 if it is the same for all.
    """

    def __init__(
        self, layout: Layout, graphs: Sequence[Graph], inputs: Sequence[Graph] = ()
    ) -> None:
        batches, outputs = layout.batched(graphs)
        outputs = [y if y.ndim > x.ndim else y[None] for x, y in zip(graphs, outputs, strict=True)]
        self._program = Program([*batches, *inputs], outputs)
        parts = zip(layout.slices, layout.shapes, batches, strict=True)
        self._parts = [(where, (-1, *shape), batch.dtype) for where, shape, batch in parts]

    def __call__(self, matrix: Floats, *inputs: Any) -> list[Floats]:
        batches = [np.asarray(matrix[:, at], t).reshape(shape) for at, shape, t in self._parts]
        return self._program(*batches, *inputs)
