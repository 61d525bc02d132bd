import arviz as az
import cloudpickle
import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, special, stats

import pmbandit as pmb
from pmbandit.numerics import gibbs
from pmbandit.numerics.random import new_streams

X = np.array([[1.0, 0.0], [1.0, 1.0]])
SUCCESSES, TRIALS = np.array([15, 26]), np.array([50, 50])
invprobit = pm.math.invprobit


def on_grid(log_density, *axes):
    """Means and sds of a density, by brute force."""
    grid = np.meshgrid(*axes, indexing="ij")
    weights = special.softmax(log_density(*grid))
    means = np.array([np.sum(weights * x) for x in grid])
    return means, np.sqrt([np.sum(weights * x**2) for x in grid] - means**2)


def binomial(eta, successes, trials):
    return successes * special.log_ndtr(eta) + (trials - successes) * special.log_ndtr(-eta)


def two_rows(log_prior, successes=SUCCESSES, trials=TRIALS):
    def log_density(a, b):
        first, second = (
            binomial(a, successes[0], trials[0]),
            binomial(a + b, successes[1], trials[1]),
        )
        return log_prior(a, b) + first + second

    return on_grid(log_density, *[np.linspace(-7, 7, 561)] * 2)


def standard(a, b):
    return -0.5 * (a**2 + b**2)


def assert_moments(draws, means, sds, rounding=0.0):
    """Within four Monte Carlo standard errors; draws have the shape (chain, draw, scalar)."""
    draws = np.moveaxis(np.atleast_3d(draws), -1, 0)
    for method, found, truth in (("mean", np.mean, means), ("sd", np.std, sds)):
        error = np.abs(found(draws, axis=(1, 2)) - truth)
        np.testing.assert_array_less(error, 4 * array_stats.mcse(draws, method=method) + rounding)


def agent_with(model, successes, trials, **settings):
    agent = pmb.ThompsonSampling(model, backend=pmb.backends.Gibbs(**settings), seed=1)
    agent.update(agent.arms, successes, trials=trials)
    return agent


def theta(agent, draws, chains=4):
    return agent.posterior(draws=draws, chains=chains).posterior["theta"].to_numpy()


def sample(model, draws=1500, step=None, **options):
    options = {"tune": 200, "chains": 2, "cores": 1, "random_seed": 1} | options
    with model:
        step = step or pmb.AlbertChib()
        return pm.sample(draws, step=step, quiet=True, compute_convergence_checks=False, **options)


def regression(**prior):
    with pm.Model() as model:
        beta = pm.Normal("beta", shape=2, **prior)
        pm.Binomial("y", TRIALS, invprobit(X @ beta), observed=SUCCESSES)
    return model


@pytest.mark.parametrize(("eta", "s", "f"), [(0.3, 5, 4), (-2.5, 2, 30), (9, 1, 3), (0.0, 0, 6)])
def test_latent_sums_have_the_moments_of_truncated_normals(eta, s, f):
    stream = new_streams(np.random.default_rng(1))
    sums = np.array([gibbs.latent_sums(stream, float(eta), s, f) for _ in range(20_000)])
    above, below = stats.truncnorm(-eta, np.inf), stats.truncnorm(-np.inf, -eta)
    found = np.column_stack([sums, (sums[:, 0] - s * above.mean() - f * below.mean()) ** 2])
    truth = [s * above.moment(k) + f * below.moment(k) for k in (1, 2)]
    truth.append(s * above.var() + f * below.var())
    assert (np.abs(found.mean(0) - truth) < 4 * stats.sem(found)).all()


@pytest.mark.parametrize(
    ("n", "a", "b"), [(1, 2, 0), (1, 1, 3), (1, 1, -9), (40, 90, 30), (9, 4, -6)]
)
def test_expansion_has_its_density(n, a, b):
    stream = new_streams(np.random.default_rng(1))
    draws = [gibbs.expansion(stream, float(n), float(a), float(b)) for _ in range(20_000)]
    g = np.linspace(0, 10, 100_001)
    cdf = integrate.cumulative_trapezoid(g ** (n - 1) * np.exp(b * g - a * g**2 / 2), initial=0)
    assert stats.kstest(draws, lambda x: np.interp(x, g, cdf / cdf[-1])).pvalue > 1e-3


@pytest.mark.parametrize("expand", [False, True])
def test_prior_mean_and_covariance(expand):
    """Few data and a prior mean far from 0 make the expansion's linear term count."""
    mu, cov = [1.5, -2.0], [[1.0, 0.5], [0.5, 0.8]]
    agent = agent_with(pmb.models.probit(X, mu=mu, cov=cov), [1, 2], [3, 2], expand=expand)
    prior = stats.multivariate_normal(mu, cov)
    truth = two_rows(lambda a, b: prior.logpdf(np.stack([a, b], -1)), [1, 2], [3, 2])
    assert_moments(theta(agent, 20_000), *truth)


def test_more_coefficients_than_observations():
    """Along the one row with data the posterior is skew-normal; across it the prior holds."""
    design = np.array([[1.0, 2.0, -2.0, 0.0], [0.0, 1.0, 0.0, 1.0]])
    means = design[0] * np.sqrt(2 / np.pi / 10)
    agent = agent_with(pmb.models.probit(design), [1, 0], [1, 0])
    assert_moments(theta(agent, 5000), means, np.sqrt(1 - means**2))


def test_no_data_gives_the_prior():
    agent = pmb.ThompsonSampling(pmb.models.probit(2, mu=1, sigma=3), backend="gibbs", seed=1)
    assert_moments(theta(agent, 2000), 1, 3)


def test_expansion_mixes_better_and_diagnostics_show_it():
    plain, expanded = (
        agent_with(pmb.models.probit(1, sigma=1), [3], [2000], expand=expand)
        for expand in (False, True)
    )
    assert plain.diagnostics()["effective_size"] < 50
    slow, fast = (az.ess(theta(agent, 5000)[..., 0]) for agent in (plain, expanded))
    assert 2 * slow < fast


def test_short_slow_chains_are_spread_like_the_posterior_and_fail_r_hat():
    agent = agent_with(
        pmb.models.probit(1, sigma=1), [3], [20_000], expand=False, burn_in=0, draws=1
    )
    draws = theta(agent, 20, chains=300)[..., 0]
    assert abs(draws[:, 0].mean() + 3.5719) < 4 * 0.1384 / np.sqrt(300)
    assert abs(draws[:, 0].std() / 0.1384 - 1) < 4 / np.sqrt(600)
    assert az.rhat(draws) > 2


@pytest.mark.parametrize("restart", [False, True])
def test_live_chain_arrives_after_a_huge_batch(restart):
    agent = agent_with(
        pmb.models.probit(1, sigma=1), [9], [10], burn_in=0, draws=10, restart=restart
    )
    agent.select()
    agent.update([0], [100], trials=[10**6])
    rate = stats.beta(110, 10**6 - 98)
    assert abs(agent.summary()["mean"].iloc[0] - rate.mean()) < 4 * rate.std()


def test_only_a_restart_forgets_the_last_point():
    read = agent_with(pmb.models.probit(X), SUCCESSES, TRIALS).read_model
    data = pmb.history.Statistics(TRIALS * 1.0, SUCCESSES * 1.0, np.zeros(2))

    def depends_on_last(restart):
        backend = pmb.backends.Gibbs(burn_in=0, draws=1, restart=restart)
        states = {"points": np.array([[-0.5, 0.5]])}, {"points": np.array([[5.0, 5.0]])}
        ends = [
            [
                backend.update(read, state, data, np.random.default_rng(i))["points"]
                for i in range(9)
            ]
            for state in states
        ]
        return not np.array_equal(*ends)

    # The first Metropolis step meets the same offer, so only a refusal tells the two apart.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gibbs, "_PROPOSALS", 1)
        assert depends_on_last(restart=False)
        assert not depends_on_last(restart=True)


def test_draws_do_not_depend_on_how_the_work_is_cut(monkeypatch):
    whole = theta(agent_with(pmb.models.probit(X), SUCCESSES, TRIALS), 50)
    monkeypatch.setattr(gibbs, "_WORK_PER_CALL", 700)
    monkeypatch.setattr("pmbandit.numerics.threads.thread_count", lambda: 1)
    assert np.array_equal(whole, theta(agent_with(pmb.models.probit(X), SUCCESSES, TRIALS), 50))


def test_hopeless_counts_are_refused():
    agent = pmb.ThompsonSampling(pmb.models.probit(1, sigma=1), backend="ep")
    agent.update([0], [3e9], trials=[8e9])
    with pytest.raises(pmb.SamplingBudgetExceeded, match=r"8e\+09.*'smc'"):
        agent.with_backend("gibbs").select()
    with pytest.raises(pmb.SamplingBudgetExceeded, match=r"8e\+09.*NUTS"):
        pmb.AlbertChib(model=agent.model)


@pytest.mark.parametrize("bad", [{"burn_in": -1}, {"draws": 0}, {"expand": "no"}, {"budget": 0}])
def test_bad_settings(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        pmb.backends.Gibbs(**bad)


@pytest.mark.parametrize("expand", [False, True])
def test_step_on_a_bernoulli_regression_with_two_variables(expand):
    y = np.concatenate([np.arange(50) < 15, np.arange(50) < 26])
    with pm.Model() as model:
        a, b = pm.Normal("a", 1, 0.5), pm.Normal("b", -1, 2)
        pm.Bernoulli("y", invprobit(a + b * np.repeat([0, 1], 50)), observed=y)
        step = pmb.AlbertChib(expand=expand)
    assert [v.name for v in step.vars] == ["a", "b"]
    posterior = sample(model, step=step).posterior
    truth = two_rows(lambda a, b: standard((a - 1) / 0.5, (b + 1) / 2))
    assert_moments(np.stack([posterior["a"], posterior["b"]], -1), *truth)


def test_step_with_a_joint_prior_and_two_likelihoods():
    prior = stats.multivariate_normal([0.5, 0], [[0.1, -0.08], [-0.08, 0.1]])
    with pm.Model() as model:
        beta = pm.MvNormal("beta", prior.mean, prior.cov)
        pm.Binomial("first", 50, invprobit(beta[0]), observed=15)
        pm.Binomial("second", 25, invprobit(beta.sum()), observed=[12, 14])
    truth = two_rows(lambda a, b: prior.logpdf(np.stack([a, b], -1)))
    assert_moments(sample(model).posterior["beta"], *truth)


def test_step_on_the_model_of_an_agent():
    model = agent_with(pmb.models.probit(X), SUCCESSES, TRIALS).model
    assert_moments(sample(model).posterior["theta"], *two_rows(standard))


def test_step_follows_seeds_and_new_data():
    with pm.Model() as model:
        design, seen = pm.Data("X", X[::-1]), pm.Data("seen", [1, 1])
        pm.Binomial("y", TRIALS, invprobit(design @ pm.Normal("beta", shape=2)), observed=seen)
        step = pmb.AlbertChib()
        pm.set_data({"X": X, "seen": SUCCESSES})
    first, again, other = (
        sample(model, 500, step, random_seed=seed).posterior["beta"].to_numpy()
        for seed in (1, 1, 2)
    )
    assert_moments(first, *two_rows(standard))
    assert np.array_equal(first, again)
    assert not np.isin(first, other).any()
    assert not np.isin(first[0], first[1]).any()


def test_step_survives_pickling_and_resumes():
    model = regression()
    step = pmb.AlbertChib(model=model, rng=1)
    point = step.step(model.initial_point())[0]
    copy, state = cloudpickle.loads(cloudpickle.dumps(step)), step.sampling_state
    expected = step.step(point)[0]["beta"]
    step.sampling_state = state
    assert np.array_equal(step.step(point)[0]["beta"], expected)
    assert np.array_equal(copy.step(point)[0]["beta"], expected)


@pytest.mark.slow
def test_step_in_other_processes():
    model = regression()
    here, there = sample(model, 200), sample(model, 200, cores=2, mp_ctx="spawn")
    np.testing.assert_allclose(here.posterior["beta"], there.posterior["beta"])


@pytest.mark.parametrize("centred", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_step_beside_nuts(centred):
    with pm.Model() as model:
        scale = pm.LogNormal("scale", 0, 0.5)
        if centred:
            beta = pm.Normal("beta", 0, scale, shape=2)
        else:
            beta = pm.Deterministic("beta", scale * pm.Normal("z", shape=2))
        pm.Binomial("y", TRIALS, invprobit(X @ beta), observed=SUCCESSES)
    posterior = sample(model, 2000).posterior

    def log_density(a, b, log_scale):
        prior = standard(a, b) * np.exp(-2 * log_scale) - 2 * log_scale - 2 * log_scale**2
        return prior + binomial(a, 15, 50) + binomial(a + b, 26, 50)

    draws = np.dstack([posterior["beta"], np.log(posterior["scale"])])
    assert_moments(draws, *on_grid(log_density, *[np.linspace(-3, 3, 121)] * 3))


def test_default_block_leaves_hyperparameters_and_products_to_others():
    with pm.Model():
        mean, gain = pm.Normal("mean"), pm.Normal("gain", 1, 0.1)
        beta = pm.Normal("beta", mean, shape=2)
        pm.Binomial("y", TRIALS, invprobit(gain * (X @ beta)), observed=SUCCESSES)
        assert [v.name for v in pmb.AlbertChib().vars] == ["beta"]
        with pytest.raises(pmb.UnsupportedModel, match="not linear in gain, beta"):
            pmb.AlbertChib([gain, beta])
        with pytest.raises(pmb.UnsupportedModel, match="'beta' depends"):
            pmb.AlbertChib([mean])


def test_step_is_never_picked_unasked():
    model = regression()
    methods = [pmb.AlbertChib, *pm.step_methods.STEP_METHODS]
    assert list(pm.sampling.mcmc.assign_step_methods(model, methods=methods)[1]) == [pm.NUTS]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("student", "'beta' has a t prior"),
        ("ordered", "transform 'ordered'"),
        ("logit", "no such variable"),
        ("kink", "not linear"),
        ("potential", "Potential 'far'"),
        ("observed", "variable 'also'"),
        ("misread", "log density"),
    ],
)
def test_step_refuses_other_models(fault, message, monkeypatch):
    with pm.Model():
        if fault == "student":
            beta = pm.StudentT("beta", nu=4, shape=2)
        elif fault == "ordered":
            ordered = pm.distributions.transforms.ordered
            beta = pm.Normal("beta", [0, 1], transform=ordered)
        else:
            beta = pm.Normal("beta", shape=2)
        eta = pm.math.minimum(X @ beta, 40) if fault == "kink" else X @ beta
        link = pm.math.invlogit if fault == "logit" else invprobit
        pm.Binomial("y", TRIALS, link(eta), observed=SUCCESSES)
        if fault == "potential":
            pm.Potential("far", pm.math.switch(beta[0] > 40, -np.inf, 0))
        if fault == "observed":
            pm.Normal("also", beta[0], observed=1.0)
        if fault == "misread":
            real = pmb.models.likelihood.binomial_data
            monkeypatch.setattr(
                "pmbandit.backends.gibbs.conditional.binomial_data",
                lambda model: [(link, -eta, *rest) for link, eta, *rest in real(model)],
            )
        with pytest.raises(pmb.UnsupportedModel, match=message):
            pmb.AlbertChib()


def test_step_refuses_bad_numbers():
    with pytest.raises(ValueError, match="sd of beta must be above 0"):
        pmb.AlbertChib(model=regression(sigma=[1, 0]))
    with pytest.raises(ValueError, match="not finite"):
        pmb.AlbertChib(model=regression(mu=[1, np.nan]))
    agent = pmb.ThompsonSampling(pmb.models.probit(1, sigma=1), backend="ep", discount=0.5)
    for _ in range(2):
        agent.update([0], [1], elapsed=1)
    with pytest.raises(ValueError, match=r"whole counts, not 1\.5"):
        pmb.AlbertChib(model=agent.model)


@pytest.mark.slow
def test_step_on_nearly_separated_data(data):
    lupus = data("lupus.csv")
    with pm.Model() as model:
        eta = np.c_[np.ones(55), lupus[["x1", "x2"]]] @ pm.Normal("beta", 0, 100, shape=3)
        pm.Bernoulli("y", invprobit(eta), observed=lupus["response"])
    draws = sample(model, 20_000).posterior["beta"]
    assert_moments(draws, [-3.01, 6.90, 3.97], [1.71, 3.23, 2.12], rounding=0.005)
