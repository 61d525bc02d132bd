"""Moves for the coefficients θ of a regression, and for the learned scales of their prior.

A quadratic in place of the log likelihood makes θ Gaussian given the scales, with the precision
L·Lᵀ. Its standardised residuals ε = Lᵀθ − L⁻¹h are then nearly N(0, I), and nearly independent of
the scales. Hamiltonian dynamics on ε follow that Gaussian exactly, by rotations, and the rest of
the density by kicks (Shahbaba, Lan, Johnson and Neal, 2014). The scales move with ε held still.
Acceptance uses the true likelihood, so the quadratic decides only how often moves succeed.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import elementary, factors, random
from pmbandit.numerics.factors import Pattern
from pmbandit.numerics.jit import Floats, Ints, inline, kernel, reduction
from pmbandit.numerics.random import Stream
from pmbandit.numerics.regression import (
    LANES,
    Regression,
    add_gradient,
    add_log_likelihood,
    new_lanes,
    new_work,
)

_SCALE_PROPOSALS = 2
_STRAIGHT_SHARE = 0.2


class Reference(NamedTuple):
    """The prior, and the Gaussians that guide the moves."""

    group: Ints
    """The scale of each coefficient, or −1 where its prior is N(0, 1)."""
    scale_sds: Floats
    """Each scale is HalfNormal with this sd."""
    pattern: Pattern
    shift: Floats
    root_means: Floats
    root_sds: Floats
    """Where the square roots of the scales lie, on which their posterior is nearest to normal."""


class Steps(NamedTuple):
    """How far a sweep goes. Angles are in radians, and a quarter turn forgets the start."""

    kicks: int
    angle: float
    scale_angle: float


class _Lanes(NamedTuple):
    """``LANES`` particles, as columns."""

    theta: Floats
    roots: Floats
    log_likelihood: Floats


class _Gaussian(NamedTuple):
    """The Gaussian of θ given each lane's scales."""

    prior_precision: Floats
    factor: Floats
    centre: Floats
    """L⁻¹h."""
    log_scales: Floats
    """The log prior of the scales' roots, and the log Jacobian of θ's prior and of ε."""


@kernel
def _condition(reference: Reference, roots: Floats, out: _Gaussian) -> None:
    precision, factor, centre, level = out
    for j, group in enumerate(reference.group):
        for i in range(LANES):
            precision[j, i] = 1.0 if group < 0 else 1.0 / roots[group, i] ** 4
            centre[j, i] = reference.shift[j]
    factors.factorise(reference.pattern, precision, factor)
    factors.solve(reference.pattern, factor, centre)
    for i in range(LANES):
        level[i], product = 0.0, 1.0
        for j in range(len(centre) if len(roots) else 0):
            product *= precision[j, i] * factor[j, i] * factor[j, i]
            if product < 1e-200:
                level[i], product = level[i] + 0.5 * math.log(product), 1.0
        level[i] += 0.5 * math.log(product)
        for g, sd in enumerate(reference.scale_sds):  # a root below 0 gives NaN, and is refused
            level[i] += math.log(roots[g, i]) - 0.5 * (roots[g, i] * roots[g, i] / sd) ** 2


@kernel
def _restore(pattern: Pattern, gaussian: _Gaussian, residuals: Floats, theta: Floats) -> None:
    for j in range(len(theta)):
        for i in range(LANES):
            theta[j, i] = residuals[j, i] + gaussian.centre[j, i]
    factors.solve_transposed(pattern, gaussian.factor, theta)


@kernel
def _standardise(pattern: Pattern, gaussian: _Gaussian, theta: Floats, residuals: Floats) -> None:
    for j in range(len(theta)):
        for i in range(LANES):
            residuals[j, i] = theta[j, i]
    factors.multiply_transposed(pattern, gaussian.factor, residuals)
    for j in range(len(theta)):
        for i in range(LANES):
            residuals[j, i] -= gaussian.centre[j, i]


@kernel
def _log_density(gaussian: _Gaussian, at: _Lanes) -> Floats:
    out = np.empty(LANES)
    for i in range(LANES):
        out[i] = gaussian.log_scales[i] + at.log_likelihood[i]
    for j in range(len(at.theta)):
        for i in range(LANES):
            out[i] -= 0.5 * gaussian.prior_precision[j, i] * at.theta[j, i] * at.theta[j, i]
    return out


@kernel
def _accept(
    data: Regression,
    gaussian: _Gaussian,
    now: _Lanes,
    level: Floats,
    proposed: _Lanes,
    correction: Floats,
    stream: Stream,
) -> int:
    """Metropolis-Hastings. ``level`` is the log density ``now``; both change in place."""
    for i in range(LANES):
        proposed.log_likelihood[i] = 0.0
    add_log_likelihood(data, proposed.theta, np.int64(0), new_work(), proposed.log_likelihood)
    reached, taken, count = _log_density(gaussian, proposed), np.zeros(LANES, np.bool_), 0
    for i in range(LANES):
        if math.inf > reached[i] + correction[i] - level[i] > -random.exponential(stream):
            taken[i], count = True, count + 1
            level[i], now.log_likelihood[i] = reached[i], proposed.log_likelihood[i]
    for old, new in ((now.theta, proposed.theta), (now.roots, proposed.roots)):
        for j in range(len(old)):
            for i in range(LANES):
                kept, other = old[j, i], new[j, i]
                old[j, i] = other if taken[i] else kept
    return count


@inline
def _rotate(residuals: Floats, momentum: Floats, cos: Floats, sin: Floats, pull: Floats) -> None:
    for j in range(len(residuals)):
        for i in range(LANES):
            x, p = residuals[j, i], momentum[j, i]
            residuals[j, i] = cos[i] * x + sin[i] * p
            momentum[j, i] = cos[i] * p - pull[i] * sin[i] * x


@kernel
def _follow_dynamics(
    data: Regression,
    pattern: Pattern,
    gaussian: _Gaussian,
    residuals: Floats,
    theta: Floats,
    steps: Steps,
    stream: Stream,
) -> Floats:
    """Fill ``theta`` with the end of a path from ``residuals``; gives the kinetic energy lost."""
    size, longest = len(theta), 1.2 * len(theta) ** -0.25
    momentum, force = new_lanes(size), new_lanes(size)
    angle, cos, sin = np.empty(LANES), np.empty(LANES), np.empty(LANES)
    lost, work, pull = np.zeros(LANES), new_work(), np.empty(LANES)
    for j in range(size):
        elementary.fill_normal(stream, momentum[j])
    for i in range(LANES):  # each lane has a step of its own, so some get through a narrow place
        angle[i] = steps.angle * (1.2 - 0.8 * random.uniform(stream) ** 2)
        cos[i], sin[i], pull[i] = math.cos(0.5 * angle[i]), math.sin(0.5 * angle[i]), 1.0
        # A rotation cannot leave a tail much longer than the Gaussian's, so some go straight.
        if random.uniform(stream) < _STRAIGHT_SHARE:
            angle[i] = min(angle[i], longest)
            cos[i], sin[i], pull[i] = 1.0, 0.5 * angle[i], 0.0
    for j in range(size):
        for i in range(LANES):
            lost[i] += 0.5 * momentum[j, i] * momentum[j, i]
    for _ in range(steps.kicks):
        _rotate(residuals, momentum, cos, sin, pull)
        _restore(pattern, gaussian, residuals, theta)
        for j in range(size):
            for i in range(LANES):
                force[j, i] = -gaussian.prior_precision[j, i] * theta[j, i]
        add_gradient(data, theta, work, force)
        factors.solve(pattern, gaussian.factor, force)
        for j in range(size):
            for i in range(LANES):
                momentum[j, i] += angle[i] * (force[j, i] + pull[i] * residuals[j, i])
        _rotate(residuals, momentum, cos, sin, pull)
    _restore(pattern, gaussian, residuals, theta)
    for j in range(size):
        for i in range(LANES):
            lost[i] -= 0.5 * momentum[j, i] * momentum[j, i]
    return lost


@kernel
def _propose_roots(
    reference: Reference, roots: Floats, out: Floats, angle: float, stream: Stream
) -> Floats:
    """Fill ``out`` by a step that keeps the roots' Gaussian; gives the Hastings correction."""
    correction = np.zeros(LANES)
    for i in range(LANES):
        turn = min(angle * (1.3 - random.uniform(stream)), 0.5 * math.pi)
        cos, sin = math.cos(turn), math.sin(turn)
        for g in range(len(roots)):
            mean, sd = reference.root_means[g], reference.root_sds[g]
            z = (roots[g, i] - mean) / sd
            new = cos * z + sin * random.normal(stream)
            out[g, i] = mean + sd * new
            correction[i] += 0.5 * (new * new - z * z)
    return correction


@kernel
def sweep(
    data: Regression,
    reference: Reference,
    steps: Steps,
    particles: Floats,
    start: int,
    stop: int,
    stream: Stream,
) -> tuple[float, float]:
    """Move the columns from ``start`` to ``stop`` in place; gives both kinds' acceptance rates.

    A column holds θ, the scales' roots, and last its log likelihood.
    """
    pattern, size, groups = reference.pattern, reference.group.size, reference.scale_sds.size
    ours, theirs = new_lanes(len(particles)), new_lanes(len(particles))
    now = _Lanes(ours[:size], ours[size:-1], ours[-1])
    proposed = _Lanes(theirs[:size], theirs[size:-1], theirs[-1])
    factor, residuals = new_lanes(pattern.values.size), new_lanes(size)
    gaussian = _Gaussian(new_lanes(size), factor, new_lanes(size), np.empty(LANES))
    moved = scaled = tried = 0
    for first in range(start, stop, LANES):
        width = min(LANES, stop - first)
        for j in range(len(particles)):
            source = particles[j, first:]
            for i in range(width):
                ours[j, i] = theirs[j, i] = source[i]
            for i in range(width, LANES):  # spare lanes move copies, which are dropped
                ours[j, i] = theirs[j, i] = source[i % width]
        if groups or first == start:  # without learned scales one factor serves all
            _condition(reference, now.roots, gaussian)
        level = _log_density(gaussian, now)
        _standardise(pattern, gaussian, now.theta, residuals)
        lost = _follow_dynamics(data, pattern, gaussian, residuals, proposed.theta, steps, stream)
        moved += _accept(data, gaussian, now, level, proposed, lost, stream)
        if groups:
            _standardise(pattern, gaussian, now.theta, residuals)
        for _ in range(_SCALE_PROPOSALS if groups else 0):
            ratio = _propose_roots(reference, now.roots, proposed.roots, steps.scale_angle, stream)
            _condition(reference, proposed.roots, gaussian)
            _restore(pattern, gaussian, residuals, proposed.theta)
            scaled += _accept(data, gaussian, now, level, proposed, ratio, stream)
        tried += LANES
        for j in range(len(particles)):
            target = particles[j, first:]
            for i in range(width):
                target[i] = ours[j, i]
    return moved / tried, scaled / (_SCALE_PROPOSALS * tried)


@reduction
def correlations(before: Floats, after: Floats) -> Floats:
    """Each row's correlation between two moments; 1 for a row that does not vary."""
    out, n = np.ones(len(before)), before.shape[1]
    for j in range(len(before)):
        sum_x = sum_y = xx = xy = yy = 0.0
        for i in range(n):
            x, y = before[j, i] - before[j, 0], after[j, i] - before[j, 0]
            sum_x, sum_y, xx, xy, yy = sum_x + x, sum_y + y, xx + x * x, xy + x * y, yy + y * y
        spread = (xx - sum_x * sum_x / n) * (yy - sum_y * sum_y / n)
        if spread > 0:
            out[j] = (xy - sum_x * sum_y / n) / math.sqrt(spread)
    return out
