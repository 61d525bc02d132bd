"""What new units get: a fit's weights, under the floors and the operator's decisions."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import pandas as pd

from pmbandit.live.settings import Settings

DEFAULT_FLOOR = 0.1
"""As a part of an even share."""
RULED_OUT = -1.0

type Weights = Sequence[float | None]
"""A policy's chances before any floor, by arm. An arm that it was not asked about has None, or
lies beyond the end. One that must not be played has ``RULED_OUT``."""


class Fit(NamedTuple):
    """What a refresh has found."""

    counting: int
    """The experiment's ``countings`` as the data were read, which tells the newer of two fits."""
    at: int | None
    """None for the first allocation, which no refresh has made."""
    units: int
    weights: list[float | None]
    has_agent: bool = False
    """Whether its agent is in the database, for decisions that depend on a context."""
    verdict: str | None = None
    set_aside: int = 0
    """The number of units whose records the model rules out."""
    looked: float = 0
    """The pulls up to which the stopping rule has had its looks, without firing."""


@dataclass(frozen=True)
class Allocation:
    """One row of the allocations, with the arms of that moment."""

    settings: Settings
    arms: pd.DataFrame
    number: int
    paused: frozenset[int]
    concluded: int | None
    fit: Fit

    @cached_property
    def labels(self) -> list[Any]:
        """By position."""
        return self.arms.index.tolist()

    def position(self, arm: Any) -> int:
        """Where a label stands."""
        if isinstance(arm, list | pd.Index | pd.Series) or arm not in self.labels:
            raise ValueError(f"unknown arm {arm!r}; the arms are {self.labels[:20]}")
        return self.labels.index(arm)

    @cached_property
    def unpaused(self) -> list[Any]:
        """The labels of the arms that are not paused."""
        return [label for at, label in enumerate(self.labels) if at not in self.paused]

    def is_concluded_for(self, filters: Mapping[Any, list[Any]], unit: int) -> bool:
        """Whether there is a chosen arm, and it has the values that this unit's context names."""
        return self.concluded is not None and all(
            values[unit] == self._chosen[name] for name, values in filters.items()
        )

    @cached_property
    def _chosen(self) -> dict[Any, Any]:
        return {name: column.iloc[self.concluded or 0] for name, column in self.arms.items()}

    @cached_property
    def chances(self) -> list[float]:
        """Each arm's propensity for a unit without a context. All are 0 if none is admissible."""
        return self.chances_from(self.fit.weights)

    @cached_property
    def lottery(self) -> "Lottery":
        """For a unit without a context."""
        return Lottery(self.chances)

    def chances_from(self, weights: Weights) -> list[float]:
        """The propensities that follow from a policy's weights.

        An arm without a weight gets an even share, or under a constraint nothing, since it is not
        yet known to be admissible.
        """
        unknown = None if self.settings.min_admissible is None else RULED_OUT
        padded = [*weights, *[None] * (len(self.labels) - len(weights))]
        playable = {
            arm: weight
            for arm, weight in enumerate(unknown if x is None else x for x in padded)
            if weight != RULED_OUT and arm not in self.paused and self.concluded in (None, arm)
        }
        known = [weight for weight in playable.values() if weight is not None]
        total, floors = sum(known), self._floors(list(playable))
        free, chances = max(1 - sum(floors), 0.0), [0.0] * len(self.labels)
        for (arm, weight), floor in zip(playable.items(), floors, strict=True):
            even_shares = 1.0 if weight is None or not total else len(known) * weight / total
            chances[arm] = floor + free * even_shares / len(playable)
        whole = sum(chances) or 1.0
        return [chance / whole for chance in chances]

    def _floors(self, arms: list[int]) -> list[float]:
        floor = self.settings.floor
        if isinstance(floor, dict):
            return [floor.get(self.labels[arm], 0.0) for arm in arms]
        return [DEFAULT_FLOOR / len(arms) if floor is None else floor for _ in arms]


class Lottery:
    """Draws an arm from a keyed hash of the unit.

    There is no generator, so forked workers cannot share a stream, and a seeded experiment does
    not depend on the order in which its units arrive.
    """

    def __init__(self, chances: list[float]) -> None:
        self.chances = chances
        self.arms = [arm for arm, chance in enumerate(chances) if chance > 0]
        self._limits = list(accumulate(chances[arm] for arm in self.arms[:-1]))

    def draw(self, salt: str, key: str) -> int:
        """The position of a unit's arm."""
        bits = hashlib.blake2b(key.encode(), digest_size=8, key=salt.encode()).digest()
        return self.arms[bisect_right(self._limits, int.from_bytes(bits) / 2**64)]
