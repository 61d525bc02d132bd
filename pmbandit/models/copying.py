"""Copies of a model that no later change reaches, and that work in another process."""

import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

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

from pmbandit.models.graphs import Graph, depends_on, substitute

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


def repeated(rv: Graph, times: int, variables: list[Graph]) -> Graph:
    """Independent copies of a distribution of the model's ``variables``, along a new first axis.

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
    resized = change_dist_size(substitute(rv, symbols), times, expand=True)
    back = {symbol: x for x, symbol in symbols.items()}
    for node in customs(resized):
        back |= zip(node.op.dist_params(node), ours[type(node.op)], strict=True)
    return substitute(resized, back)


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
    for node in toposort(graphs):
        op = node.op
        if widen and getattr(op, "dtype", None) == "float32":
            op = copy.copy(op)
            op.dtype = "float64"
        elif widen and getattr(op, "scalar_op", None) == pytensor.scalar.convert_to_float32:
            op = pt.elemwise.Elemwise(pytensor.scalar.convert_to_float64)
        outputs = op.make_node(*(new.get(x, x) for x in node.inputs)).outputs
        new.update(zip(node.outputs, outputs, strict=True))
    return [new[graph] for graph in graphs]


def _with_constants(graphs: list[Graph]) -> list[Graph]:
    values = {x: x.type.constant_type(x.type, x.get_value()) for x in shared_data(graphs)}
    return _rebuilt(graphs, values)


def _widened(graphs: list[Graph]) -> list[Graph]:
    new = {
        x: pt.constant(x.data, dtype="float64")
        if isinstance(x, Constant)
        else x.type.clone(dtype="float64")(x.name)
        for x in graph_inputs(graphs)
        if getattr(x, "dtype", None) == "float32"
    }
    return _rebuilt(graphs, new, widen=True)


def frozen(model: pm.Model) -> pm.Model:
    """A copy of the model, with its data and other shared variables fixed as they are now."""
    model = _copied(model, freeze_dims_and_data)
    if shared_data(model.named_vars.values()):
        model = _edited(model, _with_constants)
    keep_custom_densities(model)
    return model


def split(model: pm.Model) -> tuple[pm.Model, Graph]:
    """A copy of the model without ``reward``, and reward's distribution in the copy's terms.

    Under ``double_precision`` the copy has that precision, unless an op hides a graph of its own.
    """
    model = frozen(model)
    if is_single_precision(model) and pytensor.config.floatX == "float64":
        ops = _ops(list(model.named_vars.values()))
        if not any(isinstance(op, HasInnerGraph) for op in ops):
            model = _edited(model, _widened)

    def without_reward(graphs: list[Graph]) -> list[Graph]:
        reward = [graph for graph in graphs if graph.owner.op.name == "reward"]
        return [graph for graph in graphs if not depends_on(graph, reward)]

    prior = _edited(model, without_reward)
    named = {model[name]: variable for name, variable in prior.named_vars.items()}
    reward = substitute(model["reward"], named)
    reward.name = None
    return prior, reward
