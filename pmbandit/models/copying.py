"""Copies of a model that no later change reaches, and that work in another process."""

import copy
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import _support_point
from pymc.distributions.shape_utils import _change_dist_size, change_dist_size
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.abstract import _logcdf, _logprob
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.random.type import RandomType

from pmbandit.models.graphs import COMPILING, Graph, constant, depends_on, substitute

# PyMC has no public way to give a distribution these functions.
_REGISTRIES = (_logprob, _logcdf, _support_point, _change_dist_size)


class _Registrations:
    """The functions of a ``CustomDist``, which are registered again when it is unpickled.

    PyMC makes a class for each ``CustomDist``, and keeps its log density in a registry of the
    process. As an attribute of that class, this object travels wherever the class does.
    """

    def __init__(self, op_class: type, functions: Sequence[Any]) -> None:
        self.op_class, self.functions = op_class, functions
        for registry, function in zip(_REGISTRIES, functions, strict=True):
            if function is not None:
                registry.register(op_class, function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Registrations, (self.op_class, self.functions)


def _ops(graphs: Sequence[Graph]) -> Iterator[Any]:
    for node in toposort(graphs):
        yield node.op
        if isinstance(node.op, HasInnerGraph):
            yield from _ops(node.op.inner_outputs)


def keep_custom_densities(model: pm.Model) -> None:
    """Let each ``CustomDist`` of the model keep its log density through pickling."""
    for op in _ops(list(model.named_vars.values())):
        if isinstance(op, CustomDistRV | CustomSymbolicDistRV):
            functions = [known.registry.get(type(op)) for known in _REGISTRIES]
            type(op).registrations = _Registrations(type(op), functions)


def hides_graphs(graphs: Sequence[Graph]) -> bool:
    """Whether an op holds a graph of its own, whose types cannot be changed."""
    return any(isinstance(op, HasInnerGraph) for op in _ops(graphs))


def resized(rv: Graph, length: Any, variables: list[Graph], expand: bool = False) -> Graph:
    """A distribution of the model's ``variables`` at a new length, or with a new first axis.

    PyMC resizes a ``CustomDist(dist=...)`` on the parameters of the model that first held it, and
    only from their types. So those types are put in before, and our parameters after.
    """

    def customs(graph: Graph) -> list[Any]:
        return [n for n in toposort([graph], variables) if isinstance(n.op, CustomSymbolicDistRV)]

    ours = {type(node.op): node.op.dist_params(node) for node in customs(rv)}
    symbols = {
        x: x_type()
        for node in customs(rv)
        for x, x_type in zip(ours[type(node.op)], node.op.input_types[1:], strict=False)
    }
    new = change_dist_size(substitute(rv, symbols), (length,), expand=expand)
    back = {symbol: x for x, symbol in symbols.items()}
    for node in customs(new):
        back |= zip(node.op.dist_params(node), ours[type(node.op)], strict=True)
    return substitute(new, back)


def shared_data(graphs: Any) -> list[Graph]:
    """The ``pm.Data`` and other shared variables in some graphs, without random generators."""
    shared = (x for x in graph_inputs(list(graphs)) if isinstance(x, SharedVariable))
    return [x for x in shared if not isinstance(x.type, RandomType)]


def is_single_precision(model: pm.Model) -> bool:
    """Whether the model was written under ``floatX=float32``."""
    return any(rv.dtype == "float32" for rv in model.free_RVs)


@contextmanager
def double_precision() -> Iterator[None]:
    """Build graphs in double precision, whatever PyTensor's ``floatX`` is."""
    is_double = pytensor.config.floatX == "float64"
    with nullcontext() if is_double else pytensor.config.change_flags(floatX="float64"):
        yield


def _copied(model: pm.Model, make_copy: Callable[[pm.Model], pm.Model]) -> pm.Model:
    """A copy with the initial values as numbers, since PyMC copies no others."""
    given = dict(model.rvs_to_initial_values)
    starts = {rv.name: start for rv, start in given.items()}
    if symbolic := [name for name, start in starts.items() if isinstance(start, Variable)]:
        with COMPILING:
            point = make_initial_point_fn(model=model, return_transformed=False)(0)
        starts |= {name: point[name] for name in symbolic}
    try:
        model.rvs_to_initial_values.update(dict.fromkeys(given))
        with warnings.catch_warnings():
            # That warns against using the user's GP objects with the copy, which they never are.
            warnings.filterwarnings("ignore", "Detected variables likely created by GP objects")
            made = make_copy(model)
    finally:
        model.rvs_to_initial_values.update(given)
    for rv in made.free_RVs:
        made.set_initval(rv, starts[rv.name])
    return made


def _edited(model: pm.Model, edit: Callable[[list[Graph]], list[Graph]]) -> pm.Model:
    """A copy of the model, whose variables are what ``edit`` makes of their graphs."""

    def make_copy(model: pm.Model) -> pm.Model:
        graph, _ = fgraph_from_model(model)
        old = list(graph.outputs)
        for output in edit(old):
            graph.add_output(output, import_missing=True)
        for position in reversed(range(len(old))):
            graph.remove_output(position)
        return model_from_fgraph(graph, mutate_fgraph=True)

    return _copied(model, make_copy)


def _rebuilt(graphs: list[Graph], new: dict[Graph, Graph], widen: bool = False) -> list[Graph]:
    """The graphs on inputs of other types, and with ``widen`` on ops of double precision."""
    for node in toposort(graphs, blockers=list(new)):
        op = node.op
        if widen and getattr(op, "dtype", None) == "float32":
            op = copy.copy(op)
            op.dtype = "float64"
        elif widen and getattr(op, "scalar_op", None) == pytensor.scalar.convert_to_float32:
            op = pt.elemwise.Elemwise(pytensor.scalar.convert_to_float64)
        outputs = op.make_node(*(new.get(x, x) for x in node.inputs)).outputs
        new.update(zip(node.outputs, outputs, strict=True))
    return [new.get(graph, graph) for graph in graphs]


def _constants(shared: Sequence[Graph]) -> dict[Graph, Graph]:
    return {x: x.type.constant_type(x.type, x.get_value()) for x in shared}


def _with_constants(graphs: list[Graph], kept: Collection[str] = ()) -> list[Graph]:
    return _rebuilt(graphs, _constants([x for x in shared_data(graphs) if x.name not in kept]))


def _widened(graphs: list[Graph], given: dict[Graph, Graph] | None = None) -> list[Graph]:
    given = given or {}
    new = {
        x: pt.constant(x.data, dtype="float64")
        if isinstance(x, Constant)
        else x.type.clone(dtype="float64")(x.name)
        for x in graph_inputs(graphs, blockers=given)
        if getattr(x, "dtype", None) == "float32"
    }
    return _rebuilt(graphs, new | given, widen=True)


def _can_widen(model: pm.Model) -> bool:
    is_wanted = is_single_precision(model) and pytensor.config.floatX == "float64"
    return is_wanted and not hides_graphs(list(model.named_vars.values()))


def detached(model: pm.Model) -> pm.Model:
    """A copy of the model with data of its own, and other shared variables fixed as they are."""
    kept = {*model.named_vars, *model.dim_lengths}
    model = _edited(model, lambda graphs: _with_constants(graphs, kept))
    keep_custom_densities(model)
    return model


def frozen(model: pm.Model) -> pm.Model:
    """A copy of the model, with its data and other shared variables fixed as they are now."""
    model = _copied(model, freeze_dims_and_data)
    if shared_data(model.named_vars.values()):
        model = _edited(model, _with_constants)
    keep_custom_densities(model)
    return model


def without(model: pm.Model, names: Collection[str]) -> pm.Model:
    """A copy of the model without some variables that nothing uses."""
    return _edited(model, lambda graphs: [x for x in graphs if x.owner.op.name not in names])


def split(model: pm.Model) -> tuple[pm.Model, Graph]:
    """A copy of the model without ``reward``, and reward's distribution in the copy's terms.

    Under ``double_precision`` the copy has that precision, unless an op hides a graph of its own.
    """
    model = frozen(model)
    if _can_widen(model):
        model = _edited(model, _widened)

    def without_reward(graphs: list[Graph]) -> list[Graph]:
        reward = [graph for graph in graphs if graph.owner.op.name == "reward"]
        return [graph for graph in graphs if not depends_on(graph, reward)]

    prior = _edited(model, without_reward)
    named = {model[name]: variable for name, variable in prior.named_vars.items()}
    reward = substitute(model["reward"], named)
    reward.name = None
    return prior, reward


def without_rows(model: pm.Model, dim: str, names: Collection[str]) -> pm.Model:
    """A frozen copy without the named variables and their dimension, in the precision of ``split``.

    What is left may use the later axes' lengths of their data, as in ``shape=X.shape[1]``.
    """

    def edit(graphs: list[Graph]) -> list[Graph]:
        gone = [x for x in graphs if x.owner.op.name in names]
        data = {x: x.owner.inputs[0] for x in gone if isinstance(x.owner.inputs[0], SharedVariable)}
        blank = {x: pt.constant(np.zeros_like(v.get_value()[:0])) for x, v in data.items()}
        return _rebuilt([x for x in graphs if x not in gone], blank)

    prior = _edited(model, edit)
    prior.coords.pop(dim), prior.dim_lengths.pop(dim)
    prior = frozen(prior)
    for name in prior.dim_lengths:
        prior.dim_lengths[name] = pt.constant(int(constant(model.dim_lengths[name])), dtype="int64")
    return _edited(prior, _widened) if _can_widen(model) else prior


def moved(
    graphs: list[Graph], model: pm.Model, prior: pm.Model, data: dict[Graph, Graph]
) -> list[Graph]:
    """Graphs of a model on the variables of ``without_rows``, and on other ``data``."""
    new = {model[name]: variable for name, variable in prior.named_vars.items()}
    widen = _can_widen(model)
    fixed = _constants(shared_data(graphs))
    if widen:
        fixed = dict(zip(fixed, _widened(list(fixed.values())), strict=True))
    return (_widened if widen else _rebuilt)(graphs, fixed | new | data)
