"""Translates each factor of a formula, such as ``log(income)``, into expressions.

What depends only on the arm, or only on one column of levels, has few values. formulaic evaluates
it for each, so it may be any code. The rest is translated operation by operation.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit import checks
from pmbandit.design import as_factor, centre_and_scale
from pmbandit.models.row_design import expressions
from pmbandit.models.row_design.expressions import ARM, Expression, lookup, number
from pmbandit.models.row_design.splines import SPLINES, spline_columns
from pmbandit.models.row_design.tables import Tables
from pmbandit.numerics.jit import Floats

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_BOOLEAN = (False, True)
_HIGHEST_DEGREE = 8


class Levels(NamedTuple):
    """A factor in the statistical sense."""

    position: Expression
    labels: tuple[Any, ...]


class Numbers(NamedTuple):
    """One or more numeric columns, by the endings of their names."""

    columns: dict[str, Expression]
    is_spline: bool = False


def column_node(name: Any) -> ast.expr:
    """The node that stands for a column, whatever its name."""
    return ast.Call(ast.Name("Q"), [ast.Constant(name)], [])


def parse(code: str, columns: Collection[Any]) -> ast.expr:
    """A factor's code, in which each mention of a column is a ``column_node``."""

    class Quote(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return column_node(node.id) if node.id in columns else node

        def visit_Call(self, node: ast.Call) -> ast.AST:
            function = node.func  # A column may have the name of a function, such as `scale`.
            self.generic_visit(node)
            node.func = function if isinstance(function, ast.Name) else node.func
            return node

    quoted = re.sub(r"`([^`]*)`", lambda found: f"Q({found[1]!r})", code)
    node: ast.expr = Quote().visit(ast.parse(quoted.strip(), mode="eval").body)
    return node


def column_of(node: ast.AST) -> Any:
    """The name in a ``column_node``, or None for any other node."""
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
            return name
    return None


def sources(node: ast.AST) -> frozenset[Any]:
    """The columns that some code mentions."""
    return frozenset(map(column_of, ast.walk(node))) - {None}


def declared_factors(node: ast.AST) -> Iterator[tuple[str, Any]]:
    """The columns that stand alone inside ``C(...)``, each with its ``levels=`` or None."""
    for part in ast.walk(node):
        match part:
            case ast.Call(ast.Name("C"), [first, *_], keywords) if column_of(first) is not None:
                given = [_evaluate(k.value, {}) for k in keywords if k.arg == "levels"]
                yield column_of(first), list(given[0]) if given else None


def translate(node: ast.expr, tables: Tables) -> Levels | Numbers:
    """A factor as expressions of a pull's data."""
    names, name = sources(node), column_of(node)
    match node:
        case ast.Call(ast.Name("C"), [first, *rest], keywords):
            if any(isinstance(x, ast.Dict | ast.List) for x in rest) or any(
                k.arg == "contrasts" and isinstance(k.value, ast.Dict | ast.List) for k in keywords
            ):
                raise ValueError("each level has its own effect, so C takes no contrast matrix")
            return _as_levels(first, tables)
    if name in tables.sample.columns:
        levels = tables.levels(name)
        if levels is None:
            return _single(("data", name))
        if name not in tables.numbers:
            return Levels(("data", name), tuple(levels))
    if table := _few_values(names, tables):
        return _tabulated(_evaluate(node, table[0]), table[1], ast.unparse(node))
    return _by_operation(node, tables)


def _by_operation(node: ast.expr, tables: Tables) -> Levels | Numbers:
    def of(*parts: ast.expr) -> list[Expression]:
        return [_as_number(part, tables) for part in parts]

    def truth(part: ast.expr) -> Expression:
        if not isinstance(found := translate(part, tables), Levels) or found.labels != _BOOLEAN:
            raise ValueError("&, | and ~ need comparisons or booleans")
        return found.position

    match node:
        case ast.BinOp(left, ast.BitAnd() | ast.BitOr() as op, right):
            function = "minimum" if isinstance(op, ast.BitAnd) else "maximum"
            return Levels((function, truth(left), truth(right)), _BOOLEAN)
        case ast.UnaryOp(ast.Invert(), operand):
            return Levels(("recode", (1, 0), truth(operand)), _BOOLEAN)
        case ast.UnaryOp(ast.USub(), operand):
            return _single(("negative", *of(operand)))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _single((_OPERATORS[type(op)], *of(left, right)))
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            return Levels((_OPERATORS[type(comparison)], *of(left, right)), _BOOLEAN)
        case ast.Call(ast.Name("I"), [inner], []):
            return translate(inner, tables)
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("np"), name), args, []) if (
            name in expressions.FUNCTIONS and len(args) == expressions.FUNCTIONS[name][0]
        ):
            return _single((name, *of(*args)))
        case ast.Call(ast.Name(name), [first, *rest], keywords) if name in SPLINES or (
            name in _FROM_SAMPLE
        ):
            (x,) = of(first)
            typical = finite_values([x], sources(first), tables)[:, 0]
            settings = [_evaluate(part, {}) for part in rest]
            named = {str(k.arg): _evaluate(k.value, {}) for k in keywords}
            if name in _FROM_SAMPLE:
                return _FROM_SAMPLE[name](name, x, typical, *settings, **named)
            basis = spline_columns(name, x, typical, settings, named)
            return Numbers({f"[{label}]": column for label, column in basis.items()}, True)
    raise ValueError(
        "on visitors' numbers a formula takes arithmetic, comparisons, I, C, center, scale, poly, "
        "bs, cr, cc and NumPy's usual functions; compute anything else as a column of context"
    )


def finite_values(
    columns: Collection[Expression], names: Collection[str], tables: Tables
) -> Floats:
    """Expressions of some columns at typical pulls."""
    values = expressions.values_at(columns, tables.rows(names))
    if not np.isfinite(values).all():
        where = "an arm" if tables.of_arms(names) else "a row of context"
        raise ValueError(f"it is {values[~np.isfinite(values)][0]} for {where}")
    return values


def _polynomial(
    name: str, x: Expression, typical: Floats, degree: int = 1, raw: bool = False
) -> Numbers:
    """Powers, which are made orthogonal when their term is standardised."""
    if checks.whole("degree", degree) > _HIGHEST_DEGREE:
        raise ValueError(f"the degree may be at most {_HIGHEST_DEGREE}: use a spline instead")
    centre, scale = (0.0, 1.0) if raw else centre_and_scale(typical)
    z = ("divide", ("subtract", x, number(centre)), number(scale))
    columns: dict[str, Expression] = {}
    for k in range(1, degree + 1):
        mean = 0 if raw else (((typical - centre) / scale) ** k).mean()
        columns[f"[{k}]"] = ("subtract", ("power", z, ("whole", k)), number(mean))
    return Numbers(columns)


def _rescaled(name: str, x: Expression, typical: Floats, *args: Any, **keywords: Any) -> Numbers:
    from formulaic.transforms import TRANSFORMS

    state: dict[str, Any] = {}
    TRANSFORMS[name](typical, *args, **keywords, _state=state)
    shifted = ("subtract", x, number(state["center"] or 0))
    return _single(("divide", shifted, number(state["scale"] or 1)))


_FROM_SAMPLE: dict[str, Callable[..., Numbers]] = {
    "poly": _polynomial,
    **dict.fromkeys(("center", "scale", "standardize"), _rescaled),
}


def _single(expression: Expression) -> Numbers:
    return Numbers({"": expression})


def _as_number(node: ast.expr, tables: Tables) -> Expression:
    if not sources(node):
        return number(_evaluate(node, {}))
    found = translate(node, tables)
    if isinstance(found, Numbers) and len(found.columns) == 1:
        return next(iter(found.columns.values()))
    if isinstance(found, Numbers) or any(isinstance(label, str) for label in found.labels):
        raise ValueError("arithmetic needs single numbers: join it to other factors with `:`")
    return lookup(found.labels, found.position)


def _as_levels(node: ast.expr, tables: Tables) -> Levels:
    if table := _few_values(sources(node), tables):
        if (name := column_of(node)) in tables.sample.columns:
            return Levels(table[1], tuple(table[0][name]))
        values = pd.Series(_evaluate(node, table[0])).astype("category")
        found = _tabulated(values, table[1], ast.unparse(node))
    else:
        found = translate(node, tables)
    if isinstance(found, Numbers):
        raise ValueError("its levels are not known beforehand: compute it as a column of context")
    return found


def _few_values(
    names: Collection[Any], tables: Tables
) -> tuple[dict[Any, "pd.Series[Any]"], Expression] | None:
    """If these columns follow from one position: their values at each, and that position."""
    if tables.of_arms(names):
        arms = tables.arms
        for name in set(names) & set(arms.columns):
            as_factor(arms[name])  # This refuses a missing value by its arm.
        labels = pd.Series(pd.Categorical.from_codes(np.arange(len(arms)), arms.index), arms.index)
        return {"arm": labels} | dict(arms.items()), ARM
    name, *others = names
    if others or (levels := tables.levels(name)) is None:
        return None
    dtype = None if name in tables.numbers else tables.sample[name].dtype
    is_plain = levels.dtype == bool or name in tables.numbers
    return {name: pd.Series(levels, dtype=None if is_plain else dtype)}, ("data", name)


def _evaluate(node: ast.expr, columns: Mapping[Any, Any]) -> Any:
    from formulaic.transforms import TRANSFORMS

    def column(name: Any) -> Any:
        if name not in columns:
            raise ValueError(f"{name!r} is no column that can stand there")
        return columns[name]

    # A formula is the caller's own code, as it is for formulaic. None is ever read from a file.
    with np.errstate(all="ignore"):
        value = eval(ast.unparse(node), {**TRANSFORMS, "Q": column})
    kind = getattr(getattr(value, "__formulaic_metadata__", None), "kind", None)
    value = getattr(value, "__wrapped__", value)
    return pd.Categorical(value) if getattr(kind, "value", None) == "categorical" else value


def _tabulated(value: Any, position: Expression, name: str) -> Levels | Numbers:
    """What was evaluated at each value of a position."""
    if isinstance(value, Mapping):
        return Numbers({f"[{key}]": lookup(value[key], position) for key in value}, True)
    if np.ndim(value) == 0:
        raise ValueError("it is one number, and not a column")
    if np.ndim(value) == 2:
        columns = enumerate(np.asarray(value).T, 1)
        return Numbers({f"[{at}]": lookup(column, position) for at, column in columns})
    series = pd.Series(value, name=name)
    if pd.api.types.is_bool_dtype(series) and not isinstance(series.dtype, pd.CategoricalDtype):
        codes, labels = series.to_numpy(np.int64), _BOOLEAN
    elif pd.api.types.is_numeric_dtype(series):
        return _single(lookup(series, position))
    else:
        factor = pd.Categorical(series)
        if factor.isna().any():
            raise ValueError("it has no level for some of its rows")
        codes, labels = factor.codes, tuple(factor.categories)
    if np.array_equal(codes, np.arange(len(codes))):
        return Levels(position, labels)
    return Levels(("recode", tuple(codes.tolist()), position), labels)
