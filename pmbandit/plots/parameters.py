"""The parameters of a Bayesian agent's model."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from pmbandit import checks
from pmbandit.arms import PerArm, is_one_label, per_label
from pmbandit.plots import style
from pmbandit.plots.by_arm import intervals
from pmbandit.plots.scalars import scalar_draws, scalar_places

_USUAL = "effect", "theta"  # of the ready-made models
_MOST_DENSITIES = 12


def _posterior(source: Any) -> xr.DataTree:
    if isinstance(source, xr.DataTree) and "posterior" in source.children:
        return source
    if not hasattr(source, "prob_best") or not hasattr(source, "posterior"):
        raise TypeError(
            f"expected a Bayesian agent or its posterior(), not {type(source).__name__}"
        )
    tree: xr.DataTree = source.posterior()
    return tree


def _draws(tree: xr.DataTree, variable: str | None, labels: Iterable[Any] | None) -> pd.DataFrame:
    """A variable's draws, with a column per element; the columns' name is the variable's."""
    known = tuple(map(str, tree["posterior"].data_vars))
    if variable is None:
        variable = next((name for name in _USUAL if name in known), known[0])
    places = scalar_places(tree, checks.one_of("variable", variable, known))
    names = [at[0] if len(at) == 1 else ", ".join(map(str, at)) or variable for at in places]
    table = pd.DataFrame(scalar_draws(tree, [variable]).reshape(len(names), -1).T, columns=names)
    if labels is not None:
        labels = [labels] if is_one_label(labels) else list(labels)
        if not labels or any(label not in names for label in labels):
            some = ", ".join(map(repr, names[:6]))
            raise ValueError(f"labels must be those of {variable!r}, such as {some}, not {labels}")
        table = table[labels]
    return table.rename_axis(columns=variable)


def effects(
    agent_or_posterior: Any,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    labels: Iterable[Any] | None = None,
    interval: float = 0.95,
    truth: PerArm | None = None,
) -> Axes:
    """The posterior mean and interval of each coefficient, against a line at 0.

    Parameters
    ----------
    agent_or_posterior
        A Bayesian agent, or its ``posterior()``.
    ax
        Where to draw. By default a new figure.
    variable
        Its name in the model. By default ``effect`` or ``theta``, else the first parameter.
    labels
        The elements to show. By default all but ``"Intercept"``, which would dwarf the others.
    interval
        The probability of each equal-tailed interval.
    truth
        True values to mark, one for each element shown: a sequence, or a mapping by label.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(pmb.factorial(size=3)), "sun", seed=1)
    >>> agent.update(agent.arms, [5, 9, 20], trials=50)
    >>> [label.get_text() for label in effects(agent).get_yticklabels()]
    ['size[1]', 'size[2]']
    """
    tail = (1 - checks.number("interval", interval, above=0, below=1)) / 2
    draws = _draws(_posterior(agent_or_posterior), variable, labels)
    if labels is None and draws.shape[1] > 1:
        draws = draws.drop(columns="Intercept", errors="ignore")
    true = None if truth is None else per_label("truth", truth, draws.columns)
    lower, upper = np.quantile(draws, [tail, 1 - tail], axis=0)
    ax = style.row_axes(ax, draws.columns.tolist(), str(draws.columns.name))
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    dots = intervals(ax, pd.DataFrame({"mean": draws.mean(), "lower": lower, "upper": upper}))
    if true is not None:
        marks = ax.plot(true, range(len(true)), "x", color=style.colour(1))
        style.legend(ax, [dots, *marks], ["posterior", "truth"], beside=True)
    ax.set_xlabel(f"posterior mean and {100 * interval:g}% interval")
    return ax


def prior_posterior(
    agent: Any,
    ax: Axes | None = None,
    *,
    variable: str | None = None,
    labels: Iterable[Any] | None = None,
) -> Axes:
    """The prior's density behind the posterior's, a row per element of a variable.

    Each density is scaled to its row, so compare widths and places, not heights.

    Parameters
    ----------
    agent
        A Bayesian agent whose prior is proper.
    ax, variable
        As in ``effects``. ``"mean_reward"`` shows what the prior says of the arms.
    labels
        The elements to show. By default the first 12.

    Returns
    -------
    Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["a", "b"]), seed=1)
    >>> agent.update(["a", "b"], [5, 30], trials=50)
    >>> prior_posterior(agent).get_xlabel()
    'value (each density scaled to its peak)'
    """
    if not hasattr(agent, "read_model"):
        raise TypeError(f"prior_posterior needs a Bayesian agent, not {type(agent).__name__}")
    model = agent.read_model
    if model.prior.flat:
        raise ValueError(f"the prior of {model.prior.flat[0]!r} is improper, so it has no density")
    tree = agent.posterior(prior=True)
    after = _draws(tree, variable, labels)
    what, count = str(after.columns.name), after.shape[1]
    shown = after.columns[: _MOST_DENSITIES if labels is None else None].tolist()
    before = _draws(xr.DataTree.from_dict({"posterior": tree["prior"].to_dataset()}), what, shown)
    if len(shown) < count:
        what += f" (first {len(shown)} of {count:,})"
    ax = style.row_axes(ax, shown, what, row=0.42)
    layers = {"prior": (before, "#C8C8C8", 1.0), "posterior": (after, style.colour(0), 0.75)}
    for table, colour, alpha in layers.values():
        for row, label in enumerate(shown):
            values = table[label].to_numpy()
            # A heavy tail must not squeeze the bulk of the prior into a sliver.
            low, high = np.quantile(values, [0.005, 0.995])
            room = 0.15 * (high - low)
            low, high = max(low - room, values.min()), min(high + room, values.max())
            if low == high:
                ax.vlines(low, row + 0.35, row - 0.5, color=colour)
                continue
            x, height = style.density(values, low, high)
            top = row + 0.35 - 0.85 * height / height.max()
            ax.fill_between(x, row + 0.35, top, color=colour, alpha=alpha, linewidth=0)
    ax.set_xlabel("value (each density scaled to its peak)")
    style.legend(ax, (Patch(color=c, alpha=a) for _, c, a in layers.values()), layers, beside=True)
    return ax
