"""Where things lie in a picture, in percent of its width and height."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pmbandit.reporting.wording import Digits


class Axis(NamedTuple):
    """A range of values with round marks."""

    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Each mark's place and text."""

    @classmethod
    def around(cls, values: ArrayLike, percent: bool = False, signed: bool = False) -> "Axis":
        """An axis that holds the finite ones of some values."""
        known = np.asarray(values, float).ravel()
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if len(known) else (0.0, 1.0)
        if high - low <= 1e-12 * abs(high):
            high = low + (abs(low) or 1.0) / 10
        power = math.floor(math.log10((high - low) / 4))
        step = next(x * 10.0**power for x in (1, 2, 5, 10) if x * 10.0**power * 4.001 >= high - low)
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        places = -math.floor(math.log10(step) + 1e-9) - 2 * percent
        digits = Digits(max(places, 0), percent, signed)
        ticks = [
            (round(100 * (x - first) / (last - first), 2), digits(x * step))
            for x in range(first, last + 1)
        ]
        return cls(first * step, last * step, ticks)

    def at(self, value: float) -> float:
        """A value's place. One beyond the axis lies at its end."""
        return round(100 * min(max((value - self.low) / (self.high - self.low), 0.0), 1.0), 2)
