"""Particles cannot cross to another mode, so a small fresh fit looks for one now and then."""

from collections.abc import Callable

import numpy as np

from pmbandit.backends.smc.loop import Cloud
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel

DUE = 0.05
"""The turnover of the data between two looks."""
_SCOUTS = 500
_MISSING = 0.5  # nats of evidence


def can_hide_modes(model: ReadModel) -> bool:
    """False where the likelihood has one peak, which in time draws all particles to it.

    That is an exponential family whose parameters are linear in the unbounded variables together,
    and in each bounded one, such as a scale, by itself.
    """
    prior, layout = model.prior, model.prior.layout
    unbounded, blocks = np.zeros(layout.size, dtype=bool), []
    for rv, where in zip(prior.variables, layout.slices, strict=True):
        block = unbounded
        if prior.model.rvs_to_transforms[rv] is not None:
            blocks.append(block := np.zeros(layout.size, dtype=bool))
        block[where] = True
    start, step = prior.probes[0], prior.probes[1] - prior.probes[0]
    for block in [unbounded, *blocks]:
        for near, middle, far in model.reward_parameters(
            start + np.outer([0, 0.5, 1], step * block)
        ):
            if not np.allclose(middle - near, far - middle, 1e-6, 1e-12 * np.abs(middle).max()):
                return True
    return not model.likelihood.parameters


def turnover(old: Statistics, new: Statistics) -> float:
    """The share of the data that is new. Under a discount it may show in the totals alone."""
    change, pulls = new.since(old), new.pulls.sum()
    size = np.abs(new.total).sum() + np.sqrt(pulls * np.nansum(new.squares))
    shares = np.abs(change.pulls).sum(), pulls * np.abs(change.total).sum() / (size or 1.0)
    return float(max(shares) / (pulls + 20))


def with_any_better_mode(cloud: Cloud, fit: Callable[[int], Cloud]) -> Cloud:
    """The cloud, or a fresh fit of its size if that finds mass which the cloud lacks."""
    try:
        if fit(_SCOUTS).log_evidence < cloud.log_evidence + _MISSING:
            return cloud
    except SampleCollapsed:  # so few particles may fail where the cloud's many do not
        return cloud
    fresh = fit(len(cloud.weights))
    return fresh if fresh.log_evidence > cloud.log_evidence else cloud
