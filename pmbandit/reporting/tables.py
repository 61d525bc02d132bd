"""A ranking as rows of text, with the places of their marks."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats
from pmbandit.reporting.charts import Axis
from pmbandit.reporting.findings import Findings
from pmbandit.reporting.options import Options
from pmbandit.reporting.ranking import Ranking
from pmbandit.reporting.visitors import outcomes_of
from pmbandit.reporting.wording import UNKNOWN, Digits, chance, share, text_of


class Estimate(NamedTuple):
    """A number with its interval."""

    value: str
    range: str = ""
    places: tuple[float, float, float] | None = None
    """Those of the lower end, the value and the upper end on an axis."""
    cut: tuple[bool, bool] = (False, False)
    """Whether each end lies beyond the axis."""


class Bar(NamedTuple):
    """A part of a whole."""

    text: str
    width: float


class Row(NamedTuple):
    """One option."""

    option: int
    name: str
    full_name: str
    tags: list[str]
    pulls: str
    observed: str
    mean: Estimate
    lift: Estimate | None
    """None for the control."""
    side: str
    """Whether the lift's whole interval is ``better`` or ``worse``, or else ``unclear``."""
    beats: str
    best: Bar
    next: Bar
    admissible: str


class Table(NamedTuple):
    """The leaders and the control, and the other options, which a page folds away."""

    shown: list[Row]
    rows: list[Row]
    """All of them, in order."""
    rest_best: Bar
    rest_next: Bar
    means: Axis
    lifts: Axis
    is_relative: bool
    has_observed: bool
    has_estimates: bool
    has_lifts: bool
    has_chances: bool
    has_allocation: bool
    has_constraint: bool
    pulls: str


def table_of(found: Findings, ranking: Ranking, allocation: Floats, most: int) -> Table:
    """The rows of a ranking. About ``most`` of them are shown."""
    table, reading = ranking.table, found.reading
    table = table.assign(next=allocation[table.index])
    # A flat prior puts an untried rate at 50%, which a reader would take for a finding.
    is_untried = table["pulls"] == 0
    table.loc[is_untried, "mean"] = np.nan
    has_no_base = reading.control in table.index[is_untried]
    table.loc[is_untried | has_no_base, ["lift", "prob_beats_control"]] = np.nan
    is_shown = (np.arange(len(table)) < most) | (table.index == reading.control)
    is_shown[table["next"].fillna(0).argmax()] = True
    is_shown |= (~is_shown).sum() < 3
    top, rest = table[is_shown], table[~is_shown]
    tried = top[top["pulls"] > 0]
    means = _Column(tried, ["lower", "mean", "upper"], reading.is_rate, False)
    lifts = _Column(tried, ["lift_lower", "lift", "lift_upper"], ranking.is_relative, True)
    observed = means.digits
    if top["lower"].isna().all() or reading.is_binary != reading.is_rate:
        observed = _digits_of(top["observed"].to_numpy(), reading.is_binary)

    def row_of(option: int, row: dict[Any, Any]) -> Row:
        ends = reading.sign * row["lift_lower"], reading.sign * row["lift_upper"]
        is_control = option == reading.control
        name, full_name = found.options.names[option], found.options.full_names[option]
        tags = {
            "control": is_control,
            "no data": row["pulls"] == 0,
            "paused": not row["available"],
            "ruled out": row["available"] and not row["allowed"],
        }
        return Row(
            option,
            name,
            name if name.startswith(full_name) else full_name,
            [tag for tag, holds in tags.items() if holds],
            f"{row['pulls']:,.0f}",
            observed(row["observed"]),
            means.estimate(row),
            None if is_control else lifts.estimate(row),
            "better" if min(ends) > 0 else "worse" if max(ends) < 0 else "unclear",
            chance(row["prob_beats_control"]),
            _chance_bar(row["prob_best"] if row["allowed"] else np.nan),
            _share_bar(row["next"] if row["allowed"] or row["next"] else np.nan),
            chance(row["prob_admissible"]),
        )

    rows = list(map(row_of, table.index, table.to_dict("records")))
    known = table.notna().any().to_dict()
    return Table(
        [row for row, shown in zip(rows, is_shown, strict=True) if shown],
        rows,
        _chance_bar(rest["prob_best"].sum()),
        _share_bar(rest["next"].sum()),
        means.axis,
        lifts.axis,
        ranking.is_relative,
        has_observed=known["observed"],
        has_estimates=known["lower"],
        has_lifts=known["lift"],
        has_chances=known["prob_best"],
        has_allocation=known["next"],
        has_constraint=known["prob_admissible"],
        pulls=f"{table['pulls'].sum():,.0f}",
    )


def outcome_columns(agent: Agent, options: Options) -> dict[str, list[Estimate]]:
    """Where there are several outcomes: each option's observed mean, and its number of results."""
    columns = {}
    for name, data in outcomes_of(agent).items() if len(agent.outcomes) > 1 else ():
        pulls, total = (np.bincount(options.of_arm, x) for x in data.by_arm()[:2])
        means = total / np.where(pulls > 0, pulls, np.nan)
        digits = _digits_of(means, data.family.code == tally.BERNOULLI)
        cells = zip(means, pulls, strict=True)
        columns[text_of(name)] = [Estimate(digits(x), f"of {n:,.0f}") for x, n in cells]
    return columns


def _digits_of(observed: Floats, percent: bool) -> Digits:
    """For plain averages, which have no interval: about three digits of the largest."""
    return Digits.of([np.abs(np.nan_to_num(observed)).max() / 30], percent)


class _Column:
    """Intervals on one axis. A few very wide ones are cut, so that the others can be read."""

    def __init__(self, top: pd.DataFrame, names: list[str], percent: bool, signed: bool) -> None:
        self.names, values = names, top[names].dropna().to_numpy()
        widths = values[:, 2] - values[:, 0]
        typical = np.sort(widths)[(len(widths) - 1) // 2 :][:1]
        self.digits = Digits.of(typical, percent, signed)
        narrow = values[widths <= 4 * typical.sum()].ravel()
        self.axis = Axis.around([*narrow, *values[:, 1], *[0.0] * signed], percent, signed)

    def estimate(self, row: dict[Any, Any]) -> Estimate:
        low, value, high = (row[name] for name in self.names)
        if not np.isfinite([low, value, high]).all():
            return Estimate(UNKNOWN)
        digits, at = self.digits, self.axis.at
        if digits(low) == digits(high):  # This one is known far better than the others.
            digits = Digits.of([high - low], *digits[1:])
        cut = low < self.axis.low, high > self.axis.high
        places = at(low), at(value), at(high)
        return Estimate(digits(value), f"{digits(low)} to {digits(high)}", places, cut)


def _chance_bar(probability: float) -> Bar:
    return Bar(chance(probability), round(100 * float(np.nan_to_num(probability)), 1))


def _share_bar(part: float) -> Bar:
    return Bar(UNKNOWN, 0.0) if np.isnan(part) else Bar(share(part), round(100 * part, 1))
