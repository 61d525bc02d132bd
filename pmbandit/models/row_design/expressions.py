"""A pull's features as nested tuples, which a file can hold and which become PyTensor graphs.

An expression is a function's name from ``FUNCTIONS`` followed by expressions, or one of these:

- ``("data", name)``: a column, or the position of its level. The arm's name is ``"arm"``.
- ``("number", value)``, ``("whole", value)``, and ``("ones",)`` for a 1 in each row.
- ``("lookup", numbers, position)`` and ``("recode", positions, position)``: an entry of a table.
- ``("interval", breaks, x)``: how many of the breaks are at most x.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmbandit.models.graphs import Graph, constant
from pmbandit.numerics.jit import Floats

type Expression = tuple[Any, ...]

ONES: Expression = ("ones",)
ARM: Expression = ("data", "arm")

_SAME_NAME = "abs ceil cos exp exp2 expm1 floor log log10 log1p log2 sign sin sqrt square tanh"
# The keys are NumPy's names. Saved files hold them, so they are never changed.
FUNCTIONS: dict[str, tuple[int, Callable[..., Graph]]] = {
    **{name: (1, getattr(pt, name)) for name in _SAME_NAME.split()},
    "negative": (1, pt.neg),
    "add": (2, pt.add),
    "subtract": (2, pt.sub),
    "multiply": (2, pt.mul),
    "divide": (2, pt.true_div),
    "floor_divide": (2, pt.floor_div),
    "mod": (2, pt.mod),
    "power": (2, pt.pow),
    "minimum": (2, pt.minimum),
    "maximum": (2, pt.maximum),
    "clip": (3, pt.clip),
    "where": (3, pt.switch),
}
"""Each function's number of arguments, and its graph."""
COMPARISONS: dict[str, Callable[..., Graph]] = {
    "less": pt.lt,
    "less_equal": pt.le,
    "greater": pt.gt,
    "greater_equal": pt.ge,
    "equal": pt.eq,
    "not_equal": pt.neq,
}
"""These give the position 0 or 1."""


def number(value: float) -> Expression:
    """A constant."""
    return ("number", float(value))


def lookup(values: Iterable[float], position: Expression) -> Expression:
    """The number that stands at a position."""
    return ("lookup", tuple(map(float, values)), position)


def product(first: Expression, second: Expression) -> Expression:
    """The product, without needless ones."""
    return second if first == ONES else first if second == ONES else ("multiply", first, second)


def graph_builder(data: Mapping[str, Graph]) -> Callable[[Expression], Graph]:
    """Turns expressions into graphs of ``data``, in which equal parts are one variable."""

    @cache
    def graph(expression: Expression) -> Graph:
        match expression:
            case ("data", name):
                return data[name]
            case ("number", value):
                return pt.constant(np.float64(value))
            case ("ones",):
                return pt.ones_like(data["arm"], dtype="float64")
            case ("whole", value):
                return pt.constant(np.int64(value))
            case ("lookup", values, position):
                return pt.constant(np.array(values, np.float64))[graph(position)]
            case ("recode", values, position):
                return pt.constant(np.array(values, np.int64))[graph(position)]
            case ("interval", breaks, x):
                return pt.ge(graph(x)[:, None], np.array(breaks, np.float64)).sum(1, dtype="int64")
            case (name, left, right) if name in COMPARISONS:
                return COMPARISONS[name](graph(left), graph(right)).astype("int64")
        return FUNCTIONS[expression[0]][1](*map(graph, expression[1:]))

    return graph


def values_at(expressions: Iterable[Expression], rows: Mapping[str, Any]) -> Floats:
    """The expressions' values at some rows, as the columns of a matrix."""
    graph = graph_builder({name: pt.as_tensor(column) for name, column in rows.items()})
    return np.column_stack([constant(graph(expression)) for expression in expressions])
