"""Whom a call is about: each visitor's inputs, and the arms that are open to that visitor."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.arms import Arms, Labels
from pmbandit.inputs import Context, Inputs
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.rows import equal_rows

type Decide = Callable[[int, Mask, Floats | None], Ints]
"""Makes n choices under a mask, from the inputs of one visitor or of n."""

_ONLY_ROW = np.zeros(1, np.int64)


class Visitors(NamedTuple):
    """The rows of a DataFrame, or the one visitor of any other context."""

    inputs: Floats | None
    """A row for each, or None if the agent has no inputs or the call is about everybody."""
    segments: list[tuple[Ints, Mask]]
    """The rows that share a mask, and that mask."""
    labels: "pd.Index[Any] | None" = None
    """The DataFrame's index."""

    @classmethod
    def of(
        cls,
        arms: Arms,
        inputs: Inputs,
        available: Labels | None,
        context: Context,
        needs_inputs: bool = True,
    ) -> "Visitors":
        """Read a context."""
        if isinstance(context, pd.DataFrame):
            encoded = inputs.encode(context, deciding=True) if inputs.decide else None
            return cls(encoded, _segments(arms, inputs, available, context), context.index)
        given = inputs.named(context)
        encoded = inputs.encode(given, True) if inputs.decide and needs_inputs else None
        return cls(encoded, [(_ONLY_ROW, arms.mask(available, filters(arms, inputs, given)))])

    @property
    def size(self) -> int:
        """Their number."""
        return 1 if self.labels is None else len(self.labels)

    def alike(self) -> Iterator[tuple[Ints, Mask, Floats | None]]:
        """The rows of visitors who do not differ, with their mask and their one row of inputs."""
        for rows, mask in self.segments:
            if self.inputs is None:
                yield rows, mask, None
                continue
            for equal in equal_rows(self.inputs[rows].T, len(rows)):
                yield rows[equal], mask, self.inputs[rows[equal[:1]]]

    def by_arm(self, arms: Arms, values: NDArray[Any], name: str) -> Any:
        """A row of values for each visitor, as a DataFrame of rows by arms, or else a Series."""
        if self.labels is None:
            return arms.series(values[0], name)
        return pd.DataFrame(values, self.labels, arms.index, copy=False)

    def choices(self, decide: Decide, n: int, distinct: bool) -> Ints:
        """n choices for each visitor. A distinct one is among the arms that the earlier left."""
        if n == 1 and self.labels is None:
            return decide(1, self.segments[0][1], self.inputs)[None]
        out, segments = np.empty((self.size, n), np.int64), self.segments
        if distinct:
            for _, mask in segments:
                check_slate(n, mask)
        at_once = 1 if distinct else n
        for slot in range(0, n, at_once or 1):
            for rows, mask in segments:
                inputs = None if self.inputs is None else self.inputs[rows]
                if inputs is not None and len(rows) > 1 < at_once:
                    inputs = inputs.repeat(at_once, axis=0)
                chosen = decide(len(rows) * at_once, mask, inputs)
                out[rows, slot : slot + at_once] = chosen.reshape(-1, at_once)
            if slot + at_once < n:
                segments = [
                    x for rows, mask in segments for x in _after(rows, mask, out[rows, slot])
                ]
        return out


def _after(rows: Ints, mask: Mask, chosen: Ints) -> Iterator[tuple[Ints, Mask]]:
    """The rows by the arm that they were given, and the arms that are left to them."""
    for equal in equal_rows([chosen], len(rows)):
        left = mask.copy()
        left[chosen[equal[0]]] = False
        yield rows[equal], left


def check_slate(size: int, mask: Mask) -> None:
    """Refuse a slate that the available arms cannot fill."""
    if size > mask.sum():
        raise ValueError(f"cannot pick {size} distinct arms of the {mask.sum()} available")


def filters(arms: Arms, inputs: Inputs, context: Any) -> dict[Any, Any]:
    """The part of one visitor's context that names the arms' columns.

    A row of a table may hold anything else. In a mapping, another name is a mistake.
    """
    if inputs.known.issuperset(context.keys()):
        return {}
    others = {name: value for name, value in context.items() if name not in inputs.known}
    unknown = [name for name in others if name not in arms.table.columns]
    if isinstance(context, pd.Series):
        return {name: value for name, value in others.items() if name not in unknown}
    if unknown:
        columns = f"the arms' columns are {list(arms.table.columns)}"
        known = f"the inputs are {inputs.names} and {columns}" if inputs else columns
        raise ValueError(
            f"the context names {unknown[0]!r}, but {known}; with a hand-written model, pass "
            "arms=table"
        )
    return others


def _segments(
    arms: Arms, inputs: Inputs, available: Labels | None, table: pd.DataFrame
) -> list[tuple[Ints, Mask]]:
    names = [x for x in arms.table.columns if x in table.columns and x not in inputs.known]
    if twice := [name for name in names if table[name].ndim > 1]:
        raise ValueError(f"the column {twice[0]!r} stands twice in the context")
    arms.mask(available, None)  # What is wrong with these is no row's fault.
    segments = []
    for rows in equal_rows((table[name] for name in names), len(table)):
        values = {name: table[name].iloc[rows[:1]].tolist()[0] for name in names}
        try:
            segments.append((rows, arms.mask(available, values)))
        except ValueError as error:
            raise ValueError(f"in row {rows[0]} of the context, {error}") from None
    return segments
