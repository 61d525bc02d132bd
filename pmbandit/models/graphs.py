"""Looking into PyTensor graphs, and evaluating them at many points at once."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import constant_fold, rvs_in_graph
from pytensor.compile.mode import Mode
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import equal_computations
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import Subtensor

from pmbandit.errors import UnsupportedModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOGIT, PROBIT, inverse_link

type Graph = Any

COMPILING = threading.RLock()
"""Held while PyTensor builds a function, for which it changes the whole process's settings.

Two threads at once would each put back the other's, and leave the user's own code interpreted.
"""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=COMPILING.acquire,
        after_in_parent=COMPILING.release,
        after_in_child=COMPILING.release,
    )

_ARITHMETIC = "Add Sub Mul Neg Sqr Identity Second Sum Dot StructuredDot CumOp"
_SHAPING = "DimShuffle Reshape SpecifyShape Alloc Join MakeVector Repeat JoinDims SplitDims"
_INDEXING = "Subtensor AdvancedSubtensor IncSubtensor AdvancedIncSubtensor"
_POLYNOMIAL = frozenset(f"{_ARITHMETIC} {_SHAPING} {_INDEXING}".split())
RATIONAL = frozenset({"TrueDiv", "Reciprocal", "Sqrt", "Pow"})


def _core(op: Any) -> Any:
    """The op that an ``Elemwise`` or a ``Blockwise`` repeats, or else the op itself."""
    return getattr(op, "scalar_op", getattr(op, "core_op", op))


def parameters_of(rv: Graph) -> list[Graph]:
    """The parameters of a distribution, as its op holds them."""
    return list(rv.owner.op.dist_params(rv.owner))


def depends_on(graph: Graph, variables: Iterable[Graph]) -> bool:
    """Whether any of ``variables`` is the graph or stands in it."""
    return not set(variables).isdisjoint(ancestors([graph]))


def uses_values(graph: Graph, variables: Iterable[Graph]) -> bool:
    """Whether the graph depends on the values of any of ``variables``, not on their shapes only."""

    def inputs(x: Graph) -> list[Graph]:
        if x.owner is None or isinstance(x.owner.op, Shape | Shape_i):
            return []
        return list(x.owner.inputs[isinstance(_core(x.owner.op), ps.Second) :])

    return not set(variables).isdisjoint(walk([graph], inputs))


def uncast(graph: Graph) -> Graph:
    """The graph before any changes of its type at the end."""
    is_cast = graph.owner and isinstance(_core(graph.owner.op), ps.Cast)
    return uncast(graph.owner.inputs[0]) if is_cast else graph


def is_polynomial(graph: Graph, variables: Iterable[Graph], also: Iterable[str] = ()) -> bool:
    """Whether only sums, products, indexing and the ops in ``also`` lead from the variables.

    Such a graph has no kink or threshold to hide, so if it equals a formula at a few random
    points, it equals it everywhere. That lets the reader accept any spelling.
    """
    varying, allowed = set(variables), _POLYNOMIAL.union(also)
    for node in toposort([graph], blockers=varying):
        used = [x in varying for x in node.inputs]
        op = _core(node.op)
        name = type(op).__name__
        if not any(used) or name in ("Shape", "Shape_i"):
            continue
        if not (
            name in allowed
            or isinstance(op, TypeCastingOp)
            or (name == "TrueDiv" and not used[1])
            or (name == "Cast" and node.outputs[0].dtype == "float64")
        ):
            return False
        varying.update(node.outputs)
    return True


def shape_of(variable: Graph) -> tuple[int, ...]:
    """The shape of a variable in a model whose data are frozen."""
    known = variable.type.shape
    return tuple(map(int, constant_fold(tuple(variable.shape)) if None in known else known))


def with_known_lengths(graph: Graph, blockers: Iterable[Graph]) -> Graph:
    """The graph with a number wherever it reads the length of an axis whose length is fixed."""
    return _with_known_lengths([graph], blockers)[0]


def _with_known_lengths(graphs: Sequence[Graph], blockers: Iterable[Graph]) -> list[Graph]:
    known = {}
    for node in toposort(graphs, blockers):
        shape = node.inputs[0].owner if isinstance(node.op, Subtensor) else None
        if shape and isinstance(shape.op, Shape) and not node.outputs[0].ndim:
            axis = getattr(node.inputs[1], "data", None)
            if axis is not None and (length := shape.inputs[0].type.shape[int(axis)]) is not None:
                known[node.outputs[0]] = pt.constant(length, dtype="int64")
    return [substitute(graph, known) for graph in graphs] if known else list(graphs)


def compiled(inputs: Sequence[Graph], outputs: Any, mode: Any = "NUMBA") -> Callable[..., Any]:
    """A function that threads may share, by default compiled with Numba."""
    with COMPILING:
        function = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    lock = threading.Lock()  # a PyTensor function keeps its arguments in itself

    def call(*arguments: Any) -> Any:
        with lock, np.errstate(all="ignore"):
            return function(*arguments)

    return call


def interpreted(inputs: Sequence[Graph], outputs: Any) -> Callable[..., Any]:
    """A function that runs on NumPy, op by op: ready at once, and with no compiler."""
    return compiled(inputs, outputs, Mode("py", None))


def constant(graph: Graph) -> Floats:
    """The value of a graph without variables."""
    value = graph.data if hasattr(graph, "data") else interpreted([], graph)()
    return np.asarray(value, dtype=np.float64)


def without_checks(log_density: Graph) -> Graph:
    """The graph with −∞ where PyMC would raise for a parameter out of range.

    It is a copy, so its random variables must have been replaced before.
    """
    rewrite = in2out(local_check_parameter_to_ninf_switch)
    return rewrite_graph(clone_replace(log_density), include=(), custom_rewrite=rewrite)


class Layout:
    """Lays variables end to end in a vector, and evaluates graphs at a matrix of such vectors.

    ``observed`` gives the data of any observed variable that may stand in those graphs.
    """

    def __init__(
        self,
        variables: Sequence[Graph],
        shapes: Sequence[tuple[int, ...]],
        observed: Mapping[Graph, Graph] = {},
    ) -> None:
        self.variables, self.shapes, self._observed = list(variables), list(shapes), observed
        self.names: list[str] = [variable.name for variable in variables]
        ends = np.cumsum([0, *map(math.prod, shapes)])
        self.slices = [slice(int(a), int(b)) for a, b in pairwise(ends)]
        self.size = int(ends[-1])

    def pack(self, values: Iterable[Any]) -> Floats:
        """Each variable's values, with a leading axis of draws, as one matrix."""
        arrays = [np.asarray(value, dtype=np.float64) for value in values]
        return np.hstack([array.reshape(len(array), -1) for array in arrays])

    def unpack(self, matrix: Floats) -> dict[str, Floats]:
        """The inverse of ``pack``, by name."""
        parts = zip(self.names, self.slices, self.shapes, strict=True)
        return {name: matrix[:, where].reshape(-1, *shape) for name, where, shape in parts}

    def named(self, vector: Floats) -> dict[str, Any]:
        """One vector as a PyMC point: by name, and in each variable's own precision."""
        parts = zip(self.variables, self.slices, self.shapes, strict=True)
        return {v.name: vector[at].reshape(shape).astype(v.dtype) for v, at, shape in parts}

    def batched(
        self, graphs: Sequence[Graph], batches: Sequence[Graph] = ()
    ) -> tuple[list[Graph], list[Graph]]:
        """Each variable with a leading axis, and the graphs, which gain it through them."""
        symbols = [variable.type() for variable in self.variables]
        swap = dict(zip(self.variables, symbols, strict=True)) | dict(self._observed)
        # A length that is read off a batch would be a batch itself, and force a loop over it.
        graphs = [substitute(graph, swap) for graph in graphs]
        graphs = _with_known_lengths(graphs, ())
        if stray := rvs_in_graph(graphs):
            raise UnsupportedModel(
                f"the model uses a random variable ({next(iter(stray))}) that is not one of its "
                "own: create it inside the model, with a name, not with .dist()"
            )
        batches = batches or [
            pt.tensor(shape=(None, *shape), dtype=symbol.dtype)
            for symbol, shape in zip(symbols, self.shapes, strict=True)
        ]
        return list(batches), vectorize_graph(graphs, dict(zip(symbols, batches, strict=True)))

    def vectorize(self, graphs: Sequence[Graph]) -> tuple[Graph, list[Graph]]:
        """A matrix input, and the graphs with a leading axis over its rows."""
        matrix = pt.tensor("points", shape=(None, self.size), dtype="float64")
        rows = matrix.shape[0]
        batches = [
            matrix[:, where].reshape((rows, *shape)).astype(variable.dtype)
            for variable, where, shape in zip(self.variables, self.slices, self.shapes, strict=True)
        ]
        return matrix, [
            out if out.ndim > graph.ndim else pt.broadcast_to(out, (rows, *out.shape))
            for graph, out in zip(graphs, self.batched(graphs, batches)[1], strict=True)
        ]

    def function(self, graphs: Sequence[Graph], *inputs: Graph) -> Callable[..., list[Floats]]:
        """The graphs as an interpreted function of a matrix, and of any further inputs."""
        matrix, outputs = self.vectorize(graphs)
        return interpreted([matrix, *inputs], outputs)


def substitute(graph: Graph, replacements: Mapping[Graph, Graph]) -> Graph:
    """The graph with some variables replaced, all at once.

    Unlike ``clone_replace`` it copies only what changes: a copied random variable would no longer
    be the model's.
    """
    new = dict(replacements)
    for node in toposort([graph], blockers=replacements):
        if any(x in new for x in node.inputs):
            rebuilt = node.clone_with_new_inputs([new.get(x, x) for x in node.inputs], strict=False)
            for old, output in zip(node.outputs, rebuilt.outputs, strict=True):
                new.setdefault(old, output)
    return new.get(graph, graph)


def logp(rv: Graph, value: Graph, variables: Iterable[Graph]) -> Graph:
    """``pm.logp``, with the model's variables hidden from it, since it would copy them."""
    hidden, at = {x: x.type() for x in variables if x is not rv}, value.type()
    log_density = pm.logp(substitute(rv, hidden), at)
    return substitute(log_density, {at: value} | {symbol: x for x, symbol in hidden.items()})


def find_link(p: Graph, variables: Iterable[Graph]) -> tuple[int, Graph] | None:
    """The link and the graph of η, if the probability ``p`` is exactly Φ(η) or σ(η)."""
    variables = list(variables)
    if p.owner and isinstance(_core(p.owner.op), ps.Exp):
        for x in ancestors(p.owner.inputs, blockers=variables):
            if x.type == p.type and equal_computations(
                [p], [pt.exp(pm.logcdf(pm.Normal.dist(), x))]
            ):
                return PROBIT, x
    squashers = (ps.Erf, ps.Erfc, ps.Sigmoid)
    nodes = [n for n in toposort([p], blockers=variables) if isinstance(_core(n.op), squashers)]
    if not nodes:
        return None
    node = nodes[-1]
    (inner,), (outer,) = node.inputs, node.outputs
    hole = outer.type()  # stands for the squashed value, to see what is done with it
    around = substitute(p, {outer: hole})
    if depends_on(around, variables) or not is_polynomial(around, [hole]):
        return None

    def straightened(x: Graph) -> Graph:
        """p with F(y) replaced by y, where F is Φ or σ. If p is F(η), that leaves η."""
        y = np.sqrt(2.0) * x
        op = type(_core(node.op))
        return substitute(around, {hole: {ps.Erf: 2 * y - 1, ps.Erfc: -2 * y, ps.Sigmoid: x}[op]})

    link = LOGIT if isinstance(_core(node.op), ps.Sigmoid) else PROBIT
    size = [3 if length is None else length for length in inner.type.shape]
    on_rows = depends_on(inner, [x for x in variables if x.owner is None])
    probe = pt.as_tensor(np.random.default_rng(0).normal(size=size if on_rows else shape_of(inner)))
    rate, eta = interpreted([], [substitute(around, {hole: node.op(probe)}), straightened(probe)])()
    for shift in (0, 1):  # 1 − F(y) is F(−y), and was straightened to 1 − y
        if np.allclose(rate, inverse_link(link, eta - shift), rtol=0, atol=1e-12):
            return link, straightened(inner) - shift if shift else straightened(inner)
    return None
