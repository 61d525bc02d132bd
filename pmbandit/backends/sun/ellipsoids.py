"""The ellipsoid method, which accepts the more the nearer the posterior is to a normal."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pmbandit.backends.sun.mode import Mode
from pmbandit.backends.sun.rejection import Estimate, Rejection
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics import ellipsoids
from pmbandit.numerics.ellipsoids import SLABS, TAIL_SD
from pmbandit.numerics.envelope import guide_table
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOG_ROOT_TAU
from pmbandit.numerics.random import Stream
from pmbandit.numerics.rows import ProbitRows

_MOST_SET_UP = 4.0
"""Seconds. The acceptance rate is known only after the set-up, and a refusal must come soon."""
_USUAL_SHRINKS = 30
LOG_TAIL_SHARE = -7.0
"""The most that the tail's envelope may weigh beside the posterior."""


class Layer(NamedTuple):
    """Down to ``depth``, D(d) ≥ |Lᵀd|²/2 − slack·|Lᵀd|, where L is ``root``."""

    depth: float
    slack: float
    log_det: float
    root: Floats
    inverse: Floats
    sds: Floats
    """Of each arm's predictor, were LLᵀ the precision."""

    def radius(self, depth: float) -> float:
        """The largest |Lᵀd| at which D is at most ``depth``."""
        return self.slack + math.sqrt(self.slack**2 + 2 * depth)


def _shrink_seconds(counts: ProbitRows) -> float:
    return 1e-9 * (5000 + counts.arms * (15 + 0.15 * counts.rank**2) + 0.3 * counts.rank**3)


def _proposal_seconds(counts: ProbitRows) -> tuple[float, float]:
    """The work on any proposal, and the further work on one that the tangents let pass."""
    projection = 0.01 * counts.design.size + 0.08 * np.count_nonzero(counts.design)
    terms = np.count_nonzero(counts.successes) + np.count_nonzero(counts.failures)
    first = 12 + 2.5 * counts.rank + 0.2 * counts.rank**2 + 0.4 * counts.arms + projection
    return 1e-9 * first, 1e-9 * (2 * counts.rank + 1.5 * terms + projection)


def least_seconds(counts: ProbitRows, draws: int) -> float:
    """The work on the set-up and ``draws`` if no proposal were rejected."""
    return _USUAL_SHRINKS * _shrink_seconds(counts) + draws * sum(_proposal_seconds(counts))


def check_reach(counts: ProbitRows) -> None:
    """Refuse a set-up that would take too long."""
    if (seconds := _USUAL_SHRINKS * _shrink_seconds(counts)) > _MOST_SET_UP:
        raise SamplingBudgetExceeded(
            f"needs an estimated {seconds:.2g} s before its first proposal, which is beyond "
            "its reach at any budget"
        )


class Ellipsoids(Rejection):
    """Uniform draws from a stack of ellipsoids, each around a level set of the posterior."""

    def __init__(self, counts: ProbitRows, mode: Mode, draws: int) -> None:
        self.width = rank = counts.rank
        self.step_seconds, further = _proposal_seconds(counts)
        self.steps = 1 + max(round(further / self.step_seconds), 1)
        design = np.ascontiguousarray(counts.design)
        self._columns = np.ascontiguousarray(design.T)
        self._terms = np.array([mode.eta, counts.successes, counts.failures, mode.values])
        self._gradient = mode.slopes @ design - mode.point
        slack, identity = math.sqrt(self._gradient @ self._gradient), np.eye(rank)
        prior = Layer(math.inf, slack, 0.0, identity, identity, np.sqrt((design**2).sum(axis=1)))
        laplace = self._shrunk(prior, 0.0, 0.0)

        # Everywhere exp(−D) ≤ exp(slack² − |d|²/4). Below the floor, a height is less than the
        # geometric mean of that and exp(−floor).
        log_tail_volume = rank * (LOG_ROOT_TAU + math.log(TAIL_SD))
        log_normal_volume = rank * LOG_ROOT_TAU - laplace.log_det
        tail_depth = log_tail_volume - log_normal_volume - LOG_TAIL_SHARE
        floor = slack**2 + 2 * tail_depth
        layers = [*self._layers(prior, floor, laplace, draws / _shrink_seconds(counts))][::-1]

        ends, slacks, log_dets = np.array([layer[:3] for layer in layers[:-1]]).T
        starts = np.append(-0.5 * slacks[0] ** 2, ends[:-1])
        widths = (ends - starts)[:, None] / SLABS
        tops, slacks = starts[:, None] + widths * np.arange(SLABS), slacks[:, None]
        radii = slacks + np.sqrt(slacks**2 + 2 * (tops + widths))
        log_ball = 0.5 * rank * math.log(math.pi) - math.lgamma(0.5 * rank + 1)
        log_volumes = log_ball + rank * np.log(radii) - log_dets[:, None]
        masses = log_volumes - tops + np.log(-np.expm1(-widths))
        masses = np.append(masses, log_tail_volume - tail_depth)
        heaviest = float(masses.max())
        totals = np.exp(masses - heaviest).cumsum()
        log_total = heaviest + math.log(totals[-1])
        totals /= totals[-1]
        log_peak = mode.values.sum() - 0.5 * mode.point @ mode.point - rank * LOG_ROOT_TAU
        self.log_bound = float(log_peak + log_total)
        log_rate = min(log_normal_volume - log_total, 0.0)
        seconds = self.step_seconds + further * math.exp(log_rate)
        self.forecast = Estimate(log_rate, math.inf, seconds, 0.0)
        """What a pilot would find if the posterior had the mass of Laplace's approximation."""
        cover = ellipsoids.Cover(
            np.array([layer.root for layer in layers]),
            np.array([layer.inverse for layer in layers]),
            np.append(tops, floor),
            radii.ravel(),
            tail_depth,
            totals,
            guide_table(totals),
        )
        lines = ellipsoids.tangents(self._terms, laplace.sds)
        self._arrays = ellipsoids.Target(design, self._terms, mode.point), lines, cover

    def _shrunk(self, outer: Layer, depth: float, radius: float) -> Layer:
        root, inverse, sds = (
            np.zeros(outer.root.shape),
            np.zeros(outer.root.shape),
            outer.sds.copy(),
        )
        log_det, slack = ellipsoids.shrink(
            self._columns, self._terms, self._gradient, radius, sds, root, inverse
        )
        if math.isnan(slack):
            raise SamplingBudgetExceeded(
                "cannot be exact in double precision, as the posterior is far narrower in some "
                "directions than in others"
            )
        return Layer(depth, slack, log_det, root, inverse, sds)

    def _fitted(self, layer: Layer, depth: float) -> Layer:
        """Shrink a deeper layer's ellipsoid around the level set at ``depth``, while that gains."""
        for _ in range(_USUAL_SHRINKS):
            outer, layer = layer, self._shrunk(layer, depth, layer.radius(depth))
            if layer.log_det - outer.log_det < 0.15:
                break
        return layer

    def _layers(self, layer: Layer, floor: float, laplace: Layer, rate: float) -> Iterator[Layer]:
        """From the prior inward, with ``rate`` draws wanted per second that a layer costs."""
        yield layer
        rank, depth = self.width, floor
        # Nearly all of a log-concave density's mass lies between these depths.
        shallow = max(0.5 * rank - math.sqrt(rank), 0.1 * rank + 0.5)
        deep = rank + 3 * math.sqrt(rank) + 3
        while True:
            yield (layer := self._fitted(layer, depth))
            if depth <= shallow:
                return
            # Thinner layers fit closer, which pays as far as there are proposals to save.
            proposals = math.exp(min(0.7 * (laplace.log_det - layer.log_det), 50))
            worth = rate * self.step_seconds * (proposals + self.steps - 1)
            thickness = min(max(4 / math.sqrt(worth), 0.05), 1.0)
            depth = max(depth / 4, deep) if depth > 1.1 * deep else depth / (1 + thickness)

    def propose(self, stream: Stream, out: Floats, gaps: Floats, most: int) -> tuple[int, int, int]:
        return ellipsoids.propose(stream, *self._arrays, self.steps, out, gaps, most)
