"""Finds rewards, and inputs, that a model's own likelihood rules out."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp

from pmbandit.models.copying import double_precision
from pmbandit.models.graphs import Graph, is_polynomial, uses_values, without_checks
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.models.row_functions import RowFunctions
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints, Mask

# These ops give a finite number for any finite one.
_TOTAL = (
    "Abs Maximum Minimum Clip Switch Cast Sin Cos Tanh Sigmoid Softplus "
    "LT LE GT GE EQ NEQ Invert AND OR"
)


def inputs_can_break(likelihood: Likelihood) -> bool:
    """Whether some finite inputs may put a parameter of the likelihood out of its range."""
    data = list(likelihood.row_data.values())[1:]
    first_is_real = likelihood.link is not None or len(likelihood.parameters) == 2
    for at, graph in enumerate(likelihood.parameters):
        if not uses_values(graph, data):
            continue
        if at or not first_is_real:
            graph = _exponent(graph) if likelihood.family.code != tally.BERNOULLI else None
        if graph is None or not is_polynomial(graph, data, _TOTAL.split()):
            return True
    return False


def _exponent(graph: Graph) -> Graph | None:
    while graph.owner and isinstance(graph.owner.op, TypeCastingOp):
        graph = graph.owner.inputs[0]
    is_exp = graph.owner and isinstance(getattr(graph.owner.op, "scalar_op", None), ps.Exp)
    return graph.owner.inputs[0] if is_exp else None


class Support:
    """Tries rewards under values of the parameters that lie far apart, as a support may move."""

    def __init__(self, prior: Prior, likelihood: Likelihood, rows: RowFunctions | None) -> None:
        self._prior, self._likelihood, self._rows = prior, likelihood, rows

    @cached_property
    @double_precision()
    def reward_density(self) -> Callable[..., list[Floats]]:
        """Of rows of unconstrained values, arms and rewards: each reward's log density."""
        arms, rewards = pt.lvector(), pt.dvector()
        graph = self._likelihood.log_density(arms, rewards)
        (graph,) = self._prior.model.replace_rvs_by_values([graph])
        return self._prior.free.function([without_checks(graph)], arms, rewards)

    @cached_property
    @double_precision()
    def _spread(self) -> Floats:
        """Unconstrained values, or for a row model the parameters' own."""
        prior = self._prior
        free = np.outer([0.0, -1, 1, -4, 4, -16, 16], np.ones(prior.free.size))
        if not prior.flat:
            drawn = prior.forward_draws(8, np.random.default_rng(0))
            free = np.vstack([free, prior.unconstrain(drawn)])
        return free if self._rows is None else prior.constrain(free)

    def possible(self, arms: Ints, rewards: Floats, inputs: Floats | None = None) -> Mask:
        """Whether each reward has a finite log density under some value of the parameters."""
        if self._rows is None:
            fine = np.isfinite(self.reward_density(self._spread, arms, rewards)[0]).T
            return np.asarray(fine.any(axis=1))
        assert inputs is not None
        code, fine = self._likelihood.family.code, np.ones((len(arms), len(self._spread)), bool)
        if code == tally.OTHER:
            fine = np.isfinite(self._rows.log_density(self._spread, arms, inputs, rewards))
        for at, function in enumerate(self._rows.parameters):
            values = function(self._spread, arms, inputs)
            fine &= np.isfinite(values)
            if at or code in (tally.POISSON, tally.EXPONENTIAL):
                fine &= values > 0
            elif code == tally.BERNOULLI and self._likelihood.link is None:
                fine &= (values >= 0) & (values <= 1) & (values != 1 - rewards[:, None])
        return np.asarray(fine.any(axis=1))

    def first_impossible(self, arms: Ints, rewards: Floats, inputs: Floats | None = None) -> int:
        """The position of the first reward that no value of the parameters explains, or −1."""
        for start in range(0, len(arms), 4096):
            part = slice(start, start + 4096)
            fine = self.possible(
                arms[part], rewards[part], None if inputs is None else inputs[part]
            )
            if not fine.all():
                return start + int(fine.argmin())
        return -1
