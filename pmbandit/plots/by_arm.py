"""What an agent believes of each arm, and how it shares its pulls."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pmbandit import checks
from pmbandit.arms import PerArm, per_label
from pmbandit.plots import style


def _most(most: int | None, count: int) -> int:
    return count if most is None else min(count, checks.whole("most", most))


def intervals(ax: Axes, table: pd.DataFrame) -> Any:
    """Draw each row's ``mean`` on its interval from ``lower`` to ``upper``; return the dots."""
    rows, few = np.arange(len(table)), len(table) <= style.MOST_NAMED_ROWS
    colour, width = style.colour(0 if few else 5), 1.6 if few else 0.6
    ax.hlines(rows, table["lower"], table["upper"], color=colour, linewidth=width)
    return ax.plot(table["mean"], rows, "o", color=style.colour(0), markersize=4.5 if few else 1)[0]


def arms(
    agent_or_summary: Any,
    ax: Axes | None = None,
    *,
    most: int | None = 30,
    truth: PerArm | None = None,
) -> Axes:
    """Each arm's posterior mean reward and its interval, the best first.

    Thresholds are marked where the summary has them, as that of a ``Profitable`` agent does.

    Parameters
    ----------
    agent_or_summary
        A Bayesian agent, for 95% intervals, or its ``summary(...)``.
    ax
        Where to draw. By default a new figure.
    most
        Show only so many arms. None shows all, without their names beyond 50.
    truth
        True means to mark: a sequence in the arms' order, or a mapping or Series by label.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [5, 30], trials=50)
    >>> [label.get_text() for label in arms(agent).get_yticklabels()]
    ['b', 'a']
    """
    table = agent_or_summary
    if not isinstance(table, pd.DataFrame):
        if not hasattr(table, "prob_best"):
            raise TypeError(
                f"arms needs a Bayesian agent or its summary, not {type(table).__name__}"
            )
        table = table.summary()
    if table.empty or not {"mean", "lower", "upper"} <= set(table.columns):
        raise ValueError(
            "the summary needs a row per arm and the columns 'mean', 'lower' and 'upper', as a "
            f"Bayesian agent's has, not {len(table)} rows of {list(table.columns)}"
        )
    if truth is not None:
        table = table.assign(truth=per_label("truth", truth, table.index))
    ranked = table.sort_values("mean", ascending=table.attrs.get("goal") == "min", kind="stable")
    shown = ranked.head(_most(most, len(table)))
    what = "arm" if len(shown) == len(table) else f"arm (top {len(shown)} of {len(table):,})"
    ax = style.row_axes(ax, shown.index.tolist(), what)
    named = len(shown) <= style.MOST_NAMED_ROWS
    handles, size = {"posterior": intervals(ax, shown)}, 7 if named else 2
    for column, marker, colour in (("truth", "x", style.colour(1)), ("threshold", "|", "black")):
        if column in shown:
            rows = np.arange(len(shown))
            (handles[column],) = ax.plot(shown[column], rows, marker, color=colour, markersize=size)
    if named:
        for row in np.flatnonzero(shown["lower"].isna()).tolist():
            at = ax.get_yaxis_transform()
            ax.text(0.01, row, "too few data", transform=at, va="center", color=style.GREY)
    ax.set_xlabel("mean reward: posterior mean and interval")
    if len(handles) > 1:
        style.legend(ax, handles.values(), handles, beside=True)
    return ax


def prob_best(agent_or_series: Any, ax: Axes | None = None, *, most: int | None = 15) -> Axes:
    """Bars of each arm's probability of being best, the largest first.

    Parameters
    ----------
    agent_or_series
        A Bayesian agent, its ``prob_best(...)`` or its ``summary(...)``.
    ax
        Where to draw. By default a new figure.
    most
        The arms beyond so many share one grey bar. None shows all, without their names beyond 50.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(100))
    >>> prob_best(agent, most=3).get_yticklabels()[-1].get_text()
    '97 other arms'
    """
    chances = agent_or_series
    if not isinstance(chances, pd.Series):
        if not hasattr(chances, "prob_best"):
            raise TypeError(
                "prob_best needs a Bayesian agent, or a Series or summary of one, "
                f"not {type(chances).__name__}"
            )
        chances = chances.prob_best if isinstance(chances, pd.DataFrame) else chances.prob_best()
    _check_shares("prob_best", chances)
    chances, count = chances.sort_values(ascending=False, kind="stable"), _most(most, len(chances))
    count += len(chances) == count + 1  # one arm is no crowd
    labels, widths = chances.index[:count].tolist(), chances.iloc[:count].tolist()
    colours = [style.colour(0)] * count
    if count < len(chances):
        labels.append(f"{len(chances) - count:,} other arms")
        widths.append(chances.iloc[count:].sum())
        colours.append(style.GREY)
    ax, named = style.row_axes(ax, labels, "arm"), len(labels) <= style.MOST_NAMED_ROWS
    bars = ax.barh(
        range(len(labels)), widths, 0.72, color=colours, edgecolor=colours, linewidth=0.6
    )
    if named:
        ax.bar_label(bars, fmt="%.3f", padding=3, fontsize="small")
    ax.set(xlabel="probability of being best", xlim=(0, 1.12 * max(widths) or 1))
    return ax


def _check_shares(name: str, values: Any) -> None:
    array = checks.finite(name, values)
    if not array.size:
        raise ValueError(f"{name} is empty")
    if array.min() < 0:
        raise ValueError(f"{name} must be at least 0, not {array.min():g}")


def allocation(probabilities: Any, ax: Axes | None = None, *, most: int = 8) -> Axes:
    """How a policy shares its pulls among the arms over time, as stacked areas.

    Parameters
    ----------
    probabilities
        A DataFrame with a row per round and a column per arm, or a list with the
        ``agent.probabilities()`` of each round from the first on.
    ax
        Where to draw. By default a new figure.
    most
        Only so many arms, those with the largest average share, get an area of their own.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent, rows = pmb.Softmax(["a", "b"], seed=1), []
    >>> for _ in range(20):
    ...     rows.append(agent.probabilities())
    ...     arm = agent.select()
    ...     agent.update(arm, arm == "b")
    >>> allocation(rows).get_xlim()
    (np.float64(1.0), np.float64(20.0))
    """
    table = probabilities
    if isinstance(table, list | tuple | np.ndarray):
        table = pd.DataFrame(list(table)).set_axis(range(1, len(table) + 1))
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            "probabilities must be a DataFrame of rounds by arms, or a list of Series, "
            f"not {type(table).__name__}"
        )
    _check_shares("probabilities", table)
    if len(table) < 2:
        raise ValueError("probabilities must have at least two rounds, not one")
    shares = table.to_numpy(float).T
    order = np.argsort(-shares.mean(axis=1), kind="stable")
    own = np.sort(order[: _most(most, len(order))])
    labels, layers = table.columns[own].tolist(), list(shares[own])
    colours = [style.colour(i) for i in range(len(own))]
    if rest := len(order) - len(own):
        labels.append(f"{rest:,} other arm{'s' * (rest > 1)}")
        layers.append(shares[order[len(own) :]].sum(axis=0))
        colours.append("#CCCCCC")
    ax = style.axes(ax)
    areas = ax.stackplot(table.index, layers, colors=colours, edgecolor="white", linewidth=0.3)
    ax.margins(0)
    ax.set(xlabel="round", ylabel="allocation probability")
    style.legend(ax, areas[::-1], labels[::-1], beside=True)
    return ax
