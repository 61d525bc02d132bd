"""A run that is played call by call: its rounds, and the loop that teaches the agent."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.errors import NoAdmissibleArm
from pmbandit.numerics import episodes
from pmbandit.numerics.episodes import World
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.simulation.contexts import Contexts
from pmbandit.simulation.population import Visits

type Round = tuple[int | Ints, Any, Any, float]
"""The positions of the arms that were served, their rewards, their context, and the regret."""


def unwrapped(agent: Agent | Profitable) -> Agent:
    """The agent that learns."""
    return agent.agent if isinstance(agent, Profitable) else agent


@dataclass(slots=True)
class Safety:
    """What a constraint has meant for one run."""

    admissible: Mask
    """Whether each arm truly meets it for all of the run's visitors."""
    inadmissible_pulls: int = 0
    unserved: int = 0
    """The decisions for which the agent had no admissible arm."""


def costs(
    values: Floats, thresholds: Floats, goal: str, admissible: Mask | None = None
) -> tuple[Floats, Floats]:
    """The regret of playing each arm and, with thresholds, of leaving it out. Arms come last.

    An arm that is not admissible sets no standard, and what it pays beyond one earns no credit.
    """
    if goal == "min":
        values, thresholds = -values, -thresholds
    allowed = values if admissible is None else np.where(admissible, values, -np.inf)
    if len(thresholds):
        return np.maximum(thresholds - values, 0.0), np.maximum(allowed - thresholds, 0.0)
    return np.maximum(allowed.max(axis=-1, keepdims=True) - values, 0.0), thresholds


def teach(
    agent: Agent | Profitable,
    rounds: Iterator[Round],
    recorded: Ints,
    regret: Floats,
    pulls: Ints,
    is_over: Callable[[], bool] | None = None,
) -> int:
    """Tell the agent each round's rewards before the next is decided, and fill in the results.

    It returns the number of rounds that were not played because no arm was admissible.
    """
    inner = unwrapped(agent)
    known, total, done = inner.current_parts().arms, 0.0, 0
    timing: dict[str, Any] = {"elapsed": 1} if inner.discount < 1 else {}
    for slot, until in enumerate(recorded.tolist()):
        for round_ in range(done, until):
            try:
                arms, rewards, context, lost = next(rounds)
            except NoAdmissibleArm:
                regret[slot:] = total
                return int(recorded[-1]) - round_
            if isinstance(arms, int):
                labels = known.labels[arms]
                pulls[arms] += 1
            else:
                labels = known.array[arms]
                pulls += np.bincount(arms, minlength=len(pulls))
            if context is None:
                agent.update(labels, rewards, **timing)
            else:
                agent.update(labels, rewards, context=context, **timing)
            total += lost
            if is_over is not None and is_over():
                regret[slot:] = total
                return 0
        regret[slot], done = total, until
    return 0


def plain_rounds(
    agent: Agent | Profitable, world: World, horizon: int, batch: int
) -> Iterator[Round]:
    """Rounds in which all pulls of an arm are alike."""
    known = unwrapped(agent).current_parts().arms
    room = (len(known) if isinstance(agent, Profitable) else batch) * int(world.clients.max())
    arms, rewards, one = np.empty(room, np.int64), np.empty(room), np.empty(1, np.int64)
    for round_ in range(horizon):
        if isinstance(agent, Profitable):
            played = known.positions(agent.select())
        elif batch > 1:
            played = known.positions(agent.select(batch))
        else:
            played, one[0] = one, known.position[agent.select()]
        n, lost = episodes.serve(world, round_, played, len(played), arms, rewards)
        if n == 1:
            yield int(arms[0]), float(rewards[0]), None, lost
        else:
            yield arms[:n].copy(), rewards[:n].copy(), None, lost


def visitor_rounds(
    agent: Agent | Profitable,
    parts: Iterable[Visits],
    batch: int,
    thresholds: Floats,
    safety: Safety,
) -> Iterator[Round]:
    """Rounds of ``batch`` visitors. A part holds whole rounds, and arms in the agent's order."""
    inner = unwrapped(agent)
    known = inner.current_parts().arms
    for table, means, rewards, admissible in parts:
        contexts = Contexts(inner, table)
        played, left_out = costs(means, thresholds, inner.goal, admissible)
        is_plain = batch == 1 and admissible is None and not isinstance(agent, Profitable)
        is_plain &= getattr(inner, "min_admissible", None) is None
        for at in range(0, len(table), batch):
            if is_plain and not isinstance(rewards, dict):  # The usual round takes a short way.
                visitor = contexts.one(at)
                arm = known.position[
                    agent.select() if visitor is None else agent.select(context=visitor)
                ]
                yield arm, rewards.item(at, arm), visitor, played.item(at, arm)
                continue
            if isinstance(agent, Profitable):
                if batch == 1:
                    served = np.zeros((1, len(known)), bool)
                    served[0, known.positions(agent.select(context=contexts.one(at)))] = True
                else:
                    served = agent.select(context=contexts.table.iloc[at : at + batch]).to_numpy()
                lost = np.where(served, played[at : at + batch], left_out[at : at + batch]).sum()
                rows, arms = np.nonzero(served)
                rows += at
                context = contexts.one(at) if batch == 1 else contexts.several(rows)
            else:
                rows, labels, context = _served(agent, contexts, np.arange(at, at + batch))
                arms = known.positions(labels)
                lost, safety.unserved = (
                    played[rows, arms].sum(),
                    safety.unserved + batch - len(rows),
                )
            if admissible is not None:
                safety.inadmissible_pulls += int((~admissible[rows, arms]).sum())
            if isinstance(rewards, dict):
                yield arms, {name: x[rows, arms] for name, x in rewards.items()}, context, lost
            else:
                yield arms, rewards[rows, arms], context, lost


def _served(agent: Any, contexts: Contexts, rows: Ints) -> tuple[Ints, Any, Any]:
    """The rows that have an admissible arm, their arms, and their context.

    It raises if no other visitor could have one either, which ends the run.
    """
    shown = contexts.one(rows[0]) if len(rows) == 1 else contexts.several(rows)
    try:
        is_table = isinstance(shown, pd.DataFrame)
        return rows, agent.select(None if is_table else len(rows), context=shown), shown
    except NoAdmissibleArm as error:
        is_for_all = not agent.read_model.constraint.uses.any()
        if is_for_all and (agent.prob_admissible() < agent.min_admissible).all():
            raise
        rows = np.delete(rows, error.rows or 0)
    return _served(agent, contexts, rows) if len(rows) else (rows, [], contexts.several(rows))
