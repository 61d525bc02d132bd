"""What an agent is made of: labels, data, a lock and random numbers around a rule."""

import copy
import threading
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, Literal, NamedTuple, Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pmbandit import checks, families
from pmbandit.agents.floors import Floor, FloorLike
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.rules import Rule, Situation, UsersRule
from pmbandit.agents.settings import attributes
from pmbandit.arms import Arms, ArmsLike
from pmbandit.errors import interrupt_behind
from pmbandit.history import Statistics
from pmbandit.inputs import Inputs
from pmbandit.numerics.indices import CompiledRule
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.observations import Observations, Pool
from pmbandit.outcomes import Outcome
from pmbandit.progress import Activity
from pmbandit.rows import RowStore

type Goal = Literal["max", "min"]


class Options(TypedDict, total=False):
    """The keywords that every agent takes; see ``Agent``."""

    seed: checks.Seed
    floor: FloorLike
    goal: Goal
    discount: float
    keep_rewards: bool


class Parts(NamedTuple):
    """What an agent is made of, for wrappers and the simulator."""

    arms: Arms
    observations: Observations
    rule: Rule
    random: Randomness
    floor: Floor
    sign: float
    """−1 if lower rewards are better, and else 1."""


def reading[A: "Core", **P, R](
    method: Callable[Concatenate[A, P], R],
) -> Callable[Concatenate[A, P], R]:
    """Run a method through ``read_with``, so that it changes no later decision."""

    @wraps(method)
    def read(self: A, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.read_with(lambda reader: method(reader, *args, **kwargs))

    return read


class Core:
    """The state of an ``Agent``, and the two ways to use it: to decide, and to read."""

    _arms: Arms
    _inputs: Inputs
    _visitor: Floats | None
    """The inputs of the visitor for whom it is being asked."""
    _observations: Observations
    _random: Randomness
    _floor: Floor
    _sign: float
    _asked: bool
    """Whether a user's own policy is being asked."""
    _lock: threading.RLock
    _digests: dict[Path, str]
    """What each file held when this agent, or the one it came from, last loaded or saved it."""
    _shortcut: Callable[..., int] | None
    """A kernel that makes one plain decision, from the table and the stream."""
    _kept_rule: Rule | None
    """The rule of the last decision, until a setting or the model changes."""
    _pool: Pool | None
    _is_limited: bool = False
    """Whether the model has a constraint, which the short ways to a decision know nothing of."""

    def __init__(
        self,
        arms: ArmsLike,
        family: str | families.Family = families.ANY,
        *,
        seed: checks.Seed = None,
        floor: FloorLike = 0.0,
        goal: Goal = "max",
        discount: float = 1.0,
        keep_rewards: bool = False,
    ) -> None:
        discount = checks.number("discount", discount, above=0, most=1)
        family = families.family_named(family) if isinstance(family, str) else family
        self._lock = threading.RLock()
        self._shortcut = self._kept_rule = self._pool = None
        self._arms, self._asked, self._visitor = Arms(arms), False, None
        self._sign = 1.0 if checks.one_of("goal", goal, ("max", "min")) == "max" else -1.0
        self._inputs, rows = self._new_rows(keep_rewards or family.needs == "rewards")
        self._observations = Observations.empty(
            len(self._arms), family, discount, self._step_size(), keep_rewards, rows
        )
        self.floor, self._digests = floor, {}
        self._restart(seed)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        in_slots = {k: v for k, v in attributes(self).items() if k not in vars(self)}
        return vars(self) | dict.fromkeys(["_lock", "_shortcut", "_kept_rule", "_pool"]), in_slots

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0], _lock=threading.RLock())
        for name, value in state[1].items():
            setattr(self, name, value)

    # What a built-in policy writes.

    def _built_in_rule(self) -> Rule:
        return Rule()

    def _kernel(self, *settings: Any, **named: Any) -> CompiledRule:
        named["sign"] = self._sign
        return CompiledRule(*settings, **named)

    def _step_size(self) -> float:
        return 0.0

    def _new_rows(self, keep_rewards: bool) -> tuple[Inputs, RowStore | None]:
        return Inputs(), None

    def _outcomes(self) -> dict[str, Outcome]:
        data = self._observations
        return {"reward": Outcome(data.family, None if data.rows is None else self._inputs)}

    def _restart(self, seed: checks.Seed) -> None:
        self._random = Randomness.start(seed, has_backend=False)

    def _situation(self) -> Situation:
        return Situation(self._observations, self._random, None, self._visitor)

    def _rule(self) -> Rule:
        """The built-in rule, unless a subclass has written its own."""
        rule, kind = self._built_in_rule(), type(self)
        has_indices = kind.compute_indices is not Core.compute_indices
        if not has_indices and kind.compute_probabilities is Core.compute_probabilities:
            return rule
        hooks = (partial(self._ask, x) for x in (self.compute_indices, self.compute_probabilities))
        return UsersRule(*hooks, getattr(rule, "draws", None), has_indices or rule.has_indices)  # type: ignore[call-arg, arg-type]

    def _ask(self, method: Callable[[Any], ArrayLike], now: Situation, argument: Any) -> ArrayLike:
        """Call a user's method, in which ``sample()`` and ``super()`` are for the visitor."""
        earlier = self._asked, self._visitor
        try:
            self._asked, self._visitor = True, now.inputs
            return method(argument)
        finally:
            self._asked, self._visitor = earlier

    # What a policy of your own reads and writes.

    @property
    def statistics(self) -> Statistics:
        """Each arm's pulls, total and centred sum of squares, as arrays."""
        with self._lock:
            by_arm = (data := self._observations).by_arm()
            if data.family.needs == "rewards":
                by_arm = by_arm._replace(rewards=data.rewards())
            return by_arm._replace(total=self._sign * by_arm.total) if self._asked else by_arm

    @property
    def row_statistics(self) -> Statistics:
        """What a backend sees: for a model with a row per pull, an entry for each row of data."""
        return self._observations.statistics()

    @property
    def rng(self) -> np.random.Generator:
        """The generator for a random policy. Reading an agent does not use it up."""
        return self._random.generator

    def compute_indices(self, t: float) -> ArrayLike:
        """Write this for an index policy of your own. The largest index is played.

        Parameters
        ----------
        t
            The time, which is the number of observations.

        Returns
        -------
        array
            An index for each arm, in the order of ``arms``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> class LeastTried(pmb.Agent):
        ...     def compute_indices(self, t):
        ...         return -self.statistics.pulls
        >>> LeastTried(2).probabilities().tolist()
        [0.5, 0.5]
        """
        return self._built_in_rule().indices(self._situation(), t)

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        """Write this for a policy of your own that gives chances.

        Parameters
        ----------
        available
            Whether each arm may be played. The chances of the others are ignored.

        Returns
        -------
        array
            Each arm's chance, or a weight in proportion to it, in the order of ``arms``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> class FixedSplit(pmb.Agent):
        ...     def compute_probabilities(self, available):
        ...         return [3, 1]
        >>> FixedSplit(2).probabilities().tolist()
        [0.75, 0.25]
        """
        if type(self).compute_indices is Core.compute_indices:
            return self._built_in_rule().chances(self._situation(), available)
        return Rule.chances(self._rule(), self._situation(), available)

    # What wrappers and the simulator call.

    def current_parts(self) -> Parts:
        """The agent's labels, observations, rule and random numbers, as they are now."""
        return Parts(
            self._arms, self._observations, self._rule(), self._random, self._floor, self._sign
        )

    def decide_with[R](self, decide: Callable[[Rule, Situation], R], fit: bool = False) -> R:
        """Call a function of the rule and its situation, which may use up random numbers.

        A compiled rule's situation has a posterior only with ``fit``.
        """
        with self._lock:
            try:
                return self._run(decide, fit)
            except SystemError as error:
                raise interrupt_behind(error) from None

    def _run[R](self, decide: Callable[[Rule, Situation], R], fit: bool) -> R:
        return decide(self._kept_rule or self._keep_rule(), self._situation())

    def _keep_rule(self) -> Rule:
        self._kept_rule = self._rule()
        return self._kept_rule

    def read_with[R](self, read: Callable[[Self], R]) -> R:
        """Call a function of a copy that shares all but the random numbers, which it may use up."""
        with self._lock, Activity("Computing the posterior"):
            reader: Self = copy.copy(self)
            reader._random = self._random.for_reading(self._observations.count)
            try:
                return read(reader)
            except SystemError as error:
                raise interrupt_behind(error) from None

    @property
    def arms(self) -> "pd.Index[Any]":
        """The arms' labels."""
        return self._arms.index

    @property
    def inputs(self) -> Inputs:
        """What a context says of each pull: ``inputs.names``, and each one's levels or shape."""
        return self._inputs

    @property
    def outcomes(self) -> list[str]:
        """The names of what is measured of a pull, under which ``update`` takes a mapping."""
        return list(self._outcomes())

    @property
    def floor(self) -> Any:
        """The least probability of each available arm, or a dict by label. Set it at any time."""
        return copy.copy(self._floor.given)

    @floor.setter
    def floor(self, value: FloorLike) -> None:
        floor = Floor.checked(value, self._arms)
        with self._lock:
            self._shortcut, self._floor = None, floor

    @property
    def goal(self) -> Goal:
        """Whether higher rewards are better, ``"max"``, or lower ones, ``"min"``."""
        return "max" if self._sign > 0 else "min"

    @property
    def discount(self) -> float:
        """The weight that data keep per unit of time."""
        return self._observations.discount
