"""Whether a posterior may have several modes, and where a search for them begins."""

import numpy as np
import pymc as pm

from pmbandit.models.graphs import depends_on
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
    if prior.model.potentials or prior.model.observed_RVs or not model.likelihood.parameters:
        return False
    if not all(isinstance(rv.owner.op, _UNIMODAL) for rv in prior.variables):
        return False
    inputs = (x for rv in prior.variables for x in rv.owner.inputs)
    learned = [x for x in inputs if depends_on(x, prior.variables)]
    parameters = layout.function([*model.likelihood.parameters, *learned])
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


def initial_point(model: ReadModel) -> Floats:
    """The unconstrained values at which PyMC would start, which follow each ``initval``."""

    def find() -> Floats:
        point = model.prior.model.initial_point(random_seed=0)
        return np.hstack([np.ravel(point[name]) for name in model.prior.free.names])

    return model.once("initial point", find)
