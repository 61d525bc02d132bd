"""The reader matches some ops by name, and uses PyMC's private registries. These must not move."""

import pymc as pm
import pytensor.sparse  # noqa: F401
from pytensor.graph.op import Op

from pmbandit.models import copying, density, graphs
from pmbandit.numerics.jit import kernel_key
from pmbandit.numerics.links import binomial_terms


def subclass_names(cls):
    return {cls.__name__}.union(*map(subclass_names, cls.__subclasses__()))


def test_every_op_that_is_matched_by_class_name_exists():
    others = {"Shape", "Shape_i", "Cast", "Abs", "Sign", "Log"}
    assert (graphs._POLYNOMIAL | graphs.RATIONAL | others) - subclass_names(Op) == set()


def test_location_scale_distributions_keep_their_names_and_last_parameters():
    rvs = [pm.StudentT.dist(4, mu=2, sigma=3)]
    rvs += [family.dist(2, 3) for family in (pm.Normal, pm.Laplace, pm.Cauchy, pm.Logistic)]
    assert {rv.owner.op.name for rv in rvs} == density._LOCATION_SCALE
    for rv in rvs:
        assert list(map(graphs.constant, rv.owner.op.dist_params(rv.owner)[-2:])) == [2, 3]


def test_a_custom_distribution_is_held_in_the_registries_that_travel():
    op = pm.CustomDist.dist(
        0.0,
        dist=lambda mu, size: pm.Normal.dist(mu, size=size),
        logp=lambda x, mu: -x,
        logcdf=lambda x, mu: -x,
        support_point=lambda rv, size, mu: mu,
    ).owner.op
    assert all(type(op) in known.registry for known in copying._REGISTRIES)


def test_the_likelihood_op_is_cached_under_its_kernels_key():
    ops = [density.BinomialTerm(link, order) for link in (0, 1) for order in (0, 1)]
    assert len({*ops, density.BinomialTerm(0, 0)}) == 4
    keys = {density._funcify(op, None)[1] for op in ops}
    assert len(keys) == 4
    assert all(key.startswith(kernel_key(binomial_terms)) for key in keys)
