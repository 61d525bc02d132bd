"""Checks rewards that are passed by the names of their outcomes, with gaps where none was seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pmbandit.arms import Arms
from pmbandit.feedback import Batch, beside, checked_values, floats, is_reordered, paired
from pmbandit.inputs import Context, Inputs
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.observations import Observations
from pmbandit.outcomes import JointObservations, Outcome, parts_of, pull_inputs


class NamedFeedback:
    """Adds such rewards to an agent's observations."""

    def __init__(self, arms: Arms, outcomes: Mapping[str, Outcome], data: Observations) -> None:
        self._arms, self._outcomes, self._data = arms, outcomes, data
        self._names = list(outcomes)
        self._inputs = pull_inputs(outcomes)

    def added(
        self, labels: Any, rewards: Any, totals: Mapping[str, Any], context: Context, elapsed: float
    ) -> Observations:
        """The observations after ``Agent.update``. ``totals`` holds ``trials`` and its like."""
        given = self._columns("rewards", rewards)
        values = {name: _with_gaps(name, column) for name, column in given.items()}
        values = {k: x for k, x in values.items() if np.ndim(given[k]) or not np.isnan(x[0])}
        lengths = {name: len(x) for name, x in values.items()}
        if len({*lengths.values()}) > 1:
            raise ValueError(
                f"the outcomes have the lengths {lengths}: give each a value for every pull, with "
                "NaN where it was not observed"
            )
        _check_same_order(given)
        size = max(lengths.values(), default=len(np.atleast_1d(labels)))
        series = {f"rewards[{name!r}]": column for name, column in given.items()}
        described: dict[str, dict[str, Any]] = {name: {} for name in values}
        for what, passed in totals.items():
            for name, column in self._by_outcome(what, passed).items():
                series[what if column is passed else f"{what}[{name!r}]"] = column
                described.get(name, {})[what] = column
        played, encoded = paired(
            self._arms, self._data, self._inputs, labels, size, context, series
        )
        lacking = [name for name, x in described.items() if "trials" not in x]
        if lacking and totals["trials"] is not None:
            raise ValueError(f"trials= has no entry for the outcome {lacking[0]!r}")
        return self.added_rows(played, encoded, values, elapsed, described)

    def added_rows(
        self,
        played: Ints,
        encoded: Floats | None,
        values: Mapping[str, Floats],
        elapsed: float = 0.0,
        totals: Mapping[str, Mapping[str, Any]] = {},
    ) -> Observations:
        """The same for positions of arms, encoded inputs and arrays, with ``totals`` by outcome."""
        values = {name: values.get(name, np.full(len(played), np.nan)) for name in self._names}
        parts, counts = {}, {}
        for name, part in parts_of(self._data, self._names).items():
            seen, own = ~np.isnan(values[name]), self._outcomes[name].inputs or Inputs()
            try:
                series = {
                    what: np.where(seen, beside(values[name], what, column), 0.0)
                    for what, column in totals.get(name, {}).items()
                }
                counts[name] = series.get("trials", seen.astype(float))
                inputs = self._with_parents(own, encoded, name, values, counts)
                batch = Batch(played, np.where(seen, values[name], 0.0), inputs)
                batch = checked_values(self._arms, part, own, batch, series, seen)
            except ValueError as error:
                raise ValueError(f"for the outcome {name!r}, {error}") from None
            parts[name] = _added(part, batch, seen, elapsed)
        if not isinstance(self._data, JointObservations):
            return parts[self._names[0]]
        pulls = np.zeros((3, len(played)))
        pulls[0] = np.max(list(counts.values()), axis=0)
        batch = Batch(played, pulls, encoded)
        return self._data.of(_added(self._data.of_pulls, batch, pulls[0] > 0, elapsed), parts)

    def _columns(self, what: str, given: Any) -> dict[str, Any]:
        """The entries that name outcomes. A table may hold others, unless it lacks one."""
        names = self._names
        if isinstance(given, list | tuple | np.ndarray) and not np.size(given):
            return {}
        is_row = isinstance(given, pd.Series) and not given.index.intersection(names).empty
        if not (is_row or isinstance(given, Mapping | pd.DataFrame)):
            example = ", ".join(f"{name!r}: ..." for name in names)
            raise TypeError(
                f"the model has several outcomes, so {what} must be a DataFrame or a mapping, as "
                f"in {{{example}}}, not {type(given).__name__}"
            )
        others = [key for key in given.keys() if key not in names]  # noqa: SIM118
        if others and isinstance(given, Mapping):
            raise ValueError(f"{what} name {others[0]!r}, but the outcomes are {names}")
        lacking = [name for name in names if name not in given]
        if lacking and (unknown := [key for key in others if key not in self._inputs.known]):
            raise ValueError(
                f"{what} have {unknown[:20]} but lack the outcome {lacking[0]!r}: rename its "
                "column, or if it was not observed, pass only the columns of the other outcomes"
            )
        return {name: given[name] for name in names if name in given}

    def _by_outcome(self, what: str, given: Any) -> dict[str, Any]:
        """An argument that describes totals. Only ``trials`` can hold for several outcomes."""
        if given is None:
            return {}
        if isinstance(given, Mapping | pd.DataFrame):
            return {k: x for k, x in self._columns(what, given).items() if x is not None}
        if what != "trials" and len(self._names) > 1:
            raise TypeError(f"with several outcomes, {what} must be a mapping by their names")
        return dict.fromkeys(self._names, given)

    def _with_parents(
        self,
        own: Inputs,
        encoded: Floats | None,
        name: str,
        values: Mapping[str, Floats],
        counts: Mapping[str, Floats],
    ) -> Floats | None:
        """The pulls' inputs, and the outcomes on which one depends, which are checked already."""
        columns, needed = [], counts[name] > 0
        for parent in own.fields[len(self._inputs) :]:
            total, count = values[parent.name], counts[parent.name]
            if (lacking := needed & np.isnan(total)).any():
                raise ValueError(
                    f"position {lacking.argmax()} lacks the outcome {parent.name!r}, on which it "
                    "depends: pass both of a pull together"
                )
            family, value = self._outcomes[parent.name].family, total / np.maximum(count, 1)
            is_known = (count == counts[name]) & (
                (count == 1) | (value == family.low) | (value == family.high)
            )
            if (hidden := needed & ~is_known).any():
                raise ValueError(
                    f"the total at position {hidden.argmax()} hides each pull's {parent.name!r}, "
                    "on which it depends: pass each pull, without trials="
                )
            if parent.levels and (outside := needed & ~np.isin(value, parent.levels)).any():
                raise ValueError(
                    f"{parent.name!r} must be from 0 to {parent.levels[-1]}, not "
                    f"{value[outside][0]:g} at position {outside.argmax()}"
                )
            columns.append(np.where(needed, value, 0.0))
        return np.column_stack([encoded, *columns]) if columns and encoded is not None else encoded


def _added(data: Observations, batch: Batch, rows: Mask, elapsed: float) -> Observations:
    inputs = None if batch.inputs is None else batch.inputs[rows]
    given = batch.arms[rows], batch.rewards.compress(rows, axis=1), elapsed, inputs
    if (parts := batch.stand_ins) is None:
        return data.added(*given)
    return data.summarised(*given, parts._replace(entries=np.cumsum(rows)[parts.entries] - 1))


def _with_gaps(name: str, column: Any) -> Floats:
    """Numbers, with NaN for None and pandas' own missing values."""
    array = np.asarray(column)
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    return floats(name, array)


def _check_same_order(columns: Mapping[str, Any]) -> None:
    series = [(name, x.index) for name, x in columns.items() if isinstance(x, pd.Series)]
    for name, index in series[1:]:
        if is_reordered(index, series[0][1]):
            raise ValueError(
                f"outcomes are paired by position, but {name!r} has the index of {series[0][0]!r} "
                "in another order; pass pd.DataFrame(rewards) to pair them by index"
            )
