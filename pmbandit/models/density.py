"""A model's own log density, compiled once for many points and any data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.transforms import ZeroSumTransform
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import grad_undefined
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models import graphs
from pmbandit.models.graphs import Graph, Layout, compiled, substitute, without_checks
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats, kernel_key
from pmbandit.numerics.links import binomial_terms

_LOCATION_SCALE = frozenset({"normal", "t", "laplace", "cauchy", "logistic"})
_WORK_LEFT: ContextVar[list[float] | None] = ContextVar("work left", default=None)


class BinomialTerm(ps.ScalarOp):  # type: ignore[misc]
    """``links.binomial_terms`` as an op: the log likelihood (order 0) or its slope (order 1)."""

    nin = 3
    __props__ = ("link", "order")

    def __init__(self, link: int, order: int) -> None:
        self.link, self.order = link, order
        self.name = f"binomial_term_{link}_{order}"

    def impl(self, eta: float, successes: float, failures: float) -> float:
        return binomial_terms(self.link, float(eta), float(successes), float(failures))[self.order]

    def pullback(
        self, inputs: list[Graph], outputs: list[Graph], grads: list[Graph]
    ) -> list[Graph]:
        slope = BinomialTerm(self.link, self.order + 1)(*inputs)
        return [grads[0] * slope, *(grad_undefined(self, i, inputs[i]) for i in (1, 2))]


@register_funcify_and_cache_key(BinomialTerm)  # type: ignore[untyped-decorator]
def _funcify(op: BinomialTerm, node: Any, **_: Any) -> tuple[Any, str]:
    link, order = op.link, op.order

    def term(eta: float, successes: float, failures: float) -> float:
        return binomial_terms(link, eta, successes, failures)[order]

    return numba_njit(term), f"{kernel_key(binomial_terms)}_{op.name}"


def kernel_term(link: int, eta: Graph, successes: Graph, failures: Graph) -> Graph:
    """``portable_term`` on our own kernel: many times faster, but for Numba only."""
    return Elemwise(BinomialTerm(link, 0))(eta, successes, failures)


@contextmanager
def work_limit(evaluations: float) -> Iterator[None]:
    """Raise ``SampleCollapsed`` rather than evaluate densities at more points times data rows.

    A gradient counts as three values. No clock is read, so that a seed gives one result.
    """
    token = _WORK_LEFT.set([evaluations])
    try:
        yield
    finally:
        _WORK_LEFT.reset(token)


def _charge(evaluations: float) -> None:
    if (left := _WORK_LEFT.get()) is not None:
        left[0] -= evaluations
        if left[0] < 0:
            raise SampleCollapsed("SMC would take longer than a fit by NUTS")


class Compiled:
    """A sum of graphs of unconstrained points and the data, compiled when it is first called.

    Under a link the last graph is η, which stands for its log likelihood. A kernel takes that
    arm by arm, in half the time of a compiled graph.
    """

    def __init__(
        self, terms: list[Graph], layout: Layout, data: dict[str, Graph], likelihood: Likelihood
    ) -> None:
        matrix, self._parts = layout.vectorize([rewrite_pregrad(without_checks(x)) for x in terms])
        self._inputs, self._likelihood = [matrix, *data.values()], likelihood

    @cached_property
    def _value_function(self) -> Callable[..., Floats]:
        if (link := self._likelihood.link) is None:
            return compiled(self._inputs, pt.add(*self._parts))
        prior, eta = self._parts
        function = compiled(self._inputs, [prior, eta.T])

        def value(points: Floats, pulls: Floats, total: Floats, *rows: Any) -> Floats:
            level, by_arm = function(points, pulls, total, *rows)
            by_arm = np.ascontiguousarray(by_arm)
            return np.asarray(level + linear.arms_log_likelihood(link, by_arm, pulls, total))

        return value

    @cached_property
    def _gradient_function(self) -> Callable[..., Floats]:
        (matrix, *data), parts = self._inputs, self._parts
        if (link := self._likelihood.link) is not None:
            parts = [parts[0], kernel_term(link, parts[1], data[1], data[0] - data[1])]
        return compiled(self._inputs, pt.grad(pt.add(*(x.sum() for x in parts)), matrix))

    def _call(self, function: Callable[..., Any], points: Floats, statistics: Statistics) -> Floats:
        data = list(self._likelihood.data(statistics).values())
        step = max(1, 2**16 // max(*map(len, data), points.shape[1]))  # keeps temporaries in cache
        pieces = (np.ascontiguousarray(points[i : i + step]) for i in range(0, len(points), step))
        return np.concatenate([function(piece, *data) for piece in pieces])

    def __call__(self, points: Floats, statistics: Statistics) -> Floats:
        """The value at each row of ``points``."""
        _charge(len(points) * len(statistics.pulls))
        return self._call(self._value_function, points, statistics)

    def gradient(self, points: Floats, statistics: Statistics) -> Floats:
        """The gradient at each row of ``points``."""
        _charge(3 * len(points) * len(statistics.pulls))
        return self._call(self._gradient_function, points, statistics)


class Chart(NamedTuple):
    """A parametrisation: the unnormalised log posterior in it, and the maps there and back."""

    log_posterior: Compiled
    enter: Callable[[Floats], Floats]
    leave: Callable[[Floats], Floats]


def _location_and_scale(model: pm.Model, rv: Graph) -> list[Graph]:
    """Those of a variable's unconstrained values, or nothing if it has none."""
    transform = model.rvs_to_transforms[rv]
    if isinstance(rv.owner.op, pm.ZeroSumNormal) and isinstance(transform, ZeroSumTransform):
        return [pt.zeros(()), graphs.parameters_of(rv)[0]]
    if rv.owner.op.name in _LOCATION_SCALE and transform is None:
        return graphs.parameters_of(rv)[-2:]
    return []


class Density:
    """A model's log likelihood and log posterior, on its unconstrained values.

    ``charts`` are those values themselves and, where a variable's scale has a prior of its own,
    their non-centred form. The first suits much data; the second has no funnel when data are few.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        model, free = prior.model, prior.free
        length = likelihood.arms if likelihood.parameters and not likelihood.row_data else None
        data = {
            key: pt.tensor(key, shape=(length, *array.shape[1:]), dtype=array.dtype)
            for key, array in likelihood.data(likelihood.no_data()).items()
        }
        linked = likelihood.link is not None
        (of_data,) = model.replace_rvs_by_values(
            [
                likelihood.on_data(likelihood.parameters[0], data)
                if linked
                else likelihood.terms(data).sum()
            ]
        )
        of_prior = model.logp()
        self.log_likelihood = Compiled([pt.zeros(()), of_data], free, data, likelihood)
        self.log_posterior = Compiled([of_prior, of_data], free, data, likelihood)
        self.charts = [Chart(self.log_posterior, np.asarray, np.asarray)]

        centred: dict[Graph, Graph] = {}
        standard, log_det = {}, pt.zeros(())
        for rv, value in zip(prior.variables, free.variables, strict=True):
            found = _location_and_scale(model, rv)
            if found and graphs.depends_on(found[1], prior.variables):
                location, scale = model.replace_rvs_by_values(found)
                standard[value] = (value - location) / scale
                scale = substitute(scale, centred)
                centred[value] = substitute(location, centred) + scale * value
                log_det += pt.broadcast_to(pt.log(scale), value.shape).sum()
        if centred:
            there, back = (
                free.function([m.get(x, x) for x in free.variables]) for m in (standard, centred)
            )
            parts = [substitute(of_prior, centred) + log_det, substitute(of_data, centred)]
            graph = Compiled(parts, free, data, likelihood)
            self.charts.append(
                Chart(graph, lambda x: free.pack(there(x)), lambda z: free.pack(back(z)))
            )
