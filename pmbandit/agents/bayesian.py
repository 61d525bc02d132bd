"""What Bayesian agents add to the interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pmbandit import checks
from pmbandit.agents.base import Agent, Context, Options
from pmbandit.agents.belief import Belief, Sample
from pmbandit.agents.datatree import to_datatree
from pmbandit.arms import ArmsLike, Labels, arm_table, match_arms
from pmbandit.backends.base import Backend
from pmbandit.backends.smc import SMC
from pmbandit.models.reader import ReadModel
from pmbandit.models.recipe import Recipe, recipe_of
from pmbandit.numerics import conjugate, samples, tally
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import categorical
from pmbandit.numerics.threads import one_blas_thread

READING_DRAWS = 40_000
"""Draws behind a reported figure, from a backend without a sample of its own."""


class ModelOptions(Options, total=False):
    """The keywords that every Bayesian agent takes."""

    arms: ArmsLike | None


def _table(read: ReadModel, recipe: Recipe | None, arms: ArmsLike | None) -> pd.DataFrame:
    """The arms' table, in the model's order."""
    labels = arm_table(read.labels)
    if arms is None and recipe is None:
        return labels
    table = arm_table(recipe.arms if arms is None and recipe else arms)  # type: ignore[arg-type]
    return table.iloc[match_arms(table.index, labels.index, "arms=", "the model")]


class BayesianAgent(Agent):
    """An agent that believes a PyMC model.

    For a policy of your own, subclass this and write ``compute_probabilities`` or
    ``compute_indices``, from ``sample()``. Arms whose posterior is improper are played first.

    Parameters
    ----------
    model
        A ``pm.Model`` with a coordinate ``arm`` and an unobserved ``reward``. It is read once and
        never changed.
    backend
        ``"auto"``, ``"conjugate"``, ``"smc"``, ``"sun"``, ``"gibbs"``, ``"nuts"``, ``"ep"``, or an
        object of ``pmb.backends``.
    arms
        The arms' table, for ``context`` with a hand-written model.
    **options
        See ``Agent``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> class Greedy(BayesianAgent):
    ...     def compute_indices(self, t):
    ...         means, weights = self.sample()
    ...         return weights @ means
    >>> agent = Greedy(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update("b", 1)
    >>> agent.select()
    'b'
    """

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        *,
        arms: ArmsLike | None = None,
        **options: Unpack[Options],
    ) -> None:
        read = ReadModel(model)
        self._recipe = recipe_of(model)
        super().__init__(_table(read, self._recipe, arms), read.family, **options)
        self._belief = Belief(read, backend, self._history, self._rng)

    def _reseed(self, rng: np.random.Generator) -> None:
        super()._reseed(rng)
        self._belief.restart(rng)

    def _improper_among(self, mask: Mask) -> Mask | None:
        improper = self._belief.improper()
        return improper & mask if improper is not None and (improper & mask).any() else None

    def _decide(self, n: int, mask: Mask) -> Ints:
        if self._rule() is None:  # compiled rules see to improper arms themselves
            if (improper := self._improper_among(mask)) is not None:
                return self._floored(categorical(self._stream, improper.astype(float), n), mask)
            if not self._belief.fit.backend.limits_blas(self._belief.model):
                with one_blas_thread():
                    return super()._decide(n, mask)
        return super()._decide(n, mask)

    @contextmanager
    def _reading(self) -> Iterator[np.random.Generator]:
        with super()._reading() as rng, one_blas_thread():
            yield rng

    def _unfloored(self, mask: Mask) -> Floats:
        improper = self._improper_among(mask)
        return self._chances(mask) if improper is None else improper / improper.sum()

    @one_blas_thread()
    def _checked_indices(self, t: float) -> Floats:
        if (improper := self._belief.improper()) is None:
            return super()._checked_indices(t)
        if improper.all() or self.read_model.conjugate is None:  # there are no draws to be had
            return np.full(len(improper), np.inf)
        return np.where(improper, np.inf, super()._checked_indices(t))

    def _require_proper(self, mask: Mask) -> None:
        if (improper := self._improper_among(mask)) is not None:
            raise self._belief.improper_error(improper)

    def _sample(self, size: int = READING_DRAWS) -> Sample:
        return self._belief.sample(size, deciding=self._reading_rng is None)

    def _posteriors(self) -> tuple[int, Floats] | None:
        """The family and each arm's posterior, where they are in closed form."""
        arms = self._belief.arms_in_closed_form
        return None if arms is None else (arms.family, arms.posteriors(self._belief.statistics()))

    def _prob_best(self, mask: Mask, size: int = READING_DRAWS) -> Floats:
        if (closed := self._posteriors()) and conjugate.can_race(*closed, mask):
            return conjugate.prob_best(*closed, mask)
        sample = self._sample(size)
        return samples.win_shares(sample.scores, sample.weights, mask)

    def _prob_above(self, levels: Floats) -> Floats:
        if closed := self._posteriors():
            return conjugate.exceedance(*closed, levels)
        sample = self._sample()
        return np.minimum((sample.means >= levels[:, None]) @ sample.weights, 1.0)

    @one_blas_thread()
    def sample(self, draws: int = 4000) -> tuple[Floats, Floats]:
        """Joint posterior draws of the mean rewards, of shape (draws, arms), and their weights.

        They stay the same until new data. A backend that holds a sample gives all of it.
        """
        with self._lock:
            if not self._in_rule:  # inside a rule, what it makes of improper arms is overridden
                self._require_proper(self._arms.everything)
            in_decision = self._in_rule and self._reading_rng is None
            sample = self._belief.sample(checks.whole("draws", draws), deciding=in_decision)
            return sample.means.T.copy(), sample.weights.copy()

    @property
    def backend(self) -> Backend:
        """The backend in use."""
        return self._belief.backend

    @property
    def read_model(self) -> ReadModel:
        """The model as backends see it."""
        return self._belief.model

    @property
    def model(self) -> pm.Model:
        """A new ``pm.Model`` conditioned on the data so far, ready for ``pm.sample``."""
        with self._lock:
            return self.read_model.conditioned(self.statistics)

    def diagnostics(self) -> dict[str, Any]:
        """The health of the live sample, such as its effective size and distinct particles."""
        with self._reading():
            _, backend, state = self._belief.current(deciding=False)
            about = {"backend": backend.name, "approximate": backend.approximate}
            return about | backend.diagnostics(self.read_model, state)

    def prob_best(
        self, *, available: Labels | None = None, context: Context = None
    ) -> "pd.Series[float]":
        """The posterior probability that each arm has the largest mean among those available."""
        mask = self._arms.mask(available, context)
        with self._reading():
            self._require_proper(mask)
            return self._series(self._prob_best(mask), "prob_best")

    @one_blas_thread()
    def posterior(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        predictive: bool = False,
        log_densities: bool = False,
        prior: bool = False,
        seed: checks.Seed = None,
    ) -> xr.DataTree:
        """Independent chains of posterior draws, as ``pm.sample`` returns them.

        Parameters
        ----------
        draws, chains
            The length and the number of the chains. Plain SMC gives its particles, as one chain.
        predictive
            Add ``posterior_predictive``: the observed data drawn again, or before any data one
            pull of each arm.
        log_densities
            Add ``log_likelihood`` and ``log_prior``, which prior sensitivity and LOO need. The
            data are then by pull. Where they can only be by arm, a warning says why.
        prior
            Add ``prior``: as many draws without the rewards.
        seed
            By default the draws follow from the agent's own seed and state.
        """
        draws, chains = checks.whole("draws", draws), checks.whole("chains", chains)
        belief, model = self._belief, self.read_model
        with self._reading() as lent:
            self._require_proper(self._arms.everything)
            rng = lent if seed is None else checks.generator(seed)
            statistics = belief.statistics()
            backend, drawn = belief.falling_back(
                lambda b, _: (b, b.chains(model, statistics, belief.live, draws, chains, rng))
            )
            kept, log_base = self._history.kept(), self._history.log_base.copy()
        return to_datatree(
            model,
            statistics,
            backend,
            drawn,
            rng,
            kept=kept,
            log_base=log_base,
            discount=self.discount,
            predictive=predictive,
            log_densities=log_densities,
            prior=prior,
        )

    def log_evidence(self) -> float:
        """The log probability of the sequence of rewards, without binomial coefficients.

        A backend that does not compute it, such as ``gibbs`` or ``nuts``, leaves it to SMC.
        """
        model = self.read_model
        if model.prior.flat:
            raise ValueError(
                f"there is no evidence under the improper prior of {model.prior.flat[0]!r}"
            )
        if self.discount < 1:
            raise ValueError("a discounted agent has no evidence: its counts are not rewards")
        with self._reading() as rng:
            statistics = self.statistics
            if model.family.code == tally.GAUSSIAN and np.isnan(statistics.squares).any():
                raise ValueError("the evidence of Gaussian totals needs update(..., squares=)")
            value = self.backend.log_evidence(model, statistics, self._belief.live, rng)
            if value is None:
                value = float(SMC(20_000).fit(model, statistics, rng)["log_evidence"])
            return value + float(self._history.log_base.sum())

    def _losses(self, mask: Mask) -> tuple[Sample, Floats]:
        sample = self._sample()
        return sample, samples.leaders(sample.means, mask)[0]

    def summary(
        self, interval: float = 0.95, *, available: Labels | None = None, context: Context = None
    ) -> pd.DataFrame:
        """Each available arm's data and the posterior of its mean reward.

        The columns are ``pulls``, ``total``, ``mean``, ``sd``, the equal-tailed interval ``lower``
        to ``upper``, ``prob_best``, and ``expected_loss``, which is E[max μ − μ]. What an improper
        posterior leaves undefined is NaN.
        """
        outside = (1 - checks.number("interval", interval, above=0, below=1)) / 2
        mask = self._arms.mask(available, context)
        columns = ["mean", "sd", "lower", "upper", "prob_best", "expected_loss"]
        with self._reading():
            table, figures = super().summary(), np.full((6, len(mask)), np.nan)
            improper = self._belief.improper()
            if closed := self._posteriors():
                figures[:4] = conjugate.describe(*closed, outside)
            elif improper is None or (self.read_model.conjugate and not improper.all()):
                sample = self._sample()
                figures[:4] = samples.describe(sample.means, sample.weights, outside)
            if improper is not None:
                figures[:, improper] = np.nan
            if improper is None or (self.read_model.conjugate and not improper[mask].any()):
                sample, best = self._losses(mask)
                figures[4] = self._prob_best(mask)
                figures[5] = np.maximum(best @ sample.weights - sample.means @ sample.weights, 0)
        table[columns] = figures.T
        table.attrs["approximate"] = self.backend.approximate
        return table[mask]

    def expected_loss(
        self, *, available: Labels | None = None, context: Context = None
    ) -> "pd.Series[float]":
        """E[max μ − μ]: what each pull would lose if one committed to an arm now."""
        mask = self._arms.mask(available, context)
        with self._reading():
            self._require_proper(mask)
            return self.summary(available=available, context=context)["expected_loss"]

    def value_remaining(
        self, quantile: float = 0.95, *, available: Labels | None = None, context: Context = None
    ) -> float:
        """A quantile of (max μ − μ)/|μ| for the arm most likely to be best.

        Below 0.01, another arm is unlikely to beat it by more than 1%.
        """
        level = checks.number("quantile", quantile, above=0, below=1)
        mask = self._arms.mask(available, context)
        with self._reading():
            self._require_proper(mask)
            sample, best = self._losses(mask)
            champion = sample.means[self._prob_best(mask).argmax()]
        with np.errstate(all="ignore"):
            shortfall = np.where(best > champion, (best - champion) / np.abs(champion), 0.0)
        return float(np.quantile(shortfall, level, weights=sample.weights, method="inverted_cdf"))

    def with_model(
        self,
        model: pm.Model,
        backend: str | Backend | None = None,
        *,
        arms: ArmsLike | None = None,
        drop: bool = False,
        seed: checks.Seed = None,
    ) -> Self:
        """A new agent that believes another model, on the same history, matched by label.

        The model may add arms. It may lack one that has data only with ``drop=True``. Without
        ``backend``, the new agent takes what this one was given.
        """
        read, recipe = ReadModel(model), recipe_of(model)
        if arms is None and recipe is None and set(read.labels) <= set(self._arms.labels):
            arms = self._arms.table.reindex(read.labels)
        other = self._successor(_table(read, recipe, arms), read.family, drop, seed)
        if backend is None:
            backend = "auto" if self._belief.automatic else self.backend
        other._recipe, other._belief = recipe, Belief(read, backend, other._history, other._rng)
        return other

    def with_backend(self, backend: str | Backend, *, seed: checks.Seed = None) -> Self:
        """A new agent with the same model and history, and another backend."""
        other = self._successor(self._arms.table, self._history.family, False, seed)
        other._belief = Belief(self.read_model, backend, other._history, other._rng)
        return other

    def with_arms(self, arms: ArmsLike, *, drop: bool = False, seed: checks.Seed = None) -> Self:
        """Not for Bayesian agents, whose arms are their model's: use ``with_model``."""
        raise TypeError("a Bayesian agent's arms come from its model: use with_model(model)")
