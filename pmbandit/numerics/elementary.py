"""Elementary functions and random numbers for loops over many points.

None calls a library or branches, so a loop around them compiles to vector instructions.
"""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.random import Stream
from pmbandit.numerics.vectors import exp_negative

_STEP = 0x9E3779B97F4A7C15
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_SMALLEST = float(np.finfo(np.float64).smallest_normal)


@inline
def log_positive(x: float) -> float:
    """log x to 1e-15, for a finite x above 1e-308, by the series of 2·artanh((m − 1)/(m + 1))."""
    word = np.float64(x).view(np.int64)
    power = (word - _ROOT_HALF) >> 52
    m = np.int64(word - (power << 52)).view(np.float64)
    s = (m - 1.0) / (m + 1.0)
    q = s * s
    series = 2 / 9 + q * (2 / 11 + q * (2 / 13 + q * (2 / 15 + q * (2 / 17))))
    series = 2.0 + q * (2 / 3 + q * (2 / 5 + q * (2 / 7 + q * series)))
    return float(np.int32(power) * math.log(2.0) + s * series)


@inline
def log(x: float) -> float:
    """log x, for any x."""
    is_tiny = x < _SMALLEST
    value = log_positive(x * 2.0**60 if is_tiny else x) - (60 * math.log(2.0) if is_tiny else 0.0)
    other = x if x > 0 else -math.inf if x == 0 else math.nan
    return value if (x > 0) & (x < math.inf) else other


@inline
def exp(x: float) -> float:
    """exp x, for any x. It is 0 below −700."""
    value = exp_negative(x if x < 709.0 else 709.0)  # its method holds on both sides of 0
    return value if x < 709.0 else x * math.inf


@inline
def reserve(stream: Stream, count: int) -> np.uint64:
    """Move a stream past ``count`` words, which ``word`` then gives in any order."""
    start = np.uint64(stream[0])
    stream[0] = start + np.uint64(count) * np.uint64(_STEP)
    return start


@inline
def word(start: np.uint64, i: int) -> np.uint64:
    """What ``random.bits`` would give at its call number i."""
    z = start + np.uint64(i + 1) * np.uint64(_STEP)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint64(z ^ (z >> np.uint64(31)))


@inline
def two_uniforms(bits: np.uint64) -> tuple[float, float]:
    """Two uniform draws of 32 bits each, strictly between 0 and 1."""
    one, mask = np.uint64(0x3FF0000000080000), np.uint64(0x000FFFFFFFF00000)
    high = np.uint64((bits >> np.uint64(12)) & mask | one).view(np.float64)
    low = np.uint64((bits << np.uint64(20)) & mask | one).view(np.float64)
    return float(high - 1.0), float(low - 1.0)


@kernel
def fill_normal(stream: Stream, out: Floats) -> None:
    """Fill a vector of even length with draws of N(0, 1), by Box and Muller's method.

    They end at 6.7, which one in 10¹¹ would pass.
    """
    half = out.size // 2
    start, other = reserve(stream, half), out[half:]
    for i in range(half):
        u, v = two_uniforms(word(start, i))
        out[i], other[i] = math.sqrt(-2.0 * log_positive(u)), (v - 0.5) * (0.5 * math.pi)
    for i in range(half):
        radius, a = out[i], other[i]  # a quarter of the angle, which is doubled twice
        q = a * a
        sin = 1 / 120 + q * (-1 / 5040 + q * (1 / 362880 + q * (-1 / 39916800)))
        cos = 1 / 24 + q * (-1 / 720 + q * (1 / 40320 + q * (-1 / 3628800 + q * (1 / 479001600))))
        sin, cos = a + a * q * (-1 / 6 + q * sin), 1.0 + q * (-0.5 + q * cos)
        sin, cos = 2.0 * sin * cos, 1.0 - 2.0 * sin * sin
        out[i], other[i] = radius * (1.0 - 2.0 * sin * sin), radius * 2.0 * sin * cos
