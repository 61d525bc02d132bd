"""The way from the data that particles have seen to the present data, as the SMC loop takes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import pairwise
from typing import Protocol

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import Move
from pmbandit.history import Statistics
from pmbandit.numerics.jit import Floats

_PRIOR_PULLS = 20  # what the prior counts for, in the share of the data that is new
_FIRST_SUBSET, _GROWTH = 128, 4


class ArmTarget(Protocol):
    """A model in the short form."""

    def gain(self, particles: Floats, old: Statistics, new: Statistics) -> Floats:
        """The change in each particle's log likelihood."""

    def move(self, statistics: Statistics) -> Move:
        """A move that keeps the posterior given these statistics."""


class RowTarget(Protocol):
    """A row model, or a block of its parameters that is independent of the others."""

    def log_likelihood(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log likelihood."""

    def move(self, statistics: Statistics) -> Move:
        """A move that keeps the posterior given these rows."""


class Change(ABC):
    """A path of densities, on which the log likelihood goes straight from old data to ``new``."""

    new: Statistics

    @abstractmethod
    def gain(self, particles: Floats) -> Floats:
        """The change in each particle's log likelihood, over the whole path."""

    @abstractmethod
    def move_at(self, share: float) -> Move:
        """A move that keeps the density at this share of the path."""

    @abstractmethod
    def from_prior(self) -> "Change":
        """The path from no data to the same end."""

    @abstractmethod
    def turnover(self) -> float:
        """The share of the data that is new."""


class ArmChange(Change):
    """From one table of statistics by arm to another."""

    def __init__(self, target: ArmTarget, old: Statistics, new: Statistics) -> None:
        self.target, self.old, self.new = target, old, new

    def gain(self, particles: Floats) -> Floats:
        return self.target.gain(particles, self.old, self.new)

    def move_at(self, share: float) -> Move:
        return self.target.move(self.old.toward(self.new, share))

    def from_prior(self) -> Change:
        return ArmChange(self.target, Statistics.empty(len(self.new.pulls)), self.new)

    def turnover(self) -> float:
        """Under a discount it may show in the totals alone."""
        new = self.new
        change, pulls = new.since(self.old), new.pulls.sum()
        size = np.abs(new.total).sum() + np.sqrt(pulls * np.nansum(new.squares))
        shares = np.abs(change.pulls).sum(), pulls * np.abs(change.total).sum() / (size or 1.0)
        return float(max(shares) / (pulls + _PRIOR_PULLS))


class RowChange(Change):
    """Known rows, of the weight ``pulls``, fade by a factor, and some rows are ``added``.

    ``every_row`` gives both kinds, the known first. It is called only for a move, or for the log
    likelihood of particles that were not passed to ``remember``, so most rounds cost one row.
    """

    def __init__(
        self,
        target: RowTarget,
        added: Statistics,
        every_row: Callable[[], Statistics],
        pulls: float = 0.0,
        faded: float = 1.0,
    ) -> None:
        self.target, self.added, self.faded, self._every_row = target, added, faded, every_row
        self._lost, self._added = (1 - faded) * pulls, float(np.add.reduce(added.pulls))
        self.pulls = faded * pulls + self._added
        self._earlier: list[tuple[Floats, Floats]] = []
        self._latest: tuple[Floats, Floats] | None = None

    @cached_property
    def new(self) -> Statistics:  # type: ignore[override]
        """All rows, with their present weights."""
        return self._every_row()

    @property
    def _known(self) -> int:
        return len(self.new.pulls) - len(self.added.pulls)

    def remember(self, particles: Floats, log_likelihood: Floats) -> None:
        """Take note of these particles' log likelihood at the start of the path."""
        self._earlier.append((particles, log_likelihood))

    def _of_known(self, particles: Floats) -> Floats:
        for those, log_likelihood in self._earlier:
            if those is particles:
                return log_likelihood
        known = self.new.take(slice(self._known))
        self.remember(particles, self._evaluate(particles, known) / self.faded)
        return self._earlier[-1][1]

    def _of_added(self, particles: Floats) -> Floats:
        if self._latest is None or self._latest[0] is not particles:
            self._latest = particles, self._evaluate(particles, self.added)
        return self._latest[1]

    def _evaluate(self, particles: Floats, rows: Statistics) -> Floats:
        if len(rows.pulls):
            return self.target.log_likelihood(particles, rows)
        return np.zeros(particles.shape[1])

    def log_likelihood(self, particles: Floats) -> Floats:
        """Each particle's log likelihood at the end of the path."""
        return self.faded * self._of_known(particles) + self._of_added(particles)

    def gain(self, particles: Floats) -> Floats:
        if self.faded == 1:
            return self._of_added(particles)
        with np.errstate(invalid="ignore"):  # a particle that the data rule out
            return self._of_added(particles) - (1 - self.faded) * self._of_known(particles)

    def move_at(self, share: float) -> Move:
        factors = np.full(len(self.new.pulls), share)
        factors[: self._known] += (1 - share) / self.faded
        return self.target.move(self.new.scaled(factors))

    def from_prior(self) -> Change:
        return RowChange(self.target, self.new, lambda: self.new)

    def turnover(self) -> float:
        return max(self._added, self._lost) / (self.pulls + _PRIOR_PULLS)

    @property
    def is_mostly_new(self) -> bool:
        """Whether ``by_subsets`` is the shorter way."""
        return len(self.added.pulls) >= _FIRST_SUBSET * _GROWTH and self._added > 0.9 * self.pulls

    def by_subsets(self, rng: Generator) -> Iterator["RowChange"]:
        """A way from the prior on which only the last few steps visit all rows.

        It leads through growing random subsets, at half their weight so that chance pulls little.
        """
        shuffled = self.new.take(rng.permutation(len(self.new.pulls)))
        halved, ends = shuffled.scaled(0.5), [len(shuffled.pulls)]
        while ends[-1] >= _FIRST_SUBSET * _GROWTH:
            ends.append(ends[-1] // _GROWTH)
        for start, end in pairwise([0, *reversed(ends)]):
            every_row = partial(halved.take, slice(end))
            yield RowChange(self.target, halved.take(slice(start, end)), every_row)
        yield RowChange(self.target, shuffled.take(slice(0)), lambda: shuffled, faded=2.0)
