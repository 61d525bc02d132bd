"""Checked feedback, kept as per-arm statistics."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from pmbandit import checks
from pmbandit.arms import Arms, is_one_label
from pmbandit.families import Family
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints

_NO_REWARDS = np.empty((0, 3))
_PLAIN_NUMBERS = frozenset({int, float, bool, np.int64, np.float64, np.bool_})
_MOST_TRIALS = 2.0**53


class Statistics(NamedTuple):
    """What a backend sees of the data: one entry per arm, in the model's order.

    Counts are floats, and fractional under a discount.
    """

    pulls: Floats
    total: Floats
    squares: Floats
    """The sum of squared deviations from the arm's mean; NaN if totals came without it."""
    rewards: Floats = _NO_REWARDS
    """Rows of (arm position, reward, weight), only where the likelihood needs each reward."""

    @classmethod
    def empty(cls, arms: int) -> "Statistics":
        """The statistics of no data."""
        return cls(np.zeros(arms), np.zeros(arms), np.zeros(arms))

    @property
    def failures(self) -> Floats:
        """For Bernoulli rewards, the zeros."""
        return np.maximum(self.pulls - self.total, 0.0)

    def _padded_weights(self, later: "Statistics") -> Floats:
        return np.pad(self.rewards[:, 2], (0, len(later.rewards) - len(self.rewards)))

    def _reweighted(self, weights: Floats) -> Floats:
        return np.column_stack([self.rewards[:, :2], weights])

    def since(self, earlier: "Statistics") -> "Statistics":
        """The signed change in counts, totals and weights. It says nothing of ``squares``."""
        rewards = self.rewards
        if len(rewards):
            rewards = self._reweighted(rewards[:, 2] - earlier._padded_weights(self))
        pulls, total = self.pulls - earlier.pulls, self.total - earlier.total
        return Statistics(pulls, total, self.squares, rewards)

    def toward(self, later: "Statistics", share: float) -> "Statistics":
        """Statistics whose log likelihood lies ``share`` of the way from these to ``later``."""
        if share == 1:
            return later
        table, nothing = tally.new_table(len(self.pulls)), tally.new_log(False)
        for part, weight in ((self, 1 - share), (later, share)):
            arms = np.arange(len(self.pulls))
            pulls, total, squares = (weight * row for row in part[:3])
            tally.record_totals(table, nothing, arms, pulls, total, squares, 0.0)
        weights = (1 - share) * self._padded_weights(later) + share * later.rewards[:, 2]
        return Statistics(table[0], table[1], table[2], later._reweighted(weights))


class History:
    """All that an agent knows of its rewards. A call that fails changes nothing."""

    def __init__(
        self, arms: Arms, family: Family, discount: float, step_size: float, keep_rewards: bool
    ) -> None:
        self.arms, self.family = arms, family
        self.discount, self.step_size = discount, step_size
        self.table = tally.new_table(len(arms))
        self.log = tally.new_log(keep_rewards or family.needs == "rewards")
        self._takes_one = discount == 1 and not len(self.log)
        self.version = 0
        """Counts the changes, so that what was computed from the data can be cached."""
        self.observations = 0.0
        """The number of rewards ever recorded, discounted or dropped ones too."""
        self.log_base = np.zeros(len(arms))
        """By arm, the log likelihood's term without parameters: −Σ log r! for Poisson."""

    @property
    def pulls(self) -> Floats:
        """Observations by arm, discounted."""
        return self.table[tally.COUNT, :]

    @property
    def keeps_rewards(self) -> bool:
        """Whether each reward is kept."""
        return len(self.log) > 0

    def kept(self) -> Floats:
        """Rows of (arm position, reward, weight)."""
        return self.log[1 : int(self.log[0, 0]), :3].copy() if len(self.log) else _NO_REWARDS

    def statistics(self) -> Statistics:
        """A snapshot for a backend."""
        rows = self.table[:3].copy()
        rewards = self.kept() if self.family.needs == "rewards" else _NO_REWARDS
        return Statistics(rows[0], rows[1], rows[2], rewards)

    def add_one(self, label: Any, reward: Any) -> bool:
        """Record the usual single reward, quickly. False leaves the call to ``add``."""
        family = self.family
        if type(reward) not in _PLAIN_NUMBERS or not self._takes_one:
            return False
        try:
            arm, value = self.arms.position[label], float(reward)
        except (KeyError, TypeError):
            return False
        if not family.low <= value <= family.high or (family.whole and value % 1):
            return False
        tally.direct_pool()(self.table, arm, 1.0, value, 0.0, self.step_size)
        self.version += 1
        self.observations += 1
        if family.code == tally.POISSON:
            self.log_base[arm] -= math.lgamma(value + 1)
        return True

    def add(
        self, labels: Any, rewards: Any, trials: Any, squares: Any, elapsed: float | None
    ) -> None:
        """Check and record feedback; see ``Agent.update``."""
        arms, values = self._paired(labels, rewards)
        for name, given in (("rewards", rewards), ("trials", trials), ("squares", squares)):
            self._check_order(name, given, arms)
        if trials is None:
            if squares is not None:
                raise ValueError("squares= describes totals, so it needs trials= too")
            self._check_rewards(arms, values)
        else:
            counts = _beside(values, "trials", trials)
            spreads = self._check_totals(arms, values, counts, squares)
        if elapsed is not None:
            elapsed = checks.number("elapsed", elapsed, least=0)
        elif self.discount < 1:
            raise ValueError("with a discount, pass elapsed=: the time since the last update")

        if self.discount < 1 and elapsed:
            tally.fade(self.table, self.log, self.discount**elapsed)
        elif not len(values):
            return
        self.log = tally.with_room(self.log, 2 * len(values))
        if trials is None:
            tally.record(self.table, self.log, arms, values, self.step_size)
        else:
            tally.record_totals(self.table, self.log, arms, counts, values, spreads, self.step_size)
        self.version += 1
        self.observations += len(values) if trials is None else float(counts.sum())
        if self.family.code == tally.POISSON:
            self._add_poisson_base(arms, values, 1.0 if trials is None else counts)

    def _paired(self, labels: Any, rewards: Any) -> tuple[Ints, Floats]:
        """Labels as positions and rewards as floats, of one length."""
        values = _floats("rewards", rewards)
        if is_one_label(labels):
            return self.arms.positions([np.asarray(labels, object)[()]]).repeat(len(values)), values
        arms = self.arms.positions(labels)
        if len(arms) != len(values):
            raise ValueError(f"got {len(arms)} arms but {len(values)} rewards: give one of each")
        return arms, values

    def _check_order(self, name: str, given: Any, arms: Ints) -> None:
        """Refuse a Series by arm in another order. A shuffled index of row numbers is not one."""
        if (
            not isinstance(given, pd.Series)
            or len(given) != len(arms)
            or len(arms) > len(self.arms)
        ):
            return
        index, named = given.index, self.arms.index.get_indexer(given.index)
        row_numbers = index.name is None and set(index) == set(range(len(index)))
        if not row_numbers and set(named) == set(arms) and not np.array_equal(named, arms):
            raise ValueError(
                f"{name} are paired with arms by position, but their index names the arms in "
                f"another order; pass {name}.loc[arms]"
            )

    def _check_rewards(self, arms: Ints, values: Floats) -> None:
        """Refuse a reward outside the family's support."""
        family = self.family
        at = tally.first_outside(values, family.low, family.high, family.whole)
        if at < 0 and family.first_impossible is not None:
            at = family.first_impossible(arms, values)
        if at >= 0:
            raise ValueError(
                f"reward {values[at]:.15g} at position {at} (arm {self.arms.labels[arms[at]]!r}) "
                f"is impossible: a {family.name} reward is {family.describe()}"
            )

    def _check_totals(self, arms: Ints, totals: Floats, trials: Floats, squares: Any) -> Floats:
        """Refuse impossible totals; return their centred sums of squares, NaN where unknown."""
        family = self.family
        if (at := tally.first_outside(trials, 0.0, _MOST_TRIALS, True)) >= 0:
            raise ValueError(
                f"trials {trials[at]:.15g} at position {at} must be a whole number of at least 0"
            )
        with np.errstate(all="ignore"):
            fine = (family.low * trials <= totals) & (totals <= family.high * trials)
            is_whole = totals == np.floor(totals)
        fine &= np.isfinite(totals) & (is_whole | (not family.whole))
        if not fine.all():
            at = int(fine.argmin())
            raise ValueError(
                f"total {totals[at]:.15g} at position {at} cannot come from {trials[at]:.15g} "
                f"trials: a {family.name} reward is {family.describe()}"
            )
        binary = is_whole & (family.high == 1) & (squares is None or family.whole)
        spreads = np.where(binary, totals * (1 - totals / np.maximum(trials, 1)), np.nan)
        if squares is not None:
            given = _beside(totals, "squares", squares)
            if (at := tally.first_outside(given, 0.0, np.finfo(float).max, False)) >= 0:
                raise ValueError(f"squares {given[at]:g} at position {at} must be at least 0")
            spreads = np.where(binary, spreads, given)
        several = trials > 1
        if self.keeps_rewards:
            if (several & ~binary).any():
                raise ValueError(
                    f"the total at position {int((several & ~binary).argmax())} hides rewards "
                    "that this agent must keep: pass each reward, without trials="
                )
            self._check_rewards(arms[trials == 1], totals[trials == 1])
        elif family.needs == "squares" and np.isnan(spreads[several]).any():
            raise ValueError(
                f"the total at position {int((several & np.isnan(spreads)).argmax())} is not "
                "enough for this agent: pass each reward, or squares= with the sum of squared "
                "deviations from the mean of each total"
            )
        return spreads

    def adopt(self, old: "History", drop: bool) -> None:
        """Take over the data of another history, matched by label."""
        target = self.arms.index.get_indexer(old.arms.index)
        lost = (target < 0) & (old.pulls > 0)
        if lost.any() and not drop:
            raise ValueError(
                f"the arm {old.arms.labels[lost.argmax()]!r} has data but is not among the new "
                "arms; keep it and use available=, or pass drop=True to discard its history"
            )
        self.table[: tally.LAST, target[target >= 0]] = old.table[: tally.LAST, target >= 0]
        self.observations, self.version = old.observations, old.version
        if self.family.code == tally.POISSON:
            self.log_base[target[target >= 0]] = old.log_base[target >= 0]
        rewards = old.kept()
        rewards[:, 0] = target[rewards[:, 0].astype(np.int64)]
        rewards = rewards[rewards[:, 0] >= 0]
        if old.keeps_rewards:
            self._check_rewards(rewards[:, 0].astype(np.int64), rewards[:, 1].copy())
            self.restore_rewards(rewards)
            if self.family.code == tally.POISSON != old.family.code:
                self._add_poisson_base(rewards[:, 0].astype(np.int64), rewards[:, 1], 1.0)
        elif self.pulls.any() and (
            self.keeps_rewards
            or not self.family.covers(old.family)
            or (self.family.needs == "squares" and np.isnan(self.table[tally.SQUARES]).any())
        ):
            raise ValueError(
                f"a {self.family.name} likelihood needs more than the totals kept of the "
                f"{old.family.name} rewards; build the first agent with keep_rewards=True"
            )

    def restore_rewards(self, rewards: Floats) -> None:
        """Log rows of (arm position, reward, weight) that the table already counts."""
        self.log = tally.with_room(self.log, len(rewards))
        tally.keep_all(self.log, self.table, np.ascontiguousarray(rewards))

    def _add_poisson_base(self, arms: Ints, totals: Floats, trials: Floats | float) -> None:
        terms = special.xlogy(totals, trials) - special.gammaln(totals + 1)
        self.log_base += np.bincount(arms, terms, len(self.arms))


def _floats(name: str, values: Any) -> Floats:
    array = np.asarray(values)
    if array.ndim > 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    if array.dtype.kind not in "biuf":
        for at, value in enumerate(np.asarray(values, dtype=object).ravel()):
            if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
                raise TypeError(f"{name} must be numbers, not {value!r} at position {at}")
    # Kernels are compiled for writable arrays; pandas hands out read-only views.
    return np.require(array.ravel(), np.float64, ["C", "W"])


def _beside(rewards: Floats, name: str, values: Any) -> Floats:
    array = _floats(name, values)
    if np.ndim(values) == 0:
        return array.repeat(len(rewards))
    if len(array) != len(rewards):
        raise ValueError(f"got {len(rewards)} rewards but {len(array)} {name}: give one of each")
    return array
