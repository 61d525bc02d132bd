"""Traces, autocorrelations, ranks and marginals of one scalar, a row per sampler."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from arviz_stats.base import array_stats
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pmbandit.display import printable
from pmbandit.numerics.jit import Floats
from pmbandit.plots import style

_TITLES = "Trace", "Autocorrelation", "Ranks", "Marginal"
_LAGS, _BINS = 100, 20


def plot_chains(
    draws: Mapping[str, Floats], label: str, exact: Floats | None, ax: Any
) -> NDArray[Any]:
    """Draw arrays of shape (chain, draw) on a grid of axes, and return the grid."""
    shape = len(draws), len(_TITLES)
    if ax is None:
        size = 12, 0.8 + 1.6 * len(draws)
        figure, ax = plt.subplots(*shape, figsize=size, sharex="col", layout="constrained")
        figure.suptitle(printable(label), **style.plain())
    elif np.size(ax) != np.prod(shape):
        raise ValueError(f"ax must be a grid of axes of shape {shape}, not {np.shape(ax)}")
    grid = np.asarray(ax, dtype=object).reshape(shape)
    low, high = min(x.min() for x in draws.values()), max(x.max() for x in draws.values())
    for (name, chains), (trace, lags, ranks, marginal) in zip(draws.items(), grid, strict=True):
        trace.set_ylabel(printable(name), **style.plain())
        trace.update_datalim([(0, low), (0, high)])
        lags.axhline(0, color="0.6", linewidth=0.8)
        lags.set_ylim(-0.25, 1.05)
        ranks.axhline(1, color="0.6", linewidth=0.8)
        shares = array_stats.compute_ranks(chains.ravel(), relative=True).reshape(chains.shape)
        for c, chain in enumerate(chains):
            trace.plot(chain, color=style.colour(c), linewidth=0.5, alpha=0.8)
            memory = array_stats.autocorr(chain) if np.ptp(chain) else np.ones(len(chain))
            lags.plot(memory[: _LAGS + 1], color=style.colour(c), linewidth=1)
            heights, edges = np.histogram(shares[c], _BINS, (0, 1), density=True)
            ranks.stairs(heights, edges, baseline=None, color=style.colour(c))
            _density(marginal, chain, color=style.colour(c), linewidth=1)
        ranks.set_ylim(0, max(2, ranks.get_ylim()[1]))
        if exact is not None:
            _density(marginal, exact.ravel(), color="black", linestyle="--", label="exact")
        marginal.set_yticks([])
    for top, bottom, title, unit in zip(
        grid[0], grid[-1], _TITLES, ("draw", "lag", "rank among all chains", "value"), strict=True
    ):
        top.set_title(title)
        bottom.set_xlabel(unit)
    if exact is not None:
        grid[0, -1].legend(frameon=False)
    return grid


def _density(ax: Axes, values: Floats, **look: Any) -> None:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) < _BINS:  # a smooth curve would hide a collapsed sample
        ax.vlines(distinct, 0, counts / len(values), transform=ax.get_xaxis_transform(), **look)
    else:
        ax.plot(*array_stats.kde(values, bw="silverman")[:2], **look)
