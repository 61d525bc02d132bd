"""The figure that each rule holds against its threshold, read from a posterior."""

import numpy as np

from pmbandit.agents import readings
from pmbandit.agents.rules import Situation
from pmbandit.numerics import beta_race, looks, samples, tally
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.looks import FUTILITY, Criterion

_NOTHING = np.nan, -1


def figure(criterion: Criterion, now: Situation, mask: Mask) -> tuple[float, int]:
    """The figure and the arm that it speaks for, or −1. It is NaN while no rule may fire."""
    needed, pulls = mask.copy(), now.observations.pulls
    if criterion.control >= 0:
        needed[criterion.control] = True
    if not mask.any() or not now.posterior.covers(needed):
        return _NOTHING
    if (shapes := _beta_shapes(now, needed)) is None:
        shares = now.prob_best(mask)
        value, arm = _from_draws(criterion, now, mask, shares)
    else:
        sign = now.posterior.sign
        shares, _ = best = beta_race.prob_best(shapes, mask, sign, beta_race.COARSE)
        value, arm = beta_race.figure(criterion, shapes, mask, sign, best, np.inf)
    is_informed = looks.rests_on_data(criterion, pulls, mask, int(shares.argmax()), arm)
    return (value, arm) if is_informed and (arm >= 0 or criterion.kind == FUTILITY) else _NOTHING


def _beta_shapes(now: Situation, mask: Mask) -> Floats | None:
    """The posterior, if it is one that simulated trials integrate too."""
    if (closed := now.posterior.closed_form) is None or closed[0] != tally.BERNOULLI:
        return None
    shapes = closed[1][:2]
    least, most = shapes[:, mask].min(), shapes[:, mask].max()
    return shapes if least >= beta_race.LEAST_SHAPE and most <= beta_race.MOST_SHAPE else None


def _from_draws(
    criterion: Criterion, now: Situation, mask: Mask, best: Floats
) -> tuple[float, int]:
    if criterion.kind == looks.EXPECTED_LOSS:
        losses = readings.expected_loss(now, mask)
        return float(np.nanmin(losses)), int(np.nanargmin(losses))
    if criterion.control >= 0:
        return looks.challenger(criterion, _beat_control(criterion, now), mask, best)
    if criterion.kind == looks.PROB_BEST:
        return float(best.max()), int(best.argmax())
    return readings.value_remaining(now, mask, criterion.quantile), int(best.argmax())


def _beat_control(criterion: Criterion, now: Situation) -> Floats:
    sample = now.sample()
    control = sample.of(slice(criterion.control, criterion.control + 1))
    if not criterion.lift:
        return sample.by_arm(lambda x: samples.beats(x.scores, control.scores[0], sample.weights))
    bar = control.means[0] + criterion.lift * np.abs(control.means[0])
    return sample.by_arm(lambda x: samples.beats(x.means, bar, sample.weights))
