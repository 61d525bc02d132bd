"""The index of each compiled policy, and the test of whether it reaches a level.

A rule is the tuple (kind, family, c, scale, plus, prior). ``scale`` is the rewards' sigma or
bound, and ``prior`` is a conjugate prior. ``THOMPSON`` keeps its number of shared draws in ``c``.
``knob`` is the present value of the rule's schedule: ε, the temperature, or δ (0 for 1/t).
"""

import math

from pmbandit.numerics import conjugate
from pmbandit.numerics.divergence import (
    divergence,
    empirical_divergence,
    empirical_upper_mean,
    upper_mean,
)
from pmbandit.numerics.jit import Floats, Mask, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.tally import COUNT, SQUARES, TOTAL

EPSILON, SOFTMAX, UCB, UCB_TUNED, UCB_V, KL_UCB, EMPIRICAL_KL, BAYES_UCB, THOMPSON = range(9)

type Rule = tuple[int, int, float, float, bool, Floats]


@inline
def exploration(t: float, c: float) -> float:
    """f(t) = log t + c·log log t, each term counting once it is positive."""
    log_t = math.log(t) if t > 1 else 0.0
    return log_t + c * math.log(log_t) if c > 0 and log_t > 1 else log_t


@inline
def allowance(rule: Rule, knob: float, t: float) -> float:
    """How much doubt a rule grants every arm at time t, in nats."""
    kind, c = rule[0], rule[2]
    if kind == UCB and knob > 0:
        return -math.log(knob)
    return max(exploration(t, c), math.log(2.0)) if kind == BAYES_UCB else exploration(t, c)


@inline
def _for_arm(rule: Rule, doubt: float, t: float, n: float) -> float:
    """kl-UCB+ puts log(t/n) for log t."""
    if rule[4]:
        return doubt - exploration(t, 0.0) + exploration(t / n, 0.0)
    return doubt


@inline
def _bound(kind: int, scale: float, doubt: float, n: float, total: float, squares: float) -> float:
    if n == 0:
        return math.inf
    share = 1.0 / n
    mean, radius, variance = total * share, doubt * share, squares * share
    if kind == UCB:
        return mean + scale * math.sqrt(2.0 * radius)
    if kind == UCB_TUNED:
        return mean + math.sqrt(radius * min(0.25, variance + math.sqrt(2.0 * radius)))
    return mean + math.sqrt(2.0 * variance * radius) + 3.0 * scale * radius


@kernel
def _solve(rule: Rule, doubt: float, t: float, table: Floats, log: Floats, arm: int) -> float:
    """The indices that need a root or a quantile."""
    kind, family, _, scale, _, prior = rule
    if kind == BAYES_UCB:
        post = conjugate.posterior(family, prior, table, arm)
        if not conjugate.is_proper(post):
            return math.inf
        return conjugate.quantile(family, post, math.exp(-doubt), True)
    n = table[COUNT, arm]
    if n == 0:
        return math.inf
    mean, radius = float(table[TOTAL, arm] / n), _for_arm(rule, doubt, t, n) / n
    if kind == KL_UCB or radius == 0:
        return scale * upper_mean(family, mean / scale, radius)
    return empirical_upper_mean(table, log, arm, scale, radius)


@inline
def _distance(rule: Rule, table: Floats, log: Floats, arm: int, level: float) -> float:
    """The doubt at which an arm's index would reach ``level``. It needs no root."""
    kind, family, _, scale, _, prior = rule
    if kind == BAYES_UCB:
        post = conjugate.posterior(family, prior, table, arm)
        if not conjugate.is_proper(post):
            return 0.0
        mean, sd = conjugate.moments(family, post)
        if mean - sd >= level:  # then so is the median
            return 0.0
        return -math.log(conjugate.tail(family, post, level, True))
    n = float(table[COUNT, arm])
    if n == 0 or table[TOTAL, arm] >= level * n:
        return 0.0
    if kind == KL_UCB:
        return n * divergence(family, table[TOTAL, arm] / n / scale, level / scale)
    return n * empirical_divergence(table, log, arm, scale, level)


@inline
def _distance_at_most(bound: float, n: float, total: float, squares: float, level: float) -> float:
    """A bound on the empirical ``_distance`` from two moments, which saves a pass over the log."""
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
    rule: Rule,
    doubt: float,
    t: float,
    table: Floats,
    log: Floats,
    arm: int,
    level: float,
    distances: Floats,
) -> bool:
    """Whether a solved index is at least ``level``. ``distances`` caches; NaN is unknown."""
    n = table[COUNT, arm]
    granted = _for_arm(rule, doubt, t, n) * (1.0 + 1e-9) + 1e-12
    if math.isnan(distances[arm]):
        if rule[0] == EMPIRICAL_KL and (
            _distance_at_most(rule[3], n, table[TOTAL, arm], table[SQUARES, arm], level) <= granted
        ):
            return True
        distances[arm] = _distance(rule, table, log, arm, level)
    return bool(distances[arm] <= granted)


@inline
def draw_means(rule: Rule, table: Floats, mask: Mask, stream: Stream, out: Floats) -> None:
    """Thompson's indices: a posterior draw of each arm in ``mask``."""
    family, prior = rule[1], rule[5]
    for arm in range(out.size):
        post = conjugate.posterior(family, prior, table, arm)
        if not mask[arm]:
            out[arm] = -math.inf
        elif conjugate.is_proper(post):
            out[arm] = conjugate.draw(family, post, stream)[0]
        else:
            out[arm] = math.inf


@inline
def fill_indices(
    rule: Rule,
    knob: float,
    t: float,
    table: Floats,
    log: Floats,
    mask: Mask,
    stream: Stream,
    out: Floats,
    leaders_only: bool,
) -> None:
    """Each arm's index, −∞ outside ``mask``.

    With ``leaders_only``, an arm that cannot have the largest index may get −∞ too.
    """
    kind, scale = rule[0], rule[3]
    if kind == THOMPSON:
        draw_means(rule, table, mask, stream, out)
        return
    doubt = allowance(rule, knob, t)
    if kind <= UCB_V:
        for a in range(out.size):
            index = _bound(kind, scale, doubt, table[COUNT, a], table[TOTAL, a], table[SQUARES, a])
            out[a] = index if mask[a] else -math.inf
        return
    _fill_solved(rule, doubt, t, table, log, mask, out, leaders_only)


@kernel
def _fill_solved(
    rule: Rule,
    doubt: float,
    t: float,
    table: Floats,
    log: Floats,
    mask: Mask,
    out: Floats,
    leaders_only: bool,
) -> None:
    first = -1  # the most played arm is the likeliest leader
    for a in range(out.size):
        out[a] = math.nan if mask[a] else -math.inf
        if mask[a] and (first < 0 or table[COUNT, a] > table[COUNT, first]):
            first = a
    best = out[first] = _solve(rule, doubt, t, table, log, first)
    leader = first
    for a in range(out.size):
        if not mask[a] or a == first:
            continue
        if _are_alike(rule, table, a, leader):
            out[a] = best
        elif not leaders_only or reaches(rule, doubt, t, table, log, a, min(best, 1e300), out):
            out[a] = _solve(rule, doubt, t, table, log, a)
            if out[a] > best:
                best, leader = out[a], a
        else:
            out[a] = -math.inf


@inline
def _are_alike(rule: Rule, table: Floats, a: int, b: int) -> bool:
    if rule[0] == BAYES_UCB:
        family, prior = rule[1], rule[5]
        post = conjugate.posterior(family, prior, table, a)
        return post == conjugate.posterior(family, prior, table, b)
    same = table[COUNT, a] == table[COUNT, b] and table[TOTAL, a] == table[TOTAL, b]
    return rule[0] == KL_UCB and bool(same)
