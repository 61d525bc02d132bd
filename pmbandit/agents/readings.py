"""The figures that are reported of a posterior, for one visitor or for all."""

import math
from collections.abc import Callable

import numpy as np

from pmbandit.agents.rules import Situation
from pmbandit.agents.sample import Sample, signed
from pmbandit.numerics import conjugate, race, samples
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
    return np.asarray(_contest(now, mask)[1])


def _contest(now: Situation, mask: Mask, own: Floats | None = None) -> Floats:
    """Rows of ``prob_best`` and ``expected_loss``. ``own`` is ``_described``, if known."""
    posterior = now.posterior
    if (closed := posterior.closed_form) and race.can_race(*closed, mask):
        own = _described(now, 0.25) if own is None else own
        if np.isfinite(own[1, mask]).all():
            return race.race(*closed, mask, posterior.sign, own[0])
    sample = now.sample()
    if own is None or closed:
        means = sample.by_arm(lambda part: part.means @ sample.weights)
    else:
        means = posterior.sign * own[0]
    losses = np.maximum(sample.best_means(mask) @ sample.weights - means, 0)
    return np.array([now.prob_best(mask), np.where(mask, losses, np.nan)])


def _described(now: Situation, outside: float) -> Floats:
    """Rows of each arm's mean, sd, and the ends of its interval."""
    if closed := now.posterior.closed_form:
        kinds, back = race.distinct(closed[1])
        return conjugate.describe(closed[0], kinds, outside)[:, back]
    return now.sample().by_arm(
        lambda part: samples.describe(signed(part.sign, part.means), part.weights, outside)
    )


def figures(now: Situation, mask: Mask, outside: float, least: float | None = None) -> Floats:
    """A row for each of ``FIGURES``, with NaN for what an improper posterior leaves undefined.

    With ``least``, the agent's ``min_admissible``, a last row holds ``prob_admissible``.
    """
    posterior, out = now.posterior, np.full((len(FIGURES), len(mask)), np.nan)
    if posterior.exists:
        out[:4] = _described(now, outside)
    if least is not None:
        out = np.vstack([out, now.prob_admissible()])
        mask = mask & (out[-1] >= least)
    if posterior.covers(mask) and (least is None or posterior.improper is None):
        out[4:6] = _contest(now, mask, out) if mask.any() else [[0.0], [np.nan]]
    return out


def lifts(now: Situation, control: int, own: Floats, outside: float) -> Floats:
    """A row for each of ``LIFTS``, given the arms' ``figures``. What is undefined is NaN."""
    if np.isnan(own[2, control]):
        return np.full((len(LIFTS), own.shape[1]), np.nan)
    sample, levels = now.sample(), [0.5, outside, 1 - outside]
    base = sample.of(slice(control, control + 1))

    def compared(part: Sample) -> Floats:
        out = np.full((len(LIFTS), len(part.scores)), np.nan)
        out[3] = samples.beats(part.scores, base.scores[0], sample.weights)
        if own[2, control] > 0 or own[3, control] < 0:
            with np.errstate(all="ignore"):
                out[:3] = samples.quantiles(part.means / base.means - 1, sample.weights, levels)
        return out

    out = sample.by_arm(compared)
    out[:, np.isnan(own[2])], out[3, control] = np.nan, np.nan
    return out


def value_remaining(now: Situation, mask: Mask, level: float) -> float:
    """A quantile of the leader's relative shortfall, or infinity while the leader has no data."""
    if not mask.any():
        return math.nan
    leader = prob_best(now, mask).argmax()
    if now.observations.pulls[leader] < 1:
        return math.inf
    sample = now.sample()
    best, champion = sample.best_means(mask), sample.best_means(np.arange(len(mask)) == leader)
    with np.errstate(all="ignore"):
        shortfall = np.where(best > champion, (best - champion) / np.abs(champion), 0.0)
    return float(np.quantile(shortfall, level, weights=sample.weights, method="inverted_cdf"))
