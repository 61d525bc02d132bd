"""A rule on a history, in positions: the part of an agent that a policy overrides."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pmbandit import checks, families
from pmbandit.arms import Arms, ArmsLike
from pmbandit.history import History, Statistics
from pmbandit.numerics import decisions
from pmbandit.numerics.indices import Rule
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import categorical, new_streams

_REPEATS = 4000  # of a user's random index, to estimate its probabilities


class Policy:
    """The state and the rule behind ``Agent``, which describes the arguments."""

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
        self._floor = floor
        discount = checks.number("discount", discount, above=0, most=1)
        family = families.family_named(family) if isinstance(family, str) else family
        self._set_history(
            History(Arms(arms), family, discount, self.step_size or 0.0, keep_rewards)
        )
        self._reading_rng: np.random.Generator | None = None
        self._used_rng = self._in_rule = False
        Policy._reseed(self, checks.generator(seed))

    def __init_subclass__(cls) -> None:
        """A user's own rule on top of a built-in policy must not be passed over by its kernels."""
        super().__init_subclass__()
        hooks = cls.compute_probabilities, cls.compute_indices
        own_probabilities, own_indices = (
            not f.__module__.startswith("pmbandit.agents.") for f in hooks
        )
        if own_probabilities or own_indices:
            for name in ("_rule", "_choose", "_chances", "_profitable", "_profitable_chances"):
                setattr(cls, name, vars(Policy)[name])
            if not own_probabilities:
                setattr(cls, "compute_probabilities", Policy.compute_probabilities)  # noqa: B010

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

    @staticmethod
    def _checked_floor(floor: float, arms: int) -> float:
        if (floor := checks.number("floor", floor, least=0)) * arms > 1 + 1e-12:
            raise ValueError(f"floor must be at most 1/{arms} for {arms} arms, not {floor}")
        return floor

    def _set_history(self, history: History) -> None:
        self._floor = self._checked_floor(self._floor, len(history.arms))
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
