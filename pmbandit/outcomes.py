"""The data of pulls that have several outcomes, any of which may go unobserved."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from pmbandit.families import Family
from pmbandit.history import Statistics
from pmbandit.inputs import Inputs
from pmbandit.observations import Observations
from pmbandit.rows import DataRows, RowTable


class Outcome(NamedTuple):
    """Something that is measured of a pull."""

    family: Family
    inputs: Inputs | None
    """Those of the pull, then the outcomes on which this one depends. None in the short form."""


@dataclass(slots=True)
class JointObservations(Observations):
    """Ordinary observations of each outcome, in ``parts``. The other fields count the pulls."""

    parts: Mapping[str, Observations] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, pulls: Observations, parts: Mapping[str, Observations]) -> "JointObservations":
        """From rows that have an entry for each pull, whose rewards mean nothing."""
        return cls(*_fields(pulls), parts=parts)

    @property
    def of_pulls(self) -> Observations:
        """The first argument of ``of``."""
        return Observations(*_fields(self))

    def by_arm(self) -> Statistics:
        """Each arm's pulls. They have no one total."""
        pulls = self.pulls.copy()
        return Statistics(pulls, np.full(len(pulls), np.nan), np.full(len(pulls), np.nan))

    def statistics(self) -> Statistics:
        """The rows of all outcomes. A last column of inputs holds the outcome's position."""
        tables = [_table(part).snapshot() for part in self.parts.values()]
        size, width = sum(len(x[0]) for x in tables), max(x[3].inputs.shape[1] for x in tables)
        arms, inputs = np.empty(size, np.int64), np.zeros((size, width + 1))
        columns, end = np.empty((4, size)), 0
        for is_new in (False, True):  # Backends expect the rows that they know to lead.
            for position, (*sums, rows) in enumerate(tables):
                part = slice(rows.known, None) if is_new else slice(rows.known)
                to = slice(end, end := end + len(rows.arms[part]))
                arms[to], inputs[to, -1] = rows.arms[part], position
                inputs[to, : rows.inputs.shape[1]] = rows.inputs[part]
                columns[:, to] = [x[part] for x in (*sums, rows.rewards)]
        pulls, _, _, visits = _table(self).snapshot()
        known, stand_ins = sum(x[3].known for x in tables), any(x[3].stand_ins for x in tables)
        about = known, visits.faded, stand_ins, (visits.arms, visits.inputs, pulls)
        rows = DataRows(arms, inputs, columns[3], *about)
        return Statistics(columns[0], columns[1], columns[2], rows=rows)

    def fitted(self) -> Observations:
        return self.of(Observations.fitted(self), {k: x.fitted() for k, x in self.parts.items()})

    def direct_pool(self) -> None:
        return None

    def saved(self) -> dict[str, Any]:
        parts = [{"name": name, **part.saved()} for name, part in self.parts.items()]
        return Observations.saved(self) | {"outcomes": parts}

    def restored(self, saved: Mapping[str, Any]) -> Observations:
        parts = {x["name"]: self.parts[x["name"]].restored(x) for x in saved["outcomes"]}
        return self.of(self.of_pulls.restored(saved), parts)


def _fields(data: Observations) -> list[Any]:
    return [getattr(data, x.name) for x in fields(Observations)]


def _table(data: Observations) -> RowTable:
    assert isinstance(data.rows, RowTable)
    return data.rows


def parts_of(data: Observations, names: list[str]) -> Mapping[str, Observations]:
    """The observations of each of an agent's outcomes, also if it has only one."""
    return data.parts if isinstance(data, JointObservations) else {names[0]: data}


def no_data(outcome: Outcome, like: Observations) -> Observations:
    """Empty observations of an outcome, with the arms and the settings of others."""
    keep = like.keeps_rewards
    rows = None if outcome.inputs is None else RowTable.empty(outcome.inputs.width, keep)
    return Observations.empty(len(like.pulls), outcome.family, like.discount, 0.0, keep, rows)


def with_outcomes(blank: Observations, outcomes: Mapping[str, Outcome]) -> Observations:
    """An agent's empty observations, with a part for each outcome if it has several."""
    if len(outcomes) == 1:
        return blank
    return JointObservations.of(blank, {k: no_data(x, blank) for k, x in outcomes.items()})


def pull_inputs(outcomes: Mapping[str, Outcome]) -> Inputs:
    """What a context holds. The first outcome depends on no other."""
    return next(iter(outcomes.values())).inputs or Inputs()
