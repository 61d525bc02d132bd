"""Checks the arguments of a new experiment against its model, before anything is written."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from pmbandit import checks, stopping
from pmbandit.agents.bayesian import BayesianAgent
from pmbandit.arms import ArmsLike, arm_table
from pmbandit.families import Family
from pmbandit.live import makers
from pmbandit.live.allocation import Allocation, Fit
from pmbandit.live.fitting import Fitter, families_of, inputs_of
from pmbandit.live.log import OWN_COLUMNS
from pmbandit.live.publishing import published
from pmbandit.live.records import checked_reward
from pmbandit.live.settings import Outcome, Settings
from pmbandit.live.store import AgentFile
from pmbandit.live.values import Calendar, digest, dumps
from pmbandit.simulation.from_model import prior_points

_PRIOR_DRAWS = 2000
_TRIED = sorted(
    {sign * x for sign in (-1, 1) for x in (1e-9, 0.5, 1 - 1e-9, 1 + 1e-9, 1.5, 1e3, 1e6, 1e9)}
    | set(map(float, range(-3, 102)))
)


def first_allocation(
    name: str, arms: ArmsLike, model: Any, policy: Any, given: Mapping[str, Any]
) -> tuple[Allocation, AgentFile | None]:
    """What ``Experiment.create`` stores. ``given`` holds its other arguments."""
    table, floor, stop = arm_table(arms), given["floor"], given["stop"]
    period = Calendar.checked(given["timezone"], given["period"]).period
    _refuse_overridden(given)
    sample = {} if given["context"] is None else {"context": given["context"]}
    # Two experiments that are seeded alike must not give their common units matching arms.
    seed = (
        secrets.token_hex() if given["seed"] is None else checks.generator(given["seed"]).random()
    )
    settings = Settings(
        model=makers.described("model", model, {**(given["model_args"] or {}), **sample}),
        policy=makers.described("policy", policy, given["policy_args"]),
        control=given["control"],
        floor=dict(floor.items()) if isinstance(floor, Mapping | pd.Series) else floor,
        period=None if period is None else period.total_seconds(),
        timezone=given["timezone"],
        goal=given["goal"],
        min_admissible=given["min_admissible"],
        stop=None if stop is None else stopping.to_dict(stop),
        salt=digest(dumps([seed, name, table.index.tolist()]))[:32],
        outcomes=[],
        inputs=[],
    )
    fitter = Fitter(settings, model, policy)
    agent = fitter.built(table, periods := fitter.periods([])).agent
    for option, default in ("goal", "max"), ("min_admissible", None):
        if default != given[option] != getattr(agent, option):
            raise ValueError(
                f"the policy does not follow {option}={given[option]!r}: have your function pass "
                "its **options on to the agent"
            )
    if agent.discount < 1:
        raise ValueError("an experiment follows drift by its periods, so it takes no discount")
    if settings.control is not None:
        agent.current_parts().arms.positions([settings.control], "control")
    if stop is not None:
        stopping.as_rule(stop).check(agent)
    settings = replace(settings, floor=None if floor is None else agent.floor)
    settings = replace(settings, inputs=inputs_of(agent, settings))
    settings = replace(settings, outcomes=_outcomes(agent, settings, given["missing"]))
    if taken := OWN_COLUMNS & {*agent.inputs.known, *families_of(agent)}:
        raise ValueError(
            f"the log has a column {min(taken)!r} of its own: rename that of the model"
        )
    first = Allocation(settings, table, 1, frozenset(), None, Fit(0, None, 0, []))
    fit, file = published(first, agent.copy(int(settings.salt[:15], 16)), periods, 0)
    return replace(first, fit=fit), file


def _refuse_overridden(given: Mapping[str, Any]) -> None:
    """The experiment passes these arguments itself, so the user's would be lost."""
    passed = {
        "policy_args": {x: x for x in ("floor", "goal", "min_admissible", "arms")},
        "model_args": {} if given["period"] is None else {"periods": "period"},
    }
    for name, own in passed.items():
        if taken := [key for key in given[name] or {} if key in own]:
            raise ValueError(
                f"{name} must not hold {taken[0]!r}: pass {own[taken[0]]}= to create itself"
            )


def _outcomes(agent: BayesianAgent, settings: Settings, missing: Any) -> list[Outcome]:
    families = families_of(agent)
    outcomes = [_limits(name, family, agent, settings) for name, family in families.items()]
    if isinstance(missing, str) and missing == "auto":
        is_gain = len(outcomes) == 1 and settings.goal == "max" and not settings.input_names(False)
        is_gain = is_gain and _is_zero_until_recorded(outcomes[0], *families.values())
        missing = 0 if is_gain and (settings.model.built_in or not _is_harm(agent)) else None
    values = missing if isinstance(missing, Mapping) else dict.fromkeys(families, missing)
    if unknown := [name for name in values if name not in families]:
        raise ValueError(f"missing names {unknown[0]!r}, but the outcomes are {list(families)}")
    late = settings.input_names(deciding=False)
    if late and any(value is not None for value in values.values()):
        raise ValueError(
            f"a unit without a record has no {late[0]!r}, so it cannot count: pass missing=None"
        )
    return [
        x
        if values.get(x.name) is None
        else x._replace(missing=checked_reward(x, values[x.name], " in missing="))
        for x in outcomes
    ]


def _is_zero_until_recorded(outcome: Outcome, family: Family) -> bool:
    """Whether it is a conversion, a count or a revenue. A score of 0 is a score like any other."""
    kinds = ["bernoulli", "poisson", "binomial", "nbinom", "sales", "hurdle"]
    kinds += ["mixture"] * family.whole  # PyMC's zero-inflated counts
    return outcome.allows(0) and any(kind in family.name.lower() for kind in kinds)


def _is_harm(agent: BayesianAgent) -> bool:
    """Whether, under the prior, more of the one outcome lowers the mean reward or admissibility."""
    read, rng = agent.read_model, np.random.default_rng(0)
    if not read.has_own_mean and read.constraint is None:
        return False
    visitor, arms = read.typical_inputs[:1], np.arange(read.arms)
    try:
        points = prior_points(read, _PRIOR_DRAWS, _PRIOR_DRAWS, rng)
        if read.inputs is None:
            outcomes = read.draw_rewards(points, rng)
        else:
            outcomes = read.draw_rewards_at(points, arms, visitor.repeat(len(arms), axis=0), rng)
    except ValueError as error:
        raise ValueError(
            "the model's prior is too wide to show whether its outcome is a gain or a harm: pass "
            "missing=0 if a unit without a record counts as 0, or missing=None to leave it out"
        ) from error
    merits = [read.scores(points)]
    if read.constraint is not None:
        merits.append(read.constraint.holds(read.value_rows(points), visitor)[0])
    # Ranks, since a prior may have heavy tails. An arm's draws are compared only with each other.
    ranks, *others = (rankdata(x, axis=1) - (len(points) + 1) / 2 for x in (outcomes.T, *merits))
    return any((ranks * x).sum() < -3 * np.sqrt(((ranks * x) ** 2).sum()) for x in others)


def _limits(name: str, family: Family, agent: BayesianAgent, settings: Settings) -> Outcome:
    """A family's limits, narrowed by trying values on the model where only it knows them."""
    outcome = Outcome(name, family.low, family.high, family.whole, None, [], family.describe())
    if settings.model.built_in and "scores" in settings.model.arguments:
        scores = [float(score) for score in settings.model.arguments["scores"]]
        return outcome._replace(allowed=scores, described=f"one of {scores}".replace(".0,", ","))
    # The values that a model of the user's allows may depend on its inputs.
    model = agent.read_model.by_outcome[name]
    is_fixed = settings.model.built_in or set((model.inputs or agent.inputs).names) <= {"period"}
    if family.first_impossible is None or not is_fixed:
        return outcome
    rows = [] if model.inputs is None else [model.typical_inputs[:1]]
    arms, refuses = np.arange(len(agent.arms))[:20, None], family.first_impossible
    tried = [value for value in _TRIED if outcome.allows(value)]
    possible = [x for x in tried if any(refuses(arm, np.array([x]), *rows) < 0 for arm in arms)]
    if not possible:
        return outcome
    low = max((x for x in tried if x < possible[0]), default=family.low)
    high = min((x for x in tried if x > possible[-1]), default=family.high)
    low = max(low, 0.0) if possible[0] >= 0 and low > -1 else low
    refused = [x for x in tried if low <= x <= high and x not in possible]
    return outcome._replace(low=low, high=high, refused=refused)
