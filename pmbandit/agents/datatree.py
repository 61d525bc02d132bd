"""Draws as the ``xarray.DataTree`` that ``pm.sample`` returns."""

from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator
from scipy import sparse

from pmbandit import __version__
from pmbandit.backends.auto import Auto
from pmbandit.backends.base import Backend, Chains
from pmbandit.history import Statistics
from pmbandit.models.copying import double_precision
from pmbandit.models.reader import ReadModel, warn
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints

_MOST_NUMBERS = 10**8  # draws times pulls, in one group: 800 MB


@double_precision()
def to_datatree(
    model: ReadModel,
    statistics: Statistics,
    backend: Backend,
    chains: Chains,
    rng: Generator,
    *,
    kept: Floats,
    log_base: Floats,
    discount: float,
    predictive: bool,
    log_densities: bool,
    prior: bool,
) -> xr.DataTree:
    """The groups that ``BayesianAgent.posterior`` describes.

    ``kept`` are rows of (arm position, reward, weight), if any were kept. ``log_base`` is each
    arm's term of the log likelihood that has no parameters and that totals do not determine.
    """
    shape, points = chains.points.shape[:2], chains.points.reshape(-1, model.size)
    rows, why_by_arm = _known_rewards(model, statistics, kept), ""
    arms, pulls = rows[:, 0].astype(np.int64), statistics.pulls.sum()
    if discount < 1:
        why_by_arm = "discounted rewards are not observations that can be left out"
    elif pulls and not len(rows):
        why_by_arm = "only totals were kept; pass each reward to an agent with keep_rewards=True"
    elif (predictive or log_densities) and len(points) * pulls > _MOST_NUMBERS:
        why_by_arm = f"{pulls:,.0f} pulls × {len(points):,} draws are too many; ask for fewer draws"
    if by_pull := pulls and not why_by_arm and (log_densities or model.family.needs == "rewards"):
        each = np.repeat(np.arange(len(rows)), rows[:, 2].astype(np.int64))
        arms, rows = arms[each], np.column_stack([rows[each, :2], np.ones(len(each))])
    dim, seen = ("pull", rows[:, 1]) if by_pull else ("arm", statistics.total)

    dims = {**model.prior.model.named_vars_to_dims, "mean_reward": ("arm",), "reward": (dim,)}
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
        data = xr.Dataset(variables, attrs=attributes)
        labels = {(d, len(x)): x for d, x in coords.items()}  # the model may have its own "pull"
        return data.assign_coords({d: labels.get((d, n), range(n)) for d, n in data.sizes.items()})

    def by_draw(variables: dict[str, Floats], shape: tuple[int, ...] = shape) -> xr.Dataset:
        labelled = {}
        for name, values in variables.items():
            known = dims.get(name, ())
            if len(known) != values.ndim - 1:
                known = (None,) * (values.ndim - 1)
            names = [dim or f"{name}_dim_{i}" for i, dim in enumerate(known)]
            labelled[name] = ("chain", "draw", *names), values.reshape(*shape, *values.shape[1:])
        return dataset(labelled)

    def parameters(chains: Chains) -> xr.Dataset:
        points = chains.points.reshape(-1, model.size)
        values = model.values(points) | model.deterministics(points)
        values["mean_reward"] = model.means(model.scores(points)).T
        declared = {name: values[name] for name in model.declared if name in values}
        return by_draw(declared, chains.points.shape[:2])

    stats = dataset({name: (("chain", "draw"), stat) for name, stat in chains.stats.items()})
    groups = {
        "posterior": parameters(chains),
        "sample_stats": stats.assign_coords(chain=range(shape[0]), draw=range(shape[1])),
        "observed_data": dataset({"reward": (dim, seen)}),
        "constant_data": dataset({"pulls": ("arm", statistics.pulls)}),
    }
    if by_pull:
        groups["constant_data"]["pulled_arm"] = "pull", groups["constant_data"]["arm"].values[arms]
    if predictive:
        graph = model.likelihood.pulls(arms) if by_pull else model.likelihood.totals(statistics)
        groups["posterior_predictive"] = by_draw({"reward": model.draw_rewards(points, rng, graph)})
    if log_densities:
        values = model.value_rows(points)
        if len(rows):
            columns = np.arange(len(rows)) if by_pull else arms
            terms = _log_likelihood(model, values, rows, columns, len(seen))
        else:
            data = {k: pt.as_tensor(x) for k, x in model.likelihood.data(statistics).items()}
            (terms,) = model.prior.layout.function([model.likelihood.terms(data)])(values)
            terms = terms + (log_base if discount == 1 else 0)
        groups["log_likelihood"] = by_draw({"reward": terms})
        factors = model.prior.log_factors()
        of_prior = model.prior.layout.function(list(factors.values()))(values)
        groups["log_prior"] = by_draw(dict(zip(factors, of_prior, strict=True)))
        if why_by_arm:
            note = (
                "log_likelihood is summed by arm, which serves az.psense_summary but not az.loo "
                f"or az.compare: {why_by_arm}"
            )
            groups["log_likelihood"].attrs["warning"] = note
            warn(note)
    if prior:  # It is the posterior of no data, as pm.draw would ignore potentials and transforms.
        if flat := model.prior.flat:
            raise ValueError(f"prior=True needs a proper prior, which {flat[0]!r} does not have")
        nothing, auto = Statistics.empty(model.arms), Auto()
        live = partial(auto.fit, model, nothing, rng)
        groups["prior"] = parameters(auto.chains(model, nothing, live, shape[1], shape[0], rng))
    return xr.DataTree.from_dict(groups)


def _known_rewards(model: ReadModel, statistics: Statistics, kept: Floats) -> Floats:
    """Rows of (arm position, reward, weight), if they were kept or the totals determine them."""
    rows, arms, (pulls, total, squares) = kept, np.arange(model.arms), statistics[:3]
    if not len(kept) and model.family.code == tally.BERNOULLI:
        counts = np.column_stack([total, statistics.failures]).ravel()
        rows = np.column_stack([arms.repeat(2), np.tile([1, 0], model.arms), counts])
    elif not len(kept) and not squares.any():  # all rewards of an arm are equal
        rows = np.column_stack([arms, total / np.where(pulls > 0, pulls, 1), pulls])
    return rows[rows[:, 2] > 0]


def _log_likelihood(model: ReadModel, values: Floats, rows: Floats, to: Ints, width: int) -> Floats:
    """At each draw, the rows' weighted log densities, summed into the columns ``to``."""
    distinct, which = np.unique(rows[:, :2], axis=0, return_inverse=True)
    weights = sparse.csr_array((rows[:, 2], (which.ravel(), to)), (len(distinct), width))
    arms, rewards = pt.as_tensor(distinct[:, 0].astype(np.int64)), pt.as_tensor(distinct[:, 1])
    function = model.prior.layout.function([model.likelihood.log_density(arms, rewards)])
    out = np.empty((len(values), width))
    step = max(1, 2**21 // max(len(distinct) * model.arms, width))  # bounds the temporaries
    for start in range(0, len(values), step):
        out[start : start + step] = function(values[start : start + step])[0] @ weights
    return out
