"""Weighs a sample by new rows, which spares most rounds of a live loop a new chain.

The points hold no noise. That of a cell is drawn, given the cell's earlier rows, when new ones
arrive. The state keeps it for the latest few ``cells``, as a row of ``noise`` each.
"""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State
from pmbandit.backends.drift.cells import by_cell, cell_numbers, totals_and_rest
from pmbandit.history import Statistics
from pmbandit.models.drift import DriftPredictor
from pmbandit.numerics import cell_noise, linear
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import new_streams

_MOST_ROWS = 2000  # in one cell or one batch; beyond it a new chain costs little more
_SPARE_CELLS = 64


def _cell(drift: DriftPredictor, points: Floats, seen: Statistics) -> cell_noise.Cell:
    assert seen.rows is not None
    eta = linear.predict(drift.rows_of(seen.rows.arms, seen.rows.inputs), points.T)
    return drift.link, eta, *totals_and_rest(drift.link, seen)


def reweighted(
    drift: DriftPredictor, state: State, statistics: Statistics, rng: Generator
) -> State | None:
    """The state after the new rows, or None if under half of its draws would stay effective."""
    rows, points = statistics.rows, state["points"]
    assert rows is not None
    new, numbers, first_row = by_cell(drift, statistics.take(slice(rows.known, None)))
    if rows.faded != 1 or len(new.pulls) > _MOST_ROWS:
        return None
    n, unit = len(points), drift.units(points)
    cells, noise, gain = state["cells"], state["noise"], np.zeros(n)
    weights = state["weights"]
    for at, number in enumerate(numbers):
        if number not in cells:
            earlier = np.flatnonzero(cell_numbers(drift, rows)[: rows.known] == number)
            seen = by_cell(drift, statistics.take(earlier)).statistics
            if len(seen.pulls) > _MOST_ROWS:
                return None
            sds, kept = points[:, drift.first_level - 1], slice(drift.arms + _SPARE_CELLS)
            drawn = cell_noise.draw_noise(_cell(drift, points, seen), sds, unit, new_streams(rng))
            cells, noise = np.r_[number, cells[kept]], np.vstack([drawn, noise[kept]])
        seen = new.take(slice(first_row[at], first_row[at + 1]))
        own = noise[np.argmax(cells == number)]
        cell_noise.add_log_likelihood(_cell(drift, points, seen), own, unit, gain)
        if drift.static.noise is not None:
            gain -= seen.pulls.sum() * np.log(unit) + 0.5 * seen.squares.sum() / unit**2
        weights = state["weights"] * np.exp(gain - gain.max())
        if not weights.sum() ** 2 > 0.5 * n * (weights @ weights) > 0:
            return None
    return {**state, "weights": weights / weights.sum(), "cells": cells, "noise": noise}
