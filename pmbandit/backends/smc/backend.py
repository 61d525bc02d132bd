"""The ``smc`` backend."""

from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit import checks
from pmbandit.backends.base import Chains, Live, SampleBackend, State, saved_statistics
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc import blocks
from pmbandit.backends.smc.changes import ArmChange
from pmbandit.backends.smc.importance_start import importance_start
from pmbandit.backends.smc.loop import Population, advance, advance_plainly, resample_move
from pmbandit.backends.smc.mode_check import carried
from pmbandit.backends.smc.row_targets import blocks_of
from pmbandit.backends.smc.targets import GeneralTarget, LinearTarget, target_of
from pmbandit.backends.smc.warm_up import EXACT, exact_state, exact_warm_up
from pmbandit.errors import UnsupportedModel
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.particles import LEAST_EFFECTIVE, reweight


def _population(state: State) -> Population:
    columns = np.ascontiguousarray(state.get("particles", state["points"].T))
    return Population(columns, state["weights"], float(state["log_evidence"]))


def _only_reweighted(model: ReadModel, state: State, statistics: Statistics) -> State | None:
    """The next state, where a gain is cheap and calls for no move. Most rounds end here."""
    if statistics.rows:
        return blocks.only_reweighted(model, state, statistics)
    if model.latent is None and (model.likelihood.link is None or can_hide_modes(model)):
        return None
    particles = state["particles"] if "particles" in state else state["points"].T
    gain = target_of(model).gain(
        np.ascontiguousarray(particles), saved_statistics(state), statistics
    )
    weights, log_mass, size = reweight(state["weights"], gain, 1.0)
    if size < LEAST_EFFECTIVE * len(weights):
        return None
    log_evidence = np.array(float(state["log_evidence"]) + log_mass)
    return {**state, **statistics.arrays(), "weights": weights, "log_evidence": log_evidence}


class SMC(SampleBackend):
    """Particles that are carried from round to round. Serves any model with a proper prior.

    Parameters
    ----------
    particles
        Their number. Between half and all of them are effective. A row model with more than eight
        parameters takes fewer, down to a fifth, for each independent block of them.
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

    def _size(self, model: ReadModel) -> int:
        return self.particles if model.inputs is None else blocks.sample_size(model, self.particles)

    def start(self, model: ReadModel, rng: Generator) -> State:
        if model.prior.flat:
            others = "'nuts'" if model.conjugate is None else "'conjugate' or 'nuts'"
            raise UnsupportedModel(
                f"smc starts from the prior, and that of {model.prior.flat[0]!r} is improper; "
                f"use backend={others}"
            )
        nothing = model.no_data()
        state = {**({} if nothing.rows else nothing.arrays()), "rounds": np.array(0)}
        return exact_warm_up(model, state, nothing, self.cutoff, 0, rng) if self.cutoff else state

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        """Carry the particles from the data in the state to ``statistics``."""
        if "weights" not in state:
            checks.sample_fits(self._size(model), model.size, "SMC(particles=...)")
        elif self.move and (found := _only_reweighted(model, state, statistics)):
            return found
        n = self._size(model)
        if self.cutoff and "weights" not in state:
            state = exact_warm_up(model, state, statistics, self.cutoff, n, rng)
            if "weights" not in state or statistics.rows:
                return state
        if statistics.rows:
            return blocks.update(model, state, statistics, n, self.move, rng)
        target, old = target_of(model), saved_statistics(state)
        before = _population(state) if "points" in state else None
        change, new = ArmChange(target, old, statistics), statistics.arrays()
        if self.move and isinstance(target, GeneralTarget):
            after, for_next_check = carried(target, before, n, state, change, rng)
            new |= for_next_check
        else:
            after = before or Population.even(target.prior(n, rng))
            if self.move and isinstance(target, LinearTarget):
                started = importance_start(target, old, statistics, n, rng)
                after = started or advance(after, change.gain, change.move_at, rng)
            elif not np.array_equal(old.pulls, statistics.pulls):
                after = advance_plainly(after, change.gain(after.particles), rng)

        # Agents keep what they computed from the points for as long as the array stays the same.
        unmoved = before is not None and after.particles is before.particles
        new["points"] = state["points"] if unmoved else target.points(after.particles)
        if isinstance(target, GeneralTarget):
            new["particles"] = after.particles
        return {**new, "weights": after.weights, "log_evidence": np.array(after.log_evidence)}

    def limits_blas(self, model: ReadModel) -> bool:
        """On kernels, only moves and importance starts call BLAS, and most rounds have none."""
        if model.inputs is None:
            on_kernels = isinstance(target_of(model), LinearTarget)
        else:
            on_kernels = blocks_of(model).on_kernels
        return on_kernels and not (model.has_own_mean or self.cutoff)

    def atoms(self, model: ReadModel, state: State) -> tuple[Floats, Floats] | None:
        """None where blocks have weights of their own, since ``draw`` then joins their picks."""
        if model.inputs is None or "points" not in state:
            return super().atoms(model, state)
        return state["points"], state["weights"][0]

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        if "weights" not in state:
            return EXACT.draw(model, exact_state(state), n, rng)
        if model.inputs is None:
            return super().draw(model, state, n, rng)
        return blocks.draw(model, state, n, rng)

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
        if self.cutoff and "weights" not in live():
            return EXACT.chains(model, statistics, live, draws, chains, rng)
        if not self.move:
            state = live()
            points = state["points"] if "points" in state else self.draw(model, state, draws, rng)
            return Chains(points[None])
        chain = blocks.chain if statistics.rows else _chain
        n = self._size(model)
        fits = [chain(model, statistics, max(n, draws), draws, rng) for _ in range(chains)]
        log_evidence = np.array([np.full(draws, value) for _, value in fits])
        return Chains(np.stack([x for x, _ in fits]), {"log_marginal_likelihood": log_evidence})

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        if "weights" not in (state := live()):
            return EXACT.log_evidence(model, statistics, live, rng)
        if self.move and statistics.rows and state["weights"].shape[1] < self.particles:
            # The errors of all steps add up in the evidence, so it needs the full number.
            state = blocks.update(model, {}, statistics, self.particles, True, rng)
        return float(np.sum(state["log_evidence"]))

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        """For a row model, the counts are those of one block: the poorest."""
        if "weights" not in state:
            return EXACT.diagnostics(model, exact_state(state))
        on_rows = model.inputs is not None
        found = blocks.populations(model, state) if on_rows else [_population(state)]
        # Copies of a particle count as one, with their weights summed.
        merged = [
            np.bincount(np.unique(particles.T, axis=0, return_inverse=True)[1], weights)
            for particles, weights, _ in found
        ]
        return {
            **({"blocks": len(found)} if on_rows else {}),
            "particles": len(found[0].weights),
            "distinct_particles": min(map(len, merged)),
            "effective_size": min(float(1 / (weights @ weights)) for weights in merged),
        }


def _chain(
    model: ReadModel, statistics: Statistics, n: int, draws: int, rng: Generator
) -> tuple[Floats, float]:
    """Points from a fresh fit of a model in the short form, and its log evidence."""
    target, population = target_of(model), _population(SMC(n).fit(model, statistics, rng))
    population = resample_move(population, target.move(statistics), rng)
    chosen = rng.permutation(n)[:draws]
    return target.points(population.particles[:, chosen]), population.log_evidence
