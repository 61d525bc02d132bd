"""The quantities in which the likelihood of an exponential family, or its hurdle, has one peak."""

import pytensor.scalar as ps
from pymc.distributions.mixture import MixtureRV
from pymc.logprob.transforms import LogTransform
from pytensor.compile.ops import TypeCastingOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.basic import CategoricalRV, LogNormalRV, NegBinomialRV, NormalRV
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pmbandit.models.graphs import Graph, find_link, parameters_of, uses_values
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.models.sufficiency import kind_of, nonzero_part

_SAME_VALUES = (
    *(TypeCastingOp, CheckAndRaise, Alloc, DimShuffle, SpecifyShape, Subtensor, AdvancedSubtensor),
    *(ps.Cast, ps.Identity),
)
_KEEP_POWERS = (ps.Mul, ps.TrueDiv, ps.Reciprocal, ps.Sqr, ps.Sqrt, ps.Sign)


def natural_parameters(prior: Prior, likelihood: Likelihood) -> list[Graph]:
    """The distribution's parameters, each before its link if it has one. Empty if it is another."""
    reward = likelihood.reward
    if likelihood.parameters or isinstance(reward.owner.op, MixtureRV):
        return likelihood.parameters
    part = nonzero_part(reward)
    given = parameters_of(part) if hasattr(part.owner.op, "dist_params") else []
    if isinstance(part.owner.op, NegBinomialRV):
        given = _shape_and_mean(*given)
    elif kind_of(part) is None and not isinstance(part.owner.op, CategoricalRV):
        return []
    found = [given.pop(0)] if isinstance(part.owner.op, NormalRV | LogNormalRV) else []
    for graph in given if part is reward else [_hurdle_chance(reward), *given]:
        graph = _same_values(graph)
        if linked := find_link(graph, [*prior.variables, *likelihood.row_data.values()]):
            found.append(linked[1])
        else:
            exponents = _exponents(graph, prior)
            found += [graph] if exponents is None else exponents
    return [x for x in found if uses_values(x, prior.variables)] or [prior.variables[0]]


def _shape_and_mean(n: Graph, p: Graph) -> list[Graph]:
    """A negative binomial's n and μ, if its p is the sigmoid of log n − log μ; else n and p."""
    graphs = [p]
    for kind in (ps.Sigmoid, ps.Sub, ps.Log):
        nodes = [_same_values(graph).owner for graph in graphs]
        if not all(x and isinstance(getattr(x.op, "scalar_op", None), kind) for x in nodes):
            return [n, p]
        graphs = [x for node in nodes for x in node.inputs]
    return [n, *graphs]


def _hurdle_chance(reward: Graph) -> Graph:
    """The chance to pass a hurdle, out of the weights that PyMC stacks for both parts."""
    weights = _same_values(parameters_of(reward)[0])
    is_stacked = weights.owner and isinstance(weights.owner.op, Join | MakeVector)
    return weights.owner.inputs[-1] if is_stacked else weights


def _same_values(graph: Graph) -> Graph:
    """The graph before it was only picked from, repeated or cast."""
    op = graph.owner and getattr(graph.owner.op, "scalar_op", graph.owner.op)
    return _same_values(graph.owner.inputs[0]) if isinstance(op, _SAME_VALUES) else graph


def _exponents(graph: Graph, prior: Prior) -> list[Graph] | None:
    """Each x, if the graph is a product of powers of positive variables and of factors exp(x)."""
    graph = _same_values(graph)
    is_positive = isinstance(prior.model.rvs_to_transforms.get(graph), LogTransform)
    if is_positive or not uses_values(graph, prior.variables):
        return []
    op, given = getattr(graph.owner.op, "scalar_op", None), graph.owner.inputs
    if isinstance(op, ps.Exp):
        return list(given)
    is_power = isinstance(op, ps.Pow) and not uses_values(given[1], prior.variables)
    if not (is_power or isinstance(op, _KEEP_POWERS)):
        return None
    parts = [_exponents(x, prior) for x in given]
    return None if None in parts else [x for part in parts for x in part or ()]
