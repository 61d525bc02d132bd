"""Calls a compiled rule on a live agent's history."""

import numpy as np
from numpy.typing import ArrayLike

from pmbandit.agents.base import Agent
from pmbandit.numerics import decisions
from pmbandit.numerics.indices import Rule, fill_indices
from pmbandit.numerics.jit import Floats, Ints, Mask

NO_PRIOR = np.empty((0, 0))


def choose(agent: Agent, rule: Rule, knob: float, n: int, mask: Mask) -> Ints:
    """n decisions of a rule."""
    out, history = np.empty(n, np.int64), agent._history
    decisions.choose(rule, knob, history.table, history.log, mask, agent._stream, out)
    return out


def chances(agent: Agent, rule: Rule, knob: float, mask: Mask) -> Floats:
    """Each arm's chance under a rule that draws nothing."""
    out, history = np.empty(len(mask)), agent._history
    decisions.fill_chances(rule, knob, history.table, history.log, mask, agent._stream, out)
    return out


def indices(agent: Agent, rule: Rule, t: float) -> ArrayLike:
    """Each arm's index."""
    history, mask = agent._history, agent._arms.everything
    out = np.empty(len(mask))
    fill_indices(
        rule, agent._knob(t), t, history.table, history.log, mask, agent._stream, out, False
    )
    return out


def profitable(agent: Agent, rule: Rule, t: float, mask: Mask, thresholds: Floats) -> Mask:
    """The arms whose index reaches their threshold."""
    history, out, unknown = agent._history, np.empty_like(mask), np.full(len(mask), np.nan)
    decisions.fill_profitable(
        rule,
        agent._knob(t),
        t,
        history.table,
        history.log,
        mask,
        thresholds,
        agent._stream,
        unknown,
        out,
    )
    return out
