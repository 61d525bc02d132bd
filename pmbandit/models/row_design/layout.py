"""Lays the terms' coefficients out in one vector, and writes the predictor into a model."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from pmbandit import checks
from pmbandit.arms import distinct_labels
from pmbandit.models.graphs import Graph
from pmbandit.models.row_design.expressions import ONES, Expression, graph_builder, values_at
from pmbandit.models.row_design.factors import Levels
from pmbandit.models.row_design.scaling import Scaling
from pmbandit.models.row_design.tables import Tables, encoded
from pmbandit.models.row_design.terms import INTERCEPT, Factor, Term
from pmbandit.numerics.jit import Mask

_MOST_COEFFICIENTS = 1_000_000

type Block = tuple[Expression | None, int, tuple[Expression, ...]]
"""A pull's cell, the number of cells, and the features. Each cell has a coefficient per feature."""


class RowDesign(NamedTuple):
    """A predictor that is linear in the coefficients, which lie block by block and cell by cell."""

    sample: pd.DataFrame
    blocks: list[Block]
    coefs: list[str]

    def name(self, wanted: str) -> str:
        """A name for one of the model's own variables or dimensions that no input has taken."""
        while not {wanted, f"{wanted}_idx"}.isdisjoint(self.sample.columns):
            wanted += "_"
        return wanted

    def data(self, model: pm.Model) -> dict[str, Graph]:
        """The arm and the inputs of each row, which are added to the current model if absent."""

        def variable(name: str, values: Any) -> Graph:
            is_there = name in model.named_vars
            return model[name] if is_there else pm.Data(name, values, dims=self.name("pull"))

        data = {"arm": variable("arm_idx", np.arange(len(self.sample)) % len(model.coords["arm"]))}
        for name, values in encoded(self.sample).items():
            if is_factor := isinstance(dtype := self.sample[name].dtype, pd.CategoricalDtype):
                model.add_coord(name, dtype.categories.tolist())
            data[name] = variable(f"{name}_idx" if is_factor else name, values)
        return data

    def predictor(self, model: pm.Model, theta: Graph) -> Graph:
        """η for each row of ``data``."""
        graph, start, parts = graph_builder(self.data(model)), 0, []
        for cell, cells, features in self.blocks:
            own = theta[start : (start := start + cells * len(features))]
            if cell is not None and features == (ONES,):
                parts.append(own[graph(cell)])
                continue
            if cell is not None:
                own = own.reshape((cells, len(features)))[graph(cell)]
            parts.append((own * pt.stack([graph(x) for x in features], axis=1)).sum(axis=1))
        return sum(parts[1:], parts[0])

    def over_arms(self, chosen: Mask, arms: int) -> "sparse.csc_array":
        """The columns, by arm, of some coefficients whose terms are the same for all visitors."""
        rows, start, columns = {"arm": np.arange(arms)}, 0, []
        for cell, cells, features in self.blocks:
            own = chosen[start : (start := start + cells * len(features))].reshape(cells, -1)
            if used := [features[at] for at in np.flatnonzero(own[0])]:
                first = np.zeros((arms, 1)) if cell is None else values_at([cell], rows) * len(used)
                places = (first + np.arange(len(used))).astype(np.int64).ravel()
                entries = values_at(used, rows).ravel(), (rows["arm"].repeat(len(used)), places)
                columns.append(sparse.csc_array(entries, (arms, cells * len(used))))
        return sparse.csc_array(sparse.hstack(columns))


def lay_out(tables: Tables, terms: Sequence[Term]) -> tuple[RowDesign, list[Term]]:
    """The design, and the term of each coefficient. Terms with the same levels form one block."""
    scaling = Scaling(tables, terms)
    grouped: dict[frozenset[Factor], list[tuple[Term, tuple[str, ...], Expression]]] = {}
    for term in terms:
        key = frozenset(f for f in term.factors if isinstance(f.value, Levels))
        for names, feature in scaling.features(term).items():
            grouped.setdefault(key, []).append((term, names, feature))
    blocks: list[Block] = []
    coefs: list[str] = []
    term_of: list[Term] = []
    for members in grouped.values():
        levels = {f.name: f.value for f in members[0][0].factors if isinstance(f.value, Levels)}
        count = len(coefs) + len(members) * math.prod(len(f.labels) for f in levels.values())
        advice = "write a formula with fewer interactions, such as 'arm + age'"
        checks.fits("the number of coefficients", count, advice, _MOST_COEFFICIENTS)
        cells = list(product(*([f"{n}[{x}]" for x in f.labels] for n, f in levels.items())))
        blocks.append((_cell(levels), len(cells), tuple(feature for *_, feature in members)))
        coefs += [":".join(cell + names) or INTERCEPT for cell in cells for _, names, _ in members]
        term_of += [term for term, *_ in members] * len(cells)
    distinct_labels("coefficient names", coefs)
    return RowDesign(tables.kept(), blocks, coefs), term_of


def _cell(factors: Mapping[str, Levels]) -> Expression | None:
    cell = None
    for position, labels in factors.values():
        earlier = ("multiply", cell, ("whole", len(labels)))
        cell = position if cell is None else ("add", earlier, position)
    return cell
