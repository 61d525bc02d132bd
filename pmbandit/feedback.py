"""Checks the rewards that users pass, and pairs them with the arms' positions."""

from typing import Any

import numpy as np
import pandas as pd

from pmbandit.arms import Arms, is_one_label
from pmbandit.families import Family
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints

_MOST_TRIALS = 2.0**53


def checked_batch(
    arms: Arms, family: Family, is_kept: bool, labels: Any, rewards: Any, trials: Any, squares: Any
) -> tuple[Ints, Floats]:
    """The arguments of ``Agent.update`` as positions and a batch for ``tally.record``."""
    values = _floats("rewards", rewards)
    if is_one_label(labels):
        played = arms.positions([np.asarray(labels, object)[()]]).repeat(len(values))
    elif len(played := arms.positions(labels)) != len(values):
        raise ValueError(f"got {len(played)} arms but {len(values)} rewards: give one of each")
    for name, given in (("rewards", rewards), ("trials", trials), ("squares", squares)):
        _check_order(arms, name, given, played)
    if trials is None:
        if squares is not None:
            raise ValueError("squares= describes totals, so it needs trials= too")
        check_rewards(arms, family, played, values)
        return played, values[None]
    counts = _beside(values, "trials", trials)
    spreads = _check_totals(family, is_kept, values, counts, squares)
    if is_kept:
        check_rewards(arms, family, played[counts == 1], values[counts == 1])
    return played, np.array([counts, values, spreads])


def _check_order(arms: Arms, name: str, given: Any, played: Ints) -> None:
    """Refuse a Series by arm in another order. A shuffled index of row numbers is not one."""
    if not isinstance(given, pd.Series) or len(given) != len(played) or len(played) > len(arms):
        return
    index, named = given.index, arms.index.get_indexer(given.index)
    row_numbers = index.name is None and set(index) == set(range(len(index)))
    if not row_numbers and set(named) == set(played) and not np.array_equal(named, played):
        raise ValueError(
            f"{name} are paired with arms by position, but their index names the arms in "
            f"another order; pass {name}.loc[arms]"
        )


def check_rewards(arms: Arms, family: Family, played: Ints, values: Floats) -> None:
    """Refuse a reward outside the family's support."""
    at = tally.first_outside(values, family.low, family.high, family.whole)
    if at < 0 and family.first_impossible is not None:
        at = family.first_impossible(played, values)
    if at >= 0:
        raise ValueError(
            f"reward {values[at]:.15g} at position {at} (arm {arms.labels[played[at]]!r}) "
            f"is impossible: a {family.name} reward is {family.describe()}"
        )


def _check_totals(
    family: Family, is_kept: bool, totals: Floats, trials: Floats, squares: Any
) -> Floats:
    """Refuse impossible totals; return their centred sums of squares, NaN where unknown."""
    if (at := tally.first_outside(trials, 0.0, _MOST_TRIALS, True)) >= 0:
        raise ValueError(
            f"trials {trials[at]:.15g} at position {at} must be a whole number of at least 0"
        )
    if not (fine := family.can_total(totals, trials)).all():
        at = int(fine.argmin())
        raise ValueError(
            f"total {totals[at]:.15g} at position {at} cannot come from {trials[at]:.15g} "
            f"trials: a {family.name} reward is {family.describe()}"
        )
    binary = (totals == np.floor(totals)) & (family.high == 1) & (squares is None or family.whole)
    spreads = np.where(binary, totals * (1 - totals / np.maximum(trials, 1)), np.nan)
    if squares is not None:
        given = _beside(totals, "squares", squares)
        if (at := tally.first_outside(given, 0.0, np.finfo(float).max, False)) >= 0:
            raise ValueError(f"squares {given[at]:g} at position {at} must be at least 0")
        spreads = np.where(binary, spreads, given)
    several = trials > 1
    if is_kept and (several & ~binary).any():
        raise ValueError(
            f"the total at position {int((several & ~binary).argmax())} hides rewards "
            "that this agent must keep: pass each reward, without trials="
        )
    if family.needs == "squares" and np.isnan(spreads[several]).any():
        raise ValueError(
            f"the total at position {int((several & np.isnan(spreads)).argmax())} is not "
            "enough for this agent: pass each reward, or squares= with the sum of squared "
            "deviations from the mean of each total"
        )
    return spreads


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
