"""The ``auto`` backend, which picks one of the others and replaces it if it fails."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.random import Generator

from pmbandit.backends.base import Backend, Chains, Live, State
from pmbandit.backends.conjugate import Conjugate
from pmbandit.backends.drift import Drift
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.nuts import NUTS, WORST_R_HAT, fault_of, scores_r_hat
from pmbandit.backends.reweighting import reweighted
from pmbandit.backends.smc import SMC
from pmbandit.backends.smc.row_targets import blocks_of
from pmbandit.backends.smc.targets import MultilevelTarget, target_of
from pmbandit.errors import SampleCollapsed
from pmbandit.history import Statistics
from pmbandit.models.density import work_limit
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.threads import one_blas_thread

# Beyond the first number of parameters, moving every particle by gradients costs more than a NUTS
# refit. Beyond the second it takes too long even as a last resort.
_WIDEST_FOR_SMC, _WIDEST_FOR_REPAIR = 200, 500
_WIDEST_ON_KERNELS = 500  # A block of a regression on rows has a Cholesky factor per particle.
_DRAWS_TO_CHECK = 1000
_WORK_TO_COMPILE, _WORK_PER_ROW = 5e8, 300_000  # what NUTS takes, as ``work_limit`` counts
_CONJUGATE, _NUTS = Conjugate(), NUTS()


class Auto(Backend):
    """Closed forms where they exist, else SMC, or NUTS for an improper prior or a wide model.

    Models with ``periods=`` go to ``Drift``. It never approximates, and never uses a sample that
    failed its checks. SMC and NUTS stand in for each other, and if both fail it raises
    ``SampleCollapsed``. Its state is that of the backend that serves.

    Parameters
    ----------
    particles
        The size of the sample, where SMC or ``Drift`` serves.

    Examples
    --------
    >>> import pmbandit as pmb
    >>> agent = pmb.ThompsonSampling(pmb.models.probit(3), Auto(particles=2000))
    >>> agent.diagnostics()["particles"]
    2000
    """

    name = "auto"

    def __init__(self, particles: int = 5000) -> None:
        self._smc, self._drift = SMC(particles), Drift(particles)
        self.particles = self._smc.particles

    def serving(self, model: ReadModel, state: State) -> Backend:
        if model.conjugate is not None or model.running_fit is not None:
            return _CONJUGATE
        if model.drift is not None:
            return _NUTS if "target_accept" in state else self._drift
        if state:
            return _NUTS if "target_accept" in state else self._smc
        return _NUTS if model.prior.flat or _is_too_wide(model) else self._smc

    def _repairing[T](
        self, model: ReadModel, first: Backend, run: Callable[[Backend], T], work: float | None
    ) -> T:
        """``run`` on the first backend, or on the other sampler if that one fails.

        SMC that needs more than this ``work`` gives way to NUTS, but goes on if NUTS fails.
        """
        if work is not None:
            with suppress(SampleCollapsed), work_limit(work):
                return run(first)
            first = _NUTS
        try:
            return run(first)
        except SampleCollapsed:
            is_beyond_smc = model.prior.flat or model.drift or model.size > _WIDEST_FOR_REPAIR
            if first is _NUTS and is_beyond_smc:
                raise
            return run(self._smc if first is _NUTS else _NUTS)

    def _work(self, model: ReadModel, first: Backend, statistics: Statistics) -> float | None:
        """About that of a NUTS fit, where SMC would evaluate a model's own graph on its rows."""
        if first is not self._smc or statistics.rows is None or blocks_of(model).on_kernels:
            return None
        return max(_WORK_TO_COMPILE, _WORK_PER_ROW * len(statistics.pulls)) * self.particles / 5000

    def start(self, model: ReadModel, rng: Generator) -> State:
        return self.serving(model, {}).start(model, rng)

    def update(
        self, model: ReadModel, state: State, statistics: Statistics, rng: Generator
    ) -> State:
        first = self.serving(model, state)
        if first is _CONJUGATE:
            return first.update(model, state, statistics, rng)
        tried: list[Backend] = []

        def run(backend: Backend) -> State:
            tried.append(backend)
            before = state if backend is first else backend.start(model, rng)
            if backend is not _NUTS:
                return backend.update(model, before, statistics, rng)
            with one_blas_thread():  # ``limits_blas`` may have answered for SMC
                if kept := reweighted(model, before, statistics):
                    return kept
                sample, report = _NUTS.tuned(model, statistics, before, _NUTS.draws // 2, 2, rng)
            points = sample.points.reshape(-1, model.size)
            return _checked({**report, "warned": before["warned"], "points": points})

        work = self._work(model, first, statistics)
        # Where modes may hide, each NUTS refit would search for them, which costs more than SMC.
        if work is not None and ("nuts_failed" in state or can_hide_modes(model)):
            work = None
        new = self._repairing(model, first, run, work)
        if statistics.rows is not None and tried[-2:] == [_NUTS, self._smc]:
            return {**new, "nuts_failed": np.ones(len(new["weights"]), bool)}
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
            if backend is _NUTS:  # a few draws, or a single chain, could not be checked
                size = max(draws, _DRAWS_TO_CHECK), max(chains, 2)
                found, report = _NUTS.tuned(model, statistics, _NUTS.start(model, rng), *size, rng)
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
        return self._repairing(model, first, run, self._work(model, first, statistics))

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


def _is_too_wide(model: ReadModel) -> bool:
    if model.size <= _WIDEST_FOR_SMC:
        return False
    if model.inputs is None:
        return not isinstance(target_of(model), MultilevelTarget)
    blocks = blocks_of(model)
    return blocks.widest > (_WIDEST_ON_KERNELS if blocks.on_kernels else _WIDEST_FOR_SMC)


def _checked(state: State) -> State:
    """The state, unless it holds NUTS chains that failed their checks, as a saved one may."""
    if "r_hat" in state and (fault := fault_of(state)):
        raise SampleCollapsed(
            f"no sampler gave a sound posterior. {fault} No data are lost; "
            "agent.with_backend('nuts') uses such chains all the same, with a warning."
        )
    return state
