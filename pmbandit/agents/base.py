"""The interface that every agent shares: labels, a lock and random numbers around a rule."""

import copy
import threading
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, Self, TypedDict, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from pmbandit import __version__, checks, families, storage
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.rules import Rule, Situation, UsersRule
from pmbandit.agents.settings import Setting, attributes, describe_class, sort_out
from pmbandit.agents.slates import inclusion
from pmbandit.arms import Arms, ArmsLike, Labels
from pmbandit.display import table_html
from pmbandit.errors import interrupt_behind
from pmbandit.feedback import check_rewards, checked_batch
from pmbandit.history import Observations, Statistics
from pmbandit.numerics import decisions
from pmbandit.numerics.jit import Floats, Ints, Mask

type Context = Mapping[str, Any] | None

_PLAIN_NUMBERS = frozenset({int, float, bool, np.int64, np.float64, np.bool_})


class Options(TypedDict, total=False):
    """The keywords that every agent takes; see ``Agent``."""

    seed: checks.Seed
    floor: float
    discount: float
    keep_rewards: bool


class Parts(NamedTuple):
    """What an agent is made of, for wrappers and the simulator."""

    arms: Arms
    observations: Observations
    rule: Rule
    random: Randomness


def reading[A: "Agent", **P, R](
    method: Callable[Concatenate[A, P], R],
) -> Callable[Concatenate[A, P], R]:
    """Run a method through ``read_with``, so that it changes no later decision."""

    @wraps(method)
    def read(self: A, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.read_with(lambda reader: method(reader, *args, **kwargs))

    return read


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

    _arms: Arms
    _observations: Observations
    _random: Randomness
    _floor: float
    _lock: threading.RLock
    _digests: dict[Path, str]
    """What each file held when this agent, or the one it came from, last loaded or saved it."""
    _shortcut: Callable[..., int] | None
    """A kernel that makes one plain decision, from the table and the stream."""
    _pool: tuple[Callable[..., bool], tuple[Any, ...]] | None
    """A kernel that records one plain reward, and what it must know of the family."""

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
        discount = checks.number("discount", discount, above=0, most=1)
        family = families.family_named(family) if isinstance(family, str) else family
        self._lock, self._shortcut, self._pool = threading.RLock(), None, None
        self._arms, step_size = Arms(arms), self._step_size()
        self._observations = Observations.empty(
            len(self._arms), family, discount, step_size, keep_rewards
        )
        self.floor, self._digests = floor, {}
        self._restart(seed)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, Any]]:
        in_slots = {k: v for k, v in attributes(self).items() if k not in vars(self)}
        return vars(self) | dict.fromkeys(["_lock", "_shortcut", "_pool"]), in_slots

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0], _lock=threading.RLock())
        for name, value in state[1].items():
            setattr(self, name, value)

    # What a built-in policy writes.

    def _built_in_rule(self) -> Rule:
        return Rule()

    def _step_size(self) -> float:
        return 0.0

    def _restart(self, seed: checks.Seed) -> None:
        self._random = Randomness.start(seed, has_backend=False)

    def _situation(self) -> Situation:
        return Situation(self._observations, self._random)

    def _rule(self) -> Rule:
        """The built-in rule, unless a subclass has written its own."""
        rule, kind = self._built_in_rule(), type(self)
        has_indices = kind.compute_indices is not Agent.compute_indices
        if not has_indices and kind.compute_probabilities is Agent.compute_probabilities:
            return rule
        hooks = self.compute_indices, self.compute_probabilities
        return UsersRule(*hooks, getattr(rule, "draws", None), has_indices or rule.has_indices)

    # What a policy of your own reads and writes.

    @property
    def statistics(self) -> Statistics:
        """Each arm's pulls, total and centred sum of squares, as arrays."""
        return self._observations.statistics()

    @property
    def rng(self) -> np.random.Generator:
        """The generator for a random policy. Reading an agent does not use it up."""
        return self._random.generator

    def compute_indices(self, t: float) -> ArrayLike:
        """Each arm's index at time t, in the order of ``arms``. The largest is played."""
        return self._built_in_rule().indices(self._situation(), t)

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        """Each arm's chance, or a weight in proportion to it. Unavailable arms' are ignored."""
        if type(self).compute_indices is Agent.compute_indices:
            return self._built_in_rule().chances(self._situation(), available)
        return Rule.chances(self._rule(), self._situation(), available)

    # What wrappers and the simulator call.

    def current_parts(self) -> Parts:
        """The agent's labels, observations, rule and random numbers, as they are now."""
        return Parts(self._arms, self._observations, self._rule(), self._random)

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
        return decide(self._rule(), self._situation())

    def read_with[R](self, read: Callable[[Self], R]) -> R:
        """Call a function of a copy that shares all but the random numbers, which it may use up."""
        with self._lock:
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
    def floor(self) -> float:
        """The least probability of each available arm. It may be changed at any time."""
        return self._floor

    @floor.setter
    def floor(self, value: float) -> None:
        floor, arms = checks.number("floor", value, least=0), len(self._arms)
        if floor * arms > 1 + 1e-12:
            raise ValueError(f"floor must be at most 1/{arms} for {arms} arms, not {floor}")
        with self._lock:
            self._shortcut, self._floor = None, floor

    @property
    def discount(self) -> float:
        """The weight that data keep per unit of time."""
        return self._observations.discount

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
        if n is None and available is None and context is None:
            with self._lock:
                if shortcut := self._shortcut:
                    return self._arms.labels[
                        shortcut(self._observations.table, self._random.stream)
                    ]
        mask = self._arms.mask(available, context)
        if n is None:
            return self._arms.labels[self.decide_with(partial(self._decide, 1, mask))[0]]
        if distinct:
            slate = partial(self._slate, _slate_size(n, mask), mask)
            return self._arms.array[self.decide_with(slate)]
        if checks.whole("n", n, 0) == 0:
            return self._arms.array[:0].copy()
        return self._arms.array[self.decide_with(partial(self._decide, n, mask))]

    def _decide(self, n: int, mask: Mask, rule: Rule, now: Situation) -> Ints:
        choices = rule.choose(now, n, mask)
        if self._floor:
            decisions.apply_floor(choices, mask, self._floor, now.random.stream)
        if self._shortcut is None and n == 1 and (compiled := rule.compiled()):
            self._shortcut = compiled.shortcut(self._floor)
        return choices

    def _slate(self, n: int, mask: Mask, rule: Rule, now: Situation) -> list[int]:
        left, slate = mask.copy(), []
        for _ in range(n):
            slate.append(int(self._decide(1, left, rule, now)[0]))
            left[slate[-1]] = False
        return slate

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
            data = self._observations
            if trials is None and squares is None and elapsed is None and (pool := self._pool):
                try:  # The usual single reward takes a short way, and any other goes on below.
                    if type(rewards) in _PLAIN_NUMBERS and pool[0](
                        data.table, self._arms.position[arms], rewards, pool[1]
                    ):
                        return
                except (KeyError, TypeError):
                    pass
            played, batch = checked_batch(
                self._arms, data.family, data.keeps_rewards, arms, rewards, trials, squares
            )
            if elapsed is None and data.discount < 1:
                raise ValueError("with a discount, pass elapsed=: the time since the last update")
            elapsed = 0.0 if elapsed is None else checks.number("elapsed", elapsed, least=0)
            if len(played) == 1 and self._pool is None:
                self._pool = data.direct_pool()
            self._observations = data.added(played, batch, elapsed)

    @reading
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

        def chances(rule: Rule, now: Situation) -> Floats:
            def among(mask: Mask) -> Floats:
                left = 1 - self._floor * int(mask.sum())
                return self._floor * mask + left * rule.chances(now, mask)

            if distinct:
                return inclusion(among, mask, _slate_size(n, mask), self.rng)
            return among(mask)

        return self._arms.series(self.decide_with(chances, fit=True), "probability")

    @reading
    def indices(self, t: float | None = None) -> "pd.Series[float]":
        """An index policy's indices at time t, by default the number of observations."""
        t = None if t is None else checks.number("t", t, least=0)
        values = self.decide_with(
            lambda rule, now: rule.indices(now, now.t if t is None else t), True
        )
        return self._arms.series(values, "index")

    def summary(self) -> pd.DataFrame:
        """Each arm's pulls, total and mean reward, which is NaN without data."""
        with self._lock:
            pulls, total = self.statistics[:2]
        mean = np.divide(total, pulls, out=np.full(len(pulls), np.nan), where=pulls > 0)
        return pd.DataFrame({"pulls": pulls, "total": total, "mean": mean}, self.arms)

    def copy(self, seed: checks.Seed = None) -> Self:
        """An agent with the same settings and history, and random numbers of its own."""
        with self._lock:
            other: Self = copy.deepcopy(self)
        other._restart(seed)
        return other

    def _moved(self, arms: ArmsLike, family: families.Family, drop: bool) -> Self:
        """A copy with its history carried over to other arms. It is yet to be restarted."""
        other: Self = copy.deepcopy(self)
        other._arms = new = Arms(arms)
        target, old = new.index.get_indexer(self.arms), self._observations
        if (lost := (target < 0) & (old.pulls > 0)).any() and not drop:
            raise ValueError(
                f"the arm {self._arms.labels[lost.argmax()]!r} has data but is not among the new "
                "arms; keep it and use available=, or pass drop=True to discard its history"
            )
        rewards = old.rewards()[target[old.rewards()[:, 0].astype(np.int64)] >= 0]
        check_rewards(new, family, target[rewards[:, 0].astype(np.int64)], rewards[:, 1].copy())
        other._observations, other.floor = old.moved(target, len(new), family), self._floor
        return other

    @reading
    def with_arms(self, arms: ArmsLike, *, drop: bool = False, seed: checks.Seed = None) -> Self:
        """A new agent on these arms, with the history matched by label.

        An arm that has data may be left out only with ``drop=True``.
        """
        other: Self = self._moved(arms, self._observations.family, drop)
        other._restart(self._random.seed_of_successor(seed))
        return other

    def save(self, path: storage.PathLike) -> None:
        """Write the agent to one NetCDF file, atomically. ``pmb.load`` resumes it.

        If the file has changed since this agent loaded or saved it, it stays as it is, and
        ``SaveConflict`` is raised. ``pmb.editing`` lets processes take turns.
        """
        self.save_with(path, dict)

    def save_with(self, path: storage.PathLike, more: Callable[[], Mapping[str, Any]]) -> None:
        """``save``, with a wrapper's own parts from the same moment."""
        path = storage.resolved(path)
        with storage.locked(path), self._lock:
            contents = {**self.saved_parts(), **more()}
            self._digests[path] = storage.write(path, contents, self._digests.get(path))

    def saved_parts(self) -> dict[str, Any]:
        """The contents of this agent's file, as the manual's page on saving describes them."""
        built_in, own = describe_class(self)
        names = [name for name in dir(built_in) if isinstance(getattr(built_in, name), Setting)]
        settings = {name: getattr(self, name) for name in names}
        if built_in is Agent and (family := self._observations.family) != families.ANY:
            settings["family"] = family.name if family in families.BY_NAME.values() else family
        policy = {"name": built_in.__name__, "floor": self.floor, "discount": self.discount}
        return {
            "written_by": f"pmbandit {__version__}",
            "arms": self._arms.table,
            "policy": {**policy, **own, "settings": sort_out(settings), "memory": {}},
            "history": self._observations.saved(),
            "random": self._random.saved(),
        }

    def restore_parts(self, contents: Mapping[str, Any]) -> None:
        """Fill a new agent from the contents of its file."""
        self._observations = self._observations.restored(contents["history"])
        self._random, self._digests = Randomness.restored(contents), contents["digests"]

    def __repr__(self) -> str:
        observations = f"{self._observations.count:,.0f} observations"
        return f"<{type(self).__name__}: {len(self._arms):,} arms, {observations}>"

    def _repr_html_(self) -> str:
        return table_html(repr(self)[1:-1], self.summary())


def _slate_size(n: int | None, mask: Mask) -> int:
    size = 1 if n is None else checks.whole("n", n, 0)
    if size > mask.sum():
        raise ValueError(f"cannot pick {size} distinct arms of the {mask.sum()} available")
    return size
