"""Small loops, written so that they compile to vector instructions."""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, inline, reduction


@reduction
def total(x: Floats) -> float:
    """Σ x."""
    out = 0.0
    for i in range(x.size):
        out += x[i]
    return out


@reduction
def dot(x: Floats, y: Floats) -> float:
    """Σ x·y."""
    out = 0.0
    for i in range(x.size):
        out += x[i] * y[i]
    return out


@inline
def exp_negative(x: float) -> float:
    """exp(x) for x ≤ 0, to 1e-14, and 0 below −700. Unlike ``math.exp`` it vectorises."""
    y = x if x > -700.0 else -700.0
    k = np.floor(y * (1.0 / math.log(2.0)) + 0.5)
    r = (y - k * 0.693147180369123816490) - k * 1.90821492927058770002e-10
    series = 1 / 5040 + r * (1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800))))
    series = 1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * series)))
    power = np.int64((np.int64(k) + 1023) << 52).view(np.float64)
    return float((1.0 + r * (1.0 + r * (0.5 + r * series))) * power) if x > -700.0 else 0.0


@reduction
def largest(x: Floats) -> float:
    """max x, for an array without NaN."""
    lanes = np.full(16, -math.inf)
    for first in range(0, x.size, 16):
        part = x[first : first + 16]
        for i in range(part.size):
            lanes[i] = part[i] if part[i] > lanes[i] else lanes[i]
    return float(lanes.max())
