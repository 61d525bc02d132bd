"""Power against time, from the result of ``simulate(..., stop=)``."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from pmbandit import checks
from pmbandit.plots import style
from pmbandit.simulation.choices import by_policy, is_correct


def power(
    result: xr.Dataset,
    ax: Axes | None = None,
    *,
    daily: float | None = None,
    tolerance: float = 0.0,
) -> Axes:
    """The share of each policy's runs that have named the right winner, as time goes on.

    The band is two standard errors to either side.

    Parameters
    ----------
    result
        What ``simulate(..., stop=rule)`` returned, or a selection from it.
    ax
        Where to draw. By default a new figure.
    daily
        The pulls of a day, for an axis in days.
    tolerance
        See ``operating_characteristics``.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agents = {"even": pmb.EvenSplit(pmb.models.bernoulli(2))}
    >>> bed, rule = pmb.Environment([0.3, 0.35]), pmb.stopping.ProbBest(0.995)
    >>> result = pmb.simulate(agents, bed, 30, runs=200, batch=100, stop=rule, seed=1)
    >>> power(result, daily=100).get_xlabel()
    'days'
    """
    policies, tolerance = by_policy(result), checks.number("tolerance", tolerance, least=0)
    unit = 1.0 if daily is None else checks.number("daily", daily, above=0)
    ax, handles, end = style.axes(ax), [], result["stopped_at"].max().item()
    for i, one in enumerate(policies.values()):
        times, runs = (
            np.sort(one["stopped_at"].to_numpy()[is_correct(one, tolerance)]),
            one.sizes["run"],
        )
        x = np.unique([0, *times, end])
        share = np.searchsorted(times, x, side="right") / runs
        half = 2 * np.sqrt(share * (1 - share) / runs)
        handles += ax.step(x / unit, share, where="post", **style.line(i))
        ax.plot(x[-1] / unit, share[-1], "o", color=style.colour(i), markersize=4)
        band = x / unit, share - half, share + half
        ax.fill_between(*band, step="post", color=style.colour(i), alpha=0.16, linewidth=0)
    ax.set(xlabel="pulls" if daily is None else "days", ylabel="right winner named", ylim=(0, 1.02))
    ax.set_xlim(left=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    style.legend(ax, handles, policies)
    return ax
