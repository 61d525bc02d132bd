"""Picks the method, and the envelope's cuts, by the work that the wanted draws would take."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numpy.random import Generator

from pmbandit.backends.sun.additive import Additive, least_seconds
from pmbandit.backends.sun.envelope import Envelope, Frame, Grid
from pmbandit.backends.sun.rejection import PILOT_SECONDS, Estimate, Rejection, out_of_budget
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics.rows import ProbitRows


class Choice(NamedTuple):
    """A sampler that is ready to draw."""

    method: str
    sampler: Rejection
    estimate: Estimate


class Search:
    """Sets up the methods in the order of their forecasts, while one could beat the best so far."""

    def __init__(
        self, counts: ProbitRows, draws: int, budget: float, free_boxes: int, rng: Generator
    ) -> None:
        self._counts, self._draws, self._budget = counts, draws, budget
        self._free_boxes, self._rng = free_boxes, rng
        self._best: Choice | None = None
        self._seconds = math.inf
        self.reasons: dict[str, str] = {}
        """Why each method failed."""

    def run(self, method: str) -> Choice | None:
        """The cheapest sampler that ``method`` allows, or None if none could be set up."""
        additive = envelope = math.inf
        if method != "envelope":
            if self._counts.whole:
                additive = least_seconds(self._counts, self._draws)
            else:
                self.reasons["additive"] = "cannot take discounted counts"
        if method != "additive":
            with self.noting("envelope"):
                frame = Frame(self._counts)
                grid = frame.grid(self._draws, self._budget, self._free_boxes)
                envelope = grid.seconds
        if additive < envelope:
            self._try_additive(rival=envelope)
        if envelope < self._seconds:
            self._try_envelope(frame, grid)
        if envelope <= additive < self._seconds:
            self._try_additive(rival=self._seconds)
        return self._best

    @contextmanager
    def noting(self, method: str) -> Iterator[None]:
        """Keep a method's refusal as a reason, and go on."""
        try:
            yield
        except SamplingBudgetExceeded as refusal:
            self.reasons[method] = str(refusal)

    def _judge(self, method: str, sampler: Rejection, rival: float) -> Estimate:
        estimate = sampler.pilot(self._draws, self._rng, min(PILOT_SECONDS, 0.1 * rival))
        seconds = estimate.seconds(self._draws)
        if seconds > self._budget:
            self.reasons[method] = out_of_budget(seconds, self._budget, estimate.acceptance)
        if seconds < self._seconds:
            self._best, self._seconds = Choice(method, sampler, estimate), seconds
        return estimate

    def _try_additive(self, rival: float) -> None:
        with self.noting("additive"):
            self._judge("additive", Additive(self._counts), rival)

    def _try_envelope(self, frame: Frame, grid: Grid) -> None:
        with self.noting("envelope"):
            # A pilot may still find it affordable, as the forecast takes the posterior for normal.
            if grid.seconds > 3 * self._budget:
                reason = out_of_budget(grid.seconds, self._budget, grid.acceptance)
                raise SamplingBudgetExceeded(reason)
            estimate = self._judge("envelope", Envelope(frame, grid), self._seconds)
            if self._seconds > 4 * grid.seconds + 5e-3:
                # Far from normal: plan again, for as many more draws as the forecast was off by.
                shortfall = min(estimate.seconds(self._draws) / grid.seconds, 1e9)
                finer = frame.grid(self._draws * shortfall, self._budget, 3 * grid.boxes)
                if finer.boxes * frame.step_seconds < self._seconds / 2:
                    self._judge("envelope", Envelope(frame, finer), self._seconds)
