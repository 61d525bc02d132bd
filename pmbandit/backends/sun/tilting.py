"""Minimax tilting (Botev, 2017): the saddle point, and the sampler that rests on it."""

from typing import NamedTuple

import numpy as np

from pmbandit.backends.sun.rejection import Rejection
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics import tilting
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream
from pmbandit.numerics.truncated import interval_moments

_AIM = 1e-6
_TOLERANCE = 1e-3
"""In the log of the bound."""


def step_seconds(rank: int) -> float:
    """The nominal work on one coordinate of a proposal."""
    return 1e-9 * (18 + 0.25 * rank)


class Tilting(Rejection):
    """Draws x from N(0, I) given low ≤ Lx ≤ high, for a unit lower triangular L.

    Without ``gains``, L is ``rows`` and the draws are x. With them, L is rows @ gains.T below the
    diagonal, LLᵀ is rows @ rows.T + diag(noise), and the draws are x @ gains. ``start`` is a guess
    at (L − I)x.
    """

    def __init__(
        self,
        rows: Floats,
        low: Floats,
        high: Floats,
        start: Floats,
        gains: Floats | None = None,
        noise: Floats | float = 0.0,
    ) -> None:
        self.steps, self.width = rows.shape
        self.step_seconds = step_seconds(self.width)
        saddle = _saddle(rows, noise, low, high, start)
        slope, intercept, self.log_bound = saddle.slope, saddle.intercept, saddle.log_bound
        # This tilt cancels x from the sum of the tangents, which leaves a bound that is constant.
        if gains is None:
            tilt, gains = slope @ np.tril(rows, -1), rows[:0]
        else:
            later = np.cumsum((rows * slope[:, None])[:0:-1], axis=0)[::-1]
            tilt = np.append(np.einsum("kj,kj->k", gains[:-1], later), 0.0)
        self._arrays = rows, gains, np.column_stack([low, high, tilt, intercept, slope])

    def propose(self, stream: Stream, out: Floats, gaps: Floats, most: int) -> tuple[int, int, int]:
        return tilting.propose(stream, *self._arrays, out, gaps, most)


class _Tangents(NamedTuple):
    """Tangents at the shifts c, whose slopes h are the means of the shifted intervals."""

    point: Floats
    slope: Floats
    intercept: Floats
    variance: Floats
    residual: Floats
    """(LLᵀ − I)·h − c, the gradient of ``log_bound`` in h."""
    log_bound: float
    rounding: float
    """The error that floating point may put into a log weight."""


def _saddle(
    rows: Floats, noise: Floats | float, low: Floats, high: Floats, start: Floats
) -> _Tangents:
    """The tangents with the least bound, which is convex in their slopes, by Newton's method."""

    def touch(point: Floats) -> _Tangents:
        log_mass, slope, variance = interval_moments(low - point, high - point)
        intercept, pulled, own = log_mass - slope * point, slope @ rows, (noise - 1) * slope
        log_bound = float(0.5 * (pulled @ pulled + own @ slope) + intercept.sum())
        rounding = 4e-16 * float(np.abs(slope) @ np.abs(point) - log_mass.sum() + 1)
        residual = rows @ pulled + own - point
        return _Tangents(point, slope, intercept, variance, residual, log_bound, rounding)

    with np.errstate(all="ignore"):  # a step that overflows is halved like any other bad one
        now = touch(start)
        # A few steps are the rule. The hundreds that a vague prior can take must not become a wait.
        for _ in range(min(max(50_000_000 // (len(rows) * (rows.shape[1] + 100)), 25), 500)):
            step = _newton_step(rows, noise, now.variance, now.residual)
            excess = abs(float((1 - now.variance) * step @ now.residual))
            if not (np.abs(step) > _AIM * (1 + np.abs(now.point))).any():
                break
            tries = 40 if excess > 100 * now.rounding else 1
            trials = (touch(now.point + step / 2**halvings) for halvings in range(tries))
            better = next((trial for trial in trials if trial.log_bound < now.log_bound), None)
            if better is None:
                break
            now = better
    if not excess <= _TOLERANCE:
        raise SamplingBudgetExceeded(f"found no saddle point (Newton decrement {excess:.1g})")
    if not now.rounding <= _TOLERANCE:
        raise SamplingBudgetExceeded(
            f"cannot be exact in double precision at a log probability of {now.log_bound:.2g}"
        )
    return now


def _newton_step(rows: Floats, noise: Floats | float, variance: Floats, residual: Floats) -> Floats:
    """Solve (diag(variance + noise·w) + rows·rowsᵀ·diag(w))·step = residual; w = 1 − variance."""
    size, rank = rows.shape
    weight = 1 - variance
    diagonal = variance + noise * weight
    try:
        if size <= 2 * rank:
            return np.linalg.solve(np.diag(diagonal) + rows @ rows.T * weight, residual)
        weighted = rows.T * (weight / diagonal)  # Woodbury's identity: no size × size array
        inner = np.linalg.solve(np.eye(rank) + weighted @ rows, weighted @ residual)
    except np.linalg.LinAlgError:
        return np.full(size, np.nan)
    return (residual - rows @ inner) / diagonal
