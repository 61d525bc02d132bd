"""Reads a block of Gaussian variables as a probit regression, given the rest of a model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pmbandit.errors import SamplingBudgetExceeded, UnsupportedModel
from pmbandit.models import graphs
from pmbandit.models.copying import frozen, is_single_precision
from pmbandit.models.graphs import COMPILING, Graph, Layout, depends_on
from pmbandit.models.likelihood import binomial_data
from pmbandit.models.predictor import LinearForm, NotRecognised, gaussian_parameters
from pmbandit.numerics.jit import Floats
from pmbandit.numerics.links import PROBIT, binomial_rows

type Point = Mapping[str, Any]

_MOST_OBSERVATIONS = 1e8


class Regression(NamedTuple):
    """The block is mean + root·z, with z ~ N(0, I) and η = offset + design @ z."""

    design: Floats
    offset: Floats
    successes: Floats
    failures: Floats
    mean: Floats
    root: Floats
    """A Cholesky factor, or only its diagonal."""

    def standardised(self, values: Floats) -> Floats:
        """z at the block's values."""
        away = values - self.mean
        return away / self.root if self.root.ndim == 1 else np.linalg.solve(self.root, away)

    def values(self, z: Floats) -> Floats:
        """The inverse of ``standardised``."""
        return self.mean + (self.root * z if self.root.ndim == 1 else self.root @ z)

    def log_density(self, z: Floats) -> float:
        """The log density of the block, up to a constant."""
        eta = self.offset + self.design @ z
        terms = binomial_rows(PROBIT, eta, self.successes, self.failures)[0]
        return float(terms.sum() - 0.5 * z @ z)


def _refuse(reason: str) -> NoReturn:
    raise UnsupportedModel(
        "AlbertChib samples Gaussian coefficients of a Bernoulli or Binomial likelihood with "
        f"p = invprobit(...), and {reason}; pm.NUTS honours the whole model"
    )


class Conditional:
    """The distribution of the variables ``names`` given all others, with the data as they are now.

    Without names, the block is as many of the model's variables as can be sampled together.
    """

    def __init__(self, model: pm.Model, names: Sequence[str] | None) -> None:
        order = [rv.name for rv in model.free_RVs]  # which the frozen copy does not keep
        self._model = model = frozen(model)
        self._rounding = 1e-4 if is_single_precision(model) else 0.0
        probit = [parts for link, *parts in binomial_data(model) if link == PROBIT]
        if not probit:
            _refuse("this model observes no such variable")
        # In terms of value variables, a graph ends where it meets another random variable.
        by_row = [pt.broadcast_arrays(*model.replace_rvs_by_values(parts)) for parts in probit]
        self._eta, *self._counts = (
            pt.concatenate([part.ravel().astype("float64") for part in parts])
            for parts in zip(*by_row, strict=True)
        )
        # Apart from η, nothing in the model may depend on the block.
        parents = {rv: rv.owner.inputs for rv in model.basic_RVs}
        parents |= {model.values_to_rvs[successes]: [trials] for _, successes, trials in probit}
        parents |= {term: [term] for term in model.potentials}
        self._parents = {child: model.replace_rvs_by_values(x) for child, x in parents.items()}
        with COMPILING:
            self._start = model.initial_point(random_seed=0)
        block = [model[name] for name in names or order]
        if names is None:
            block = self._largest_block(block)
        try:
            self.layout, form = self._read(block)
        except NotRecognised as reason:
            _refuse(str(reason))
        outputs = self._graphs(block, form)
        given = [v for v in model.value_vars if any(depends_on(out, [v]) for out in outputs)]
        self.given: list[str] = [v.name for v in given]
        """The other variables that the conditional depends on."""
        self._evaluate = (graphs.compiled if given else graphs.interpreted)(given, outputs)
        self._confirm()

    def at(self, point: Point) -> Regression:
        """The regression at a point's values of the other variables."""
        parts = self._evaluate(*(point[name] for name in self.given))
        found = Regression(*(np.array(part, dtype=np.float64, order="C") for part in parts))
        if not all(np.isfinite(part).all() for part in found):
            raise ValueError(
                f"the predictor or the prior of {', '.join(self.layout.names)} is not finite: look "
                "for a missing value in the design, or a covariance that is not positive definite"
            )
        return found

    def _largest_block(self, rvs: list[Graph]) -> list[Graph]:
        """Tries long variables first, then late ones, since coefficients tend to be both."""
        values = self._model.rvs_to_values
        entering = [rv for rv in rvs if depends_on(self._eta, [values[rv]])]
        if not entering:
            _refuse("no free variable enters the predictor")
        entering.sort(key=lambda rv: self._start[values[rv].name].size)
        block: list[Graph] = []
        for rv in reversed(entering):
            with suppress(NotRecognised):
                self._read([*block, rv])
                block.append(rv)
        return [rv for rv in rvs if rv in block] or entering[-1:]

    def _read(self, block: list[Graph]) -> tuple[Layout, LinearForm]:
        """These variables as the coefficients of a probit regression, or ``NotRecognised``."""
        model = self._model
        for rv in block:
            gaussian_parameters(model, rv)
            if isinstance(rv.owner.op, pm.MvNormal) and rv.ndim > 1:
                raise NotRecognised(f"{rv.name!r} is a batch of multivariate normals")
        values = [model.rvs_to_values[rv] for rv in block]
        for child, parents in self._parents.items():
            if any(depends_on(x, values) for x in parents):
                kind = "Potential" if child in model.potentials else "variable"
                raise NotRecognised(f"the {kind} {child.name!r} depends on them too")
        layout = Layout(values, [self._start[v.name].shape for v in values])
        others = [v for v in model.value_vars if v not in values]
        form = LinearForm(self._eta, layout, others)
        point = _jittered(self._start, np.random.default_rng(0), 0.3)
        given = [point[v.name] for v in others]
        form.confirm(*form.read(*given), *given, rounding=self._rounding)
        return layout, form

    def _graphs(self, block: list[Graph], form: LinearForm) -> list[Graph]:
        """The fields of a ``Regression``."""
        model, layout = self._model, self.layout
        # Broadcasting asks η for its shape, so the counts mention the block too.
        start = {v: pt.as_tensor(self._start[v.name]) for v in layout.variables}
        successes, trials = (graphs.substitute(x, start) for x in self._counts)
        offset, slopes = form.graphs()
        means, roots = [], []
        for rv, shape in zip(block, layout.shapes, strict=True):
            mean, spread = model.replace_rvs_by_values(gaussian_parameters(model, rv))
            means.append(pt.broadcast_to(mean, shape).ravel())
            is_joint = isinstance(rv.owner.op, pm.MvNormal)
            roots.append(
                pt.linalg.cholesky(spread) if is_joint else pt.broadcast_to(spread, shape).ravel()
            )
        mean = pt.concatenate(means)
        if all(root.ndim == 1 for root in roots):
            root = pt.concatenate(roots)
            design = slopes * root
        else:
            root = pt.linalg.block_diag(*(pt.diag(r) if r.ndim == 1 else r for r in roots))
            design = slopes @ root
        return [design, offset + slopes @ mean, successes, trials - successes, mean, root]

    def _confirm(self) -> None:
        """Check the counts, and that the model's own log density changes as ours does."""
        model, start, rng = self._model, self._start, np.random.default_rng(0)
        first = self.at(start)
        counts = np.array([first.successes, first.failures])
        if (bad := ((counts < 0) | (counts % 1 > 0)).any(axis=0)).any():
            at = int(bad.argmax())
            raise ValueError(
                f"AlbertChib needs whole counts, not {counts[0, at]:g} successes in "
                f"{counts[:, at].sum():g} trials at position {at}; pm.NUTS serves discounted data"
            )
        if counts.sum() > _MOST_OBSERVATIONS:
            raise SamplingBudgetExceeded(
                f"AlbertChib would draw {counts.sum():.3g} latent normals in each step; use "
                "pm.NUTS, or backend='sun', 'smc' or 'nuts', whose cost does not grow with the data"
            )
        if not ((first.root if first.root.ndim == 1 else first.root.diagonal()) > 0).all():
            raise ValueError(f"the prior sd of {', '.join(self.layout.names)} must be above 0")
        log_density = graphs.interpreted(model.value_vars, graphs.without_checks(model.logp()))
        compared = 0
        for spread in (0.0, 0.3, 0.3):
            point = _jittered(start, rng, spread)
            found = self.at(point)
            # PyMC's own density loses its digits in the tails of Φ, so stay near η = 0.
            centre = np.linalg.lstsq(found.design, -found.offset)[0]
            ours, theirs = [], []
            for direction in rng.normal(size=(3, self.layout.size)):
                z = centre + direction / max(1.0, np.abs(found.design @ direction).max(initial=0))
                point |= self.layout.named(found.values(z))
                ours.append(found.log_density(z))
                theirs.append(log_density(*(point[v.name] for v in model.value_vars)))
            if np.isfinite(theirs).all():
                compared += 1
                slack = 1e-5 + (1e-8 + self._rounding) * np.abs(theirs).max()
                if np.ptp(np.subtract(ours, theirs)) > slack:
                    _refuse("this model's log density is not that of such a regression")
        if not compared:
            _refuse("this model's log density is not finite where it was checked")


def _jittered(point: Point, rng: np.random.Generator, spread: float) -> dict[str, Any]:
    """The point with noise added to its continuous variables."""
    noise = {k: spread * rng.normal(size=x.shape) for k, x in point.items() if x.dtype.kind == "f"}
    return {name: np.asarray(x + noise.get(name, 0), x.dtype) for name, x in point.items()}
