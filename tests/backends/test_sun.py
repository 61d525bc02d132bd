import signal
import tracemalloc

import arviz as az
import numba
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from dense_tilting import probit_draws
from scipy import special, stats
from test_sun_distributions import random_cov, same_distribution

import pmbandit as pmb
from pmbandit.backends.sun import SUN, envelope, rejection, tilting
from pmbandit.numerics.links import PROBIT, binomial_rows

each = pytest.mark.parametrize("method", ["additive", "ellipsoids", "envelope"])
EVIDENCE_ERROR = 0.0025


def fitted(design, successes, trials, method="auto", seed=1, budget=60.0, **prior):
    model = pmb.models.probit(np.asarray(design, float), **prior)
    agent = pmb.ThompsonSampling(model, backend=SUN(method, budget), seed=seed)
    agent.update(np.arange(len(successes)), np.asarray(successes), trials=trials)
    return agent


def theta(agent, draws):
    return agent.posterior(draws, 1).posterior["theta"].to_numpy()[0]


def assert_moments(draws, means, sds, rounding):
    """Within four Monte Carlo standard errors, plus the rounding of the reference."""
    spread = draws.std(axis=0)
    squares = np.square(draws - draws.mean(axis=0))
    assert (abs(draws.mean(axis=0) - means) < 4 * stats.sem(draws) + rounding).all()
    assert (abs(spread - sds) < 4 * stats.sem(squares) / (2 * spread) + rounding).all()


def bed(*levels):
    arms = pmb.factorial(**{f"f{i}": count for i, count in enumerate(levels)})
    return pmb.design_matrix(arms).to_numpy()


def true_rates(design, rng):
    intercept = rng.normal(special.ndtri(0.05), 0.1**0.5)
    return special.ndtr(design @ np.append(intercept, rng.normal(0, 0.5, design.shape[1] - 1)))


def uniform_history(design, observations, seed=0):
    rng = np.random.default_rng(seed)
    trials = rng.multinomial(observations, np.full(len(design), 1 / len(design)))
    return design, rng.binomial(trials, true_rates(design, rng)), trials


@each
@pytest.mark.parametrize(
    ("design", "successes", "trials", "prior", "means", "sds", "rounding"),
    [
        (np.eye(2), [2, 7], [6, 8], {}, [-0.3527, 0.9323], [0.4687, 0.4751], 5e-5),
        ([[1]], [1], [1], {}, 0.5642, 0.8256, 5e-5),
        ([[1, 0], [1, 1]], [15, 26], [50, 50], {}, [-0.493, 0.527], [0.180, 0.247], 5e-4),
        ([[1]], [0], [1], {"mu": 15, "sigma": 0.1}, 14.8508, 0.0995, 5e-5),
        ([[1]], [1], [1], {"mu": -45, "sigma": 0.1}, -44.5542, 0.0995, 5e-5),
    ],
)
def test_known_moments(method, design, successes, trials, prior, means, sds, rounding):
    agent = fitted(design, successes, trials, method, **prior)
    assert_moments(theta(agent, 40_000), means, sds, rounding)


@pytest.mark.parametrize(
    ("method", "successes", "trials", "draws"),
    [
        ("additive", 3, 20_000, 1000),
        ("additive", 0, 300, 20_000),
        ("ellipsoids", 3, 20_000, 40_000),
        ("ellipsoids", 0, 10**6, 40_000),
        ("ellipsoids", 3 * 10**9, 8 * 10**9, 40_000),
        ("envelope", 3, 20_000, 40_000),
        ("envelope", 0, 10**6, 40_000),
        ("envelope", 3 * 10**9, 8 * 10**9, 40_000),
    ],
)
def test_one_rate_is_beta(method, successes, trials, draws):
    agent = fitted([[1]], [successes], [trials], method)
    exact = stats.beta(1 + successes, 1 + trials - successes)
    assert stats.kstest(special.ndtr(theta(agent, draws)[:, 0]), exact.cdf).pvalue > 1e-3
    if method != "additive":
        evidence = special.betaln(*exact.args)
        assert agent.log_evidence() == pytest.approx(evidence, abs=4 * EVIDENCE_ERROR, rel=0)


@each
def test_single_draws_are_exact(method):
    """One draw rests on a coarser envelope than many, and on other pieces of work."""
    agent = fitted(np.eye(2), [0, 5], [40, 40], method)
    backend, model = agent.backend, pmb.models.ReadModel(pmb.models.probit(np.eye(2)))
    state = {"successes": np.array([0.0, 5.0]), "failures": np.array([40.0, 35.0])}
    rng = np.random.default_rng(1)
    draws = np.concatenate([backend.draw(model, state, 1, rng) for _ in range(1500)])
    ranks = stats.beta([1, 6], [41, 36]).cdf(special.ndtr(draws))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-3


@each
def test_known_evidence(method):
    close = {"abs": 4 * EVIDENCE_ERROR + 5e-4}
    assert fitted(np.eye(2), [2, 7], [6, 8], method).log_evidence() == pytest.approx(
        -8.9306, **close
    )
    agent = fitted([[1, 0], [1, 1]], [15, 26], [50, 50], method)
    assert agent.log_evidence() == pytest.approx(-68.900, **close)
    assert agent.prob_best()[1] == pytest.approx(0.984, abs=4 * (0.016 / 5000) ** 0.5)


@each
def test_without_data_draws_are_joint_and_from_the_prior(method):
    agent = fitted([[1, 0], [1, 1]], [0, 0], [0, 0], method, mu=[0, 0.1], sigma=[3, 0.05])
    assert_moments(theta(agent, 20_000), [0, 0.1], [3, 0.05], 0)
    assert agent.prob_best()[1] == pytest.approx(0.977, abs=4 * (0.023 / 5000) ** 0.5)
    assert agent.log_evidence() == 0


@pytest.mark.parametrize("other", ["ellipsoids", "envelope"])
@pytest.mark.parametrize(("arms", "coefficients"), [(12, 4), (4, 9)])
def test_methods_agree_under_a_correlated_prior_with_a_mean(arms, coefficients, other):
    rng = np.random.default_rng(3)
    design, trials = rng.normal(size=(arms, coefficients)), rng.integers(1, 9, arms)
    trials[0] = 0
    successes = rng.binomial(trials, 0.3)
    mean, cov = rng.normal(size=coefficients), random_cov(coefficients, rng)
    additive, planes = (
        fitted(design, successes, trials, method, seed, mu=mean, cov=cov)
        for seed, method in enumerate(["additive", other])
    )
    rewards = np.concatenate([np.arange(n) < s for s, n in zip(successes, trials, strict=True)])
    reference = probit_draws(design.repeat(trials, axis=0), rewards, mean, cov, 20_000, rng)
    assert same_distribution(theta(additive, 50_000), theta(planes, 50_000))
    assert same_distribution(theta(additive, 20_000), reference)
    error = 2**0.5 * EVIDENCE_ERROR
    assert additive.log_evidence() == pytest.approx(planes.log_evidence(), abs=4 * error)


def test_methods_agree_on_thirty_arms():
    history = uniform_history(bed(2, 3, 5), 200)
    additive, planes = fitted(*history, "additive"), fitted(*history, "envelope")
    reference = theta(planes, 40_000)
    assert same_distribution(theta(additive, 10_000), reference)
    assert same_distribution(theta(fitted(*history, "ellipsoids"), 40_000), reference)


def test_pair_curvature_is_a_lower_bound():
    eta = np.linspace(-50, 50, 100_001)
    least = binomial_rows(PROBIT, eta, np.ones_like(eta), np.ones_like(eta))[2].min()
    assert envelope.PAIR_CURVATURE < least < envelope.PAIR_CURVATURE + 0.01


@each
@pytest.mark.parametrize("sigma", [1, 100, 1000])
def test_separated_data_under_a_vague_prior(method, sigma):
    design = np.array([[1, -2], [1, -1], [1, 0.5], [1, 3]])
    successes, trials = np.array([0, 0, 9, 4]), np.array([5, 7, 9, 4])
    rng = np.random.default_rng(4)
    prior = rng.normal(0, sigma, (400_000, 2))
    signs = np.where(successes > 0, 1, -1)
    kept = -special.log_ndtr(prior @ design.T * signs) @ trials < rng.exponential(size=len(prior))
    agent = fitted(design, successes, trials, method, sigma=sigma)
    assert same_distribution(theta(agent, 10_000), prior[kept])


@pytest.mark.parametrize("method", ["ellipsoids", "envelope"])
def test_web_signup(data, method):
    table = data("web_signup.csv")
    design = pmb.design_matrix(table.iloc[:, :4].astype("category"))
    agent = fitted(design, table["signups"], table["visitors"].to_numpy(), method)
    means = [-2.1473, 0.0993, 0.0082, 0.0449, 0.0898, 0.0475, 0.0599]
    sds = [0.0389, 0.0342, 0.0353, 0.0354, 0.0347, 0.0283, 0.0283]
    assert_moments(theta(agent, 40_000), means, sds, 1e-4)
    assert agent.log_evidence() == pytest.approx(-4178.05, abs=4 * EVIDENCE_ERROR + 0.005)


@each
@pytest.mark.parametrize(
    ("columns", "evidence"),
    [
        ("", -38.50),
        ("age", -43.16),
        ("acid", -37.92),
        ("xray", -35.32),
        ("acid size", -36.13),
        ("acid size xray", -34.55),
        ("acid size xray grade", -36.24),
    ],
)
def test_nodal_evidence(data, method, columns, evidence):
    table = data("nodal.csv").assign(acid=lambda t: np.log(t["acid"]), one=1)
    agent = fitted(table[["one", *columns.split()]], table["y"], 1, method, mu=0.75, sigma=5)
    assert agent.log_evidence() == pytest.approx(evidence, abs=4 * EVIDENCE_ERROR + 0.005)


@each
def test_lupus(data, method):
    table = data("lupus.csv").assign(one=1)
    agent = fitted(table[["one", "x1", "x2"]], table["response"], 1, method, sigma=100)
    assert_moments(theta(agent, 40_000), [-3.01, 6.90, 3.97], [1.71, 3.23, 2.12], 0.005)
    assert agent.diagnostics()["acceptance_rate"] > 0.25


def test_lesion_has_more_coefficients_than_observations(data):
    table = data("lesion.csv")
    design = np.column_stack([np.ones(len(table)), stats.zscore(table.iloc[:, 1:])])
    result = fitted(design, table["y"], 1).posterior(1500, 1)
    assert (result.sample_stats["method"] == "additive").all()
    prior = np.zeros(930), np.eye(930)
    reference = probit_draws(design, table["y"], *prior, 1500, np.random.default_rng(5))
    views = np.column_stack([design[::8].T, np.eye(930)[:, ::100]])
    assert same_distribution(result.posterior["theta"].to_numpy()[0] @ views, reference @ views)


@pytest.mark.parametrize(
    ("levels", "observations", "method"),
    [
        ((2, 3, 5), 400, "ellipsoids"),
        ((2, 6, 20, 2), 10**6, "ellipsoids"),
        ((2, 6, 20, 2), 100, "additive"),
    ],
)
def test_auto_picks_the_cheapest_method(levels, observations, method):
    agent = fitted(*uniform_history(bed(*levels), observations))
    recorded = agent.posterior(1000, 2).sample_stats
    assert (recorded["method"] == method).all()
    expected = agent.diagnostics()
    assert expected["method"] == method
    rate = float(recorded["acceptance_rate"].mean())
    assert abs(np.log(rate / expected["acceptance_rate"])) < 4 * 0.2  # a pilot's standard error


def test_auto_takes_the_envelope_where_the_posterior_is_far_from_normal():
    agent = fitted(np.eye(8), np.zeros(8), np.full(8, 10**4), sigma=30)
    assert (agent.posterior(1000, 2).sample_stats["method"] == "envelope").all()


def test_posterior_survives_netcdf(tmp_path):
    result = fitted(np.eye(2), [2, 7], [6, 8]).posterior(200, 2)
    result.to_netcdf(tmp_path / "posterior.nc")
    with xr.open_datatree(tmp_path / "posterior.nc") as loaded:
        xr.testing.assert_equal(loaded.load(), result)
        assert (az.summary(loaded)["r_hat"].astype(float) < 1.05).all()


@pytest.mark.parametrize("method", ["auto", "ellipsoids", "envelope"])
def test_discounted_counts(method):
    agent = pmb.ThompsonSampling(
        pmb.models.probit(2, sigma=1), backend=SUN(method), discount=0.5, seed=1
    )
    agent.update([0, 1], [3, 0], trials=[10, 1], elapsed=0)
    agent.update([], [], elapsed=2)
    ranks = stats.beta([1.75, 1], [2.75, 1.25]).cdf(special.ndtr(theta(agent, 20_000)))
    assert stats.kstest(ranks, "uniform").pvalue.min() > 1e-3


def test_the_additive_method_refuses_a_discount():
    with pytest.raises(ValueError, match="discount"):
        pmb.ThompsonSampling(pmb.models.probit(2, sigma=1), backend=SUN("additive"), discount=0.9)


@pytest.mark.parametrize("method", ["additive", "auto"])
def test_out_of_reach_is_refused_in_little_memory(method):
    history = uniform_history(bed(2, 6, 20, 2), 50_000 if method == "additive" else 1500)
    agent = fitted(*history, method, budget=60 if method == "additive" else 0.5)
    tracemalloc.start()
    try:
        with pytest.raises(pmb.SamplingBudgetExceeded, match=r"needs an estimated .* s .*'smc'"):
            agent.posterior()
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


@each
def test_the_budget_is_a_setting(method):
    history = uniform_history(bed(2, 3, 5), 100)
    with pytest.raises(pmb.SamplingBudgetExceeded, match=r"budget is 0\.001 s"):
        fitted(*history, method, budget=1e-3).posterior()
    assert len(theta(fitted(*history, method, budget=1), 4000)) == 4000


def test_a_hopeful_pilot_does_not_become_a_hang(monkeypatch):
    hopeful = rejection.Estimate(0.0, 0.0, 1e-6, 0.0)
    monkeypatch.setattr(rejection.Rejection, "pilot", lambda *_: hopeful)
    agent = fitted(*uniform_history(bed(2, 6, 20, 2), 3000), "additive", budget=0.05)
    with pytest.raises(pmb.SamplingBudgetExceeded, match="estimated"):
        agent.posterior()


def test_counts_beyond_double_precision_are_refused():
    with pytest.raises(pmb.SamplingBudgetExceeded, match="double precision"):
        fitted([[1]], [10**15], [2 * 10**15]).posterior()


@pytest.mark.parametrize("prior", ["student", "potential", "logit"])
def test_other_models_are_refused(prior):
    with pm.Model(coords={"arm": [0, 1]}) as model:
        eta = pm.StudentT("x", nu=4, shape=2) if prior == "student" else pm.Normal("x", shape=2)
        if prior == "potential":
            pm.Potential("tilt", -(eta**4).sum())
        link = pm.math.invlogit if prior == "logit" else pm.math.invprobit
        pm.Bernoulli("reward", p=link(eta), dims="arm")
    with pytest.raises(pmb.UnsupportedModel, match=r"sun .*smc"):
        pmb.ThompsonSampling(model, backend="sun")


def test_bad_settings():
    with pytest.raises(ValueError, match="method must be one of"):
        SUN("tilting")
    with pytest.raises(ValueError, match="budget must be above 0"):
        SUN(budget=0)


@each
def test_a_seed_gives_the_same_draws_on_any_number_of_threads(method, monkeypatch):
    history, runs = uniform_history(bed(2, 3, 5), 100), []
    for threads in (1, 2):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        agent = fitted(*history, method)
        runs.append((theta(agent, 5000), agent.log_evidence(), agent.select(50)))
    np.testing.assert_equal(*runs)
    assert len(np.unique(runs[0][0][:, 0])) == 5000


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_a_long_draw(monkeypatch, threads):
    agent = fitted(*uniform_history(bed(2, 6, 20, 2), 400), "additive", budget=1e6)
    propose, steps = tilting.Tilting.propose, []

    def interrupting(self, stream, out, gaps, most):
        result = propose(self, stream, out, gaps, most)
        if len(out):
            steps.append(result[2] * self.step_seconds)
            if len(steps) == 3:
                signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
    monkeypatch.setattr(tilting.Tilting, "propose", interrupting)
    # A process that a shell starts in the background ignores SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            agent.posterior(20_000, 4)
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(steps) < 20
    assert max(steps) < 2 * rejection.PIECE_SECONDS
    assert agent.select() in agent.arms


@pytest.mark.slow
def test_the_envelope_stays_tight_over_bandit_histories():
    design, rng, rates = bed(2, 3, 5), np.random.default_rng(6), []
    model = pmb.models.probit(design)
    for seed in range(300):
        truth = true_rates(design, rng)
        agent = pmb.ThompsonSampling(model, backend=SUN("envelope"), seed=seed)
        for t in range(1, 401):
            arm = agent.select()
            agent.update(arm, int(rng.random() < truth[arm]))
            if t in (25, 100, 400):
                rates.append(float(agent.posterior(1000, 1).sample_stats["acceptance_rate"].mean()))
    print(f"least {min(rates):.3f}, median {np.median(rates):.3f}")
    assert min(rates) > 0.2
