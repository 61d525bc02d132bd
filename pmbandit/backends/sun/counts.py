"""The data of a probit posterior, in the fewest coordinates that they inform."""

import numpy as np
from numpy.random import Generator

from pmbandit.numerics.jit import Floats


class Counts:
    """The arms with data, under the prior N(0, I) and with η = ``offset`` + ``design`` @ u.

    With more coefficients than such arms, u covers only the span of their rows. Across that span
    the posterior is the prior, so both methods cost the same however wide the design is.
    """

    def __init__(self, design: Floats, offset: Floats, successes: Floats, failures: Floats) -> None:
        seen = np.flatnonzero(successes + failures)
        self.design, self.offset = design[seen], offset[seen]
        self.successes, self.failures = successes[seen], failures[seen]
        self.observations = float(self.successes.sum() + self.failures.sum())
        self._basis = None
        if len(seen) < design.shape[1]:
            self._basis, triangle = np.linalg.qr(self.design.T)
            self.design = triangle.T
        self.arms: int = self.design.shape[0]
        self.rank: int = self.design.shape[1]

    @property
    def whole(self) -> bool:
        """Whether the counts are whole numbers, which discounted ones are not."""
        return not ((self.successes % 1).any() or (self.failures % 1).any())

    def lift(self, draws: Floats, rng: Generator) -> Floats:
        """Draws of u as draws of all coefficients."""
        if self._basis is None:
            return draws
        points = rng.standard_normal((len(draws), len(self._basis)))
        for at in range(0, len(draws), 1024):  # in blocks, so that no second array is as large
            block = points[at : at + 1024]
            block += (draws[at : at + 1024] - block @ self._basis) @ self._basis.T
        return points
