"""Picks the method, and the envelope's cuts, by the work that the wanted draws would take."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from numpy.random import Generator

from pmbandit.backends.sun import additive, ellipsoids, envelope
from pmbandit.backends.sun.mode import Mode, find_mode
from pmbandit.backends.sun.rejection import PILOT_SECONDS, Estimate, Rejection, out_of_budget
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics.rows import ProbitRows

METHODS = ("additive", "ellipsoids", "envelope")
_EVIDENCE_DRAWS = 20_000
"""About as many draws as the weights for the evidence cost."""


class Choice(NamedTuple):
    """A sampler that is ready to draw."""

    method: str
    sampler: Rejection
    estimate: Estimate


class Search:
    """Sets up the methods in the order of their forecasts, while one could beat the best so far.

    A method's set-up is a generator, which yields a forecast of the work before each costly step.
    """

    def __init__(
        self, counts: ProbitRows, draws: int | None, budget: float, free_boxes: int, rng: Generator
    ) -> None:
        """Without ``draws``, the sampler is wanted for the evidence."""
        self._counts, self._budget, self._is_for_evidence = counts, budget, draws is None
        self._draws = _EVIDENCE_DRAWS if draws is None else draws
        self._free_boxes, self._rng = free_boxes, rng
        self._best: Choice | None = None
        self._seconds = math.inf
        self._forecasts: dict[str, float] = {}
        self.reasons: dict[str, str] = {}
        """Why each method failed."""

    def run(self, method: str) -> Choice | None:
        """The cheapest sampler that ``method`` allows, or None if none could be set up."""
        set_ups = self._additive(), self._ellipsoids(), self._envelope()
        forecasts = self._forecasts = dict.fromkeys(METHODS if method == "auto" else [method], 0.0)
        while forecasts:
            name = min(forecasts, key=forecasts.__getitem__)
            if forecasts.pop(name) >= self._seconds:
                break
            with self.noting(name):
                if (seconds := next(set_ups[METHODS.index(name)], None)) is not None:
                    forecasts[name] = seconds
        return self._best

    @contextmanager
    def noting(self, method: str) -> Iterator[None]:
        """Keep a method's refusal as a reason, and go on."""
        try:
            yield
        except SamplingBudgetExceeded as refusal:
            self.reasons[method] = str(refusal)

    @cached_property
    def _mode(self) -> Mode:
        return find_mode(self._counts)

    def _work(self, sampler: Rejection, estimate: Estimate) -> float:
        if not self._is_for_evidence:
            return estimate.seconds(self._draws)
        # Weights take whole proposals, as many as their variance asks for. That vanishes as the
        # acceptance rate nears 1.
        whole = estimate._replace(proposal_seconds=sampler.steps * sampler.step_seconds)
        return 3 * whole.seconds(self._draws) * (1 - 0.9 * estimate.acceptance)

    def _judge(self, method: str, sampler: Rejection) -> Estimate:
        rival = min([self._seconds, *self._forecasts.values()])
        estimate = sampler.pilot(self._draws, self._rng, min(PILOT_SECONDS, 0.1 * rival))
        seconds = self._work(sampler, estimate)
        if seconds > self._budget:
            self.reasons[method] = out_of_budget(seconds, self._budget, estimate.acceptance)
        if seconds < self._seconds:
            self._best, self._seconds = Choice(method, sampler, estimate), seconds
        return estimate

    def _additive(self) -> Iterator[float]:
        if not self._counts.whole:
            raise SamplingBudgetExceeded("cannot take discounted counts")
        yield additive.least_seconds(self._counts, self._draws)
        self._judge("additive", additive.Additive(self._counts))

    def _ellipsoids(self) -> Iterator[float]:
        yield ellipsoids.least_seconds(self._counts, self._draws)
        ellipsoids.check_reach(self._counts)
        sampler = ellipsoids.Ellipsoids(self._counts, self._mode, self._draws)
        yield self._work(sampler, sampler.forecast)
        self._judge("ellipsoids", sampler)

    def _envelope(self) -> Iterator[float]:
        yield envelope.least_seconds(self._counts, self._draws)
        frame = envelope.Frame(self._counts, self._mode)
        grid = frame.grid(self._draws, self._budget, self._free_boxes)
        yield grid.seconds
        # A pilot may still find it affordable, as the forecast takes the posterior for normal.
        if grid.seconds > 3 * self._budget:
            raise SamplingBudgetExceeded(out_of_budget(grid.seconds, self._budget, grid.acceptance))
        estimate = self._judge("envelope", envelope.Envelope(frame, grid))
        if min(self._seconds, estimate.seconds(self._draws)) > 4 * grid.seconds + 5e-3:
            # Far from normal: plan again, for as many more draws as the forecast was off by.
            shortfall = min(estimate.seconds(self._draws) / grid.seconds, 1e9)
            finer = frame.grid(self._draws * shortfall, self._budget, 3 * grid.boxes)
            yield 2 * finer.boxes * frame.step_seconds
            self._judge("envelope", envelope.Envelope(frame, finer))
