"""What another policy would have earned, estimated from a log."""

from collections.abc import Hashable, Sequence
from typing import Any

import pandas as pd

from pmbandit import checks
from pmbandit.agents.base import Agent
from pmbandit.analysis.estimators import (
    as_table,
    differences,
    estimate,
    estimates,
    is_named,
    policy_terms,
)
from pmbandit.analysis.intervals import reward_range
from pmbandit.analysis.logs import Log
from pmbandit.analysis.replay import replayed_rewards
from pmbandit.analysis.slots import Offers, Slates
from pmbandit.arms import ArmsLike


def evaluate(
    policy: Any,
    log: pd.DataFrame,
    *,
    baseline: Any = None,
    arm: Hashable = "arm",
    reward: Hashable = "reward",
    propensity: Hashable = "propensity",
    context: str | Sequence[str] | None = None,
    arms: ArmsLike | None = None,
    slots: int | None = None,
    reward_model: Any = None,
    interval: float = 0.95,
    replay: bool = False,
    batch: int = 1,
    seed: checks.Seed = None,
) -> pd.DataFrame:
    """Estimate a policy's mean reward per shown arm from the log of another.

    Parameters
    ----------
    policy
        An agent, as it is now; ``"uniform"``; ``"logged"`` for the one that wrote the log; a
        mapping or Series of probabilities by arm; a DataFrame of them, with the log's rows and a
        column per arm; or each row's probability of the arm that it played, as an array or the
        name of a column.
    log
        One row per decision, or per shown arm of a slate. An agent with inputs reads them from the
        columns of the same names.
    baseline
        A second policy. The table then has its rows for ``policy``, ``baseline`` and their
        ``difference``, whose intervals allow for the noise that both estimates share.
    arm, reward, propensity
        The columns with the arm's label, its reward, and the chance with which it was chosen.
    context
        Columns with few levels that filter an agent's arms, and that the reward model uses.
    arms
        The arms of ``"uniform"``, by default those in the log. A table's columns are matched with
        the context.
    slots
        The number of distinct arms that each decision showed. By default it is read from the log.
    reward_model
        Expected rewards for the doubly robust estimate, not fitted on this log: a mapping by arm,
        a DataFrame of rows by arms, or a function of the log that returns either. By default,
        cross-fitted means by context and arm, and a regression on an agent's inputs.
    interval
        The level of the intervals, which rest on empirical likelihood.
    replay, batch, seed
        Also let a copy of the agent learn along the log, from ``batch`` decisions at a time.
        Several outcomes come from the columns of their names. It ends, with a warning, where the
        copy has no admissible arm left.

    Returns
    -------
    pandas.DataFrame
        The rows ``ips``, ``self_normalised``, ``doubly_robust`` and perhaps ``replay``, with the
        ``estimate``, its ``se``, ``lower``, ``upper``, the ``effective_size``, and ``unlogged``:
        the policy's probability of arms that the log never plays. Its ``attrs`` hold the
        ``mean_weight``, which should be near 1, and the ``slots``.

    Examples
    --------
    >>> log = pd.DataFrame({"arm": list("abbb"), "reward": [1, 0, 1, 0]})
    >>> log["propensity"] = [0.25, 0.75, 0.75, 0.75]
    >>> evaluate("uniform", log).loc["ips", ["estimate", "effective_size"]].round(3).tolist()
    [0.667, 3.0]
    """
    level = checks.number("interval", interval, above=0, below=1)
    if arms is not None and not (is_named(policy, "uniform") or is_named(baseline, "uniform")):
        raise ValueError("arms= is for the policy 'uniform'; any other names its own arms")
    if replay and not isinstance(policy, Agent):
        raise TypeError(f"replay needs an agent that plays one arm, not {type(policy).__name__}")
    rows = Log(log, arm, reward, propensity, context, policy if isinstance(policy, Agent) else None)
    offers = Offers(rows)
    slates = offers.slates(None if slots is None else checks.whole("slots", slots))
    own = policy_terms(policy, offers, slates, slots is None, arms, reward_model)
    found, ends = estimates(own, rows.rewards, level), reward_range(rows.rewards)
    if replay and own.arms is not None:
        rng, batch = checks.generator(seed), checks.whole("batch", batch)
        kept = replayed_rewards(policy, own.arms, rows, own.slates.slots, batch, rng)
        found["replay"] = [*estimate(kept, ends, level, Slates()), len(kept), 0.0]
    table = as_table(found, ends)
    if baseline is not None:
        agent = baseline if isinstance(baseline, Agent) else None
        offers = Offers(Log(log, arm, reward, propensity, context, agent))
        base = policy_terms(baseline, offers, slates, slots is None, arms, reward_model)
        span = ends[1] - ends[0]
        tables = {
            "policy": table,
            "baseline": as_table(estimates(base, rows.rewards, level), ends),
            "difference": as_table(differences(own, base, rows.rewards, level), (-span, span)),
        }
        table = pd.concat(tables, names=["of"])
    table.attrs.update(mean_weight=float(own.by_estimator["ips"][0].mean()), slots=own.slates.slots)
    return table
