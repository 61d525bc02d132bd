"""Copies of a model that no later change reaches, and that work in another process."""

from collections.abc import Iterator, Sequence
from typing import Any

import pymc as pm
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import _support_point
from pymc.logprob.abstract import _logcdf, _logprob
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort

from pmbandit.models.graphs import Graph

# PyMC has no public way to give a distribution these functions.
_REGISTRIES = (_logprob, _logcdf, _support_point)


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
