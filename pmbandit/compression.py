"""Replaces the rewards of a cell, which is an arm at some inputs, by a few weighted stand-ins.

The stand-ins have the same sufficient statistics, so a likelihood has the same value on them, and
nothing that evaluates one needs to know its family.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import sufficient
from pmbandit.numerics.jit import Floats, Ints


@dataclass(frozen=True)
class Compression:
    """The sufficient statistics of one outcome."""

    kind: int
    """One of the constants of ``numerics.sufficient``."""
    trials: tuple[float, ...] | int = ()
    """A Binomial's n: for each arm, or the column of the encoded inputs that holds it."""

    def of_cells(self, arms: Ints, inputs: Floats) -> tuple[Ints, Floats]:
        """Each cell's kind and number of trials."""
        kinds = np.full(len(arms), self.kind)
        if isinstance(self.trials, int):
            return kinds, inputs[:, self.trials].copy()
        return kinds, np.array(self.trials)[arms] if self.trials else np.zeros(len(arms))


@dataclass(frozen=True)
class ByOutcome:
    """Those of several outcomes, where a column of the inputs holds a row's outcome."""

    column: int
    parts: tuple[Compression | None, ...]

    def of_cells(self, arms: Ints, inputs: Floats) -> tuple[Ints, Floats]:
        """Each cell's kind and number of trials."""
        kinds, trials = np.full(len(arms), sufficient.NONE), np.zeros(len(arms))
        for position, part in enumerate(self.parts):
            if part is not None:
                own = inputs[:, self.column] == position
                kinds[own], trials[own] = part.of_cells(arms[own], inputs[own])
        return kinds, trials


type Compress = Compression | ByOutcome


class StandIns(NamedTuple):
    """Weighted rewards that have the likelihood of some totals."""

    entries: Ints
    """The position of the total to which each belongs."""
    rewards: Floats
    weights: Floats


def summarised(kind: int, pulls: Floats, nonzero: Floats, mean: Floats, other: Floats) -> StandIns:
    """Stand-ins for summaries of so many pulls, of which so many were not 0.

    Of those that were not, ``mean`` and ``other`` are: for ``NORMAL`` the mean and the variance,
    for ``LOG_NORMAL`` the same of their logarithms, and for ``GAMMA`` the mean and the mean of the
    logarithms. A variance is divided by the count. They are ignored where all rewards were 0.
    """
    with np.errstate(all="ignore"):
        if kind == sufficient.GAMMA:
            log_ratio = np.minimum(other - np.log(mean), 0.0)
            larger = 1 + np.sqrt(-np.expm1(2 * log_ratio))
            pair = np.array([np.exp(np.log(mean) + 2 * log_ratio) / larger, mean * larger])
        else:
            assert kind in (sufficient.NORMAL, sufficient.LOG_NORMAL)
            pair = mean + np.outer([-1, 1], np.sqrt(other))
            pair = pair if kind == sufficient.NORMAL else np.exp(pair)
    rewards = np.r_[np.zeros(len(pulls)), pair.ravel()]
    weights = np.r_[pulls - nonzero, nonzero / 2, nonzero / 2]
    used = weights > 0
    return StandIns(np.tile(np.arange(len(pulls)), 3)[used], rewards[used], weights[used])
