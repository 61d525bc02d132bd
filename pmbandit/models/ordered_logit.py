"""The chances of ``ratings`` with factors, from the common shares and each row's predictor.

Shares have a row per score and a column per point, and η has a row per data row.
"""

from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints


class SharesPrior(NamedTuple):
    """The variable of the shares, its Dirichlet prior, and the scores that they belong to."""

    name: str
    alpha: Floats
    scores: Floats


def _sides(shares: Floats) -> tuple[Floats, Floats]:
    """The shares below and above each cut, with the two at the ends."""
    zero = np.zeros((1, shares.shape[1]))
    return np.vstack([zero, shares.cumsum(0)]), np.vstack([shares[::-1].cumsum(0)[::-1], zero])


def _odds(eta: Floats) -> Floats:
    return np.exp(np.clip(eta, -300, 300))


def chances(shares: Floats, eta: Floats, category: Ints) -> Floats:
    """The chance of one category in each row."""
    (below, above), odds = _sides(shares), _odds(eta)
    lower, upper = (below[at] + above[at] * odds for at in (category, category + 1))
    return shares[category] * odds / (lower * upper)


def mean_scores(shares: Floats, eta: Floats, scores: Floats) -> Floats:
    """The mean score in each row."""
    (below, above), odds, means = _sides(shares), _odds(eta), np.full(eta.shape, scores[0])
    for cut, rise in enumerate(np.diff(scores), 1):
        higher = above[cut] * odds
        means += rise * higher / (below[cut] + higher)
    return means
