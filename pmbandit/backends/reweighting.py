"""Draws of a row model that are weighed by new rows, for as long as half of them stay effective."""

import numpy as np

from pmbandit.backends.base import State
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc.row_targets import GeneralBlock
from pmbandit.backends.smc.targets import GeneralTarget
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import particles as kernels

_MOST_NEW = 0.1
"""The share of the data that may change before a refit, where a mode could be missing."""


def reweighted(model: ReadModel, state: State, statistics: Statistics) -> State | None:
    """A state's ``points`` with weights for these statistics, or None if a refit is due."""
    rows = statistics.rows
    if rows is None or "points" not in state or rows.faded < 1 - _MOST_NEW:
        return None
    added = statistics.take(slice(rows.known, None))
    share = added.pulls.sum() / max(statistics.pulls.sum(), 1e-300)
    turnover = state.get("turnover", 0.0) + share + 1 - rows.faded
    if turnover > (_MOST_NEW if can_hide_modes(model) else 1.0):
        return None
    target = model.once("reweighting", lambda: GeneralBlock(GeneralTarget(model), np.empty(0, int)))
    if (particles := state.get("particles")) is None:
        particles = model.prior.unconstrain(model.value_rows(state["points"])).T.copy()
    n = particles.shape[1]
    gain = target.log_likelihood(particles, added) if len(added.pulls) else np.zeros(n)
    new = {**state, "particles": particles, "turnover": np.array(turnover)}
    if rows.faded < 1 or "log_likelihood" in state:
        if (before := state.get("log_likelihood")) is None:
            before = (
                target.log_likelihood(particles, statistics.take(slice(rows.known))) / rows.faded
            )
        new["log_likelihood"] = rows.faded * before + gain
        gain = new["log_likelihood"] - before
    weights, _, size = kernels.reweight(state.get("weights", np.full(n, 1 / n)), gain, 1.0)
    return new | {"weights": weights} if size >= n / 2 else None
