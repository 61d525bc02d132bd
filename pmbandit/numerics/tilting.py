"""Kernels of minimax tilting (Botev, 2017), with a low-rank recursion and early rejection.

A proposal draws x_k = η_k + y, with y from N(0, 1) between low_k − c_k and high_k − c_k, where
c_k = η_k + rows_k·state. It then adds gains_k·x_k to the state. Without gains the state is x
itself. With f_k(c) the log mass of that interval, which is concave, the proposal's *gap* is the
sum of the distances from f_k up to a tangent of it. It is accepted with probability exp(−gap).
"""

import math

import numpy as np

from pmbandit.numerics.jit import Floats, Ints, reduction
from pmbandit.numerics.links import PROBIT, log_link_and_slope, log_ndtr, log_ndtr_between
from pmbandit.numerics.random import Stream, exponential, normal_above, normal_between

LOW, HIGH, TILT, INTERCEPT, SLOPE = range(5)
"""The columns of a table with one row per constraint; the last two describe the tangent."""


@reduction
def filter_observations(
    signed: Floats,
    left: Floats,
    moments: Floats,
    root: Floats,
    chosen: Ints,
    scales: Floats,
    shifts: Floats,
    gains: Floats,
) -> None:
    """Take the next ``len(chosen)`` observations into a Kalman filter, the least likely first.

    Each row of ``signed`` stands for ``left`` observations of a latent value above 0. The filter
    is ``moments`` (per row: its offset, and its value's change in mean and its variance) and
    ``root``, a square root of the coefficients' covariance; Potter's update of that stays
    positive under any prior. Per step, the outputs are the row, its standard deviation, its
    standardised change in mean, and the gain.
    """
    kinds, rank = signed.shape
    loading = np.empty(rank)
    for k in range(chosen.size):
        pick, least = -1, math.inf
        for r in range(kinds):
            if left[r] > 0:
                margin = (moments[0, r] + moments[1, r]) / math.sqrt(max(moments[2, r], 1.0))
                if pick < 0 or margin < least:
                    pick, least = r, margin
        left[pick] -= 1.0
        loading[:] = 0.0
        for i in range(rank):
            entry = signed[pick, i]
            for j in range(rank):
                loading[j] += entry * root[i, j]
        variance = 1.0
        for j in range(rank):
            variance += loading[j] * loading[j]
        scale = math.sqrt(variance)
        for i in range(rank):
            gain = 0.0
            for j in range(rank):
                gain += root[i, j] * loading[j]
            gains[k, i] = gain = gain / scale
            for j in range(rank):
                root[i, j] -= gain / (scale + 1.0) * loading[j]
        chosen[k], scales[k], shifts[k] = pick, scale, moments[1, pick] / scale
        expected = log_link_and_slope(PROBIT, moments[0, pick] / scale + shifts[k])[1]
        for r in range(kinds):
            if left[r] > 0:
                covariance = 0.0
                for j in range(rank):
                    covariance += signed[r, j] * gains[k, j]
                moments[1, r] += covariance * expected
                moments[2, r] -= covariance * covariance


@reduction
def propose(
    stream: Stream,
    rows: Floats,
    gains: Floats,
    table: Floats,
    out: Floats,
    gaps: Floats,
    most_steps: int,
) -> tuple[int, int, int]:
    """Fill ``out`` with accepted states, or else ``gaps`` with the gaps of whole proposals.

    Returns the draws accepted, the proposals made and the coordinates that early rejection
    visits. No proposal for ``out`` starts after ``most_steps`` coordinates.
    """
    size, rank = rows.shape
    dense, weighing = len(gains) == 0, gaps.size > 0
    state = np.empty(rank)
    accepted = tried = steps = 0
    while tried < gaps.size or (accepted < len(out) and steps < most_steps):
        allowance, gap = exponential(stream), 0.0
        for j in range(rank):
            state[j] = 0.0
        for k in range(size):
            steps += gap <= allowance
            c = 0.0
            for j in range(k if dense else rank):
                c += rows[k, j] * state[j]
            c += table[k, TILT]
            low, high = table[k, LOW] - c, table[k, HIGH] - c
            log_mass = log_ndtr(-low) if high == math.inf else log_ndtr_between(low, high)
            gap += table[k, INTERCEPT] + table[k, SLOPE] * c - log_mass
            if not (gap <= allowance or weighing):
                break
            y = normal_above(stream, low) if high == math.inf else normal_between(stream, low, high)
            x = table[k, TILT] + y
            if dense:
                state[k] = x
            else:
                for j in range(rank):
                    state[j] += gains[k, j] * x
        if weighing:
            gaps[tried] = gap
        elif gap <= allowance:
            for j in range(rank):
                out[accepted, j] = state[j]
            accepted += 1
        tried += 1
    return accepted, tried, steps
