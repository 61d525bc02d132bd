"""The rules that decide from a posterior."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from pmbandit import checks
from pmbandit.agents import slates
from pmbandit.agents.rules import Compiled, Rule, Situation, sharing
from pmbandit.agents.sample import MOST_KEPT, Sample
from pmbandit.numerics import allocation, decisions, indices, samples
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import categorical, new_streams

_DECIDING_DRAWS = 2000
_MOST_SCORES = 20_000_000_000  # in one call, which then takes some minutes
_PULLS_FIRST = 20
_FADED_PULLS = 0.05
_PULLS_AT_PAR = 14  # With so many left, a unit of √v is worth one of regret. Set by simulation.


@dataclass(slots=True)
class Thompson(Rule):
    """The best arm of the mean of ``average`` draws. ``kernel`` makes those of a closed form."""

    draws: int | None
    average: int
    kernel: Compiled | None
    has_indices = takes_many_visitors = True

    def compiled(self) -> Compiled | None:
        return self.kernel

    def _scores(self, now: Situation, n: int, shared: Floats | None = None) -> Floats:
        """Those of n decisions, from fresh draws or from ``average`` points for each."""
        inputs, m = now.inputs, self.average
        if m > 1 and inputs is not None and len(inputs) > 1:
            inputs = inputs.repeat(m, axis=0)
        if shared is None:
            scores = now.posterior.draw(n * m, now.random, inputs)
        else:
            scores = now.posterior.scores(shared.reshape(n * m, -1), inputs)
        return scores if m == 1 else scores.reshape(-1, n, m).mean(axis=2)

    def _sample(self, now: Situation) -> Sample:
        """What the decisions' scores are drawn from."""
        sample, m = now.sample(), self.average
        if m == 1:
            return sample
        n, stream = len(sample.weights), new_streams(np.random.default_rng(0))
        picks = (categorical(stream, sample.weights, n) for _ in range(m))
        scores = sum(sample.scores.take(pick, axis=1) for pick in picks)
        return sample.with_scores(np.divide(scores, m), np.full(n, 1 / n))

    def indices(self, now: Situation, t: float) -> Floats:
        if self.kernel:
            return self.kernel.indices(now, t)
        return now.posterior.means(self._scores(now, 1)[:, 0])

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        if n > 1 and not self.draws:
            advice = "let the decisions share draws, as with ThompsonSampling(..., draws=10_000)"
            checks.fits("decisions times arms", n * len(mask), advice, _MOST_SCORES)
        if self.kernel:
            return self.kernel.choose(now, n, mask)
        if n == 1:
            return samples.winners(self._scores(now, 1), mask, now.random.stream)
        if now.inputs is None or len(now.inputs) == 1:
            return sharing(self.draws, now, n, partial(self._winners, now, mask))
        return self._winners(now, mask, n, self.draws)

    def _winners(self, now: Situation, mask: Mask, n: int, draws: int | None = None) -> Ints:
        """n choices, a few thousand at a time. Visitors who differ may share ``draws`` points."""
        m, inputs, out = self.average, now.inputs, []
        width = max(len(mask), now.posterior.model.size)
        step = max(1, min(now.posterior.most_draws(n * m), MOST_KEPT // width) // m)
        if inputs is not None and len(inputs) > 1:  # Each one's point is read while in the cache.
            step = min(step, 1024)
        if draws:
            slots = decisions.share_draws(n, draws, now.random.stream)
            used = int(slots.max()) + 1
            points = now.posterior.points(used * m, now.random).reshape(used, m, -1)
        for start in range(0, n, step):
            part = slice(start, start + step)
            here = now if inputs is None or len(inputs) == 1 else now.at(inputs[part])
            scores = self._scores(
                here, min(step, n - start), points[slots[part]] if draws else None
            )
            out.append(samples.winners(scores, mask, now.random.stream))
        return np.concatenate(out)

    def profitable(self, now: Situation, t: float, mask: Mask, thresholds: Floats) -> Mask:
        if self.kernel:
            return self.kernel.profitable(now, t, mask, thresholds)
        return Rule.profitable(self, now, t, mask, thresholds)

    def _never_zero(self, now: Situation, chances: Floats, mask: Mask) -> Floats:
        """Fresh draws can pick an arm that the estimate has not seen win."""
        if self.kernel:
            return np.where(mask, chances.clip(1e-15), 0.0)
        sample = now.sample()
        share = 0.0 if sample.is_exact and self.average == 1 else 1 / (len(sample.weights) + 1)
        return (1 - share) * chances + share * mask / max(int(mask.sum()), 1)

    def chances(self, now: Situation, mask: Mask) -> Floats:
        if self.average == 1:
            return self._never_zero(now, now.prob_best(mask), mask)
        return self._never_zero(now, self._sample(now).win_shares(mask), mask)

    def slate_chances(self, now: Situation, mask: Mask, n: int, floors: Floats) -> Floats | None:
        found = slates.by_race(now, mask, n, floors) if self.average == 1 else None
        if found is None:
            found = slates.by_draws(now, self._sample(now), mask, n, floors)
        return np.minimum(n * self._never_zero(now, found / n, mask), 1.0)

    def profitable_chances(
        self, now: Situation, t: float, mask: Mask, thresholds: Floats
    ) -> Floats:
        above = now.prob_above(thresholds)
        sure = (now.observations.pulls == 0) | np.isnan(above)
        if sure.all():
            return mask.astype(float)
        if self.average > 1:
            above = self._sample(now).above(thresholds)
        return np.where(sure, mask, self._never_zero(now, above * mask, mask))


def _evened(now: Situation, chances: Floats, mask: Mask, draws: int) -> Floats:
    """The chances with equal ones for equal arms, which the noise in a sample would tell apart."""
    sample = now.sample(draws)
    if closed := now.posterior.closed_form:
        data, scores = closed[1], np.empty((0, 0))
    else:
        data, scores = now.observations.table[:2], sample.scores
    samples.share_among_equals(chances, mask, data, scores, sample.weights)
    return chances


@dataclass(slots=True)
class Quantile(Rule):
    """Bayes-UCB from draws."""

    c: float
    has_indices = True

    def _scores(self, now: Situation, t: float) -> Floats:
        sample = now.sample(2 * _DECIDING_DRAWS)
        order = sample.derived("order", lambda: np.argsort(sample.scores, axis=1))
        tail = min(0.5, math.exp(-indices.exploration(t, self.c)))
        return samples.upper_quantiles(sample.scores, order, sample.weights, tail)

    def indices(self, now: Situation, t: float) -> Floats:
        return now.posterior.means(self._scores(now, t))

    def chances(self, now: Situation, mask: Mask) -> Floats:
        chances = self._scores(now, now.t)  # Means would round to ties in the tails of a link.
        decisions.share_lead(chances, mask)
        return _evened(now, chances, mask, 2 * _DECIDING_DRAWS)


@dataclass(slots=True)
class LeastRatio(Rule):
    """Information-directed sampling, for feedback in batches of ``batch``."""

    horizon: int | None
    batch: float

    def chances(self, now: Situation, mask: Mask) -> Floats:
        sample = now.sample(_DECIDING_DRAWS)
        worth = self.batch**-0.5  # of one pull in a batch
        spread = 1 - worth
        by_draw = sample.derived("by draw", lambda: np.ascontiguousarray(sample.means.T))

        def find_best() -> Ints:
            return samples.winners(sample.scores, mask, new_streams(np.random.default_rng(0)))

        best = sample.derived("best", find_best) if mask.all() else find_best()
        regret, gain = samples.regret_and_information(by_draw, best, sample.weights)
        if self.horizon is None:
            chances = samples.least_ratio(regret, gain, mask)
        else:
            left = max(self.horizon - now.observations.count, 0.0)
            chances = math.cbrt(worth * left / _PULLS_AT_PAR) * np.sqrt(gain) - regret
            decisions.share_lead(chances, mask)
            spread *= math.sqrt(left / self.horizon)
        if spread > 0:
            matching = samples.win_shares(sample.scores, sample.weights, mask)
            chances = (1 - spread) * chances + spread * matching
        return _evened(now, chances, mask, _DECIDING_DRAWS)


@dataclass(slots=True)
class LeaderOrChallenger(Rule):
    """Top-two sampling."""

    beta: float

    def chances(self, now: Situation, mask: Mask) -> Floats:
        prob_best = partial(now.prob_best, size=_DECIDING_DRAWS)
        best = prob_best(mask)
        if mask.sum() == 1:
            return best
        others = mask.copy()
        others[best.argmax()] = False
        is_unseen = best[others].sum() <= allocation.UNSEEN
        return allocation.top_two(best, prob_best(others) if is_unseen else best[:0], self.beta)


class Even(Rule):
    """The choices of one call go to all arms alike, in a random order."""

    takes_many_visitors = True

    def chances(self, now: Situation, mask: Mask) -> Floats:
        return mask / int(mask.sum())

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        out = np.empty(n, np.int64)
        allocation.deal(now.random.stream, mask, out)
        return out


@dataclass(slots=True)
class ImproperFirst(Rule):
    """Plays the arms whose posterior is improper or nearly so, and else follows ``rule``."""

    rule: Rule
    retries_faded: bool
    """Whether an arm counts as such once a discount has left next to nothing of its data."""

    @property
    def has_indices(self) -> bool:  # type: ignore[override]
        return self.rule.has_indices

    @property
    def takes_many_visitors(self) -> bool:  # type: ignore[override]
        return self.rule.takes_many_visitors

    def compiled(self) -> Compiled | None:
        # Kernels see to improper arms themselves, but not to faded ones.
        return None if self.retries_faded else self.rule.compiled()

    def _unknown(self, now: Situation) -> Mask | None:
        """The improper arms, or else the faded ones, if there are any."""
        if now.posterior.improper is not None or not self.retries_faded:
            return now.posterior.improper
        faded: Mask = now.observations.pulls < _FADED_PULLS
        return faded if faded.any() else None

    def _first(self, now: Situation, mask: Mask) -> Floats | None:
        posterior, unknown = now.posterior, self._unknown(now)
        if unknown is None or (not unknown[mask].any() and posterior.exists):
            return None
        first = unknown & mask
        if posterior.model.conjugate is None:
            # An arm that never pays may stay improper for ever, and must not take all the traffic.
            # With no posterior to go by, the arms then share it evenly.
            first &= now.observations.pulls < _PULLS_FIRST
        first = first if first.any() else mask
        return first / int(first.sum())

    def indices(self, now: Situation, t: float) -> Floats:
        if not now.posterior.exists:
            return np.full(len(now.observations.pulls), np.inf)
        values, unknown = self.rule.indices(now, t), self._unknown(now)
        return values if unknown is None else np.where(unknown, np.inf, values)

    def chances(self, now: Situation, mask: Mask) -> Floats:
        first = self._first(now, mask)
        return self.rule.chances(now, mask) if first is None else first

    def slate_chances(self, now: Situation, mask: Mask, n: int, floors: Floats) -> Floats | None:
        is_known = self._first(now, mask) is None
        return self.rule.slate_chances(now, mask, n, floors) if is_known else None

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        if self.compiled() or (first := self._first(now, mask)) is None:
            return self.rule.choose(now, n, mask)
        return categorical(now.random.stream, first, n)

    def profitable(self, now: Situation, t: float, mask: Mask, thresholds: Floats) -> Mask:
        if compiled := self.compiled():
            return compiled.profitable(now, t, mask, thresholds)
        return Rule.profitable(self, now, t, mask, thresholds)

    def profitable_chances(
        self, now: Situation, t: float, mask: Mask, thresholds: Floats
    ) -> Floats:
        if not now.posterior.exists:
            return mask.astype(float)
        chances = self.rule.profitable_chances(now, t, mask, thresholds)
        return (
            chances if (unknown := self._unknown(now)) is None else np.where(unknown, mask, chances)
        )
