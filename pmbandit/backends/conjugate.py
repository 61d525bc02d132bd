"""Exact draws for independent arms with conjugate priors, and for linear regressions."""

from numpy.random import Generator

from pmbandit.backends.base import Backend, Live, State, saved_statistics
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.conjugacy import ConjugateArms
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.random import Stream, new_streams


def _arms(model: ReadModel) -> ConjugateArms:
    if model.conjugate is None:
        raise UnsupportedModel(
            "conjugate serves only independent Beta, Gamma, Normal or Dirichlet arms, or a linear "
            f"regression with a row per pull, and {model.why_not_conjugate}; "
            "use backend='smc' or 'nuts'"
        )
    return model.conjugate


class Conjugate(Backend):
    """Closed forms for independent arms with conjugate priors, and for linear regressions.

    The arms' priors are Beta, Gamma, Normal, Normal-inverse-Gamma or Dirichlet. Counts may have an
    exposure, and exponential times may be censored.

    A regression has a row per pull, Normal rewards, and Normal or flat coefficients. Its noise is
    known, or it has a conjugate prior and the coefficients' prior sds are multiples of it. A new
    row costs d² for the d coefficients that are tied to its own, however many rows came before.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> pmb.ThompsonSampling(pmb.models.bernoulli(3)).backend
    Conjugate()
    """

    name = "conjugate"

    def start(self, model: ReadModel, rng: Generator) -> State:
        if model.running_fit is None:
            _arms(model)
        return {}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        if (exact := model.running_fit) is not None:
            return exact.updated(state, statistics)
        return statistics.arrays()

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        if (exact := model.running_fit) is not None:
            return exact.draw(state, n, new_streams(rng))
        return _arms(model).draw(saved_statistics(state), n, rng)

    def draw_scores(
        self, model: ReadModel, state: State, inputs: Floats, stream: Stream
    ) -> Floats | None:
        exact = model.linear_gaussian
        return exact.draw_scores(state, inputs, stream) if exact else None

    def closed_form(self, model: ReadModel) -> bool:
        return model.conjugate is not None and not model.has_own_mean

    def marginals(self, model: ReadModel, state: State) -> tuple[int, Floats] | None:
        return model.summed.marginals(state) if model.summed is not None and state else None

    def limits_blas(self, model: ReadModel) -> bool:
        return model.linear_gaussian is not None and not model.has_own_mean

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float:
        if (exact := model.running_fit) is not None:
            return exact.log_evidence(exact.updated({}, statistics))
        return _arms(model).log_evidence(statistics)
