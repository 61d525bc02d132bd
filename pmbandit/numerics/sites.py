"""Fits the Gaussian of one block to its rows by expectation propagation, one site after another."""

import math

import numpy as np

from pmbandit.numerics.ep import tilted_moments
from pmbandit.numerics.gaussian import (
    Packing,
    absorb,
    block_mean,
    bounds,
    distance,
    log_determinant,
    marginal,
    reset,
    scatter,
)
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.linear import Rows
from pmbandit.numerics.links import LOG_ROOT_TAU, LOGIT, PROBIT, log_link_and_slope
from pmbandit.numerics.terms import LOG, row_terms
from pmbandit.numerics.vectors import dot, exp_negative

_SLIGHT, _SHORT_STEP = 0.1, 0.3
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
def add_site(
    factor: Floats,
    cavity: Floats,
    x: Floats,
    rows: Rows,
    row: int,
    packing: Packing,
    link: int,
    pulls: float,
    total: float,
) -> tuple[float, float, float]:
    """Multiply a factor by a row's site under ``cavity``. Returns τ, ν and the row's leverage."""
    scatter(rows, row, packing, x)
    mean, variance = marginal(cavity, x)
    if not variance > 1e-200:  # No coefficient enters this row.
        return 0.0, 0.0, 0.0
    events, rest = _counts(link, pulls, total)
    tau, nu = matched_site(link, rows[3][row] + mean, variance, events, rest)
    scatter(rows, row, packing, x)
    absorb(factor, x, tau, nu - tau * rows[3][row])
    return tau, nu, tau * variance


@inline
def _cavity(
    mean: float, variance: float, tau: float, nu: float, prior: float
) -> tuple[float, float]:
    """A row's mean and variance without its site. It is never wider than the prior."""
    spread = 1.0 / max(1.0 / variance - tau, 1.0 / prior)
    return mean - spread * (nu - tau * mean), spread


@kernel
def move(factor: Floats, earlier_mean: Floats, earlier_size: float) -> float:
    """How far a block's mean has moved in sds, or else the log of its sds, per coefficient."""
    size = earlier_mean.size
    grown = 0.5 * abs(log_determinant(factor, size) - earlier_size) / size
    return max(math.sqrt(distance(factor, earlier_mean) / size), grown)


@kernel
def match_all(
    link: int, means: Floats, variances: Floats, pulls: Floats, total: Floats, sites: Floats
) -> float:
    """Replace each row's τ and ν, given its moments with them. Returns the largest leverage."""
    leverage = 0.0
    for i in range(means.size):
        if variances[i] > 1e-200:
            centre, spread = _cavity(means[i], variances[i], sites[0, i], sites[1, i], 1e200)
            events, rest = _counts(link, pulls[i], total[i])
            sites[0, i], sites[1, i] = matched_site(link, centre, spread, events, rest)
            leverage = max(leverage, sites[0, i] * variances[i])
    return leverage


@kernel
def fit_block(
    factors: Floats,
    packing: Packing,
    block: int,
    link: int,
    rows: Rows,
    data: tuple[Floats, Floats, int],
    limits: tuple[float, int],
    wants_evidence: bool,
) -> tuple[int, float, float]:
    """Fit a block to all its rows, in place. Returns the passes, the last move and the evidence.

    ``data`` are the pulls, the totals, and how many leading rows the block has seen. Their first
    sites take the block as it was for a cavity. ``limits`` are the tolerance and the most passes.
    """
    (starts, _, values, offset), (pulls, total, known), (tolerance, most) = rows, data, limits
    begin, end, size = bounds(packing, block)
    factor = factors[begin:end]
    earlier, x, n = factor.copy(), np.empty(size), pulls.size
    prior, tau, nu = np.zeros(n), np.zeros(n), np.zeros(n)
    earlier_mean, leverage = block_mean(earlier, size), 0.0
    reset(factors, packing, block)
    for i in range(n):
        if pulls[i] > 0 and offset[i] > -math.inf:
            for k in range(starts[i], starts[i + 1]):
                prior[i] += values[k] * values[k]
        if i < known and prior[i] > 1e-200:
            site = add_site(factor, earlier, x, rows, i, packing, link, pulls[i], total[i])
            tau[i], nu[i], leverage = site[0], site[1], max(leverage, site[2])
    # Where no row matters much the old block is each one's cavity, and these sites are a Newton
    # step. After a short one, a first pass may leave them alone.
    is_settled = known > 0 and leverage < _SLIGHT and not wants_evidence
    is_settled = is_settled and distance(factor, earlier_mean) < _SHORT_STEP**2 * size
    passes, moved = 0, math.inf
    while passes < most and not moved < tolerance:
        passes += 1
        earlier_mean, earlier_size = block_mean(factor, size), log_determinant(factor, size)
        for i in range(
            n - 1, known - 1 if is_settled else -1, -1
        ):  # Rows without a site come first.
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
        moved = move(factor, earlier_mean, earlier_size)
        moved, is_settled = 0.0 if is_settled and moved < 1 else moved, False
    if not wants_evidence:
        return passes, moved, math.nan
    centres = block_mean(factor, size)
    evidence = -0.5 * (log_determinant(factor, size) + dot(centres, centres))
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
