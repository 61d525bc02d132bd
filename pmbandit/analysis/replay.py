"""Runs a learning agent along a log (Li and others, 2011)."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.analysis.logs import Log
from pmbandit.arms import Arms
from pmbandit.errors import NoAdmissibleArm
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.simulation.contexts import Contexts

_CHUNK = 100_000  # rows held as Python numbers at a time
_FEW = 24  # decisions that are quicker one by one than from a DataFrame


def replayed_rewards(
    agent: Agent, known: Arms, log: Log, slots: int, batch: int, rng: np.random.Generator
) -> Floats:
    """The rewards of the rows in which a copy of the agent, learning as it goes, agrees.

    Rows are first kept with the chance (least propensity)/(own propensity). Every arm is then
    equally likely in every context, so whether a row agrees says nothing of the agent's choice.
    """
    labels = known.labels
    arms = log.positions(labels, "the agent")
    logged = np.zeros((len(log.contexts), len(labels)), dtype=bool)
    logged[log.groups, arms] = True
    for context, seen in zip(log.contexts, logged, strict=True):
        filters = {name: value for name, value in context.items() if name in known.table}
        if (unseen := known.mask(None, filters) & ~seen).any():
            raise ValueError(
                f"replay needs every arm in the log, which never plays {labels[unseen.argmax()]!r}"
                + (f" in the context {context}" if context else "")
            )
    # Only recorded rows can serve, so a row's propensity includes its chance of a record.
    chances, is_known = log.propensities * log.record_chances, log.stands_for > 0
    if not chances.all():
        label = labels[arms[chances.argmin()]]
        raise ValueError(
            f"replay needs records of every arm in every context, but {label!r} lacks them"
        )
    rows = np.flatnonzero(is_known & (rng.random(len(log)) * chances <= chances.min()))
    learner, size = agent.copy(rng), batch * slots
    if agent.inputs:
        log.encode(deciding=False)  # To learn, it also needs the inputs that come with the reward.
        contexts = Contexts(agent, log.visitors)
        batches = _agreements_by_visitor(learner, contexts, rows, arms, slots, size)
    else:
        contexts, batches = None, _agreements_by_context(learner, log, rows, arms, slots, size)
    kept: list[int] = []
    given: dict[str, Any] = {"elapsed": batch if agent.discount < 1 else None}
    several = _outcomes(agent, log) if len(agent.outcomes) > 1 else None
    for found in _while_admissible(batches):
        kept += found
        if len(found) < size:
            break
        if contexts is not None:
            given["context"] = contexts.one(found[0]) if size == 1 else contexts.several(found)
        try:
            if several is not None:
                learner.update(known.array[arms[found]], several.iloc[found], **given)
            elif size == 1:
                learner.update(labels[arms[found[0]]], log.rewards[found[0]], **given)
            else:
                learner.update(known.array[arms[found]], log.rewards[found], **given)
        except ValueError as error:
            raise ValueError(f"in the batch from {log.row(found[0])} of the log: {error}") from None
    if len(kept) < 2:
        raise ValueError(
            f"replay keeps {len(kept)} of {len(log):,} rows, as the least propensity is "
            f"{log.propensities.min():.3g}: it needs a longer or a more uniform log"
        )
    return log.rewards[kept]


def _outcomes(agent: Agent, log: Log) -> pd.DataFrame:
    if lacking := [name for name in agent.outcomes if name not in log.frame]:
        raise ValueError(
            f"replay teaches the agent all its outcomes, but the log has no column {lacking[0]!r}"
        )
    return log.frame[agent.outcomes]


def _while_admissible(batches: Iterator[list[int]]) -> Iterator[list[int]]:
    try:
        yield from batches
    except NoAdmissibleArm as error:
        warnings.warn(
            f"replay ends early, at a decision that the agent refuses: {error}", stacklevel=5
        )


def _agreements_by_context(
    learner: Agent, log: Log, rows: Ints, arms: Ints, slots: int, size: int
) -> Iterator[list[int]]:
    """The agreeing rows, ``size`` at a time and then the rest.

    A choice waits for its row, so the agent is asked once per agreement. A slate waits for a row
    of each of its arms.
    """
    position = learner.current_parts().arms.position
    found: list[int] = []
    waiting: dict[int, set[int]] = {}
    for start in range(0, len(rows), _CHUNK):
        part = rows[start : start + _CHUNK]
        for row, group, arm in zip(
            part.tolist(), log.groups[part].tolist(), arms[part].tolist(), strict=True
        ):
            if not waiting.get(group):
                waiting[group] = {position[x] for x in _slate(learner, log.contexts[group], slots)}
            if arm in waiting[group]:
                found.append(row)
                waiting[group].remove(arm)
                if len(found) == size:
                    yield found
                    found, waiting = [], {}
    yield found


def _agreements_by_visitor(
    learner: Agent, contexts: Contexts, rows: Ints, arms: Ints, slots: int, size: int
) -> Iterator[list[int]]:
    """The same for an agent with inputs, which decides anew for each row."""
    known, start = learner.current_parts().arms, 0
    found: list[int] = []
    while start < len(rows):
        expected = math.ceil((size - len(found)) * len(known) / slots)
        if expected < _FEW:
            row, start = int(rows[start]), start + 1
            if known.labels[arms[row]] in _slate(learner, contexts.one(row), slots):
                found.append(row)
        else:
            part = rows[start : start + min(expected, _CHUNK)]
            chosen = learner.select(slots, context=contexts.several(part), distinct=slots > 1)
            agree = (known.positions(chosen.ravel()).reshape(-1, slots) == arms[part, None]).any(1)
            places = np.flatnonzero(agree)[: size - len(found)]
            found += part[places].tolist()
            # The rows after a full batch are decided again, once the agent has learned from it.
            start += len(part) if len(found) < size else int(places[-1]) + 1
        if len(found) == size:
            yield found
            found = []
    yield found


def _slate(learner: Agent, context: dict[str, Any] | None, slots: int) -> list[Any]:
    if slots == 1:
        return [learner.select(context=context)]
    return list(learner.select(slots, context=context, distinct=True))
