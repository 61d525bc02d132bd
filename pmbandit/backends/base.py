"""The backend protocol."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from pmbandit import checks
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.predictor import LinearPredictor
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.numerics.random import Stream, categorical, new_streams
from pmbandit.numerics.terms import IDENTITY, LOG

_LINKS = {PROBIT: "probit", LOGIT: "logit", LOG: "log", IDENTITY: "the identity"}

type State = Mapping[str, NDArray[Any]]
type Live = Callable[[], State]
"""Gives the agent's own state, brought up to date, to a method that needs it."""


class Chains(NamedTuple):
    """Independent chains of draws."""

    points: Floats
    """Shape (chain, draw, ``model.size``)."""
    stats: Mapping[str, NDArray[Any]] = {}
    """ArviZ's ``sample_stats``, each of shape (chain, draw)."""
    backend: "Backend | None" = None
    """The backend that drew them, if it is not the one that was asked."""


class Backend(ABC):
    """Computes a posterior. A backend holds only settings; all that changes is in a state.

    A state is a dict of arrays that is replaced, never changed, so that it can be saved and
    undone. A point is a vector of ``model.size`` numbers; ``model.points`` makes points from named
    values, and ``model.values`` reads them. Subclasses write ``update`` and ``draw``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> class BetaDraws(pmb.backends.Backend):
    ...     def update(self, model, state, statistics, rng):
    ...         return {"a": 1 + statistics.total, "b": 1 + statistics.failures}
    ...     def draw(self, model, state, n, rng):
    ...         return model.points({"rate": rng.beta(state["a"], state["b"], (n, model.arms))})
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(2), BetaDraws(), seed=1)
    >>> agent.update([0, 1], [5, 45], trials=50)
    >>> agent.select()
    1
    """

    name: str = "custom"
    approximate: ClassVar[bool] = False
    """Whether the draws stay off the posterior however many are taken."""
    needs_whole_counts: bool = False
    """Whether discounted data must be refused."""

    def start(self, model: ReadModel, rng: Generator) -> State:
        """The state before any data. Raise ``UnsupportedModel`` here, and keep this cheap.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        rng
            The only source of random numbers to use.

        Returns
        -------
        dict
            Arrays by name. By default there are none.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> model = pmb.ThompsonSampling(pmb.models.bernoulli(2)).read_model
        >>> pmb.backends.Conjugate().start(model, np.random.default_rng(1))
        {}
        """
        return {}

    @abstractmethod
    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        """Fit the data. The earlier state may save work, and must not be changed.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        state
            The one from ``start``, or from the last ``update``.
        statistics
            All data so far, possibly none.
        rng
            The only source of random numbers to use.

        Returns
        -------
        dict
            The new state, as arrays by name.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.update(model, backend.start(model, rng), agent.statistics, rng)
        """

    @abstractmethod
    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        """Make joint draws from the posterior.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        state
            One that ``update`` returned.
        n
            The number of draws.
        rng
            The only source of random numbers to use.

        Returns
        -------
        array
            Points, of shape (n, ``model.size``).

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.fit(model, agent.statistics, rng)
        >>> backend.draw(model, state, 5, rng).shape
        (5, 2)
        """

    def draw_scores(
        self, model: ReadModel, state: State, inputs: Floats, stream: Stream
    ) -> Floats | None:
        """A joint draw of the arms' predictors at each row of inputs, as (arms, rows).

        It is for a backend that can do without drawing the parameters. Others give None.
        """
        serving = self.serving(model, state)
        return None if serving is self else serving.draw_scores(model, state, inputs, stream)

    def serving(self, model: ReadModel, state: State) -> "Backend":
        """The backend that a state belongs to, which is another only if this one delegates."""
        return self

    def atoms(self, model: ReadModel, state: State) -> tuple[Floats, Floats] | None:
        """The finite sample that ``draw`` picks from, which makes propensities exact.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        state
            One that ``update`` returned.

        Returns
        -------
        tuple or None
            The points and their weights, which sum to 1. None if every draw is new.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.fit(model, agent.statistics, rng)
        >>> points, weights = backend.atoms(model, state)
        >>> points.shape, weights.shape
        ((1000, 2), (1000,))
        """
        return None

    def closed_form(self, model: ReadModel) -> bool:
        """Whether agents may skip the draws and use ``model.conjugate`` directly."""
        return False

    def marginals(self, model: ReadModel, state: State) -> tuple[int, Floats] | None:
        """Independent posteriors of the mean rewards, as ``numerics.conjugate`` takes them."""
        return None

    def limits_blas(self, model: ReadModel) -> bool:
        """Whether it holds BLAS to one thread itself. Else agents do, for some µs a decision."""
        return False

    def fit(self, model: ReadModel, statistics: Statistics, rng: Generator) -> State:
        """Fit the data from the start.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        statistics
            All data so far, possibly none.
        rng
            The only source of random numbers to use.

        Returns
        -------
        dict
            A state, as ``update`` returns it.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.fit(model, agent.statistics, rng)
        """
        return self.update(model, self.start(model, rng), statistics, rng)

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        """Chains that are independent of each other; by default each from a fresh fit.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        statistics
            All data so far, possibly none.
        live
            A function that gives the agent's own state, brought up to date.
        draws, chains
            The length and the number of the chains.
        rng
            The only source of random numbers to use.

        Returns
        -------
        Chains
            A record of ``points``, of shape (chains, draws, ``model.size``), and ArviZ's ``stats``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.fit(model, agent.statistics, rng)
        >>> backend.chains(model, agent.statistics, lambda: state, 100, 2, rng).points.shape
        (2, 100, 2)
        """
        fits = (self.fit(model, statistics, rng) for _ in range(chains))
        return Chains(np.stack([self.draw(model, fit, draws, rng) for fit in fits]))

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        """The log probability of the rewards.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        statistics
            All data so far, possibly none.
        live
            A function that gives the agent's own state, brought up to date.
        rng
            The only source of random numbers to use.

        Returns
        -------
        float or None
            None, the default, leaves it to a run of SMC.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.fit(model, agent.statistics, rng)
        >>> round(backend.log_evidence(model, agent.statistics, lambda: state, rng))
        -14
        """
        return None

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        """The health of the live sample.

        Parameters
        ----------
        model
            The model, as the agent has read it.
        state
            One that ``update`` returned.

        Returns
        -------
        dict
            Figures by name, which ``agent.diagnostics()`` passes on.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.probit(2))
        >>> agent.update([0, 1], [2, 7], trials=10)
        >>> model, backend, rng = agent.read_model, pmb.backends.SMC(1000), np.random.default_rng(1)
        >>> state = backend.fit(model, agent.statistics, rng)
        >>> backend.diagnostics(model, state)["particles"]
        1000
        """
        return {}

    def __repr__(self) -> str:
        settings = (f"{k}={v!r}" for k, v in vars(self).items() if not k.startswith("_"))
        return f"{type(self).__name__}({', '.join(settings)})"


def _weighted(state: State) -> tuple[Floats, Floats]:
    points = state["points"]
    return points, state["weights"] if "weights" in state else np.full(len(points), 1 / len(points))


class SampleBackend(Backend):
    """A backend whose state holds a finite sample: ``points`` and, if unequal, ``weights``.

    Subclasses write only ``update``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> class BetaSample(pmb.backends.SampleBackend):
    ...     def update(self, model, state, statistics, rng):
    ...         rates = rng.beta(1 + statistics.total, 1 + statistics.failures, (500, model.arms))
    ...         return {"points": model.points({"rate": rates})}
    >>> pmb.ThompsonSampling(pmb.models.bernoulli(2), BetaSample()).sample()[0].shape
    (500, 2)
    """

    def atoms(self, model: ReadModel, state: State) -> tuple[Floats, Floats] | None:
        return _weighted(state) if "points" in state else None

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        points, weights = _weighted(state)
        return points[categorical(new_streams(rng), weights, n)]


def linear_predictor(
    model: ReadModel, backend: str, links: Sequence[int] = (PROBIT,)
) -> LinearPredictor:
    """The predictor of a model with one of these links, whose points have the prior N(0, I)."""
    if (latent := model.latent) is None:
        reason = model.why_not_probit
    elif latent.link not in links:
        reason = f"its link is {_LINKS[latent.link]}"
    elif len(latent.scale_sds):
        reason = "it learns its prior's scale"
    else:
        if model.inputs is None:  # These backends hold the design and the covariance in full.
            entries = max(model.arms, model.size) * model.size
            what = f"the entries of {backend}'s largest matrix"
            checks.fits(what, entries, "use backend='auto'", checks.MOST_SAMPLED)
        return latent
    raise UnsupportedModel(
        f"{backend} serves only a {' or '.join(_LINKS[link] for link in links)} link with a "
        f"Gaussian prior, and {reason}; use backend='smc' or 'nuts', which honour the whole model"
    )


def probit_design(model: ReadModel, backend: str) -> tuple[Floats, Floats]:
    """The design and the offset by arm of a probit model whose points have the prior N(0, I)."""
    latent = linear_predictor(model, backend)
    if model.inputs is not None:
        raise UnsupportedModel(f"{backend} serves no model with a row per pull; use backend='sun'")
    return latent.design.toarray(), latent.offset


def saved_statistics(state: State) -> Statistics:
    """The statistics in a state that holds ``statistics.arrays()``."""
    return Statistics(state["pulls"], state["total"], state["squares"], state["rewards"])
