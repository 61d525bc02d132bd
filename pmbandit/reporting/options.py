"""What a reader calls the options: the arms, less the columns that name their segments."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.arms import Arms, is_one_label, join_levels
from pmbandit.numerics.jit import Ints
from pmbandit.reporting.wording import short_names, text_of
from pmbandit.rows import group_equal


class Options(NamedTuple):
    """The arms ``p|phone`` and ``p|desktop`` are one option, ``p``, in a report by device."""

    labels: list[Any]
    names: list[str]
    """Short, and no two alike."""
    full_names: list[str]
    of_arm: Ints
    group_of_arm: Ints
    """A number that the arms of one segment share."""
    control: int | None

    @classmethod
    def of(cls, arms: Arms, columns: list[Any], control: Any) -> "Options":
        """The options of arms whose segments these columns name."""
        table, rest = arms.table, arms.table.drop(columns=columns)
        groups, options = _groups(table[columns]), _groups(rest)
        is_joined = table.shape[1] > 0 and join_levels(table).tolist() == arms.labels
        is_crossed = (groups.max() + 1) * (options.max() + 1) == len(arms) and groups.any()
        is_told_apart = rest.shape[1] > 0 and _groups(table).max() + 1 == len(arms)
        if is_told_apart and (is_joined or is_crossed):
            first = np.unique(options, return_index=True)[1]
            levels = rest.iloc[first].astype(object).to_numpy().tolist()
            labels = join_levels(rest.iloc[first]).tolist() if columns else arms.labels
            if columns and rest.shape[1] == 1:
                labels = [row[0] for row in levels]
            names = [" / ".join(map(text_of, row)) for row in levels]
        else:
            options, labels = np.arange(len(arms)), arms.labels
            names = [text_of(label) for label in labels]
        base = None if control is None else _position(control, labels, arms, options)
        return cls(labels, short_names(names), names, options, groups, base)

    @property
    def are_everywhere(self) -> bool:
        """Whether every segment has every option."""
        return bool(len(self.labels) * (self.group_of_arm.max() + 1) == len(self.of_arm))


def _groups(table: pd.DataFrame) -> Ints:
    """A number that equal rows share. A cell may hold anything, such as a list."""
    columns = (np.array([*map(repr, column.tolist())], object) for _, column in table.items())
    return group_equal(columns, len(table))[0]


def _position(control: Any, labels: list[Any], arms: Arms, options: Ints) -> int:
    if is_one_label(control) and control in labels:
        return labels.index(control)
    if is_one_label(control) and control in arms.position:
        return int(options[arms.position[control]])
    known = ", ".join(map(repr, labels[:6])) + (", ..." if len(labels) > 6 else "")
    raise ValueError(f"control must be one of {known}, not {control!r}")
