"""The terms of a row model's predictor, from a formula or by default."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.design import check_formula
from pmbandit.models.row_design import factors
from pmbandit.models.row_design.expressions import ARM, values_at
from pmbandit.models.row_design.factors import Levels, Numbers
from pmbandit.models.row_design.tables import Tables, check_sample

INTERCEPT = "Intercept"


@dataclass(frozen=True, eq=False)
class Factor:
    """One of the things that a term multiplies."""

    name: str
    value: Levels | Numbers
    sources: frozenset[Any]
    of_arms: bool
    """Whether it is the same for all visitors."""
    is_column: bool


class Term(NamedTuple):
    """A product of factors. Terms of one ``pool`` share a learned scale."""

    factors: tuple[Factor, ...]
    pool: str

    @property
    def name(self) -> str:
        """As in a formula."""
        return ":".join(factor.name for factor in self.factors) or INTERCEPT

    @property
    def of_arms(self) -> bool:
        """Whether it is the same for all visitors."""
        return all(factor.of_arms for factor in self.factors)

    @property
    def levels(self) -> list[Levels]:
        """Its factors that are not numbers."""
        return [factor.value for factor in self.factors if isinstance(factor.value, Levels)]


def read_terms(
    arms: pd.DataFrame, formula: str | None, context: Any, pooled: bool
) -> tuple[Tables, list[Term]]:
    """The checked tables and the terms. ``pooled`` asks for those of ``hierarchical``."""
    sample = check_sample(context)
    if formula is None:
        tables = Tables(arms, sample, sample.columns, {})
        return tables, _default_terms(tables, pooled)
    columns = ["arm", *arms.columns, *sample.columns]
    nodes, products = _parse(formula, columns)
    declared: dict[str, Any] = {}
    for name, node in nodes.items():
        with blaming(name):
            if unknown := factors.sources(node) - set(columns):
                raise ValueError(f"{min(unknown)!r} is none of the columns {columns}")
            for column, levels in factors.declared_factors(node):
                declared[column] = declared.get(column) if levels is None else levels
    # In a formula `arm` is always the arm, so a log with such a column serves as the sample.
    used = set().union(*map(factors.sources, nodes.values())) - {"arm"}
    tables = Tables(arms, sample, used, declared)
    if context is not None and tables.sample.columns.empty:
        raise ValueError(
            f"the formula {formula!r} names no column of context: name one of "
            f"{list(sample.columns)}, or leave context out"
        )
    found = {name: _factor(name, node, tables) for name, node in nodes.items()}
    terms = [Term(tuple(found[name] for name in names), ":".join(names)) for names in products]
    if pooled:
        terms = [Term((), INTERCEPT), *(term for term in terms if term.factors)]
        if not any(separates_arms(term, tables) for term in terms):
            terms.append(Term((_arm(tables),), "(arm)"))
    if not terms:
        raise ValueError(f"the formula {formula!r} has no terms")
    return tables, terms


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Says which part of a formula an error is about."""
    try:
        yield
    except (ValueError, TypeError, NameError, AttributeError, LookupError, SyntaxError) as error:
        raise ValueError(f"cannot use {name!r} in the model: {error}") from None


def separates_arms(term: Term, tables: Tables) -> bool:
    """Whether a term gives each arm an effect of its own, and is nothing else."""
    if not term.factors or not term.of_arms or len(term.levels) < len(term.factors):
        return False
    positions = values_at([factor.position for factor in term.levels], tables.rows(()))
    return len(np.unique(positions, axis=0)) == len(tables.arms)


def _arm(tables: Tables) -> Factor:
    return Factor("arm", Levels(ARM, tuple(tables.arms.index)), frozenset(["arm"]), True, True)


def _factor(name: str, node: ast.expr, tables: Tables) -> Factor:
    sources, is_column = factors.sources(node), factors.column_of(node) is not None
    with blaming(name):
        value = factors.translate(node, tables)
    return Factor(name, value, sources, tables.of_arms(sources), is_column)


def _default_terms(tables: Tables, pooled: bool) -> list[Term]:
    """What describes the arm, alone and times each of the visitors' columns."""
    of_arms, of_visitors = (
        [_factor(str(name), factors.column_node(name), tables) for name in table.columns]
        for table in (tables.arms, tables.sample)
    )
    alone = [Term((), INTERCEPT), *(Term((factor,), factor.name) for factor in of_arms)]
    if pooled:
        own = [term for term in alone if separates_arms(term, tables)]
        alone = [term for term in alone if term not in own]
        alone.append(Term(own[0].factors if own else (_arm(tables),), "(arm)"))
    elif not of_arms:
        alone = [Term((_arm(tables),), "arm")]
    # A few scales serve any number of columns, which keeps the model quick to sample.
    pools = {INTERCEPT: "(context)", "(arm)": "(arm):(context)"}
    return alone + [
        Term((*term.factors, factor), pools.get(term.pool, "(columns):(context)"))
        for term in alone
        for factor in of_visitors
    ]


def _parse(formula: str, columns: list[Any]) -> tuple[dict[str, ast.expr], list[list[str]]]:
    """The code of each factor by its name, and the names in each term."""
    import formulaic

    check_formula(formula)
    dot = {"__formulaic_variables_available__": columns[1:]}  # What `.` stands for.
    try:
        parsed = formulaic.Formula(formula, _context=dot)
    except (formulaic.errors.FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot read the formula {formula!r}: {error}") from None
    if not isinstance(parsed, formulaic.SimpleFormula):
        raise ValueError(f"the formula {formula!r} must have one part, and no left-hand side")
    nodes, products = {}, []
    for term in parsed:
        named = [f for f in term.factors if f.eval_method is not f.EvalMethod.LITERAL]
        products.append([factor.expr for factor in named])
        for factor in named:
            is_name = factor.eval_method is factor.EvalMethod.LOOKUP
            with blaming(code := factor.expr):
                nodes[code] = factors.column_node(code) if is_name else factors.parse(code, columns)
    return nodes, products
