"""Columns that would be factors only because --factors was left out, and hardly can be."""

import re
import warnings

import numpy as np
import pandas as pd

from pmbandit.cli.cells import holds, is_numeral
from pmbandit.cli.text import listed, name_key, quoted

_FEWEST_IDS = 50
_FIGURE = re.compile(r"(\d*)(?:[.,](\d+))?\s*(%?)")
_UNITS = re.compile(r"[%$€£¥]")
_MEASURE = re.compile(
    r"\b(conver(sions?|ted)|click(s|ed)?|purchase[sd]?|orders|sales|revenue|spen[dt]|profit|visits"
    r"|visitors|impressions|(page)?views|sessions|sign ?ups|opens|opened|bounce[sd]|leads|installs"
    r"|buyers|bought|successes|failures|ctr|cvr|umsatz|klicks)$"
)
_ARM_SUFFIX = re.compile(r"(\b[a-z]|\d+)$")
_ARM_NAMES = {"a", "b", "c", "d", "e", "f", "control", "treatment", "test", "variant"}


def check_layout(name: str, rewards: "pd.Series[str]", others: "dict[str, pd.Series[str]]") -> None:
    """Columns of 0 and 1 beside the rewards may be factors, or the rewards of other arms."""
    flags = [
        x
        for x, column in others.items()
        if holds(column, "", "0", "1", "0.0", "1.0", "true", "false").all()
    ]
    keys = [name_key(x) for x in (name, *flags)]
    stems = {_ARM_SUFFIX.sub("", key) for key in keys}
    if not flags or not holds(rewards, "", "0", "1", "0.0", "1.0", "true", "false").all():
        return
    advice = (
        f"each arm has a column of its own, pass --arm-columns {quoted(','.join([name, *flags]))} "
        "in place of --rewards; otherwise name the factors with --factors"
    )
    if _ARM_NAMES.issuperset(keys) or (len(stems) == 1 and stems != {""}):
        raise ValueError(
            f"{listed([name, *flags])} look like the rewards of several arms. If {advice}"
        )
    if len(flags) == len(others):
        warnings.warn(f"all factors hold 0 or 1. If {advice}", stacklevel=2)


def measures(
    levels: pd.DataFrame, context: pd.DataFrame, totals: pd.DataFrame, has_trials: bool
) -> list[str]:
    """The columns that record what happened, and can be left out since no arms then merge.

    Other such columns, and IDs, are refused.
    """
    found, rows = list[str](), totals["rows"].sum()
    for name in sorted(levels.columns, key=lambda name: -levels[name].nunique()):
        column, rest = levels[name], levels.drop(columns=[name, *found])
        kinds = column.cat.categories
        is_figure = (
            len(kinds) > 1 and not rest.empty and all(is_numeral(_UNITS.sub("", x)) for x in kinds)
        )
        if not has_trials and len(kinds) >= max(_FEWEST_IDS, rows / 2):
            what = f"has {len(kinds):,} different values in {rows:,.0f} rows, like an ID or a time"
        elif not is_figure:
            continue
        elif _is_result(column, totals):
            what = f"follows from the rewards ({listed(kinds, 2)}), so it is a result"
        else:
            is_named = _MEASURE.search(name_key(name))
            is_spare = has_trials and not pd.concat([rest, context], axis=1).duplicated().any()
            if is_spare and (is_named or _moves_with_the_data(column, rest, totals)):
                found.append(name)
                continue
            if not (
                is_named
                or _needs_a_reward(column, totals)
                or (has_trials and _is_scattered(column, totals))
            ):
                continue
            what = f"looks like a measure ({listed(kinds, 3)}), which would make new arms"
        raise ValueError(f"{quoted(name)} {what}; name the factors with --factors")
    return found


def _is_scattered(column: "pd.Series[str]", totals: pd.DataFrame) -> bool:
    """Whether it has many values, which recur unevenly and rise with the trials."""
    sizes = column.value_counts()
    is_uneven = len(sizes) >= 8 and sizes.min() == 1 < sizes.max()
    return is_uneven and _rank_correlation(column, totals["trials"]) > 0.7


def _rank_correlation(column: "pd.Series[str]", other: "pd.Series[float]") -> float:
    return float(column.cat.codes.rank().corr(other.rank())) if other.nunique() > 1 else 0.0


def _moves_with_the_data(
    column: "pd.Series[str]", rest: pd.DataFrame, totals: pd.DataFrame
) -> bool:
    """Whether it has many values, and changes within arms or rises with their rewards or trials."""
    if column.nunique() < 4:
        return False
    if len(rest.assign(**{" ": column}).drop_duplicates()) >= 2 * len(rest.drop_duplicates()):
        return True
    return (
        len(column) >= 8
        and max(_rank_correlation(column, totals[x]) for x in ("trials", "total")) > 0.6
    )


def _needs_a_reward(column: "pd.Series[str]", totals: pd.DataFrame) -> bool:
    """Whether it is 0 wherever the reward is, as an order's value is, in many rows."""
    is_zero = column.astype(str).str.fullmatch(r"(?i)\D*[0.,]+\D*|no|false").to_numpy()
    zeros, others = totals[is_zero].sum(), totals[~is_zero].sum()
    return bool(
        zeros["rows"] - zeros["buyers"] >= 30 and others["buyers"] == others["trials"] >= 10
    )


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
