"""The ``smc`` backend."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State, saved_statistics
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc.importance_start import importance_start
from pmbandit.backends.smc.loop import Population, advance, advance_plainly, resample_move
from pmbandit.backends.smc.mode_check import mode_check
from pmbandit.backends.smc.targets import GeneralTarget, LinearTarget, target_of
from pmbandit.backends.smc.warm_up import EXACT, exact_state, exact_warm_up
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats


class _Parts(NamedTuple):
    """A model's target, and what suits it before and after tempering. By default, nothing."""

    target: LinearTarget | GeneralTarget
    importance_start: Callable[..., Population | None] = lambda *_: None
    mode_check: Callable[..., tuple[Population, State]] = lambda _, kept, *__: (kept, {})

    @classmethod
    def of(cls, model: ReadModel) -> "_Parts":
        if isinstance(target := target_of(model), LinearTarget):
            return cls(target, importance_start=importance_start)
        return cls(target, mode_check=mode_check) if can_hide_modes(model) else cls(target)


def _population(state: State) -> Population:
    columns = np.ascontiguousarray(state.get("particles", state["points"].T))
    return Population(columns, state["weights"], float(state["log_evidence"]))


class SMC(SampleBackend):
    """Particles that are carried from round to round. Serves any model with a proper prior.

    Parameters
    ----------
    particles
        Their number. Between half and all of them are effective.
    move
        Temper large batches in, and move the particles after resampling. Without it this is plain
        SMC, a baseline whose particles collapse onto a few values, after which it stops learning.
    cutoff
        Use exact draws for this many rounds first, for a probit model with a Gaussian prior.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(3), SMC(particles=2000))
    >>> agent.diagnostics()["distinct_particles"]
    2000
    """

    name = "smc"

    def __init__(self, particles: int = 5000, move: bool = True, cutoff: int = 0) -> None:
        self.particles = checks.whole("particles", particles, 50 if move else 1)
        self.move = bool(move)
        self.cutoff = checks.whole("cutoff", cutoff, 0)

    def start(self, model: ReadModel, rng: Generator) -> State:
        if model.prior.flat:
            others = "'nuts'" if model.conjugate is None else "'conjugate' or 'nuts'"
            raise UnsupportedModel(
                f"smc starts from the prior, and that of {model.prior.flat[0]!r} is improper; "
                f"use backend={others}"
            )
        nothing = Statistics.empty(model.arms)
        state = {**nothing.arrays(), "rounds": np.array(0)}
        return exact_warm_up(model, state, nothing, self.cutoff, 0, rng) if self.cutoff else state

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        """Carry the particles from the data in the state to ``statistics``."""
        n, parts = self.particles, model.once("smc parts", lambda: _Parts.of(model))
        if self.cutoff and "points" not in state:
            state = exact_warm_up(model, state, statistics, self.cutoff, n, rng)
            if "points" not in state:
                return state
        target, old = parts.target, saved_statistics(state)
        before = _population(state) if "points" in state else Population.even(target.prior(n, rng))
        after, new = before, statistics.arrays()
        if self.move:
            started = parts.importance_start(target, old, statistics, n, rng)
            gain = partial(target.gain, old=old, new=statistics)
            after = started or advance(
                before, gain, lambda share: target.move(old.toward(statistics, share)), rng
            )
            after, for_next_check = parts.mode_check(target, after, state, statistics, rng)
            new |= for_next_check
        elif not np.array_equal(old.pulls, statistics.pulls):
            after = advance_plainly(before, target.gain(before.particles, old, statistics), rng)

        # Agents keep what they computed from the points for as long as the array stays the same.
        unmoved = "points" in state and after.particles is before.particles
        new["points"] = state["points"] if unmoved else target.points(after.particles)
        if isinstance(target, GeneralTarget):
            new["particles"] = after.particles
        return {**new, "weights": after.weights, "log_evidence": np.array(after.log_evidence)}

    def limits_blas(self, model: ReadModel) -> bool:
        """On kernels, only moves and importance starts call BLAS, and most rounds have none."""
        on_kernels = isinstance(target_of(model), LinearTarget) and not model.has_own_mean
        return on_kernels and not self.cutoff

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        if "points" in state:
            return super().draw(model, state, n, rng)
        return EXACT.draw(model, exact_state(state), n, rng)

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        """Fresh fits, each ending in a move. Plain SMC shows its live particles instead."""
        if self.cutoff and "points" not in live():
            return EXACT.chains(model, statistics, live, draws, chains, rng)
        if not self.move:
            return Chains(live()["points"][None])
        fresh, target = SMC(max(self.particles, draws)), target_of(model)
        points, log_evidence = [], []
        for _ in range(chains):
            population = _population(fresh.fit(model, statistics, rng))
            population = resample_move(population, target.move(statistics), rng)
            chosen = rng.permutation(fresh.particles)[:draws]
            points.append(target.points(population.particles[:, chosen]))
            log_evidence.append(np.full(draws, population.log_evidence))
        return Chains(np.stack(points), {"log_marginal_likelihood": np.stack(log_evidence)})

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        if "points" not in (state := live()):
            return EXACT.log_evidence(model, statistics, live, rng)
        return float(state["log_evidence"])

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        if "points" not in state:
            return EXACT.diagnostics(model, exact_state(state))
        points, weights = state["points"], state["weights"]
        # Copies of a particle count as one, with their weights summed.
        _, which = np.unique(points, axis=0, return_inverse=True)
        merged = np.bincount(which, weights)
        return {
            "particles": len(weights),
            "distinct_particles": len(merged),
            "effective_size": float(1 / (merged @ merged)),
        }
