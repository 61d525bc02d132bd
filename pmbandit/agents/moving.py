"""Carries an agent's history over to other arms, inputs or outcomes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pmbandit.arms import Arms
from pmbandit.families import ANY, Family
from pmbandit.feedback import check_rewards
from pmbandit.inputs import Inputs
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.observations import Observations
from pmbandit.outcomes import JointObservations, Outcome, no_data, parts_of, pull_inputs
from pmbandit.rows import RowStore, RowTable


def moved_outcomes(
    data: Observations,
    old_arms: Arms,
    old: Mapping[str, Outcome],
    arms: Arms,
    new: Mapping[str, Outcome],
    drop: bool,
) -> Observations:
    """``moved`` for each outcome. Where either side has several, they are matched by name."""
    if len(old) == len(new) == 1:
        ((family, inputs),) = new.values()
        return moved(data, old_arms, pull_inputs(old), arms, inputs, family, drop)
    parts = parts_of(data, list(old))
    lost = [name for name, part in parts.items() if name not in new and part.pulls.any()]
    if lost and not drop:
        raise ValueError(
            f"the outcome {lost[0]!r} has data but is not among the new outcomes {list(new)}; "
            "give it that name in the new model, or pass drop=True to discard its history"
        )
    pulls = data.of_pulls if isinstance(data, JointObservations) else _as_pulls(data)
    pulls = moved(pulls, old_arms, pull_inputs(old), arms, pull_inputs(new), ANY, drop)
    found = {}
    for name, outcome in new.items():
        if name in parts:
            before = parts[name], old_arms, old[name].inputs or Inputs()
            found[name] = moved(*before, arms, outcome.inputs, outcome.family, drop)
        else:
            found[name] = no_data(outcome, pulls)
    return JointObservations.of(pulls, found) if len(new) > 1 else found[next(iter(new))]


def _as_pulls(data: Observations) -> Observations:
    """The pulls behind one outcome's data, with rewards of 0 so that equal ones are pooled."""
    table = data.rows if isinstance(data.rows, RowTable) else _arms_as_rows(data)
    counts, _, _, rows = table.snapshot()
    columns = np.vstack([counts, np.zeros((3, len(counts)))])
    table = RowTable.of(rows.arms, rows.inputs, columns, data.keeps_rewards).pooled()
    blank = Observations.empty(len(data.pulls), ANY, data.discount, 0.0, False, table)
    return replace(blank, table=data.table.copy(), batches=data.batches, earlier=data.earlier)


def moved(
    data: Observations,
    old_arms: Arms,
    old_inputs: Inputs,
    arms: Arms,
    inputs: Inputs | None,
    family: Family,
    drop: bool,
) -> Observations:
    """The data with arms and inputs matched by name. ``inputs`` is None for the short form."""
    target = arms.index.get_indexer(old_arms.index)
    if (lost := (target < 0) & (data.pulls > 0)).any() and not drop:
        raise ValueError(
            f"the arm {old_arms.labels[lost.argmax()]!r} has data but is not among the new "
            "arms; keep it and use available=, or pass drop=True to discard its history"
        )
    rows = None if inputs is None else _rows(data, old_inputs, inputs, target, len(arms), family)
    new = data.moved(target, len(arms), family, rows)
    if isinstance(rows, RowTable):
        seen = rows.snapshot()[3]
        known = ~np.isnan(seen.rewards)
        played, rewards, encoded = seen.arms[known], seen.rewards[known], seen.inputs[known]
    else:
        kept = new.rewards()
        played, rewards, encoded = kept[:, 0].astype(np.int64), kept[:, 1].copy(), None
    check_rewards(arms, inputs or Inputs(), family, played, rewards, encoded)
    return new


def _rows(
    data: Observations, old: Inputs, new: Inputs, target: Ints, arms: int, family: Family
) -> RowStore:
    def recode(matrix: Floats) -> Floats:
        if old is new or not len(matrix):
            return matrix.reshape(len(matrix), new.width)
        try:
            return new.encode(old.frame(matrix))
        except ValueError as error:
            raise ValueError(
                f"the history does not suit the new model: {error}. Build a new agent, and update "
                "it from your log"
            ) from None

    rows = (_arms_as_rows(data) if data.rows is None else data.rows).moved(target, arms, recode)
    if isinstance(rows, RowTable):
        rows.by_reward = data.keeps_rewards or family.needs == "rewards"
        rows.compress = None  # The new observations take that of their family.
    return rows


def _arms_as_rows(data: Observations) -> RowTable:
    """Data of the short form, as rows without inputs."""
    if data.keeps_rewards:
        played, rewards, weights = data.rewards().T
        columns = np.array([weights, weights * rewards, np.zeros(len(weights)), rewards])
    else:
        played = np.arange(len(data.pulls))
        columns = np.array([*data.by_arm()[:3], np.full(len(played), np.nan)])
    seen = columns[0] > 0
    return RowTable.of(
        played[seen], np.empty((seen.sum(), 0)), columns[:, seen], data.keeps_rewards
    )
