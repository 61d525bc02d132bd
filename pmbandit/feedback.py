"""Checks the rewards that users pass, and pairs them with the arms' positions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.arms import Arms, is_one_label
from pmbandit.buyers import sales_of
from pmbandit.compression import StandIns
from pmbandit.families import SALES, Family
from pmbandit.inputs import Context, Inputs
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.observations import Observations

_MOST_TRIALS = 2.0**53
_OF_SALES = "buyers", "squares"


class Batch(NamedTuple):
    """Checked feedback."""

    arms: Ints
    rewards: Floats
    """As ``tally.record`` takes them."""
    inputs: Floats | None
    stand_ins: StandIns | None = None
    """What the likelihood takes in place of totals of revenue."""


def checked_batch(
    arms: Arms,
    data: Observations,
    inputs: Inputs,
    labels: Any,
    rewards: Any,
    trials: Any = None,
    squares: Any = None,
    context: Context = None,
    buyers: Any = None,
) -> Batch:
    """The arguments of ``Agent.update``, for these arms, data and inputs."""
    values = floats("rewards", rewards)
    series = {"rewards": rewards, "trials": trials, "squares": squares, "buyers": buyers}
    played, encoded = paired(arms, data, inputs, labels, len(values), context, series)
    return checked_values(arms, data, inputs, Batch(played, values, encoded), series)


def paired(
    arms: Arms,
    data: Observations,
    inputs: Inputs,
    labels: Any,
    size: int,
    context: Context,
    series: Mapping[str, Any],
) -> tuple[Ints, Floats | None]:
    """The arm and the encoded inputs of each of so many rewards, which came in these ``series``."""
    if is_one_label(labels):
        played = arms.positions([np.asarray(labels, object)[()]]).repeat(size)
    elif len(played := arms.positions(labels)) != size:
        raise ValueError(f"got {len(played)} arms but {size} rewards: give one of each")
    for name, given in series.items():
        _check_order(arms, name, given, labels, played)
    if isinstance(context, pd.DataFrame):
        _check_pairing(context, size, arms=labels, **series)
    if data.rows is None:
        return played, None
    encoded = (
        np.empty((0, inputs.width)) if context is None and not size else inputs.encode(context)
    )
    return played, encoded if len(encoded) == size else encoded.repeat(size, axis=0)


def checked_values(
    arms: Arms,
    data: Observations,
    inputs: Inputs,
    given: Batch,
    series: Mapping[str, Any],
    seen: Mask | None = None,
) -> Batch:
    """A batch from a vector of rewards, or of totals that ``series`` describe by keyword.

    Rewards that were not ``seen`` are not checked. Such totals must have no trials. Those that say
    nothing, as a count of 0 in no exposure does, become totals without trials.
    """
    (played, values, encoded, _), family = given, data.family
    trials, squares, buyers = (series.get(name) for name in ("trials", "squares", "buyers"))
    is_revenue = family.name == SALES.name
    if buyers is not None and not is_revenue:
        raise ValueError(
            f"buyers= describes totals for pmb.models.revenue, not for a {family.name} reward"
        )
    if trials is None:
        if squares is not None or buyers is not None:
            name = "buyers" if squares is None else "squares"
            raise ValueError(f"{name}= describes totals, so it needs trials= too")
        if not len(void := check_rewards(arms, inputs, family, *given[:3], seen, allow_void=True)):
            return Batch(played, values[None], encoded)
        totals = np.array([np.ones(len(values)), values, np.zeros(len(values))])
        totals[0, void] = 0
        return Batch(played, totals, encoded)
    counts = beside(values, "trials", trials)
    is_kept, stand_ins = data.keeps_rewards or family.needs == "rewards", None
    if is_revenue and (buyers is not None or (counts > 1).any()):
        _check_totals(family, False, values, counts, None)
        sales = (None if series.get(x) is None else beside(values, x, series[x]) for x in _OF_SALES)
        spreads, stand_ins = sales_of(values, counts, *sales)
    else:
        spreads = _check_totals(family, is_kept, values, counts, squares)
    if family.first_impossible is not None:  # One reward of each total stands for the others.
        single = values / np.maximum(counts, 1)
        single = np.where(counts > 1, np.ceil(single), single) if family.whole else single
        rows, counts = Batch(played, single, encoded), counts.copy()
        counts[_check_by_model(arms, inputs, family, rows, counts.nonzero()[0], True)] = 0
    return Batch(played, np.array([counts, values, spreads]), encoded, stand_ins)


def is_reordered(index: "pd.Index[Any]", other: "pd.Index[Any]") -> bool:
    """Whether an index has the labels of another, but not in their places."""
    if index.equals(other):
        return False
    # A MultiIndex refuses to look for labels that have another number of levels.
    return bool(index.to_flat_index().isin(other.to_flat_index()).all())


def _check_pairing(context: pd.DataFrame, length: int, **series: Any) -> None:
    """Refuse a table of another length than the rewards, or in another order than a Series."""
    if len(context) != length:
        raise ValueError(
            f"got {length} rewards but a context of {len(context)} rows: give a row for each"
        )
    for name, given in series.items():
        if isinstance(given, pd.Series) and is_reordered(given.index, context.index):
            raise ValueError(
                f"{name} are paired with the context's rows by position, but their index has those "
                f"rows in another order; pass {name}.loc[context.index] to pair them by index, or "
                f"{name}.to_numpy() to pair them as they stand"
            )


def _check_order(arms: Arms, name: str, given: Any, labels: Any, played: Ints) -> None:
    """Refuse a Series by arm in another order. A shuffled index of row numbers is not one."""
    if not isinstance(given, pd.Series) or len(given) != len(played) or len(played) > len(arms):
        return
    if isinstance(labels, pd.Series) and labels.index.equals(given.index):
        return  # They are columns of one table, whose row numbers may happen to be labels too.
    index, named = given.index, arms.index.get_indexer(given.index)
    row_numbers = index.name is None and set(index) == set(range(len(index)))
    if not row_numbers and set(named) == set(played) and not np.array_equal(named, played):
        raise ValueError(
            f"{name} are paired with arms by position, but their index names the arms in "
            f"another order; pass {name}.loc[arms]"
        )


def check_rewards(
    arms: Arms,
    inputs: Inputs,
    family: Family,
    played: Ints,
    values: Floats,
    encoded: Floats | None,
    seen: Mask | None = None,
    allow_void: bool = False,
) -> Ints:
    """Refuse a reward outside the family's support, or one that the model rules out.

    With ``allow_void``, those that only say nothing are let through, and their positions returned.
    """
    among = np.arange(len(values)) if seen is None else np.flatnonzero(seen)
    rewards = values if seen is None else values[among]
    if (at := tally.first_outside(rewards, family.low, family.high, family.whole)) >= 0:
        at = int(among[at])
        raise _impossible(arms, played, values, at, _possible(family, played, encoded, at))
    if family.first_impossible is None:
        return among[:0]
    return _check_by_model(arms, inputs, family, Batch(played, values, encoded), among, allow_void)


def _check_by_model(
    arms: Arms, inputs: Inputs, family: Family, batch: Batch, among: Ints, allow_void: bool
) -> Ints:
    played, values, encoded, _ = batch
    rows = () if encoded is None else (encoded[among],)
    assert family.first_impossible is not None
    if (at := family.first_impossible(played[among], values[among], *rows)) < 0:
        return among[:0]
    if allow_void and family.is_void is not None:
        void = family.is_void(played[among], values[among], *rows)
        _check_by_model(arms, inputs, family, batch, among[~void], False)
        return among[void]
    at = int(among[at])
    why = _possible(family, played, encoded, at)
    if encoded is not None and inputs:
        given = inputs.frame(encoded[at : at + 1]).to_dict("records")[0]
        known = f"; {why}" if family.values else ""
        why = f"the model gives it no finite log density in row {at}, at the inputs {given}{known}"
    raise _impossible(arms, played, values, at, why)


def _possible(family: Family, played: Ints, encoded: Floats | None, at: int) -> str:
    values = family.describe(played[[at]], None if encoded is None else encoded[[at]])
    return f"a {family.name} reward is {values}"


def _impossible(arms: Arms, played: Ints, values: Floats, at: int, why: str) -> ValueError:
    arm = arms.labels[played[at]]
    return ValueError(
        f"reward {values[at]:.15g} at position {at} (arm {arm!r}) is impossible: {why}"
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
        given = beside(totals, "squares", squares)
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
    return np.where(several, spreads, 0.0)


def floats(name: str, values: Any) -> Floats:
    array = np.asarray(values)
    if array.ndim > 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    if array.dtype.kind in "mM" and array.size:  # NumPy would turn nanoseconds into numbers.
        raise TypeError(
            f"{name} must be numbers, not {array.dtype}: divide a duration by its unit, as in "
            'times / np.timedelta64(1, "D")'
        )
    if array.dtype.kind not in "biuf":
        for at, value in enumerate(np.asarray(values, dtype=object).ravel()):
            if isinstance(value, str | bytes | complex) or not hasattr(value, "__float__"):
                raise TypeError(f"{name} must be numbers, not {value!r} at position {at}")
    # Kernels are compiled for writable arrays; pandas hands out read-only views.
    return np.require(array.ravel(), np.float64, ["C", "W"])


def beside(rewards: Floats, name: str, values: Any) -> Floats:
    array = floats(name, values)
    if np.ndim(values) == 0:
        return array.repeat(len(rewards))
    if len(array) != len(rewards):
        raise ValueError(f"got {len(rewards)} rewards but {len(array)} {name}: give one of each")
    return array
