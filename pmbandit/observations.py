"""What an agent knows of its rewards: rows of data, each with its statistics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from pmbandit.compression import StandIns
from pmbandit.families import Family
from pmbandit.history import NO_REWARDS, NOTHING_KEPT, Statistics
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.rows import RowStore, RowTable

type Pool = tuple[Callable[..., bool], tuple[Any, ...]]
"""A kernel that records one plain reward, and what it must know of the family."""

_LEAST_UNFADED = 1e-250  # Old weights are left alone until new ones would overflow.
_SAVED_ROWS = {
    "pulls": tally.COUNT,
    "total": tally.TOTAL,
    "squares": tally.SQUARES,
    "estimate": tally.ESTIMATE,
    "log_base": tally.LOG_BASE,
}


def _weighted_rewards(table: RowTable) -> Floats:
    pulls, _, _, rows = table.snapshot()
    return np.column_stack([rows.arms, rows.rewards, pulls])


def _same_statistics(before: RowTable, target: Ints, after: RowTable, family: Family) -> bool:
    """Whether stand-ins that were moved to other arms and inputs serve this family too."""
    if family.needs != "rewards" or before.compress is None or family.compress is None:
        return False
    old, new = before.snapshot()[3], after.snapshot()[3]
    stays = target[old.arms] >= 0
    had = before.compress.trials_of(old.arms[stays], old.inputs[stays])
    wants = family.compress.trials_of(new.arms, new.inputs)
    return before.compress.kind == family.compress.kind and np.array_equal(had, wants)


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
    pooled: RowTable | None = None
    """In the short form, what backends get of the kept rewards, if a model needs any."""
    unfaded: float = 1.0
    """Beside ``pooled``, the discount that the weights in ``kept`` have yet to receive."""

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
        pooled = None
        if family.needs == "rewards" and rows is None and family.first_impossible is not None:
            pooled = replace(RowTable.empty(0, True), compress=family.compress)
        elif family.needs == "rewards" and isinstance(rows, RowTable):
            rows = replace(rows, by_reward=True, compress=None if keep_rewards else family.compress)
        is_kept = (keep_rewards or family.needs == "rewards") and not isinstance(rows, RowTable)
        kept = tally.new_kept(arms if is_kept else 0)
        return cls(family, discount, step_size, tally.new_table(arms), kept, rows, pooled=pooled)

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
        if type(self.rows) is RowTable:
            return self.rows.by_reward and self.rows.compress is None
        return self.kept.last.size > 0

    def rewards(self) -> Floats:
        """The kept rewards, as rows of (arm position, reward, weight)."""
        if isinstance(self.rows, RowTable) and self.rows.by_reward and not self.rows.stand_ins:
            return _weighted_rewards(self.rows)
        arms, rewards, weights = (x[: self.kept.size[0]] for x in self.kept[:3])
        return np.column_stack([arms, rewards, self.unfaded * weights])

    def statistics(self) -> Statistics:
        """A snapshot for a backend."""
        if type(self.rows) is RowTable:
            return Statistics.of_rows(self.rows)
        if self.pooled is None:
            return self.by_arm()
        return self.by_arm()._replace(rewards=_weighted_rewards(self.pooled))

    def by_arm(self) -> Statistics:
        """A snapshot of each arm's sums."""
        rows = self.table[:3].copy()
        return Statistics(rows[0], rows[1], rows[2])

    def added(
        self, arms: Ints, batch: Floats, elapsed: float, inputs: Floats | None = None
    ) -> "Observations":
        """These data, discounted by the time elapsed, and a batch as ``tally.record`` takes it."""
        if (fade := self.discount**elapsed) == 1 and not len(arms):
            return self
        table, kept = self.table.copy(), tally.with_room(self.kept, 2 * len(arms))
        unfaded, pooled = self.unfaded * fade, self.pooled
        if fade < 1:
            tally.fade(table, NOTHING_KEPT, fade)
        if unfaded < (1 if pooled is None else _LEAST_UNFADED):
            kept, unfaded = kept._replace(weights=unfaded * kept.weights), 1.0
        tally.record(table, kept, arms, batch, self.family.code, self.step_size)
        if pooled is not None:
            new = slice(self.kept.size[0], kept.size[0])
            played, rewards, weights = kept.columns[new], kept.values[new], kept.weights[new]
            pooled = pooled.weighted(played, np.empty((len(played), 0)), rewards, weights, fade)
            kept.weights[new] /= unfaded
        if (rows := self.rows) is not None and inputs is not None:
            rows = rows.added(arms, inputs, batch, fade)
        settings = self.family, self.discount, self.step_size
        numbers = self.batches + 1, self.earlier
        return Observations(*settings, table, kept, rows, *numbers, pooled, unfaded)

    def summarised(
        self, arms: Ints, totals: Floats, elapsed: float, inputs: Floats | None, parts: StandIns
    ) -> "Observations":
        """``added`` for pulls, totals and squares whose likelihood is that of ``parts``."""
        before = self.rows
        if not isinstance(before, RowTable) or before.compress is None or inputs is None:
            raise ValueError("totals hide rewards that this agent must keep: pass each reward")
        rows = arms[parts.entries], inputs[parts.entries], parts.rewards, parts.weights
        after = replace(before, stand_ins=True).weighted(*rows, self.discount**elapsed)
        return replace(self.added(arms, totals, elapsed), rows=after)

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
            terms = -rewards[:, 2] * gammaln(np.abs(rewards[:, 1]) + 1)
            log_base = np.bincount(rewards[:, 0].astype(np.int64), terms, arms)
            new.table[tally.LOG_BASE] = log_base if family.code == tally.POISSON else 0.0
        if new.pulls.any() and not self._determines(new, target):
            raise ValueError(
                f"a {family.name} likelihood needs more than the totals kept of the "
                f"{self.family.name} rewards; build the first agent with keep_rewards=True"
            )
        return new.resumed(rewards, self.batches, self.count)

    def _determines(self, new: "Observations", target: Ints) -> bool:
        """Whether what is kept here gives the likelihood of the data that were moved to ``new``."""
        before, family = self.rows, new.family
        if isinstance(before, RowTable) and before.stand_ins:
            if isinstance(new.rows, RowTable):
                return _same_statistics(before, target, new.rows, family)
        elif self.keeps_rewards or self.family.needs == "rewards":
            return True
        lacks_squares = family.needs == "squares" and np.isnan(new.table[tally.SQUARES]).any()
        return family.needs != "rewards" and family.covers(self.family) and not lacks_squares

    def resumed(self, rewards: Floats, batches: int, count: float) -> "Observations":
        """With these kept rewards, which the table already counts, and these running numbers."""
        kept = tally.with_room(self.kept, len(rewards))
        tally.keep_all(kept, np.ascontiguousarray(rewards))
        if (pooled := self.pooled) is not None and not pooled.size:
            arms, nothing = rewards[:, 0].astype(np.int64), np.empty((len(rewards), 0))
            pooled = pooled.weighted(arms, nothing, rewards[:, 1], rewards[:, 2])
        return replace(self, kept=kept, pooled=pooled, batches=batches, earlier=count - self.count)

    def saved(self) -> dict[str, Any]:
        """The part ``history`` of a file."""
        return {
            **{name: self.table[row] for name, row in _SAVED_ROWS.items()},
            "rewards": self.rewards() if self.kept.last.size else None,
            "rows": None if self.rows is None else self.rows.saved(),
            **({} if self.pooled is None else {"pooled": self.pooled.saved()}),
            "updates": self.batches,
            "observations": self.count,
        }

    def restored(self, saved: Mapping[str, Any]) -> "Observations":
        """These empty observations, filled from what ``saved`` gave."""
        table = self.table.copy()
        table[list(_SAVED_ROWS.values())] = [saved[name] for name in _SAVED_ROWS]
        rewards = NO_REWARDS if saved["rewards"] is None else saved["rewards"]
        rows = None if self.rows is None else self.rows.restored(saved["rows"])
        filled = replace(self, table=table, rows=rows)
        if self.pooled is not None and "pooled" in saved:
            filled = replace(filled, pooled=self.pooled.restored(saved["pooled"]))
        return filled.resumed(rewards, saved["updates"], saved["observations"])
