"""Which of several independent arms has the largest mean, by integrating their posteriors.

With G the distribution function of the maximum, P(a best) = ∫ G d(log Fₐ). Cells are halved until
each spans a small step of G's normal score, so the nodes go where the posteriors are, and each
cell's mass is shared in proportion to the rise of log Fₐ. Arms with the same posterior count as
``copies`` of one. Posteriors are as in ``numerics.conjugate``.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pmbandit.numerics import special
from pmbandit.numerics.conjugate import TINY_SHAPE, quantile, tail
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.tally import BERNOULLI

_FAR, _NEVER = 1e-13, math.log(1e-300)
_STEP, _BEND = 0.25, 0.01  # of the normal score within a cell
_MOST_NODES = 8191  # Halving spans the range of floats in a quarter of them.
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
def _fill_ranges(field: Field) -> None:
    family, posts, _, sign, starts, ends = field
    for arm in range(starts.size):
        post = posts[0, arm], posts[1, arm], posts[2, arm]
        starts[arm] = min(max(sign * quantile(family, post, _FAR, sign < 0), -1e150), 1e149)
        ends[arm] = min(sign * quantile(family, post, _FAR, sign > 0), 1e150)


def field_of(family: int, posts: Floats, back: Ints, sign: float) -> Field:
    """From the results of ``distinct``."""
    copies = np.bincount(back).astype(np.float64)
    field = Field(family, posts, copies, sign, np.empty(copies.size), np.empty(copies.size))
    _fill_ranges(field)
    return field


@kernel
def _log_cdfs(field: Field, x: float) -> Floats:
    family, posts, _, sign, _, ends = field
    out = np.empty(ends.size)
    for arm in range(ends.size):
        out[arm] = 0.0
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


@inline
def _height(at_left: Floats, at_right: Floats, copies: Floats) -> float:
    """A cell's mass over its rise of log G."""
    rise = 0.0
    for arm in range(copies.size):
        rise += max(at_right[arm] - at_left[arm], 0.0) * copies[arm]
    return -math.exp(_log_of_all(at_right, copies)) * math.expm1(-rise) / rise if rise > 0 else 0.0


@kernel
def _race(field: Field, watched: int, end: float, shares: Floats, nodes: Floats) -> int:
    """Fill ``shares`` with P(best), but for a factor, and count the ends and middles of the cells.

    ``nodes`` gets a row of x, log G and the log F of the ``watched`` arm for each. That arm begins
    last. Comparing a cell with its halves removes the leading error.
    """
    copies, left, count = field.copies, field.starts[watched], 1
    at_left = _log_cdfs(field, left)
    level = _log_of_all(at_left, copies)
    nodes[0, 0], nodes[0, 1], nodes[0, 2] = left, level, at_left[watched]
    left_score, arms = _normal_score(level), 0.0
    for arm in range(copies.size):
        arms += copies[arm]
    # What lies below the first node is next to nothing, unless rounding piles mass on it.
    for arm in range(copies.size):
        shares[arm] = math.exp(level) / arms
    waiting = [(end, _log_cdfs(field, end))]
    while waiting:
        right, at_right = waiting[-1]
        right_score, middle = _normal_score(_log_of_all(at_right, copies)), 0.5 * (left + right)
        at_middle = _log_cdfs(field, middle)
        if right_score - left_score > _STEP and left < middle < right:
            waiting.append((middle, at_middle))
            continue
        first, second = _height(at_left, at_middle, copies), _height(at_middle, at_right, copies)
        whole = _height(at_left, at_right, copies)
        for arm in range(copies.size):
            low, mid, high = at_left[arm], at_middle[arm], at_right[arm]
            halves = first * max(mid - low, 0.0) + second * max(high - mid, 0.0)
            shares[arm] += max(halves + (halves - whole * max(high - low, 0.0)) / 3.0, 0.0)
        for x, at_x in ((middle, at_middle), (right, at_right)):
            at = min(count, len(nodes) - 1)
            nodes[at, 0], nodes[at, 1], nodes[at, 2] = x, _log_of_all(at_x, copies), at_x[watched]
            count += 1
        left, at_left, left_score = right, at_right, right_score
        waiting.pop()
    return count


def _areas(field: Field, watched: int, nodes: Floats) -> tuple[float, float]:
    """∫ (1 − G) and ∫ (F − G) over the ``nodes`` of a race.

    Simpson's rule serves where G's normal score is nearly straight. It bends where a narrow
    posterior ends inside a broad one, and there the cells are halved.
    """

    def between(left: Floats, right: Floats) -> Floats:
        found = ((x, _log_cdfs(field, x)) for x in 0.5 * (left[:, 0] + right[:, 0]))
        return np.reshape([(x, at @ field.copies, at[watched]) for x, at in found], (-1, 3))

    cells, total = np.array([nodes[:-1:2], nodes[1::2], nodes[2::2]]), np.zeros(2)
    while cells.size:
        x, logs, own = np.moveaxis(cells, 2, 0)
        levels = np.exp(logs)
        bends = np.abs([-0.5, 1, -0.5] @ ndtri(levels.clip(_FAR, 1 - _FAR)))
        is_split = (bends > _BEND) & (levels[2] - levels[0] > 1e-9) & (x[0] < x[1]) & (x[1] < x[2])
        weights = np.outer([1, 4, 1], (x[2] - x[0]) * ~is_split / 6)
        total -= (weights * [np.expm1(logs), np.exp(own) * np.expm1(logs - own)]).sum(axis=(1, 2))
        left, right = np.vstack(list(cells[:2, is_split])), np.vstack(list(cells[1:, is_split]))
        cells = np.array([left, between(left, right), right])
    return total[0], total[1]


def race(
    family: int, posts: Floats, mask: Mask, sign: float, means: Floats | None = None
) -> Floats:
    """A row of each arm's chance of the largest sign·μ in ``mask``.

    Given the ``means`` of posteriors with a finite variance, a second row has E[max − sign·μ].
    """
    kinds, back = distinct(posts[:, mask])
    field, nodes = field_of(family, kinds, back, sign), np.empty((_MOST_NODES, 3))
    last, shares = int(field.starts.argmax()), np.empty(len(field.copies))
    count = _race(field, last, field.ends.max(), shares, nodes)
    shares /= shares @ field.copies
    out = np.zeros((1 if means is None else 2, mask.size))
    out[0, mask] = shares[back]
    if means is not None:
        own, (above, behind) = sign * means[mask], _areas(field, last, nodes[:count])
        out[1] = np.nan
        # A clear leader's loss is tiny, and would be lost in a difference of two means.
        if shares[last] > 0.5:
            out[1, mask] = np.maximum(own[np.argmax(back == last)] - own + behind, 0.0)
        else:
            out[1, mask] = np.maximum(field.starts[last] - own + above, 0.0)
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
