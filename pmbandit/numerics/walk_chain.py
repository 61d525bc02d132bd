"""A Markov chain on the density of ``walk_density``: Metropolis for ψ, Hamiltonian moves for ε.

If the arms have spreads, the moves of ``walk_spreads`` follow. Where a Hamiltonian move needs many
steps, those are repeated, in turn with the moves of ``walk_own``.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import random, walk, walk_own, walk_spreads
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.terms import IDENTITY
from pmbandit.numerics.vectors import dot
from pmbandit.numerics.walk import Factor, Sites
from pmbandit.numerics.walk_density import (
    Position,
    Posterior,
    log_density,
    new_given,
    new_position,
    set_scales,
)

_BLOCK = 4  # coordinates of ψ that one independent proposal replaces
_DEGREES = 6.0
_MOST_STEPS = 32.0
_STEPS_PER_REPEAT = 4


class Tuning(NamedTuple):
    """ψ = mean + root·z, where z is about standard normal."""

    mean: Floats
    root: Floats
    steps: float
    """The mean number of steps of a Hamiltonian move."""
    every: int
    """The scales move once in so many iterations."""
    thin: int
    adapts: bool


class Trace(NamedTuple):
    """What a run fills, with a row per draw."""

    psi: Floats
    latent: Floats
    """As many leading entries as it has columns."""
    noise: Floats
    """As many of the last entries."""
    spreads: Floats
    """Their ``logs``, or no columns."""
    moments: Floats
    """While the chain adapts: the sums of each row's η, slope, curvature and log curvature."""


@kernel
def slice_sweep(
    posterior: Posterior, sites: Sites, psi: Floats, widths: Floats, stream: Stream
) -> Position:
    """Slice sampling at ε = 0, which finds the scales from anywhere. It returns that position.

    Each coordinate of ψ with a width moves once, and its width follows the size of its slice.
    """
    factor, at = walk.new_factor(posterior.design), new_position(posterior.design)
    given = new_given(posterior)
    set_scales(posterior, sites, psi, factor, given)
    level = log_density(posterior, sites, factor, given, at)
    for g in range(widths.size):
        height, old = level - random.exponential(stream), psi[g]
        ends = np.full(2, old - widths[g] * random.uniform(stream))
        ends[1] += widths[g]
        side, step = 0, widths[g]
        for attempt in range(100):  # Sides 0 and 1 step out, and then the interval shrinks.
            inside = ends[0] + (ends[1] - ends[0]) * random.uniform(stream)
            psi[g] = old if attempt == 99 else ends[side] if side < 2 else inside
            set_scales(posterior, sites, psi, factor, given)
            level = log_density(posterior, sites, factor, given, at)
            if side == 2 and level > height:
                break
            if side == 2:
                ends[int(psi[g] > old)] = psi[g]
            elif level > height:
                ends[side] += step * (2 * side - 1)
                step *= 2
            else:
                side, step = side + 1, widths[g]
        widths[g] = math.sqrt(widths[g] * 0.7 * (ends[1] - ends[0]))
    return at


@inline
def _kick(
    posterior: Posterior,
    sites: Sites,
    factor: Factor,
    at: Position,
    size: float,
    momentum: Floats,
    spare: Position,
) -> None:
    """Push the momentum by the gradient of the log likelihood less the sites."""
    if posterior.rewards.link == IDENTITY:
        return
    offset, misfit, force = posterior.design.offset, spare.eta, spare.latent
    for r in range(offset.size):
        misfit[r] = at.terms[1, r] - sites.shift[r] + sites.weight[r] * (at.eta[r] - offset[r])
    spreads, force[:] = posterior.spreads, 0.0
    gap = walk_spreads.gap_of(spreads, at.latent)
    force[spreads.anchor] = spreads.precision * spreads.slope * gap
    walk.whiten(posterior.design, sites, factor, misfit, force)
    for i in range(momentum.size):
        momentum[i] += size * force[i]


@kernel
def _propose(z: Floats, turn: int, stream: Stream) -> float:
    """Change some of z, and return the log ratio of the proposal's densities.

    Mostly a block is drawn anew from Student's t. Else one coordinate takes a step of any size,
    which moves on where that law fits badly.
    """
    if random.uniform(stream) < 0.25:
        size = math.exp(3.0 * random.uniform(stream) - 1.5)
        z[random.below(stream, z.size)] += size * random.normal(stream)
        return 0.0
    ratio, blocks = 0.0, (z.size + _BLOCK - 1) // _BLOCK
    for g in range(turn % blocks, z.size, blocks):
        new = random.normal(stream) / math.sqrt(2 * random.gamma(stream, _DEGREES / 2) / _DEGREES)
        ratio += (_DEGREES + 1) / 2 * math.log((_DEGREES + new * new) / (_DEGREES + z[g] * z[g]))
        z[g] = new
    return ratio


@kernel
def run(
    posterior: Posterior,
    sites: Sites,
    tuning: Tuning,
    z: Floats,
    standard: Floats,
    stream: Stream,
    out: Trace,
) -> float:
    """Fill ``out``, move z and ε on in place, and return the number of steps to use next.

    A Hamiltonian move turns ε and its momentum by a right angle, which is an exact and
    independent draw of N(0, I). Kicks between the parts of the turn correct for the sites.
    """
    design, steps = posterior.design, tuning.steps
    factor, other_factor = walk.new_factor(design), walk.new_factor(design)
    at, other, spare = new_position(design), new_position(design), new_position(design)
    given, other_given, momentum = new_given(posterior), new_given(posterior), spare.standard
    psi, proposed, moves = np.empty(z.size), np.empty(z.size), (z.size + _BLOCK - 1) // _BLOCK
    level, spreads, own = -math.inf, posterior.spreads, walk_own.own_entries(posterior)
    has_own = own.size > 0 and own.max() >= 0
    for iteration in range(len(out.psi) * tuning.thin):
        for turn in range(0 if iteration else -1, 0 if iteration % tuning.every else moves):
            for g in range(z.size):
                proposed[g] = z[g]
            ratio = _propose(proposed, turn, stream) if turn >= 0 else 0.0
            for g in range(z.size):
                psi[g] = tuning.mean[g] + dot(tuning.root[g], proposed)
            for i in range(standard.size):
                other.standard[i] = at.standard[i] if turn >= 0 else standard[i]
            set_scales(posterior, sites, psi, other_factor, other_given)
            new = log_density(posterior, sites, other_factor, other_given, other)
            if turn < 0 or new + ratio - level > -random.exponential(stream):
                at, other, factor, other_factor = other, at, other_factor, factor
                given, other_given, level = other_given, given, new
                for g in range(z.size):
                    z[g] = proposed[g]

        # Now and then the steps are shorter, to get out of places where the sites fit worst.
        longer = 3.0 if random.uniform(stream) < 0.1 else 1.0
        count = int(steps * longer + random.uniform(stream))
        angle, new = 0.5 * math.pi / count, level
        cosine, sine = math.cos(angle), math.sin(angle)
        random.fill_normal(stream, momentum)
        change = 0.5 * dot(momentum, momentum) - level
        _kick(posterior, sites, factor, at, 0.5 * angle, momentum, spare)
        for step in range(count):
            before, after = other.standard if step else at.standard, other.standard
            for i in range(momentum.size):
                after[i], momentum[i] = (
                    cosine * before[i] + sine * momentum[i],
                    cosine * momentum[i] - sine * before[i],
                )
            new = log_density(posterior, sites, factor, given, other)
            part = angle if step + 1 < count else 0.5 * angle
            _kick(posterior, sites, factor, other, part, momentum, spare)
        change += new - 0.5 * dot(momentum, momentum)
        chance = math.exp(min(change, 0.0)) if change > -math.inf else 0.0
        if random.uniform(stream) < chance:
            at, other, level = other, at, new
        repeats = int(steps / _STEPS_PER_REPEAT) if has_own else 0
        for repeat in range(1 + repeats if spreads.precision else 0):
            if repeat:
                level += walk_own.move(posterior, own, factor, given, at, spare, stream)
            place = at.latent, at.eta, at.terms, spare.terms
            level += walk_spreads.move(posterior.rewards, spreads, *place, tuning.adapts, stream)

        if tuning.adapts:
            steps = min(max(steps * math.exp(0.25 * (0.8 - chance)), 1.0), _MOST_STEPS)
            for r in range(at.eta.size):
                out.moments[0, r] += at.eta[r]
                out.moments[1, r] += at.terms[1, r]
                out.moments[2, r] += at.terms[2, r]
                out.moments[3, r] += math.log(at.terms[2, r]) if spreads.precision else 0.0
        draw = iteration // tuning.thin
        for g in range(z.size):
            out.psi[draw, g] = tuning.mean[g] + dot(tuning.root[g], z)
        for i in range(out.latent.shape[1]):
            out.latent[draw, i] = at.latent[i]
        for i in range(out.noise.shape[1]):
            out.noise[draw, i] = at.latent[at.latent.size - out.noise.shape[1] + i]
        for i in range(out.spreads.shape[1]):
            out.spreads[draw, i] = spreads.logs[i]
    for i in range(standard.size):
        standard[i] = at.standard[i]
    return steps
