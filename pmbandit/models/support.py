"""Finds rewards, and inputs, that a model's own likelihood rules out."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp

from pmbandit.compression import Compression
from pmbandit.models.copying import double_precision
from pmbandit.models.graphs import Graph, is_polynomial, uses_values, without_checks
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.own_rows import History
from pmbandit.models.prior import Prior
from pmbandit.models.row_functions import RowFunctions
from pmbandit.models.row_likelihood import RowLikelihood
from pmbandit.models.sufficiency import compression_of, keeps_density
from pmbandit.numerics import tally
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.rows import DataRows

# These ops give a finite number for any finite one.
_TOTAL = (
    "Abs Maximum Minimum Clip Switch Cast Sin Cos Tanh Sigmoid Softplus "
    "LT LE GT GE EQ NEQ Invert AND OR"
)


def inputs_can_break(likelihood: Likelihood) -> bool:
    """Whether some finite inputs may put a parameter of the likelihood out of its range."""
    if isinstance(likelihood, RowLikelihood) and likelihood.indexing:
        return True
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
        # Not 0: a Gamma or Beta of shape exactly 1 has a finite density at its bounds.
        free = np.outer([0.1, -1, 1, -4, 4, -16, 16], np.ones(prior.free.size))
        if not prior.flat:
            drawn = prior.forward_draws(8, np.random.default_rng(0))
            free = np.vstack([free, prior.unconstrain(drawn)])
        return free if self._rows is None else prior.constrain(free)

    def possible(self, arms: Ints, rewards: Floats, inputs: Floats | None = None) -> Mask:
        """Whether each reward has a finite log density under some value of the parameters."""
        fine = self._possible_at(self._spread[:1], arms, rewards, inputs)
        if not fine.all():
            rest = arms[~fine], rewards[~fine], None if inputs is None else inputs[~fine]
            fine[~fine] = self._possible_at(self._spread[1:], *rest)
        return fine

    def _possible_at(
        self, points: Floats, arms: Ints, rewards: Floats, inputs: Floats | None
    ) -> Mask:
        if self._rows is None:
            fine = np.isfinite(self.reward_density(points, arms, rewards)[0])
            return np.asarray(fine.any(axis=0))
        assert inputs is not None
        try:
            return self._possible_rows(self._rows, points, arms, rewards, inputs)
        except IndexError:  # The model has computed a position that does not exist.
            if len(arms) == 1:
                return np.zeros(1, bool)
            halves = np.array_split(np.arange(len(arms)), 2)
            return np.concatenate(
                [self._possible_at(points, arms[x], rewards[x], inputs[x]) for x in halves]
            )

    def _possible_rows(
        self, rows: RowFunctions, points: Floats, arms: Ints, rewards: Floats, inputs: Floats
    ) -> Mask:
        code, fine = self._likelihood.family.code, np.ones((len(arms), len(points)), bool)
        if code == tally.OTHER:
            fine = np.isfinite(rows.log_density(points, arms, inputs, rewards))
        for at, function in enumerate(rows.parameters):
            values = function(points, arms, inputs)
            fine &= np.isfinite(values)
            if at or code in (tally.POISSON, tally.EXPONENTIAL):
                fine &= values > 0
            elif code == tally.BERNOULLI and self._likelihood.link is None:
                fine &= (values >= 0) & (values <= 1) & (values != 1 - rewards[:, None])
        return np.asarray(fine.any(axis=1))

    def log_densities(self, arms: Ints, rewards: Floats, inputs: Floats) -> Floats:
        """Each reward's log density under each of those values of the parameters."""
        if self._rows is None:
            return self.reward_density(self._spread, arms, rewards)[0].T
        return self._rows.log_density(self._spread, arms, inputs, rewards)

    def compression(self) -> Compression | None:
        """The likelihood's sufficient statistics, if its own log density confirms them."""
        likelihood = self._likelihood
        if (compress := compression_of(likelihood)) is None:
            return None
        arms, inputs = np.arange(min(likelihood.arms, 8)), np.empty((8, 0))
        if isinstance(likelihood, RowLikelihood):
            arms, inputs = likelihood.probe_rows(8)
            if isinstance(compress.trials, int):
                inputs[:, compress.trials] = 20
        try:
            return compress if keeps_density(compress, arms, inputs, self.log_densities) else None
        except IndexError:  # The number of trials is also a position.
            return None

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

    def is_void(self, arms: Ints, rewards: Floats, inputs: Floats | None = None) -> Mask:
        """Whether a reward is certain whatever the parameters are, at inputs that no fit can take.

        A count of 0 in an exposure of 0 is the usual case: its mean has no logarithm.
        """
        void = np.zeros(len(arms), bool)
        if inputs is not None and self._likelihood.family.code == tally.POISSON:
            assert self._rows is not None
            rows = np.flatnonzero(rewards == 0)
            rows = rows[~self.possible(arms[rows], rewards[rows], inputs[rows])]
            with suppress(IndexError):  # A position that does not exist is refused.
                means = self._rows.parameters[0](self._spread, arms[rows], inputs[rows])
                void[rows] = (means == 0).all(axis=1)
        return void

    def possible_row(self, own: Floats, history: History | None) -> DataRows:
        """One row with a reward that a row model allows, given its own rows of inputs."""
        assert isinstance(self._likelihood, RowLikelihood)
        tried = np.vstack(
            [self._likelihood.inputs.filler, own[:4], self._likelihood.probe_rows(4)[1]]
        )
        rewards = [1.0, 0.0, *([] if self._likelihood.family.whole else [0.5])]
        if history and (seen := history[2].get(self._likelihood.name)) is not None:
            rewards += seen[~np.isnan(seen)][:1].tolist()
        inputs, seen = tried.repeat(len(rewards), 0), np.tile(rewards, len(tried))
        at = self.possible(np.zeros(len(seen), np.int64), seen, inputs).argmax()
        return DataRows(np.zeros(1, np.int64), inputs[[at]], seen[[at]])

    def defined_rows(self, inputs: Floats) -> Floats:
        """The rows that give a finite score, unlike a 0 under a logarithm; or else the filler."""
        assert isinstance(self._likelihood, RowLikelihood)
        assert self._rows is not None
        scores = self._rows.scores(self._prior.probes, np.zeros(len(inputs), np.int64), inputs)
        defined: Floats = inputs[np.isfinite(scores).any(axis=1)]
        return defined if len(defined) else self._likelihood.filler.inputs
