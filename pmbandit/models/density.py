"""A model's own log density, compiled once for many points and any data."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.gradient import grad_undefined
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise

from pmbandit import __version__
from pmbandit.history import Statistics
from pmbandit.models.graphs import Graph, compiled, without_checks
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import binomial_terms


def _double(*_: Any) -> tuple[Any]:
    return (ps.float64,)


class BinomialTerm(ps.ScalarOp):  # type: ignore[misc]
    """``links.binomial_terms`` as an op: the log likelihood (order 0) or its slope (order 1)."""

    nin = 3
    __props__ = ("link", "order")

    def __init__(self, link: int, order: int) -> None:
        self.link, self.order = link, order
        super().__init__(ps.upgrade_to_float, name=f"binomial_term_{link}_{order}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BinomialTerm) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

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

    return numba_njit(term), f"pmbandit_{__version__.replace('.', '_')}_{op.name}"


def kernel_term(link: int, eta: Graph, successes: Graph, failures: Graph) -> Graph:
    """``portable_term`` on our own kernel: many times faster, but for Numba only."""
    return Elemwise(BinomialTerm(link, 0))(eta, successes, failures)


class Density:
    """Functions of unconstrained points, one per row. Each compiles when it is first called."""

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        empty = likelihood.data(Statistics.empty(likelihood.arms))
        length = likelihood.arms if likelihood.parameters else None
        data = {k: pt.tensor(k, shape=(length,), dtype=v.dtype) for k, v in empty.items()}
        (terms,) = prior.model.replace_rvs_by_values([likelihood.terms(data, kernel_term)])
        graphs = [rewrite_pregrad(without_checks(x)) for x in (terms.sum(), prior.model.logp())]
        matrix, (self._of_data, of_prior) = prior.free.vectorize(graphs)
        self._total, self._inputs = self._of_data + of_prior, [matrix, *data.values()]

    @cached_property
    def _log_likelihood(self) -> Callable[..., Any]:
        return compiled(self._inputs, [self._of_data])

    @cached_property
    def _log_posterior(self) -> Callable[..., Any]:
        return compiled(self._inputs, [self._total])

    @cached_property
    def _gradient(self) -> Callable[..., Any]:
        return compiled(self._inputs, [pt.grad(self._total.sum(), self._inputs[0])])

    def _call(self, function: Callable[..., Any], points: Floats, statistics: Statistics) -> Floats:
        data = list(self._likelihood.data(statistics).values())
        step = max(1, 2**18 // max(len(data[0]), points.shape[1]))  # keeps temporaries in cache
        pieces = (np.ascontiguousarray(points[i : i + step]) for i in range(0, len(points), step))
        return np.concatenate([function(piece, *data)[0] for piece in pieces])

    def log_likelihood(self, points: Floats, statistics: Statistics) -> Floats:
        """The log likelihood of each point."""
        return self._call(self._log_likelihood, points, statistics)

    def log_posterior(self, points: Floats, statistics: Statistics) -> Floats:
        """The unnormalised log posterior of each point."""
        return self._call(self._log_posterior, points, statistics)

    def gradient(self, points: Floats, statistics: Statistics) -> Floats:
        """The gradient of ``log_posterior``."""
        return self._call(self._gradient, points, statistics)
