"""The ``sparse`` backend."""

from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State, saved_statistics
from pmbandit.backends.smc import SMC
from pmbandit.backends.smc.targets import MultilevelTarget, target_of
from pmbandit.backends.sparse.chain import sample
from pmbandit.backends.sparse.structure import is_sparse
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.predictor import LinearPredictor
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import linear
from pmbandit.numerics import particles as kernels
from pmbandit.numerics.jit import Floats

_FULL_UP_TO, _WIDEST_FOR_EVIDENCE = 5000, 1000  # parameters


def _predictor(model: ReadModel) -> LinearPredictor:
    if model.latent is None or not Sparse.serves(model):
        raise UnsupportedModel(
            "sparse serves only probit, logit and hierarchical models without inputs, in which "
            "each arm has a few of the coefficients; use backend='auto'"
        )
    return model.latent


class Sparse(SampleBackend):
    """A Markov chain for probit and logit models with thousands of levels or arms.

    The prior is Gaussian, perhaps with learned scales, and each arm has a few of the coefficients.
    New rewards reweight the draws, and a new chain runs once fewer than half are effective.

    Parameters
    ----------
    particles
        The number of draws. Beyond 5,000 parameters it takes fewer, down to a fifth.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> model = pmb.models.hierarchical(pmb.factorial(product=300, layout=2))
    >>> pmb.ThompsonSampling(model, Sparse(particles=2000)).diagnostics()["particles"]
    2000
    """

    name = "sparse"

    def __init__(self, particles: int = 5000) -> None:
        self.particles = checks.whole("particles", particles, 50)

    @staticmethod
    def serves(model: ReadModel) -> bool:
        """Whether the model is of this kind."""
        latent = model.latent
        if latent is None or model.inputs is not None:
            return False
        return model.once("is sparse", lambda: is_sparse(latent))

    def start(self, model: ReadModel, rng: Generator) -> State:
        _predictor(model)
        return {}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        latent = _predictor(model)
        if "effective_size" in state:
            pulls, total = statistics.since(saved_statistics(state))[:2]
            columns = np.ascontiguousarray(state["points"].T)
            gain = linear.log_likelihood(latent.rows, latent.link, columns, pulls, total)
            weights, _, size = kernels.reweight(state["weights"], gain, 1.0)
            if size >= 0.5 * len(weights):
                return {**state, **statistics.arrays(), "weights": weights}
        half = round(0.5 * self.particles * min(max(_FULL_UP_TO / model.size, 0.2), 1))
        what = f"{2 * half:,} draws times {model.size:,} parameters"
        advice = "use fewer arms, or fewer draws through backend=pmb.backends.Sparse(particles=...)"
        checks.fits(what, 2 * half * model.size, advice)
        points, effective_size = sample(latent, statistics, half, 2, rng)
        return {
            **statistics.arrays(),
            "points": np.ascontiguousarray(points.reshape(model.size, -1)).T,
            "weights": np.full(2 * half, 0.5 / half),
            "effective_size": np.array(effective_size),
        }

    def limits_blas(self, model: ReadModel) -> bool:
        return not model.has_own_mean

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        points: Floats = sample(_predictor(model), statistics, draws, chains, rng)[0]
        return Chains(np.moveaxis(points, 0, 2))

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        """It is left to SMC, which reaches furthest where only the arms' own effects are many."""
        if isinstance(target_of(model), MultilevelTarget):
            return float(SMC(self.particles).fit(model, statistics, rng)["log_evidence"])
        advice = "compare such models by az.loo of posterior(log_densities=True)"
        checks.fits("the parameters behind the evidence", model.size, advice, _WIDEST_FOR_EVIDENCE)
        return None

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        """The effective size allows for the weights, and for the slowest parameter's mixing."""
        weights = state["weights"]
        share = 1 / (len(weights) * (weights @ weights))
        return {"particles": len(weights), "effective_size": float(share * state["effective_size"])}
