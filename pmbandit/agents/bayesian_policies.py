"""The Bayesian policies."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import pymc as pm

from pmbandit import checks
from pmbandit.agents import bayesian_rules as rules
from pmbandit.agents.bayesian import BayesianAgent, ModelOptions
from pmbandit.agents.rules import Rule, Situation
from pmbandit.agents.settings import Setting
from pmbandit.backends.base import Backend
from pmbandit.numerics import indices
from pmbandit.numerics.jit import Floats, Ints, Mask


class ThompsonSampling(BayesianAgent):
    """Plays each arm with the probability that it is best.

    Parameters
    ----------
    model, backend
        See ``BayesianAgent``.
    draws
        The decisions of one ``select`` share this many joint draws (probability matching). By
        default each has a draw of its own.
    average
        Decide on the mean of this many draws, which explores less: with 4, as if the posterior
        were half as wide. The posterior itself, and all that is read from it, stay as they are.
    **options
        The keywords of ``BayesianAgent`` and ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = ThompsonSampling(pmb.models.bernoulli(["a", "b", "c"]), seed=1)
    >>> agent.update(["a", "b", "c"], [12, 15, 9], trials=100)
    >>> agent.prob_best().round(2).tolist()
    [0.25, 0.69, 0.06]
    """

    draws: Setting[int | None] = Setting(checks.whole, optional=True)
    average: Setting[int] = Setting(checks.whole)

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        draws: int | None = None,
        *,
        average: int = 1,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.draws, self.average = draws, average
        super().__init__(model, backend, **options)

    def _built_in_rule(self) -> Rule:
        draws, average = self.draws, self.average
        kernel = self._closed_form(indices.THOMPSON, draws=draws or 0) if average == 1 else None
        return rules.Thompson(draws, average, kernel)


class BayesUCB(BayesianAgent):
    """Plays the largest posterior quantile at the level 1 − 1/(t·(log t)^c), at least the median.

    Parameters
    ----------
    model, backend
        See ``BayesianAgent``.
    c
        At least 0. The proofs use 5, and 0 does better.
    **options
        The keywords of ``BayesianAgent`` and ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = BayesUCB(pmb.models.bernoulli(2))
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.7576, 0.6897]
    """

    c: Setting[float] = Setting(least=0)

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        c: float = 0,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.c = c
        super().__init__(model, backend, **options)

    def _built_in_rule(self) -> Rule:
        return self._closed_form(indices.BAYES_UCB, c=self.c) or rules.Quantile(self.c)


class InformationDirected(BayesianAgent):
    """Plays the mix of arms that pays least regret for what it learns about the best arm.

    Feedback in batches of m rewards makes the later pulls of a batch less informative than the
    rule believes. A share of the decisions that grows with m therefore follows Thompson sampling.

    Parameters
    ----------
    model, backend
        See ``BayesianAgent``.
    horizon
        The number of pulls in the whole experiment. Information is then priced by the pulls left to
        use it in, so the agent explores less as the end nears, and is greedy beyond it.
    batch
        The number of decisions between two updates. By default, the number of rewards that came
        in since the decision before.
    **options
        The keywords of ``BayesianAgent`` and ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = InformationDirected(pmb.models.bernoulli(["a", "b"]), horizon=100, seed=1)
    >>> agent.update(["a", "b"], [5, 30], trials=50)
    >>> agent.select()
    'b'
    """

    horizon: Setting[int | None] = Setting(checks.whole, optional=True)
    batch: Setting[int | None] = Setting(checks.whole, optional=True)
    _memory: tuple[float, float]
    """The number of observations at the last decision, and the size of the batch before it."""

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        horizon: int | None = None,
        *,
        batch: int | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.horizon, self.batch, self._memory = horizon, batch, (0.0, math.inf)
        super().__init__(model, backend, **options)

    def _built_in_rule(self) -> rules.LeastRatio:
        seen, last_batch = self._memory
        batch = self.batch or self._observations.count - seen or last_batch
        return rules.LeastRatio(self.horizon, batch)

    def _keep_rule(self) -> Rule:
        rule = super()._keep_rule()
        self._kept_rule = None  # The size of the batch changes with the data.
        return rule

    def _decide(
        self, rule: Rule, now: Situation, n: int, mask: Mask, inputs: Floats | None
    ) -> Ints:
        choices = super()._decide(rule, now, n, mask, inputs)
        self._memory = self._observations.count, self._built_in_rule().batch
        return choices

    def saved_parts(self) -> dict[str, Any]:
        contents = super().saved_parts()
        contents["policy"]["memory"] = dict(zip(("seen", "last_batch"), self._memory, strict=True))
        return contents

    def restore_parts(self, contents: Mapping[str, Any]) -> None:
        super().restore_parts(contents)
        memory = contents["policy"]["memory"]
        self._memory = memory["seen"], memory["last_batch"]


class TopTwo(BayesianAgent):
    """Finds the best arm quickly, by playing the leader and its challengers.

    Parameters
    ----------
    model, backend
        See ``BayesianAgent``.
    beta
        The chance of playing a Thompson draw's best arm, rather than the best arm of a draw in
        which another wins.
    **options
        The keywords of ``BayesianAgent`` and ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = TopTwo(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [5, 30], trials=50)
    >>> agent.probabilities().round(3).tolist()
    [0.5, 0.5]
    """

    beta: Setting[float] = Setting(least=0, most=1)

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        beta: float = 0.5,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.beta = beta
        super().__init__(model, backend, **options)

    def _built_in_rule(self) -> Rule:
        return rules.LeaderOrChallenger(self.beta)


class EvenSplit(BayesianAgent):
    """Gives all arms the same share whatever the data say, and analyses them with a model.

    It is the classical A/B test, to set beside a bandit. The decisions of one ``select`` are as
    even as their number allows, in a random order.

    Parameters
    ----------
    model, backend, arms, min_admissible
        See ``BayesianAgent``.
    **options
        The keywords of ``Agent``, such as ``seed`` and ``floor``.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> sorted(EvenSplit(pmb.models.bernoulli(["a", "b"])).select(4).tolist())
    ['a', 'a', 'b', 'b']
    """

    def _built_in_rule(self) -> Rule:
        return rules.Even()
