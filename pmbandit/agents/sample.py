"""Joint draws of the arms' mean rewards, which are read a few arms at a time if they are many."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from pmbandit import checks
from pmbandit.numerics import samples
from pmbandit.numerics.jit import Floats, Ints, Mask

if TYPE_CHECKING:  # It loads PyMC, which frequentist agents do without.
    from pmbandit.models.reader import ReadModel

# These count draws times arms.
_IN_ONE_PART, MOST_KEPT = 2**19, 2**24


@dataclass(slots=True)
class Sample:
    """Weighted joint draws."""

    model: "ReadModel"
    points: Floats
    weights: Floats
    is_exact: bool
    """Whether decisions are drawn from this very sample, not from fresh draws."""
    improper: Mask | None = None
    cache: dict[str, Any] = field(default_factory=dict)
    """What follows from the points alone, shared with later samples that only weigh them anew."""
    inputs: Floats | None = None
    """The one visitor whose mean rewards these are, in a model with a row per pull."""
    sign: float = 1.0

    def derived[T](self, key: str, compute: Callable[[], T]) -> T:
        """What ``compute`` returned the first time for this key."""
        if key not in self.cache:
            self.cache[key] = compute()
        value: T = self.cache[key]
        return value

    @property
    def is_small(self) -> bool:
        """Whether the scores of all arms are worth keeping."""
        return self.model.arms * len(self.weights) <= MOST_KEPT

    @property
    def scores(self) -> Floats:
        """Numbers in the order of the mean rewards, of shape (arms, draws); NaN if improper."""
        return self.derived("scores", self._all_scores)

    def _all_scores(self) -> Floats:
        advice = "use ThompsonSampling and summary(), which never hold them all, or fewer draws"
        checks.fits("draws times arms", self.model.arms * len(self.weights), advice)
        return self._scores(slice(None))

    def _scores(self, arms: slice) -> Floats:
        is_proper = self.improper is None
        scores = self.model.scores_of(arms, self.points, self.inputs, defined=is_proper)
        return signed(self.sign, scores, None if self.improper is None else self.improper[arms])

    @property
    def means(self) -> Floats:
        """The mean rewards times the sign, of shape (arms, draws)."""
        return self.derived("means", lambda: means_of(self.model, self.sign, self.scores))

    def with_scores(self, scores: Floats, weights: Floats) -> "Sample":
        """Other draws of the scores, made from these."""
        return replace(self, weights=weights, is_exact=False, cache={"scores": scores})

    def of(self, arms: slice) -> "Sample":
        """One that has the ``scores`` and the ``means`` of these arms only."""
        if "scores" not in self.cache and not self.is_small:
            return replace(self, cache={"scores": self._scores(arms)})
        means = {"means": self.cache["means"][arms]} if "means" in self.cache else {}
        return replace(self, cache={"scores": self.scores[arms], **means})

    def parts(self) -> Iterator[tuple[slice, "Sample"]]:
        """All arms, a few at a time, each with the sample ``of`` them."""
        count, draws = self.model.arms, len(self.weights)
        if self.is_small:
            yield slice(0, count), self
            return
        step = max(1, _IN_ONE_PART // draws)
        # A graph computes all arms whichever are wanted, so it is asked for many at once.
        stride = step * (1 if self.model.scores_by_arm else MOST_KEPT // _IN_ONE_PART)
        whole = replace(self, points=np.asfortranarray(self.points))
        for first in range(0, count, stride):
            some = whole.of(slice(first, first + stride))
            for at in range(0, len(some.scores), step):
                yield slice(first + at, first + at + step), some.of(slice(at, at + step))

    def by_arm(self, read: Callable[["Sample"], Floats]) -> Floats:
        """Figures whose last axis is the arms, from a function of each of the ``parts``."""
        return np.concatenate([read(part) for _, part in self.parts()], axis=-1)

    def above(self, levels: Floats) -> Floats:
        """The weight of the draws in which each arm's mean reaches its level."""
        found = [(x.means >= levels[arms, None]) @ self.weights for arms, x in self.parts()]
        return np.minimum(np.concatenate(found), 1.0)

    def _leaders(self, mask: Mask) -> tuple[Floats, Floats, Ints]:
        """``samples.leaders``, and an arm that has each best score. Those of all arms are kept."""

        def find() -> tuple[Floats, Floats, Ints]:
            n = len(self.weights)
            best, ties, holders = np.full(n, -np.inf), np.zeros(n), np.full(n, mask.argmax())
            for arms, part in self.parts():
                before, some = best.copy(), np.flatnonzero(mask[arms])
                samples.add_leaders(part.scores, mask[arms], best, ties)
                if len(risen := np.flatnonzero(best > before)):
                    found = part.scores[np.ix_(some, risen)].argmax(axis=0)
                    holders[risen] = arms.start + some[found]
            return best, ties, holders

        return self.derived("leaders", find) if mask.all() else find()

    def best_means(self, mask: Mask) -> Floats:
        """The largest mean among the arms in ``mask``, in each draw."""
        best = (samples.leaders(self.scores, mask) if self.is_small else self._leaders(mask))[0]
        are_means = self.cache.get("means", 0) is self.cache.get("scores")
        return best if are_means else means_of(self.model, self.sign, best)

    def win_shares(self, mask: Mask) -> Floats:
        """The weight of the draws in which each arm is best, with ties shared equally."""
        if self.is_small:
            return samples.win_shares(self.scores, self.weights, mask)
        best, ties, holders = self._leaders(mask)
        if (ties == 1).all():
            won = np.bincount(holders, self.weights, len(mask)).astype(np.float64)
        else:
            share, parts = self.weights / ties, self.parts()
            won = np.concatenate([samples.wins(x.scores, mask[at], best, share) for at, x in parts])
        return np.asarray(won / won.sum())


def signed(sign: float, values: Floats, improper: Mask | None = None) -> Floats:
    """Values by arm times the sign, with NaN for the improper arms."""
    if improper is not None:
        values = np.where(improper[:, None], np.nan, values)
    return values if sign > 0 else -values


def means_of(model: "ReadModel", sign: float, scores: Floats) -> Floats:
    """The mean rewards, times the sign, that signed scores stand for."""
    return signed(sign, model.means(signed(sign, scores)))
