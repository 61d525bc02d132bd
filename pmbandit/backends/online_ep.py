"""How ``ep`` keeps up with the rows of a model that has one per pull."""

import numpy as np

from pmbandit.backends.base import State
from pmbandit.backends.parallel_ep import add_batch
from pmbandit.history import Statistics
from pmbandit.models.gaussian_scores import GaussianScores
from pmbandit.models.linear_gaussian import packing_of
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import batches, gaussian, online_ep
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream

_ONLINE_TOLERANCE = 0.1
"""A refit between two rounds stops once a pass moves less than this."""


class OnlineEP:
    """A Gaussian for each block. A state has their ``factors`` and ``records``, and a report."""

    def __init__(self, latent: RowPredictor) -> None:
        self._latent, self._packing = latent, packing_of(latent)
        self._model = self._packing, latent.tape, latent.rows, latent.link
        self._scores = GaussianScores(latent, self._packing)
        self._empty: State = {
            "factors": gaussian.standard(self._packing),
            "records": online_ep.new_records(self._packing),
            "passes": np.array(0),
            "converged": np.array(True),
        }

    def updated(self, state: State, statistics: Statistics, limits: tuple[float, int]) -> State:
        """The state after the rows that it has not seen. A first fit goes on to the tolerance."""
        rows = statistics.rows
        assert rows is not None
        known, kept = (rows.known, rows.faded) if state else (0, 1.0)
        if not known or kept < 1e-200:
            state, known, kept = self._empty, 0, 1.0
        factors, records = state["factors"].copy(), state["records"].copy()
        if kept != 1:
            gaussian.fade(factors, self._packing, kept)
        data = rows.arms, rows.inputs, statistics.pulls, statistics.total
        if known and batches.is_worth_it(self._packing, len(rows.arms) - known):
            online_ep.age(records, self._packing, data, known, kept)
            tolerance = max(limits[0], _ONLINE_TOLERANCE)
            is_due = add_batch(
                factors, records, self._latent, self._packing, data, known, tolerance
            )
        else:
            is_due, undefined = online_ep.advance(factors, records, *self._model, data, known, kept)
            if undefined >= 0:
                raise ValueError(f"the model has no finite predictor for data row {undefined}")
        new = {**state, "factors": factors, "records": records}
        if is_due:
            limits = max(limits[0], _ONLINE_TOLERANCE if known else 0.0), limits[1]
            passes, moved, _ = online_ep.refit(
                factors, records, *self._model, data, known, limits, False
            )
            new |= {"passes": np.array(passes), "converged": np.array(moved < limits[0])}
        return new

    def draw(self, state: State, n: int, stream: Stream) -> Floats:
        """Independent draws, one per row."""
        return gaussian.draw(stream, state["factors"], self._packing, self._latent.group, n)

    def draw_scores(self, state: State, inputs: Floats, stream: Stream) -> Floats | None:
        """See ``Backend.draw_scores``."""
        return self._scores.draw(state["factors"], inputs, stream)

    def log_evidence(
        self, state: State, statistics: Statistics, limits: tuple[float, int]
    ) -> float:
        """That of a refit of all blocks, from a state that has seen all rows."""
        rows, factors, records = statistics.rows, state["factors"].copy(), state["records"].copy()
        assert rows is not None
        data, known = (rows.arms, rows.inputs, statistics.pulls, statistics.total), len(rows.arms)
        return online_ep.refit(factors, records, *self._model, data, known, limits, True)[2]
