"""Runs one backend on an agent's data, and measures its speed and its mixing."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_stats.base import array_stats
from numba.core import event
from numpy.random import Generator
from numpy.typing import NDArray

from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.backends import SMC, Backend
from pmbandit.errors import (
    SamplingWarning,
)
from pmbandit.numerics.jit import Floats
from pmbandit.plots.scalars import scalar_draws, scalar_labels

type Choice = str | Backend

_RUNS = 24


def _tails() -> list[float]:
    """The quantiles that ``az.summary`` takes for its tail ESS."""
    return sorted([rcParams["stats.ci_prob"], 1 - rcParams["stats.ci_prob"]])


@contextmanager
def sampling_warnings() -> Iterator[list[str]]:
    """Hold back each ``SamplingWarning``; the list holds their texts once the block has ended."""
    texts: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SamplingWarning)
        yield texts
    for w in caught:
        if issubclass(w.category, SamplingWarning):
            texts.append(str(w.message))
        else:
            warnings.warn_explicit(w.message, w.category, w.filename, w.lineno)


def sample(
    agent: BayesianAgent, choice: Choice, draws: int, chains: int, rng: Generator
) -> tuple[xr.DataTree, Backend, float]:
    """The posterior from a fresh start, the backend that ended up serving, and the seconds."""
    began = perf_counter()
    trees: list[xr.DataTree] = []
    # Plain SMC has only its live particles to give, so each chain takes an agent of its own.
    while sum(tree["posterior"].sizes["chain"] for tree in trees) < chains:
        copy = agent.with_backend(choice, seed=rng)
        trees.append(copy.posterior(draws=draws, chains=chains))
    seconds = perf_counter() - began
    joined = trees[0]
    for group in joined.children if len(trees) > 1 else ():
        if "chain" in joined[group].dims:
            data = xr.concat([tree[group].to_dataset() for tree in trees], "chain")
            joined[group] = xr.DataTree(data.assign_coords(chain=np.arange(data.sizes["chain"])))
    return joined, copy.backend, seconds


def measure(
    agent: BayesianAgent, choice: Choice, draws: int, chains: int, rng: Generator
) -> tuple[xr.DataTree, dict[str, Any]]:
    """One backend's draws and its row."""
    names = agent.read_model.names
    # What a short run takes longer the first time is one-off work. A kernel that only the long
    # run needs is timed by Numba.
    with sampling_warnings():
        cold, warm = (sample(agent, choice, min(draws, 100), 1, rng)[2] for _ in range(2))
    with sampling_warnings() as doubts:
        compiling: list[float] = []
        with event.install_timer("numba:compiler_lock", compiling.append):
            tree, backend, seconds = sample(agent, choice, draws, chains, rng)
        seconds -= sum(compiling)
        scalars = scalar_draws(tree, names)
        bulk, tail, r_hat = _mixing(scalars)
        if isinstance(backend, SMC) or type(backend).chains is Backend.chains:
            runs = scalars
            if chains < _RUNS:
                more = scalar_draws(sample(agent, choice, draws, _RUNS - chains, rng)[0], names)
                runs = np.concatenate([scalars, more], axis=1)
            bulk, tail = np.minimum((bulk, tail), chains * _ess_between(runs))
    return tree, {
        "seconds": seconds,
        "compile_seconds": max(cold - warm, 0.0) + sum(compiling),
        "ess_bulk": bulk.min(),
        "ess_tail": tail.min(),
        "ess_per_draw": bulk.min() / scalars[0].size,
        "ess_per_second": bulk.min() / seconds,
        "r_hat": np.fmax.reduce(r_hat),
        "worst": scalar_labels(tree, names)[bulk.argmin()],
        "note": "; ".join(["approximate"] * backend.approximate + doubts[-1:]),
    }


def _mixing(scalars: Floats) -> tuple[Floats, Floats, Floats]:
    """ArviZ's bulk ESS, tail ESS and R-hat of each scalar."""
    with np.errstate(divide="ignore", invalid="ignore"):  # chains that never move
        bulk, r_hat = array_stats.ess(scalars), np.full(len(scalars), np.nan)
        tail = array_stats.ess(scalars, method="tail", prob=_tails())
        if scalars.shape[1] > 1:
            r_hat = array_stats.rhat(scalars)
    if not np.ptp(scalars, axis=(1, 2)).any():  # ArviZ counts a constant as independent draws
        bulk = tail = np.ones(len(scalars))
    return bulk, tail, r_hat


def _ess_between(runs: Floats) -> Floats:
    """The bulk and tail ESS of one run: a draw's variance over the variance of the runs' means."""

    def of(values: NDArray[Any]) -> Floats:
        between = values.mean(axis=2).var(axis=1, ddof=1)
        out = np.full(len(values), np.inf)
        np.divide(values.var(axis=(1, 2)), between, out=out, where=between > 0)
        return out

    ranks = array_stats.compute_ranks(runs.reshape(len(runs), -1)).reshape(runs.shape)
    low, high = np.quantile(runs, _tails(), axis=(1, 2), keepdims=True)
    return np.array([of(ranks), np.minimum(of(runs <= low), of(runs >= high))])
