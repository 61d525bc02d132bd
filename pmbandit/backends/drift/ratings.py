"""Writes the common shares of ``ratings`` as an intercept and the gaps between its cuts.

The intercept is one more coefficient, with a flat prior. The shares' Dirichlet prior then equals a
row of ``alpha`` ratings whose predictor is that intercept alone, apart from a factor for each gap.
"""

import numpy as np
from scipy import special

from pmbandit.numerics import walk
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.walk_density import FLAT, Posterior


def with_shares(posterior: Posterior, alpha: Floats) -> Posterior:
    """The posterior of a single cell, with that coefficient and that row."""
    (starts, columns, values, offset, *_, envelope, p, _), rewards = (
        posterior.design,
        posterior.rewards,
    )
    ends = np.r_[starts[1:], starts[-1]]
    rows = (
        np.r_[starts, starts[-1]] + np.arange(len(starts) + 1),
        np.insert(columns, ends, p),
        np.insert(values, ends, 1.0),
        np.r_[offset, 0.0],
    )
    cell = np.array([0, len(starts)]), np.zeros(1, np.int64)
    design = walk.Design(*rows, *cell, np.r_[envelope, envelope[-1] + p + 1], p + 1, 1)
    tallies = np.vstack([rewards.tallies, alpha])
    totals = tallies.sum(axis=0)
    # Each cut is weighted by what it says of the intercept, which unties that from the gaps.
    cuts = _cuts(totals)
    weights = (totals[1:] + totals[:-1]) * special.expit(cuts) * special.expit(-cuts)
    return posterior._replace(
        design=design,
        rewards=rewards._replace(tallies=tallies),
        group=np.r_[posterior.group, FLAT],
        categories=np.array([totals, np.r_[weights / weights.sum(), 0]]),
    )


def _cuts(totals: Floats) -> Floats:
    return np.log(totals.cumsum()[:-1] / totals[::-1].cumsum()[-2::-1])


def first_cuts(categories: Floats) -> tuple[Floats, float]:
    """The log gaps and the intercept of the shares in all ratings."""
    cuts = _cuts(categories[0] + 0.5)
    return np.log(np.diff(cuts)), -float(categories[1, :-1] @ cuts)


def shares_of(categories: Floats, log_gaps: Floats, intercept: Floats) -> Floats:
    """The shares, with a column per draw."""
    gaps, ends = np.exp(log_gaps), np.full((1, len(intercept)), np.inf)
    cuts = np.vstack([np.zeros_like(ends), gaps.cumsum(axis=0)])
    cuts = np.vstack([-ends, cuts - categories[1, :-1] @ cuts - intercept, ends])
    shares: Floats = special.expit(cuts[1:]) * special.expit(-cuts[:-1])
    shares[1:-1] *= -np.expm1(-gaps)
    return shares
