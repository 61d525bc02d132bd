"""Runs a learning agent along a log (Li and others, 2011)."""

import numpy as np

from pmbandit.agents.base import Agent
from pmbandit.analysis.logs import Log
from pmbandit.arms import Arms
from pmbandit.numerics.jit import Floats

_CHUNK = 100_000  # rows held as Python numbers at a time


def replayed_rewards(
    agent: Agent, known: Arms, log: Log, slots: int, batch: int, rng: np.random.Generator
) -> Floats:
    """The rewards of the rows in which a copy of the agent, learning as it goes, agrees.

    Rows are first kept with the chance (least propensity)/(own propensity). Every arm is then
    equally likely in every context, so whether a row agrees says nothing of the agent's choice.
    A choice can therefore wait for its row, and the agent is asked once per agreement.
    A slate waits for a row of each of its arms.
    """
    labels = known.labels
    arms = log.positions(labels, "the agent")
    logged = np.zeros((len(log.contexts), len(labels)), dtype=bool)
    logged[log.groups, arms] = True
    for context, seen in zip(log.contexts, logged, strict=True):
        if (unseen := known.mask(None, context) & ~seen).any():
            raise ValueError(
                f"replay needs every arm in the log, which never plays {labels[unseen.argmax()]!r}"
                + (f" in the context {context}" if context else "")
            )
    rows = np.flatnonzero(rng.random(len(log)) * log.propensities <= log.propensities.min())
    learner, size = agent.copy(rng), batch * slots
    elapsed = batch if agent.discount < 1 else None
    kept: list[int] = []
    waiting: dict[int, set[int]] = {}
    for start in range(0, len(rows), _CHUNK):
        part = rows[start : start + _CHUNK]
        for row, group, arm in zip(
            part.tolist(), log.groups[part].tolist(), arms[part].tolist(), strict=True
        ):
            if not waiting.get(group):
                context = log.contexts[group]
                slate = (
                    learner.select(slots, context=context, distinct=True)
                    if slots > 1
                    else [learner.select(context=context)]
                )
                waiting[group] = {known.position[label] for label in slate}
            if arm not in waiting[group]:
                continue
            kept.append(row)
            waiting[group].remove(arm)
            if len(kept) % size == 0:
                _teach(learner, log, [labels[a] for a in arms[kept[-size:]]], kept[-size:], elapsed)
                waiting.clear()
    if len(kept) < 2:
        raise ValueError(
            f"replay keeps {len(kept)} of {len(log):,} rows, as the least propensity is "
            f"{log.propensities.min():.3g}: it needs a longer or a more uniform log"
        )
    return log.rewards[kept]


def _teach(
    learner: Agent, log: Log, labels: list[object], rows: list[int], elapsed: int | None
) -> None:
    try:
        if len(rows) == 1:
            learner.update(labels[0], log.rewards[rows[0]], elapsed=elapsed)
        else:
            learner.update(labels, log.rewards[rows], elapsed=elapsed)
    except ValueError as error:
        raise ValueError(f"in the batch from {log.row(rows[0])} of the log: {error}") from None
