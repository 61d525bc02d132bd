"""The prior of the scales by period of revenue's amounts."""

import numpy as np
import pymc as pm
from scipy import stats

from pmbandit.models.distributions import CappedLogNormal


def test_the_density_and_the_draws_are_those_of_a_log_normal_law_below_its_limit():
    capped, whole = CappedLogNormal.dist(np.log(0.02), 1.25, 0.1), stats.lognorm(1.25, scale=0.02)
    values = np.array([0.001, 0.05, 0.1, 0.11])
    found = np.exp(pm.logp(capped, values).eval(mode="FAST_COMPILE"))
    np.testing.assert_allclose(found, (values <= 0.1) * whole.pdf(values) / whole.cdf(0.1))
    drawn = capped.owner.op.rng_fn(np.random.default_rng(0), np.log(0.02), 1.25, 0.1, 5000)
    assert stats.kstest(whole.cdf(drawn) / whole.cdf(0.1), "uniform").pvalue > 0.01
