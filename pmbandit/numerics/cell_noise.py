"""The noise of one cell of arm and period, for many draws of all other parameters.

``eta`` has a row for each data row of the cell and a column per draw, and lacks the noise.
``unit`` is each draw's sd of Normal rewards, or 1.
"""

import math

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.walk_rewards import terms

type Cell = tuple[int, Floats, Floats, Floats]
"""The link, ``eta``, and each row's total and rest."""


@inline
def _conditional(
    cell: Cell, i: int, sd: float, unit: float, z: float
) -> tuple[float, float, float]:
    """The log density of the noise over its sd, with its slope and curvature."""
    link, eta, total, rest = cell
    level, slope, curvature, weight = -0.5 * z * z, -z, 1.0, 1.0 / (unit * unit)
    for r in range(total.size):
        found = terms(link, eta[r, i] + sd * z, total[r], rest[r])
        level += weight * found[0]
        slope += weight * found[1] * sd
        curvature += weight * max(found[2], 0.0) * sd * sd
    return level, slope, curvature


@kernel
def draw_noise(cell: Cell, sds: Floats, unit: Floats, stream: Stream) -> Floats:
    """Exact draws given the rows. The log density is concave, so two tangents lie above it."""
    out = np.empty(sds.size)
    for i in range(sds.size):
        mode, low, high, width = 0.0, -math.inf, math.inf, 1.0
        for _ in range(200):
            _, slope, curvature = _conditional(cell, i, sds[i], unit[i], mode)
            low, high = (mode, high) if slope > 0 else (low, mode)
            new, width = mode + slope / curvature, 1.0 / math.sqrt(curvature)
            if abs(new - mode) < 0.2 * width:
                break
            mode = new if low < new < high else 0.5 * (low + high)
        left = right = (0.0, 0.0, 0.0)
        for _ in range(60):
            left = _conditional(cell, i, sds[i], unit[i], mode - width)
            right = _conditional(cell, i, sds[i], unit[i], mode + width)
            if left[1] > 0 > right[1]:
                break
            width *= 2
        rise, fall = left[1], -right[1]
        peak = (right[0] - left[0] + width * (fall - rise)) / (rise + fall)
        height = left[0] + rise * (peak + width)
        while True:
            drop = random.exponential(stream)
            is_left = random.uniform(stream) * (rise + fall) < fall
            z = mode + peak + (-drop / rise if is_left else drop / fall)
            level = _conditional(cell, i, sds[i], unit[i], z)[0]
            if not level - height + drop < -random.exponential(stream):
                break
        out[i] = sds[i] * z
    return out
