"""LinUCB, the frequentist policy for visitors who differ."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, final

import numpy as np

from pmbandit.agents.base import Agent
from pmbandit.agents.core import Options
from pmbandit.agents.rules import Rule, Situation
from pmbandit.agents.settings import Setting
from pmbandit.arms import ArmsLike, distinct_labels, is_one_label
from pmbandit.inputs import Input, Inputs
from pmbandit.numerics import ridge as kernels
from pmbandit.numerics import samples
from pmbandit.numerics.jit import Floats, Ints, Mask


@final
@dataclass(slots=True)
class Regressions:
    """All that LinUCB keeps of its rows: each arm's factor, as ``numerics.ridge`` describes it."""

    factors: Floats
    ridge: float

    @classmethod
    def empty(cls, arms: int, width: int, ridge: float) -> "Regressions":
        """No data yet."""
        return cls(np.tile(math.sqrt(ridge) * np.eye(width + 1, width + 2), (arms, 1, 1)), ridge)

    def added(self, arms: Ints, inputs: Floats, batch: Floats, fade: float) -> "Regressions":
        factors = kernels.added(self.factors, self.ridge, fade, arms, inputs, batch)
        return Regressions(factors, self.ridge)

    def with_row(self, arm: int, inputs: Floats, reward: float) -> "Regressions":
        factors = self.factors.copy()
        kernels.add_pulls(factors, arm, inputs, 0, 1.0, reward)
        return Regressions(factors, self.ridge)

    def moved(self, target: Ints, arms: int, recode: Callable[[Floats], Floats]) -> "Regressions":
        new = self.empty(arms, self.factors.shape[1] - 1, self.ridge)
        new.factors[target[target >= 0]] = self.factors[target >= 0]
        return new

    def saved(self) -> dict[str, Any]:
        return {"factors": self.factors}

    def restored(self, saved: Mapping[str, Any]) -> "Regressions":
        return Regressions(saved["factors"].reshape(self.factors.shape), self.ridge)


@dataclass(slots=True)
class UpperBound(Rule):
    """The largest upper bound of a ridge regression."""

    alpha: float
    sign: float
    has_indices = takes_many_visitors = True

    def _bounds(self, now: Situation) -> Floats:
        kept = now.observations.rows
        assert isinstance(kept, Regressions)
        assert now.inputs is not None
        return kernels.upper_bounds(kept.factors, now.inputs, self.alpha, self.sign)

    def indices(self, now: Situation, t: float) -> Floats:
        return self._bounds(now)[:, 0]

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        if (bounds := self._bounds(now)).shape[1] != n:
            return Rule.choose(self, now, n, mask)
        return samples.winners(bounds, mask, now.random.stream)


def _names(name: str, features: Any) -> list[Any]:
    if is_one_label(features):
        raise TypeError(f"{name} must be a list of the context's columns, not {features!r}")
    return distinct_labels(name, features).tolist()


class LinUCB(Agent):
    """A ridge regression for each arm, with the index x'θ + α·√(x'A⁻¹x). An intercept is added.

    Parameters
    ----------
    arms
        A number of arms, their labels, or a table.
    features
        The names of the context's columns. They must hold numbers, best of about unit scale.
    alpha
        The width of the bound. A smaller one explores less.
    ridge
        The penalty on each coefficient, the intercept too: A = ridge·I + Σ xx'.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> agent = LinUCB(["a", "b"], ["age"])
    >>> agent.update(["a", "b"], [1.0, 0.0], context={"age": 0.5})
    >>> agent.indices(context={"age": 0.5}).round(3).tolist()
    [1.301, 0.745]
    """

    features: Setting[list[Any]] = Setting(_names, fixed=True)
    alpha: Setting[float] = Setting(least=0)
    ridge: Setting[float] = Setting(fixed=True, above=0)

    def __init__(
        self,
        arms: ArmsLike,
        features: Sequence[str],
        alpha: float = 1,
        ridge: float = 1,
        **options: Unpack[Options],
    ) -> None:
        self.features, self.alpha, self.ridge = features, alpha, ridge
        super().__init__(arms, **options)

    def _new_rows(self, keep_rewards: bool) -> tuple[Inputs, Regressions]:
        kept = Regressions.empty(len(self.arms), len(self.features), self.ridge)
        return Inputs(map(Input, self.features)), kept

    def _built_in_rule(self) -> Rule:
        return UpperBound(self.alpha, self._sign)
