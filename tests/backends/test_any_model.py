"""Models that no special backend knows give the posterior of ``pm.sample``."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends import NUTS, SMC

K = 6
X = pmb.design_matrix(pmb.factorial(a=2, b=3)).to_numpy()
DOSES = np.linspace(0, 1, K)[:, None]
RNG = np.random.default_rng(0)
PULLED = RNG.integers(K, size=120)
BINARY = (RNG.random(120) < np.array([0.1, 0.2, 0.5, 0.2, 0.4, 0.7])[PULLED]).astype(float)
COUNTS = RNG.poisson(1.0 + PULLED) * (RNG.random(120) < 0.8)
AMOUNTS = RNG.gamma(3, (1.0 + PULLED) / 3)


def probit(theta):
    return pm.Bernoulli, {"p": pm.math.invprobit(X @ theta)}, BINARY


def gaussian():
    return pm.Normal("theta", shape=4)


def log_linear():
    return pt.exp(X @ gaussian())


def horseshoe():
    local = pm.HalfCauchy("local", 1, shape=4)
    return probit(pm.Normal("z", shape=4) * local * pm.HalfNormal("overall", 0.5))


def hierarchical_beta():
    mean, weight = pm.Beta("mean", 2, 2), pm.Gamma("weight", 4, 0.4)
    return pm.Bernoulli, {"p": pm.Beta("rate", mean * weight, (1 - mean) * weight, shape=K)}, BINARY


def gaussian_process():
    kernel = pm.gp.cov.Matern52(1, ls=pm.LogNormal("length", -1, 0.3))
    curve = pm.gp.Latent(cov_func=kernel).prior("curve", DOSES)
    return pm.Bernoulli, {"logit_p": curve}, BINARY


def with_potential():
    theta = gaussian()
    pm.Potential("tie", -8 * (theta[1] - theta[2] - 1) ** 2)
    return probit(theta)


def with_hard_potential():
    theta = gaussian()
    pm.Potential("wall", pt.switch(theta[1] > 0.5, 0, -np.inf))
    return probit(theta)


def with_other_data():
    theta = gaussian()
    pm.Normal("pilot", theta[1], 0.5, observed=[1.5, 1.1])
    return probit(theta)


def ordered():
    rising = pm.distributions.transforms.ordered
    eta = pm.Normal("eta", shape=K, transform=rising, initval=np.linspace(-1, 1, K))
    return pm.Bernoulli, {"p": pm.math.invprobit(eta)}, BINARY


def with_unused_variable():
    pm.Gamma("unused", 3, 1)
    return pm.Bernoulli, {"p": pm.Beta("rate", 1, 1, shape=K)}, BINARY


def bernoulli(p):
    return pm.Bernoulli, {"p": p}, BINARY


def noise():
    return pm.HalfNormal("noise", 2)


MODELS = {
    "student": lambda: probit(pm.StudentT("theta", nu=4, sigma=pm.HalfNormal("s", 0.5), shape=4)),
    "potential": with_potential,
    "ordered": ordered,
    "normal, unknown sigma": lambda: (pm.Normal, {"mu": log_linear(), "sigma": noise()}, AMOUNTS),
    "lognormal": lambda: (pm.LogNormal, {"mu": X @ gaussian(), "sigma": noise()}, AMOUNTS),
    "shared hyperparameter": lambda: probit(pm.Normal("theta", 0, pm.HalfNormal("s", 1), shape=4)),
}
SLOW_MODELS = {
    "laplace": lambda: probit(pm.Laplace("theta", 0, 0.7, shape=4)),
    "horseshoe": horseshoe,
    "bounded": lambda: probit(pm.Uniform("theta", -1.5, 1, shape=4)),
    "logit": lambda: (pm.Bernoulli, {"logit_p": X @ gaussian()}, BINARY),
    "hierarchical beta": hierarchical_beta,
    "gaussian process": gaussian_process,
    "poisson": lambda: (pm.Poisson, {"mu": log_linear()}, COUNTS),
    "exponential": lambda: (pm.Exponential, {"lam": 1 / log_linear()}, AMOUNTS),
    "normal, known sigma": lambda: (pm.Normal, {"mu": log_linear(), "sigma": 2}, AMOUNTS),
    "student rewards": lambda: (
        pm.StudentT,
        {"nu": 4, "mu": log_linear(), "sigma": noise()},
        AMOUNTS,
    ),
    "gamma": lambda: (pm.Gamma, {"alpha": noise(), "beta": 1 / log_linear()}, AMOUNTS),
    "negative binomial": lambda: (
        pm.NegativeBinomial,
        {"mu": log_linear(), "alpha": noise()},
        COUNTS,
    ),
    "zero-inflated": lambda: (
        pm.ZeroInflatedPoisson,
        {"psi": pm.Beta("psi", 2, 2), "mu": log_linear()},
        COUNTS,
    ),
    # Near misses of the recognised models.
    "scaled link": lambda: bernoulli(0.8 * pm.math.invprobit(X @ gaussian())),
    "shifted link": lambda: bernoulli(0.1 + 0.9 * pm.math.invprobit(X @ gaussian())),
    "clipped predictor": lambda: bernoulli(pm.math.invprobit(pt.clip(X @ gaussian(), -0.8, 9))),
    "truncated": lambda: probit(pm.TruncatedNormal("theta", 0, 1, upper=0.6, shape=4)),
    "zero-sum": lambda: probit(pm.ZeroSumNormal("theta", shape=4)),
    "hard potential": with_hard_potential,
    "second observed variable": with_other_data,
    "unused variable": with_unused_variable,
}


def as_bandit(build):
    with pm.Model(coords={"arm": range(K)}) as model:
        distribution, parameters, rewards = build()
        distribution("reward", **parameters, dims="arm")
    return model, rewards


def by_pm_sample(build):
    """The same model in plain PyMC, with one row per observation."""
    with pm.Model(), warnings.catch_warnings(action="ignore"):
        distribution, parameters, rewards = build()
        rows = {k: v[PULLED] if np.ndim(v) else v for k, v in parameters.items()}
        distribution("y", **rows, observed=rewards)
        return pm.sample(5000, chains=2, target_accept=0.95, random_seed=1, progressbar=False)


def assert_same_quantiles(tree, reference, names):
    """Quantiles, because heavy tails have no moments to speak of."""
    ours, theirs = (t["posterior"].to_dataset()[names] for t in (tree, reference))
    for level in (0.1, 0.5, 0.9):
        gap = ours.quantile(level, ("chain", "draw")) - theirs.quantile(level, ("chain", "draw"))
        errors = [az.mcse(t, method="quantile", prob=level) for t in (ours, theirs)]
        for name in names:
            z = gap[name].to_numpy() / np.hypot(*(e[name].to_numpy() for e in errors))
            assert np.abs(z).max() < 4, (name, level, z)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in ("student", "lognormal")))
        for name in MODELS | SLOW_MODELS
    ],
)
def test_smc_agrees_with_pm_sample(name):
    build = (MODELS | SLOW_MODELS)[name]
    model, rewards = as_bandit(build)
    agent = pmb.ThompsonSampling(model, seed=1)
    for part in np.array_split(np.arange(120), 12):
        agent.update(PULLED[part], rewards[part])
        agent.select()
    assert agent.backend.name == "smc"
    tree = agent.posterior(2500, 4)
    assert_same_quantiles(tree, by_pm_sample(build), agent.read_model.names)
    live, fresh = agent.summary(), tree["posterior"]["mean_reward"]
    assert (np.abs(live["mean"] - fresh.mean(("chain", "draw"))) < 0.15 * live["sd"]).all()
    for backend in ("sun", "gibbs", "ep", "conjugate"):
        with pytest.raises(pmb.UnsupportedModel, match=f"{backend} serves only.*'smc'"):
            agent.with_backend(backend)


@pytest.mark.parametrize("name", ["potential", "zero-inflated"])
@pytest.mark.slow
def test_nuts_and_the_conditioned_model_agree_with_pm_sample(name):
    build = (MODELS | SLOW_MODELS)[name]
    model, rewards = as_bandit(build)
    agent = pmb.ThompsonSampling(model, "nuts", seed=1)
    agent.update(PULLED, rewards)
    reference, names = by_pm_sample(build), agent.read_model.names
    tree = agent.posterior(2000, 2, predictive=True, log_densities=True)
    assert_same_quantiles(tree, reference, names)
    assert tree["posterior_predictive"]["reward"].mean() == pytest.approx(
        tree["observed_data"]["reward"].mean().item(), rel=0.1
    )
    assert "reward" not in [rv.name for rv in agent.model.free_RVs]
    sampled = pm.sample(2000, chains=2, model=agent.model, random_seed=1, progressbar=False)
    assert_same_quantiles(sampled, reference, names)


def test_without_data_the_particles_follow_the_models_density():
    model, _ = as_bandit(ordered)
    eta = pmb.ThompsonSampling(model, "smc", seed=1).posterior()["posterior"]["eta"]
    order_statistics = [-1.2672, -0.6418, -0.2015, 0.2015, 0.6418, 1.2672]
    assert eta.mean(("chain", "draw")).to_numpy() == pytest.approx(
        order_statistics, abs=4 * 0.65 / 3000**0.5
    )


@pytest.mark.parametrize("backend", ["smc", "nuts", "auto"])
@pytest.mark.filterwarnings("ignore::pmbandit.errors.SamplingWarning")  # the funnel is meant
@pytest.mark.slow
def test_a_centred_hierarchy(backend):
    with pm.Model(coords={"arm": range(5)}) as model:
        theta = pm.Normal("theta", pm.Normal("m"), pm.HalfNormal("tau", 0.5), dims="arm")
        pm.Bernoulli("reward", p=pm.math.invprobit(theta), dims="arm")
    agent = pmb.ThompsonSampling(model, backend, seed=1)
    agent.update(range(5), [0, 3, 9, 14, 1], trials=[10, 40, 60, 50, 2])
    draws = agent.posterior(2500)["posterior"].to_dataset()
    for name, truth in (("mean_reward", [0.110, 0.110, 0.156, 0.247, 0.233]), ("tau", 0.423)):
        gap = draws[name].mean(("chain", "draw")) - truth
        assert (np.abs(gap) <= 4 * az.mcse(draws[[name]])[name] + 5e-4).all()


@pytest.mark.parametrize("trials", [5, 300, 20_000])
@pytest.mark.filterwarnings("ignore::pmbandit.errors.SamplingWarning")
@pytest.mark.slow
def test_the_hierarchical_model_agrees_with_nuts(trials):
    model = pmb.models.hierarchical(pmb.factorial(a=2, b=3))
    agent = pmb.ThompsonSampling(model, seed=1)
    totals = np.random.default_rng(0).binomial(trials, [0.02, 0.2, 0.1, 0.3, 0.1])
    agent.update(agent.arms[:5], totals, trials=trials)
    reference = agent.with_backend(NUTS(target_accept=0.95), seed=1).posterior(4000, 2)
    assert_same_quantiles(agent.posterior(), reference, ["scale", "intercept", "mean_reward"])
    assert agent.backend.name == "smc"


def test_the_hierarchical_model_has_no_baseline_level():
    means = []
    for levels in (["x", "y", "z"], ["z", "x", "y"]):
        model = pmb.models.hierarchical(pmb.factorial(a=levels, b=2))
        agent = pmb.ThompsonSampling(model, SMC(20_000), seed=1)
        agent.update(["x|0", "y|1"], [1, 9], trials=20)
        means.append(agent.summary()["mean"])
    assert (means[0] - means[1]).abs().max() < 4 * 0.2 * (2 / 10_000) ** 0.5


def test_gradient_moves_serve_many_coefficients():
    agent = pmb.ThompsonSampling(pmb.models.probit(80, sigma=1), SMC(2000), seed=1)
    totals = np.arange(80) % 11
    agent.update(agent.arms, totals, trials=10)
    table, exact = agent.summary(), pmb.ThompsonSampling(pmb.models.bernoulli(80))
    exact.update(agent.arms, totals, trials=10)
    truth = exact.summary()
    assert ((table["mean"] - truth["mean"]).abs() / truth["sd"]).max() < 4 / 700**0.5
    assert (table["sd"] / truth["sd"]).mean() == pytest.approx(1, abs=0.02)


def test_a_level_that_never_succeeds_keeps_its_tail():
    agent = pmb.ThompsonSampling(pmb.models.probit(20, sigma=1), seed=1)
    agent.update(agent.arms, [0] + [300] * 19, trials=[10**6] + [1000] * 19)
    theta = agent.posterior(2500)["posterior"]["theta"].sel(coef="0")
    assert theta.mean() == pytest.approx(-4.8629, abs=4 * 0.248 / 5000**0.5)
    assert theta.std() == pytest.approx(0.2480, abs=4 * 0.248 / 5000**0.5)


def test_the_live_sample_keeps_that_tail_among_forty_coefficients():
    agent = pmb.ThompsonSampling(pmb.models.probit(40, sigma=1), SMC(40_000), seed=1)
    agent.update(agent.arms, [0] + [20] * 39, trials=100)
    exact = stats.norm.ppf(stats.beta(1, 101).ppf((np.arange(10**5) + 0.5) / 10**5))
    rates, weights = agent.sample()
    sd = np.cov(stats.norm.ppf(rates[:, 0]), aweights=weights) ** 0.5
    assert sd == pytest.approx(exact.std(), rel=4 / 40_000**0.5)


def test_auto_changes_to_nuts_when_particles_collapse(monkeypatch):
    def stuck(*_):
        raise pmb.SampleCollapsed("planted")

    model = pmb.models.probit(2, sigma=1)
    automatic, explicit = (pmb.ThompsonSampling(model, b, seed=1) for b in ("auto", "smc"))
    monkeypatch.setattr("pmbandit.backends.smc.targets.LinearTarget.move", stuck)
    for agent in (automatic, explicit):
        agent.update([0, 1], [200, 700], trials=[600, 800])
    assert automatic.select() == 1
    assert automatic.backend.name == "nuts"
    assert automatic.summary()["mean"].tolist() == pytest.approx([201 / 602, 701 / 802], abs=0.002)
    with pytest.raises(pmb.SampleCollapsed):
        explicit.select()
    assert explicit.statistics.pulls.sum() == 1400


@pytest.mark.slow
def test_a_funnel_warns_once_under_nuts():
    with pm.Model(coords={"arm": range(8)}) as model:
        theta = pm.Normal("theta", 0, pm.LogNormal("tau", 0, 4), dims="arm")
        pm.Bernoulli("reward", p=pm.math.invprobit(theta), dims="arm")
    agent = pmb.ThompsonSampling(model, NUTS(400, 50), seed=1)
    with pytest.warns(pmb.SamplingWarning, match="non-centred") as caught:  # noqa: PT031
        for _ in range(4):
            agent.update(agent.select(), 1)
    assert len(caught) == 1


@pytest.mark.parametrize("model", [pmb.models.logit, pmb.models.hierarchical])
def test_an_importance_start_lands_where_tempering_does(model, monkeypatch):
    agent = pmb.ThompsonSampling(model(pmb.factorial(a=2, b=3)), SMC(10_000), seed=1)
    agent.update(agent.arms[:5], [200, 2100, 950, 3000, 1000], trials=10_000)
    with monkeypatch.context() as patch:
        patch.setattr("pmbandit.backends.smc.backend.advance", None)
        direct, evidence = agent.summary(), agent.log_evidence()
    monkeypatch.setattr("pmbandit.backends.smc.importance_start._sample", lambda *_: None)
    tempered = agent.copy(2)
    assert tempered.log_evidence() == pytest.approx(evidence, abs=0.2)
    gap = tempered.summary()[["mean", "sd"]] - direct[["mean", "sd"]]
    assert (gap.abs().max(axis=1) < 4 * direct["sd"] * (2 / 5000) ** 0.5).all()


@pytest.mark.parametrize(
    ("arms", "trials"), [(400, 60), pytest.param(5000, 200, marks=pytest.mark.slow)]
)
def test_an_importance_start_over_many_skewed_arms_agrees_with_quadrature(
    arms, trials, monkeypatch
):
    """Given the intercept and the scale the arms are independent, so two grids give the answer."""
    rng = np.random.default_rng(0)
    successes = rng.binomial(trials, stats.norm.cdf(rng.normal(-2, 0.5, arms)))
    counts, back, copies = np.unique(successes, return_inverse=True, return_counts=True)
    eta, reach = np.linspace(-6, 2, 801), 4 / arms**0.5
    centre, scale = (x.ravel() for x in np.mgrid[-reach:reach:41j, -reach:reach:41j])
    centre, scale = centre - 2, scale + 0.5
    prior = stats.norm.pdf(eta, centre[:, None], scale[:, None]) * (eta[1] - eta[0])
    likelihood = np.exp(stats.norm.logcdf(np.c_[eta, -eta]) @ [counts, trials - counts])
    mass = prior @ likelihood
    level = np.log(mass) @ copies + stats.norm.logpdf(centre) + stats.halfnorm.logpdf(scale, 0, 0.5)
    first, second = (
        (special.softmax(level) @ (prior * stats.norm.cdf(eta) ** k @ likelihood / mass))[back]
        for k in (1, 2)
    )
    sd = np.sqrt(second - first**2)

    monkeypatch.setattr("pmbandit.backends.smc.backend.advance", None)
    agent = pmb.ThompsonSampling(pmb.models.hierarchical(arms), seed=1)
    agent.update(agent.arms, successes, trials=trials)
    table = agent.summary()
    errors = (table["mean"] - first) / sd
    assert np.sqrt(np.mean(errors**2)) < 2500**-0.5
    assert abs(errors[successes == 0].mean()) < 0.01
    assert (table["sd"] / sd).mean() == pytest.approx(1, abs=0.005)
    evidence = special.logsumexp(level) + 2 * np.log(reach / 20)
    assert agent.log_evidence() == pytest.approx(evidence, abs=0.3)
