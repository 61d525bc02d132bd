"""The exact posterior of a regression with a random walk, in coordinates that have no funnel.

Given the scales, the latent vector is the mean of ``walk``'s Gaussian plus L⁻ᵀε. Then ε is nearly
N(0, I) and nearly independent of the scales, whether data are few or many. The density uses the
true likelihood, so the sites decide only how well a chain mixes.

The scales have coordinates ψ: the roots of the coefficients' scales, or else the log sd of Normal
rewards if that is learned; then the logs of the sds of the walk's steps and of the cells' noise.
A model without periods has one cell, and those two sds are fixed at next to nothing. Ratings
have the logs of the gaps between their cuts in those places.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics import walk
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.vectors import dot
from pmbandit.numerics.walk import Design, Factor, Sites
from pmbandit.numerics.walk_ratings import place_cuts
from pmbandit.numerics.walk_rewards import Rewards, fill_terms
from pmbandit.numerics.walk_spreads import Spreads, gap_of

FIXED, FLAT = -1, -2
"""The groups of a coefficient whose prior is N(0, 1), and of one whose prior is flat."""

# Rewards that never vary within a cell would drive their own sd to 0, beyond all arithmetic.
_LARGEST_LOG_SD = 16.0


class Posterior(NamedTuple):
    """Data and priors. A learned sd of the rewards is the unit of all other sds."""

    design: Design
    rewards: Rewards
    spreads: Spreads
    group: Ints
    scale_sds: Floats
    """Those of the HalfNormal priors of the groups' scales."""
    log_normals: Floats
    """The mean, sd and upper limit of the log, for the steps' sd and for the noise's; or none."""
    unit: Floats
    """Empty, or a and b in the factor sd^(−2a)·exp(−b/sd²) of the density of the unit's log."""
    categories: Floats
    """What ``place_cuts`` needs of ratings; else no columns."""


class Given(NamedTuple):
    """What ``log_density`` needs of ψ."""

    numbers: Floats
    """Each coefficient's prior precision, the steps' and the noise's, the unit, and the terms of
    the log density that ε does not change."""
    pairs: Floats
    """Those of ``fill_terms``."""


class Position(NamedTuple):
    """ε, with what follows from it."""

    standard: Floats
    latent: Floats
    eta: Floats
    terms: Floats
    """The log likelihood of each data row, its slope and its curvature, as three rows."""


@kernel
def new_position(design: Design) -> Position:
    """Room for a position, at ε = 0."""
    size, rows = design.coefficients + design.periods + design.period.size, design.offset.size
    return Position(np.zeros(size), np.zeros(size), np.zeros(rows), np.zeros((3, rows)))


@kernel
def new_given(posterior: Posterior) -> Given:
    """Room for what ``set_scales`` fills. Spreads keep their own pairs, which ψ leaves alone."""
    size = posterior.categories.shape[1]
    pairs = np.empty((size, 2)) if size else posterior.spreads.pairs
    return Given(np.empty(posterior.group.size + 4), pairs)


@kernel
def set_scales(posterior: Posterior, sites: Sites, psi: Floats, factor: Factor, out: Given) -> None:
    """Fill ``factor`` and ``out``."""
    p, level, given = posterior.group.size, 0.0, out.numbers
    log_unit = psi[0] if posterior.unit.size else 0.0
    if posterior.unit.size:
        level -= 2 * posterior.unit[0] * log_unit + posterior.unit[1] * math.exp(-2 * log_unit)
    for g in range(posterior.scale_sds.size):
        level += math.log(max(psi[g], 0.0)) - 0.5 * (psi[g] * psi[g] / posterior.scale_sds[g]) ** 2
    given[p], given[p + 1] = 1e30, 1e30
    for i in range(len(posterior.log_normals)):
        log_sd = psi[psi.size - 2 + i] - log_unit
        level -= 0.5 * ((log_sd - posterior.log_normals[i, 0]) / posterior.log_normals[i, 1]) ** 2
        level -= 0.0 if log_sd < min(posterior.log_normals[i, 2], _LARGEST_LOG_SD) else math.inf
        given[p + i] = math.exp(-2 * log_sd)
    if posterior.categories.size:
        log_gaps = psi[posterior.scale_sds.size :]
        level += place_cuts(posterior.categories, log_gaps, out.pairs)
    for j in range(p):
        g = posterior.group[j]
        given[j] = 1.0 / psi[g] ** 4 if g >= 0 else 1.0 if g == FIXED else 0.0
    step_sd, noise_sd = 1.0 / math.sqrt(given[p]), 1.0 / math.sqrt(given[p + 1])
    level += walk.factorise(posterior.design, sites, given, step_sd, noise_sd, factor)
    given[p + 2], given[p + 3] = math.exp(log_unit), level


@inline
def log_density(
    posterior: Posterior, sites: Sites, factor: Factor, scales: Given, at: Position
) -> float:
    """That of ψ and ε, up to a constant; −inf in place of NaN. It fills the rest of ``at``."""
    design, spreads, given = posterior.design, posterior.spreads, scales.numbers
    standard, latent, eta, terms = at
    p, periods, unit = design.coefficients, design.periods, given[design.coefficients + 2]
    for i in range(latent.size):
        latent[i] = factor.pull[i] + unit * standard[i]
    walk.expand(design, sites, factor, latent, eta)
    noise = latent[p + periods :]
    squares = given[p + 1] * dot(noise, noise) + spreads.precision * gap_of(spreads, latent) ** 2
    for j in range(p):
        squares += given[j] * latent[j] * latent[j]
    for t in range(periods):
        squares += given[p] * (latent[p + t] - (latent[p + t - 1] if t else 0.0)) ** 2
    level = fill_terms(posterior.rewards, scales.pairs, eta, terms)
    level = given[p + 3] + (level - 0.5 * squares) / (unit * unit)
    return level if level < math.inf else -math.inf


def sites_around(posterior: Posterior, centre: Floats, pairs: Floats) -> Sites:
    """The sites of Taylor's expansion at each row's ``centre``."""
    terms = np.empty((3, centre.size))
    fill_terms(posterior.rewards, pairs, centre, terms)
    return walk.sites_at(posterior.design, centre, terms[1], terms[2])
