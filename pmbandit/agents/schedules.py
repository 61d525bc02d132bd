"""Settings that change with time: ε, a temperature or δ as a function of t = 1, 2, ..."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

from pmbandit import checks

type Schedule = float | Callable[[float], float]

__all__ = ["Exponential", "Inverse", "InverseSqrt"]

_LIMITS: dict[str, dict[str, float]] = {
    "epsilon": {"least": 0, "most": 1},
    "temperature": {"above": 0},
    "delta": {"above": 0, "most": 1},
}


def _value(name: str, schedule: Callable[[float], float], t: float) -> float:
    value = schedule(t)
    if type(value) is float and 0 < value <= 1:  # That suits every setting, and is quick to see.
        return value
    return checks.number(f"{name} at t={t:g}", value, **_LIMITS[name])


def checked_schedule(name: str, schedule: Schedule) -> Schedule:
    """A number within the setting's limits, or a function whose first value is one."""
    if not callable(schedule):
        return checks.number(name, schedule, **_LIMITS[name])
    _value(name, schedule, 1.0)
    return schedule


def with_time(name: str, schedule: Schedule, time: Callable[[float], float]) -> Schedule:
    """A schedule as a checked function of the observations so far, which ``time`` turns into t."""
    return (lambda seen: _value(name, schedule, time(seen))) if callable(schedule) else schedule


@dataclass(frozen=True)
class _Positive:
    def __post_init__(self) -> None:
        for field in fields(self):
            checks.number(field.name, getattr(self, field.name), above=0)


@dataclass(frozen=True)
class InverseSqrt(_Positive):
    """The schedule min(most, scale/√t).

    Parameters
    ----------
    scale
        The value at t = 1, unless that is above ``most``.
    most
        The largest value that it takes.

    Examples
    --------
    >>> InverseSqrt()(100)
    0.1
    """

    scale: float = 1.0
    most: float = 1.0

    def __call__(self, t: float) -> float:
        return min(self.most, self.scale / math.sqrt(t))


@dataclass(frozen=True)
class Inverse(_Positive):
    """The schedule min(most, scale/t).

    Parameters
    ----------
    scale
        Auer's ε for K arms and gaps of at least d has the scale cK/d².
    most
        The largest value that it takes.

    Examples
    --------
    >>> Inverse(50)(10), Inverse(50)(200)
    (1.0, 0.25)
    """

    scale: float = 1.0
    most: float = 1.0

    def __call__(self, t: float) -> float:
        return min(self.most, self.scale / t)


@dataclass(frozen=True)
class Exponential(_Positive):
    """A schedule that falls exponentially.

    Parameters
    ----------
    half_life
        The time in which the distance to ``end`` halves.
    start, end
        The value at t = 1, and the one that it approaches.

    Examples
    --------
    >>> Exponential(half_life=10, start=1.0, end=0.5)(11)
    0.75
    """

    half_life: float
    start: float = 1.0
    end: float = 0.01

    def __call__(self, t: float) -> float:
        return self.end + (self.start - self.end) * math.pow(0.5, (t - 1) / self.half_life)
