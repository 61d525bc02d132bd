"""Runs a graph on the symbols of one row, which leaves a program that holds for every row."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.subtensor import indices_from_subtensor

from pmbandit.models import graphs
from pmbandit.models.graphs import Graph
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.program import Program, Value
from pmbandit.numerics import tape

type Array = NDArray[Any]
"""Numbers, or with the dtype ``object`` any ``program.Value``."""

_INSTRUCTIONS = {
    **{"Maximum": tape.MAX, "Minimum": tape.MIN, "LT": tape.LESS, "LE": tape.AT_MOST},
    **{"EQ": tape.EQUAL, "NEQ": tape.UNEQUAL, "IntDiv": tape.FLOOR_DIV, "Mod": tape.MOD},
    **{"Abs": tape.ABS, "Sign": tape.SIGN, "Floor": tape.FLOOR, "Ceil": tape.CEIL},
    **{"Trunc": tape.TRUNC, "RoundHalfToEven": tape.ROUND, "Sqrt": tape.SQRT, "Pow": tape.POW},
    **{"Exp": tape.EXP, "Expm1": tape.EXPM1, "Log": tape.LOG, "Log1p": tape.LOG1P},
    **{"Sin": tape.SIN, "Cos": tape.COS, "Tan": tape.TAN, "ArcTan": tape.ARCTAN},
    **{"Tanh": tape.TANH, "ArcSinh": tape.ARCSINH, "Sigmoid": tape.SIGMOID},
    **{"Softplus": tape.SOFTPLUS, "Erf": tape.ERF, "Erfc": tape.ERFC, "GammaLn": tape.LOG_GAMMA},
}
_ON_BOOLEANS = {"AND": tape.MIN, "OR": tape.MAX, "XOR": tape.UNEQUAL, "Add": tape.MAX}
_SHAPES = ("Shape", "Shape_i")
# These only move elements about, so their own code serves arrays of symbols too.
_MOVING = (*_SHAPES, "DimShuffle", "Reshape", "Repeat", "JoinDims", "SplitDims", "Split")


def _is_symbolic(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def _symbols(x: Any) -> Array:
    array = np.asarray(x)
    return array if array.dtype == object else array.astype(np.float64).astype(object)


def _each(function: Callable[..., Value], *arrays: Any) -> Array:
    return _symbols(np.frompyfunc(function, len(arrays), 1)(*map(_symbols, arrays)))


def _perform(node: Any, values: Sequence[Any]) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


class Tracer:
    """Follows graphs of a row's data and of ``parameters``, which are given with any value."""

    def __init__(self, row: Sequence[tuple[Graph, tuple[int, ...]]]) -> None:
        """``row`` has the arm's variable and then each input's, with the shape for one pull."""
        self.program = program = Program()
        self.pieces: list[Graph] = []
        """The graphs of parameters alone whose elements the program's ``factors`` number."""
        self._row, width = {row[0][0]: _symbols([program.arm])}, 0
        for variable, shape in row[1:]:
            columns = range(width, width := width + math.prod(shape))
            loaded = [program.instruction(tape.INPUT, column) for column in columns]
            self._row[variable] = _symbols(loaded).reshape(1, *shape)

    def trace(self, graph: Graph, varying: Mapping[Graph, Any], fixed: Mapping[Graph, Any]) -> Any:
        """The value of a graph by row. Both mappings give parameters a value of the right shape.

        The ``fixed`` ones keep it.
        """
        values: dict[Graph, Any] = dict(self._row)
        by_row, moving, nodes = set(values), set(varying), []
        for node in toposort([graph], blockers=[*values, *varying, *fixed]):
            if not by_row.isdisjoint(node.inputs):
                by_row.update(node.outputs)
                nodes.append(node)
            elif not moving.isdisjoint(node.inputs) and type(node.op).__name__ not in _SHAPES:
                moving.update(node.outputs)
        needed = dict.fromkeys([*(x for node in nodes for x in node.inputs), graph])
        values |= {x: x.data for x in needed if isinstance(x, Constant)}
        outside, given = (
            [x for x in needed if x not in by_row and x not in values],
            {**varying, **fixed},
        )
        numbers = graphs.interpreted(list(given), outside)(*given.values())
        for x, value in zip(outside, numbers, strict=True):
            values[x] = value
            if x in moving:
                self.pieces.append(x)
                values[x] = _each(lambda _: self.program.parameter(), value)
        self._follow(nodes, values)
        return _symbols(values[graph]).item()

    def _follow(self, nodes: Sequence[Any], values: dict[Graph, Any]) -> None:
        for node in nodes:
            given = [x.data if isinstance(x, Constant) else values[x] for x in node.inputs]
            values.update(zip(node.outputs, self._outputs(node, given), strict=True))

    def _outputs(self, node: Any, given: list[Any]) -> list[Any]:
        op, name = node.op, type(node.op).__name__
        if isinstance(op, OpFromGraph):
            inner = dict(zip(op.inner_inputs, given, strict=True))
            self._follow(list(toposort(op.inner_outputs)), inner)
            return [inner[x] for x in op.inner_outputs]
        if not any(map(_is_symbolic, given)) or name in _MOVING:
            return _perform(node, given)
        if isinstance(op, TypeCastingOp | CheckAndRaise) or name == "SpecifyShape":
            return given[:1]
        if isinstance(op, Elemwise):
            return [_each(self._scalar(op.scalar_op, node), *given)]
        return [self._array(node, given)]

    def _array(self, node: Any, given: list[Any]) -> Array:
        op, program, first = node.op, self.program, _symbols(given[0])
        if isinstance(op, CAReduce):
            axes = tuple(range(first.ndim)) if op.axis is None else op.axis
            return _reduced(self._scalar(op.scalar_op, node), first, axes)
        match type(getattr(op, "core_op", op)).__name__:
            case "Dot":
                if (second := _symbols(given[1])).ndim > 1 and first.ndim > 1:
                    first, second = first[..., None], second[..., None, :, :]
                elif second.ndim > 1:
                    first = first[:, None]
                axis = -2 if second.ndim > 1 else -1
                return _reduced(program.add, _each(program.multiply, first, second), (axis,))
            case "Alloc":
                return np.broadcast_to(first, tuple(map(int, given[1:])))
            case "Join":
                axis, *parts = (op.axis, *given) if hasattr(op, "axis") else given
                return np.concatenate([*map(_symbols, parts)], int(axis))
            case "CumOp":
                step = np.frompyfunc(program.add if op.mode == "add" else program.multiply, 2, 1)
                return step.accumulate(first, op.axis)
            case "SearchsortedOp" if len(given) == 2:
                below = partial(program.apply, tape.LESS if op.side == "left" else tape.AT_MOST)
                return _reduced(
                    program.add, _each(below, first, _symbols(given[1])[..., None]), (-1,)
                )
            case "Subtensor" | "AdvancedSubtensor" if hasattr(op, "idx_list"):
                return self._indexed(first, indices_from_subtensor(given[1:], op.idx_list))
            case "IncSubtensor" | "AdvancedIncSubtensor" if not any(map(_is_symbolic, given[2:])):
                index, out = indices_from_subtensor(given[2:], op.idx_list), first.copy()
                if op.set_instead_of_inc:
                    out[index] = _symbols(given[1])[()]  # a single cell would hold the array itself
                else:
                    np.frompyfunc(program.add, 2, 1).at(out, index, _symbols(given[1]))
                return out
        raise NotRecognised(f"its predictor uses {op}")

    def _indexed(self, array: Array, index: tuple[Any, ...]) -> Array:
        """``array[index]``, where the row may decide some of the indices."""
        axes = [axis for axis, x in enumerate(index) if _is_symbolic(x)]
        if not axes:
            return _symbols(array[index])
        if any(isinstance(x, np.ndarray) and x.dtype == bool for x in index):
            raise NotRecognised("its predictor is indexed with a mask")
        # Each such index is replaced by the numbers of its elements, to see where NumPy puts them.
        shape, numbered = list(array.shape), list(index)
        for axis in axes:
            shape[axis] = index[axis].size
            numbered[axis] = np.arange(shape[axis]).reshape(index[axis].shape)
        grids = [np.broadcast_to(x, shape)[*numbered] for x in np.indices(shape, sparse=True)]
        out = np.empty(grids[0].shape, object)
        for at in np.ndindex(out.shape):
            where = [slice(None) if a in axes else grid[at] for a, grid in enumerate(grids)]
            by = (self.program.position(index[a].flat[grids[a][at]], array.shape[a]) for a in axes)
            out[at] = self.program.choose(array[*where], tuple(by))
        return out

    def _scalar(self, op: Any, node: Any) -> Callable[..., Value]:
        """A scalar op, as a function of values."""
        program, name, dtype = self.program, type(op).__name__, node.outputs[0].dtype
        apply, add, multiply = program.apply, program.add, program.multiply
        if dtype == "bool" and name in _ON_BOOLEANS:
            return lambda *xs: reduce(partial(apply, _ON_BOOLEANS[name]), xs)
        if name in _INSTRUCTIONS:
            return partial(apply, _INSTRUCTIONS[name])
        if name == "Cast" and dtype != "float64":
            if dtype == "bool":
                return partial(apply, tape.UNEQUAL, 0.0)
            return partial(apply, tape.SINGLE if dtype == "float32" else tape.TRUNC)
        composed: dict[str, Callable[..., Value]] = {
            "Add": lambda *xs: reduce(add, xs),
            "Mul": lambda *xs: reduce(multiply, xs),
            "Sub": lambda x, y: add(x, multiply(y, -1.0)),
            "Neg": lambda x: multiply(x, -1.0),
            "Sqr": lambda x: multiply(x, x),
            "TrueDiv": program.divide,
            "Reciprocal": partial(program.divide, 1.0),
            "Switch": program.switch,
            "Identity": lambda x: x,
            "Cast": lambda x: x,
            "Second": lambda _, y: y,
            "GT": lambda x, y: apply(tape.LESS, y, x),
            "GE": lambda x, y: apply(tape.AT_MOST, y, x),
            "IsNan": lambda x: apply(tape.UNEQUAL, x, x),
            "Clip": lambda x, low, high: apply(tape.MIN, apply(tape.MAX, x, low), high),
            "Log2": lambda x: program.divide(apply(tape.LOG, x), math.log(2)),
            "Log10": lambda x: program.divide(apply(tape.LOG, x), math.log(10)),
            "Exp2": partial(apply, tape.POW, 2.0),
        }
        if dtype == "bool":
            composed["Invert"] = partial(apply, tape.EQUAL, 0.0)
        if name not in composed:
            raise NotRecognised(f"its predictor uses {op}")
        return composed[name]


def _reduced(step: Callable[..., Value], array: Array, axes: Sequence[int]) -> Array:
    for axis in sorted(axes, reverse=True):
        start = {} if array.shape[axis] else {"initial": 0.0}
        array = _symbols(np.frompyfunc(step, 2, 1).reduce(array, axis, **start))
    return array
