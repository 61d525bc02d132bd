"""The ``ep`` backend: a Gaussian approximation of a probit posterior."""

import warnings
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Backend, Chains, Live, State, probit_design
from pmbandit.errors import SamplingWarning
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.ep import approximate, shift
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import new_streams, standard_normal
from pmbandit.numerics.rows import Span, observed_rows


class EP(Backend):
    """Expectation propagation: a fast approximation for wide probit designs.

    The posterior is replaced by the Gaussian that matches its moments arm by arm. A pass costs
    K·r² for K arms with data, where r is the smaller of K and the number of coefficients; the
    number of observations does not matter, and discounted counts are served.

    With one coefficient per arm, the means, sds and evidence are exact. Otherwise expect means
    within 0.05 posterior sd, sds within 5% and the log evidence within 0.2; where the data nearly
    separate under a wide prior, sds can be a third too small. A Gaussian has no skew, so the tails
    of an arm with hardly any successes are wrong: check with ``compare_backends``.

    Parameters
    ----------
    tolerance : float
        Passes end once no arm's mean or sd would move by this many posterior sds.
    max_passes : int
        A fit that needs more passes ends with a ``SamplingWarning``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(2, sigma=1), backend="ep", seed=1)
    >>> agent.update([0, 1], [2, 7], trials=[6, 8])
    >>> round(agent.log_evidence(), 3)
    -8.931
    """

    name = "ep"
    approximate = True

    def __init__(self, tolerance: float = 1e-4, max_passes: int = 500) -> None:
        self.tolerance = checks.number("tolerance", tolerance, above=0)
        self.max_passes = checks.whole("max_passes", max_passes)

    def start(self, model: ReadModel, rng: Generator) -> State:
        return {"sites": np.zeros((2, len(probit_design(model, self.name)[1])))}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        successes, failures = statistics.total, statistics.failures
        rows = observed_rows(*probit_design(model, self.name), successes, failures)
        seen = successes + failures > 0
        earlier = state["sites"].compress(seen, axis=1)
        fit = approximate(rows, earlier, self.tolerance, self.max_passes)
        if not fit.mismatch < self.tolerance:
            warnings.warn(
                f"ep has not converged in {self.max_passes} passes; raise max_passes, or use "
                "backend='smc' or 'nuts'",
                SamplingWarning,
                stacklevel=2,
            )
        sites = np.zeros((2, len(seen)))
        sites[:, seen] = fit.sites
        parts = fit._asdict() | rows.span._asdict() | {"sites": sites}
        return {name: np.asarray(part) for name, part in parts.items()}

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        stream, mean = new_streams(rng), state["mean"]
        inside = shift(mean, state["root"], standard_normal(stream, n, len(mean)))
        return Span(state["columns"], state["basis"]).complete(stream, inside, model.size)

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        """The fit is not random, so one serves all chains."""
        return Chains(self.draw(model, live(), chains * draws, rng).reshape(chains, draws, -1))

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float:
        return float(live()["log_evidence"])

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        return {
            "approximate": True,
            "converged": bool(state["mismatch"] < self.tolerance),
            "passes": int(state["passes"]),
        }
