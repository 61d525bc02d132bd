"""What all stopping rules share: the verdict, the times of the looks, and ``|``."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.arms import Labels
from pmbandit.inputs import Context
from pmbandit.numerics.looks import is_due

type StopLike = StoppingRule | Callable[[Any], Any]


@dataclass(frozen=True)
class Stop:
    """The verdict of a rule that fires.

    Parameters
    ----------
    chosen
        The winner's label, or None if the experiment ends without one.
    reason
        A plain sentence.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [30, 50], trials=100)
    >>> pmb.stopping.ProbBest(0.975)(agent).chosen
    'b'
    """

    chosen: Any
    reason: str = "The stopping rule was met."


def rewards_seen(agent: Agent) -> float:
    """The pulls that an agent has learned from, without any discount."""
    return float(agent.current_parts().observations.count)


def is_bayesian(agent: Agent) -> bool:
    """Whether an agent has a posterior. Asking for its class would load PyMC."""
    return hasattr(agent, "prob_best")


class StoppingRule(ABC):
    """Call a rule with an agent to get a ``Stop``, or None to go on. ``|`` joins rules.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> rule = pmb.stopping.ProbBest(0.99) | pmb.stopping.ExpectedLoss(0.001)
    >>> len(rule.parts)
    2
    """

    @property
    @abstractmethod
    def parts(self) -> tuple["Single", ...]:
        """The single rules, in the order in which they are asked."""

    def __call__(
        self,
        agent: Agent,
        *,
        since: float | None = None,
        available: Labels | None = None,
        context: Context = None,
    ) -> Stop | None:
        """Look at the agent's data. That changes none of its decisions.

        Parameters
        ----------
        agent
            The agent whose posterior is read.
        since
            The pulls that the agent had seen at the previous call. A rule then keeps to its
            ``every``. Without it, each call from ``after`` on is a look.
        available, context
            The arms that take part, and the visitor, as in ``agent.summary``.

        Returns
        -------
        Stop or None
            The verdict, or None to go on.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
        >>> agent.update(["a", "b"], [30, 50], trials=100)
        >>> rule = pmb.stopping.ProbBest(0.975, every=1000)
        >>> rule(agent).chosen, rule(agent, since=100)
        ('b', None)
        """
        self.check(agent)
        seen = rewards_seen(agent)
        before = -1.0 if since is None else checks.number("since", since, least=0)
        for part in self.parts:
            if part.is_due(before, seen) and (stop := part.look(agent, available, context)):
                return stop
        return None

    @abstractmethod
    def check(self, agent: Agent) -> None:
        """Raise if the rule cannot read this agent."""

    def __or__(self, other: StopLike) -> "AnyOf":
        return AnyOf(self.parts + as_rule(other).parts)

    def __ror__(self, other: StopLike) -> "AnyOf":
        return AnyOf(as_rule(other).parts + self.parts)


class Single(StoppingRule):
    """A rule that first looks after ``after`` pulls, and from then on every ``every`` pulls."""

    after: int
    every: int

    def __post_init__(self) -> None:
        self._settle(
            after=checks.whole("after", self.after, 0), every=checks.whole("every", self.every)
        )

    def _settle(self, **checked: Any) -> None:
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @property
    def parts(self) -> tuple["Single", ...]:
        return (self,)

    def is_due(self, before: float, seen: float) -> bool:
        """Whether a look falls after ``before`` pulls, and at ``seen`` at the latest."""
        return is_due(self.after, self.every, before, seen)

    def check(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise TypeError(f"a stopping rule takes an agent, not {type(agent).__name__}")

    @abstractmethod
    def look(self, agent: Agent, available: Labels | None, context: Context) -> Stop | None:
        """The verdict, whether or not a look is due."""


@dataclass(frozen=True)
class AnyOf(StoppingRule):
    """What ``|`` makes. The first of the rules that fires gives the verdict."""

    rules: tuple[Single, ...]

    @property
    def parts(self) -> tuple[Single, ...]:
        return self.rules

    def check(self, agent: Agent) -> None:
        for rule in self.rules:
            rule.check(agent)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.rules))


@dataclass(frozen=True)
class Function(Single):
    """A function of the agent as a rule. A bare function is looked at after every pull.

    Parameters
    ----------
    function
        It returns None or False to go on. To stop it returns a ``Stop``, the winner's label, or
        True for the leader among the arms with data.
    after, every
        The pulls before the first look, and between two looks.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.UCB(["a", "b"])
    >>> agent.update(["a", "b"], [10, 30], trials=100)
    >>> Function(lambda agent: agent.statistics.total.max() >= 30)(agent).chosen
    'b'
    """

    function: Callable[[Any], Any]
    after: int = 0
    every: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.function, type) or not callable(self.function):
            raise TypeError(
                "a stopping rule is one such as pmb.stopping.ProbBest(0.95), or a function of the "
                f"agent, not {self.function!r}"
            )

    def look(self, agent: Agent, available: Labels | None, context: Context) -> Stop | None:
        said, arms = self.function(agent), agent.current_parts().arms
        if isinstance(said, bool | np.bool_):
            return Stop(_leader(agent, available, context)) if said else None
        if said is None:
            return None
        stop = said if isinstance(said, Stop) else Stop(said)
        try:
            if stop.chosen is not None:
                arms.position[stop.chosen]
        except (KeyError, TypeError):
            raise ValueError(
                "a stopping function must return True, False, None, a pmb.stopping.Stop or an "
                f"arm's label, but {stop.chosen!r} is not among the arms"
            ) from None
        return stop


def _leader(agent: Any, available: Labels | None, context: Context) -> Any:
    """The arm with data that is most likely the best, or else that has the best mean."""
    if is_bayesian(agent):
        table = agent.summary(available=available, context=context)
        table = table[table["expected_loss"].notna()]
        merit = table["prob_best"]
    else:
        table = agent.summary() if available is None else agent.summary().loc[list(available)]
        merit = table["mean"] * agent.current_parts().sign
    merit = merit[table["pulls"] > 0]
    return merit.index.tolist()[merit.argmax()] if len(merit) else None


def as_rule(stop: StopLike) -> StoppingRule:
    """A rule as it is, or a function of the agent as a rule."""
    return stop if isinstance(stop, StoppingRule) else Function(stop)
