"""The interface that every agent shares."""

import copy
import os
from collections.abc import Mapping
from typing import Any, Self, TypedDict, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pmbandit import checks, families
from pmbandit.agents.policy import Policy
from pmbandit.agents.slates import inclusion
from pmbandit.arms import Arms, ArmsLike, Labels
from pmbandit.display import titled_html
from pmbandit.history import History

type Context = Mapping[str, Any] | None


class Options(TypedDict, total=False):
    """The keywords that every agent takes; see ``Agent``."""

    seed: checks.Seed
    floor: float
    discount: float
    keep_rewards: bool


class Agent(Policy):
    """A policy with its history. Calls from several threads are safe.

    For a policy of your own, subclass this and write ``compute_probabilities`` or
    ``compute_indices``, from ``statistics`` and, if it is random, ``rng``.

    Parameters
    ----------
    arms
        A number K for the labels 0 to K − 1, a sequence of labels, or a table with a row per arm.
    family
        Which rewards are allowed, such as ``"bernoulli"``. By default any finite number.
    seed
        An int or a ``numpy.random.Generator``.
    floor
        The least probability of each available arm.
    discount
        The weight that data keep per unit of time; see ``update``.
    keep_rewards
        Keep each reward, so that a likelihood that needs them can be swapped in later.

    Examples
    --------
    >>> class LeastTried(Agent):
    ...     def compute_indices(self, t):
    ...         return -self.statistics.pulls
    >>> agent = LeastTried(["a", "b"])
    >>> agent.update("a", 1)
    >>> agent.select()
    'b'
    """

    @property
    def arms(self) -> "pd.Index[Any]":
        """The arms' labels."""
        return self._arms.index

    @property
    def floor(self) -> float:
        """The least probability of each available arm. It may be changed at any time."""
        return self._floor

    @floor.setter
    def floor(self, value: float) -> None:
        with self._lock:
            self._floor = self._checked_floor(value, len(self._arms))

    @property
    def discount(self) -> float:
        """The weight that data keep per unit of time."""
        return self._history.discount

    @overload
    def select(
        self,
        n: None = None,
        *,
        available: Labels | None = None,
        context: Context = None,
        distinct: bool = False,
    ) -> Any: ...

    @overload
    def select(
        self,
        n: int,
        *,
        available: Labels | None = None,
        context: Context = None,
        distinct: bool = False,
    ) -> NDArray[Any]: ...

    def select(
        self,
        n: int | None = None,
        *,
        available: Labels | None = None,
        context: Context = None,
        distinct: bool = False,
    ) -> Any:
        """Decide which arm to play.

        Parameters
        ----------
        n
            Make this many decisions from the present state, and return an array of labels.
        available
            The labels to choose among.
        context
            Keep the arms whose columns have these values, as in ``{"device": "phone"}``.
        distinct
            Make each decision among the arms that the earlier ones left.
        """
        self._lock.acquire()  # here and in update, `with` would cost a tenth of a quick round
        try:
            if self._shortcut and n is None and available is None and context is None:
                return self._arms.labels[self._shortcut()]
            mask = self._arms.mask(available, context)
            if n is None:
                if self._shortcut is None:
                    self._shortcut = self._find_shortcut()
                return self._arms.labels[self._decide(1, mask)[0]]
            if not distinct:
                return self._arms.array[self._decide(n, mask) if checks.whole("n", n, 0) else []]
            left, slate = mask.copy(), []
            for _ in range(self._slate_size(n, mask)):
                slate.append(self._decide(1, left)[0])
                left[slate[-1]] = False
            return self._arms.array[slate]
        finally:
            self._lock.release()

    def update(
        self,
        arms: Any,
        rewards: ArrayLike,
        *,
        trials: ArrayLike | None = None,
        squares: ArrayLike | None = None,
        elapsed: float | None = None,
    ) -> None:
        """Learn from rewards, for any arms, in any order, at any time. All or nothing.

        Parameters
        ----------
        arms, rewards
            One label and its reward or rewards, or two sequences that are paired by position.
        trials
            With this, each reward is the total of so many pulls.
        squares
            With ``trials``, each total's sum of squared deviations from its own mean.
        elapsed
            The time since the last update, by which the past is discounted first. Required under
            a discount.
        """
        self._lock.acquire()
        try:
            is_plain = trials is None and squares is None and elapsed is None
            if not (is_plain and self._history.add_one(arms, rewards)):
                self._history.add(arms, rewards, trials, squares, elapsed)
        finally:
            self._lock.release()

    def probabilities(
        self,
        *,
        available: Labels | None = None,
        context: Context = None,
        n: int | None = None,
        distinct: bool = False,
    ) -> "pd.Series[float]":
        """The chance that ``select`` picks each arm now: the propensity to log.

        With ``n`` and ``distinct=True``, the chance of being among the ``n``.
        """
        mask = self._arms.mask(available, context)
        with self._reading() as rng:
            if distinct:
                chances = inclusion(self._propensities, mask, self._slate_size(n, mask), rng)
            else:
                chances = self._propensities(mask)
        return self._series(chances, "probability")

    def indices(self, t: float | None = None) -> "pd.Series[float]":
        """An index policy's indices at time t, by default the number of observations."""
        with self._reading():
            t = float(self._history.pulls.sum()) if t is None else checks.number("t", t, least=0)
            return self._series(self._checked_indices(t), "index")

    def summary(self) -> pd.DataFrame:
        """Each arm's pulls, total and mean reward, which is NaN without data."""
        with self._lock:
            pulls, total = self.statistics[:2]
        mean = np.divide(total, pulls, out=np.full(len(pulls), np.nan), where=pulls > 0)
        return pd.DataFrame({"pulls": pulls, "total": total, "mean": mean}, self.arms)

    def _successor(
        self, arms: ArmsLike, family: families.Family, drop: bool, seed: checks.Seed
    ) -> Self:
        """A copy with its history carried over to other arms."""
        with self._reading() as rng:
            other, old = copy.deepcopy(self), self._history
            history = History(Arms(arms), family, old.discount, old.step_size, old.keeps_rewards)
            history.adopt(old, drop)
        other._reading_rng = None
        other._set_history(history)
        Agent._reseed(other, checks.generator(rng if seed is None else seed))
        return other

    def with_arms(self, arms: ArmsLike, *, drop: bool = False, seed: checks.Seed = None) -> Self:
        """A new agent on these arms, with the history matched by label.

        An arm that has data may be left out only with ``drop=True``.
        """
        return self._successor(arms, self._history.family, drop, seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to one NetCDF file, atomically. ``pmb.load`` resumes it exactly."""
        from pmbandit.agents.saving import save

        with self._lock:
            save(self, path)

    def __repr__(self) -> str:
        observations = f"{self._history.observations:,.0f} observations"
        return f"<{type(self).__name__}: {len(self._arms):,} arms, {observations}>"

    def _repr_html_(self) -> str:
        table = self.summary().to_html(
            max_rows=30, float_format=lambda x: f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.4g}"
        )
        return titled_html(repr(self)[1:-1], table)
