"""A model's parameters: their values, their unconstrained values, and their prior."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pymc.logprob.utils import ParameterValueError
from pymc.pytensorf import rvs_in_graph
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pmbandit.models import graphs
from pmbandit.models.copying import resized
from pmbandit.models.evaluation import AtPoints, Program
from pmbandit.models.graphs import (
    COMPILING,
    Graph,
    Layout,
    logp,
    parameters_of,
    shape_of,
    without_checks,
)
from pmbandit.models.probing import one_by_one
from pmbandit.numerics.jit import Floats


class Prior:
    """A model without its ``reward``.

    ``probes`` are a few fixed random values of the parameters, one per row, and
    ``log_at_probes`` the model's own log density there. A recognised structure must reproduce it.
    """

    def __init__(self, model: pm.Model) -> None:
        self.model = model
        # Parents first, then by name: a copy of a model lists its variables in another order, and
        # a point must mean the same in every copy.
        free = set(model.free_RVs)
        self.variables: list[Graph] = sorted(
            free, key=lambda rv: (len(free.intersection(ancestors([rv]))), rv.name)
        )
        observed = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self.layout = Layout(self.variables, [shape_of(rv) for rv in self.variables], observed)
        self._forward = [
            rv if (t := model.rvs_to_transforms[rv]) is None else t.forward(rv, *rv.owner.inputs)
            for rv in self.variables
        ]
        self.free = Layout(
            [model.rvs_to_values[rv] for rv in self.variables], [shape_of(x) for x in self._forward]
        )
        self.flat = [
            rv.name for rv in self.variables if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)
        ]
        """The names of the variables whose prior is ``Flat`` or ``HalfFlat``."""
        self._constrain = AtPoints(self.free, model.replace_rvs_by_values(self.variables))
        spots = np.random.default_rng(0).normal(size=(6, self.free.size))
        self.probes = self.constrain(spots)
        self.log_density = one_by_one(self.free, [without_checks(model.logp(jacobian=False))])
        """Of a few rows of unconstrained values, but without the Jacobian of the transforms."""
        (self.log_at_probes,) = self.log_density(spots)
        if not np.isfinite(self.log_at_probes).any():
            self._check_fixed_parameters()

    def _check_fixed_parameters(self) -> None:
        """Refuse a prior whose fixed parameters are invalid, such as a standard deviation of 0."""
        values = self.layout.named(self.probes[0])
        for rv in self.variables:
            if rvs_in_graph(rv.owner.inputs):
                continue
            try:
                log_density = pm.logp(rv, values[rv.name])
                fault = "a NaN" if np.isnan(graphs.constant(log_density)).any() else None
            except ParameterValueError as error:
                fault = f"an invalid parameter: it needs {str(error).splitlines()[0]}"
            if fault:
                raise ValueError(f"the prior of {rv.name!r} has {fault}")

    def agrees(self, log_density: Floats) -> bool:
        """Whether a log density at the probes is the model's, up to a constant."""
        gap = self.log_at_probes - log_density
        slack = 1e-6 * (1 + np.abs(log_density - log_density[0]).max())
        return bool(np.isfinite(gap).all() and np.ptp(gap) <= slack)

    def at_probes(self, graph: Graph) -> Floats:
        """A graph of the parameters, evaluated at each probe."""
        return one_by_one(self.layout, [graph])(self.probes)[0]

    def log_factors(self) -> dict[str, Graph]:
        """The log density of each variable and each potential, as graphs of the variables."""
        factors = {rv.name: logp(rv, rv, self.variables) for rv in self.variables}
        return factors | {potential.name: potential for potential in self.model.potentials}

    def constrain(self, free: Floats) -> Floats:
        """Rows of unconstrained values as rows of the parameters' values."""
        return self.layout.pack(self._constrain(free))

    def unconstrain(self, values: Floats) -> Floats:
        """The inverse of ``constrain``; NaN for a value that the model's transform rules out."""
        return self.free.pack(self._unconstrain(values))

    @cached_property
    def _unconstrain(self) -> Callable[[Floats], list[Floats]]:
        return self.layout.function(self._forward)

    @cached_property
    def _parameters(self) -> dict[int, Callable[[Floats], list[Floats]]]:
        return {
            at: self._function([*map(pt.as_tensor, parameters_of(rv))])
            for at, rv in enumerate(self.variables)
            if isinstance(rv.owner.op, RandomVariable)
        }

    def _function(self, given: list[Graph]) -> Callable[[Floats], list[Floats]]:
        """Most parameters are fixed, and need no vectorised graph."""
        if rvs_in_graph(given):
            return self.layout.function(given)
        fixed = [np.asarray(x)[None] for x in Program([], given)()]
        return lambda _: fixed

    def forward_draws(self, n: int, rng: Generator) -> Floats:
        """Rows of values drawn forward, which ignores potentials, data and transforms.

        They are NaN if a variable has a density only, as ``ICAR`` has.
        """
        try:
            return self._draw(n, rng)
        except NotImplementedError:
            return np.full((n, self.layout.size), np.nan)

    def _draw(self, n: int, rng: Generator) -> Floats:
        ops = [rv.owner.op for rv in self.variables]
        symbolic = [rv for rv in self.variables if not isinstance(rv.owner.op, RandomVariable)]
        named = set(self.model.basic_RVs)
        if any(not named.isdisjoint(ancestors(rv.owner.inputs)) for rv in symbolic):
            with COMPILING:
                draws = pm.draw(self.variables, max(n, 2), random_seed=rng, mode=Mode("py", None))
            return self.layout.pack(draws)[:n]
        values = np.zeros((n, self.layout.size))  # all at once is a hundred times faster
        for at, (op, where) in enumerate(zip(ops, self.layout.slices, strict=True)):
            if not isinstance(op, RandomVariable):
                with COMPILING:
                    many = resized(self.variables[at], n, [], expand=True)
                    drawn = pm.draw(many, random_seed=rng, mode=Mode("py", None))
                values[:, where] = np.reshape(drawn, (n, -1))
                continue
            parameters, shape = self._parameters[at], self.layout.shapes[at]
            size = (n, *shape[: len(shape) - op.ndim_supp])
            given = [
                np.expand_dims(x, tuple(range(1, 1 + len(size) + core - x.ndim)))
                for x, core in zip(parameters(values), op.ndims_params, strict=True)
            ]
            values[:, where] = np.reshape(op.rng_fn(rng, *given, size), (n, -1))
        return values
