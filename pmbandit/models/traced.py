"""Graphs of the parameters as one program that a kernel runs at many points; points are columns.

An op on arrays makes a temporary as long as the sample. The kernel keeps a few hundred points in
cache for the whole graph, and skips the zeros of a design.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from pymc.pytensorf import rewrite_pregrad, rvs_in_graph
from pytensor.graph.traversal import toposort
from scipy.linalg import solve_triangular

from pmbandit.models.copying import double_precision
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.graphs import COMPILING, Graph, Layout, substitute, without_checks
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.program import Program, Register, Value
from pmbandit.models.tracing import Tracer
from pmbandit.numerics import formula, linear, tape
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.linear import Rows

_MOST_OPERATIONS = 100_000  # about a third of a second of tracing
_LONGEST_REPEATED = 4  # the terms of a sum that is cheaper to repeat than to store
_ONE, _ZERO = -1, -2

type _Sum = dict[int, float]
"""The factor of each value, by its number. The value ``_ONE`` is 1."""


@dataclass(frozen=True)
class Traced:
    """The entries of each group of graphs are linear in the results of a formula."""

    formula: formula.Formula
    rows: list[Rows]

    def features(self, points: Floats) -> Floats:
        """The formula's results at each column of ``points``."""
        return formula.evaluate(self.formula, np.ascontiguousarray(points))

    def __call__(self, points: Floats) -> Floats:
        """The first group's entries, of shape (entries, points)."""
        return linear.predict(self.rows[0], self.features(points))


class _PointTracer(Tracer):
    """Takes the coordinates of a point where a ``Tracer`` takes the inputs of a row."""

    def __init__(self) -> None:
        self.program, self._work = Program(), 0

    def entries(self, layout: Layout, groups: Sequence[Sequence[Graph]]) -> list[list[int]]:
        """The registers of all entries of each group of graphs."""
        point = np.empty(layout.size, object)
        point[:] = [self.program.instruction(tape.INPUT, j) for j in range(layout.size)]
        parts = zip(layout.variables, layout.slices, layout.shapes, strict=True)
        values = {variable: point[where].reshape(shape) for variable, where, shape in parts}
        graphs = [graph for group in groups for graph in group]
        self._follow(list(toposort(graphs, blockers=layout.variables)), values)
        values |= {x: x.data for x in graphs if x not in values}
        found = [[np.ravel(values[x]) for x in xs] for xs in groups]
        return [[self.program.register(x) for part in parts for x in part] for parts in found]

    def _outputs(self, node: Any, given: list[Any]) -> list[Any]:
        op = getattr(node.op, "core_op", node.op)
        name, sizes = type(op).__name__, [np.size(x) for x in given if isinstance(x, np.ndarray)]
        if name in ("Dot", "SolveTriangular"):
            sizes.append(math.prod(sizes) // max(1, given[0].shape[-1]))
        elif hasattr(op, "scalar_op"):
            sizes.append(math.prod(np.broadcast_shapes(*map(np.shape, given))))
        if any(np.asarray(x).dtype == object for x in given):
            self._work += max(sizes, default=0)
        if self._work > _MOST_OPERATIONS:
            raise NotRecognised("it is too large")
        if name == "MakeVector" and any(np.asarray(x).dtype == object for x in given):
            return [np.array([np.asarray(x).item() for x in given], object)]
        if (
            name == "SolveTriangular"
            and given[0].dtype != object
            and set(given[0].shape[:-2]) <= {1}
        ):
            return [self._solved(op, given[0].reshape(given[0].shape[-2:]), given[1])]
        return super()._outputs(node, given)

    def _solved(self, op: Any, matrix: Floats, right: Any) -> Any:
        """A fixed triangular system, as a multivariate prior has, is a product with its inverse."""
        options = {"lower": op.lower, "unit_diagonal": op.unit_diagonal}
        inverse = solve_triangular(matrix, np.eye(len(matrix)), check_finite=False, **options)
        times, add = (np.frompyfunc(f, 2, 1) for f in (self.program.multiply, self.program.add))
        if op.b_ndim == 1:
            return add.reduce(times(inverse, right[..., None, :]), -1)
        return add.reduce(times(inverse[..., None], right[..., None, :, :]), -2)

    def _scalar(self, op: Any, node: Any) -> Callable[..., Value]:
        """Some ops are spelled with others, for which the kernel has vector loops."""
        program = self.program
        apply, add, times, over = program.apply, program.add, program.multiply, program.divide

        def power(x: Value, y: Value) -> Value:
            if isinstance(y, Register) or y not in (-4, -3, -2, -1, 1, 2, 3, 4):
                return apply(tape.POW, x, y)
            product = reduce(times, [x] * abs(int(y)))
            return product if y > 0 else over(1.0, product)

        def softplus(x: Value) -> Value:
            small = apply(tape.EXP, times(apply(tape.ABS, x), -1.0))
            return add(apply(tape.MAX, x, 0.0), apply(tape.LOG1P, small))

        spelled: dict[str, Callable[..., Value]] = {
            "Pow": power,
            "Softplus": softplus,
            "Sigmoid": lambda x: over(1.0, add(1.0, apply(tape.EXP, times(x, -1.0)))),
            "IsInf": lambda x: apply(tape.EQUAL, apply(tape.ABS, x), math.inf),
        }
        return spelled.get(type(op).__name__) or super()._scalar(op, node)


def _rows(sums: Sequence[_Sum], place: dict[int, int]) -> Rows:
    terms = [[(place[x], factor) for x, factor in each.items() if x != _ONE] for each in sums]
    # The kernel would fill a row up to four terms with 0 times its last, which may be infinite.
    terms = [row + [(place[_ZERO], 0.0)] * (-len(row) % 4) for row in terms]
    flat = np.array([term for row in terms for term in row], np.float64).reshape(-1, 2)
    starts = np.cumsum([0, *map(len, terms)], dtype=np.int64)
    offset = np.array([each.get(_ONE, 0.0) for each in sums], np.float64)
    return starts, flat[:, 0].astype(np.int64), flat[:, 1].copy(), offset


def _values_in(sums: Iterable[_Sum]) -> list[int]:
    return sorted({x for each in sums for x in each} - {_ONE})


class _Steps:
    """Turns a tape into fewer steps, by collecting its sums and constant factors.

    Values are numbered: first the coordinates, then each step's result.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._made: dict[tuple[Any, ...], int] = {}

    def _step(self, *step: Any) -> int:
        return self._made.setdefault(step, self._size + len(self._made))

    def stored(self, terms: _Sum) -> _Sum:
        """The same sum, as a single value."""
        if list(terms.values()) == [1.0] and _ONE not in terms:
            return terms
        return {self._step(formula.LINEAR, *terms.items()): 1.0}

    def _apply(self, operation: int, operands: Sequence[_Sum]) -> _Sum:
        if operation == tape.ADD:
            first, second = operands
            return first | {x: first.get(x, 0.0) + factor for x, factor in second.items()}
        if operation == tape.DIV and list(operands[1]) == [_ONE] and operands[1][_ONE]:
            return self._apply(tape.MUL, [operands[0], {_ONE: 1 / operands[1][_ONE]}])
        for constant, other in (operands, operands[::-1]) if operation == tape.MUL else ():
            if list(constant) == [_ONE] and math.isfinite(constant[_ONE]):
                return {x: constant[_ONE] * factor for x, factor in other.items()}
        return {self._step(operation, *(x for each in operands for x in self.stored(each))): 1.0}

    def follow(self, traced: tape.Tape, wanted: Iterable[int]) -> dict[int, _Sum]:
        """The sums that the registers hold."""
        code, uses, sums = traced[0].tolist(), Counter(wanted), dict[int, _Sum]()
        for register in reversed(range(len(code))):
            if register in uses:
                uses.update(tape.operands(*code[register]))
        for register in sorted(uses):
            operation, a, *_ = code[register]
            if operation in (tape.INPUT, tape.CONSTANT):
                found = {a: 1.0} if operation == tape.INPUT else {_ONE: float(traced[1][a])}
            elif operation < tape.SWITCH:
                raise NotRecognised("a parameter is used as an index")
            else:
                found = self._apply(operation, [sums[x] for x in tape.operands(*code[register])])
            is_stored = uses[register] > 1 and len(found) > _LONGEST_REPEATED
            sums[register] = self.stored(found) if is_stored else found
        return sums

    def finished(self, results: list[int]) -> formula.Formula:
        """The formula, in which a slot is used again once its value has been read last."""
        reads = [
            _values_in([dict(rest)]) if operation == formula.LINEAR else rest
            for operation, *rest in self._made
        ]
        last = {x: k for k, read in enumerate(reads) for x in read} | dict.fromkeys(results, -1)
        slot = {_ZERO: self._size} | {j: j for j in range(self._size)}
        slots, free = self._size + 1, list[int]()
        steps, sums = [], list[_Sum]()
        for k, ((operation, *rest), read) in enumerate(zip(self._made, reads, strict=True)):
            # A loop that wrote to a slot which it reads would not run on vectors.
            slot[self._size + k], slots = (free.pop(), slots) if free else (slots, slots + 1)
            fields = [len(sums)] if operation == formula.LINEAR else [slot[x] for x in read]
            if operation == formula.LINEAR:
                sums.append(dict(rest))
            steps.append([operation, slot[self._size + k], *fields, 0, 0][:5])
            free += [slot[x] for x in dict.fromkeys(read) if last[x] == k]
        table, ends = np.array(steps, np.int64).reshape(-1, 5), [slot[x] for x in results]
        return formula.Formula(table, _rows(sums, slot), slots, np.array(ends, np.int64))


def _traced(layout: Layout, groups: Sequence[Sequence[Graph]]) -> Traced:
    tracer, steps = _PointTracer(), _Steps(layout.size)
    entries = tracer.entries(layout, groups)
    held = steps.follow(tracer.program.finished(0.0)[0], (x for xs in entries for x in xs))
    sums = [[held[x] for x in group] for group in entries]
    # Of a group's entries and the values that they are made of, the fewer become results.
    sums = [xs if len(_values_in(xs)) <= len(xs) else [*map(steps.stored, xs)] for xs in sums]
    results = [*_values_in(x for xs in sums for x in xs), _ZERO]
    place = {x: at for at, x in enumerate(results)}
    return Traced(steps.finished(results), [_rows(xs, place) for xs in sums])


@np.errstate(all="ignore")
def traced(layout: Layout, *groups: Sequence[Graph], probes: Floats) -> Traced | None:
    """Groups of graphs, each with its entries end to end, or None if the tape cannot hold them.

    The program must reproduce the graphs at the rows of ``probes``.
    """
    if any(variable.dtype != "float64" for variable in layout.variables):
        return None
    with COMPILING:
        groups = tuple([rewrite_pregrad(without_checks(x)) for x in group] for group in groups)
    try:
        found = _traced(layout, groups)
    except (NotRecognised, NotImplementedError, TypeError):  # an op's code may refuse symbols
        return None
    features = found.features(probes.T)
    for group, rows in zip(groups, found.rows, strict=True):
        parts = AtPoints(layout, group)(probes)
        true = layout.pack(np.broadcast_to(x, (len(probes), *x.shape[1:])) for x in parts)
        if not np.allclose(linear.predict(rows, features).T, true, 1e-7, 1e-9, equal_nan=True):
            return None
    return found


@double_precision()
def traced_scores(prior: Prior, likelihood: Likelihood) -> Traced | None:
    """Each arm's score as a function of the parameters' values."""
    symbols = [variable.type() for variable in prior.variables]
    swap = dict(zip(prior.variables, symbols, strict=True))
    score = substitute(likelihood.by_entry(likelihood.score()), swap)
    if rvs_in_graph([score]):
        return None
    return traced(Layout(symbols, prior.layout.shapes), [score], probes=prior.probes)
