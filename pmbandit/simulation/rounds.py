"""A run that is played call by call: its rounds, and the loop that teaches the agent."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.numerics import episodes
from pmbandit.numerics.episodes import World
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.simulation.contexts import Contexts
from pmbandit.simulation.population import Visits

type Round = tuple[int | Ints, float | Floats, Any, float]
"""The positions of the arms that were served, their rewards, their context, and the regret."""


def unwrapped(agent: Agent | Profitable) -> Agent:
    """The agent that learns."""
    return agent.agent if isinstance(agent, Profitable) else agent


def costs(values: Floats, thresholds: Floats, goal: str) -> tuple[Floats, Floats]:
    """The regret of playing each arm and, with thresholds, of leaving it out. Arms come last."""
    if goal == "min":
        values, thresholds = -values, -thresholds
    if len(thresholds):
        return np.maximum(thresholds - values, 0.0), np.maximum(values - thresholds, 0.0)
    return values.max(axis=-1, keepdims=True) - values, thresholds


def teach(
    agent: Agent | Profitable,
    rounds: Iterator[Round],
    recorded: Ints,
    regret: Floats,
    pulls: Ints,
    is_over: Callable[[], bool] | None = None,
) -> None:
    """Tell the agent each round's rewards before the next is decided, and fill in the results."""
    inner = unwrapped(agent)
    known, total, done = inner.current_parts().arms, 0.0, 0
    timing: dict[str, Any] = {"elapsed": 1} if inner.discount < 1 else {}
    for slot, until in enumerate(recorded.tolist()):
        for _ in range(until - done):
            arms, rewards, context, lost = next(rounds)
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
                return
        regret[slot], done = total, until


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
    agent: Agent | Profitable, parts: Iterable[Visits], batch: int, thresholds: Floats
) -> Iterator[Round]:
    """Rounds of ``batch`` visitors. A part holds whole rounds, and arms in the agent's order."""
    inner = unwrapped(agent)
    known = inner.current_parts().arms
    for table, means, rewards in parts:
        contexts, (played, left_out) = Contexts(inner, table), costs(means, thresholds, inner.goal)
        for at in range(0, len(table), batch):
            if isinstance(agent, Profitable):
                if batch == 1:
                    served = np.zeros((1, len(known)), bool)
                    served[0, known.positions(agent.select(context=contexts.one(at)))] = True
                else:
                    served = agent.select(context=contexts.table.iloc[at : at + batch]).to_numpy()
                lost = np.where(served, played[at : at + batch], left_out[at : at + batch]).sum()
                rows, arms = np.nonzero(served)
                context = contexts.one(at) if batch == 1 else contexts.several(at + rows)
                yield arms, rewards[at + rows, arms], context, lost
            elif batch > 1:
                rows, shown = np.arange(at, at + batch), contexts.several(slice(at, at + batch))
                arms = known.positions(
                    agent.select(batch) if shown is None else agent.select(context=shown)
                )
                yield arms, rewards[rows, arms], shown, played[rows, arms].sum()
            else:
                visitor = contexts.one(at)
                arm = known.position[
                    agent.select() if visitor is None else agent.select(context=visitor)
                ]
                yield arm, rewards.item(at, arm), visitor, played.item(at, arm)
