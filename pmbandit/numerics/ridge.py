"""A ridge regression for each arm, in square-root form, which rounding cannot make indefinite.

An arm's factor is [R | z], with R upper triangular, R'R = ridge·I + Σ xx' and R'z = Σ x·reward.
Each x is 1 followed by the inputs.
"""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, inline, kernel


@inline
def _rotate_in(factor: Floats, row: Floats) -> None:
    """Add the equation in ``row`` by Givens rotations, which use it up."""
    for i in range(len(factor)):
        if row[i] != 0:
            length = math.sqrt(factor[i, i] ** 2 + row[i] ** 2)
            cosine, sine = factor[i, i] / length, row[i] / length
            upper, lower = factor[i, i:], row[i:]
            for j in range(lower.size):
                a, b = upper[j], lower[j]
                upper[j], lower[j] = cosine * a + sine * b, cosine * b - sine * a


@kernel
def add_pulls(factors: Floats, arm: int, inputs: Floats, at: int, n: float, total: float) -> None:
    """Add, in place, n pulls of an arm at the inputs in row ``at``."""
    row = np.empty(factors.shape[2])
    row[0], row[-1] = math.sqrt(n), total / math.sqrt(n)
    for j in range(inputs.shape[1]):
        row[1 + j] = row[0] * inputs[at, j]
    _rotate_in(factors[arm], row)


@kernel
def added(
    factors: Floats, ridge: float, fade: float, arms: Ints, inputs: Floats, batch: Floats
) -> Floats:
    """New factors: the old data times ``fade``, and a batch as ``tally.record`` takes it."""
    out, row = factors * math.sqrt(fade), np.empty(factors.shape[2])
    for arm in range(len(out) if fade < 1 else 0):  # The ridge itself does not fade.
        for i in range(row.size - 1):
            row[:], row[i] = 0.0, math.sqrt((1 - fade) * ridge)
            _rotate_in(out[arm], row)
    for i, arm in enumerate(arms):
        n, total = (1.0, batch[0, i]) if len(batch) == 1 else (batch[0, i], batch[1, i])
        if n > 0:
            add_pulls(out, arm, inputs, i, n, total)
    return out


@kernel
def upper_bounds(factors: Floats, inputs: Floats, alpha: float, sign: float) -> Floats:
    """sign·x'θ + α·√(x'(R'R)⁻¹x), of shape (arms, rows)."""
    arms, size = factors.shape[:2]
    out, x, squares = np.empty((arms, len(inputs))), np.empty((arms, size + 1)), np.empty(arms)
    for row in range(len(inputs)):
        for arm in range(arms):
            x[arm, 0], x[arm, size], squares[arm] = 1.0, 0.0, 0.0
            for j in range(size - 1):
                x[arm, 1 + j] = inputs[row, j]
        # This solves R'v = x, and leaves −v'z in the last entry. The arms take turns, so that none
        # waits for its own division.
        for i in range(size):
            for arm in range(arms):
                v = x[arm, i] / factors[arm, i, i]
                squares[arm] += v * v
                for j in range(np.uint64(i + 1), np.uint64(size + 1)):
                    x[arm, j] -= v * factors[arm, i, j]
        for arm in range(arms):
            out[arm, row] = alpha * math.sqrt(squares[arm]) - sign * x[arm, size]
    return out
