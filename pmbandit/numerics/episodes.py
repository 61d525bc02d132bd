"""Simulated rewards and regret, and whole runs of a compiled rule.

A world is (family, cap, means, sigmas, values, thresholds, clients). Rewards come from the first
four, and regret from the next two; without thresholds, it is against the best arm. ``clients``
has a row per round, or one row for all.
"""

import math

import numpy as np

from pmbandit.numerics import decisions, random, tally
from pmbandit.numerics.indices import Rule
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.random import Stream

type World = tuple[int, float, Floats, Floats, Floats, Floats, Ints]


@inline
def _reward(family: int, mean: float, sigma: float, stream: Stream) -> float:
    if family == tally.BERNOULLI:
        return 1.0 if random.uniform(stream) < mean else 0.0
    if family == tally.POISSON:
        return random.poisson(stream, mean)
    if family == tally.EXPONENTIAL:
        return mean * random.exponential(stream)
    return mean + sigma * random.normal(stream)


@kernel
def costs(world: World) -> tuple[Floats, Floats]:
    """Each arm's regret per client when it is played, and when it is left out."""
    values, thresholds = world[4], world[5]
    if thresholds.size == 0:
        return values.max() - values, np.zeros(values.size)
    return np.maximum(thresholds - values, 0.0), np.maximum(values - thresholds, 0.0)


@inline
def serve(
    world: World,
    prices: tuple[Floats, Floats],
    round_: int,
    played: Ints,
    n_played: int,
    streams: Stream,
    arms: Ints,
    rewards: Floats,
) -> tuple[int, float]:
    """Serve the clients of the played arms. Returns the number of rewards written, and the regret.

    Each arm has its own stream, so its k-th reward is the same under every policy. The first
    entry of ``streams`` is scratch. With thresholds, ``played`` is in rising order.
    """
    family, cap, means, sigmas, _, thresholds, clients = world
    row, count, regret = round_ if len(clients) > 1 else 0, 0, 0.0
    for k in range(n_played):
        arm = played[k]
        streams[0] = streams[arm + 1]
        for _ in range(clients[row, arm]):
            arms[count] = arm
            rewards[count] = min(_reward(family, means[arm], sigmas[arm], streams), cap)
            count += 1
        streams[arm + 1] = streams[0]
        regret += prices[0][arm] * clients[row, arm]
    k = 0
    for arm in range(thresholds.size):
        if k < n_played and played[k] == arm:
            k += 1
        else:
            regret += prices[1][arm] * clients[row, arm]
    return count, regret


@kernel
def run(
    rule: Rule,
    knobs: Floats,
    settings: tuple[float, float, float, float],
    thresholds: Floats,
    table: Floats,
    log: Floats,
    stream: Stream,
    world: World,
    streams: Stream,
    batch: int,
    recorded: Ints,
    regret: Floats,
    pulls: Ints,
) -> None:
    """One run of a compiled rule, as a live agent would play it. ``table`` and ``log`` are used up.

    ``settings`` are the floor, the discount, the step size and the clock. With ``thresholds`` of
    its own, the rule plays every profitable arm. ``knobs`` has an entry per round, or one for all.
    """
    floor, discount, step, clock = settings
    size, prices = table.shape[1], costs(world)
    most = size if thresholds.size else batch
    played, room = np.empty(most, np.int64), most * world[6].max()
    arms, rewards = np.empty(room, np.int64), np.empty(room)
    everything, chosen = np.ones(size, np.bool_), np.empty(size, np.bool_)
    work, total, round_ = np.full(size, math.nan), 0.0, 0
    for slot in range(recorded.size):
        while round_ < recorded[slot]:
            knob, n_played = knobs[round_ if knobs.size > 1 else 0], most
            if thresholds.size:
                t, n_played = clock + round_, 0
                decisions.fill_profitable(
                    rule, knob, t, table, log, everything, thresholds, stream, work, chosen
                )
                decisions.widen_to_floor(chosen, everything, floor, stream)
                for arm in range(size):
                    played[n_played] = arm
                    n_played += chosen[arm]
                    if chosen[arm] or discount < 1:
                        work[arm] = math.nan
            else:
                decisions.fill_choices(rule, knob, table, log, everything, stream, work, played)
                decisions.apply_floor(played, everything, floor, stream)
            count, lost = serve(world, prices, round_, played, n_played, streams, arms, rewards)
            if discount < 1:
                tally.fade(table, log, discount)
            for i in range(count):
                tally.record_one(table, log, arms[i], rewards[i], step)
                pulls[arms[i]] += 1
            total, round_ = total + lost, round_ + 1
        regret[slot] = total
