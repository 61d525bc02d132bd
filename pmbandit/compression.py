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
