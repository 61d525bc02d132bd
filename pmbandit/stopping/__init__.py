"""Rules that say when an experiment is over, for a live agent and for ``simulate``.

Examples
--------
>>> import pmbandit as pmb
>>> agent = pmb.ThompsonSampling(pmb.models.bernoulli(["old", "new"]))
>>> agent.update(["old", "new"], [400, 470], trials=10_000)
>>> rule = pmb.stopping.ProbBest(0.99) | pmb.stopping.Futility("old", 0.05)
>>> rule(agent).reason
'new is the best arm with probability 99.24%, above 99%.'
"""

from pmbandit.stopping.base import AnyOf, Function, Stop, StopLike, StoppingRule, as_rule
from pmbandit.stopping.records import from_dict, to_dict
from pmbandit.stopping.thresholds import (
    BeatsControl,
    ExpectedLoss,
    Futility,
    ProbBest,
    Threshold,
    ValueRemaining,
)

__all__ = [
    "AnyOf",
    "BeatsControl",
    "ExpectedLoss",
    "Function",
    "Futility",
    "ProbBest",
    "Stop",
    "StopLike",
    "StoppingRule",
    "Threshold",
    "ValueRemaining",
    "as_rule",
    "from_dict",
    "to_dict",
]
