"""What another policy would have earned, estimated from a log."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.analysis.logs import Log
from pmbandit.analysis.replay import replayed_rewards
from pmbandit.arms import Arms, ArmsLike
from pmbandit.numerics.jit import Floats, Ints

_FOLDS = 5
_MOST_CELLS = 4_000_000  # contexts times arms
_SLACK = 1e-4  # on a sum of probabilities, which may have been rounded


class _ByRow(NamedTuple):
    """A number per row of the log and arm: ``values[which]``, which is never built."""

    values: Floats
    which: Ints

    def at(self, arms: Ints) -> Floats:
        return self.values[self.which, arms]

    def dot(self, other: "_ByRow") -> Floats:
        """Each row's sum of products over the arms."""
        if len(self.values) * len(other.values) <= max(len(self.which), _MOST_CELLS):
            return (self.values @ other.values.T)[self.which, other.which]
        step = max(1, _MOST_CELLS // self.values.shape[1])
        parts = (slice(start, start + step) for start in range(0, len(self.which), step))
        return np.concatenate(
            [np.vecdot(self.values[self.which[p]], other.values[other.which[p]]) for p in parts]
        )


def _given(name: str, given: Any, log: Log) -> tuple[list[Any], _ByRow]:
    """The labels and numbers of a mapping by arm, or of a table of rows by arms."""
    if isinstance(given, pd.DataFrame):
        if len(given) != len(log) or not given.index.equals(log.frame.index):
            raise ValueError(f"a table as {name} must have the same index as the log")
        labels, values, which = given.columns.tolist(), given.to_numpy(), np.arange(len(log))
    elif isinstance(given, Mapping | pd.Series):
        labels, which = list(given.keys()), np.zeros(len(log), np.int64)
        values = np.array([[value for _, value in given.items()]])
    else:
        raise TypeError(
            f"{name} must be a mapping by arm or a DataFrame, not {type(given).__name__}"
        )
    if len(set(labels)) < len(labels):
        raise ValueError(f"{name} names an arm twice")
    return labels, _ByRow(checks.finite(name, values), which)


def _check_cells(log: Log, arms: int) -> None:
    if log.context_columns and len(log.contexts) * arms > _MOST_CELLS:
        raise ValueError(
            f"{len(log.contexts):,} contexts of {arms:,} arms are past the limit of "
            f"{_MOST_CELLS:,} pairs: context= takes columns with few levels"
        )


def _target(policy: Any, log: Log, arms: ArmsLike | None) -> tuple[list[Any], _ByRow]:
    """The policy's arms, and its probabilities of them in each row."""
    if isinstance(policy, Profitable):
        raise TypeError("evaluate is for policies that play one arm a row, unlike Profitable")
    if isinstance(policy, Agent):
        _check_cells(log, len(policy.arms))
        chances = [policy.probabilities(context=context).to_numpy() for context in log.contexts]
        return policy.arms.tolist(), _ByRow(np.array(chances), log.groups)
    if isinstance(policy, str):
        known = Arms(log.labels if arms is None else arms)
        _check_cells(log, len(known))
        shared = [name for name in log.context_columns if name in known.table]
        masks = np.array([known.mask(None, {k: c[k] for k in shared}) for c in log.contexts])
        return known.labels, _ByRow(masks / masks.sum(axis=1, keepdims=True), log.groups)
    labels, target = _given("policy", policy, log)
    sums = target.values.sum(axis=1)
    if (bad := (np.abs(sums - 1) > _SLACK) | (target.values < 0).any(axis=1)).any():
        at = int(bad.argmax())
        raise ValueError(
            f"the policy's probabilities{f' in {log.row(at)}' * (len(sums) > 1)} must be at least "
            f"0 and sum to 1, but the least is {target.values[at].min():g} and the sum "
            f"{sums[at]:g}. A Series is read by arm; pass one probability per row as an array"
        )
    if isinstance(policy, pd.DataFrame):
        return labels, target
    named = set(labels)
    others = [label for label in log.labels if label not in named]
    return labels + others, _ByRow(np.pad(target.values, ((0, 0), (0, len(others)))), target.which)


def _logged_chances(policy: Any, log: Log) -> Floats:
    """One probability per row, of the arm that the row played."""
    is_column = isinstance(policy, str)
    chances = log.numbers("policy", policy) if is_column else checks.finite("policy", policy)
    if chances.shape != (len(log),):
        raise ValueError(
            f"an array as policy holds one probability for each of the {len(log):,} rows, not the "
            f"shape {chances.shape}; pass probabilities by arm as a mapping or a DataFrame"
        )
    if (bad := (chances < 0) | (chances > 1)).any():
        at = int(bad.argmax())
        raise ValueError(
            f"the policy's probability {chances[at]:g} in {log.row(at)} is not in [0, 1]"
        )
    return chances


def _cross_fitted(log: Log, arms: Ints, count: int) -> _ByRow:
    """Mean rewards by context and arm, from the folds that a row is not in.

    Each mean is pulled by one reward's weight toward the arm's, and that toward the overall mean.
    """
    _check_cells(log, count)
    shape = _FOLDS, len(log.contexts), count
    which = np.random.default_rng(0).integers(_FOLDS, size=len(log)) * shape[1] + log.groups
    cells = which * count + arms
    own = (np.bincount(cells, w, math.prod(shape)).reshape(shape) for w in (None, log.rewards))
    pulls, totals = (part.sum(axis=0) - part for part in own)
    overall = totals.sum((1, 2), keepdims=True) / np.maximum(pulls.sum((1, 2), keepdims=True), 1)
    by_arm = (totals.sum(1, keepdims=True) + overall) / (pulls.sum(1, keepdims=True) + 1)
    means = (totals + by_arm) / (pulls + 1) if log.context_columns else by_arm
    return _ByRow(means.reshape(-1, count), which)


def _users_model(reward_model: Any, log: Log, labels: list[Any]) -> _ByRow:
    given = reward_model(log.frame) if callable(reward_model) else reward_model
    named, model = _given("reward_model", given, log)
    position = {label: at for at, label in enumerate(named)}
    if missing := [label for label in labels if label not in position]:
        raise ValueError(f"reward_model has no value for the arm {missing[0]!r}")
    return _ByRow(model.values[:, [position[label] for label in labels]], model.which)


def _mean(terms: Floats) -> tuple[float, float]:
    return float(terms.mean()), float(terms.std(ddof=1)) / math.sqrt(len(terms))


def evaluate(
    policy: Any,
    log: pd.DataFrame,
    *,
    arm: Hashable = "arm",
    reward: Hashable = "reward",
    propensity: Hashable = "propensity",
    context: str | Sequence[str] | None = None,
    arms: ArmsLike | None = None,
    reward_model: Any = None,
    interval: float = 0.95,
    replay: bool = False,
    batch: int = 1,
    seed: checks.Seed = None,
) -> pd.DataFrame:
    """Estimate a policy's mean reward per decision from the log of another.

    Parameters
    ----------
    policy
        An agent, as it is now; ``"uniform"``; a mapping or Series of probabilities by arm; a
        DataFrame of them, with the log's rows and a column per arm; or each row's probability of
        the arm that it played, as an array or the name of a column.
    log
        One row per decision.
    arm, reward, propensity
        The columns with the arm's label, its reward, and the chance with which it was chosen.
    context
        Columns that an agent gets as each row's ``context``, and that the reward model uses.
    arms
        The arms of ``"uniform"``, by default those in the log. A table's columns are matched with
        the context.
    reward_model
        Expected rewards for the doubly robust estimate, not fitted on this log: a mapping by arm,
        a DataFrame of rows by arms, or a function of the log that returns either. By default,
        cross-fitted means by context and arm.
    interval
        The level of the intervals, which rest on the normal approximation.
    replay, batch, seed
        Also let a copy of the agent learn along the log, from ``batch`` rewards at a time.

    Returns
    -------
    pandas.DataFrame
        The rows ``ips``, ``self_normalised``, ``doubly_robust`` and perhaps ``replay``, with the
        ``estimate``, its ``se``, ``lower``, ``upper``, the ``effective_size``, and ``unlogged``:
        the policy's probability of arms that the log never plays.

    Examples
    --------
    >>> log = pd.DataFrame({"arm": list("abbb"), "reward": [1, 0, 1, 0]})
    >>> log["propensity"] = [0.25, 0.75, 0.75, 0.75]
    >>> evaluate("uniform", log).loc["ips", ["estimate", "effective_size"]].round(3).tolist()
    [0.667, 3.0]
    """
    z = ndtri(0.5 + checks.number("interval", interval, above=0, below=1) / 2)
    is_uniform = isinstance(policy, str) and policy == "uniform"
    if arms is not None and not is_uniform:
        raise ValueError("arms= is for the policy 'uniform'; any other names its own arms")
    if replay and not isinstance(policy, Agent):
        raise TypeError(f"replay needs an agent that plays one arm, not {type(policy).__name__}")
    rows = Log(log, arm, reward, propensity, context)

    if isinstance(policy, str | list | tuple | np.ndarray) and not is_uniform:
        if reward_model is not None:
            raise ValueError("a reward model needs the policy's probabilities of all arms")
        chances, unlogged = _logged_chances(policy, rows), math.nan
        # Without the other arms' probabilities, only a model that ignores the arm can be averaged.
        nowhere = np.zeros(len(rows), np.int64)
        direct = predicted = _cross_fitted(rows, nowhere, 1).at(nowhere)
    else:
        labels, target = _target(policy, rows, arms)
        played = rows.positions(labels, "the policy")
        if reward_model is None:
            model = _cross_fitted(rows, played, len(labels))
        else:
            model = _users_model(reward_model, rows, labels)
        chances, direct, predicted = target.at(played), target.dot(model), model.at(played)
        never = np.bincount(played, minlength=len(labels)) == 0
        unlogged = float((target.values @ never)[target.which].mean())

    weights, rewards = chances / rows.propensities, rows.rewards
    if not weights.any():
        raise ValueError(
            f"the policy would play none of the log's rows, whose arms include {rows.labels[:6]}"
        )
    relative = weights / weights.mean()
    normalised = float(relative @ rewards) / len(rows)
    support = len(rows) ** 2 / float(relative @ relative), unlogged
    found = {
        "ips": (*_mean(weights * rewards), *support),
        "self_normalised": (normalised, _mean(relative * (rewards - normalised))[1], *support),
        "doubly_robust": (*_mean(direct + weights * (rewards - predicted)), *support),
    }
    if replay:
        kept = replayed_rewards(policy, rows, checks.whole("batch", batch), checks.generator(seed))
        found["replay"] = (*_mean(kept), len(kept), 0.0)
    columns = ["estimate", "se", "effective_size", "unlogged"]
    table = pd.DataFrame(list(found.values()), pd.Index(list(found), name="estimator"), columns)
    table.insert(2, "lower", table["estimate"] - z * table["se"])
    table.insert(3, "upper", table["estimate"] + z * table["se"])
    return table
