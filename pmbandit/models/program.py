"""Builds the program that gives a row's design, from arithmetic on symbols."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pmbandit.models.predictor import NotRecognised
from pmbandit.numerics import tape
from pmbandit.numerics.jit import Ints

_LARGEST_TABLE = 10_000_000


@dataclass(frozen=True, slots=True)
class Register:
    """A number that follows from the row's arm and inputs."""

    number: int


type Scalar = float | Register


@dataclass(slots=True, eq=False)
class Entry:
    """An entry of the table of parameters, which some positions choose: ``options[*by]``."""

    options: Ints
    by: tuple[Register, ...] = ()


@dataclass(slots=True, eq=False)
class Form:
    """A sum of terms, each a number that the row gives times an entry."""

    terms: list[tuple[Scalar, Entry]]


type Value = Scalar | Form
_ONE = Entry(np.array(0))


def terms_of(x: Value) -> list[tuple[Scalar, Entry]]:
    """Any value as a sum of terms. Entry 0 of the table is the number 1."""
    return x.terms if isinstance(x, Form) else [(x, _ONE)] * (x != 0)


class Program:
    """The instructions and the table's entries so far. Equal ones are made once."""

    def __init__(self) -> None:
        self._code: dict[tuple[int, ...], Register] = {}
        self._constants: dict[bytes, int] = {}
        self._stored = 0
        self._sizes: dict[Register, int] = {}
        self._products: dict[tuple[int, ...], int] = {}
        self.factors: list[tuple[int, ...]] = [()]
        """For each entry of the table, the parameters of which it is the product."""
        self.parameters = 0
        self.arm = self.instruction(tape.ARM)

    def instruction(self, operation: int, a: int = 0, b: int = 0, c: int = 0) -> Register:
        """The register that holds an instruction's result."""
        return self._code.setdefault((operation, a, b, c), Register(len(self._code)))

    def _store(self, numbers: Any) -> int:
        array = np.asarray(numbers, dtype=np.float64)
        if (key := array.tobytes()) not in self._constants:
            self._constants[key], self._stored = self._stored, self._stored + array.size
        return self._constants[key]

    def register(self, x: Value) -> int:
        """The number of the register that holds a value."""
        if isinstance(x, Form):
            raise NotRecognised("its predictor is not linear in its parameters")
        if not isinstance(x, Register):
            x = self.instruction(tape.CONSTANT, self._store(x))
        return x.number

    def apply(self, operation: int, *operands: Value) -> Register:
        """An operation on numbers that the row gives."""
        return self.instruction(operation, *map(self.register, operands))

    def parameter(self) -> Form:
        """The next number that follows from the parameters alone."""
        self.factors.append((self.parameters,))
        self.parameters += 1
        return Form([(1.0, Entry(np.array(len(self.factors) - 1)))])

    def add(self, x: Value, y: Value) -> Value:
        """x + y."""
        if isinstance(x, Form) or isinstance(y, Form):
            return Form(terms_of(x) + terms_of(y))
        if not (isinstance(x, Register) or isinstance(y, Register)):
            return float(x) + float(y)
        return x if y == 0 else y if x == 0 else self.apply(tape.ADD, x, y)

    def multiply(self, x: Value, y: Value) -> Value:
        """x·y. Whether a product of parameters is linear shows when the table is read."""
        if not (isinstance(x, Form) or isinstance(y, Form)):
            return self._times(x, y)
        pairs = ((a, b) for a in terms_of(x) for b in terms_of(y))
        return Form([(self._times(f, g), self._product(i, j)) for (f, i), (g, j) in pairs])

    def _times(self, x: Scalar, y: Scalar) -> Scalar:
        if not (isinstance(x, Register) or isinstance(y, Register)):
            return float(x) * float(y)
        return x if y == 1 or x == 0 else y if x == 1 or y == 0 else self.apply(tape.MUL, x, y)

    def _product(self, x: Entry, y: Entry) -> Entry:
        if x is _ONE or y is _ONE:
            return y if x is _ONE else x

        def entry(i: int, j: int) -> int:
            if not (i and j):
                return i or j
            if (key := self.factors[i] + self.factors[j]) not in self._products:
                self._products[key] = len(self.factors)
                self.factors.append(key)
            return self._products[key]

        by, options = self._aligned([x, y])
        return Entry(np.vectorize(entry, otypes=[np.int64])(*options), by)

    def _aligned(self, entries: Sequence[Entry]) -> tuple[tuple[Register, ...], Ints]:
        """The entries' options along the same positions, stacked."""
        by = tuple(dict.fromkeys(position for entry in entries for position in entry.by))
        shape = [self._sizes[position] for position in by]
        if len(entries) * np.prod(shape, dtype=float) > _LARGEST_TABLE:
            raise NotRecognised("its predictor combines too many levels")
        if all(entry.by == by for entry in entries):
            return by, np.array([entry.options for entry in entries])
        grid = dict(zip(by, np.indices(shape, sparse=True), strict=True))
        options = (entry.options[tuple(map(grid.__getitem__, entry.by))] for entry in entries)
        return by, np.array([np.broadcast_to(x, shape) for x in options])

    def divide(self, x: Value, y: Value) -> Value:
        """x / y."""
        if isinstance(x, Form):
            return Form([(self.apply(tape.DIV, f, y), entry) for f, entry in x.terms])
        return self.apply(tape.DIV, x, y)

    def switch(self, condition: Value, x: Value, y: Value) -> Value:
        """x where the condition holds, else y."""
        if not (isinstance(x, Form) or isinstance(y, Form)):
            return self.apply(tape.SWITCH, condition, x, y)
        kept = [(self.apply(tape.SWITCH, condition, f, 0.0), entry) for f, entry in terms_of(x)]
        others = [(self.apply(tape.SWITCH, condition, 0.0, f), entry) for f, entry in terms_of(y)]
        return Form([*kept, *others])

    def position(self, index: Value, size: int) -> Register:
        """An index into an axis of this size. Out of its range, the row has no design."""
        position = self.instruction(tape.POSITION, self.register(index), size)
        self._sizes[position] = size
        return position

    def _flat(self, by: Sequence[Register]) -> int:
        flat: Value = 0.0
        for position in by:
            flat = self.add(self.multiply(flat, float(self._sizes[position])), position)
        return self.register(flat)

    def choose(self, options: NDArray[Any], by: tuple[Register, ...]) -> Value:
        """``options[*by]``, for an array of values."""
        listed = options.ravel().tolist()
        if not any(isinstance(x, Form) for x in listed):
            return self._choose_number(listed, by)
        terms = []
        for term in zip_longest(*map(terms_of, listed), fillvalue=(0.0, _ONE)):
            inner, stacked = self._aligned([entry for _, entry in term])
            stacked = stacked.reshape(options.shape + stacked.shape[1:])
            distinct = tuple(dict.fromkeys(by + inner))  # A position used twice is a diagonal.
            axes = [distinct.index(position) for position in by + inner]
            entry = Entry(np.einsum(stacked, axes, list(range(len(distinct)))), distinct)
            terms.append((self._choose_number([factor for factor, _ in term], by), entry))
        return Form(terms)

    def _choose_number(self, options: list[Scalar], by: tuple[Register, ...]) -> Scalar:
        if len(set(options)) == 1:
            return options[0]
        if any(isinstance(x, Register) for x in options):
            numbers = [*map(self.register, options)]
            return self.instruction(tape.PICK, self._flat(by), self._store(numbers))
        return self.instruction(tape.LOOK_UP, self._flat(by), self._store(options))

    def finished(self, eta: Value) -> tuple[tape.Tape, Ints]:
        """The tape of a predictor, and the entries that it uses, which the tape numbers from 0."""
        terms = terms_of(eta)
        used = np.unique(np.concatenate([[0], *(entry.options.ravel() for _, entry in terms)]))
        listed = [
            (self.register(f), self._flat(entry.by), self._store(used.searchsorted(entry.options)))
            for f, entry in terms
        ]
        constants = np.frombuffer(b"".join(self._constants)).copy()
        code = np.array(list(self._code), np.int64)
        return (code, constants, np.array(listed, np.int64).reshape(-1, 3)), used
