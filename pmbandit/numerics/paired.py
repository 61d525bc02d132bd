"""Every arm's predictor for many visitors, each of whom has a posterior draw of their own."""

import math

import numpy as np

from pmbandit.numerics import tape
from pmbandit.numerics.gaussian import Packing, bounds, marginal, marginals, noise_sd, scatter
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.linear import Rows
from pmbandit.numerics.random import Stream, normal

type Program = tuple[tape.Tape, Rows, Mask]
"""A tape, its table, and ``tape.dependence``."""

LANES = 64  # visitors at a time


@inline
def _add_terms(
    program: Program, work: Floats, eta: Floats, points: Floats, places: Ints, design: Floats
) -> None:
    """Add the terms in the registers to each lane's η, at that lane's point.

    With ``places`` there are no points, and each coefficient's load goes to its row of ``design``.
    """
    (_, constants, terms), (from_, to, loads, levels), depends = program
    for t in range(len(terms)):
        factor, chooser = np.uint64(terms[t, 0]), np.uint64(terms[t, 1])
        # An entry that no input chooses is the same in all lanes.
        run, start = 1 if depends[1, chooser] else eta.size, 0
        while start < eta.size:
            part, position = range(np.uint64(start), np.uint64(start + run)), work[chooser, start]
            entry = int(constants[terms[t, 2] + int(position)]) if position >= 0 else 0
            level = levels[entry] if position >= 0 else math.nan
            if level != 0:
                for i in part:
                    eta[i] += work[factor, i] * level if work[factor, i] != 0 else 0.0
            for k in range(from_[entry], from_[entry + 1]):
                load, column = loads[k], np.uint64(to[k])
                if places.size:
                    # Another arm's coefficient has a factor of 0 here, and a place in the array.
                    place = np.uint64(places[column])
                    for i in part:
                        design[place, i] += work[factor, i] * load
                else:
                    for i in part:
                        eta[i] += work[factor, i] * load * points[i, column]
            start += run


@inline
def _run(
    program: Program, arm: int, is_new: bool, played: Ints, inputs: Floats, work: Floats
) -> None:
    """Fill the registers for an arm. Unless the inputs are new, only the arm's own change."""
    for i in range(played.size):
        played[i] = arm
    tape.run(program[0], played, inputs, program[2][0, : 0 if is_new else len(work)], work)


@inline
def fill_design(
    program: Program,
    packing: Packing,
    arm: int,
    is_new: bool,
    played: Ints,
    inputs: Floats,
    work: Floats,
    offset: Floats,
    design: Floats,
) -> None:
    """Write an arm's offset and its block's design, with a column for each lane of ``played``.

    The design needs as many rows as the widest block has coefficients.
    """
    for i in range(played.size):
        offset[i] = 0.0
    for j in range(bounds(packing, packing[2][arm])[2]):
        for i in range(played.size):
            design[j, i] = 0.0
    _run(program, arm, is_new, played, inputs, work)
    _add_terms(program, work, offset, inputs, packing[1][0], design)


@kernel
def predict(program: Program, arms: int, points: Floats, inputs: Floats) -> Floats:
    """η of each arm at point i and row i of the inputs, of shape (arms, points)."""
    out, most = np.zeros((arms, len(points))), min(len(points), LANES)
    work, played = np.empty((len(program[0][0]), most)), np.empty(most, np.int64)
    for first in range(0, len(points), LANES):
        lanes = min(LANES, len(points) - first)
        for arm in range(arms):
            _run(program, arm, arm == 0, played[:lanes], inputs[first:], work)
            eta = out[arm, first : first + lanes]
            _add_terms(program, work, eta, points[first:], played[:0], work)
    return out


@kernel
def draw_one(
    program: Program,
    packing: Packing,
    noise_of_arm: Ints,
    prior: Floats,
    factors: Floats,
    sums: Floats,
    inputs: Floats,
    stream: Stream,
    out: Floats,
) -> None:
    """``draw`` for one visitor. It is quicker, since the arms can take the lanes."""
    arms, repeated = np.empty(len(out), np.int64), np.empty((len(out), inputs.shape[1]))
    x, sds = np.empty(packing[1].shape[1]), np.ones(prior.shape[1] + 1)
    for arm in range(len(out)):
        arms[arm] = arm
        for k in range(inputs.shape[1]):
            repeated[arm, k] = inputs[0, k]
    rows = tape.design(program[0], program[1], x.size, arms, repeated, np.int64(0))[0]
    for noise in range(prior.shape[1]):
        sds[noise] = noise_sd(stream, prior, sums, noise)
    for arm in range(len(out)):
        begin, end, size = bounds(packing, packing[2][arm])
        scatter(rows, arm, packing, x[:size])
        mean, variance = marginal(factors[begin:end], x[:size])
        spread = sds[noise_of_arm[arm]] * math.sqrt(variance)
        out[arm, 0] = rows[3][arm] + mean + spread * normal(stream)


@kernel
def draw(
    program: Program,
    packing: Packing,
    noise_of_arm: Ints,
    prior: Floats,
    factors: Floats,
    sums: Floats,
    inputs: Floats,
    stream: Stream,
    out: Floats,
) -> None:
    """Fill column i of ``out`` with a joint draw of the arms' η at row i of the inputs.

    Each arm must have a Gaussian block of its own. Given the noise its η is then one independent
    normal, so no coefficient is drawn. ``prior`` and ``sums`` are those of ``noise_sd``.
    """
    most, widest = min(len(inputs), LANES), 0
    for block in range(len(packing[0]) - 1):
        widest = max(widest, bounds(packing, block)[2])
    work, played = np.empty((len(program[0][0]), most)), np.empty(most, np.int64)
    design, variances = np.empty((widest, most)), np.empty(most)
    sds = np.ones((prior.shape[1] + 1, most))  # The last row stands for a known noise.
    for first in range(0, len(inputs), LANES):
        lanes = min(LANES, len(inputs) - first)
        for noise in range(prior.shape[1]):
            for i in range(lanes):
                sds[noise, i] = noise_sd(stream, prior, sums, noise)
        for arm in range(len(out)):
            begin, end, size = bounds(packing, packing[2][arm])
            eta, spread = out[arm, first : first + lanes], sds[noise_of_arm[arm]]
            for i in range(lanes):
                variances[i] = 0.0
            some = inputs[first:]
            fill_design(program, packing, arm, arm == 0, played[:lanes], some, work, eta, design)
            marginals(factors[begin:end], design[:size], eta, variances)
            for i in range(lanes):
                variances[i] = spread[i] * math.sqrt(variances[i])
            for i in range(lanes):
                eta[i] += variances[i] * normal(stream)
