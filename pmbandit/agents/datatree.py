"""Draws as the ``xarray.DataTree`` that ``pm.sample`` returns."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pmbandit import __version__
from pmbandit.agents.averaging import mean_over_visitors
from pmbandit.agents.observed import of_arms, of_rows
from pmbandit.backends.auto import Auto
from pmbandit.backends.base import Backend, Chains
from pmbandit.history import Statistics
from pmbandit.models.copying import double_precision
from pmbandit.models.reader import ReadModel
from pmbandit.models.watching import warn
from pmbandit.numerics.jit import Floats


def _named(name: str, dims: Any, ndim: int) -> list[str]:
    """A variable's dimensions, with ArviZ's names for those that have none."""
    known = (dims,) if isinstance(dims, str) else dims if len(dims) == ndim else (None,) * ndim
    return [dim or f"{name}_dim_{i}" for i, dim in enumerate(known)]


@double_precision()
def to_datatree(
    model: ReadModel,
    statistics: Statistics,
    backend: Backend,
    chains: Chains,
    rng: Generator,
    *,
    sums: Statistics,
    kept: Floats,
    log_base: Floats,
    discount: float,
    predictive: bool,
    log_densities: bool,
    prior: bool,
) -> xr.DataTree:
    """The groups that ``BayesianAgent.posterior`` describes; see ``of_arms`` for the data."""
    shape, points = chains.points.shape[:2], chains.points.reshape(-1, model.size)
    draws = len(points) if predictive or log_densities else 0
    log_base = log_base if discount == 1 else np.zeros(model.arms)
    if model.inputs is None:
        data = of_arms(model, statistics, kept, log_base, discount, draws, log_densities)
    else:
        data = of_rows(model, statistics, sums, log_base, discount, draws)

    outcome = model.likelihood.name
    dims = {**model.prior.model.named_vars_to_dims, "mean_reward": ("arm",), outcome: (data.dim,)}
    coords = {name: list(values) for name, values in model.prior.model.coords.items() if values}
    coords["arm"] = model.labels
    attributes = {
        "inference_library": "pmbandit",
        "inference_library_version": __version__,
        "backend": backend.name,
        "approximate": int(backend.approximate),
        "sample_dims": ["chain", "draw"],
    }

    def dataset(variables: dict[str, Any]) -> xr.Dataset:
        made = xr.Dataset(variables, attrs=attributes)
        labels = {(d, len(x)): x for d, x in coords.items()}  # the model may have its own "pull"
        return made.assign_coords({d: labels.get((d, n), range(n)) for d, n in made.sizes.items()})

    def by_draw(variables: dict[str, Floats], shape: tuple[int, ...] = shape) -> xr.Dataset:
        labelled = {}
        for name, values in variables.items():
            names = _named(name, dims.get(name, ()), values.ndim - 1)
            labelled[name] = ("chain", "draw", *names), values.reshape(*shape, *values.shape[1:])
        return dataset(labelled)

    def parameters(chains: Chains) -> xr.Dataset:
        points = chains.points.reshape(-1, model.size)
        values = model.values(points) | model.deterministics(points)
        if model.inputs is None:
            values["mean_reward"] = model.means(model.scores(points)).T
        else:
            values["mean_reward"] = mean_over_visitors(model, statistics, points).T
        declared = {name: values[name] for name in model.declared if name in values}
        return by_draw(declared, chains.points.shape[:2])

    stats = dataset({name: (("chain", "draw"), stat) for name, stat in chains.stats.items()})
    groups = {
        "posterior": parameters(chains),
        "sample_stats": stats.assign_coords(chain=range(shape[0]), draw=range(shape[1])),
        "observed_data": dataset({outcome: (data.dim, data.rewards)}),
        "constant_data": dataset(
            {name: (_named(name, d, x.ndim), x) for name, (d, x) in data.constants.items()}
        ),
    }
    if data.pulled is not None:
        labels = (
            groups["constant_data"]["arm"].values
            if "arm" in groups["constant_data"].dims
            else np.array(model.labels)
        )
        groups["constant_data"]["pulled_arm"] = data.dim, labels[data.pulled]
    if predictive:
        groups["posterior_predictive"] = by_draw({outcome: data.predictive(points, rng)})
    if log_densities:
        values = model.value_rows(points)
        groups["log_likelihood"] = by_draw({outcome: data.log_likelihood(values)})
        factors = model.prior.log_factors()
        of_prior = model.prior.layout.function(list(factors.values()))(values)
        groups["log_prior"] = by_draw(dict(zip(factors, of_prior, strict=True)))
        if data.why_by_arm:
            note = (
                "log_likelihood is summed by arm, which serves az.psense_summary but not az.loo "
                f"or az.compare: {data.why_by_arm}"
            )
            groups["log_likelihood"].attrs["warning"] = note
            warn(note)
    if prior:  # It is the posterior of no data, as pm.draw would ignore potentials and transforms.
        if flat := model.prior.flat:
            raise ValueError(f"prior=True needs a proper prior, which {flat[0]!r} does not have")
        nothing, auto = model.no_data(), Auto()
        live = partial(auto.fit, model, nothing, rng)
        groups["prior"] = parameters(auto.chains(model, nothing, live, shape[1], shape[0], rng))
    return xr.DataTree.from_dict(groups)
