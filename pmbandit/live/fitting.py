"""From an experiment's totals to an agent."""

import inspect
import warnings
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.arms import match_arms
from pmbandit.families import SALES, Family
from pmbandit.live import makers
from pmbandit.live.allocation import DEFAULT_FLOOR
from pmbandit.live.records import unit_table
from pmbandit.live.settings import Settings
from pmbandit.live.totals import Snapshot
from pmbandit.live.values import digest, now

_LONGEST_GAP = 7  # So one mistyped year does not give the model thousands of empty periods.
_MOST_SET_ASIDE = 200


class Fitted(NamedTuple):
    """An agent on the data of a snapshot."""

    agent: BayesianAgent
    periods: list[str] | None
    set_aside: int
    first_refusal: str


class Built(NamedTuple):
    """A model and its agent, before any of the experiment's data."""

    arms: pd.DataFrame
    periods: list[str] | None
    model: pm.Model
    agent: BayesianAgent


def families_of(agent: BayesianAgent) -> dict[str, Family]:
    """Each outcome's family."""
    return {name: part.family for name, part in agent.read_model.by_outcome.items()}


def inputs_of(agent: BayesianAgent, settings: Settings) -> list[dict[str, Any]]:
    """The fields of the inputs that the user gives."""
    return [x._asdict() for x in agent.inputs if x.name != "period" or settings.period is None]


class Fitter:
    """Builds an experiment's agents.

    It keeps the last model, which serves a whole period, and the last fit while its data stand.
    """

    def __init__(self, settings: Settings, model: Any, policy: Any) -> None:
        self.settings = settings
        self._model = makers.resolved("model", settings.model, model)
        self._policy = makers.resolved("policy", settings.policy, policy)
        self._last: Built | None = None
        self._last_fit: tuple[Snapshot, Fitted] | None = None

    def periods(self, seen: list[int]) -> list[str] | None:
        """The labels of these periods and of those between them, or else of the present one."""
        if (calendar := self.settings.calendar).period is None:
            return None
        seen = sorted(seen) or [calendar.period_of(calendar.time(now()))]
        spans = (range(a, min(b, a + 1 + _LONGEST_GAP)) for a, b in pairwise([*seen, seen[-1] + 1]))
        return [calendar.label(period) for span in spans for period in span]

    def built(self, arms: pd.DataFrame, periods: list[str] | None) -> Built:
        """The model for these arms and periods. Its agent must not be changed."""
        last = self._last
        if last is None or last.periods != periods or not last.arms.equals(arms):
            model = self._new_model(arms, periods)
            last = self._last = Built(arms, periods, model, self.agent_on(model, arms))
        return last

    def agent_on(self, model: pm.Model, arms: pd.DataFrame) -> BayesianAgent:
        """The experiment's policy on a model."""
        settings = self.settings
        floor = DEFAULT_FLOOR / len(arms) if settings.floor is None else settings.floor
        options: dict[str, Any] = {"floor": floor, "goal": settings.goal}
        if settings.min_admissible is not None:
            options["min_admissible"] = settings.min_admissible
        if len(arms.columns):
            options["arms"] = arms
        agent = self._policy(model, **options)
        if not isinstance(agent, BayesianAgent):
            raise TypeError(f"policy must give a Bayesian agent, not {agent!r}")
        match_arms(agent.arms, arms.index, "the model", "the experiment")
        self._check_data(agent)
        return agent

    def _new_model(self, arms: pd.DataFrame, periods: list[str] | None) -> pm.Model:
        more = {} if periods is None else {"periods": periods}
        if more and not _takes(self._model, "periods"):
            raise ValueError(
                f"the model {self.settings.model.name} has no argument periods: give it one, or "
                "create the experiment with period=None, which assumes that nothing drifts"
            )
        model = self._model(arms.copy() if len(arms.columns) else arms.index.tolist(), **more)
        if not isinstance(model, pm.Model):
            raise TypeError(f"model must return a pm.Model, not a {type(model).__name__}")
        return model

    def _check_data(self, agent: BayesianAgent) -> None:
        """Refuse a model that the stored units do not fit. While creating, none is described."""
        settings = self.settings
        stored = [x.name for x in settings.outcomes], sorted(x["name"] for x in settings.inputs)
        own = list(families_of(agent)), sorted(x["name"] for x in inputs_of(agent, settings))
        if settings.outcomes and own != stored:
            raise ValueError(
                f"the model has the outcomes {own[0]} and the inputs {own[1]}, but the experiment "
                f"was created with {stored[0]} and {stored[1]}: pass the model that it began with"
            )
        if settings.min_admissible is not None and agent.read_model.constraint is None:
            raise ValueError("the experiment has min_admissible, but the model has no constraint")

    def fitted(self, data: Snapshot, sample: bool = True) -> Fitted:
        """An agent that has been given all units, but those whose records the model rules out.

        Later calls may get the same one, so it must be copied before it is changed or decides.
        Without ``sample``, a posterior that is not yet known is left for the agent's first use.
        """
        last = self._last_fit
        if last and last[0].cells.equals(data.cells) and _have_same_arms(last[0], data):
            found = last[1]
        else:
            found = self._taught(data)
            if sample:
                found.agent.decide_with(lambda rule, now: None, fit=True)
            # Without rewards the periods follow the clock, and a fit costs little.
            is_lasting = sample and found.agent.statistics.pulls.any()
            self._last_fit = (data, found) if is_lasting else None
        if found.set_aside:
            warnings.warn(
                f"{found.set_aside:,} of the units are left out until they are recorded again, "
                f"since the model rules out their records. The first: {found.first_refusal}",
                stacklevel=3,
            )
        return found

    def _taught(self, data: Snapshot) -> Fitted:
        cells, settings, arms = data.cells, self.settings, data.allocation.arms
        table = unit_table(settings, cells)
        counts = table[[x.name for x in settings.outcomes]].notna().any(axis=1)
        cells, table = cells[counts], table[counts]
        periods = self.periods(cells["period"].unique().tolist())
        seed = int(digest(f"{settings.salt} {cells['units'].sum()}")[:15], 16)
        agent = self.built(arms, periods).agent.copy(seed)
        played, sizes = arms.index[cells["arm"]], cells["units"].to_numpy()
        refused: list[tuple[int, ValueError]] = []

        def give(start: int, end: int) -> None:
            """An update is all or nothing, so halving finds the rows that it refuses."""
            try:
                teach(agent, played[start:end], table.iloc[start:end], sizes[start:end])
            except ValueError as error:
                if len(refused) >= _MOST_SET_ASIDE:
                    raise
                if end - start == 1:
                    refused.append((int(sizes[start]), error))
                    return
                give(start, (start + end) // 2)
                give((start + end) // 2, end)

        if len(cells):
            give(0, len(cells))
        set_aside = sum(size for size, _ in refused)
        return Fitted(agent, periods, set_aside, str(refused[0][1]) if refused else "")


def _have_same_arms(one: Snapshot, other: Snapshot) -> bool:
    return one.allocation.arms.equals(other.allocation.arms)


def _takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(x.kind is x.VAR_KEYWORD for x in parameters.values())


def teach(agent: BayesianAgent, arms: Any, table: pd.DataFrame, sizes: Any) -> None:
    """Update an agent with rows of outcomes and inputs, each of which stands for so many units."""
    families = families_of(agent)
    rewards = table[list(families)] if len(families) > 1 else table[next(iter(families))]
    parts = agent.read_model.by_outcome.values()
    # An outcome that is another's input must come as it is, and not as a total.
    are_apart = all(len(part.inputs or ()) <= len(agent.inputs) for part in parts)
    totals: dict[str, Any] = {"rewards": rewards.mul(sizes, axis=0), "trials": sizes}
    totals["squares"] = dict.fromkeys(families, 0.0) if len(families) > 1 else 0.0
    if [family.name for family in families.values()] == [SALES.name]:
        agent.update(arms, **totals, buyers=sizes * (rewards.to_numpy() > 0), context=table)
    elif are_apart and not _keeps_rewards(agent):
        agent.update(arms, **totals, context=table)
    else:
        rows = np.arange(len(table)).repeat(sizes)
        context = table.iloc[rows].reset_index(drop=True)
        agent.update(arms[rows], rewards.iloc[rows].reset_index(drop=True), context=context)


def _keeps_rewards(agent: BayesianAgent) -> bool:
    needs = {family.needs for family in families_of(agent).values()}
    return "rewards" in needs or agent.current_parts().observations.keeps_rewards
