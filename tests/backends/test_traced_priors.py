"""Hand-written priors under a link, on the kernel that runs their graphs."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends.smc.charts import traced_charts, views_of
from pmbandit.backends.smc.moves import View, best_move, drawn_anew
from pmbandit.history import Statistics
from pmbandit.models.reader import ReadModel

DESIGN = np.random.default_rng(0).normal(size=(5, 3)) * [1, 0, 1] + [0, 1, 0]
DATA = Statistics(np.array([9, 0, 4, 2.5, 30]), np.array([2, 0, 4, 0.5, 0]), np.zeros(5))


def student():
    nu, scale = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("scale", 0.5)
    return DESIGN @ pm.StudentT("theta", nu=nu, mu=pm.Normal("mu"), sigma=scale, shape=3)


def horseshoe():
    local = pm.HalfCauchy("local", 1, shape=3) * pm.Exponential("shared", 1)
    return DESIGN @ pm.Laplace("theta", 0, local)


def bounded():
    share, top = pm.Beta("share", 2, 3, shape=5), pm.Uniform("top", 1, 2)
    pm.Potential("limit", pt.switch(top * share[0] < 1.2, 0.0, -np.inf))
    return pt.tanh(top * pt.cumsum(share)) ** 2 + share**0.3


def correlated():
    cov = np.eye(5) + 0.5
    return pm.LogNormal("scale") * pm.MvStudentT("z", nu=5, mu=np.ones(5), scale=cov)


def ordered():
    return pm.Normal("z", np.arange(5), transform=pm.distributions.transforms.ordered)


def beyond_the_tape():
    return pt.cosh(pm.Normal("z", shape=5))


COMPILED = pytest.param(correlated, marks=pytest.mark.slow)  # what it is compared with


def read(predictor):
    with pm.Model(coords={"arm": range(5)}) as model:
        pm.Bernoulli("reward", logit_p=predictor(), dims="arm")
    return ReadModel(model)


@pytest.mark.parametrize(
    "predictor", [student, horseshoe, bounded, ordered, COMPILED, beyond_the_tape]
)
def test_the_kernel_gives_the_models_own_density_and_scores(predictor):
    model = read(predictor)
    assert (traced_charts(model) is None) == (predictor is beyond_the_tape)
    x = np.random.default_rng(1).normal(0, 1.5, (model.prior.free.size, 1003))
    for view, chart in zip(views_of(model, DATA), model.density.charts, strict=True):
        assert view.log_density(x) == pytest.approx(chart.log_posterior(x.T, DATA), rel=1e-7)
        assert view.enter(x) == pytest.approx(chart.enter(x.T).T)
        assert view.leave(x) == pytest.approx(chart.leave(x.T).T)
    points = model.prior.constrain(x.T)
    assert model.scores(points)[:, :900] == pytest.approx(model.scores(points[:900]))


def test_moves_keep_long_and_lopsided_tails():
    laws, rng = [stats.t(3), stats.loggamma(0.5), stats.gumbel_r()], np.random.default_rng(0)

    def log_density(x):
        with np.errstate(all="ignore"):
            return sum(law.logpdf(row) for law, row in zip(laws, x, strict=True))

    # There is no gradient, so the independence move has to do it alone.
    move, x = best_move(View(log_density, None)), np.array([f.rvs(6000, rng) for f in laws])
    for _ in range(3):
        x = move(x.repeat(2, axis=1)[:, :6000].copy(), rng)
    assert len(np.unique(x[0])) > 5880
    for law, row in zip(laws, x, strict=True):
        assert stats.kstest(row, law.cdf).pvalue > 0.001


def test_a_pool_of_proposals_mends_a_sample_that_is_off():
    law, rng = stats.skewnorm(4), np.random.default_rng(0)
    start = rng.normal(0.5, 0.7, (3, 20_000))
    x = drawn_anew(start, lambda x: law.logpdf(x).sum(axis=0), rng)
    assert len(np.unique(x[0])) > 19_700
    assert all(stats.kstest(row, law.cdf).pvalue > 0.001 for row in x)
    assert drawn_anew(start / 10, lambda x: law.logpdf(x).sum(axis=0), rng) is None


def test_a_live_posterior_under_a_student_prior_is_that_of_quadrature():
    with pm.Model(coords={"arm": range(2)}) as model:
        theta = pm.StudentT("theta", nu=3, sigma=pm.HalfNormal("scale"), shape=2)
        pm.Bernoulli("reward", pm.math.invprobit(theta), dims="arm")
    agent = pmb.ThompsonSampling(model, "smc", seed=0)
    for i in range(80):
        agent.select()
        agent.update(i % 2, i % 6 == 1)
    scale, theta = np.linspace(0.005, 5, 500)[:, None], np.sinh(np.linspace(-5, 5, 2001))
    prior, rate = stats.t.pdf(theta, 3, scale=scale) * np.gradient(theta), special.ndtr(theta)
    arms = [prior * rate**s * (1 - rate) ** (40 - s) for s in (0, 14)]
    for arm, mean in enumerate(agent.summary()["mean"]):
        weights = (stats.norm.pdf(scale[:, 0]) * arms[1 - arm].sum(axis=1)) @ arms[arm]
        true = np.average(rate, weights=weights)
        sd = np.sqrt(np.average((rate - true) ** 2, weights=weights))
        assert abs(mean - true) < 4 * sd / np.sqrt(2500)
