"""The envelope method (Nygren and Nygren, 2006), whose cost does not grow with the counts."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.backends.sun.mode import Mode
from pmbandit.backends.sun.rejection import PIECE_SECONDS, Rejection, count_pieces
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics import envelope
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import Stream
from pmbandit.numerics.rows import ProbitRows
from pmbandit.numerics.threads import parallel_map

PAIR_CURVATURE = 0.94
"""Below the curvature of −log Φ(η) − log Φ(−η) everywhere; its least is 0.942, at η = ±3.1."""
_MOST_BYTES = 80e6
_MOST_SET_UP = 4.0
"""Seconds. The acceptance rate is known only after the set-up, and a refusal must come soon."""
_REPAIR_COST = 10
"""In proposals."""


def _step_seconds(counts: ProbitRows) -> float:
    return 1e-9 * (30 + 22 * counts.rank + counts.arms * (4 + 0.1 * counts.rank))


def least_seconds(counts: ProbitRows, draws: int) -> float:
    """The work on the frame and ``draws`` if no proposal were rejected."""
    return 6e-5 + 1e-9 * counts.arms * counts.rank**2 + draws * _step_seconds(counts)


class Grid(NamedTuple):
    """A choice of cuts, and what it would cost if the posterior were normal."""

    counts: Ints
    pieces: Floats
    boxes: int
    draws: float
    acceptance: float
    seconds: float


class Frame:
    """Axes through the mode, along which the posterior is N(0, I) times a log-concave factor.

    Each pair of a success and a failure bends the log likelihood by at least a fixed amount
    everywhere. That much moves into the normal part, so the planes have less to cover.
    """

    def __init__(self, counts: ProbitRows, mode: Mode) -> None:
        design, successes, failures = counts.design, counts.successes, counts.failures
        self.mode, self.peak = mode.point, float(mode.values.sum())
        certain = PAIR_CURVATURE * np.minimum(successes, failures)
        # Singular values, since squaring the design would lose the prior beside large counts.
        _, singular, rotation = np.linalg.svd(design * np.sqrt(certain)[:, None], False)
        spreads = 1 / np.hypot(1, singular)
        whitening = rotation.T * spreads
        whitened = design @ whitening
        curvatures, axes = np.linalg.eigh(whitened.T * (mode.bends - certain) @ whitened)
        self.curvatures = np.maximum(curvatures, 0.0)
        self.axes = whitening @ axes
        self.columns, self.pull = np.ascontiguousarray((whitened @ axes).T), self.mode @ self.axes
        self.terms = np.array([mode.eta, successes, failures, certain])
        self.log_scale = float(np.log(spreads).sum() - 0.5 * self.mode @ self.mode)
        self.step_seconds = _step_seconds(counts)

    def grid(self, draws: float, budget: float, free_boxes: int) -> Grid:
        """The cuts that make ``draws`` cheapest, if the first ``free_boxes`` cost nothing."""
        affordable = min(_MOST_SET_UP, budget / 2) / self.step_seconds
        most = min(affordable, _MOST_BYTES / (9 * len(self.mode) + 32))
        counts, pieces, log_rate = envelope.plan_grid(
            self.curvatures, float(draws), float(free_boxes), most
        )
        boxes, acceptance = math.prod(counts.tolist()), math.exp(max(log_rate, -600))
        seconds = self.step_seconds * (boxes + draws / acceptance)
        return Grid(counts, pieces, boxes, max(draws, free_boxes), acceptance, seconds)


class Envelope(Rejection):
    """A tangent plane over each box of a grid, and draws from under them."""

    def __init__(self, frame: Frame, grid: Grid) -> None:
        self._frame, self.width = frame, len(frame.mode)
        self.steps, self.step_seconds = 1, frame.step_seconds
        height = envelope.Height(frame.columns, frame.terms, frame.pull)
        codes = np.empty((grid.boxes, self.width), np.uint8)
        planes, masses = np.empty((grid.boxes, self.width + 1)), np.empty(grid.boxes)
        # A lighter box would be proposed too seldom to pay for its repair.
        laplace = frame.peak - 0.5 * float(np.log1p(frame.curvatures).sum())
        negligible = laplace + math.log(_REPAIR_COST / grid.draws)
        stride = min(
            -(-grid.boxes // count_pieces(grid.boxes * self.step_seconds)),
            int(PIECE_SECONDS / _REPAIR_COST / self.step_seconds) + 1,
        )

        def fill(first: int) -> None:
            part = slice(first, first + stride)
            out = codes[part], planes[part], masses[part]
            envelope.fill_boxes(
                height, grid.counts, grid.pieces, frame.peak, negligible, first, *out
            )

        parallel_map(fill, range(0, grid.boxes, stride))
        heaviest = float(masses.max())
        if not math.isfinite(heaviest):
            raise SamplingBudgetExceeded("has weights beyond the range of floating point")
        totals = np.exp(masses - heaviest).cumsum()
        self.log_bound = frame.log_scale + heaviest + math.log(totals[-1])
        totals /= totals[-1]
        self._arrays = height, grid.pieces, codes, planes, totals, envelope.guide_table(totals)

    def propose(self, stream: Stream, out: Floats, gaps: Floats, most: int) -> tuple[int, int, int]:
        return envelope.propose(stream, *self._arrays, out, gaps, most)

    def finish(self, accepted: Floats, rng: Generator) -> Floats:
        """Leave the frame."""
        points: Floats = accepted @ self._frame.axes.T
        points += self._frame.mode
        return points
