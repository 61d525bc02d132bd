"""Rows of data: an arm, its inputs, and the statistics of the rewards that they brought."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self, final

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.compression import Compression
from pmbandit.numerics import sufficient
from pmbandit.numerics.jit import Floats, Ints, Mask

_SLACK = 64  # Rows are pooled when their number has doubled and grown by this many more.
FORGOTTEN = 1e-12  # A row whose discounted weight falls below this is dropped.
_VANISHING = 1e-100  # Below this it is dropped at once, since fits would soon underflow on it.


class DataRows(NamedTuple):
    """What the entries of a row model's statistics stand for. The arrays must not be written to."""

    arms: Ints
    inputs: Floats
    """Encoded, of shape (rows, width)."""
    rewards: Floats
    """The one value that all of a row's pulls had, or else NaN."""
    known: int = 0
    """The number of leading rows that the agent's last fit has seen, perhaps in another order."""
    faded: float = 1.0
    """The factor by which their weights have been multiplied since."""
    stand_ins: bool = False
    """Whether the rewards and their weights only have the likelihood of those that were seen."""
    visits: tuple[Ints, Floats, Floats] | None = None
    """With several outcomes, the arms, inputs and counts of the pulls themselves."""


def group_equal(columns: Iterable[NDArray[Any]], rows: int) -> tuple[Ints, Ints]:
    """A number for each row that equal rows share, in order of first use, and each first row."""
    group, columns = np.zeros(rows, np.int64), list(columns) if rows > 1 else []
    if any(map(_has_no_repeats, columns)):
        return np.arange(rows), np.arange(rows)
    for column in columns:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        group, seen = pd.factorize(group * len(values) + codes)
        if len(seen) == rows:
            break
    return group, np.flatnonzero(np.diff(np.maximum.accumulate(group), prepend=-1))


def _has_no_repeats(column: Any) -> bool:
    """A quick look for a measured quantity, which alone tells all rows apart."""
    if not (isinstance(column, np.ndarray) and column.dtype == np.float64):
        return False
    return all((np.diff(np.sort(part)) > 0).all() for part in (column[:32], column))


def equal_rows(columns: Iterable[Any], rows: int) -> list[Ints]:
    """The positions of the rows of each group of ``group_equal``."""
    if rows < 2:
        return [np.zeros(1, np.int64)] * rows
    group = group_equal(columns, rows)[0]
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group))[:-1])


class RowStore(Protocol):
    """What an agent keeps of its pulls' inputs. New data give a new value."""

    def added(self, arms: Ints, inputs: Floats, batch: Floats, fade: float) -> Self:
        """With the old weights times ``fade``, and a batch as ``tally.record`` takes it."""

    def with_row(self, arm: int, inputs: Floats, reward: float) -> Self:
        """``added`` for a single pull."""

    def moved(self, target: Ints, arms: int, recode: Callable[[Floats], Floats]) -> Self:
        """For other arms, among which each has the position ``target`` or −1, and other inputs."""

    def saved(self) -> dict[str, Any]:
        """The part ``history.rows`` of a file."""

    def restored(self, saved: Mapping[str, Any]) -> Self:
        """A store like this empty one, with what ``saved`` gave."""


@dataclass(slots=True)
class _Shared:
    """What the tables on the same arrays know together."""

    filled: int
    """How far any of them has filled the arrays."""
    largest: dict[int, tuple[int, float]] = field(default_factory=dict)
    """For a column of the inputs, a number of leading rows and their largest value."""


@final
@dataclass(slots=True)
class RowTable:
    """A value that never changes. Its successors append to the same arrays, past its ``size``."""

    arms: Ints
    inputs: Floats
    columns: Floats
    """Each row's pulls, total, centred squares and common reward, of shape (4, capacity)."""
    by_reward: bool
    """Whether rows with different rewards stay apart."""
    size: int
    known: int
    faded: float
    pool_at: int
    shared: _Shared
    compress: Compression | None = None
    """With ``by_reward``, how pooling replaces the rewards of equal rows by stand-ins."""
    stand_ins: bool = False
    """Whether that has happened."""

    @classmethod
    def of(
        cls,
        arms: Ints,
        inputs: Floats,
        columns: Floats,
        by_reward: bool,
        known: int = 0,
        faded: float = 1.0,
        pool_at: int | None = None,
        compress: Compression | None = None,
        stand_ins: bool = False,
    ) -> "RowTable":
        """A table of just these rows."""
        arrays = (np.require(x, requirements=["C", "W"]) for x in (inputs, columns))
        size = len(arms)
        pool_at = 2 * size + _SLACK if pool_at is None else pool_at
        settings = by_reward, size, known, faded, pool_at, _Shared(size), compress, stand_ins
        return cls(arms.astype(np.int64), next(arrays), next(arrays), *settings)

    @classmethod
    def empty(cls, width: int, by_reward: bool) -> "RowTable":
        """No rows yet."""
        return cls.of(np.empty(0, np.int64), np.empty((0, width)), np.empty((4, 0)), by_reward)

    @property
    def _compression(self) -> tuple[Compression | None, bool]:
        return self.compress, self.stand_ins

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.by_reward, self.known, self.faded, self.pool_at, *self._compression
        return RowTable.of, (*self._part(slice(self.size)), *settings)

    def _part(self, rows: slice | NDArray[Any]) -> tuple[Ints, Floats, Floats]:
        return self.arms[rows], self.inputs[rows], self.columns[:, rows]

    def snapshot(self) -> tuple[Floats, Floats, Floats, DataRows]:
        """Each row's pulls, total and squares, and the rows, all as views."""
        n, columns = self.size, self.columns
        about = self.known, self.faded, self.stand_ins
        rows = DataRows(self.arms[:n], self.inputs[:n], columns[3, :n], *about)
        return columns[0, :n], columns[1, :n], columns[2, :n], rows

    def largest(self, column: int) -> float:
        """The largest value of an encoded input, or 0. It looks at each row only once."""
        seen, value = self.shared.largest.get(column, (0, 0.0))
        if seen > self.size:  # A successor has been asked since.
            seen, value = 0, 0.0
        if seen < self.size:
            value = max(value, float(self.inputs[seen : self.size, column].max()))
            self.shared.largest[column] = self.size, value
        return value

    def fitted(self) -> "RowTable":
        """The same rows, all of which a fit has now seen."""
        n, rest = self.size, (self.pool_at, self.shared, self.compress, self.stand_ins)
        return RowTable(self.arms, self.inputs, self.columns, self.by_reward, n, n, 1.0, *rest)

    def added(self, arms: Ints, inputs: Floats, batch: Floats, fade: float) -> "RowTable":
        if len(batch) > 1:
            arms, inputs, batch = _from_totals(arms, inputs, batch, self.by_reward)
        return self._appended(arms, inputs, batch, fade)

    def weighted(
        self, arms: Ints, inputs: Floats, rewards: Floats, weights: Floats, fade: float = 1.0
    ) -> "RowTable":
        """``added`` for rewards that each have a weight."""
        columns = np.array([weights, weights * rewards, np.zeros(len(arms)), rewards])
        return self._appended(arms, inputs, columns, fade)

    def _appended(self, arms: Ints, inputs: Floats, batch: Floats, fade: float) -> "RowTable":
        start, end = self.size, self.size + len(arms)
        all_arms, all_inputs, columns, shared = self.arms, self.inputs, self.columns, self.shared
        if end > len(all_arms) or shared.filled != start:
            capacity, shared = end + start // 2 + _SLACK, _Shared(start)
            all_arms, columns = np.empty(capacity, np.int64), np.empty((4, capacity))
            all_inputs = np.empty((capacity, self.inputs.shape[1]))
            all_arms[:start], all_inputs[:start], columns[:, :start] = self._part(slice(start))
        if fade < 1:
            columns = columns.copy()
            columns[:3, :start] *= fade
        shared.filled = end
        all_arms[start:end], all_inputs[start:end] = arms, inputs
        if len(batch) > 1:
            columns[:, start:end] = batch
        else:
            columns[0, start:end], columns[2, start:end], columns[1::2, start:end] = 1, 0, batch
        settings = self.by_reward, end, self.known, self.faded * fade, self.pool_at
        table = RowTable(all_arms, all_inputs, columns, *settings, shared, *self._compression)
        is_vanishing = fade < 1 and columns[0, :start].min(initial=1.0) < _VANISHING
        return table.pooled() if is_vanishing or end >= self.pool_at else table

    def with_row(self, arm: int, inputs: Floats, reward: float) -> "RowTable":
        at, columns, shared = self.size, self.columns, self.shared
        if at + 1 >= self.pool_at or at == len(self.arms) or shared.filled != at:
            return self.added(np.array([arm]), inputs, np.array([[reward]]), 1.0)
        shared.filled, self.arms[at], self.inputs[at] = at + 1, arm, inputs
        columns[0, at], columns[1, at], columns[2, at], columns[3, at] = 1.0, reward, 0.0, reward
        settings = self.by_reward, at + 1, self.known, self.faded, self.pool_at
        rest = shared, self.compress, self.stand_ins
        return RowTable(self.arms, self.inputs, columns, *settings, *rest)

    def pooled(self) -> "RowTable":
        """With equal rows merged. Those that a fit has seen stay apart from the others."""
        least = FORGOTTEN if self.compress is None else 0.0
        weighty = np.flatnonzero(self.columns[0, : self.size] > least)
        arms, inputs, (pulls, total, squares, rewards) = self._part(weighty)
        is_new = weighty >= self.known
        keys = [is_new, arms, *inputs.T, *([rewards] if self.by_reward else [])]
        group, first = group_equal(keys, len(arms))
        n, sums = np.bincount(group, pulls), np.bincount(group, total)
        spread = np.bincount(group, squares + pulls * (total / pulls - (sums / n)[group]) ** 2)
        is_mixed = np.bincount(group, rewards != rewards[first][group]) > 0
        common = np.where(is_mixed, np.nan, rewards[first])
        columns = np.array([n, sums, np.where(np.isnan(common), spread, 0.0), common], np.float64)
        arms, inputs, is_new, stand_ins = arms[first], inputs[first], is_new[first], self.stand_ins
        if self.compress is not None:
            kept, is_changed = _concentrate(self.compress, is_new, arms, inputs, columns)
            arms, inputs, is_new, columns = arms[kept], inputs[kept], is_new[kept], columns[:, kept]
            stand_ins |= is_changed
        settings = int((~is_new).sum()), self.faded, None, self.compress, stand_ins
        return RowTable.of(arms, inputs, columns, self.by_reward, *settings)

    def moved(self, target: Ints, arms: int, recode: Callable[[Floats], Floats]) -> "RowTable":
        played, inputs, columns = self._part(np.flatnonzero(target[self.arms[: self.size]] >= 0))
        table = RowTable.of(target[played], recode(inputs), columns, self.by_reward)
        return replace(table, compress=self.compress, stand_ins=self.stand_ins and len(played) > 0)

    def saved(self) -> dict[str, Any]:
        arrays = zip(("arms", "inputs", "columns"), self._part(slice(self.size)), strict=True)
        settings = ("by_reward", "known", "faded", "pool_at")
        compressed = {"stand_ins": self.stand_ins} if self.compress or self.stand_ins else {}
        return dict(arrays) | {name: getattr(self, name) for name in settings} | compressed

    def restored(self, saved: Mapping[str, Any]) -> "RowTable":
        return RowTable.of(**saved, compress=self.compress if "stand_ins" in saved else None)


def _concentrate(
    compress: Compression, is_new: Mask, arms: Ints, inputs: Floats, columns: Floats
) -> tuple[Mask, bool]:
    """Turn rewards into stand-ins in place. Returns the rows to keep, and whether any changed."""
    pulls, total, _, rewards = columns
    cells, first = group_equal([is_new, arms, *inputs.T], len(arms))
    # A stand-in of hardly any weight may be an outlier, so only whole cells are forgotten.
    is_remembered = np.bincount(cells, pulls)[cells] > FORGOTTEN
    trials = compress.trials_of(arms[first], inputs[first])
    sufficient.concentrate(cells, rewards, pulls, compress.kind, trials)
    # The stand-ins share their cell's total, which is not among every family's statistics.
    shares = np.where(rewards == 0, 0.0, pulls)
    shares /= np.maximum(np.bincount(cells, shares), np.finfo(float).tiny)[cells]
    is_changed = np.bincount(cells, pulls == 0) > 0
    total[:] = np.where(is_changed[cells], shares * np.bincount(cells, total)[cells], total)
    return is_remembered & (pulls > 0), bool(is_changed.any())


def _from_totals(
    arms: Ints, inputs: Floats, batch: Floats, by_reward: bool
) -> tuple[Ints, Floats, Floats]:
    """Totals as rows. Where rewards are kept, a total of several is one of zeros and ones."""
    pulls, total, squares = batch
    if by_reward:
        ones = np.where(pulls == 1, 0.0, total)
        arms, inputs = np.tile(arms, 2), np.tile(inputs, (2, 1))
        pulls, total = np.r_[pulls - ones, ones], np.r_[total - ones, ones]
        squares = np.zeros(len(pulls))
    squares, played = np.where(pulls == 1, 0.0, squares), pulls > 0
    common = np.where(squares == 0, total / np.maximum(pulls, 1), np.nan)
    return arms[played], inputs[played], np.array([pulls, total, squares, common])[:, played]
