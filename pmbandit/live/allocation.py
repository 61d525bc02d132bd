"""What new units get: a fit's weights, under the floors and the operator's decisions."""

import hashlib
from bisect import bisect_right
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.live.settings import Settings

DEFAULT_FLOOR = 0.1
"""As a part of an even share."""
RULED_OUT = -1.0

type Weights = NDArray[np.float64]
"""A policy's chances before any floor, with a column per arm. An arm that it was not asked about
has NaN. One that must not be played has ``RULED_OUT``."""


class Fit(NamedTuple):
    """What a refresh has found."""

    counting: int
    """The experiment's ``countings`` as the data were read, which tells the newer of two fits."""
    at: int | None
    """None for the first allocation, which no refresh has made."""
    units: int
    weights: list[float | None]
    """One row of ``Weights``, with None for NaN. Arms that were added since lie beyond its end."""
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
        padded = [*self.fit.weights, *[None] * (len(self.labels) - len(self.fit.weights))]
        chances: list[float] = self.chances_from(np.array([padded], float))[0].tolist()
        return chances

    @cached_property
    def lottery(self) -> "Lottery":
        """For a unit without a context."""
        return Lottery(self.chances)

    def chances_from(self, weights: Weights) -> NDArray[np.float64]:
        """The propensities that follow from each row of a policy's weights.

        An arm without a weight gets an even share, or under a constraint nothing, since it is not
        yet known to be admissible.
        """
        arms, floor, known = range(len(self.labels)), self.settings.floor, ~np.isnan(weights)
        is_open = [arm not in self.paused and self.concluded in (None, arm) for arm in arms]
        playable = (weights != RULED_OUT) & is_open
        if self.settings.min_admissible is not None:
            playable &= known
        known &= playable
        count, own = playable.sum(axis=1, keepdims=True).clip(1), np.where(known, weights, 0.0)
        if isinstance(floor, dict):
            floors = playable * np.array([floor.get(label, 0.0) for label in self.labels])
        else:
            floors = playable * (DEFAULT_FLOOR / count if floor is None else floor)
        total, even_shares = own.sum(axis=1, keepdims=True), playable.astype(float)
        np.divide(known.sum(axis=1)[:, None] * own, total, even_shares, where=known & (total != 0))
        chances = floors + (1 - floors.sum(axis=1, keepdims=True)).clip(0) * even_shares / count
        whole = chances.sum(axis=1, keepdims=True)
        return np.asarray(chances / np.where(whole > 0, whole, 1.0))


class Lottery:
    """Draws an arm from a keyed hash of the unit.

    There is no generator, so forked workers cannot share a stream, and a seeded experiment does
    not depend on the order in which its units arrive.
    """

    def __init__(self, chances: list[float]) -> None:
        self.chances = chances
        self.arms = list(compress(range(len(chances)), chances))
        self._limits = list(accumulate(filter(None, chances)))[:-1]

    def draw(self, salt: str, key: str) -> int:
        """The position of a unit's arm."""
        bits = hashlib.blake2b(key.encode(), digest_size=8, key=salt.encode()).digest()
        return self.arms[bisect_right(self._limits, int.from_bytes(bits) / 2**64)]
