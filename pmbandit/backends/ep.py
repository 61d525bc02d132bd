"""The ``ep`` backend: a Gaussian approximation of a probit, logit or Poisson regression."""

import warnings
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Backend, Chains, Live, State, linear_predictor
from pmbandit.backends.online_ep import OnlineEP
from pmbandit.errors import SamplingWarning, UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.ep import approximate, shift
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.random import Stream, new_streams, standard_normal
from pmbandit.numerics.rows import Span, observed_rows
from pmbandit.numerics.terms import LOG

_LINKS = (PROBIT, LOGIT, LOG)


def _online(model: ReadModel) -> OnlineEP | None:
    latent = model.row_predictor
    return None if latent is None else model.once("online ep", lambda: OnlineEP(latent))


class EP(Backend):
    """Expectation propagation: a fast approximation for probit, logit and Poisson regressions.

    The posterior is replaced by the Gaussian that matches its moments arm by arm. A pass costs
    K·r² for K arms with data, where r is the smaller of K and the number of coefficients; the
    number of observations does not matter, and discounted counts are served.

    With one coefficient per arm, the means, sds and evidence are exact. Otherwise expect means
    within 0.05 posterior sd, sds within 5% and the log evidence within 0.2; where the data nearly
    separate under a wide prior, sds can be a third too small. A Gaussian has no skew, so the tails
    of an arm with hardly any successes are wrong: check with ``compare_backends``.

    With a row per pull it works online, and takes Poisson rewards too. A new row costs d² for the
    d coefficients that are tied to its own, and those are refitted whenever their rows have grown
    by a quarter or their mean has moved far. The result depends a little on the order of the rows.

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
        linear_predictor(model, self.name, _LINKS)
        try:
            return {} if _online(model) else {"sites": np.zeros((2, model.arms))}
        except NotRecognised as reason:
            raise UnsupportedModel(
                f"ep cannot serve this model: {reason}; use backend='nuts'"
            ) from None

    def limits_blas(self, model: ReadModel) -> bool:
        return model.row_predictor is not None and not model.has_own_mean

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        if online := _online(model):
            new = online.updated(state, statistics, (self.tolerance, self.max_passes))
            if not new["converged"] and new["converged"] is not state.get("converged"):
                self._warn()
            return new
        latent = linear_predictor(model, self.name, _LINKS)
        successes, failures = statistics.total, statistics.failures
        rows = observed_rows(latent.design.toarray(), latent.offset, successes, failures)
        seen = successes + failures > 0
        earlier = state["sites"].compress(seen, axis=1)
        fit = approximate(rows, earlier, self.tolerance, self.max_passes, latent.link)
        if not fit.mismatch < self.tolerance:
            self._warn()
        sites = np.zeros((2, len(seen)))
        sites[:, seen] = fit.sites
        parts = fit._asdict() | rows.span._asdict() | {"sites": sites}
        return {name: np.asarray(part) for name, part in parts.items()}

    def _warn(self) -> None:
        warnings.warn(
            f"ep has not converged in {self.max_passes} passes; raise max_passes, or use "
            "backend='smc' or 'nuts'",
            SamplingWarning,
            stacklevel=3,
        )

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        if online := _online(model):
            return online.draw(state, n, new_streams(rng))
        stream, mean = new_streams(rng), state["mean"]
        inside = shift(mean, state["root"], standard_normal(stream, n, len(mean)))
        return Span(state["columns"], state["basis"]).complete(stream, inside, model.size)

    def draw_scores(
        self, model: ReadModel, state: State, inputs: Floats, stream: Stream
    ) -> Floats | None:
        online = _online(model)
        return None if online is None else online.draw_scores(state, inputs, stream)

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
        if online := _online(model):
            return online.log_evidence(live(), statistics, (self.tolerance, self.max_passes))
        return float(live()["log_evidence"])

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        converged = state["converged"] if _online(model) else state["mismatch"] < self.tolerance
        return {
            "approximate": True,
            "converged": bool(converged),
            "passes": int(state["passes"]),
        }
