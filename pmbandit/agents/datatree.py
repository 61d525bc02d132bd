"""Draws as the ``xarray.DataTree`` that ``pm.sample`` returns."""

from typing import Any

import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator

from pmbandit import __version__
from pmbandit.backends.base import Backend, Chains
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats


def to_datatree(
    model: ReadModel,
    statistics: Statistics,
    backend: Backend,
    chains: Chains,
    rng: Generator,
    predictive: bool,
    log_densities: bool,
) -> xr.DataTree:
    """The groups that ``BayesianAgent.posterior`` describes."""
    shape, prior = chains.points.shape[:2], model.prior
    points = chains.points.reshape(-1, model.size)
    each_reward = model.family.needs == "rewards"
    dims = {**prior.model.named_vars_to_dims, "mean_reward": ("arm",)}
    dims["reward"] = ("pull",) if each_reward else ("arm",)
    coords = {name: list(values) for name, values in prior.model.coords.items() if values}
    coords |= {"arm": model.labels, "chain": list(range(shape[0])), "draw": list(range(shape[1]))}

    def dataset(variables: dict[str, Any]) -> xr.Dataset:
        data = xr.Dataset(variables, attrs=_attributes(backend))
        return data.assign_coords({dim: coords[dim] for dim in coords if dim in data.dims})

    def by_draw(variables: dict[str, Floats]) -> xr.Dataset:
        labelled = {}
        for name, values in variables.items():
            known = dims.get(name, ())
            if len(known) != values.ndim - 1:
                known = (None,) * (values.ndim - 1)
            names = [dim or f"{name}_dim_{i}" for i, dim in enumerate(known)]
            for dim, length in zip(names, values.shape[1:], strict=True):
                coords.setdefault(dim, list(range(length)))
            labelled[name] = ("chain", "draw", *names), values.reshape(*shape, *values.shape[1:])
        return dataset(labelled)

    values = model.values(points) | model.deterministics(points)
    values["mean_reward"] = model.means(model.scores(points)).T
    stats = {name: (("chain", "draw"), stat) for name, stat in chains.stats.items()}
    seen = statistics.rewards[:, 1] if each_reward else statistics.total
    groups = {
        "posterior": by_draw({name: values[name] for name in model.declared if name in values}),
        "sample_stats": dataset(stats).assign_coords(chain=coords["chain"], draw=coords["draw"]),
        "observed_data": dataset({"reward": (dims["reward"], seen)}),
        "constant_data": dataset({"pulls": ("arm", statistics.pulls)}),
    }
    if predictive:
        replicated = model.simulate(model.likelihood.replicate(statistics), points, rng)
        groups["posterior_predictive"] = by_draw({"reward": replicated})
    if log_densities:
        data = model.likelihood.data(statistics, merge=False)
        terms = model.likelihood.terms({name: pt.as_tensor(x) for name, x in data.items()})
        factors = prior.log_factors()
        of_data, *of_prior = prior.layout.function([terms, *factors.values()])(
            model.value_rows(points)
        )
        groups["log_likelihood"] = by_draw({"reward": of_data})
        groups["log_prior"] = by_draw(dict(zip(factors, of_prior, strict=True)))
    return xr.DataTree.from_dict(groups)


def _attributes(backend: Backend) -> dict[str, Any]:
    return {
        "inference_library": "pmbandit",
        "inference_library_version": __version__,
        "backend": backend.name,
        "approximate": int(backend.approximate),
        "sample_dims": ["chain", "draw"],
    }
