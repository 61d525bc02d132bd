"""How a run under stopping rules ends, and the variables of the result that say so."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.agents.base import Agent
from pmbandit.arms import Labels
from pmbandit.inputs import Context
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.trials import note_record
from pmbandit.stopping import BeatsControl, Stop, StoppingRule, Threshold
from pmbandit.stopping.base import Single, is_bayesian, rewards_seen

INTERVAL = 0.95
NO_ARM = -2
"""In place of a rule, for a run that ended because no arm was admissible."""


@dataclass(frozen=True)
class Recorded(Single):
    """A rule that never fires. The result gets ``records``: what any threshold would have done."""

    rule: Threshold
    after: int
    every: int

    def check(self, agent: Agent) -> None:
        self.rule.check(agent)

    def look(self, agent: Agent, available: Labels | None, context: Context) -> Stop | None:
        return None


class Ending(NamedTuple):
    """The end of one run. Arms are in the agent's own order."""

    rule: int
    """The position of the rule that fired, −1 for none, or ``NO_ARM``."""
    chosen: int
    """The position of the winner, or −1."""
    estimates: Floats
    """Rows of each arm's estimate and the ends of its interval."""
    records: Floats
    """Rows of a ``Recorded`` rule's strongest figure so far, times its direction, and its arm."""


class Monitor:
    """Applies the rules to a live agent after each round of one run."""

    def __init__(self, stop: StoppingRule, agent: Agent) -> None:
        self._parts, self.agent, self._seen = stop.parts, agent, rewards_seen(agent)
        self._position = agent.current_parts().arms.position
        self._rule = self._chosen = -1
        self._records, self._count = np.empty((8, 2)), 0

    def is_over(self) -> bool:
        """Whether a rule fires now."""
        before, self._seen = self._seen, rewards_seen(self.agent)
        for at, part in enumerate(self._parts):
            if not part.is_due(before, self._seen):
                continue
            if isinstance(part, Recorded):
                self._record(part.rule)
            elif stop := part.look(self.agent, None, None):
                self._rule = at
                self._chosen = -1 if stop.chosen is None else self._position[stop.chosen]
                return True
        return False

    def _record(self, rule: Threshold) -> None:
        value, chosen = rule.measure(self.agent)
        if self._count == len(self._records):
            self._records = np.vstack([self._records] * 2)
        arm = -1 if chosen is None else self._position[chosen]
        self._count = note_record(self._records, self._count, rule.direction * value, arm)

    def ending(self) -> Ending:
        """How the run ended."""
        agent: Any = self.agent
        table = agent.summary(INTERVAL) if is_bayesian(agent) else agent.summary()
        estimates = table.reindex(columns=["mean", "lower", "upper"]).to_numpy(float).T
        return Ending(self._rule, self._chosen, estimates, self._records[: self._count])


def ending_variables(
    endings: Sequence[Ending],
    stop: StoppingRule,
    order: Ints,
    arms: "pd.Index[Any]",
    means: Floats,
    sign: float,
) -> dict[str, Any]:
    """One policy's arrays, with a row per run. ``order`` has the positions of its own arms."""
    fired, place = np.array([x.rule for x in endings]), np.append(order, -1)
    labels = np.fromiter([*arms.tolist(), None], object)
    estimates = np.array([x.estimates for x in endings])[:, :, np.argsort(order)]
    bars = np.array(
        [*(to_beat(part, arms, means, sign) for part in stop.parts), means[:, 0] * np.nan]
    )
    found = {
        "stopped": fired != -1,
        "chosen": labels[place[[x.chosen for x in endings]]],
        "to_beat": bars[fired.clip(-1), np.arange(len(fired))],
    } | dict(zip(("estimate", "lower", "upper"), estimates.swapaxes(0, 1), strict=True))
    if any(isinstance(part, Recorded) for part in stop.parts):
        pairs = ((x.records[:, 0], place[x.records[:, 1].astype(int)]) for x in endings)
        found["records"] = np.fromiter(pairs, object)
    return found


def to_beat(rule: Single, arms: "pd.Index[Any]", means: Floats, sign: float) -> Floats:
    """For each run, the true mean that a rule says its choice beats, or NaN if it says "best"."""
    if not isinstance(rule, BeatsControl):
        return np.full(len(means), math.nan)
    control: Floats = means[:, arms.tolist().index(rule.control)]
    return control + sign * rule.lift * np.abs(control)
