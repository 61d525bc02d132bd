"""Draws as the ``xarray.DataTree`` that ``pm.sample`` returns."""

import warnings
from typing import Any

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from numpy.random import Generator

from pmbandit import __version__
from pmbandit.backends.base import Backend, Chains
from pmbandit.backends.choice import resolve
from pmbandit.history import Statistics
from pmbandit.models.copying import double_precision
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats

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
    if discount < 1:
        why_by_arm = "discounted rewards are not observations that can be left out"
    elif rows is None:
        why_by_arm = "only totals were kept; pass each reward to an agent with keep_rewards=True"
    elif (predictive or log_densities) and len(points) * rows[:, 2].sum() > _MOST_NUMBERS:
        why_by_arm = (
            f"{rows[:, 2].sum():,.0f} pulls times {len(points):,} draws are more than "
            f"{_MOST_NUMBERS:,} numbers; ask for fewer draws"
        )
    by_pull = log_densities or model.family.needs == "rewards"
    pulls = None
    if by_pull and rows is not None and len(rows) and not why_by_arm:
        pulls = np.repeat(np.arange(len(rows)), rows[:, 2].astype(np.int64))
        arms, rewards = rows[pulls, 0].astype(np.int64), rows[pulls, 1]
    dim = "arm" if pulls is None else "pull"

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
        return data.assign_coords({d: coords.get(str(d), range(n)) for d, n in data.sizes.items()})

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
        "observed_data": dataset({"reward": (dim, statistics.total if pulls is None else rewards)}),
        "constant_data": dataset({"pulls": ("arm", statistics.pulls)}),
    }
    if pulls is not None:
        groups["constant_data"]["pulled_arm"] = "pull", groups["constant_data"]["arm"].values[arms]
    if predictive:
        likelihood = model.likelihood
        graph = likelihood.totals(statistics) if pulls is None else likelihood.pulls(arms)
        groups["posterior_predictive"] = by_draw({"reward": model.simulate(graph, points, rng)})
    if log_densities:
        values = model.value_rows(points)
        if rows is not None and len(rows):
            terms = _log_likelihood(model, values, rows, pulls)
        else:
            data = {k: pt.as_tensor(x) for k, x in model.likelihood.data(statistics).items()}
            (terms,) = model.prior.layout.function([model.likelihood.terms(data)])(values)
            terms = terms + (log_base if discount == 1 else np.zeros(model.arms))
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
            warnings.warn(note, stacklevel=5)
    if prior:
        groups["prior"] = parameters(_prior_chains(model, *shape, rng))
    return xr.DataTree.from_dict(groups)


def _known_rewards(model: ReadModel, statistics: Statistics, kept: Floats) -> Floats | None:
    """Rows of (arm position, reward, weight), if they were kept or the totals determine them."""
    arms, (pulls, total, squares) = np.arange(model.arms), statistics[:3]
    if len(kept):
        rows = kept
    elif model.family.code == tally.BERNOULLI:
        counts = np.column_stack([total, statistics.failures]).ravel()
        rows = np.column_stack([arms.repeat(2), np.tile([1, 0], model.arms), counts])
    elif not squares.any():  # all rewards of an arm are equal
        rows = np.column_stack([arms, total / np.where(pulls > 0, pulls, 1), pulls])
    else:
        return None
    return rows[rows[:, 2] > 0]


def _log_likelihood(model: ReadModel, values: Floats, rows: Floats, pulls: Any) -> Floats:
    """The log likelihood of the rows at the positions ``pulls``, or else of all rows by arm."""
    distinct, which = np.unique(rows[:, :2], axis=0, return_inverse=True)
    arms, weights = distinct[:, 0].astype(np.int64), np.bincount(which.ravel(), rows[:, 2])
    terms = model.likelihood.pointwise(pt.as_tensor(arms), pt.as_tensor(distinct[:, 1]))
    function = model.prior.layout.function([terms])
    columns = None if pulls is None else which.ravel()[pulls]
    out = np.empty((len(values), model.arms if pulls is None else len(pulls)))
    step = max(1, 2**21 // max(len(arms) * model.arms, out.shape[1]))  # bounds the temporaries
    for start in range(0, len(values), step):
        (part,) = function(values[start : start + step])
        if columns is None:
            out[start : start + step] = [np.bincount(arms, weights * x, model.arms) for x in part]
        else:
            out[start : start + step] = part[:, columns]
    return out


def _prior_chains(model: ReadModel, chains: int, draws: int, rng: Generator) -> Chains:
    """The posterior of no data, since ``pm.draw`` would ignore potentials and transforms."""
    if model.prior.flat:
        raise ValueError(
            f"prior=True needs a proper prior, and that of {model.prior.flat[0]!r} is improper"
        )
    backend, nothing = resolve("auto", model), Statistics.empty(model.arms)
    return backend.chains(
        model, nothing, lambda: backend.fit(model, nothing, rng), draws, chains, rng
    )
