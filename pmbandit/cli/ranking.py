"""The figures and remarks of ``recommend``, for everybody or by segment."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

import pmbandit as pmb
from pmbandit.arms import join_levels
from pmbandit.cli import fitting, output
from pmbandit.cli.reading import Results
from pmbandit.cli.request import CONTEXT_MODELS, Request
from pmbandit.cli.text import counted, listed, quoted

if TYPE_CHECKING:
    from pmbandit.agents.bayesian import BayesianAgent

_MOST_SEGMENTS = 200


class Question(NamedTuple):
    """What is asked about each arm."""

    interval: float
    control: str | None
    threshold: float | None

    def figures(
        self, agent: "BayesianAgent", context: dict[str, str] | None = None
    ) -> pd.DataFrame:
        """A row for each arm, in the segment of ``context`` or for everybody."""
        asked = agent if self.threshold is None else pmb.Profitable(agent, self.threshold)
        figures = asked.summary(self.interval, control=self.control, context=context)
        figures = figures.drop(columns="threshold", errors="ignore")
        # A model of segments allocates only within them.
        if context or set(agent.inputs.names) <= {"period"}:
            figures["allocation"] = agent.probabilities(context=context)
        is_known = figures["prob_best"].notna().all()
        return figures.assign(
            value_remaining=agent.value_remaining(context=context) if is_known else math.nan
        )


def ranked(figures: pd.DataFrame) -> pd.DataFrame:
    """The likeliest best arm first, and the least expected loss among equals."""
    return figures.sort_values(
        ["prob_best", "expected_loss", "mean"], ascending=[False, True, False]
    )


def by_segment(
    request: Request,
    results: Results,
    arms: pd.DataFrame,
    agent: "BayesianAgent",
    question: Question,
    settings: dict[str, Any],
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The labels and figures of each segment's ranking, and a remark on each."""
    names, inputs = list(results.context.columns[: len(request.by)]), fitting.inputs(results)
    segments = results.context.groupby(names, observed=True)
    if len(segments) > _MOST_SEGMENTS:
        raise ValueError(
            f"--by makes {len(segments):,} segments, past the limit of {_MOST_SEGMENTS}; "
            "group the values into ranges"
        )
    shares = results.model in CONTEXT_MODELS
    remarks = [f"The {results.model} model learns each segment apart."] * (not shares)
    played, labels, figures = fitting.played(results, arms), [], []
    for levels, rows in segments:
        segment, at = dict(zip(names, map(str, levels), strict=True)), rows.index
        if shares:
            found = question.figures(
                agent, {inputs[x]: segment[x] for x in names if x in inputs} or None
            )
        else:
            own = results._replace(
                levels=results.levels.loc[at], totals=results.totals.loc[at], context=rows
            )
            found = question.figures(fitting.informed_agent(request, own, arms, **settings))
        data = results.totals.loc[at, ["trials", "total"]].groupby(played[at]).sum()
        found[["pulls", "total"]] = data.reindex(found.index, fill_value=0).to_numpy()
        figures.append(found := ranked(found))
        labels.append(pd.DataFrame(segment, found.index).join(arms))
        said = leader(found)[0]
        where = ", ".join(f"{name} {level}" for name, level in segment.items())
        remarks.append(f"For {where}, {said[0].lower()}{said[1:]}")
    return pd.concat(labels, ignore_index=True), pd.concat(figures, ignore_index=True), remarks


def about_periods(results: Results) -> list[str]:
    """What was taken for the period."""
    if results.period is None:
        return []
    labels = results.context[results.period].cat.remove_unused_categories().cat.categories
    return [
        f"Arms are compared within {counted(len(labels), 'period')} of {quoted(results.period)}, "
        f"{labels[0]} to {labels[-1]}. --period none pools them."
    ]


def leader(figures: pd.DataFrame) -> list[str]:
    """Remarks on the first arm of a ranking."""
    if figures["prob_best"].isna().any():
        waiting = figures.index[figures["allocation"] == figures["allocation"].max()]
        return [f"No P(best) yet: {listed(waiting, 5)} must have more rewards, and so come first."]
    best = figures.iloc[0]
    if best["pulls"] == 0:
        return [f"Do not stop: {best.name} is most likely best, but has not been tried yet."]
    is_rounding = best["expected_loss"] < 1e-9 * (best["upper"] - best["lower"])
    loss = 0.0 if is_rounding else best["expected_loss"]
    return [
        f"Most likely best: {best.name}, with probability {best['prob_best']:.3f}.",
        "Expected loss if you stop and keep it: "
        f"{loss:{',.0f' if loss >= 100 else '.3g'}} per pull.",
        f"Value remaining: {best['value_remaining']:.1%} (the 95% quantile of what another arm "
        "could add).",
    ]


def judge(
    request: Request,
    results: Results,
    arms: pd.DataFrame,
    agent: "BayesianAgent",
    question: Question,
    report: Path | None,
    notes: list[str],
) -> str:
    """The verdict, with which the report opens too if one is asked for."""
    from pmbandit.reporting.verdict import verdict

    by, control = [x for x in fitting.inputs(results).values() if x != "period"], question.control
    if request.by and results.model not in CONTEXT_MODELS:
        # Independent arms in independent segments are just more arms.
        by, segments = list(results.context.columns), results.context.drop_duplicates()
        crossed = arms.merge(segments.sort_values(by), how="cross")
        crossed.index = join_levels(crossed)
        control = control and str(crossed.index[list(arms.index).index(control) * len(segments)])
        joined = results._replace(levels=results.levels.join(results.context))
        floors = pd.Series(agent.floor, arms.index).to_numpy().repeat(len(segments))
        if floors.sum() > 1:
            floors, notes = 0 * floors, [*notes, "The shares on this page leave out the floors."]
        floor = dict(zip(crossed.index, floors, strict=True))
        agent = fitting.informed_agent(request, joined, crossed, goal=agent.goal, floor=floor)
    asked: dict[str, Any] = {"control": control, "by": by or None, "interval": question.interval}
    if report is None:
        return str(verdict(agent, **asked))
    rewards = request.rewards or "reward"
    title = f"{rewards[:1].upper()}{rewards[1:]} by {' and '.join(arms.columns)}"
    measure = (
        f"{rewards} divided by {request.trials}" if request.trials else f"{rewards}, on average"
    )
    return str(pmb.report(agent, report, title=title, measure=measure, notes=notes, **asked))


def formats(figures: pd.DataFrame) -> dict[str, str]:
    """How the table shows each column."""
    reward = output.places(figures)
    return {
        **dict.fromkeys(["mean", "lower", "upper", "expected_loss"], reward),
        **dict.fromkeys(
            ["prob_best", "prob_beats_control", "prob_profitable", "allocation"], ".3f"
        ),
        **dict.fromkeys(["lift", "lift_lower", "lift_upper"], "+.1%"),
        "pulls": ",.0f",
        "total": reward if (figures["total"] % 1).any() else ",.0f",
    }
