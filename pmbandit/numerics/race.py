"""Which of several independent arms has the largest mean, by integrating their posteriors.

With G the distribution function of the maximum, P(a best) = ∫ G d(log Fₐ). Cells are halved until
each spans a small step of G's normal score, so the nodes go where the posteriors are, and each
cell's mass is shared in proportion to the rise of log Fₐ. Arms with the same posterior count as
``copies`` of one. Posteriors are as in ``numerics.conjugate``.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import special
from pmbandit.numerics.conjugate import TINY_SHAPE, moments, quantile, tail
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.tally import BERNOULLI

_FAR, _NEVER = 1e-13, math.log(1e-300)
_STEP, _BEND = 0.25, 0.01  # of the normal score within a cell
_MOST_IN_TABLE = 2**24


class Field(NamedTuple):
    """The distinct posteriors of sign·μ, their numbers, and where each begins and ends."""

    family: int
    posts: Floats
    copies: Floats
    sign: float
    starts: Floats
    ends: Floats


def can_race(family: int, posts: Floats, mask: Mask) -> bool:
    """Whether nodes can be placed where these posteriors are."""
    return bool(posts[: 2 if family == BERNOULLI else 1, mask].min() >= TINY_SHAPE)


def distinct(columns: Floats) -> tuple[Floats, Ints]:
    """The distinct columns, and the position of each column among them."""
    order = np.lexsort(columns[::-1])
    in_order, is_new = columns[:, order], np.ones(len(order), bool)
    is_new[1:] = (in_order[:, 1:] != in_order[:, :-1]).any(axis=0)
    back = np.empty(len(order), np.int64)
    back[order] = is_new.cumsum() - 1
    return np.ascontiguousarray(in_order[:, is_new]), back


@kernel
def field_of(family: int, posts: Floats, back: Ints, sign: float) -> Field:
    """From the results of ``distinct``."""
    copies = np.bincount(back).astype(np.float64)
    starts, ends = np.empty(copies.size), np.empty(copies.size)
    for arm in range(copies.size):
        post = posts[0, arm], posts[1, arm], posts[2, arm]
        starts[arm] = min(max(sign * quantile(family, post, _FAR, sign < 0), -1e150), 1e149)
        ends[arm] = min(sign * quantile(family, post, _FAR, sign > 0), 1e150)
    return Field(family, posts, copies, sign, starts, ends)


@kernel
def _log_cdfs(field: Field, x: float) -> Floats:
    family, posts, _, sign, _, ends = field
    out = np.zeros(ends.size)
    for arm in range(ends.size):
        if x < ends[arm]:
            post = posts[0, arm], posts[1, arm], posts[2, arm]
            out[arm] = math.log(max(tail(family, post, sign * x, sign < 0), 1e-300))
    return out


@inline
def _log_of_all(log_cdfs: Floats, copies: Floats) -> float:
    level = 0.0
    for arm in range(copies.size):
        level += log_cdfs[arm] * copies[arm]
    return level


@inline
def _normal_score(log_level: float) -> float:
    return float(special.ndtri(min(max(math.exp(log_level), _FAR), 1.0 - _FAR), 0))


@kernel
def _cell(at_left: Floats, at_right: Floats, copies: Floats) -> Floats:
    rise = np.maximum(at_right - at_left, 0.0)
    whole_rise = _log_of_all(rise, copies)
    if whole_rise > 0:
        rise *= -math.exp(_log_of_all(at_right, copies)) * math.expm1(-whole_rise) / whole_rise
    return rise


@kernel
def _areas(field: Field, arm: int, left: float, right: float, at_nodes: list[Floats]) -> Floats:
    """∫ (1 − G) and ∫ (F − G) for one arm's F, given the log F at a cell's ends and its middle.

    Simpson's rule serves where G's normal score is nearly straight. It bends where a narrow
    posterior ends inside a broad one, and there the cell is halved.
    """
    out, waiting = np.zeros(2), [(left, right, at_nodes[0], at_nodes[1], at_nodes[2])]
    while waiting:
        left, right, at_left, at_middle, at_right = waiting.pop()
        nodes, middle = (at_left, at_middle, at_right), 0.5 * (left + right)
        logs = [_log_of_all(x, field.copies) for x in nodes]
        bend = _normal_score(logs[1]) - 0.5 * (_normal_score(logs[0]) + _normal_score(logs[2]))
        mass = math.exp(logs[2]) - math.exp(logs[0])
        if abs(bend) > _BEND and mass > 1e-9 and left < middle < right:
            first, second = 0.5 * (left + middle), 0.5 * (middle + right)
            waiting.append((left, middle, at_left, _log_cdfs(field, first), at_middle))
            waiting.append((middle, right, at_middle, _log_cdfs(field, second), at_right))
            continue
        for k in range(3):
            weight, own = (right - left) * (4.0 if k == 1 else 1.0) / 6.0, nodes[k][arm]
            out[0] -= weight * math.expm1(logs[k])
            out[1] -= weight * math.exp(own) * math.expm1(logs[k] - own)
    return out


@kernel
def _race(field: Field, with_losses: bool) -> Floats:
    """Rows of P(best) and of E[max μ − μ]. Comparing a cell with its halves removes most error."""
    copies, highest = field.copies, field.starts.argmax()
    start = left = field.starts[highest]
    at_left = _log_cdfs(field, left)
    left_score, areas = _normal_score(_log_of_all(at_left, copies)), np.zeros(2)
    # What lies below the first node is next to nothing, unless rounding piles mass on it.
    shares = np.full(copies.size, math.exp(_log_of_all(at_left, copies)) / copies.sum())
    waiting = [(field.ends.max(), np.zeros(copies.size))]
    while waiting:
        right, at_right = waiting[-1]
        right_score, middle = _normal_score(_log_of_all(at_right, copies)), 0.5 * (left + right)
        at_middle = _log_cdfs(field, middle)
        if right_score - left_score > _STEP and left < middle < right:
            waiting.append((middle, at_middle))
            continue
        halves = _cell(at_left, at_middle, copies) + _cell(at_middle, at_right, copies)
        shares += np.maximum(halves + (halves - _cell(at_left, at_right, copies)) / 3.0, 0.0)
        if with_losses:
            areas += _areas(field, highest, left, right, [at_left, at_middle, at_right])
        left, at_left, left_score = right, at_right, right_score
        waiting.pop()
    out = np.full((2, copies.size), math.nan)
    out[0] = shares / _log_of_all(shares, copies)
    if with_losses:
        for arm in range(copies.size):
            post = field.posts[0, arm], field.posts[1, arm], field.posts[2, arm]
            out[1, arm] = field.sign * moments(field.family, post)[0]
        # A clear leader's loss is tiny, and would be lost in a difference of two means.
        if out[0, highest] > 0.5:
            out[1] = np.maximum(out[1, highest] - out[1] + areas[1], 0.0)
        else:
            out[1] = np.maximum(start - out[1] + areas[0], 0.0)
    return out


def race(family: int, posts: Floats, mask: Mask, sign: float, with_losses: bool = False) -> Floats:
    """Rows of each arm's chance of the largest sign·μ in ``mask``, and of its expected shortfall.

    The second needs posteriors with a finite variance, and is NaN if it is not asked for.
    """
    kinds, back = distinct(posts[:, mask])
    out = np.repeat([[0.0], [np.nan]], mask.size, axis=1)
    out[:, mask] = _race(field_of(family, kinds, back, sign), with_losses)[:, back]
    return out


@kernel
def _scores_without(log_cdfs: Floats, copies: Floats, depth: int) -> Floats:
    """The normal score of G without the 0, 1, ... arms that lower it most."""
    rest = -log_cdfs * copies
    lowest, left = np.empty(depth), copies.copy()
    for k in range(depth):
        arm = -1
        for a in range(left.size):
            if left[a] > 0 and (arm < 0 or log_cdfs[a] < log_cdfs[arm]):
                arm = a
        lowest[k], left[arm] = log_cdfs[arm], left[arm] - 1
        rest[arm] = -log_cdfs[arm] * left[arm]
    level = -rest.sum()
    for k in range(depth - 1, -1, -1):
        level += lowest[k]
        lowest[k] = _normal_score(level)
    return lowest


@kernel
def table(field: Field, depth: int) -> Floats:
    """Each posterior's log F, by node, at nodes that also suit a race without ``depth`` − 1 arms.

    The first node is at −∞. The table is empty if it would be too large.
    """
    copies, left, count = field.copies, 0.0, 0.0
    for arm in np.argsort(-field.starts):
        if count < depth:
            left, count = field.starts[arm], count + copies[arm]
    nodes = [np.full(copies.size, _NEVER), _log_cdfs(field, left)]
    left_scores, at_end = _scores_without(nodes[1], copies, depth), np.zeros(copies.size)
    waiting = [(field.ends.max(), at_end, _scores_without(at_end, copies, depth))]
    while waiting:
        if len(nodes) * copies.size > _MOST_IN_TABLE:
            return np.empty((0, copies.size))
        right, at_right, right_scores = waiting[-1]
        # Far out in the tails lies too little mass to need small steps.
        far = np.minimum(np.abs(left_scores), np.abs(right_scores))
        steps = (right_scores - left_scores) / np.maximum(1.0, far * far / 4)
        middle = 0.5 * (left + right)
        if steps.max() > _STEP and left < middle < right:
            at_middle = _log_cdfs(field, middle)
            waiting.append((middle, at_middle, _scores_without(at_middle, copies, depth)))
            continue
        nodes.append(at_right)
        left, left_scores = right, right_scores
        waiting.pop()
    out = np.empty((len(nodes), copies.size))
    for at in range(len(nodes)):
        out[at] = nodes[at] if at == 0 else np.maximum(nodes[at], out[at - 1])
    return out
