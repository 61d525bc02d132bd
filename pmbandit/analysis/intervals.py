"""Intervals for a mean that a few rare, large terms may decide, by empirical likelihood."""

import math

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from pmbandit.numerics.jit import Floats

# The weight of one more term, at the end of the range. With a half, no success in n trials gives
# the limit 3.4/n at the level 0.95, between the exact mid-p limit and Clopper and Pearson's.
_UNSEEN = 0.5


def reward_range(rewards: Floats) -> tuple[float, float]:
    """The least and the most that a reward is taken to be."""
    least, most = float(rewards.min()), float(rewards.max())
    if least == most or ((rewards == 0) | (rewards == 1)).all():
        return min(least, 0.0), max(most, 1.0)
    gap = (most - least) / (len(rewards) - 1)  # A short log has not seen the ends of the range.
    return (max(least - gap, 0.0) if least >= 0 else least - gap), most + gap


def likelihood_interval(
    terms: Floats, least: float, most: float, level: float
) -> tuple[float, float]:
    """Limits for the mean of terms that could have been as small or as large as given."""
    mean, span = float(terms.mean()), (most - least) or 1.0
    scaled = (terms - mean) / span
    # Terms whose distances from the mean share their leading bits, and so agree to 1%, are merged.
    bins = (scaled.astype(np.float32).view(np.uint32) >> 16).astype(np.intp)
    counts = np.bincount(bins)
    values, counts = np.bincount(bins, scaled)[counts > 0] / counts[counts > 0], counts[counts > 0]
    weights, drop = np.append(counts, _UNSEEN), float(ndtri(0.5 + level / 2)) ** 2 / 2
    lower, upper = (
        end
        + sign
        * span
        * _least_gap(np.append(sign * (values - (end - mean) / span), 0), weights, drop)
        for end, sign in ((least, 1), (most, -1))
    )
    return lower, upper


def _least_gap(gaps: Floats, counts: Floats, drop: float) -> float:
    """The least mean distance from an end, at the price of ``drop`` in log likelihood.

    The likeliest distribution with a smaller mean has the masses count/(1 + tilt·gap).
    """
    if gaps.max() < 1e-12:
        return 0.0
    gaps, size = np.maximum(gaps, 0), counts.sum()

    def excess(log_tilt: float) -> float:
        tilted = gaps * math.exp(log_tilt)
        moved = counts @ (tilted / (1 + tilted)) / size
        return float(counts @ np.log1p(tilted) + size * math.log1p(-moved) - drop)

    return float(np.average(gaps, weights=counts / (1 + gaps * math.exp(brentq(excess, -60, 200)))))
