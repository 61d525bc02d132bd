"""Policies that need no model."""

from dataclasses import replace
from typing import Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pmbandit import checks, families
from pmbandit.agents import compiled
from pmbandit.agents.base import Agent, Options
from pmbandit.agents.schedules import Schedule
from pmbandit.arms import ArmsLike
from pmbandit.numerics import indices, tally
from pmbandit.numerics.indices import Rule
from pmbandit.numerics.jit import Floats, Ints, Mask


class _Compiled(Agent):
    """A policy that is one compiled rule, with at most one schedule."""

    def _own_rule(self) -> Rule:
        raise NotImplementedError

    def _rule(self) -> Rule | None:
        return self._own_rule()

    def _knob_now(self) -> float:
        return self._knob(float(self._history.pulls.sum()) if self._is_scheduled() else 0.0)

    def _choose(self, n: int, mask: Mask) -> Ints:
        return compiled.choose(self, self._own_rule(), self._knob_now(), n, mask)

    def _chances(self, mask: Mask) -> Floats:
        return compiled.chances(self, self._own_rule(), self._knob_now(), mask)


class _ValueRule(_Compiled):
    def __init__(self, arms: ArmsLike, step_size: float | None, options: Options) -> None:
        if step_size is not None:
            self.step_size = checks.number("step_size", step_size, above=0, most=1)
        super().__init__(arms, **options)
        self._knob(0.0)

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        return _Compiled._chances(self, available)

    def summary(self) -> pd.DataFrame:
        """Each arm's pulls, total and mean reward, and the ``estimate`` that the rule acts on."""
        with self._lock:
            table, by_steps = super().summary(), self._history.table[tally.ESTIMATE].copy()
        return table.assign(estimate=by_steps if self.step_size else table["mean"].fillna(0.0))


class EpsilonGreedy(_ValueRule):
    """With probability ε any arm, else the one with the best estimate.

    Parameters
    ----------
    arms, **options
        See ``Agent``.
    epsilon
        A number in [0, 1], or a schedule of t = observations so far + 1.
    step_size
        Move estimates by this constant step, in place of taking means. They start at 0.

    Examples
    --------
    >>> agent = EpsilonGreedy(["a", "b"], epsilon=0.2)
    >>> agent.update("b", 1)
    >>> agent.probabilities().tolist()
    [0.1, 0.9]
    """

    def __init__(
        self,
        arms: ArmsLike,
        epsilon: Schedule = 0.1,
        step_size: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.epsilon = epsilon
        super().__init__(arms, step_size, options)

    def _own_rule(self) -> Rule:
        return indices.EPSILON, 0, 0.0, 1.0, self.step_size is not None, compiled.NO_PRIOR

    def _is_scheduled(self) -> bool:
        return callable(self.epsilon)

    def _knob(self, t: float) -> float:
        return _at("epsilon", self.epsilon, t + 1, 0.0, 1.0)


class Softmax(_ValueRule):
    """Each arm with a chance proportional to exp(estimate / temperature).

    Parameters
    ----------
    arms, **options
        See ``Agent``.
    temperature
        A number above 0, or a schedule of t = observations so far + 1.
    step_size
        As in ``EpsilonGreedy``.

    Examples
    --------
    >>> agent = Softmax(2, temperature=0.5)
    >>> agent.update([0, 1], [5000, 5001])
    >>> agent.probabilities().round(4).tolist()
    [0.1192, 0.8808]
    """

    def __init__(
        self,
        arms: ArmsLike,
        temperature: Schedule = 0.1,
        step_size: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.temperature = temperature
        super().__init__(arms, step_size, options)

    def _own_rule(self) -> Rule:
        return indices.SOFTMAX, 0, 0.0, 1.0, self.step_size is not None, compiled.NO_PRIOR

    def _is_scheduled(self) -> bool:
        return callable(self.temperature)

    def _knob(self, t: float) -> float:
        return _at("temperature", self.temperature, t + 1, _ABOVE_ZERO, _LARGEST)


_ABOVE_ZERO, _LARGEST = 5e-324, float(np.finfo(float).max)


def _at(name: str, schedule: Schedule, t: float, least: float, most: float) -> float:
    """A setting's value at time t, checked."""
    value = schedule(t) if callable(schedule) else schedule
    if type(value) is float and least <= value <= most:
        return value
    return checks.number(
        f"{name} at t={t:g}" if callable(schedule) else name,
        value,
        least=None if least else 0,
        above=0 if least else None,
        most=most if most < _LARGEST else None,
    )


class _IndexRule(_Compiled):
    def compute_indices(self, t: float) -> ArrayLike:
        return compiled.indices(self, self._own_rule(), t)

    def _profitable(self, t: float, mask: Mask, thresholds: Floats) -> Mask:
        return compiled.profitable(self, self._own_rule(), t, mask, thresholds)


def _bounded(bound: float) -> families.Family:
    return replace(families.ANY, name="bounded", low=0.0, high=bound)


class UCB(_IndexRule):
    """The index m + √(2σ² log(1/δ)/n). UCB1 is the default; σ = ½ suits rewards in [0, 1].

    Parameters
    ----------
    arms, **options
        See ``Agent``.
    sigma
        The rewards' sub-Gaussian scale.
    delta
        A number in (0, 1], or a schedule of t = observations so far. By default 1/t.

    Examples
    --------
    >>> agent = UCB(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [1.2279, 0.8426]
    """

    def __init__(
        self,
        arms: ArmsLike,
        sigma: float = 1,
        delta: Schedule | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.sigma, self.delta = checks.number("sigma", sigma, above=0), delta
        super().__init__(arms, **options)
        self._knob(0.0)

    def _own_rule(self) -> Rule:
        return indices.UCB, 0, 0.0, self.sigma, False, compiled.NO_PRIOR

    def _is_scheduled(self) -> bool:
        return callable(self.delta)

    def _knob(self, t: float) -> float:
        return 0.0 if self.delta is None else _at("delta", self.delta, max(t, 1), _ABOVE_ZERO, 1.0)


class UCBTuned(_IndexRule):
    """UCB with each arm's own variance, for rewards in [0, 1]. See ``Agent`` for the arguments.

    Examples
    --------
    >>> agent = UCBTuned(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.7573, 0.6858]
    """

    def __init__(self, arms: ArmsLike, **options: Unpack[Options]) -> None:
        super().__init__(arms, replace(_bounded(1.0), needs="squares"), **options)

    def _own_rule(self) -> Rule:
        return indices.UCB_TUNED, 0, 0.0, 1.0, False, compiled.NO_PRIOR


class UCBV(_IndexRule):
    """The empirical Bernstein index, for rewards in [0, bound]. See ``Agent`` for the rest.

    Examples
    --------
    >>> UCBV(["a", "b"], bound=100).indices().tolist()
    [inf, inf]
    """

    def __init__(self, arms: ArmsLike, bound: float = 1, **options: Unpack[Options]) -> None:
        self.bound = checks.number("bound", bound, above=0)
        super().__init__(arms, replace(_bounded(self.bound), needs="squares"), **options)

    def _own_rule(self) -> Rule:
        return indices.UCB_V, 0, 0.0, self.bound, False, compiled.NO_PRIOR


class KLUCB(_IndexRule):
    """The largest mean q with n·d(m, q) ≤ log t + c·log log t.

    Parameters
    ----------
    arms, **options
        See ``Agent``.
    family
        ``"bernoulli"``, ``"poisson"``, ``"exponential"`` or ``"gaussian"``: the divergence d.
    c
        At least 0. The proofs use 3, and 0 does better.
    plus
        Put log(t/n) for log t.
    sigma
        The standard deviation of Gaussian rewards.
    bound
        With ``"bernoulli"``, take any reward in [0, bound], not only 0 and 1.

    Examples
    --------
    >>> agent = KLUCB(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.8207, 0.7133]
    """

    def __init__(
        self,
        arms: ArmsLike,
        family: str = "bernoulli",
        c: float = 0,
        plus: bool = False,
        *,
        sigma: float = 1,
        bound: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        rewards = families.family_named(family)
        self.family, self.c, self.plus = family, checks.number("c", c, least=0), bool(plus)
        self.sigma = checks.number("sigma", sigma, above=0)
        self.bound = None if bound is None else checks.number("bound", bound, above=0)
        if self.sigma != 1 and rewards is not families.GAUSSIAN:
            raise ValueError(f"sigma is for family='gaussian', not {family!r}")
        if self.bound is not None:
            if rewards is not families.BERNOULLI:
                raise ValueError(f"bound is for family='bernoulli', not {family!r}")
            rewards = replace(_bounded(self.bound), code=tally.BERNOULLI)
        super().__init__(arms, rewards, **options)

    def _own_rule(self) -> Rule:
        code, scale = self._history.family.code, self.bound or self.sigma
        return indices.KL_UCB, code, self.c, scale, self.plus, compiled.NO_PRIOR


class EmpiricalKLUCB(_IndexRule):
    """kl-UCB over all distributions on [0, bound]. It keeps each reward. See ``Agent`` too.

    Examples
    --------
    >>> agent = EmpiricalKLUCB(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.8207, 0.7133]
    """

    def __init__(self, arms: ArmsLike, bound: float = 1, **options: Unpack[Options]) -> None:
        self.bound = checks.number("bound", bound, above=0)
        super().__init__(arms, replace(_bounded(self.bound), needs="rewards"), **options)

    def _own_rule(self) -> Rule:
        return indices.EMPIRICAL_KL, 0, 0.0, self.bound, False, compiled.NO_PRIOR
