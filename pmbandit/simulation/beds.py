"""Ready-made test beds from the literature."""

import math
from functools import partial
from statistics import NormalDist

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy import special

from pmbandit import checks
from pmbandit.arms import factorial
from pmbandit.design import design_matrix
from pmbandit.numerics.jit import Floats
from pmbandit.simulation.environment import Environment, PoissonClients

__all__ = [
    "PoissonClients",
    "beta_means",
    "factorial_arms",
    "factorial_bed",
    "five_arms",
    "profitable",
]

_LEVELS = {30: (2, 3, 5), 120: (2, 3, 4, 5), 480: (2, 6, 20, 2)}
_WIDE = (1, 2, 3, 4, 5), (2, 1, 4, 3, 6)
_PROFITABLE = {
    "bernoulli": ((0.1, 0.3, 0.5, 0.5, 0.7), (0.2, 0.2, 0.4, 0.6, 0.8)),
    "exponential close": ((1, 2, 3, 4, 5), (1.1, 1.9, 3.1, 3.9, 5.1)),
    "exponential wide": _WIDE,
    "poisson wide": _WIDE,
}


def _beta(arms: int, rng: Generator) -> Floats:
    return rng.beta(1, 6, arms)


def beta_means(arms: int = 10) -> Environment:
    """Bernoulli arms whose means each run draws from Beta(1, 6).

    Parameters
    ----------
    arms
        Their number.

    Returns
    -------
    Environment
        The bed, for ``simulate``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> len(pmb.beds.beta_means(3).means(np.random.default_rng(1)))
    3
    """
    return Environment(partial(_beta, checks.whole("arms", arms)))


def five_arms() -> Environment:
    """Bernoulli arms with the means 0.58, 0.4, 0.3, 0.2 and 0.1.

    Returns
    -------
    Environment
        The bed, for ``simulate``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> round(pmb.beds.five_arms().lower_bound(1000), 1)
    46.3
    """
    return Environment([0.58, 0.4, 0.3, 0.2, 0.1])


def factorial_arms(size: int = 30) -> pd.DataFrame:
    """The arms of ``factorial_bed``: 2×3×5, 2×3×4×5 or 2×6×20×2, with factors a, b, c, d.

    Parameters
    ----------
    size
        The number of arms: 30, 120 or 480.

    Returns
    -------
    DataFrame
        A table of arms, with a column for each factor.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> pmb.beds.factorial_arms(30).shape
    (30, 3)
    """
    levels = _LEVELS[checks.one_of("size", size, tuple(_LEVELS))]
    return factorial(**dict(zip("abcd", levels, strict=False)))


def _probit(design: pd.DataFrame, sd: float, noise: float, rng: Generator) -> "pd.Series[float]":
    theta = rng.normal(0, sd, design.shape[1])
    theta[0] = rng.normal(NormalDist().inv_cdf(0.05), math.sqrt(0.1))
    eta = design.to_numpy() @ theta + rng.normal(0, noise, len(design))
    return pd.Series(np.asarray(special.ndtr(eta)), design.index)


def factorial_bed(size: int = 30, interactions: float = 0.0) -> Environment:
    """Probit rates around 5% on ``factorial_arms(size)``, drawn anew for each run.

    The intercept is N(Φ⁻¹(0.05), variance 0.1). The other coefficients have variance 0.25, or 0.1
    at 120 arms.

    Parameters
    ----------
    size
        The number of arms: 30, 120 or 480.
    interactions
        The variance of a further term for each arm.

    Returns
    -------
    Environment
        The bed, for ``simulate``.

    Examples
    --------
    >>> factorial_bed(30).means(np.random.default_rng(1)).index[:2].tolist()
    ['0|0|0', '0|0|1']
    """
    noise = math.sqrt(checks.number("interactions", interactions, least=0))
    design = design_matrix(factorial_arms(size))
    return Environment(partial(_probit, design, math.sqrt(0.1 if size == 120 else 0.25), noise))


def profitable(name: str = "bernoulli", cap: float | None = None) -> Environment:
    """Five arms with thresholds; arm a = 1..5 has 1 + Poisson(a + 1) clients per round.

    Parameters
    ----------
    name
        ``"bernoulli"``, ``"exponential close"``, ``"exponential wide"`` or ``"poisson wide"``.
    cap
        As in ``Environment``.

    Returns
    -------
    Environment
        The bed, for ``simulate``.

    Examples
    --------
    >>> round(profitable("poisson wide").lower_bound(10_000), 1)
    201.5
    """
    means, thresholds = _PROFITABLE[checks.one_of("name", name, tuple(_PROFITABLE))]
    clients = PoissonClients((2, 3, 4, 5, 6))
    return Environment(means, name.split()[0], clients=clients, thresholds=thresholds, cap=cap)
