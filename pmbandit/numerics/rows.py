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
        rows, known = points.reshape(-1, size), inside.reshape(points.size // size, -1)
        for at in range(0, len(rows), 256):  # in blocks, so that no second array is as large
            block, seen = rows[at : at + 256], known[at : at + 256]
            if self.basis.size:
                seen = block[:, self.columns] + (seen - self.project(block)) @ self.basis.T
            block[:, self.columns] = seen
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

    @property
    def arms(self) -> int:
        """The number of rows."""
        return len(self.design)

    @property
    def rank(self) -> int:
        """The number of directions that the data inform."""
        return int(self.design.shape[1])

    @property
    def observations(self) -> float:
        """The sum of all counts."""
        return float(self.successes.sum() + self.failures.sum())

    @property
    def whole(self) -> bool:
        """Whether the counts are whole numbers, which discounted ones are not."""
        return not ((self.successes % 1).any() or (self.failures % 1).any())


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
