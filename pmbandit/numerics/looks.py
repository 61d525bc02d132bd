"""When a stopping rule looks, and what it is to a kernel."""

from typing import NamedTuple

from pmbandit.numerics.jit import Floats, Mask, inline

PROB_BEST, EXPECTED_LOSS, VALUE_REMAINING, BEATS_CONTROL, FUTILITY = range(5)
_SURE = 1 - 1e-6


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


@inline
def challenger(
    criterion: Criterion, chances: Floats, mask: Mask, best: Floats
) -> tuple[float, int]:
    """The largest of the arms' chances to beat the control, and that arm, or −1 for futility.

    Among arms that are all but sure to beat it, the one most likely to be the best is taken.
    """
    top, arm = 0.0, -1
    for a in range(mask.size):
        if mask[a] and a != criterion.control:
            if best[a] > best[arm] if min(chances[a], top) > _SURE else chances[a] > top:
                arm = a
            top = max(top, chances[a])
    return top, -1 if criterion.kind == FUTILITY else arm
