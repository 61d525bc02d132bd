"""A probit regression, cut down to the rows and the directions that its data speak about."""

from typing import NamedTuple

import numpy as np

from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import Stream, standard_normal


class Span(NamedTuple):
    """The directions of a point that the data see. In all others the prior N(0, I) holds."""

    columns: Ints
    """The coefficients that enter a row with data."""
    basis: Floats
    """Orthonormal directions among those columns; empty where all of them are kept."""

    def project(self, points: Floats) -> Floats:
        """The coordinates of points in the span."""
        seen = points[..., self.columns]
        return seen @ self.basis if self.basis.size else seen

    def complete(self, stream: Stream, inside: Floats, size: int) -> Floats:
        """Points with the coordinates ``inside``, drawn from the prior in the other directions."""
        if inside.shape[-1] == size:
            return inside
        points = standard_normal(stream, *inside.shape[:-1], size)
        if self.basis.size:
            inside = points[..., self.columns] + (inside - self.project(points)) @ self.basis.T
        points[..., self.columns] = inside
        return points


class ProbitRows(NamedTuple):
    """Counts with success probability Φ(offset + design @ w), for w ~ N(0, I) in ``span``.

    Every row has data, and there are never more columns than rows.
    """

    design: Floats
    offset: Floats
    successes: Floats
    failures: Floats
    span: Span


def observed_rows(
    design: Floats, offset: Floats, successes: Floats, failures: Floats
) -> ProbitRows:
    """Drop what has no bearing on the posterior, so that a wide design costs its rank."""
    seen = np.flatnonzero(successes + failures > 0)
    design = design[seen]
    columns = np.flatnonzero(design.any(axis=0))
    if len(columns) < design.shape[1]:
        design = design.take(columns, axis=1)
    basis = np.empty((0, 0))
    if len(columns) > len(seen):
        basis, triangle = np.linalg.qr(design.T)
        design = triangle.T
    return ProbitRows(design, offset[seen], successes[seen], failures[seen], Span(columns, basis))
