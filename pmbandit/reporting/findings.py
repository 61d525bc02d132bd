"""Everything that a verdict and a report say of an agent, as numbers."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit import checks
from pmbandit.agents.averaging import least_admissible, mean_over_visitors
from pmbandit.agents.base import Agent
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.agents.profitable import Profitable
from pmbandit.agents.rules import READING_DRAWS, Rule, Situation
from pmbandit.arms import Labels, is_one_label
from pmbandit.history import Statistics
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.reporting import visitors
from pmbandit.reporting.options import Options
from pmbandit.reporting.ranking import FIGURES, Draws, Ranking, Reading, ranked
from pmbandit.reporting.wording import text_of

_DRAWS_IN_ALL, _LEAST_DRAWS = 20_000_000, 4000  # times arms and rows, for the segments of inputs
_POOLED = {
    **dict.fromkeys(["pulls", "events", "failures"], "sum"),
    **dict.fromkeys(["spread", "prob_admissible"], "min"),
    **dict.fromkeys(["allowed", "available"], "all"),
    **dict.fromkeys(["untried", "unmeasured"], "any"),
}
"""How an option's data follow from those of its arms."""


class Segment(NamedTuple):
    """Some of the visitors, and the arms that are open to them."""

    name: str
    ranking: Ranking
    arms: Mask
    rows: Statistics | None


class Findings(NamedTuple):
    """An agent's options, ranked for everybody and in each segment."""

    options: Options
    reading: Reading
    available: Mask
    overall: Ranking | None
    """None if the segments have different options, so that no one choice serves everybody."""
    by: list[str]
    segments: list[Segment]
    diagnostics: dict[str, Any]


class _View(NamedTuple):
    """All arms, for the visitors who share the levels of some inputs."""

    levels: dict[Any, str]
    rows: Statistics | None
    data: pd.DataFrame
    draws: Draws | None


def check_agent(agent: Any) -> None:
    """Refuse what has no ranking of arms."""
    if isinstance(agent, Profitable):
        raise TypeError(
            "Profitable serves every arm that pays, so it has no winner to report: read its "
            "summary(), or pass its .agent to rank the arms"
        )
    if not isinstance(agent, Agent):
        raise TypeError(f"agent must be an agent of pmbandit, not {type(agent).__name__}")


def findings_of(
    agent: Agent, control: Any, interval: float, by: Any, available: Labels | None
) -> Findings:
    """Read an agent. Call it on a copy from ``read_with``, so that all parts see the same data."""
    interval = checks.number("interval", interval, above=0, below=1)
    parts, (names, inputs, columns) = agent.current_parts(), _sorted_out(agent, by)
    options, mask = Options.of(parts.arms, columns, control), parts.arms.mask(available, None)
    rows = visitors.rows_of(agent)
    data = _data(agent, options, mask, agent.statistics, rows)
    draws, diagnostics = None, {}
    if isinstance(agent, BayesianAgent):
        summary = agent.summary(interval)
        if agent.min_admissible is not None:
            data = _constrained(agent, data, summary["prob_admissible"].to_numpy())
        if mask.all() and not columns:  # These may be exact, and the other tools print them.
            data[FIGURES] = summary[FIGURES].to_numpy()
        if summary["lower"].notna().any():
            means, weights = agent.sample(READING_DRAWS)
            draws, diagnostics = Draws(np.ascontiguousarray(means.T), weights), agent.diagnostics()
    is_binary = parts.observations.family.code == tally.BERNOULLI and len(agent.outcomes) == 1
    reading = Reading(parts.sign, _is_rate(agent, draws), is_binary, interval, options.control)

    segments = []
    everybody = [_View({}, rows, data, draws)] if columns else []
    for view in _views(agent, options, mask, inputs, rows) if inputs else everybody:
        for group in range(options.group_of_arm.max() + 1):
            own = options.group_of_arm == group
            levels = {x: text_of(parts.arms.table[x].iloc[own.argmax()]) for x in columns}
            drawn = view.draws and Draws(view.draws.means[own], view.draws.weights)
            name = " / ".join((view.levels | levels)[x] for x in names)
            segments.append(Segment(name, ranked(view.data[own], drawn, reading), own, view.rows))
    overall = None
    if not options.group_of_arm.any():
        overall = ranked(data, draws, reading)
    elif options.are_everywhere:
        overall = ranked(*_over_segments(options, data, draws), reading)
    return Findings(options, reading, mask, overall, [*map(text_of, names)], segments, diagnostics)


def _sorted_out(agent: Agent, by: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """The names in ``by``, those of inputs, and those of the arms' columns."""
    names = [] if by is None else [by] if is_one_label(by) else list(dict.fromkeys(by))
    inputs = [x.name for x in agent.inputs if isinstance(agent, BayesianAgent) and not x.shape]
    columns = [x for x in agent.current_parts().arms.table.columns if x not in agent.inputs.names]
    if unknown := [name for name in names if name not in inputs + columns]:
        known = f"one of {inputs + columns}" if inputs + columns else "and this agent has neither"
        raise ValueError(
            f"by names {unknown[0]!r}, but it takes a model's input of one number or level, or a "
            f"column of the arms' table, {known}"
        )
    return names, [x for x in names if x in inputs], [x for x in names if x in columns]


def _is_rate(agent: Agent, draws: Draws | None) -> bool:
    """Whether the mean reward is a chance. A model's own may be one, or may be a profit."""
    if all(x.family.code != tally.BERNOULLI for x in visitors.outcomes_of(agent).values()):
        return False
    return draws is None or not ((draws.means < 0) | (draws.means > 1)).any()


def _data(
    agent: Agent, options: Options, available: Mask, sums: Statistics, rows: Statistics | None
) -> pd.DataFrame:
    """A row for each arm, under the number of its option."""
    pulls, family = sums.pulls, agent.current_parts().observations.family
    events = pulls if rows is None else visitors.nonzero(rows, len(pulls))
    if family.whole and family.low == 0:
        events = np.fmin(events, sums.total)
    least = np.min([x.pulls for x in visitors.outcomes_of(agent).values()], axis=0)
    failures = pulls - sums.total if family.code == tally.BERNOULLI else pulls
    columns = {
        "pulls": pulls,
        "total": sums.total,
        "events": np.fmin(events, least),
        "failures": np.fmin(failures, least),
        "spread": np.sqrt(np.maximum(sums.squares, 0) / np.where(pulls > 1, pulls, np.nan)),
        "untried": pulls == 0,
        "unmeasured": least == 0,
        "available": available,
        "allowed": available,
        "prob_admissible": np.nan,
    }
    return pd.DataFrame(columns, options.of_arm)


def _constrained(agent: BayesianAgent, data: pd.DataFrame, chances: Floats) -> pd.DataFrame:
    is_ruled_out = chances < (agent.min_admissible or 0.0)
    return data.assign(prob_admissible=chances, allowed=data["allowed"].to_numpy() & ~is_ruled_out)


def _views(
    agent: Agent, options: Options, available: Mask, names: list[Any], rows: Statistics | None
) -> Iterator[_View]:
    """Each segment of inputs, with the mean rewards over the visitors seen in it."""
    if rows is None or not isinstance(agent, BayesianAgent):
        return
    model = agent.read_model
    size = min(max(_DRAWS_IN_ALL // (model.arms * len(rows.pulls)), _LEAST_DRAWS), READING_DRAWS)

    def points_of(_: Rule, now: Situation) -> tuple[Floats, Floats] | None:
        if not now.posterior.exists:
            return None
        sample = now.at(model.typical_inputs[:1]).sample(size)
        return sample.points, sample.weights

    sample = agent.decide_with(points_of, fit=True)
    values = model.value_rows(sample[0]) if sample and model.constraint else None
    for levels, own in visitors.parts_by(agent, rows, names):
        data = _data(agent, options, available, visitors.by_arm(own, model.arms), own)
        if sample and values is not None:
            data = _constrained(agent, data, least_admissible(model, own, values, sample[1], None))
        draws = sample and Draws(mean_over_visitors(model, own, sample[0]), sample[1])
        yield _View(levels, own, data, draws)


def _over_segments(
    options: Options, data: pd.DataFrame, draws: Draws | None
) -> tuple[pd.DataFrame, Draws | None]:
    """Each option as if everybody got it, with the segments in their proportions so far."""
    pooled = data.groupby(level=0).agg(_POOLED)
    pooled["total"] = np.bincount(options.of_arm, data["total"])
    if draws is None:
        return pooled, None
    sizes = np.bincount(options.group_of_arm, data["pulls"])
    shares = sizes / sizes.sum() if sizes.any() else np.full(len(sizes), 1 / len(sizes))
    means = np.zeros((len(pooled), len(draws.weights)))
    for group in np.flatnonzero(shares):
        mask = options.group_of_arm == group
        means[options.of_arm[mask]] += shares[group] * draws.means[mask]
    return pooled, Draws(means, draws.weights)
