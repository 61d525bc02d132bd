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
            for j in range(i, row.size):
                upper = factor[i, j]
                factor[i, j], row[j] = (
                    cosine * upper + sine * row[j],
                    cosine * row[j] - sine * upper,
                )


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
            row[0], row[-1] = math.sqrt(n), total / math.sqrt(n)
            for j in range(inputs.shape[1]):
                row[1 + j] = row[0] * inputs[i, j]
            _rotate_in(out[arm], row)
    return out


@kernel
def upper_bounds(factors: Floats, inputs: Floats, alpha: float) -> Floats:
    """x'θ + α·√(x'(R'R)⁻¹x), of shape (arms, rows)."""
    out, x = np.empty((len(factors), len(inputs))), np.empty(factors.shape[2])
    for row in range(len(inputs)):
        for arm in range(len(factors)):
            factor, squares = factors[arm], 0.0
            x[0], x[-1] = 1.0, 0.0
            for j in range(inputs.shape[1]):
                x[1 + j] = inputs[row, j]
            for i in range(len(factor)):  # This solves R'v = x, and leaves −v'z in the last entry.
                v = x[i] / factor[i, i]
                squares += v * v
                for j in range(i + 1, x.size):
                    x[j] -= v * factor[i, j]
            out[arm, row] = alpha * math.sqrt(squares) - x[-1]
    return out
