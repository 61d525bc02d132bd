"""The mean of a reward's distribution, as a graph of its parameters."""

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.mixture import MixtureRV, _HurdleRV
from pymc.distributions.moments.means import mean
from pymc.distributions.truncated import TruncatedRV
from pytensor.tensor.random.basic import CategoricalRV, NegBinomialRV, PoissonRV

from pmbandit.models.distributions import CensoredTimeRV, RatingRV, SalesRV
from pmbandit.models.graphs import Graph, parameters_of


def mean_of(rv: Graph) -> Graph:
    """PyMC's own mean, and that of the hurdle, categorical and ordinal distributions.

    Raises ``NotImplementedError`` or PyMC's ``UndefinedMomentException`` where none is known.
    """
    op = rv.owner.op
    if isinstance(op, pm.StudentT):  # Its centre serves also at ν ≤ 1.
        return parameters_of(rv)[1]
    if isinstance(op, SalesRV):
        return pt.mul(*parameters_of(rv)[:2])
    if isinstance(op, RatingRV):
        return pt.mul(*parameters_of(rv)).sum(axis=-1)
    if isinstance(op, CensoredTimeRV):
        return 1 / parameters_of(rv)[0]
    if isinstance(op, CategoricalRV):
        (p,) = parameters_of(rv)
        return (p * pt.arange(p.type.shape[-1] or p.shape[-1])).sum(axis=-1)
    if isinstance(op, _HurdleRV):
        weights, _, positive = parameters_of(rv)
        is_count = isinstance(positive.owner.op, TruncatedRV)
        return weights[..., 1] * (_positive_count(positive) if is_count else mean_of(positive))
    if isinstance(op, MixtureRV):
        weights, *parts = parameters_of(rv)
        means = [mean_of(part) for part in parts]
        by_part = pt.stack(pt.broadcast_arrays(*means), axis=-1) if parts[1:] else means[0]
        return (weights * by_part).sum(axis=-1)
    return mean(rv)


def untruncated(truncated: Graph) -> Graph:
    """The distribution that was truncated."""
    op, given = truncated.owner.op.base_rv_op, truncated.owner.inputs
    return op.make_node(*given[:-2]).outputs[1]


def _positive_count(truncated: Graph) -> Graph:
    """The mean of a count, given that it is not 0."""
    base, given = truncated.owner.op.base_rv_op, truncated.owner.inputs[2:-2]
    if isinstance(base, PoissonRV):
        return given[0] / -pt.expm1(-given[0])
    if isinstance(base, NegBinomialRV):
        n, p = given
        return n * (1 - p) / p / -pt.expm1(n * pt.log(p))
    raise NotImplementedError
