"""The interface that every agent shares."""

import copy
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Self, TypedDict, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pmbandit import checks, families
from pmbandit.agents.slates import inclusion
from pmbandit.arms import Arms, ArmsLike, Labels
from pmbandit.display import titled_html
from pmbandit.history import History, Statistics
from pmbandit.numerics import decisions
from pmbandit.numerics.indices import Rule
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import categorical, new_streams

type Context = Mapping[str, Any] | None

_REPEATS = 4000  # of a user's random index, to estimate its probabilities


class Options(TypedDict, total=False):
    """The keywords that every agent takes; see ``Agent``."""

    seed: checks.Seed
    floor: float
    discount: float
    keep_rewards: bool


class Agent:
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

    step_size: float | None = None
    _shortcut: Callable[[], int] | Literal[False] | None = None
    """Makes one plain decision; False if no kernel can, and None if that is not yet known."""

    def __init__(
        self,
        arms: ArmsLike,
        family: str | families.Family = families.ANY,
        *,
        seed: checks.Seed = None,
        floor: float = 0.0,
        discount: float = 1.0,
        keep_rewards: bool = False,
    ) -> None:
        self._lock = threading.RLock()
        self._floor = checks.number("floor", floor, least=0)
        discount = checks.number("discount", discount, above=0, most=1)
        family = families.family_named(family) if isinstance(family, str) else family
        self._set_history(
            History(Arms(arms), family, discount, self.step_size or 0.0, keep_rewards)
        )
        self._reading_rng: np.random.Generator | None = None
        self._used_rng = self._in_rule = False
        Agent._reseed(self, checks.generator(seed))

    def __init_subclass__(cls) -> None:
        """A user's own rule on top of a built-in policy must not be passed over by its kernels."""
        super().__init_subclass__()
        hooks = cls.compute_probabilities, cls.compute_indices
        own_probabilities, own_indices = (
            not f.__module__.startswith("pmbandit.agents.") for f in hooks
        )
        if own_probabilities or own_indices:
            for name in ("_rule", "_choose", "_chances", "_profitable", "_profitable_chances"):
                setattr(cls, name, vars(Agent)[name])
            if not own_probabilities:
                setattr(cls, "compute_probabilities", Agent.compute_probabilities)  # noqa: B010

    def __setattr__(self, name: str, value: Any) -> None:
        if self._shortcut and name != "_shortcut":  # it may hold the old value
            del self._shortcut
        object.__setattr__(self, name, value)

    def _find_shortcut(self) -> Callable[[], int] | Literal[False]:
        rule = self._rule()
        if rule is None or self._is_scheduled() or self._history.keeps_rewards:
            return False
        state = self._floor, self._history.table, self._stream
        return partial(decisions.direct_choose_one(), *rule, self._knob(0.0), *state)

    def _set_history(self, history: History) -> None:
        if self._floor * len(history.arms) > 1 + 1e-12:
            raise ValueError(
                f"floor must be at most 1/{len(history.arms)} for {len(history.arms)} arms, "
                f"not {self._floor}"
            )
        self._history, self._arms = history, history.arms

    def _reseed(self, rng: np.random.Generator) -> None:
        self._rng, self._stream = rng, new_streams(rng)
        self._reading_seed = int(rng.integers(2**63))

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_lock", "_shortcut")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def copy(self, seed: checks.Seed = None) -> Self:
        """An agent with the same settings and history, and random numbers of its own."""
        with self._lock:
            other = copy.deepcopy(self)
        other._reseed(checks.generator(seed))
        return other

    # What a policy of your own reads and writes.

    @property
    def statistics(self) -> Statistics:
        """Each arm's pulls, total and centred sum of squares, as arrays."""
        return self._history.statistics()

    @property
    def rng(self) -> np.random.Generator:
        """The generator for a random policy. Reading an agent does not use it up."""
        self._used_rng = True
        return self._reading_rng or self._rng

    def compute_indices(self, t: float) -> ArrayLike:
        """Each arm's index at time t, in the order of ``arms``. The largest is played."""
        raise TypeError(
            f"{type(self).__name__} has no indices: use a UCB rule, BayesUCB or ThompsonSampling, "
            "or write compute_indices(self, t)"
        )

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        """Each arm's chance, or a weight in proportion to it. Unavailable arms' are ignored."""
        chances = self._checked_indices(float(self._history.pulls.sum()))
        decisions.share_lead(chances, available)
        return chances

    # The same in positions, without the floor. Built-in policies put kernels here.

    def _rule(self) -> Rule | None:
        """The compiled rule that decides for this agent, if there is one."""
        return None

    def _is_scheduled(self) -> bool:
        """Whether ``_knob`` changes with t."""
        return False

    def _knob(self, t: float) -> float:
        """The value of the rule's schedule after t observations."""
        return 0.0

    def _choose(self, n: int, mask: Mask) -> Ints:
        self._used_rng = False
        first = categorical(self._stream, self._checked_chances(mask), n)
        if self._used_rng:  # a random rule decides anew each time
            first[1:] = [
                categorical(self._stream, self._checked_chances(mask), 1)[0] for _ in first[1:]
            ]
        return first

    def _chances(self, mask: Mask) -> Floats:
        return self._averaged(lambda: self._checked_chances(mask), mask)

    def _profitable(self, t: float, mask: Mask, thresholds: Floats) -> Mask:
        played: Mask = (self._history.pulls == 0) | (self._checked_indices(t) >= thresholds)
        return mask & played

    def _profitable_chances(self, t: float, mask: Mask, thresholds: Floats) -> Floats:
        return self._averaged(lambda: self._profitable(t, mask, thresholds).astype(float), mask)

    def _averaged(self, compute: Callable[[], Floats], mask: Mask) -> Floats:
        self._used_rng = False
        out = compute()
        if self._used_rng:
            out = (out + sum(compute() for _ in range(_REPEATS)) + mask / mask.sum()) / (
                _REPEATS + 2
            )
        return out

    def _by_arm(self, method: Callable[[Any], ArrayLike], argument: Any) -> Floats:
        outer, self._in_rule = self._in_rule, True
        try:
            values = method(argument)
        finally:
            self._in_rule = outer
        array = np.array(values, dtype=np.float64)
        if array.shape != (len(self._arms),) or np.isnan(array).any():
            raise ValueError(
                f"{method.__name__} must give one number per arm and no NaN, not {values!r}"
            )
        return array

    def _checked_indices(self, t: float) -> Floats:
        return self._by_arm(self.compute_indices, t)

    def _checked_chances(self, mask: Mask) -> Floats:
        given = self._by_arm(self.compute_probabilities, mask.copy())
        chances = np.where(mask, given, 0.0)
        if chances.min() < 0 or not 0 < chances.sum() < np.inf:
            raise ValueError(
                "compute_probabilities must give finite weights of at least 0, and more to some "
                f"available arm, not {given}"
            )
        return chances / float(chances.sum())

    def _decide(self, n: int, mask: Mask) -> Ints:
        return self._floored(self._choose(n, mask), mask)

    def _floored(self, choices: Ints, mask: Mask) -> Ints:
        if self._floor:
            decisions.apply_floor(choices, mask, self._floor, self._stream)
        return choices

    def _unfloored(self, mask: Mask) -> Floats:
        return self._chances(mask)

    def _propensities(self, mask: Mask) -> Floats:
        return self._floor * mask + (1 - self._floor * int(mask.sum())) * self._unfloored(mask)

    @contextmanager
    def _reading(self) -> Iterator[np.random.Generator]:
        """Lock the agent and lend it other random numbers, so that no later decision changes."""
        with self._lock:
            lent = self._reading_rng, self._stream
            counter = int(self._stream[0])
            rng = np.random.default_rng(
                [self._reading_seed, int(self._history.observations), counter]
            )
            self._reading_rng, self._stream = rng, new_streams(rng)
            try:
                yield rng
            finally:
                self._reading_rng, self._stream = lent

    def _series(self, values: Floats, name: str) -> "pd.Series[float]":
        return pd.Series(values, self._arms.index, name=name, copy=False)

    def _slate_size(self, n: int | None, mask: Mask) -> int:
        size = 1 if n is None else checks.whole("n", n, 0)
        if size > mask.sum():
            raise ValueError(f"cannot pick {size} distinct arms of the {mask.sum()} available")
        return size

    # The public interface.

    @property
    def arms(self) -> "pd.Index[Any]":
        """The arms' labels."""
        return self._arms.index

    @property
    def floor(self) -> float:
        """The least probability of each available arm."""
        return self._floor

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
        with self._lock:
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
        with self._lock:
            is_plain = trials is None and squares is None and elapsed is None
            if not (is_plain and self._history.add_one(arms, rewards)):
                self._history.add(arms, rewards, trials, squares, elapsed)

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
