"""True mean rewards that come from a PyMC prior."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from numpy.random import Generator

from pmbandit.arms import match_arms
from pmbandit.backends.smc import SMC
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import inverse_link
from pmbandit.numerics.particles import systematic
from pmbandit.numerics.random import new_streams


def prior_points(read: ReadModel, n: int, particles: int, rng: Generator) -> Floats:
    """``n`` of SMC's first particles. Forward draws would ignore Potentials and constraints."""
    fit = SMC(particles).fit(read, Statistics.empty(read.arms), rng)
    chosen = rng.permutation(systematic(fit["weights"], new_streams(rng)))[:n]
    return np.asarray(fit["points"][chosen])


class ModelMeans:
    """A function of a generator that gives one run's means, and can draw many runs at once."""

    def __init__(self, model: pm.Model) -> None:
        self._read = read = ReadModel(model)
        if read.family.needs == "rewards":
            raise UnsupportedModel(
                "an environment gives Bernoulli, Poisson, exponential or Gaussian rewards, "
                f"not {read.family.name}"
            )
        if read.prior.flat:
            raise UnsupportedModel(f"cannot draw a truth from the improper {read.prior.flat[0]!r}")
        self.family, self._labels = read.family, pd.Index(read.labels)

    def __call__(self, rng: Generator) -> "pd.Series[float]":
        return pd.Series(self.draw_runs(self._labels, 1, rng)[0][0], self._labels)

    def draw_runs(self, arms: "pd.Index[Any]", runs: int, rng: Generator) -> list[Floats]:
        """The rewards' means and sds, and the model's ``mean_reward``, by run and arm."""
        read, order = self._read, match_arms(self._labels, arms, "the model", "the agents")
        points = prior_points(read, runs, max(runs, 2000), rng)
        means, *sigmas = read.reward_parameters(points)
        if read.likelihood.link is not None:
            means = inverse_link(read.likelihood.link, means)
        sigma = sigmas[0] if sigmas else np.ones_like(means)
        return [x[:, order] for x in (means, sigma, read.means(read.scores(points)).T)]
