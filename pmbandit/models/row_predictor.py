"""Reads the predictor of a model with a row per pull, where it is linear in Gaussian variables."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pmbandit.models.graphs import Graph, depends_on, substitute
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.noise import learned_noise
from pmbandit.models.predictor import LinearPredictor, NotRecognised
from pmbandit.models.prior import Prior
from pmbandit.models.reach import entries_by_arm
from pmbandit.models.tracing import Tracer
from pmbandit.numerics import linear, paired, tally, tape
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.terms import IDENTITY, LOG

_REARRANGING = ("DimShuffle", "SpecifyShape", "Alloc", "Subtensor", "AdvancedSubtensor", "ViewOp")


class Blocks(NamedTuple):
    """Groups of coefficients that the posterior leaves independent. Each has at least one arm."""

    block_of_coefficient: Ints
    block_of_arm: Ints
    count: int  # type: ignore[assignment]
    block_of_scale: Ints


class RowPredictor(LinearPredictor):
    """A ``LinearPredictor`` whose design and offset follow from a row's arm and inputs.

    η is a sum of terms, each a number that the row gives times an entry of a table. The entries are
    linear in θ, and ``design``, ``offset`` and ``rows`` describe them, not the arms.

    The sd of Normal rewards is in the ``tape``'s ``noise_register``, times ``scales[noise_of_arm]``
    if the ``noise`` is learned. Its elements are then the only scales. With such rewards a
    coefficient may be flat.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood, typical: Floats) -> None:
        self.link, eta = _link_and_predictor(prior, likelihood)
        self.arms = arms = likelihood.arms
        data = list(likelihood.row_data.values())
        every_arm = np.arange(arms), np.repeat(typical[:1], arms, axis=0)
        noise, self.noise_of_arm = None, np.full(arms, -1)
        sigma = likelihood.parameters[1] if self.link == IDENTITY else pt.ones(())
        if depends_on(sigma, prior.variables):
            sds, at = prior.layout.function([sigma], *data), likelihood.row_values(*every_arm)
            noise, self.noise_of_arm = learned_noise(
                prior, sigma, data[1:], lambda x: sds(x, *at)[0]
            )
        self._read_prior(prior, noise, flat=self.link == IDENTITY)

        shapes = [(), *(field.shape for field in likelihood.inputs or ())]
        tracer = Tracer(list(zip(data, shapes, strict=True)))
        ones = self._standard.named(np.ones(self._standard.size)).values()
        standard = dict(zip(self._standard.variables, ones, strict=True))
        traced = tracer.trace(substitute(eta, self._values), standard, {})
        factor = tracer.trace(substitute(sigma, self._values), {}, standard)
        program = tracer.program
        self.noise_register = program.register(factor)
        self.tape, used = program.finished(traced)
        self._read_design(_table(tracer.pieces, [program.factors[entry] for entry in used]))
        self.program: paired.Program = self.tape, self.rows, tape.dependence(self.tape)

        known = tape.registers(self.tape, *every_arm)
        levels = [len(x.levels or ()) for x in likelihood.inputs or () for _ in np.ndindex(x.shape)]
        arm, entry = entries_by_arm(self.tape, traced, known, levels)
        meets = sparse.csr_array(
            (np.ones(len(arm)), (arm, used.searchsorted(entry))), (arms, len(used))
        )
        self.enters = sparse.csr_array(meets @ abs(self.design))
        """Which coefficients can enter each arm's rows, as the entries that are not 0."""
        self.typical_rows = self.rows_of(*every_arm)
        self.blocks = self._blocks(self.group, self.noise_of_arm)
        self.blocks_given_scales = self._blocks(np.full(len(self.group), -1), np.full(arms, -1))
        self._confirm(likelihood, eta, typical)

    def _blocks(self, scale_of_coefficient: Ints, scale_of_arm: Ints) -> Blocks:
        """The connected parts of the graph of arms, coefficients and scales."""
        arms, size = self.arms, len(self.group)
        arm, coefficient = self.enters.nonzero()
        scale = np.r_[scale_of_arm, scale_of_coefficient]
        tied, nodes = np.flatnonzero(scale >= 0), arms + size + len(self.scale_sds)
        edges = np.r_[arm, tied], np.r_[arms + coefficient, arms + size + scale[tied]]
        graph = sparse.csr_array((np.ones(len(edges[0])), edges), (nodes, nodes))
        part = connected_components(graph, directed=False)[1]
        # Arms without coefficients, and coefficients that no arm has, join the first block.
        whole = np.intersect1d(part[:arms], part[arms : arms + size])
        block = np.where(np.isin(part, whole), whole.searchsorted(part), 0).astype(np.int64)
        return Blocks(
            block[arms : arms + size], block[:arms], max(len(whole), 1), block[arms + size :]
        )

    def _confirm(self, likelihood: Likelihood, eta: Graph, typical: Floats) -> None:
        """Refuse a graph that treats several rows otherwise than the one that was traced."""
        rng, prior = np.random.default_rng(0), self._prior
        arms, inputs = rng.integers(self.arms, size=16), rng.choice(typical, 16)
        function = prior.layout.function([eta], *likelihood.row_data.values())
        (theirs,) = function(prior.probes, *likelihood.row_values(arms, inputs))
        points = np.ascontiguousarray(self.points(prior.probes).T)
        ours = linear.predict(self.rows_of(arms, inputs), points).T
        finite = np.isfinite(theirs)
        if not np.allclose(ours[finite], theirs[finite], 1e-6, 1e-9 * np.abs(theirs[finite]).sum()):
            raise NotRecognised("its predictor is not linear in its parameters, row by row")

    def rows_of(self, arms: Ints, inputs: Floats) -> linear.Rows:
        """The design and the offset of data rows. Without a finite design, the offset is NaN."""
        return tape.design(self.tape, self.rows, len(self.group), arms, inputs, 0)[0]

    def is_defined(self, arms: Ints, inputs: Floats) -> bool:
        """Whether all these rows have a finite design, and a noise above 0."""
        size = len(self.group)
        rows, sds = tape.design(self.tape, self.rows, size, arms, inputs, self.noise_register)
        return bool(np.isfinite(rows[3] + sds).all() and (sds > 0).all())

    def predict(self, points: Floats, inputs: Floats) -> Floats:
        """η at one encoded row, of shape (arms, points)."""
        rows = self.rows_of(np.arange(self.arms), np.repeat(inputs[None], self.arms, axis=0))
        return linear.predict(rows, np.ascontiguousarray(points.T))

    def predict_paired(self, points: Floats, inputs: Floats) -> Floats:
        """η at point i and row i of the inputs, of shape (arms, points)."""
        if len(points) != len(inputs):
            raise ValueError(f"{len(points)} points do not pair with {len(inputs)} rows")
        return paired.predict(self.program, self.arms, points, inputs)


def _link_and_predictor(prior: Prior, likelihood: Likelihood) -> tuple[int, Graph]:
    code = likelihood.family.code
    if likelihood.link is not None:
        return likelihood.link, likelihood.parameters[0]
    if code == tally.POISSON:
        return LOG, _log(likelihood.parameters[0], prior.variables)
    if code in (tally.GAUSSIAN, tally.STUDENT):
        return IDENTITY, likelihood.parameters[0]
    raise NotRecognised(
        "its reward is not Normal, Poisson, or Bernoulli under a probit or logit link"
    )


def _log(mean: Graph, variables: list[Graph]) -> Graph:
    """The log of a product of exponentials and known numbers, as a sum."""
    if not depends_on(mean, variables):
        return pt.log(mean.astype("float64"))
    op, (first, *others) = mean.owner.op, mean.owner.inputs
    name = type(getattr(op, "scalar_op", op)).__name__
    if name == "Exp":
        return first
    if name in ("Mul", "Identity") or (name == "Cast" and mean.dtype == "float64"):
        return pt.add(*(_log(x, variables) for x in (first, *others)))
    if name == "TrueDiv":
        return _log(first, variables) - _log(others[0], variables)
    if name == "Second":
        return op(first, _log(others[0], variables))
    if name in _REARRANGING:
        return op(_log(first, variables), *others)
    raise NotRecognised("the mean of its reward is not the exponential of a predictor")


def _table(pieces: list[Graph], factors: list[tuple[int, ...]]) -> Graph:
    """The entries, each a product of some elements of the pieces."""
    elements = pt.concatenate([*(piece.ravel().astype("float64") for piece in pieces), pt.ones(1)])
    most = max(1, *map(len, factors))
    padded = np.array([entry + (-1,) * (most - len(entry)) for entry in factors])
    # Uncompiled, a product of any other number of factors than two loops over its elements.
    return reduce(pt.mul, (elements[column] for column in padded.T))
