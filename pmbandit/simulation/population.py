"""Visitors who differ, and what each arm would pay each of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator

from pmbandit import families
from pmbandit.numerics.jit import Floats, Mask

type VisitorSource = pd.DataFrame | Callable[[int, Generator], Any]
"""A table to draw from, or a function of a number and a generator that gives so many rows."""


class Visits(NamedTuple):
    """Visitors in their order of arrival. Arrays have a row per visitor and a column per arm."""

    table: pd.DataFrame
    means: Floats
    rewards: Floats | dict[str, Floats]
    """By name if there are several outcomes, with NaN for those that go unobserved."""
    admissible: Mask | None = None
    """Whether each arm truly meets the model's constraint, if there is one."""


class Population(ABC):
    """Where an environment's visitors come from."""

    labels: "pd.Index[Any]"
    family: families.Family
    is_by_name = False
    """Whether its rewards come by the names of outcomes."""
    has_constraint = False

    @abstractmethod
    def example(self, n: int) -> pd.DataFrame:
        """Visitors to check an agent against. It raises if a run cannot have ``n`` of them."""

    def points(self, runs: int, rng: Generator) -> Floats:
        """A row of true parameters for each run."""
        return np.empty((runs, 0))

    @abstractmethod
    def visits(self, point: Floats, n: int, step: int, rng: Generator) -> Iterator[Visits]:
        """The ``n`` visitors of one run, ``step`` at a time, which bounds the memory."""


class LabelledTable(Population):
    """See ``Environment.from_table``."""

    def __init__(self, table: pd.DataFrame, label: Hashable) -> None:
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"table must be a pandas DataFrame, not {type(table).__name__}")
        if not isinstance(label, Hashable):
            raise TypeError(f"label must be the name of a column, not a {type(label).__name__}")
        if sum(column == label for column in table.columns) != 1:
            raise ValueError(
                f"label={label!r} must name one column of the table, whose columns are "
                f"{table.columns.tolist()[:30]}"
            )
        self._classes, labels = pd.factorize(table[label])
        if (missing := self._classes < 0).any():
            raise ValueError(
                f"{label!r} is missing in row {missing.argmax()} of the table; leave such rows "
                f"out with table.dropna(subset={label!r})"
            )
        if len(labels) < 2:
            raise ValueError(f"{label!r} must hold at least 2 classes, not {labels.tolist()}")
        self.labels, self.family = pd.Index(labels.tolist()), families.BERNOULLI
        self._table = table.drop(columns=[label]).copy()

    def example(self, n: int) -> pd.DataFrame:
        if n > len(self._table):
            raise ValueError(
                f"a run shows each row at most once, but horizon × batch is {n:,} and the table "
                f"has {len(self._table):,} rows; shorten the run, or repeat rows with "
                f"table.sample({n}, replace=True)"
            )
        return self._table

    def visits(self, point: Floats, n: int, step: int, rng: Generator) -> Iterator[Visits]:
        order = rng.permutation(len(self._table))[:n]
        for start in range(0, n, step):
            rows = order[start : start + step]
            pays = (self._classes[rows, None] == np.arange(len(self.labels))).astype(np.float64)
            yield Visits(self._table.iloc[rows], pays, pays)


def draw_visitors(visitors: VisitorSource, n: int, rng: Generator) -> pd.DataFrame:
    """``n`` rows of a table, with replacement, or what a function gives for ``n``."""
    if isinstance(visitors, pd.DataFrame):
        return visitors.iloc[rng.integers(len(visitors), size=n)].reset_index(drop=True)
    table = visitors(n, rng)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"context(n, rng) must return a DataFrame, not {type(table).__name__}")
    if len(table) != n:
        raise ValueError(f"context({n}, rng) must return {n} rows, not {len(table)}")
    return table
