"""Regret, from the result of ``simulate``."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from scipy import special

from pmbandit import checks
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.plots import style

_MOST_INSIDE = 6  # entries of a legend that leave room for the curves


def _read(result: xr.Dataset | xr.DataArray) -> tuple[list[Any], Ints, Floats]:
    """The policies, the rounds, and the cumulative regret by policy, run and round."""
    regret = result.get("regret") if isinstance(result, xr.Dataset) else result
    if not isinstance(regret, xr.DataArray):
        raise TypeError(
            f"result must be what simulate returns, with its 'regret', not {type(result).__name__}"
        )
    dims = "policy", "run", "round"
    for dim in dims:
        if dim not in regret.dims and dim in regret.coords:  # as `.sel(policy=...)` leaves it
            regret = regret.expand_dims(dim)
    if set(regret.dims) != set(dims) or not regret.size:
        raise ValueError(f"regret must have values along {dims}, not {dict(regret.sizes)}")
    regret = regret.transpose(*dims)
    return regret["policy"].to_numpy().tolist(), regret["round"].to_numpy(), regret.to_numpy()


def _windows(rounds: Ints, values: Floats, count: int) -> tuple[Ints, Ints, Floats]:
    """The first and last round of about equal windows, and the mean regret per round in each."""
    cuts = np.unique(np.linspace(0, len(rounds), count + 1)[1:].round().astype(int).clip(1)) - 1
    last = rounds[cuts]
    lengths = np.diff(last, prepend=0)
    return last - lengths + 1, last, np.diff(values[..., cuts], prepend=0) / lengths


def regret(
    result: xr.Dataset | xr.DataArray,
    ax: Axes | None = None,
    bound: Any = None,
    *,
    per_round: bool = False,
    windows: int = 100,
    interval: float = 0.95,
    band: str | None = "mean",
    log_x: bool = False,
) -> Axes:
    """Each policy's mean regret over time, with its uncertainty.

    Parameters
    ----------
    result
        What ``simulate`` returned, or a selection from it.
    ax
        Where to draw. By default a new figure.
    bound
        The lower bound on cumulative regret: an ``Environment``, a function of the rounds, a
        value for each recorded round, or one number.
    per_round
        Draw the regret of a round, not its running sum.
    windows
        With ``per_round``, average within at most so many stretches of rounds.
    interval, band
        The band holds this share: of the uncertainty of the mean (``"mean"``), or of the runs
        themselves (``"runs"``). None draws no band, nor does a single run.
    log_x
        Put the rounds on a log scale, where logarithmic regret is a straight line.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> bed = pmb.beds.five_arms()
    >>> result = pmb.simulate({"UCB": pmb.UCB(5)}, bed, 200, runs=20, seed=1)
    >>> regret(result, bound=bed).get_ylabel()
    'cumulative regret'
    """
    policies, rounds, values = _read(result)
    tail = (1 - checks.number("interval", interval, above=0, below=1)) / 2
    checks.one_of("band", band, ("mean", "runs", None))
    if per_round and bound is not None:
        raise ValueError("the bound is on cumulative regret: leave out bound or per_round")
    least = None if bound is None else _bound(bound, rounds)
    x: Any = rounds
    if per_round:
        first, last, values = _windows(rounds, values, checks.whole("windows", windows))
        x = (first + last) / 2
    ax, handles, runs = style.axes(ax), [], values.shape[1]
    for i, curves in enumerate(values):
        mean = curves.mean(axis=0)
        handles += ax.plot(x, mean, marker="o" if len(x) == 1 else "", **style.line(i))
        if band is None or runs == 1:
            continue
        if band == "runs":
            low, high = np.quantile(curves, [tail, 1 - tail], axis=0)
        else:
            half = special.stdtrit(runs - 1, 1 - tail) * curves.std(axis=0, ddof=1) / runs**0.5
            low, high = mean - half, mean + half
        ax.fill_between(x, low, high, color=style.colour(i), alpha=0.16, linewidth=0)
    if least is not None:
        handles += ax.plot(rounds, least, color="black", linestyle=":", linewidth=1.4)
        policies.append("asymptotic lower bound")
    ax.set(xlabel="round", ylabel="regret per round" if per_round else "cumulative regret")
    if log_x:
        ax.set_xscale("log")
    elif ax.get_xscale() == "linear":
        ax.locator_params(axis="x", integer=True)
    ax.margins(x=0.01)
    ax.set_ylim(bottom=0)
    style.legend(ax, handles, policies, beside=len(policies) > _MOST_INSIDE)
    return ax


def _bound(bound: Any, rounds: Ints) -> Floats:
    bound = getattr(bound, "lower_bound", bound)
    values = checks.finite("bound", bound(rounds) if callable(bound) else bound)
    if values.shape not in ((), rounds.shape):
        raise ValueError(
            f"bound must be one number or one for each of the {len(rounds)} recorded rounds, "
            f"not of shape {values.shape}"
        )
    return np.broadcast_to(values, rounds.shape)


def regret_boxes(
    result: xr.Dataset | xr.DataArray, ax: Axes | None = None, *, windows: int = 8
) -> Axes:
    """Box plots over the runs of the regret per round, as time goes on.

    A box spans the quartiles, and its whiskers the 5% and 95% quantiles.

    Parameters
    ----------
    result, ax
        As in ``regret``.
    windows
        The rounds are cut into at most so many stretches, each with a box per policy.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> result = pmb.simulate({"UCB": pmb.UCB(5)}, pmb.beds.five_arms(), 200, runs=20, seed=1)
    >>> [label.get_text() for label in regret_boxes(result, windows=2).get_xticklabels()]
    ['1–100', '101–200']
    """
    policies, rounds, values = _read(result)
    first, last, rates = _windows(rounds, values, checks.whole("windows", windows))
    ax, width, places = style.axes(ax), 0.8 / len(policies), np.arange(len(last))
    thin = {"color": "#333333", "linewidth": 0.8}
    for i, by_run in enumerate(rates):
        quantiles = np.quantile(by_run, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0).T
        names = "whislo", "q1", "med", "q3", "whishi"
        ax.bxp(
            [dict(zip(names, box, strict=True)) for box in quantiles],
            places - 0.4 + (i + 0.5) * width,
            widths=0.85 * width,
            patch_artist=True,
            showfliers=False,
            showcaps=False,
            manage_ticks=False,
            whiskerprops=thin,
            boxprops={"facecolor": style.colour(i), "linewidth": 0},
            medianprops={"color": "black", "linewidth": 1.2},
        )
    if len(last) <= 8:
        spans = (f"{a}–{b}" if a < b else str(b) for a, b in zip(first, last, strict=True))
        ax.set_xticks(places, spans, fontsize="small")
    else:
        some = places[::-1][:: -(-len(last) // 5)][::-1]
        ax.set_xticks(some, map(str, last[some]))
    ax.set(xlabel="round", ylabel="regret per round", xlim=(-0.6, len(last) - 0.4))
    ax.set_ylim(bottom=0)
    patches = (Patch(color=style.colour(i)) for i in range(len(policies)))
    style.legend(ax, patches, policies, beside=len(policies) > 1)
    return ax


def regret_density(result: xr.Dataset | xr.DataArray, ax: Axes | None = None) -> Axes:
    """The density over the runs of the final cumulative regret, a row per policy.

    Each density is scaled to its row. Ticks mark the runs, and a dot their mean.

    Parameters
    ----------
    result, ax
        As in ``regret``.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> result = pmb.simulate({"UCB": pmb.UCB(5)}, pmb.beds.five_arms(), 200, runs=20, seed=1)
    >>> regret_density(result).get_xlabel()
    'cumulative regret after 200 rounds (dot: mean)'
    """
    policies, rounds, values = _read(result)
    finals = values[..., -1]
    ax, high = style.row_axes(ax, policies, "policy", row=0.5), 1.15 * finals.max() or 1.0
    for i, final in enumerate(finals):
        base, colour = i + 0.25, style.colour(i)
        if np.ptp(final):
            x, height = style.density(final, 0, high)
            top = base - 0.8 * height / height.max()
            ax.fill_between(x, base, top, color=colour, alpha=0.55, linewidth=0)
        ax.vlines(final, base, base + 0.1, color=colour, linewidth=0.6)
        ax.plot(final.mean(), base, "o", color="black", markersize=4)
    ax.set(xlabel=f"cumulative regret after {rounds[-1]:,} rounds (dot: mean)", xlim=(0, high))
    return ax
