"""The reader takes any spelling of a model, and explains what breaks the contract."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.models import ReadModel

ARMS = pmb.factorial(a=2, b=3)
X = pmb.design_matrix(ARMS).to_numpy()
MU, SD = np.array([-1.0, 0.2, 0.0, 0.1]), np.array([2.0, 0.5, 0.3, 0.3])
PHI = pm.math.invprobit


def model_of(parameter, distribution=pm.Bernoulli):
    with pm.Model(coords={"arm": ARMS.index}) as model:
        given = parameter()
        distribution("reward", *(given if isinstance(given, tuple) else (given,)), dims="arm")
    return model


def by_factor():
    a = pt.concatenate([[0], pm.Normal("a", MU[1:2], SD[1:2])])
    b = pt.set_subtensor(pt.zeros(3)[1:], pm.Normal("b", MU[2:], SD[2:]))
    codes = [ARMS[name].cat.codes.to_numpy() for name in "ab"]
    return PHI(pm.Normal("base", MU[0], SD[0]) + a[codes[0]] + b[codes[1]])


def theta():
    return pm.Normal("theta", MU, SD)


SPELLINGS = {
    "plain": lambda: PHI(X @ theta()),
    "precision": lambda: PHI(X @ pm.Normal("theta", MU, tau=SD**-2)),
    "multivariate": lambda: PHI(X @ pm.MvNormal("theta", MU, np.diag(SD**2))),
    "cholesky": lambda: PHI(X @ pm.MvNormal("theta", MU, chol=np.diag(SD))),
    "intercept": lambda: PHI(
        pm.Normal("a", MU[0], SD[0]) + X[:, 1:] @ pm.Normal("b", MU[1:], SD[1:])
    ),
    "by factor": by_factor,
    "non-centred": lambda: PHI(X @ pm.Deterministic("theta", MU + SD * pm.Normal("z", shape=4))),
    "offset": lambda: PHI(X @ MU + X @ pm.Normal("theta", 0, SD)),
    "data": lambda: PHI(pm.math.dot(pm.Data("X", X), theta())),
    "sum": lambda: PHI((X * theta()).sum(axis=1)),
    "erf": lambda: 0.5 + 0.5 * pt.erf(X @ theta() / np.sqrt(2)),
    "complement": lambda: 1 - PHI(-X @ theta()),
    "log cdf": lambda: pt.exp(pm.logcdf(pm.Normal.dist(), X @ theta())),
    "named rate": lambda: pm.Deterministic("rate", PHI(X @ theta()), dims="arm"),
    "gaussian hyperprior": lambda: PHI(
        X @ pm.Normal("theta", pm.Normal("m", MU, 0.6 * SD), 0.8 * SD)
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_the_same_gaussian_probit(spelling):
    read = ReadModel(model_of(SPELLINGS[spelling]))
    design = read.latent.design.toarray()
    assert np.allclose(read.latent.offset, X @ MU)
    assert np.allclose(design @ design.T, X @ np.diag(SD**2) @ X.T)
    points = np.random.default_rng(0).normal(size=(3, read.size))
    assert np.allclose(read.points(read.values(points)), points)


@pytest.mark.parametrize(
    ("parameter", "reason"),
    [
        (lambda: PHI(pt.clip(X @ theta(), -50, 50)), "not linear"),
        (lambda: PHI(X @ theta() ** 3), "not linear"),
        (lambda: PHI(X @ pt.abs(theta() + 100) - 100), "not linear"),
        (lambda: 0.999 * PHI(X @ theta()), "not Bernoulli with p = invprobit"),
        (lambda: pt.minimum(PHI(X @ theta()), 1 - 1e-9), "not Bernoulli with p = invprobit"),
        (lambda: pm.math.invlogit(X @ theta()), "its link is logit"),
        (lambda: PHI(X @ pm.StudentT("theta", 1e6, shape=4)), "'theta' has a t prior"),
        (
            lambda: PHI(X @ pm.Normal("theta", 0, pm.HalfNormal("s"), shape=4)),
            "learns its prior's scale",
        ),
        (lambda: PHI(X @ theta() + 0 * pm.Potential("extra", pt.ones(()))), "Potential 'extra'"),
    ],
)
def test_a_near_miss_is_refused_by_name(parameter, reason):
    with pytest.raises(pmb.UnsupportedModel, match=reason):
        pmb.ThompsonSampling(model_of(parameter), "sun")


def jeffreys():
    rate = pm.HalfFlat("rate", dims="arm")
    pm.Potential("jeffreys", -0.5 * pt.log(rate).sum())
    return rate


def normal_inverse_gamma():
    variance = pm.InverseGamma("variance", 3, 2, dims="arm")
    return pm.Normal("mu", 1, pt.sqrt(variance / 4), dims="arm"), pt.sqrt(variance)


@pytest.mark.parametrize(
    ("distribution", "parameter", "prior"),
    [
        (pm.Bernoulli, lambda: pm.Beta("p", mu=0.2, nu=10, dims="arm"), [2, 8]),
        (pm.Bernoulli, lambda: pm.Uniform("p", 0, 1, dims="arm"), [1, 1]),
        (pm.Bernoulli, lambda: pt.stack([pm.Beta(f"p{i}", 2, 3) for i in range(6)])[::-1], [2, 3]),
        (pm.Poisson, lambda: pm.Gamma("rate", 3, 2, dims="arm"), [3, 2]),
        (pm.Poisson, lambda: pm.Exponential("rate", 2, dims="arm"), [1, 2]),
        (pm.Poisson, jeffreys, [0.5, 0]),
        (pm.Exponential, lambda: pm.Gamma("rate", 3, 2, dims="arm"), [3, 2]),
        (pm.Exponential, lambda: 1 / pm.InverseGamma("mean", 3, 2, dims="arm"), [3, 2]),
        (pm.Normal, lambda: (pm.Normal("mu", 1, 4, dims="arm"), 2), [1, 0.25, 4]),
        (pm.Normal, normal_inverse_gamma, [1, 4, 3, 2]),
    ],
)
def test_hand_written_conjugate_priors(distribution, parameter, prior):
    agent = pmb.ThompsonSampling(model_of(parameter, distribution))
    assert agent.backend.name == "conjugate"
    assert np.allclose(agent.read_model.conjugate.prior.T, prior)


@pytest.mark.parametrize(
    ("distribution", "parameter"),
    [
        (pm.Bernoulli, lambda: pm.Beta("p", 1, 1)),
        (pm.Bernoulli, lambda: pm.Beta("p", 1, 1, shape=3)[[0, 1, 2, 0, 1, 2]]),
        (pm.Bernoulli, lambda: 0.5 * pm.Beta("p", 1, 1, dims="arm")),
        (pm.Bernoulli, lambda: pm.Uniform("p", 0, 0.999, dims="arm")),
        (pm.Bernoulli, lambda: pm.Beta("p", pm.HalfNormal("a"), 1, dims="arm")),
        (pm.Exponential, lambda: 1 / pm.Gamma("mean", 3, 2, dims="arm")),
        (pm.Normal, lambda: (pm.Normal("mu", dims="arm"), pm.Gamma("v", 2, 2, dims="arm") ** -0.5)),
    ],
)
def test_nearly_conjugate_priors_are_not_taken_for_it(distribution, parameter):
    assert ReadModel(model_of(parameter, distribution)).conjugate is None


def tied(prior, scale):
    values = prior("x", 3, 1 / scale if prior is pm.Gamma else scale, dims="arm")
    pm.Potential("tie", -0.5 * ((values[0] - values[1]) / scale) ** 2)
    return values


@pytest.mark.parametrize("scale", [1e-9, 1.0, 5e3, 1e9])
def test_a_potential_is_not_overlooked_in_any_unit(scale):
    for model in (
        model_of(lambda: (tied(pm.Normal, scale), scale), pm.Normal),
        model_of(lambda: tied(pm.Gamma, scale), pm.Poisson),
    ):
        with pytest.raises(pmb.UnsupportedModel, match="Potential 'tie'"):
            pmb.ThompsonSampling(model, "conjugate")


def test_pymc_dims_is_refused_by_name():
    dims = pytest.importorskip("pymc.dims")
    with pytest.raises(pmb.UnsupportedModel, match=r"'z' comes from pymc\.dims"):
        ReadModel(model_of(lambda: PHI(dims.Normal("z", 0, 1, dims="arm").values)))


def test_initial_values_reach_the_conditioned_model():
    start = np.linspace(0.1, 0.6, 6)
    agent = pmb.ThompsonSampling(model_of(lambda: pm.Beta("p", 1, 1, dims="arm", initval=start)))
    model = agent.model
    assert np.array_equal(model.rvs_to_initial_values[model["p"]], start)


def broken(reward, coords=None):
    with pm.Model(coords={"arm": ["a", "b"]} if coords is None else coords) as model:
        reward(pm.Beta("rate", 1, 1, shape=2))
    return model


@pytest.mark.parametrize(
    ("model", "fix"),
    [
        (lambda: broken(lambda p: pm.Bernoulli("reward", p), {}), r'coords=\{"arm"'),
        (lambda: broken(lambda p: pm.Bernoulli("y", p, dims="arm")), 'no variable "reward"'),
        (lambda: broken(lambda p: pm.Bernoulli("reward", p)), 'needs dims="arm"'),
        (
            lambda: broken(lambda p: pm.Bernoulli("reward", p, observed=[0, 1], dims="arm")),
            "agent.update",
        ),
        (
            lambda: broken(lambda p: pm.Normal("z", pm.Bernoulli("reward", p, dims="arm"))),
            "'z' depends",
        ),
        (
            lambda: broken(
                lambda p: pm.Bernoulli("reward", p * pm.Bernoulli("on", 0.5), dims="arm")
            ),
            "discrete",
        ),
        (
            lambda: broken(lambda p: pm.Bernoulli("reward", p * pm.Beta.dist(1, 1), dims="arm")),
            r"\.dist\(\)",
        ),
        (lambda: broken(lambda p: pm.Cauchy("reward", p, 2, dims="arm")), "mean_reward"),
        (
            lambda: broken(lambda p: pm.Bernoulli("reward", p, dims="arm"), {"arm": ["a", "a"]}),
            "must differ",
        ),
        (
            lambda: model_of(lambda: PHI(X @ pm.Normal("theta", 0, [1, 0, 1, 1]))),
            "'theta' has an invalid",
        ),
        (lambda: model_of(lambda: PHI(X @ pm.MvNormal("theta", MU, -np.eye(4)))), "'theta' has"),
        (lambda: model_of(lambda: pm.Beta("p", 1, 1, shape=4)), "one value per arm"),
        (lambda: broken(lambda p: pm.MvNormal("reward", p, np.eye(2), dims="arm")), "univariate"),
        (lambda: model_of(lambda: PHI(np.where(X, X, np.nan) @ theta())), "nan for the arm '0|0'"),
    ],
)
def test_a_broken_model_is_told_the_fix(model, fix):
    with pytest.raises(ValueError, match=fix):
        pmb.ThompsonSampling(model())


def test_the_users_model_is_left_alone_and_later_changes_do_not_reach_the_agent():
    model = model_of(SPELLINGS["data"])
    names = list(model.named_vars)
    agent = pmb.ThompsonSampling(model, seed=1)
    before = agent.model.compile_logp(mode="FAST_COMPILE")
    agent.update(ARMS.index[5], 9, trials=10)
    pm.set_data({"X": 0 * X}, model=model)
    assert list(model.named_vars) == names
    point = {"theta": MU}
    gain = agent.model.compile_logp(mode="FAST_COMPILE")(point) - before(point)
    assert gain == pytest.approx(9 * stats.norm.logcdf(-0.7) + stats.norm.logcdf(0.7))


@pytest.mark.parametrize("model", [pmb.models.bernoulli, partial(pmb.models.probit, sigma=1)])
@pytest.mark.slow
def test_pm_sample_on_the_agents_model_with_huge_and_discounted_counts(model):
    agent = pmb.ThompsonSampling(model(2), discount=0.5, seed=1)
    agent.update([0, 1], [6 * 10**9, 3], trials=[16 * 10**9, 4], elapsed=0)
    agent.update([], [], elapsed=1)
    draws = pm.sample(2000, chains=2, model=agent.model, random_seed=1, progressbar=False)[
        "posterior"
    ]
    rates = draws["rate"] if "rate" in draws else stats.norm.cdf(draws["theta"])
    means = np.mean(np.asarray(rates), axis=(0, 1))
    assert means[0] == pytest.approx(0.375, abs=1e-6)
    assert means[1] == pytest.approx(2.5 / 4, abs=4 * 0.22 / 1500**0.5)
    assert agent.summary()["mean"].tolist() == pytest.approx([0.375, 0.625], abs=0.02)
