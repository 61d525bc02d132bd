"""The move for a regression on rows of data; see ``numerics.hamiltonian``."""

import math

import numpy as np
from numpy.random import Generator

from pmbandit.backends.smc.loop import collapsed
from pmbandit.numerics import factors, hamiltonian, regression
from pmbandit.numerics.hamiltonian import Reference, Steps
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.regression import LANES, Regression
from pmbandit.numerics.threads import parallel_map

_MOST_KICKS, _MOST_IN_A_PATH = 2000, 48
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


def move_regression(
    data: Regression, group: Ints, scale_sds: Floats, particles: Floats, rng: Generator
) -> Floats:
    """Sweep until the particles, which are coefficients and then scales, forget where they were."""
    size = len(group)
    columns = np.vstack([particles, regression.log_likelihood(data, particles)])
    columns[size:-1] **= 0.5
    reference, start = _reference(data, group, scale_sds, columns), columns.copy()
    watched = slice(None if np.ptp(start[-1]) > 1e-6 else -1)  # the data may say nothing
    angle, scale_angle, spent = 0.5 * _PATH, _PATH, 0
    while spent < _MOST_KICKS:
        kicks = min(max(1, round(_PATH / angle)), _MOST_IN_A_PATH)
        moved, scaled = _sweep(data, reference, Steps(kicks, angle, scale_angle), columns, rng)
        correlations = hamiltonian.correlations(start[watched], columns[watched])
        if correlations.max() < 0.45 and correlations.mean() < 0.25:
            columns[size:-1] **= 2
            return columns[:-1]
        spent += kicks + 1
        angle = min(angle * math.exp(1.5 * (moved - 0.75)), _PATH)
        scale_angle = min(scale_angle * math.exp(2 * (scaled - 0.35)), 2 * _PATH)
    raise collapsed("its particles do not mix")
