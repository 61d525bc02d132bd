"""Which arms must be played before a posterior under flat priors is a distribution."""

import numpy as np
from scipy import linalg

from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Mask


def improper_arms(model: ReadModel, seen: Statistics, was_proper: bool = False) -> Mask | None:
    """The arms whose posterior is not yet a distribution, or None if there are none.

    ``was_proper`` says that there were none before the latest data, which spares a look at all rows.
    """
    if not model.prior.flat:
        return None
    if model.linear_gaussian is not None:
        return model.linear_gaussian.improper(seen, was_proper)
    found = _uninformed(model, seen) if model.conjugate is None else model.conjugate.improper(seen)
    return found if found.any() else None


def _uninformed(model: ReadModel, seen: Statistics) -> Mask:
    """Outside the conjugate models only the usual causes can be looked for."""
    needed = np.array(
        [
            seen.pulls,
            seen.total if model.family.code in (tally.BERNOULLI, tally.POISSON) else seen.pulls,
            seen.failures if model.family.code == tally.BERNOULLI else seen.pulls,
        ]
    )
    found: Mask = np.full(model.arms, (needed.sum(axis=1) == 0).any())
    informed = (needed > 0).all(axis=0)
    for slopes in model.once("flat slopes", lambda: _flat_slopes(model)):
        moved = slopes.any(axis=1)
        if np.count_nonzero(slopes) == slopes.shape[1]:  # each variable is one arm's own
            found |= moved & ~informed
        elif slopes.shape[1] > 1 or not moved.all():  # else all arms' data pool
            unknown = linalg.null_space(slopes[informed], rcond=1e-6)
            found |= np.linalg.norm(slopes @ unknown, axis=1) > 1e-5
    return found


def _flat_slopes(model: ReadModel) -> list[Floats]:
    """For each of the likelihood's parameters, how the flat variables move it: (arms, flat)."""
    layout = model.prior.layout
    parts = zip(layout.names, layout.slices, strict=True)
    flat = np.r_[*(where for name, where in parts if name in model.prior.flat)]
    rows = np.tile(model.prior.probes[0], (len(flat) + 1, 1))
    rows[np.arange(len(flat)) + 1, flat] *= 1 + 1e-7
    out = []
    for values in model.reward_parameters(rows) or [model.scores(rows).T]:
        slopes = (values[1:] - values[0]).T
        slopes = slopes[:, slopes.any(axis=0)]
        if slopes.size:
            out.append(slopes / np.abs(slopes).max(axis=0))
    return out
