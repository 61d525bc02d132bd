"""The log likelihood of pooled rows, also where each arm has a *spread* beside its predictor.

The spread of ``AMOUNT`` is the sd of Normal amounts with the mean exp(η). That of ``COUNT`` is the
d of negative binomial counts with the mean μ = exp(η) and the variance (1 + d)·μ + log(1 + d)·μ².
"""

import math
from typing import NamedTuple

from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.terms import IDENTITY, row_terms
from pmbandit.numerics.walk_counts import Counts, rising
from pmbandit.numerics.walk_ratings import rating_terms

AMOUNT, COUNT, ORDERED = 4, 5, 6
"""These follow the links of ``numerics.terms``."""

type Terms = tuple[float, float, float]
"""ℓ, ℓ′ and −ℓ″ in η. With a spread the last is only near its expectation, and never below 0."""


class Rewards(NamedTuple):
    """What the likelihood needs of each row."""

    link: int
    total: Floats
    rest: Floats
    """The failures under a binomial link, else the pulls."""
    squares: Floats
    """The sum of squared deviations from the row's mean."""
    arm: Ints
    """The position of the row's arm among those that have rows."""
    counts: Counts
    tallies: Floats
    """Under ``ORDERED``, the pulls in each category."""


@inline
def terms(link: int, eta: float, total: float, rest: float) -> Terms:
    """``row_terms``, also for Normal rewards of sd 1."""
    if link == IDENTITY:
        gap = total / rest - eta
        return -0.5 * rest * gap * gap, rest * gap, rest
    return row_terms(link, eta, total, rest)


@inline
def spread_pair(link: int, log_spread: float) -> tuple[float, float]:
    """What all rows of an arm need of its spread: log sd and 1/sd², or d and log(1 + d)."""
    if link == AMOUNT:
        return log_spread, math.exp(-2.0 * log_spread)
    spread = math.exp(log_spread)
    return spread, math.log1p(spread)


@inline
def _spread_terms(rewards: Rewards, r: int, eta: float, first: float, second: float) -> Terms:
    total, pulls, mean = rewards.total[r], rewards.rest[r], math.exp(eta)
    if rewards.link == AMOUNT:
        gap, weight = total / pulls - mean, pulls * second
        value = -pulls * first - 0.5 * (weight * gap * gap + second * rewards.squares[r])
        return value, weight * gap * mean, weight * mean * mean
    excess = first + second * mean
    n, log, share = mean / excess, math.log1p(excess), first / excess
    value, slope = rising(rewards.counts, r, n)
    value += total * (eta - log) - pulls * n * log
    slope = (slope + total - pulls * n * log) * share
    slope += (1.0 - share) * (total - pulls * mean) / (1.0 + excess)
    # Where most counts are 0, the number of the others says more than their mean.
    return value, slope, pulls * max(mean / (1.0 + excess), share**2 / (1.0 + 1.0 / (n * log)))


@kernel
def fill_terms(rewards: Rewards, pairs: Floats, eta: Floats, out: Floats) -> float:
    """Fill the three rows of ``out`` with the data rows' ``Terms``, and return the sum of ℓ.

    ``pairs`` are the arms' ``spread_pair``, or those of the categories in ``walk_ratings``.
    """
    link, total, rest, level = rewards.link, rewards.total, rewards.rest, 0.0
    for r in range(eta.size):
        if link < AMOUNT:
            found = terms(link, eta[r], total[r], rest[r])
        elif link == ORDERED:
            found = rating_terms(rewards.tallies, r, pairs, eta[r])
        else:
            arm = rewards.arm[r]
            found = _spread_terms(rewards, r, eta[r], pairs[arm, 0], pairs[arm, 1])
        out[0, r], out[1, r], out[2, r] = found
        level += found[0]
    return level


@kernel
def log_likelihoods(
    rewards: Rewards, first: int, eta: Floats, log_spreads: Floats, out: Floats
) -> None:
    """Add to ``out`` the sum of ℓ over some rows from ``first`` on, for many draws.

    ``eta`` has a row for each of them, and ``log_spreads`` one for each arm that has rows. The
    link must not be ``ORDERED``.
    """
    link, total, rest = rewards.link, rewards.total, rewards.rest
    for r in range(first, first + len(eta)):
        for i in range(out.size):
            if link < AMOUNT:
                out[i] += terms(link, eta[r - first, i], total[r], rest[r])[0]
            else:
                pair = spread_pair(link, log_spreads[rewards.arm[r], i])
                out[i] += _spread_terms(rewards, r, eta[r - first, i], pair[0], pair[1])[0]
