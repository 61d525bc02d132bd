"""Independent conjugate arms whose posterior follows from sums other than the rewards' totals."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pytensor.compile.ops import TypeCastingOp
from pytensor.tensor.basic import Alloc
from pytensor.tensor.random.basic import CategoricalRV, DirichletRV, ExponentialRV, PoissonRV
from pytensor.tensor.shape import SpecifyShape
from scipy import special

from pmbandit.history import Statistics
from pmbandit.models.conjugacy import gamma_rates, own_parameter
from pmbandit.models.distributions import CensoredTimeRV, RatingRV
from pmbandit.models.graphs import (
    Graph,
    constant,
    depends_on,
    is_polynomial,
    parameters_of,
    substitute,
    uses_values,
)
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.predictor import NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.row_functions import ByRow
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.numerics import conjugate, tally
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.random import Stream

type Fit = Mapping[str, Floats]


class SummedArms(ABC):
    """A fit holds ``sums``, with a column per arm. Each round adds those of its new data."""

    @abstractmethod
    def _sums(self, statistics: Statistics) -> Floats: ...

    @abstractmethod
    def draw(self, fit: Fit, n: int, stream: Stream) -> Floats:
        """Independent draws, one per row."""

    @abstractmethod
    def log_evidence(self, fit: Fit) -> float:
        """The log probability of the rewards, under a proper prior."""

    def updated(self, fit: Fit, statistics: Statistics) -> Fit:
        """The fit after the rows that it has not seen. An empty one has seen none."""
        if (rows := statistics.rows) is None or not fit or not rows.known:
            return {"sums": self._sums(statistics)}
        new = statistics.take(slice(rows.known, None))
        return {"sums": rows.faded * fit["sums"] + self._sums(new)}

    def improper(self, statistics: Statistics, was_proper: bool = False) -> Mask | None:
        """The arms whose posterior is not yet a distribution, or None if there are none."""
        return None

    def marginals(self, fit: Fit) -> tuple[int, Floats] | None:
        """The mean rewards' family and posteriors, as ``numerics.conjugate`` takes them."""
        return None


class GammaRates(SummedArms):
    """Poisson counts or exponential times, at an arm's own rate times a known factor of the row.

    The likelihood is rate^events·exp(−rate·exposure). The sums are those two, and the logarithm of
    what is left.
    """

    def __init__(self, prior: Prior, likelihood: RowLikelihood) -> None:
        self._arms, self._is_count = (
            likelihood.arms,
            isinstance(likelihood.reward.owner.op, PoissonRV),
        )
        time = pt.dvector()
        rate, ended = _rate_and_ending(likelihood, time, prior.variables)
        own = _by_arm(_own_factor(rate, prior.variables), likelihood)
        self._at, self._power, self._prior = gamma_rates(prior, own)
        self._factor = ByRow(prior, likelihood, likelihood.by_entry(rate))
        self._ended = ByRow(prior, likelihood, likelihood.by_entry(ended), time)
        self._family = self._family_of_means(prior, likelihood)

    def _family_of_means(self, prior: Prior, likelihood: RowLikelihood) -> int | None:
        """POISSON if the mean reward is the rate, and EXPONENTIAL if it is its inverse."""
        mean = likelihood.score() if likelihood.own_mean is None else likelihood.own_mean
        try:
            at, power = own_parameter(prior, _by_arm(mean, likelihood), (1, -1))
        except NotRecognised:
            return None
        if not np.array_equal(at, self._at):
            return None
        return tally.POISSON if power == self._power else tally.EXPONENTIAL

    def _sums(self, statistics: Statistics) -> Floats:
        assert statistics.rows is not None
        (arms, inputs, rewards, *_), ones = statistics.rows, np.ones((1, self._arms))
        factor = self._factor(ones, arms, inputs)[:, 0]
        events, length = statistics.total, statistics.pulls
        if not self._is_count:
            events, length = length * self._ended(ones, arms, inputs, rewards)[:, 0], events
        terms = events, length * factor, special.xlogy(events, factor)
        return np.array([np.bincount(arms, x, self._arms) for x in terms], np.float64)

    def _posteriors(self, fit: Fit) -> Floats:
        posteriors = fit["sums"].copy()
        posteriors[:2] += self._prior
        return posteriors

    def draw(self, fit: Fit, n: int, stream: Stream) -> Floats:
        family = tally.POISSON if self._power == 1 else tally.EXPONENTIAL
        points = np.empty((self._arms, n))
        points[self._at] = conjugate.draws(family, self._posteriors(fit), n, stream)[0]
        return points.T

    def log_evidence(self, fit: Fit) -> float:
        (p, q, rest), (p0, q0) = self._posteriors(fit), self._prior
        gain = special.gammaln(p) - special.gammaln(p0) + p0 * np.log(q0) - p * np.log(q)
        return float((gain + rest).sum())

    def improper(self, statistics: Statistics, was_proper: bool = False) -> Mask | None:
        if was_proper and statistics.rows and statistics.rows.faded == 1:
            return None
        found: Mask = (self._posteriors(self.updated({}, statistics))[:2] <= 0).any(axis=0)
        return found if found.any() else None

    def marginals(self, fit: Fit) -> tuple[int, Floats] | None:
        if self._family is None:
            return None
        return self._family, np.vstack([self._posteriors(fit)[:2], np.zeros(self._arms)])


class DirichletArms(SummedArms):
    """One of a few rewards, with a Dirichlet prior on each arm's chances. The sums are counts."""

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        (rv, *others), (p, *scores) = prior.variables, parameters_of(likelihood.reward)
        if others or not isinstance(rv.owner.op, DirichletRV) or prior.model.potentials:
            raise NotRecognised("its prior is not Dirichlet")
        if getattr(prior.model.rvs_to_transforms[rv], "name", None) != "simplex":
            raise NotRecognised(f"{rv.name!r} has a transform of its own")
        p, (shape,) = _by_arm(p, likelihood), prior.layout.shapes
        wanted = prior.probes.reshape(-1, *shape)
        if not is_polynomial(p, [rv]) or not np.array_equal(prior.at_probes(p), wanted):
            raise NotRecognised("its arms do not each have chances of their own")
        if any(depends_on(x, [rv, *likelihood.row_data.values()]) for x in scores):
            raise NotRecognised("its scores are not fixed")
        self._scores = constant(scores[0]).ravel() if scores else np.arange(shape[-1])
        if shape != (likelihood.arms, len(np.unique(self._scores))):
            raise NotRecognised("its arms do not each have chances of the same distinct scores")
        self._prior = np.broadcast_to(constant(parameters_of(rv)[0]), shape).T

    def _sums(self, statistics: Statistics) -> Floats:
        arms, rewards, weights = statistics.rewards.T
        if (rows := statistics.rows) is not None:
            arms, rewards, weights = rows.arms, rows.rewards, statistics.pulls
        nearest = np.abs(rewards[:, None] - self._scores).argmin(axis=1)
        cells = nearest * self._prior.shape[1] + arms.astype(np.int64)
        return np.bincount(cells, weights, self._prior.size).reshape(self._prior.shape) + 0.0

    def draw(self, fit: Fit, n: int, stream: Stream) -> Floats:
        shapes = (self._prior + fit["sums"]).T
        posteriors = np.array([shapes.ravel(), np.ones(shapes.size), np.zeros(shapes.size)])
        sizes = conjugate.draws(tally.POISSON, posteriors, n, stream)[0].reshape(*shapes.shape, n)
        return np.asarray(sizes / sizes.sum(axis=1, keepdims=True)).reshape(shapes.size, n).T

    def log_evidence(self, fit: Fit) -> float:
        def log_beta(shapes: Floats) -> float:
            return float(special.gammaln(shapes).sum() - special.gammaln(shapes.sum(axis=0)).sum())

        return log_beta(self._prior + fit["sums"]) - log_beta(self._prior)


def summed_arms(prior: Prior, likelihood: Likelihood) -> SummedArms | None:
    """None for another likelihood. ``NotRecognised`` if the rest of the model does not suit it."""
    op = likelihood.reward.owner.op
    if prior.model.observed_RVs or not prior.variables:
        return None
    if isinstance(op, CategoricalRV | RatingRV):
        return DirichletArms(prior, likelihood)
    has_rate = isinstance(op, PoissonRV | ExponentialRV | CensoredRV | CensoredTimeRV)
    return (
        GammaRates(prior, likelihood)
        if has_rate and isinstance(likelihood, RowLikelihood)
        else None
    )


def _rate_and_ending(
    likelihood: Likelihood, time: Graph, variables: list[Graph]
) -> tuple[Graph, Graph]:
    """The graphs of each row's rate, and of whether its time is that of an event."""
    reward, op, ended = likelihood.reward, likelihood.reward.owner.op, pt.constant(True)
    if isinstance(op, CensoredRV):
        reward, lower, upper = reward.owner.inputs[:3]
        if (
            depends_on(lower, [*variables, *likelihood.row_data.values()])
            or constant(lower).max() > 0
        ):
            raise NotRecognised("its reward is censored from below")
        if not isinstance(reward.owner.op, ExponentialRV):
            raise NotRecognised("its likelihood has no conjugate prior")
        ended = time < upper
    elif isinstance(op, CensoredTimeRV):
        ended = pt.eq(parameters_of(reward)[1], 0)
    if uses_values(ended, variables):
        raise NotRecognised("its censoring depends on its parameters")
    first = parameters_of(reward)[0]
    return 1 / first if isinstance(reward.owner.op, ExponentialRV) else first, ended


def _own_factor(rate: Graph, variables: list[Graph]) -> Graph:
    """The one factor of a product that holds parameters.

    It is read off the graph, since an input could hide a further term from any probes.
    """
    if (node := rate.owner) is None:
        return rate
    op = getattr(node.op, "scalar_op", node.op)
    varying = [at for at, x in enumerate(node.inputs) if uses_values(x, variables)]
    divides = isinstance(op, ps.Reciprocal) or (isinstance(op, ps.TrueDiv) and varying == [1])
    keeps = isinstance(op, ps.Mul | ps.TrueDiv | ps.Second | Alloc | SpecifyShape | TypeCastingOp)
    keeps |= isinstance(op, ps.Cast) and rate.dtype == "float64"
    if len(varying) != 1 or not (divides or keeps):
        return rate
    inner = _own_factor(node.inputs[varying[0]], variables)
    return 1 / inner if divides else inner


def _by_arm(graph: Graph, likelihood: Likelihood) -> Graph:
    """A graph by row that uses no input, with a row for each arm."""
    if not isinstance(likelihood, RowLikelihood):
        return graph
    data = list(likelihood.row_data.values())
    if uses_values(graph, data[1:]):
        raise NotRecognised("its inputs do more than multiply each arm's own parameter")
    rows = likelihood.row_values(*likelihood.probe_rows(likelihood.arms))
    return substitute(graph, {x: pt.as_tensor(y) for x, y in zip(data, rows, strict=True)})
