"""The log likelihood of a row's pulls as a function of its linear predictor."""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, inline
from pmbandit.numerics.links import binomial_terms, inverse_link

LOG, IDENTITY = 2, 3
"""The links of Poisson and Normal rewards, beside ``links.PROBIT`` and ``links.LOGIT``."""


@inline
def row_terms(link: int, eta: float, total: float, rest: float) -> tuple[float, float, float]:
    """ℓ, ℓ′ and −ℓ″. ``rest`` counts the failures, or under ``LOG`` the pulls."""
    if link == LOG:
        expected = rest * math.exp(eta)
        return total * eta - expected, total - expected, expected
    return binomial_terms(link, eta, total, rest)


def mean_reward(link: int, eta: Floats) -> Floats:
    """The inverse of any link, elementwise."""
    if link == LOG:
        with np.errstate(over="ignore"):
            return np.exp(eta)
    return eta if link == IDENTITY else inverse_link(link, eta)
