"""When a stopping rule looks, and what it is to a kernel."""

from typing import NamedTuple

from pmbandit.numerics.jit import Floats, Mask, inline

PROB_BEST, EXPECTED_LOSS, VALUE_REMAINING, BEATS_CONTROL, FUTILITY = range(5)
SURE = 1 - 1e-6
"""Of the arms that beat the control with a chance above this, the most likely best is chosen."""


class Criterion(NamedTuple):
    """The figure that a rule reads. Each kind uses only its own fields."""

    kind: int
    control: int = -1
    lift: float = 0.0
    quantile: float = 0.0


@inline
def is_due(after: int, every: int, before: float, seen: float) -> bool:
    """Whether one of after, after + every, ... lies above ``before`` and at most at ``seen``."""
    if seen < after:
        return False
    return after + (seen - after) // every * every > max(before, 0.0) or before < 0


@inline
def rests_on_data(criterion: Criterion, pulls: Floats, mask: Mask, leader: int, arm: int) -> bool:
    """Whether the leader, the arm to be chosen and the control have data. Futility needs all."""
    for a in range(pulls.size):
        matters = a in (leader, arm, criterion.control) or (mask[a] and criterion.kind == FUTILITY)
        if matters and pulls[a] < 1:
            return False
    return True
