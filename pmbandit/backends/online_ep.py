"""How ``ep`` keeps up with the rows of a model that has one per pull."""

from typing import Any

import numpy as np

from pmbandit.backends.base import State
from pmbandit.history import Statistics
from pmbandit.models.linear_gaussian import packing_of
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.numerics import gaussian, online_ep
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.random import Stream

_ONLINE_TOLERANCE = 0.1
"""A refit between two rounds stops once a pass moves less. The next would move about a fifth as far."""
_NEGLIGIBLE = 1e-5
"""A refit leaves out rows whose weight has faded below this."""


class OnlineEP:
    """A Gaussian for each block. A state is their ``factors`` and ``ages``, and the last refit's health."""

    def __init__(self, latent: RowPredictor) -> None:
        self._latent, self._packing = latent, packing_of(latent)
        self._block_of_arm = self._packing[2]
        self._empty: State = {
            "factors": gaussian.standard(self._packing),
            "ages": np.zeros((latent.blocks.count, online_ep.AGES)),
            "passes": np.array(0),
            "converged": np.array(True),
        }

    def updated(self, state: State, statistics: Statistics, limits: tuple[float, int]) -> State:
        """The state after the rows that it has not seen. A first fit goes on to the tolerance."""
        rows, latent = statistics.rows, self._latent
        assert rows is not None
        known, kept = (rows.known, rows.faded) if state else (0, 1.0)
        if not known or kept < 1e-200:
            state, known, kept = self._empty, 0, 1.0
        factors = state["factors"]
        if kept != 1:
            gaussian.fade(factors := factors.copy(), self._packing, kept)
        arms = rows.arms[known:]
        factors, ages, due, is_any_due, undefined = online_ep.add_rows(
            factors,
            state["ages"],
            self._packing,
            latent.link,
            latent.rows_of(arms, rows.inputs[known:]),
            arms,
            statistics.pulls[known:],
            statistics.total[known:],
            kept,
        )
        if undefined >= 0:
            raise ValueError(f"the model has no finite predictor for data row {known + undefined}")
        new = {**state, "factors": factors, "ages": ages}
        if is_any_due:
            tolerance = max(limits[0], _ONLINE_TOLERANCE) if known else limits[0]
            passes, moved, _ = self._refit(factors, due, statistics, known, (tolerance, limits[1]))
            new |= {
                "passes": np.array(int(passes.max())),
                "converged": np.array((moved < tolerance).all()),
            }
        return new

    def _refit(
        self,
        factors: Floats,
        is_due: Mask,
        statistics: Statistics,
        known: int,
        limits: tuple[float, int],
        wants_evidence: bool = False,
    ) -> Any:
        """Refit some blocks in place. Returns what ``online_ep.refit`` does, each as an array."""
        rows, latent, reports = statistics.rows, self._latent, []
        assert rows is not None
        blocks = np.flatnonzero(is_due)
        chosen = np.flatnonzero(
            is_due[self._block_of_arm][rows.arms] & (statistics.pulls > _NEGLIGIBLE)
        )
        block_of_row = self._block_of_arm[rows.arms[chosen]]
        order = np.argsort(block_of_row, kind="stable")
        parts = np.split(chosen[order], block_of_row[order].searchsorted(blocks[1:]))
        for block, part in zip(blocks.tolist(), parts, strict=True):
            design = latent.rows_of(rows.arms[part], rows.inputs[part])
            data = statistics.pulls[part], statistics.total[part], int(part.searchsorted(known))
            reports.append(
                online_ep.refit(
                    factors, self._packing, block, latent.link, design, data, limits, wants_evidence
                )
            )
        return np.array(reports).T

    def draw(self, state: State, n: int, stream: Stream) -> Floats:
        """Independent draws, one per row."""
        return gaussian.draw(stream, state["factors"], self._packing, self._latent.group, n)

    def log_evidence(
        self, state: State, statistics: Statistics, limits: tuple[float, int]
    ) -> float:
        """That of a refit of all blocks, from a state that has seen all rows."""
        factors, blocks = state["factors"].copy(), np.ones(self._latent.blocks.count, bool)
        known = len(statistics.pulls)
        return float(self._refit(factors, blocks, statistics, known, limits, True)[2].sum())
