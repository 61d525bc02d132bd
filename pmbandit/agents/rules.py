"""Rules: from statistics or draws, a mask and random numbers to choices and their chances.

A rule always seeks the largest. Where lower rewards are better, the draws, indices and thresholds
that it deals in are those of the rewards times −1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pmbandit.agents.randomness import Randomness
from pmbandit.numerics import conjugate, decisions, race
from pmbandit.numerics.indices import EMPIRICAL_KL, EPSILON, SOFTMAX, CompiledRule, fill_indices
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.random import categorical
from pmbandit.observations import Observations

if TYPE_CHECKING:  # It loads PyMC, which frequentist agents do without.
    from pmbandit.agents.posterior import Posterior
    from pmbandit.agents.sample import Sample

READING_DRAWS = 40_000
"""Draws behind a reported figure, from a backend without a sample of its own."""
_REPEATS = 4000  # of a user's random rule, to estimate its probabilities


class Situation(NamedTuple):
    """What a rule decides from."""

    observations: Observations
    random: Randomness
    fitted: "Posterior | None" = None
    inputs: Floats | None = None
    """One visitor's row, or a row for each decision. None stands for all visitors seen."""
    most_draws: int | None = None
    """A limit on the draws behind a figure, where a call reads those of many visitors."""

    def at(self, inputs: Floats | None) -> "Situation":
        """The same for other visitors."""
        return Situation(self.observations, self.random, self.fitted, inputs, self.most_draws)

    def sample(self, size: int = READING_DRAWS) -> "Sample":
        """Draws of the visitor's mean rewards, which stay the same until new data."""
        return self.posterior.sample(self.random, min(size, self.most_draws or size), self.inputs)

    def prob_best(self, mask: Mask, size: int = READING_DRAWS) -> Floats:
        """Each arm's chance of having the largest mean among those in ``mask``."""
        if (closed := self.posterior.closed_form) and race.can_race(*closed, mask):
            return np.asarray(race.race(*closed, mask, self.posterior.sign)[0])
        return self.sample(size).win_shares(mask)

    def prob_above(self, levels: Floats) -> Floats:
        """Each arm's chance of a mean that reaches its level; NaN where there is no posterior."""
        if not (posterior := self.posterior).exists:
            return np.full(len(levels), np.nan)
        if closed := posterior.closed_form:
            above = conjugate.exceedance(*closed, levels, posterior.sign)
        else:
            above = self.sample().above(levels)
        return above if posterior.improper is None else np.where(posterior.improper, np.nan, above)

    def prob_admissible(self) -> Floats:
        """Each arm's chance of meeting the constraint; for all visitors, its least among them."""
        return self.posterior.prob_admissible(self.random, self.inputs)

    @property
    def posterior(self) -> "Posterior":
        """The posterior given the observations. A compiled rule decides without it."""
        assert self.fitted is not None
        return self.fitted

    @property
    def t(self) -> float:
        """The number of observations, discounted."""
        return float(self.observations.pulls.sum())


class Rule:
    """A record of settings. A rule writes ``indices`` or ``chances``, and the rest follows."""

    has_indices = False
    takes_many_visitors = False
    """Whether ``choose`` takes a row of inputs for each decision. Else it gets one visitor."""

    def compiled(self) -> "Compiled | None":
        """The kernel that makes this rule's choices, if there is one."""
        return None

    def indices(self, now: Situation, t: float) -> Floats:
        """Each arm's index at time t."""
        raise TypeError(
            "this policy has no indices: use a UCB rule, BayesUCB or ThompsonSampling, or write "
            "compute_indices(self, t)"
        )

    def chances(self, now: Situation, mask: Mask) -> Floats:
        """Each arm's chance of being chosen among those in ``mask``."""
        chances = self.indices(now, now.t)
        decisions.share_lead(chances, mask)
        return chances

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        """The positions of n choices."""
        return categorical(now.random.stream, self.chances(now, mask), n)

    def slate_chances(self, now: Situation, mask: Mask, n: int, floors: Floats) -> Floats | None:
        """Each arm's chance of being among n distinct choices, if the rule has a quick way."""
        return None

    def profitable(self, now: Situation, t: float, mask: Mask, thresholds: Floats) -> Mask:
        """The arms in ``mask`` that have no data, or whose index reaches their threshold."""
        played: Mask = (now.observations.pulls == 0) | (self.indices(now, t) >= thresholds)
        return mask & played

    def profitable_chances(
        self, now: Situation, t: float, mask: Mask, thresholds: Floats
    ) -> Floats:
        """Each arm's chance of being among ``profitable``."""
        return _averaged(now, mask, lambda: self.profitable(now, t, mask, thresholds).astype(float))


def _averaged(now: Situation, mask: Mask, compute: Callable[[], Floats]) -> Floats:
    """The value of ``compute``, or an estimate of its mean if it draws random numbers."""
    before, out = now.random.position(), compute()
    if now.random.position() == before or not mask.any():
        return out
    return (out + sum(compute() for _ in range(_REPEATS)) + mask / mask.sum()) / (_REPEATS + 2)


def sharing(draws: int | None, now: Situation, n: int, choose: Callable[[int], Ints]) -> Ints:
    """n choices, each of which repeats one of ``draws`` independent choices at random."""
    if draws is None or n == 1:
        return choose(n)
    slots = decisions.share_draws(n, draws, now.random.stream)
    return choose(int(slots.max()) + 1)[slots]


@dataclass(slots=True)
class Compiled(Rule):
    """A rule that kernels follow, in a live agent as in a simulation."""

    kernel: CompiledRule
    schedule: Callable[[float], float] | float = 0.0
    """The rule's ε, temperature or δ, or a function of the observations so far that gives it."""

    @property
    def has_indices(self) -> bool:  # type: ignore[override]
        return self.kernel.kind not in (EPSILON, SOFTMAX)

    def compiled(self) -> "Compiled":
        return self

    def shortcut(self, floor: float) -> Callable[..., int] | None:
        """A function of the table and the stream that makes one choice among all arms."""
        if callable(self.schedule) or self.kernel.kind == EMPIRICAL_KL:
            return None
        return partial(decisions.direct_choose_one(), self.kernel, self.schedule, floor)

    def _call(
        self, function: Callable[..., None], now: Situation, t: float | None, *rest: object
    ) -> None:
        """Call a kernel on the data. Those that give indices take the time too."""
        value = self.schedule
        if callable(value):
            value = value(now.t if t is None else t)
        data = now.observations
        function(self.kernel, value, *(() if t is None else (t,)), data.table, data.kept, *rest)

    def indices(self, now: Situation, t: float) -> Floats:
        if not self.has_indices:
            return Rule.indices(self, now, t)
        out = np.empty(len(now.observations.pulls))
        self._call(fill_indices, now, t, np.ones(len(out), bool), now.random.stream, out, False)
        return out

    def chances(self, now: Situation, mask: Mask) -> Floats:
        out = np.empty(len(mask))
        self._call(decisions.fill_chances, now, None, mask, now.random.stream, out)
        return out

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        out = np.empty(n, np.int64)
        self._call(decisions.choose, now, None, mask, now.random.stream, out)
        return out

    def profitable(self, now: Situation, t: float, mask: Mask, thresholds: Floats) -> Mask:
        out, unknown, stream = np.empty_like(mask), np.full(len(mask), np.nan), now.random.stream
        self._call(decisions.fill_profitable, now, t, mask, thresholds, stream, unknown, out)
        return out


@dataclass(slots=True)
class UsersRule(Rule):
    """A rule that calls the methods of a user's subclass, and checks what they give."""

    compute_indices: Callable[[Situation, float], ArrayLike]
    compute_probabilities: Callable[[Situation, Mask], ArrayLike]
    draws: int | None
    has_indices: bool

    def indices(self, now: Situation, t: float) -> Floats:
        return _by_arm(now, "compute_indices", self.compute_indices(now, t))

    def _once(self, now: Situation, mask: Mask) -> Floats:
        given = _by_arm(now, "compute_probabilities", self.compute_probabilities(now, mask.copy()))
        chances = np.where(mask, given, 0.0)
        if chances.min() < 0 or not 0 < chances.sum() < np.inf:
            raise ValueError(
                "compute_probabilities must give finite weights of at least 0, and more to some "
                f"available arm, not {given}"
            )
        return chances / float(chances.sum())

    def chances(self, now: Situation, mask: Mask) -> Floats:
        return _averaged(now, mask, lambda: self._once(now, mask))

    def choose(self, now: Situation, n: int, mask: Mask) -> Ints:
        def independently(n: int) -> Ints:
            stream, before = now.random.stream, n > 1 and now.random.position()
            chances = self._once(now, mask)
            is_random = n > 1 and now.random.position() != before
            choices = categorical(stream, chances, n)
            for i in range(1, n if is_random else 1):  # A random rule decides anew each time.
                choices[i] = categorical(stream, self._once(now, mask), 1)[0]
            return choices

        return sharing(self.draws, now, n, independently)


def _by_arm(now: Situation, method: str, values: ArrayLike) -> Floats:
    array, pulls = np.array(values, dtype=np.float64), now.observations.pulls
    if array.shape == pulls.shape and now.fitted and now.fitted.improper is not None:
        array[now.fitted.improper] = 0.0  # Their draws are NaN, and another rule plays them.
    if array.shape != pulls.shape or np.isnan(array).any():
        raise ValueError(f"{method} must give one number per arm and no NaN, not {values!r}")
    return array
