"""The multivariate normal distribution cut to a box."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pmbandit import checks
from pmbandit.backends.sun.arguments import Size, as_points, covariance, draw_shape, vector, whiten
from pmbandit.backends.sun.rejection import DEFAULT_BUDGET
from pmbandit.backends.sun.tilting import Tilting
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.threads import one_blas_thread
from pmbandit.numerics.truncated import interval_moments


class TruncatedMultivariateNormal:
    """N(``mean``, ``cov``) given ``lower`` ≤ x ≤ ``upper``, by minimax tilting (Botev, 2017).

    Draws are exact and independent, also where the box is far too unlikely for plain rejection.

    Parameters
    ----------
    mean
        The mean before the cut, of shape (d,), or one number.
    cov
        The covariance before the cut, of shape (d, d). It must be positive definite.
    lower, upper
        The box, each of shape (d,), or one number. Limits may be infinite.
    budget
        The most work that one call may be expected to take, in seconds of one core. Beyond it,
        ``SamplingBudgetExceeded`` is raised.

    Examples
    --------
    >>> orthant = TruncatedMultivariateNormal(0, [[1, 0.5], [0.5, 1]], lower=0)
    >>> round(orthant.probability(), 2)
    0.33
    >>> draws = orthant.rvs(1000, random_state=1)
    >>> draws.shape, bool(draws.min() >= 0)
    ((1000, 2), True)
    """

    @one_blas_thread()
    def __init__(
        self,
        mean: ArrayLike,
        cov: ArrayLike,
        lower: ArrayLike = -math.inf,
        upper: ArrayLike = math.inf,
        *,
        budget: float = DEFAULT_BUDGET,
    ) -> None:
        self.cov, self._root = covariance("cov", cov)
        self.dim = len(self.cov)
        self.mean = vector("mean", checks.finite("mean", mean), self.dim)
        self.lower, self.upper = vector("lower", lower, self.dim), vector("upper", upper, self.dim)
        self.budget = checks.number("budget", budget, above=0)
        if not (self.lower < self.upper).all():
            at = int((self.lower < self.upper).argmin())
            raise ValueError(
                f"lower must be below upper, not {self.lower[at]} and {self.upper[at]} "
                f"at position {at}"
            )

    @one_blas_thread()
    def rvs(self, size: Size = None, random_state: checks.Seed = None) -> Floats:
        """Make exact, independent draws.

        Parameters
        ----------
        size
            A number of draws, or their shape. By default one draw.
        random_state
            An int or a ``numpy.random.Generator``.

        Returns
        -------
        array
            Of shape (``*size``, d).

        Examples
        --------
        >>> import pmbandit as pmb
        >>> quadrant = pmb.TruncatedMultivariateNormal(0, np.eye(2), lower=0)
        >>> quadrant.rvs(100, random_state=1).shape
        (100, 2)
        """
        shape, rng = draw_shape(size), checks.generator(random_state)
        count = math.prod(shape)
        out = np.empty((count, self.dim))
        if count:
            with self._explained(f"{count:,} draws"):
                order, root, sampler = self._tilted
                draws, _ = sampler.sample(count, sampler.pilot(count, rng), rng, self.budget)
            out[:, order] = draws @ root.T
        # Only rounding can leave the box.
        return np.clip(out + self.mean, self.lower, self.upper).reshape(*shape, self.dim)

    @one_blas_thread()
    def log_probability(self, random_state: checks.Seed = 0) -> float:
        """The log probability of the box.

        Parameters
        ----------
        random_state
            An int or a ``numpy.random.Generator``.

        Returns
        -------
        float
            An estimate whose standard error is at most 0.0025, or 0.01 where that would take over
            two seconds.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> quadrant = pmb.TruncatedMultivariateNormal(0, np.eye(2), lower=0)
        >>> round(quadrant.log_probability(), 2)
        -1.39
        """
        with self._explained("the probability"):
            return min(self._tilted[2].log_mass(checks.generator(random_state), self.budget), 0.0)

    def probability(self, random_state: checks.Seed = 0) -> float:
        """The probability of the box.

        Parameters
        ----------
        random_state
            An int or a ``numpy.random.Generator``.

        Returns
        -------
        float
            An estimate whose relative error is the error of ``log_probability``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> quadrant = pmb.TruncatedMultivariateNormal(0, np.eye(2), lower=0)
        >>> round(quadrant.probability(), 2)
        0.25
        """
        return math.exp(self.log_probability(random_state))

    def logpdf(self, x: ArrayLike) -> Floats:
        """The log density. Its constant is ``log_probability()``.

        Parameters
        ----------
        x
            Points, of shape (..., d).

        Returns
        -------
        array
            A value for each point, which is −∞ outside the box.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> quadrant = pmb.TruncatedMultivariateNormal(0, np.eye(2), lower=0)
        >>> quadrant.logpdf([[1, 1], [1, -1]]).round(2).tolist()
        [-1.45, -inf]
        """
        points = as_points(x, self.dim)
        _, log_density = whiten(points - self.mean, self._root)
        inside = ((self.lower <= points) & (points <= self.upper)).all(axis=-1)
        return np.where(inside, log_density - self._log_constant, -np.inf)[()]

    def pdf(self, x: ArrayLike) -> Floats:
        """The density.

        Parameters
        ----------
        x
            Points, of shape (..., d).

        Returns
        -------
        array
            A value for each point.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> quadrant = pmb.TruncatedMultivariateNormal(0, np.eye(2), lower=0)
        >>> quadrant.pdf([[1, 1], [1, -1]]).round(2).tolist()
        [0.23, 0.0]
        """
        return np.exp(self.logpdf(x))

    @cached_property
    def _log_constant(self) -> float:
        return self.log_probability()

    @cached_property
    def _tilted(self) -> tuple[Ints, Floats, Tilting]:
        low, high = self.lower - self.mean, self.upper - self.mean
        order, root, shifts = _least_likely_first(self.cov, low, high)
        scales = root.diagonal()
        rows, low, high = root / scales[:, None], low[order] / scales, high[order] / scales
        return order, root, Tilting(rows, low, high, shifts[order] / scales)

    @contextmanager
    def _explained(self, wanted: str) -> Iterator[None]:
        try:
            yield
        except SamplingBudgetExceeded as refusal:
            raise SamplingBudgetExceeded(
                f"cannot give {wanted} in {self.dim} truncated dimensions: minimax tilting "
                f"{refusal}. Raise budget=, or for a probit posterior use backend='sun' or 'smc'"
            ) from None


def _least_likely_first(cov: Floats, low: Floats, high: Floats) -> tuple[Ints, Floats, Floats]:
    """An order of the coordinates, the Cholesky factor in that order, and conditional means.

    The next coordinate is the one whose interval is least likely, with those before it at their
    truncated means. LAPACK cannot pivot by such a rule.
    """
    size = len(cov)
    order, root = np.arange(size), np.zeros((size, size))
    means, variances = np.zeros(size), cov.diagonal().copy()
    for k in range(size):
        rest = order[k:]
        if not variances[rest].min() > 0:
            raise ValueError("cov must be positive definite, but it is singular up to rounding")
        scales = np.sqrt(variances[rest])
        limits = ((limit[rest] - means[rest]) / scales for limit in (low, high))
        log_masses, expected, _ = interval_moments(*limits)
        pick = int(log_masses.argmin())
        order[[k, k + pick]], root[[k, k + pick]] = order[[k + pick, k]], root[[k + pick, k]]
        later = order[k + 1 :]
        column = (cov[order[k], later] - root[k + 1 :, :k] @ root[k, :k]) / scales[pick]
        root[k, k], root[k + 1 :, k] = scales[pick], column
        means[later] += column * expected[pick]
        variances[later] -= column**2
    return order, root, means
