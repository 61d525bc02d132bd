"""Plays some runs of one agent: in a kernel where it has a compiled rule, else call by call."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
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
from pmbandit.numerics.random import Stream, new_streams
from pmbandit.numerics.threads import one_blas_thread
from pmbandit.simulation.endings import NO_ARM, Ending, Monitor
from pmbandit.simulation.environment import Environment, Truth
from pmbandit.simulation.population import Population, Visits
from pmbandit.simulation.rounds import (
    Round,
    Safety,
    costs,
    plain_rounds,
    teach,
    unwrapped,
    visitor_rounds,
)
from pmbandit.simulation.timed_run import TimedRun
from pmbandit.simulation.trials import TOTALS_FROM, compiled_trial
from pmbandit.stopping import StoppingRule

_NONE = np.empty(0)
_AGENT, _CLIENTS, _DECISIONS = range(3)
_CELLS = 2**18  # visitors times arms whose rewards are held at a time


class Runs(NamedTuple):
    """What is random in some runs. ``keys`` has three seeds per run, then a stream per arm."""

    truth: Truth | Floats
    """The true means, or where visitors differ a row of true parameters per run."""
    keys: Stream

    @classmethod
    def draw(
        cls, environment: Environment, arms: "pd.Index[Any]", runs: int, rng: np.random.Generator
    ) -> "Runs":
        """So many runs, with their arms in the order of ``arms``."""
        for_truth, for_keys = rng.spawn(2)
        keys = new_streams(for_keys, runs * (3 + len(arms))).reshape(runs, -1)
        if environment.population is not None:
            return cls(environment.population.points(runs, for_truth), keys)
        return cls(environment.truth(arms, runs, for_truth), keys)

    def part(self, rows: slice) -> "Runs":
        """Some of the runs."""
        truth = self.truth
        some = Truth(*(x[rows] for x in truth)) if isinstance(truth, Truth) else truth[rows]
        return Runs(some, self.keys[rows])


class Outcome(NamedTuple):
    """What some runs gave, with a row per run."""

    regret: Floats
    pulls: Ints
    means: Floats
    endings: list[Ending]
    """Empty without stopping rules."""
    safety: list[Safety]
    """Empty where neither the agent nor the environment has a constraint."""
    seconds: float = 0.0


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
        stop: StoppingRule | None = None,
    ) -> None:
        self.agent, self.environment, self.arms = agent, environment, arms
        self.recorded, self.batch, self.stop = recorded, batch, stop
        self.inner = inner = unwrapped(agent)
        self.order = match_arms(arms, inner.arms, "the first agent", repr(name))
        family, rewards = inner.current_parts().observations.family, environment.rewards
        self.name, population = name, environment.population
        is_by_name = population is not None and population.is_by_name
        if len(inner.outcomes) > 1 and not is_by_name:
            raise ValueError(
                f"{name!r} has the outcomes {inner.outcomes}, but the environment has one reward: "
                "make it with Environment.from_model, from a model that has them"
            )
        self.is_limited = getattr(inner, "min_admissible", None) is not None or (
            population is not None and population.has_constraint
        )
        # Of other likelihoods the range is not known, and the agent checks each reward.
        if not is_by_name and rewards.needs != "rewards" and not family.covers(rewards):
            hint = "; Environment(cap=...) bounds them" if family.high < rewards.high else ""
            raise ValueError(
                f"{name!r} takes as a reward {family.describe()}, but the environment's "
                f"{rewards.name} reward is {rewards.describe()}{hint}"
            )
        self.own_thresholds = self.thresholds = _NONE
        if isinstance(agent, Profitable):
            if batch != 1 and environment.population is None:
                raise ValueError(
                    f"{name!r} plays a set of arms per round: use clients=, not batch="
                )
            self.own_thresholds = self.thresholds = np.array(agent.thresholds, np.float64)
            if environment.thresholds is not None:
                self.thresholds = per_label("thresholds", environment.thresholds, arms)[self.order]
        elif environment.thresholds is not None:
            raise ValueError(f"the environment has thresholds: wrap {name!r} in pmb.Profitable")
        if environment.population is not None:
            self._check_visitors(name, environment.population)
        elif len(inner.inputs) > (inner.inputs.period is not None):
            raise ValueError(
                f"{name!r} takes the inputs {inner.inputs.names}, but the environment has no "
                "visitors: make it with Environment.from_table or from_model(..., context=)"
            )
        clients = math.ceil(environment.draw_clients(arms, 1, 0).mean())
        self.learner = self.trial = None
        self.is_timed = environment.is_timed or inner.inputs.period is not None
        if stop is not None:
            stop.check(inner)
            if self._is_plain():
                self.trial = compiled_trial(inner, stop, int(recorded[-1]), batch, clients)
        elif environment.population is None and not self.is_timed:
            self.learner = self._learner()

    @property
    def work(self) -> int:
        """The arm-rounds of one run in a kernel, or 0 if it is played call by call."""
        if self.learner is None and self.trial is None:
            return 0
        pulls = min(self.batch, TOTALS_FROM) if self.trial else self.batch
        return int(self.recorded[-1]) * pulls * len(self.arms)

    def _is_plain(self) -> bool:
        """Whether the agent picks one arm per pull, and learns at once of unchanging arms."""
        return (
            self.environment.population is None and self.agent is self.inner and not self.is_timed
        )

    def _check_visitors(self, name: str, population: Population) -> None:
        match_arms(population.labels, self.arms, "the environment", "the agents")
        example = population.example(int(self.recorded[-1]) * self.batch)
        try:
            self.inner.inputs.encode(example)
        except ValueError as error:
            raise ValueError(f"{name!r} cannot take the environment's visitors: {error}") from None

    def _learner(self) -> Learner | None:
        """The agent as a kernel plays it, or None if it must be played call by call."""
        agent, inner, clients = self.agent, self.inner, self.environment.clients
        _, data, rule, _, floor, sign = inner.current_parts()
        built_in = all(type(x).__module__.startswith("pmbandit.") for x in (agent, inner))
        if not built_in or isinstance(floor.given, dict) or (compiled := rule.compiled()) is None:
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
        settings = floor.given, data.discount, data.step_size, sign * self.own_thresholds, start
        return Learner(compiled.kernel, np.array(values), *settings, data.table.copy(), kept)

    def __reduce__(self) -> tuple[Callable[[bytes], "Player"], tuple[bytes]]:
        """Models and lambdas need cloudpickle, and a worker should read a model only once."""
        if "_packed" not in vars(self):
            self._packed: bytes = cloudpickle.dumps(vars(self))
        return _unpack, (self._packed,)

    @one_blas_thread()
    def play(self, runs: Runs) -> Outcome:
        """Play the runs, and give their arms in the order of ``arms``."""
        started, shape = time.perf_counter(), (len(runs.keys), len(self.order))
        regret = np.empty((shape[0], len(self.recorded)))
        out = Outcome(regret, np.zeros(shape, np.int64), np.zeros(shape), [], [])
        if isinstance(runs.truth, Truth):
            self._play_means(runs.truth, runs.keys, out)
        else:
            self._play_visitors(runs.truth, runs.keys, out)
        back = np.argsort(self.order)
        pulls, means = out.pulls[:, back], out.means[:, back]
        safety = [replace(x, admissible=x.admissible[back]) for x in out.safety]
        return Outcome(regret, pulls, means, out.endings, safety, time.perf_counter() - started)

    def _play_means(self, truth: Truth, keys: Stream, out: Outcome) -> None:
        environment, order, horizon = self.environment, self.order, int(self.recorded[-1])
        means, sigmas, values = (np.ascontiguousarray(x[:, order]) for x in truth)
        streams = np.ascontiguousarray(keys[:, [0, *(order + _DECISIONS + 1)]])
        decisions = keys[:, _DECISIONS : _DECISIONS + 1].copy()
        out.means[:] = values
        for i, (regret, pulls) in enumerate(zip(out.regret, out.pulls, strict=True)):
            if i == 0 or callable(environment.clients):
                drawn = environment.draw_clients(self.arms, horizon, int(keys[i, _CLIENTS]))
                clients = np.ascontiguousarray(drawn[:, order])
            rewards = environment.family.code, environment.cap, means[i], sigmas[i]
            regrets = costs(values[i], self.thresholds, self.inner.goal)
            world = World(*rewards, *regrets, clients, streams[i])
            if self.is_timed:
                self._play_timed(world, truth.means[i], keys[i], out, i)
            elif self.trial is not None:
                run = world, decisions[i], self.batch, self.recorded, regret, pulls
                out.endings.append(self.trial.play(*run))
            elif self.learner is None:
                agent = self._reseeded(keys[i])
                rounds = plain_rounds(agent, world, horizon, self.batch)
                self._teach(agent, rounds, out, i, Safety(np.ones(len(order), bool)))
            else:
                learner = self._with_own_data(self.learner, clients)
                episodes.run(learner, world, decisions[i], self.batch, self.recorded, regret, pulls)

    def _play_timed(
        self, world: World, means: Floats, keys: Stream, out: Outcome, run: int
    ) -> None:
        environment, agent = self.environment, self._reseeded(keys)
        for_drift, for_delay = np.random.default_rng(int(keys[_CLIENTS])).spawn(2)
        means = environment.drifted(means, self.arms, int(self.recorded[-1]), for_drift)
        world = world._replace(means=np.ascontiguousarray(means[:, self.order]))
        if environment.drift is not None:
            out.means[run] = world.means.mean(axis=0)
        monitor = None if self.stop is None else Monitor(self.stop, unwrapped(agent))
        timed = TimedRun(agent, world, environment.delay, for_delay)
        regret, left = timed.play(self.batch, self.thresholds, out.pulls[run], monitor)
        out.regret[run] = regret[self.recorded - 1]
        self._end(out, monitor, Safety(np.ones(len(self.order), bool)), left)

    def _play_visitors(self, points: Floats, keys: Stream, out: Outcome) -> None:
        for i, point in enumerate(points):
            agent, safety = self._reseeded(keys[i]), Safety(np.ones(len(self.order), bool))
            parts = self._visits(point, keys[i], out.means[i], safety)
            rounds = visitor_rounds(agent, parts, self.batch, self.thresholds, safety)
            self._teach(agent, rounds, out, i, safety)
            deque(parts, 0)  # The truth is the mean over all visitors, wherever a run stops.

    def _teach(
        self,
        agent: Agent | Profitable,
        rounds: Iterator[Round],
        out: Outcome,
        run: int,
        safety: Safety,
    ) -> None:
        monitor = None if self.stop is None else Monitor(self.stop, unwrapped(agent))
        is_over = None if monitor is None else monitor.is_over
        left = teach(agent, rounds, self.recorded, out.regret[run], out.pulls[run], is_over)
        self._end(out, monitor, safety, left)

    def _end(self, out: Outcome, monitor: Monitor | None, safety: Safety, left: int) -> None:
        """Note how a run ended, which may have ``left`` rounds for want of an admissible arm."""
        if monitor is not None:
            out.endings.append(monitor.ending()._replace(rule=NO_ARM) if left else monitor.ending())
        if self.is_limited:
            safety.unserved += left * self.batch
            out.safety.append(safety)

    def _visits(
        self, point: Floats, keys: Stream, average: Floats, safety: Safety
    ) -> Iterator[Visits]:
        """A run's visitors, the same for all agents. Their means are added up in ``average``."""
        population, n = cast(Population, self.environment.population), int(self.recorded[-1])
        order = population.labels.get_indexer(self.inner.arms)
        n, step = n * self.batch, max(1, _CELLS // (len(order) * self.batch)) * self.batch
        rng = np.random.default_rng(int(keys[_CLIENTS]))
        for table, means, rewards, admissible in population.visits(point, n, step, rng):
            average += means.sum(axis=0)[order] / n
            if admissible is not None:
                admissible = admissible[:, order]
                safety.admissible &= admissible.all(axis=0)
            yield Visits(table, means[:, order], self._own_rewards(rewards, order), admissible)

    def _own_rewards(
        self, rewards: Floats | dict[str, Floats], order: Ints
    ) -> Floats | dict[str, Floats]:
        """Those of the agent's outcomes, with the arms in its order."""
        cap, names = self.environment.cap, self.inner.outcomes
        if not isinstance(rewards, dict):
            return rewards[:, order].clip(max=cap)
        if len(names) == len(rewards) == 1:
            rewards = dict(zip(names, rewards.values(), strict=True))
        if lacking := [name for name in names if name not in rewards]:
            raise ValueError(
                f"{self.name!r} has the outcome {lacking[0]!r}, but the environment has "
                f"{list(rewards)}: add it with Environment.from_model(..., observe=lambda y: "
                f"y.assign({lacking[0]}=y[{next(iter(rewards))!r}]))"
            )
        return {name: rewards[name][:, order].clip(max=cap) for name in names}

    def _reseeded(self, keys: Stream) -> Agent | Profitable:
        """A copy that decides from the run's own stream, as the compiled loop would."""
        agent = self.agent.copy(int(keys[_AGENT]))
        unwrapped(agent).current_parts().random.stream = keys[_DECISIONS : _DECISIONS + 1].copy()
        return agent

    def _with_own_data(self, learner: Learner, clients: Ints) -> Learner:
        """A copy whose data a run may use up."""
        kept = learner.kept
        if kept.last.size:
            most = clients.sum(axis=1) if len(self.thresholds) else self.batch * clients.max(axis=1)
            kept = tally.with_room(
                copy.deepcopy(kept), math.ceil(most.mean() * self.recorded[-1]) + 1
            )
        return learner._replace(table=learner.table.copy(), kept=kept)


@lru_cache(maxsize=16)
def _unpack(packed: bytes) -> Player:
    player = Player.__new__(Player)
    vars(player).update(cloudpickle.loads(packed), _packed=packed)
    return player
