"""Particles cannot return to a mode that they have left, so fresh fits look for one.

A check is due once a share of the data is new, and as soon as new data favour a *rival*. Those are
points from all stages of the last fresh fit, and so from the modes that it dropped on the way.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.cluster.vq import vq

from pmbandit.backends.base import State
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc.changes import Change, RowChange
from pmbandit.backends.smc.loop import Population, advance
from pmbandit.backends.smc.moves import shows_modes
from pmbandit.backends.smc.pilot import PILOT_SIZE, Fit, Target, bridged
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.work import terms, work_limit
from pmbandit.numerics.jit import Floats, Mask

_RIVALS, _FEW_REWARDS = 1000, 24
_MOSTLY_NEW, _WORTH_A_PILOT = 0.8, 20  # a share of the data; terms of the density
_EVIDENCE_NOISE, _NOISE_PER_STEP = 0.5, 0.25  # nats
_LEAST_SLACK, _SLACK_SHARE = 1.0, 0.08  # nats, and a share of how far a rival lies behind
_VALLEY = 1.0  # nats


class Schedule(NamedTuple):
    """When a check is due."""

    turnover: float
    """The share of the data that may be new."""
    slack_in_mode: float
    """The further nats that a rival may gain if no valley parts it from the particles."""


# A fresh fit on rows or on many kept rewards costs in proportion to all of them,
# so a round's share of it stays bounded only if they grow by a good factor in between, and
# rivals in the particles' own mode keep quiet.
BY_ARM, ON_ROWS = Schedule(0.05, 0.0), Schedule(0.5, 7.0)


def _schedule(statistics: Statistics) -> Schedule:
    return ON_ROWS if statistics.rows or len(statistics.rewards) > _FEW_REWARDS else BY_ARM


def carried(
    target: Target, before: Population | None, n: int, state: State, change: Change, rng: Generator
) -> tuple[Population, State]:
    """The ``n`` particles after a change, and what the next check needs if modes can hide."""
    hides, size = can_hide_modes(target.model), target.size
    is_mostly_new = n >= 2 * _pilot_size(size) and change.turnover() > _MOSTLY_NEW
    if is_mostly_new and terms(size, change.new) >= _WORTH_A_PILOT:
        with suppress(SampleCollapsed):
            pilot = Fit.of(target, change.from_prior(), _pilot_size(size), rng)
            if not shows_modes(pilot.population.particles):
                live = bridged(target, pilot, change.new, n, rng)
                if live is not None and not hides:
                    return live, {}
                if live is not None and not _differ(live, pilot):
                    return live, _rivals(target, live, pilot.stages, change.new, rng)
    live = advance(
        before or Population.even(target.prior(n, rng)), change.gain, change.move_at, rng
    )
    return _checked(target, live, state, change, rng) if hides else (live, {})


def _pilot_size(size: int) -> int:
    """Fewer particles could not learn their own covariance."""
    return max(PILOT_SIZE, 25 * size)


def _checked(
    target: Target, live: Population, state: State, change: Change, rng: Generator
) -> tuple[Population, State]:
    """The updated particles, or a fresh fit if they lack a mode, and what the next check needs."""
    is_suspect = False
    if "rivals" in state:
        rivals, turnover = state["rivals"], np.array(state["turnover"] + change.turnover())
        with np.errstate(invalid="ignore"):  # a rival that the data rule out
            slack = state["slack"] - change.gain(rivals)
        slack += live.log_evidence - state["log_evidence"]
        # Asking a change of rows for all of them would cost more than its few new ones.
        schedule = ON_ROWS if isinstance(change, RowChange) else _schedule(change.new)
        if turnover < schedule.turnover and not (slack < 0).any():
            return live, {"turnover": turnover, "rivals": rivals, "slack": slack}
        # A mode that grows from a few particles would keep the error of their count.
        is_suspect = bool((slack < 0).any()) and _has_outliers(live.particles)

    whole, stages = change.from_prior(), []
    try:
        if not is_suspect:
            pilot = Fit.of(target, whole, PILOT_SIZE, rng)
            is_suspect, stages = _differ(live, pilot), pilot.stages
    except SampleCollapsed:  # so few particles may fail where many do not
        is_suspect = True
    if is_suspect and "weights" in state:  # else the particles are a fresh fit themselves
        with work_limit(np.inf):  # NUTS could not weigh several modes
            fresh, more = Fit.of(target, whole, len(live.weights), rng)
        stages += more
        if fresh.log_evidence > live.log_evidence - _EVIDENCE_NOISE:
            live = fresh
    return live, _rivals(target, live, stages, change.new, rng)


def _rivals(
    target: Target, live: Population, stages: list[Floats], statistics: Statistics, rng: Generator
) -> State:
    """Points from all stages of a fresh fit, and the nats that each may gain until a check."""
    schedule = _schedule(statistics)
    stages = [*stages, live.particles[:, :: max(1, len(live.weights) // PILOT_SIZE)]]
    rivals = rng.permutation(np.hstack(stages).T)[:_RIVALS]
    if statistics.rows:  # all blocks keep theirs in one array
        rivals = np.resize(rivals, (_RIVALS, rivals.shape[1]))
    rivals = np.ascontiguousarray(rivals.T)
    height = partial(target.log_posterior, statistics=statistics)
    of_rivals, of_particles = np.split(
        height(np.hstack([rivals, live.particles])), [rivals.shape[1]]
    )
    behind = np.fmax(np.median(of_particles[live.weights > 0]) - of_rivals, 0)
    slack = _LEAST_SLACK + _SLACK_SHARE * behind
    if schedule.slack_in_mode:
        slack += schedule.slack_in_mode * ~_beyond_valley(
            rivals, of_rivals, live, of_particles, height
        )
    return {"turnover": np.array(0.0), "rivals": rivals, "slack": slack}


def _beyond_valley(
    rivals: Floats,
    of_rivals: Floats,
    live: Population,
    of_particles: Floats,
    height: Callable[[Floats], Floats],
) -> Mask:
    """Whether the density sinks below both ends, between each rival and the nearest particle."""
    some = np.flatnonzero(live.weights > 0)[:: 1 + len(live.weights) // PILOT_SIZE]
    spread = live.particles[:, some].std(axis=1) + 1e-100
    nearest = some[vq(rivals.T / spread, live.particles[:, some].T / spread, check_finite=False)[0]]
    way = live.particles[:, nearest] - rivals
    lowest = np.min([height(rivals + share * way) for share in (0.2, 0.5, 0.8)], axis=0)
    return np.asarray(~(lowest >= np.minimum(of_rivals, of_particles[nearest]) - _VALLEY))


def _has_outliers(particles: Floats) -> bool:
    """Whether some particles lie more than five robust standard deviations from the median."""
    away = np.abs(particles - np.median(particles, axis=1, keepdims=True))
    return bool((away.max(axis=1) > 5 * 1.48 * np.median(away, axis=1)).any())


def _differ(live: Population, fit: Fit) -> bool:
    """Whether the pilot has more evidence, several modes, or another marginal distribution."""
    pilot, noise = fit.population, max(_EVIDENCE_NOISE, _NOISE_PER_STEP * len(fit.stages) ** 0.5)
    if pilot.log_evidence > live.log_evidence + noise or shows_modes(pilot.particles):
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
