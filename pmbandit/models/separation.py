"""Finds row models in which no parameter is shared between arms, so that each can be fitted apart.

It follows the graph op by op, and gives up at any op that it does not know to keep arms apart.
"""

from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pymc.logprob import transforms
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pmbandit.models.graphs import Graph, depends_on
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics.jit import Ints

_ELEMENTWISE = (
    transforms.LogTransform | transforms.LogOddsTransform | transforms.IntervalTransform | None
)


class _Axis(NamedTuple):
    """Entry i along this axis depends on the parameters of one arm: arm i, or that of row i."""

    position: int
    is_by_row: bool


def _is_arm_idx(x: Graph, arm_idx: Graph) -> bool:
    is_cast = x.owner and isinstance(getattr(x.owner.op, "scalar_op", None), ps.Cast)
    return (x.owner.inputs[0] if is_cast else x) is arm_idx


def _axis_after(node: Any, axes: dict[Graph, _Axis], arm_idx: Graph) -> _Axis | None:
    """The axis of a node's output, or None if the node may mix arms."""
    op, (first, *others) = node.op, node.inputs
    found = {axes[x] for x in node.inputs if x in axes}
    if len(found) > 1:
        return None
    ((position, is_by_row),) = (axis,) = found
    if isinstance(op, Elemwise):
        return axis
    if first not in axes or any(x in axes for x in others):
        return None
    if isinstance(op, TypeCastingOp | SpecifyShape | Alloc):
        return _Axis(position + node.outputs[0].ndim - first.ndim, is_by_row)
    if isinstance(op, DimShuffle) and position in op.new_order:
        return _Axis(op.new_order.index(position), is_by_row)
    if isinstance(op, CAReduce) and op.axis is not None and position not in op.axis:
        return _Axis(position - sum(gone < position for gone in op.axis), is_by_row)
    if isinstance(op, Subtensor) and position == 0 and op.idx_list[0] == slice(None):
        return axis
    if isinstance(op, AdvancedSubtensor) and axis == (0, False) and op.idx_list[0] == 0:
        are_vectors = all(x.type.ndim <= 1 and x.type.dtype != "bool" for x in others)
        return _Axis(0, True) if are_vectors and _is_arm_idx(others[0], arm_idx) else None
    return None


def arms_of_values(prior: Prior, likelihood: Likelihood) -> Ints | None:
    """The arm that each unconstrained value belongs to, or None unless every value has one."""
    model, arms, reward = prior.model, likelihood.arms, likelihood.reward.owner
    if arms < 2 or model.potentials or model.observed_RVs:
        return None
    for rv, shape in zip(prior.variables, prior.layout.shapes, strict=True):
        if not (
            shape[:1] == (arms,)
            and _is_elementwise(rv.owner.op)
            and isinstance(model.rvs_to_transforms[rv], _ELEMENTWISE)
            and not any(depends_on(x, prior.variables) for x in rv.owner.inputs)
        ):
            return None
    if not _is_elementwise(reward.op):
        return None
    axes, given = dict.fromkeys(prior.variables, _Axis(0, False)), reward.op.dist_params(reward)
    for node in toposort(given, blockers=prior.variables):
        if any(x in axes for x in node.inputs) and not isinstance(node.op, Shape | Shape_i):
            if (axis := _axis_after(node, axes, likelihood.row_data["arm_idx"])) is None:
                return None
            axes |= dict.fromkeys(node.outputs, axis)
    if any(axes[x] != (0, True) for x in given if x in axes):
        return None
    sizes = (where.stop - where.start for where in prior.free.slices)
    return np.concatenate([np.arange(arms).repeat(size // arms) for size in sizes])


def _is_elementwise(op: Any) -> bool:
    """Whether each entry of a distribution is drawn by itself, given its own parameters."""
    return isinstance(op, RandomVariable) and not op.ndim_supp and not any(op.ndims_params)
