"""s·log F(η) + f·log F(−η) and its slope, at many values of η that lie near each other.

Looking each value up in the table of ``links`` keeps a loop from using vector instructions. Here
one polynomial serves all values within ``_REACH`` of their centre, and both kinds of outcome at
once. It errs by less than 1e-9 a pull, and its slope by less than 1e-8. Only the other values are
looked up.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from scipy import special

from pmbandit.numerics.elementary import log_positive
from pmbandit.numerics.jit import Floats, inline, kernel
from pmbandit.numerics.links import LOG_ROOT_TAU, LOGIT, binomial_terms
from pmbandit.numerics.vectors import exp_negative

VALUE, SLOPE = 0, 1
BLOCK = 1024
"""The most values in one call: sixteen for each bit of a word."""
_REACH, _TERMS = 3.0, 24
_WIDEST = 1.0  # the sd beyond which looking up costs more than the logit's closed form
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
def _six_terms(c: Floats, k: int | np.int64, u: float) -> float:
    return float(
        c[k] + u * (c[k + 1] + u * (c[k + 2] + u * (c[k + 3] + u * (c[k + 4] + u * c[k + 5]))))
    )


@inline
def _add_logistic(
    order: int | np.int64, eta: Floats, successes: float, failures: float, out: Floats
) -> None:
    """The closed form, which costs twice the polynomial but holds everywhere."""
    pulls = successes + failures
    for i in range(eta.size):
        small, count = exp_negative(-abs(eta[i])), -failures if eta[i] > 0 else successes
        if order:
            out[i] += count + (pulls if eta[i] > 0 else -pulls) * small / (1.0 + small)
        else:
            out[i] += (count * eta[i] if count else 0.0) - pulls * log_positive(1.0 + small)


@kernel
def add_terms(
    link: int, order: int | np.int64, eta: Floats, successes: float, failures: float, out: Floats
) -> None:
    """Add the ``VALUE`` or the ``SLOPE`` to ``out``, for at most ``BLOCK`` values of η."""
    n, mean, square = eta.size, 0.0, 0.0
    for k in range(16):
        x = eta[np.uint64(k * n >> 4)]
        mean, square = mean + x / 16, square + x * x / 16
    limit = 1.0 if abs(successes) + abs(failures) <= _MOST_PULLS else 0.0
    if link == LOGIT and limit and square - mean * mean > _WIDEST**2:
        _add_logistic(order, eta, successes, failures, out)
        return
    middle = mean * _PER_UNIT
    step = int(np.floor(middle + 0.5)) if abs(middle) < _CENTRES else 0
    zero = (2 * link + order) * (2 * _CENTRES + 1) + _CENTRES
    ours, opposite = np.uint64(zero + step), np.uint64(zero - step)
    c, centre, far = np.empty(_TERMS), step / _PER_UNIT, np.int64(0)
    for k in range(_TERMS):  # the polynomial of log F(−η) is that of the opposite centre, at −u
        other = -failures if (k + order) & 1 else failures
        c[k] = successes * _TABLE[ours, k] + other * _TABLE[opposite, k]
    for i in range(n):
        u = (eta[i] - centre) * (1 / _REACH)
        power = (u * u * u) * (u * u * u)
        value = _six_terms(c, np.int64(18), u)  # Numba would compile each literal apart
        value = _six_terms(c, np.int64(12), u) + power * value
        value = _six_terms(c, np.int64(6), u) + power * value
        value = _six_terms(c, np.int64(0), u) + power * value
        out[i] += value if power < limit else 0.0
        far |= np.int64(not power < limit) << (i >> 4)
    while far:
        first = 16 * trailing_zeros(far)
        far &= far - 1
        for i in range(np.uint64(first), np.uint64(min(first + 16, n))):
            u = (eta[i] - centre) * (1 / _REACH)
            if not (u * u * u) * (u * u * u) < limit:
                terms = binomial_terms(link, eta[i], successes, failures)
                out[i] += terms[1] if order else terms[0]
