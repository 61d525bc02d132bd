import numpy as np
import pytest
from scipy import integrate, special

import pmbandit as pmb
from pmbandit.history import Statistics
from pmbandit.models import ReadModel
from pmbandit.numerics.ep import approximate, tilted_moments
from pmbandit.numerics.rows import observed_rows

DRAWS = 40_000


def fitted(model, successes, trials, backend="ep"):
    agent = pmb.ThompsonSampling(model, backend=backend, seed=1)
    agent.update(agent.arms, successes, trials=trials)
    return agent


def assert_close(agent, means, sds, mean_tolerance=0.05, sd_tolerance=0.05, draws=DRAWS):
    """Within the stated tolerance plus four standard errors."""
    found = agent.posterior(draws=draws, chains=1).posterior["theta"].to_numpy()[0]
    assert np.max(np.abs(found.mean(0) - means) / sds) < mean_tolerance + 4 / np.sqrt(draws)
    assert np.max(np.abs(found.std(0) / sds - 1)) < sd_tolerance + 4 / np.sqrt(2 * draws)


@pytest.mark.parametrize(
    ("s", "f", "mean", "sd"),
    [
        (2, 4, 0, 1),
        (0, 1e6, 0, 1),
        (1, 0, 50, 100),
        (0, 1e9, 30, 100),
        (0.3, 0.01, -2, 30),
        (1, 0, -45, 0.1),
    ],
)
def test_tilted_moments_against_a_fine_grid(s, f, mean, sd):
    d = np.linspace(-12 * sd, 12 * sd, 2_000_001)
    logs = s * special.log_ndtr(mean + d) + f * special.log_ndtr(-mean - d) - 0.5 * (d / sd) ** 2
    weights = special.softmax(logs)
    centre = weights @ d
    variance = weights @ (d - centre) ** 2
    log_mass = logs.max() + np.log(integrate.trapezoid(np.exp(logs - logs.max()), d))
    found = tilted_moments(float(mean), float(s), float(f), 0.0, float(sd) ** -2)
    assert found[0] == pytest.approx(log_mass, abs=1e-6)
    assert found[1] == pytest.approx(centre, abs=1e-6 * np.sqrt(variance))
    assert found[2] == pytest.approx(variance, rel=1e-5)


def test_one_coefficient_per_arm_is_exact_also_for_fractional_and_huge_counts():
    successes, failures = np.array([2, 0.4, 0, 0, 3e9]), np.array([4, 1.7, 0, 1e6, 5e9])
    read, ep, rng = (
        ReadModel(pmb.models.probit(5, sigma=1)),
        pmb.backends.EP(),
        np.random.default_rng(1),
    )
    data = Statistics(successes + failures, successes, np.zeros(5))
    state = ep.fit(read, data, rng)
    truth = special.betaln(1 + successes, 1 + failures).sum()
    assert ep.log_evidence(read, data, lambda: state, rng) == pytest.approx(truth, abs=1e-3)
    assert special.ndtr(ep.draw(read, state, 100, rng)[:, 4]) == pytest.approx(0.375, abs=3e-5)


def test_shared_coefficients_in_one_batch_or_many():
    model = pmb.models.probit(np.array([[1.0, 0.0], [1.0, 1.0]]))
    whole, pieces = fitted(model, [15, 26], [50, 50]), fitted(model, [15, 0], [15, 0])
    pieces.select()
    pieces.update([0, 1], [0, 26], trials=[35, 50])
    for agent in (whole, pieces):
        assert_close(agent, [-0.493, 0.527], [0.180, 0.247], 0.005, 0.005)
        assert agent.log_evidence() == pytest.approx(-68.900, abs=1e-3)
    assert whole.diagnostics()["approximate"]
    assert whole.diagnostics()["converged"]


def test_prior_mean_far_from_the_data():
    agent = fitted(pmb.models.probit(1, mu=-45, sigma=0.1), [1], [1])
    assert_close(agent, -44.5542, 0.0995, 0.001, 0.001)


def test_more_coefficients_than_rows_and_a_row_of_zeros():
    design = np.array([[1.0, 2.0, -2.0, 0.0], [0.0, 0.0, 0.0, 0.0]])
    agent = fitted(pmb.models.probit(design), [1, 1], [1, 3])
    means = design[0] * np.sqrt(2 / np.pi / 10)
    assert_close(agent, means, np.sqrt(1 - means**2), 0, 0)
    assert agent.log_evidence() == pytest.approx(4 * np.log(0.5))


def test_tolerance_on_the_nodal_data(data):
    nodal = data("nodal.csv")
    design = np.c_[np.ones(53), np.log(nodal["acid"]), nodal["size"], nodal["xray"]]
    agent = fitted(pmb.models.probit(design, mu=0.75, sigma=5), nodal["y"], 1)
    chains = agent.with_backend("gibbs", seed=1).posterior(draws=50_000).posterior["theta"]
    assert_close(agent, chains.mean(("chain", "draw")).data, chains.std(("chain", "draw")).data)
    assert agent.log_evidence() == pytest.approx(-34.55, abs=0.1)


def test_tolerance_on_nearly_separated_data(data):
    lupus = data("lupus.csv")
    design = np.c_[np.ones(55), lupus[["x1", "x2"]]]
    agent = fitted(pmb.models.probit(design, sigma=100), lupus["response"], 1)
    assert_close(agent, [-3.01, 6.90, 3.97], [1.71, 3.23, 2.12], 0.1, 0.35)


@pytest.mark.slow
def test_tolerance_on_930_coefficients(data):
    lesion = data("lesion.csv")
    features = lesion.drop(columns="y")
    design = np.c_[np.ones(76), (features - features.mean()) / features.std()]
    agent = fitted(pmb.models.probit(design), lesion["y"], 1)
    exact = agent.with_backend("sun", seed=1)
    draws = exact.posterior(draws=20_000, chains=1).posterior["theta"].to_numpy()[0]
    assert_close(agent, draws.mean(0), draws.std(0), draws=20_000)


@pytest.mark.parametrize("trials", [1, 10**9])
@pytest.mark.parametrize("rate", [0.0, 0.2])
def test_converges_where_5000_arms_pull_on_the_same_coefficients(rate, trials):
    design = pmb.design_matrix(pmb.factorial(a=10, b=10, c=10, d=5)).to_numpy()
    successes = np.random.default_rng(1).binomial(trials, rate, 5000).astype(float)
    fit = approximate(observed_rows(design, np.zeros(5000), successes, trials - successes))
    assert fit.mismatch < 1e-4
    assert special.ndtr(design @ fit.mean).mean() == pytest.approx(rate, abs=4 * 0.4 / 5000**0.5)


def test_too_few_passes_warn():
    with pytest.warns(pmb.SamplingWarning, match="max_passes"):
        fitted(
            pmb.models.probit(2, sigma=1), [1, 2], [5, 5], pmb.backends.EP(max_passes=1)
        ).select()


def test_other_models_are_refused():
    with pytest.raises(pmb.UnsupportedModel, match=r"ep serves only a probit.*prior's scale"):
        pmb.ThompsonSampling(pmb.models.hierarchical(2), backend="ep")
