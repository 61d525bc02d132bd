"""Moves for a linear predictor whose coefficients have learned scales.

Such a posterior is a funnel when data are few and a thin curved sheet when they are many. A
change of variables removes both. Replace each arm's log likelihood by a *site*
hη − wη²/2; given the scales, the coefficients are then Gaussian, and ε are their standardised
residuals. The true posterior is close to a product of N(0, I) on ε and a density on the scales.
Acceptance uses the true likelihood, so the sites decide only how often moves succeed.

An arm may have a coefficient of its own, with a ``load``; those are eliminated arm by arm. The
other, *shared* coefficients need a Cholesky factor per particle, taken for 64 particles at once.
Written out, that is two to four times as fast as LAPACK, which takes one matrix at a time.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from pmbandit.numerics import random
from pmbandit.numerics.jit import Floats, Ints, inline, kernel
from pmbandit.numerics.linear import Rows, add_binomial, predict_arm
from pmbandit.numerics.links import binomial_terms
from pmbandit.numerics.random import Stream


class Sites(NamedTuple):
    """The data of each played arm, and its site with w = ``precision`` and h = ``shift``."""

    successes: Floats
    failures: Floats
    precision: Floats
    shift: Floats
    load: Floats
    share: float
    """How much of the sites is added to the log likelihood."""


class Job(NamedTuple):
    """Whether ``transport`` is given coefficients or ε, and whether it converts them in place."""

    takes_coefficients: bool
    converts: bool


EVALUATE, STANDARDISE, RESTORE = Job(False, False), Job(True, True), Job(False, True)
_LANES = 64
_FIRST: Any = np.int64(0)  # For a plain 0, Numba would compile a second version of the callee.
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


@kernel
def fit_sites(link: int, eta: Floats, successes: Floats, failures: Floats) -> tuple[Floats, Floats]:
    """The w and h that match each arm's mean curvature and slope over draws of its η."""
    arms, draws = eta.shape
    w, h = np.empty(arms), np.empty(arms)
    for a in range(arms):
        mean = squares = w[a] = h[a] = 0.0
        for i in range(draws):
            mean += eta[a, i]
        mean /= draws
        for i in range(draws):
            squares += (eta[a, i] - mean) * (eta[a, i] - mean)
        sd = math.sqrt(squares / draws)
        for k in range(_NODES.size):
            terms = binomial_terms(link, mean + sd * _NODES[k], successes[a], failures[a])
            weight = _NODE_WEIGHTS[k] / math.sqrt(2 * math.pi)
            w[a] += weight * (0.0 if terms[2] < 0 else terms[2])
            h[a] += weight * terms[1]
        h[a] += w[a] * mean
    return w, h


@kernel
def _factor(
    rows: Rows, sites: Sites, sds: Floats, own_sd: Floats, root: Floats, pull: Floats
) -> None:
    """The Cholesky factor L of the shared coefficients' precision, and L⁻¹ times its shift."""
    starts, columns, values, offset = rows
    w, h, load = sites.precision, sites.shift, sites.load
    size, damping = len(pull), np.empty(_LANES)
    for j in range(size):
        for k in range(j):
            for i in range(_LANES):
                root[j, k, i] = 0.0
        for i in range(_LANES):
            root[j, j, i], pull[j, i] = 1.0 / (sds[j, i] * sds[j, i]), 0.0
    for a in range(w.size):
        tight, shift = w[a] * load[a] * load[a], h[a] - w[a] * offset[a]
        for i in range(_LANES):
            damping[i] = 1.0 / (1.0 + tight * own_sd[i] * own_sd[i])
        for k in range(starts[a], starts[a + 1]):
            j, value = columns[k], values[k] * shift
            for i in range(_LANES):
                pull[j, i] += value * damping[i]
            for m in range(starts[a], k + 1):
                other, value = columns[m], w[a] * values[k] * values[m]
                for i in range(_LANES):
                    root[j, other, i] += value * damping[i]
    for j in range(size):
        for k in range(j + 1):
            for i in range(_LANES):
                damping[i] = root[j, k, i]
            for m in range(k):
                for i in range(_LANES):
                    damping[i] -= root[j, m, i] * root[k, m, i]
            if k < j:
                for i in range(_LANES):
                    root[j, k, i] = damping[i] / root[k, k, i]
                    pull[j, i] -= root[j, k, i] * pull[k, i]
        for i in range(_LANES):
            root[j, j, i] = math.sqrt(damping[i])
            pull[j, i] /= root[j, j, i]


@inline
def _site(w: float, h: float, eta: float) -> float:
    return eta * (h - 0.5 * w * eta)


@inline
def _load(source: Floats, first: int, out: Floats) -> None:
    """Copy a block of lanes; those past the end repeat the last particle."""
    for i in range(_LANES):
        out[i] = source[min(first + i, source.size - 1)]


@inline
def _store(lanes: Floats, first: int, out: Floats) -> None:
    for i in range(min(_LANES, out.size - first)):
        out[first + i] = lanes[i]


@inline
def _log_product(product: Floats, log_density: Floats) -> None:
    """Determinants are multiplied up and logged now and then, before they can overflow."""
    for i in range(_LANES):
        log_density[i] -= math.log(product[i])
        product[i] = 1.0


@kernel
def transport(
    rows: Rows,
    link: int,
    sites: Sites,
    group: Ints,
    own_group: int,
    scales: Floats,
    shared: Floats,
    own: Floats,
    job: Job,
    start: int,
    out: Floats,
) -> None:
    """Fill ``out[start:]`` with the log density of ε and of the data, given the scales.

    ``job`` says what ``shared`` and ``own`` hold. The last row of ``scales`` is ones, for group −1.
    """
    w, h, load = sites.precision, sites.shift, sites.load
    size, inward = len(shared), job.takes_coefficients
    root = np.empty((size, size, _LANES))
    sds, pull, theta = np.empty((size, _LANES)), np.empty((size, _LANES)), np.empty((size, _LANES))
    own_sd, lanes, eta = np.empty(_LANES), np.empty(_LANES), np.empty(_LANES)
    product, level = np.empty(_LANES), np.empty(_LANES)
    for first in range(start, out.size, _LANES):
        for i in range(_LANES):
            level[i], product[i] = 0.0, 1.0
        _load(scales[own_group], first, own_sd)
        for j in range(size):
            _load(scales[group[j]], first, sds[j])
            _load(shared[j], first, theta[j])
        if first == start or len(scales) > 1:  # without learned scales one factor serves all
            _factor(rows, sites, sds, own_sd, root, pull)
        for j in range(size - 1, -1, -1):  # θ = L⁻ᵀ(pull + ε), or its inverse
            for i in range(_LANES):
                lanes[i] = 0.0
            for k in range(j + 1, size):
                for i in range(_LANES):
                    lanes[i] += root[k, j, i] * theta[k, i]
            if inward:
                for i in range(_LANES):
                    lanes[i] += root[j, j, i] * theta[j, i] - pull[j, i]
            else:
                for i in range(_LANES):
                    lanes[i] = theta[j, i] = (theta[j, i] + pull[j, i] - lanes[i]) / root[j, j, i]
            if job.converts:
                _store(lanes, first, shared[j])
            for i in range(_LANES):
                level[i] -= 0.5 * (theta[j, i] / sds[j, i]) * (theta[j, i] / sds[j, i])
                product[i] *= sds[j, i] * root[j, j, i]
            if j % 24 == 0:
                _log_product(product, level)
        for a in range(w.size):
            predict_arm(rows, a, theta, _FIRST, eta)
            if load[a] != 0:
                _load(own[a], first, lanes)
                weight, shift, loading = w[a], h[a], load[a]
                for i in range(_LANES):
                    reach = loading * own_sd[i]
                    narrowing = math.sqrt(1.0 + weight * reach * reach)
                    centre = reach * (shift - weight * eta[i]) / narrowing
                    z = lanes[i] / own_sd[i] if inward else (centre + lanes[i]) / narrowing
                    lanes[i] = z * narrowing - centre if inward else z * own_sd[i]
                    eta[i] += reach * z
                    level[i] -= 0.5 * z * z
                    product[i] *= narrowing
                if job.converts:
                    _store(lanes, first, own[a])
            add_binomial(link, eta, sites.successes[a], sites.failures[a], level)
            for i in range(_LANES if sites.share else 0):
                level[i] += sites.share * _site(w[a], h[a], eta[i])
            if a % 24 == 23 or a == w.size - 1:
                _log_product(product, level)
        _store(level, first, out)


@kernel
def move_own(
    rows: Rows, link: int, sites: Sites, own_sd: Floats, shared: Floats, own: Floats, stream: Stream
) -> None:
    """Two Metropolis steps for each arm's own coefficient, from a Laplace law around its site."""
    w, h, load = sites.precision, sites.shift, sites.load
    eta = np.empty(own_sd.size)
    for a in range(load.size):
        if load[a] == 0:
            continue
        predict_arm(rows, a, shared, _FIRST, eta)
        s, f, share = sites.successes[a], sites.failures[a], sites.share
        for i in range(eta.size):
            reach = load[a] * own_sd[i]
            variance = 1.0 / (1.0 + w[a] * reach * reach)
            centre, width = reach * (h[a] - w[a] * eta[i]) * variance, 0.85 * math.sqrt(variance)
            z = own[a, i] / own_sd[i]
            level = binomial_terms(link, eta[i] + reach * z, s, f)[0] - 0.5 * z * z
            level += abs(z - centre) / width + share * _site(w[a], h[a], eta[i] + reach * z)
            for _ in range(2):
                distance = random.exponential(stream)
                new = centre + math.copysign(width * distance, random.uniform(stream) - 0.5)
                proposed = binomial_terms(link, eta[i] + reach * new, s, f)[0] - 0.5 * new * new
                proposed += share * _site(w[a], h[a], eta[i] + reach * new)
                taken = proposed + distance - level > -random.exponential(stream)
                z, level = new if taken else z, proposed + distance if taken else level
            own[a, i] = z * own_sd[i]
