"""The move for a regression on rows of data; see ``numerics.hamiltonian``."""

import math

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.moves import View, best_move
from pmbandit.numerics import factors, hamiltonian, regression
from pmbandit.numerics.hamiltonian import Reference, Steps
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.regression import LANES, Regression
from pmbandit.numerics.threads import parallel_map

_MOST_SWEEPS, _SMALLEST_ANGLE = 30, 0.1
_PATH = 0.5 * math.pi
_PIECE, _WORTH_THREADS = 2 * LANES, 3_000_000  # particles; particles times design entries


def _reference(data: Regression, group: Ints, scale_sds: Floats, columns: Floats) -> Reference:
    some = np.ascontiguousarray(columns[: len(group), :: max(1, columns.shape[1] // 250)])
    precision, shift = regression.fit_quadratic(data, some)
    roots = columns[len(group) : -1]
    where = (roots.mean(axis=1), 1.1 * roots.std(axis=1)) if len(roots) else (scale_sds, scale_sds)
    return Reference(group, scale_sds, factors.pattern_of(precision), shift, *where)


def _sweep(
    data: Regression, reference: Reference, steps: Steps, columns: Floats, rng: Generator
) -> tuple[float, float]:
    n, entries = columns.shape[1], len(data.rows[2]) + len(reference.pattern.values)
    step = _PIECE if n * entries >= _WORTH_THREADS else n
    streams = new_streams(rng, math.ceil(n / step))

    def piece(k: int) -> tuple[float, float]:
        ends = k * step, min(n, (k + 1) * step)
        return hamiltonian.sweep(data, reference, steps, columns, *ends, streams[k : k + 1])

    moved, scaled = zip(*parallel_map(piece, range(len(streams))), strict=True)
    return sum(moved) / len(moved), sum(scaled) / len(scaled)


def _views(data: Regression, group: Ints, scale_sds: Floats) -> list[View]:
    """The posterior with the logs of the scales: centred, and if there are any, non-centred."""
    size, members = len(group), (group == np.arange(len(scale_sds))[:, None]).astype(np.float64)

    def view(power: float) -> View:
        """Its coordinates are the coefficients over this power of their scales."""

        def leave(x: Floats) -> Floats:
            return np.vstack([x[:size] * np.exp(power * members.T @ x[size:]), np.exp(x[size:])])

        def enter(particles: Floats) -> Floats:
            logs = np.log(particles[size:])
            return np.vstack([particles[:size] * np.exp(-power * members.T @ logs), logs])

        jacobian = 1 - (1 - power) * members.sum(axis=1)

        @np.errstate(all="ignore")
        def log_density(x: Floats) -> Floats:
            z, particles = x[:size] * np.exp((power - 1) * members.T @ x[size:]), leave(x)
            squares = (z * z).sum(axis=0) + scale_sds**-2 @ particles[size:] ** 2
            level = regression.log_likelihood(data, particles) + jacobian @ x[size:]
            return np.asarray(level - 0.5 * squares)

        def gradient(x: Floats) -> Floats:
            logs, particles = members.T @ x[size:], leave(x)
            by_data = regression.gradient(data, particles[:size]) * np.exp(power * logs)
            by_prior = -x[:size] * np.exp(2 * (power - 1) * logs)
            by_logs = members @ (x[:size] * (power * by_data + (power - 1) * by_prior))
            by_logs += jacobian[:, None] - (particles[size:] / scale_sds[:, None]) ** 2
            return np.vstack([by_data + by_prior, by_logs])

        return View(log_density, gradient, enter, leave)

    return [view(0.0), view(1.0)] if len(scale_sds) else [view(0.0)]


def move_regression(
    data: Regression, group: Ints, scale_sds: Floats, particles: Floats, rng: Generator
) -> Floats:
    """Sweep until the particles, which are coefficients and then scales, forget where they were.

    An input far larger than its prior expects makes walls that no quadratic describes. The general
    moves then take over, since they learn their shape from the particles.
    """
    size = len(group)
    columns = np.vstack([particles, regression.log_likelihood(data, particles)])
    columns[size:-1] **= 0.5
    reference, start = _reference(data, group, scale_sds, columns), columns.copy()
    watched = slice(None if np.ptp(start[-1]) > 1e-6 else -1)  # the data may say nothing
    angle, scale_angle = 0.5 * _PATH, _PATH
    for _ in range(_MOST_SWEEPS):
        steps = Steps(max(1, round(_PATH / angle)), angle, scale_angle)
        moved, scaled = _sweep(data, reference, steps, columns, rng)
        correlations = hamiltonian.correlations(start[watched], columns[watched])
        has_mixed = correlations.max() < 0.45 and correlations.mean() < 0.25
        angle = min(angle * math.exp(1.5 * (moved - 0.75)), _PATH)
        scale_angle = min(scale_angle * math.exp(2 * (scaled - 0.35)), 2 * _PATH)
        if has_mixed or angle < _SMALLEST_ANGLE:
            break
    columns[size:-1] **= 2
    if has_mixed:
        return columns[:-1]
    return best_move(*_views(data, group, scale_sds))(columns[:-1], rng)
