"""Replaces the rewards of a cell, which is an arm at some inputs, by a few weighted stand-ins.

The stand-ins have the same sufficient statistics, so a likelihood has the same value on them, and
nothing that evaluates one needs to know its family.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints


@dataclass(frozen=True)
class Compression:
    """The sufficient statistics of a likelihood."""

    kind: int
    """One of the constants of ``numerics.sufficient``."""
    trials: tuple[float, ...] | int = ()
    """A Binomial's n: for each arm, or the column of the encoded inputs that holds it."""

    def trials_of(self, arms: Ints, inputs: Floats) -> Floats:
        """Each cell's number of trials, or 0."""
        if isinstance(self.trials, int):
            return inputs[:, self.trials].copy()
        return np.array(self.trials)[arms] if self.trials else np.zeros(len(arms))


class StandIns(NamedTuple):
    """Weighted rewards that have the likelihood of some totals."""

    entries: Ints
    """The position of the total to which each belongs."""
    rewards: Floats
    weights: Floats
