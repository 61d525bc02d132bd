"""Particles cannot return to a mode that they have left, so fresh fits look for one.

A check is due once a share of the data is new, and as soon as new data favour a *rival*. Those are
points from all stages of the last fresh fit, and so from the modes that it dropped on the way.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.random import Generator
from scipy.cluster.vq import vq

from pmbandit.backends.base import State
from pmbandit.backends.smc.changes import Change
from pmbandit.backends.smc.loop import Population, advance
from pmbandit.backends.smc.moves import shows_modes
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.numerics.jit import Floats, Mask

_PILOT_SIZE, _RIVALS = 500, 1000
_EVIDENCE_NOISE = 0.5  # nats
_LEAST_SLACK, _SLACK_SHARE = 1.0, 0.08  # nats, and a share of how far a rival lies behind
_VALLEY = 1.0  # nats


class Target(Protocol):
    """What the check needs of a model, beside the change in its data."""

    def prior(self, n: int, rng: Generator) -> Floats:
        """``n`` particles from the prior, as columns."""

    def log_posterior(self, particles: Floats, statistics: Statistics) -> Floats:
        """Each particle's log posterior density, but for a constant."""


class Schedule(NamedTuple):
    """When a check is due."""

    turnover: float
    """The share of the data that may be new."""
    slack_in_mode: float
    """The further nats that a rival may gain if no valley parts it from the particles."""


# A fresh fit on rows costs in proportion to all rows, so a round's share of it stays bounded only
# if the rows grow by a good factor in between, and rivals in the particles' own mode keep quiet.
BY_ARM, ON_ROWS = Schedule(0.05, 0.0), Schedule(0.5, 7.0)


def mode_check(
    target: Target,
    live: Population,
    state: State,
    change: Change,
    rng: Generator,
    schedule: Schedule = BY_ARM,
) -> tuple[Population, State]:
    """The updated particles, or a fresh fit if they lack a mode, and what the next check needs."""
    is_suspect = False
    if "rivals" in state:
        rivals, turnover = state["rivals"], np.array(state["turnover"] + change.turnover())
        with np.errstate(invalid="ignore"):  # a rival that the data rule out
            slack = state["slack"] - change.gain(rivals)
        slack += live.log_evidence - state["log_evidence"]
        if turnover < schedule.turnover and not (slack < 0).any():
            return live, {"turnover": turnover, "rivals": rivals, "slack": slack}
        # A mode that grows from a few particles would keep the error of their count.
        is_suspect = bool((slack < 0).any()) and _has_outliers(live.particles)

    whole, stages = change.from_prior(), []

    def fit(n: int) -> Population:
        def gain(particles: Floats) -> Floats:
            stages.append(particles[:, :: max(1, n // _PILOT_SIZE)])
            return whole.gain(particles)

        return advance(Population.even(target.prior(n, rng)), gain, whole.move_at, rng)

    try:
        is_suspect = is_suspect or _differ(live, fit(_PILOT_SIZE))
    except SampleCollapsed:  # so few particles may fail where many do not
        is_suspect = True
    if is_suspect and "weights" in state:  # else the particles are a fresh fit themselves
        fresh = fit(len(live.weights))
        if fresh.log_evidence > live.log_evidence - _EVIDENCE_NOISE:
            live = fresh
    stages.append(live.particles[:, :: max(1, len(live.weights) // _PILOT_SIZE)])
    rivals = rng.permutation(np.hstack(stages).T)[:_RIVALS]
    if schedule is ON_ROWS:  # all blocks keep theirs in one array
        rivals = np.resize(rivals, (_RIVALS, rivals.shape[1]))
    rivals = np.ascontiguousarray(rivals.T)
    height = partial(target.log_posterior, statistics=change.new)
    of_rivals, of_particles = np.split(
        height(np.hstack([rivals, live.particles])), [rivals.shape[1]]
    )
    behind = np.fmax(np.median(of_particles[live.weights > 0]) - of_rivals, 0)
    slack = _LEAST_SLACK + _SLACK_SHARE * behind
    if schedule.slack_in_mode:
        slack += schedule.slack_in_mode * ~_beyond_valley(
            rivals, of_rivals, live, of_particles, height
        )
    return live, {"turnover": np.array(0.0), "rivals": rivals, "slack": slack}


def _beyond_valley(
    rivals: Floats,
    of_rivals: Floats,
    live: Population,
    of_particles: Floats,
    height: Callable[[Floats], Floats],
) -> Mask:
    """Whether the density sinks below both ends, between each rival and the nearest particle."""
    some = np.flatnonzero(live.weights > 0)[:: 1 + len(live.weights) // _PILOT_SIZE]
    spread = live.particles[:, some].std(axis=1) + 1e-100
    nearest = some[vq(rivals.T / spread, live.particles[:, some].T / spread, check_finite=False)[0]]
    way = live.particles[:, nearest] - rivals
    lowest = np.min([height(rivals + share * way) for share in (0.2, 0.5, 0.8)], axis=0)
    return np.asarray(~(lowest >= np.minimum(of_rivals, of_particles[nearest]) - _VALLEY))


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
