"""A run in which time matters: the means drift, rewards come late, or the agent has periods."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.errors import NoAdmissibleArm
from pmbandit.numerics import episodes, tally
from pmbandit.numerics.episodes import World
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.simulation.endings import Monitor
from pmbandit.simulation.rounds import costs, unwrapped
from pmbandit.simulation.timing import Delay, delays


class _Served(NamedTuple):
    """A round's pulls, and the round after which each one's reward is known."""

    arms: Ints
    rewards: Floats
    due: Floats
    context: dict[str, Any]
    """The keywords that tell the agent its period."""


class TimedRun:
    """Plays one run. ``world`` has the means of each round, as rows.

    A conversion or a count that is still under way stands as 0 on the round of its visit, and any
    other reward is left out until it arrives. Agents cannot take a reward back, so each arrival
    makes a new one, from the agent that knows only the rounds with nothing under way.
    """

    def __init__(
        self, agent: Agent | Profitable, world: World, delay: Delay, rng: Generator
    ) -> None:
        self._agent, self._world, self._delay, self._rng = agent, world, delay, rng
        inner = unwrapped(agent)
        self._arms, self._goal = inner.current_parts().arms, inner.goal
        self._timing: dict[str, Any] = {"elapsed": 1} if inner.discount < 1 else {}
        self._is_zero_until_due = (
            world.family in (tally.BERNOULLI, tally.POISSON) and inner.goal == "max"
        )
        self._settled = self._copy(agent) if delay else agent
        self._open: list[_Served] = []

    def _copy(self, agent: Agent | Profitable) -> Agent | Profitable:
        return agent.copy(int(self._rng.integers(2**63)))

    def _context(self, round_: int) -> dict[str, Any]:
        """Rounds are periods, or share them evenly if there are more rounds."""
        inputs = unwrapped(self._agent).inputs
        if inputs.period is None:
            return {}
        labels, horizon = inputs.fields[inputs.period].levels or (), len(self._world.means)
        return {"context": {"period": labels[round_ * min(len(labels), horizon) // horizon]}}

    def _serve(self, round_: int, batch: int, thresholds: Floats) -> tuple[_Served, float]:
        agent, context, means = self._agent, self._context(round_), self._world.means[round_]
        if isinstance(agent, Profitable):
            chosen = agent.select(**context)
        else:
            chosen = agent.select(batch, **context)
        played, (cost, left_out) = (
            self._arms.positions(chosen),
            costs(means, thresholds, self._goal),
        )
        world = self._world._replace(means=means, cost_played=cost, cost_left_out=left_out)
        room = len(played) * int(world.clients[min(round_, len(world.clients) - 1)].max())
        arms, rewards = np.empty(room, np.int64), np.empty(room)
        n, lost = episodes.serve(world, round_, played, len(played), arms, rewards)
        due = round_ + delays(self._delay, n, self._rng)
        if self._is_zero_until_due:
            due[rewards[:n] == 0] = round_
        return _Served(arms[:n], rewards[:n], due, context), lost

    def _tell(self, agent: Agent | Profitable, served: _Served, now: int) -> None:
        arms, rewards, due, context = served
        if self._is_zero_until_due:
            rewards = np.where(due <= now, rewards, 0.0)
        else:
            arms, rewards = arms[due <= now], rewards[due <= now]
        agent.update(self._arms.array[arms], rewards, **context, **self._timing)

    def _book(self, served: _Served, now: int) -> None:
        if any((earlier.due == now).any() for earlier in self._open):
            while self._open and (self._open[0].due <= now).all():
                self._tell(self._settled, self._open.pop(0), now)
            self._agent = self._copy(self._settled)
            for earlier in self._open:
                self._tell(self._agent, earlier, now)
        self._tell(self._agent, served, now)
        if self._delay:
            self._open.append(served)

    def play(
        self, batch: int, thresholds: Floats, pulls: Ints, monitor: Monitor | None
    ) -> tuple[Floats, int]:
        """Count the ``pulls``, and return the regret up to each round, and what ``teach`` does."""
        regret = np.zeros(len(self._world.means))
        for round_ in range(len(regret)):
            try:
                served, regret[round_] = self._serve(round_, batch, thresholds)
            except NoAdmissibleArm:
                return regret.cumsum(), len(regret) - round_
            pulls += np.bincount(served.arms, minlength=len(pulls))
            self._book(served, round_)
            if monitor is not None:
                monitor.agent = unwrapped(self._agent)
                if monitor.is_over():
                    break
        return regret.cumsum(), 0
