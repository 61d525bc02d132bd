"""Reads a predictor that is linear in Gaussian variables, for the backends and ``AlbertChib``."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from scipy import sparse

from pmbandit.models import graphs
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.graphs import Graph, Layout, depends_on, parameters_of, substitute
from pmbandit.models.likelihood import Likelihood
from pmbandit.models.prior import Prior
from pmbandit.numerics.jit import Floats, Ints, Mask
from pmbandit.numerics.linear import Rows

POWERS = graphs.RATIONAL | {"Abs", "Sign"}
"""The ops by which PyMC and users turn a variance or a precision into an sd."""
_FEW_COLUMNS, _NUMBERS_AT_ONCE = 128, 2**20


class NotRecognised(Exception):
    """Says which part of a model stands in the way."""


class LearnedNoise(NamedTuple):
    """The sd of Normal rewards is ``variable**power``, and 1/sd² has a Gamma prior."""

    variable: Graph
    power: float
    shape: Floats
    rate: Floats
    log_at_probes: Floats
    """The variable's log density, with the potentials, at the prior's probes."""


def sparse_rows(design: "sparse.csr_array", offset: Floats) -> Rows:
    """A design as the kernels take it."""
    design.sort_indices()
    return design.indptr.astype(np.int64), design.indices.astype(np.int64), design.data, offset


def gaussian_parameters(model: pm.Model, rv: Graph) -> tuple[Graph, Graph]:
    """The mean of a Gaussian variable, and its sd or, if it is multivariate, its covariance."""
    if not isinstance(rv.owner.op, pm.Normal | pm.MvNormal):
        raise NotRecognised(f"{rv.name!r} has a {rv.owner.op.name} prior")
    if (transform := model.rvs_to_transforms[rv]) is not None:
        raise NotRecognised(f"{rv.name!r} has the transform {transform.name!r}")
    mean, spread = parameters_of(rv)
    return mean, spread.astype("float64")


class LinearForm:
    """A vector η as offset + design @ x, for the variables x of a layout, given some others."""

    def __init__(self, eta: Graph, layout: Layout, given: Sequence[Graph]) -> None:
        self.refusal = NotRecognised(f"its predictor is not linear in {', '.join(layout.names)}")
        if not graphs.is_polynomial(eta, layout.variables):
            raise self.refusal
        self._size, self._slices = layout.size, layout.slices
        self._matrix, (self._at_rows,) = layout.vectorize([eta])
        self._predict = graphs.interpreted([self._matrix, *given], self._at_rows)

    def graphs(self) -> tuple[Graph, Graph]:
        """The offset and a dense design, as graphs of the given variables."""
        rows = substitute(self._at_rows, {self._matrix: pt.eye(self._size + 1, self._size, -1)})
        return rows[0], (rows[1:] - rows[0]).T

    def read(self, *given: Floats) -> tuple[Floats, "sparse.csr_array"]:
        """The offset and the design."""
        offset = self._predict(np.zeros((1, self._size)), *given)[0].copy()
        parts = self._slices if self._size > _FEW_COLUMNS else [slice(0, self._size)]
        blocks = [x for at in parts for x in self._columns(at.start, at.stop, offset, given)]
        return offset, sparse.csr_array(sparse.hstack(blocks))

    def _change(self, x: Floats, start: int, offset: Floats, given: Sequence[Floats]) -> Floats:
        """What rows of values for the variables from ``start`` on add to the offset."""
        padded = np.zeros((len(x), self._size))
        padded[:, start : start + x.shape[1]] = x
        change: Floats = self._predict(padded, *given) - offset
        change[np.abs(change) <= 1e-13 * np.abs(offset)] = 0
        return change

    def _columns(
        self, start: int, end: int, offset: Floats, given: Sequence[Floats]
    ) -> Iterator["sparse.csr_array"]:
        """Some columns of the design, a few at a time.

        Unit vectors would take a time that grows with the square of the arms. If no row has two
        entries here, as with the levels of a factor, three vectors do: ones give each row's value,
        the positions give its column, and random numbers show that there is no other.
        """
        width = end - start
        if width <= min(_FEW_COLUMNS, max(8, _NUMBERS_AT_ONCE // max(self._size, len(offset)))):
            yield sparse.csr_array(self._change(np.eye(width), start, offset, given).T)
            return
        x = np.array([np.ones(width), np.arange(width), np.random.default_rng(0).random(width)])
        values, marked, tried = self._change(x, start, offset, given)
        with np.errstate(all="ignore"):
            columns = np.rint(np.nan_to_num(marked / values).clip(0, width - 1)).astype(np.int64)
            slack = 1e-12 * (np.abs(offset) + np.abs(values))
            is_single = (np.abs(tried - values * x[2, columns]) <= slack).all()
        if is_single:
            rows = np.flatnonzero(values)
            yield sparse.csr_array((values[rows], (rows, columns[rows])), (len(offset), width))
        else:
            yield from self._columns(start, start + width // 2, offset, given)
            yield from self._columns(start + width // 2, end, offset, given)

    def confirm(
        self, offset: Floats, design: "sparse.csr_array", *given: Floats, rounding: float = 0
    ) -> None:
        """Refuse a polynomial that differs from this form at random points. A NaN passes."""
        x = np.random.default_rng(0).normal(size=(4, self._size))
        ours = (design @ x.T).T
        slack = (1e-9 + rounding) * (np.abs(ours).max(initial=0) + np.abs(offset))
        if (np.abs(self._predict(x, *given) - offset - ours) > slack).any():
            raise self.refusal


class LinearPredictor:
    """η = offset + design·θ, where each θⱼ is N(0, 1) or N(0, scale of its group).

    A point is θ followed by the scales, each HalfNormal(``scale_sds``). Without scales the prior
    is N(0, I): the model's own means and covariances are folded into the offset and the design.
    """

    def __init__(self, prior: Prior, likelihood: Likelihood) -> None:
        if likelihood.link is None:
            raise NotRecognised("its reward is not Bernoulli with p = invprobit(...)")
        self.link = likelihood.link
        self._read_prior(prior)
        self._read_design(substitute(likelihood.parameters[0], self._values))

    def _read_prior(
        self, prior: Prior, noise: LearnedNoise | None = None, flat: bool = False
    ) -> None:
        """Write each Gaussian variable in terms of a standard normal z.

        A scale is its own z, and so is a ``Flat`` variable, where ``flat`` allows those.
        """
        model, self._prior, self.noise = prior.model, prior, noise
        if others := [*(model.potentials if noise is None else []), *model.observed_RVs]:
            kind = "Potential" if others[0] in model.potentials else "observed variable"
            raise NotRecognised(f"it has the {kind} {others[0].name!r}")
        shapes = dict(zip(prior.variables, prior.layout.shapes, strict=True))
        z = {rv: rv.type(name=rv.name) for rv in shapes}
        self._values: dict[Graph, Graph] = {}
        inverses, sds, log_det = {}, {}, pt.zeros(())
        for rv, shape in shapes.items():
            if noise is not None and rv is noise.variable:
                sds[rv] = np.full(noise.shape.size, np.inf)
                self._values[rv], inverses[rv] = z[rv] ** (1 / noise.power), rv**noise.power
            elif noise is None and isinstance(rv.owner.op, pm.HalfNormal):
                sds[rv] = np.broadcast_to(_scale_sd(prior, rv), shape).ravel()
                self._values[rv], inverses[rv] = z[rv], rv
            elif flat and isinstance(rv.owner.op, pm.Flat):
                self._values[rv], inverses[rv] = z[rv], rv
            else:
                value, inverses[rv], stretch = _standardise(prior, rv, z[rv])
                self._values[rv] = substitute(value, self._values)
                log_det += pt.broadcast_to(pt.log(stretch), shape).sum()
        if not (gaussians := [rv for rv in shapes if rv not in sds]):
            raise NotRecognised("it has no Gaussian variable")
        self._coefficients, self._scales, self._standard = (
            Layout([z[rv] for rv in rvs], [shapes[rv] for rv in rvs])
            for rvs in (gaussians, list(sds), [*gaussians, *sds])
        )
        self.scale_sds: Floats = np.concatenate([np.empty(0), *sds.values()])
        self._inverses = prior.layout.function([*map(inverses.get, [*gaussians, *sds]), log_det])
        *standard, log_dets = self._inverses(prior.probes)
        marks = (np.full(shapes[rv], rv.name in prior.flat).ravel() for rv in gaussians)
        self.is_flat: Mask = np.concatenate([*marks])
        z_sds = np.r_[np.where(self.is_flat, np.inf, 1.0), self.scale_sds]
        squares = (self._standard.pack(standard) / z_sds) ** 2
        of_noise = 0.0 if noise is None else noise.log_at_probes
        if not prior.agrees(of_noise - 0.5 * squares.sum(axis=1) - log_dets):
            raise NotRecognised("its log density is not that of its Gaussian variables")

    def _read_design(self, eta: Graph) -> None:
        """A coefficient's group shows in how its column grows when the scales are 2, 3, 4..."""
        coefficients, scales = self._coefficients, self._scales
        form, groups = LinearForm(eta, coefficients, scales.variables), scales.size
        if not graphs.is_polynomial(eta, scales.variables, () if self.noise is None else POWERS):
            raise form.refusal
        self.offset, self.design = form.read(*scales.named(np.ones(groups)).values())
        self.group: Ints = np.full(coefficients.size, -1)
        if groups:
            grown = form.read(*scales.named(np.arange(2.0, groups + 2)).values())[1]
            plain, marked = abs(self.design).sum(axis=0), abs(grown).sum(axis=0)
            ratio = np.divide(marked, plain, out=np.ones(len(plain)), where=plain > 0)
            self.group = np.clip(np.rint(ratio) - 2, -1, groups - 1).astype(np.int64)
        at = np.random.default_rng(0).uniform(0.5, 2, size=(1, groups))
        scaled = sparse.csr_array(self.design * self._sds(at))
        form.confirm(self.offset, scaled, *scales.named(at[0]).values())
        self.rows = sparse_rows(self.design, self.offset)

    def _sds(self, scales: Floats) -> Floats:
        return np.column_stack([scales, np.ones(len(scales))])[:, self.group]

    @cached_property
    def _to_values(self) -> Callable[[Floats], list[Floats]]:
        return AtPoints(self._standard, list(self._values.values()))

    def values(self, points: Floats) -> Floats:
        """Points as rows of the model's own parameters."""
        theta, scales = np.hsplit(points, [len(self.group)])
        rows = np.hstack([theta / self._sds(scales), scales])
        return self._prior.layout.pack(self._to_values(rows))

    def points(self, values: Floats) -> Floats:
        """The inverse of ``values``."""
        rows = self._standard.pack(self._inverses(values)[:-1])
        rows[:, : len(self.group)] *= self._sds(rows[:, len(self.group) :])
        return rows


def _fixed(prior: Prior, rv: Graph, spread: Graph) -> Floats:
    if depends_on(spread, prior.variables):
        raise NotRecognised(f"the spread of {rv.name!r} has a prior of its own")
    return graphs.constant(spread)


def _scale_sd(prior: Prior, rv: Graph) -> Floats:
    transform = prior.model.rvs_to_transforms[rv]
    if not isinstance(transform, type(transforms.log) | None):
        raise NotRecognised(f"{rv.name!r} has the transform {transform.name!r}")
    return _fixed(prior, rv, parameters_of(rv)[1])


def _standardise(prior: Prior, rv: Graph, z: Graph) -> tuple[Graph, Graph, Graph]:
    """A Gaussian ``rv`` given z, z given ``rv``, and the diagonal of the first map's Jacobian."""
    mean, spread = gaussian_parameters(prior.model, rv)
    if isinstance(rv.owner.op, pm.Normal):
        return mean + spread * z, (rv - mean) / spread, spread
    cov = _fixed(prior, rv, spread)
    if cov.size != cov.shape[-1] ** 2:
        raise NotRecognised(f"{rv.name!r} has several covariance matrices")
    root = np.linalg.cholesky(cov.reshape(cov.shape[-2:]))
    inverse = pt.dot(rv - mean, np.linalg.inv(root).T)
    return mean + pt.dot(z, root.T), inverse, pt.as_tensor(np.diag(root).copy())
