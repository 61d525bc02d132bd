"""Truths and visitors that come from a PyMC model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from numpy.random import Generator

from pmbandit import checks
from pmbandit.arms import match_arms, per_label
from pmbandit.backends.smc import SMC
from pmbandit.errors import UnsupportedModel
from pmbandit.inputs import Inputs
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import inverse_link
from pmbandit.numerics.particles import systematic
from pmbandit.numerics.random import new_streams
from pmbandit.simulation.population import Population, VisitorSource, Visits, draw_visitors

type Observe = Callable[[pd.DataFrame], pd.DataFrame]


def prior_points(read: ReadModel, n: int, particles: int, rng: Generator) -> Floats:
    """``n`` of SMC's first particles. Forward draws would ignore Potentials and constraints."""
    backend = SMC(particles)
    fit = backend.fit(read, read.no_data(), rng)
    if (atoms := backend.atoms(read, fit)) is None:
        return backend.draw(read, fit, n, rng)
    return np.asarray(atoms[0][rng.permutation(systematic(atoms[1], new_streams(rng)))[:n]])


def model_visitors(read: ReadModel, context: VisitorSource | None) -> VisitorSource:
    """``context``, checked against the model's inputs, or else the rows of the model's own data."""
    inputs = read.inputs or Inputs()
    if context is None:
        if not inputs:
            return pd.DataFrame(index=range(1))
        if not np.ptp(read.typical_inputs, axis=0).any():
            raise ValueError(
                f"the model has the inputs {inputs.names}, and its own data do not say how they "
                "vary: pass context=, a DataFrame of visitors or a function of (n, rng)"
            )
        return inputs.frame(read.typical_inputs)
    if callable(context):
        return context
    if not isinstance(context, pd.DataFrame):
        raise TypeError(
            "context must be a DataFrame of visitors or a function of (n, rng) that returns one, "
            f"not {type(context).__name__}"
        )
    if not len(context):
        raise ValueError("context has no rows to draw visitors from")
    inputs.encode(context)
    return context.copy()


class Parameters:
    """The true parameters of each run: draws of the prior, or of the values that a user gave."""

    def __init__(self, read: ReadModel, truth: Any) -> None:
        if truth is None and read.prior.flat:
            raise UnsupportedModel(
                f"cannot draw a truth from the improper {read.prior.flat[0]!r}: pass truth="
            )
        self._read, self._given = read, None if truth is None else _given_points(read, truth)

    def draw(self, runs: int, rng: Generator) -> Floats:
        """A point for each run."""
        if self._given is None:
            return prior_points(self._read, runs, max(runs, 2000), rng)
        return self._given[np.resize(rng.permutation(len(self._given)), runs)]


def _given_points(read: ReadModel, truth: Any) -> Floats:
    is_posterior = isinstance(truth, xr.DataTree) and "posterior" in truth.children
    given = truth["posterior"].data_vars if is_posterior else truth
    if not isinstance(given, Mapping):
        raise TypeError(
            "truth must map the parameters' names to values, or be a posterior as pm.sample "
            f"returns it, not {type(truth).__name__}"
            + "; pass the visitors as context="
            * (callable(truth) or isinstance(truth, pd.DataFrame))
        )
    if missing := [name for name in read.names if name not in given]:
        raise ValueError(f"truth has no value for {missing[0]!r}; the parameters are {read.names}")
    if not is_posterior and (unknown := [name for name in given if name not in read.names]):
        raise ValueError(f"truth names {unknown[0]!r}, but the parameters are {read.names}")
    model, values = read.prior.model, {}
    for name, shape in zip(read.names, read.prior.layout.shapes, strict=True):
        value, what = given[name], f"truth[{name!r}]"
        dims = model.named_vars_to_dims.get(name, ())
        coords = {dim: pd.Index(model.coords[dim]) for dim in dims if model.coords.get(dim)}
        if is_posterior:
            for dim in coords.keys() & value.indexes.keys():
                order = match_arms(value.indexes[dim], coords[dim], what, f"the model's {dim!r}")
                value = value.isel({dim: order})
            value = value.transpose("chain", "draw", ...)
            value = value.to_numpy().reshape(-1, *value.shape[2:])
        elif isinstance(value, Mapping | pd.Series) and len(shape) == len(coords) == 1:
            value = [per_label(what, value, *coords.values())]
        else:
            value = [np.full(shape, value) if np.isscalar(value) else value]
        values[name] = checks.finite(what, value)
        if values[name].shape[1:] != shape:
            raise ValueError(f"{what} must have shape {shape}, not {values[name].shape[1:]}")
    return read.points(values)


class ModelMeans:
    """A function of a generator that gives one run's means, and can draw many runs at once."""

    def __init__(self, read: ReadModel, truth: Any) -> None:
        self._read, self._parameters = read, Parameters(read, truth)
        self.family, self._labels = read.family, pd.Index(read.labels)

    def __call__(self, rng: Generator) -> "pd.Series[float]":
        return pd.Series(self.draw_runs(self._labels, 1, rng)[0][0], self._labels)

    def draw_runs(self, arms: "pd.Index[Any]", runs: int, rng: Generator) -> list[Floats]:
        """The rewards' means and sds, and the model's ``mean_reward``, by run and arm."""
        read, order = self._read, match_arms(self._labels, arms, "the model", "the agents")
        points = self._parameters.draw(runs, rng)
        means, *sigmas = read.reward_parameters(points)
        if read.likelihood.link is not None:
            means = inverse_link(read.likelihood.link, means)
        sigma = sigmas[0] if sigmas else np.ones_like(means)
        return [x[:, order] for x in (means, sigma, read.means(read.scores(points)).T)]


class ModelPopulation(Population):
    """Visitors whose rewards a model draws, under any likelihood."""

    def __init__(
        self, read: ReadModel, truth: Any, context: VisitorSource | None, observe: Observe | None
    ) -> None:
        self._observe, self.has_constraint = observe, read.constraint is not None
        self.is_by_name = observe is not None or len(read.by_outcome) > 1
        self._read, self._parameters = read, Parameters(read, truth)
        self._visitors, self._inputs = model_visitors(read, context), read.inputs or Inputs()
        self.labels, self.family = (
            pd.Index(read.labels),
            replace(read.family, first_impossible=None),
        )

    def example(self, n: int) -> pd.DataFrame:
        if isinstance(self._visitors, pd.DataFrame):
            return self._visitors
        return draw_visitors(self._visitors, min(n, 100), np.random.default_rng(0))

    def points(self, runs: int, rng: Generator) -> Floats:
        return self._parameters.draw(runs, rng)

    def visits(self, point: Floats, n: int, step: int, rng: Generator) -> Iterator[Visits]:
        read, visitors = self._read, draw_visitors(self._visitors, n, rng)
        for start in range(0, n, step):
            table = visitors.iloc[start : start + step]
            arms = np.tile(np.arange(read.arms), len(table))
            inputs = self._inputs.encode(table).repeat(read.arms, axis=0)
            means = read.means(read.row_scores(point[None], arms, inputs)).reshape(len(table), -1)
            if not (fine := np.isfinite(means)).all():
                at, arm = np.argwhere(~fine)[0]
                raise ValueError(
                    f"the true mean reward of the arm {read.labels[arm]!r} is {means[at, arm]} "
                    f"for the visitor {table.iloc[at].to_dict()}"
                )
            drawn = self._observed(read.draw_outcomes(point, arms, inputs, rng))
            rewards = {name: values.reshape(means.shape) for name, values in drawn.items()}
            admissible = None
            if read.constraint is not None:
                values = read.value_rows(point[None])
                admissible = read.constraint.holds(values, inputs[:: read.arms])[..., 0]
            only = next(iter(rewards.values()))
            yield Visits(table, means, rewards if self.is_by_name else only, admissible)

    def _observed(self, drawn: dict[str, Floats]) -> dict[str, Floats]:
        if self._observe is None:
            return drawn
        given = pd.DataFrame(drawn)
        seen = self._observe(given.copy())
        if not (isinstance(seen, pd.DataFrame) and seen.index.equals(given.index) and seen.size):
            raise ValueError(
                "observe must return a DataFrame with the rows that it was given, and NaN for what "
                "is not observed"
            )
        return {str(name): x.to_numpy(np.float64, na_value=np.nan) for name, x in seen.items()}


def truth_of(
    model: pm.Model, truth: Any, context: VisitorSource | None, observe: Observe | None
) -> ModelMeans | ModelPopulation:
    """Means by arm where a kernel can draw the rewards from them, and else visitors."""
    read = ReadModel(model)
    if observe is not None and not callable(observe):
        raise TypeError(f"observe must be a function of a DataFrame, not {type(observe).__name__}")
    is_plain = all(x is None for x in (read.inputs, read.constraint, context, observe))
    if is_plain and read.family.needs != "rewards":
        return ModelMeans(read, truth)
    return ModelPopulation(read, truth, context, observe)
