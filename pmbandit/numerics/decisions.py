"""Decisions of the compiled policies. Live agents and the simulation loop both call these."""

import math
from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from pmbandit.numerics import random, vectors
from pmbandit.numerics.indices import (
    EPSILON,
    SOFTMAX,
    THOMPSON,
    CompiledRule,
    draw_means,
    fill_indices,
    moment_of,
    needs_solving,
    reaches,
)
from pmbandit.numerics.jit import Floats, Ints, Mask, direct, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.tally import COUNT, ESTIMATE, TOTAL, Kept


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
    rule: CompiledRule,
    scheduled: float,
    table: Floats,
    kept: Kept,
    mask: Mask,
    stream: Stream,
    out: Floats,
) -> None:
    """Each arm's chance under any rule but Thompson's."""
    if rule.kind not in (EPSILON, SOFTMAX):
        fill_indices(
            rule, scheduled, vectors.total(table[COUNT]), table, kept, mask, stream, out, True
        )
        share_lead(out, mask)
        return
    best, available = -math.inf, 0
    for a in range(out.size):
        by_steps = rule.by_steps or table[COUNT, a] == 0
        out[a] = rule.sign * (table[ESTIMATE, a] if by_steps else table[TOTAL, a] / table[COUNT, a])
        if mask[a]:
            best, available = max(best, out[a]), available + 1
    if rule.kind == EPSILON:
        share_lead(out, mask)
        for a in range(out.size):
            out[a] = (1.0 - scheduled) * out[a] + scheduled / available if mask[a] else 0.0
        return
    for a in range(out.size):
        out[a] = math.exp((out[a] - best) / scheduled) if mask[a] else 0.0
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
    rule: CompiledRule, table: Floats, mask: Mask, stream: Stream, work: Floats, out: Ints
) -> None:
    for i in range(out.size):
        draw_means(rule, table, mask, stream, work)
        out[i] = _argmax(work, stream)


@kernel
def _fill_shared(
    rule: CompiledRule, table: Floats, mask: Mask, stream: Stream, work: Floats, out: Ints
) -> None:
    slots = share_draws(out.size, rule.draws, stream)
    winners = np.empty(slots.max() + 1, np.int64)
    _fill_winners(rule, table, mask, stream, work, winners)
    for i in range(out.size):
        out[i] = winners[slots[i]]


@inline
def fill_choices(
    rule: CompiledRule,
    scheduled: float,
    table: Floats,
    kept: Kept,
    mask: Mask,
    stream: Stream,
    work: Floats,
    out: Ints,
) -> None:
    """Fill ``out`` with decisions. ``work`` has room for one number per arm."""
    if rule.kind != THOMPSON:
        fill_chances(rule, scheduled, table, kept, mask, stream, work)
        random.fill_categorical(stream, work, out)
    elif rule.draws > 0 and out.size > 1:
        _fill_shared(rule, table, mask, stream, work, out)
    else:
        _fill_winners(rule, table, mask, stream, work, out)


@kernel
def choose(
    rule: CompiledRule,
    scheduled: float,
    table: Floats,
    kept: Kept,
    mask: Mask,
    stream: Stream,
    out: Ints,
) -> None:
    """``fill_choices`` for a live agent."""
    fill_choices(rule, scheduled, table, kept, mask, stream, np.empty(mask.size), out)


@kernel
def _choose_one(
    rule: CompiledRule, scheduled: float, floor: float, table: Floats, stream: Stream
) -> int:
    mask, out = np.ones(table.shape[1], np.bool_), np.empty(1, np.int64)
    kept = Kept(out[:0], table[0, :0], table[0, :0], out[:0], out[:0], out[:0])
    fill_choices(rule, scheduled, table, kept, mask, stream, np.empty(mask.size), out)
    apply_floor(out, mask, floor, stream)
    return int(out[0])


@cache
def direct_choose_one() -> Callable[..., int]:
    """One decision among all arms, for a rule that needs no kept rewards, in a cheap call."""
    arguments = CompiledRule(THOMPSON), 0.0, 0.0, np.empty((0, 0)), np.empty(0, np.uint64)
    return direct(_choose_one, tuple(map(numba.typeof, arguments)))


@inline
def widen_to_floor(played: Mask, mask: Mask, floor: float, stream: Stream) -> None:
    """Also play each arm in ``mask`` with chance ``floor``."""
    if floor > 0:
        for a in range(mask.size):
            played[a] |= mask[a] and random.uniform(stream) < floor


@inline
def fill_profitable(
    rule: CompiledRule,
    scheduled: float,
    t: float,
    table: Floats,
    kept: Kept,
    mask: Mask,
    thresholds: Floats,
    stream: Stream,
    distances: Floats,
    out: Mask,
) -> None:
    """Mark the arms in ``mask`` that have no data or whose index reaches their threshold.

    ``distances`` is NaN for an arm whose data changed since the last call, and else left alone.
    """
    if rule.plus:  # kl-UCB+ sets an arm's observations against all observations, not rounds
        t = vectors.total(table[COUNT])
    solved = needs_solving(rule)
    if not solved:
        fill_indices(rule, scheduled, t, table, kept, mask, stream, distances, False)
    now = moment_of(rule, scheduled, t, table)
    for a in range(out.size):
        if not mask[a] or table[COUNT, a] == 0:
            out[a] = mask[a]
        elif solved:
            out[a] = reaches(rule, now, table, kept, a, thresholds[a], distances)
        else:
            out[a] = distances[a] >= thresholds[a]
