"""Plays some runs of one agent: in a kernel where it has a compiled rule, else call by call."""

import copy
import math
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, cast

import cloudpickle
import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.arms import match_arms, per_label
from pmbandit.numerics import episodes, indices, tally
from pmbandit.numerics.episodes import Learner, World
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import Stream
from pmbandit.numerics.threads import one_blas_thread
from pmbandit.simulation.environment import Environment, Truth

_NONE = np.empty(0)
_AGENT, _CLIENTS, _DECISIONS = range(3)


class Runs(NamedTuple):
    """What is random in some runs. ``keys`` has three seeds per run, then a stream per arm."""

    truth: Truth
    keys: Stream

    def part(self, rows: slice) -> "Runs":
        """Some of the runs."""
        return Runs(Truth(*(x[rows] for x in self.truth)), self.keys[rows])


class Player:
    """An agent in an environment, checked against each other."""

    def __init__(
        self,
        name: str,
        agent: Agent | Profitable,
        environment: Environment,
        arms: "pd.Index[Any]",
        recorded: Ints,
        batch: int,
    ) -> None:
        self.agent, self.environment, self.arms = agent, environment, arms
        self.recorded, self.batch = recorded, batch
        self.inner = inner = agent.agent if isinstance(agent, Profitable) else agent
        self.order = match_arms(arms, inner.arms, "the first agent", repr(name))
        family, rewards = inner.current_parts().observations.family, environment.rewards
        if not family.covers(rewards):
            hint = "; Environment(cap=...) bounds them" if family.high < rewards.high else ""
            raise ValueError(
                f"{name!r} takes as a reward {family.describe()}, but the environment's "
                f"{rewards.name} reward is {rewards.describe()}{hint}"
            )
        self.own_thresholds = self.thresholds = _NONE
        if isinstance(agent, Profitable):
            if batch != 1:
                raise ValueError(
                    f"{name!r} plays a set of arms per round: use clients=, not batch="
                )
            self.own_thresholds = self.thresholds = np.array(agent.thresholds, np.float64)
            if environment.thresholds is not None:
                self.thresholds = per_label("thresholds", environment.thresholds, arms)[self.order]
        elif environment.thresholds is not None:
            raise ValueError(f"the environment has thresholds: wrap {name!r} in pmb.Profitable")
        environment.draw_clients(arms, 1, 0)
        self.learner = self._learner()

    def _learner(self) -> Learner | None:
        """The agent as a kernel plays it, or None if it must be played call by call."""
        agent, inner, clients = self.agent, self.inner, self.environment.clients
        _, data, rule, _ = inner.current_parts()
        built_in = all(type(x).__module__.startswith("pmbandit.") for x in (agent, inner))
        if not built_in or (compiled := rule.compiled()) is None:
            return None
        start, stride = agent.rounds if isinstance(agent, Profitable) else 0.0, 1
        if not callable(schedule := compiled.schedule):
            values = [schedule]
        elif isinstance(agent, Profitable) or (isinstance(clients, int) and inner.discount == 1):
            if not isinstance(agent, Profitable):
                start, stride = float(data.pulls.sum()), cast(int, clients) * self.batch
            values = [schedule(start + i * stride) for i in range(self.recorded[-1])]
        else:
            return None
        kept = data.kept if compiled.kernel.kind == indices.EMPIRICAL_KL else tally.new_kept(0)
        settings = inner.floor, data.discount, data.step_size, self.own_thresholds, start
        return Learner(compiled.kernel, np.array(values), *settings, data.table.copy(), kept)

    def __reduce__(self) -> tuple[Callable[[bytes], "Player"], tuple[bytes]]:
        """Models and lambdas need cloudpickle, and a worker should read a model only once."""
        if "_packed" not in vars(self):
            self._packed: bytes = cloudpickle.dumps(vars(self))
        return _unpack, (self._packed,)

    @one_blas_thread()
    def play(self, runs: Runs) -> tuple[Floats, Ints, float]:
        """The cumulative regret and the pulls of each run, and the seconds that they took."""
        started, count, order = time.perf_counter(), len(runs.keys), self.order
        regret, pulls = (
            np.empty((count, len(self.recorded))),
            np.zeros((count, len(order)), np.int64),
        )
        environment = self.environment
        means, sigmas, values = (np.ascontiguousarray(x[:, order]) for x in runs.truth)
        streams = np.ascontiguousarray(runs.keys[:, [0, *(order + _DECISIONS + 1)]])
        decisions = runs.keys[:, _DECISIONS : _DECISIONS + 1].copy()
        for i in range(count):
            if i == 0 or callable(environment.clients):
                seed = int(runs.keys[i, _CLIENTS])
                drawn = environment.draw_clients(self.arms, int(self.recorded[-1]), seed)
                clients = np.ascontiguousarray(drawn[:, order])
            value, levels = values[i], self.thresholds
            if len(levels):
                costs = np.maximum(levels - value, 0.0), np.maximum(value - levels, 0.0)
            else:
                costs = value.max() - value, _NONE
            rewards = environment.family.code, environment.cap, means[i], sigmas[i]
            world = World(*rewards, *costs, clients, streams[i])
            if self.learner is None:
                agent = self.agent.copy(int(runs.keys[i, _AGENT]))
                self._step(agent, world, decisions[i], regret[i], pulls[i])
            else:
                learner = self._with_own_data(self.learner, clients)
                episodes.run(
                    learner, world, decisions[i], self.batch, self.recorded, regret[i], pulls[i]
                )
        return regret, pulls[:, np.argsort(order)], time.perf_counter() - started

    def _with_own_data(self, learner: Learner, clients: Ints) -> Learner:
        """A copy whose data a run may use up."""
        kept = learner.kept
        if kept.last.size:
            most = clients.sum(axis=1) if len(self.thresholds) else self.batch * clients.max(axis=1)
            kept = tally.with_room(
                copy.deepcopy(kept), math.ceil(most.mean() * self.recorded[-1]) + 1
            )
        return learner._replace(table=learner.table.copy(), kept=kept)

    def _step(
        self, agent: Agent | Profitable, world: World, stream: Stream, regret: Floats, pulls: Ints
    ) -> None:
        is_set = isinstance(agent, Profitable)
        inner = agent.agent if isinstance(agent, Profitable) else agent
        known, _, _, random = inner.current_parts()
        random.stream = stream
        room = (len(known) if is_set else self.batch) * int(world.clients.max())
        arms, rewards = np.empty(room, np.int64), np.empty(room)
        timing: dict[str, Any] = {"elapsed": 1} if inner.discount < 1 else {}
        total, slot, one = 0.0, 0, np.empty(1, np.int64)
        for round_ in range(self.recorded[-1]):
            if is_set or self.batch > 1:
                chosen = (
                    agent.select() if isinstance(agent, Profitable) else agent.select(self.batch)
                )
                played = known.positions(chosen)
            else:
                played, one[0] = one, known.position[agent.select()]
            n, lost = episodes.serve(world, round_, played, len(played), arms, rewards)
            if n == 1:
                agent.update(known.labels[arms[0]], float(rewards[0]), **timing)
                pulls[arms[0]] += 1
            else:
                agent.update(known.array[arms[:n]], rewards[:n].copy(), **timing)
                pulls += np.bincount(arms[:n], minlength=len(pulls))
            total += lost
            if round_ + 1 == self.recorded[slot]:
                regret[slot], slot = total, slot + 1


@lru_cache(maxsize=16)
def _unpack(packed: bytes) -> Player:
    player = Player.__new__(Player)
    vars(player).update(cloudpickle.loads(packed), _packed=packed)
    return player
