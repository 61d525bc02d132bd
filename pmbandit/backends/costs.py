"""When NUTS costs less than SMC, judged by a model's structure and by counts of work."""

import math

from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.nuts import NUTS
from pmbandit.backends.smc.row_targets import blocks_of
from pmbandit.backends.smc.targets import MultilevelTarget, target_of
from pmbandit.history import Statistics
from pmbandit.models.graphs import depends_on, parameters_of, shape_of
from pmbandit.models.reader import ReadModel
from pmbandit.models.work import terms

# Beyond so many parameters, moving every particle by gradients costs more than a NUTS refit.
_WIDEST_FOR_SMC = 200
_WIDEST_ON_KERNELS = 500  # A block of a regression on rows has a Cholesky factor per particle.
_VALUES_PER_FIT = 300_000  # what a fit by NUTS is worth, in values of the density
_WITH_SEARCH = 4  # the factor where NUTS must search for modes, and often try smaller steps
_LEAST_WORK = 1.5e8  # About a second. To save less, NUTS is not worth compiling.
_FULL_UP_TO, _FEWEST_DRAWS = 20, 2000


def _largest_factorised(model: ReadModel) -> int:
    """The entries of the largest matrix that is factorised anew at each point."""
    prior, matrices = model.prior, []
    rewards = [part.likelihood.reward for part in model.by_outcome.values()]
    for node in toposort([*prior.variables, *prior.model.potentials, *rewards]):
        op = getattr(node.op, "core_op", node.op)
        if isinstance(op, RandomVariable):
            given = zip(parameters_of(node.outputs[1]), op.ndims_params, strict=True)
            matrices += [x for x, ndim in given if ndim == 2]
        elif type(op).__module__.startswith("pytensor.tensor.linalg") and node.inputs[0].ndim > 1:
            matrices.append(node.inputs[0])
    rows = model.likelihood.row_data.values()
    learned = [x for x in matrices if depends_on(x, prior.variables) and not depends_on(x, rows)]
    return max((math.prod(shape_of(x)[-2:]) for x in learned), default=0)


def _learns_large_covariance(model: ReadModel) -> bool:
    """As a Gaussian process does. Each entry costs about as much as a parameter."""
    return model.latent is None and model.once(
        "large covariance", lambda: _largest_factorised(model) > _WIDEST_FOR_SMC
    )


def is_too_wide(model: ReadModel) -> bool:
    """Whether one move of the particles costs more than a fit by NUTS."""
    if _learns_large_covariance(model):
        return True
    if model.size <= _WIDEST_FOR_SMC:
        return False
    if model.inputs is None:
        return not isinstance(target_of(model), MultilevelTarget)
    blocks = blocks_of(model)
    return blocks.widest > (_WIDEST_ON_KERNELS if blocks.on_kernels else _WIDEST_FOR_SMC)


def work_of_nuts(model: ReadModel, statistics: Statistics, particles: int) -> float:
    """The work after which an update by SMC gives way. Kernels count none of theirs."""
    if model.latent is not None and (not statistics.rows or blocks_of(model).on_kernels):
        return math.inf
    values = _VALUES_PER_FIT * (_WITH_SEARCH if can_hide_modes(model) else 1)
    return max(_LEAST_WORK, values * terms(model.size, statistics)) * particles / 5000


def nuts_for(model: ReadModel, particles: int) -> NUTS:
    """With a draw for each particle, but fewer for a larger model, down to two fifths."""
    draws = max(_FEWEST_DRAWS, round(particles * min(1, max(_FULL_UP_TO / model.size, 0.4))))
    # Under a learned covariance the usual steps nearly always diverge, which wastes a run.
    return NUTS(draws, target_accept=0.95 if _learns_large_covariance(model) else 0.8)
