"""Reads the sd of Normal rewards on rows, as a known factor times a learned scale of the arm."""

from collections.abc import Callable

import numpy as np
from pytensor.graph.traversal import toposort

from pmbandit.models.conjugacy import gamma_prior
from pmbandit.models.graphs import Graph, depends_on, is_polynomial
from pmbandit.models.predictor import POWERS, LearnedNoise, NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.numerics.jit import Floats, Ints

_FACTORING = POWERS | {"Mul", "Sqr", "DimShuffle", "SpecifyShape", "Alloc", "Cast", "Identity"}


def learned_noise(
    prior: Prior, sigma: Graph, inputs: list[Graph], by_arm: Callable[[Floats], Floats]
) -> tuple[LearnedNoise, Ints]:
    """The noise's variable, and which of its elements each arm has.

    ``by_arm`` gives each arm's sd at rows of the parameters' values, for any one row of inputs.
    """
    refusal = NotRecognised("its noise is not one variance or precision, shared or by arm")
    found = [rv for rv in prior.variables if depends_on(sigma, [rv])]
    if len(found) > 1 or not _factors(sigma, found[0], inputs):
        raise refusal
    where = prior.layout.slices[prior.variables.index(found[0])]
    ratios = by_arm(prior.probes) / by_arm(np.ones((1, prior.layout.size)))
    for power in (0.5, -0.5, 1.0):
        sds = prior.probes[:, where] ** power if (prior.probes[:, where] > 0).all() else ratios * 0
        order = np.argsort(sds[0])
        known = sds[0, order]
        group = order[np.searchsorted(0.5 * (known[1:] + known[:-1]), ratios[0])]
        if np.allclose(ratios, sds[:, group], rtol=1e-10, atol=0):
            shape, rate, log_density = gamma_prior(prior, found[0], -2 * power)
            return LearnedNoise(found[0], power, shape, rate, log_density.sum(axis=1)), group
    raise refusal


def _factors(sigma: Graph, variable: Graph, inputs: list[Graph]) -> bool:
    """Whether the variable meets the inputs only in products, so that one row shows them all."""
    learned, given = {variable}, set(inputs)
    for node in toposort([sigma], blockers=[variable]):
        name = type(getattr(node.op, "scalar_op", node.op)).__name__
        if name in ("Shape", "Shape_i"):
            continue
        used = node.inputs[1:] if name == "Second" else node.inputs
        is_learned, is_given = (not reached.isdisjoint(used) for reached in (learned, given))
        learned.update(node.outputs if is_learned else [])
        given.update(node.outputs if is_given else [])
        has_exponent = name == "Pow" and (used[1] in learned or used[1] in given)
        if is_learned and is_given and (has_exponent or name not in _FACTORING | {"Second"}):
            return False
    return is_polynomial(sigma, [variable], POWERS)
