"""Kernels of the ellipsoid method: nested ellipsoids around a probit posterior's level sets.

At a step d from the mode m, the posterior has fallen by the *depth*

    D(d) = m·d + |d|²/2 − Σ_a [ℓ_a(η_a + δ_a) − ℓ_a(η_a)],   δ = design @ d,

where ℓ_a is an arm's log likelihood. ``terms`` has the rows η, successes, failures and ℓ(η). A
*layer* is a range of depths with one shape of ellipsoid, cut into ``SLABS`` equal slabs. A slab's
ellipsoid holds every d at which D is less than the slab's greatest depth. So the slabs, each as
thick as exp(−depth) changes across it, cover the region under the graph of exp(−D).
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline, kernel, reduction
from pmbandit.numerics.links import PROBIT, binomial_terms, log_link_and_slope, log_ndtr
from pmbandit.numerics.random import Stream, exponential, normal, uniform

SLABS = 32
TAIL_SD = 2.0
_TANGENTS = 8
_BATCH = 256
_MOST_CONDITION = 1e9
"""Below this, rounding changes a quadratic form by less than ``_MARGIN``."""
_MARGIN = 1e-5


class Target(NamedTuple):
    """The arrays that define D."""

    design: Floats
    terms: Floats
    mode: Floats


class Cover(NamedTuple):
    """The slabs from the top down. Below them lies the tail, whose proposal is normal."""

    roots: Floats
    """For each layer, the lower triangular L in its ellipsoids |Lᵀd| ≤ radius."""
    inverses: Floats
    """The transpose of each L⁻¹."""
    depths: Floats
    """Where each slab begins, and last where the tail does."""
    radii: Floats
    tail_depth: float
    """The tail's envelope is exp(−tail_depth − |d/TAIL_SD|²/2)."""
    totals: Floats
    """The running shares of the slabs and the tail in the mass."""
    guide: Ints


@inline
def _least_curvature(x: float, reach: float) -> float:
    """The largest κ with log Φ(x + δ) ≤ its tangent at x − κδ²/2 for all δ ≤ ``reach``.

    The curvature of log Φ falls as x grows, so the parabola through the far end serves.
    """
    reach = max(reach, 1e-3 * max(1.0, -x))  # over a shorter one the difference would cancel
    value, slope = log_link_and_slope(PROBIT, x)
    return max(2.0 * (value + slope * reach - log_ndtr(x + reach)) / (reach * reach), 0.0)


@reduction
def shrink(
    columns: Floats,
    terms: Floats,
    gradient: Floats,
    radius: float,
    sds: Floats,
    root: Floats,
    inverse: Floats,
) -> tuple[float, float]:
    """From an ellipsoid that holds a level set of D, find a smaller one that does.

    In the first, |δ_a| ≤ radius·sds[a], and there D ≥ |Lᵀd|²/2 − gradient·d. L goes to ``root``,
    its inverse's transpose to ``inverse``, and the new ``sds`` over the old. Returns log det L and
    the slack |L⁻¹·gradient|, which is NaN if rounding has spoilt L.
    """
    rank, arms = columns.shape
    bend, row = np.empty(arms), np.empty(arms)
    for a in range(arms):
        eta, reach = terms[0, a], radius * sds[a]
        bend[a] = terms[1, a] * _least_curvature(eta, reach)
        bend[a] += terms[2, a] * _least_curvature(-eta, reach)
        sds[a] = 0.0
    diagonal, log_det, condition, slack = np.empty(rank), 0.0, 0.0, 0.0
    for i in range(rank):
        for a in range(arms):
            row[a] = columns[i, a] * bend[a]
        for j in range(i + 1):
            entry = 1.0 if j == i else 0.0
            for a in range(arms):
                entry += row[a] * columns[j, a]
            diagonal[i] = entry = entry * (1.0 - _MARGIN)
            for k in range(j):
                entry -= root[i, k] * root[j, k]
            root[i, j] = entry / root[j, j] if j < i else math.sqrt(entry)
        log_det += math.log(root[i, i])
        along = 0.0
        for a in range(arms):
            row[a] = 0.0
        for j in range(i + 1):
            entry = 1.0 if j == i else 0.0
            for k in range(j, i):
                entry -= root[i, k] * inverse[j, k]
            inverse[j, i] = entry = entry / root[i, i]
            condition += diagonal[j] * entry * entry
            along += entry * gradient[j]
            for a in range(arms):
                row[a] += entry * columns[j, a]
        slack += along * along
        for a in range(arms):
            sds[a] += row[a] * row[a]
    for a in range(arms):
        sds[a] = math.sqrt(sds[a])
    return log_det, math.sqrt(slack) if condition < _MOST_CONDITION else math.nan


@kernel
def tangents(terms: Floats, sds: Floats) -> Floats:
    """Levels and slopes of lines in δ_a above ℓ_a(η_a + δ_a) − ℓ_a(η_a), spread over its sd."""
    lines = np.empty((sds.size, 2, _TANGENTS))
    for a in range(sds.size):
        for k in range(_TANGENTS):
            delta = 0.6 * sds[a] * (k - 0.5 * (_TANGENTS - 1))
            value, slope, _ = binomial_terms(PROBIT, terms[0, a] + delta, terms[1, a], terms[2, a])
            lines[a, 0, k], lines[a, 1, k] = value - terms[3, a] - slope * delta, slope
    return lines


@inline
def _draw(
    stream: Stream, cover: Cover, size: int, steps: Floats, heights: Floats, slabs: Ints
) -> None:
    """Points under the cover: columns of ``steps``, with their heights as depths.

    The two rows of ``heights`` after the first are scratch.
    """
    _, inverses, depths, radii, tail_depth, totals, guide = cover
    rank = len(steps)
    for b in range(size):
        share = uniform(stream)
        slab = guide[np.uint64(share * guide.size)]
        slab += totals[np.uint64(slab)] < share  # the usual step, without a branch
        while totals[np.uint64(slab)] < share:
            slab += 1
        slabs[b] = slab
        heights[0, b], heights[1, b], heights[2, b] = exponential(stream), exponential(stream), 0.0
    for i in range(rank):
        for b in range(size):
            steps[i, b] = z = normal(stream)
            heights[2, b] += z * z
    for b in range(size):
        slab, fall = np.uint64(slabs[b]), heights[0, b]
        if slab == radii.size:
            fall += tail_depth + 0.5 * heights[2, b]
            heights[0, b], heights[1, b] = fall, TAIL_SD
            continue
        # An exponential modulo a width is one cut at that width, and z/√(|z|² + 2E) is uniform in
        # the unit ball.
        width = depths[slab + np.uint64(1)] - depths[slab]
        heights[0, b] = depths[slab] + fall - width * np.floor(fall / width)
        heights[1, b] = radii[slab] / math.sqrt(heights[2, b] + 2.0 * heights[1, b])
    for i in range(rank):  # The inverses are upper triangular, and the tail's is the identity.
        for b in range(size):
            heights[2, b] = 0.0
        for k in range(i, rank):
            for b in range(size):
                layer = np.uint64(slabs[b]) // np.uint64(SLABS)
                heights[2, b] += inverses[layer, i, np.uint64(k)] * steps[np.uint64(k), b]
        for b in range(size):
            steps[i, b] = heights[2, b] * heights[1, b]


@inline
def _prior_depths(mode: Floats, steps: Floats, size: int, out: Floats) -> None:
    for b in range(size):
        out[b] = 0.0
    for i in range(mode.size):
        centre = mode[i]
        for b in range(size):
            out[b] += steps[i, b] * (centre + 0.5 * steps[i, b])


@inline
def _project(design: Floats, a: int, steps: Floats, size: int, delta: Floats) -> None:
    for b in range(size):
        delta[b] = 0.0
    for i in range(len(steps)):
        entry = design[a, i]
        if entry != 0:
            for b in range(size):
                delta[b] += entry * steps[i, b]


@reduction
def _least_depths(
    target: Target, lines: Floats, steps: Floats, size: int, delta: Floats, out: Floats
) -> None:
    """Lower bounds on D from the tangents. Unlike log Φ they run in vector registers."""
    _prior_depths(target.mode, steps, size, out)
    for a in range(len(lines)):
        _project(target.design, a, steps, size, delta)
        for b in range(size):
            least = math.inf
            for k in range(_TANGENTS):
                line = lines[a, 0, k] + lines[a, 1, k] * delta[b]
                least = line if line < least else least
            out[b] -= least


@kernel
def _depths(target: Target, steps: Floats, size: int, delta: Floats, out: Floats) -> None:
    design, terms, mode = target
    _prior_depths(mode, steps, size, out)
    for a in range(len(design)):
        _project(design, a, steps, size, delta)
        eta, successes, failures, peak = terms[0, a], terms[1, a], terms[2, a], terms[3, a]
        for b in range(size):
            out[b] -= binomial_terms(PROBIT, eta + delta[b], successes, failures)[0] - peak


@inline
def _gap(cover: Cover, steps: Floats, b: int, slab: int, depth: float) -> float:
    """Minus the log chance that proposal ``b`` is accepted, given its place but not its height."""
    rank, layer, squares, tail = len(steps), -1, 0.0, cover.tail_depth
    for i in range(rank):
        tail += 0.5 * (steps[i, b] / TAIL_SD) ** 2
    while slab > 0:  # The slabs are nested, so the cover ends at the last that holds the point.
        if layer != (slab - 1) // SLABS:
            layer, squares = (slab - 1) // SLABS, 0.0
            for i in range(rank):
                along = 0.0
                for k in range(i, rank):
                    along += cover.roots[layer, k, i] * steps[k, b]
                squares += along * along
        if squares > cover.radii[slab - 1] ** 2:
            break
        slab -= 1
    if slab == cover.radii.size:
        return float(depth - tail)
    top = cover.depths[slab]
    return float(depth - top + math.log(math.exp(top - tail) - math.expm1(top - cover.depths[-1])))


@kernel
def propose(
    stream: Stream,
    target: Target,
    lines: Floats,
    cover: Cover,
    whole: int,
    out: Floats,
    gaps: Floats,
    most_work: int,
) -> tuple[int, int, int]:
    """Fill ``out`` with accepted points, or else ``gaps`` with minus their log weights.

    Returns the draws accepted, the proposals and their work when drawing: 1 for a proposal that
    the tangents reject, and ``whole`` for the others.
    """
    rank, floor = target.mode.size, cover.depths[-1]
    steps, heights = np.empty((rank, _BATCH)), np.empty((3, _BATCH))
    slabs, kept = np.empty(_BATCH, np.int64), np.empty(_BATCH, np.int64)
    delta, depths = np.empty(_BATCH), np.empty(_BATCH)
    accepted = tried = work = 0
    while tried < gaps.size or (accepted < len(out) and work < most_work):
        wanted = min(max(len(out) - accepted, tried, 8), (most_work - work) // whole + 1)
        size, left = min(gaps.size - tried if gaps.size else wanted, _BATCH), 0
        _draw(stream, cover, size, steps, heights, slabs)
        _least_depths(target, lines, steps, size, delta, depths)
        for b in range(size):
            kept[left] = b
            # Above its floor, the slabs alone cover the region.
            is_own = (slabs[b] < cover.radii.size) | (heights[0, b] > floor)
            left += is_own & (depths[b] <= heights[0, b])
        work += size + (whole - 1) * left
        if gaps.size:
            _depths(target, steps, size, delta, depths)
            for b in range(size):
                gaps[tried + b] = _gap(cover, steps, b, slabs[b], depths[b])
        else:
            for i in range(rank):
                for b in range(left):
                    steps[i, b] = steps[i, np.uint64(kept[b])]
            _depths(target, steps, left, delta, depths)
            for b in range(left):
                if depths[b] <= heights[0, kept[b]]:
                    for i in range(rank):
                        out[accepted, i] = target.mode[i] + steps[i, b]
                    accepted += 1
                    if accepted == len(out):
                        return accepted, tried + kept[b] + 1, work
        tried += size
    return accepted, tried, work
