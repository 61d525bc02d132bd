"""Whether to stop, and why, in plain sentences."""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.arms import Labels
from pmbandit.history import Statistics
from pmbandit.numerics.jit import Mask
from pmbandit.reporting.findings import Findings, Segment, check_agent, findings_of
from pmbandit.reporting.ranking import CERTAINTY, MARGIN, Ranking
from pmbandit.reporting.sequential import least_leads
from pmbandit.reporting.visitors import allocation, rows_of
from pmbandit.reporting.wording import Digits, chance, conclusion, counted, joined, quoted, text_of
from pmbandit.stopping import StopLike, as_rule

LEAST_PULLS = 10
"""Of every option. A bandit soon drops a hopeless one, so more might never come."""
LEAST_PULLS_OF_WINNER = 100
LEAST_EVENTS = 10
"""Sales, successes or failures. With fewer, a lead owes too much to the prior."""
SAFE = 0.95
"""The chance of meeting a constraint that an option needs in order to be kept."""

type Kind = Literal[
    "winner", "equal", "depends", "open", "early", "none", "unranked", "rule", "concluded"
]


class Verdict(NamedTuple):
    """What to do about an experiment. As text, it is the sentence and the reasons.

    Parameters
    ----------
    sentence
        The advice and the finding, as in ``Stop: "new" is the best option``.
    stop
        Whether the experiment can end, or has ended.
    chosen
        The label to keep if one stops. None if there is none, or one for each segment.
    reasons
        Further sentences, which give the evidence.
    kind
        The case in one word, for programs.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> found = verdict(pmb.ThompsonSampling(pmb.models.bernoulli(2)))
    >>> found.stop, found.kind, found.finding
    (False, 'early', 'There are no results yet.')
    """

    sentence: str
    stop: bool
    chosen: Any
    reasons: tuple[str, ...]
    kind: Kind

    @property
    def finding(self) -> str:
        """The sentence without its advice."""
        finding = self.sentence.partition(": ")[2]
        return finding[:1].upper() + finding[1:]

    def __str__(self) -> str:
        return " ".join([self.sentence, *self.reasons])


def verdict(
    agent: Agent,
    control: Any = None,
    stop: StopLike | None = None,
    *,
    by: Any = None,
    interval: float = 0.95,
    available: Labels | None = None,
    concluded: Any = None,
) -> Verdict:
    """The verdict with which ``report`` opens, without the page.

    By default it may be asked for as often as you like. Of experiments whose arms are equal, about
    1 in 20 at most is ever told that one arm is the best, unless the agent has a discount.

    Parameters
    ----------
    agent
        A Bayesian agent. Any other gets no verdict, unless ``stop`` gives one.
    control
        The label of the arm that the others are compared with.
    stop
        A rule of ``pmb.stopping``, or a function of the agent, in place of the default.
    by
        One or more names of inputs, or of columns of the arms' table, that make up segments.
    interval
        The probability that each likely range holds.
    available
        The labels of the arms that can still be played.
    concluded
        The label of the arm with which the experiment has been ended, if it has.

    Returns
    -------
    Verdict
        Whether to ``stop``, the label ``chosen``, and the ``sentence`` and ``reasons`` that say so.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["old", "new"]), seed=1)
    >>> agent.update(["old", "new"], [400, 520], trials=10_000)
    >>> verdict(agent).sentence
    'Stop: "new" is the best option.'
    """
    check_agent(agent)
    return agent.read_with(
        lambda x: judged(x, findings_of(x, control, interval, by, available), stop, concluded)
    )


def judged(agent: Agent, found: Findings, stop: StopLike | None, concluded: Any) -> Verdict:
    """The verdict on all of an agent's findings."""
    own = _with_segments(agent, found, by_default(agent, found))
    if (fault := fault_of(found.diagnostics)) is not None:
        reasons = fault, "Have an analyst look at the last section of the report."
        own = _going("the figures are not reliable.", "unranked", *reasons)
    own = own if stop is None else _by_rule(agent, found, stop, own)
    if concluded is None:
        return own
    agent.current_parts().arms.positions([concluded], "concluded")
    evidence = own.reasons[:1] if own.kind == "equal" else own.reasons  # The rest is advice.
    finding = f"By the results: {own.finding}"
    return Verdict(conclusion(concluded), True, concluded, (finding, *evidence), "concluded")


def fault_of(diagnostics: dict[str, Any]) -> str | None:
    """What is wrong with the sample behind the figures, if anything."""
    if diagnostics.get("r_hat", 1) > 1.1 or not diagnostics.get("converged", True):
        return "The computation behind them has not settled."
    if diagnostics.get("divergent", 0) > 0.05:
        return "The computation behind them failed in too many of its steps."
    if diagnostics.get("effective_size", math.inf) < 50:
        return "The computation behind them rests on too few simulated values."
    return None


def _going(why: str, kind: Kind, *reasons: str) -> Verdict:
    return Verdict(f"Keep going: {why}", False, None, reasons, kind)


def by_default(agent: Agent, found: Findings, segment: Segment | None = None) -> Verdict:
    """The default verdict for one segment, or for everybody."""
    ranking = segment.ranking if segment else found.overall
    if not isinstance(agent, BayesianAgent):
        why = f"{type(agent).__name__} chooses among the options without measuring uncertainty."
        return Verdict(
            "No verdict: these are only the results so far.", False, None, (why,), "unranked"
        )
    if ranking is None or not ranking.table["pulls"].any():
        return _going("there are no results yet.", "early")
    table, names = ranking.contenders, [quoted(name) for name in found.options.names]
    if table.empty:
        arms, rows = (segment.arms, segment.rows) if segment else (found.available, rows_of(agent))
        return _without_options(agent, ranking, arms & found.available, rows)
    if ranking.table["available"].sum() == 1:
        return _going(f"{names[table.index[0]]} has nothing to be compared with.", "early")
    if lack := _lack(table, names, found):
        return _going("it is too early to tell.", "early", lack)
    comparisons = len(found.segments) if segment else 1
    own = _if_safe(_by_chances(found, ranking, names, comparisons), found, table)
    if out := [names[x] for x in ranking.table.index[len(table) :]]:
        why = "Ruled out" if ranking.table["available"].all() else "Out of the running"
        left_out = f"{why}: {joined(out)}."
        return own._replace(reasons=(*own.reasons, left_out))
    return own


def _without_options(
    agent: Agent, ranking: Ranking, arms: Mask, rows: Statistics | None
) -> Verdict:
    if not ranking.table["available"].any():
        return _going("every option is paused.", "early")
    chances = ranking.table["prob_admissible"][ranking.table["available"]]
    if not np.isnan(allocation(agent, arms, rows)).all():  # Some visitors can still be served.
        return _going("no one option meets the constraint for everybody.", "open")
    reason = f"The best chance of meeting it is {chance(chances.max(), True)}."
    return Verdict("Stop: no option meets the constraint.", True, None, (reason,), "none")


def _if_safe(own: Verdict, found: Findings, table: pd.DataFrame) -> Verdict:
    """An option is ranked while it may meet a constraint, but kept only once it likely does."""
    if not own.stop:
        return own
    kept = found.options.labels.index(own.chosen)
    if not (safety := table["prob_admissible"][kept]) < SAFE:
        return own
    why = f"{quoted(found.options.names[kept])} leads, but may not meet the constraint."
    return _going(why, "open", f"The chance that it does is {chance(safety, True)}.")


def _by_chances(found: Findings, ranking: Ranking, names: list[str], comparisons: int) -> Verdict:
    table = ranking.contenders
    leader, leads = table.index[0], least_leads(table, comparisons)
    is_clear, near = leads.iloc[0] > 0, table.index[leads >= -table["margin"]].tolist()
    within = f"within {MARGIN:.0%} of the best"
    if len(near) > 1 and not is_clear:
        kept = next((x for x in near if x == found.options.control), near[0])
        sentence = f"Stop: {joined(names[x] for x in near)} are practically equal."
        advice = f"Each is almost certainly {within}.", f"Keep {names[kept]}, or the cheapest."
        return Verdict(sentence, True, found.options.labels[kept], advice, "equal")
    reasons = _evidence(found, ranking, leader)
    if is_clear:
        if len(near) > 1:
            reasons += (f"The lead is small: {names[near[1]]} is {within}.",)
        sentence = f"Stop: {names[leader]} is the best option."
        return Verdict(sentence, True, found.options.labels[leader], reasons, "winner")
    if leader in near:
        sentence = f"Stop: {names[leader]} is the best option, or {within}."
        return Verdict(sentence, True, found.options.labels[leader], reasons, "winner")
    if table["prob_best"].iloc[0] >= 0.95:
        reasons += ("Luck often gives a lead of this size at some point of an experiment.",)
    elif 0.005 <= ranking.shortfall < 1:
        reasons += (f"Another option could still be about {ranking.shortfall:.0%} better.",)
    if table["prob_best"].iloc[0] < 0.75:
        return _going("there is no clear winner yet.", "open", *reasons)
    return _going(f"{names[leader]} leads, but is not yet a sure winner.", "open", *reasons)


def _lack(table: pd.DataFrame, names: list[str], found: Findings) -> str | None:
    """Why the data are too few for any figure to be trusted, since a prior may then decide."""

    def those(rows: Any) -> str:
        return joined(names[x] for x in table.index[rows]) + (" have" if sum(rows) > 1 else " has")

    pulls, leader = table["pulls"], names[table.index[0]]
    if (pulls == 0).any():
        return f"{those(pulls == 0)} not been tried yet."
    if table["untried"].any():
        return f"{those(table['untried'])} not been tried in every segment yet."
    if table["unmeasured"].any():
        return f"{those(table['unmeasured'])} no results yet for some of the outcomes."
    if (pulls < LEAST_PULLS).any():
        return f"{those(pulls < LEAST_PULLS)} fewer than {LEAST_PULLS} observations."
    if table["prob_best"].isna().any():
        return "The results vary too little so far to say how sure they are."
    if pulls.iloc[0] < LEAST_PULLS_OF_WINNER:
        return f"{leader} is ahead, but on only {counted(pulls.iloc[0], 'observation')}."
    good, bad = (table[x] for x in ["events", "failures"][:: int(found.reading.sign)])
    if len(table) > 1 and min(good.iloc[0], bad.iloc[1:].sum()) < LEAST_EVENTS:
        return f"The lead of {leader} rests on fewer than {LEAST_EVENTS} events."
    return None


def _evidence(found: Findings, ranking: Ranking, option: int) -> tuple[str, ...]:
    """An option's chance of being best, and how it compares with the control."""
    row, names = ranking.table.loc[[option]].iloc[0], found.options.names
    if math.isnan(row["prob_best"]):
        return ()
    best = f"The chance that {quoted(names[option])} is best is {chance(row['prob_best'], True)}."
    if (control := found.options.control) is None or math.isnan(row["lift"]):
        return (best,)
    pair, low, high = ranking.table.loc[[option, control]], row["lift_lower"], row["lift_upper"]
    digits = Digits.of(pair["upper"] - pair["lower"], found.reading.is_rate)
    own, base = (digits(x) for x in pair["mean"].tolist())
    signed = Digits.of([high - low], ranking.is_relative, signed=True)
    size = signed._replace(signed=False)(abs(row["lift"]))
    change = f"{size} {'lower' if row['lift'] < 0 else 'higher'}"
    if signed(row["lift"]) == signed(0):
        change = "about the same"
    return best, (
        f"Its {found.reading.what} is about {own}, against {base} for {quoted(names[control])}: "
        f"{change} (likely range {signed(low)} to {signed(high)})."
    )


def _with_segments(agent: Agent, found: Findings, overall: Verdict) -> Verdict:
    """The verdict for everybody, unless that hides a segment in which another option wins."""
    if not found.segments or overall.kind == "unranked" or not agent.statistics.pulls.any():
        return overall
    verdicts = [(x, by_default(agent, found, x)) for x in found.segments]
    if all(own.kind == "none" for _, own in verdicts):
        return verdicts[0][1]
    if found.overall is not None and len(found.overall.contenders):
        leader = found.overall.table.index[0]
        if overall.stop and all(own.sentence == overall.sentence for _, own in verdicts):
            return overall._replace(reasons=(*overall.reasons, "That holds in every segment."))
        behind = [(x, own, x.ranking.table["prob_near_best"][leader]) for x, own in verdicts]
        if not any(own.stop and near <= 1 - CERTAINTY for _, own, near in behind):
            doubts = [x.name for x, own, near in behind if near < 0.25 and own.kind != "early"]
            doubt = f"Another option may be better for {joined(map(quoted, doubts))}."
            return overall._replace(reasons=(*overall.reasons, *[doubt] * bool(doubts)))

    findings: dict[str, list[str]] = {}
    for segment, own in sorted(verdicts, key=lambda x: not x[1].stop):
        finding = own.finding if own.stop else "There is no clear winner yet."
        findings.setdefault(finding, []).append(quoted(segment.name))
    reasons = [f"For {joined(where)}: {finding}" for finding, where in findings.items()]
    reasons = reasons if len(reasons) <= 5 else [*reasons[:4], "The report lists the others."]
    depends = f"the best option depends on {joined(map(quoted, found.by))}."
    if not (waiting := sum(not own.stop for _, own in verdicts)):
        return Verdict(f"Stop: {depends}", True, None, tuple(reasons), "depends")
    if found.overall is None:
        depends = f"there is no clear winner in {waiting:,} of {counted(len(verdicts), 'segment')}."
    return _going(depends, "depends", *reasons)


def _by_rule(agent: Agent, found: Findings, rule: StopLike, own: Verdict) -> Verdict:
    """The verdict of a user's rule, with a warning where the default finds the data too few."""
    ranking, result = found.overall, as_rule(rule)(agent, available=agent.arms[found.available])
    doubts = own.reasons if own.kind in ("early", "unranked") else ()
    if result is None:
        if own.kind == "none":
            return own
        evidence = _evidence(found, ranking, ranking.table.index[0]) if ranking else ()
        return _going("the stopping rule is not met yet.", "rule", *(doubts or evidence))
    reasons: tuple[str, ...] = (text_of(result.reason),)
    if result.chosen is None:
        return Verdict("Stop: the stopping rule finds no winner.", True, None, reasons, "rule")
    name = text_of(result.chosen)
    if ranking and not found.options.group_of_arm.any():  # Else a rule's arms are not the options.
        option = int(agent.current_parts().arms.positions([result.chosen], "the rule's choice")[0])
        name, reasons = found.options.names[option], reasons + _evidence(found, ranking, option)[1:]
    sentence = f"Stop: the stopping rule chooses {quoted(name)}."
    return Verdict(sentence, True, result.chosen, (*reasons, *doubts), "rule")
