"""When a stopping rule looks, and what it is to a kernel."""

from typing import NamedTuple

from pmbandit.numerics.jit import inline

PROB_BEST, EXPECTED_LOSS, VALUE_REMAINING, BEATS_CONTROL, FUTILITY = range(5)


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
