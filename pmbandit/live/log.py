"""An experiment's units as a table."""

import json
from typing import Any

import pandas as pd

from pmbandit.live.records import unit_table
from pmbandit.live.store import Store
from pmbandit.live.values import unit_column

OWN_COLUMNS = {"unit", "at", "arm", "propensity", "recorded_at", "unavailable"}
"""The names that a model must leave to the log."""


def log_of(store: Store, rows: pd.DataFrame) -> pd.DataFrame:
    """``Experiment.log``, from rows that have been read before this is called."""
    settings, (state, chances) = store.settings, store.database.read(store.history)
    texts = zip(rows["unit"], rows["full_unit"], strict=True)
    columns = {
        "unit": unit_column([key if full is None else json.loads(full) for key, full in texts]),
        "at": settings.calendar.times(rows["at"]),
        "arm": state.arms.index[rows["arm"].to_numpy(int)],
        "propensity": rows["propensity"].to_numpy(float),
    }
    table = unit_table(settings, rows)
    if len(settings.outcomes) == 1 and "reward" not in table:
        table.insert(0, "reward", table[settings.outcomes[0].name])
    codes, numbers = pd.factorize(rows["allocation"])
    unavailable = [_without_share(state.labels, json.loads(chances[x])) for x in numbers]
    log = pd.concat([pd.DataFrame(columns), table], axis=1).assign(
        recorded_at=settings.calendar.times(rows["recorded_at"]),
        unavailable=pd.Categorical(pd.Index(unavailable, dtype=str))[codes],
    )
    log.attrs["outcomes"] = [outcome.name for outcome in settings.outcomes]
    return log


def _without_share(labels: list[Any], chances: list[float]) -> str:
    """As text, so that it survives any file format. Arms that were added later are among them."""
    return json.dumps([str(x) for at, x in enumerate(labels) if not any(chances[at : at + 1])])
