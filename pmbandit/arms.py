"""Arms and their labels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit import checks
from pmbandit.numerics.jit import Floats, Ints, Mask

type Labels = Sequence[Any] | NDArray[Any] | pd.Index[Any] | pd.Series[Any]
type ArmsLike = int | Labels | pd.DataFrame
type PerArm = float | Labels | Mapping[Any, float]

MOST_LABELS = 10_000_000


def is_one_label(value: object) -> bool:
    """Whether ``value`` stands for a single label or level, not for several."""
    return (
        isinstance(value, str | bytes)
        or not isinstance(value, Iterable)
        or (isinstance(value, np.ndarray) and value.ndim == 0)
    )


def join_levels(table: pd.DataFrame) -> "pd.Index[str]":
    r"""Labels such as ``red|sans|3``. A level's own ``|`` or ``\`` is escaped, so none collide."""
    columns = [
        [str(level).replace("\\", "\\\\").replace("|", "\\|") for level in column]
        for _, column in table.items()
    ]
    return pd.Index(["|".join(row) for row in zip(*columns, strict=True)], name="arm")


def factorial(**factors: int | Iterable[Any]) -> pd.DataFrame:
    """Every combination of some factors' levels, one arm per row.

    Parameters
    ----------
    **factors
        Each factor's levels, or their number n for the levels 0 to n − 1.

    Returns
    -------
    pandas.DataFrame
        One categorical column per factor. The last factor varies fastest.

    Examples
    --------
    >>> factorial(colour=["red", "blue"], size=2).index.tolist()
    ['red|0', 'red|1', 'blue|0', 'blue|1']
    """
    if not factors:
        raise ValueError("give at least one factor, as in factorial(colour=['red', 'blue'])")
    levels = {
        name: distinct_labels(f"levels of {name!r}", given) for name, given in factors.items()
    }
    sizes = [len(index) for index in levels.values()]
    advice = "leave out factors or levels, or pass a table of the combinations that you will try"
    checks.fits("the number of arms", math.prod(sizes), advice, MOST_LABELS)
    codes = np.indices(sizes).reshape(len(sizes), -1)
    table = pd.DataFrame(
        {
            name: pd.Categorical.from_codes(code, index)
            for code, (name, index) in zip(codes, levels.items(), strict=True)
        }
    )
    return arm_table(table.set_axis(join_levels(table)))


def distinct_labels(what: str, given: Any) -> "pd.Index[Any]":
    """A list of labels, or a number n for 0 to n − 1, as an index without repeats."""
    if isinstance(given, Integral | range):
        count = len(given) if isinstance(given, range) else int(given)
        checks.fits(f"the number of {what}", count, "try fewer at a time", MOST_LABELS)
    if isinstance(given, Integral):
        return pd.Index(np.arange(checks.whole(f"the number of {what}", given)))
    if is_one_label(given) or isinstance(given, set | frozenset):
        raise TypeError(f"{what} must be a number or a list, not {given!r}")
    values = list(given)
    is_plain = set(map(type, values)) <= {str, int}  # Looking at each label is slow.
    for position, value in enumerate(() if is_plain else values):
        if not is_one_label(value) or pd.isna(value):
            raise ValueError(
                f"{what} must be strings or numbers, not {value!r} at position {position}"
            )
    index: pd.Index[Any] = pd.Index(values)
    if index.empty:
        raise ValueError(f"there are no {what}")
    if index.has_duplicates:
        position = int(index.duplicated().argmax())
        raise ValueError(f"{what} must differ, but {values[position]!r} returns at {position}")
    return index


def arm_table(arms: ArmsLike) -> pd.DataFrame:
    """Any spelling of ``arms`` as a table of our own whose index holds distinct labels."""
    if not isinstance(arms, pd.DataFrame):
        return pd.DataFrame(index=distinct_labels("arms", arms).rename("arm"))
    if arms.columns.has_duplicates:
        raise ValueError(f"the column {arms.columns[arms.columns.duplicated()][0]!r} stands twice")
    return arms.set_axis(distinct_labels("arms", arms.index.tolist()).rename("arm")).copy()


class Arms:
    """Turns labels into positions, once, at the edge of the library."""

    def __init__(self, arms: ArmsLike) -> None:
        self.table = arm_table(arms)
        self.index: pd.Index[Any] = self.table.index
        self.labels: list[Any] = self.index.tolist()
        self.array: NDArray[Any] = self.index.to_numpy(
            None if self.index.dtype.kind in "biuf" else object
        )
        self.position = {label: i for i, label in enumerate(self.labels)}
        self.everything: Mask = np.ones(len(self.labels), dtype=bool)

    def __len__(self) -> int:
        return len(self.labels)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Arms":
        return self  # never changed, so copies of an agent share it

    def describe(self) -> str:
        """The first few labels, for messages."""
        return ", ".join(map(repr, self.labels[:6])) + (", ..." if len(self) > 6 else "")

    def series(self, values: Floats, name: str) -> "pd.Series[float]":
        """One number per arm, by label."""
        return pd.Series(values, self.index, name=name, copy=False)

    def positions(self, labels: Any, what: str = "arms") -> Ints:
        """The position of each label in a sequence."""
        if hasattr(labels, "ndim"):
            if labels.ndim != 1:
                raise ValueError(f"{what} must be one-dimensional, not of shape {labels.shape}")
            if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":
                # NumPy would list them as dates or as integers
                labels = pd.Index(labels)
            if len(labels) > 2000:
                codes, seen = pd.factorize(labels)
                known = [self.position.get(label, -1) for label in seen.tolist()]
                found: Ints = np.array([*known, -1], dtype=np.int64)[codes]
                if found.min() >= 0:
                    return found
            labels = labels.tolist()
        else:
            labels = list(labels)
        try:
            return np.array([self.position[label] for label in labels], dtype=np.int64)
        except (KeyError, TypeError):
            at = next(
                i for i, x in enumerate(labels) if not is_one_label(x) or x not in self.position
            )
        raise ValueError(
            f"unknown arm {labels[at]!r} at position {at} of {what}; the arms are {self.describe()}"
        )

    def mask(self, available: Labels | None, context: Mapping[str, Any] | None) -> Mask:
        """Which arms are both available and in the context, whose names are among the columns."""
        if available is None and not context:
            return self.everything
        mask = self.everything.copy()
        if available is not None:
            if is_one_label(available) or isinstance(available, Mapping):
                raise TypeError(f"available must be a list of labels, not {available!r}")
            labels = list(available)
            if self.index.dtype != bool and any(isinstance(x, bool | np.bool_) for x in labels):
                raise TypeError("available must hold labels; for a mask pass agent.arms[mask]")
            mask[:] = False
            mask[self.positions(labels, "available")] = True
        for name, value in (context or {}).items():
            if not is_one_label(value):
                raise TypeError(f"the context takes one value of {name!r}, not {value!r}")
            matches = self.table[name].to_numpy() == value
            if not matches.any():
                levels = self.table[name].unique().tolist()[:10]
                raise ValueError(f"no arm has {name}={value!r}; its values include {levels}")
            mask &= matches
        if not mask.any():
            raise ValueError("no arm is available: allow at least one")
        return mask


def per_label(name: str, values: PerArm, labels: "pd.Index[Any]") -> Floats:
    """One number per label, from a number, a sequence in order, or a mapping or Series."""
    if isinstance(values, Mapping | pd.Series):
        given = dict(values.items())
        if len(given) != len(values):
            raise ValueError(f"{name} names a label twice")
        if missing := [label for label in labels if label not in given]:
            raise ValueError(f"{name} has no value for {missing[0]!r}")
        if unknown := [label for label in given if label not in labels]:
            raise ValueError(f"{name} has a value for the unknown label {unknown[0]!r}")
        values = [given[label] for label in labels]
    array = checks.finite(name, values)
    if array.shape not in ((), (len(labels),)):
        raise ValueError(f"{name} must be one number or {len(labels)}, not of shape {array.shape}")
    return np.broadcast_to(array, len(labels)).copy()


def positive(name: str, values: PerArm, labels: "pd.Index[Any]", zero: bool = False) -> Floats:
    """One number per label, above 0, or at least 0 with ``zero``."""
    array = per_label(name, values, labels)
    bad = array < 0 if zero else array <= 0
    if bad.any():
        raise ValueError(
            f"{name} must be {'at least' if zero else 'above'} 0, not {array[bad][0]:g} "
            f"(for {labels[bad].tolist()[0]!r})"
        )
    return array


def match_arms(labels: "pd.Index[Any]", arms: "pd.Index[Any]", first: str, second: str) -> Ints:
    """The position in ``labels`` of each of ``arms``, which must be the same labels."""
    if len(strays := labels.symmetric_difference(arms, sort=False)) or labels.has_duplicates:
        which = f"only one has {strays.tolist()[0]!r}" if len(strays) else "a label stands twice"
        raise ValueError(f"{first} and {second} must have the same arms, but {which}")
    return np.asarray(labels.get_indexer(arms), dtype=np.int64)
