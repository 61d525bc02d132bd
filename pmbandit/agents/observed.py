"""An agent's data as ArviZ's groups take them: by pull where that can be done, or else by arm."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numpy.random import Generator
from scipy import sparse

from pmbandit.history import Statistics
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.likelihood import whole_pulls
from pmbandit.models.reader import ReadModel
from pmbandit.models.row_functions import Draws
from pmbandit.models.row_likelihood import RowLikelihood, single_pulls
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.rows import group_equal

_MOST_NUMBERS = 10**8  # draws times pulls, in one group: 800 MB
_MOST_PULLS = 10**7
_DISCOUNTED = "discounted rewards are not observations that can be left out"
_POOLED = "only totals were kept; pass each reward to an agent with keep_rewards=True"


class Observed(NamedTuple):
    """The rewards along one dimension, and how to compute what is compared with them."""

    dim: str
    rewards: Floats
    pulled: Ints | None
    """The position of each entry's arm, if the entries are pulls."""
    constants: dict[str, tuple[Any, Any]]
    """Further data by name, as dimensions and values."""
    predictive: Callable[[Floats, Generator], Floats]
    """Of points: draws of the rewards."""
    log_likelihood: Callable[[Floats], Floats]
    """Of rows of the parameters' values."""
    why_by_arm: str


def _too_many(pulls: float, draws: int) -> str:
    return f"{pulls:,.0f} pulls × {draws:,} draws are too many; ask for fewer draws"


def of_arms(
    model: ReadModel,
    statistics: Statistics,
    kept: Floats,
    log_base: Floats,
    discount: float,
    draws: int,
    wants_pulls: bool,
) -> Observed:
    """The data of a model in the short form, for groups with so many ``draws`` of each entry.

    ``kept`` are rows of (arm position, reward, weight), if any were kept. ``log_base`` is each
    arm's term of the log likelihood that has no parameters and that totals do not determine.
    """
    likelihood, rows, why_by_arm = model.likelihood, _known_rewards(model, statistics, kept), ""
    arms, pulls = rows[:, 0].astype(np.int64), statistics.pulls.sum()
    if discount < 1:
        why_by_arm = _DISCOUNTED
    elif pulls and not len(rows):
        why_by_arm = _POOLED
    elif draws * pulls > _MOST_NUMBERS:
        why_by_arm = _too_many(pulls, draws)
    if by_pull := pulls and not why_by_arm and (wants_pulls or model.family.needs == "rewards"):
        each = np.repeat(np.arange(len(rows)), rows[:, 2].astype(np.int64))
        arms, rows = arms[each], np.column_stack([rows[each, :2], np.ones(len(each))])
    seen = rows[:, 1] if by_pull else statistics.total

    def predictive(points: Floats, rng: Generator) -> Floats:
        graph = likelihood.pulls(arms) if by_pull else likelihood.totals(statistics)
        return model.draw_rewards(points, rng, graph)

    def log_likelihood(values: Floats) -> Floats:
        if len(rows):
            columns = np.arange(len(rows)) if by_pull else arms
            return _log_likelihood(model, values, rows, columns, len(seen))
        return _summed_terms(model, statistics, np.arange(model.arms), values) + log_base

    dim, pulled = ("pull", arms) if by_pull else ("arm", None)
    constants = {"pulls": ("arm", statistics.pulls)}
    return Observed(dim, seen, pulled, constants, predictive, log_likelihood, why_by_arm)


def of_rows(
    model: ReadModel,
    statistics: Statistics,
    sums: Statistics,
    log_base: Floats,
    discount: float,
    draws: int,
) -> Observed:
    """The same for a row model, whose inputs are among the constants, under the user's names.

    ``sums`` are by arm, and free of the rounding that the weights of stand-ins have.
    """
    likelihood, functions = model.likelihood, model.row_functions
    assert isinstance(likelihood, RowLikelihood)
    assert functions is not None
    pulls, why_by_arm = sums.pulls.sum(), ""
    singles = single_pulls(statistics, model.family.code == tally.BERNOULLI, _MOST_PULLS)
    if discount < 1:
        why_by_arm, singles = _DISCOUNTED, None
    elif draws * pulls > _MOST_NUMBERS:
        why_by_arm = _too_many(pulls, draws)
    elif pulls and singles is None:
        why_by_arm = _POOLED
    entries = statistics if singles is None else singles
    assert entries.rows is not None
    (arms, inputs), counts = entries.rows[:2], entries.pulls
    if entries.rows.stand_ins:
        cells, first = group_equal([arms, *inputs.T], len(arms))
        arms, inputs, counts = arms[first], inputs[first], np.bincount(cells, counts)
        counts = np.round(counts) if discount == 1 else counts
    constants: dict[str, tuple[Any, Any]] = {"pulls": ("arm", sums.pulls)}
    for key, values in zip(likelihood.row_data, likelihood.row_values(arms, inputs), strict=True):
        name = likelihood.data_name(f"row {key}")
        constants[name] = likelihood.dims[name], values
    if singles is not None and not why_by_arm:
        return Observed(
            likelihood.dim,
            singles.total,
            arms,
            constants,
            lambda points, rng: model.draw_rewards_at(points, arms, inputs, rng),
            lambda values: functions.log_density(values, arms, inputs, entries.total).T,
            "",
        )
    constants[likelihood.data_name("pulls")] = likelihood.dim, counts

    def predictive(points: Floats, rng: Generator) -> Floats:
        if not pulls:
            typical = model.typical_inputs[:1].repeat(model.arms, 0)
            return model.draw_rewards_at(points, np.arange(model.arms), typical, rng)
        if likelihood.parameters:
            each, graph = np.arange(len(arms)), likelihood.row_totals(pt.as_tensor(counts))
        else:
            each, weights = whole_pulls(counts)
            graph = weights * likelihood.reward
        draw, rows = Draws(model.prior, likelihood, graph), (arms[each], inputs[each])
        by_arm = partial(np.bincount, rows[0], minlength=model.arms)
        return np.array([by_arm(draw(x[None], *rows, rng)[0]) for x in model.value_rows(points)])

    def log_likelihood(values: Floats) -> Floats:
        assert entries.rows is not None
        return _summed_terms(model, entries, entries.rows.arms, values) + log_base

    return Observed("arm", sums.total, None, constants, predictive, log_likelihood, why_by_arm)


def _known_rewards(model: ReadModel, statistics: Statistics, kept: Floats) -> Floats:
    """Rows of (arm position, reward, weight), if they were kept or the totals determine them."""
    rows, arms, (pulls, total, squares) = kept, np.arange(model.arms), statistics[:3]
    if not len(kept) and model.family.code == tally.BERNOULLI:
        counts = np.column_stack([total, statistics.failures]).ravel()
        rows = np.column_stack([arms.repeat(2), np.tile([1, 0], model.arms), counts])
    elif not len(kept) and not squares.any():  # all rewards of an arm are equal
        rows = np.column_stack([arms, total / np.where(pulls > 0, pulls, 1), pulls])
    return rows[rows[:, 2] > 0]


def _summed_terms(model: ReadModel, statistics: Statistics, arms: Ints, values: Floats) -> Floats:
    """At each draw, the likelihood's terms, which belong to these ``arms``, summed by arm."""
    if not statistics.pulls.any():
        return np.zeros((len(values), model.arms))
    data = {k: pt.as_tensor(x) for k, x in model.likelihood.data(statistics).items()}
    entries = np.arange(len(arms))
    sums = sparse.csr_array((np.ones(len(arms)), (entries, arms)), (len(arms), model.arms))
    return _combined(model, model.likelihood.terms(data), values, sums, len(arms))


def _log_likelihood(model: ReadModel, values: Floats, rows: Floats, to: Ints, width: int) -> Floats:
    """At each draw, the rows' weighted log densities, summed into the columns ``to``."""
    distinct, which = np.unique(rows[:, :2], axis=0, return_inverse=True)
    weights = sparse.csr_array((rows[:, 2], (which.ravel(), to)), (len(distinct), width))
    arms, rewards = pt.as_tensor(distinct[:, 0].astype(np.int64)), pt.as_tensor(distinct[:, 1])
    graph = model.likelihood.log_density(arms, rewards)
    return _combined(model, graph, values, weights, max(len(distinct) * model.arms, width))


def _combined(model: ReadModel, graph: Any, values: Floats, weights: Any, largest: int) -> Floats:
    """A vector at each draw, times a matrix. ``largest`` is the size of its temporaries."""
    function = AtPoints(model.prior.layout, [graph])
    out, step = np.empty((len(values), weights.shape[1])), max(1, 2**21 // largest)
    for start in range(0, len(values), step):
        out[start : start + step] = function(values[start : start + step])[0] @ weights
    return out
