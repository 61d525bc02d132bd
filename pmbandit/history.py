"""What an agent knows of its rewards: rows of data, each with its statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pmbandit.families import Family
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.rows import DataRows as DataRows
from pmbandit.rows import RowStore, RowTable

type Pool = tuple[Callable[..., bool], tuple[Any, ...]]
"""A kernel that records one plain reward, and what it must know of the family."""

_NO_REWARDS, _NOTHING_KEPT = np.empty((0, 3)), tally.new_kept(0)
_SAVED_ROWS = {
    "pulls": tally.COUNT,
    "total": tally.TOTAL,
    "squares": tally.SQUARES,
    "estimate": tally.ESTIMATE,
    "log_base": tally.LOG_BASE,
}


class Statistics(NamedTuple):
    """What a backend sees of the data: one entry per arm, in the model's order, or per data row.

    Counts are floats, and fractional under a discount.
    """

    pulls: Floats
    total: Floats
    squares: Floats
    """The sum of squared deviations from the arm's mean; NaN if totals came without it."""
    rewards: Floats = _NO_REWARDS
    """Rows of (arm position, reward, weight), only where the likelihood needs each reward."""
    rows: DataRows | None = None
    """For a model with a row per pull, the arm and the inputs of each entry."""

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
        return cls(pulls, total, squares, _NO_REWARDS, rows)

    def arrays(self) -> dict[str, Floats]:
        """Statistics by arm as a part of a backend's state."""
        return dict(zip(self._fields[:4], self[:4], strict=True))

    def take(self, index: slice | Ints | Mask) -> "Statistics":
        """Some of the data rows."""
        rows = self.rows
        assert rows is not None
        part = DataRows(rows.arms[index], rows.inputs[index], rows.rewards[index])
        return Statistics(
            self.pulls[index], self.total[index], self.squares[index], _NO_REWARDS, part
        )

    def scaled(self, factor: float | Floats) -> "Statistics":
        """The data rows with their weights multiplied, all alike or each by its own factor."""
        pulls, total, squares = (factor * x for x in self[:3])
        return Statistics(pulls, total, squares, _NO_REWARDS, self.rows)

    @property
    def failures(self) -> Floats:
        """For Bernoulli rewards, the zeros."""
        return np.maximum(self.pulls - self.total, 0.0)

    def since(self, earlier: "Statistics") -> "Statistics":
        """The signed change in counts, totals and weights. It says nothing of ``squares``."""
        rewards = self.rewards
        if len(rewards):
            rewards = _blended(earlier.rewards, -1.0, rewards, 1.0)
        pulls, total = self.pulls - earlier.pulls, self.total - earlier.total
        return Statistics(pulls, total, self.squares, rewards)

    def toward(self, later: "Statistics", share: float) -> "Statistics":
        """Statistics whose log likelihood lies ``share`` of the way from these to ``later``."""
        if share == 1:
            return later
        table, rows = tally.new_table(len(self.pulls)), np.arange(len(self.pulls))
        for part, weight in ((self, 1 - share), (later, share)):
            tally.record(table, _NOTHING_KEPT, rows, weight * np.array(part[:3]), tally.OTHER, 0.0)
        rewards = _blended(self.rewards, 1 - share, later.rewards, share)
        return Statistics(table[0], table[1], table[2], rewards)


def _blended(earlier: Floats, factor: float, later: Floats, later_factor: float) -> Floats:
    """The later kept rewards, which begin with the earlier ones, with a blend of both weights."""
    padded = np.pad(earlier[:, 2], (0, len(later) - len(earlier)))
    return np.column_stack([later[:, :2], factor * padded + later_factor * later[:, 2]])


@dataclass(slots=True)
class Observations:
    """All data so far. New data give a new value, so an update is all or nothing.

    The one change in place is that of ``direct_pool``, which is a single call into a kernel.
    """

    family: Family
    discount: float
    step_size: float
    table: Floats
    kept: tally.Kept
    rows: RowStore | None = None
    """For an agent whose pulls differ. ``table`` holds each arm's sums all the same."""
    batches: int = 0
    """The number of times that this value was replaced."""
    earlier: float = 0.0
    """The number of rewards that the table's ``SEEN`` does not count."""

    @classmethod
    def empty(
        cls,
        arms: int,
        family: Family,
        discount: float,
        step_size: float,
        keep_rewards: bool,
        rows: RowStore | None = None,
    ) -> "Observations":
        """No data yet. A table of rows keeps its own rewards."""
        is_kept = (keep_rewards or family.needs == "rewards") and not isinstance(rows, RowTable)
        kept = tally.new_kept(arms if is_kept else 0)
        return cls(family, discount, step_size, tally.new_table(arms), kept, rows)

    @property
    def pulls(self) -> Floats:
        """Observations by arm, discounted."""
        return self.table[tally.COUNT, :]

    @property
    def count(self) -> float:
        """The number of rewards ever recorded, discounted or dropped ones too."""
        return self.earlier + float(np.add.reduce(self.table[tally.SEEN]))

    @property
    def version(self) -> tuple[int, float]:
        """Changes whenever the data do, so that what is computed from them can be cached.

        Data with rows never change in place, so they need not be counted.
        """
        return self.batches, self.count if self.rows is None else self.batches

    @property
    def keeps_rewards(self) -> bool:
        """Whether each reward is kept."""
        return self.rows.by_reward if type(self.rows) is RowTable else self.kept.last.size > 0

    def rewards(self) -> Floats:
        """The kept rewards, as rows of (arm position, reward, weight)."""
        if isinstance(self.rows, RowTable) and self.rows.by_reward:
            pulls, _, _, rows = self.rows.snapshot()
            return np.column_stack([rows.arms, rows.rewards, pulls])
        return np.column_stack([x[: self.kept.size[0]] for x in self.kept[:3]])

    def statistics(self) -> Statistics:
        """A snapshot for a backend."""
        return Statistics.of_rows(self.rows) if type(self.rows) is RowTable else self.by_arm()

    def by_arm(self) -> Statistics:
        """A snapshot of each arm's sums."""
        rows = self.table[:3].copy()
        rewards = self.rewards() if self.family.needs == "rewards" else _NO_REWARDS
        return Statistics(rows[0], rows[1], rows[2], rewards)

    def added(
        self, arms: Ints, batch: Floats, elapsed: float, inputs: Floats | None = None
    ) -> "Observations":
        """These data, discounted by the time elapsed, and a batch as ``tally.record`` takes it."""
        if (fade := self.discount**elapsed) == 1 and not len(arms):
            return self
        table, kept = self.table.copy(), tally.with_room(self.kept, 2 * len(arms))
        if fade < 1:
            kept = kept._replace(weights=kept.weights.copy())
            tally.fade(table, kept, fade)
        tally.record(table, kept, arms, batch, self.family.code, self.step_size)
        if (rows := self.rows) is not None and inputs is not None:
            rows = rows.added(arms, inputs, batch, fade)
        settings = self.family, self.discount, self.step_size
        return Observations(*settings, table, kept, rows, self.batches + 1, self.earlier)

    def fitted(self) -> "Observations":
        """The same data, with a note that the agent's fit has seen all their rows."""
        if type(self.rows) is not RowTable:
            return self
        parts = self.family, self.discount, self.step_size, self.table, self.kept
        return Observations(*parts, self.rows.fitted(), self.batches, self.earlier)

    def direct_pool(self) -> Pool | None:
        """A kernel that checks one reward and adds it to the table, if that is all it takes."""
        family = self.family
        if self.discount < 1 or self.kept.last.size or family.first_impossible is not None:
            return None
        rules = family.code, family.low, family.high, family.whole, self.step_size
        return tally.direct_pool(), rules

    def with_row(
        self, pool: Pool, arm: int, reward: float, inputs: Floats
    ) -> "Observations | None":
        """``added`` for a single pull, in half the time. None if the reward is impossible."""
        table, rows = self.table.copy(), self.rows
        if rows is None or not pool[0](table, arm, reward, pool[1]):
            return None
        rows = rows.with_row(arm, inputs, float(reward))
        settings = self.family, self.discount, self.step_size
        return Observations(*settings, table, self.kept, rows, self.batches + 1, self.earlier)

    def moved(
        self, target: Ints, arms: int, family: Family, rows: RowStore | None
    ) -> "Observations":
        """The data for other arms, in which each old arm has the position ``target``, or −1."""
        new = self.empty(arms, family, self.discount, self.step_size, self.keeps_rewards, rows)
        new.table[:, target[target >= 0]] = self.table[:, target >= 0]
        rewards = self.rewards()
        rewards[:, 0] = target[rewards[:, 0].astype(np.int64)]
        rewards = rewards[rewards[:, 0] >= 0]
        if family.code != self.family.code:
            again = self.empty(arms, family, 1.0, 0.0, False)
            again = again.added(rewards[:, 0].astype(np.int64), rewards[:, 1][None].copy(), 0.0)
            new.table[tally.LOG_BASE] = again.table[tally.LOG_BASE]
        if (
            not self.keeps_rewards
            and new.pulls.any()
            and (
                new.keeps_rewards
                or not family.covers(self.family)
                or (family.needs == "squares" and np.isnan(new.table[tally.SQUARES]).any())
            )
        ):
            raise ValueError(
                f"a {family.name} likelihood needs more than the totals kept of the "
                f"{self.family.name} rewards; build the first agent with keep_rewards=True"
            )
        return new.resumed(rewards, self.batches, self.count)

    def resumed(self, rewards: Floats, batches: int, count: float) -> "Observations":
        """With these kept rewards, which the table already counts, and these running numbers."""
        kept = tally.with_room(self.kept, len(rewards))
        tally.keep_all(kept, np.ascontiguousarray(rewards))
        return replace(self, kept=kept, batches=batches, earlier=count - self.count)

    def saved(self) -> dict[str, Any]:
        """The part ``history`` of a file."""
        return {
            **{name: self.table[row] for name, row in _SAVED_ROWS.items()},
            "rewards": self.rewards() if self.kept.last.size else None,
            "rows": None if self.rows is None else self.rows.saved(),
            "updates": self.batches,
            "observations": self.count,
        }

    def restored(self, saved: Mapping[str, Any]) -> "Observations":
        """These empty observations, filled from what ``saved`` gave."""
        table = self.table.copy()
        table[list(_SAVED_ROWS.values())] = [saved[name] for name in _SAVED_ROWS]
        rewards = _NO_REWARDS if saved["rewards"] is None else saved["rewards"]
        rows = None if self.rows is None else self.rows.restored(saved["rows"])
        filled = replace(self, table=table, rows=rows)
        return filled.resumed(rewards, saved["updates"], saved["observations"])
