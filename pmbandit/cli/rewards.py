"""The columns of rewards: their checks, their totals, and the model that suits them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.cells import Numbers, holds, refuse_first
from pmbandit.cli.request import BINARY_MODELS, Request
from pmbandit.cli.text import listed, name_key, quoted

_LARGEST = 2.0**53
_MOST_SCORES = 101
_WHOLE_MODELS = *BINARY_MODELS, "poisson", "counts"
_TRIALS = re.compile(
    r"n|(\w+ )?(trials|visitors|users|impressions|sessions|views|sent|customers|pulls|besucher)"
)
_WORDS = "1, 0, true, false, yes and no are read, and --success WORD names another word for 1"
_TOTALS = (
    "Totals of counts or amounts hide their spread: give one row per visitor, or for revenue "
    "--buyers and --squares. --model poisson and exponential take totals, and assume the spread"
)


def pooled(totals: pd.DataFrame, keys: Sequence[Any]) -> pd.DataFrame:
    """The sums of groups of rows: ``rows``, ``trials``, ``total``, ``buyers`` and ``squares``.

    The last is about the group's own mean, which keeps its digits where rewards are far from 0.
    """
    by = totals.reset_index(drop=True).groupby([np.asarray(key) for key in keys], sort=False)
    sums, group = by.sum(), by.ngroup().to_numpy()
    gaps = np.nan_to_num(_means(totals) - _means(sums)[group])
    sums["squares"] += np.bincount(group, totals["trials"].to_numpy() * gaps**2)
    return sums


def _means(totals: pd.DataFrame) -> NDArray[np.float64]:
    return (totals["total"] / totals["trials"].where(totals["trials"] > 0)).to_numpy()


class Rewards:
    """Reads the columns of ``Request.numbers``, and refuses what the model cannot have paid."""

    def __init__(self, request: Request) -> None:
        self.request, self.outcomes = request, dict[str, None]()
        self.may_be_sums = False
        self.excess: str | None = None
        """The complaint about the first row with more successes than trials."""
        # Totals without their spread are safe only as successes.
        self.model = request.model or (
            "revenue"
            if request.buyers
            else "linear"
            if request.squares
            else "hierarchical"
            if request.trials
            else None
        )

    def begin(self, sep: str) -> None:
        """Start on a file, which has a decimal mark of its own."""
        request, self.may_be_sums = self.request, False
        self.reward = Numbers(
            request, sep, self.model in _WHOLE_MODELS, "" if request.trials else _WORDS
        )
        self.wholes = [Numbers(request, sep, whole=True) for _ in range(2)]
        self.square = Numbers(request, sep, whole=False)

    def read(self, columns: list["pd.Series[str]"]) -> pd.DataFrame:
        """The columns of ``pooled`` for each row."""
        request, (column, *rest) = self.request, columns
        totals = self._successes(column) if request.success else self.reward.read(column)
        pulls, buyers, squares = np.ones(len(totals)), 1.0 * (totals != 0), np.zeros(len(totals))
        if request.trials:
            pulls = self.wholes[0].read(rest[0])
            bad = (pulls < 0) | (pulls % 1 != 0) | (pulls > _LARGEST)
            refuse_first(rest[0], bad, "but trials are whole numbers from 0 to 2^53")
        self._check(column, totals, pulls)
        if request.buyers:
            buyers = self.wholes[1].read(rest[1])
            bad = (
                (buyers < 0) | (buyers % 1 != 0) | (buyers > pulls) | ((buyers > 0) != (totals > 0))
            )
            why = "but buyers are whole, at most the trials, and 0 just where the revenue is"
            refuse_first(rest[1], bad, why)
        if request.squares:
            given = self.square.read(rest[-1])
            least = totals**2 / np.maximum(buyers if request.buyers else pulls, 1)
            why = "which is too little for the sum of the squares of this row's single rewards"
            refuse_first(rest[-1], given < least * (1 - 1e-3), why)
            squares = np.maximum(given, least) - totals**2 / np.maximum(pulls, 1)
        self.may_be_sums |= bool(request.trials or ((totals != 0) & (totals != 1)).any())
        found = {"trials": pulls, "total": totals, "buyers": buyers, "squares": squares}
        return pd.DataFrame({"rows": 1.0 * (pulls > 0), **found}, copy=False)

    def values(self, totals: pd.DataFrame) -> NDArray[np.float64]:
        """What the model must know of each reward beyond totals. Amounts keep only their sign."""
        rewards = totals["total"].to_numpy()
        if self.request.trials or self.model not in (None, "counts", "ratings"):
            return np.zeros(len(rewards))
        if self.model:
            return rewards
        return np.where((rewards % 1 == 0) & (rewards >= 0), rewards, np.copysign(0.5, rewards))

    def _successes(self, column: "pd.Series[str]") -> NDArray[np.float64]:
        refuse_first(
            column, holds(column, ""), "but needs an outcome; fill it in, or pass --skip-missing"
        )
        self.outcomes |= dict.fromkeys(column.unique()[:_MOST_SCORES])
        return holds(column, *self.request.success).astype(float)

    def _check(
        self, column: "pd.Series[str]", totals: NDArray[np.float64], pulls: NDArray[np.float64]
    ) -> None:
        model, has_trials = self.model, self.request.trials
        takes = f"but the {model} model takes"
        refuse_first(column, np.abs(totals) > 1e100, "which is too large; use another unit")
        is_count = (totals >= 0) & (totals % 1 == 0)
        if model in BINARY_MODELS and has_trials:
            refuse_first(column, ~is_count, f"{takes} whole counts of successes. {_TOTALS}")
            try:
                refuse_first(column, totals > pulls, "more than the row's trials")
            except ValueError as error:
                self.excess = self.excess or str(error)
            return
        refuse_first(column, (pulls == 0) & (totals != 0), "but the row has no trials")
        if model in BINARY_MODELS:
            why = (
                "0 or 1; for counts of successes add --trials COL, and for other rewards use "
                "--model counts, revenue, ratings or normal"
            )
            refuse_first(column, ~is_count | (totals > 1), f"{takes} {why}")
        elif model in ("poisson", "counts", "revenue", "exponential"):
            refuse_first(
                column, totals < 0, f"{takes} nothing below 0; --model normal takes any number"
            )
        if model in ("poisson", "counts"):
            refuse_first(
                column, ~is_count, f"{takes} whole numbers; for amounts use --model revenue"
            )
        elif model == "exponential":
            why = (
                "only amounts above 0; for amounts that are often 0, such as revenue per visitor, "
                "use --model revenue"
            )
            refuse_first(column, (totals == 0) & (pulls > 0), f"{takes} {why}")

    def check_whole(
        self, levels: pd.DataFrame, segments: pd.DataFrame, totals: pd.DataFrame
    ) -> None:
        """The checks that need all rows. Only pooled rows may have more successes than trials."""
        if self.request.success and not totals["total"].any():
            words = listed(self.request.success)
            raise ValueError(f"no row holds {words}; the outcomes are {listed(self.outcomes)}")
        if self.excess is None:
            return
        arms = pooled(totals, _codes(levels, segments))
        if (arms["total"] > arms["trials"]).any():
            raise ValueError(
                f"{self.excess}; are --rewards and --trials the right way round? {_TOTALS}"
            )
        if not self.request.pools:
            raise ValueError(
                f"{self.excess}, though each arm's totals are possible, as when successes are "
                "booked late. Book each on the day of its visit, or add up each arm's rows with "
                "--period none"
            )


def _codes(*tables: pd.DataFrame) -> list[Any]:
    return [column.cat.codes for table in tables for _, column in table.items()]


def refuse_totals(
    request: Request, keys: pd.DataFrame, totals: pd.DataFrame, others: list[str]
) -> None:
    """Totals and stray codes must not pass for counts. No option names the columns ``others``."""
    if request.model or request.trials or totals["value"].isin([0, 1]).all():
        return
    odd, ones = totals[~totals["value"].isin([0, 1])], totals["rows"][totals["value"] == 1].sum()
    if ones >= 10 * odd["rows"].sum() and not (odd["value"] == 2).any():
        raise ValueError(
            f"{quoted(request.numbers[0])} holds 0 or 1, but {_means(odd)[0]:g} in a few rows; "
            "--model hierarchical names the first of them, and --model counts or normal takes them"
        )
    trials = [quoted(name) for name in others if _TRIALS.fullmatch(name_key(name))]
    if trials or pooled(totals, _codes(keys))["rows"].max() == 1:
        raise ValueError(
            f"{quoted(request.numbers[0])} holds other rewards than 0 and 1, and the rows look "
            f"like totals; add --trials {(trials or ['COL'])[0]}, or name a --model if each row "
            "is one visitor"
        )


def settle_model(
    request: Request, levels: pd.DataFrame, context: pd.DataFrame, totals: pd.DataFrame
) -> tuple[str, list[str]]:
    """The model's name, and remarks on it."""
    if request.model:
        if request.model == "ratings" and (count := totals["value"].nunique()) > _MOST_SCORES:
            raise ValueError(
                f"the ratings model takes a few scores, but there are {count:,} different rewards; "
                "--model counts, revenue or normal fits them"
            )
        doubt = _contradiction(request, pooled(totals, _codes(levels, context)))
        return request.model, [f"The {request.model} model does not fit: {doubt}."] * bool(doubt)
    if request.trials:
        model = Rewards(request).model or ""
        return "normal" if model == "linear" and context.empty else model, []
    values = set(totals["value"])
    if values <= {0, 1}:
        return "hierarchical", []
    if min(values) < 0:
        model, what = "normal" if context.empty else "linear", "numbers of either sign"
    elif values <= set(range(1, 11)):
        # Periods and segments matter more than the shape of a bounded reward.
        model, what = "ratings" if context.empty else "linear", "scores"
    elif 0.5 not in values and values & {1, 2}:
        model, what = "counts", "counts"
    else:
        model, what = "revenue", "amounts"
    return model, [f"The rewards are {what}, which chose the model. --model chooses another."]


def _contradiction(request: Request, cells: pd.DataFrame) -> str | None:
    """What in the data speaks plainly against a named model, and the model that fits."""
    cells = cells[cells["total"] != 0]
    sums, free, means = cells.sum(), (cells["rows"] - 1).sum(), _means(cells)
    rows = "with one row per visitor " * bool(request.trials)
    if request.model in ("poisson", "exponential") and free > 0:
        is_count = request.model == "poisson"
        ratio = (cells["squares"] / (means if is_count else means**2)).sum() / free
        # Twice the variance, and five standard errors of that ratio under the model.
        if ratio > max(2, 1 + 5 * np.sqrt((3 if is_count else 8) / free)):
            return (
                f"the rewards' variance is {ratio:,.1f} times what it allows, so it is far too "
                f"sure. {rows.capitalize()}--model {'counts' if is_count else 'revenue'} fits"
            )
    if request.model in ("normal", "linear") and not request.trials and sums["trials"] >= 30:
        if (
            np.allclose(cells["squares"], cells["total"] * (1 - means))
            and sums["total"] == sums["buyers"]
        ):
            return "all rewards are 0 or 1, which --model hierarchical fits"
        if sums["buyers"] < sums["trials"] / 2 and means.min() > 0:
            return "most rewards are 0, which --model revenue or counts fits"
    return None
