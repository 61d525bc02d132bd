"""What ``periods=`` adds to a ready-made model: a random walk, and a noise by arm and period."""

import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from pmbandit.arms import distinct_labels
from pmbandit.models.distributions import CappedLogNormal
from pmbandit.models.graphs import Graph

type Periods = int | Iterable[Any] | None

STEP_SD, CELL_SD = (0.02, 1.25), (0.015, 1.0)
"""The median of each scale's log-normal prior in probits, and the sd of its logarithm."""

AMOUNT_LIMITS = 0.1, 0.05
"""The most that the two may be for a log amount. Without limits, one large sale could be put down
to its period as well as to its arm's sd, and the posterior would have a mode for each. With them,
that takes hundreds of sales in the arm, and a period that has hardly any other."""

_ORDERED = (
    "integer",
    "floating",
    "mixed-integer-float",
    "date",
    "datetime",
    "datetime64",
    "period",
)


class PeriodTerms(NamedTuple):
    """What to add to each row's predictor. Only ``common`` belongs in the mean reward."""

    common: Graph
    noise: Graph


def period_labels(periods: Periods) -> "pd.Index[Any] | None":
    """The argument ``periods``, checked."""
    if periods is None:
        return None
    if isinstance(periods, bool):
        raise TypeError(f"periods must be a number or a list, such as range(42), not {periods}")
    labels = distinct_labels("periods", periods)
    if labels.inferred_type in _ORDERED and (early := np.asarray(labels[1:] < labels[:-1])).any():
        before, after = labels[int(early.argmax()) :][:2].tolist()
        raise ValueError(
            f"periods must be in order, but {after!r} follows {before!r}: pass sorted(periods)"
        )
    return labels


def without_period(arms: pd.DataFrame, formula: str | None, context: Any) -> Any:
    """A sample of visitors without the period, which a log has but no term may use."""
    if "period" in arms.columns:
        raise ValueError("periods= adds the input 'period': rename the arms' column of that name")
    if isinstance(formula, str) and re.search(r"(?<![\w'\"])period(?![\w'\"])", formula):
        raise ValueError("periods= adds the terms of 'period' itself: leave it out of the formula")
    if not isinstance(context, pd.DataFrame) or not {"period", "period_idx"} & set(context):
        return context
    rest = context.drop(columns=["period", "period_idx"], errors="ignore")
    return None if rest.columns.empty else rest


def _scale(name: str, median: float, spread: float, limit: float | None) -> Graph:
    given = np.log(median), np.float64(spread)
    if limit is None:
        return pm.LogNormal(name, *given)
    inside = pm.distributions.transforms.Interval(0.0, limit)
    return CappedLogNormal(name, *given, limit, default_transform=inside)


def period_terms(
    model: pm.Model,
    labels: "pd.Index[Any]",
    name: Callable[[str], str],
    probit: float = 1.0,
    sigma: Any = 1.0,
    limits: tuple[float | None, float | None] = (None, None),
) -> PeriodTerms:
    """Adds the input ``period`` and the variables to the current model, which has ``arm_idx``.

    ``name`` renames the variables. One probit counts as ``probit`` on the predictor's scale, times
    the ``sigma`` of Normal rewards. The two scales' priors are cut off at their ``limits``. The
    walk starts before the first period, so later periods change nothing of the earlier ones' prior.
    """
    arm_idx = model["arm_idx"]
    if "period_idx" not in model.named_vars:
        model.add_coord("period", labels.tolist())
        first = np.zeros(len(arm_idx.get_value()), np.int64)
        pm.Data("period_idx", first, dims=model.named_vars_to_dims["arm_idx"])
    step_sd, cell_sd = (
        sigma * _scale(name(key), probit * median, spread, limit)
        for key, (median, spread), limit in zip(
            ("drift_scale", "cell_scale"), (STEP_SD, CELL_SD), limits, strict=True
        )
    )
    steps = pm.Normal(name("drift_z"), dims="period")
    drift = pm.Deterministic(name("drift"), step_sd * pt.cumsum(steps), dims="period")
    cells, period_idx = pm.Normal(name("cell_z"), dims=("period", "arm")), model["period_idx"]
    return PeriodTerms(drift[period_idx], cell_sd * cells[period_idx, arm_idx])
