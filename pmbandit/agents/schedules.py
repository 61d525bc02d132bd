"""Settings that change with time: ε, a temperature or δ as a function of t = 1, 2, ..."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

from pmbandit import checks

type Schedule = float | Callable[[float], float]

__all__ = ["Exponential", "Inverse", "InverseSqrt"]


@dataclass(frozen=True)
class _Positive:
    def __post_init__(self) -> None:
        for field in fields(self):
            checks.number(field.name, getattr(self, field.name), above=0)


@dataclass(frozen=True)
class InverseSqrt(_Positive):
    """min(most, scale/√t).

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
    """min(most, scale/t). Auer's ε for K arms and gaps of at least d has scale = cK/d².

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
    """Falls from ``start`` toward ``end``, halving the distance every ``half_life``.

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
