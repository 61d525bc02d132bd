"""The likelihood of per-arm statistics, as one graph for ``agent.model``, NUTS and SMC."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.random.basic import BernoulliRV, BinomialRV, ExponentialRV, NormalRV, PoissonRV
from pytensor.tensor.random.op import RandomVariable

from pmbandit import families
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.inputs import Inputs
from pmbandit.models.copying import resized
from pmbandit.models.distributions import SalesRV
from pmbandit.models.graphs import (
    Graph,
    constant,
    depends_on,
    find_link,
    logp,
    parameters_of,
    shape_of,
    substitute,
    uses_values,
)
from pmbandit.models.means import mean_of
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import LOGIT, PROBIT

type Linked = Callable[[int, Graph, Graph, Graph], Graph]

_INVERSE_LINKS = {PROBIT: pm.math.invprobit, LOGIT: pm.math.invlogit}
_TOTALS = {PROBIT: "ProbitTotals", LOGIT: "LogitTotals"}


def weighted(count: Graph, log_value: Graph) -> Graph:
    """Their product, in which a count of 0 cancels a log value of −∞."""
    return pt.switch(pt.eq(count, 0), 0.0, count * log_value)


def whole_pulls(counts: Floats) -> tuple[Ints, Floats]:
    """Each count's position once for each of its pulls, and weights that make up for fractions."""
    whole = np.maximum(np.round(counts), counts > 0).astype(np.int64)
    each = np.repeat(np.arange(len(counts)), whole)
    return each, counts[each] / whole[each]


def portable_term(link: int, eta: Graph, successes: Graph, failures: Graph) -> Graph:
    """s·log F(η) + f·log F(−η) in standard ops, with a finite value and gradient at any η."""
    if link == LOGIT:
        return -successes * pt.softplus(-eta) - failures * pt.softplus(eta)
    size = pt.switch(eta < 0, -eta, eta)
    unlikely = pt.log(0.5 * pt.erfcx(size * math.sqrt(0.5))) - 0.5 * size**2
    likely = pt.log1p(-pt.exp(unlikely))
    return pt.switch(
        eta < 0, successes * unlikely + failures * likely, successes * likely + failures * unlikely
    )


class Likelihood:
    """The distribution of ``reward``: its family, and its parameters by arm as graphs.

    The parameters are η (under a link) or p, the Poisson or exponential mean, or μ and σ.
    """

    name, dim = "reward", "arm"
    """The outcome's name, and the dimension along which it lies."""
    inputs: Inputs | None = None
    row_data: Mapping[str, Graph] = {}
    """For a row model, the variables on which the graphs stand: ``arm_idx``, then the inputs."""

    def __init__(self, reward: Graph, variables: list[Graph], arms: int | None = None) -> None:
        self.reward, self.arms = reward, shape_of(reward)[0] if arms is None else arms
        self._variables = variables
        self.link: int | None = None
        op = reward.owner.op
        given = parameters_of(reward) if isinstance(op, RandomVariable) else []
        if isinstance(op, BernoulliRV):
            self.family = families.BERNOULLI
            if found := find_link(given[0], [*variables, *self.row_data.values()]):
                self.link, given = found[0], [found[1]]
        elif isinstance(op, PoissonRV):
            self.family = families.POISSON
        elif isinstance(op, ExponentialRV):
            self.family = families.EXPONENTIAL
        elif isinstance(op, NormalRV):
            unknown = depends_on(given[1], variables)
            self.family = families.GAUSSIAN_UNKNOWN_SIGMA if unknown else families.GAUSSIAN
        elif isinstance(op, SalesRV):
            self.family = families.SALES
        else:
            name = str(op.name or type(op).__name__).removesuffix("_rv").removesuffix("RV")
            name = name.lstrip("_")
            whole = not reward.dtype.startswith("float")
            self.family = replace(families.ANY, name=name, whole=whole, needs="rewards")
        self._unexpanded = [x.astype("float64") for x in given if self.family.needs != "rewards"]
        self.parameters = [self.by_entry(x) for x in self._unexpanded]

    def no_data(self) -> Statistics:
        """The statistics of no pulls."""
        return Statistics.empty(self.arms)

    def row_values(self, arms: Ints, inputs: Floats) -> list[Any]:
        """Data rows as the values of ``row_data``."""
        return []

    def data_name(self, key: str) -> str:
        """What a conditioned model calls an array of ``data``."""
        return f"{self.name}_{key}"

    def by_entry(self, graph: Graph) -> Graph:
        """The graph as floats with one entry per arm."""
        graph = graph.astype("float64")
        return graph if graph.type.shape == (self.arms,) else pt.broadcast_to(graph, (self.arms,))

    def known_numbers(self, graph: Graph) -> tuple[float, ...] | int | None:
        """A parameter's fixed value for each arm, or the column of inputs that it is, or None."""
        if uses_values(graph, self._variables):
            return None
        return tuple(np.broadcast_to(constant(self.at_probe(graph)), self.arms).tolist())

    def at_probe(self, graph: Graph) -> Graph:
        """The graph at one pull of each arm and with all parameters 0."""
        return substitute(graph, {x: pt.zeros(shape_of(x), x.dtype) for x in self._variables})

    def score(self) -> Graph:
        """The mean reward of each arm, or η under a link."""
        if self.parameters:
            return self.parameters[0]
        try:
            return self.by_entry(mean_of(self.reward))
        except (NotImplementedError, pm.exceptions.UndefinedMomentException):
            raise UnsupportedModel(
                f"PyMC knows no mean for a {self.family.name} reward: say what to maximise with "
                f'pm.Deterministic("mean_reward", ..., dims="{self.dim}")'
            ) from None

    def data(self, statistics: Statistics) -> dict[str, Any]:
        """The arrays that ``terms`` takes. Floats, so that no count is cut off or wraps around."""
        if self.family.needs != "rewards":
            return self._sufficient(statistics)
        rows = statistics.rewards[statistics.rewards[:, 2] != 0]
        weights = rows[:, 2].copy()
        if self.family.whole and len(rows):
            rows, back = np.unique(rows[:, :2], axis=0, return_inverse=True)
            weights = np.bincount(back.ravel(), weights)
        if not len(rows):  # compiled code takes no empty arrays
            rows, weights = np.array([[0.0, 1.0]]), np.zeros(1)
        return {"pulled": rows[:, 0].astype(np.int64), "seen": rows[:, 1].copy(), "weight": weights}

    def data_in_parts(self, statistics: Statistics, most: int) -> list[list[Any]]:
        """The arrays of ``data`` for parts of about ``most`` entries, whose terms add up."""
        arrays = list(self.data(statistics).values())
        if len(arrays[0]) <= most or (self.parameters and not self.row_data):
            return [arrays]
        count = math.ceil(len(arrays[0]) / most)
        return [list(x) for x in zip(*(np.array_split(x, count) for x in arrays), strict=True)]

    def _sufficient(self, statistics: Statistics) -> dict[str, Any]:
        data = {"pulls": statistics.pulls, "total": statistics.total}
        if len(self.parameters) == 2:
            data["squares"] = np.nan_to_num(statistics.squares)
        return data

    def terms(self, data: Mapping[str, Graph], linked: Linked = portable_term) -> Graph:
        """The log likelihood of each arm, or of each kept reward."""
        if self.family.needs == "rewards":
            return weighted(data["weight"], self.log_density(data["pulled"], data["seen"]))
        return self._totals(linked, data["total"], *self._given(data))

    def on_data(self, graph: Graph, data: Mapping[str, Graph]) -> Graph:
        """A graph of the parameters, at the entries that ``data`` hold."""
        return graph

    def _given(self, data: Mapping[str, Graph]) -> list[Graph]:
        return [data["pulls"], *self.parameters, *([data["squares"]] if "squares" in data else [])]

    def _totals(self, linked: Linked, total: Graph, n: Graph, mean: Graph, *rest: Graph) -> Graph:
        """Each arm's log likelihood. Poisson totals do not determine its term −Σ log r!."""
        if self.link is not None:
            return linked(self.link, mean, total, n - total)
        if self.family.code == tally.BERNOULLI:
            value = weighted(total, pt.log(mean)) + weighted(n - total, pt.log1p(-mean))
            return pt.switch((mean >= 0) & (mean <= 1), value, -np.inf)
        if self.family.code == tally.POISSON:
            return pt.switch(mean >= 0, weighted(total, pt.log(mean)) - n * mean, -np.inf)
        if self.family.code == tally.EXPONENTIAL:
            return pt.switch(mean > 0, -n * pt.log(mean) - total / mean, -np.inf)
        sigma, squares = rest
        spread = squares + n * (total / pt.switch(n > 0, n, 1.0) - mean) ** 2
        value = -n * (pt.log(sigma) + 0.5 * math.log(2 * math.pi)) - 0.5 * spread / sigma**2
        return pt.switch(sigma > 0, value, -np.inf)

    def _predictive(self, n: Graph, mean: Graph, *rest: Graph) -> Graph:
        """The distribution of each arm's total."""
        *sigma, size = rest
        if self.family.code == tally.BERNOULLI:
            p = mean if self.link is None else _INVERSE_LINKS[self.link](mean)
            total = pm.Binomial.dist(pt.round(n).astype("int64"), p, size=size)
        elif self.family.code == tally.POISSON:
            total = pm.Poisson.dist(n * mean, size=size)
        elif self.family.code == tally.EXPONENTIAL:
            total = pm.Gamma.dist(pt.maximum(n, 1e-300), 1 / mean, size=size)
        else:
            total = n * mean + pt.sqrt(n) * pm.Normal.dist(0, sigma[0], size=size)
        return total.astype("float64")

    def totals(self, statistics: Statistics) -> Graph:
        """A random graph of each arm's total in data like these; before any, of one pull each."""
        if not statistics.pulls.any():
            return self.reward
        if self.family.needs != "rewards":
            return self._predictive(pt.as_tensor(statistics.pulls), *self.parameters, None)
        arms, weights = whole_pulls(statistics.pulls)
        return pt.zeros(self.arms)[arms].inc(weights * self.pulls(arms))

    def pulls(self, arms: Ints) -> Graph:
        """A random graph of one reward for each entry of ``arms``."""
        if (plain := self._plain_pulls(pt.as_tensor(arms))) is not None:
            return plain
        turn = pd.Series(arms).groupby(arms).cumcount().to_numpy()  # numbers each arm's pulls
        return resized(self.reward, int(turn.max()) + 1, self._variables, True)[turn, arms]

    def _plain_pulls(self, arms: Graph, takes_vectors: bool = False) -> Graph | None:
        """``pulls``, for a distribution whose parameters can be picked by arm."""
        op = self.reward.owner.op
        if not isinstance(op, RandomVariable) or max(op.ndims_params, default=0) > takes_vectors:
            return None
        given = (
            pt.broadcast_to(x, (self.arms, x.shape[-1]) if core else (self.arms,))[arms]
            for x, core in zip(parameters_of(self.reward), op.ndims_params, strict=True)
        )
        return op.make_node(self.reward.owner.inputs[0], None, *given).outputs[1]

    def log_density(self, arms: Graph, rewards: Graph) -> Graph:
        """The log density of each reward under its own arm."""
        if self.link is not None:  # PyMC's own density loses its digits in the tails
            return portable_term(self.link, self.parameters[0][arms], rewards, 1 - rewards)
        if (plain := self._plain_pulls(arms, takes_vectors=True)) is not None:
            return logp(plain, rewards.astype(self.reward.dtype), self._variables)
        every = pt.broadcast_to(rewards[:, None], (rewards.shape[0], self.arms))
        under_all = logp(self.reward, every.astype(self.reward.dtype), self._variables)
        return (under_all * 1.0)[pt.arange(arms.shape[0]), arms]

    def observe(self, statistics: Statistics, linked: Linked) -> None:
        """Add the data to the enclosing model, which holds this likelihood's variables."""
        dims = None if self.family.needs == "rewards" else "arm"
        arrays = self.data(statistics).items()
        self._observe({k: pm.Data(self.data_name(k), v, dims=dims) for k, v in arrays}, linked)

    def _observe(self, data: Mapping[str, Graph], linked: Linked) -> None:
        if self.family.needs == "rewards":
            pm.Potential(self.name, self.terms(data))
            return
        pm.CustomDist(
            self.name,
            *self._given(data),
            logp=partial(self._totals, linked),
            dist=self._predictive,
            class_name="Totals" if self.link is None else _TOTALS[self.link],
            observed=data["total"],
            dims=self.dim,
        )


def binomial_data(model: pm.Model) -> list[tuple[int, Graph, Graph, Graph]]:
    """(link, η, successes, trials) of each observed probit or logit variable of a model."""
    found = []
    for rv in model.observed_RVs:
        op, successes = rv.owner.op, model.rvs_to_values[rv]
        ours = [link for link, name in _TOTALS.items() if name in type(op).__name__]
        if ours:
            trials, eta = parameters_of(rv)[:2]
            found.append((ours[0], eta, successes, trials))
        elif isinstance(op, BernoulliRV | BinomialRV):
            *trials, p = parameters_of(rv)
            if linked := find_link(p, model.free_RVs):
                found.append((*linked, successes, trials[0] if trials else pt.ones(())))
    return found
