"""Draws of the arms' scores straight from a Gaussian posterior of their coefficients."""

import numpy as np

from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import paired
from pmbandit.numerics.gaussian import Packing
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream

_NO_NOISE = np.empty((2, 0))


class GaussianScores:
    """What ``Backend.draw_scores`` needs of a predictor."""

    def __init__(self, latent: RowPredictor, packing: Packing, prior: Floats = _NO_NOISE) -> None:
        self._arms, self._are_apart = latent.arms, latent.blocks_given_scales.count == latent.arms
        self._fixed = latent.program, packing, latent.noise_of_arm, np.ascontiguousarray(prior)

    def draw(
        self, factors: Floats, inputs: Floats, stream: Stream, sums: Floats = _NO_NOISE
    ) -> Floats | None:
        """A joint draw of η at each row of the inputs, or None if arms share coefficients."""
        if not self._are_apart:
            return None
        out = np.empty((self._arms, len(inputs)))
        fill = paired.draw_one if len(inputs) == 1 else paired.draw
        fill(*self._fixed, factors, sums, inputs, stream, out)
        return out
