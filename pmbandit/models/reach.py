"""Finds which parameters each arm's rows can reach, whatever their inputs are.

It runs a tape on sets. A register holds all values that it may take, as an array of shape (arms,
values) in which NaN stands for any number. So it may find too much, but never too little.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pmbandit.models.program import Value, terms_of
from pmbandit.numerics import tape
from pmbandit.numerics.jit import Floats, Ints

_MOST_VALUES = 1_000_000
_COMPARISONS = (tape.LESS, tape.AT_MOST, tape.EQUAL, tape.UNEQUAL)
_ANY = np.full((1, 1), np.nan)


def entries_by_arm(
    program: tape.Tape, eta: Value, known: Floats, levels: Sequence[int]
) -> tuple[Ints, Ints]:
    """All pairs of an arm and an entry of the table that can meet.

    ``known`` is each register's value for each arm, at any one row of inputs. ``levels`` is the
    number of levels of each encoded input, or 0.
    """
    values, pairs = _possible_values(program, known, levels), [np.empty((2, 0), np.int64)]
    every = np.arange(known.shape[1])
    for (_, entry), factor in zip(terms_of(eta), program[2][:, 0], strict=True):
        arms = every[np.broadcast_to((values[factor] != 0).any(axis=1), every.shape)]
        positions = [
            np.arange(size)[None] if np.isnan(x := values[by.number]).any() else x.astype(np.int64)
            for by, size in zip(entry.by, entry.options.shape, strict=True)
        ]
        at = _crossed([np.broadcast_to(x, (len(every), x.shape[1]))[arms] for x in positions])
        owner, met = np.broadcast_arrays(arms.reshape(-1, *[1] * len(at)), entry.options[*at])
        pairs.append(np.array([owner.ravel(), met.ravel()]))
    arms, entries = np.hstack(pairs)
    return arms, entries


def _crossed[T: np.generic](sets: Sequence[NDArray[T]]) -> list[NDArray[T]]:
    """The sets along an axis each, so that they broadcast to all their combinations."""
    axes = range(1, len(sets) + 1)
    return [np.expand_dims(x, tuple(a for a in axes if a != own)) for own, x in enumerate(sets, 1)]


def _possible_values(program: tape.Tape, known: Floats, levels: Sequence[int]) -> list[Floats]:
    code, constants, _ = program
    values: list[Floats] = []
    by_input = tape.dependence(program)[1]
    for r, (operation, a, b, c) in enumerate(code.tolist()):
        sets = [values[x] for x in tape.operands(operation, a, b, c)]
        if not by_input[r]:
            found = known[r, :, None]
        elif operation == tape.INPUT:
            found = np.arange(float(levels[a]))[None] if levels[a] else _ANY
        elif operation in _COMPARISONS:
            found = np.array([[0.0, 1.0]])
        elif max(map(len, sets)) * math.prod(x.shape[1] for x in sets) > _MOST_VALUES:
            found = _ANY
        else:
            with np.errstate(all="ignore"):
                found = _combined(operation, _crossed(sets), constants, b)
        values.append(_ANY if np.isnan(found).all() else found.reshape(len(found), -1))
    return values


def _combined(operation: int, sets: list[Floats], constants: Floats, b: int) -> Floats:
    """An operation on each combination of its operands' values."""
    x, y, z = np.broadcast_arrays(*(sets * 3)[:3])
    match operation:
        case tape.ADD:
            return np.asarray(x + y)
        case tape.MUL:
            return np.where((x == 0) | (y == 0), 0.0, x * y)
        case tape.DIV:
            return np.where(x == 0, 0.0, x / y)
        case tape.TRUNC:
            return np.trunc(x)
        case tape.MIN | tape.MAX:
            return np.asarray(np.minimum(x, y) if operation == tape.MIN else np.maximum(x, y))
        case tape.SWITCH:
            return np.concatenate([np.where(x == 0, z, y), np.where(np.abs(x) > 0, y, z)], axis=1)
        case tape.POSITION:
            return np.where((x >= -b) & (x < b), x % b, np.nan)
        case tape.LOOK_UP:
            return np.where(x >= 0, constants[b + np.nan_to_num(x).astype(np.int64)], np.nan)
    return _ANY
