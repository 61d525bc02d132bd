"""The ``auto`` backend, which picks one of the others and replaces it if it fails."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import Backend, Chains, Live, State
from pmbandit.backends.conjugate import Conjugate
from pmbandit.backends.costs import is_too_wide, nuts_for, work_of_nuts
from pmbandit.backends.drift import Drift
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.nuts import NUTS, WORST_R_HAT, fault_of, scores_r_hat
from pmbandit.backends.reweighting import carried
from pmbandit.backends.smc import SMC
from pmbandit.backends.sparse import Sparse
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel
from pmbandit.models.work import WorkLimitError, work_limit
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.threads import one_blas_thread

_WIDEST_FOR_REPAIR = 500  # Beyond so many parameters, SMC takes too long even as a last resort.
_MOST_NUMBERS = 15_000_000  # particles times parameters, beyond which ``Sparse`` is preferred
_WIDEST_AFTER_DRIFT = 2000  # Beyond so many parameters, NUTS is too slow to stand in for it.
_DRAWS_TO_CHECK = 1000
_CONJUGATE = Conjugate()


class Auto(Backend):
    """Closed forms where they exist, else SMC, or NUTS for an improper prior or a wide model.

    Models that ``Drift`` serves go to it, and wide ones to ``Sparse`` where that applies. SMC gives
    way to NUTS once an update would take more work than a fit by NUTS. It never approximates, and
    never uses a sample that failed its checks. SMC and NUTS stand in for each other, and if both
    fail it raises ``SampleCollapsed``. Its state is that of the backend that serves.

    Parameters
    ----------
    particles
        The size of the sample. A large model takes a part of it.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(3), Auto(particles=2000))
    >>> agent.diagnostics()["particles"]
    2000
    """

    name = "auto"

    def __init__(self, particles: int = 5000) -> None:
        self._smc, self._drift, self._sparse = SMC(particles), Drift(particles), Sparse(particles)
        self.particles = self._smc.particles

    def serving(self, model: ReadModel, state: State) -> Backend:
        if model.conjugate is not None or model.running_fit is not None:
            return _CONJUGATE
        if "target_accept" in state:
            return nuts_for(model, self.particles)
        if model.drift is not None:
            return self._drift
        if state:
            return self._sparse if "effective_size" in state else self._smc
        is_wide = is_too_wide(model)
        if (is_wide or self.particles * model.size > _MOST_NUMBERS) and Sparse.serves(model):
            return self._sparse
        return nuts_for(model, self.particles) if model.prior.flat or is_wide else self._smc

    def _sound[T](
        self, model: ReadModel, first: Backend, run: Callable[[Backend], T], work: float
    ) -> tuple[T, bool]:
        """``run`` on the first backend, or else on its stand-in; and whether NUTS has failed.

        SMC that needs more than this ``work`` gives way to NUTS, but goes on if NUTS fails.
        """
        may_use_smc = first is self._smc
        if isinstance(first, NUTS):
            may_use_smc = not (model.prior.flat or model.drift or model.size > _WIDEST_FOR_REPAIR)
        else:
            try:
                if work == math.inf:
                    return run(first), False
                with work_limit(work):
                    return run(first), False
            except WorkLimitError:
                pass
            except SampleCollapsed:
                if model.drift and model.drift.width > _WIDEST_AFTER_DRIFT:
                    raise
                may_use_smc = False
        try:
            return run(first if isinstance(first, NUTS) else nuts_for(model, self.particles)), False
        except SampleCollapsed:
            if not may_use_smc:
                raise
        return run(self._smc), True

    def _work(self, model: ReadModel, first: Backend, statistics: Statistics) -> float:
        return work_of_nuts(model, statistics, self.particles) if first is self._smc else math.inf

    def start(self, model: ReadModel, rng: Generator) -> State:
        return self.serving(model, {}).start(model, rng)

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        first = self.serving(model, state)
        if first is _CONJUGATE:
            return first.update(model, state, statistics, rng)

        def run(backend: Backend) -> State:
            before = state if backend is first else backend.start(model, rng)
            if not isinstance(backend, NUTS):
                return backend.update(model, before, statistics, rng)
            with one_blas_thread():  # ``limits_blas`` may have answered for SMC
                return _checked(carried(backend, model, before, statistics, rng))

        had_failed = "nuts_failed" in state
        work = math.inf if had_failed else self._work(model, first, statistics)
        new, has_failed = self._sound(model, first, run, work)
        if (had_failed or has_failed) and "log_evidence" in new:
            # Like the evidence, all that SMC keeps of a row model has an entry for each block.
            return {**new, "nuts_failed": np.ones(new["log_evidence"].shape, bool)}
        return new

    def chains(
        self,
        model: ReadModel,
        statistics: Statistics,
        live: Live,
        draws: int,
        chains: int,
        rng: Generator,
    ) -> Chains:
        """The chains of the first backend that passes its checks."""

        def run(backend: Backend) -> Chains:
            if isinstance(backend, NUTS):  # a few draws, or a single chain, could not be checked
                size = max(draws, _DRAWS_TO_CHECK), max(chains, 2)
                found, report = backend.tuned(
                    model, statistics, backend.start(model, rng), *size, rng
                )
                _checked(report)
            elif backend is self._smc and can_hide_modes(model):
                size = max(draws, _DRAWS_TO_CHECK), chains
                found = backend.chains(model, statistics, lambda: {}, *size, rng)
                if scores_r_hat(model, found.points) > WORST_R_HAT:
                    raise SampleCollapsed("independent runs of SMC disagree about the posterior")
            else:
                found = backend.chains(model, statistics, live, draws, chains, rng)
            stats = {name: stat[:chains, :draws] for name, stat in found.stats.items()}
            return Chains(found.points[:chains, :draws], stats, backend)

        first = self.serving(model, {})
        return self._sound(model, first, run, self._work(model, first, statistics))[0]

    def draw(self, model: ReadModel, state: State, n: int, rng: Generator) -> Floats:
        return self.serving(model, state).draw(model, _checked(state), n, rng)

    def atoms(self, model: ReadModel, state: State) -> tuple[Floats, Floats] | None:
        return self.serving(model, state).atoms(model, _checked(state))

    def closed_form(self, model: ReadModel) -> bool:
        return self.serving(model, {}).closed_form(model)

    def marginals(self, model: ReadModel, state: State) -> tuple[int, Floats] | None:
        return self.serving(model, state).marginals(model, state)

    def limits_blas(self, model: ReadModel) -> bool:
        return self.serving(model, {}).limits_blas(model)

    def log_evidence(
        self, model: ReadModel, statistics: Statistics, live: Live, rng: Generator
    ) -> float | None:
        state = live() if self.serving(model, {}) is self._smc else {}
        return self.serving(model, state).log_evidence(model, statistics, live, rng)

    def diagnostics(self, model: ReadModel, state: State) -> dict[str, Any]:
        return self.serving(model, state).diagnostics(model, state)


def _checked(state: State) -> State:
    """The state, unless it holds NUTS chains that failed their checks, as a saved one may."""
    if "r_hat" in state and (fault := fault_of(state)):
        raise SampleCollapsed(
            f"no sampler gave a sound posterior. {fault} No data are lost; "
            "agent.with_backend('nuts') uses such chains all the same, with a warning."
        )
    return state
