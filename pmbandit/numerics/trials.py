"""A whole run of Beta arms under stopping rules, as a live agent would play it."""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import (
    allocation,
    beta_race,
    conjugate,
    decisions,
    looks,
    random,
    tally,
    vectors,
)
from pmbandit.numerics.episodes import World, serve
from pmbandit.numerics.indices import CompiledRule
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.looks import Criterion
from pmbandit.numerics.random import Stream

BY_RULE, MATCHING, TOP_TWO, EVEN = range(4)
"""MATCHING gives each arm its chance of being best, as Thompson sampling does."""


class Policy(NamedTuple):
    """How the pulls are allotted."""

    kind: int
    prior: Floats
    sign: float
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
        posterior = conjugate.posterior(tally.BERNOULLI, prior, table, a, 0.0)
        shapes[0, a], shapes[1, a] = posterior[0], posterior[1]


@inline
def _log_beta(a: float, b: float) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@inline
def _distance(shapes: Floats, anchor: Floats) -> float:
    """The Bhattacharyya distance from an earlier posterior, rounded up.

    ``anchor`` has rows for that one's shapes, for the latest shapes asked about, and for each
    arm's distance between those two, so that only the arms with new data cost any time.
    """
    for arm in range(shapes.shape[1]):
        a, b, p, q = shapes[0, arm], shapes[1, arm], anchor[0, arm], anchor[1, arm]
        if a != anchor[2, arm] or b != anchor[3, arm]:
            gap = (_log_beta(a, b) + _log_beta(p, q)) / 2 - _log_beta((a + p) / 2, (b + q) / 2)
            anchor[2, arm], anchor[3, arm], anchor[4, arm] = a, b, gap + 1e-13 * (a + b + p + q)
    return vectors.total(anchor[4])


@inline
def _set_anchor(kind: int, strength: float, bar: float, shapes: Floats, anchor: Floats) -> float:
    """Note the posterior of a look. Returns the distance within which no look can pass ``bar``.

    Between two distributions at the Bhattacharyya distance d, arcsin √P of any event differs by
    at most arccos e⁻ᵈ. The margin covers the error of the integral.
    """
    if kind in (looks.EXPECTED_LOSS, looks.VALUE_REMAINING) or not strength < bar:
        return -math.inf
    for arm in range(shapes.shape[1]):
        for row in range(4):
            anchor[row, arm] = shapes[row % 2, arm]
        anchor[4, arm] = 0.0
    angle = abs(math.asin(math.sqrt(abs(strength))) - math.asin(math.sqrt(abs(bar)))) - 2e-3
    return -math.log(math.cos(angle)) if angle > 0 else -math.inf


@kernel
def _top_two(policy: Policy, shapes: Floats, everything: Mask, best: Floats) -> Floats:
    if best.size == 1:
        return best
    sign, runner_up = policy.sign, best[:0]
    if best[best.argmax()] > 1 - 1e-3:  # The challenger is chosen by the ratios of tiny chances.
        best = beta_race.prob_best(shapes, everything, sign, beta_race.FINE)[0]
        others = everything.copy()
        others[best.argmax()] = False
        rest = 0.0
        for a in range(best.size):
            rest += best[a] * others[a]
        if rest <= allocation.UNSEEN:
            runner_up = beta_race.prob_best(shapes, others, sign, beta_race.COARSE)[0]
    return allocation.top_two(best, runner_up, policy.beta)


@kernel
def _serve_totals(world: World, round_: int, counts: Ints, table: Floats, pulls: Ints) -> float:
    clients, regret = world.clients[round_ if len(world.clients) > 1 else 0], 0.0
    for arm in range(counts.size):
        n = counts[arm] * clients[arm]
        if n > 0:
            total = float(allocation.binomial(world.streams[arm + 1 :], n, world.means[arm]))
            tally.pool(table, arm, float(n), total, total * (1 - total / n), 0.0)
            pulls[arm], regret = pulls[arm] + n, regret + n * world.cost_played[arm]
    return regret


@kernel
def _counts(policy: Policy, chances: Floats, mask: Mask, stream: Stream, batch: int) -> Ints:
    """How many of a round's decisions each arm gets."""
    if policy.kind == EVEN:
        return allocation.even_counts(stream, mask, batch)
    floored = np.empty(mask.size)
    for a in range(mask.size):
        floored[a] = policy.floors[a] + policy.floors[-1] * chances[a]
    return allocation.multinomial(stream, batch, floored)


@kernel
def _finish_choices(policy: Policy, chances: Floats, mask: Mask, stream: Stream, out: Ints) -> None:
    """Make a round's decisions, unless a rule has, and apply the floors."""
    if policy.kind == EVEN:
        allocation.deal(stream, mask, out)
    elif policy.kind == TOP_TWO:
        random.fill_categorical(stream, chances, out)
    decisions.apply_floor(out, mask, policy.floor, stream)
    if policy.has_floors_by_label:
        forced = np.empty_like(out)
        random.fill_categorical(stream, policy.floors, forced)
        for i in range(out.size):
            out[i] = forced[i] if forced[i] < mask.size else out[i]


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
def _look(
    rules: Rules,
    i: int,
    shapes: Floats,
    pulls: Floats,
    sign: float,
    best: tuple[Floats, float],
    bar: float,
) -> tuple[float, int]:
    """A rule's figure times its direction, or NaN if it may not fire, and the arm."""
    criterion = Criterion(rules.kind[i], rules.control[i], rules.lift[i], rules.quantile[i])
    everything = np.ones(pulls.size, np.bool_)
    value, arm = beta_race.figure(criterion, shapes, everything, sign, best, -bar)
    if looks.rests_on_data(criterion, pulls, everything, int(best[0].argmax()), arm):
        return rules.direction[i] * value, arm
    return math.nan, arm


@kernel
def run(
    policy: Policy,
    rule: CompiledRule | None,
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

    ``rule`` decides under ``BY_RULE``. Otherwise it is None, which spares compiling every index.
    ``table`` is used up, and ``records`` has room for a row per round.
    """
    size, by_totals, sign = table.shape[1], policy.by_totals, policy.sign
    played = np.empty(0 if by_totals else batch, np.int64)
    arms = np.empty(played.size * world.clients.max(), np.int64)
    rewards, chances, shapes = np.empty(arms.size), np.empty(size), np.empty((2, size))
    kept = tally.Kept(arms[:0], rewards[:0], rewards[:0], arms[:0], arms[:0], np.zeros(1, np.int64))
    everything, best, knows_best = np.ones(size, np.bool_), (chances, 0.0), False
    # Numba would compile the callees of a literal 0 once more.
    total, slot, count, seen = 0.0, 0, int(np.int64(0)), vectors.total(table[tally.SEEN])
    anchors, radii = np.empty((rules.kind.size, 5, size)), np.full(rules.kind.size, -math.inf)
    _fill_shapes(policy.prior, table, shapes)
    for round_ in range(recorded[-1]):
        if policy.kind in (MATCHING, TOP_TWO):
            if not knows_best:
                best = beta_race.prob_best(shapes, everything, sign, beta_race.COARSE)
            chances = best[0]
            if policy.kind == TOP_TWO:
                chances = _top_two(policy, shapes, everything, chances)
        if rule is not None:
            if by_totals:
                decisions.fill_chances(rule, 0.0, table, kept, everything, stream, chances)
            else:
                decisions.fill_choices(rule, 0.0, table, kept, everything, stream, chances, played)
        if policy.discount < 1:
            tally.fade(table, kept, policy.discount)
        if by_totals:
            counts = _counts(policy, chances, everything, stream, batch)
            total += _serve_totals(world, round_, counts, table, pulls)
        else:
            _finish_choices(policy, chances, everything, stream, played)
            served, lost = serve(world, round_, played, batch, arms, rewards)
            total += lost
            for i in range(served):
                tally.pool(table, arms[i], 1.0, rewards[i], 0.0, 0.0)
                pulls[arms[i]] += 1
        before, seen, knows_best = seen, vectors.total(table[tally.SEEN]), False
        _fill_shapes(policy.prior, table, shapes)
        for i in range(rules.kind.size):
            if not looks.is_due(rules.after[i], rules.every[i], before, seen):
                continue
            if radii[i] > 0 and _distance(shapes, anchors[i]) < radii[i]:
                continue
            if not knows_best:
                best = beta_race.prob_best(shapes, everything, sign, beta_race.COARSE)
                knows_best = True
            bar = rules.direction[i] * rules.threshold[i]
            if math.isnan(bar):
                bar = records[count - 1, 0] if count else -math.inf
            strength, arm = _look(rules, i, shapes, table[tally.COUNT], sign, best, bar)
            if math.isnan(rules.threshold[i]):
                count = note_record(records, count, strength, arm)
            elif strength > bar:
                regret[slot:] = total
                return i, arm, count
            radii[i] = _set_anchor(rules.kind[i], strength, bar, shapes, anchors[i])
        if round_ + 1 == recorded[slot]:
            regret[slot], slot = total, slot + 1
    return -1, -1, count
