"""What an agent believes of each arm as one input changes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import NDArray

from pmbandit import checks
from pmbandit.agents.visitors import filters
from pmbandit.arms import is_one_label
from pmbandit.inputs import Input, Inputs
from pmbandit.numerics import samples
from pmbandit.numerics.jit import Floats
from pmbandit.plots import style

_POINTS, _DRAWS = 41, 4000
_MOST_LEVELS = 30
_PALE = "#CCCCCC"


def along(
    agent: Any,
    input: Any,
    ax: Iterable[Axes] | None = None,
    *,
    context: Mapping[str, Any] | pd.DataFrame | None = None,
    values: Iterable[Any] | None = None,
    interval: float = 0.95,
    most: int = 6,
) -> NDArray[Any]:
    """Each arm's mean reward along one input, above each arm's probability of being best there.

    Parameters
    ----------
    agent
        A Bayesian agent whose model has inputs.
    input
        The name of a number, of an input with levels, or of one entry of a vector.
    ax
        Two axes. By default those of a new figure.
    context
        A mapping holds other inputs at its values. The rest are held at the median or the
        commonest level of the visitors seen so far, or of the rows of a DataFrame given here.
    values
        Where to look. By default the range of those visitors, or their 30 commonest levels.
    interval
        The probability of each equal-tailed interval.
    most
        Only so many arms, those most often best, get a colour and an interval. The rest are grey.

    Returns
    -------
    array of two Axes
        Those of the mean rewards, and those of the probabilities.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> visitors = pd.DataFrame({"age": [20.0, 35.0, 50.0, 70.0]})
    >>> agent = pmb.ThompsonSampling(pmb.models.linear(["a", "b"], context=visitors), seed=1)
    >>> agent.update(["a", "b", "a", "b"], [1.0, 0.5, 0.2, 2.0], context=visitors)
    >>> along(agent, "age")[1].get_xlabel()
    'age'
    """
    if not hasattr(agent, "read_model"):
        raise TypeError(f"along needs a Bayesian agent, not {type(agent).__name__}")
    outside = (1 - checks.number("interval", interval, above=0, below=1)) / 2
    most = checks.whole("most", most)
    contexts, held, by_level = _contexts(agent, input, context, values)
    chances = agent.prob_best(context=contexts).to_numpy().T
    figures = np.empty((3, *chances.shape))
    for at, row in enumerate(contexts.to_dict("records")):
        means, weights = agent.sample(_DRAWS, context=row)
        figures[:, :, at] = samples.describe(means.T.copy(), weights, outside)[[0, 2, 3]]

    # Among arms that are never best, those with the best means are named.
    sign = agent.current_parts().sign
    order = np.lexsort((-sign * figures[0].mean(axis=1), -chances.mean(axis=1).round(3)))
    named, rest = np.sort(order[:most]), order[most:]
    top, bottom = axes = _two_axes(ax)
    x = np.arange(len(contexts)) if by_level else contexts[input].to_numpy(float)
    handles = (_by_level if by_level else _by_number)(top, x, figures, named, rest)
    labels, layers = agent.arms[named].tolist(), list(chances[named])
    colours = [style.colour(i) for i in range(len(named))]
    if len(rest):
        labels.append(f"{len(rest):,} other arm{'s' * (len(rest) > 1)}")
        layers.append(chances[rest].sum(axis=0))
        colours.append(_PALE)
    edges = {"edgecolor": "white", "linewidth": 0.3}
    if by_level:
        for layer, upper, colour in zip(layers, np.cumsum(layers, axis=0), colours, strict=True):
            bottom.bar(x, layer, 0.8, upper - layer, color=colour, **edges)
        names = style.short_labels(contexts[input])
        slant = {"rotation": 40, "ha": "right"} if len(x) * max(map(len, names)) > 50 else {}
        for each in axes:
            each.set_xticks(x, names, **style.plain(), **slant)
            each.set_xlim(-0.6, len(x) - 0.4)
    else:
        bottom.stackplot(x, layers, colors=colours, **edges)
        for each in axes:
            each.set_xlim(x[0], x[-1])
    top.set_ylabel(f"mean reward, {100 * interval:g}% interval")
    bottom.set(ylabel="P(best)", ylim=(0, 1))
    bottom.set_xlabel(style.short_labels([input])[0], **style.plain())
    if held:
        top.set_title(_title(held), fontsize="small", loc="left", **style.plain())
    style.legend(top, handles, labels, beside=True)
    return axes


def _rounded(value: Any) -> Any:
    if not isinstance(value, float):
        return value
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"


def _title(held: Mapping[Any, Any]) -> str:
    shown = [f"{name} = {_rounded(value)}" for name, value in held.items()]
    more = f", and {len(held) - 3} more" * (len(held) > 3)
    shown = style.short_labels(shown[:3])
    # Matplotlib's own wrapping would read the text between dollar signs as a formula.
    return "at " + (", " if sum(map(len, shown)) < 60 else ",\n").join(shown) + more


def _two_axes(ax: Iterable[Axes] | None) -> NDArray[Any]:
    if ax is None:
        import matplotlib.pyplot as plt  # callers who bring axes need no window system

        shape: dict[str, Any] = {"figsize": (7, 5.2), "height_ratios": (2.6, 1)}
        ax = plt.subplots(2, sharex=True, layout="constrained", **shape)[1]
    axes = np.ravel(np.array(ax, object))
    if len(axes) != 2:
        raise TypeError(f"ax must be two Matplotlib Axes, not {len(axes)}")
    return np.array([style.axes(each) for each in axes])


def _by_number(ax: Axes, x: Any, figures: Floats, named: Any, rest: Any) -> list[Any]:
    """A line per arm, with a band for those that are named. Returns the legend's handles."""
    mean, lower, upper = figures
    handles, others = [], ax.plot(x, mean[rest].T, color=_PALE, linewidth=0.7, zorder=1)
    for i, arm in enumerate(named):
        shade = 0.18 if len(named) <= 3 else 0.09
        ax.fill_between(x, lower[arm], upper[arm], color=style.colour(i), alpha=shade, linewidth=0)
        handles += ax.plot(x, mean[arm], **style.line(i))
    return handles + others[:1]


def _by_level(ax: Axes, x: Any, figures: Floats, named: Any, rest: Any) -> list[Any]:
    """At each level the arms' dots side by side, with a bar for those that are named."""
    (mean, lower, upper), count = figures, len(named) + bool(len(rest))
    handles, shifts = [], (np.arange(count) - (count - 1) / 2) * min(0.15, 0.7 / count)
    for i, arm in enumerate(named):
        at, colour = x + shifts[i], style.colour(i)
        ax.vlines(at, lower[arm], upper[arm], color=colour, linewidth=1.4)
        handles += ax.plot(at, mean[arm], "osD^vP"[i % 6], color=colour, markersize=4.5)
    return handles + ax.plot(x + shifts[-1], mean[rest].T, ".", color=_PALE, markersize=4)[:1]


def _contexts(
    agent: Any, name: Any, context: Any, values: Iterable[Any] | None
) -> tuple[pd.DataFrame, dict[Any, Any], bool]:
    """A row for each value of the input, what the others are held at, and whether it has levels."""
    from pmbandit.agents.averaging import visitors_seen  # the other plots need no PyMC

    inputs: Inputs = agent.inputs
    if not inputs.decide:
        raise ValueError("along needs a model whose mean reward has inputs, and this one has none")
    if not isinstance(context, Mapping | pd.DataFrame | None):
        raise TypeError(f"context must be a mapping or a DataFrame, not {type(context).__name__}")
    if isinstance(context, pd.DataFrame):
        if context.empty:
            raise ValueError("context has no visitors")
        seen, weights, context = inputs.encode(context, deciding=True), np.ones(len(context)), {}
    else:
        seen, weights = visitors_seen(agent.read_model, agent.row_statistics)
    typical = [_typical(*pair, weights) for pair in zip(_fields(inputs), seen.T, strict=True)]
    held = inputs.frame(np.array([typical])).to_dict("records")[0]
    fields = {x: f for f in inputs for x in held if x == f.name or x in (f.columns or ())}
    held = {x: value for x, value in held.items() if fields[x].decides}
    drawable = [x for x, value in held.items() if is_one_label(value)]
    if name not in drawable:
        raise ValueError(
            f"input must be one number or level on which the mean reward depends, not {name!r}; "
            f"this model has {drawable}"
        )
    given, field, column = dict(context or {}), fields[name], inputs.frame(seen)[name]
    if name in given or field.name in given:
        raise ValueError(
            f"{name!r} is the input that changes, so context cannot hold it: give its values as "
            "values="
        )
    held = {x: at for x, at in held.items() if x != name and fields[x].name not in given} | given
    filters(agent.current_parts().arms, inputs, held)  # A DataFrame would ignore a misspelt name.
    by_level = field.levels is not None
    if values is None:
        values = _levels(field, column, weights) if by_level else _range(name, field, column)
    elif is_one_label(values) or len(values := list(values)) < 2 - by_level:
        raise ValueError(f"values must be a list of at least two values of {name!r}")
    elif not by_level:
        values = np.sort(checks.finite("values", list(values)))
    return pd.DataFrame([held | {name: value} for value in values]), held, by_level


def _fields(inputs: Inputs) -> list[Input]:
    """The input that each encoded number belongs to."""
    return [
        f for f, at in zip(inputs, inputs.slices, strict=True) for _ in range(at.start, at.stop)
    ]


def _typical(field: Input, column: Floats, weights: Floats) -> float:
    if field.levels is not None:
        return float(np.bincount(column.astype(np.int64), weights).argmax())
    return float(np.quantile(column, 0.5, weights=weights, method="inverted_cdf"))


def _levels(field: Input, column: "pd.Series[Any]", weights: Floats) -> list[Any]:
    counts = pd.Series(weights).groupby(column.to_numpy()).sum().to_dict()
    levels = field.levels or ()
    common = set(sorted(levels, key=lambda level: -counts.get(level, 0))[:_MOST_LEVELS])
    return [level for level in levels if level in common]


def _range(name: Any, field: Input, column: "pd.Series[Any]") -> Floats:
    if column.min() == column.max():
        raise ValueError(
            f"all visitors so far have {name}={column.min():g}: pass values=, or a DataFrame of "
            "visitors as context="
        )
    grid: Floats = np.linspace(column.min(), column.max(), _POINTS)
    return np.unique(grid.round()) if field.whole else grid
