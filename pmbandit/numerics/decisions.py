"""Decisions of the compiled policies. Live agents and the simulation loop both call these."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pmbandit.numerics import random, vectors
from pmbandit.numerics.indices import (
    BAYES_UCB,
    EPSILON,
    KL_UCB,
    SOFTMAX,
    THOMPSON,
    Rule,
    allowance,
    draw_means,
    fill_indices,
    reaches,
)
from pmbandit.numerics.jit import Floats, Ints, Mask, direct, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.tally import COUNT, ESTIMATE, TOTAL


@inline
def share_lead(values: Floats, mask: Mask) -> None:
    """Turn values, in place, into equal chances for the largest in ``mask``.

    Values that differ only by the order in which their rewards were added count as equal.
    """
    best = -math.inf
    for a in range(values.size):
        if mask[a] and values[a] > best:
            best = values[a]
    if math.isfinite(best):
        best -= 1e-14 * abs(best)
    ties = 0
    for a in range(values.size):
        ties += mask[a] and values[a] >= best
    for a in range(values.size):
        values[a] = 1.0 / ties if mask[a] and values[a] >= best else 0.0


@inline
def fill_chances(
    rule: Rule, knob: float, table: Floats, log: Floats, mask: Mask, stream: Stream, out: Floats
) -> None:
    """Each arm's chance under any rule but Thompson's. A value rule's ``plus`` means by steps."""
    kind = rule[0]
    if kind > SOFTMAX:
        fill_indices(rule, knob, vectors.total(table[COUNT]), table, log, mask, stream, out, True)
        share_lead(out, mask)
        return
    best, available = -math.inf, 0
    for a in range(out.size):
        by_steps = rule[4] or table[COUNT, a] == 0
        out[a] = table[ESTIMATE, a] if by_steps else table[TOTAL, a] / table[COUNT, a]
        if mask[a]:
            best, available = max(best, out[a]), available + 1
    if kind == EPSILON:
        share_lead(out, mask)
        for a in range(out.size):
            out[a] = (1.0 - knob) * out[a] + knob / available if mask[a] else 0.0
        return
    for a in range(out.size):
        out[a] = math.exp((out[a] - best) / knob) if mask[a] else 0.0
    total = vectors.total(out)
    for a in range(out.size):
        out[a] /= total


@inline
def _argmax(values: Floats, stream: Stream) -> int:
    """The position of the largest value; a tie goes to any of its holders."""
    best, top, ties = 0, -math.inf, 0
    for a in range(values.size):
        if values[a] == top:
            ties += 1
            if random.below(stream, ties) == 0:
                best = a
        better = values[a] > top
        best, ties, top = a if better else best, 1 if better else ties, max(top, values[a])
    return best


@inline
def apply_floor(choices: Ints, mask: Mask, floor: float, stream: Stream) -> None:
    """Replace each choice, with chance K·floor, by any of the K arms in ``mask``."""
    if floor > 0:
        _spread(choices, mask, floor, stream)


@kernel
def _spread(choices: Ints, mask: Mask, floor: float, stream: Stream) -> None:
    available = np.flatnonzero(mask)
    for i in range(choices.size):
        if random.uniform(stream) < floor * available.size:
            choices[i] = available[random.below(stream, available.size)]


@kernel
def share_draws(n: int, draws: int, stream: Stream) -> Ints:
    """Which of ``draws`` shared draws each of n decisions rests on, numbered by first use."""
    used, out = 0, np.empty(n, np.int64)
    for i in range(n):
        out[i] = min(random.below(stream, draws), used)
        used = max(used, out[i] + 1)
    return out


@inline
def _fill_winners(
    rule: Rule, table: Floats, mask: Mask, stream: Stream, work: Floats, out: Ints
) -> None:
    for i in range(out.size):
        draw_means(rule, table, mask, stream, work)
        out[i] = _argmax(work, stream)


@kernel
def _fill_shared(
    rule: Rule, table: Floats, mask: Mask, stream: Stream, work: Floats, out: Ints
) -> None:
    slots = share_draws(out.size, int(rule[2]), stream)
    winners = np.empty(slots.max() + 1, np.int64)
    _fill_winners(rule, table, mask, stream, work, winners)
    for i in range(out.size):
        out[i] = winners[slots[i]]


@inline
def fill_choices(
    rule: Rule,
    knob: float,
    table: Floats,
    log: Floats,
    mask: Mask,
    stream: Stream,
    work: Floats,
    out: Ints,
) -> None:
    """Fill ``out`` with decisions. ``work`` has room for one number per arm."""
    if rule[0] != THOMPSON:
        fill_chances(rule, knob, table, log, mask, stream, work)
        random.fill_categorical(stream, work, out)
    elif rule[2] > 0 and out.size > 1:
        _fill_shared(rule, table, mask, stream, work, out)
    else:
        _fill_winners(rule, table, mask, stream, work, out)


@kernel
def choose(
    rule: Rule, knob: float, table: Floats, log: Floats, mask: Mask, stream: Stream, out: Ints
) -> None:
    """``fill_choices`` for a live agent."""
    fill_choices(rule, knob, table, log, mask, stream, np.empty(mask.size), out)


@kernel
def _choose_one(
    kind: int,
    family: int,
    c: float,
    scale: float,
    plus: bool,
    prior: Floats,
    knob: float,
    floor: float,
    table: Floats,
    stream: Stream,
) -> int:
    """One decision among all arms, for a rule without a log. Few arguments keep the call cheap."""
    mask, out = np.ones(table.shape[1], np.bool_), np.empty(1, np.int64)
    rule = kind, family, c, scale, plus, prior
    fill_choices(rule, knob, table, table[:0], mask, stream, np.empty(mask.size), out)
    apply_floor(out, mask, floor, stream)
    return int(out[0])


@cache
def direct_choose_one() -> Callable[..., int]:
    """``_choose_one`` for Python's loop over single decisions."""
    return direct(_choose_one, "(i8, i8, f8, f8, b1, f8[:, ::1], f8, f8, f8[:, ::1], u8[::1])")


@inline
def widen_to_floor(played: Mask, mask: Mask, floor: float, stream: Stream) -> None:
    """Also play each arm in ``mask`` with chance ``floor``."""
    if floor > 0:
        for a in range(mask.size):
            played[a] |= mask[a] and random.uniform(stream) < floor


@inline
def fill_profitable(
    rule: Rule,
    knob: float,
    t: float,
    table: Floats,
    log: Floats,
    mask: Mask,
    thresholds: Floats,
    stream: Stream,
    distances: Floats,
    out: Mask,
) -> None:
    """Mark the arms in ``mask`` that have no data or whose index reaches their threshold.

    ``distances`` is NaN for an arm whose data changed since the last call, and else left alone.
    """
    if rule[4]:  # kl-UCB+ sets an arm's observations against all observations, not rounds
        t = vectors.total(table[COUNT])
    solved = KL_UCB <= rule[0] <= BAYES_UCB
    if not solved:
        fill_indices(rule, knob, t, table, log, mask, stream, distances, False)
    doubt = allowance(rule, knob, t) if solved else 0.0
    for a in range(out.size):
        if not mask[a] or table[COUNT, a] == 0:
            out[a] = mask[a]
        elif solved:
            out[a] = reaches(rule, doubt, t, table, log, a, thresholds[a], distances)
        else:
            out[a] = distances[a] >= thresholds[a]
