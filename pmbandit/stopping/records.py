"""Rules as plain dicts, which JSON can hold."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from pmbandit import checks
from pmbandit.stopping.base import AnyOf, StopLike, StoppingRule, as_rule
from pmbandit.stopping.thresholds import (
    BeatsControl,
    ExpectedLoss,
    Futility,
    ProbBest,
    ValueRemaining,
)

_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (ProbBest, ExpectedLoss, ValueRemaining, BeatsControl, Futility)
}


def to_dict(rule: StopLike) -> dict[str, Any]:
    """Describe a rule in plain values.

    Parameters
    ----------
    rule
        A built-in rule, or several joined by ``|``.

    Returns
    -------
    dict
        A record that JSON can hold.

    Examples
    --------
    >>> to_dict(ProbBest(0.99, after=1000))
    {'rule': 'ProbBest', 'threshold': 0.99, 'after': 1000, 'every': 1}
    """
    single: Any = as_rule(rule)
    if isinstance(single, AnyOf):
        return {"rule": "AnyOf", "rules": [to_dict(part) for part in single.parts]}
    if type(single) not in _KINDS.values():
        raise TypeError(f"only the built-in stopping rules can be stored, not {rule!r}")
    settings = {k: v.item() if isinstance(v, np.generic) else v for k, v in asdict(single).items()}
    return {"rule": type(single).__name__} | settings


def from_dict(record: Mapping[str, Any]) -> StoppingRule:
    """The rule that ``to_dict`` described.

    Parameters
    ----------
    record
        What ``to_dict`` returned.

    Returns
    -------
    StoppingRule
        The rule.

    Examples
    --------
    >>> from_dict({"rule": "ProbBest", "threshold": 0.99})
    ProbBest(threshold=0.99, after=0, every=1)
    """
    settings = dict(record)
    name = checks.one_of("rule", settings.pop("rule", None), (*_KINDS, "AnyOf"))
    if name == "AnyOf":
        return AnyOf(tuple(part for each in record["rules"] for part in from_dict(each).parts))
    if isinstance(settings.get("control"), list):  # JSON has no tuples.
        settings["control"] = tuple(settings["control"])
    rule: StoppingRule = _KINDS[name](**settings)
    return rule
