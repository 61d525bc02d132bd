"""What another policy would have earned, estimated from a log."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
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
from pmbandit.analysis.logs import Log, offering
from pmbandit.analysis.replay import replayed_rewards
from pmbandit.analysis.slots import Offers, Slates
from pmbandit.arms import ArmsLike, arm_table
from pmbandit.numerics.jit import Mask


def evaluate(
    policy: Any,
    log: pd.DataFrame,
    *,
    baseline: Any = None,
    arm: Hashable = "arm",
    reward: Hashable | list[Hashable] = "reward",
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
        columns of the same names. Of an ``Experiment.log()``, only the rows count from when all of
        the policy's arms ran, and a unit without a record is taken to be like the recorded ones of
        its arm, its context and the agent's inputs.
    baseline
        A second policy. The table then has its rows for ``policy``, ``baseline`` and their
        ``difference``, whose intervals allow for the noise that both estimates share.
    arm, reward, propensity
        The columns with the arm's label, its reward, and the chance with which it was chosen.
        A list of rewards, or an experiment's several outcomes, give the table a level ``outcome``.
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
        the policy's probability of arms that the log never plays, or has no record of. Its
        ``attrs`` hold the ``mean_weight``, which should be near 1, the ``slots``, and the number of
        ``rows`` that were used.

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
    if not isinstance(log, pd.DataFrame):
        raise TypeError(f"log must be a pandas DataFrame, not {type(log).__name__}")
    slots = None if slots is None else checks.whole("slots", slots)
    if not (is_kept := _rows_for([policy, baseline], log, arm, arms)).all():
        given = policy, baseline, reward_model
        policy, baseline, reward_model = (_by_row(x, log, is_kept) for x in given)
        log = log[is_kept]

    def table_for(column: Hashable) -> pd.DataFrame:
        def rows_for(whom: Any) -> Log:
            agent = whom if isinstance(whom, Agent) else None
            return Log(log, arm, column, propensity, context, agent)

        offers = Offers(rows := rows_for(policy))
        slates, ends = offers.slates(slots), rows.ends
        own = policy_terms(policy, offers, slates, slots is None, arms, reward_model)
        found = estimates(own, rows, level)
        if replay and own.arms is not None:
            rng, size = checks.generator(seed), checks.whole("batch", batch)
            kept = replayed_rewards(policy, own.arms, rows, own.slates.slots, size, rng)
            found["replay"] = [*estimate(kept, ends, level, Slates()), len(kept), 0.0]
        table = as_table(found, ends)
        if baseline is not None:
            offers, span = Offers(rows_for(baseline)), ends[1] - ends[0]
            base = policy_terms(baseline, offers, slates, slots is None, arms, reward_model)
            tables = {
                "policy": table,
                "baseline": as_table(estimates(base, rows, level), ends),
                "difference": as_table(differences(own, base, rows, level), (-span, span)),
            }
            table = pd.concat(tables, names=["of"])
        table.attrs.update(mean_weight=own.mean_weight, slots=own.slates.slots, rows=len(rows))
        return table

    if (outcomes := _outcomes(reward, log, policy)) is None:
        return table_for(reward)  # type: ignore[arg-type]
    if reward_model is not None and len(outcomes) > 1:
        raise ValueError(
            f"a reward model is for one of the outcomes {outcomes}: name it in reward="
        )
    tables = {name: table_for(name) for name in outcomes}
    joined = pd.concat(tables, names=["outcome"])
    joined.attrs = tables[outcomes[0]].attrs
    return joined


def _outcomes(reward: Any, log: pd.DataFrame, policy: Any) -> list[Hashable] | None:
    """The columns that each get a table, or None if ``reward`` is a single one."""
    if isinstance(reward, list):
        if not reward:
            raise ValueError("reward= must name at least one column")
        return reward
    if reward != "reward" or reward in log:
        return None
    names = log.attrs.get("outcomes") or (policy.outcomes if isinstance(policy, Agent) else [])
    present = [name for name in names if name in log]
    return present if len(names) > 1 and present else None


def _rows_for(policies: list[Any], log: pd.DataFrame, arm: Hashable, arms: ArmsLike | None) -> Mask:
    """The rows whose decisions could play all that the policies do, as far as the log tells.

    In the others, the arms that ran would count for more than their share.
    """
    if "unavailable" not in log or arm not in log:
        return np.ones(len(log), bool)
    played, wanted = log[arm].unique().tolist(), set[Any]()
    for policy in policies:
        if isinstance(policy, Agent):
            wanted.update(policy.arms)
        elif is_named(policy, "uniform"):
            wanted.update(played if arms is None else arm_table(arms).index)
        elif isinstance(policy, Mapping | pd.Series | pd.DataFrame):
            wanted.update(label for label, chances in policy.items() if np.any(chances))
    is_kept = offering(log, labels := [label for label in played if label in wanted])
    if is_kept.sum() < 2 <= len(log):
        raise ValueError(
            f"the log has no time in which all of {labels[:20]} got units, since some were paused, "
            "ended or not yet added: evaluate a policy on arms that ran together"
        )
    return is_kept


def _by_row(given: Any, log: pd.DataFrame, is_kept: Mask) -> Any:
    """Those rows of a table or an array that has one for each row of the log."""
    if isinstance(given, pd.DataFrame):
        return given[is_kept] if given.index.equals(log.index) else given
    is_array = isinstance(given, list | tuple | np.ndarray) and np.shape(given) == is_kept.shape
    return np.asarray(given)[is_kept] if is_array else given
