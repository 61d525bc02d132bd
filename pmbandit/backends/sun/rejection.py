"""Runs a rejection sampler on all cores, within a budget.

Work is counted in operations and quoted in nominal seconds of one core. No clock is read, so a
seed gives the same draws, and the same refusals, on any machine and number of threads.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream, new_streams
from pmbandit.numerics.threads import parallel_map

DEFAULT_BUDGET = 60.0
PIECE_SECONDS = 0.03
"""The most work in one kernel call, which is how long Ctrl-C may have to wait."""
PILOT_SECONDS = 0.5
_FINE_ERROR, _COARSE_ERROR = 0.0025, 0.01
_PATIENCE = 2.0
"""The seconds after which an estimate of the mass settles for the coarse error."""
_NO_GAPS = np.empty(0)


def count_pieces(seconds: float) -> int:
    """Into how many pieces to cut some work: a power of two, so that the cores end together."""
    if seconds < 5e-4:  # less than waking a thread saves
        return 1
    return 2 << int(min(max(math.log2(seconds / 4e-3), 0), 5))


def out_of_budget(seconds: float, budget: float, acceptance: float) -> str:
    """The part of a refusal that gives the estimate."""
    return (
        f"needs an estimated {seconds:.2g} s of one core, at an acceptance rate near "
        f"{acceptance:.1g}, and the budget is {budget:g} s"
    )


def _streams(rng: Generator, pieces: int) -> Stream:
    # A row per piece: counters in one cache line would make the threads wait for each other.
    return new_streams(rng, 16 * pieces).reshape(pieces, 16)


class Estimate(NamedTuple):
    """What the weights of whole proposals say about a sampler."""

    log_acceptance: float
    error: float
    """The standard error of ``log_acceptance``."""
    proposal_seconds: float
    """The mean work on a proposal when drawing."""
    spent: float

    @property
    def acceptance(self) -> float:
        """The share of proposals that are accepted."""
        return math.exp(self.log_acceptance)

    def seconds(self, draws: int) -> float:
        """The work that ``draws`` take."""
        return draws * self.proposal_seconds * math.exp(min(-self.log_acceptance, 600))


class Rejection(ABC):
    """A proposal whose density, times exp(``log_bound``), lies above the target's."""

    log_bound: float
    width: int
    """The length of what the kernel accepts."""
    steps: int
    """The steps in a whole proposal."""
    step_seconds: float

    @abstractmethod
    def propose(self, stream: Stream, out: Floats, gaps: Floats, most: int) -> tuple[int, int, int]:
        """Fill ``out`` or ``gaps``; return the draws accepted, the proposals and the steps."""

    def finish(self, accepted: Floats, rng: Generator) -> Floats:
        """Turn what the kernel accepted into draws."""
        return accepted

    def _weigh(self, proposals: int, rng: Generator) -> tuple[Floats, int]:
        pieces = min(count_pieces(proposals * self.steps * self.step_seconds), proposals)
        streams, nowhere = _streams(rng, pieces), np.empty((0, self.width))
        gaps = np.empty((pieces, proposals // pieces))
        runs = parallel_map(lambda i: self.propose(streams[i], nowhere, gaps[i], 0), range(pieces))
        return gaps.ravel(), sum(run[2] for run in runs)

    def _estimates(self, rng: Generator) -> Iterator[Estimate]:
        """Ever better estimates, each from up to twice the proposals of the last."""
        whole = self.steps * self.step_seconds
        most = int(min(max(32 * PIECE_SECONDS / whole, 2), 2**20))
        least, total, squares, tried, steps = math.inf, 0.0, 0.0, 0, 0
        while True:
            gaps, visited = self._weigh(min(max(tried, 32), most), rng)
            earlier, least = least, min(least, float(gaps.min()))
            weights, rescale = np.exp(least - gaps), math.exp(least - earlier)
            total = total * rescale + float(weights.sum())
            squares = squares * rescale**2 + float(np.square(weights).sum())
            tried, steps = tried + len(gaps), steps + visited
            if not math.isfinite(total):
                raise SamplingBudgetExceeded("has weights beyond the range of floating point")
            yield Estimate(
                min(math.log(total / tried) - least, 0.0),
                math.sqrt(max(squares / total**2 - 1 / tried, 0.0)),
                self.step_seconds * steps / tried,
                whole * tried,
            )

    def pilot(self, draws: int, rng: Generator, seconds: float = PILOT_SECONDS) -> Estimate:
        """A rough estimate, which stops once knowing more could not pay for itself."""
        return next(
            estimate
            for estimate in self._estimates(rng)
            if estimate.error < 0.2 or estimate.spent > min(seconds, 0.02 * estimate.seconds(draws))
        )

    def log_mass(self, rng: Generator, budget: float) -> float:
        """The log of the target's integral. Its standard error is 0.0025, or 0.01 if slow."""
        # A few proposals can agree by chance, and so claim too small an error.
        least = min(4096 * self.steps * self.step_seconds, _PATIENCE, budget)
        for estimate in self._estimates(rng):
            aim = _FINE_ERROR if estimate.spent < min(_PATIENCE, budget) else _COARSE_ERROR
            if estimate.error <= aim and estimate.spent >= least:
                break
            needed = estimate.spent * (estimate.error / _COARSE_ERROR) ** 2
            if needed > budget and estimate.spent > min(PILOT_SECONDS, budget):
                raise SamplingBudgetExceeded(out_of_budget(needed, budget, estimate.acceptance))
        return self.log_bound + estimate.log_acceptance

    def _wave(self, draws: int, seconds: float, rng: Generator) -> tuple[Floats, int, int]:
        """Try for ``draws`` in bounded pieces of work; return those found, proposals and steps."""
        pieces = count_pieces(seconds)
        quota, streams = -(-draws // pieces), _streams(rng, pieces)
        # Where there are more pieces than draws, few of them need to succeed.
        share = seconds / pieces * (1 if pieces > draws else 4)
        most = int(min(share, PIECE_SECONDS) / self.step_seconds) + 1

        def run(piece: int) -> tuple[Floats, int, int]:
            out = np.empty((min(quota, most // self.steps + 1), self.width))
            accepted, tried, steps = self.propose(streams[piece], out, _NO_GAPS, most)
            return out[:accepted], tried, steps

        found, tried, steps = zip(*parallel_map(run, range(pieces)), strict=True)
        return np.concatenate(found), sum(tried), sum(steps)

    def sample(
        self, draws: int, estimate: Estimate, rng: Generator, budget: float
    ) -> tuple[Floats, float]:
        """Exact draws and the acceptance rate.

        What is accepted is independent of the work spent on rejections, so neither cutting a
        piece short nor giving up changes the distribution of the draws.
        """
        each = estimate.seconds(1)
        if each * draws > budget:
            raise SamplingBudgetExceeded(out_of_budget(each * draws, budget, estimate.acceptance))
        out = np.empty((draws, self.width))
        accepted, tried, spent = 0, 0, 0.0
        while accepted < draws:
            found, proposals, steps = self._wave(draws - accepted, each * (draws - accepted), rng)
            out[accepted : accepted + len(found)] = found[: draws - accepted]
            accepted, tried = accepted + len(found), tried + proposals
            spent += steps * self.step_seconds
            each = (spent + estimate.seconds(1)) / (accepted + 1)
            # The pilot was too hopeful if even a lucky rest would overrun the budget.
            lucky = spent * (draws - accepted) / (accepted + 3 * math.sqrt(accepted) + 3)
            if accepted < draws and spent + lucky > 2 * budget:
                needed = max(each * draws, spent + lucky)
                raise SamplingBudgetExceeded(out_of_budget(needed, budget, (accepted + 1) / tried))
        return self.finish(out, rng), accepted / tried
