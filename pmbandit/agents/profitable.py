"""Profitable bandits: serve every arm that pays more than it costs."""

import copy
import os
from typing import Any, Self

import pandas as pd
from numpy.typing import NDArray

from pmbandit import checks
from pmbandit.agents.base import Agent, Context
from pmbandit.arms import Labels, PerArm, per_label
from pmbandit.numerics import decisions
from pmbandit.numerics.jit import Mask


class Profitable:
    """Plays every arm whose index reaches its threshold, and every arm without data.

    What is not described here, such as ``update``, passes to the wrapped agent. Its ``floor`` is
    the least chance that an available arm is played.

    Parameters
    ----------
    agent
        An index policy: the UCB family, ``BayesUCB`` or ``ThompsonSampling``.
    thresholds
        A number, a sequence in the arms' order, or a mapping or Series by label.
    rounds
        Where the clock starts, which then counts the calls of ``select``. By default the mean
        number of observations per arm at the first call.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> lender = Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
    >>> lender.update(["young", "old"], [60, 95], trials=100)
    >>> lender.select().tolist()
    ['old']
    """

    def __init__(self, agent: Agent, thresholds: PerArm, rounds: float | None = None) -> None:
        if not isinstance(agent, Agent) or type(agent).compute_indices is Agent.compute_indices:
            raise TypeError(
                "Profitable wraps an index policy (a UCB rule, BayesUCB or ThompsonSampling), "
                f"not {type(agent).__name__}"
            )
        self.agent = agent
        self._thresholds = per_label("thresholds", thresholds, agent.arms)
        self._clock = None if rounds is None else checks.number("rounds", rounds, least=0)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "agent":
            raise AttributeError(name)
        return getattr(self.agent, name)

    def __setattr__(self, name: str, value: Any) -> None:
        agent = vars(self).get("agent")
        passes = not name.startswith("_") and not hasattr(type(self), name) and hasattr(agent, name)
        if passes:
            setattr(agent, name, value)
        else:
            object.__setattr__(self, name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(self.agent) if not n.startswith("_"))})

    @property
    def thresholds(self) -> "pd.Series[float]":
        """What a client of each arm costs."""
        return self.agent._series(self._thresholds.copy(), "threshold")

    @property
    def rounds(self) -> float:
        """The clock: the t at which the next ``select`` takes the indices."""
        return float(self.agent._history.pulls.mean()) if self._clock is None else self._clock

    def _decide(self, mask: Mask) -> Mask:
        agent, t = self.agent, self.rounds
        played = agent._profitable(t, mask, self._thresholds)
        decisions.widen_to_floor(played, mask, agent.floor, agent._stream)
        self._clock = t + 1
        return played

    def select(self, *, available: Labels | None = None, context: Context = None) -> NDArray[Any]:
        """The labels of the arms to serve this round, possibly none."""
        arms = self.agent._arms
        mask = arms.mask(available, context)
        with self.agent._lock:
            return arms.array[self._decide(mask)]

    def probabilities(
        self, *, available: Labels | None = None, context: Context = None
    ) -> "pd.Series[float]":
        """Each arm's chance of being played now. They need not sum to 1."""
        agent = self.agent
        mask = agent._arms.mask(available, context)
        with agent._reading():
            chances = agent._profitable_chances(self.rounds, mask, self._thresholds)
        return agent._series(agent.floor * mask + (1 - agent.floor) * chances, "probability")

    def indices(self, t: float | None = None) -> "pd.Series[float]":
        """The wrapped agent's indices, by default at the clock's time."""
        by_rounds = t is None and not getattr(self.agent, "plus", False)
        return self.agent.indices(self.rounds if by_rounds else t)

    def summary(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """The wrapped agent's summary, with ``threshold`` and, if Bayesian, ``prob_profitable``."""
        agent: Any = self.agent
        with agent._reading():
            table: pd.DataFrame = agent.summary(*args, **kwargs).assign(threshold=self.thresholds)
            if hasattr(agent, "_prob_above"):
                known = table["mean"].notna()
                table["prob_profitable"] = float("nan")
                if known.any():
                    above = agent._series(agent._prob_above(self._thresholds), "prob_profitable")
                    table.loc[known, "prob_profitable"] = above
        return table

    def _around(self, agent: Agent, thresholds: PerArm | None) -> Self:
        known = self.thresholds
        if thresholds is None and known.nunique() == 1:
            thresholds = known.iloc[0]
        elif thresholds is None:
            thresholds = known[known.index.isin(agent.arms)]
        return type(self)(agent, thresholds, self._clock)

    def copy(self, seed: checks.Seed = None) -> Self:
        """A wrapper around ``agent.copy(seed)``."""
        other = copy.copy(self)
        other.agent = self.agent.copy(seed)
        return other

    def with_model(self, *args: Any, thresholds: PerArm | None = None, **kwargs: Any) -> Self:
        """A wrapper around ``agent.with_model(...)``. New arms may need ``thresholds``."""
        return self._around(self.__getattr__("with_model")(*args, **kwargs), thresholds)

    def with_backend(self, *args: Any, **kwargs: Any) -> Self:
        """A wrapper around ``agent.with_backend(...)``."""
        return self._around(self.__getattr__("with_backend")(*args, **kwargs), None)

    def with_arms(self, *args: Any, thresholds: PerArm | None = None, **kwargs: Any) -> Self:
        """A wrapper around ``agent.with_arms(...)``. New arms may need ``thresholds``."""
        return self._around(self.agent.with_arms(*args, **kwargs), thresholds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent, the thresholds and the clock to one NetCDF file."""
        from pmbandit.agents.saving import save

        with self.agent._lock:
            save(self, path)

    def __repr__(self) -> str:
        return f"<Profitable {repr(self.agent)[1:-1]}, round {self.rounds:,.0f}>"

    _repr_html_ = Agent._repr_html_
