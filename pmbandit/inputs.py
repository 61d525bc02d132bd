"""The inputs of a pull, and how a context that a user passes becomes rows of numbers."""

import datetime as dt
import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate, pairwise
from numbers import Real
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.arms import is_one_label
from pmbandit.numerics.jit import Floats

type Context = Mapping[str, Any] | pd.Series[Any] | pd.DataFrame | None

PLAIN_NUMBERS = frozenset({int, float, bool, np.int64, np.float64, np.float32, np.bool_})


class Input(NamedTuple):
    """Something that is known of each pull.

    Parameters
    ----------
    name
        Its name in a context.
    shape
        That of one pull's value.
    levels
        The labels, if the model sees the value as a position among them.
    columns
        The labels of a vector's entries, under which it may also be given.
    whole
        Whether it must be a whole number.
    decides
        Whether a decision depends on it. If not, it comes only with the reward.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.LinUCB(["a", "b"], ["age", "income"])
    >>> [(field.name, field.decides) for field in agent.inputs]
    [('age', True), ('income', True)]
    """

    name: str
    shape: tuple[int, ...] = ()
    levels: tuple[Any, ...] | None = None
    columns: tuple[Any, ...] | None = None
    whole: bool = False
    decides: bool = True


class Inputs:
    """A model's inputs, as ``agent.inputs`` gives them. Iterating yields each ``Input``.

    A pull's values are encoded as ``width`` floats, with levels as positions.

    Parameters
    ----------
    fields
        The inputs, in order.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.LinUCB(["a", "b"], ["age", "income"])
    >>> agent.inputs.names, agent.inputs.width
    (['age', 'income'], 2)
    """

    def __init__(self, fields: Iterable[Input] = ()) -> None:
        self.fields = tuple(fields)
        self.names = [field.name for field in self.fields]
        ends = [0, *accumulate(math.prod(field.shape) for field in self.fields)]
        self.slices = [slice(a, b) for a, b in pairwise(ends)]
        self.width = ends[-1]
        self.deciding = np.zeros(self.width, bool)
        """Which of the encoded numbers a decision depends on."""
        self.filler = np.ones(self.width)
        """What stands for the inputs that a decision does not need."""
        for field, where in zip(self.fields, self.slices, strict=True):
            self.deciding[where], self.filler[where] = field.decides, field.levels is None
        self.decide = any(field.decides for field in self.fields)
        """Whether a decision depends on any."""
        periods = [
            i for i, x in enumerate(self.fields) if x.name == "period" and x.levels and x.decides
        ]
        self.period = periods[0] if periods else None
        """The position of the input ``period``, which a decision may leave to the agent."""
        self.known = _names(self.fields)
        self.deciding_names = _names(field for field in self.fields if field.decides)
        self._positions = {
            field.name: _positions(field.levels)
            for field in self.fields
            if field.levels is not None
        }
        self._columns = {
            field.name: field.columns
            for field in self.fields
            if field.columns
            and _names(x for x in self.fields if x is not field).isdisjoint(field.columns)
        }
        """The columns under which a vector may be given, unless another input has one of them."""
        are_numbers = len(self) > 1 and all(field == Input(field.name) for field in self.fields)
        self._numbers = itemgetter(*self.names) if are_numbers else None
        self._format = f"{self.width}d"
        self._latest: tuple[tuple[Any, ...] | None, Floats | None] = None, None

    def __iter__(self) -> Iterator[Input]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Inputs":
        return self  # Its fields never change, so copies of an agent share it.

    def __repr__(self) -> str:
        return f"Inputs({', '.join(map(repr, self.names))})"

    def is_all_of(self, context: Context) -> bool:
        """Whether a context is none, or a plain mapping that names nothing but inputs."""
        return context is None or (type(context) is dict and self.known.issuperset(context))

    def named(self, context: Context) -> Any:
        """The context, if its values have names. None is an empty one."""
        if type(context) is dict or isinstance(context, Mapping | pd.Series | pd.DataFrame):
            return context
        if context is None:
            return {}
        raise TypeError(
            "context must be a DataFrame or a mapping, so that each value has a name, not "
            f"{type(context).__name__}" + (f"; the inputs are {self.names}" if self else "")
        )

    def in_period(self, context: Context, largest: Callable[[int], float]) -> Context:
        """The context, with the latest period that has data unless it names one.

        ``largest`` gives the largest value so far in a column of the encoded inputs.
        """
        if self.period is None or "period" in (given := self.named(context)):
            return context
        levels = self.fields[self.period].levels or ()
        latest = levels[int(largest(self.slices[self.period].start))]
        if isinstance(given, pd.DataFrame):
            return given.assign(period=[latest] * len(given))
        if isinstance(given, pd.Series):
            return pd.Series(dict(given.items()) | {"period": latest}, dtype="object")
        return {**given, "period": latest}

    def split(self, matrix: Floats) -> dict[str, NDArray[Any]]:
        """Encoded rows by name, as a model takes them."""
        return {
            field.name: np.ascontiguousarray(
                matrix[:, where].reshape(len(matrix), *field.shape),
                np.int64 if field.whole or field.levels is not None else np.float64,
            )
            for field, where in zip(self.fields, self.slices, strict=True)
        }

    def frame(self, matrix: Floats) -> pd.DataFrame:
        """Encoded rows as a user would pass them.

        Parameters
        ----------
        matrix
            Rows as ``encode`` gives them.

        Returns
        -------
        DataFrame
            A column for each input, with levels by label.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.LinUCB(["a", "b"], ["age", "income"])
        >>> agent.inputs.frame(np.array([[40, 3.5]])).to_dict("records")
        [{'age': 40.0, 'income': 3.5}]
        """
        columns: dict[Any, Any] = {}
        for field, values in zip(self.fields, self.split(matrix).values(), strict=True):
            if field.levels is not None:
                values = pd.Index(field.levels, tupleize_cols=False).to_numpy()[values]
            if field.name in self._columns:
                columns.update(zip(self._columns[field.name], values.T, strict=True))
            else:
                columns[field.name] = list(values) if field.shape else values
        return pd.DataFrame(columns, pd.RangeIndex(len(matrix)))

    def encode(self, context: Context, deciding: bool = False) -> Floats:
        """Turn a context into rows of numbers. Names that are no inputs are ignored.

        Parameters
        ----------
        context
            A mapping for one visitor, or a DataFrame.
        deciding
            Read only the inputs on which a decision depends.

        Returns
        -------
        array
            Of shape (visitors, ``width``). It must not be written to.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.LinUCB(["a", "b"], ["age", "income"])
        >>> agent.inputs.encode({"income": 3.5, "age": 40}).tolist()
        [[40.0, 3.5]]
        """
        if type(context) is dict and (row := self._plain_row(context, deciding)) is not None:
            return row
        given, is_table = self.named(context), isinstance(context, pd.DataFrame)
        out = np.empty((len(given) if is_table else 1, self.width))
        if is_table and given.shape == (0, 0):  # A table of no records has no columns either.
            return out
        for field, where in zip(self.fields, self.slices, strict=True):
            is_read = field.decides or not deciding
            out[:, where] = self._read(field, given, is_table) if is_read else self.filler[where]
        return out

    def _plain_row(self, context: dict[str, Any], deciding: bool) -> Floats | None:
        """The usual mapping of numbers and known levels, quickly. Any other gives None."""
        try:
            values = self._numbers(context) if self._numbers else self._values(context, deciding)
            earlier, row = self._latest
            if values == earlier:  # A reward mostly follows the decision for the same visitor.
                return row
            if PLAIN_NUMBERS.issuperset(map(type, values)) and math.isfinite(math.fsum(values)):
                row = np.empty((1, self.width))
                struct.pack_into(self._format, row, 0, *values)  # It is twice as fast as NumPy.
                self._latest = values, row
                return row
        except (KeyError, TypeError, ValueError, OverflowError):
            pass
        return None

    def _values(self, context: dict[str, Any], deciding: bool) -> tuple[Any, ...]:
        """Each encoded number as it was given, or None for one that needs a closer look."""
        values: list[Any] = []
        for field, where in zip(self.fields, self.slices, strict=True):
            name, shape, levels, _, whole, decides = field
            if deciding and not decides:
                values += self.filler[where].tolist()
            elif shape and (whole or levels):
                values.append(None)
            elif shape and name not in context:
                values += [context[column] for column in self._columns[name]]
            elif shape:
                vector = context[name]
                is_plain = type(vector) in (list, np.ndarray) and shape == (len(vector),)
                values += list(vector) if is_plain else [None]
            elif levels is not None:
                values.append(self._positions[name][context[name]])
            else:
                values.append(None if whole and context[name] % 1 else context[name])
        return tuple(values)

    def _read(self, field: Input, given: Any, is_table: bool) -> Floats:
        """One input's values, with a row per pull."""
        if field.name in given:
            return self._column(field, field.name, given, is_table)
        entries = self._columns.get(field.name, ())
        if entries and all(name in given for name in entries):
            entry = field._replace(shape=())
            return np.hstack([self._column(entry, name, given, is_table) for name in entries])
        missing = f"the input {field.name!r}"
        if absent := [name for name in entries if name not in given]:
            missing += f", or its column {absent[0]!r}"
        has = f"it has {list(given.keys())[:20]}" if len(given.keys()) else "pass context="
        raise ValueError(f"the context lacks {missing}: {has}")

    def _column(self, field: Input, name: Any, given: Any, is_table: bool) -> Floats:
        column = given[name]

        def refuse(row: int, why: str, error: type[Exception] = ValueError) -> Exception:
            value = column.iloc[row] if is_table else column
            shown = value.item() if isinstance(value, np.generic) else value
            where = f" in row {row}" if is_table else ""
            if is_table and (label := given.index[row : row + 1].tolist()[0]) != row:
                where += f" (index {label!r})"
            return error(f"the input {name!r} is {shown!r}{where}, but {why}")

        if isinstance(column, pd.DataFrame):
            raise ValueError(f"the column {name!r} stands twice in the context")
        if field.shape:
            cells = [_entries(field, cell) for cell in (column if is_table else [column])]
            if wrong := [i for i, cell in enumerate(cells) if cell.shape != field.shape]:
                labels = f", with the entries {list(field.columns)}" if field.columns else ""
                raise refuse(wrong[0], f"it must have shape {field.shape}{labels}")
            flat = np.concatenate([cell.ravel() for cell in cells] or [np.empty(0)])
        elif is_table:
            flat = column.to_numpy()
        elif is_one_label(column):
            flat = np.array([np.asarray(column)[()] if hasattr(column, "ndim") else column], object)
        else:
            raise refuse(0, "a mapping holds one visitor: pass several as a DataFrame", TypeError)
        size = math.prod(field.shape)
        if field.levels is not None:
            values = self._level_positions(field, flat)
            need = f"it must be one of {list(field.levels[:20])}"
        else:
            values, need = (
                _numbers(flat),
                f"it must be a {'whole' if field.whole else 'finite'} number",
            )
        fine = np.isfinite(values) & (not field.whole or values == np.floor(values))
        if not fine.all():
            raise refuse(int(fine.argmin()) // size, need)
        return values.reshape(-1, size)

    def _level_positions(self, field: Input, labels: NDArray[Any]) -> Floats:
        """NaN where a label is unknown."""
        positions = self._positions[field.name]
        try:
            codes, seen = pd.factorize(pd.Index(labels, tupleize_cols=False))
        except TypeError:  # A list in a cell cannot be hashed.
            codes, seen = np.arange(len(labels)), pd.Index(labels)
        known = [positions.get(x, np.nan) if is_one_label(x) else np.nan for x in seen.tolist()]
        return np.array([*known, np.nan])[codes]


def _positions(levels: tuple[Any, ...]) -> dict[Any, float]:
    """Each label's position. A day is also known as a date, as its midnight, and as ISO text."""
    found = {level: float(at) for at, level in enumerate(levels)}
    for level, at in list(found.items()):
        if isinstance(level, dt.date):
            moment = pd.Timestamp(level)
            day = [moment.date(), str(moment.date())] if moment == moment.normalize() else []
            for other in (moment, moment.isoformat(), str(moment), *day):
                found.setdefault(other, at)
    return found


def _names(fields: Iterable[Input]) -> frozenset[Any]:
    """The names under which these inputs, or their entries, may stand in a context."""
    return frozenset(name for field in fields for name in (field.name, *(field.columns or ())))


def _entries(field: Input, cell: Any) -> NDArray[Any]:
    """A vector as an array. One whose entries have names is put in the model's order."""
    if field.columns and isinstance(cell, Mapping | pd.Series):
        if all(name in cell for name in field.columns):
            cell = [cell[name] for name in field.columns]
        elif not isinstance(getattr(cell, "index", None), pd.RangeIndex):
            cell = None
    return cell if isinstance(cell, np.ndarray) else np.array(cell, object)


def _numbers(values: NDArray[Any]) -> Floats:
    """NaN for what is no number, such as text or a date."""
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False)
    if values.dtype != object:
        return np.full(len(values), np.nan)
    return np.array([float(x) if _is_number(x) else np.nan for x in values], np.float64)


def _is_number(value: Any) -> bool:
    if isinstance(value, str | bytes | np.timedelta64 | np.datetime64 | np.complexfloating):
        return False
    return isinstance(value, Real) or (hasattr(value, "__float__") and is_one_label(value))
