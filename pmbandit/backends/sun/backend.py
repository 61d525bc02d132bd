"""The ``sun`` backend."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Backend, Chains, Live, State, linear_predictor
from pmbandit.backends.probit_blocks import ProbitBlock, joined, probit_blocks
from pmbandit.backends.sun.choice import METHODS, Choice, Search
from pmbandit.backends.sun.rejection import DEFAULT_BUDGET
from pmbandit.errors import SamplingBudgetExceeded
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import new_streams
from pmbandit.numerics.rows import ProbitRows
from pmbandit.rows import DataRows

_FREE_BOXES = 3**8
"""Outside a round a few milliseconds are no loss, so an envelope this fine is always built."""
_DIAGNOSTIC_DRAWS = 1000


class SUN(Backend):
    """Exact, independent draws from a probit posterior with a Gaussian prior.

    That posterior is unified skew-normal. All methods are rejection samplers, so there is no
    burn-in and no autocorrelation. Where the work is out of reach they raise
    ``SamplingBudgetExceeded``; they never return an approximate draw.

    Parameters
    ----------
    method : {"auto", "additive", "ellipsoids", "envelope"}
        ``"additive"`` suits few observations and any number of coefficients, and cannot take a
        discount. ``"ellipsoids"`` suits data that inform every coefficient, and ``"envelope"`` few
        coefficients with any data. ``"auto"`` picks the cheapest for each call.
    budget : float
        The most work that one call may be expected to take, in seconds of one core. Work is
        estimated from counts of operations, not from a clock, so results are reproducible.
        Arms that share no coefficient in a model with a row per pull each have this budget.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(2, sigma=1), backend=SUN("envelope"), seed=1)
    >>> agent.update([0, 1], [2, 7], trials=[6, 8])
    >>> round(agent.log_evidence(), 1)
    -8.9
    """

    name = "sun"

    def __init__(self, method: str = "auto", budget: float = DEFAULT_BUDGET) -> None:
        self.method = checks.one_of("method", method, ("auto", *METHODS))
        self.budget = checks.number("budget", budget, above=0)

    @property
    def needs_whole_counts(self) -> bool:  # type: ignore[override]
        """The additive method has one latent value per observation."""
        return self.method == "additive"

    def start(self, model: ReadModel, rng: Generator) -> State:
        linear_predictor(model, self.name)
        return self.update(model, {}, model.no_data(), rng)

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        # The set-up waits for `draw`: what is worth building depends on the draws wanted.
        counts = {"successes": statistics.total, "failures": statistics.failures}
        rows = statistics.rows
        return counts if rows is None else counts | {"arms": rows.arms, "inputs": rows.inputs}

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        return self._sample(model, state, n, 1, rng)[0]

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        state, shape = self.fit(model, statistics, rng), (chains, draws)
        points, method, rate = self._sample(model, state, draws * chains, _FREE_BOXES, rng)
        stats = {"method": np.full(shape, method), "acceptance_rate": np.full(shape, rate)}
        return Chains(points.reshape(*shape, -1), stats)

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float:
        def log_mass(choice: Choice) -> float:
            return choice.sampler.log_mass(rng, self.budget)

        wanted = None, _FREE_BOXES, rng
        return math.fsum(
            self._with_cheapest(log_mass, "the evidence", block.rows, *wanted)
            for block in self._blocks(model, self.fit(model, statistics, rng))
            if block.rows.arms
        )

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        """The method, acceptance rate and nominal work per draw to expect of 1,000 draws.

        Of several blocks, the method and the rate are those of the one that accepts least.
        """

        def describe(choice: Choice) -> tuple[float, str, float]:
            return choice.estimate.acceptance, choice.method, choice.estimate.seconds(1)

        wanted = _DIAGNOSTIC_DRAWS, _FREE_BOXES, np.random.default_rng(0)
        found = [
            self._with_cheapest(describe, "draws", block.rows, *wanted)
            for block in self._blocks(model, state)
            if block.rows.arms
        ]
        rate, method, _ = min(found, default=(1.0, self._idle_method, 0.0))
        seconds = math.fsum(x[2] for x in found)
        return {"method": method, "acceptance_rate": rate, "seconds_per_draw": seconds}

    @property
    def _idle_method(self) -> str:
        """Without data any method is a draw from the prior."""
        return "additive" if self.method == "auto" else self.method

    def _blocks(self, model: ReadModel, state: State) -> list[ProbitBlock]:
        successes, failures = state["successes"], state["failures"]
        rows = DataRows(state["arms"], state["inputs"], successes) if "arms" in state else None
        return probit_blocks(model, successes, failures, rows, self.name)

    def _sample(
        self, model: ReadModel, state: State, n: int, free_boxes: int, rng: Generator
    ) -> tuple[Floats, str, float]:
        """``n`` points, and the method and acceptance rate of the block that accepts least."""
        blocks = self._blocks(model, state)
        found = [self._sample_block(block, n, free_boxes, rng) for block in blocks]
        _, method, rate = min(found, key=lambda x: x[2])
        return joined(blocks, [x[0] for x in found]), method, rate

    def _sample_block(
        self, block: ProbitBlock, n: int, free_boxes: int, rng: Generator
    ) -> tuple[Floats, str, float]:
        counts, size = block.rows, len(block.columns)
        if not (counts.rank and n):
            return rng.standard_normal((n, size)), self._idle_method, 1.0

        def sample(choice: Choice) -> tuple[Floats, str, float]:
            draws, rate = choice.sampler.sample(n, choice.estimate, rng, self.budget)
            return counts.span.complete(new_streams(rng), draws, size), choice.method, rate

        wanted = f"{n:,} exact draw{'s' * (n > 1)}"
        return self._with_cheapest(sample, wanted, counts, n, free_boxes, rng)

    def _with_cheapest[R](
        self,
        use: Callable[[Choice], R],
        wanted: str,
        counts: ProbitRows,
        draws: int | None,
        free_boxes: int,
        rng: Generator,
    ) -> R:
        """Apply ``use`` to the sampler that is cheapest, or say why none serves.

        Without ``draws`` it is wanted for the evidence.
        """
        search = Search(counts, draws, self.budget, free_boxes, rng)
        if choice := search.run(self.method):
            with search.noting(choice.method):
                return use(choice)
        reasons = "; ".join(f"the {name} method {why}" for name, why in search.reasons.items())
        other = "" if self.method == "auto" else ", try SUN(method='auto')"
        raise SamplingBudgetExceeded(
            f"sun cannot give {wanted} for {counts.observations:,.0f} observations that inform "
            f"{counts.rank} dimensions: {reasons}. Use backend='smc'{other}, "
            "or raise SUN(budget=...)"
        )
