"""The ``gibbs`` backend."""

from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State, linear_predictor
from pmbandit.backends.probit_blocks import ProbitBlock, joined, probit_blocks
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.gibbs import Sampler, settle
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import new_streams

_FEWEST_TO_CHECK, _LEAST_EFFECTIVE_SHARE = 100, 0.2


def _mixes(points: Floats) -> bool:
    """Whether enough of a chain's draws are effective, in every coordinate."""
    from arviz_stats.base import array_stats  # It takes a second, which other backends save.

    ess = array_stats.ess(points.T[:, None], method="mean")
    return bool(ess.min() >= _LEAST_EFFECTIVE_SHARE * len(points))


class Gibbs(SampleBackend):
    """Albert and Chib's Gibbs sampler, for a probit link with a Gaussian prior.

    A sweep draws one latent normal per observation, so its cost grows with the data. It mixes
    slowly when successes are rare or the data nearly separate: ``posterior()`` and
    ``compare_backends`` show by how much. Before its burn-in a chain takes a few Metropolis
    steps, which bring it to the posterior after a batch of any size.

    Decisions need a fifth of the ``draws`` to be effective. A chain that has fewer takes those
    steps at every draw, and runs longer until it has enough or its budget is spent.

    Parameters
    ----------
    burn_in : int
        Sweeps dropped after new data, and at the start of each chain of ``posterior()``.
    expand : bool
        Whether to rescale the latents in each sweep (Liu and Wu's parameter expansion). Without
        it this is plain Gibbs, a baseline whose chain is used however slowly it mixes.
    draws : int
        Sweeps kept after new data, which decisions are drawn from.
    restart : bool
        Whether new data start a new chain. Otherwise it goes on from its last point.
    budget : float
        The most latent draws in one chain. A longer run raises ``SamplingBudgetExceeded`` at once.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> plain = pmb.backends.Gibbs(expand=False)
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(2, sigma=1), backend=plain, seed=1)
    >>> agent.update([0, 1], [2, 7], trials=[6, 8])
    >>> agent.posterior(draws=500, chains=2).posterior["theta"].shape
    (2, 500, 2)
    """

    name = "gibbs"
    needs_whole_counts = True

    def __init__(
        self,
        burn_in: int = 200,
        expand: bool = True,
        draws: int = 2000,
        restart: bool = False,
        budget: float = 5e10,
    ) -> None:
        self.burn_in = checks.whole("burn_in", burn_in, 0)
        self.expand = bool(checks.one_of("expand", expand, (True, False)))
        self.draws = checks.whole("draws", draws)
        self.restart = bool(checks.one_of("restart", restart, (True, False)))
        self.budget = checks.number("budget", budget, above=0)

    def start(self, model: ReadModel, rng: Generator) -> State:
        linear_predictor(model, self.name)
        return {}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        blocks, parts = self._blocks(model, statistics, self.draws), []
        for block in blocks:
            is_new = self.restart or "points" not in state
            last = None if is_new else state["points"][-1, block.columns]
            points = self._run(block, [last], self.draws, rng)[0]
            if self.expand and self.draws >= _FEWEST_TO_CHECK and not _mixes(points):
                points = self._run_longer(block, points, rng)
            parts.append(points)
        return {"points": joined(blocks, parts)}

    def _run_longer(self, block: ProbitBlock, points: Floats, rng: Generator) -> Floats:
        """Give each draw the Metropolis steps of a start, and thin ever longer chains."""
        rows, size = block.rows, len(block.columns)
        sampler, stream, thin = Sampler.of(rows), new_streams(rng), 1
        chain = rows.span.project(points)
        while True:
            points = rows.span.complete(stream, settle(stream, rows, list(chain)), size)
            if _mixes(points):
                return points
            thin *= 4
            if thin > self.draws or thin * self.draws * rows.observations > self.budget:
                raise SamplingBudgetExceeded(
                    f"gibbs mixes too slowly on these data, even in {thin // 4 * self.draws:,} "
                    "sweeps; use backend='sun', 'smc' or 'nuts'"
                )
            pieces = [chain]
            for _ in range(thin):
                piece = sampler.run(stream, pieces[-1][-1:], self.draws, self.expand)[0]
                pieces.append(piece[(self.draws - 1) % thin :: thin].copy())
            chain = np.vstack(pieces)[-self.draws :]

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        """New chains, unthinned and in order, from starts that are independent of each other."""
        blocks = self._blocks(model, statistics, draws)
        return Chains(joined(blocks, [self._run(x, [None] * chains, draws, rng) for x in blocks]))

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        """ArviZ's bulk ESS and split R-hat of the live chain, for its worst coordinate."""
        from arviz_stats.base import array_stats

        points = state["points"]
        ess = r_hat = np.nan
        if half := len(points) // 2 if len(points) >= 8 else 0:
            halves = points[: 2 * half].T.reshape(-1, 2, half)
            ess, r_hat = array_stats.ess(halves).min(), array_stats.rhat(halves).max()
        return {"draws": len(points), "effective_size": float(ess), "r_hat": float(r_hat)}

    def _blocks(self, model: ReadModel, statistics: Statistics, draws: int) -> list[ProbitBlock]:
        """The blocks, each of which has a chain of its own, if so many draws are within reach."""
        counts = np.array([statistics.total, statistics.failures])
        if (counts % 1).any():
            raise ValueError(
                f"gibbs needs whole counts, not {counts[counts % 1 > 0][0]:g}; for discounted "
                "data use backend='smc', 'nuts' or 'ep'"
            )
        sweeps = self.burn_in + draws
        if counts.sum() * sweeps > self.budget:
            raise SamplingBudgetExceeded(
                f"gibbs would draw {counts.sum():.3g} latent normals in each of {sweeps:,} sweeps, "
                f"more than its budget of {self.budget:.3g} in all; use backend='sun', 'smc' or "
                "'nuts', whose cost does not grow with the data, or raise Gibbs(budget=)"
            )
        return probit_blocks(model, counts[0], counts[1], statistics.rows, self.name)

    def _run(
        self, block: ProbitBlock, lasts: list[Floats | None], draws: int, rng: Generator
    ) -> Floats:
        """A chain from each last point, or from none: shape (chain, draw, coefficient)."""
        rows, stream, sweeps = block.rows, new_streams(rng), self.burn_in + draws
        starts = settle(stream, rows, [x if x is None else rows.span.project(x) for x in lasts])
        streams = new_streams(rng, len(lasts))
        inside = Sampler.of(rows).run(streams, starts, sweeps, self.expand)
        return rows.span.complete(stream, inside[:, self.burn_in :], len(block.columns))
