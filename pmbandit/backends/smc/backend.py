"""The ``smc`` backend."""

from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State, saved_statistics
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc.loop import Cloud, advance, advance_plainly, resample_move
from pmbandit.backends.smc.mode_check import mode_check
from pmbandit.backends.smc.targets import GeneralTarget, LinearTarget, target_of
from pmbandit.backends.sun import SUN
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats

_EXACT = "exact_"  # prefixes the state of the exact sampler, before the cutoff


def _cloud(state: State) -> Cloud:
    particles = state["particles"] if "particles" in state else state["points"].T
    return Cloud(particles, state["weights"], float(state["log_evidence"]))


def _exact(state: State) -> State:
    return {k.removeprefix(_EXACT): v for k, v in state.items() if k.startswith(_EXACT)}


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
        exact = SUN().start(model, rng) if self.cutoff else {}
        nothing = Statistics.empty(model.arms)._asdict()
        return {**nothing, "rounds": np.array(0), **{_EXACT + k: v for k, v in exact.items()}}

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        target, old = target_of(model), saved_statistics(state)
        new: dict[str, Any] = statistics._asdict()
        if "points" in state:
            before = _cloud(state)
            cloud = Cloud(np.ascontiguousarray(before.particles), *before[1:])
        elif self.cutoff:
            rounds = state["rounds"] + bool(statistics.pulls.any())
            exact = SUN().update(model, _exact(state), statistics, rng)
            if rounds < self.cutoff:
                return {
                    **new,
                    "rounds": np.array(rounds),
                    **{_EXACT + k: v for k, v in exact.items()},
                }
            log_evidence = SUN().log_evidence(model, statistics, lambda: exact, rng)
            cloud = Cloud.even(SUN().draw(model, exact, self.particles, rng).T, log_evidence or 0.0)
            old = statistics
        else:
            cloud = Cloud.even(target.prior(self.particles, rng))

        if self.move:
            cloud = target.leap(old, statistics, self.particles, rng) or advance(
                cloud,
                lambda particles: target.gain(particles, old, statistics),
                lambda share: target.move(old.toward(statistics, share)),
                rng,
            )
            if isinstance(target, GeneralTarget) and can_hide_modes(model):
                cloud, for_next_check = mode_check(target, state, cloud, statistics, rng)
                new |= for_next_check
        elif not np.array_equal(old.pulls, statistics.pulls):
            cloud = advance_plainly(cloud, target.gain(cloud.particles, old, statistics), rng)

        # Agents keep what they computed from the points for as long as the array stays the same.
        unmoved = "points" in state and cloud.particles is before.particles
        new["points"] = state["points"] if unmoved else target.points(cloud.particles)
        if isinstance(target, GeneralTarget):
            new["particles"] = cloud.particles
        return {**new, "weights": cloud.weights, "log_evidence": np.array(cloud.log_evidence)}

    def limits_blas(self, model: ReadModel) -> bool:
        """On kernels, only moves and leaps call BLAS, and most rounds have neither."""
        on_kernels = isinstance(target_of(model), LinearTarget) and not model.has_own_mean
        return on_kernels and not self.cutoff

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        if "points" in state:
            return super().draw(model, state, n, rng)
        return SUN().draw(model, _exact(state), n, rng)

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
            return SUN().chains(model, statistics, lambda: _exact(live()), draws, chains, rng)
        if not self.move:
            return Chains(live()["points"][None])
        fresh, target = SMC(max(self.particles, draws)), target_of(model)
        points, log_evidence = [], []
        for _ in range(chains):
            cloud = _cloud(fresh.fit(model, statistics, rng))
            cloud = resample_move(cloud, target.move(statistics), rng)
            chosen = rng.permutation(fresh.particles)[:draws]
            points.append(target.points(cloud.particles[:, chosen]))
            log_evidence.append(np.full(draws, cloud.log_evidence))
        return Chains(np.stack(points), {"log_marginal_likelihood": np.stack(log_evidence)})

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        if "points" not in (state := live()):
            return SUN().log_evidence(model, statistics, lambda: _exact(state), rng)
        return float(state["log_evidence"]) if "log_evidence" in state else None

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        if "points" not in state:
            return SUN().diagnostics(model, _exact(state))
        points, weights = state["points"], state["weights"]
        # Copies of a particle count as one, with their weights summed.
        _, which = np.unique(points, axis=0, return_inverse=True)
        merged = np.bincount(which, weights)
        return {
            "particles": len(weights),
            "distinct_particles": len(merged),
            "effective_size": float(1 / (merged @ merged)),
        }
