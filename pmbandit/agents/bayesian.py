"""What Bayesian agents add to the interface."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, Self, Unpack

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from pmbandit import checks
from pmbandit.agents import readings, recent_models, saved_model
from pmbandit.agents.admissibility import NO_CONSTRAINT, MinAdmissible, admitted
from pmbandit.agents.base import Agent
from pmbandit.agents.bayesian_rules import ImproperFirst
from pmbandit.agents.core import Options, reading
from pmbandit.agents.datatree import to_datatree
from pmbandit.agents.posterior import Posterior
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.rules import Compiled, Rule, Situation
from pmbandit.agents.visitors import Visitors
from pmbandit.arms import ArmsLike, Labels, arm_table, match_arms
from pmbandit.backends.base import Backend
from pmbandit.backends.choice import resolve
from pmbandit.backends.smc import SMC
from pmbandit.errors import UnsupportedModel
from pmbandit.inputs import Context, Inputs
from pmbandit.models.reader import ReadModel
from pmbandit.models.recipe import Recipe, recipe_of
from pmbandit.named_feedback import NamedFeedback
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.threads import one_blas_thread
from pmbandit.outcomes import Outcome, parts_of, with_outcomes
from pmbandit.rows import RowTable


class ModelOptions(Options, total=False):
    """The keywords that every Bayesian agent takes."""

    arms: ArmsLike | None
    min_admissible: float | None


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
        A ``pm.Model`` with a coordinate ``arm``, and either an unobserved ``reward`` on it, or a
        row per pull and the data ``arm_idx``. It is read once and never changed. What it has
        ``observed=`` of its rows is the agent's first history.
    backend
        ``"auto"``, ``"conjugate"``, ``"smc"``, ``"sun"``, ``"gibbs"``, ``"nuts"``, ``"ep"``,
        ``"drift"``, ``"sparse"``, or an object of ``pmb.backends``.
    arms
        The arms' table, for ``context`` with a hand-written model.
    min_admissible
        Required by a model with the constraint ``admissible``. An arm is played, floor or not, and
        ranked only while its ``prob_admissible`` is at least this. Set it at any time.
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

    _posterior: Posterior
    """That of the last decision. It is brought up to date when the next one is made."""
    _recipe: Recipe | None
    _limits_blas: bool
    min_admissible: MinAdmissible = MinAdmissible()

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        *,
        arms: ArmsLike | None = None,
        min_admissible: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        read, self._recipe = recent_models.read(model), recipe_of(model)
        read.warn_of_unused_variables()
        self._posterior = _unstarted(read, backend)
        self.min_admissible = min_admissible
        super().__init__(_table(read, self._recipe, arms), read.family, **options)
        self._observations = with_outcomes(self._observations, outcomes := self._outcomes())
        if read.history is not None:
            feedback = NamedFeedback(self._arms, outcomes, self._observations)
            self._observations = feedback.added_rows(*read.history)

    def _outcomes(self) -> dict[str, Outcome]:
        return _outcomes_of(self._posterior.model)

    def _new_rows(self, keep_rewards: bool) -> tuple[Inputs, RowTable | None]:
        if (inputs := self._posterior.model.inputs) is None:
            return Inputs(), None
        return inputs, RowTable.empty(inputs.width, keep_rewards)

    def _restart(self, seed: checks.Seed) -> None:
        model, backend = self._posterior.model, self._posterior.backend
        if backend.needs_whole_counts and self.discount < 1:
            raise UnsupportedModel(
                f"{backend!r} needs whole counts, so it cannot take discount={self.discount}; "
                "use backend='smc' or 'nuts'"
            )
        self._random, self._kept_rule = Randomness.start(seed, has_backend=True), None
        self._posterior = Posterior.start(model, backend, self._sign, self._random.for_backend)

    def _closed_form(self, kind: int, **settings: Any) -> Compiled | None:
        """A compiled rule of this kind, if the posterior is in closed form and has no limit."""
        if self._is_limited or (arms := self._posterior.closed_arms) is None:
            return None
        return Compiled(self._kernel(kind, arms.family, prior=arms.prior, **settings))

    def _rule(self) -> Rule:
        rule, model = super()._rule(), self._posterior.model
        if not model.prior.flat:
            return rule
        # As an arm's data fade, a flat prior takes its rate to 0 or to infinity, where it may never
        # look best. Without inputs its mean goes to infinity, which harms only the goal "min".
        arms = model.conjugate
        is_rate = arms is not None and arms.family in (tally.POISSON, tally.EXPONENTIAL)
        may_starve = model.summed is not None or (is_rate and self._sign < 0)
        return ImproperFirst(rule, may_starve and self.discount < 1)

    def _keep_rule(self) -> Rule:
        self._limits_blas = self._posterior.backend.limits_blas(self._posterior.model)
        return super()._keep_rule()

    def _fitted(self) -> Posterior:
        data, random = self._observations, self._random
        posterior = self._posterior.given(data, random.for_backend, random.is_for_reading)
        if posterior is not self._posterior:  # No interrupt can fall between these two stores.
            self._posterior, self._observations = posterior, self._observations.fitted()
        return posterior

    def _situation(self) -> Situation:
        posterior = self._fitted()
        return Situation(self._observations, self._random, posterior, self._visitor)

    def _run[R](self, decide: Callable[[Rule, Situation], R], fit: bool) -> R:
        rule, posterior = self._kept_rule or self._keep_rule(), self._posterior
        posterior.model.warn_if_data_changed()
        if rule.compiled() and not fit:
            return decide(rule, super()._situation())
        if self._limits_blas:
            return decide(rule, self._situation())
        with one_blas_thread():
            return decide(rule, self._situation())

    def admitted(self, visitors: Visitors, now: Situation, need: int) -> Visitors:
        least = self.min_admissible
        return visitors if least is None else admitted(visitors, now, least, need)

    def read_with[R](self, read: Callable[[Self], R]) -> R:
        self.read_model.warn_if_data_changed()
        with one_blas_thread():
            return super().read_with(read)

    def saved_parts(self) -> dict[str, Any]:
        parts = saved_model.describe(
            self._posterior, self._recipe, self._random, self._observations
        )
        return super().saved_parts() | parts

    def restore_parts(self, contents: Mapping[str, Any]) -> None:
        super().restore_parts(contents)
        self._posterior = saved_model.resumed(self._posterior, contents, self._observations)
        if self._recipe is None and (recipe := contents["model"]["recipe"]):
            self._recipe = Recipe(**recipe)

    @reading
    def sample(self, draws: int = 4000, *, context: Context = None) -> tuple[Floats, Floats]:
        """Joint posterior draws of the mean rewards. They stay the same until new data.

        Parameters
        ----------
        draws
            How many to make. A backend that holds a sample gives all of it.
        context
            One visitor. By default the means are averaged over the visitors seen, or inside a
            policy of your own they are for the visitor at hand.

        Returns
        -------
        means, weights
            An array of shape (draws, arms), and the weights of the draws, which sum to 1. The draws
            of an independent arm whose posterior is still improper are NaN.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> means, weights = agent.sample()
        >>> (weights @ means).round(2).tolist()
        [0.13, 0.16]
        """
        visitors = self.visitors(None, context, or_everybody=True)
        if visitors.size != 1:
            raise ValueError(f"sample takes one visitor, not a context of {visitors.size} rows")
        self._fitted().require(~self._arms.everything)
        sample = self._situation().at(visitors.inputs).sample(checks.whole("draws", draws))
        sign = 1.0 if self._asked else self._sign
        return np.ascontiguousarray(sign * sample.means.T), sample.weights.copy()

    @property
    def backend(self) -> Backend:
        """The backend in use."""
        latest = self._posterior.successor[0] if self._posterior.successor else self._posterior
        return latest.backend.serving(latest.model, latest.state)

    @property
    def read_model(self) -> ReadModel:
        """The model as backends see it."""
        return self._posterior.model

    @property
    def model(self) -> pm.Model:
        """A new ``pm.Model`` conditioned on the data so far, ready for ``pm.sample``."""
        with self._lock:
            return self.read_model.conditioned(self.row_statistics)

    @reading
    def diagnostics(self) -> dict[str, Any]:
        """The health of the live sample, such as its effective size and distinct particles.

        Returns
        -------
        dict
            The ``backend``'s name, whether it is ``approximate``, and that backend's own figures.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.diagnostics()
        {'backend': 'conjugate', 'approximate': False}
        """
        (posterior := self._fitted()).require(~self._arms.everything)
        about = {"backend": self.backend.name, "approximate": self.backend.approximate}
        if posterior.improper is not None:
            return about
        return about | posterior.backend.diagnostics(self.read_model, posterior.state)

    def _by_arm(
        self, read: readings.Reading, name: str, available: Labels | None, context: Context
    ) -> Any:
        visitors = self.visitors(available, context, or_everybody=True)
        values = self.read_each(visitors, len(self._arms), lambda _, now, mask: read(now, mask))
        return visitors.by_arm(self._arms, values, name)

    @reading
    def prob_best(self, *, available: Labels | None = None, context: Context = None) -> Any:
        """The posterior probability that each arm has the largest mean among those available.

        Parameters
        ----------
        available
            The labels of the arms that take part. By default all do.
        context
            The visitor or visitors, as in ``select``. Without inputs, the means are averaged over
            the visitors seen. That says which one arm is best for everybody.

        Returns
        -------
        Series or DataFrame
            The probabilities by arm. For a DataFrame of visitors, a DataFrame of rows by arms.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.prob_best().round(2).to_dict()
        {'a': 0.27, 'b': 0.73}
        """
        return self._by_arm(readings.prob_best, "prob_best", available, context)

    @reading
    def prob_admissible(self, *, context: Context = None) -> Any:
        """The posterior probability that each arm meets the model's constraint ``admissible``.

        Parameters
        ----------
        context
            The visitor or visitors, as in ``select``. Without inputs it is the least probability
            among the visitors seen, so that an arm counts as admissible for everybody only if it
            could be played for each of them.

        Returns
        -------
        Series or DataFrame
            The probabilities by arm. For a DataFrame of visitors, a DataFrame of rows by arms.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> with pmb.models.bernoulli(["a", "b"]) as model:
        ...     _ = pm.Deterministic("admissible", model["rate"] < 0.5, dims="arm")
        >>> agent = pmb.ThompsonSampling(model, min_admissible=0.1, seed=1)
        >>> agent.update(["a", "b"], [20, 80], trials=100)
        >>> agent.prob_admissible().tolist(), agent.select()
        ([1.0, 0.0], 'a')
        """
        if not self._is_limited:
            raise ValueError(NO_CONSTRAINT)
        visitors = self.visitors(None, context, or_everybody=True)
        values = self.read_each(
            visitors, len(self._arms), lambda _, now, __: now.prob_admissible(), None
        )
        return visitors.by_arm(self._arms, values, "prob_admissible")

    @reading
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

        Returns
        -------
        xarray.DataTree
            The groups ``posterior`` and ``sample_stats``, the data, and the groups that were asked
            for.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.posterior(draws=500)["posterior"]["rate"].shape
        (4, 500, 2)
        """
        draws, chains = checks.whole("draws", draws), checks.whole("chains", chains)
        model, statistics, backend = self.read_model, self.row_statistics, self._posterior.backend
        # Of the noise in a model with periods, only as much is kept as fits.
        width = model.arms + (model.size if model.drift is None else model.drift.width)
        what = f"{draws * chains:,} draws times {width:,} parameters and arms"
        checks.fits(what, draws * chains * width, "ask for fewer draws or chains, or use summary()")
        if model.prior.flat:  # Otherwise the live fit is made only for a backend that asks for it.
            self._fitted().require(self._arms.everything)
        rng = self.rng if seed is None else checks.generator(seed)
        drawn = backend.chains(
            model, model.completed(statistics), lambda: self._fitted().state, draws, chains, rng
        )
        return to_datatree(
            model,
            statistics,
            drawn.backend or backend,
            drawn,
            rng,
            data=parts_of(self._observations, self.outcomes),
            predictive=predictive,
            log_densities=log_densities,
            prior=prior,
        )

    @reading
    def log_evidence(self) -> float:
        """The log probability of the sequence of rewards, without binomial coefficients.

        A backend that does not compute it, such as ``gibbs`` or ``nuts``, leaves it to SMC.

        Returns
        -------
        float
            The log evidence. Its difference between two models is their log Bayes factor.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
        >>> agent.update("a", [1, 1])
        >>> round(agent.log_evidence(), 4)  # log(1/2 * 2/3)
        -1.0986
        """
        model = self.read_model
        if model.prior.flat:
            raise ValueError(
                f"there is no evidence under the improper prior of {model.prior.flat[0]!r}"
            )
        if self.discount < 1:
            raise ValueError("a discounted agent has no evidence: its counts are not rewards")
        statistics, backend = self.row_statistics, self._posterior.backend
        parts = parts_of(self._observations, self.outcomes).values()
        gaussian = (x.statistics() for x in parts if x.family.code == tally.GAUSSIAN)
        if any(np.isnan(x.squares).any() for x in gaussian):
            raise ValueError("the evidence of Gaussian totals needs update(..., squares=)")
        value = backend.log_evidence(model, statistics, lambda: self._fitted().state, self.rng)
        if value is None:
            value = float(SMC(20_000).fit(model, statistics, self.rng)["log_evidence"].sum())
        return value + sum(float(x.table[tally.LOG_BASE].sum()) for x in parts)

    @reading
    def summary(
        self,
        interval: float = 0.95,
        *,
        available: Labels | None = None,
        context: Context = None,
        control: Any = None,
    ) -> pd.DataFrame:
        """Each available arm's data and the posterior of its mean reward.

        Parameters
        ----------
        interval
            The probability of each equal-tailed interval.
        available
            The labels of the arms that take part. By default all do.
        context
            The visitor or visitors, as in ``select``. Without inputs, the means are averaged over
            the visitors seen. A DataFrame gives a table for each visitor, under its row's label.
            The data are always those of all visitors.
        control
            The label of an arm to compare with. It adds ``lift``, the median of arm/control − 1,
            its interval ``lift_lower`` to ``lift_upper``, and ``prob_beats_control``. The lift is
            NaN if the control's own interval holds 0.

        Returns
        -------
        DataFrame
            By arm, ``pulls``, ``total``, ``mean``, ``sd``, the interval ``lower`` to ``upper``,
            ``prob_best`` and ``expected_loss``. What an improper posterior leaves undefined is NaN.
            With several outcomes, ``total`` gives way to ``NAME_pulls`` and ``NAME_total`` for
            each. A constraint adds ``prob_admissible``; an arm that it rules out has a
            ``prob_best`` of 0 and no ``expected_loss``.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.summary()[["mean", "lower", "upper", "prob_best"]].round(2)
             mean  lower  upper  prob_best
        arm
        a    0.13   0.07   0.20       0.27
        b    0.16   0.09   0.23       0.73
        """
        outside = (1 - checks.number("interval", interval, above=0, below=1)) / 2
        visitors, data = self.visitors(available, context, or_everybody=True), super().summary()

        def read(_: Rule, now: Situation, mask: Mask) -> Floats:
            own = readings.figures(now, mask, outside, self.min_admissible)
            lifts = own[:0] if base is None else readings.lifts(now, base, own, outside)
            return np.vstack([*own, *lifts, mask]).T.ravel()

        base = None if control is None else int(self._arms.positions([control], "control")[0])
        names = readings.FIGURES + ["prob_admissible"] * self._is_limited
        names += [] if base is None else readings.LIFTS
        columns = len(names) + 1
        figures = self.read_each(visitors, len(data) * columns, read, None).reshape(-1, columns)
        if visitors.labels is not None:
            data = data.iloc[np.tile(np.arange(len(data)), visitors.size)]
            rows = visitors.labels.to_flat_index().repeat(len(self._arms))
            data = data.set_axis(pd.MultiIndex.from_arrays([rows, data.index]))
        data[names] = figures[:, :-1]
        data.attrs.update(approximate=self.backend.approximate, goal=self.goal)
        return data[figures[:, -1] > 0]

    @reading
    def expected_loss(self, *, available: Labels | None = None, context: Context = None) -> Any:
        """E[max μ − μ]: what each pull would lose if one committed to an arm now.

        Parameters
        ----------
        available
            The labels of the arms that take part. By default all do.
        context
            The visitor or visitors, as in ``select``. Without inputs, the means are averaged over
            the visitors seen.

        Returns
        -------
        Series or DataFrame
            The losses of the available arms. For a DataFrame of visitors, a DataFrame of rows by
            arms, with NaN for the others.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.expected_loss().round(2).to_dict()
        {'a': 0.04, 'b': 0.01}
        """
        losses = self._by_arm(readings.expected_loss, "expected_loss", available, context)
        return losses.dropna() if losses.ndim == 1 else losses

    @reading
    def value_remaining(
        self, quantile: float = 0.95, *, available: Labels | None = None, context: Context = None
    ) -> Any:
        """A quantile of (max μ − μ)/|μ| for the arm most likely to be best.

        Below 0.01, another arm is unlikely to beat it by more than 1%.

        Parameters
        ----------
        quantile
            The level of the quantile.
        available
            The labels of the arms that take part. By default all do.
        context
            The visitor or visitors, as in ``select``. Without inputs, the means are averaged over
            the visitors seen.

        Returns
        -------
        float or Series
            The value, or for a DataFrame of visitors a Series by row. It is infinite while the
            leading arm has no data, since it then leads by its prior alone.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> round(agent.value_remaining(), 1)
        0.4
        """
        level = checks.number("quantile", quantile, above=0, below=1)
        visitors = self.visitors(available, context, or_everybody=True)
        values = self.read_each(
            visitors, 1, lambda _, now, mask: readings.value_remaining(now, mask, level)
        )[:, 0]
        if visitors.labels is None:
            return values.item()
        return pd.Series(values, visitors.labels, name="value_remaining")

    @reading
    def with_model(
        self,
        model: pm.Model,
        backend: str | Backend | None = None,
        *,
        arms: ArmsLike | None = None,
        drop: bool = False,
        min_admissible: float | Literal["same"] | None = "same",
        seed: checks.Seed = None,
    ) -> Self:
        """A new agent that believes another model, on the same history, matched by label.

        Parameters
        ----------
        model
            It may add arms and levels. Its inputs must be among those of the history. What it has
            ``observed=`` is not added.
        backend
            By default what this agent was given.
        arms
            The arms' table, as in ``BayesianAgent``.
        drop
            Whether the model may lack an arm or an outcome that has data.
        min_admissible
            A model that adds a constraint needs a number, and one that gives it up None.
        seed
            By default the new agent's random numbers follow from this one's seed, if it has one.

        Returns
        -------
        BayesianAgent
            The new agent. This one stays as it is.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.with_model(pmb.models.bernoulli(["a", "b", "c"], alpha=1, beta=9))
        <ThompsonSampling: 3 arms, 200 observations>
        """
        read, recipe = ReadModel(model), recipe_of(model)
        read.warn_of_unused_variables()
        if arms is None and recipe is None and set(read.labels) <= set(self._arms.labels):
            arms = self._arms.table.reindex(read.labels)
        other: Self = self._moved(_table(read, recipe, arms), _outcomes_of(read), drop)
        other._recipe = recipe
        other._posterior = _unstarted(read, self._posterior.backend if backend is None else backend)
        other.min_admissible = self.min_admissible if min_admissible == "same" else min_admissible
        other._restart(self._random.seed_of_successor(seed))
        return other

    @reading
    def with_backend(self, backend: str | Backend, *, seed: checks.Seed = None) -> Self:
        """A new agent with the same model and history, and another backend.

        Parameters
        ----------
        backend
            A name, or an object of ``pmb.backends``.
        seed
            By default the new agent's random numbers follow from this one's seed, if it has one.

        Returns
        -------
        BayesianAgent
            The new agent. This one stays as it is.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
        >>> agent.update(["a", "b"], [12, 15], trials=100)
        >>> agent.with_backend("smc").backend.name
        'smc'
        """
        other: Self = self._moved(self._arms.table, self._outcomes(), False)
        other._posterior = _unstarted(self.read_model, backend)
        other._restart(self._random.seed_of_successor(seed))
        return other

    def with_arms(self, arms: ArmsLike, *, drop: bool = False, seed: checks.Seed = None) -> Self:
        """Not for Bayesian agents, whose arms are their model's: use ``with_model``."""
        raise TypeError("a Bayesian agent's arms come from its model: use with_model(model)")


def _outcomes_of(model: ReadModel) -> dict[str, Outcome]:
    return {name: Outcome(part.family, part.inputs) for name, part in model.by_outcome.items()}


def _unstarted(model: ReadModel, backend: str | Backend) -> Posterior:
    return Posterior(model, resolve(backend), {}, model.no_data(), 1.0)
