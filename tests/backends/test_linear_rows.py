"""``conjugate`` on linear regressions with a row per pull, against dense textbook formulas."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.backends import Conjugate

DRAWS = 40_000


def regression(noise=lambda d: 1.0, scale=lambda: 1.0, intercept=None):
    """An intercept and a slope per arm. ``scale`` multiplies the noise and the priors."""
    with pm.Model(coords={"arm": ["A", "B"]}) as model:
        d = {"arm": pm.Data("arm_idx", [0], dims="pull"), "x": pm.Data("x", [0.0], dims="pull")}
        sd = scale()
        a = pm.Normal("a", 0, sd, dims="arm") if intercept is None else intercept(sd)
        b = pm.Normal("b", 0, sd, dims="arm")
        sigma = noise(d) * (sd[d["arm"]] if np.ndim(sd) else sd)
        pm.Normal("reward", a[d["arm"]] + b[d["arm"]] * d["x"], sigma, dims="pull")
    return model


def log(n, seed=0):
    rng = np.random.default_rng(seed)
    arm, x = rng.integers(2, size=n), rng.normal(size=n)
    return pd.DataFrame(
        {"arm": np.array(["A", "B"])[arm], "x": x, "y": 1 + arm * x + rng.normal(size=n)}
    )


def design(table):
    """The columns are a[A], a[B], b[A], b[B]."""
    own = np.column_stack([table["arm"] == "A", table["arm"] == "B"]).astype(float)
    return np.hstack([own, own * table[["x"]].to_numpy()])


def feed(agent, table, singly=False):
    if not singly:
        agent.update(table["arm"], table["y"], context=table)
        return agent
    for arm, x, y in table.itertuples(index=False):
        agent.update(arm, y, context={"x": x}, elapsed=1)
        agent.select(context={"x": x})
    return agent


def draws(agent, n=DRAWS):
    """From the live state, which ``posterior()`` would not use."""
    model = agent.read_model
    agent.select(context={"x": 0.0})
    values = model.values(
        agent.backend.draw(model, agent._posterior.state, n, np.random.default_rng(1))  # noqa: SLF001
    )
    return np.hstack([values["a"], values["b"]]), values


def assert_gaussian(sample, mean, cov):
    white = np.linalg.solve(np.linalg.cholesky(cov), (sample - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4 / np.sqrt(len(sample))
    assert np.abs(np.cov(white) - np.eye(len(mean))).max() < 4 * np.sqrt(2 / len(sample))


def posterior(x, y, weights, prior=1.0):
    cov = np.linalg.inv(np.diag(np.ones(x.shape[1]) * prior) + x.T * weights @ x)
    mean = cov @ (x.T @ (weights * y))
    return mean, cov, weights @ (y - x @ mean) ** 2 + (prior * mean) @ mean


def test_the_worked_example():
    rewards = [0.1, 0.9, 2.2, 2.8, 2.1, 1.4, 1.1, 0.2]
    table = pd.DataFrame({"arm": list("AAAABBBB"), "x": [-1.0, 0, 1, 2] * 2, "y": rewards})
    agent = feed(pmb.ThompsonSampling(regression(), seed=1), table)
    assert isinstance(agent.backend, Conjugate)
    assert agent.log_evidence() == pytest.approx(-12.6640, abs=1e-4)
    wanted = [0.8581, 1.1226, 0.8548, -0.4065]
    assert draws(agent)[0].mean(0) == pytest.approx(wanted, abs=4 * 0.48 / np.sqrt(DRAWS))
    for x, chance in ((-1, 0.0666), (2, 0.9793)):
        assert agent.prob_best(context={"x": x})["A"] == pytest.approx(chance, abs=0.006)


@pytest.mark.parametrize("singly", [False, True])
def test_a_known_noise_that_depends_on_the_row_in_any_order(singly):
    table = log(150).assign(x=lambda t: t["x"].round())  # so that equal rows are pooled on the way
    model = regression(lambda d: (1 + d["arm"]) * pm.math.exp(d["x"] / 2))
    agent = feed(pmb.ThompsonSampling(model, seed=1), table[:: -1 if singly else 1], singly)
    sds = ((1 + (table["arm"] == "B")) * np.exp(table["x"] / 2)).to_numpy()
    x, y = design(table), table["y"].to_numpy()
    assert_gaussian(draws(agent)[0], *posterior(x, y, sds**-2)[:2])
    evidence = stats.multivariate_normal(cov=x @ x.T + np.diag(sds**2)).logpdf(y)
    assert agent.log_evidence() == pytest.approx(evidence, rel=1e-10)


SCALES = {
    "variance": lambda: pm.math.sqrt(pm.InverseGamma("v", 3, 2)),
    "precision": lambda: pm.Gamma("v", 3, 2) ** -0.5,
    "by arm": lambda: pm.math.sqrt(pm.InverseGamma("v", 3, 2, dims="arm")),
}


@pytest.mark.parametrize("name", SCALES)
def test_a_learned_noise(name):
    table = log(12)
    agent = feed(pmb.ThompsonSampling(regression(scale=SCALES[name]), seed=1), table, singly=True)
    sample, values = draws(agent)
    variances = values["v"].reshape(DRAWS, -1) ** (-1 if name == "precision" else 1)
    parts = [part for _, part in table.groupby("arm")] if name == "by arm" else [table]
    evidence = 0.0
    for part, variance in zip(parts, variances.T, strict=True):
        x, y = design(part), part["y"].to_numpy()
        own = x.any(axis=0)
        mean, cov, squares = posterior(x[:, own], y, np.ones(len(y)))
        law = stats.invgamma(3 + len(y) / 2, scale=2 + squares / 2)
        assert stats.kstest(variance, law.cdf).pvalue > 1e-3
        assert_gaussian((sample[:, own] - mean) / np.sqrt(variance)[:, None], 0 * mean, cov)
        evidence += stats.multivariate_t(shape=(np.eye(len(y)) + x @ x.T) * 2 / 3, df=6).logpdf(y)
    assert agent.log_evidence() == pytest.approx(evidence, rel=1e-10)


def reference_scale():
    sigma = pm.HalfFlat("v")
    pm.Potential("reference", -pm.math.log(sigma))
    return sigma


def flat_regression():
    return regression(scale=reference_scale, intercept=lambda sd: pm.Flat("a", dims="arm"))


@pytest.mark.parametrize("discount", [1, 0.97])
def test_flat_intercepts_and_the_reference_prior_far_from_the_origin(discount):
    table = log(200)
    agent = pmb.ThompsonSampling(flat_regression(), discount=discount, seed=1)
    feed(agent, table.assign(y=1e4 + 0.01 * table["y"]), singly=True)
    weights = discount ** np.arange(199.0, -1, -1)
    mean, cov, squares = posterior(design(table), table["y"].to_numpy(), weights, np.r_[0, 0, 1, 1])
    sample, values = draws(agent)
    sigma = values["v"] / 0.01
    law = stats.invgamma((weights.sum() - 2) / 2, scale=squares / 2)
    assert stats.kstest(sigma**2, law.cdf).pvalue > 1e-3
    assert_gaussian(((sample - [1e4, 1e4, 0, 0]) / 0.01 - mean) / sigma[:, None], 0 * mean, cov)


def test_arms_are_played_first_until_the_posterior_is_a_distribution():
    agent, visitor = pmb.ThompsonSampling(flat_regression(), seed=1), {"x": 0.3}
    for x in (0.1, 0.5, 0.9):
        agent.update("A", 7.1, context={"x": x})
    assert set(agent.select(20, context=visitor)) == {"B"}
    agent.update("B", 2.3, context=visitor)
    with pytest.raises(ValueError, match="improper"):  # nothing has varied yet
        agent.prob_best(context=visitor)
    agent.update("B", 2.4, context=visitor)
    assert agent.prob_best(context=visitor)["A"] > 0.99


def test_rows_that_come_while_a_discount_leaves_too_few_are_not_lost():
    agent, table = pmb.ThompsonSampling(flat_regression(), discount=0.9, seed=1), log(60)
    feed(agent, table[:30], singly=True)
    agent.update([], [], context=table[:0], elapsed=100)
    feed(agent, table[30:36], singly=True)
    live = draws(agent, 5)[0]
    fresh = agent.backend.fit(agent.read_model, agent.row_statistics, None)
    points = agent.backend.draw(agent.read_model, fresh, 5, np.random.default_rng(1))
    np.testing.assert_allclose(live[:, :2], agent.read_model.values(points)["a"], rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            lambda: regression(
                scale=SCALES["variance"], intercept=lambda sd: pm.Normal("a", dims="arm")
            ),
            "multiple of sigma",
        ),
        (lambda: regression(lambda d: pm.HalfNormal("s")), "halfnormal prior"),
        (
            lambda: regression(
                intercept=lambda sd: pm.Normal("a", 0, pm.HalfNormal("s"), dims="arm")
            ),
            "learns its prior",
        ),
    ],
)
def test_a_prior_that_is_not_conjugate_is_refused(model, reason):
    with pytest.raises(pmb.UnsupportedModel, match=reason):
        pmb.ThompsonSampling(model(), "conjugate")


def test_a_hundred_thousand_nearly_collinear_rows_lose_no_digits():
    table = log(100_000).assign(x=lambda t: 1e4 + t["x"] / 100)
    agent = pmb.ThompsonSampling(regression(), seed=1)
    for start in range(0, len(table), 1000):
        feed(agent, table[start : start + 1000]).select(context={"x": 0.0})
    q, r = np.linalg.qr(np.vstack([design(table), np.eye(4)]))
    white = draws(agent)[0] @ r.T - table["y"].to_numpy() @ q[:-4]
    assert_gaussian(white, np.zeros(4), np.eye(4))


def test_a_row_at_which_the_model_is_not_defined_is_refused_and_changes_nothing():
    agent = pmb.ThompsonSampling(regression(lambda d: pm.math.log(2 + d["x"])), seed=1)
    agent.update("A", 1.0, context={"x": 0.0})
    for x in (-1.5, -1.0, -3.0):
        with pytest.raises(ValueError, match="x"):
            agent.update("A", 1.0, context={"x": x})
    assert agent.row_statistics.pulls.sum() == 1


@pytest.mark.parametrize("name", SCALES)
def test_a_large_batch_gives_the_posterior_of_its_single_rows(name):
    table, agent = log(900), pmb.ThompsonSampling(regression(scale=SCALES[name]), seed=1)
    in_batches, singly = agent.copy(1), feed(agent, table, singly=True)
    for part in (table[:5], table[5:700], table[700:]):
        feed(in_batches, part).select(context={"x": 0.0})
    assert draws(in_batches, 50)[0] == pytest.approx(draws(singly, 50)[0], rel=1e-9)
    assert in_batches.log_evidence() == pytest.approx(singly.log_evidence(), rel=1e-10)


@pytest.mark.parametrize("name", SCALES)
@pytest.mark.parametrize("n", [1, 20_000])
def test_scores_drawn_without_the_coefficients_have_their_law(name, n):
    agent = feed(pmb.ThompsonSampling(regression(scale=SCALES[name]), seed=1), log(6))
    sample, x = draws(agent)[0], np.resize([2.0, -0.5], n)
    posterior, stream = agent._posterior, np.ones(1, np.uint64)  # noqa: SLF001
    found = np.hstack(
        [
            agent.backend.draw_scores(agent.read_model, posterior.state, x[:, None], stream)
            for _ in range(20_000 // n)
        ]
    )
    for start, at in enumerate(x[:2]):
        ours, theirs = found[:, start :: min(n, 2)], (sample[:, :2] + at * sample[:, 2:]).T
        centre = np.median(theirs, axis=1, keepdims=True)
        # The product of the two arms' deviations shows whether they share their noise.
        for figure in (lambda s: s[0], lambda s: s[1], lambda s, c=centre: abs((s - c).prod(0))):
            assert stats.ks_2samp(figure(ours), figure(theirs)).pvalue > 1e-3
