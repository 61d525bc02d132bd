"""``report``: one HTML page about an agent."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

import pmbandit
from pmbandit import storage
from pmbandit.agents.base import Agent
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.arms import Labels
from pmbandit.history import Statistics
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.reporting import ranking, sequential, verdict, visitors, wording
from pmbandit.reporting.findings import Findings, check_agent, findings_of
from pmbandit.reporting.tables import outcome_columns, table_of
from pmbandit.reporting.timeline import timeline_of
from pmbandit.reporting.wording import text_of
from pmbandit.stopping import StopLike

_MOST_SHOWN, _MOST_SHOWN_IN_SEGMENT = 10, 4
_MOST_SEGMENTS = 12


def report(
    agent: Agent,
    path: storage.PathLike,
    *,
    control: Any = None,
    title: str | None = None,
    interval: float = 0.95,
    by: Any = None,
    stop: StopLike | None = None,
    available: Labels | None = None,
    concluded: Any = None,
    measure: str | None = None,
    notes: Iterable[str] = (),
) -> verdict.Verdict:
    """Write one HTML page for a reader who knows no statistics. It needs no network or scripts.

    Parameters
    ----------
    agent
        A Bayesian agent. Any other gets a page of its data, without a verdict.
    path
        The file, which is replaced whole or not at all.
    control
        The label of the arm that the others are compared with.
    title
        The page's heading.
    interval
        The probability that each likely range holds.
    by
        One or more names of inputs, or of columns of the arms' table. Each segment gets a ranking
        and an allocation.
    stop
        A rule of ``pmb.stopping``, or a function of the agent, which then decides whether to stop.
        By default an arm must be the best, or within 2% of it, so surely that looking at the report
        again and again makes a false winner no likelier than about 1 in 20.
    available
        The labels of the arms that can still be played. The others are marked as paused.
    concluded
        The label of the arm with which the experiment has been ended. The page then says that.
    measure
        What a reward is, such as ``"signups per visitor"``.
    notes
        Sentences to show under the verdict.

    Returns
    -------
    Verdict
        What the page opens with: ``sentence``, ``stop``, the label ``chosen``, and ``reasons``.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["old", "new"]), seed=1)
    >>> agent.update(["old", "new"], [400, 520], trials=10_000)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report(agent, pathlib.Path(folder, "signups.html"), control="old").sentence
    'Stop: "new" is the best option.'
    """
    check_agent(agent)
    target = storage.writable(path)

    def read(reader: Agent) -> dict[str, Any]:
        found = findings_of(reader, control, interval, by, available)
        return {
            "verdict": verdict.judged(reader, found, stop, concluded),
            **_contents(reader, found),
        }

    contents = agent.read_with(read)
    page = _template().render(
        contents,
        title="Experiment report" if title is None else text_of(title),
        measure=None if measure is None else text_of(measure),
        notes=[text_of(note) for note in ([notes] if isinstance(notes, str) else notes)],
        has_rule=stop is not None,
    )
    storage.replace(target, re.sub(r"\n\s+", "\n", page).lstrip().encode())
    result: verdict.Verdict = contents["verdict"]
    return result


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        shortened=wording.shortened, counted=wording.counted, joined=wording.joined
    )
    environment.globals.update(
        version=pmbandit.__version__, limits=verdict, ranking=ranking, sequential=sequential
    )
    return environment.get_template("report.html.jinja")


def _contents(agent: Agent, found: Findings) -> dict[str, Any]:
    options, pulls = found.options, agent.statistics.pulls

    def allocation(arms: Mask, rows: Statistics | None) -> Floats:
        return np.bincount(options.of_arm, visitors.allocation(agent, arms, rows))

    shares = [allocation(x.arms & found.available, x.rows) for x in found.segments]
    sizes = np.array([x.ranking.table["pulls"].sum() for x in found.segments])
    if np.isfinite(shares).any():
        overall = np.average(np.nan_to_num(shares), 0, sizes if sizes.any() else None)
    else:
        overall = allocation(found.available, visitors.rows_of(agent))
    table = found.overall and table_of(found, found.overall, overall, _MOST_SHOWN)
    segments = [
        {
            "name": segment.name,
            "verdict": verdict.by_default(agent, found, segment),
            "table": table_of(found, segment.ranking, own, _MOST_SHOWN_IN_SEGMENT),
        }
        for segment, own in zip(found.segments, shares, strict=True)
    ]
    largest = np.argsort(-sizes, kind="stable")
    busiest = np.argsort(-np.bincount(options.of_arm, pulls), kind="stable")
    order = (found.overall.table.index if found.overall else busiest).tolist()
    personal = [text_of(x.name) for x in agent.inputs if x.decides and x.name != "period"]
    return {
        "table": table,
        "segments": [segments[x] for x in sorted(largest[:_MOST_SEGMENTS])],
        "small_segments": [segments[x] for x in sorted(largest[_MOST_SEGMENTS:])],
        "outcomes": outcome_columns(agent, options),
        "by": found.by,
        "timeline": timeline_of(agent, found, order),
        "options": len(options.names),
        "pulls": float(pulls.sum()),
        "control": None if options.control is None else options.names[options.control],
        "what": found.reading.what,
        "observed": "rate" if found.reading.is_binary else "average",
        "is_higher_better": found.reading.sign > 0,
        "interval": f"{100 * found.reading.interval:.10g}%",
        "personal": personal,
        "has_periods": "period" in agent.inputs.names,
        "is_discounted": agent.discount < 1,
        "is_bayesian": isinstance(agent, BayesianAgent),
        "is_approximate": found.diagnostics.get("approximate", False),
        "fault": verdict.fault_of(found.diagnostics),
        "method": _method(agent, found),
    }


def _method(agent: Agent, found: Findings) -> list[tuple[str, str]]:
    """The policy, the model and its diagnostics, for an analyst."""
    facts: list[tuple[str, Any]] = [("policy", type(agent).__name__), ("goal", agent.goal)]
    if floor := agent.floor:
        facts.append(
            ("floor", wording.shortened(str(floor), 300) if type(floor) is dict else floor)
        )
    if agent.discount < 1:
        facts.append(("discount", agent.discount))
    if (least := getattr(agent, "min_admissible", None)) is not None:
        facts.append(("min_admissible", least))
    if agent.inputs:
        facts.append(("inputs", ", ".join(map(str, agent.inputs.names))))
    if isinstance(agent, BayesianAgent):
        model = agent.read_model
        declared = sorted(model.source.basic_RVs, key=lambda x: model.declared.index(x.name))
        variables = [f"{x.name} ~ {type(x.owner.op).__name__.removesuffix('RV')}" for x in declared]
        facts += [("model", "; ".join(variables)), ("parameters", model.size)]
    facts += [(name.replace("_", " "), value) for name, value in found.diagnostics.items()]
    return [(name, _figure(value)) for name, value in facts]


def _figure(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, int | float | np.number):
        return f"{value:,.0f}" if abs(float(value)) >= 100 else f"{value:.4g}"
    return text_of(value)
