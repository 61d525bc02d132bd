"""Refuses a row model in which one pull's distribution depends on the other pulls."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable

from pmbandit.errors import UnsupportedModel
from pmbandit.models.copying import is_single_precision
from pmbandit.models.evaluation import Program
from pmbandit.models.graphs import Graph, depends_on, substitute, uses_values, without_checks
from pmbandit.models.prior import Prior
from pmbandit.models.row_contract import latent_per_pull
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics.jit import Floats

_SHAPE_ERRORS = (ValueError, IndexError, AssertionError)


def _is_size(x: Graph, data: list[Graph]) -> bool:
    """Whether an argument is a distribution's size, whose place not every op declares."""
    is_shape = getattr(x, "dtype", "") == "int64" and x.type.shape in ((0,), (1,), (2,))
    return is_shape and not uses_values(x, data)


def _arguments(reward: Graph, variables: list[Graph], data: list[Graph]) -> list[Graph]:
    """The parameters of the outcome's distribution, and of those that it is made of."""
    kinds = RandomVariable | SymbolicRandomVariable
    nodes = [x for x in toposort([reward], variables) if isinstance(x.op, kinds)]
    given = [x for node in nodes for x in node.inputs if not _is_size(x, data)]
    drawn = [x for node in nodes for x in node.outputs]
    return [x for x in given if isinstance(x.type, pt.TensorType) and not uses_values(x, drawn)]


def _is_by_row(together: Any, alone: list[Any], rtol: float) -> bool:
    """Whether an array for all rows holds just what each row gives by itself."""
    together, alone = np.asarray(together, float), [np.asarray(x, float) for x in alone]
    grown = [a for a, n in enumerate(alone[0].shape) if n != together.shape[a]]
    if any(x.shape != alone[0].shape for x in alone):
        return False
    if not grown:
        joined = np.stack(alone)
    elif (joined := np.concatenate(alone, grown[0])).shape != together.shape:
        return False
    size = np.abs(together[np.isfinite(together)]).max(initial=0)
    return bool(np.allclose(together, joined, rtol, rtol * 1e-2 * size, equal_nan=True))


class _Check:
    """Evaluates graphs at some rows together, and at each of them alone."""

    def __init__(self, prior: Prior, likelihood: RowLikelihood, typical: Floats) -> None:
        self._likelihood = likelihood
        self._rtol = 1e-4 if is_single_precision(prior.model) else 1e-9
        self._arms, self._inputs = likelihood.probe_rows(13)
        own = typical[np.linspace(0, len(typical) - 1, min(len(typical), 6)).astype(int)]
        self._inputs[: len(own)] = own
        self.symbols = {rv: rv.type() for rv in prior.variables}
        self.symbols |= {rv: prior.model.rvs_to_values[rv] for rv in prior.model.observed_RVs}
        self._given = [*map(self.symbols.get, prior.variables), *likelihood.row_data.values()]
        self._points = [list(prior.layout.named(x).values()) for x in prior.probes[:2]]

    def passes(self, graphs: list[Graph]) -> bool:
        """Whether all of the graphs treat each row by itself."""
        program = Program(self._given, [substitute(x, self.symbols) for x in graphs])
        parts = [slice(None), *(slice(at, at + 1) for at in range(len(self._arms)))]
        rows = [self._likelihood.row_values(self._arms[at], self._inputs[at]) for at in parts]
        for point in self._points:
            by_graph = zip(*(program(*point, *data) for data in rows), strict=True)
            if not all(_is_by_row(together, alone, self._rtol) for together, *alone in by_graph):
                return False
        return True


def check_independence(prior: Prior, likelihood: RowLikelihood, typical: Floats) -> None:
    """Refuse a likelihood, mean reward or constraint that couples rows, or fixes their number."""
    variables, data = prior.model.basic_RVs, list(likelihood.row_data.values())
    graphs = _arguments(likelihood.reward, variables, data)
    graphs += [x for x in (likelihood.own_mean, likelihood.admissible) if x is not None]
    _refuse_fixed_lengths(graphs, prior, likelihood, len(typical))
    check = _Check(prior, likelihood, typical)

    def passes(graphs: list[Graph]) -> bool:
        try:
            return check.passes(graphs)
        except _SHAPE_ERRORS:
            return False

    densities = []
    if likelihood.family.needs == "rewards":  # The user's own log density could couple rows too.
        for reward in (0.0, 0.5, 1.0, 7.0):
            graph = likelihood.row_log_density(pt.zeros_like(data[0], dtype="float64") + reward)
            densities.append(without_checks(substitute(graph, check.symbols)))
    if passes(graphs + densities):
        return
    cause = f"the density of {likelihood.name!r} depends on the number or the order of the pulls"
    for node in toposort(graphs, variables):
        used = [
            name for name, x in likelihood.row_data.items() if uses_values(node.outputs[0], [x])
        ]
        if used and not passes(node.outputs[:1]):
            if not isinstance(node.op, pt.elemwise.Elemwise):
                op = str(node.op).split("{")[0]
                cause = f"the model combines {', '.join(map(repr, used))} across pulls, by {op}"
            break
    raise UnsupportedModel(
        f"pulls must be independent given the parameters, but {cause}. Compute such a thing "
        "before the model and use it as a plain number or as an input: (x - 41.5) / 12, not "
        "(x - x.mean()) / x.std()"
    )


def _refuse_fixed_lengths(
    graphs: list[Graph], prior: Prior, likelihood: RowLikelihood, rows: int
) -> None:
    """Refuse an array of a fixed length where one entry per pull belongs."""
    variables, data = prior.model.basic_RVs, likelihood.row_data.values()
    op = likelihood.reward.owner.op
    fixed = graphs.copy() if isinstance(op, RandomVariable) and not any(op.ndims_params) else []
    fixed += [x for x in (likelihood.own_mean, likelihood.admissible) if x is not None]
    for node in reversed(list(toposort(graphs, variables))):
        by_row = (x.type.shape[:1] == (None,) and depends_on(x, data) for x in node.inputs)
        if isinstance(node.op, pt.elemwise.Elemwise) and any(by_row):
            fixed = [x for x in node.inputs if x.ndim == 1] + fixed
    for x in fixed:
        if uses_values(x, data) or x.ndim != 1 or (length := x.type.shape[0]) in (None, 1):
            continue
        sources = [y for y in ancestors([x], variables) if y.type.__class__ is pt.TensorType]
        sources = [y for y in sources if y.type.shape[:1] == (length,)]
        latent = [y.name for y in sources if y in prior.variables]
        if latent and length == likelihood.arms:
            raise UnsupportedModel(
                f"{latent[0]!r} has a value per arm where one per pull belongs: write "
                f"{latent[0]}[arm_idx]"
            )
        if latent and length == rows:
            raise UnsupportedModel(latent_per_pull(latent[0]))
        named = [repr(y.name) for y in sources if y.name] or ["an array"]
        raise UnsupportedModel(
            f"{named[-1]} of the fixed length {length} stands where one value per pull belongs: "
            f'make it an input, with pm.Data("x", values, dims="{likelihood.pull_dim}"), or index '
            "it by one"
        )
