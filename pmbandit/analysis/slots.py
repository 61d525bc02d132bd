"""How a log's rows make up decisions, read from its propensities.

Over the rows of one arm, 1/propensity sums to about the number of decisions that offered the arm.
That is the number of rows if each decision shows one arm, and a third of it for slates of three.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmbandit.analysis.logs import Log
from pmbandit.numerics.jit import Floats, Ints

DECISIVE = 4.5  # standard errors
_HEAD = 30_000  # rows whose order is examined


class Slates(NamedTuple):
    """The rows per decision and, if slates stand together, the row where the first whole one is."""

    slots: int = 1
    start: int | None = None

    def of(self, values: Floats | Ints) -> Floats:
        """The values with a row per whole slate, or per row of the log if slates are not known."""
        size, rest = (1, values) if self.start is None else (self.slots, values[self.start :])
        return np.asarray(rest[: len(rest) // size * size].reshape(-1, size), dtype=float)

    def means(self, values: Floats) -> Floats:
        """The mean of each of those rows."""
        return (
            values if self.start is None else self.of(values) @ np.full(self.slots, 1 / self.slots)
        )


def shortfall(total: Floats | float, squares: Floats | float, expected: Floats | float) -> Floats:
    """By how many standard errors a sum of weights is below its expectation.

    A sum that falls short has missed some of its variance too, which is scaled up to match.
    """
    return np.asarray((expected - total) / np.sqrt(squares * np.maximum(expected / total, 1)))


class Offers:
    """For each logged arm, the decisions that offered it and the rows that it competed for."""

    def __init__(self, log: Log) -> None:
        self.log, inverse = log, 1 / np.maximum(log.propensities, 1e-100)
        self.rows = np.bincount(log.arms)
        self.decisions = np.bincount(log.arms, inverse)
        self.squares = np.bincount(log.arms, inverse**2)
        self.effective = self.decisions**2 / self.squares
        # A context column in which each arm has one value divides the arms among its values.
        self.pools: Ints = np.zeros(len(self.rows), np.int64)
        for name in log.context_columns:
            codes = pd.factorize(pd.Series([context[name] for context in log.contexts]))[0]
            by_row, by_arm = codes[log.groups], np.empty_like(self.pools)
            by_arm[log.arms] = by_row
            if (by_arm[log.arms] == by_row).all():
                self.pools = self._divided(by_arm)
        self.rivals = np.bincount(self.pools, self.rows)[self.pools]
        # This is the sum of a decision's propensities, which is the number of its rows.
        self.size = float(np.average(self._sizes(self.pools), weights=self._by(self.pools)))
        # Where an arm's propensity varies, a short log may have missed its smallest ones.
        self.variation = min(1.0, 10 * (len(log) / self.effective.sum() - 1))
        noise = math.sqrt(1 / self.effective.sum() + 3 * self.variation / len(log))
        self.excess = math.log(self.size) / noise  # over one row per decision, in standard errors

    @property
    def may_hide_rows(self) -> bool:
        """Whether only fading arms lack rows. Slates and contexts leave the steadiest short too."""
        errors = shortfall(self.decisions, self.squares, self.rivals.astype(float))
        return bool(self.variation == 1 and errors[self.effective.argmax()] < 3)

    def _divided(self, levels: Ints) -> Ints:
        return pd.factorize(self.pools * (levels.max() + 1) + levels)[0]

    def _by(self, pools: Ints) -> Floats:
        return np.bincount(pools, self.effective).astype(float)

    def _sizes(self, pools: Ints) -> Floats:
        """Each pool's rows per decision. Arms seen once tell the share of those never seen."""
        rows = np.bincount(pools, self.rows)
        seen = 1 - np.bincount(pools, self.rows == 1) / (rows + 1)
        return rows * np.bincount(pools, self.decisions / self.squares) / self._by(pools) / seen

    def _in_order(self, slots: int) -> Slates:
        """Slates that stand together hold no arm twice. Either end of the log may be cut."""
        for start in (0, len(self.log) % slots):
            arms = np.sort(Slates(slots, start).of(self.log.arms[:_HEAD]))
            if slots > 1 and len(arms) > 1 and np.diff(arms).all():
                return Slates(slots, start)
        return Slates(slots)

    def slates(self, slots: int | None) -> Slates:
        """The given number of slots, or the one that the propensities and the order bear out."""
        if slots is not None:
            return self._in_order(slots)
        # Single decisions would put about this many repeats into the log's pairs of rows.
        repeats = self.rows @ (self.rows - 1) / len(self.log) / 2
        sizes = range(1, min(len(self.rows), math.ceil(1.5 * self.size)) + 1)
        for rank, size in enumerate(sorted(sizes, key=lambda n: abs(math.log(n / self.size)))):
            if size == 1:
                break
            errors = shortfall(self.decisions, self.squares, self.rivals / size)
            if errors.min() < -DECISIVE:
                continue
            found = self._in_order(size)
            if found.start is not None and self.excess**2 / 2 + repeats * (size - 1) > 7:
                return found
            if rank == 0 and errors.max() < DECISIVE and self._is_clear(size):
                return self._within_contexts(size) or found
        return Slates()

    def _is_clear(self, slots: int) -> bool:
        """Whether the weights alone show slates, for which unseen heavy rows could also pass."""
        total = self.decisions.sum()
        is_precise = total**2 / self.squares.sum() > 400 * self.variation
        is_near = abs(slots * total / self.rivals.sum() - 1) < 0.15
        return bool(self.excess > DECISIVE and is_precise and is_near)

    def _within_contexts(self, size: int) -> Slates | None:
        """Smaller slates that stand together, where unnamed contexts multiply the size."""
        parts = (self._in_order(n) for n in range(size // 2, 1, -1) if size % n == 0)
        return next((part for part in parts if part.start is not None), None)

    def check_context(self, table: pd.DataFrame, slates: Slates) -> None:
        """Refuse a log whose decisions were each made within one value of a column of the arms."""
        if self.excess < DECISIVE:
            return
        for name, column in table.reindex(self.log.labels).items():
            levels = pd.factorize(column, use_na_sentinel=False)[0]
            pools = self._divided(levels)
            sizes = self._sizes(pools)[np.bincount(pools, self.rows) >= 5]
            if len(sizes) <= self.pools.max() + 1 or sizes.min() < 0.8:
                continue
            # Slates within a context never mix values, and contexts in turn keep one order.
            shown = slates.of(levels[self.log.arms[:_HEAD]])
            if (shown == shown[:, :1]).all() or (shown == shown[0]).all():
                raise ValueError(
                    f"the log's propensities add up within each value of {name!r}, as if that was "
                    f"the decisions' context: pass context={name!r}, with that column in the log. "
                    "If the log holds slates instead, pass their size as slots="
                )
