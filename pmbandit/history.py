"""What a backend sees of the data: sufficient statistics, by arm or by row."""

from typing import NamedTuple

import numpy as np

from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.rows import DataRows, RowTable, group_equal

NO_REWARDS, NOTHING_KEPT = np.empty((0, 3)), tally.new_kept(0)


class Statistics(NamedTuple):
    """What a backend sees of the data: one entry per arm, in the model's order, or per data row.

    Counts are floats, and fractional under a discount.

    Parameters
    ----------
    pulls, total
        The number of rewards, and their sum.
    squares
        The sum of squared deviations from the entry's mean; NaN if totals came without it.
    rewards
        Rows of (arm position, reward, weight), only where the likelihood needs rewards. A backend
        gets equal rewards pooled, or a few stand-ins with the same likelihood as all.
    rows
        For a model with a row per pull, the ``arms`` and the encoded ``inputs`` of the entries.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.UCB(["a", "b"])
    >>> agent.update(["a", "b"], [10, 108], trials=[20, 180])
    >>> agent.statistics.pulls.tolist(), agent.statistics.failures.tolist()
    ([20.0, 180.0], [10.0, 72.0])
    """

    pulls: Floats
    total: Floats
    squares: Floats
    rewards: Floats = NO_REWARDS
    rows: DataRows | None = None

    @classmethod
    def empty(cls, arms: int) -> "Statistics":
        """The statistics of no data."""
        return cls(np.zeros(arms), np.zeros(arms), np.zeros(arms))

    @classmethod
    def no_rows(cls, width: int) -> "Statistics":
        """The statistics of no data, for a row model with so many encoded inputs."""
        return cls.of_rows(RowTable.empty(width, False))

    @classmethod
    def of_rows(cls, table: RowTable) -> "Statistics":
        """The statistics of a table's rows, without a copy."""
        pulls, total, squares, rows = table.snapshot()
        return cls(pulls, total, squares, NO_REWARDS, rows)

    def arrays(self) -> dict[str, Floats]:
        """Statistics by arm as a part of a backend's state."""
        return dict(zip(self._fields[:4], self[:4], strict=True))

    def take(self, index: slice | Ints | Mask) -> "Statistics":
        """Some of the data rows."""
        rows = self.rows
        assert rows is not None
        arrays = rows.arms[index], rows.inputs[index], rows.rewards[index]
        part = DataRows(*arrays, 0, 1.0, rows.stand_ins)
        return Statistics(
            self.pulls[index], self.total[index], self.squares[index], NO_REWARDS, part
        )

    def scaled(self, factor: float | Floats) -> "Statistics":
        """The data rows with their weights multiplied, all alike or each by its own factor."""
        pulls, total, squares = (factor * x for x in self[:3])
        return Statistics(pulls, total, squares, NO_REWARDS, self.rows)

    @property
    def failures(self) -> Floats:
        """For Bernoulli rewards, the zeros."""
        return np.maximum(self.pulls - self.total, 0.0)

    def since(self, earlier: "Statistics") -> "Statistics":
        """The signed change in counts, totals and weights. It says nothing of ``squares``."""
        rewards = _blended(earlier.rewards, -1.0, self.rewards, 1.0)
        pulls, total = self.pulls - earlier.pulls, self.total - earlier.total
        return Statistics(pulls, total, self.squares, rewards)

    def toward(self, later: "Statistics", share: float) -> "Statistics":
        """Statistics whose log likelihood lies ``share`` of the way from these to ``later``."""
        if share == 1:
            return later
        table, rows = tally.new_table(len(self.pulls)), np.arange(len(self.pulls))
        for part, weight in ((self, 1 - share), (later, share)):
            tally.record(table, NOTHING_KEPT, rows, weight * np.array(part[:3]), tally.OTHER, 0.0)
        rewards = _blended(self.rewards, 1 - share, later.rewards, share)
        return Statistics(table[0], table[1], table[2], rewards)


def _blended(earlier: Floats, factor: float, later: Floats, later_factor: float) -> Floats:
    """The rewards of both, with a blend of their weights."""
    if not (len(earlier) or len(later)):
        return later
    if np.array_equal(earlier[:, :2], later[: len(earlier), :2]):
        padded = np.pad(earlier[:, 2], (0, len(later) - len(earlier)))
        return np.column_stack([later[:, :2], factor * padded + later_factor * later[:, 2]])
    both = np.vstack([earlier * [1, 1, factor], later * [1, 1, later_factor]])
    group, first = group_equal(both.T[:2], len(both))
    return np.column_stack([both[first, :2], np.bincount(group, both[:, 2])])
