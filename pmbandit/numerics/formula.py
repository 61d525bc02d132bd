"""Runs a straight-line program at many points at once. Points are columns.

A step is (operation, target, a, b, c), with the operations of ``tape`` on numbered slots. The
first slots hold the point. ``LINEAR`` fills its target with row ``a`` of some linear combinations
of slots, so that a whole sum or a row of a matrix product is one step.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import elementary, tape
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.linear import Rows, predict_arm

LINEAR = -1
_LANES = 256


class Formula(NamedTuple):
    """A program, and the slots that hold its results when it ends."""

    steps: Ints
    combinations: Rows
    slots: int
    results: Ints


@inline
def _apply(operation: int, x: Floats, y: Floats, z: Floats, out: Floats) -> None:
    if operation == tape.MUL:
        for i in range(_LANES):
            out[i] = x[i] * y[i]
    elif operation == tape.DIV:
        for i in range(_LANES):
            out[i] = x[i] / y[i]
    elif operation == tape.SWITCH:
        for i in range(_LANES):
            chosen, other = y[i], z[i]
            out[i] = chosen if x[i] != 0 else other
    elif operation in (tape.LESS, tape.AT_MOST, tape.EQUAL):
        if_less = 0.0 if operation == tape.EQUAL else 1.0
        if_equal = 0.0 if operation == tape.LESS else 1.0
        for i in range(_LANES):
            a, b = x[i], y[i]
            out[i] = if_less if a < b else if_equal if a == b else 0.0
    elif operation in (tape.MIN, tape.MAX):
        sign = 1.0 if operation == tape.MIN else -1.0
        for i in range(_LANES):
            a, b = x[i], y[i]
            out[i] = a if (sign * a < sign * b) | math.isnan(a) else b
    elif operation == tape.ABS:
        for i in range(_LANES):
            out[i] = abs(x[i])
    elif operation == tape.EXP:
        for i in range(_LANES):
            out[i] = elementary.exp(x[i])
    elif operation == tape.LOG:
        for i in range(_LANES):
            out[i] = elementary.log(x[i])
    elif operation == tape.LOG1P:  # the second term restores what 1 + x has rounded away
        for i in range(_LANES):
            lost = x[i] - ((1.0 + x[i]) - 1.0)
            out[i] = elementary.log(1.0 + x[i]) + (lost if abs(x[i]) < 0.1 else 0.0)
    else:
        for i in range(_LANES):
            out[i] = tape.scalar_operation(operation, x[i], y[i])


@kernel
def evaluate(formula: Formula, points: Floats) -> Floats:
    """The results at each point, of shape (results, points)."""
    steps, combinations, slots, results = formula
    size, n = points.shape
    out, room = np.empty((results.size, n)), np.zeros(slots * _LANES + 8)
    skip = (-np.int64(room.ctypes.data) & 63) // 8  # each slot starts a cache line
    work = room[skip : skip + slots * _LANES].reshape(slots, _LANES)
    for first in range(0, n, _LANES):
        width = min(_LANES, n - first)
        for j in range(size):
            source = points[j, first:]
            for i in range(width):
                work[j, i] = source[i]
        for k in range(len(steps)):
            operation, target, a = steps[k, 0], work[steps[k, 1]], steps[k, 2]
            if operation == LINEAR:
                predict_arm(combinations, a, work, np.int64(0), target)
            else:
                _apply(operation, work[a], work[steps[k, 3]], work[steps[k, 4]], target)
        for j in range(results.size):
            source, target = work[results[j]], out[j, first:]
            for i in range(width):
                target[i] = source[i]
    return out
