"""A Markov chain for a binomial regression with a wide, sparse design and learned scales.

As in ``numerics.multilevel``, sites stand in for the likelihood, and the chain moves the residuals
ε = Lᵀz − L⁻¹b of the Gaussian that they give, where z are the coefficients over their scales.
Acceptance uses the true likelihood. L is sparse, and one residual moves only the coefficients below
it in L's elimination tree. So all residuals of one height are proposed together and accepted one by
one, however many they are.
"""

import math
from typing import NamedTuple

from pmbandit.numerics import random
from pmbandit.numerics.elimination import Pattern, factorise, known_part
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.linear import Rows
from pmbandit.numerics.links import log_link
from pmbandit.numerics.random import Stream

_WIDTH = 0.9  # of the proposal for a single residual


class Problem(NamedTuple):
    """The played arms, and the coefficients that they have, in the order of elimination."""

    rows: Rows
    link: int
    successes: Floats
    failures: Floats
    group: Ints
    """Each coefficient's scale. A last scale of 1 follows those that are learned."""
    scale_sds: Floats
    pattern: Pattern
    heights: Ints
    blocks: Ints
    """In each pass, the coefficient with which each is accepted, or −1 if it stays."""
    singles: int
    """The passes that move one residual a block. A further one moves all higher residuals."""


class Position(NamedTuple):
    """Where a chain is, or what it proposes."""

    scales: Floats
    residuals: Floats
    z: Floats
    sds: Floats
    root: Floats
    pull: Floats
    log_det: Floats
    levels: Floats
    """Each arm's log likelihood."""


@inline
def _copy(source: Floats, out: Floats) -> None:
    for i in range(out.size):
        out[i] = source[i]


@inline
def _level(problem: Problem, at: Position, arm: int) -> float:
    starts, columns, values, offset = problem.rows
    eta, level = offset[arm], 0.0
    for k in range(starts[arm], starts[arm + 1]):
        eta += values[k] * at.sds[columns[k]] * at.z[columns[k]]
    if problem.successes[arm] != 0:
        level += problem.successes[arm] * log_link(problem.link, eta)
    if problem.failures[arm] != 0:
        level += problem.failures[arm] * log_link(problem.link, -eta)
    return level


@kernel
def place(problem: Problem, gram: Floats, shift: Floats, at: Position, keeps_z: bool) -> None:
    """Derive the rest of a position from its scales and its residuals, or else from its z."""
    pattern, root, z = problem.pattern, at.root, at.z
    for j in range(z.size):
        at.sds[j] = at.scales[problem.group[j]]
        at.pull[j] = shift[j] * at.sds[j]
    for j in range(z.size):
        for p in range(pattern.starts[j], pattern.starts[j + 1]):
            root[p] = gram[p] * at.sds[j] * at.sds[pattern.rows[p]]
        root[pattern.starts[j]] += 1.0
    at.log_det[0] = factorise(pattern, root, at.pull)
    for j in range(z.size - 1, -1, -1):
        rest, inverse = at.pull[j] - known_part(pattern, root, j, z), root[pattern.starts[j]]
        if keeps_z:
            at.residuals[j] = z[j] / inverse - rest
        else:
            z[j] = (rest + at.residuals[j]) * inverse
    for arm in range(at.levels.size):
        at.levels[arm] = _level(problem, at, arm)


@inline
def _move_scale(problem: Problem, now: Position, new: Position, which: int, stream: Stream) -> bool:
    """Accept or refuse a placed proposal, which is symmetric in the root of one scale."""
    before, after, sd = now.scales[which], new.scales[which], problem.scale_sds[which]
    gain = 0.5 * (math.log(after / before) - (after * after - before * before) / (sd * sd))
    gain += now.log_det[0] - new.log_det[0]
    for j in range(now.z.size):
        gain += 0.5 * (now.z[j] * now.z[j] - new.z[j] * new.z[j])
    for arm in range(now.levels.size):
        gain += new.levels[arm] - now.levels[arm]
    if not gain > -random.exponential(stream):
        return False
    for k in range(len(now)):
        _copy(new[k], now[k])
    return True


@kernel
def _move_residuals(
    problem: Problem, now: Position, new: Position, height: int, angle: float, stream: Stream
) -> float:
    """One pass. Returns the share of the blocks that were accepted."""
    pattern, block, gains = problem.pattern, problem.blocks[height], new.pull
    starts, columns = problem.rows[0], problem.rows[1]
    keep, fresh = math.cos(angle), math.sin(angle)
    for j in range(now.z.size - 1, -1, -1):
        old = residual = now.residuals[j]
        new.z[j], new.sds[j], gain, gains[j] = now.z[j], now.sds[j], 0.0, 0.0
        if block[j] < 0:
            continue
        if problem.heights[j] >= height and height < problem.singles:
            # Student's t with two degrees of freedom reaches the long tail of a skewed posterior.
            u = random.uniform(stream)
            residual = (2.0 * u - 1.0) / math.sqrt(2.0 * u * (1.0 - u)) * _WIDTH
            gain = 1.5 * math.log((2 * _WIDTH**2 + residual**2) / (2 * _WIDTH**2 + old**2))
        elif problem.heights[j] >= height:
            residual = keep * old + fresh * random.normal(stream)
            gain = 0.5 * (residual * residual - old * old)
        z = now.pull[j] + residual - known_part(pattern, now.root, j, new.z)
        z *= now.root[pattern.starts[j]]
        new.residuals[j], new.z[j] = residual, z
        gains[block[j]] += gain + 0.5 * (now.z[j] * now.z[j] - z * z)
    for arm in range(now.levels.size):
        owner = block[columns[starts[arm]]]
        if owner >= 0:
            new.levels[arm] = _level(problem, new, arm)
            gains[owner] += new.levels[arm] - now.levels[arm]
    tried = taken = 0.0
    for j in range(now.z.size - 1, -1, -1):
        if block[j] == j:
            gains[j] = 1.0 if gains[j] > -random.exponential(stream) else 0.0
            tried, taken = tried + 1, taken + gains[j]
        if block[j] >= 0 and gains[block[j]]:
            now.residuals[j], now.z[j] = new.residuals[j], new.z[j]
    for arm in range(now.levels.size):
        owner = block[columns[starts[arm]]]
        if owner >= 0 and gains[owner]:
            now.levels[arm] = new.levels[arm]
    return taken / tried


@kernel
def sweep(
    problem: Problem,
    gram: Floats,
    shift: Floats,
    now: Position,
    new: Position,
    steps: Floats,
    scales: Ints,
    tuning: float,
    stream: Stream,
) -> None:
    """Move every residual once, and then these scales.

    ``steps`` holds that of each scale's root, and last the angle of the joint pass. Each proposal
    changes the log of its step in proportion to ``tuning``.
    """
    for height in range(len(problem.blocks)):
        angle = min(steps[-1] * (0.5 + random.uniform(stream)), 0.5 * math.pi)
        share = _move_residuals(problem, now, new, height, angle, stream)
        if height == problem.singles:
            steps[-1] = min(steps[-1] * math.exp(tuning * (share - 0.4)), math.pi)
    for which in scales:
        _copy(now.scales, new.scales)
        _copy(now.residuals, new.residuals)
        # A step that is seldom near 0 mixes faster than a Gaussian one.
        step = math.copysign(1.0, random.uniform(stream) - 0.5) + 0.35 * random.normal(stream)
        new.scales[which] = (math.sqrt(now.scales[which]) + steps[which] * step) ** 2
        place(problem, gram, shift, new, False)
        is_taken = _move_scale(problem, now, new, which, stream)
        steps[which] *= math.exp(tuning * (is_taken - 0.35))
