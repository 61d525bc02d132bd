"""Particles cannot return to a mode that they have left, so fresh fits look for one.

A check is due once a share of the data is new, and as soon as new data favour a *rival*. Those are
points from all stages of the last fresh fit, and so from the modes that it dropped on the way.
"""

from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State, saved_statistics
from pmbandit.backends.smc.loop import Cloud, advance
from pmbandit.backends.smc.moves import shows_modes
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.numerics.jit import Floats

if TYPE_CHECKING:
    from pmbandit.backends.smc.targets import GeneralTarget

_MOST_TURNOVER = 0.05
_PILOT_SIZE, _RIVALS = 500, 1000
_EVIDENCE_NOISE = 0.5  # nats
_LEAST_SLACK, _SLACK_SHARE = 1.5, 0.15  # nats, and a share of how far a rival lies behind


def mode_check(
    target: "GeneralTarget", state: State, cloud: Cloud, statistics: Statistics, rng: Generator
) -> tuple[Cloud, State]:
    """The updated particles, or a fresh fit if they lack a mode, and what the next check needs."""
    if "rivals" in state:
        old, rivals = saved_statistics(state), state["rivals"]
        turnover = np.array(state["turnover"] + _turnover(old, statistics))
        with np.errstate(invalid="ignore"):  # a rival that the data rule out
            slack = state["slack"] - target.gain(rivals, old, statistics)
        slack += cloud.log_evidence - state["log_evidence"]
        if turnover < _MOST_TURNOVER and not (slack < 0).any():
            return cloud, {"turnover": turnover, "rivals": rivals, "slack": slack}

    empty, stages = Statistics.empty(len(statistics.pulls)), []

    def fit(n: int) -> Cloud:
        def gain(particles: Floats) -> Floats:
            stages.append(particles[:, :: max(1, n // _PILOT_SIZE)])
            return target.gain(particles, empty, statistics)

        start = Cloud.even(target.prior(n, rng))
        return advance(start, gain, lambda share: target.move(empty.toward(statistics, share)), rng)

    try:
        is_suspect = _differ(cloud, fit(_PILOT_SIZE))
    except SampleCollapsed:  # so few particles may fail where many do not
        is_suspect = True
    if is_suspect and "points" in state:  # else the particles are a fresh fit themselves
        fresh = fit(len(cloud.weights))
        if fresh.log_evidence > cloud.log_evidence - _EVIDENCE_NOISE:
            cloud = fresh
    stages.append(cloud.particles[:, :: max(1, len(cloud.weights) // _PILOT_SIZE)])
    rivals = np.ascontiguousarray(rng.permutation(np.hstack(stages).T)[:_RIVALS].T)
    heights = target.density.log_posterior(np.hstack([rivals, cloud.particles]).T, statistics)
    of_rivals, of_particles = np.split(heights, [rivals.shape[1]])
    behind = np.fmax(np.median(of_particles[cloud.weights > 0]) - of_rivals, 0)
    slack = _LEAST_SLACK + _SLACK_SHARE * behind
    return cloud, {"turnover": np.array(0.0), "rivals": rivals, "slack": slack}


def _turnover(old: Statistics, new: Statistics) -> float:
    """The share of the data that is new. Under a discount it may show in the totals alone."""
    change, pulls = new.since(old), new.pulls.sum()
    size = np.abs(new.total).sum() + np.sqrt(pulls * np.nansum(new.squares))
    shares = np.abs(change.pulls).sum(), pulls * np.abs(change.total).sum() / (size or 1.0)
    return float(max(shares) / (pulls + 20))


def _differ(live: Cloud, pilot: Cloud) -> bool:
    """Whether the pilot has more evidence, several modes, or another marginal distribution."""
    if pilot.log_evidence > live.log_evidence + _EVIDENCE_NOISE or shows_modes(pilot.particles):
        return True
    levels = [0, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1]
    cuts = np.quantile(live.particles[:, :: 1 + len(live.weights) // 1000], levels, axis=1)
    # The arcsine of a share's root has the variance 1/(4n), and half of each sample is effective.
    ours, theirs = (
        np.arcsin(np.sqrt([(x <= cut[:, None]) @ weights for cut in cuts]).clip(max=1))
        for x, weights, _ in (live, pilot)
    )
    error = np.sqrt(0.5 / len(live.weights) + 0.5 / len(pilot.weights))
    return bool(np.abs(ours - theirs).max() > 4 * error)
