"""Which arms must be played before a posterior under flat priors is a distribution."""

import numpy as np
from scipy import linalg

from pmbandit.history import Statistics
from pmbandit.models.graphs import depends_on
from pmbandit.models.joint_likelihood import JointLikelihood
from pmbandit.models.reader import ReadModel
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints, Mask


def improper_arms(model: ReadModel, seen: Statistics, was_proper: bool = False) -> Mask | None:
    """The arms whose posterior is not yet a distribution, or None if there are none.

    ``was_proper`` says that there were none before the latest data, which spares a look at them.
    """
    if not model.prior.flat:
        return None
    if (exact := model.running_fit if model.drift is None else model.drift.gaussian) is not None:
        return exact.improper(seen, was_proper)
    if model.conjugate is not None:
        found = model.conjugate.improper(seen)
    elif isinstance(model.likelihood, JointLikelihood):
        found = np.zeros(model.arms, bool)
        flat = [model.prior.model[name] for name in model.prior.flat]
        for part, own in zip(model.by_outcome.values(), model.likelihood.split(seen), strict=True):
            if depends_on(part.likelihood.reward, flat):
                found |= _uninformed_rows(part, own)
    else:
        found = _uninformed(model, seen) if seen.rows is None else _uninformed_rows(model, seen)
    return found if found.any() else None


def _needed(model: ReadModel, seen: Statistics) -> Mask:
    """Whether each entry has pulls, and the successes and failures that its family needs."""
    code = model.family.code
    total = seen.total if code in (tally.BERNOULLI, tally.POISSON) else seen.pulls
    return (
        np.array([seen.pulls, total, seen.failures if code == tally.BERNOULLI else seen.pulls]) > 0
    )


def _uninformed(model: ReadModel, seen: Statistics) -> Mask:
    """Outside the conjugate models only the usual causes can be looked for."""
    needed = _needed(model, seen)
    found: Mask = np.full(model.arms, not needed.any(axis=1).all())
    informed = needed.all(axis=0)
    for slopes in model.once("flat slopes", lambda: _flat_slopes(model)):
        moved = slopes.any(axis=1)
        if np.count_nonzero(slopes) == slopes.shape[1]:  # each variable is one arm's own
            found |= moved & ~informed
        elif slopes.shape[1] > 1 or not moved.all():  # else all arms' data pool
            unknown = linalg.null_space(slopes[informed], rcond=1e-6)
            found |= np.linalg.norm(slopes @ unknown, axis=1) > 1e-5
    return found


def _uninformed_rows(model: ReadModel, seen: Statistics) -> Mask:
    """The arms that move, for some visitor, in a direction of flat variables that no row sees."""
    assert isinstance(model.likelihood, RowLikelihood)
    assert seen.rows is not None
    needed = _needed(model, seen)
    found: Mask = np.full(model.arms, not needed.any(axis=1).all())
    if found.all():
        return found
    count = max([8, *(len(field.levels or ()) for field in model.likelihood.inputs)])
    visitors = np.vstack([model.likelihood.probe_rows(count)[1], seen.rows.inputs[:8]])
    arms = np.arange(model.arms).repeat(len(visitors))
    anywhere = _row_slopes(model, arms, np.tile(visitors, (model.arms, 1)))
    for kind in np.unique(needed[1:], axis=0):
        # The first rows usually settle it, which keeps the cost of a round flat.
        for rows in (np.flatnonzero(kind)[: 16 * len(arms)], np.flatnonzero(kind)):
            at_data = _row_slopes(model, seen.rows.arms[rows], seen.rows.inputs[rows])
            free = np.any([_moves(*pair) for pair in zip(anywhere, at_data, strict=True)], axis=0)
            if not free.any():
                break
        found[arms[free]] = True
    return found


def _moves(anywhere: Floats, at_data: Floats) -> Mask:
    """Which rows of the first slopes lie outside the span of the second."""
    sizes = np.abs(np.vstack([anywhere, at_data])).max(axis=0)
    sizes[sizes == 0] = 1
    unknown = linalg.null_space(np.linalg.qr(at_data / sizes, mode="r"), rcond=1e-6)
    return np.asarray(np.linalg.norm(anywhere / sizes @ unknown, axis=1) > 1e-5)


def _nudged(model: ReadModel) -> Floats:
    """Values of the parameters, followed by a copy for each flat one, in which that has moved."""
    layout = model.prior.layout
    parts = zip(layout.names, layout.slices, strict=True)
    flat = np.r_[*(where for name, where in parts if name in model.prior.flat)]
    rows = np.tile(model.prior.probes[0], (len(flat) + 1, 1))
    rows[np.arange(len(flat)) + 1, flat] *= 1 + 1e-7
    return rows


def _row_slopes(model: ReadModel, arms: Ints, inputs: Floats) -> list[Floats]:
    """For each of the likelihood's parameters, how the flat variables move it: (rows, flat)."""
    functions = model.row_functions
    assert functions is not None
    values = (f(_nudged(model), arms, inputs) for f in functions.parameters or [functions.scores])
    with np.errstate(all="ignore"):
        return [np.nan_to_num(x[:, 1:] - x[:, :1], posinf=0, neginf=0) for x in values]


def _flat_slopes(model: ReadModel) -> list[Floats]:
    """For each of the likelihood's parameters, how the flat variables move it: (arms, flat)."""
    rows, out = _nudged(model), []
    for values in model.reward_parameters(rows) or [model.scores(rows).T]:
        slopes = (values[1:] - values[0]).T
        slopes = slopes[:, slopes.any(axis=0)]
        if slopes.size:
            out.append(slopes / np.abs(slopes).max(axis=0))
    return out
