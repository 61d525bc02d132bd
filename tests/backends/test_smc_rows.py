"""SMC on models with a row per pull."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends import SMC, Auto
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc.row_targets import blocks_of
from pmbandit.models.reader import ReadModel

ARMS = ["A", "B"]
X = pd.DataFrame({"x": [-1.0, 0, 1, 2] * 2})
PULLED, REWARDS = np.repeat(ARMS, 4), np.array([0.1, 0.9, 2.2, 2.8, 2.1, 1.4, 1.1, 0.2])


def regression(outcome, prior=pm.Normal, arms=ARMS):
    """An intercept and a slope per arm; ``outcome`` takes them by row, and x."""
    with pm.Model(coords={"arm": arms}) as model:
        arm_idx, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [0.0], dims="pull")
        a, b = prior("a", dims="arm"), pm.Normal("b", dims="arm")
        outcome(a[arm_idx], b[arm_idx], x)
    return model


def gaussian(a, b, x):
    pm.Normal("reward", a + b * x, 1, dims="pull")


def logistic(a, b, x):
    pm.Bernoulli("reward", logit_p=a + b * x, dims="pull")


def probit(a, b, x):
    pm.Bernoulli("reward", p=pm.math.invprobit(a + b * x), dims="pull")


def poisson(a, b, x):
    pm.Poisson("reward", pm.math.exp(a + b * x), dims="pull")


def laplace(name, dims):
    return pm.Laplace(name, 0, 1, dims=dims)


MEANS = {
    gaussian: lambda eta: eta,
    logistic: special.expit,
    probit: special.ndtr,
    poisson: np.exp,
}
TERMS = {
    gaussian: lambda y, eta: stats.norm.logpdf(y, eta),
    logistic: lambda y, eta: special.log_expit((2 * y - 1) * eta),
    probit: lambda y, eta: special.log_ndtr((2 * y - 1) * eta),
    poisson: lambda y, eta: stats.poisson.logpmf(y, np.exp(eta)),
}


def on_a_grid(outcome, prior, x, y, weights, at):
    """One arm's log evidence, and the mean and the sd of its mean reward at x = ``at``."""
    a, b = (grid.ravel() for grid in np.mgrid[-6:6:201j, -6:6:201j])
    level = (stats.norm if prior is pm.Normal else stats.laplace).logpdf(a) + stats.norm.logpdf(b)
    level += weights @ TERMS[outcome](y[:, None], a + b * x[:, None])
    mass, values = special.softmax(level), MEANS[outcome](a + b * at)
    mean = mass @ values
    return special.logsumexp(level) + 2 * np.log(0.06), mean, (mass @ (values - mean) ** 2) ** 0.5


def log_of(outcome, n, rng):
    arms, x = rng.integers(2, size=n), rng.normal(size=n)
    mean = MEANS[outcome](np.array([-1.0, 0.3])[arms] + np.array([1.2, -0.4])[arms] * x)
    draw = {gaussian: rng.normal, poisson: rng.poisson}.get(outcome, lambda p: rng.binomial(1, p))
    return arms, x, draw(mean).astype(float)


def assert_exact(agent, outcome, prior, arms, x, y, weights):
    """Half of the particles are effective, and the bounds are four standard errors."""
    table, error = agent.summary(context={"x": 0.7}), (2 / agent.diagnostics()["particles"]) ** 0.5
    evidence, mean, sd = np.transpose(
        [on_a_grid(outcome, prior, *(z[arms == k] for z in (x, y, weights)), 0.7) for k in (0, 1)]
    )
    assert (np.abs(table["mean"] - mean) < 4 * error * sd).all()
    assert table["sd"].to_numpy() == pytest.approx(sd, rel=4 * error)
    if (weights == 1).all():  # Each of a dozen resamplings adds up to 1/n to its variance.
        assert agent.log_evidence() == pytest.approx(evidence.sum(), abs=4 * 12**0.5 * error)


@pytest.fixture(scope="module")
def lines():
    return pmb.ThompsonSampling(regression(gaussian), SMC(20_000), seed=1)


def test_two_gaussian_lines_have_their_closed_form(lines):
    agent = lines.copy(1)
    agent.update(PULLED, REWARDS, context=X)
    assert agent.log_evidence() == pytest.approx(-12.6640, abs=0.08)
    assert agent.prob_best(context={"x": -1})["A"] == pytest.approx(0.0666, abs=0.01)
    assert agent.prob_best(context={"x": 2})["A"] == pytest.approx(0.9793, abs=0.006)
    tree = agent.posterior(2000, chains=2)
    means = [tree.posterior[name].mean(["chain", "draw"]) for name in "ab"]
    assert np.array(means) == pytest.approx(
        np.array([[0.8581, 1.1226], [0.8548, -0.4065]]), abs=0.03
    )
    assert np.exp(tree.sample_stats["log_marginal_likelihood"] + 12.664).mean() == pytest.approx(
        1, abs=0.08
    )


def one_arm(design, rewards, mu, sigma):
    """A fitted probit regression with an intercept, as an agent."""
    with pm.Model(coords={"arm": ["only"]}) as model:
        arm_idx = pm.Data("arm_idx", np.zeros(len(design), int), dims="pull")
        x = pm.Data("x", np.c_[np.ones(len(design)), design], dims=("pull", "column"))
        beta = pm.Normal("beta", mu, sigma, dims=("arm", "column"))
        p = pm.math.invprobit((beta[arm_idx] * x).sum(axis=1))
        pm.Bernoulli("y", p=p, observed=rewards.to_numpy(), dims="pull")
    return pmb.ThompsonSampling(model, SMC(20_000), seed=1)


@pytest.mark.parametrize(
    ("columns", "evidence"), [(["age"], -43.16), (["acid", "size", "xray", "grade"], -36.24)]
)
def test_the_evidence_for_the_nodal_data_is_chibs(data, columns, evidence):
    table = data("nodal.csv").assign(acid=lambda table: np.log(table["acid"]))
    agent = one_arm(table[columns], table["y"], 0.75, 5)
    assert agent.log_evidence() == pytest.approx(evidence, abs=0.12)


@pytest.mark.slow
def test_the_nearly_separable_lupus_data_keep_their_long_tail(data):
    table = data("lupus.csv")
    beta = one_arm(table[["x1", "x2"]], table["response"], 0, 100).posterior(10_000, chains=2)
    beta, sd = beta.posterior["beta"].to_numpy().reshape(-1, 3), np.array([1.71, 3.23, 2.12])
    assert (np.abs(beta.mean(axis=0) - [-3.01, 6.90, 3.97]) < 4 * sd / 10_000**0.5).all()
    assert beta.std(axis=0) == pytest.approx(sd, rel=4 / 10_000**0.5)


def test_the_order_of_rows_and_their_batches_change_nothing(lines):
    agent = lines.copy(2)
    for at in np.random.default_rng(0).permutation(8):
        agent.update(PULLED[at], REWARDS[at], context={"x": X["x"][at]})
        agent.select(context={"x": 0.0})
    assert_exact(
        agent, gaussian, pm.Normal, np.arange(8) // 4, X["x"].to_numpy(), REWARDS, np.ones(8)
    )


@pytest.mark.parametrize("discount", [1.0, 0.97])
@pytest.mark.parametrize(
    ("outcome", "prior"),
    [(logistic, pm.Normal), (probit, pm.Normal), (poisson, pm.Normal), (logistic, laplace)],
)
def test_arms_are_sampled_apart_and_agree_with_quadrature(outcome, prior, discount):
    agent = pmb.ThompsonSampling(regression(outcome, prior), discount=discount, seed=1)
    arms, x, y = log_of(outcome, 140, np.random.default_rng(0))
    labels = np.array(ARMS)[arms]
    for at in range(140):
        agent.update(labels[at], y[at], context={"x": x[at]}, elapsed=1)
        if not 60 < at < 80:  # those come as one batch
            agent.select(context={"x": 0.0})
    assert agent.diagnostics()["blocks"] == 2
    assert_exact(agent, outcome, prior, arms, x, y, discount ** np.arange(139.0, -1, -1))


def test_a_large_batch_sorted_by_reward_agrees_with_quadrature():
    agent = pmb.ThompsonSampling(regression(logistic), seed=1)
    arms, x, y = log_of(logistic, 1200, np.random.default_rng(0))
    order = np.argsort(y)
    agent.update(np.array(ARMS)[arms[order]], y[order], context=pd.DataFrame({"x": x[order]}))
    assert_exact(agent, logistic, pm.Normal, arms, x, y, np.ones(1200))


def test_a_steep_discount_over_a_batch_starts_afresh():
    agent = pmb.ThompsonSampling(regression(logistic), discount=0.9, seed=1)
    arms, x, y = log_of(logistic, 100, np.random.default_rng(0))
    for at in range(100):
        agent.update(ARMS[arms[at]], y[at], context={"x": x[at]}, elapsed=1)
        if at in (30, 31):
            agent.select(context={"x": 0.0})
    assert_exact(agent, logistic, pm.Normal, arms, x, y, 0.9 ** np.arange(99.0, -1, -1))


@pytest.mark.parametrize(
    "backend", [SMC(cutoff=5), SMC(50_000, move=False)], ids=["cutoff", "plain"]
)
def test_the_variants_take_rows(backend):
    agent = pmb.ThompsonSampling(regression(probit), backend, seed=1)
    arms, x, y = log_of(probit, 10, np.random.default_rng(0))
    for at in range(10):
        agent.update(ARMS[arms[at]], y[at], context={"x": x[at]})
        agent.select(context={"x": 0.0})
    table = agent.summary(context={"x": 0.7})
    for k in (0, 1):
        _, mean, sd = on_a_grid(probit, pm.Normal, *(z[arms == k] for z in (x, y, 1 + 0 * y)), 0.7)
        assert table["mean"].iloc[k] == pytest.approx(mean, abs=4 * sd / 2000**0.5)


def squared(a, b, x):
    pm.Normal("reward", a**2 * (x < 0) + (a + b / 20) * (x >= 0), 0.5, dims="pull")


def test_a_mode_that_was_dropped_comes_back():
    """Rows below 0 tell |a|. Those above first favour a = −2 and then, far more, a = 2."""
    agent = pmb.ThompsonSampling(regression(squared), SMC(1000), seed=1)
    agent.update(["A"] * 400, np.full(400, 4.0), context=pd.DataFrame({"x": np.full(400, -1.0)}))
    for rewards in ([-2.0] * 2, [2.0] * 4):
        for reward in rewards:
            agent.update("A", reward, context={"x": 1.0})
            agent.select(context={"x": 1.0})
        assert agent.summary(context={"x": 1.0})["mean"]["A"] == pytest.approx(reward, abs=0.2)


@pytest.mark.parametrize(
    ("outcome", "discount"), [(logistic, 1.0), (logistic, 0.9), (squared, 0.9)]
)
def test_a_saved_agent_resumes_exactly(outcome, discount, tmp_path):
    model = regression(outcome)
    agent = pmb.ThompsonSampling(model, Auto(300), discount=discount, seed=1)

    def play(agent, seed):
        rng, shown = np.random.default_rng(seed), []
        for x in rng.normal(size=30):
            shown.append(agent.select(context={"x": x}))
            agent.update(shown[-1], float(rng.random() < 0.4), context={"x": x}, elapsed=1)
        return shown, agent.diagnostics()

    play(agent, 0)
    agent.save(tmp_path / "agent.nc")
    assert play(pmb.load(tmp_path / "agent.nc", model=model), 1) == play(agent, 1)


def test_a_wide_model_takes_fewer_particles_for_each_block():
    agent = pmb.ThompsonSampling(regression(logistic, arms=range(150)), seed=1)
    assert agent.backend.name == "smc"
    assert (agent.diagnostics()["blocks"], agent.diagnostics()["particles"]) == (150, 1000)


def model_of(mean):
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx, x = pm.Data("arm_idx", [0], dims="pull"), pm.Data("x", [0.0], dims="pull")
        w = pm.Laplace("w", 0, 1, shape=(2, 2))
        pm.Normal("reward", mean(w, arm_idx, x), 1, dims="pull")
    return ReadModel(model)


@pytest.mark.parametrize(
    ("mean", "blocks", "modes"),
    [
        (lambda w, arm, x: w[arm, 0] + w[:, 1][arm] * x, 2, False),
        (lambda w, arm, x: (w[arm] * x[:, None]).sum(axis=1), 2, False),
        (lambda w, arm, x: w[arm, 0] * w[arm, 1] * (x > 100), 2, True),
        (lambda w, arm, x: w[arm, 0] + w[1 - arm, 1] * (x > 100), 1, False),
        (lambda w, arm, x: w[arm, 0] + w[0, 1] * x, 1, False),
        (lambda w, arm, x: w.T[arm, 0] + w[arm, 1] * x, 1, False),
        (lambda w, arm, x: (w - w.mean(axis=0))[arm, 0] * x, 1, False),
        (lambda w, arm, x: w[::-1][arm, 0] + pm.math.maximum(w[arm, 1], x), 1, True),
    ],
)
def test_blocks_and_single_peaks_follow_from_the_graph(mean, blocks, modes):
    model = model_of(mean)
    assert (len(blocks_of(model).targets), can_hide_modes(model)) == (blocks, modes)


def test_a_shared_noise_ties_the_arms_together():
    def noisy(a, b, x):
        pm.StudentT("reward", nu=4, mu=a + b * x, sigma=pm.HalfNormal("sigma"), dims="pull")

    assert len(blocks_of(ReadModel(regression(noisy))).targets) == 1
