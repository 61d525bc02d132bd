"""The figure that each rule holds against its threshold, read from a posterior."""

import numpy as np

from pmbandit.agents import readings
from pmbandit.agents.rules import Situation
from pmbandit.numerics import looks
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.looks import Criterion

_NOTHING = np.nan, -1


def figure(criterion: Criterion, now: Situation, mask: Mask) -> tuple[float, int]:
    """The figure and the arm that it speaks for, or −1. It is NaN while no rule may fire."""
    needed, has_data = mask.copy(), now.observations.pulls >= 1
    if criterion.control >= 0:
        needed[criterion.control] = True
    if not mask.any() or not now.posterior.covers(needed):
        return _NOTHING
    if not has_data[needed].all():
        # Futility gives up on every arm, and the other rules on all but one.
        if criterion.kind == looks.FUTILITY or not has_data[now.prob_best(mask).argmax()]:
            return _NOTHING
        if criterion.control >= 0 and not has_data[criterion.control]:
            return _NOTHING
    value, arm = _from_draws(criterion, now, mask)
    return (value, arm) if arm < 0 or has_data[arm] else _NOTHING


def _from_draws(criterion: Criterion, now: Situation, mask: Mask) -> tuple[float, int]:
    if criterion.kind == looks.EXPECTED_LOSS:
        losses = readings.expected_loss(now, mask)
        return float(np.nanmin(losses)), int(np.nanargmin(losses))
    if criterion.control >= 0:
        chances = np.where(mask, _beat_control(criterion, now), 0.0)
        chances[criterion.control] = 0.0
        return float(chances.max()), -1 if criterion.kind == looks.FUTILITY else int(
            chances.argmax()
        )
    best = now.prob_best(mask)
    if criterion.kind == looks.PROB_BEST:
        return float(best.max()), int(best.argmax())
    return readings.value_remaining(now, mask, criterion.quantile), int(best.argmax())


def _beat_control(criterion: Criterion, now: Situation) -> Floats:
    sample = now.sample()
    values = sample.means if criterion.lift else sample.scores
    bar = values[criterion.control]
    if criterion.lift:
        bar = bar + criterion.lift * np.abs(bar)
    return np.minimum(((values > bar) + 0.5 * (values == bar)) @ sample.weights, 1.0)
