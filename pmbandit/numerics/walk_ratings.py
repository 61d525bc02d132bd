"""The ordered logit likelihood, in which P(category ≤ k) = σ(cut after k − η).

The chance of a category is σ(upper cut − η)·σ(η − lower cut)·(1 − exp(−gap between the two)). Only
the first two factors belong to a row. A category's *pair* is exp(lower cut) and exp(−upper cut).
"""

import math

from pmbandit.numerics.jit import Floats, inline

_FARTHEST = 300.0  # Beyond it, products of exponentials would overflow.


@inline
def rating_terms(tallies: Floats, r: int, pairs: Floats, eta: float) -> tuple[float, float, float]:
    """ℓ, ℓ′ and −ℓ″ of the row r, without the gaps' factors."""
    odds, value, slope, curvature = math.exp(min(max(eta, -_FARTHEST), _FARTHEST)), 0.0, 0.0, 0.0
    for k in range(len(pairs)):
        if tallies[r, k] > 0:
            above, below = odds / (odds + pairs[k, 0]), 1.0 / (1.0 + odds * pairs[k, 1])
            value += tallies[r, k] * math.log(above * below)
            slope += tallies[r, k] * (below - above)
            curvature += tallies[r, k] * (above * (1.0 - above) + below * (1.0 - below))
    return value if abs(eta) < _FARTHEST else -math.inf, slope, curvature


@inline
def place_cuts(categories: Floats, log_gaps: Floats, pairs: Floats) -> float:
    """Fill ``pairs``, and return the gaps' log factors, with their prior's and their Jacobian.

    ``categories`` has two rows: the tallies of all rows, and a weight for each one's upper cut.
    The cuts' weighted mean is 0.
    """
    last, level, cut, mean = len(pairs) - 1, 0.0, 0.0, 0.0
    for k in range(last):
        if k:
            gap = math.exp(log_gaps[k - 1])
            level += (categories[0, k] - 1.0) * math.log(-math.expm1(-gap)) + log_gaps[k - 1]
            cut += gap
        pairs[k, 1] = cut
        mean += categories[1, k] * cut
    for k in range(last):
        pairs[k + 1, 0] = math.exp(pairs[k, 1] - mean)
        pairs[k, 1] = 1.0 / pairs[k + 1, 0]
    pairs[0, 0], pairs[last, 1] = 0.0, 0.0
    return level
