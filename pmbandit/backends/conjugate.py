"""Exact draws for independent arms with conjugate priors."""

from numpy.random import Generator

from pmbandit.backends.base import Backend, Live, State, saved_statistics
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.conjugacy import ConjugateArms
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats


def _arms(model: ReadModel) -> ConjugateArms:
    if model.conjugate is None:
        raise UnsupportedModel(
            "conjugate serves only independent Beta, Gamma or Normal arms, and "
            f"{model.why_not_conjugate}; use backend='smc' or 'nuts'"
        )
    return model.conjugate


class Conjugate(Backend):
    """Closed forms for Beta, Gamma, Normal and Normal-inverse-Gamma arms.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> pmb.ThompsonSampling(pmb.models.bernoulli(3)).backend
    Conjugate()
    """

    name = "conjugate"

    def start(self, model: ReadModel, rng: Generator) -> State:
        _arms(model)
        return {}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        return statistics.arrays()

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        return _arms(model).draw(saved_statistics(state), n, rng)

    def closed_form(self, model: ReadModel) -> bool:
        return not model.has_own_mean

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float:
        return _arms(model).log_evidence(statistics)
