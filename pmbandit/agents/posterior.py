"""A posterior as a value: a read model, a backend and its state, given some observations."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit.agents.randomness import Randomness
from pmbandit.backends.base import Backend, State
from pmbandit.history import Observations, Statistics
from pmbandit.models.conjugacy import ConjugateArms
from pmbandit.models.improper import improper_arms
from pmbandit.models.reader import ReadModel
from pmbandit.numerics import conjugate, samples
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.random import categorical

READING_DRAWS = 40_000
"""Draws behind a reported figure, from a backend without a sample of its own."""
_MOST_NUMBERS = 4_000_000  # draws times arms, in one array


@dataclass(slots=True)
class Sample:
    """Weighted joint draws."""

    model: ReadModel
    points: Floats
    weights: Floats
    is_exact: bool
    """Whether decisions are drawn from this very sample, not from fresh draws."""
    improper: Mask | None = None
    cache: dict[str, Any] = field(default_factory=dict)
    """What follows from the points alone, shared with later samples that only weigh them anew."""

    def derived[T](self, key: str, compute: Callable[[], T]) -> T:
        """What ``compute`` returned the first time for this key."""
        if key not in self.cache:
            self.cache[key] = compute()
        value: T = self.cache[key]
        return value

    @property
    def scores(self) -> Floats:
        """Numbers in the order of the mean rewards, of shape (arms, draws); NaN if improper."""
        compute = self.model.defined_scores if self.improper is None else self.model.scores
        return self.derived("scores", lambda: compute(self.points))

    @property
    def means(self) -> Floats:
        """The mean rewards, of shape (arms, draws)."""
        return self.derived("means", lambda: self.model.means(self.scores))


@dataclass(slots=True)
class Posterior:
    """It never changes, but remembers what it has computed.

    Independent arms have a posterior each, so the others can be read while some are ``improper``.
    In any other model, one improper arm leaves nothing to draw from.
    """

    model: ReadModel
    backend: Backend
    state: State
    statistics: Statistics
    version: tuple[int, float] | None = None
    """That of the observations which the state has seen."""
    improper: Mask | None = None
    """The arms whose posterior is not yet a distribution, or None if there are none."""
    held: Sample | None = None
    """The backend's own sample, if it has one."""
    drawn: dict[int, Sample] = field(default_factory=dict)
    successor: tuple["Posterior", Any] | None = None
    """The latest result of ``given``, with the state in which it left the generator."""

    @classmethod
    def start(cls, model: ReadModel, backend: Backend, rng: Generator) -> "Posterior":
        """Before any fit."""
        return cls(model, backend, backend.start(model, rng), Statistics.empty(model.arms))

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.model, self.backend, self.state, self.statistics, self.version
        return _unpickled, (*parts, self.improper)

    def given(self, observations: Observations, rng: Generator | None) -> "Posterior":
        """The posterior after these observations. Without ``rng``, the state has seen them.

        A reading computes it with a copy of the generator. The next decision then finds it done,
        and moves its generator on as if it had done the work, so reading changes no decision.
        """
        if (version := observations.version) == self.version:
            return self
        if rng is not None and self.successor and self.successor[0].version == version:
            known, rng.bit_generator.state = self.successor
            return known
        model, state = self.model, self.state
        statistics = model.completed(observations.statistics())
        improper = improper_arms(model, statistics)
        if improper is None and rng is not None:
            state = self.backend.update(model, state, statistics, rng)
        new = Posterior(model, self.backend, state, statistics, version, improper)
        new.hold_sample(self.held)
        self.successor = None if rng is None else (new, rng.bit_generator.state)
        return new

    def hold_sample(self, earlier: Sample | None) -> None:
        """Take up the backend's own sample, with what is known of its points."""
        if self.improper is None and (atoms := self.backend.atoms(self.model, self.state)):
            cache = earlier.cache if earlier and earlier.points is atoms[0] else {}
            self.held = Sample(self.model, *atoms, True, None, cache)

    @property
    def exists(self) -> bool:
        """Whether any arm has a posterior."""
        return self.improper is None or not (self.model.conjugate is None or self.improper.all())

    def covers(self, mask: Mask) -> bool:
        """Whether there is a posterior, and all the arms in ``mask`` have one."""
        return self.improper is None or (self.exists and not self.improper[mask].any())

    def require(self, mask: Mask) -> None:
        """Raise unless ``covers`` holds."""
        if self.improper is not None and not self.covers(mask):
            label = self.model.labels[np.argmax(self.improper * (1 + mask))]
            raise ValueError(
                f"the posterior of the arm {label!r} is still improper: it needs more rewards, or "
                f"a proper prior on {self.model.prior.flat[0]!r}"
            )

    @property
    def closed_arms(self) -> ConjugateArms | None:
        """The conjugate arms, if the backend lets rules use them in place of draws."""
        return self.model.conjugate if self.backend.closed_form(self.model) else None

    @property
    def closed_form(self) -> tuple[int, Floats] | None:
        """The family and each arm's posterior, as ``numerics.conjugate`` takes them, if known."""
        arms = self.closed_arms
        return None if arms is None else (arms.family, arms.posteriors(self.statistics))

    def most_draws(self, wanted: int) -> int:
        """As many draws as wanted, or as fit in memory."""
        return min(wanted, max(2000, _MOST_NUMBERS // max(self.model.arms, self.model.size)))

    def _fresh(self, n: int, rng: Generator) -> Sample:
        model = self.model
        if self.improper is not None and model.conjugate is not None:
            points = model.conjugate.draw(self.statistics, n, rng)
        else:
            points = np.asarray(self.backend.draw(model, self.state, n, rng), dtype=np.float64)
        if points.shape != (n, model.size):
            raise ValueError(
                f"{type(self.backend).__name__}.draw must return shape {(n, model.size)}, "
                f"not {points.shape}; model.points({{name: values}}) makes such an array"
            )
        return Sample(model, points, np.full(n, 1 / n), False, self.improper)

    def draw(self, n: int, random: Randomness) -> Floats:
        """The scores of n joint draws, of shape (arms, n)."""
        if (held := self.held) is None:
            return self._fresh(n, random.for_backend).scores
        chosen = categorical(random.stream, held.weights, n)
        if self.model.latent is None:  # A graph's overhead is paid once per move, not per draw.
            return held.scores.take(chosen, axis=1)
        return self.model.defined_scores(held.points[chosen])

    def sample(self, random: Randomness, size: int = READING_DRAWS) -> Sample:
        """The backend's own sample, or else ``size`` draws that stay the same until new data."""
        if self.held is None and size not in self.drawn:
            rng = np.random.default_rng([random.sample_seed, int((self.version or (0, 0))[1])])
            self.drawn[size] = self._fresh(self.most_draws(size), rng)
        return self.held or self.drawn[size]

    def prob_best(self, random: Randomness, mask: Mask, size: int = READING_DRAWS) -> Floats:
        """Each arm's chance of having the largest mean among those in ``mask``."""
        if (closed := self.closed_form) and conjugate.can_race(*closed, mask):
            return conjugate.prob_best(*closed, mask)
        sample = self.sample(random, size)
        return samples.win_shares(sample.scores, sample.weights, mask)

    def prob_above(self, random: Randomness, levels: Floats) -> Floats:
        """Each arm's chance of a mean that reaches its level; NaN where there is no posterior."""
        if not self.exists:
            return np.full(len(levels), np.nan)
        if closed := self.closed_form:
            above = conjugate.exceedance(*closed, levels)
        else:
            sample = self.sample(random)
            above = np.minimum((sample.means >= levels[:, None]) @ sample.weights, 1.0)
        return above if self.improper is None else np.where(self.improper, np.nan, above)


def _unpickled(*parts: Any) -> Posterior:
    posterior = Posterior(*parts)
    if posterior.version is not None:
        posterior.hold_sample(None)
    return posterior
