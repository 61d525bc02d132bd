"""Reads a ``pm.Model`` once, into what backends and agents need of it."""

import contextlib
import os
import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from numpy.typing import ArrayLike
from pytensor.compile.mode import Mode

from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models import contract
from pmbandit.models.conjugacy import ConjugateArms
from pmbandit.models.copying import double_precision, keep_custom_densities, shared_data, split
from pmbandit.models.density import Density
from pmbandit.models.graphs import Graph, substitute, without_checks
from pmbandit.models.likelihood import Likelihood, Linked, portable_term
from pmbandit.models.predictor import LinearPredictor, NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.numerics import linear
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.links import PROBIT, inverse_link
from pmbandit.numerics.threads import one_blas_thread


def warn(message: str) -> None:
    """Warn at the user's own line, past the package and its decorators from ``contextlib``."""
    ours = f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__.removesuffix(".py")
    warnings.warn(message, skip_file_prefixes=ours)


class ReadModel:
    """A model as a backend sees it. It never changes, so agents share it and its compiled code.

    A *point* is a vector of ``size`` numbers that fixes all parameters. Arrays of points have one
    per row.

    Attributes
    ----------
    names
        The parameters' names.
    family
        The rewards' family.
    conjugate, latent
        The structure that was recognised, or None.
    """

    @one_blas_thread()
    @double_precision()
    def __init__(self, model: pm.Model) -> None:
        self.source = contract.checked_copy(model)
        shared = set(shared_data(model.named_vars.values())) - set(model.dim_lengths.values())
        self._watched = [(x, x.get_value(borrow=True)) for x in shared]
        stripped, reward = split(self.source)
        self.prior = prior = Prior(stripped)
        self.likelihood = likelihood = Likelihood(reward, prior.variables)
        self.arms: int = likelihood.arms
        self.labels = list(stripped.coords["arm"] or range(self.arms))
        self.names, self.size = prior.layout.names, prior.layout.size
        self.declared = [*model.named_vars, "mean_reward"]
        """The variables' names in the user's order, which a copy of a model does not keep."""
        self.family = likelihood.family
        if self.family.needs == "rewards":
            self.family = replace(self.family, first_impossible=self._first_impossible)
        self.has_own_mean = "mean_reward" in stripped.named_vars
        self._link = None if self.has_own_mean else likelihood.link
        score = stripped["mean_reward"] if self.has_own_mean else likelihood.score()
        self._score = prior.layout.function([likelihood.by_arm(score), *likelihood.parameters])
        self._check_probes()
        self._once: dict[str, Any] = {}
        self._lock = threading.RLock()

        self.conjugate: ConjugateArms | None = None
        self.latent: LinearPredictor | None = None
        self.why_not_conjugate = self.why_not_probit = ""
        try:
            self.conjugate = ConjugateArms(prior, likelihood)
        except NotRecognised as reason:
            self.why_not_conjugate = str(reason)
        try:
            self.latent = LinearPredictor(prior, likelihood)
            is_logit = self.latent.link != PROBIT
            self.why_not_probit = "its link is logit" if is_logit else "it learns its prior's scale"
        except NotRecognised as reason:
            self.why_not_probit = str(reason)

    def _check_probes(self) -> None:
        """Refuse an arm whose mean is not finite at any of the prior's probes."""
        scores, *parameters = self._score(self.prior.probes)
        if not self.has_own_mean and not parameters:
            return  # a mean may be undefined at some values, as Pareto's is
        for values in (scores, *parameters):
            if (broken := ~np.isfinite(values).any(axis=0)).any():
                raise ValueError(
                    f"the model gives {values[0, broken][0]} for the arm "
                    f"{self.labels[broken.argmax()]!r}: look for a missing value in its design"
                )

    def warn_if_data_changed(self) -> None:
        """Warn, once, if a ``pm.Data`` or shared variable of the user's model has a new value."""
        for position, (variable, then) in enumerate(watched := self._watched):
            if (now := variable.get_value(borrow=True)) is then:  # setting replaces the array
                continue
            watched[position] = variable, now
            if not variable.type.values_eq(now, then):
                self._watched = []
                warn(
                    f"{repr(variable.name) if variable.name else 'a shared variable'} has changed "
                    "since the agent read its model, and the agent keeps the old value. To pass "
                    "the new one, for past rewards too, write agent = agent.with_model(model)"
                )
                return

    def __deepcopy__(self, memo: dict[int, Any]) -> "ReadModel":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A ``pm.Model`` needs cloudpickle, and compiled code is built again."""
        return _read_again, (cloudpickle.dumps(self.source),), {"declared": self.declared}

    def once[T](self, key: str, build: Callable[[], T]) -> T:
        """What ``build`` returned the first time: the place for a backend's compiled code."""
        with self._lock:
            if key not in self._once:
                with double_precision():
                    self._once[key] = build()
            built: T = self._once[key]
            return built

    @property
    def density(self) -> Density:
        """The model's own compiled log density, on unconstrained values."""
        return self.once("density", lambda: Density(self.prior, self.likelihood))

    def value_rows(self, points: Floats) -> Floats:
        """The parameters' values at each point, end to end."""
        return points if self.latent is None else self.latent.values(points)

    def from_value_rows(self, rows: Floats) -> Floats:
        """The inverse of ``value_rows``."""
        return rows if self.latent is None else self.latent.points(rows)

    def values(self, points: Floats) -> dict[str, Floats]:
        """Each parameter's values at the points."""
        return self.prior.layout.unpack(self.value_rows(points))

    def points(self, values: Mapping[str, ArrayLike]) -> Floats:
        """Points from each parameter's values, which have a leading axis of draws."""
        return self.from_value_rows(self.prior.layout.pack(values[name] for name in self.names))

    def scores(self, points: Floats) -> Floats:
        """Numbers in the order of the mean rewards, of shape (arms, points).

        Under a link they are η, because Φ rounds to ties in its tails.
        """
        if self.latent is not None and not self.has_own_mean:
            return linear.predict(self.latent.rows, np.ascontiguousarray(points.T))
        return np.ascontiguousarray(self._score(self.value_rows(points))[0].T)

    def defined_scores(self, points: Floats) -> Floats:
        """``scores`` of posterior draws. A NaN is refused, as it would lose every comparison."""
        scores = self.scores(points)
        if (self.latent is None or self.has_own_mean) and np.isnan(scores).any():
            raise UnsupportedModel(
                f"the arm {self.labels[np.isnan(scores).any(axis=1).argmax()]!r} has no mean "
                "reward in some posterior draws: choose a prior under which it always has one, or "
                'say what to maximise with pm.Deterministic("mean_reward", ..., dims="arm")'
            )
        return scores

    def reward_parameters(self, points: Floats) -> list[Floats]:
        """The likelihood's parameters at the points, each of shape (points, arms)."""
        return self._score(self.value_rows(points))[1:]

    def means(self, scores: Floats) -> Floats:
        """The mean rewards that scores stand for."""
        return scores if self._link is None else inverse_link(self._link, scores)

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
        """A new ``pm.Model`` with these data in place of the free ``reward``."""
        model, reward = split(self.source)
        with model:
            likelihood = Likelihood(reward, model.free_RVs)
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
        draw = pm.compile(
            list(symbols.values()),
            substitute(graph, symbols),
            random_seed=int(rng.integers(2**63)),
            mode=Mode("py", None),
            on_unused_input="ignore",
        )
        rows = zip(*self.values(points).values(), strict=True)
        return np.array([draw(*row) for row in rows], dtype=np.float64)

    @cached_property
    def reward_density(self) -> Callable[..., list[Floats]]:
        """Of rows of unconstrained values, arms and rewards: each reward's log density."""
        arms, rewards = pt.lvector(), pt.dvector()
        graph = self.likelihood.log_density(arms, rewards)
        (graph,) = self.prior.model.replace_rvs_by_values([graph])
        return self.prior.free.function([without_checks(graph)], arms, rewards)

    def _first_impossible(self, arms: Ints, rewards: Floats) -> int:
        """The position of the first reward that no value of the parameters explains, or −1.

        A support may move with the parameters, so values far apart are tried.
        """
        rows = self.once("spread", self._spread_out)
        for start in range(0, len(arms), 4096):
            part = slice(start, start + 4096)
            possible = np.isfinite(self.reward_density(rows, arms[part], rewards[part])[0])
            if not possible.any(axis=0).all():
                return start + int(possible.any(axis=0).argmin())
        return -1

    def _spread_out(self) -> Floats:
        rows = np.outer([0.0, -1, 1, -4, 4, -16, 16], np.ones(self.prior.free.size))
        if self.prior.flat:
            return rows
        drawn = self.prior.forward_draws(8, np.random.default_rng(0))
        return np.vstack([rows, self.prior.unconstrain(drawn)])


def _read_again(packed: bytes) -> ReadModel:
    return ReadModel(cloudpickle.loads(packed))
