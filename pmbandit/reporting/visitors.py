"""The visitors whom an agent has seen: their segments, and what the agent thinks of them."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.history import Statistics
from pmbandit.inputs import Input
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.observations import Observations
from pmbandit.outcomes import JointObservations, parts_of
from pmbandit.reporting.wording import text_of
from pmbandit.rows import equal_rows, group_equal

_MOST_VALUES = 12  # A number with more distinct values is cut at its quartiles.
_MOST_VISITORS = 400


class Part(NamedTuple):
    """Some of an agent's rows of data."""

    names: dict[Any, str]
    """What they share, by input."""
    rows: Statistics


def outcomes_of(agent: Agent) -> Mapping[str, Observations]:
    """The data of each of the agent's outcomes."""
    return parts_of(agent.current_parts().observations, agent.outcomes)


def rows_of(agent: Agent) -> Statistics | None:
    """The agent's rows of pulls, if it keeps any. With several outcomes, they have no rewards."""
    data = agent.current_parts().observations
    found = (data.of_pulls if isinstance(data, JointObservations) else data).statistics()
    if found.rows is None or not found.pulls.any():
        return None
    if isinstance(data, JointObservations):
        unknown = np.full(len(found.pulls), np.nan)
        return Statistics(found.pulls, unknown, unknown, rows=found.rows._replace(rewards=unknown))
    return found


def values_of(agent: Agent, statistics: Statistics, name: Any) -> Floats:
    """One input's encoded value in each row."""
    assert statistics.rows is not None
    return statistics.rows.inputs[:, agent.inputs.slices[agent.inputs.names.index(name)].start]


def parts_by(agent: Agent, statistics: Statistics, names: list[Any]) -> list[Part]:
    """The rows for each combination of these inputs that has data, in the order of their levels."""
    fields = {field.name: field for field in agent.inputs}
    coded = [_coded(fields[x], values_of(agent, statistics, x), statistics.pulls) for x in names]
    groups = equal_rows([codes for codes, _ in coded], len(statistics.pulls))
    groups.sort(key=lambda rows: [codes[rows[0]] for codes, _ in coded])
    return [
        Part(
            {x: texts[codes[rows[0]]] for x, (codes, texts) in zip(names, coded, strict=True)},
            statistics.take(rows),
        )
        for rows in groups
        if statistics.pulls[rows].any()
    ]


def _coded(field: Input, values: Floats, weights: Floats) -> tuple[Ints, list[str]]:
    if field.levels is not None:
        return values.astype(np.int64), [text_of(level) for level in field.levels]
    seen, codes = np.unique(values, return_inverse=True)
    if len(seen) <= _MOST_VALUES:
        return codes, [f"{value:.12g}" for value in seen]
    cuts = np.quantile(values, [0.25, 0.5, 0.75], weights=weights, method="inverted_cdf")
    # The cuts are rounded first, so that the names say exactly where they are.
    cuts = np.unique(cuts.round(int(np.ceil(2 - np.log10(cuts[2] - cuts[0] or np.ptp(seen))))))
    ends = [f"{cut:,.12g}" for cut in cuts]
    between = [f"over {a} to {b}" for a, b in pairwise(ends)]
    return np.searchsorted(cuts, values), [f"up to {ends[0]}", *between, f"over {ends[-1]}"]


def by_arm(statistics: Statistics, arms: int) -> Statistics:
    """The statistics of rows, by arm."""
    assert statistics.rows is not None
    played, (pulls, total, squares) = statistics.rows.arms, statistics[:3]
    n, sums = np.bincount(played, pulls, arms), np.bincount(played, total, arms)
    with np.errstate(all="ignore"):
        between = np.where(pulls > 0, pulls * (total / pulls - (sums / n)[played]) ** 2, 0.0)
    return Statistics(n, sums, np.bincount(played, squares + between, arms))


def nonzero(statistics: Statistics, arms: int) -> Floats:
    """Each arm's pulls, less those that are known to have brought nothing."""
    assert statistics.rows is not None
    return np.bincount(
        statistics.rows.arms, statistics.pulls * (statistics.rows.rewards != 0), arms
    )


def allocation(agent: Agent, arms: Mask, rows: Statistics | None) -> Floats:
    """Each arm's share of the next visitors, if they are like those of some rows; or else NaN."""
    inputs, nothing = agent.inputs, np.full(len(arms), np.nan)
    if not any(x.decides and at != inputs.period for at, x in enumerate(inputs)):
        context, weights = pd.DataFrame(index=[0]), np.ones(1)
    elif rows is None:
        return nothing
    else:
        context, weights = _next_visitors(agent, rows)
    is_served = np.full(len(weights), arms.any())
    if isinstance(agent, BayesianAgent) and agent.min_admissible is not None:
        chances = agent.prob_admissible(context=context).to_numpy()
        is_served = ((chances >= agent.min_admissible) & arms).any(axis=1)
    if not is_served.any():
        return nothing
    table = agent.probabilities(available=agent.arms[arms], context=context[is_served])
    shares: Floats = weights[is_served] @ table.to_numpy()
    return shares


def _next_visitors(agent: Agent, statistics: Statistics) -> tuple[pd.DataFrame, Floats]:
    """A context of visitors like those of some rows, and their shares. It names no period."""
    assert statistics.rows is not None
    inputs = agent.inputs
    matters = inputs.deciding.copy()
    if inputs.period is not None:
        matters[inputs.slices[inputs.period]] = False
    encoded = np.where(matters, statistics.rows.inputs, inputs.filler)
    group, first = group_equal(encoded.T, len(encoded))
    weights = np.bincount(group, statistics.pulls) / statistics.pulls.sum()
    if len(first) > _MOST_VISITORS:  # A systematic sample of sorted rows errs less than a random.
        order = np.lexsort(encoded[first].T)
        times = np.diff(np.floor(np.cumsum(weights[order]) * _MOST_VISITORS + 0.5), prepend=0)
        first, weights = first[order[times > 0]], times[times > 0] / times.sum()
    table = inputs.frame(encoded[first])
    return (table if inputs.period is None else table.drop(columns="period")), weights
