"""What a density on arrays needs, and NumPy does slowly or not at all."""

import math

import numpy as np
from scipy import special

from pmbandit.numerics.binomial import BLOCK, SLOPE, add_terms
from pmbandit.numerics.jit import Floats, Ints, kernel


@kernel
def add_rows(out: Floats, positions: Ints, rows: Floats) -> None:
    """Add each of the rows to the row of ``out`` at its position."""
    for i in range(positions.size):
        into, row = out[positions[i]], rows[i]
        for j in range(row.size):
            into[j] += row[j]


@kernel
def binomial_slopes(link: int, eta: Floats, successes: Floats, failures: Floats) -> Floats:
    """The slope of each arm's log likelihood, at η of shape (arms, points)."""
    out = np.zeros(eta.shape)
    for arm in range(eta.shape[0]):
        for first in range(0, eta.shape[1], BLOCK):
            some, into = eta[arm][first : first + BLOCK], out[arm][first:]
            add_terms(link, SLOPE, some, successes[arm], failures[arm], into)
    return out


def _suits_series(x: Floats) -> bool:
    return bool(x.size > 1000 and x.dtype == np.float64 and x.min() > 0 and x.max() < 1e30)


def log_gamma(x: Floats) -> Floats:
    """log Γ(x) to 1e-13, by Stirling's series at x + 8. Unlike SciPy's, it vectorises."""
    if not _suits_series(x):
        return np.asarray(special.gammaln(x))
    z, u = x + 8, x * (x + 7)  # x(x + 1)…(x + 7) is u(u + 6)(u + 10)(u + 12)
    w = 1 / (z * z)
    series = 1 / 1260 + w * (-1 / 1680 + w * (1 / 1188 - w * (691 / 360360)))
    series = (1 / 12 + w * (-1 / 360 + w * series)) / z + 0.5 * math.log(2 * math.pi)
    return np.asarray(
        (z - 0.5) * np.log(z) - z + series - np.log(u * (720 + u * (252 + u * (28 + u))))
    )


def digamma(x: Floats) -> Floats:
    """The derivative of ``log_gamma``."""
    if not _suits_series(x):
        return np.asarray(special.psi(x))
    z, u = x + 8, x * (x + 7)
    w = 1 / (z * z)
    series = 1 / 252 + w * (-1 / 240 + w * (1 / 132 - w * (691 / 32760)))
    series = w * (1 / 12 + w * (-1 / 120 + w * series))
    shift = (720 + u * (504 + u * (84 + 4 * u))) / (u * (720 + u * (252 + u * (28 + u))))
    return np.asarray(np.log(z) - 0.5 / z - series - (2 * x + 7) * shift)
