"""The figures that are reported of a posterior, for one visitor or for all."""

import math
from collections.abc import Callable

import numpy as np

from pmbandit.agents.rules import Situation
from pmbandit.numerics import conjugate, samples
from pmbandit.numerics.jit import Floats, Mask

type Reading = Callable[[Situation, Mask], Floats]

FIGURES = ["mean", "sd", "lower", "upper", "prob_best", "expected_loss"]
LIFTS = ["lift", "lift_lower", "lift_upper", "prob_beats_control"]


def prob_best(now: Situation, mask: Mask) -> Floats:
    """Each arm's chance of having the largest mean among those in ``mask``."""
    now.posterior.require(mask)
    return now.prob_best(mask) if mask.any() else np.zeros(len(mask))


def expected_loss(now: Situation, mask: Mask) -> Floats:
    """E[max μ − μ] for the arms in ``mask``, and NaN for the others."""
    now.posterior.require(mask)
    if not mask.any():
        return np.full(len(mask), np.nan)
    sample = now.sample()
    best = samples.leaders(sample.means, mask)[0]
    losses = np.maximum(best @ sample.weights - sample.means @ sample.weights, 0)
    return np.where(mask, losses, np.nan)


def figures(now: Situation, mask: Mask, outside: float, least: float | None = None) -> Floats:
    """A row for each of ``FIGURES``, with NaN for what an improper posterior leaves undefined.

    With ``least``, the agent's ``min_admissible``, a last row holds ``prob_admissible``.
    """
    posterior, out = now.posterior, np.full((len(FIGURES), len(mask)), np.nan)
    if closed := posterior.closed_form:
        out[:4] = conjugate.describe(*closed, outside)
    elif posterior.exists:
        sample = now.sample()
        out[:4] = samples.describe(posterior.sign * sample.means, sample.weights, outside)
    if least is not None:
        out = np.vstack([out, now.prob_admissible()])
        mask = mask & (out[-1] >= least)
    if posterior.covers(mask) and (least is None or posterior.improper is None):
        out[4:6] = prob_best(now, mask), expected_loss(now, mask)
    return out


def lifts(now: Situation, control: int, own: Floats, outside: float) -> Floats:
    """A row for each of ``LIFTS``, given the arms' ``figures``. What is undefined is NaN."""
    out = np.full((len(LIFTS), own.shape[1]), np.nan)
    if np.isnan(own[2, control]):
        return out
    sample, is_proper = now.sample(), ~np.isnan(own[2])
    scores, weights = sample.scores[is_proper], sample.weights
    base = sample.scores[control]
    out[3, is_proper] = np.minimum(((scores > base) + 0.5 * (scores == base)) @ weights, 1.0)
    out[3, control] = np.nan
    if own[2, control] > 0 or own[3, control] < 0:
        with np.errstate(all="ignore"):
            ratios = sample.means[is_proper] / sample.means[control] - 1
        out[:3, is_proper] = samples.quantiles(ratios, weights, [0.5, outside, 1 - outside])
    return out


def value_remaining(now: Situation, mask: Mask, level: float) -> float:
    """A quantile of the leader's relative shortfall, or infinity while the leader has no data."""
    if not mask.any():
        return math.nan
    leader = prob_best(now, mask).argmax()
    if now.observations.pulls[leader] < 1:
        return math.inf
    sample = now.sample()
    best, champion = samples.leaders(sample.means, mask)[0], sample.means[leader]
    with np.errstate(all="ignore"):
        shortfall = np.where(best > champion, (best - champion) / np.abs(champion), 0.0)
    return float(np.quantile(shortfall, level, weights=sample.weights, method="inverted_cdf"))
