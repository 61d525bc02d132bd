"""Beta arms under the built-in stopping rules, played whole by a kernel."""

import math
from typing import Any, NamedTuple

import numpy as np

from pmbandit.agents.base import Agent
from pmbandit.numerics import beta_race, conjugate, indices, tally, trials
from pmbandit.numerics.episodes import World
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.random import Stream
from pmbandit.simulation.endings import INTERVAL, Ending, Recorded
from pmbandit.stopping import StoppingRule, Threshold
from pmbandit.stopping.base import is_bayesian

TOTALS_FROM = 50
"""From this many pulls a round on, drawing them one by one costs more than drawing totals."""


class Trial(NamedTuple):
    """An agent, its data so far and its stopping rules, as the kernel takes them."""

    policy: trials.Policy
    rule: indices.CompiledRule | None
    rules: trials.Rules
    table: Floats

    def play(
        self, world: World, stream: Stream, batch: int, recorded: Ints, regret: Floats, pulls: Ints
    ) -> Ending:
        """One run, which fills in ``regret`` and ``pulls``."""
        run = world, stream, batch, recorded, regret, pulls
        table, prior = self.table.copy(), self.policy.prior
        records = np.empty((recorded[-1] if np.isnan(self.rules.threshold).any() else 0, 2))
        fired, chosen, count = trials.run(self.policy, self.rule, self.rules, table, *run, records)
        posteriors = conjugate.posteriors(tally.BERNOULLI, prior, table)
        described = conjugate.describe(tally.BERNOULLI, posteriors, (1 - INTERVAL) / 2)
        return Ending(fired, chosen, described[[0, 2, 3]], records[:count].copy())


def _is_built_in(value: object) -> bool:
    return type(value).__module__.startswith("pmbandit.")


def _rules(stop: StoppingRule, agent: Agent) -> trials.Rules | None:
    parts, rows = agent.current_parts(), []
    for part in stop.parts:
        rule = part.rule if isinstance(part, Recorded) else part
        if not isinstance(rule, Threshold) or not _is_built_in(rule):
            return None
        threshold = rule.threshold if rule is part else math.nan
        after = rule.after - int(parts.observations.earlier)
        rows.append((*rule.criterion(parts.arms), rule.direction, threshold, after, rule.every))
    return trials.Rules(*map(np.array, zip(*rows, strict=True)))


def _policy(agent: Any, batch: int, clients: int) -> trials.Policy | None:
    from pmbandit.agents import bayesian_rules  # It loads PyMC, as a Bayesian agent already has.

    arms = agent.read_with(lambda x: x.decide_with(lambda _, now: now.posterior.closed_arms, True))
    if (
        arms is None
        or arms.family != tally.BERNOULLI
        or arms.prior[:2].min() < beta_race.LEAST_SHAPE
    ):
        return None
    parts = agent.current_parts()
    rule, floor, beta, is_large = parts.rule, parts.floor, 0.0, batch * clients >= TOTALS_FROM
    if compiled := rule.compiled():
        kind, has_chances = trials.BY_RULE, compiled.kernel.draws == 0
        if compiled.kernel.kind == indices.THOMPSON and has_chances and is_large:
            kind = trials.MATCHING
    elif isinstance(rule, bayesian_rules.LeaderOrChallenger):
        kind, beta, has_chances = trials.TOP_TWO, rule.beta, True
    elif isinstance(rule, bayesian_rules.Even):
        kind, has_chances = trials.EVEN, not floor.by_arm.any()
    else:
        return None
    by_label = isinstance(floor.given, dict)
    floors = np.append(floor.by_arm, max(1 - floor.by_arm.sum(), 0.0))
    single = 0.0 if by_label else floor.given
    settings = beta, single, floors, by_label, agent.discount, has_chances and is_large
    return trials.Policy(kind, arms.prior, parts.sign, *settings)


def compiled_trial(
    agent: Agent, stop: StoppingRule, horizon: int, batch: int, clients: int
) -> Trial | None:
    """The trial as a kernel plays it, or None if it must be played call by call."""
    if not _is_built_in(agent) or not is_bayesian(agent) or getattr(agent, "min_admissible", None):
        return None
    data = agent.current_parts().observations
    if data.count + horizon * batch * clients > beta_race.MOST_SHAPE:
        return None
    if (rules := _rules(stop, agent)) is None or (policy := _policy(agent, batch, clients)) is None:
        return None
    compiled = agent.current_parts().rule.compiled() if policy.kind == trials.BY_RULE else None
    return Trial(policy, None if compiled is None else compiled.kernel, rules, data.table.copy())
