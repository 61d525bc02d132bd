"""A file of logged decisions, the policies that a user names, and their estimates."""

import json
import re
import warnings
from collections import defaultdict
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd

import pmbandit as pmb
from pmbandit.cli import options
from pmbandit.cli.cells import MISSING, Numbers, holds, is_numeral, refuse_first
from pmbandit.cli.fitting import find_label
from pmbandit.cli.header import find_header
from pmbandit.cli.levels import Factor
from pmbandit.cli.reading import incomplete
from pmbandit.cli.request import Request
from pmbandit.cli.rewards import Rewards
from pmbandit.cli.rows import pieces
from pmbandit.cli.sources import opened
from pmbandit.cli.text import counted, listed, quoted, tidy

_KEYWORD = re.compile(r"\b(context|slots)=")
_RANGES = 10


class Log(NamedTuple):
    """The rows of all files, in their order."""

    rows: pd.DataFrame
    """``arm``, ``reward``, ``propensity``, and the contexts under their positions.

    A live experiment's log keeps the columns by which ``pmb.evaluate`` knows it.
    """
    policies: dict[str, tuple["pd.Series[str]", str]]
    """The cells of each column that a policy may name, and the separator of their file."""
    request: Request
    skipped: int
    ranged: list[str]
    """The contexts whose numbers were grouped into ranges."""


def read_log(request: Request, policies: list[str]) -> Log:
    """Read and check all files. An error names the file, the row and the cause."""
    advice = "leave it out of --arm and --context"
    factors = [Factor(name, request.exact_levels, advice) for name in request.factors or ()]
    measures: list[int] | None = None
    rewards, parts, named = Rewards(request), [], defaultdict(list)
    skipped, sep = 0, ","
    for file in request.files or ["-"]:
        with opened(file, request) as text:
            header = find_header(text, request)
            sep, chances = header.sep, Numbers(request, header.sep, whole=False, at_most_one=True)
            reward, chance = map(header.position, request.numbers)
            levels = [header.position(factor.name) for factor in factors]
            columns = {x: header.position(x) for x in policies if not header.lacks([x])}
            # To skip the units that an experiment has no record of would bias the estimates.
            is_live = not header.lacks(["recorded_at"])
            needed = [chance] if is_live else [reward, chance]
            numbers = [Numbers(request, sep, whole=False) for _ in levels]
            rewards.begin(sep)
            for piece in pieces(text, header, [reward, chance], [reward, chance, *levels]):
                if request.skip_missing:
                    gaps = incomplete(piece, needed, [*levels, *columns.values()])
                    piece, skipped = piece[~gaps], skipped + int(gaps.sum())
                cells = [
                    piece[at].rename(name) for at, name in enumerate(header.names[: header.end])
                ]
                found = chances.read(cells[chance])
                why = "but a propensity is above 0 and at most 1"
                refuse_first(cells[chance], (found <= 0) | (found > 1), why)
                if measures is None and len(piece):
                    measures = [k for k, at in enumerate(levels) if k and _is_measure(cells[at])]
                codes = [
                    (numbers[k] if k in (measures or ()) else factors[k]).read(cells[at])
                    for k, at in enumerate(levels)
                ]
                is_known = ~(holds(cells[reward], *MISSING) & is_live)
                part: dict[str, Any] = {"reward": np.full(len(piece), np.nan), "propensity": found}
                if is_known.any():
                    part["reward"][is_known] = rewards.read([cells[reward][is_known]])["total"]
                if is_live:
                    part["recorded_at"] = np.nan
                if is_live and not header.lacks(["unavailable"]):
                    part["unavailable"] = _unavailable(cells[header.position("unavailable")])
                parts.append(pd.DataFrame({**part, **{str(at): x for at, x in enumerate(codes)}}))
                for name, at in columns.items():
                    named[name].append(cells[at])
    if not sum(map(len, parts)):
        raise ValueError("there are no complete rows below the header")
    rows = pd.concat(parts, ignore_index=True)
    rows["arm"] = factors[0].column(rows.pop("0").to_numpy())
    for k in measures or ():
        rows[str(k)] = pd.qcut(rows[str(k)], _RANGES, labels=False, duplicates="drop")
    found_in_all = {
        x: (pd.concat(y), sep) for x, y in named.items() if sum(map(len, y)) == len(rows)
    }
    return Log(rows, found_in_all, request, skipped, [factors[k].name for k in measures or ()])


def _is_measure(column: "pd.Series[str]") -> bool:
    """Whether its numbers are too many to be levels. Whole ones may be codes, so they get more."""
    cells = pd.Index(column.unique())
    is_whole = cells.str.fullmatch(r"\s*[+-]?[0-9]+\s*").all()
    return len(cells) > (1000 if is_whole else 50) and all(map(is_numeral, filter(None, cells)))


def _unavailable(column: "pd.Series[str]") -> "pd.Index[str]":
    """Each row's list of the arms without a share, spelled as the arms' column is read."""
    codes, cells = pd.factorize(column)
    lists = []
    for at, cell in enumerate(cells):
        try:
            labels = json.loads(cell.strip() or "[]")
        except (ValueError, RecursionError):
            labels = None
        if not isinstance(labels, list):
            refuse_first(column, codes == at, 'but a list of arms is needed, such as ["a", "b"]')
        lists.append(json.dumps([tidy(str(label)) for label in labels]))
    return pd.Index(lists, dtype=str)[codes]


def _policy(spec: str, log: Log, option: str) -> Any:
    """What ``pmb.evaluate`` takes for a policy of the command line."""
    arms = log.rows["arm"].cat.categories
    if spec in ("uniform", "logged"):
        return spec
    if tidy(spec) in arms:
        return {tidy(spec): 1.0}
    if spec in log.policies:
        column, sep = log.policies[spec]
        codes, cells = pd.factorize(column)
        labels = pd.Index([tidy(cell) for cell in cells])
        are_numbers = all(map(is_numeral, labels))
        # A policy's chances of 0 and 1 cannot be told from arms of these names, which come first.
        if labels.isin(arms).all() or not are_numbers:
            refuse_first(column, ~labels.isin(arms)[codes], f"but the arms are {listed(arms)}")
            if "unavailable" in log.rows and (log.rows["unavailable"] != "[]").any():
                # Unlike the chances of the arms shown, a table tells which must have been running.
                return pd.get_dummies(pd.Categorical(labels[codes], arms), dtype=np.uint8)
            return (log.rows["arm"].astype(str) == labels[codes]).to_numpy(float)
        chances = Numbers(log.request, sep, whole=False, at_most_one=True).read(column)
        why = "but a policy's column holds the log's arms, or chances from 0 to 1"
        refuse_first(column, (chances < 0) | (chances > 1), why)
        return chances
    if "=" not in spec:
        return {find_label(spec, arms, option): 1.0}
    pairs = [x.rpartition("=") for x in options.names(None, None, spec) or ()]
    shares = {
        find_label(x, arms, option): options.number(None, None, y.strip()) or 0 for x, _, y in pairs
    }
    # Shares that were rounded, as in 33%, 33% and 33%, are meant to add up.
    if min(shares.values()) < 0 or abs((total := sum(shares.values())) - 1) > 0.011:
        raise click.UsageError(f"the shares of {option} must be at least 0, and add up to 1")
    return {label: share / total for label, share in shares.items()}


def estimates(
    log: Log, specs: dict[str, str], slots: int | None, interval: float
) -> tuple[pd.DataFrame, list[str]]:
    """The table for a policy and perhaps a baseline, and remarks on it."""
    given = {name: _policy(spec, log, f"--{name}") for name, spec in specs.items()}
    context = [name for name in log.rows.columns if name.isdigit()]
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table = pmb.evaluate(
                log=log.rows, context=context, slots=slots, interval=interval, **given
            )
    except ValueError as error:
        raise ValueError(_for_the_terminal(error)) from None
    for message in dict.fromkeys(_for_the_terminal(x.message) for x in caught):
        warnings.warn(message, stacklevel=1)

    rows, shown = log.rows, table.attrs["slots"]
    remarks = [
        f"{counted(len(rows), 'row')}, {counted(rows['arm'].nunique(), 'arm')}"
        + f" in slates of {shown}" * (shown > 1)
        + f". The log earned {rows['reward'].mean():.4g} a row. "
        f"lower to upper is a {100 * interval:g}% interval.",
        *[f"Skipped {counted(log.skipped, 'row')} with a missing cell."] * log.request.skip_missing,
    ]
    if log.ranged:
        remarks.append(f"Grouped into up to {_RANGES} ranges of like size: {listed(log.ranged)}.")
    if unrecorded := int(rows["reward"].isna().sum()):
        remarks.append(
            f"Units without a record ({unrecorded:,}) are taken to be like the others of their arm."
        )
    if left_out := len(rows) - table.attrs["rows"]:
        remarks.append(f"Left out {counted(left_out, 'row')} from times when an arm had no share.")
    # Without a context the reward model adds little, and may leave the rewards' range.
    best = "doubly_robust" if context else "self_normalised"
    names = [quoted(spec) for spec in specs.values()]
    row = table.xs("difference") if len(names) > 1 else table
    estimate, lower, upper = row.loc[best, ["estimate", "lower", "upper"]].to_numpy()
    if len(names) == 1:
        what = f"{names[0]} would earn about {estimate:.4g} a row ({lower:.4g} to {upper:.4g})"
        return table, [*remarks, f"By {best}, {what}."]
    way = "more" if lower > 0 else "less" if upper < 0 else None
    what = f"{names[0]} earns {way} than" if way else f"The log cannot tell {names[0]} from"
    figures = f"{estimate:+.3g} a row ({lower:+.3g} to {upper:+.3g}), by {best}"
    return table, [*remarks, f"{what} {names[1]}: {figures}."]


def _for_the_terminal(message: object) -> str:
    return _KEYWORD.sub(r"--\1", str(message).replace(", and arms=table for 'uniform'", ""))
