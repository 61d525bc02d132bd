"""Weighs a sample by new rows, which spares most rounds of a live loop a new chain.

The points hold no noise. That of a cell is drawn, given the cell's earlier rows, when new ones
arrive. The state keeps it for the latest few ``cells``, as a row of ``noise`` each. A part with
spreads has no such draw, as its likelihood is not log-concave. Its chain leaves the noise of the
last periods in the state, and late rows for an earlier one need a new chain.
"""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State
from pmbandit.backends.drift.cells import Cells, by_cell, by_part, cell_numbers
from pmbandit.history import Statistics
from pmbandit.models.drift import DriftPredictor
from pmbandit.models.drift_parts import Part
from pmbandit.models.ordered_logit import chances
from pmbandit.numerics import cell_noise
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.particles import reweight
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.walk_rewards import log_likelihoods

_MOST_ROWS = 2000  # in one cell or one batch; beyond it a new chain costs little more
_ROWS_AT_ONCE = 64
SPARE_CELLS = 64


def _log_likelihood(part: Part, points: Floats, new: Cells, at: int, noise: Floats) -> Floats:
    """That of the rows of one cell, at each point."""
    first, last = new.first_row[at : at + 2]
    gain, spreads = np.zeros(len(points)), np.empty((0, 0))
    if part.spread is not None:
        spreads = np.ascontiguousarray(points.T[part.first_spread + new.played])
    for start in range(first, last, _ROWS_AT_ONCE):
        rows = slice(start, min(start + _ROWS_AT_ONCE, last))
        eta = part.predict(points, new.arms[rows], new.inputs[rows]) + noise
        if part.shares is None:
            log_likelihoods(new.rewards, start, eta, spreads, gain)
            continue
        row, category = (tallies := new.rewards.tallies[rows]).nonzero()
        found = chances(points.T[part.first_spread :], eta[row], category)
        gain += (tallies[row, category, None] * np.log(np.maximum(found, 1e-300))).sum(axis=0)
    if part.static.noise is None:
        return gain / part.sigma**2
    unit, pulls, squares = part.units(points), new.rewards.rest, new.rewards.squares
    gain = (gain - 0.5 * squares[first:last].sum()) / unit**2
    return np.asarray(gain - pulls[first:last].sum() * np.log(unit))


def _noise(
    part: Part, points: Floats, statistics: Statistics, number: int, rng: Generator
) -> Floats | None:
    """A cell's noise given its known rows, or None if it cannot be drawn cheaply."""
    rows = statistics.rows
    assert rows is not None
    earlier = np.flatnonzero(cell_numbers(part, rows)[: rows.known] == number)
    seen = by_cell(part, statistics.take(earlier))
    if len(seen.arms) > (_MOST_ROWS if part.spread is None else 0):
        return None
    cell = part.link, part.predict(points, seen.arms, seen.inputs), *seen.rewards[1:3]
    sds = points[:, part.first_level - 1]
    return cell_noise.draw_noise(cell, sds, part.units(points), new_streams(rng))


def reweighted(
    drift: DriftPredictor, state: State, statistics: Statistics, rng: Generator
) -> State | None:
    """The state after the new rows, or None if under half of its draws would stay effective."""
    rows = statistics.rows
    assert rows is not None
    # A discount takes a share of the known rows' likelihood away, which needs all of their noise.
    if rows.faded != 1 and (drift.periods or rows.faded < 0.5):
        return None
    shares = [(slice(rows.known, None), 1.0)]
    shares += [] if rows.faded == 1 else [(slice(rows.known), 1 - 1 / rows.faded)]
    cells, noise, weights = state["cells"], state["noise"], state["weights"]
    kept, gain = len(drift.parts) * (drift.arms + SPARE_CELLS), np.zeros(len(weights))
    for which, share in shares:
        changes = by_part(drift, statistics.take(which))
        for index, (part, points) in enumerate(drift.split(state["points"])):
            new = by_cell(part, changes[index])
            if len(new.arms) > _MOST_ROWS:
                return None
            for at, number in enumerate(new.numbers):
                key, own = index * drift.periods * drift.arms + number, np.zeros(1)
                if drift.periods and key not in cells:
                    drawn = _noise(part, points, by_part(drift, statistics)[index], number, rng)
                    if drawn is None:
                        return None
                    cells, noise = np.r_[key, cells[:kept]], np.vstack([drawn, noise[:kept]])
                if drift.periods:
                    own = noise[np.argmax(cells == key)]
                gain += share * _log_likelihood(part, points, new, at, own)
                weights, _, size = reweight(state["weights"], gain, 1.0)
                if size <= 0.5 * len(weights):
                    return None
    return {**state, "weights": weights, "cells": cells, "noise": noise}
