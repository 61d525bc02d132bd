"""The ``drift`` backend."""

from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State
from pmbandit.backends.drift.cells import by_part
from pmbandit.backends.drift.chain import FEWEST_DRAWS, Chain
from pmbandit.backends.drift.reweighting import SPARE_CELLS, reweighted
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.drift import DriftPredictor
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.threads import one_blas_thread, parallel_map

_ROWS_AT_FULL_SIZE, _WIDTH_AT_FULL_SIZE = 500, 5000
_MOST_NOISE = 25_000_000  # numbers in all chains
_WIDEST_FOR_EVIDENCE = 200


def _predictor(model: ReadModel) -> DriftPredictor:
    if model.drift is None:
        raise UnsupportedModel(
            "drift serves only revenue, counts, ratings with factors and the ready-made models "
            "with periods=, as they are built; use backend='auto'"
        )
    return model.drift


def _chains(drift: DriftPredictor, statistics: Statistics, rng: Generator) -> list[Chain]:
    what = f"{FEWEST_DRAWS} draws, a chain's fewest, times {drift.width:,} parameters"
    checks.fits(what, FEWEST_DRAWS * drift.width, "use fewer arms", checks.MOST_SAMPLED)
    pairs = zip(drift.parts, by_part(drift, statistics), strict=True)
    return [Chain(part, seen, rng) for part, seen in pairs]


class Drift(SampleBackend):
    """Exact draws for the ready-made models with ``periods=``, from a chain made for them.

    It also serves ``revenue``, ``counts`` and the ordered logit of ``ratings`` without periods.
    New rewards reweight the draws, and a new chain runs once fewer than half are effective. The
    draws that it keeps omit the noise by arm and period, which no decision needs.

    Parameters
    ----------
    particles
        The number of draws. Beyond 500 rows of data it takes fewer, down to a fifth.
        Beyond 5,000 parameters it takes fewer too, down to 8%.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.hierarchical(3, periods=7), Drift(particles=2000))
    >>> agent.diagnostics()["particles"]
    2000
    """

    name = "drift"

    def __init__(self, particles: int = 5000) -> None:
        self.particles = checks.whole("particles", particles, 50)

    def start(self, model: ReadModel, rng: Generator) -> State:
        _predictor(model)
        return {}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        drift = _predictor(model)
        if "cells" in state and (new := reweighted(drift, state, statistics, rng)) is not None:
            return new
        most = round(self.particles * min(max(_WIDTH_AT_FULL_SIZE / drift.width, 0.08), 1))
        checks.sample_fits(most, drift.width, "Drift(particles=...)")
        with one_blas_thread():
            chains = _chains(drift, statistics, rng)
            rows = max(max(x.rows, x.entries / 5, 1) for x in chains)
            n = min(most, round(self.particles * min(max(_ROWS_AT_FULL_SIZE / rows, 0.2), 1)))
            # ``reweighted`` cannot draw the noise of a part with spreads.
            kept = drift.arms + min(2 * drift.arms, SPARE_CELLS)
            fits = parallel_map(lambda x: x.sample(n, kept if x.part.spread else 0), chains)
        cells = [at * drift.periods * drift.arms + fit.cells for at, fit in enumerate(fits)]
        return {
            "points": np.vstack([fit.points for fit in fits]).T,
            "weights": np.full(n, 1 / n),
            "effective_size": np.array(min(fit.effective_size for fit in fits)),
            "cells": np.concatenate(cells),
            "noise": np.vstack([fit.noise for fit in fits]),
        }

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        """Points whose noise is NaN. ``chains`` draws that too."""
        points = super().draw(model, state, n, rng)
        return np.pad(points, [(0, 0), (0, model.size - points.shape[1])], constant_values=np.nan)

    def limits_blas(self, model: ReadModel) -> bool:
        return True

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        """Their points end before the noise if that would take too much memory."""
        drift = _predictor(model)
        with_noise = chains * draws * (model.size - drift.width) <= _MOST_NOISE
        out = np.empty((chains, draws, model.size if with_noise else drift.width))
        generators = [np.random.default_rng(seed) for seed in rng.integers(2**63, size=chains)]

        def fill(at: int) -> None:
            own = _chains(drift, statistics, generators[at])
            fits = [chain.sample(draws, None if with_noise else 0) for chain in own]
            np.concatenate([x.points for x in fits] + [x.noise for x in fits], out=out[at].T)

        parallel_map(fill, range(chains))
        return Chains(out)

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        """It is left to SMC, as far as that can go."""
        if model.size > _WIDEST_FOR_EVIDENCE:
            raise UnsupportedModel(
                f"the evidence of {model.size:,} parameters is out of reach: compare such models "
                "by az.loo of posterior(log_densities=True)"
            )
        return None

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        """The effective size allows for the weights, and for the slowest coefficient's mixing."""
        weights = state["weights"]
        share = 1 / (len(weights) * (weights @ weights))
        return {"particles": len(weights), "effective_size": float(share * state["effective_size"])}
