"""Distributions that PyMC lacks. Those of rewards serve in hand-written models too."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pymc.distributions.dist_math import check_parameters
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from pmbandit.models.graphs import Graph

LEAST_SPREAD = 0.05


class CappedLogNormalRV(RandomVariable):  # type: ignore[misc]
    """The op of ``CappedLogNormal``."""

    name, signature, dtype = "capped_lognormal", "(),(),()->()", "float64"

    @classmethod
    def rng_fn(cls, rng: Generator, mu: Any, sigma: Any, upper: Any, size: Any) -> Any:
        """By inverting the distribution function."""
        size = np.broadcast(mu, sigma, upper).shape if size is None else size
        below = special.ndtr((np.log(upper) - mu) / sigma)
        return np.exp(mu + sigma * special.ndtri(below * rng.random(size)))


class CappedLogNormal(pm.Continuous):  # type: ignore[misc]
    """A log-normal law cut off at ``upper``. With ``pm.Truncated``, reading takes twice as long."""

    rv_op = CappedLogNormalRV()

    @classmethod
    def dist(cls, mu: Any, sigma: Any, upper: Any, **options: Any) -> Graph:
        """The distribution outside a model."""
        given = [pt.as_tensor(x).astype("float64") for x in (mu, sigma, upper)]
        return super().dist(given, **options)

    def support_point(rv: Graph, size: Graph, mu: Graph, sigma: Graph, upper: Graph) -> Graph:
        """Where samplers start."""
        return pt.full_like(rv, pt.minimum(pt.exp(mu), upper / 2))

    def logp(value: Graph, mu: Graph, sigma: Graph, upper: Graph) -> Graph:
        """The log density."""
        below = pt.erfc((mu - pt.log(upper)) / (sigma * math.sqrt(2))) / 2
        density = pm.LogNormal.logp(value, mu, sigma) - pt.log(below)
        return pt.switch(value <= upper, density, -np.inf)


class SalesRV(RandomVariable):  # type: ignore[misc]
    """The op of ``Sales``."""

    name, signature, dtype = "sales", "(),(),()->()", "float64"

    @classmethod
    def rng_fn(cls, rng: Generator, p: Any, mu: Any, sigma: Any, size: Any) -> Any:
        """Gamma amounts with that mean and sd."""
        size = np.broadcast(p, mu, sigma).shape if size is None else size
        amounts = rng.gamma((mu / sigma) ** 2, sigma**2 / mu, size)
        return np.where(rng.random(size) < p, np.maximum(amounts, 1e-9 * mu), 0.0)


class Sales(pm.Continuous):  # type: ignore[misc]
    """0, or with the chance ``p`` a positive amount with the mean ``mu`` and the sd ``sigma``.

    Amounts follow no one law, and a wrong one gives a wrong mean or a wrong interval. They are
    therefore scored by the Gaussian quasi-likelihood, which uses only their mean and variance.
    Each counts as uncertain by 5%, so that equal amounts do not drive ``sigma`` to 0. Forward draws
    have Gamma amounts.

    Parameters
    ----------
    name
        The variable's name.
    *args
        The chance ``p``, and the mean ``mu`` and the sd ``sigma`` of an amount.
    rng, dims, initval, observed, total_size, transform, default_transform, **kwargs
        As for any PyMC distribution.

    Examples
    --------
    >>> round(float(pm.logp(Sales.dist(0.02, 50, 30), 0).eval()), 4)
    -0.0202
    """

    rv_op = SalesRV()

    @classmethod
    def dist(cls, p: Any, mu: Any, sigma: Any, **options: Any) -> Graph:
        """The distribution outside a model."""
        return super().dist([pt.as_tensor(x).astype("float64") for x in (p, mu, sigma)], **options)

    def logp(value: Graph, p: Graph, mu: Graph, sigma: Graph) -> Graph:
        """The log density, of which only that of 0 is exact."""
        squares = ((value - mu) ** 2 + (LEAST_SPREAD * value) ** 2) / sigma**2
        # One logarithm serves both cases, as it is most of what a round costs.
        height = pt.switch(value > 0, p / (sigma * math.sqrt(2 * math.pi)), 1 - p)
        density = pt.log(height) - pt.switch(
            value > 0, squares / 2, pt.switch(value < 0, np.inf, 0)
        )
        return check_parameters(density, p >= 0, p <= 1, sigma > 0, msg="0 <= p <= 1, sigma > 0")


class RatingRV(RandomVariable):  # type: ignore[misc]
    """The op of ``Rating``."""

    name, signature, dtype = "rating", "(k),(k)->()", "float64"

    @classmethod
    def rng_fn(cls, rng: Generator, p: Any, scores: Any, size: Any) -> Any:
        """By inverting the distribution function."""
        chance = rng.random(p.shape[:-1] if size is None else size)
        return np.ravel(scores)[(chance[..., None] > p.cumsum(axis=-1)[..., :-1]).sum(axis=-1)]


class Rating(pm.Continuous):  # type: ignore[misc]
    """One of the numbers in the vector ``scores``, with the chances ``p``.

    Parameters
    ----------
    name
        The variable's name.
    *args
        The chances ``p``, along the last axis, and the ``scores``.
    rng, dims, initval, observed, total_size, transform, default_transform, **kwargs
        As for any PyMC distribution.

    Examples
    --------
    >>> float(pm.logp(Rating.dist([0.25, 0.25, 0.5], [1, 1.5, 2]), 2).exp().eval())
    0.5
    """

    rv_op = RatingRV()

    @classmethod
    def dist(cls, p: Any, scores: Any, **options: Any) -> Graph:
        """The distribution outside a model."""
        given = [
            pt.as_tensor(np.asarray(x, float) if isinstance(x, list) else x) for x in (p, scores)
        ]
        return super().dist([x.astype("float64") for x in given], **options)

    def logp(value: Graph, p: Graph, scores: Graph) -> Graph:
        """The log probability. A score such as 0.3 may have been rounded in another way."""
        is_given = pt.abs(value[..., None] - scores) <= 1e-7 * pt.abs(scores).max(-1, keepdims=True)
        return pt.log((p * is_given).sum(axis=-1))


class CensoredTimeRV(RandomVariable):  # type: ignore[misc]
    """The op of ``CensoredTime``."""

    name, signature, dtype = "censored exponential", "(),()->()", "float64"

    @classmethod
    def rng_fn(cls, rng: Generator, lam: Any, censored: Any, size: Any) -> Any:
        """Whole times, since the model does not say when they would be cut short."""
        return rng.exponential(1 / lam, np.broadcast(lam, censored).shape if size is None else size)


class CensoredTime(pm.Continuous):  # type: ignore[misc]
    """An exponential time of rate ``lam``, which is only a lower bound where ``censored`` is true.

    Unlike ``pm.Censored``, it needs no limit for the times that did end.

    Parameters
    ----------
    name
        The variable's name.
    *args
        The rate ``lam``, and whether each time is ``censored``.
    rng, dims, initval, observed, total_size, transform, default_transform, **kwargs
        As for any PyMC distribution.

    Examples
    --------
    >>> float(pm.logp(CensoredTime.dist(0.5, True), 3).eval())
    -1.5
    """

    rv_op = CensoredTimeRV()

    @classmethod
    def dist(cls, lam: Any, censored: Any, **options: Any) -> Graph:
        """The distribution outside a model."""
        given = lam, np.asarray(censored) if isinstance(censored, bool) else censored
        return super().dist([pt.as_tensor(x).astype("float64") for x in given], **options)

    def logp(value: Graph, lam: Graph, censored: Graph) -> Graph:
        """The log density of a time that ended, and else the log chance of lasting so long."""
        density = pt.switch(censored, 0.0, pt.log(lam)) - lam * value
        return check_parameters(pt.switch(value < 0, -np.inf, density), lam > 0, msg="lam > 0")
