"""Standardises the numbers in each term, so that their units and origins change nothing.

A number is centred only where the other terms absorb the shift. The model can thus express just
what its formula says: ``0 + x`` still passes through the origin.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from pmbandit.models.row_design import expressions
from pmbandit.models.row_design.expressions import ONES, Expression, number
from pmbandit.models.row_design.factors import Numbers, finite_values
from pmbandit.models.row_design.tables import Tables
from pmbandit.models.row_design.terms import Factor, Term, blaming, separates_arms
from pmbandit.numerics.jit import Floats

type _Basis = list[tuple[Expression, Floats]]


class Scaling:
    """The numeric features of the terms of one model."""

    def __init__(self, tables: Tables, terms: Sequence[Term]) -> None:
        self._tables = tables
        # A term with an effect per arm covers everything else that is said of the arm.
        self._spans = [
            (
                frozenset(term.factors),
                separates_arms(Term(tuple(f for f in term.factors if f.of_arms), ""), tables),
            )
            for term in terms
        ]
        numeric = {f: f.value for t in terms for f in t.factors if isinstance(f.value, Numbers)}
        order = sorted(numeric, key=lambda factor: (len(factor.sources), not factor.is_column))
        self._numbers = {factor: numeric[factor] for factor in order}
        self._done: dict[tuple[Factor, tuple[Factor | None, ...]], dict[str, Expression]] = {}

    def features(self, term: Term) -> dict[tuple[str, ...], Expression]:
        """The products of a term's standardised numbers, by the names of what they multiply."""
        features: dict[tuple[str, ...], Expression] = {(): ONES}
        expanded = {frozenset(term.factors)}
        for factor in (f for f in term.factors if f in self._numbers):
            bases = []
            for base in (None, *self._simpler(factor)):
                extra = {part - {factor} | ({base} if base else set()) for part in expanded}
                if base not in term.factors and all(map(self._is_spanned, extra)):
                    bases.append((base, extra))
            expanded = expanded.union(*(extra for _, extra in bases))
            if (key := (factor, tuple(base for base, _ in bases))) not in self._done:
                with blaming(factor.name):
                    self._done[key] = self._standardised(*key)
            features = {
                (*names, factor.name + ending): expressions.product(first, second)
                for (names, first), (ending, second) in product(
                    features.items(), self._done[key].items()
                )
            }
        return features

    def _simpler(self, factor: Factor) -> list[Factor]:
        """A new origin adds a multiple of x to x², so x² counts only for what x leaves."""
        earlier = list(self._numbers)[: list(self._numbers).index(factor)]
        return [
            f for f in earlier if f.sources <= factor.sources and not self._numbers[f].is_spline
        ]

    def _is_spanned(self, wanted: frozenset[Factor]) -> bool:
        for held, by_arm in self._spans:
            lacking = [f for f in wanted - held if not (by_arm and f.of_arms)]
            if not lacking and self._numbers.keys().isdisjoint(held - wanted):
                return True
        return False

    def _standardised(
        self, factor: Factor, bases: tuple[Factor | None, ...]
    ) -> dict[str, Expression]:
        """A factor's columns less what ``bases`` explain, with a root mean square of 1."""

        def columns(of: Factor | None) -> _Basis:
            raw = [ONES] if of is None else list(self._numbers[of].columns.values())
            return list(zip(raw, finite_values(raw, factor.sources, self._tables).T, strict=True))

        basis: _Basis = []
        for base in bases:
            for column in columns(base):
                basis += _normalised([_residual(*column, basis)])
        numbers = self._numbers[factor]
        if numbers.is_spline:
            # The pieces share one scale, so that more knots do not make the prior wider.
            found = _normalised([_residual(*column, basis) for column in columns(factor)])
            kept = dict(zip(numbers.columns, found, strict=False))
        else:
            kept = {}
            for ending, column in zip(numbers.columns, columns(factor), strict=True):
                if found := _normalised([_residual(*column, basis)]):
                    kept[ending] = found[0]
                    basis += found
        # All arms are known, so what adds nothing among them is left out. A sample may mislead.
        if len(kept) < len(numbers.columns) and not factor.of_arms:
            raise ValueError(
                "in context it is constant, or follows from other terms, so it has no scale: "
                "leave it out, or give a sample in which it varies"
            )
        return {ending: expression for ending, (expression, _) in kept.items()}


def _residual(expression: Expression, values: Floats, basis: _Basis) -> tuple[Expression, Floats]:
    """What is left of a column beside an orthonormal basis. Mere rounding errors become 0."""
    rest = values
    for other, direction in basis:
        weight = float(rest @ direction) / len(rest)
        rest = rest - weight * direction
        expression = ("subtract", expression, expressions.product(number(weight), other))
    return expression, rest * (np.abs(rest).max() > 1e-12 * np.abs(values).max())


def _normalised(columns: _Basis) -> _Basis:
    """Columns whose mean squares add up to 1, or none if they are all 0."""
    if not (largest := max(np.abs(values).max() for _, values in columns)):
        return []
    size = largest * np.sqrt(sum(np.mean((values / largest) ** 2) for _, values in columns))
    return [
        (expression if size == 1 else ("divide", expression, number(size)), values / size)
        for expression, values in columns
    ]
