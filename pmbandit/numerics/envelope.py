"""Kernels of the tangent-plane envelope (Nygren and Nygren, 2006).

The target is N(u; 0, I)·exp F(u), with the concave *height*

    F(u) = Σ_a [ℓ_a(η_a + δ_a) + κ_a·δ_a²/2] − pull·u,   δ = u @ columns,

where ℓ_a is an arm's probit log likelihood. ``terms`` has the rows η, successes, failures and κ.
In each box of a grid, F lies below a plane, level + slope·u, so the target lies below a multiple
of N(slope, I).
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pmbandit.numerics.jit import Floats, Ints, inline, kernel, reduction
from pmbandit.numerics.links import PROBIT, binomial_terms, log_ndtr_between
from pmbandit.numerics.random import Stream, exponential, normal_between, uniform
from pmbandit.numerics.truncated import moments_between
from pmbandit.numerics.vectors import dot

type Codes = NDArray[np.uint8]

LOW, HIGH, POINT, LOG_MASS = range(4)
"""Per axis and piece: its limits, its tangent point, and its mass were F quadratic."""


class Height(NamedTuple):
    """The arrays that define F."""

    columns: Floats
    terms: Floats
    pull: Floats


@inline
def _project(columns: Floats, u: Floats, out: Floats) -> None:
    for a in range(out.size):
        out[a] = 0.0
    for i in range(u.size):
        along = u[i]
        for a in range(out.size):
            out[a] += along * columns[i, a]


@reduction
def _tangent(height: Height, u: Floats, scratch: Floats, slope: Floats) -> float:
    """F(u). Its gradient goes to ``slope``."""
    (columns, terms, pull), level = height, 0.0
    _project(columns, u, scratch)
    for a in range(scratch.size):
        delta = scratch[a]
        value, rise, _ = binomial_terms(PROBIT, terms[0, a] + delta, terms[1, a], terms[2, a])
        level += value + 0.5 * terms[3, a] * delta * delta
        scratch[a] = rise + terms[3, a] * delta
    for i in range(u.size):
        rise = 0.0
        for a in range(scratch.size):
            rise += columns[i, a] * scratch[a]
        slope[i] = rise - pull[i]
        level -= pull[i] * u[i]
    return level


@reduction
def _newton(columns: Floats, terms: Floats, u: Floats, ridge: Floats, step: Floats) -> None:
    """Overwrite ``step`` with (diag(ridge) − ∇²F(u))⁻¹·step, by Cholesky's method."""
    rank, arms = columns.shape
    bend, root = np.empty(arms), np.empty((rank, rank))
    _project(columns, u, bend)
    for a in range(arms):
        curvature = binomial_terms(PROBIT, terms[0, a] + bend[a], terms[1, a], terms[2, a])[2]
        bend[a] = max(curvature - terms[3, a], 0.0)
    for i in range(rank):  # at these small ranks, a call to LAPACK costs as much as the whole loop
        for j in range(i + 1):
            entry = 0.0
            for a in range(arms):
                entry += columns[i, a] * columns[j, a] * bend[a]
            for k in range(j):
                entry -= root[i, k] * root[j, k]
            root[i, j] = entry / root[j, j] if j < i else math.sqrt(max(entry, 0.0) + ridge[i])
        for k in range(i):
            step[i] -= root[i, k] * step[k]
        step[i] /= root[i, i]
    for i in range(rank - 1, -1, -1):
        step[i] /= root[i, i]
        for k in range(i):
            step[k] -= root[i, k] * step[i]


@kernel
def climb(columns: Floats, terms: Floats, u: Floats) -> bool:
    """Move ``u`` by one damped Newton step toward the target's mode; False once it is there."""
    rank, height = u.size, Height(columns, terms, np.zeros(u.size))
    ridge, scratch = np.ones(rank), np.empty(columns.shape[1])
    slope, step, trial = np.empty(rank), np.empty(rank), np.empty(rank)
    before = _tangent(height, u, scratch, slope) - 0.5 * dot(u, u)
    for i in range(rank):
        step[i] = slope[i] = slope[i] - u[i]
    _newton(columns, terms, u, ridge, step)
    promise = dot(step, slope)
    for _ in range(60 if promise > 1e-8 else 0):
        for i in range(rank):
            trial[i] = u[i] + step[i]
            step[i] *= 0.5
        if _tangent(height, trial, scratch, slope) - 0.5 * dot(trial, trial) > before:
            for i in range(rank):
                u[i] = trial[i]
            return True
    return False


@kernel
def _cut_axis(curvature: float, count: int, pieces: Floats) -> float:
    """Cut an axis into ``count`` pieces. Returns the log acceptance were F quadratic along it."""
    spread = 1.0 / math.sqrt(1.0 + curvature)
    if count == 3:
        width = spread * (math.sqrt(2.0) - math.exp(-1.20491 - 0.7321 * math.sqrt(0.5 + curvature)))
    else:  # points near the means of the two halves, which is where the mass is least
        width = 2.0 / math.sqrt(0.5 * math.pi + curvature)
    mass = 0.0
    for j in range(count):
        point = width * (j - 0.5 * (count - 1))
        low = point - 0.5 * width if j > 0 else -math.inf
        high = point + 0.5 * width if j < count - 1 else math.inf
        slope = -curvature * point
        log_mass = 0.5 * slope * (slope - point) + log_ndtr_between(low - slope, high - slope)
        pieces[j, LOW], pieces[j, HIGH] = low, high
        pieces[j, POINT], pieces[j, LOG_MASS] = point, log_mass
        mass += math.exp(log_mass)
    return math.log(spread / mass)


@kernel
def plan_grid(
    curvatures: Floats, draws: float, free_boxes: float, most_boxes: float
) -> tuple[Ints, Floats, float]:
    """The pieces per axis that make ``draws`` cheap, their grid, and the expected log acceptance.

    A box costs about as much as a proposal, and the first ``free_boxes`` are not charged. Cuts
    are added in the order of their gain per factor of boxes, while the total cost falls.
    """
    rank = curvatures.size
    grid, counts, rates = np.zeros((rank, 3, 4)), np.ones(rank, np.int64), np.empty((rank, 4))
    boxes, log_rate = 1.0, 0.0
    for i in range(rank):
        for count in range(1, 4):
            rates[i, count] = _cut_axis(curvatures[i], count, grid[i])
        log_rate += rates[i, 1]
    while True:
        best, best_worth, best_gain = -1, 0.0, 0.0
        for i in range(rank):
            if counts[i] < 3:
                growth = 1.0 + 1.0 / counts[i]
                gain = rates[i, counts[i] + 1] - rates[i, counts[i]]
                saved = -draws * math.exp(-log_rate) * math.expm1(-gain)
                added = max(boxes * growth, free_boxes) - max(boxes, free_boxes)
                pays = gain > 1e-3 and saved > added and boxes * growth <= most_boxes
                if pays and gain / math.log(growth) > best_worth:
                    best, best_worth, best_gain = i, gain / math.log(growth), gain
        if best < 0:
            break
        boxes = boxes / counts[best] * (counts[best] + 1)
        counts[best] += 1
        log_rate += best_gain
    for i in range(rank):
        _cut_axis(curvatures[i], counts[i], grid[i])
    return counts, grid, log_rate


@kernel
def _cover(height: Height, limits: Floats, point: Floats, scratch: Floats, plane: Floats) -> float:
    """The log mass of a box under the plane that touches F at ``point``: slopes, then level."""
    level, log_mass = _tangent(height, point, scratch, plane), 0.0
    for i in range(point.size):
        slope, low, high = plane[i], limits[LOW, i], limits[HIGH, i]
        level -= slope * point[i]
        log_mass += 0.5 * slope * slope + log_ndtr_between(low - slope, high - slope)
    plane[point.size] = level
    return level + log_mass


@inline
def _keep(trial: Floats, other: Floats, point: Floats, plane: Floats) -> None:
    for i in range(point.size):
        point[i], plane[i] = trial[i], other[i]
    plane[point.size] = other[point.size]


@kernel
def _repair(
    height: Height,
    limits: Floats,
    point: Floats,
    scratch: Floats,
    plane: Floats,
    log_mass: float,
    enough: float,
) -> float:
    """Lower a box's mass by Newton steps toward its least, where the point is the box's mean."""
    rank, low, high = point.size, limits[LOW], limits[HIGH]
    step, ridge, trial, other = np.empty(rank), np.empty(rank), np.empty(rank), np.empty(rank + 1)
    if log_mass > enough + 10.0:
        # The point may lie behind a wall of the likelihood, where Newton's steps are no guide.
        for i in range(rank):
            step[i] = point[i]
        for halvings in range(1, 9):
            for i in range(rank):
                trial[i] = step[i] * 0.5**halvings if halvings < 8 else 0.0
            lower = _cover(height, limits, trial, scratch, other)
            if lower < log_mass:
                log_mass = lower
                _keep(trial, other, point, plane)
    for _ in range(100):
        for i in range(rank):
            _, mean, variance = moments_between(low[i] - plane[i], high[i] - plane[i])
            ridge[i] = 1.0 / variance
            step[i] = (plane[i] + mean - point[i]) / variance
        _newton(height.columns, height.terms, point, ridge, step)
        fall = 0.0
        for _ in range(30):
            for i in range(rank):
                trial[i] = point[i] + step[i]
                step[i] *= 0.5
            lower = _cover(height, limits, trial, scratch, other)
            if lower < log_mass:
                fall, log_mass = log_mass - lower, lower
                _keep(trial, other, point, plane)
                break
        if fall < 0.01 or log_mass < enough:
            break
    return log_mass


@kernel
def fill_boxes(
    height: Height,
    counts: Ints,
    grid: Floats,
    peak: float,
    negligible: float,
    first: int,
    codes: Codes,
    planes: Floats,
    log_masses: Floats,
) -> None:
    """Find the pieces, plane and log mass of the boxes numbered from ``first``.

    ``peak`` is F(0). A box is repaired if it is much heavier than a quadratic F would make it,
    unless its log mass is below ``negligible``.
    """
    rank = counts.size
    limits, point = np.empty((2, rank)), np.empty(rank)
    scratch, plane = np.empty(height.columns.shape[1]), np.empty(rank + 1)
    for box in range(log_masses.size):
        number, expected = first + box, peak
        for i in range(rank):
            number, piece = divmod(number, counts[i])
            codes[box, i] = piece
            limits[LOW, i], limits[HIGH, i] = grid[i, piece, LOW], grid[i, piece, HIGH]
            point[i] = grid[i, piece, POINT]
            expected += grid[i, piece, LOG_MASS]
        log_mass = _cover(height, limits, point, scratch, plane)
        if log_mass > max(expected + 0.5, negligible):
            log_mass = _repair(height, limits, point, scratch, plane, log_mass, negligible)
        log_masses[box] = log_mass
        for i in range(rank + 1):
            planes[box, i] = plane[i]


@kernel
def guide_table(totals: Floats) -> Ints:
    """For running ``totals`` that end at 1, the first position to reach each of i/len(totals)."""
    guide, box = np.empty(totals.size, np.int64), 0
    for i in range(totals.size):
        while totals[box] < i / totals.size:
            box += 1
        guide[i] = box
    return guide


@kernel
def propose(
    stream: Stream,
    height: Height,
    grid: Floats,
    codes: Codes,
    planes: Floats,
    totals: Floats,
    guide: Ints,
    out: Floats,
    gaps: Floats,
    most_steps: int,
) -> tuple[int, int, int]:
    """Fill ``out`` with accepted points, or else ``gaps`` with plane − F at each proposal.

    Returns the draws accepted and, twice, the proposals made: each is one step of work.
    """
    (columns, terms, pull), (rank, arms) = height, height.columns.shape
    u, delta = np.empty(rank), np.empty(arms)
    accepted = tried = 0
    while tried < gaps.size or (accepted < len(out) and tried < most_steps):
        share = uniform(stream)
        box = guide[int(share * guide.size)]
        while totals[box] < share:
            box += 1
        bound = planes[box, rank]
        for i in range(rank):
            piece, slope = codes[box, i], planes[box, i]
            low, high = grid[i, piece, LOW] - slope, grid[i, piece, HIGH] - slope
            u[i] = slope + normal_between(stream, low, high)
            bound += (slope + pull[i]) * u[i]
        _project(columns, u, delta)
        level = 0.0
        for a in range(arms):
            value = binomial_terms(PROBIT, terms[0, a] + delta[a], terms[1, a], terms[2, a])[0]
            level += value + 0.5 * terms[3, a] * delta[a] * delta[a]
        if gaps.size:
            gaps[tried] = bound - level
        elif bound - level <= exponential(stream):
            for i in range(rank):
                out[accepted, i] = u[i]
            accepted += 1
        tried += 1
    return accepted, tried, tried
