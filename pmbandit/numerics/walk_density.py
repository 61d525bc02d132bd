"""The exact posterior of a regression with a random walk, in coordinates that have no funnel.

Given the scales, the latent vector is the mean of ``walk``'s Gaussian plus L⁻ᵀε. Then ε is nearly
N(0, I) and nearly independent of the scales, whether data are few or many. The density uses the
true likelihood, so the sites decide only how well a chain mixes.

The scales have coordinates ψ: the roots of the coefficients' scales, or else the log sd of Normal
rewards if that is learned; then the logs of the sds of the walk's steps and of the cells' noise.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import walk
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.terms import IDENTITY, row_terms
from pmbandit.numerics.vectors import dot
from pmbandit.numerics.walk import Design, Factor, Sites

FIXED, FLAT = -1, -2
"""The groups of a coefficient whose prior is N(0, 1), and of one whose prior is flat."""

# Rewards that never vary within a cell would drive their own sd to 0, beyond all arithmetic.
_LARGEST_LOG_SD = 16.0


class Posterior(NamedTuple):
    """Data and priors. A learned sd of the rewards is the unit of all other sds."""

    design: Design
    link: int
    total: Floats
    rest: Floats
    """The failures of each row under a binomial link, else its pulls."""
    group: Ints
    scale_sds: Floats
    """Those of the HalfNormal priors of the groups' scales."""
    log_normals: Floats
    """A row of the mean and sd of the log, for the steps' sd and for the noise's."""
    unit: Floats
    """Empty, or a and b in the factor sd^(−2a)·exp(−b/sd²) of the density of the unit's log."""


class Position(NamedTuple):
    """ε, with what follows from it."""

    standard: Floats
    latent: Floats
    eta: Floats
    slope: Floats
    curvature: Floats


@inline
def terms(link: int, eta: float, total: float, rest: float) -> tuple[float, float, float]:
    """``row_terms``, also for Normal rewards of sd 1."""
    if link == IDENTITY:
        gap = total / rest - eta
        return -0.5 * rest * gap * gap, rest * gap, rest
    return row_terms(link, eta, total, rest)


@kernel
def new_position(design: Design) -> Position:
    """Room for a position, at ε = 0."""
    size, rows = design.coefficients + design.periods + design.period.size, design.offset.size
    return Position(np.zeros(size), np.zeros(size), np.zeros(rows), np.zeros(rows), np.zeros(rows))


@kernel
def set_scales(
    posterior: Posterior, sites: Sites, psi: Floats, factor: Factor, given: Floats
) -> None:
    """Fill ``factor``, and ``given`` with what ``log_density`` needs of ψ.

    That is each coefficient's prior precision, the steps' and the noise's, the unit, and the terms
    of the log density that ε does not change.
    """
    p, level = posterior.group.size, 0.0
    log_unit = psi[0] if posterior.unit.size else 0.0
    if posterior.unit.size:
        level -= 2 * posterior.unit[0] * log_unit + posterior.unit[1] * math.exp(-2 * log_unit)
    for g in range(posterior.scale_sds.size):
        level += math.log(max(psi[g], 0.0)) - 0.5 * (psi[g] * psi[g] / posterior.scale_sds[g]) ** 2
    for i in range(2):
        log_sd = psi[psi.size - 2 + i] - log_unit
        level -= 0.5 * ((log_sd - posterior.log_normals[i, 0]) / posterior.log_normals[i, 1]) ** 2
        level -= 0.0 if log_sd < _LARGEST_LOG_SD else math.inf
        given[p + i] = math.exp(-2 * log_sd)
    for j in range(p):
        g = posterior.group[j]
        given[j] = 1.0 / psi[g] ** 4 if g >= 0 else 1.0 if g == FIXED else 0.0
    step_sd, noise_sd = 1.0 / math.sqrt(given[p]), 1.0 / math.sqrt(given[p + 1])
    level += walk.factorise(posterior.design, sites, given, step_sd, noise_sd, factor)
    given[p + 2], given[p + 3] = math.exp(log_unit), level


@kernel
def log_density(
    posterior: Posterior, sites: Sites, factor: Factor, given: Floats, at: Position
) -> float:
    """That of ψ and ε, up to a constant; −inf in place of NaN. It fills the rest of ``at``."""
    design, link, total, rest = posterior.design, posterior.link, posterior.total, posterior.rest
    standard, latent, eta, slope, curvature = at
    p, periods, unit = design.coefficients, design.periods, given[design.coefficients + 2]
    for i in range(latent.size):
        latent[i] = factor.pull[i] + unit * standard[i]
    walk.expand(design, sites, factor, latent, eta)
    noise = latent[p + periods :]
    squares, level = given[p + 1] * dot(noise, noise), 0.0
    for j in range(p):
        squares += given[j] * latent[j] * latent[j]
    for t in range(periods):
        squares += given[p] * (latent[p + t] - (latent[p + t - 1] if t else 0.0)) ** 2
    for r in range(eta.size):
        value, slope[r], curvature[r] = terms(link, eta[r], total[r], rest[r])
        level += value
    level = given[p + 3] + (level - 0.5 * squares) / (unit * unit)
    return level if level < math.inf else -math.inf


@kernel
def sites_around(posterior: Posterior, centre: Floats) -> Sites:
    """The sites of Taylor's expansion at each row's ``centre``."""
    slope, curvature = np.empty(centre.size), np.empty(centre.size)
    for r in range(centre.size):
        found = terms(posterior.link, centre[r], posterior.total[r], posterior.rest[r])
        slope[r], curvature[r] = found[1], found[2]
    return walk.sites_at(posterior.design, centre, slope, curvature)
