"""The index of each compiled rule, and the test of whether it reaches a level.

``scheduled`` is the present value of a rule's schedule: ε, the temperature, or δ (0 for 1/t).
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import conjugate
from pmbandit.numerics.divergence import (
    divergence,
    empirical_divergence,
    empirical_upper_mean,
    lower_mean,
    upper_mean,
)
from pmbandit.numerics.jit import Floats, Mask, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.tally import COUNT, OTHER, SQUARES, TOTAL, Kept

EPSILON, SOFTMAX, UCB, UCB_TUNED, UCB_V, KL_UCB, EMPIRICAL_KL, BAYES_UCB, THOMPSON = range(9)


class CompiledRule(NamedTuple):
    """The settings of a rule that kernels can follow. Each kind reads only its own fields."""

    kind: int
    family: int = OTHER
    scale: float = 1.0
    """The unit of the rewards, which is their sigma or their bound."""
    c: float = 0.0
    """The weight of log log t in the exploration."""
    plus: bool = False
    """Whether log(t/n) stands for log t, as in kl-UCB+."""
    by_steps: bool = False
    """Whether estimates move by a constant step, in place of being means."""
    draws: int = 0
    """The number of draws that the decisions of one call share, or 0 for a draw each."""
    prior: Floats = np.empty((0, 0))
    sign: float = 1.0
    """−1 if lower rewards are better. Indices and levels are those of the rewards times this."""


@inline
def needs_solving(rule: CompiledRule) -> bool:
    """Whether the rule's index is a root or a quantile, which ``reaches`` can do without."""
    return rule.kind in (KL_UCB, EMPIRICAL_KL, BAYES_UCB)


@inline
def exploration(t: float, c: float) -> float:
    """f(t) = log t + c·log log t, each term counting once it is positive."""
    log_t = math.log(t) if t > 1 else 0.0
    return log_t + c * math.log(log_t) if c > 0 and log_t > 1 else log_t


class Moment(NamedTuple):
    """What all arms' indices share at one time."""

    t: float
    budget: float
    """The exploration that the rule grants an arm, in nats."""
    common_scale: float


@inline
def moment_of(rule: CompiledRule, scheduled: float, t: float, table: Floats) -> Moment:
    """The moment at time t."""
    if rule.kind == BAYES_UCB:
        budget = max(exploration(t, rule.c), math.log(2.0))
        return Moment(t, budget, conjugate.common_scale(rule.family, table))
    has_delta = rule.kind == UCB and scheduled > 0
    return Moment(t, -math.log(scheduled) if has_delta else exploration(t, rule.c), 0.0)


@inline
def _for_arm(rule: CompiledRule, now: Moment, n: float) -> float:
    """kl-UCB+ puts log(t/n) for log t."""
    if rule.plus:
        return now.budget - exploration(now.t, 0.0) + exploration(now.t / n, 0.0)
    return now.budget


@inline
def _bound(kind: int, scale: float, budget: float, n: float, total: float, squares: float) -> float:
    if n == 0:
        return math.inf
    share = 1.0 / n
    mean, radius, variance = total * share, budget * share, squares * share
    if kind == UCB:
        return mean + scale * math.sqrt(2.0 * radius)
    if kind == UCB_TUNED:
        return mean + math.sqrt(radius * min(0.25, variance + math.sqrt(2.0 * radius)))
    return mean + math.sqrt(2.0 * variance * radius) + 3.0 * scale * radius


@inline
def _shift(rule: CompiledRule) -> float:
    """What takes bounded rewards, times the sign, back into [0, bound]."""
    return rule.scale if rule.sign < 0 else 0.0


@kernel
def _solve(rule: CompiledRule, now: Moment, table: Floats, kept: Kept, arm: int) -> float:
    """The indices that need a root or a quantile."""
    kind, family, scale, prior, sign = rule.kind, rule.family, rule.scale, rule.prior, rule.sign
    if kind == BAYES_UCB:
        post = conjugate.posterior(family, prior, table, arm, now.common_scale)
        if not conjugate.is_proper(post):
            return math.inf
        return sign * conjugate.quantile(family, post, math.exp(-now.budget), sign > 0)
    n = table[COUNT, arm]
    if n == 0:
        return math.inf
    mean, radius = float(table[TOTAL, arm] / n), _for_arm(rule, now, n) / n
    if kind == KL_UCB or radius == 0:
        if sign < 0:
            return -scale * lower_mean(family, mean / scale, radius)
        return scale * upper_mean(family, mean / scale, radius)
    return empirical_upper_mean(table, kept, arm, scale, sign, radius) - _shift(rule)


@inline
def _distance(
    rule: CompiledRule, now: Moment, table: Floats, kept: Kept, arm: int, level: float
) -> float:
    """The budget at which an arm's index would reach ``level``. It needs no root."""
    kind, family, scale, prior, sign = rule.kind, rule.family, rule.scale, rule.prior, rule.sign
    if kind == BAYES_UCB:
        post = conjugate.posterior(family, prior, table, arm, now.common_scale)
        if not conjugate.is_proper(post):
            return 0.0
        mean, sd = conjugate.moments(family, post)
        if sign * mean - sd >= level:  # then so is the median
            return 0.0
        return -math.log(conjugate.tail(family, post, sign * level, sign > 0))
    n = float(table[COUNT, arm])
    if n == 0 or sign * table[TOTAL, arm] >= level * n:
        return 0.0
    if kind == KL_UCB:
        return n * divergence(family, table[TOTAL, arm] / n / scale, sign * level / scale)
    return n * empirical_divergence(table, kept, arm, scale, sign, level + _shift(rule))


@inline
def _distance_at_most(bound: float, n: float, total: float, squares: float, level: float) -> float:
    """A bound on the empirical ``_distance`` from two moments, to save a pass over the rewards."""
    gap = level - total / n
    if not 0 < level < bound or gap <= 0:
        return math.inf
    # log(1 + λy) ≤ λy − λ²y²/2(1 + λ·level) for y = level − reward, maximised over λ.
    second, tilt = squares / n + gap * gap, 1.0 / (bound - level)
    if second > 2.0 * gap * level:
        tilt = min(tilt, (1.0 / math.sqrt(1.0 - 2.0 * gap * level / second) - 1.0) / level)
    return n * tilt * (gap - 0.5 * tilt * second / (1.0 + tilt * level))


@inline
def reaches(
    rule: CompiledRule,
    now: Moment,
    table: Floats,
    kept: Kept,
    arm: int,
    level: float,
    distances: Floats,
) -> bool:
    """Whether a solved index is at least ``level``. ``distances`` caches; NaN is unknown."""
    n = table[COUNT, arm]
    granted = _for_arm(rule, now, n) * (1.0 + 1e-9) + 1e-12
    if math.isnan(distances[arm]):
        if rule.kind == EMPIRICAL_KL:
            total, at = rule.sign * table[TOTAL, arm] + n * _shift(rule), level + _shift(rule)
            if _distance_at_most(rule.scale, n, total, table[SQUARES, arm], at) <= granted:
                return True
        distances[arm] = _distance(rule, now, table, kept, arm, level)
    return bool(distances[arm] <= granted)


@inline
def draw_means(rule: CompiledRule, table: Floats, mask: Mask, stream: Stream, out: Floats) -> None:
    """Thompson's indices: a posterior draw of each arm in ``mask``."""
    family, prior, scale = rule.family, rule.prior, conjugate.common_scale(rule.family, table)
    for arm in range(out.size):
        post = conjugate.posterior(family, prior, table, arm, scale)
        if not mask[arm]:
            out[arm] = -math.inf
        elif conjugate.is_proper(post):
            out[arm] = rule.sign * conjugate.draw(family, post, stream)[0]
        else:
            out[arm] = math.inf


@inline
def _fill_bounds(
    kind: int, scale: float, sign: float, budget: float, table: Floats, mask: Mask, out: Floats
) -> None:
    pulls, totals, squares = table[COUNT], table[TOTAL], table[SQUARES]
    for a in range(out.size):
        index = _bound(kind, scale, budget, pulls[a], sign * totals[a], squares[a])
        out[a] = index if mask[a] else -math.inf


@inline
def fill_indices(
    rule: CompiledRule,
    scheduled: float,
    t: float,
    table: Floats,
    kept: Kept,
    mask: Mask,
    stream: Stream,
    out: Floats,
    leaders_only: bool,
) -> None:
    """Each arm's index, −∞ outside ``mask``.

    With ``leaders_only``, an arm that cannot have the largest index may get −∞ too.
    """
    kind, scale = rule.kind, rule.scale
    if kind == THOMPSON:
        draw_means(rule, table, mask, stream, out)
        return
    now = moment_of(rule, scheduled, t, table)
    if not needs_solving(rule):
        if kind == UCB:  # With a constant kind, the loop runs on vector instructions.
            _fill_bounds(UCB, scale, rule.sign, now.budget, table, mask, out)
        else:
            _fill_bounds(kind, scale, rule.sign, now.budget, table, mask, out)
        return
    _fill_solved(rule, now, table, kept, mask, out, leaders_only)


@kernel
def _fill_solved(
    rule: CompiledRule,
    now: Moment,
    table: Floats,
    kept: Kept,
    mask: Mask,
    out: Floats,
    leaders_only: bool,
) -> None:
    first = -1  # the most played arm is the likeliest leader
    for a in range(out.size):
        out[a] = math.nan if mask[a] else -math.inf
        if mask[a] and (first < 0 or table[COUNT, a] > table[COUNT, first]):
            first = a
    best = out[first] = _solve(rule, now, table, kept, first)
    leader = first
    for a in range(out.size):
        if not mask[a] or a == first:
            continue
        if _are_alike(rule, now, table, a, leader):
            out[a] = best
        elif not leaders_only or reaches(rule, now, table, kept, a, min(best, 1e300), out):
            out[a] = _solve(rule, now, table, kept, a)
            if out[a] > best:
                best, leader = out[a], a
        else:
            out[a] = -math.inf


@inline
def _are_alike(rule: CompiledRule, now: Moment, table: Floats, a: int, b: int) -> bool:
    if rule.kind == BAYES_UCB:
        family, prior = rule.family, rule.prior
        post = conjugate.posterior(family, prior, table, a, now.common_scale)
        return post == conjugate.posterior(family, prior, table, b, now.common_scale)
    same = table[COUNT, a] == table[COUNT, b] and table[TOTAL, a] == table[TOTAL, b]
    return rule.kind == KL_UCB and bool(same)
