"""Piecewise linear maps, one for each coordinate, that make a sample's marginals nearly normal."""

import numpy as np
from scipy import special

from pmbandit.numerics.elementary import log_positive
from pmbandit.numerics.jit import Floats, kernel

_SCORES = np.array([-2.5, -1.8, -1.0, 0.0, 1.0, 1.8, 2.5])
_PIECES = len(_SCORES) - 1
_LEAST_SLOPE = 0.25  # of the middle's, so that copies of one particle make no spike


def fit_knots(sample: Floats) -> tuple[Floats, Floats] | None:
    """Each row's quantiles and their normal scores; None if most of a row is one value."""
    positions = (special.ndtr(_SCORES) * sample.shape[1]).astype(np.int64)
    quantiles, middle = np.sort(sample, axis=1)[:, positions], _PIECES // 2
    slope = 0.5 * (quantiles[:, [middle + 1]] - quantiles[:, [middle - 1]])
    knots = np.zeros(quantiles.shape)
    knots[:, 1:] = np.maximum(np.diff(quantiles), _LEAST_SLOPE * slope * np.diff(_SCORES))
    knots = knots.cumsum(axis=1)
    knots += quantiles[:, [middle]] - knots[:, [middle]]
    if not (np.isfinite(knots).all() and (np.diff(knots) > 0).all()):
        return None
    return knots, np.tile(_SCORES, (len(knots), 1))


@kernel
def mapped(points: Floats, knots: Floats, images: Floats) -> tuple[Floats, Floats]:
    """The points under the maps from knots to images, and the log Jacobians but for a constant.

    The outer pieces go on for ever. Points are columns, with up to some dozens of rows.
    """
    size, n = points.shape
    out, level, slopes = np.empty((size, n)), np.zeros(n), np.empty(_PIECES)
    for j in range(size):
        for k in range(_PIECES):
            slopes[k] = (images[j, k + 1] - images[j, k]) / (knots[j, k + 1] - knots[j, k])
        unit = 1.0 / slopes[_PIECES // 2]
        for i in range(n):
            x, knot, image, slope = points[j, i], knots[j, 0], images[j, 0], slopes[0]
            for k in range(1, _PIECES):
                start, its_image, its_slope = knots[j, k], images[j, k], slopes[k]
                knot = start if x > start else knot
                image = its_image if x > start else image
                slope = its_slope if x > start else slope
            out[j, i] = image + slope * (x - knot)
            level[i] = (level[i] if j else 1.0) * slope * unit
    for i in range(n):
        level[i] = log_positive(level[i])
    return out, level
