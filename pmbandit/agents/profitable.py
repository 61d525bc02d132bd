"""Profitable bandits: serve every arm that pays more than it costs."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from pmbandit import checks, storage
from pmbandit.agents.base import Agent
from pmbandit.agents.rules import Rule, Situation
from pmbandit.agents.settings import describe_class
from pmbandit.arms import Labels, PerArm, per_label
from pmbandit.display import table_html
from pmbandit.inputs import Context
from pmbandit.numerics.jit import Floats, Mask


class Profitable:
    """Plays every arm whose index reaches its threshold, and every arm without data.

    What is not described here, such as ``update``, passes to the wrapped agent. Its ``floor`` is
    the least chance that an available arm is played. Under ``goal="min"``, an arm is played while
    its index is at most its threshold. An arm that a constraint rules out is never played.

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

    agent: Agent
    _thresholds: Floats
    _clock: float | None

    def __init__(self, agent: Agent, thresholds: PerArm, rounds: float | None = None) -> None:
        if not isinstance(agent, Agent) or not agent.current_parts().rule.has_indices:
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
        is_own = name.startswith("_") or name == "agent" or hasattr(type(self), name)
        if not is_own and hasattr(agent := vars(self).get("agent"), name):
            setattr(agent, name, value)
        else:
            object.__setattr__(self, name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(self.agent) if not n.startswith("_"))})

    @property
    def thresholds(self) -> "pd.Series[float]":
        """What a client of each arm costs."""
        return pd.Series(self._thresholds, self.agent.arms, name="threshold", copy=True)

    @property
    def rounds(self) -> float:
        """The clock: the t at which the next ``select`` takes the indices."""
        if self._clock is not None:
            return self._clock
        return float(self.agent.current_parts().observations.pulls.mean())

    def _levels(self) -> Floats:
        return self._thresholds if self.agent.goal == "max" else -self._thresholds

    def select(self, *, available: Labels | None = None, context: Context = None) -> Any:
        """Decide which arms to serve this round.

        Parameters
        ----------
        available
            The labels of the arms that take part. By default all do.
        context
            A mapping for one applicant, or a DataFrame in which each row has a decision of its own.

        Returns
        -------
        array or DataFrame
            The labels, possibly none. For a DataFrame of applicants, a DataFrame of rows by arms
            that is true where an arm serves a row.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> lender.select().tolist()
        ['old']
        """
        arms, visitors = self.agent.current_parts().arms, self.agent.visitors(available, context)

        def decide(rule: Rule, now: Situation) -> Mask:
            t, played = self.rounds, np.empty((visitors.size, len(arms)), bool)
            floor, levels = self.agent.current_parts().floor, self._levels()
            for rows, mask, inputs in self.agent.admitted(visitors, now, 0).alike():
                for row in rows:
                    played[row] = rule.profitable(now.at(inputs), t, mask, levels)
                    floor.widen(played[row], mask, now.random.stream)
            self._clock = t + 1
            return played

        played = self.agent.decide_with(decide)
        return (
            arms.array[played[0]] if visitors.labels is None else visitors.by_arm(arms, played, "")
        )

    def probabilities(self, *, available: Labels | None = None, context: Context = None) -> Any:
        """Each arm's chance of being played now. They need not sum to 1.

        Parameters
        ----------
        available, context
            As in ``select``.

        Returns
        -------
        Series or DataFrame
            The chances by arm. For a DataFrame of visitors, a DataFrame of rows by arms.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> lender.probabilities().to_dict()
        {'young': 0.0, 'old': 1.0}
        """
        arms, floor = self.agent.current_parts().arms, self.agent.current_parts().floor.by_arm
        visitors = self.agent.visitors(available, context)

        def compute(rule: Rule, now: Situation, mask: Mask) -> Floats:
            chances = rule.profitable_chances(now, self.rounds, mask, self._levels())
            return floor * mask + (1 - floor) * chances

        chances = self.agent.read_with(
            lambda reader: reader.read_each(visitors, len(arms), compute)
        )
        return visitors.by_arm(arms, chances, "probability")

    def indices(self, t: float | None = None, *, context: Context = None) -> Any:
        """The wrapped agent's indices.

        Parameters
        ----------
        t
            The time. By default the clock's.
        context
            As in ``select``.

        Returns
        -------
        Series or DataFrame
            The indices by arm. For a DataFrame of visitors, a DataFrame of rows by arms.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> (lender.indices() >= lender.thresholds).to_dict()
        {'young': False, 'old': True}
        """
        by_rounds = t is None and not getattr(self.agent, "plus", False)
        return self.agent.indices(self.rounds if by_rounds else t, context=context)

    def summary(self, *args: Any, **kwargs: Any) -> pd.DataFrame:
        """The wrapped agent's summary, beside the thresholds.

        Parameters
        ----------
        *args, **kwargs
            Those of the wrapped agent's ``summary``.

        Returns
        -------
        DataFrame
            That summary, with ``threshold`` and, for a Bayesian agent, ``prob_profitable``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> lender.summary().columns.tolist()
        ['pulls', 'total', 'mean', 'threshold']
        """

        def above(_: Rule, now: Situation, mask: Mask) -> Floats:
            return np.where(mask, now.prob_above(self._levels()), -1.0)

        def read(reader: Agent) -> pd.DataFrame:
            table = reader.summary(*args, **kwargs)
            arms = reader.arms.get_indexer(table.index.get_level_values(-1))
            table = table.assign(threshold=self._thresholds[arms])
            if "prob_best" in table:
                visitors = self.agent.visitors(kwargs.get("available"), kwargs.get("context"), True)
                chances = reader.read_each(visitors, len(reader.arms), above, None)
                table["prob_profitable"] = chances[chances != -1]
            return table

        return self.agent.read_with(read)

    def _around(self, agent: Agent, thresholds: PerArm | None) -> Self:
        known = self.thresholds
        if thresholds is None and known.nunique() == 1:
            thresholds = known.iloc[0]
        elif thresholds is None:
            thresholds = known[known.index.isin(agent.arms)]
        return type(self)(agent, thresholds, self._clock)

    def copy(self, seed: checks.Seed = None) -> Self:
        """A wrapper around a copy of the agent.

        Parameters
        ----------
        seed
            An int or a ``numpy.random.Generator``. By default the new agent gets fresh random
            numbers.

        Returns
        -------
        Profitable
            The copy, with the same thresholds and clock.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> lender.copy().rounds
        100.0
        """
        other = copy.copy(self)
        other.agent = self.agent.copy(seed)
        return other

    def without_history(self, seed: checks.Seed = None) -> Self:
        """A wrapper around a copy of the agent that has seen nothing.

        Parameters
        ----------
        seed
            An int or a ``numpy.random.Generator``. By default the new agent gets fresh random
            numbers.

        Returns
        -------
        Profitable
            The copy, whose clock has not started.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> lender.without_history().rounds
        0.0
        """
        other: Self = copy.copy(self)
        other.agent, other._clock = self.agent.without_history(seed), None
        return other

    def with_model(self, *args: Any, thresholds: PerArm | None = None, **kwargs: Any) -> Self:
        """A wrapper around a new agent that believes another model.

        Parameters
        ----------
        *args
            Those of ``BayesianAgent.with_model``.
        thresholds
            As in ``Profitable``. New arms need them, unless all arms have the same.
        **kwargs
            Its keywords.

        Returns
        -------
        Profitable
            The new wrapper, with the same history and clock.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["young", "old"]))
        >>> lender = pmb.Profitable(agent, thresholds=0.9)
        >>> lender.with_model(pmb.models.bernoulli(["young", "old", "new"])).thresholds.tolist()
        [0.9, 0.9, 0.9]
        """
        return self._around(self.__getattr__("with_model")(*args, **kwargs), thresholds)

    def with_backend(self, *args: Any, **kwargs: Any) -> Self:
        """A wrapper around a new agent with another backend.

        Parameters
        ----------
        *args, **kwargs
            Those of ``BayesianAgent.with_backend``.

        Returns
        -------
        Profitable
            The new wrapper, with the same history and clock.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["young", "old"]))
        >>> lender = pmb.Profitable(agent, thresholds=0.9)
        >>> lender.with_backend("smc").backend.name
        'smc'
        """
        return self._around(self.__getattr__("with_backend")(*args, **kwargs), None)

    def with_arms(self, *args: Any, thresholds: PerArm | None = None, **kwargs: Any) -> Self:
        """A wrapper around a new agent on other arms.

        Parameters
        ----------
        *args
            Those of ``Agent.with_arms``.
        thresholds
            As in ``Profitable``. New arms need them, unless all arms have the same.
        **kwargs
            Its keywords.

        Returns
        -------
        Profitable
            The new wrapper, with the same history and clock.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> lender.with_arms(["young", "old", "new"]).select().tolist()
        ['old', 'new']
        """
        return self._around(self.agent.with_arms(*args, **kwargs), thresholds)

    def save(self, path: storage.PathLike) -> None:
        """Write the agent, the thresholds and the clock to one NetCDF file.

        Parameters
        ----------
        path
            The file to write, as in ``Agent.save``.

        Examples
        --------
        >>> from tempfile import TemporaryDirectory
        >>> import pmbandit as pmb
        >>> lender = pmb.Profitable(pmb.KLUCB(["young", "old"]), thresholds=0.9)
        >>> lender.update(["young", "old"], [60, 95], trials=100)
        >>> with TemporaryDirectory() as folder:
        ...     lender.save(f"{folder}/lender.nc")
        ...     pmb.load(f"{folder}/lender.nc").thresholds.tolist()
        [0.9, 0.9]
        """
        self.agent.save_with(path, self._saved_part)

    def _saved_part(self) -> Mapping[str, Any]:
        own = describe_class(self)[1]
        return {"profitable": {**own, "thresholds": self._thresholds, "clock": self._clock}}

    def __repr__(self) -> str:
        return f"<Profitable {repr(self.agent)[1:-1]}, round {self.rounds:,.0f}>"

    def _repr_html_(self) -> str:
        return table_html(repr(self)[1:-1], self.summary())
