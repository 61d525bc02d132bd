"""The likelihood of a model with a row per pull, on any number of data rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.subtensor import AdvancedSubtensor

from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.inputs import Input, Inputs
from pmbandit.models.copying import hides_graphs, moved, resized
from pmbandit.models.graphs import (
    Graph,
    logp,
    parameters_of,
    shape_of,
    substitute,
    uncast,
    uses_values,
    with_known_lengths,
)
from pmbandit.models.likelihood import Likelihood, Linked, portable_term, weighted
from pmbandit.models.row_contract import BY_DECISION, RowForm, holders, labels_of, outcome_parts
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import PROBIT
from pmbandit.rows import DataRows

_MOST_REPEATS = 10**6


class RowLikelihood(Likelihood):
    """The outcome's distribution, with its parameters by row as graphs of ``row_data``.

    ``prior`` is the source without its rows, and the graphs stand on its variables. The outcomes
    on which this one depends are its last inputs. As one of several, it has rows of its own, whose
    dimension and data are named after it.
    """

    inputs: Inputs

    def __init__(self, source: pm.Model, form: RowForm, prior: pm.Model, name: str) -> None:
        self._suffix = suffix = f"_of_{name}" if len(form.outcomes) > 1 else ""
        self.name, self.dim, self.pull_dim = name, form.dim + suffix, form.dim
        parents = {
            x: Input(x, whole=not source[x].dtype.startswith("float")) for x in form.outcomes[name]
        }
        inputs = form.data | parents
        fields = {"arm_idx": Input("arm_idx", whole=True), **inputs}
        self._data_names = {field.name: name for name, field in fields.items()}
        self._taken = {*source.named_vars}
        self.dims = {name: source.named_vars_to_dims.get(name) for name in form.on_rows}
        self.dims |= {x + suffix: (self.dim, *(self.dims[x] or ())[1:]) for x in fields}
        self.row_data = {
            f.name: pt.tensor(
                f.name, shape=(None, *f.shape), dtype="int64" if f.whole else "float64"
            )
            for f in fields.values()
        }
        self._length = self.row_data["arm_idx"].shape[0]
        parts = outcome_parts(source, name)
        drawn = [x for other in form.outcomes for x in outcome_parts(source, other)]
        names = [x.name for x in source.deterministics if x.name in form.on_rows]
        history = [x for x in source.data_vars if x.name in form.on_rows - {*fields}]
        names = [x for x in names if not uses_values(source[x], [*drawn, *history])]
        graphs = [
            _before_imputation(parts[0]) if parts[1:] else parts[0],
            *(source[x] for x in names),
        ]
        reward, *others = moved(graphs, source, prior, self._stand_ins(source, form))
        self.deterministics = dict(zip(names, others, strict=True))
        """The model's deterministics that follow the pulls."""
        variables = [*prior.basic_RVs]
        # A resized mixture still reads the number of its components off the old ones.
        reward = with_known_lengths(resized(reward, self._length, variables), variables)
        super().__init__(reward, variables, len(labels_of(source, "arm")))

        self.own_mean = self._by_row("mean_reward", prior)
        self.admissible = self._by_row("admissible", prior)
        mean = self.score() if self.own_mean is None else self.own_mean
        deciding = [mean] if self.admissible is None else [mean, self.admissible]
        self.inputs = Inputs(
            _with_range(field, self.row_data[field.name], [reward, *deciding])._replace(
                decides=any(uses_values(x, [self.row_data[field.name]]) for x in deciding)
            )
            for field in inputs.values()
        )
        indices = _indices([reward, *deciding])
        self.indexing = {
            field.name: np.arange(2) if name in parents else source[name].get_value()
            for name, field in zip(inputs, self.inputs, strict=True)
            if field.levels is None
            and any(uses_values(x, [self.row_data[field.name]]) for x in indices)
        }
        """The model's own values of the inputs from which it computes positions."""
        self.filler = DataRows(np.zeros(1, np.int64), self.inputs.filler[None], np.ones(1))
        """A row of weight 0 that stands for no data, as compiled code takes no empty arrays."""

    def _by_row(self, name: str, prior: pm.Model) -> Graph | None:
        """A deterministic that lies on the pulls or on the arms, by row; None if there is none."""
        graph = self.deterministics.get(name)
        if name in prior.named_vars:
            is_by_arm = shape_of(prior[name]) == (self.arms,)
            graph = prior[name][self.row_data["arm_idx"]] if is_by_arm else pt.zeros(())
        if graph is not None and graph.ndim != 1:
            raise UnsupportedModel(
                f'"{name}" needs one value per pull or per arm: '
                f'pm.Deterministic("{name}", {BY_DECISION[name]}, dims="{self.pull_dim}")'
            )
        return graph

    def _stand_ins(self, source: pm.Model, form: RowForm) -> dict[Graph, Graph]:
        """What replaces the source's data rows and their number."""
        new = {source.dim_lengths[form.dim]: self._length}
        for x in source.data_vars:
            if x.name in form.on_rows:  # Of the observed rewards only the shape is used.
                new[x] = pt.zeros((self._length, *x.get_value().shape[1:]), dtype=x.dtype)
        for x in (source[name] for name in form.outcomes if name != self.name):
            new[x] = pt.zeros((self._length,), dtype=x.dtype)
        keeps_types = hides_graphs(list(source.named_vars.values()))
        for key, name in self._data_names.items():
            symbol = self.row_data[key]
            for x in holders(source, name) if name in form.outcomes else [source[name]]:
                is_wider = np.dtype(symbol.dtype).kind == np.dtype(x.dtype).kind
                new[x] = symbol if is_wider and not keeps_types else symbol.astype(x.dtype)
        return new

    def no_data(self) -> Statistics:
        return Statistics.no_rows(self.inputs.width)

    def probe_rows(self, count: int) -> tuple[Ints, Floats]:
        """Fixed rows of arms and encoded inputs, which differ in every column that allows it."""
        rng, rows = np.random.default_rng(0), np.empty((count, self.inputs.width))
        for field, where in zip(self.inputs, self.inputs.slices, strict=True):
            shape = rows[:, where].shape
            if len(own := self.indexing.get(field.name, ())):  # Others may be out of range.
                rows[:, where] = np.resize(own, shape)
            elif field.whole:
                turns = rng.permuted(np.indices(shape)[0], axis=0)
                rows[:, where] = turns % len(field.levels or (0, 1))
            else:
                rows[:, where] = rng.uniform(0.1, 0.9, shape)
        return np.arange(count) % self.arms, rows

    def row_values(self, arms: Ints, inputs: Floats) -> list[Any]:
        return [arms, *self.inputs.split(inputs).values()]

    def by_entry(self, graph: Graph) -> Graph:
        """The graph as floats with one entry per row."""
        graph = graph.astype("float64")
        is_by_row = graph.type.shape == (None,) and uses_values(graph, self.row_data.values())
        return graph if is_by_row else pt.broadcast_to(graph, (self._length,))

    def known_numbers(self, graph: Graph) -> tuple[float, ...] | int | None:
        _, *inputs = self.row_data.values()
        for symbol, where in zip(inputs, self.inputs.slices, strict=True):
            if uncast(graph) is symbol:
                return int(where.start)
        return None if uses_values(graph, inputs) else super().known_numbers(graph)

    def at_probe(self, graph: Graph) -> Graph:
        rows = map(pt.as_tensor, self.row_values(*self.probe_rows(self.arms)))
        return super().at_probe(
            substitute(graph, dict(zip(self.row_data.values(), rows, strict=True)))
        )

    def data(self, statistics: Statistics) -> dict[str, Any]:
        if not len(statistics.pulls):
            statistics = Statistics.empty(1)._replace(rows=self.filler)
        rows = statistics.rows
        assert rows is not None
        if self.family.needs == "rewards":
            data = {"weight": statistics.pulls, "seen": rows.rewards}
        else:
            data = self._sufficient(statistics)
        values = self.row_values(rows.arms, rows.inputs)
        data |= {f"row {key}": x for key, x in zip(self.row_data, values, strict=True)}
        # Numba would compile again for an array of another layout.
        return {k: x if x.flags.carray else np.array(x, order="C") for k, x in data.items()}

    def data_name(self, key: str) -> str:
        if key.startswith("row "):
            return self._data_names[key.removeprefix("row ")] + self._suffix
        name = super().data_name(key)
        return f"{name}_" if name in self._taken else name

    def on_data(self, graph: Graph, data: Mapping[str, Graph]) -> Graph:
        return substitute(graph, {x: data[f"row {key}"] for key, x in self.row_data.items()})

    def _given(self, data: Mapping[str, Graph]) -> list[Graph]:
        # A σ that all rows share is left as one number, so that its logarithm is taken once.
        parameters = [self.on_data(x, data) for x in (self.parameters[0], *self._unexpanded[1:])]
        return [data["pulls"], *parameters, *([data["squares"]] if "squares" in data else [])]

    def terms(self, data: Mapping[str, Graph], linked: Linked = portable_term) -> Graph:
        """The log likelihood of each data row."""
        if self.family.needs != "rewards":
            return super().terms(data, linked)
        return weighted(data["weight"], self.on_data(self.row_log_density(data["seen"]), data))

    def row_log_density(self, rewards: Graph) -> Graph:
        """The log density of one reward in each row."""
        if self.link is not None:  # PyMC's own density loses its digits in the tails
            return portable_term(self.link, self.parameters[0], rewards, 1 - rewards)
        return logp(self.reward, rewards.astype(self.reward.dtype), self._variables)

    def row_totals(self, pulls: Graph) -> Graph:
        """A random graph of each row's total over so many pulls, if totals are sufficient."""
        return self._predictive(pulls, *self.parameters, None)

    def observe(self, statistics: Statistics, linked: Linked) -> None:
        """Add the data to the enclosing model, if possible as the user's own outcome."""
        is_plain = linked is portable_term and self.link != PROBIT
        singles = (
            single_pulls(statistics, self.family.code == tally.BERNOULLI, _MOST_REPEATS)
            if is_plain
            else None
        )
        arrays = self.data(statistics if singles is None else singles)
        model, data = pm.modelcontext(None), {}
        for key, array in arrays.items():
            if singles is None or key.startswith("row "):
                name = self.data_name(key)
                data[key] = add_data(name, array, self.dims.get(name) or (self.dim,))
        if linked is portable_term and not self._suffix:
            for name, graph in self.deterministics.items():
                pm.Deterministic(name, self.on_data(graph, data), dims=self.dims[name])
        if singles is None:
            self._observe(data, linked)
        else:
            outcome = self.on_data(self.reward, data)
            model.register_rv(outcome, self.name, observed=singles.total, dims=(self.dim,))


def add_data(name: str, array: Any, dims: Any) -> Graph:
    """Data along the pulls in the enclosing model. ``pm.Data`` would narrow integers to 32 bits."""
    model, data = pm.modelcontext(None), pytensor.shared(array, name)
    if dims[0] not in model.coords:
        model.add_coord(dims[0], length=data.shape[0])
    model.register_data_var(data, dims=dims)
    return data


def single_pulls(statistics: Statistics, binary: bool, most: float) -> Statistics | None:
    """The data with an entry per pull, if there are some, each is known and they are few enough."""
    rows = statistics.rows
    assert rows is not None
    pulls, total, rewards = statistics.pulls, statistics.total, rows.rewards
    if rows.stand_ins or not 0 < pulls.sum() <= max(most, len(pulls)) or (pulls % 1).any():
        return None
    each = np.repeat(np.arange(len(pulls)), pulls.astype(np.int64))
    rewards = rewards[each]
    if (unknown := np.isnan(rewards)).any():
        # The total of zeros and ones tells them all, but for their order.
        if not binary:
            return None
        turn = np.arange(len(each)) - (np.cumsum(pulls) - pulls)[each]
        rewards = np.where(unknown, turn < total[each], rewards)
    singles = DataRows(rows.arms[each], rows.inputs[each], rewards)
    return Statistics(np.ones(len(each)), rewards, np.zeros(len(each)), rows=singles)


def _before_imputation(observed: Graph) -> Graph:
    """The distribution of all rows, from the part that PyMC kept for the observed ones."""
    node = observed.owner
    if isinstance(node.op, PartialObservedRV):
        return node.inputs[0]

    def whole(x: Graph) -> Graph:
        if (
            x.owner
            and isinstance(x.owner.op, AdvancedSubtensor)
            and x.owner.inputs[1].dtype == "bool"
        ):
            x = x.owner.inputs[0]
            return x.owner.inputs[0] if x.owner and isinstance(x.owner.op, Alloc) else x
        return x

    return node.op.make_node(node.inputs[0], None, *map(whole, parameters_of(observed))).outputs[1]


def _indices(graphs: list[Graph]) -> list[Graph]:
    """All arrays of positions by which the graphs pick from other arrays."""
    nodes = (node for node in toposort(graphs) if isinstance(node.op, AdvancedSubtensor))
    return [x for node in nodes for x in node.inputs[1:] if x.ndim]


def _with_range(field: Input, data: Graph, graphs: list[Graph]) -> Input:
    """An input that indexes a vector may only hold its positions: compiled code would not check."""
    if field.levels is not None or not field.whole:
        return field
    lengths = [
        node.inputs[0].type.shape[axis]
        for node in toposort(graphs)
        if isinstance(node.op, AdvancedSubtensor)
        for axis, entry in enumerate(node.op.idx_list)
        if isinstance(entry, int) and uncast(node.inputs[1 + entry]) is data
    ]
    lengths = [length for length in lengths if length is not None]
    return field._replace(levels=tuple(range(min(lengths)))) if lengths else field
