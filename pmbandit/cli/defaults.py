"""Columns that became factors only because --factors was left out, and hardly can be."""

import re

import numpy as np
import pandas as pd

from pmbandit.cli.text import listed, name_key, quoted

_FEWEST_IDS = 50
_MONTH = r"(jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_DAY, _YEAR = r"[0-3]?\d", r"(19|20)\d\d"
_DATE = re.compile(
    rf"""([^\W\d]+\.?,?\ )?  # a weekday
    ( {_YEAR}[-/.年]\ ?[01]?\d([-/.月]\ ?{_DAY})?[月日]? | {_YEAR}[01]\d[0-3]\d | {_YEAR}-?W\d\d?
    | {_DAY}[-/.]\ ?{_DAY}[-/.]\ ?{_YEAR} | {_DAY}[-/]{_DAY}[-/]\d\d | [0-3]\d\.[01]\d\.(\d\d)?
    | {_DAY}\.?[-\ ]?{_MONTH}([-\ ]?\d{{2,4}})? | {_MONTH}[-\ ]\d{{1,4}}(,?\ {_YEAR})?
    | {_DAY}\.?\ [^\W\d]+\.?\ {_YEAR}
    )((T|,?\ )\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
)
_TIME_NAMES = "date", "datum", "fecha", "day", "week", "month", "timestamp"
_FIGURE = re.compile(r"(\d*)(?:[.,](\d+))?\s*(%?)")


def refuse_unlikely_factors(
    levels: pd.DataFrame, totals: pd.DataFrame, visitors: int | None
) -> None:
    """``visitors`` is the number of rows, if each is one pull."""
    for name, column in levels.items():
        found = column.cat.categories
        if visitors and len(found) >= max(_FEWEST_IDS, visitors / 2):
            what = f"has {len(found):,} different values in {visitors:,} rows, like an ID or a time"
        elif len(found) > 1 and _are_dates(str(name), found):
            what = f"holds dates or periods ({listed(found, 2)}), which would each make new arms"
        elif len(found) > 1 and levels.shape[1] > 1 and _is_result(column, totals):
            what = f"follows from the rewards ({listed(found, 2)}), so it is a result"
        else:
            continue
        raise ValueError(f"{quoted(str(name))} {what}; name the factors with --factors")


def _are_dates(name: str, levels: "pd.Index[str]") -> bool:
    if name_key(name) in _TIME_NAMES and all(re.search(r"\d", level) for level in levels):
        return True
    return all(map(_DATE.fullmatch, levels))


def _is_result(column: "pd.Series[str]", totals: pd.DataFrame) -> bool:
    """Whether it holds the rate, also rounded or in percent, or the number of failures."""
    parts = [_FIGURE.fullmatch(level) for level in column.cat.categories]
    values = np.array([float(f"0{p[1]}.{p[2] or 0}") if p else np.nan for p in parts])
    steps = np.array([10.0 ** -len(p[2] or "") if p else 0 for p in parts])
    percent = any(p and p[3] for p in parts)
    rounding = steps / 2 * (percent or any(p and p[2] for p in parts)) + 1e-9
    tried = totals[totals["trials"] > 0]
    codes, rate = column.cat.codes[tried.index].to_numpy(), tried["total"] / tried["trials"]
    results = [100 * rate] if percent else [100 * rate, rate, tried["trials"] - tried["total"]]
    return len(set(codes)) > 1 and any(
        (np.abs(result - values[codes]) <= rounding[codes]).all() for result in results
    )
