"""An agent's posterior: a read model, a backend, and its state, brought up to date on demand."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import Backend, State
from pmbandit.backends.choice import resolve
from pmbandit.backends.nuts import NUTS
from pmbandit.errors import SampleCollapsed, UnsupportedModel
from pmbandit.history import History, Statistics
from pmbandit.models.improper import improper_arms
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats, Mask
from pmbandit.numerics.random import Stream, categorical

_MOST_NUMBERS = 4_000_000  # draws times arms, in one array


class Sample:
    """Weighted joint draws. What is derived from the draws alone is computed once."""

    def __init__(self, model: ReadModel, points: Floats, weights: Floats, is_exact: bool) -> None:
        self.model, self.points, self.weights = model, points, weights
        self.is_exact = is_exact
        """Whether decisions are drawn from this very sample, not from fresh draws."""
        self._derived: dict[Any, Any] = {}

    def derived[T](self, key: Any, compute: Callable[[], T]) -> T:
        """What ``compute`` returned the first time for this key."""
        if key not in self._derived:
            self._derived[key] = compute()
        value: T = self._derived[key]
        return value

    @property
    def scores(self) -> Floats:
        """Shape (arms, draws), in the order of the mean rewards."""
        return self.derived("scores", lambda: self.model.defined_scores(self.points))

    @property
    def means(self) -> Floats:
        """The mean rewards, of shape (arms, draws)."""
        return self.derived("means", lambda: self.model.means(self.scores))


class _Fit(NamedTuple):
    version: int
    backend: Backend
    state: State


class Belief:
    """The backend runs when a decision follows new data, so updates are cheap and lose nothing.

    Reading computes the same fit ahead of time, and keeps it aside with the generator's state. The
    next decision takes it over if no data came between, and so cannot tell that it was read.
    """

    def __init__(
        self, model: ReadModel, backend: str | Backend, history: History, rng: Generator
    ) -> None:
        self.model, self.history = model, history
        self.automatic = isinstance(backend, str) and backend == "auto"
        chosen = resolve(backend, model)
        if chosen.needs_whole_counts and history.discount < 1:
            raise UnsupportedModel(
                f"{chosen!r} needs whole counts, so it cannot take discount={history.discount}; "
                "use backend='smc' or 'nuts'"
            )
        self.arms_in_closed_form = model.conjugate if chosen.closed_form(model) else None
        self.fit = _Fit(-1, chosen, {})
        self.restart(rng)

    def restart(self, rng: Generator) -> None:
        """Forget the backend's state, and take new random numbers."""
        self.rng = np.random.default_rng(rng.integers(2**63))
        self.sample_seed = int(rng.integers(2**63))
        self.fit = _Fit(-1, self.fit.backend, self.fit.backend.start(self.model, self.rng))
        self._forget()

    def _forget(self) -> None:
        self._ahead: tuple[_Fit, Any] | None = None
        self._held: Sample | None = None
        self._drawn: dict[int, tuple[int, Sample]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {
            k: v
            for k, v in vars(self).items()
            if k not in ("_ahead", "_held", "_drawn", "arms_in_closed_form")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        closed = self.fit.backend.closed_form(self.model)
        self.arms_in_closed_form = self.model.conjugate if closed else None
        self._forget()

    @property
    def backend(self) -> Backend:
        """The backend in use."""
        ahead = self._ahead
        return (
            ahead[0].backend
            if ahead and ahead[0].version == self.history.version
            else self.fit.backend
        )

    def improper(self) -> Mask | None:
        """The arms whose posterior is not yet a distribution, or None if there are none."""
        if not self.model.prior.flat:
            return None
        found = improper_arms(self.model, self.history.statistics())
        return found if found.any() else None

    def improper_error(self, improper: Mask) -> ValueError:
        """The error that names the first of these arms."""
        return ValueError(
            f"the posterior of the arm {self.history.arms.labels[improper.argmax()]!r} is still "
            f"improper: it needs more rewards, or a proper prior on {self.model.prior.flat[0]!r}"
        )

    def statistics(self) -> Statistics:
        """The data, with stand-ins for independent arms that are improper and so are never read."""
        statistics = self.history.statistics()
        if (improper := self.improper()) is not None:
            if self.model.conjugate is None:
                raise self.improper_error(improper)
            for row in statistics[:3]:
                row[improper] = 1000.0
        return statistics

    def falling_back[T](self, run: Callable[[Backend, State], T]) -> T:
        """``run`` on the backend and its state, or under ``auto`` on NUTS if SMC collapses."""
        try:
            return run(self.fit.backend, self.fit.state)
        except SampleCollapsed:
            if not self.automatic:
                raise
        return run(NUTS(), NUTS().start(self.model, self.rng))

    def _refit(self) -> _Fit:
        statistics, version = self.statistics(), self.history.version
        return self.falling_back(
            lambda b, state: _Fit(version, b, b.update(self.model, state, statistics, self.rng))
        )

    def current(self, deciding: bool) -> _Fit:
        """The fit to the present data."""
        version = self.history.version
        if self.fit.version == version:
            return self.fit
        if self._ahead is None or self._ahead[0].version != version:
            if deciding:
                self.fit, self._ahead = self._refit(), None
                return self.fit
            before = self.rng.bit_generator.state
            try:
                self._ahead = self._refit(), self.rng.bit_generator.state
            finally:
                self.rng.bit_generator.state = before
        if not deciding:
            return self._ahead[0]
        (self.fit, self.rng.bit_generator.state), self._ahead = self._ahead, None
        return self.fit

    def live(self) -> State:
        """The state given the present data, for a call that only reads."""
        return self.current(deciding=False).state

    def most_draws(self, wanted: int) -> int:
        """As many draws as wanted, or as fit in memory."""
        return min(wanted, max(2000, _MOST_NUMBERS // max(self.model.arms, self.model.size)))

    def draw(self, n: int, stream: Stream, lent: Generator | None) -> Floats:
        """The scores of n joint draws. ``lent`` is the generator of a call that only reads."""
        _, backend, state = self.current(lent is None)
        if (atoms := backend.atoms(self.model, state)) is not None:
            chosen = categorical(stream, atoms[1], n)
            if self.model.latent is None:  # a graph's overhead is paid once per move, not per draw
                return self.sample(0, lent is None).scores.take(chosen, axis=1)
            return self.model.defined_scores(atoms[0][chosen])
        return self.model.defined_scores(self._fresh(backend, state, n, lent or self.rng))

    def _fresh(self, backend: Backend, state: State, n: int, rng: Generator) -> Floats:
        points = np.asarray(backend.draw(self.model, state, n, rng), dtype=np.float64)
        if points.shape != (n, self.model.size):
            raise ValueError(
                f"{type(backend).__name__}.draw must return shape {(n, self.model.size)}, "
                f"not {points.shape}; model.points({{name: values}}) makes such an array"
            )
        return points

    def sample(self, size: int, deciding: bool = False) -> Sample:
        """The backend's own sample, or else ``size`` draws that stay the same until new data."""
        version, backend, state = self.current(deciding)
        if (atoms := backend.atoms(self.model, state)) is not None:
            if self._held is None or self._held.points is not atoms[0]:
                self._held = Sample(self.model, *atoms, is_exact=True)
            self._held.weights = atoms[1]
            return self._held
        if size not in self._drawn or self._drawn[size][0] != version:
            n = self.most_draws(size)
            rng = np.random.default_rng([self.sample_seed, int(self.history.observations)])
            points, weights = self._fresh(backend, state, n, rng), np.full(n, 1 / n)
            self._drawn[size] = version, Sample(self.model, points, weights, is_exact=False)
        return self._drawn[size][1]
