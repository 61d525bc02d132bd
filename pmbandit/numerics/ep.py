"""Expectation propagation for a binary regression, with one Gaussian site per row.

A site stands in for a row's likelihood as exp(ν·η − τ·η²/2). All sites are updated at once, so a
pass is a few matrix products. Cavities are expanded around the row's present mean, never around
their own, which keeps counts of 10¹⁰ from cancelling.
"""

import math
from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, kernel
from pmbandit.numerics.links import LOG_ROOT_TAU, PROBIT
from pmbandit.numerics.rows import ProbitRows
from pmbandit.numerics.terms import LOG, row_terms

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_PANEL_SDS, _DEPTH = 3.0, 18.0


class Gaussian(NamedTuple):
    """The approximation, in the coordinates of its rows."""

    mean: Floats
    root: Floats
    """R with covariance RᵀR; only its diagonal where the coordinates are independent."""
    sites: Floats
    """τ and ν of each row, shape (2, rows)."""
    log_evidence: float
    passes: int
    mismatch: float
    """The largest error left in a row's mean or sd, in posterior sds."""


def shift(mean: Floats, root: Floats, noise: Floats) -> Floats:
    """Turn draws of N(0, I) into draws of a ``Gaussian``."""
    return mean + (noise @ root if root.ndim == 2 else noise * root)


@kernel
def _peak(link: int, eta: float, s: float, f: float, pull: float, precision: float) -> float:
    """The d that maximises ℓ(η + d) − pull·d − precision·d²/2, by Newton steps in a bracket."""
    d, low, high = 0.0, -math.inf, math.inf
    if link == LOG:  # An exponential is walked down one unit a step, so start near its foot.
        d = min(d, math.log((s + 0.5) / f) - eta)
    for _ in range(200):
        _, slope, curvature = row_terms(link, eta + d, s, f)
        slope -= pull + precision * d
        step = slope / (max(curvature, 0.0) + precision)
        if not step * slope > 1e-8:
            return d + step
        step = min(step, 2.0 + max(-d, 0.0)) if link == LOG else step
        low, high = (d, high) if slope > 0 else (low, d)
        d = d + step if low < d + step < high else 0.5 * (low + high)
    return d


@kernel
def tilted_moments(
    eta: float, s: float, f: float, pull: float, precision: float, link: int = PROBIT
) -> tuple[float, float, float]:
    """The log mass, mean and variance of exp(ℓ(η + d) − pull·d − precision·d²/2) over d.

    Gauss-Legendre panels walk outward from the peak, each as wide as the curvature allows. One
    rule scaled to the peak would miss the wall that 0 successes put beside a wide cavity.
    """
    peak = _peak(link, eta, s, f, pull, precision)
    centre, pull_there = eta + peak, pull + precision * peak
    top, _, top_curvature = row_terms(link, centre, s, f)
    top_curvature = max(top_curvature, 0.0) + precision
    log_top = top - peak * (pull + 0.5 * precision * peak)
    if top < -1e8:  # Gaussian to more digits than differences of ℓ would have
        return log_top + LOG_ROOT_TAU - 0.5 * math.log(top_curvature), peak, 1.0 / top_curvature
    mass = first = second = 0.0
    for side in (-1.0, 1.0):
        edge, curvature = 0.0, top_curvature
        for _ in range(200):
            # log Φ bends within about 6 of zero, however little that shows at a panel's ends.
            width = min(_PANEL_SDS / math.sqrt(curvature), max(2.0, abs(centre + edge) - 6.0))
            if link == LOG:  # The bend is where one event is expected.
                bend = abs(centre + edge + math.log(f))
                width = min(_PANEL_SDS / math.sqrt(curvature), max(2.0, bend - 6.0))
            while True:
                end = edge + side * width
                value, _, curvature = row_terms(link, centre + end, s, f)
                curvature = max(curvature, 0.0) + precision
                if not curvature * width * width > 2.0 * _PANEL_SDS**2:
                    break
                width *= 0.5
            for k in range(_NODES.size):
                d = 0.5 * (edge + end + width * _NODES[k])
                height = row_terms(link, centre + d, s, f)[0] - top
                height -= d * (pull_there + 0.5 * precision * d)
                term = 0.5 * width * _WEIGHTS[k] * math.exp(height)
                mass, first, second = mass + term, first + term * d, second + term * d * d
            edge = end
            if not value - top - end * (pull_there + 0.5 * precision * end) > -_DEPTH:
                break
    first /= mass
    return log_top + math.log(mass), peak + first, second / mass - first * first


@kernel
def _match(
    link: int,
    eta: Floats,
    variance: Floats,
    prior_variance: Floats,
    successes: Floats,
    failures: Floats,
    sites: Floats,
) -> tuple[Floats, Floats, float]:
    """The sites that match each row's moments, the errors that they mend, and Σ log Z."""
    matched, errors, log_mass = np.zeros_like(sites), np.zeros_like(sites), 0.0
    for a in range(eta.size):
        if not variance[a] > 1e-200:  # no coefficient enters this row
            log_mass += row_terms(link, eta[a], successes[a], failures[a])[0]
            continue
        # A cavity is never wider than the prior, though rounding can make it seem so.
        cavity = max(1.0 / variance[a] - sites[0, a], 1.0 / prior_variance[a])
        pull = sites[1, a] - sites[0, a] * eta[a]
        log_z, moved, spread = tilted_moments(eta[a], successes[a], failures[a], pull, cavity, link)
        matched[0, a] = max(1.0 / spread - cavity, 0.0)
        matched[1, a] = pull + moved * (matched[0, a] + cavity) + matched[0, a] * eta[a]
        errors[0, a] = 0.5 * math.log(spread / variance[a])
        errors[1, a] = moved / math.sqrt(variance[a])
        log_mass += log_z - LOG_ROOT_TAU - 0.5 * math.log(variance[a])
    return matched, errors, log_mass


def _root(design: Floats, tau: Floats) -> Floats:
    """A triangular R with RᵀR = (I + XᵀτX)⁻¹."""
    scaled, identity = design * np.sqrt(tau)[:, None], np.eye(design.shape[1])
    precision = scaled.T @ scaled + identity
    if precision.max() < 1e9:
        upper = np.linalg.cholesky(precision, upper=True)
    else:  # the product has rounded the prior away
        upper = np.linalg.qr(np.vstack([scaled, identity]), mode="r")
    # Not SciPy's triangular inverse: its BLAS has threads of its own, which stall NumPy's.
    return np.asarray(np.linalg.inv(upper).T, dtype=np.float64)


def approximate(
    rows: ProbitRows,
    sites: Floats | None = None,
    tolerance: float = 1e-4,
    most_passes: int = 500,
    link: int = PROBIT,
) -> Gaussian:
    """Update the sites, from ``sites`` or from nothing, until all moments match."""
    design, offset = rows.design, rows.offset
    sites = np.zeros((2, len(offset))) if sites is None else sites
    prior_variance = np.einsum("ij,ij->i", design, design)
    independent = np.count_nonzero(design, axis=1).max(initial=0) <= 1
    squares = design**2 if independent else design
    mean, step, earlier = np.zeros(design.shape[1]), 1.0, np.zeros_like(sites)
    passes = 0
    while True:
        passes += 1
        tau, nu = sites
        if independent:
            root = 1.0 / np.sqrt(1.0 + tau @ squares)
            variance = squares @ root**2
        else:
            root = _root(design, tau)
            spread = design @ root.T
            variance = np.einsum("ij,ij->i", spread, spread)
        for _ in range(2):  # the second solve removes the rounding of the first
            gradient = (nu - tau * (offset + design @ mean)) @ design - mean
            mean = mean + (root**2 * gradient if independent else root @ gradient @ root)
        matched, errors, log_mass = _match(
            link,
            offset + design @ mean,
            variance,
            prior_variance,
            rows.successes,
            rows.failures,
            sites,
        )
        mismatch = float(np.abs(errors).max(initial=0.0))
        if mismatch < tolerance or passes >= most_passes:
            log_volume = np.log(np.abs(root if independent else root.diagonal())).sum()
            log_evidence = float(log_mass + log_volume - 0.5 * mean @ mean)
            return Gaussian(mean, root, sites, log_evidence, passes, mismatch)
        # Rows that share coefficients all mend the same error, and together they overshoot.
        # Errors that have turned round show it.
        turned = np.vdot(errors, earlier) < -0.3 * np.vdot(earlier, earlier)
        step = 0.5 * step if turned else min(1.0, 1.25 * step)
        sites, earlier = sites + step * (matched - sites), errors
