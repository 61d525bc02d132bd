"""Each arm's mean reward over the visitors seen so far."""

import numpy as np

from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.rows import group_equal

_MOST_VISITORS = 1000
_ANCHORS = 16
_ROWS_AT_ONCE = 16_384


def visitors_seen(model: ReadModel, statistics: Statistics) -> tuple[Floats, Floats]:
    """The distinct rows of inputs and their shares. Before any data, the model's own rows."""
    assert model.inputs is not None
    if statistics.rows is not None and statistics.pulls.any():
        inputs, weights = statistics.rows.inputs, statistics.pulls
    elif not len(inputs := model.typical_inputs):
        raise ValueError("there are no visitors yet to average over: pass context=")
    else:
        weights = np.ones(len(inputs))
    inputs = np.where(model.inputs.deciding, inputs, model.inputs.filler)
    group, first = group_equal(inputs.T, len(inputs))
    return inputs[first], np.bincount(group, weights) / weights.sum()


def visitors_evaluated(model: ReadModel, statistics: Statistics) -> int:
    """The number of visitors at which ``mean_over_visitors`` evaluates every point."""
    return min(len(visitors_seen(model, statistics)[1]), _MOST_VISITORS)


def mean_over_visitors(model: ReadModel, statistics: Statistics, points: Floats) -> Floats:
    """The mean rewards, of shape (arms, points).

    Past a thousand distinct visitors, the points are compared on a thousand of them. A few
    points are also evaluated on all, which removes the error that this sample gives them alike.
    """
    inputs, weights = visitors_seen(model, statistics)
    if len(weights) <= _MOST_VISITORS:
        return _by_visitor(model, points, inputs, weights)
    order = np.random.default_rng(0).permutation(len(weights))
    marks = np.floor(np.cumsum(weights[order]) * _MOST_VISITORS + 0.5)
    times = np.diff(marks, prepend=0)
    means = _by_visitor(model, points, inputs[order[times > 0]], times[times > 0] / marks[-1])
    anchors = np.linspace(0, len(points) - 1, _ANCHORS).astype(np.int64)
    gaps = _by_arm(model, points[anchors], inputs, weights) - means[:, anchors]
    corrected: Floats = means + gaps.mean(axis=1, keepdims=True)
    if model.has_own_mean:
        return corrected
    return corrected.clip(model.family.low, model.family.high)


def _by_visitor(model: ReadModel, points: Floats, inputs: Floats, weights: Floats) -> Floats:
    out, points = np.zeros((model.arms, len(points))), np.asfortranarray(points)
    for row, weight in zip(inputs, weights, strict=True):
        out += weight * model.means(model.defined_scores(points, row))
    return out


def _by_arm(model: ReadModel, points: Floats, inputs: Floats, weights: Floats) -> Floats:
    """The same, in the order that suits many visitors and few points."""
    out = np.zeros((model.arms, len(points)))
    for start in range(0, len(weights), _ROWS_AT_ONCE):
        rows, shares = (x[start : start + _ROWS_AT_ONCE] for x in (inputs, weights))
        for arm in range(model.arms):
            out[arm] += shares @ model.means(
                model.row_scores(points, np.full(len(rows), arm), rows)
            )
    return out
