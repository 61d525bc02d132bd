"""A model's own log density, for many points and any data."""

from collections.abc import Callable, Iterator, Sequence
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

from pmbandit.history import Statistics
from pmbandit.models import graphs, work
from pmbandit.models.copying import double_precision
from pmbandit.models.evaluation import AtPoints, for_large_arrays, rewritten
from pmbandit.models.graphs import Graph, Layout, substitute, without_checks
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics import linear
from pmbandit.numerics.arrays import binomial_slopes
from pmbandit.numerics.jit import Floats, kernel_key
from pmbandit.numerics.links import binomial_terms

_LOCATION_SCALE = frozenset({"normal", "t", "laplace", "cauchy", "logistic"})
_MOST_ENTRIES, _MOST_ROWS = 2**16, 256
_GRADIENT = 3  # the work of a gradient, in values


class BinomialTerm(ps.ScalarOp):  # type: ignore[misc]
    """``links.binomial_terms`` as an op: the log likelihood (order 0) or its slope (order 1)."""

    nin = 3
    __props__ = ("link", "order")

    def __init__(self, link: int, order: int) -> None:
        self.link, self.order = link, order
        self.name = f"binomial_term_{link}_{order}"

    def impl(self, eta: float, successes: float, failures: float) -> float:
        return binomial_terms(self.link, float(eta), float(successes), float(failures))[self.order]

    def on_arrays(self, eta: Floats, successes: Floats, failures: Floats) -> Floats:
        """The slope, where the counts are the same at all points."""
        assert self.order == 1
        eta = np.broadcast_to(eta, np.broadcast(eta, successes, failures).shape)
        counts = (np.broadcast_to(x, eta.shape)[0].flatten() * 1.0 for x in (successes, failures))
        slopes = binomial_slopes(self.link, _by_arm(eta.reshape(len(eta), -1)), *counts)
        return slopes.T.reshape(eta.shape)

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


class _Part:
    """A graph of unconstrained points and some data, made a function when it is first called.

    Under a ``link`` the graph is η, and stands for its log likelihood, which kernels compute.
    """

    def __init__(
        self, graph: Graph, layout: Layout, data: Sequence[Graph] = (), link: int | None = None
    ) -> None:
        self._graph, self._layout, self._data, self._link = graph, layout, data, link

    @cached_property
    @double_precision()
    def _value(self) -> Callable[..., list[Floats]]:
        return self._function([without_checks(self._graph)])

    @cached_property
    @double_precision()
    def _gradient(self) -> Callable[..., list[Floats]]:
        """It is taken at one point, as for NUTS, and only then repeated over the points."""
        with graphs.COMPILING:
            graph = rewrite_pregrad(without_checks(self._graph))
        if self._link is not None:
            pulls, total = self._data[:2]
            graph = kernel_term(self._link, graph, total, pulls - total).sum()
        parts = pt.grad(graph, self._layout.variables, disconnected_inputs="ignore")
        return self._function(parts)

    def _function(self, graphs: Sequence[Graph]) -> AtPoints:
        return AtPoints(*rewritten(self._layout, graphs, self._data), for_large_arrays)

    def __call__(self, points: Floats, *data: Any) -> Floats:
        (found,) = self._value(points, *data)
        if self._link is None:
            return found
        return linear.arms_log_likelihood(self._link, _by_arm(found), *data[:2])

    def add_gradient(self, out: Floats, points: Floats, *data: Any) -> None:
        for where, part in zip(self._layout.slices, self._gradient(points, *data), strict=True):
            out[:, where] += part.reshape(len(part), -1)


class LogDensity:
    """A log likelihood, perhaps with a log prior, at rows of unconstrained points."""

    def __init__(self, of_prior: _Part | None, of_data: _Part, likelihood: Likelihood) -> None:
        self._of_prior, self._of_data, self._likelihood = of_prior, of_data, likelihood

    def _pieces(
        self, points: Floats, statistics: Statistics
    ) -> Iterator[tuple[_Part, slice, list[Any]]]:
        """Some points with some data, few enough for the temporaries to stay in cache."""
        if self._of_prior is not None:
            yield from ((self._of_prior, some, []) for some in _slices(*points.shape))
        for data in self._likelihood.data_in_parts(statistics, _MOST_ROWS):
            for some in _slices(len(points), max(*map(len, data), points.shape[1])):
                yield self._of_data, some, data

    @np.errstate(invalid="ignore")  # Infinities of both signs give NaN, which samplers refuse.
    def __call__(self, points: Floats, statistics: Statistics) -> Floats:
        """The value at each row of ``points``."""
        work.spend(len(points) * work.terms(points.shape[1], statistics))
        out = np.zeros(len(points))
        for part, some, data in self._pieces(points, statistics):
            out[some] += part(points[some], *data)
        return out

    @np.errstate(invalid="ignore", over="ignore")
    def gradient(self, points: Floats, statistics: Statistics) -> Floats:
        """The gradient at each row of ``points``."""
        work.spend(_GRADIENT * len(points) * work.terms(points.shape[1], statistics))
        out = np.zeros(points.shape, order="F")
        for part, some, data in self._pieces(points, statistics):
            part.add_gradient(out[some], points[some], *data)
        return out


def _slices(points: int, width: int) -> list[slice]:
    step = max(1, _MOST_ENTRIES // width)
    return [slice(first, first + step) for first in range(0, points, step)]


def _by_arm(eta: Floats) -> Floats:
    return np.require(eta.T, np.float64, ["C", "W"])


class Chart(NamedTuple):
    """A parametrisation: the unnormalised log posterior in it, and the maps there and back."""

    log_posterior: LogDensity
    enter: Callable[[Floats], Floats]
    leave: Callable[[Floats], Floats]
    terms: tuple[Graph, Graph]
    """The graphs of the log prior, and of the log likelihood or under a link of η."""
    maps: Sequence[Sequence[Graph]] = ()
    """The graphs of ``enter`` and of ``leave``, unless these change nothing."""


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
        part = _Part(of_data, free, list(data.values()), likelihood.link)
        self.log_likelihood = LogDensity(None, part, likelihood)
        self.log_posterior = LogDensity(_Part(of_prior, free), part, likelihood)
        self.charts = [Chart(self.log_posterior, np.asarray, np.asarray, (of_prior, of_data))]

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
            maps = [[m.get(x, x) for x in free.variables] for m in (standard, centred)]
            there, back = (AtPoints(free, each) for each in maps)
            terms = substitute(of_prior, centred) + log_det, substitute(of_data, centred)
            graph = LogDensity(
                _Part(terms[0], free),
                _Part(terms[1], free, list(data.values()), likelihood.link),
                likelihood,
            )
            enter, leave = lambda x: free.pack(there(x)), lambda z: free.pack(back(z))
            self.charts.append(Chart(graph, enter, leave, terms, maps))
