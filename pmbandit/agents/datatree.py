"""Draws as the ``xarray.DataTree`` that ``pm.sample`` returns."""

from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.random import Generator

from pmbandit import __version__
from pmbandit.agents.averaging import mean_over_visitors
from pmbandit.agents.observed import Observed, of_arms, of_rows
from pmbandit.backends.auto import Auto
from pmbandit.backends.base import Backend, Chains
from pmbandit.history import Statistics
from pmbandit.models.copying import double_precision
from pmbandit.models.reader import ReadModel
from pmbandit.models.watching import warn
from pmbandit.numerics import tally
from pmbandit.numerics.inverse_links import overwrite_with_rates
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import LOGIT, PROBIT
from pmbandit.observations import Observations

_MOST_KEPT_LABELS = 100_000


def _labels(model: ReadModel) -> dict[str, Any]:
    labels = {name: list(values) for name, values in model.prior.model.coords.items() if values}
    return labels | {"arm": model.labels}


def _blank(
    labels: dict[str, Any],
    layout: tuple[tuple[str, tuple[str, ...]], ...],
    sizes: tuple[tuple[str, int], ...],
) -> xr.Dataset:
    """A group whose variables take no memory. Filling a copy is far quicker than making indexes."""
    size = dict(sizes)
    variables = {
        name: (dims, np.broadcast_to(0.0, [size[dim] for dim in dims])) for name, dims in layout
    }
    # The model may have its own "pull", of another length.
    coords = {
        dim: labels[dim] if len(labels.get(dim, ())) == n > 0 else np.arange(n) for dim, n in sizes
    }
    return xr.Dataset(variables, coords)


def _named(name: str, dims: Any, ndim: int) -> list[str]:
    """A variable's dimensions, with ArviZ's names for those that have none."""
    known = (dims,) if isinstance(dims, str) else dims if len(dims) == ndim else (None,) * ndim
    return [dim or f"{name}_dim_{i}" for i, dim in enumerate(known)]


def _observed(model: ReadModel, data: Observations, draws: int, wants_pulls: bool) -> Observed:
    statistics, discount = data.statistics(), data.discount
    log_base = data.table[tally.LOG_BASE].copy() if discount == 1 else np.zeros(model.arms)
    if model.inputs is None:
        return of_arms(model, statistics, data.rewards(), log_base, discount, draws, wants_pulls)
    return of_rows(model, statistics, data.by_arm(), log_base, discount, draws)


def _joined(chains: Chains) -> Floats:
    return chains.points.reshape(-1, chains.points.shape[-1])


def _values(model: ReadModel, points: Floats) -> dict[str, Floats]:
    """The parameters and deterministics, but for those that shortened points leave unknown."""
    if points.shape[1] == model.size:
        return model.values(points) | model.deterministics(points)
    parts = []
    for some in np.array_split(points, min(len(points), 1 + len(points) * model.size // 2**20)):
        values = model.values(some) | model.deterministics(some)
        parts.append({k: x.copy() for k, x in values.items() if not np.isnan(x[0]).all()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _mean_rewards(model: ReadModel, points: Floats) -> Floats:
    scores, latent = model.scores(points), model.latent
    if latent is None or model.has_own_mean or latent.link not in (PROBIT, LOGIT):
        return model.means(scores)
    overwrite_with_rates(latent.link, scores)
    return scores


@double_precision()
def to_datatree(
    model: ReadModel,
    statistics: Statistics,
    backend: Backend,
    chains: Chains,
    rng: Generator,
    *,
    data: Mapping[str, Observations],
    predictive: bool,
    log_densities: bool,
    prior: bool,
) -> xr.DataTree:
    """The groups that ``BayesianAgent.posterior`` describes, with ``data`` by outcome."""
    shape, points = chains.points.shape[:2], _joined(chains)
    draws = len(points) if predictive or log_densities else 0
    if draws and points.shape[1] < model.size:
        raise ValueError(
            f"predictive= and log_densities= need all {model.size:,} parameters of each draw, "
            "which would take too much memory: ask for fewer draws or chains"
        )
    seen = {
        name: _observed(part, data[name], draws, log_densities)
        for name, part in model.by_outcome.items()
    }
    dims = {**model.prior.model.named_vars_to_dims, "mean_reward": ("arm",)}
    dims |= {name: (x.dim,) for name, x in seen.items()}
    constants: dict[str, tuple[Any, Any]] = {}
    for name, x in seen.items():
        suffix = f"_of_{name}" * (len(seen) > 1)
        constants |= {k + suffix * (k == "pulls"): v for k, v in x.constants.items()}
    attributes = {
        "inference_library": "pmbandit",
        "inference_library_version": __version__,
        "backend": backend.name,
        "approximate": int(backend.approximate),
        "sample_dims": ["chain", "draw"],
    }

    blank = model.once("blank groups", lambda: lru_cache(16)(partial(_blank, _labels(model))))

    def dataset(variables: dict[str, Any], **sizes: int) -> xr.Dataset:
        for names, values in variables.values():
            sizes |= zip(names, np.shape(values), strict=True)
        variables = {name: x for name, x in variables.items() if name not in sizes}
        layout = tuple((name, tuple(names)) for name, (names, _) in variables.items())
        make = blank if sum(sizes.values()) < _MOST_KEPT_LABELS else blank.__wrapped__
        data = {name: values for name, (_, values) in variables.items()}
        made = make(layout, tuple(sizes.items())).copy(data=data)
        made.attrs = attributes
        return made

    def by_draw(variables: dict[str, Floats], shape: tuple[int, ...] = shape) -> xr.Dataset:
        labelled = {}
        for name, values in variables.items():
            names = _named(name, dims.get(name, ()), values.ndim - 1)
            labelled[name] = ("chain", "draw", *names), values.reshape(*shape, *values.shape[1:])
        return dataset(labelled)

    def parameters(chains: Chains) -> xr.Dataset:
        values = _values(model, points := _joined(chains))
        if model.inputs is None:
            values["mean_reward"] = _mean_rewards(model, points).T
        else:
            values["mean_reward"] = mean_over_visitors(model, statistics, points).T
        declared = {name: values[name] for name in model.declared if name in values}
        return by_draw(declared, chains.points.shape[:2])

    stats = {name: (("chain", "draw"), stat) for name, stat in chains.stats.items()}
    groups = {
        "posterior": parameters(chains),
        "sample_stats": dataset(stats, chain=shape[0], draw=shape[1]),
        "observed_data": dataset({name: ((x.dim,), x.rewards) for name, x in seen.items()}),
        "constant_data": dataset(
            {name: (_named(name, d, x.ndim), x) for name, (d, x) in constants.items()}
        ),
    }
    for name, x in seen.items():
        if x.pulled is not None:
            labels = groups["constant_data"]["arm"].values
            suffix = f"_of_{name}" * (len(seen) > 1)
            groups["constant_data"][f"pulled_arm{suffix}"] = x.dim, labels[x.pulled]
    if predictive:
        drawn = {name: x.predictive(points, rng) for name, x in seen.items()}
        groups["posterior_predictive"] = by_draw(drawn)
    if log_densities:
        values = model.value_rows(points)
        groups["log_likelihood"] = by_draw({k: x.log_likelihood(values) for k, x in seen.items()})
        factors = model.prior.log_factors()
        of_prior = model.prior.layout.function(list(factors.values()))(values)
        groups["log_prior"] = by_draw(dict(zip(factors, of_prior, strict=True)))
        if summed := [name for name, x in seen.items() if x.why_by_arm]:
            which = f" for {', '.join(map(repr, summed))}" * (len(seen) > 1)
            note = (
                f"log_likelihood is summed by arm{which}, which serves az.psense_summary but not "
                f"az.loo or az.compare: {seen[summed[0]].why_by_arm}"
            )
            groups["log_likelihood"].attrs["warning"] = note
            warn(note)
    if prior:  # It is the posterior of no data, as pm.draw would ignore potentials and transforms.
        if flat := model.prior.flat:
            raise ValueError(f"prior=True needs a proper prior, which {flat[0]!r} does not have")
        nothing, auto = model.no_data(), Auto()
        live = partial(auto.fit, model, nothing, rng)
        groups["prior"] = parameters(auto.chains(model, nothing, live, shape[1], shape[0], rng))
    tree = xr.DataTree()  # `from_dict` would copy and align each group twice.
    tree.children = {name: xr.DataTree(group) for name, group in groups.items()}
    return tree
