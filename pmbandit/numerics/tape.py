"""The design of a row, computed by a straight-line program from the row's arm and inputs.

Instruction i is (operation, a, b, c) and fills register i, for many rows at once. The predictor is
then a sum of terms, each a register times an entry of a table. An entry is affine in the
coefficients, and is held as one of ``linear.Rows``.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmbandit.numerics.jit import Floats, Ints, Mask, kernel
from pmbandit.numerics.linear import Rows

type Tape = tuple[Ints, Floats, Ints]
"""Instructions, constants and terms. A term is (its factor's register, a position's register, and
where the list of entries to which that position refers starts among the constants)."""

CONSTANT, ARM, INPUT, POSITION, LOOK_UP, PICK, SWITCH = range(7)
ADD, MUL, DIV, POW, MAX, MIN, LESS, AT_MOST, EQUAL, UNEQUAL, FLOOR_DIV, MOD = range(7, 19)
ABS, SIGN, FLOOR, CEIL, TRUNC, ROUND, SINGLE, SQRT, EXP, EXPM1, LOG, LOG1P = range(19, 31)
SIN, COS, TAN, ARCTAN, TANH, ARCSINH, SIGMOID, SOFTPLUS, ERF, ERFC, LOG_GAMMA = range(31, 42)
_LANES = 64  # rows at a time, so that the registers stay in the first-level cache


@kernel
def scalar_operation(operation: int, x: float, y: float) -> float:
    """The operations that are not worth a loop of their own."""
    if operation == POW:
        return float(np.power(x, y))
    if operation == MAX:
        return float(np.maximum(x, y))
    if operation == MIN:
        return float(np.minimum(x, y))
    if operation == LESS:
        return 1.0 if x < y else 0.0
    if operation == AT_MOST:
        return 1.0 if x <= y else 0.0
    if operation == EQUAL:
        return 1.0 if x == y else 0.0
    if operation == UNEQUAL:
        return 1.0 if x != y else 0.0
    if operation == FLOOR_DIV:
        return float(np.floor_divide(x, y))
    if operation == MOD:
        return float(np.mod(x, y))
    if operation == ABS:
        return abs(x)
    if operation == SIGN:
        return float(np.sign(x))
    if operation == FLOOR:
        return float(np.floor(x))
    if operation == CEIL:
        return float(np.ceil(x))
    if operation == TRUNC:
        return float(np.trunc(x))
    if operation == ROUND:
        return float(np.rint(x))
    if operation == SINGLE:
        return float(np.float64(np.float32(x)))
    if operation == SQRT:
        return float(np.sqrt(x))
    if operation == EXP:
        return math.exp(x)
    if operation == EXPM1:
        return math.expm1(x)
    if operation == LOG:
        return float(np.log(x))
    if operation == LOG1P:
        return float(np.log1p(x))
    if operation == SIN:
        return math.sin(x)
    if operation == COS:
        return math.cos(x)
    if operation == TAN:
        return math.tan(x)
    if operation == ARCTAN:
        return math.atan(x)
    if operation == TANH:
        return math.tanh(x)
    if operation == ARCSINH:
        return math.asinh(x)
    if operation == SIGMOID:
        return 1.0 / (1.0 + math.exp(-x))
    if operation == SOFTPLUS:
        return float(np.logaddexp(0.0, x))
    if operation == ERF:
        return math.erf(x)
    if operation == ERFC:
        return math.erfc(x)
    return math.lgamma(x)


@kernel
def run(tape: Tape, arms: Ints, inputs: Floats, wanted: Mask, out: Floats) -> None:
    """Fill lane i of the registers for ``arms[i]`` and ``inputs[i]``. An empty mask wants all."""
    code, constants, _ = tape
    lanes = arms.size
    for r in range(len(code)):
        if wanted.size and not wanted[r]:
            continue
        operation, a, b, c = code[r, 0], code[r, 1], code[r, 2], code[r, 3]
        if operation == INPUT:
            for i in range(lanes):
                out[r, i] = inputs[i, a]
        elif operation == CONSTANT:
            for i in range(lanes):
                out[r, i] = constants[a]
        elif operation == ARM:
            for i in range(lanes):
                out[r, i] = arms[i]
        elif operation == POSITION:  # As in NumPy, a negative one counts from the end.
            for i in range(lanes):
                x = out[a, i]
                out[r, i] = (x + b if x < 0 else x) if -b <= x < b else math.nan
        elif operation == LOOK_UP:
            for i in range(lanes):
                x = out[a, i]
                out[r, i] = constants[b + int(x)] if x >= 0 else math.nan
        elif operation == PICK:
            for i in range(lanes):
                x = out[a, i]
                out[r, i] = out[int(constants[b + int(x)]), i] if x >= 0 else math.nan
        elif operation == SWITCH:
            for i in range(lanes):
                out[r, i] = out[b, i] if out[a, i] != 0 else out[c, i]
        elif operation == ADD:
            for i in range(lanes):
                out[r, i] = out[a, i] + out[b, i]
        elif operation == MUL:
            for i in range(lanes):
                out[r, i] = out[a, i] * out[b, i]
        elif operation == DIV:
            for i in range(lanes):
                out[r, i] = out[a, i] / out[b, i]
        else:
            for i in range(lanes):
                out[r, i] = scalar_operation(operation, out[a, i], out[b, i])


@kernel
def registers(tape: Tape, arms: Ints, inputs: Floats) -> Floats:
    """The values of all registers, of shape (registers, rows)."""
    out = np.empty((len(tape[0]), arms.size))
    run(tape, arms, inputs, np.empty(0, np.bool_), out)
    return out


@kernel
def _doubled(array: NDArray[Any]) -> NDArray[Any]:
    """The array with as much room after it. NumPy's own functions take long to compile."""
    out = np.empty(2 * array.size, array.dtype)
    for i in range(array.size):
        out[i] = array[i]
    return out


@kernel
def design(
    tape: Tape, table: Rows, size: int, arms: Ints, inputs: Floats, register: int | np.int64
) -> tuple[Rows, Floats]:
    """The design of rows with ``size`` coefficients, and one register's value in each.

    Where the design is not finite, the offset is NaN.
    """
    code, constants, terms = tape
    from_, to, loads, levels = table
    starts, offset = np.zeros(arms.size + 1, np.int64), np.zeros(arms.size)
    held, every = np.empty(arms.size), np.empty(0, np.bool_)
    room = arms.size * min(len(terms), 32) + size
    columns, values = np.empty(room, np.int64), np.empty(room)
    work, slot = np.empty((len(code), min(arms.size, _LANES))), np.full(size, -1)
    for first in range(0, arms.size, _LANES):
        end = min(first + _LANES, arms.size)
        run(tape, arms[first:end], inputs[first:end], every, work)
        for row in range(first, end):
            start, level = starts[row], 0.0
            if start + size > columns.size:
                columns, values = _doubled(columns), _doubled(values)
            used, lane = start, np.uint64(row - first)  # Unsigned, so that no index is wrapped.
            for t in range(len(terms)):
                factor = work[np.uint64(terms[t, 0]), lane]
                position = work[np.uint64(terms[t, 1]), lane]
                if factor == 0:
                    continue
                if not position >= 0:
                    level = math.nan
                    continue
                entry = np.uint64(constants[np.uint64(terms[t, 2] + int(position))])
                level += factor * levels[entry]
                begin, stop = np.uint64(from_[entry]), np.uint64(from_[entry + np.uint64(1)])
                if not abs(factor) < math.inf and stop > begin:
                    level = math.nan
                    continue
                for k in range(begin, stop):
                    column, free = np.uint64(to[k]), np.uint64(used)
                    if slot[column] < start:
                        slot[column], columns[free], values[free] = used, to[k], factor * loads[k]
                        used += 1
                    else:
                        values[np.uint64(slot[column])] += factor * loads[k]
            starts[row + 1], offset[row] = used, level
            held[row] = work[register, row - first]
    return (starts, columns[: starts[-1]], values[: starts[-1]], offset), held


def operands(operation: int, a: int, b: int, c: int) -> tuple[int, ...]:
    """The registers that an instruction names. ``PICK`` also reads those of its list."""
    count = 3 if operation == SWITCH else 2 if ADD <= operation < ABS else 1
    return (a, b, c)[: count if operation > INPUT else 0]


def dependence(tape: Tape) -> Mask:
    """Whether each register may depend on the arm (row 0), and on the inputs (row 1)."""
    depends = np.zeros((2, len(tape[0])), bool)
    for r, (operation, *fields) in enumerate(tape[0].tolist()):
        own = operation in (ARM, PICK), operation in (INPUT, PICK)
        depends[:, r] = depends[:, list(operands(operation, *fields))].any(axis=1) | own
    return depends
