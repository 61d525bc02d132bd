"""How an experiment stands, and whether its traffic is what its propensities promised."""

import datetime as dt
import json
import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sqlalchemy as sa

from pmbandit.display import printable
from pmbandit.live.allocation import RULED_OUT, Allocation
from pmbandit.live.schema import NO_RECORD, units
from pmbandit.live.store import Store
from pmbandit.reporting.wording import conclusion

FALSE_ALARMS = 0.005
"""A bound on the chance that a sound experiment shows a mismatch. The real chance is far less."""


class Status(NamedTuple):
    """An experiment as its database has it.

    Parameters
    ----------
    table
        By arm: its ``state``, its ``share`` of new units, its ``units``, the number ``expected``
        from the propensities, and how many are ``recorded``.
    refreshed
        The time of the last refresh, if there was one.
    verdict
        That of the last refresh, or else that the experiment is concluded.
    problems
        Plain sentences, and none if all is well.
    notes
        Sentences on the last refresh and the verdict.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> test = pmb.Experiment.create("test.db", ["a", "b"], model="bernoulli", period=None)
    >>> test.status().problems, test.status().notes
    ([], ['Never refreshed, so new units get the first allocation.'])
    """

    table: pd.DataFrame
    refreshed: dt.datetime | None
    verdict: str | None
    problems: list[str]
    notes: list[str]

    def __repr__(self) -> str:
        formats: Any = {"share": "{:.3f}".format, "expected": "{:.0f}".format}
        lines = [*self.notes, *(f"Problem: {problem}" for problem in self.problems)]
        return "\n".join([self.table.to_string(formatters=formats), "", *map(printable, lines)])


def _traffic(store: Store) -> tuple[Allocation, pd.DataFrame]:
    """Each arm's units and its recorded ones, beside the sums of its chances over all of those."""
    is_recorded = (units.c.record != sa.literal_column(f"'{NO_RECORD}'")).label("is_recorded")
    keys = units.c.allocation, units.c.chances, units.c.arm, is_recorded
    counts = sa.select(*keys, sa.func.count()).where(units.c.experiment == store.id).group_by(*keys)

    def read(connection: sa.Connection) -> tuple[Allocation, dict[int, str], Any]:
        return *store.history(connection), connection.execute(counts).all()

    state, chances, rows = store.database.read(read)
    got, due = np.zeros((2, 2, len(state.labels)))
    for number, own, arm, recorded, size in rows:
        shares = np.array(json.loads(own or chances[number]))
        got[: 1 + recorded, arm] += size
        due[: 1 + recorded, : len(shares)] += size * shares
    table = {"units": got[0], "expected": due[0], "recorded": got[1], "expected_recorded": due[1]}
    return state, pd.DataFrame(table, state.arms.index).astype({"units": int, "recorded": int})


def _is_unlikely(count: float, expected: float, total: float, tests: int) -> bool:
    """Chernoff's bound holds for any counts, however small, and for chances that differ by unit."""
    pairs = (count, expected), (total - count, total - expected)
    divergence = sum(x * math.log(x / max(mean, 1e-300)) for x, mean in pairs if x > 0)
    return divergence > math.log(2 * tests / FALSE_ALARMS)


def _problems(state: Allocation, table: pd.DataFrame) -> list[str]:
    problems, total, tests = [], table.sum(), 2 * len(table)
    # Where a unit counts without a record, having one is the result, and may differ by arm.
    needs_record = all(outcome.missing is None for outcome in state.settings.outcomes)
    for label, (size, expected, recorded, due) in zip(state.labels, table.to_numpy(), strict=True):
        if _is_unlikely(size, expected, total["units"], tests):
            problems.append(
                f"{label!r} has {size:,.0f} units where its propensities promise {expected:,.0f}. "
                "Check whether units are deleted, or assigned under new ids until an arm suits."
            )
        elif _is_unlikely(recorded, due, total["recorded"], tests) and (
            needs_record or not recorded
        ):
            problems.append(
                f"{label!r} has {recorded:,.0f} records where its propensities promise {due:,.0f}. "
                "Check that every arm is shown, and that all report their results alike."
            )
    if not any(state.chances) and (state.fit.weights.count(None) < len(state.fit.weights)):
        problems.append("No arm is admissible, so new units get none.")
    if state.fit.set_aside:
        problems.append(
            f"The model rules out the records of {state.fit.set_aside:,} of the units, which are "
            "left out until they are recorded again."
        )
    return problems


def _state_of(state: Allocation, arm: int) -> str:
    if arm in state.paused:
        return "paused"
    if state.fit.weights[arm : arm + 1] == [RULED_OUT]:
        return "inadmissible"
    return {None: "running", arm: "chosen"}.get(state.concluded, "ended")


def status_of(store: Store) -> Status:
    """It reads all units, and fits nothing."""
    state, table = _traffic(store)
    fit, problems = state.fit, _problems(state, table)
    table.insert(0, "state", [_state_of(state, arm) for arm in range(len(table))])
    table.insert(1, "share", state.chances)
    refreshed = None if fit.at is None else state.settings.calendar.time(fit.at)
    notes = ["Never refreshed, so new units get the first allocation."]
    if refreshed is not None:
        size = f"{fit.units:,} of the {table['units'].sum():,} units"
        notes = [f"Last refreshed at {refreshed:%Y-%m-%d %H:%M:%S %Z}, on {size}."]
    verdict = fit.verdict if state.concluded is None else conclusion(state.labels[state.concluded])
    if verdict is not None:
        notes.append(verdict)
    return Status(table.drop(columns="expected_recorded"), refreshed, verdict, problems, notes)
