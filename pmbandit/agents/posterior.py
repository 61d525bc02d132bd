"""A posterior as a value: a read model, a backend and its state, given some observations."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.agents.averaging import least_admissible, mean_over_visitors, visitors_evaluated
from pmbandit.agents.randomness import Randomness
from pmbandit.agents.sample import MOST_KEPT, Sample, means_of, signed
from pmbandit.backends.base import Backend, State
from pmbandit.history import Statistics
from pmbandit.models.conjugacy import ConjugateArms
from pmbandit.models.improper import improper_arms
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.random import categorical, new_streams
from pmbandit.observations import Observations
from pmbandit.progress import Activity

_MOST_NUMBERS = 4_000_000  # draws times arms, in one array
_MOST_AVERAGED = 40_000_000  # draws times arms times visitors
_MOST_DRAWN, _FEWEST_DRAWS = 50_000_000, 200  # numbers that a sample keeps, and its draws
_CONSTRAINT_DRAWS = 10_000
_MOST_REMEMBERED = 4096  # visitors whose chances of meeting the constraint are kept


@dataclass(slots=True)
class Posterior:
    """It never changes, but remembers what it has computed.

    Of independent arms and of a conjugate regression, the others can be read while some arms are
    ``improper``. In any other model, one improper arm leaves nothing to draw from.
    """

    model: ReadModel
    backend: Backend
    state: State
    statistics: Statistics
    sign: float
    """−1 if lower rewards are better. Its scores and means are those of the model times this."""
    version: tuple[int, float] | None = None
    """That of the observations which the state has seen."""
    improper: Mask | None = None
    """The arms whose posterior is not yet a distribution, or None if there are none."""
    held: Sample | None = None
    """The backend's own sample, if it has one."""
    drawn: dict[int, Sample] = field(default_factory=dict)
    visited: tuple[Any, Sample] | None = None
    """The latest sample for a visitor, or for all visitors, and what tells it from others."""
    others: list[State | None] = field(default_factory=list)
    """For a regression with improper arms, the fit of the others, once it has been asked for."""
    admissible: dict[bytes | None, Floats] = field(default_factory=dict)
    """The results of ``prob_admissible``, by the inputs that they depend on."""
    successor: tuple["Posterior", Any] | None = None
    """What a reading got from ``given``, with the state in which it left the generator.

    A decision lets go of it. Else whatever holds an old posterior would hold all later ones.
    """

    @classmethod
    def start(cls, model: ReadModel, backend: Backend, sign: float, rng: Generator) -> "Posterior":
        """Before any fit."""
        with Activity("Preparing the sampler"):
            return cls(model, backend, backend.start(model, rng), model.no_data(), sign)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self.model, self.backend, self.state, self.statistics, self.sign, self.version
        return _unpickled, (*parts, self.improper)

    def given(
        self, observations: Observations, rng: Generator | None, keep: bool = False
    ) -> "Posterior":
        """The posterior after these observations. Without ``rng``, the state has seen them.

        A reading computes it with a copy of the generator, and has it kept. The next decision then
        finds it done, and moves its generator on as if it had done the work. So reading changes no
        decision.
        """
        if (version := observations.version) == self.version:
            return self
        if rng is not None and self.successor and self.successor[0].version == version:
            known, rng.bit_generator.state = self.successor
            self.successor = self.successor if keep else None
            return known
        model, state = self.model, self.state
        statistics = model.completed(observations.statistics())
        was_proper = self.improper is None and self.version is not None
        improper = improper_arms(model, statistics, was_proper)
        if improper is None and rng is not None:
            with Activity("Fitting"):
                state = self.backend.update(model, state, statistics, rng)
        elif rng is not None and model.inputs is not None:
            state = self.backend.start(model, rng)  # The old state would miss the rows from now on.
        new = Posterior(model, self.backend, state, statistics, self.sign, version, improper)
        new.hold_sample(self.held)
        self.successor = (new, rng.bit_generator.state) if rng is not None and keep else None
        return new

    def hold_sample(self, earlier: Sample | None) -> None:
        """Take up the backend's own sample, with what is known of its points."""
        if self.improper is None and (atoms := self.backend.atoms(self.model, self.state)):
            cache = earlier.cache if earlier and earlier.points is atoms[0] else {}
            self.held = Sample(
                self.model, *atoms, True, None, cache, _anybody(self.model), self.sign
            )

    @property
    def exists(self) -> bool:
        """Whether any arm has a posterior."""
        if self.improper is None or self.improper.all():
            return self.improper is None
        return self.model.conjugate is not None or self._fit_of_the_others() is not None

    def _fit_of_the_others(self) -> State | None:
        model = self.model
        if model.linear_gaussian is None or model.has_own_mean:
            return None
        if not self.others:
            fit = model.linear_gaussian.fit_of_the_others(self.statistics, model.typical_inputs)
            self.others.append(fit)
        return self.others[0]

    def covers(self, mask: Mask) -> bool:
        """Whether there is a posterior, and all the arms in ``mask`` have one."""
        return self.improper is None or (not self.improper[mask].any() and self.exists)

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
        if (arms := self.closed_arms) is not None:
            return arms.family, arms.posteriors(self.statistics)
        return self.backend.marginals(self.model, self.state) if self.improper is None else None

    def most_draws(self, wanted: int) -> int:
        """As many draws as wanted, or as fit in memory."""
        return min(wanted, max(2000, _MOST_NUMBERS // max(self.model.arms, self.model.size)))

    def _fresh(self, n: int, rng: Generator) -> Floats:
        model = self.model
        if self.improper is not None and model.conjugate is not None:
            points = model.conjugate.draw(self.statistics, n, rng)
        elif self.improper is not None and model.linear_gaussian is not None:
            points = model.linear_gaussian.draw(
                self._fit_of_the_others() or {}, n, new_streams(rng)
            )
        else:
            with Activity("Drawing from the posterior"):
                points = np.asarray(self.backend.draw(model, self.state, n, rng), dtype=np.float64)
        if points.shape != (n, model.size):
            raise ValueError(
                f"{type(self.backend).__name__}.draw must return shape {(n, model.size)}, "
                f"not {points.shape}; model.points({{name: values}}) makes such an array"
            )
        return points

    def points(self, n: int, random: Randomness) -> Floats:
        """n joint draws of the parameters."""
        if (held := self.held) is None:
            return self._fresh(n, random.for_backend)
        return held.points[categorical(random.stream, held.weights, n)]

    def scores(self, points: Floats, inputs: Floats | None) -> Floats:
        """Of shape (arms, points), for one visitor, or for each point at a visitor of its own."""
        model = self.model
        if inputs is not None and len(inputs) == len(points):
            return signed(self.sign, model.paired_scores(points, inputs), self.improper)
        compute = model.defined_scores if self.improper is None else model.scores
        scores = compute(points, _anybody(model) if inputs is None else inputs[0])
        return signed(self.sign, scores, self.improper)

    def means(self, scores: Floats) -> Floats:
        """The mean rewards, times the sign, that scores stand for."""
        return means_of(self.model, self.sign, scores)

    def draw(self, n: int, random: Randomness, inputs: Floats | None) -> Floats:
        """The scores of n joint draws."""
        if (held := self.held) and inputs is None and self.model.latent is None and held.is_small:
            # A graph's overhead is paid once per move, not per draw.
            return held.scores.take(categorical(random.stream, held.weights, n), axis=1)
        model = self.model
        if not held and inputs is not None and self.improper is None and not model.has_own_mean:
            rows = inputs if len(inputs) == n else inputs.repeat(n, axis=0)
            scores = self.backend.draw_scores(model, self.state, rows, random.stream)
            # Inputs at which the predictor is undefined are left to ``scores``, which names them.
            if scores is not None and (not model.family.first_impossible or _is_finite(scores)):
                return signed(self.sign, scores)
        return self.scores(self.points(n, random), inputs)

    def _drawn(self, random: Randomness, size: int) -> Sample:
        if self.held is None and size not in self.drawn:
            rng = np.random.default_rng([random.sample_seed, int((self.version or (0, 0))[1])])
            self.drawn[size] = self._new_sample(self.most_draws(size), rng)
        return self.held or self.drawn[size]

    def _new_sample(self, n: int, rng: Generator) -> Sample:
        """A wide one is drawn bit by bit. If nothing will need its points, it keeps the scores."""
        model, cache = self.model, dict[str, Any]()
        if n * model.size <= MOST_KEPT:
            points = self._fresh(n, rng)
        else:
            keeps_points = model.inputs is not None or model.constraint is not None
            width = model.size if keeps_points else model.arms
            n = min(n, max(_FEWEST_DRAWS, _MOST_DRAWN // width))
            checks.fits(f"the numbers in {n} draws", n * width, "use a model with fewer arms")
            kept, step = np.empty((width, n)), max(1, _MOST_NUMBERS // model.size)
            for start in range(0, n, step):
                some = self._fresh(min(step, n - start), rng)
                kept[:, start : start + step] = some.T if keeps_points else self.scores(some, None)
            points, cache = (kept.T, {}) if keeps_points else (np.empty((n, 0)), {"scores": kept})
        if model.inputs is not None:  # Each visitor's scores read them column by column.
            points = np.asfortranarray(points)
        weights, anybody = np.full(n, 1 / n), _anybody(model)
        return Sample(model, points, weights, False, self.improper, cache, anybody, self.sign)

    def sample(self, random: Randomness, size: int, inputs: Floats | None) -> Sample:
        """The backend's own sample, or else ``size`` draws that stay the same until new data.

        Where visitors differ, it is of one visitor, or without ``inputs`` of the mean over all.
        """
        model = self.model
        if model.inputs is None or not model.inputs.decide:
            return self._drawn(random, size)
        key = size, None if inputs is None else inputs.tobytes()
        if self.visited is None or self.visited[0] != key:
            if inputs is not None:
                sample = replace(self._drawn(random, size), cache={}, inputs=inputs[0])
            else:
                work = model.arms * visitors_evaluated(model, self.statistics)
                sample = self._drawn(random, min(size, max(4000, _MOST_AVERAGED // work)))
                means = mean_over_visitors(model, self.statistics, sample.points)
                means = signed(self.sign, means, self.improper)
                sample = replace(sample, cache={"scores": means, "means": means})
            self.visited = key, sample
        return self.visited[1]

    def prob_admissible(self, random: Randomness, inputs: Floats | None) -> Floats:
        """Each arm's chance of meeting the constraint, for one visitor or the least for any seen.

        Decisions and reports take it from the same draws, so they never disagree about an arm.
        """
        constraint = self.model.constraint
        assert constraint is not None
        if self.improper is not None:
            return np.full(self.model.arms, np.nan)
        is_for_all = inputs is None or not constraint.uses.any()
        key = None if inputs is None or is_for_all else inputs[0, constraint.uses].tobytes()
        if (chances := self.admissible.get(key)) is None:
            sample = self._drawn(random, _CONSTRAINT_DRAWS)
            values = sample.derived("values", lambda: self.model.value_rows(sample.points))
            visitor = None if is_for_all else inputs
            chances = least_admissible(self.model, self.statistics, values, sample.weights, visitor)
            if len(self.admissible) >= _MOST_REMEMBERED:
                self.admissible.clear()
            self.admissible[key] = chances
        return chances


def _is_finite(values: Floats) -> bool:
    return bool(np.isfinite(values).all())


def _anybody(model: ReadModel) -> Floats | None:
    """The inputs to use where no decision depends on them."""
    return None if model.inputs is None else model.inputs.filler


def _unpickled(*parts: Any) -> Posterior:
    posterior = Posterior(*parts)
    if posterior.version is not None:
        posterior.hold_sample(None)
    return posterior
