"""The interface that every agent shares: labels, a lock and random numbers around a rule."""

import copy
import threading
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, Literal, NamedTuple, Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pmbandit import __version__, checks, families, storage
from pmbandit.agents.floors import Floor, FloorLike
from pmbandit.agents.moving import moved
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.rules import Rule, Situation, UsersRule
from pmbandit.agents.settings import Setting, attributes, describe_class, sort_out
from pmbandit.agents.slates import inclusion
from pmbandit.agents.visitors import Visitors, check_slate, filters
from pmbandit.arms import Arms, ArmsLike, Labels
from pmbandit.display import table_html
from pmbandit.errors import interrupt_behind
from pmbandit.feedback import checked_batch
from pmbandit.history import Observations, Pool, Statistics
from pmbandit.inputs import PLAIN_NUMBERS, Context, Inputs
from pmbandit.numerics.indices import CompiledRule
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.rows import RowStore, RowTable, equal_rows

type Goal = Literal["max", "min"]

_DRAWS_IN_ALL, _LEAST_DRAWS = 4_000_000, 4000  # for the figures of a table's visitors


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
        The least probability of each available arm: one number, or a mapping by label. A chance p
        becomes floor + (1 − Σ floor)·p.
    goal
        ``"max"``, or ``"min"`` if lower rewards are better. A policy of your own then sees
        ``statistics`` and ``sample()`` of the negated rewards, and still seeks the largest.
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
    _pool: Pool | None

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
        self._lock, self._shortcut, self._pool = threading.RLock(), None, None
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
        return vars(self) | dict.fromkeys(["_lock", "_shortcut", "_pool"]), in_slots

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
        vars(self).update(state[0], _lock=threading.RLock())
        for name, value in state[1].items():
            setattr(self, name, value)

    # What a built-in policy writes.

    def _built_in_rule(self) -> Rule:
        return Rule()

    def _kernel(self, *settings: Any, **named: Any) -> CompiledRule:
        return CompiledRule(*settings, **named, sign=self._sign)

    def _step_size(self) -> float:
        return 0.0

    def _new_rows(self, keep_rewards: bool) -> tuple[Inputs, RowStore | None]:
        return Inputs(), None

    def _restart(self, seed: checks.Seed) -> None:
        self._random = Randomness.start(seed, has_backend=False)

    def _situation(self) -> Situation:
        return Situation(self._observations, self._random, None, self._visitor)

    def _rule(self) -> Rule:
        """The built-in rule, unless a subclass has written its own."""
        rule, kind = self._built_in_rule(), type(self)
        has_indices = kind.compute_indices is not Agent.compute_indices
        if not has_indices and kind.compute_probabilities is Agent.compute_probabilities:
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
            by_arm = self._observations.by_arm()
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
        return decide(self._rule(), self._situation())

    def read_each(
        self, visitors: Visitors, width: int, read: Callable[[Rule, Situation, Mask], Any]
    ) -> Floats:
        """A row of ``width`` figures for each visitor. Call it on a copy from ``read_with``."""

        def read_all(rule: Rule, now: Situation) -> Floats:
            if visitors.inputs is not None:
                distinct = max(1, sum(1 for _ in visitors.alike()))
                now = now._replace(most_draws=max(_LEAST_DRAWS, _DRAWS_IN_ALL // distinct))
            return visitors.read(width, lambda mask, inputs: read(rule, now.at(inputs), mask))

        return self.decide_with(read_all, fit=True)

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
    def inputs(self) -> Inputs:
        """What a context says of each pull: ``inputs.names``, and each one's levels or shape."""
        return self._inputs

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

    def _in_period(self, context: Context) -> Context:
        rows = self._observations.rows
        return self._inputs.in_period(context, rows.largest) if type(rows) is RowTable else context

    def visitors(
        self, available: Labels | None, context: Context, or_everybody: bool = False
    ) -> Visitors:
        """A call's checked context. With ``or_everybody``, a mapping may leave out all inputs."""
        inputs, given = self._inputs, self._inputs.named(context)
        is_table = isinstance(context, pd.DataFrame)
        if or_everybody and not is_table and inputs.deciding_names.isdisjoint(given.keys()):
            everybody = Visitors.of(self._arms, inputs, available, context, needs_inputs=False)
            return everybody._replace(inputs=self._visitor)
        return Visitors.of(self._arms, inputs, available, self._in_period(context))

    def select(
        self,
        n: int | None = None,
        *,
        available: Labels | None = None,
        context: Context = None,
        distinct: bool = False,
        propensity: bool = False,
    ) -> Any:
        """Decide which arm to play.

        Parameters
        ----------
        n
            Make this many decisions from the present state, for each visitor.
        available
            The labels to choose among.
        context
            A mapping for one visitor, or a DataFrame with a row for each. It holds the model's
            inputs. A column of the arms' table keeps the arms with that value, as in
            ``{"device": "phone"}``. An input ``period`` is by default the latest with data.
        distinct
            Make each of a visitor's decisions among the arms that the earlier ones left.
        propensity
            Also return the chance of each decision, as ``probabilities`` gives it.

        Returns
        -------
        A label, or an array of labels with an axis for a DataFrame's rows and one for ``n``. With
        ``propensity``, those and their propensities.
        """
        if n is None and available is None and not propensity:  # The usual calls take short ways.
            if context is None:
                with self._lock:
                    if shortcut := self._shortcut:
                        table, stream = self._observations.table, self._random.stream
                        return self._arms.labels[shortcut(table, stream)]
            if self._inputs.is_all_of(context):
                known, mask = self._inputs, self._arms.everything
                context = context if known.period is None else self._in_period(context)
                inputs = known.encode(context, True) if known.decide else None
                one = self.decide_with(lambda rule, now: self._decide(rule, now, 1, mask, inputs))
                return self._arms.labels[one[0]]
        visitors = self.visitors(available, context)
        size = 1 if n is None else checks.whole("n", n, 0)

        def decide(rule: Rule, now: Situation) -> Ints:
            return visitors.choices(partial(self._decide, rule, now), size, distinct)

        with self._lock:
            chances = self._chances(visitors, size if distinct else None) if propensity else None
            choices = self.decide_with(decide)
        axes = 0 if visitors.labels is None else slice(None), 0 if n is None else slice(None)
        is_one = axes == (0, 0)
        labels = self._arms.labels[choices[0, 0]] if is_one else self._arms.array[choices[axes]]
        if chances is None:
            return labels
        chances = np.take_along_axis(chances, choices, axis=1)
        return labels, chances.item() if is_one else chances[axes]

    def _decide(
        self, rule: Rule, now: Situation, n: int, mask: Mask, inputs: Floats | None
    ) -> Ints:
        if inputs is None:
            choices = rule.choose(now, n, mask)
        elif len(inputs) == 1 or rule.takes_many_visitors:
            choices = rule.choose(now.at(inputs), n, mask)
        else:
            choices = np.empty(n, np.int64)
            for rows in equal_rows(inputs.T, n):
                choices[rows] = rule.choose(now.at(inputs[rows[:1]]), len(rows), mask)
        if floor := self._floor.given:
            self._floor.apply(choices, mask, now.random.stream)
        if self._shortcut is None and n == 1 and (compiled := rule.compiled()):
            self._shortcut = None if isinstance(floor, dict) else compiled.shortcut(floor)
        return choices

    def update(
        self,
        arms: Any,
        rewards: ArrayLike,
        *,
        trials: ArrayLike | None = None,
        squares: ArrayLike | None = None,
        elapsed: float | None = None,
        context: Context = None,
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
        context
            The inputs: a DataFrame with a row for each reward, paired by position, or a mapping
            that holds for all of them.
        """
        with self._lock:
            data = self._observations
            pool = self._pool
            if pool and trials is squares is elapsed is None and type(rewards) in PLAIN_NUMBERS:
                try:  # The usual single reward takes a short way, and any other goes on below.
                    arm = self._arms.position[arms]
                except (KeyError, TypeError):
                    arm = -1
                if arm >= 0 and context is None and data.rows is None:
                    if pool[0](data.table, arm, rewards, pool[1]):
                        return
                elif arm >= 0 and self._inputs.is_all_of(context):
                    new = data.with_row(pool, arm, rewards, self._inputs.encode(context))
                    if new is not None:
                        self._observations = new
                        return
            played, batch, inputs = checked_batch(
                self._arms, data, self._inputs, arms, rewards, trials, squares, context
            )
            if context is not None and not isinstance(context, pd.DataFrame):
                filters(self._arms, self._inputs, self._inputs.named(context))
            if elapsed is None and data.discount < 1:
                raise ValueError("with a discount, pass elapsed=: the time since the last update")
            elapsed = 0.0 if elapsed is None else checks.number("elapsed", elapsed, least=0)
            if len(played) == 1 and self._pool is None:
                self._pool = data.direct_pool()
            self._observations = data.added(played, batch, elapsed, inputs)

    def probabilities(
        self,
        *,
        available: Labels | None = None,
        context: Context = None,
        n: int | None = None,
        distinct: bool = False,
    ) -> Any:
        """The chance that ``select`` picks each arm now: the propensity to log.

        With ``n`` and ``distinct=True``, the chance of being among the ``n``. It is a Series by
        arm, or for a DataFrame of visitors a DataFrame of rows by arms.
        """
        visitors = self.visitors(available, context)
        slate = (1 if n is None else checks.whole("n", n, 0)) if distinct else None
        return visitors.by_arm(self._arms, self._chances(visitors, slate), "probability")

    @reading
    def _chances(self, visitors: Visitors, slate: int | None) -> Floats:
        def chances(rule: Rule, now: Situation, mask: Mask) -> Floats:
            def among(mask: Mask) -> Floats:
                return self._floor.under(rule.chances(now, mask), mask)

            if slate is None:
                return among(mask)
            check_slate(slate, mask)
            return inclusion(among, mask, slate, self.rng)

        return self.read_each(visitors, len(self._arms), chances)

    @reading
    def indices(self, t: float | None = None, *, context: Context = None) -> Any:
        """An index policy's indices at time t, by default the number of observations.

        The largest is played, or under ``goal="min"`` the smallest.
        """
        t = None if t is None else checks.number("t", t, least=0)
        visitors = self.visitors(None, context)
        values = self.read_each(
            visitors,
            len(self._arms),
            lambda rule, now, _: rule.indices(now, now.t if t is None else t),
        )
        return visitors.by_arm(self._arms, self._sign * values, "index")

    def summary(self) -> pd.DataFrame:
        """Each arm's pulls, total and mean reward, which is NaN without data."""
        with self._lock:
            pulls, total = self._observations.by_arm()[:2]
        mean = np.divide(total, pulls, out=np.full(len(pulls), np.nan), where=pulls > 0)
        return pd.DataFrame({"pulls": pulls, "total": total, "mean": mean}, self.arms)

    def copy(self, seed: checks.Seed = None) -> Self:
        """An agent with the same settings and history, and random numbers of its own."""
        with self._lock:
            other: Self = copy.deepcopy(self)
        other._restart(seed)
        return other

    def without_history(self, seed: checks.Seed = None) -> Self:
        """A copy that has seen nothing, not even what its model has ``observed=``."""
        other: Self = self.copy()
        data = other._observations
        settings = data.family, data.discount, data.step_size, data.keeps_rewards
        rows = other._new_rows(data.keeps_rewards)[1]
        other._observations = Observations.empty(len(self._arms), *settings, rows)
        other._restart(seed)
        return other

    def _moved(
        self, arms: ArmsLike, family: families.Family, inputs: Inputs | None, drop: bool
    ) -> Self:
        """A copy with its history carried over to other arms. It is yet to be restarted."""
        other: Self = copy.deepcopy(self)
        other._arms, other._inputs = Arms(arms), inputs or Inputs()
        before = self._observations, self._arms, self._inputs
        other._observations = moved(*before, other._arms, inputs, family, drop)
        other._floor = self._floor.on(other._arms)
        return other

    def _same_data_on(self, arms: ArmsLike, drop: bool) -> Self:
        data = self._observations
        return self._moved(arms, data.family, None if data.rows is None else self._inputs, drop)

    @reading
    def with_arms(self, arms: ArmsLike, *, drop: bool = False, seed: checks.Seed = None) -> Self:
        """A new agent on these arms, with the history matched by label.

        An arm that has data may be left out only with ``drop=True``.
        """
        other: Self = self._same_data_on(arms, drop)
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
        policy["goal"] = self.goal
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
