"""Random numbers inside kernels.

A stream is one 64-bit SplitMix counter in an array. Handing a NumPy ``Generator`` to a kernel
costs more than a whole decision, and a counter is free to make, one per piece of parallel work.
Streams are always seeded from a ``Generator``.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.vectors import total

type Stream = NDArray[np.uint64]

_LAYERS = 1024


def new_streams(rng: np.random.Generator, count: int = 1) -> Stream:
    """``count`` counters. The array is itself a stream, and so is each ``[i : i + 1]``."""
    return np.asarray(rng.bit_generator.random_raw(count), dtype=np.uint64)


@inline
def bits(stream: Stream) -> np.uint64:
    """64 random bits."""
    z = stream[0] + np.uint64(0x9E3779B97F4A7C15)
    stream[0] = z
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.uint64(z ^ (z >> np.uint64(31)))


@inline
def _fraction(word: np.uint64) -> float:
    return float((np.int64(word >> np.uint64(12)) + 0.5) * 2.0**-52)


@inline
def uniform(stream: Stream) -> float:
    """A uniform draw, strictly between 0 and 1."""
    return _fraction(bits(stream))


@inline
def below(stream: Stream, n: int) -> int:
    """A uniform integer from 0 to n − 1."""
    return int(uniform(stream) * n)


def _ziggurat(
    edge: float, tail: float, density: Callable[[float], float], inverse: Callable[[float], float]
) -> tuple[Floats, Floats]:
    """Widths and heights of equal-area layers under a falling density (Marsaglia and Tsang)."""
    area = edge * density(edge) + tail
    widths = [area / density(edge), edge]
    for _ in range(_LAYERS - 2):
        widths.append(inverse(area / widths[-1] + density(widths[-1])))
    widths.append(0.0)
    return np.array(widths), np.array([density(x) for x in widths])


# The edges at which 1,024 layers close exactly at the mode.
_NORMAL_EDGE, _EXP_EDGE = 4.038849846109505, 9.256164544265543
_NORMAL_X, _NORMAL_Y = _ziggurat(
    _NORMAL_EDGE,
    math.sqrt(math.pi / 2) * math.erfc(_NORMAL_EDGE / math.sqrt(2)),
    lambda x: math.exp(-0.5 * x * x),
    lambda y: math.sqrt(-2 * math.log(y)),
)
_EXP_X, _EXP_Y = _ziggurat(
    _EXP_EDGE, math.exp(-_EXP_EDGE), lambda x: math.exp(-x), lambda y: -math.log(y)
)


@inline
def exponential(stream: Stream) -> float:
    """A draw of Exp(1)."""
    while True:
        word = bits(stream)
        i = word & np.uint64(_LAYERS - 1)
        j = i + np.uint64(1)
        x: float = _fraction(word) * _EXP_X[i]
        if x < _EXP_X[j]:
            return x
        if i == 0:
            return _EXP_EDGE - math.log(uniform(stream))
        if _EXP_Y[i] + uniform(stream) * (_EXP_Y[j] - _EXP_Y[i]) < math.exp(-x):
            return x


@inline
def normal(stream: Stream) -> float:
    """A draw of N(0, 1)."""
    while True:
        word = bits(stream)
        i = word & np.uint64(_LAYERS - 1)
        j = i + np.uint64(1)
        x: float = (np.int64(word) >> 11) * 2.0**-52 * _NORMAL_X[i]
        if abs(x) < _NORMAL_X[j]:
            return x
        if i == 0:
            while True:
                excess = -math.log(uniform(stream)) / _NORMAL_EDGE
                if excess * excess < -2.0 * math.log(uniform(stream)):
                    return math.copysign(_NORMAL_EDGE + excess, x)
        height = _NORMAL_Y[i] + uniform(stream) * (_NORMAL_Y[j] - _NORMAL_Y[i])
        if height < math.exp(-0.5 * x * x):
            return x


@inline
def gamma(stream: Stream, shape: float) -> float:
    """A draw of Gamma(shape, 1), by Marsaglia and Tsang's method with a tighter squeeze."""
    if shape == 1.0:
        return exponential(stream)
    boost = 1.0
    if shape < 1.0:
        boost = math.exp(-exponential(stream) / shape)
        shape += 1.0
    d = shape - 1.0 / 3.0
    c = 1.0 / math.sqrt(9.0 * d)
    while True:
        x = normal(stream)
        root = 1.0 + c * x
        if root > 0:
            v, u = root * root * root, uniform(stream)
            # The log acceptance is at least −¾·d·y⁴/min(1, 1 + y), with y = c·x.
            if (1.0 - u) * min(1.0, root) > 0.75 * d * (c * x) ** 4:
                return d * v * boost
            if math.log(u) < 0.5 * x * x + d * (1.0 - v + math.log(v)):
                return d * v * boost


@inline
def beta(stream: Stream, a: float, b: float) -> float:
    """A draw of Beta(a, b), for shapes that are not both so tiny that their draws underflow."""
    x, y = gamma(stream, a), gamma(stream, b)
    return x / (x + y)


@kernel
def poisson(stream: Stream, mean: float) -> float:
    """A Poisson draw: inversion for small means, else Hörmann's transformed rejection."""
    if mean < 12.0:
        k, term = 0.0, math.exp(-mean)
        left = uniform(stream) - term
        while left > 0 and term > 0:
            k += 1.0
            term *= mean / k
            left -= term
        return k
    b = 0.931 + 2.53 * math.sqrt(mean)
    a = 0.02483 * b - 0.059
    while True:
        u, v = uniform(stream) - 0.5, uniform(stream)
        margin = 0.5 - abs(u)
        k = float(np.floor((2.0 * a / margin + b) * u + mean + 0.43))
        if margin >= 0.07 and v <= 0.9277 - 3.6224 / (b - 2.0):
            return k
        hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b)
        if k >= 0 and math.log(v * hat) <= k * math.log(mean) - mean - math.lgamma(k + 1.0):
            return k


@inline
def normal_above(stream: Stream, low: float) -> float:
    """A draw of N(0, 1) given that it exceeds ``low`` (Robert's exponential proposal)."""
    if not low > 0.3:
        while True:
            x = normal(stream)
            if low >= 0:
                x = abs(x)
            if not x <= low:
                return x
    rate = 0.5 * (low + math.sqrt(low * low + 4.0)) if low < 1e8 else low
    while True:
        x = low + exponential(stream) / rate
        if not (x - rate) * (x - rate) > 2.0 * exponential(stream):
            return x


@kernel
def normal_between(stream: Stream, low: float, high: float) -> float:
    """A draw of N(0, 1) given that it lies between two limits, which may be infinite."""
    sign = 1.0
    if low + high < 0:
        low, high, sign = -high, -low, -1.0
    peak = max(low, 0.0)
    if (high - peak) * (high + peak) > 2.5:  # wide: most one-sided draws land inside
        while True:
            x = normal_above(stream, low)
            if x < high:
                return sign * x
    while True:
        x = low + (high - low) * uniform(stream)
        if not (x - peak) * (x + peak) > 2.0 * exponential(stream):
            return sign * x


@kernel
def fill_normal(stream: Stream, out: Floats) -> None:
    """Fill a contiguous array with draws of N(0, 1)."""
    flat = out.reshape(-1)
    for i in range(flat.size):
        flat[i] = normal(stream)


def standard_normal(stream: Stream, *shape: int) -> Floats:
    """An array of draws of N(0, 1)."""
    out = np.empty(shape)
    fill_normal(stream, out)
    return out


@kernel
def fill_categorical(stream: Stream, weights: Floats, out: Ints) -> None:
    """Fill ``out`` with independent positions, each with a chance proportional to its weight."""
    if out.size == 1:  # one scan is cheaper than a table of running totals
        left = uniform(stream) * total(weights)
        for i in range(weights.size):
            if weights[i] > 0:
                out[0], left = i, left - weights[i]
                if left <= 0:
                    break
        return
    totals = np.cumsum(weights)
    for i in range(out.size):
        point = uniform(stream) * totals[-1]
        low, high = 0, totals.size - 1
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if totals[middle] < point else (low, middle)
        out[i] = low


def categorical(stream: Stream, weights: Floats, n: int) -> Ints:
    """``n`` independent positions, each with a chance proportional to its weight."""
    out = np.empty(n, np.int64)
    fill_categorical(stream, weights, out)
    return out
