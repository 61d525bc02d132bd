"""A policy's weights on the rows of a log, and the estimates that are made of them."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.agents.profitable import Profitable
from pmbandit.analysis.by_row import (
    ByRow,
    agent_shares,
    check_cells,
    cross_fitted_means,
    cross_fitted_regression,
)
from pmbandit.analysis.intervals import likelihood_interval
from pmbandit.analysis.logs import Log
from pmbandit.analysis.slots import DECISIVE, Offers, Slates, shortfall
from pmbandit.arms import Arms, ArmsLike
from pmbandit.numerics.jit import Floats

_SLACK = 1e-4  # on a sum of probabilities, which may have been rounded


def _given(name: str, given: Any, log: Log) -> tuple[list[Any], ByRow]:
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
    return labels, ByRow(checks.finite(name, values), which)


def _target(policy: Any, log: Log, known: Arms | None, slots: int) -> tuple[list[Any], ByRow]:
    """The policy's arms, and the share of the slots that it gives each of them in each row."""
    if isinstance(policy, Profitable):
        raise TypeError("evaluate is for policies that play one arm a row, unlike Profitable")
    if known is not None:
        check_cells(log, len(known))
        if isinstance(policy, Agent):
            return known.labels, agent_shares(policy, log, slots)
        shared = [name for name in log.context_columns if name in known.table]
        masks = np.array([known.mask(None, {k: c[k] for k in shared}) for c in log.contexts])
        return known.labels, ByRow(masks / masks.sum(axis=1, keepdims=True), log.groups)
    labels, target = _given("policy", policy, log)
    sums = target.values.sum(axis=1)
    if slots > 1 and (np.abs(sums / slots - 1) <= _SLACK).all():
        target, sums = ByRow(target.values / slots, target.which), sums / slots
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
    return labels + others, ByRow(np.pad(target.values, ((0, 0), (0, len(others)))), target.which)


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


def _users_model(reward_model: Any, log: Log, labels: list[Any]) -> ByRow:
    given = reward_model(log.frame) if callable(reward_model) else reward_model
    named, model = _given("reward_model", given, log)
    position = {label: at for at, label in enumerate(named)}
    if missing := [label for label in labels if label not in position]:
        raise ValueError(f"reward_model has no value for the arm {missing[0]!r}")
    return ByRow(model.values[:, [position[label] for label in labels]], model.which)


def estimate(
    rewards: Floats,
    ends: tuple[float, float],
    level: float,
    slates: Slates,
    weights: Floats | float = 1.0,
    offsets: Floats | float = 0.0,
) -> list[float]:
    """The mean of offset + weight·reward, its standard error and its limits.

    The rows of a slate share a visitor, so they count as one term.
    """
    terms = offsets + weights * rewards
    by_slate = slates.means(terms)
    low, high = (offsets + weights * end for end in ends)  # A difference has weights below 0.
    least = float(np.min(slates.means(np.asarray(np.minimum(low, high)))))
    most = float(np.max(slates.means(np.asarray(np.maximum(low, high)))))
    se = float(by_slate.std(ddof=1)) / math.sqrt(len(by_slate))
    return [float(terms.mean()), se, *likelihood_interval(by_slate, least, most, level)]


def _uncovered(weights: Floats, unlogged: float, offers: Offers) -> float:
    """The share of the policy that the log says nothing of, after a check of the mean weight."""
    mean, expected = float(weights.mean()), 1 - unlogged
    # The last two terms allow for the heavy rows that a short log misses.
    squares = len(weights) * weights.var() + weights.max() ** 2 + offers.variation * len(weights)
    errors = float(shortfall(weights.sum(), squares, len(weights) * expected))
    found = f"the weights (the policy's probability over the propensity) average {mean:.3g}, not 1"
    if errors > DECISIVE and mean < 0.6 * expected and not offers.may_hide_rows:
        raise ValueError(
            f"{found}, so the log's decisions could not play much of what the policy does. If they "
            "had a context, pass context=, and arms=table for 'uniform'; if they were slates, "
            "slots=. Otherwise check the propensities, and keep the rows that offered every arm"
        )
    is_far = errors > 2 and mean < 0.4 * expected
    if is_far or (abs(errors) > DECISIVE and abs(mean - expected) > 0.05):
        warnings.warn(
            f"{found}, so the estimates are biased: the propensities are wrong, context= or "
            "slots= is missing, or some decisions could hardly play the policy's arms",
            stacklevel=5,
        )
    elif unlogged >= 0.5:
        warnings.warn(
            f"{found}: {unlogged:.0%} of the policy is on arms that the log never plays",
            stacklevel=5,
        )
    return max(1 - mean, unlogged) if is_far or errors > 3 else unlogged


def is_named(policy: Any, name: str) -> bool:
    """Whether a policy is this word, without comparing an array with it."""
    return isinstance(policy, str) and policy == name


class Terms(NamedTuple):
    """What the estimates of one policy are made of."""

    by_estimator: dict[str, tuple[Floats, Floats | float]]
    """Weights and offsets. An estimate is the mean of offset + weight·reward."""
    uncovered: float
    unlogged: float
    slates: Slates
    arms: Arms | None
    effective_size: float
    mean_weight: float


def policy_terms(
    policy: Any,
    offers: Offers,
    slates: Slates,
    is_read: bool,
    arms: ArmsLike | None,
    reward_model: Any,
) -> Terms:
    """Weigh the log's rows. ``is_read`` says that the slates were read from it, not stated."""
    rows = offers.log
    is_uniform = is_named(policy, "uniform")
    if is_logged := is_named(policy, "logged") and "logged" not in rows.frame:
        policy = rows.propensities
    known = Arms(rows.labels if arms is None else arms) if is_uniform else None
    if isinstance(policy, Agent):
        known = policy.current_parts().arms
    if known is not None and is_read:
        offers.check_context(known.table, slates)

    if isinstance(policy, str | list | tuple | np.ndarray) and not is_uniform:
        if reward_model is not None and not is_logged:
            raise ValueError("a reward model needs the policy's probabilities of all arms")
        chances, unlogged = _logged_chances(policy, rows), math.nan
        # Without the other arms' probabilities, only a model that ignores the arm can be averaged.
        nowhere = np.zeros(len(rows), np.int64)
        direct = predicted = cross_fitted_means(rows, nowhere, 1).at(nowhere)
    else:
        labels, target = _target(policy, rows, known, slates.slots)
        played = rows.positions(labels, "the policy")
        if reward_model is None:
            fit = cross_fitted_regression if rows.inputs else cross_fitted_means
            model = fit(rows, played, len(labels))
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
    # A row shows an arm with the chance propensity/slots. But probabilities by row may be those of
    # a whole slate already, or follow a context that only made the log look like slates.
    has_zeros = isinstance(policy, pd.DataFrame) and not policy.to_numpy().all()
    is_by_row = math.isnan(unlogged) or (has_zeros and is_read)
    if not is_by_row or weights.mean() < slates.slots**-0.5:
        weights *= slates.slots
    elif slates.start is None and is_read and not is_logged:
        slates = Slates()
    uncovered = _uncovered(weights, 0.0 if math.isnan(unlogged) else unlogged, offers)

    # Arms without any record in a context say as little as those that the log never plays.
    if unrecorded := float(weights @ (rows.record_chances == 0)) / len(rows):
        weights = weights * (rows.record_chances > 0)
        uncovered, unlogged = min(uncovered + unrecorded, 1.0), min(unlogged + unrecorded, 1.0)
        if not weights.any():
            raise ValueError("no unit that got an arm of the policy has a record yet")

    # A recorded reward stands for several, and the expected rewards make up the difference.
    factors, rest = rows.stands_for, rows.expected * (1 - rows.stands_for)
    relative = weights / weights.mean()
    normalised = float(relative @ (factors * rewards + rest)) / len(rows)
    by_estimator: dict[str, tuple[Floats, Floats | float]] = {
        "ips": (weights * factors, weights * rest),
        "self_normalised": (relative * factors, relative * rest + normalised * (1 - relative)),
        "doubly_robust": (weights * factors, direct + weights * (rest - predicted)),
    }
    counted = weights * factors
    size = float(counted.sum() ** 2 / (counted @ counted))
    return Terms(by_estimator, uncovered, unlogged, slates, known, size, float(weights.mean()))


def estimates(terms: Terms, log: Log, level: float) -> dict[str, list[float]]:
    """A row of the table for each estimator."""
    rewards, ends, found = log.rewards, log.ends, {}
    support = terms.effective_size, terms.unlogged
    for name, parts in terms.by_estimator.items():
        found[name] = row = estimate(rewards, ends, level, terms.slates, *parts)
        # The uncovered share may earn anything. IPS counted it as 0, and the others as the rest.
        covered = 1 if name == "ips" else 1 - terms.uncovered
        row[2:] = *(covered * np.array(row[2:]) + terms.uncovered * np.array(ends)), *support
    return found


def differences(own: Terms, base: Terms, log: Log, level: float) -> dict[str, list[float]]:
    """The same for two policies. Each row's terms are subtracted, so that shared noise cancels."""
    rewards, ends, found = log.rewards, log.ends, {}
    for name, (weights, offsets) in own.by_estimator.items():
        base_weights, base_offsets = base.by_estimator[name]
        row = estimate(
            rewards, ends, level, own.slates, weights - base_weights, offsets - base_offsets
        )
        for terms, sign in (own, 1), (base, -1):  # An uncovered share may earn anything.
            its_weights, its_offsets = terms.by_estimator[name]
            # IPS counted it as 0, and the others as the policy's rest or as the whole log.
            counted = [np.mean(its_offsets + its_weights * rewards), rewards.mean()]
            gaps = sign * terms.uncovered * np.subtract.outer(ends, 0 if name == "ips" else counted)
            row[2:] = row[2] + gaps.min(), row[3] + gaps.max()
        found[name] = [*row, math.nan, math.nan]
    return found


def as_table(found: dict[str, list[float]], ends: tuple[float, float]) -> pd.DataFrame:
    """Rows with their limits kept within ``ends``."""
    columns = ["estimate", "se", "lower", "upper", "effective_size", "unlogged"]
    table = pd.DataFrame(list(found.values()), pd.Index(list(found), name="estimator"), columns)
    table["lower"] = np.minimum(table["lower"].clip(*ends), table["estimate"])
    table["upper"] = np.maximum(table["upper"].clip(*ends), table["estimate"])
    return table
