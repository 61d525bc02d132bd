"""NUTS in a bandit loop: its draws are weighed by new data while half of them stay effective."""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State, saved_statistics
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.nuts import NUTS
from pmbandit.backends.smc.changes import ArmChange, RowChange
from pmbandit.backends.smc.row_targets import GeneralBlock
from pmbandit.backends.smc.targets import GeneralTarget, LinearTarget, target_of
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats

# The share of the data that may change before a fit starts afresh, with any search for modes; and
# the same if the last search found several.
_MOST_NEW, _MOST_NEW_IN_SEVERAL_MODES = 0.33, 0.1
_LEAST_KEPT = 0.9  # If the data fade by more at once, the draws are too narrow to be weighed.


def _change(model: ReadModel, state: State, statistics: Statistics) -> ArmChange | RowChange:
    if (rows := statistics.rows) is None:
        return ArmChange(target_of(model), saved_statistics(state), statistics)
    target = model.once("reweighting", lambda: GeneralBlock(GeneralTarget(model), np.empty(0, int)))
    added = statistics.take(slice(rows.known, None))
    return RowChange(target, added, lambda: statistics, float(state["pulls"]), rows.faded)


def _unconstrained(model: ReadModel, points: Floats) -> Floats:
    return model.prior.unconstrain(model.value_rows(points))


def _reweighted(model: ReadModel, state: State, change: ArmChange | RowChange) -> State | None:
    """The weights after a change, and what the next one needs; None if too few are effective."""
    new, points = {}, state["points"]
    if (particles := state.get("particles")) is None:
        is_linear = isinstance(change.target, LinearTarget)
        particles = np.ascontiguousarray((points if is_linear else _unconstrained(model, points)).T)
    if isinstance(change, RowChange) and (change.faded < 1 or "log_likelihood" in state):
        if "log_likelihood" in state:
            change.remember(particles, state["log_likelihood"])
        new["log_likelihood"] = change.log_likelihood(particles)
    before = state.get("weights", np.full(len(points), 1 / len(points)))
    weights, _, size = kernels.reweight(before, change.gain(particles), 1.0)
    return new | {"particles": particles, "weights": weights} if size >= len(points) / 2 else None


def carried(
    nuts: NUTS, model: ReadModel, state: State, statistics: Statistics, rng: Generator
) -> State:
    """A state of ``nuts`` given these statistics. It holds the chains' report, unchecked."""
    starts, turnover = None, 0.0
    seen = {"pulls": np.array(statistics.pulls.sum())} if statistics.rows else statistics.arrays()
    if "pulls" in state:
        change, is_in_one_mode = _change(model, state, statistics), state["one_mode"]
        turnover = float(state["turnover"]) + change.turnover()
        if turnover <= (_MOST_NEW if is_in_one_mode else _MOST_NEW_IN_SEVERAL_MODES):
            has_faded = statistics.pulls.sum() < _LEAST_KEPT * state["pulls"].sum()
            has_faded |= isinstance(change, RowChange) and change.faded < _LEAST_KEPT
            if not has_faded and (new := _reweighted(model, state, change)):
                return {**state, **new, **seen, "turnover": np.array(turnover)}
            if is_in_one_mode and can_hide_modes(model):
                starts = _unconstrained(model, state["points"][::20])
    sample, report = nuts.tuned(model, statistics, state, nuts.draws // 2, 2, rng, starts)
    return {
        **report,
        **seen,
        "warned": state["warned"],
        "points": sample.points.reshape(-1, model.size),
        "turnover": np.array(0.0 if starts is None else turnover),
    }
