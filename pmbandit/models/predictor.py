"""Recognises a probit or logit model whose predictor is linear in Gaussian variables."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.tensor.random.basic import HalfNormalRV, MvNormalRV, NormalRV
from scipy import sparse

from pmbandit.models.graphs import (
    Graph,
    Layout,
    constant,
    depends_on,
    is_polynomial,
    parameters_of,
    substitute,
)
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics.jit import Floats, Ints
from pmbandit.numerics.linear import Rows


class NotRecognised(Exception):
    """Says which part of a model stands in the way."""


def sparse_rows(design: "sparse.csr_array", offset: Floats) -> Rows:
    """A design as the kernels take it."""
    design.sort_indices()
    return design.indptr.astype(np.int64), design.indices.astype(np.int64), design.data, offset


class LinearPredictor:
    """η = offset + design·θ, where each θⱼ is N(0, 1) or N(0, scale of its group).

    A point is θ followed by the scales, each HalfNormal(``scale_sds``). Without scales the prior
    is N(0, I): the model's own means and covariances are folded into the offset and the design.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        if likelihood.link is None:
            raise NotRecognised("its reward is not Bernoulli with p = invprobit(...)")
        for kind, found in (
            ("Potential", prior.model.potentials),
            ("observed variable", prior.model.observed_RVs),
        ):
            if found:
                raise NotRecognised(f"it has the {kind} {found[0].name!r}")
        self.link, self._prior = likelihood.link, prior
        layout = prior.layout
        self._standard = Layout([rv.type(name=rv.name) for rv in layout.variables], layout.shapes)
        self._values: dict[Graph, Graph] = {}
        sds = np.zeros(layout.size)
        inverses, log_det = [], pt.zeros(())
        parts = zip(layout.variables, self._standard.variables, layout.slices, strict=True)
        for (rv, z, where), shape in zip(parts, layout.shapes, strict=True):
            value, inverse, stretch, sd = _standardise(prior, rv, z)
            self._values[rv] = substitute(value, self._values)
            inverses.append(inverse)
            log_det += pt.broadcast_to(pt.log(stretch), shape).sum()
            sds[where] = np.broadcast_to(sd, shape).ravel()
        self._order = np.argsort(sds > 0, kind="stable")
        self.scale_sds: Floats = sds[sds > 0]
        self._inverses = layout.function([*inverses, log_det])

        eta = substitute(likelihood.parameters[0], self._values)
        if not is_polynomial(eta, self._standard.variables):
            raise NotRecognised("its predictor is not linear in its Gaussian variables")
        self._read_design(self._standard.function([eta]))
        *standard, log_dets = self._inverses(prior.probes)
        squares = (layout.pack(standard) / np.where(sds > 0, sds, 1)) ** 2
        if not prior.agrees(-0.5 * squares.sum(axis=1) - log_dets):
            raise NotRecognised("its log density is not that of its Gaussian variables")

    def _read_design(self, function: Callable[[Floats], list[Floats]]) -> None:
        """Read the predictor off unit vectors, then confirm it at random points."""
        groups = len(self.scale_sds)
        size = len(self._order) - groups

        def predict(z: Floats, scales: Floats) -> Floats:
            rows = np.hstack([z, np.broadcast_to(scales, (len(z), groups))])
            return function(rows[:, np.argsort(self._order)])[0]

        def columns(scales: Floats) -> "sparse.csr_array":
            blocks = []
            for start in range(0, size, 512):
                block = predict(np.eye(min(512, size - start), size, start), scales) - self.offset
                block[np.abs(block) <= 1e-13 * np.abs(self.offset)] = 0
                blocks.append(sparse.csr_array(block.T))
            return sparse.csr_array(sparse.hstack(blocks))

        if size == 0:
            raise NotRecognised("it has no Gaussian variable")
        self.offset: Floats = predict(np.zeros((1, size)), np.ones(groups))[0].copy()
        self.design = columns(np.ones(groups))
        self.group: Ints = np.full(size, -1)
        if groups:
            plain = abs(self.design).sum(axis=0)
            marked = abs(columns(np.arange(2, groups + 2, dtype=np.float64))).sum(axis=0)
            ratio = np.divide(marked, plain, out=np.ones(size), where=plain > 0)
            self.group = np.clip(np.rint(ratio) - 2, -1, groups - 1).astype(np.int64)
        rng = np.random.default_rng(0)
        z, scales = rng.normal(size=(4, size)), rng.uniform(0.5, 2, size=(4, groups))
        ours = (self.design @ (z * self._sds(scales)).T).T
        slack = 1e-9 * (np.abs(ours).max() + np.abs(self.offset))
        if not (np.abs(predict(z, scales) - self.offset - ours) <= slack).all():
            raise NotRecognised("its predictor is not linear in its Gaussian variables")
        self.rows = sparse_rows(self.design, self.offset)

    def _sds(self, scales: Floats) -> Floats:
        return np.column_stack([scales, np.ones(len(scales))])[:, self.group]

    @cached_property
    def _to_values(self) -> Callable[[Floats], list[Floats]]:
        return self._standard.function(list(self._values.values()))

    def values(self, points: Floats) -> Floats:
        """Points as rows of the model's own parameters."""
        theta, scales = np.hsplit(points, [len(self.group)])
        rows = np.hstack([theta / self._sds(scales), scales])
        return self._prior.layout.pack(self._to_values(rows[:, np.argsort(self._order)]))

    def points(self, values: Floats) -> Floats:
        """The inverse of ``values``."""
        rows = self._prior.layout.pack(self._inverses(values)[:-1])[:, self._order]
        rows[:, : len(self.group)] *= self._sds(rows[:, len(self.group) :])
        return rows


def _standardise(prior: Prior, rv: Graph, z: Graph) -> tuple[Graph, Graph, Graph, Floats | float]:
    """rv given z, z given rv, the stretch between them, and for a scale its HalfNormal sd."""
    op, transform = rv.owner.op, prior.model.rvs_to_transforms[rv]
    if not isinstance(op, NormalRV | MvNormalRV | HalfNormalRV):
        raise NotRecognised(f"{rv.name!r} has a {op.name} prior")
    centre, spread = parameters_of(rv)
    is_scale = isinstance(op, HalfNormalRV)
    if transform is not None and not (is_scale and isinstance(transform, type(transforms.log))):
        raise NotRecognised(f"{rv.name!r} has the transform {transform.name!r}")
    if isinstance(op, NormalRV):
        spread = spread.astype("float64")
        return centre + spread * z, (rv - centre) / spread, spread, 0.0
    if depends_on(spread, prior.variables):
        raise NotRecognised(f"the spread of {rv.name!r} has a prior of its own")
    if is_scale:
        return z, rv, pt.ones(()), constant(spread)
    cov = constant(spread)
    if cov.size != cov.shape[-1] ** 2:
        raise NotRecognised(f"{rv.name!r} has several covariance matrices")
    root = np.linalg.cholesky(cov.reshape(cov.shape[-2:]))
    inverse = pt.dot(rv - centre, np.linalg.inv(root).T)
    return centre + pt.dot(z, root.T), inverse, pt.as_tensor(np.diag(root).copy()), 0.0
