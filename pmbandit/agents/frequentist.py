"""Policies that need no model."""

from dataclasses import replace
from typing import Unpack

import pandas as pd

from pmbandit import families
from pmbandit.agents.base import Agent
from pmbandit.agents.core import Options
from pmbandit.agents.rules import Compiled
from pmbandit.agents.schedules import Schedule, checked_schedule, with_time
from pmbandit.agents.settings import Setting
from pmbandit.arms import ArmsLike
from pmbandit.numerics import indices, tally


class _ValuePolicy(Agent):
    """A policy that acts on each arm's estimated value."""

    step_size: Setting[float | None] = Setting(optional=True, fixed=True, above=0, most=1)

    def _step_size(self) -> float:
        return self.step_size or 0.0

    def summary(self) -> pd.DataFrame:
        """Each arm's pulls, total and mean reward, and the ``estimate`` that the rule acts on."""
        with self._lock:
            table, by_steps = super().summary(), self._observations.table[tally.ESTIMATE].copy()
        return table.assign(estimate=by_steps if self.step_size else table["mean"].fillna(0.0))


class EpsilonGreedy(_ValuePolicy):
    """With probability ε any arm, else the one with the best estimate.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    epsilon
        A number in [0, 1], or a schedule of t = observations so far + 1.
    step_size
        Move estimates by this constant step, in place of taking means. They start at 0.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = EpsilonGreedy(["a", "b"], epsilon=0.2)
    >>> agent.update("b", 1)
    >>> agent.probabilities().tolist()
    [0.1, 0.9]
    """

    epsilon: Setting[Schedule] = Setting(checked_schedule)

    def __init__(
        self,
        arms: ArmsLike,
        epsilon: Schedule = 0.1,
        step_size: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.epsilon, self.step_size = epsilon, step_size
        super().__init__(arms, **options)

    def _built_in_rule(self) -> Compiled:
        kernel = self._kernel(indices.EPSILON, by_steps=self.step_size is not None)
        return Compiled(kernel, with_time("epsilon", self.epsilon, lambda t: t + 1))


class Softmax(_ValuePolicy):
    """Each arm with a chance proportional to exp(estimate / temperature).

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    temperature
        A number above 0, or a schedule of t = observations so far + 1.
    step_size
        As in ``EpsilonGreedy``.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = Softmax(2, temperature=0.5)
    >>> agent.update([0, 1], [5000, 5001])
    >>> agent.probabilities().round(4).tolist()
    [0.1192, 0.8808]
    """

    temperature: Setting[Schedule] = Setting(checked_schedule)

    def __init__(
        self,
        arms: ArmsLike,
        temperature: Schedule = 0.1,
        step_size: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.temperature, self.step_size = temperature, step_size
        super().__init__(arms, **options)

    def _built_in_rule(self) -> Compiled:
        kernel = self._kernel(indices.SOFTMAX, by_steps=self.step_size is not None)
        return Compiled(kernel, with_time("temperature", self.temperature, lambda t: t + 1))


def _bounded(bound: float) -> families.Family:
    return replace(families.ANY, name="bounded", low=0.0, high=bound)


class UCB(Agent):
    """The index m + √(2σ² log(1/δ)/n). UCB1 is the default; σ = ½ suits rewards in [0, 1].

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    sigma
        The rewards' sub-Gaussian scale.
    delta
        A number in (0, 1], or a schedule of t = observations so far. By default 1/t.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = UCB(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [1.2279, 0.8426]
    """

    sigma: Setting[float] = Setting(above=0)
    delta: Setting[Schedule | None] = Setting(checked_schedule, optional=True)

    def __init__(
        self,
        arms: ArmsLike,
        sigma: float = 1,
        delta: Schedule | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.sigma, self.delta = sigma, delta
        super().__init__(arms, **options)

    def _built_in_rule(self) -> Compiled:
        delta = with_time("delta", self.delta or 0.0, lambda t: max(t, 1))
        return Compiled(self._kernel(indices.UCB, scale=self.sigma), delta)


class UCBTuned(Agent):
    """UCB with each arm's own variance, for rewards in [0, 1].

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = UCBTuned(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.7573, 0.6858]
    """

    def __init__(self, arms: ArmsLike, **options: Unpack[Options]) -> None:
        super().__init__(arms, replace(_bounded(1.0), needs="squares"), **options)

    def _built_in_rule(self) -> Compiled:
        return Compiled(self._kernel(indices.UCB_TUNED))


class UCBV(Agent):
    """The empirical Bernstein index, for rewards in [0, bound].

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    bound
        The largest possible reward.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> UCBV(["a", "b"], bound=100).indices().tolist()
    [inf, inf]
    """

    bound: Setting[float] = Setting(fixed=True, above=0)

    def __init__(self, arms: ArmsLike, bound: float = 1, **options: Unpack[Options]) -> None:
        self.bound = bound
        super().__init__(arms, replace(_bounded(self.bound), needs="squares"), **options)

    def _built_in_rule(self) -> Compiled:
        return Compiled(self._kernel(indices.UCB_V, scale=self.bound))


class KLUCB(Agent):
    """The largest mean q with n·d(m, q) ≤ log t + c·log log t.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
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
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = KLUCB(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.8207, 0.7133]
    """

    family: Setting[str] = Setting(lambda _, family: str(family), fixed=True)
    c: Setting[float] = Setting(least=0)
    plus: Setting[bool] = Setting(lambda _, plus: bool(plus))
    sigma: Setting[float] = Setting(above=0)
    bound: Setting[float | None] = Setting(optional=True, fixed=True, above=0)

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
        self.family, self.c, self.plus, self.sigma, self.bound = family, c, plus, sigma, bound
        if self.sigma != 1 and rewards is not families.GAUSSIAN:
            raise ValueError(f"sigma is for family='gaussian', not {family!r}")
        if self.bound is not None:
            if rewards is not families.BERNOULLI:
                raise ValueError(f"bound is for family='bernoulli', not {family!r}")
            rewards = replace(_bounded(self.bound), code=tally.BERNOULLI)
        super().__init__(arms, rewards, **options)

    def _built_in_rule(self) -> Compiled:
        code, scale = self._observations.family.code, self.bound or self.sigma
        return Compiled(self._kernel(indices.KL_UCB, code, scale, self.c, self.plus))


class EmpiricalKLUCB(Agent):
    """The kl-UCB index over all distributions on [0, bound]. It keeps each reward.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    bound
        The largest possible reward.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = EmpiricalKLUCB(2)
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.8207, 0.7133]
    """

    bound: Setting[float] = Setting(fixed=True, above=0)

    def __init__(self, arms: ArmsLike, bound: float = 1, **options: Unpack[Options]) -> None:
        self.bound = bound
        super().__init__(arms, replace(_bounded(self.bound), needs="rewards"), **options)

    def _built_in_rule(self) -> Compiled:
        return Compiled(self._kernel(indices.EMPIRICAL_KL, scale=self.bound))
