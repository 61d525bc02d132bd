"""The additive method (Durante, 2019): the posterior is a normal plus a truncated normal."""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.sun.rejection import PIECE_SECONDS
from pmbandit.backends.sun.tilting import Tilting, step_seconds
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.rows import ProbitRows
from pmbandit.numerics.tilting import filter_observations

_MOST_BYTES = 150e6
_MOST_SET_UP = 5.0
"""Seconds. The acceptance rate is known only after the set-up, and a refusal must come soon."""


def _filter_seconds(counts: ProbitRows) -> float:
    return 1e-9 * (50 + 2 * counts.arms * (5 + 0.15 * counts.rank) + 0.4 * counts.rank**2)


def _set_up_seconds(counts: ProbitRows) -> float:
    newton = 1e-9 * (300 + 40 * counts.rank + 0.5 * counts.rank**2)
    return 4e-4 + counts.observations * (_filter_seconds(counts) + newton)


def least_seconds(counts: ProbitRows, draws: int) -> float:
    """The work on the set-up and ``draws`` if no proposal were rejected."""
    return _set_up_seconds(counts) + draws * counts.observations * step_seconds(counts.rank)


class Additive(Tilting):
    """Draws the latent values of all observations, and then the coefficients given those."""

    def __init__(self, counts: ProbitRows) -> None:
        size, rank = round(counts.observations), counts.rank
        memory, seconds = 8.0 * size * (4 * rank + 20), _set_up_seconds(counts)
        if memory > _MOST_BYTES or seconds > _MOST_SET_UP:
            raise SamplingBudgetExceeded(
                f"needs an estimated {seconds:.2g} s and {memory / 1e6:,.0f} MB before its first "
                "proposal, which is beyond its reach at any budget"
            )
        signed = np.ascontiguousarray(np.concatenate([counts.design, -counts.design]))
        offsets = np.concatenate([counts.offset, -counts.offset])
        left = np.concatenate([counts.successes, counts.failures])
        moments = np.stack([offsets, np.zeros_like(offsets), 1 + np.square(signed).sum(axis=1)])
        self._root = np.eye(rank)
        chosen, gains = np.empty(size, np.int64), np.empty((size, rank))
        scales, shifts = np.empty(size), np.empty(size)
        stride = int(PIECE_SECONDS / _filter_seconds(counts)) + 1
        for at in range(0, size, stride):
            part = slice(at, at + stride)
            out = chosen[part], scales[part], shifts[part], gains[part]
            filter_observations(signed, left, moments, self._root, *out)
        rows, low = signed[chosen] / scales[:, None], -offsets[chosen] / scales
        super().__init__(rows, low, np.full(size, np.inf), shifts, gains, scales**-2)

    def finish(self, accepted: Floats, rng: Generator) -> Floats:
        """Add to the coefficients' mean given the latent values their spread around it."""
        accepted += rng.standard_normal(accepted.shape) @ self._root.T
        return accepted
