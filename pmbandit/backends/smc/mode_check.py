"""Particles cannot return to a mode that they have left, so fresh fits look for one.

A check is due once a share of the data is new, and as soon as new data favour a *rival*. Those are
points from all stages of the last fresh fit, and so from the modes that it dropped on the way.
"""

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import State, saved_statistics
from pmbandit.backends.smc.loop import Population, advance
from pmbandit.backends.smc.moves import shows_modes
from pmbandit.backends.smc.targets import GeneralTarget
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.numerics.jit import Floats

_MOST_TURNOVER = 0.05
_PILOT_SIZE, _RIVALS = 500, 1000
_EVIDENCE_NOISE = 0.5  # nats
_LEAST_SLACK, _SLACK_SHARE = 1.0, 0.08  # nats, and a share of how far a rival lies behind


def mode_check(
    target: GeneralTarget, live: Population, state: State, statistics: Statistics, rng: Generator
) -> tuple[Population, State]:
    """The updated particles, or a fresh fit if they lack a mode, and what the next check needs."""
    is_suspect = False
    if "rivals" in state:
        old, rivals = saved_statistics(state), state["rivals"]
        turnover = np.array(state["turnover"] + _turnover(old, statistics))
        with np.errstate(invalid="ignore"):  # a rival that the data rule out
            slack = state["slack"] - target.gain(rivals, old, statistics)
        slack += live.log_evidence - state["log_evidence"]
        if turnover < _MOST_TURNOVER and not (slack < 0).any():
            return live, {"turnover": turnover, "rivals": rivals, "slack": slack}
        # A mode that grows from a few particles would keep the error of their count.
        is_suspect = bool((slack < 0).any()) and _has_outliers(live.particles)

    empty, stages = Statistics.empty(len(statistics.pulls)), []

    def fit(n: int) -> Population:
        def gain(particles: Floats) -> Floats:
            stages.append(particles[:, :: max(1, n // _PILOT_SIZE)])
            return target.gain(particles, empty, statistics)

        start = Population.even(target.prior(n, rng))
        return advance(start, gain, lambda share: target.move(empty.toward(statistics, share)), rng)

    try:
        is_suspect = is_suspect or _differ(live, fit(_PILOT_SIZE))
    except SampleCollapsed:  # so few particles may fail where many do not
        is_suspect = True
    if is_suspect and "points" in state:  # else the particles are a fresh fit themselves
        fresh = fit(len(live.weights))
        if fresh.log_evidence > live.log_evidence - _EVIDENCE_NOISE:
            live = fresh
    stages.append(live.particles[:, :: max(1, len(live.weights) // _PILOT_SIZE)])
    rivals = np.ascontiguousarray(rng.permutation(np.hstack(stages).T)[:_RIVALS].T)
    heights = target.model.density.log_posterior(np.hstack([rivals, live.particles]).T, statistics)
    of_rivals, of_particles = np.split(heights, [rivals.shape[1]])
    behind = np.fmax(np.median(of_particles[live.weights > 0]) - of_rivals, 0)
    slack = _LEAST_SLACK + _SLACK_SHARE * behind
    return live, {"turnover": np.array(0.0), "rivals": rivals, "slack": slack}


def _turnover(old: Statistics, new: Statistics) -> float:
    """The share of the data that is new. Under a discount it may show in the totals alone."""
    change, pulls = new.since(old), new.pulls.sum()
    size = np.abs(new.total).sum() + np.sqrt(pulls * np.nansum(new.squares))
    shares = np.abs(change.pulls).sum(), pulls * np.abs(change.total).sum() / (size or 1.0)
    return float(max(shares) / (pulls + 20))


def _has_outliers(particles: Floats) -> bool:
    """Whether some particles lie more than five robust standard deviations from the median."""
    away = np.abs(particles - np.median(particles, axis=1, keepdims=True))
    return bool((away.max(axis=1) > 5 * 1.48 * np.median(away, axis=1)).any())


def _differ(live: Population, pilot: Population) -> bool:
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
