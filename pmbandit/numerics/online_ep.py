"""Expectation propagation on data rows, which keeps a Gaussian for each block and no sites.

A new row gets one site update. Early sites were fitted under a wide cavity and go stale, so a block
is *refitted* once its data have changed by a quarter: its sites are made anew, and updated one after
another until the Gaussian stands still. That costs a constant per row, on average.
"""

import math

import numpy as np

from pmbandit.numerics.ep import tilted_moments
from pmbandit.numerics.gaussian import (
    Packing,
    absorb,
    block_mean,
    bounds,
    log_determinant,
    marginal,
    reset,
    scatter,
)
from pmbandit.numerics.jit import Floats, Ints, Mask, inline, kernel
from pmbandit.numerics.linear import Rows
from pmbandit.numerics.links import LOG_ROOT_TAU, LOGIT, PROBIT, log_link_and_slope
from pmbandit.numerics.terms import LOG, row_terms
from pmbandit.numerics.vectors import exp_negative

AGES = 5
"""Per block: the weight and the rows at its last refit, those added since, and the discount since."""
_GROWTH, _MOST_FADED, _LEAST_WEIGHT = 0.25, 0.5, 0.01
# σ(x) is Σ share·Φ(x/√variance) to within 5e-6·exp(−|x|/4), by a least-squares fit.
_VARIANCES = np.array([0.897301005, 1.810882322, 3.579724948, 6.950413467, 13.36763197])
_SHARES = np.array([0.0792390042, 0.3734069865, 0.3957655035, 0.1403338078, 0.0112546981])


@inline
def _one_success(link: int, mean: float, variance: float) -> tuple[float, float]:
    """The slope and minus the curvature, in the mean, of log E[F(η)] for a Gaussian η."""
    if link == PROBIT:
        scale = 1.0 / math.sqrt(1.0 + variance)
        ratio = log_link_and_slope(PROBIT, mean * scale)[1]
        return ratio * scale, ratio * (ratio + mean * scale) * scale * scale
    # Since σ(η) = exp(η)·σ(−η), the mixture is never needed where it is relatively wrong.
    is_mirrored = mean < -0.5 * variance
    mean = -mean - variance if is_mirrored else mean
    mass = slope = bend = 0.0
    for k in range(_SHARES.size):
        scale = 1.0 / math.sqrt(_VARIANCES[k] + variance)
        log_mass, ratio = log_link_and_slope(PROBIT, mean * scale)
        part = _SHARES[k] * exp_negative(log_mass)
        mass, slope = mass + part, slope + part * ratio * scale
        bend += part * ratio * mean * scale**3
    slope /= mass
    return 1.0 - slope if is_mirrored else slope, slope * slope + bend / mass


@kernel
def matched_site(
    link: int, mean: float, variance: float, total: float, rest: float
) -> tuple[float, float]:
    """The τ and ν of the site that gives the cavity N(mean, variance) a row's tilted moments."""
    if link != LOG and total + rest == 1 and total * rest == 0:
        sign = total - rest
        if link != LOGIT or variance < 100 or sign * mean > -4 * math.sqrt(variance):
            slope, bend = _one_success(link, sign * mean, variance)
            left = 1.0 - variance * bend
            if left > 1e-6:
                tau = max(bend, 0.0) / left
                return tau, sign * slope * (1.0 + tau * variance) + tau * mean
    _, moved, spread = tilted_moments(mean, total, rest, 0.0, 1.0 / variance, link)
    tau = max(1.0 / spread - 1.0 / variance, 0.0)
    return tau, moved * (tau + 1.0 / variance) + tau * mean


@inline
def _counts(link: int, pulls: float, total: float) -> tuple[float, float]:
    return total, pulls if link == LOG else max(pulls - total, 0.0)


@kernel
def first_undefined(link: int, offset: Floats, total: Floats) -> int:
    """The first row whose predictor is not finite, or −1. No events in no exposure are no data."""
    for i in range(offset.size):
        if not (abs(offset[i]) < math.inf or (link == LOG and offset[i] < 0 and total[i] == 0)):
            return i
    return -1


@kernel
def add_rows(
    factors: Floats,
    ages: Floats,
    packing: Packing,
    link: int,
    rows: Rows,
    arms: Ints,
    pulls: Floats,
    total: Floats,
    kept: float,
) -> tuple[Floats, Floats, Mask, bool, int]:
    """The factors and ages after new rows, which blocks need a refit, and whether any does.

    Last comes ``first_undefined``. The blocks to refit are left without the new rows. ``kept`` is the discount since the last call.
    """
    factors, ages, work = factors.copy(), ages.copy(), np.empty(packing[1].shape[1])
    is_due, undefined = np.zeros(len(ages), np.bool_), first_undefined(link, rows[3], total)
    if undefined >= 0:
        return factors, ages, is_due, False, undefined
    for i in range(arms.size):
        ages[packing[2][arms[i]], 2] += pulls[i] / kept
        ages[packing[2][arms[i]], 3] += min(pulls[i], 1.0) / kept
    for block in range(len(ages)):
        age = ages[block]
        for k in range(AGES):
            age[k] *= kept
        is_stale = age[4] < _MOST_FADED and age[0] > _LEAST_WEIGHT
        is_due[block] = is_stale or age[2] > _GROWTH * age[0] or age[3] > _GROWTH * age[1]
        if is_due[block]:
            age[0], age[1], age[2], age[3], age[4] = age[0] + age[2], age[1] + age[3], 0, 0, 1
    for i in range(arms.size):
        if not is_due[packing[2][arms[i]]] and pulls[i] > 0 and rows[3][i] > -math.inf:
            begin, end, size = bounds(packing, packing[2][arms[i]])
            factor = factors[begin:end]
            x, offset = work[:size], rows[3][i]
            scatter(rows, i, packing, x)
            mean, variance = marginal(factor, x)
            if variance > 1e-200:
                events, rest = _counts(link, pulls[i], total[i])
                tau, nu = matched_site(link, offset + mean, variance, events, rest)
                scatter(rows, i, packing, x)
                absorb(factor, x, tau, nu - tau * offset)
    return factors, ages, is_due, bool(is_due.any()), -1


@inline
def _cavity(
    mean: float, variance: float, tau: float, nu: float, prior: float
) -> tuple[float, float]:
    """A row's mean and variance without its site. Only rounding could make it wider than the prior."""
    spread = 1.0 / max(1.0 / variance - tau, 1.0 / prior)
    return mean - spread * (nu - tau * mean), spread


@kernel
def _moved(factor: Floats, mean: Floats, earlier: Floats, earlier_mean: Floats) -> float:
    """How far a block is from an earlier one: its mean in sds, or the log of a conditional sd."""
    squares, widest, at, size = 0.0, 0.0, 0, mean.size
    for j in range(size):
        step = mean[j] - earlier_mean[j]
        for k in range(j + 1, size):
            step += factor[at + 1 + k - j] * (mean[k] - earlier_mean[k])
        squares += factor[at] * step * step
        widest = max(widest, 0.5 * abs(math.log(factor[at] / earlier[at])))
        at += size - j + 1
    return max(math.sqrt(squares / size), widest)


@kernel
def refit(
    factors: Floats,
    packing: Packing,
    block: int,
    link: int,
    rows: Rows,
    data: tuple[Floats, Floats, int],
    limits: tuple[float, int],
    wants_evidence: bool,
) -> tuple[int, float, float]:
    """Fit a block to all its rows, in place. Returns the passes, the last move and the log evidence.

    ``data`` are the pulls, the totals, and how many leading rows the block has seen. Their first
    sites take the block as it was for a cavity. ``limits`` are the tolerance and the most passes.
    """
    (starts, _, values, offset), (pulls, total, known), (tolerance, most) = rows, data, limits
    begin, end, size = bounds(packing, block)
    factor = factors[begin:end]
    earlier, x, n = factor.copy(), np.empty(size), pulls.size
    prior, tau, nu = np.zeros(n), np.zeros(n), np.zeros(n)
    reset(factors, packing, block)
    for i in range(n):
        if pulls[i] > 0 and offset[i] > -math.inf:
            for k in range(starts[i], starts[i + 1]):
                prior[i] += values[k] * values[k]
        if i < known and prior[i] > 1e-200:
            scatter(rows, i, packing, x)
            mean, variance = marginal(earlier, x)
            events, rest = _counts(link, pulls[i], total[i])
            tau[i], nu[i] = matched_site(link, offset[i] + mean, variance, events, rest)
            scatter(rows, i, packing, x)
            absorb(factor, x, tau[i], nu[i] - tau[i] * offset[i])
    passes, moved = 0, math.inf
    while passes < most and not moved < tolerance:
        passes += 1
        earlier = factor.copy()
        earlier_mean = block_mean(earlier, size)
        for i in range(n - 1, -1, -1):  # The rows without a site come first.
            if prior[i] > 1e-200:
                scatter(rows, i, packing, x)
                mean, variance = marginal(factor, x)
                mean += offset[i]
                centre, spread = _cavity(mean, variance, tau[i], nu[i], prior[i])
                events, rest = _counts(link, pulls[i], total[i])
                new_tau, new_nu = matched_site(link, centre, spread, events, rest)
                weight, pull = new_tau - tau[i], new_nu - nu[i]
                effect = abs(weight) * variance + abs(pull - weight * mean) * math.sqrt(variance)
                if effect * n > 0.25 * tolerance:
                    scatter(rows, i, packing, x)
                    absorb(factor, x, weight, pull - weight * offset[i])
                    tau[i], nu[i] = new_tau, new_nu
        moved = _moved(factor, block_mean(factor, size), earlier, earlier_mean)
    if not wants_evidence:
        return passes, moved, math.nan
    evidence = -0.5 * (log_determinant(factor, size) + (block_mean(factor, size) ** 2).sum())
    for i in range(n):
        events, rest = _counts(link, pulls[i], total[i])
        if prior[i] > 1e-200:
            scatter(rows, i, packing, x)
            mean, variance = marginal(factor, x)
            mean += offset[i]
            precision = 1.0 / _cavity(mean, variance, tau[i], nu[i], prior[i])[1]
            tilted = tilted_moments(mean, events, rest, nu[i] - tau[i] * mean, precision, link)
            evidence += tilted[0] - LOG_ROOT_TAU - 0.5 * math.log(variance)
        elif offset[i] > -math.inf:
            evidence += row_terms(link, offset[i], events, rest)[0]
    return passes, moved, evidence
