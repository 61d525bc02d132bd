"""Each arm's mean reward, and its chance of being admissible, over the visitors seen so far."""

import numpy as np

from pmbandit import checks
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.rows import group_equal

_MOST_VISITORS = 1000
_MOST_EVALUATIONS = 20_000_000_000  # They take some minutes.
_ANCHORS = 16
_ROWS_AT_ONCE = 16_384
_CELLS_AT_ONCE = 2**19
_SCREENING_DRAWS, _SCREENED = 250, 100


def visitors_seen(
    model: ReadModel, statistics: Statistics, uses: Mask | None = None
) -> tuple[Floats, Floats]:
    """The distinct rows of inputs and their shares. Before any data, the model's own rows.

    Rows differ only in the columns ``uses``, by default in those that a decision depends on.
    """
    assert model.inputs is not None
    if statistics.rows is not None and statistics.pulls.any():
        rows = statistics.rows
        _, inputs, weights = rows.visits or (rows.arms, rows.inputs, statistics.pulls)
    elif not len(inputs := model.typical_inputs):
        raise ValueError("there are no visitors yet to average over: pass context=")
    else:
        weights = np.ones(len(inputs))
    inputs = np.where(model.inputs.deciding if uses is None else uses, inputs, model.inputs.filler)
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
    cells, advice = model.arms * len(points), "ask about one visitor, with context=, or draw less"
    work = cells * min(len(weights), _MOST_VISITORS)
    checks.fits("draws times arms", cells, advice)
    checks.fits("draws times arms times visitors", work, advice, _MOST_EVALUATIONS)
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
        out += weight * model.means(model.scores_of(slice(None), points, row, defined=True))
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


def least_admissible(
    model: ReadModel, statistics: Statistics, values: Floats, weights: Floats, inputs: Floats | None
) -> Floats:
    """Each arm's least share of draws that meet the constraint, over ``inputs`` or those seen.

    Past a thousand distinct visitors, a few draws first find those who are worst off.
    """
    assert model.constraint is not None
    if inputs is None and model.constraint.uses.any():
        inputs = visitors_seen(model, statistics, model.constraint.uses)[0]
    elif inputs is None:
        inputs = model.typical_inputs[:1]
    if len(inputs) > _MOST_VISITORS:
        marks = (np.arange(_SCREENING_DRAWS) + 0.5) / _SCREENING_DRAWS * weights.sum()
        few = values[np.cumsum(weights).searchsorted(marks)]
        rough = _admissible_shares(model, few, np.ones(len(few)), inputs)
        # Visitors with equal shares are told apart by how far out they lie.
        spread = (np.abs(inputs - inputs.mean(axis=0)) / (inputs.std(axis=0) + 1e-300)).sum(axis=1)
        inputs = inputs[np.unique([np.lexsort([-spread, x])[:_SCREENED] for x in rough.T])]
    return np.asarray(_admissible_shares(model, values, weights, inputs).min(axis=0))


def _admissible_shares(model: ReadModel, values: Floats, weights: Floats, inputs: Floats) -> Floats:
    """Of shape (visitors, arms). A share is exactly 0 or 1 where all draws agree."""
    assert model.constraint is not None
    out = np.empty((len(inputs), model.arms))
    step = max(1, _CELLS_AT_ONCE // (len(values) * model.arms))
    for start in range(0, len(inputs), step):
        holds = model.constraint.holds(values, inputs[start : start + step])
        inside, outside = holds @ weights, ~holds @ weights
        out[start : start + step] = inside / (inside + outside)
    return out
