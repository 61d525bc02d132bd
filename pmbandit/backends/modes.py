"""Whether a posterior may have several modes, and where a search for them begins."""

import numpy as np
import pymc as pm
from pytensor.graph.traversal import toposort

from pmbandit.models.graphs import COMPILING, Graph, depends_on, is_polynomial, uses_values
from pmbandit.models.natural import natural_parameters
from pmbandit.models.reader import ReadModel
from pmbandit.numerics.jit import Floats

# Each has one peak at any parameters, on the unconstrained scale on which it is sampled.
_UNIMODAL = (
    *(pm.Normal, pm.MvNormal, pm.ZeroSumNormal, pm.TruncatedNormal, pm.SkewNormal, pm.Flat),
    *(pm.StudentT, pm.MvStudentT, pm.Cauchy, pm.Laplace, pm.Logistic, pm.Gumbel, pm.LKJCorr),
    *(pm.HalfNormal, pm.HalfStudentT, pm.HalfCauchy, pm.HalfFlat, pm.LogNormal, pm.Pareto),
    *(pm.Exponential, pm.Gamma, pm.InverseGamma, pm.Weibull, pm.Uniform, pm.Beta, pm.Dirichlet),
)


def can_hide_modes(model: ReadModel) -> bool:
    """False only where the prior and the likelihood are both known to have one peak.

    That takes unimodal priors and an exponential family of rewards. The parameters of all of them
    must be linear in the unbounded variables together, and in each bounded one by itself.
    """
    return model.once("can hide modes", lambda: model.latent is None and not _has_one_peak(model))


def _has_one_peak(model: ReadModel) -> bool:
    prior, layout = model.prior, model.prior.layout
    by_outcome = [natural_parameters(prior, x.likelihood) for x in model.by_outcome.values()]
    if prior.model.potentials or prior.model.observed_RVs or not all(by_outcome):
        return False
    if not all(isinstance(rv.owner.op, _UNIMODAL) for rv in prior.variables):
        return False
    inputs = (x for rv in prior.variables for x in rv.owner.inputs)
    natural = [x for parameters in by_outcome for x in parameters]
    learned = [x for x in inputs if depends_on(x, prior.variables)]
    if model.inputs is not None:  # probes could not visit every row that may come
        bounded = [rv for rv in prior.variables if prior.model.rvs_to_transforms[rv] is not None]
        groups = [[rv for rv in prior.variables if rv not in bounded], *([rv] for rv in bounded)]
        graphs = [*natural, *learned]
        return all(_is_linear(graph, group) for graph in graphs for group in groups)
    parameters = layout.function([*natural, *learned])
    unbounded, blocks = np.zeros(layout.size, dtype=bool), []
    for rv, where in zip(prior.variables, layout.slices, strict=True):
        block = unbounded
        if prior.model.rvs_to_transforms[rv] is not None:
            blocks.append(block := np.zeros(layout.size, dtype=bool))
        block[where] = True
    start = prior.probes[0]
    for block in [unbounded, *blocks]:
        steps = (prior.probes[1:] - start) * block
        for values in parameters(np.vstack([start + share * steps for share in (0, 0.5, 1)])):
            near, middle, far = np.split(values, 3)
            if not np.allclose(middle - near, far - middle, 1e-6, 1e-12 * np.abs(middle).max()):
                return False
    return True


def _is_linear(graph: Graph, variables: list[Graph]) -> bool:
    """Whether the graph is a polynomial in which no product has two factors of the variables."""
    for node in toposort([graph], blockers=variables):
        name = type(getattr(node.op, "scalar_op", getattr(node.op, "core_op", node.op))).__name__
        if name in ("Mul", "Dot", "StructuredDot", "Sqr"):
            factors = sum(uses_values(x, variables) for x in node.inputs)
            if factors > (name != "Sqr"):
                return False
    return is_polynomial(graph, variables)


def initial_point(model: ReadModel) -> Floats:
    """The unconstrained values at which PyMC would start, which follow each ``initval``."""

    def find() -> Floats:
        with COMPILING:
            point = model.prior.model.initial_point(random_seed=0)
        return np.hstack([np.ravel(point[name]) for name in model.prior.free.names])

    return model.once("initial point", find)
