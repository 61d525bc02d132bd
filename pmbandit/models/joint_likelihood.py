"""The likelihood of several outcomes: the sum of theirs, each on its own data rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmbandit import families
from pmbandit.history import Statistics
from pmbandit.inputs import Input, Inputs
from pmbandit.models.graphs import Graph
from pmbandit.models.likelihood import Likelihood, Linked, portable_term
from pmbandit.models.row_contract import RowForm
from pmbandit.models.row_likelihood import RowLikelihood, add_data


class JointLikelihood(Likelihood):
    """It takes the rows of ``JointObservations.statistics``, and has no distribution of its own.

    Evaluating each outcome on its own rows keeps a value that only another outcome can take out of
    its gradient. The keys of its ``data`` are an outcome's own key, a space, and its position.
    """

    inputs: Inputs

    def __init__(self, source: pm.Model, form: RowForm, prior: pm.Model) -> None:
        self.parts = parts = [RowLikelihood(source, form, prior, name) for name in form.outcomes]
        self.name, self.dim, self.arms = "outcomes", form.dim, parts[0].arms
        self.family = replace(families.ANY, name="several outcomes")
        self.link, self.parameters, self.row_data = None, [], parts[0].row_data
        # An input may hold only what every outcome allows.
        shared = [_narrowest(x) for x in zip(*(part.inputs for part in parts), strict=False)]
        self.inputs, indexing = Inputs(shared), {k: v for x in parts for k, v in x.indexing.items()}
        for part in parts:
            part.inputs = Inputs([*shared, *part.inputs.fields[len(shared) :]])
            part.indexing = {k: v for k, v in indexing.items() if k in part.row_data}
        self._data_dims = {name: source.named_vars_to_dims.get(name) for name in form.on_rows}
        self._data_names = ["arm_idx", *form.data]

    def no_data(self) -> Statistics:
        return Statistics.no_rows(max(part.inputs.width for part in self.parts) + 1)

    def split(self, statistics: Statistics) -> Iterator[Statistics]:
        """The rows of each outcome."""
        assert statistics.rows is not None
        positions = statistics.rows.inputs[:, -1]
        for position, part in enumerate(self.parts):
            own = statistics.take(np.flatnonzero(positions == position))
            assert own.rows is not None
            inputs = own.rows.inputs[:, : part.inputs.width]
            stand_ins = own.rows.stand_ins and part.family.needs == "rewards"
            yield own._replace(rows=own.rows._replace(inputs=inputs, stand_ins=stand_ins))

    def data(self, statistics: Statistics) -> dict[str, Any]:
        pairs = enumerate(zip(self.parts, self.split(statistics), strict=True))
        return {f"{k} {at}": x for at, (part, own) in pairs for k, x in part.data(own).items()}

    def data_in_parts(self, statistics: Statistics, most: int) -> list[list[Any]]:
        """Each part takes an equal share of each outcome's rows."""
        assert statistics.rows is not None
        order = np.argsort(statistics.rows.inputs[:, -1], kind="stable")
        count = 1 + len(order) // (most * len(self.parts))
        return [list(self.data(statistics.take(order[k::count])).values()) for k in range(count)]

    def data_name(self, key: str) -> str:
        own, _, position = key.rpartition(" ")
        return self.parts[int(position)].data_name(own)

    def terms(self, data: Mapping[str, Graph], linked: Linked = portable_term) -> Graph:
        """The log likelihood of all rows, as a single term."""
        sums = []
        for at, part in enumerate(self.parts):
            own = {k.rpartition(" ")[0]: x for k, x in data.items() if k.endswith(f" {at}")}
            sums.append(part.terms(own, linked).sum(keepdims=True))
        return pt.add(*sums)

    def observe(self, statistics: Statistics, linked: Linked) -> None:
        """Add each outcome's data, and the deterministics on the pulls at the distinct pulls."""
        for part, own in zip(self.parts, self.split(statistics), strict=True):
            part.observe(own, linked)
        first, visits = self.parts[0], statistics.rows and statistics.rows.visits
        if linked is not portable_term or not first.deterministics:
            return
        rows = visits[:2] if visits and len(visits[0]) else first.filler[:2]
        arrays = zip(first.row_data, self._data_names, first.row_values(*rows), strict=True)
        data = {f"row {key}": add_data(name, x, self._data_dims[name]) for key, name, x in arrays}
        for name, graph in first.deterministics.items():
            pm.Deterministic(name, first.on_data(graph, data), dims=self._data_dims[name])


def _narrowest(fields: tuple[Input, ...]) -> Input:
    return min(fields, key=lambda field: np.inf if field.levels is None else len(field.levels))


def row_likelihood(source: pm.Model, form: RowForm, prior: pm.Model) -> Likelihood:
    """That of a row model's one outcome, or of its several."""
    first, *others = form.outcomes
    return (
        JointLikelihood(source, form, prior)
        if others
        else RowLikelihood(source, form, prior, first)
    )
