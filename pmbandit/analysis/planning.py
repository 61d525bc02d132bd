"""What a design will do before it runs: its error rates, power and length, and its threshold."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.simulation.choices import by_policy, chosen_positions, is_correct, right_choices
from pmbandit.simulation.endings import Recorded, to_beat
from pmbandit.simulation.environment import Environment
from pmbandit.simulation.runner import simulate
from pmbandit.stopping import AnyOf, Futility, StopLike, StoppingRule, Threshold, as_rule

_QUANTILES = {"pulls_10": 0.1, "median_pulls": 0.5, "pulls_90": 0.9}
_NOISE = 2e-6  # Figures this close, relative to their size, may be one number in exact arithmetic.


def _mean(values: Any) -> tuple[float, float]:
    values = np.asarray(values, float)
    values = values[~np.isnan(values)]
    if len(values) < 2:
        return (float(values[0]) if len(values) else math.nan), math.nan
    return float(values.mean()), float(values.std(ddof=1) / math.sqrt(len(values)))


def _quantile(values: Ints, level: float) -> tuple[float, float]:
    """Its standard error is a quarter of the span of two binomial sds of rank to either side."""
    reach = 2 * math.sqrt(level * (1 - level) / len(values))
    levels = np.clip([level - reach, level, level + reach], 0, 1)
    low, middle, high = np.quantile(values, levels, method="inverted_cdf")
    return float(middle), float(high - low) / 4 if len(values) > 1 else math.nan


def _figures(one: xr.Dataset, tolerance: float) -> dict[str, tuple[float, float]]:
    chosen, length, truth = (
        chosen_positions(one),
        one["stopped_at"].to_numpy(),
        one["means"].to_numpy(),
    )
    concluded, winners = chosen >= 0, (np.arange(len(chosen)), chosen)
    correct = is_correct(one, tolerance)
    estimate, lower, upper = (one[name].to_numpy() for name in ("estimate", "lower", "upper"))
    covered = np.where(np.isnan(lower), np.nan, (lower <= truth) & (truth <= upper))
    shares = one["pulls"].to_numpy() / np.where(length > 0, length, np.nan)[:, None]
    return {
        "concluded": _mean(concluded),
        "correct": _mean(correct),
        "wrong": _mean(concluded & ~correct),
        "futile": _mean(one["stopped"].to_numpy() & ~concluded),
        "mean_pulls": _mean(length),
        **{name: _quantile(length, level) for name, level in _QUANTILES.items()},
        "regret": _mean(one["regret"].isel(round=-1)),
        "bias": _mean((estimate - truth)[winners][concluded]),
        "winner_coverage": _mean(covered[winners][concluded]),
        "coverage": _mean(covered.mean(axis=1)),
        **{f"share_{arm}": _mean(x) for arm, x in zip(one.indexes["arm"], shares.T, strict=True)},
    }


def operating_characteristics(result: xr.Dataset, tolerance: float = 0.0) -> pd.DataFrame:
    """How often each policy names a winner, rightly and wrongly, how long it takes, and the cost.

    A choice is correct if the arm is truly the best, or tied with it, and some arm is worse. So
    among equal arms every winner is a false one. A choice of ``BeatsControl`` is correct if the
    arm does beat the control, by the rule's ``lift``.

    Parameters
    ----------
    result
        What ``simulate(..., stop=rule)`` returned.
    tolerance
        True means that differ by at most this much count as equal.

    Returns
    -------
    pandas.DataFrame
        A row per policy. Beside each figure stands its standard error, as ``wrong_se``.

        - ``concluded``: the share of runs that chose an arm. It is ``correct`` plus ``wrong``.
        - ``futile``: the share that stopped without a choice. The rest reached the horizon.
        - ``mean_pulls``, ``pulls_10``, ``median_pulls``, ``pulls_90``: the length of all runs.
        - ``regret``: up to the stop.
        - ``bias``: the winner's estimate minus its true mean.
        - ``winner_coverage``, ``coverage``: how often the last 95% interval holds the truth, for
          the winner and for any arm.
        - ``share_<label>``: each arm's share of a run's pulls.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agents = {"even": pmb.EvenSplit(pmb.models.bernoulli(2))}
    >>> bed, rule = pmb.Environment([0.3, 0.5]), pmb.stopping.ProbBest(0.975)
    >>> result = pmb.simulate(agents, bed, 1, runs=4000, batch=200, stop=rule, seed=1)
    >>> operating_characteristics(result).loc["even", ["correct", "wrong"]].round(1).tolist()
    [0.8, 0.0]
    """
    tolerance, rows = checks.number("tolerance", tolerance, least=0), {}
    for policy, one in by_policy(result).items():
        figures = _figures(one, tolerance).items()
        rows[policy] = {
            k: v for name, (x, se) in figures for k, v in [(name, x), (f"{name}_se", se)]
        }
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="policy"))


@dataclass(frozen=True)
class CalibratedStop:
    """What ``calibrate_stop`` found.

    Parameters
    ----------
    rule
        The given rule with the new threshold, ready for ``stop=``.
    threshold, threshold_se
        That threshold, and by how much it varies from seed to seed.
    wrong, wrong_se
        The share of the simulated runs in which the rule chose wrongly, and its standard error.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent, equal = pmb.EvenSplit(pmb.models.bernoulli(2)), pmb.Environment([0.3, 0.3])
    >>> rule = pmb.stopping.ProbBest(0.95)
    >>> found = pmb.calibrate_stop(agent, equal, 5, rule, runs=1000, batch=100, seed=1)
    >>> found.rule.threshold == found.threshold
    True
    """

    rule: StoppingRule
    threshold: float
    threshold_se: float
    wrong: float
    wrong_se: float


def _steps(one: xr.Dataset, rule: Threshold, tolerance: float) -> tuple[int, Floats, Ints]:
    """The wrong runs if the rule never fires, the falling records, and the count past each one.

    A threshold stops a run at its first record above it. So when the threshold falls below a
    record, that record's choice takes the place of the next one's, or of the run's own ending.
    """
    sign, means = 1.0 if one.attrs["goal"] == "max" else -1.0, one["means"].to_numpy()
    right = right_choices(one, to_beat(rule, one.indexes["arm"], means, sign), tolerance)
    chosen, runs = chosen_positions(one), np.arange(len(means))
    at_end, records = (chosen >= 0) & ~is_correct(one, tolerance), one["records"].to_numpy()
    strengths, arms = (np.concatenate([pair[i] for pair in records]) for i in (0, 1))
    run = runs.repeat([len(pair[0]) for pair in records])
    is_wrong, is_last = (~right[run, arms]).astype(int), np.diff(run, append=-1) != 0
    changes = is_wrong - np.where(is_last, at_end[run], np.roll(is_wrong, -1))
    order = np.argsort(-strengths, kind="stable")
    return int(at_end.sum()), strengths[order], at_end.sum() + changes[order].cumsum()


def _round_above(low: float, high: float) -> float:
    """A number of few digits, above ``low`` and below ``high``."""
    first = -math.floor(math.log10(max(abs(low), 1e-300)))
    candidates = (math.ceil(low * 10.0**n) / 10.0**n for n in range(first + 2, first + 12))
    return float(f"{next((x for x in candidates if low < x < high), (low + high) / 2):.15g}")


def calibrate_stop(
    agent: Agent,
    environment: Environment,
    horizon: int,
    stop: StopLike,
    wrong: float = 0.05,
    *,
    runs: int = 4000,
    batch: int = 1,
    tolerance: float = 0.0,
    seed: checks.Seed = None,
    executor: Any = None,
    progress: bool = True,
) -> CalibratedStop:
    """Find the loosest threshold that holds false conclusions at a wanted rate.

    The runs are played once, without the rule, and each notes the figures that the rule would
    have read. That tells what every threshold would have done.

    Parameters
    ----------
    agent, environment, horizon
        The design, as in ``simulate``. The environment is usually one of equal arms.
    stop
        A rule of ``pmb.stopping``, whose own threshold is ignored. Of rules joined by ``|``, the
        first that chooses by a threshold is calibrated, and the others hold as they are.
    wrong
        The wanted share of runs that choose wrongly, as ``operating_characteristics`` counts them.
    runs
        The true rate is ``wrong`` to within about √(wrong / runs).
    batch
        See ``simulate``.
    tolerance
        See ``operating_characteristics``.
    seed, executor, progress
        See ``simulate``.

    Returns
    -------
    CalibratedStop
        With ``rule``, ``threshold`` and ``wrong``, and the standard errors of those two.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent, equal = pmb.EvenSplit(pmb.models.bernoulli(2)), pmb.Environment([0.3, 0.3])
    >>> found = calibrate_stop(agent, equal, 10, pmb.stopping.ProbBest(0.95), batch=100, seed=1)
    >>> 0.99 < found.threshold < 0.997
    True
    """
    wrong, runs = checks.number("wrong", wrong, above=0, below=1), checks.whole("runs", runs)
    tolerance, parts = checks.number("tolerance", tolerance, least=0), list(as_rule(stop).parts)
    rule = next(
        (x for x in parts if isinstance(x, Threshold) and not isinstance(x, Futility)), None
    )
    if rule is None:
        raise TypeError(
            f"stop must hold a rule that chooses by a threshold, such as ProbBest, not {stop!r}"
        )
    # A new run passes the k-th strongest of n with chance k/(n + 1), and k − 1 of the n do.
    if (allowed := math.floor(wrong * (runs + 1) + 1e-9) - 1) < 0:
        raise ValueError(f"wrong={wrong:g} needs many more runs: about {math.ceil(100 / wrong):,}")
    at = parts.index(rule)
    parts[at] = Recorded(rule, rule.after, rule.every)
    settings = horizon, runs, batch, horizon, seed, executor, progress
    result = simulate({"agent": agent}, environment, *settings, stop=AnyOf(tuple(parts)))
    without, strengths, counts = _steps(result.isel(policy=0), rule, tolerance)
    if without > allowed:
        raise ValueError(
            f"the other rules alone choose wrongly in {without / runs:.1%} of the runs: tighten "
            f"them to reach {wrong:.1%}"
        )
    if not len(strengths):
        raise ValueError("the rule never got to look: lower its after or every, or raise horizon")
    if counts.max() <= allowed:
        raise ValueError(
            f"no threshold chooses wrongly in more than {counts.max() / runs:.1%} of the runs, so "
            f"there is none to find for {wrong:.1%}: calibrate on equal arms"
        )
    edges = np.append(1.0 if rule.direction > 0 else 0.0, strengths)
    is_gap = -np.diff(edges) > 2 * _NOISE * np.abs(strengths)
    gaps = np.flatnonzero(is_gap[: np.argmax(counts > allowed) + 1])
    if not len(gaps):
        raise ValueError(
            f"even the strictest threshold chooses wrongly in more than {wrong:.1%} of the runs: "
            "look later or less often, or check that the model fits the environment"
        )
    passed = int(gaps[-1])
    margin = _NOISE * abs(strengths[passed])
    threshold = rule.direction * _round_above(strengths[passed] + margin, edges[passed] - margin)
    parts[at] = replace(rule, threshold=threshold)  # type: ignore[type-var]
    rate = float(np.append(without, counts)[passed] / runs)
    calibrated = parts[0] if len(parts) == 1 else AnyOf(tuple(parts))
    rate_se, most = math.sqrt(rate * (1 - rate) / runs), np.maximum.accumulate(counts)
    around = np.searchsorted(most, allowed + np.array([-2, 2]) * rate_se * runs, side="right")
    strict, loose = strengths.take(around, mode="clip")
    return CalibratedStop(calibrated, threshold, float(strict - loose) / 4, rate, rate_se)
