"""Simulated rewards and regret, and whole runs of a compiled rule."""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import conjugate, decisions, random, tally
from pmbandit.numerics.indices import CompiledRule
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.random import Stream


class World(NamedTuple):
    """The truth of one run, by arm."""

    family: int
    cap: float
    means: Floats
    sigmas: Floats
    cost_played: Floats
    """The regret per client of an arm that is played."""
    cost_left_out: Floats
    """The regret per client of an arm that is left out; empty if one arm is played at a time."""
    clients: Ints
    """A row per round, or one row for all."""
    streams: Stream
    """A scratch entry, then a stream per arm, so that its k-th reward is the same for all rules."""


class Learner(NamedTuple):
    """An agent as a kernel plays it. Its ``table`` and ``kept`` are used up."""

    rule: CompiledRule
    scheduled: Floats
    """The schedule's value in each round, or one value for all."""
    floor: float
    discount: float
    step_size: float
    thresholds: Floats
    """Empty, unless the agent plays every arm whose index reaches its threshold."""
    clock: float
    table: Floats
    kept: tally.Kept


@inline
def _reward(family: int, mean: float, sigma: float, stream: Stream) -> float:
    if family == tally.BERNOULLI:
        return 1.0 if random.uniform(stream) < mean else 0.0
    if family == tally.POISSON:
        return random.poisson(stream, mean)
    if family == tally.EXPONENTIAL:
        return mean * random.exponential(stream)
    return mean + sigma * random.normal(stream)


@inline
def serve(
    world: World, round_: int, played: Ints, n_played: int, arms: Ints, rewards: Floats
) -> tuple[int, float]:
    """Serve the clients of the played arms. Returns the number of rewards written, and the regret.

    Where leaving an arm out has a cost, ``played`` is in rising order.
    """
    clients, streams = world.clients, world.streams
    row, count, regret = round_ if len(clients) > 1 else 0, 0, 0.0
    for k in range(n_played):
        arm = played[k]
        streams[0] = streams[arm + 1]
        for _ in range(clients[row, arm]):
            reward = _reward(world.family, world.means[arm], world.sigmas[arm], streams)
            arms[count], rewards[count] = arm, min(reward, world.cap)
            count += 1
        streams[arm + 1] = streams[0]
        regret += world.cost_played[arm] * clients[row, arm]
    k = 0
    for arm in range(world.cost_left_out.size):
        if k < n_played and played[k] == arm:
            k += 1
        else:
            regret += world.cost_left_out[arm] * clients[row, arm]
    return count, regret


@kernel
def run(
    learner: Learner,
    world: World,
    stream: Stream,
    batch: int,
    recorded: Ints,
    regret: Floats,
    pulls: Ints,
) -> None:
    """One run of a compiled rule, as a live agent would play it."""
    rule, table, kept, thresholds = learner.rule, learner.table, learner.kept, learner.thresholds
    size, floor, discount = table.shape[1], learner.floor, learner.discount
    most = size if thresholds.size else batch
    played, room = np.empty(most, np.int64), most * world.clients.max()
    arms, rewards = np.empty(room, np.int64), np.empty(room)
    everything, chosen = np.ones(size, np.bool_), np.empty(size, np.bool_)
    work, total, round_ = np.full(size, math.nan), 0.0, 0
    for slot in range(recorded.size):
        while round_ < recorded[slot]:
            value, n_played = learner.scheduled[min(round_, learner.scheduled.size - 1)], most
            if thresholds.size:
                t, n_played = learner.clock + round_, 0
                decisions.fill_profitable(
                    rule, value, t, table, kept, everything, thresholds, stream, work, chosen
                )
                decisions.widen_to_floor(chosen, everything, floor, stream)
                for arm in range(size):
                    played[n_played] = arm
                    n_played += chosen[arm]
                    if chosen[arm] or discount < 1 or conjugate.is_tied(table, arm):
                        work[arm] = math.nan
            else:
                decisions.fill_choices(rule, value, table, kept, everything, stream, work, played)
                decisions.apply_floor(played, everything, floor, stream)
            count, lost = serve(world, round_, played, n_played, arms, rewards)
            if discount < 1:
                tally.fade(table, kept, discount)
            for i in range(count):
                tally.pool(table, arms[i], 1.0, rewards[i], 0.0, learner.step_size)
                tally.keep(kept, arms[i], rewards[i], 1.0)
                pulls[arms[i]] += 1
            total, round_ = total + lost, round_ + 1
        regret[slot] = total
