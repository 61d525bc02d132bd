"""Runs a learning agent along a log (Li and others, 2011)."""

import numpy as np

from pmbandit.agents.base import Agent
from pmbandit.analysis.logs import Log
from pmbandit.numerics.jit import Floats

_CHUNK = 100_000  # rows held as Python numbers at a time


def replayed_rewards(agent: Agent, log: Log, batch: int, rng: np.random.Generator) -> Floats:
    """The rewards of the rows in which a copy of the agent, learning as it goes, agrees.

    Rows are first kept with the chance (least propensity)/(own propensity). Every arm is then
    equally likely in every context, so whether a row agrees says nothing of the agent's choice.
    A choice can therefore wait for its row, and the agent is asked once per agreement.
    """
    labels = agent.arms.tolist()
    arms = log.positions(labels, "the agent")
    logged = np.zeros((len(log.contexts), len(labels)), dtype=bool)
    logged[log.groups, arms] = True
    for context, seen in zip(log.contexts, logged, strict=True):
        if (unseen := agent._arms.mask(None, context) & ~seen).any():
            raise ValueError(
                f"replay needs every arm in the log, which never plays {labels[unseen.argmax()]!r}"
                + (f" in the context {context}" if context else "")
            )
    rows = np.flatnonzero(rng.random(len(log)) * log.propensities <= log.propensities.min())
    learner, position = agent.copy(rng), agent._arms.position
    elapsed = batch if agent.discount < 1 else None
    kept: list[int] = []
    waiting: dict[int, int] = {}
    for start in range(0, len(rows), _CHUNK):
        part = rows[start : start + _CHUNK]
        for row, group, arm in zip(
            part.tolist(), log.groups[part].tolist(), arms[part].tolist(), strict=True
        ):
            if group not in waiting:
                waiting[group] = position[learner.select(context=log.contexts[group])]
            if waiting[group] != arm:
                continue
            kept.append(row)
            del waiting[group]
            if len(kept) % batch == 0:
                _teach(
                    learner, log, [labels[a] for a in arms[kept[-batch:]]], kept[-batch:], elapsed
                )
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
