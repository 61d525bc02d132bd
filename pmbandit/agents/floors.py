"""The least probability of each arm."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit import checks
from pmbandit.arms import Arms
from pmbandit.numerics import decisions
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import Stream, categorical

type FloorLike = float | Mapping[Any, float] | pd.Series[float]


class Floor(NamedTuple):
    """One number for all arms, or a number by label, with 0 for the labels that are left out."""

    given: float | dict[Any, float]
    by_arm: Floats

    @classmethod
    def checked(cls, value: FloorLike, arms: Arms) -> "Floor":
        """What a user passed as ``floor``."""
        size = len(arms)
        if not isinstance(value, Mapping | pd.Series):
            if (floor := checks.number("floor", value, least=0)) * size > 1 + 1e-12:
                raise ValueError(f"floor must be at most 1/{size} for {size} arms, not {floor}")
            return cls(floor, np.full(size, floor))
        given = {k: checks.number(f"the floor of {k!r}", v, least=0) for k, v in value.items()}
        by_arm = np.zeros(size)
        by_arm[arms.positions(list(given), "floor")] = list(given.values())
        if by_arm.sum() > 1 + 1e-12:
            raise ValueError(f"the floors must add up to at most 1, not {by_arm.sum():g}")
        return cls(given, by_arm)

    def on(self, arms: Arms) -> "Floor":
        """The same for other arms, which may lack some of the labels."""
        if not isinstance(given := self.given, dict):
            return self.checked(given, arms)
        return self.checked({k: v for k, v in given.items() if k in arms.position}, arms)

    def under(self, chances: Floats, mask: Mask) -> Floats:
        """A rule's chances p as floor + (1 − Σ floor)·p, among the arms in ``mask``."""
        floors = self.by_arm * mask
        return floors + max(1 - float(floors.sum()), 0.0) * chances

    def apply(self, choices: Ints, mask: Mask, stream: Stream) -> None:
        """Change some of a rule's choices in place, so that they have the chances of ``under``."""
        if not isinstance(self.given, dict):
            decisions.apply_floor(choices, mask, self.given, stream)
            return
        floors = self.by_arm * mask
        forced = categorical(stream, np.append(floors, max(1 - floors.sum(), 0)), len(choices))
        choices[:] = np.where(forced < len(floors), forced, choices)

    def widen(self, played: Mask, mask: Mask, stream: Stream) -> None:
        """Also play each arm in ``mask`` with the chance of its floor."""
        if not isinstance(self.given, dict):
            decisions.widen_to_floor(played, mask, self.given, stream)
            return
        for arm in np.flatnonzero(self.by_arm):
            one = slice(arm, arm + 1)
            decisions.widen_to_floor(played[one], mask[one], self.by_arm[arm], stream)
