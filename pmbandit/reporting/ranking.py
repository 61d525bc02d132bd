"""The options side by side, for everybody or for one segment."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pmbandit.numerics import samples
from pmbandit.numerics.jit import Floats, Mask

MARGIN = 0.02
"""The relative difference below which two options are practically equal."""
CERTAINTY = 0.99
"""The least that a claim needs. ``sequential`` asks for more, to allow for repeated looks."""

FIGURES = ["mean", "lower", "upper", "prob_best"]
_LIFTS = ["lift", "lift_lower", "lift_upper", "prob_beats_control"]
_LEADS = ["lead", "lead_sd"]


class Draws(NamedTuple):
    """Joint draws of mean rewards, of shape (options, draws). An improper option has NaN."""

    means: Floats
    weights: Floats


class Reading(NamedTuple):
    """How an agent's mean rewards are to be read."""

    sign: float
    is_rate: bool
    is_binary: bool
    """Whether rewards are 0 or 1. A model's own mean reward need not be a rate for that."""
    interval: float
    control: int | None
    """The number of the option that the others are compared with."""

    @property
    def what(self) -> str:
        """A reader's word for a mean reward."""
        return "rate" if self.is_rate else "average"


class Ranking(NamedTuple):
    """The figures of some options, the best first."""

    table: pd.DataFrame
    """By the option's number: the columns of ``summary``, and those that ``ranked`` adds."""
    is_relative: bool = True
    """Whether lifts are ratios less 1. They are differences where the control may not exceed 0."""
    shortfall: float = math.nan
    """How much better than the leader, in proportion, another option could plausibly be."""

    @property
    def contenders(self) -> pd.DataFrame:
        """The options that are available, and that no constraint rules out."""
        return self.table[self.table["allowed"]]


def ranked(data: pd.DataFrame, draws: Draws | None, reading: Reading) -> Ranking:
    """Complete a table of options from draws, and sort it.

    ``data`` has ``pulls``, ``total``, ``spread`` (the rewards' standard deviation) and ``allowed``.
    If it has ``FIGURES`` already, they stay. ``prob_near_best`` is the chance of being within
    the ``margin`` of the best. Where that is likely, ``lead`` and ``lead_sd`` describe by how much
    an option beats the best of the others.
    """
    added = [*FIGURES, *_LIFTS, *_LEADS, "margin", "prob_near_best"]
    table = data.reindex(columns=data.columns.union(added, False))
    table["observed"] = table["total"] / table["pulls"].where(table["pulls"] > 0)
    is_relative, shortfall = True, math.nan
    if draws is not None:
        outside, allowed = (1 - reading.interval) / 2, table["allowed"].to_numpy(bool, copy=True)
        is_proper, scores = ~np.isnan(draws.means).any(axis=1), reading.sign * draws.means
        can_rank = allowed.any() and is_proper[allowed].all()
        if "mean" not in data:
            table[FIGURES[:3]] = samples.describe(*draws, outside)[[0, 2, 3]].T
            table.loc[~is_proper, FIGURES[:3]] = np.nan
            if can_rank:
                table["prob_best"] = samples.win_shares(scores, draws.weights, allowed)
        if can_rank:
            gaps = scores[allowed].max(axis=0) - scores
            table["margin"] = margins = _margins(table, reading)
            table["prob_near_best"] = near = (gaps <= margins[:, None]) @ draws.weights
            if (is_near := allowed & (near >= CERTAINTY)).any():
                table.loc[is_near, _LEADS] = _leads(gaps, allowed, is_near, draws.weights).T
            leader = int(table["prob_best"].argmax())
            with np.errstate(all="ignore"):
                behind = np.where(gaps[leader] > 0, gaps[leader] / np.abs(scores[leader]), 0.0)
            shortfall = samples.quantiles(behind[None], draws.weights, [reading.interval]).item()
        if reading.control in table.index[is_proper]:
            base = table.index.tolist().index(reading.control)
            is_relative = bool(table["lower"].iloc[base] > 0)
            table[_LIFTS] = _lifts(draws, base, is_relative, reading.sign, outside).T
            table.loc[~is_proper | (table.index == reading.control), _LIFTS] = np.nan
    # Chances below 1% are noise from the draws, so the estimates order those options.
    keys = [
        -reading.sign * table["mean"].fillna(table["observed"]),
        -table["prob_best"].where(table["prob_best"] >= min(0.01, table["prob_best"].max()), 0.0),
        ~table["allowed"],
    ]
    return Ranking(table.iloc[np.lexsort(keys)], is_relative, shortfall)


def _margins(table: pd.DataFrame, reading: Reading) -> Floats:
    """The differences that do not matter.

    A rate of 99% fails twice as often as one of 99.5%, and rewards may lie far from 0, so the
    margin is also a small part of the failures and of the rewards' own spread.
    """
    mean = table["mean"].to_numpy()
    other = 1 - mean if reading.is_rate else table["spread"].to_numpy()
    margins: Floats = MARGIN * np.fmin(np.abs(mean), np.where(other > 0, other, np.nan))
    return margins


def _leads(gaps: Floats, allowed: Mask, wanted: Mask, weights: Floats) -> Floats:
    """The medians, and the sds of the normal distributions that have the same lower tails.

    Too few draws lie far enough out to be counted, and a mean reward may have no variance.
    """
    if allowed.sum() == 1:
        return np.array([[np.inf], [0.0]])
    runner_up = np.partition(gaps[allowed], 1, axis=0)[1]
    leads = np.where(gaps[wanted] > 0, -gaps[wanted], runner_up)
    middle, low = samples.quantiles(leads, weights, [0.5, 1 - CERTAINTY])
    return np.array([middle, (middle - low) / ndtri(CERTAINTY)])


def _lifts(draws: Draws, base: int, is_relative: bool, sign: float, outside: float) -> Floats:
    means, weights = draws
    gains = means - means[base]
    beats = np.minimum(((sign * gains > 0) + 0.5 * (gains == 0)) @ weights, 1.0)
    with np.errstate(all="ignore"):
        lifts = gains / means[base] if is_relative else gains
    return np.vstack([samples.quantiles(lifts, weights, [0.5, outside, 1 - outside]), beats])
