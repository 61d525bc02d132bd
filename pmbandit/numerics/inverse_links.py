"""Mean rewards for whole samples of linear predictors, several times faster than SciPy's."""

from pmbandit.numerics.jit import Floats, kernel
from pmbandit.numerics.links import log_link
from pmbandit.numerics.vectors import exp_negative


@kernel
def overwrite_with_rates(link: int, eta: Floats) -> None:
    """Replace a matrix of η by Φ(η) or σ(η), to a relative error of 1e-12."""
    for a in range(len(eta)):
        row = eta[a]
        for i in range(row.size):
            row[i] = log_link(link, row[i])
        for i in range(row.size):  # apart, so that this loop runs in vector registers
            row[i] = exp_negative(row[i]) if row[i] <= 0 else row[i]
