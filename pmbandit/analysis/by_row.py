"""Numbers for each row of a log and each arm: a policy's chances, and expected rewards."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.analysis.logs import Log
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.rows import group_equal
from pmbandit.simulation.contexts import Contexts

_FOLDS = 5
_MOST_CELLS = 4_000_000  # contexts times arms
_MOST_ROW_CELLS = 100_000_000  # rows times arms, for an agent with inputs: 800 MB
_MOST_VISITORS = 1000  # different ones, for whom an agent is asked its probabilities
_DECISIONS, _LEAST_DECISIONS = 1_000_000, 16  # that stand in for those: in all, and per row


class ByRow(NamedTuple):
    """A number per row of the log and arm: ``values[which]``, which is never built."""

    values: Floats
    which: Ints

    def at(self, arms: Ints) -> Floats:
        """Each row's number for one arm."""
        return self.values[self.which, arms]

    def dot(self, other: "ByRow") -> Floats:
        """Each row's sum of products over the arms."""
        if len(self.values) * len(other.values) <= max(len(self.which), _MOST_CELLS):
            return (self.values @ other.values.T)[self.which, other.which]
        step = max(1, _MOST_CELLS // self.values.shape[1])
        parts = (slice(start, start + step) for start in range(0, len(self.which), step))
        return np.concatenate(
            [np.vecdot(self.values[self.which[p]], other.values[other.which[p]]) for p in parts]
        )


def check_cells(log: Log, arms: int) -> None:
    """Refuse a log whose contexts times arms would not fit in memory."""
    if log.context_columns and len(log.contexts) * arms > _MOST_CELLS:
        raise ValueError(
            f"{len(log.contexts):,} contexts of {arms:,} arms are past the limit of "
            f"{_MOST_CELLS:,} pairs: context= takes columns with few levels"
        )


def agent_shares(agent: Agent, log: Log, slots: int) -> ByRow:
    """The share of the slots that an agent gives each arm in each row."""
    if not agent.inputs:
        chances = [
            agent.probabilities(context=context, n=slots, distinct=slots > 1).to_numpy()
            for context in log.contexts
        ]
        return ByRow(np.array(chances) / slots, log.groups)
    if len(log) * len(agent.arms) > _MOST_ROW_CELLS:
        raise ValueError(
            f"{len(log):,} rows of {len(agent.arms):,} arms are past the limit of "
            f"{_MOST_ROW_CELLS:,} pairs for an agent with inputs: evaluate a part of the log"
        )
    table = Contexts(agent, log.visitors).table
    if getattr(agent, "min_admissible", None) is not None:  # A refusal names the log's own row.
        visitors = agent.visitors(None, table)
        agent.read_with(lambda x: x.decide_with(lambda _, now: x.admitted(visitors, now, slots)))
    which, first = group_equal([log.groups, *log.encoded.T], len(log))
    if len(first) > _MOST_VISITORS:
        shares = agent.read_with(lambda reader: _decided_shares(reader, table, slots))
        return ByRow(shares, np.arange(len(log)))
    found = agent.probabilities(context=table.iloc[first], n=slots, distinct=slots > 1)
    return ByRow(found.to_numpy() / slots, which)


def _decided_shares(agent: Agent, table: pd.DataFrame, slots: int) -> Floats:
    """Each arm's share of a few decisions per row.

    The estimates are linear in the shares, so they stay unbiased. The rows' decisions are
    independent, so the standard errors include their noise.
    """
    known, each = agent.current_parts().arms, max(_LEAST_DECISIONS, _DECISIONS // len(table))
    shares, step = np.empty((len(table), len(known))), max(1, 2**16 // each)
    for start in range(0, len(table), step):
        part = table.iloc[start : start + step]
        if slots == 1:
            chosen = agent.select(each, context=part)
        else:
            copies = part.iloc[np.arange(len(part)).repeat(each)]
            chosen = agent.select(slots, context=copies, distinct=True)
        cells = known.positions(chosen.ravel()).reshape(len(part), -1)
        cells = cells + len(known) * np.arange(len(part))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(part) * len(known))
        shares[start : start + step] = counts.reshape(len(part), -1) / (each * slots)
    return shares


def _folds(log: Log) -> Ints:
    return np.random.default_rng(0).integers(_FOLDS, size=len(log))


def cross_fitted_means(log: Log, arms: Ints, count: int) -> ByRow:
    """Mean rewards by context and arm, from the folds that a row is not in.

    Each mean is pulled by one reward's weight toward the arm's, and that toward the overall mean.
    """
    check_cells(log, count)
    shape = _FOLDS, len(log.contexts), count
    which = _folds(log) * shape[1] + log.groups
    cells = which * count + arms
    own = (np.bincount(cells, w, math.prod(shape)).reshape(shape) for w in (None, log.rewards))
    pulls, totals = (part.sum(axis=0) - part for part in own)
    overall = totals.sum((1, 2), keepdims=True) / np.maximum(pulls.sum((1, 2), keepdims=True), 1)
    by_arm = (totals.sum(1, keepdims=True) + overall) / (pulls.sum(1, keepdims=True) + 1)
    means = (totals + by_arm) / (pulls + 1) if log.context_columns else by_arm
    return ByRow(means.reshape(-1, count), which)


def cross_fitted_regression(log: Log, arms: Ints, count: int) -> ByRow:
    """``cross_fitted_means``, plus each arm's ridge regression of the rest on the inputs."""
    means, design = cross_fitted_means(log, arms, count), log.design
    folds, width = _folds(log), design.shape[1]
    by_context = means.values.reshape(_FOLDS, -1, count)
    slopes = np.empty((_FOLDS, width, count))
    for arm in range(count):
        rows = np.flatnonzero(arms == arm)
        own = [design[rows[folds[rows] == fold]] for fold in range(_FOLDS)]
        grams = np.array([(x.T @ x).toarray() for x in own])
        # The penalty grows with the terms, so that all of them together cannot fit much noise.
        grams = grams.sum(axis=0) - grams + width * np.eye(width)
        rest = log.rewards[rows] - by_context[:, log.groups[rows], arm]
        rest[folds[rows], np.arange(len(rows))] = 0
        slopes[:, :, arm] = np.linalg.solve(grams, (rest @ design[rows])[..., None])[..., 0]
    values = means.values[means.which]
    for fold in range(_FOLDS):
        values[folds == fold] += design[folds == fold] @ slopes[fold]
    return ByRow(values.clip(log.rewards.min(), log.rewards.max(), out=values), np.arange(len(log)))
