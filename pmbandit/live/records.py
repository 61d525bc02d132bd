"""Rewards on their way into the database, and out of it."""

import math
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pmbandit.live.settings import Outcome, Settings
from pmbandit.live.values import dumps, each, shown, table_of


def checked_reward(outcome: Outcome, value: Any, where: str = "") -> float:
    """One value of an outcome."""
    value = value[()] if isinstance(value, np.ndarray) and not value.ndim else value
    if not isinstance(value, int | float | Real | Decimal | np.bool_):
        raise TypeError(f"{outcome.name} must be a number, not {shown(value)}{where}")
    try:
        number = float(value) + 0.0  # which turns −0 into 0
    except OverflowError:
        number = math.inf
    if not outcome.allows(number):
        raise ValueError(
            f"{outcome.name} {shown(value)}{where} is impossible: it must be {outcome.described}"
        )
    return number


def checked_records(settings: Settings, rewards: Any, size: int) -> list[dict[str, Any]]:
    """The outcomes that are given for each of so many units. Of several, some may be absent."""
    outcomes = {outcome.name: outcome for outcome in settings.outcomes}
    are_several = len(outcomes) > 1
    is_row = are_several and isinstance(rewards, pd.Series) and size == 1
    if isinstance(rewards, pd.DataFrame) or is_row:
        columns = {name: rewards[name] for name in outcomes if name in rewards}
    elif isinstance(rewards, Mapping):
        columns = dict(rewards)
    else:
        columns = {} if are_several else dict.fromkeys(outcomes, rewards)
    if not columns or not columns.keys() <= outcomes.keys():
        raise ValueError(
            f"the rewards must be a mapping or a DataFrame with some of the outcomes "
            f"{list(outcomes)}" + (f", not {list(columns)}" if columns else "")
        )
    if len(columns) < len(outcomes) and not isinstance(rewards, Mapping):
        known = {*outcomes, "unit", "at", "arm", "propensity"}
        known |= {
            x for field in settings.inputs for x in (field["name"], *(field["columns"] or ()))
        }
        if unknown := [name for name in rewards.keys() if name not in known]:  # noqa: SIM118
            raise ValueError(
                f"the rewards have {unknown[:20]} but lack the outcome "
                f"{min(outcomes.keys() - columns.keys())!r}: rename its column, or if it was not "
                "observed, pass only the columns of the other outcomes"
            )
    records: list[dict[str, Any]] = [{} for _ in range(size)]
    for name, column in columns.items():
        for at, value in enumerate(each(name, column, size)):
            if not (are_several and pd.isna(value) is True):
                where = f" at position {at}" if size > 1 else ""
                records[at][name] = checked_reward(outcomes[name], value, where)
    return records


def record_text(record: dict[Any, Any]) -> str:
    """The column ``record``. Equal records have equal text, so that the totals pool them."""
    return dumps({name: record[name] for name in sorted(record, key=str)})


def unit_table(settings: Settings, rows: pd.DataFrame) -> pd.DataFrame:
    """The outcomes so far, the inputs and the period, from rows of the units or of the totals."""
    records = table_of(rows["record"])
    table = records.reindex(columns=[x.name for x in settings.outcomes]).astype(float)
    table = table.fillna({x.name: x.missing for x in settings.outcomes if x.missing is not None})
    late = records.drop(columns=table.columns, errors="ignore")
    table = pd.concat([table, table_of(rows["context"]), late], axis=1)
    if settings.period is not None:
        codes, periods = pd.factorize(rows["period"])
        table["period"] = pd.Index(map(settings.calendar.label, periods), dtype=str)[codes]
    return table
