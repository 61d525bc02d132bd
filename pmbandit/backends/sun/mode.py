"""The posterior's mode, around which the envelope and the ellipsoids are built."""

from typing import NamedTuple

import numpy as np

from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics.envelope import climb
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import PROBIT, binomial_rows
from pmbandit.numerics.rows import ProbitRows

_LOWEST_PEAK = -1e13
"""Beyond this, rounding in the log likelihood would change the chance of acceptance by 0.1%."""


class Mode(NamedTuple):
    """The point, and there each arm's predictor η and log likelihood ℓ, with ℓ′ and −ℓ″."""

    point: Floats
    eta: Floats
    values: Floats
    slopes: Floats
    bends: Floats


def find_mode(counts: ProbitRows) -> Mode:
    """By Newton's method. Any centre gives valid bounds; the mode gives tight ones."""
    terms = np.array([counts.offset, counts.successes, counts.failures, np.zeros(counts.arms)])
    point, columns = np.zeros(counts.rank), np.ascontiguousarray(counts.design.T)
    for _ in range(200):
        if not climb(columns, terms, point):
            break
    eta = counts.offset + counts.design @ point
    mode = Mode(point, eta, *binomial_rows(PROBIT, eta, counts.successes, counts.failures))
    if not (peak := mode.values.sum()) > _LOWEST_PEAK:
        raise SamplingBudgetExceeded(
            f"cannot be exact in double precision at a log likelihood of {peak:.2g}"
        )
    return mode
