"""Reads a ``pm.Model`` once, into what backends and agents need of it."""

import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any, Self

import cloudpickle
import numpy as np
import pymc as pm
from numpy.random import Generator
from pytensor.compile.mode import Mode

from pmbandit.history import Statistics
from pmbandit.models import contract
from pmbandit.models.conjugacy import ConjugateArms
from pmbandit.models.constraint import Constraint
from pmbandit.models.copying import (
    double_precision,
    keep_custom_densities,
    split,
    without_rows,
)
from pmbandit.models.density import Density
from pmbandit.models.drift import DriftPredictor
from pmbandit.models.evaluation import at_each_point
from pmbandit.models.graphs import COMPILING, Graph, substitute
from pmbandit.models.independence import check_independence
from pmbandit.models.joint_likelihood import JointLikelihood, row_likelihood
from pmbandit.models.likelihood import Likelihood, Linked, portable_term
from pmbandit.models.linear_gaussian import LinearGaussian
from pmbandit.models.own_rows import History, own_rows
from pmbandit.models.possible_values import possible_values
from pmbandit.models.predictor import LinearPredictor, NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.probing import one_by_one
from pmbandit.models.row_functions import RowFunctions
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.models.row_predictor import RowPredictor
from pmbandit.models.scoring import Scoring
from pmbandit.models.summed import SummedArms, summed_arms
from pmbandit.models.support import Support, inputs_can_break
from pmbandit.models.watching import WatchedData, warn
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.threads import one_blas_thread
from pmbandit.progress import Activity, announced


class ReadModel(Scoring):
    """A model as a backend sees it. It never changes, so agents share it and its compiled code.

    A *point* is a vector of ``size`` numbers that fixes all parameters. Arrays of points have one
    per row.

    Parameters
    ----------
    model
        A model that an agent could take. It is copied, and never changed.

    Attributes
    ----------
    names
        The parameters' names.
    family
        The rewards' family.
    conjugate, latent, row_predictor, linear_gaussian, summed, drift
        The structure that was recognised, or None. ``row_predictor`` is a row model's ``latent``.
    inputs
        What a model with a row per pull knows of each; None in the short form.
    constraint
        The model's ``admissible``, or None.
    history
        The arms, encoded inputs and outcomes of ``observed=``, or None.
    typical_inputs
        The encoded rows of the model's own data; at least one.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
    >>> model = agent.read_model
    >>> model.names, model.size, model.arms
    (['rate'], 2, 2)
    """

    @announced("Reading the model")
    @one_blas_thread()
    @double_precision()
    def __init__(self, model: pm.Model) -> None:
        self.source, self._form = source, form = contract.checked_copy(model)
        self.warn_if_data_changed = WatchedData(model, form.on_rows if form else ()).warn_if_changed
        stripped, likelihood_of = self._split()
        self.prior = prior = Prior(stripped)
        self.likelihood = likelihood = likelihood_of(prior.variables)
        self.arms = likelihood.arms
        self.labels = list(stripped.coords["arm"] or range(self.arms))
        self.names, self.size = prior.layout.names, prior.layout.size
        self.declared = [*model.named_vars, "mean_reward"]
        """The variables' names in the user's order, which a copy of a model does not keep."""
        self.has_own_mean = "mean_reward" in source.named_vars
        self.inputs = likelihood.inputs
        self.row_functions = None
        self.constraint: Constraint | None = None
        self.history: History | None = None
        self.typical_inputs = np.empty((1, 0))
        if form is not None and likelihood.inputs is not None:
            self.typical_inputs, self.history = own_rows(source, form, likelihood.inputs)
        self._unused = [] if form else contract.unused_variables(model)
        self._once: dict[str, Any] = {}
        self._lock = threading.RLock()
        self._whole: ReadModel | None = None
        self._parts: dict[str, ReadModel] = {}
        self._set_unrecognised("it has several outcomes")
        if isinstance(likelihood, JointLikelihood):
            self._parts = {part.name: self._restricted(part) for part in likelihood.parts}
            # The mean reward and the constraint are the same in each, and the first has no parents.
            first = self._parts[likelihood.parts[0].name]
            self.row_functions, self.constraint = first.row_functions, first.constraint
            self.family = likelihood.family
            self.typical_inputs = first.typical_inputs
        else:
            self._read_outcome(likelihood)
            self._recognise()

    def _restricted(self, likelihood: RowLikelihood) -> Self:
        """The same parameters with only one of the outcomes."""
        part: Self = object.__new__(type(self))
        vars(part).update(vars(self), _whole=self, _once={}, likelihood=likelihood)
        parents = likelihood.inputs.filler[self.typical_inputs.shape[1] :]
        part.typical_inputs = np.c_[
            self.typical_inputs, np.tile(parents, (len(self.typical_inputs), 1))
        ]
        part._read_outcome(likelihood)
        return part

    @property
    def by_outcome(self) -> dict[str, "ReadModel"]:
        """The model of each outcome alone. Its inputs end with the outcomes that it depends on."""
        return self._parts or {self.likelihood.name: self}

    def _read_outcome(self, likelihood: Likelihood) -> None:
        prior, named = self.prior, self.prior.model.named_vars
        self.inputs = likelihood.inputs
        if isinstance(likelihood, RowLikelihood):
            check_independence(prior, likelihood, self.typical_inputs)
            self.row_functions = RowFunctions(prior, likelihood)
        else:
            score = named["mean_reward"] if self.has_own_mean else likelihood.score()
            graphs = [likelihood.by_entry(score), *likelihood.parameters]
            self._check_probes(*one_by_one(prior.layout, graphs)(prior.probes))
            # A recognised model never needs it, so it is built on first use.
            built = cache(double_precision()(lambda: at_each_point(prior.layout, graphs)))
            self._score = lambda values: built()(values)
        self.support = Support(prior, likelihood, self.row_functions)
        self.family = likelihood.family
        if self.family.needs == "rewards" or inputs_can_break(likelihood):
            # These are methods of the model itself, which knows how to be pickled.
            self.family = replace(
                self.family, first_impossible=self._first_impossible, is_void=self._is_void
            )
        if self.family.needs == "rewards":
            values = self.family.values or possible_values(likelihood, prior.variables)
            self.family = replace(self.family, compress=self.support.compression(), values=values)
        if isinstance(likelihood, RowLikelihood):
            likelihood.filler = self.support.possible_row(self.typical_inputs, self.history)
            self.typical_inputs = self.support.defined_rows(self.typical_inputs)
        limit = likelihood.admissible if isinstance(likelihood, RowLikelihood) else None
        limit = named.get("admissible") if limit is None else limit
        self.constraint = None if limit is None else Constraint(prior, likelihood, limit)

    def warn_of_unused_variables(self) -> None:
        """Warn of what may have been meant as a second outcome."""
        if self._unused:
            warn(contract.no_outcomes(self._unused))

    def _set_unrecognised(self, reason: str) -> None:
        self.conjugate: ConjugateArms | None = None
        self.latent = None
        self.row_predictor: RowPredictor | None = None
        self.linear_gaussian: LinearGaussian | None = None
        self.summed: SummedArms | None = None
        self.why_not_conjugate = self.why_not_probit = reason
        self.drift: DriftPredictor | None = None
        self._predictor = self._link = self._coordinates = None

    def _recognise(self) -> None:
        """Look for the structures that have faster samplers, and note why the others are absent."""
        prior, likelihood = self.prior, self.likelihood
        self.why_not_conjugate = self.why_not_probit = ""
        self.drift = self._drift()
        try:
            if self.drift is not None:
                raise NotRecognised("it learns the scales of its periods or its rewards")
            if self.inputs is None:
                self.latent = LinearPredictor(prior, likelihood)
            else:
                self.latent = self.row_predictor = RowPredictor(
                    prior, likelihood, self.typical_inputs
                )
        except NotRecognised as reason:
            self.why_not_conjugate = self.why_not_probit = str(reason)
        try:
            if self.inputs is None:
                self.conjugate, self.why_not_conjugate = ConjugateArms(prior, likelihood), ""
            elif self.row_predictor is not None:
                self.linear_gaussian = LinearGaussian(self.row_predictor)
        except NotRecognised as reason:
            self.why_not_conjugate = str(reason)
        if self.conjugate is None and self.latent is None and self.drift is None:
            try:
                self.summed = summed_arms(prior, likelihood)
            except NotRecognised as reason:
                self.why_not_conjugate = str(reason)
        self._predictor = self.drift or (None if self.has_own_mean else self.row_predictor)
        self._link = None if self.has_own_mean else (self.latent or likelihood).link
        self._link = self._link if self.drift is None else self.drift.link
        self._coordinates = self.latent or self.drift

    def _drift(self) -> DriftPredictor | None:
        if (form := self._form) is None or not isinstance(self.likelihood, RowLikelihood):
            return None

        def without(names: Collection[str]) -> pm.Model:
            return without_rows(self.source, form.dim, {*form.on_rows, *names})

        try:
            return DriftPredictor(self.prior, self.likelihood, self.typical_inputs, without)
        except NotRecognised:
            return None

    def _first_impossible(self, arms: Ints, rewards: Floats, inputs: Floats | None = None) -> int:
        """A traced predictor vouches for most rows at a small part of the graph's cost."""
        traced = self.drift or self.row_predictor
        if traced and inputs is not None and traced.is_defined(arms, inputs):
            return -1
        return self.support.first_impossible(arms, rewards, inputs)

    def _is_void(self, arms: Ints, rewards: Floats, inputs: Floats | None = None) -> Mask:
        return self.support.is_void(arms, rewards, inputs)

    def _split(self) -> tuple[pm.Model, Callable[[list[Graph]], Likelihood]]:
        """A new model of the parameters, and how to get the likelihood on its variables."""
        if (form := self._form) is None:
            model, reward = split(self.source)
            return model, partial(Likelihood, reward)
        model = without_rows(self.source, form.dim, form.on_rows)
        return model, lambda _: row_likelihood(self.source, form, model)

    def _check_probes(self, scores: Floats, *parameters: Floats) -> None:
        """Refuse an arm whose mean is not finite at any of the prior's probes."""
        if not self.has_own_mean and not parameters:
            return  # a mean may be undefined at some values, as Pareto's is
        for values in (scores, *parameters):
            if (broken := ~np.isfinite(values).any(axis=0)).any():
                raise ValueError(
                    f"the model gives {values[0, broken][0]} for the arm "
                    f"{self.labels[broken.argmax()]!r}: look for a missing value in its design"
                )

    def __deepcopy__(self, memo: dict[int, Any]) -> "ReadModel":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A ``pm.Model`` needs cloudpickle, and compiled code is built again."""
        if self._whole is not None:
            return _part_of, (self._whole, self.likelihood.name)
        return _read_again, (cloudpickle.dumps(self.source),), {"declared": self.declared}

    def once[T](self, key: str, build: Callable[[], T]) -> T:
        """Build something once for this model: the place for a backend's compiled code.

        Parameters
        ----------
        key
            A name that no other backend uses.
        build
            A function without arguments.

        Returns
        -------
        object
            What ``build`` returned the first time, also for copies of the agent.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
        >>> model = agent.read_model
        >>> model.once("my grid", lambda: 1), model.once("my grid", lambda: 2)
        (1, 1)
        """
        with self._lock:
            if key not in self._once:
                with double_precision(), Activity("Compiling the model"):
                    self._once[key] = build()
            built: T = self._once[key]
            return built

    @property
    def density(self) -> Density:
        """The model's own compiled log density, on unconstrained values."""
        return self.once("density", lambda: Density(self.prior, self.likelihood))

    @property
    def running_fit(self) -> LinearGaussian | SummedArms | None:
        """The recognised structure whose exact posterior is carried along from round to round."""
        return self.linear_gaussian or self.summed

    def no_data(self) -> Statistics:
        """The statistics of no pulls."""
        return self.likelihood.no_data()

    def deterministics(self, points: Floats) -> dict[str, Floats]:
        """The model's deterministics at the points."""
        found = self.prior.model.deterministics
        function = self.once("deterministics", lambda: self.prior.layout.function(found))
        values = function(self.value_rows(points)) if found else []
        return {variable.name: value for variable, value in zip(found, values, strict=True)}

    def completed(self, statistics: Statistics) -> Statistics:
        """The statistics that a backend fits, in which arms of equal rewards borrow a scale."""
        arms = self.conjugate
        return arms.completed(statistics) if arms is not None and self.prior.flat else statistics

    def conditioned(self, statistics: Statistics, linked: Linked = portable_term) -> pm.Model:
        """A new ``pm.Model`` with these data in place of the free rewards.

        Parameters
        ----------
        statistics
            The data, as a backend gets them.
        linked
            How the likelihood of a probit or logit link is written. The default suits any sampler.

        Returns
        -------
        pymc.Model
            The posterior, for any PyMC sampler.

        Examples
        --------
        >>> import pmbandit as pmb
        >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
        >>> model = agent.read_model
        >>> model.conditioned(agent.statistics).free_RVs
        [rate]
        """
        model, likelihood_of = self._split()
        with model:
            likelihood = likelihood_of(model.free_RVs)
            parts = likelihood.parts if isinstance(likelihood, JointLikelihood) else [likelihood]
            for new, own in zip(parts, self.by_outcome.values(), strict=True):
                if isinstance(new, RowLikelihood) and isinstance(own.likelihood, RowLikelihood):
                    new.filler = own.likelihood.filler
            likelihood.observe(statistics, linked)
            seen, completed = (likelihood.data(x) for x in (statistics, self.completed(statistics)))
            if any(not np.array_equal(seen[name], completed[name]) for name in seen):
                pm.Potential("borrowed_scale", likelihood.terms(completed) - likelihood.terms(seen))
        keep_custom_densities(model)
        return model

    def draw_rewards(self, points: Floats, rng: Generator, graph: Graph = None) -> Floats:
        """At each point one reward of each arm, or one draw of another random ``graph``."""
        graph = self.likelihood.reward if graph is None else graph
        symbols = {rv: rv.type() for rv in self.prior.variables}
        with COMPILING:
            draw = pm.compile(
                list(symbols.values()),
                substitute(graph, symbols),
                random_seed=int(rng.integers(2**63)),
                mode=Mode("py", None),
                on_unused_input="ignore",
            )
        rows = zip(*self.values(points).values(), strict=True)
        return np.array([draw(*row) for row in rows], dtype=np.float64)

    def draw_rewards_at(self, points: Floats, arms: Ints, inputs: Floats, rng: Generator) -> Floats:
        """At each point one reward for each row of a row model, of shape (points, rows)."""
        assert self.row_functions is not None
        assert not self._parts
        return self.row_functions.draw_rewards(self.value_rows(points), arms, inputs, rng)

    def with_parents(self, inputs: Floats, outcomes: Mapping[str, Floats]) -> Floats:
        """The pulls' encoded inputs, as this one of ``by_outcome`` takes them."""
        parents = self._form.outcomes[self.likelihood.name] if self._form else ()
        return np.column_stack([inputs, *(outcomes[name] for name in parents)])

    def draw_outcomes(
        self, point: Floats, arms: Ints, inputs: Floats, rng: Generator
    ) -> dict[str, Floats]:
        """Every outcome of some pulls at one point, also in the short form."""
        if self.inputs is None:
            return {"reward": self.draw_rewards(point[None], rng, self.likelihood.pulls(arms))[0]}
        drawn: dict[str, Floats] = {}
        for name, part in self.by_outcome.items():
            (drawn[name],) = part.draw_rewards_at(
                point[None], arms, part.with_parents(inputs, drawn), rng
            )
        return drawn


def _part_of(whole: ReadModel, name: str) -> ReadModel:
    return whole.by_outcome[name]


def _read_again(packed: bytes) -> ReadModel:
    return ReadModel(cloudpickle.loads(packed))
