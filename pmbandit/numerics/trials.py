"""A whole run of Beta arms under stopping rules, as a live agent would play it."""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import allocation, beta_race, conjugate, decisions, looks, random, tally
from pmbandit.numerics.episodes import World, serve
from pmbandit.numerics.indices import THOMPSON, CompiledRule
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.looks import Criterion
from pmbandit.numerics.random import Stream

BY_RULE, TOP_TWO, EVEN = range(3)
type Best = tuple[Floats, float]


class Policy(NamedTuple):
    """How the pulls are allotted."""

    kind: int
    rule: CompiledRule
    """It has the prior and the sign, and under ``BY_RULE`` it decides."""
    beta: float
    floor: float
    floors: Floats
    """Each arm's floor, and then what they leave to the policy."""
    has_floors_by_label: bool
    discount: float
    by_totals: bool
    """Whether a round's pulls and successes are drawn as totals, not one by one."""


class Rules(NamedTuple):
    """The stopping rules, with an entry for each. One with a NaN threshold is only recorded."""

    kind: Ints
    control: Ints
    lift: Floats
    quantile: Floats
    direction: Ints
    threshold: Floats
    after: Ints
    every: Ints


@inline
def _fill_shapes(prior: Floats, table: Floats, shapes: Floats) -> None:
    for a in range(shapes.shape[1]):
        shapes[0, a], shapes[1, a], _ = conjugate.posterior(tally.BERNOULLI, prior, table, a, 0.0)


@kernel
def _top_two(policy: Policy, shapes: Floats, everything: Mask, best: Floats) -> Floats:
    if best.size == 1:
        return best
    sign, runner_up = policy.rule.sign, best[:0]
    if best.max() > 1 - 1e-3:  # The challenger is chosen by the ratios of tiny chances.
        best = beta_race.prob_best(shapes, everything, sign, beta_race.FINE)[0]
        others = everything.copy()
        others[best.argmax()] = False
        if best[others].sum() <= allocation.UNSEEN:
            runner_up = beta_race.prob_best(shapes, others, sign, beta_race.COARSE)[0]
    return allocation.top_two(best, runner_up, policy.beta)


@kernel
def _serve_totals(world: World, round_: int, counts: Ints, table: Floats, pulls: Ints) -> float:
    clients, regret = world.clients[round_ if len(world.clients) > 1 else 0], 0.0
    for arm in range(counts.size):
        if (n := counts[arm] * clients[arm]) > 0:
            total = float(allocation.binomial(world.streams[arm + 1 :], n, world.means[arm]))
            tally.pool(table, arm, float(n), total, total * (1 - total / n), 0.0)
            pulls[arm], regret = pulls[arm] + n, regret + n * world.cost_played[arm]
    return regret


@kernel
def _apply_floors(policy: Policy, stream: Stream, played: Ints) -> None:
    forced = np.empty_like(played)
    random.fill_categorical(stream, policy.floors, forced)
    for i in range(played.size):
        if forced[i] < policy.floors.size - 1:
            played[i] = forced[i]


@kernel
def note_record(records: Floats, count: int, strength: float, arm: int) -> int:
    """Keep a figure that is stronger than all before it, with its arm. Returns the new count.

    Of a streak of records for one arm, only the last is needed to tell what a threshold chooses.
    """
    if not strength > (records[count - 1, 0] if count else -math.inf):
        return count
    count += count == 0 or records[count - 1, 1] != arm
    records[count - 1, 0], records[count - 1, 1] = strength, arm
    return count


@kernel
def run(  # noqa: PLR0912
    policy: Policy,
    rules: Rules,
    table: Floats,
    world: World,
    stream: Stream,
    batch: int,
    recorded: Ints,
    regret: Floats,
    pulls: Ints,
    records: Floats,
) -> tuple[int, int, int]:
    """Play until a rule fires. Returns that rule or −1, the chosen arm or −1, and the records.

    ``table`` is used up. ``records`` has room for a row per round.
    """
    rule, size, by_totals = policy.rule, table.shape[1], policy.by_totals
    played = np.empty(0 if by_totals else batch, np.int64)
    arms = np.empty(played.size * world.clients.max(), np.int64)
    rewards, work, shapes = np.empty(arms.size), np.empty(size), np.empty((2, size))
    kept = tally.Kept(arms[:0], work[:0], work[:0], arms[:0], arms[:0], np.zeros(1, np.int64))
    everything, best, knows_best = np.ones(size, np.bool_), (work, 0.0), False
    matches = policy.kind == BY_RULE and rule.kind == THOMPSON and by_totals
    total, slot, count, seen = 0.0, 0, 0, table[tally.SEEN].sum()
    for round_ in range(recorded[-1]):
        if (matches or policy.kind == TOP_TWO) and not knows_best:
            _fill_shapes(rule.prior, table, shapes)
            best = beta_race.prob_best(shapes, everything, rule.sign, beta_race.COARSE)
        chances = _top_two(policy, shapes, everything, best[0]) if policy.kind == TOP_TWO else best[0]
        if by_totals and policy.kind == EVEN:
            counts = allocation.even_counts(stream, everything, batch)
        elif by_totals:
            if policy.kind == BY_RULE and not matches:
                decisions.fill_chances(rule, 0.0, table, kept, everything, stream, work)
                chances = work
            for a in range(size):
                work[a] = policy.floors[a] + policy.floors[size] * chances[a]
            counts = allocation.multinomial(stream, batch, work)
        else:
            counts = played
            if policy.kind == EVEN:
                allocation.deal(stream, everything, played)
            elif policy.kind == TOP_TWO:
                random.fill_categorical(stream, chances, played)
            else:
                decisions.fill_choices(rule, 0.0, table, kept, everything, stream, work, played)
            if policy.has_floors_by_label:
                _apply_floors(policy, stream, played)
            decisions.apply_floor(played, everything, policy.floor, stream)
        if policy.discount < 1:
            tally.fade(table, kept, policy.discount)
        if by_totals:
            total += _serve_totals(world, round_, counts, table, pulls)
        else:
            served, lost = serve(world, round_, played, batch, arms, rewards)
            total += lost
            for i in range(served):
                tally.pool(table, arms[i], 1.0, rewards[i], 0.0, 0.0)
                pulls[arms[i]] += 1
        before, seen, knows_best = seen, table[tally.SEEN].sum(), False
        for i in range(rules.kind.size):
            if not looks.is_due(rules.after[i], rules.every[i], before, seen):
                continue
            if not knows_best:
                _fill_shapes(rule.prior, table, shapes)
                best = beta_race.prob_best(shapes, everything, rule.sign, beta_race.COARSE)
                knows_best = True
            criterion = Criterion(rules.kind[i], rules.control[i], rules.lift[i], rules.quantile[i])
            most = threshold = rules.threshold[i]
            if math.isnan(threshold):
                most = -records[count - 1, 0] if count else math.inf
            value, arm = beta_race.figure(criterion, shapes, everything, rule.sign, best, most)
            leader, direction = best[0].argmax(), rules.direction[i]
            if not looks.rests_on_data(criterion, table[tally.COUNT], everything, leader, arm):
                continue
            if math.isnan(threshold):
                count = note_record(records, count, direction * value, arm)
            elif direction * value > direction * threshold:
                regret[slot:] = total
                return i, arm, count
        if round_ + 1 == recorded[slot]:
            regret[slot], slot = total, slot + 1
    return -1, -1, count
