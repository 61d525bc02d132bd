"""s·log F(η) + f·log F(−η) and its slope, at many values of η that lie near each other.

Looking each value up in the table of ``links`` keeps a loop from using vector instructions. Here
one polynomial serves all values within ``_REACH`` of their centre, and both kinds of outcome at
once. It errs by less than 1e-9 a pull, and its slope by 2e-9. Only the other values are looked up.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import special

from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.links import LOG_ROOT_TAU, binomial_terms

VALUE, SLOPE = 0, 1
BLOCK = 1024
"""The most values in one call: sixteen for each bit of a word."""
_REACH, _TERMS = 3.0, 24
_CENTRES, _PER_UNIT = 32, 4  # on each side of 0
_MOST_PULLS = 1e6  # beyond which the error could pass a thousandth of a nat


def _fit() -> Floats:
    """Coefficients by link, order and centre, for powers of (η − centre)/reach."""
    nodes = np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS)
    x = np.arange(-_CENTRES, _CENTRES + 1)[:, None] / _PER_UNIT + _REACH * nodes
    probit = special.log_ndtr(x)
    hazard = np.exp(-0.5 * x * x - LOG_ROOT_TAU - probit)
    values = np.concatenate([probit, hazard, special.log_expit(x), special.expit(-x)])
    return np.linalg.solve(np.vander(nodes, increasing=True), values.T).T.copy()


_TABLE = _fit()


@inline
def _six_terms(c: Floats, k: int, u: float) -> float:
    return float(
        c[k] + u * (c[k + 1] + u * (c[k + 2] + u * (c[k + 3] + u * (c[k + 4] + u * c[k + 5]))))
    )


@kernel
def add_terms(
    link: int, order: int, eta: Floats, successes: float, failures: float, out: Floats
) -> None:
    """Add the ``VALUE`` or the ``SLOPE`` to ``out``, for at most ``BLOCK`` values of η."""
    n, middle = eta.size, 0.0
    for k in range(16):
        middle += eta[np.uint64(k * n >> 4)] * (_PER_UNIT / 16)
    reach = 1.0 if abs(successes) + abs(failures) <= _MOST_PULLS else 0.0
    step = int(np.floor(middle + 0.5)) if abs(middle) < _CENTRES else 0
    zero = (2 * link + order) * (2 * _CENTRES + 1) + _CENTRES
    ours, opposite = np.uint64(zero + step), np.uint64(zero - step)
    c, centre, far = np.empty(_TERMS), step / _PER_UNIT, 0
    for k in range(_TERMS):  # the polynomial of log F(−η) is that of the opposite centre, at −u
        other = -failures if (k + order) & 1 else failures
        c[k] = successes * _TABLE[ours, k] + other * _TABLE[opposite, k]
    for i in range(n):
        u = (eta[i] - centre) * (1 / _REACH)
        power = (u * u * u) * (u * u * u)
        value = _six_terms(c, 6, u) + power * (_six_terms(c, 12, u) + power * _six_terms(c, 18, u))
        value = _six_terms(c, 0, u) + power * value
        out[i] += value if power < reach else 0.0
        far |= np.int64(not power < reach) << (i >> 4)
    while far:
        first = 16 * trailing_zeros(far)
        far &= far - 1
        for i in range(np.uint64(first), np.uint64(min(first + 16, n))):
            u = (eta[i] - centre) * (1 / _REACH)
            if not (u * u * u) * (u * u * u) < reach:
                terms = binomial_terms(link, eta[i], successes, failures)
                out[i] += terms[1] if order else terms[0]
