"""The Bayesian policies."""

import math
from typing import Unpack

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike

from pmbandit import checks
from pmbandit.agents import compiled
from pmbandit.agents.bayesian import BayesianAgent, ModelOptions
from pmbandit.backends.base import Backend
from pmbandit.numerics import decisions, indices, samples
from pmbandit.numerics.indices import Rule
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import categorical, new_streams

_DECIDING_DRAWS = 2000
_PULLS_AT_PAR = 14  # with so many left, a unit of √v is worth one of regret; set by simulation


class _IndexPolicy(BayesianAgent):
    """An index that has a compiled rule in closed form, and else comes from draws."""

    def _closed_rule(self) -> Rule | None:
        raise NotImplementedError

    def _scores(self, t: float) -> Floats:
        """The indices from draws, on the scale of the model's scores."""
        raise NotImplementedError

    def _rule(self) -> Rule | None:
        return self._closed_rule()

    def compute_indices(self, t: float) -> ArrayLike:
        if rule := self._closed_rule():
            return compiled.indices(self, rule, t)
        return self.read_model.means(self._scores(t))

    def _profitable(self, t: float, mask: Mask, thresholds: Floats) -> Mask:
        if rule := self._closed_rule():
            return compiled.profitable(self, rule, t, mask, thresholds)
        return super()._profitable(t, mask, thresholds)


class ThompsonSampling(_IndexPolicy):
    """Plays each arm with the probability that it is best.

    Parameters
    ----------
    model, backend, **options
        See ``BayesianAgent``.
    draws
        The decisions of one ``select`` share this many joint draws (probability matching). By
        default each has a draw of its own.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = ThompsonSampling(pmb.models.bernoulli(["a", "b", "c"]), seed=1)
    >>> agent.update(["a", "b", "c"], [12, 15, 9], trials=100)
    >>> agent.prob_best().round(2).tolist()
    [0.25, 0.69, 0.06]
    """

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        draws: int | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.draws = None if draws is None else checks.whole("draws", draws)
        super().__init__(model, backend, **options)

    def _closed_rule(self) -> Rule | None:
        if (arms := self._belief.arms_in_closed_form) is None:
            return None
        return indices.THOMPSON, arms.family, float(self.draws or 0), 1.0, False, arms.prior

    def _scores(self, t: float) -> Floats:
        return self._belief.draw(1, self._stream, self._reading_rng)[:, 0]

    def _choose(self, n: int, mask: Mask) -> Ints:
        if rule := self._closed_rule():
            return compiled.choose(self, rule, 0.0, n, mask)
        if self.draws is None or n == 1:
            return self._winners(n, mask)
        slots = decisions.share_draws(n, self.draws, self._stream)
        return self._winners(int(slots.max()) + 1, mask)[slots]

    def _winners(self, n: int, mask: Mask) -> Ints:
        if n > 2000 and n > (most := self._belief.most_draws(n)):
            parts = [min(most, n - start) for start in range(0, n, most)]
            return np.concatenate([self._winners(part, mask) for part in parts])
        return samples.winners(self._belief.draw(n, self._stream, None), mask, self._stream)

    def _never_zero(self, chances: Floats, mask: Mask) -> Floats:
        """Fresh draws can pick an arm that the estimate has not seen win."""
        if self._belief.arms_in_closed_form is not None:
            return np.where(mask, chances.clip(1e-15), 0.0)
        sample = self._sample()
        share = 0.0 if sample.is_exact else 1 / (len(sample.weights) + 1)
        return (1 - share) * chances + share * mask / int(mask.sum())

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        return ThompsonSampling._chances(self, available)

    def _chances(self, mask: Mask) -> Floats:
        return self._never_zero(self._prob_best(mask), mask)

    def _profitable_chances(self, t: float, mask: Mask, thresholds: Floats) -> Floats:
        sure = self._history.pulls == 0
        if (improper := self._belief.improper()) is not None:
            sure |= improper | (self.read_model.conjugate is None)
        if sure.all():
            return mask.astype(float)
        return np.where(
            sure & mask, 1.0, self._never_zero(self._prob_above(thresholds) * mask, mask)
        )


class BayesUCB(_IndexPolicy):
    """Plays the largest posterior quantile at the level 1 − 1/(t·(log t)^c), at least the median.

    Parameters
    ----------
    model, backend, **options
        See ``BayesianAgent``.
    c
        At least 0. The proofs use 5, and 0 does better.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = BayesUCB(pmb.models.bernoulli(2))
    >>> agent.update([0, 1], [10, 108], trials=[20, 180])
    >>> agent.indices().round(4).tolist()
    [0.7576, 0.6897]
    """

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        c: float = 0,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.c = checks.number("c", c, least=0)
        super().__init__(model, backend, **options)

    def _closed_rule(self) -> Rule | None:
        if (arms := self._belief.arms_in_closed_form) is None:
            return None
        return indices.BAYES_UCB, arms.family, self.c, 1.0, False, arms.prior

    def _scores(self, t: float) -> Floats:
        sample = self._sample(2 * _DECIDING_DRAWS)
        order = sample.derived("order", lambda: np.argsort(sample.scores, axis=1))
        tail = min(0.5, math.exp(-indices.exploration(t, self.c)))
        return samples.upper_quantiles(sample.scores, order, sample.weights, tail)

    def _chances(self, mask: Mask) -> Floats:
        if rule := self._closed_rule():
            return compiled.chances(self, rule, 0.0, mask)
        chances = self._scores(float(self._history.pulls.sum()))
        decisions.share_lead(chances, mask)
        return chances

    def _choose(self, n: int, mask: Mask) -> Ints:
        if rule := self._closed_rule():
            return compiled.choose(self, rule, 0.0, n, mask)
        return categorical(self._stream, self._chances(mask), n)


class InformationDirected(BayesianAgent):
    """Plays the mix of arms that pays least regret for what it learns about the best arm.

    Feedback in batches of m rewards makes the later pulls of a batch less informative than the
    rule believes. A share of the decisions that grows with m therefore follows Thompson sampling.

    Parameters
    ----------
    model, backend, **options
        See ``BayesianAgent``.
    horizon
        The number of pulls in the whole experiment. Information is then priced by the pulls left to
        use it in, so the agent explores less as the end nears, and is greedy beyond it.
    batch
        The number of decisions between two updates. By default, the number of rewards that came
        in since the decision before.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = InformationDirected(pmb.models.bernoulli(["a", "b"]), horizon=100, seed=1)
    >>> agent.update(["a", "b"], [5, 30], trials=50)
    >>> agent.select()
    'b'
    """

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        horizon: int | None = None,
        *,
        batch: int | None = None,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.horizon = None if horizon is None else checks.whole("horizon", horizon)
        self.batch = None if batch is None else checks.whole("batch", batch)
        self._seen, self._last_batch = 0.0, math.inf
        super().__init__(model, backend, **options)

    def _batch(self) -> float:
        return self.batch or self._history.observations - self._seen or self._last_batch

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        sample, worth = self._sample(_DECIDING_DRAWS), self._batch() ** -0.5  # of a batch's pull
        spread = 1 - worth
        by_draw = sample.derived("by draw", lambda: np.ascontiguousarray(sample.means.T))

        def find_best() -> Ints:
            return samples.winners(sample.scores, available, new_streams(np.random.default_rng(0)))

        best = sample.derived("best", find_best) if available.all() else find_best()
        regret, gain = samples.regret_and_information(by_draw, best, sample.weights)
        if self.horizon is None:
            chances = samples.least_ratio(regret, gain, available)
        else:
            left = max(self.horizon - self._history.observations, 0.0)
            chances = math.cbrt(worth * left / _PULLS_AT_PAR) * np.sqrt(gain) - regret
            decisions.share_lead(chances, available)
            spread *= math.sqrt(left / self.horizon)
        if spread > 0:
            matching = samples.win_shares(sample.scores, sample.weights, available)
            chances = (1 - spread) * chances + spread * matching
        return chances

    def _decide(self, n: int, mask: Mask) -> Ints:
        choices = super()._decide(n, mask)
        self._seen, self._last_batch = self._history.observations, self._batch()
        return choices


class TopTwo(BayesianAgent):
    """Finds the best arm quickly, by playing the leader and its challengers.

    Parameters
    ----------
    model, backend, **options
        See ``BayesianAgent``.
    beta
        The chance of playing a Thompson draw's best arm, rather than the best arm of a draw in
        which another wins.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = TopTwo(pmb.models.bernoulli(["a", "b"]))
    >>> agent.update(["a", "b"], [5, 30], trials=50)
    >>> agent.probabilities().round(3).tolist()
    [0.5, 0.5]
    """

    def __init__(
        self,
        model: pm.Model,
        backend: str | Backend = "auto",
        beta: float = 0.5,
        **options: Unpack[ModelOptions],
    ) -> None:
        self.beta = checks.number("beta", beta, least=0, most=1)
        super().__init__(model, backend, **options)

    def compute_probabilities(self, available: Mask) -> ArrayLike:
        best = self._prob_best(available, _DECIDING_DRAWS)
        if available.sum() == 1:
            return best
        leader = int(best.argmax())
        others, rest = available.copy(), best.copy()
        others[leader], rest[leader] = False, 0.0
        # Where no other arm is seen to win, the challenger is a draw's runner-up.
        challenger = (
            rest / rest.sum() if rest.sum() > 1e-12 else self._prob_best(others, _DECIDING_DRAWS)
        )
        odds = rest / (1 - rest)
        second: Floats = best[leader] * challenger + best * (odds.sum() - odds)
        return self.beta * best + (1 - self.beta) * second
