"""The backend for periods, against posteriors that are computed without it."""

import datetime as dt

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends import Drift
from pmbandit.models.periods import CELL_SD, STEP_SD
from pmbandit.numerics import cell_noise
from pmbandit.numerics.links import PROBIT
from pmbandit.numerics.random import new_streams

models = pmb.models
WEEKS = pd.DataFrame(
    {
        "arm": list("ABAB"),
        "period": [0, 0, 1, 1],
        "total": [900, 120, 20, 270],
        "trials": [9000, 1000, 1000, 9000],
    }
)


def taught(model, table, **options):
    agent = pmb.ThompsonSampling(model, seed=1, **options)
    agent.update(table["arm"], table["total"], trials=table["trials"], context=table)
    return agent


def assert_means(draws, expected, error=0.0):
    """Within 4.5 standard errors, for draws of shape (chain, draw, scalar)."""
    errors = np.array([az.mcse(draws[..., at]) for at in range(draws.shape[2])]).ravel()
    gaps = (draws.mean(axis=(0, 1)) - expected) / np.hypot(errors, error)
    assert np.abs(gaps).max() < 4.5, gaps


@pytest.mark.parametrize("model", [models.hierarchical, models.probit, models.logit])
def test_the_arm_that_won_each_week_is_best(model):
    agent = taught(model(["A", "B"], periods=2), WEEKS)
    assert agent.backend.name == "drift"
    assert agent.prob_best()["B"] >= 0.85
    assert taught(models.bernoulli(["A", "B"]), WEEKS).prob_best()["A"] > 0.9995


@pytest.fixture(scope="module")
def few_counts():
    """Skewed data with empty cells, and the moments of weighted draws from their prior."""
    table = pd.DataFrame(
        [(0, 0, -1.0, 0, 9), (0, 0, 1.0, 1, 4), (1, 0, 1.0, 0, 6), (1, 2, -1.0, 7, 8)],
        columns=["arm", "period", "x", "total", "trials"],
    )
    model = models.hierarchical(2, context=table[["x"]], periods=4)
    agent, rng, n = taught(model, table), np.random.default_rng(0), 400_000
    read = agent.read_model
    values = read.prior.forward_draws(n, rng)
    seen = agent.row_statistics
    eta = read.row_functions.parameters[0](values, seen.rows.arms, seen.rows.inputs)
    weights = np.exp(seen.total @ special.log_ndtr(eta) + seen.failures @ special.log_ndtr(-eta))
    weights /= weights.sum()
    figures = moments(values)
    mean = weights @ figures
    return model, table, agent, mean, np.sqrt(weights**2 @ (figures - mean) ** 2)


def moments(values):
    """Bounded figures, whose errors are well estimated, of location and of spread."""
    return np.concatenate([np.tanh(values), np.tanh(4 * values) ** 2], axis=-1)


def test_all_parameters_agree_with_importance_sampling(few_counts):
    *_, agent, mean, error = few_counts
    found = agent.posterior(3000, 2).posterior
    values = [found[name].to_numpy().reshape(2, 3000, -1) for name in agent.read_model.names]
    assert_means(moments(np.concatenate(values, axis=-1)), mean, error)


def test_single_rewards_give_the_posterior_of_their_totals(few_counts):
    model, table, batch, *_ = few_counts
    live, samples = pmb.ThompsonSampling(model, seed=2), []
    for row in table.to_dict("records"):
        for pull in range(row["trials"]):
            live.update(row["arm"], pull < row["total"], context=pd.Series(row))
            live.select(context={"x": 0})
            samples.append(np.ptp(live.sample(context={"x": 0})[1]) > 0)
    assert np.mean(samples) > 0.5, "most rounds only reweight"
    ours, theirs = live.summary(), batch.summary()
    sizes = [agent.diagnostics()["effective_size"] for agent in (live, batch)]
    error = theirs["sd"] * np.sqrt(np.sum(1 / np.array(sizes)))
    assert (abs(ours["mean"] - theirs["mean"]) < 4.5 * error).all()


@pytest.mark.parametrize(("total", "rest", "sd"), [(0, 1e6, 2), (3, 1, 1), (2e5, 8e5, 0.01)])
def test_a_cells_noise_follows_its_conditional_law(total, rest, sd):
    n, grid = 5000, np.linspace(-12, 6, 2_000_001) if sd > 0.1 else np.linspace(0.1, 0.2, 10**5)
    cell = PROBIT, np.full((1, n), -1.0), np.array([total], float), np.array([rest], float)
    stream = new_streams(np.random.default_rng(0))
    draws = cell_noise.draw_noise(cell, np.full(n, float(sd)), np.ones(n), stream)
    log = total * special.log_ndtr(grid - 1) + rest * special.log_ndtr(1 - grid)
    log -= 0.5 * (grid / sd) ** 2
    mass = np.exp(log - log.max()).cumsum()
    assert stats.kstest(np.interp(draws, grid, mass / mass[-1]), "uniform").pvalue > 0.001


@pytest.fixture(scope="module")
def amounts():
    rng = np.random.default_rng(3)
    arms, periods = rng.integers(2, size=30), np.sort(rng.integers(3, size=30))
    return arms, periods, 0.4 * arms + periods + rng.normal(size=30)


def exact_linear(arms, periods, rewards, sigma):
    """The posterior means of the intercepts and of the log scales, by quadrature."""
    design, cell, grid = np.eye(2)[arms], 2 * periods + arms, np.linspace(-6, 6, 41)
    logs, figures = [], []
    for u, v in np.array(np.meshgrid(grid, grid)).reshape(2, -1).T:
        step, noise = (m * np.exp(s * z) for (m, s), z in ((STEP_SD, u), (CELL_SD, v)))
        cov = step**2 * (1 + np.minimum.outer(periods, periods)) + np.eye(len(arms))
        inverse = np.linalg.inv(cov + noise**2 * np.equal.outer(cell, cell))
        precision = design.T @ inverse @ design
        mean = np.linalg.solve(precision, design.T @ inverse @ rewards)
        squares = (gap := rewards - design @ mean) @ inverse @ gap
        fit = squares / sigma**2 if sigma else (len(arms) - 3) * np.log(squares)
        volume = np.linalg.slogdet(inverse)[1] - np.linalg.slogdet(precision)[1]
        logs.append(0.5 * (volume - fit - u * u - v * v))
        figures.append([*mean, mean[1] - mean[0], np.log(step), np.log(noise)])
    return special.softmax(logs) @ np.array(figures)


@pytest.mark.parametrize(
    ("sigma", "unit", "origin"), [(None, 1, 0), (None, 1e-4, 1e6), (None, 1e9, 0), (0.8, 50, 0)]
)
def test_linear_agrees_with_quadrature_in_any_unit(amounts, sigma, unit, origin):
    arms, periods, rewards = amounts
    agent = pmb.ThompsonSampling(models.linear(2, sigma=sigma and sigma * unit, periods=3), seed=1)
    agent.update(arms, origin + unit * rewards, context=pd.DataFrame({"period": periods}))
    found = agent.posterior(2000, 2).posterior
    theta = (found["theta"].to_numpy() - origin) / unit
    scales = np.log([found["drift_scale"], found["cell_scale"]])
    draws = np.dstack([theta, np.diff(theta), *scales])
    assert_means(draws, exact_linear(arms, periods, rewards, sigma))


def test_linear_reweighted_reward_by_reward_agrees_with_quadrature(amounts):
    agent = pmb.ThompsonSampling(models.linear(2, periods=3), seed=1)
    for arm, period, reward in zip(*amounts, strict=True):
        agent.update(arm, reward, context={"period": period})
        agent.select()
    means, weights = agent.sample()
    gaps = means[:, 1] - means[:, 0]
    error = gaps.std() / np.sqrt(agent.diagnostics()["effective_size"])
    assert np.ptp(weights) > 0
    assert abs(weights @ gaps - exact_linear(*amounts, None)[2]) < 4.5 * error


def test_linear_takes_rewards_that_never_vary_within_a_cell():
    agent = pmb.ThompsonSampling(models.linear(2, periods=3), Drift(400), seed=1)
    for period, level in enumerate([0, 3, 1]):
        agent.update([0, 1] * 20, [level, level + 1] * 20, context={"period": period})
    assert agent.prob_best()[1] > 0.9


def test_millions_of_pulls_recover_both_scales():
    rng = np.random.default_rng(1)
    steps, noise = 0.1 * rng.normal(size=(60, 1)), 0.003 * rng.normal(size=(60, 5))
    rates = special.ndtr(-1 + 0.01 * np.arange(5) + steps.cumsum(axis=0) + noise)
    period, arm = np.indices(rates.shape).reshape(2, -1)
    table = pd.DataFrame({"arm": arm, "period": period, "trials": 10**7})
    table["total"] = rng.binomial(10**7, rates.ravel())
    found = taught(models.hierarchical(5, periods=60), table).posterior(400, 2).posterior
    for name, truth in (("drift_scale", 0.1), ("cell_scale", 0.003)):
        assert abs(found[name].mean() - truth) < 4 * found[name].std() < 0.5 * truth
    assert az.rhat(found["theta"].to_numpy()[..., 0]) < 1.05


def test_the_walk_does_not_take_over_the_common_level_of_many_arms():
    period, arm = np.indices((4, 150)).reshape(2, -1)
    table = pd.DataFrame({"arm": arm, "period": period, "trials": 1000})
    table["total"] = np.random.default_rng(0).binomial(1000, 0.002, len(arm))
    found = taught(models.probit(150, periods=4), table).posterior(400, 1).posterior
    assert found["drift_scale"].median() < 0.05


def test_more_periods_change_nothing():
    agent = taught(models.hierarchical(["A", "B"], periods=2), WEEKS)
    few, many = (
        agent.with_model(models.hierarchical(["A", "B"], periods=n), seed=5) for n in (2, 50)
    )
    pd.testing.assert_frame_equal(few.summary(), many.summary())


DAYS = pd.date_range("2026-03-01", periods=2)


@pytest.mark.parametrize(
    ("labels", "given"),
    [
        (DAYS, list(DAYS.date)),
        (list(DAYS.date), DAYS.to_numpy()),
        (DAYS, ["2026-03-01", "2026-03-02"]),
        (DAYS.tz_localize("Europe/Paris"), DAYS.tz_localize("Europe/Paris")),
        (DAYS.to_period(), DAYS.to_period()),
        (["week 9", "week 10"], ["week 9", "week 10"]),
    ],
)
def test_labels_are_matched_and_saved(labels, given, tmp_path):
    table = WEEKS.assign(period=[given[at] for at in WEEKS["period"]])
    agent = taught(models.probit(["A", "B"], periods=labels), table, backend=Drift(200))
    agent.select()
    agent.save(tmp_path / "agent.nc")
    loaded = pmb.load(tmp_path / "agent.nc")
    assert list(loaded.inputs) == list(agent.inputs)
    for each in (agent, loaded):
        each.update("A", 1, context={"period": given[1]})
    assert (loaded.select(50) == agent.select(50)).all()


def test_the_kept_draws_omit_the_noise(tmp_path):
    agent = pmb.ThompsonSampling(models.hierarchical(30, periods=365), Drift(500), seed=1)
    agent.update(0, 1, context={"period": 364})
    agent.select()
    agent.save(tmp_path / "agent.nc")
    assert (tmp_path / "agent.nc").stat().st_size < 8 * 500 * 30 * 365 / 5


def test_a_large_posterior_omits_only_the_noise(monkeypatch):
    agent = taught(models.hierarchical(["A", "B"], periods=2), WEEKS)
    whole = agent.posterior(50, 2, seed=1).posterior.to_dataset()
    monkeypatch.setattr("pmbandit.backends.drift.backend._MOST_NOISE", 399)
    assert agent.posterior(50, 2, seed=1).posterior.to_dataset().equals(whole.drop_vars("cell_z"))
    with pytest.raises(ValueError, match="fewer draws"):
        agent.posterior(50, 2, predictive=True)


def test_a_changed_model_goes_to_another_backend():
    with models.probit(2, periods=3) as model:
        pm.Potential("calm", -(model["drift"] ** 2).sum())
    assert models.ReadModel(model).drift is None
    with pytest.raises(pmb.UnsupportedModel, match="drift serves only"):
        pmb.ThompsonSampling(model, "drift")


def test_a_log_serves_as_the_sample_of_visitors():
    log = pd.DataFrame({"drift": [1.0, 2.0], "period": [dt.date(2026, 3, 1)] * 2})
    read = models.ReadModel(models.logit(2, context=log, periods=DAYS))
    assert read.inputs.names == ["drift", "period"]
    assert read.drift is not None


@pytest.mark.parametrize("model", [models.revenue, models.counts])
def test_the_mean_of_other_rewards_follows_the_walk_but_not_the_noise(model):
    read = models.ReadModel(model(2, periods=3))

    def mean_with(suffix):
        shapes = zip(read.names, read.prior.layout.shapes, strict=True)
        values = {x: np.full((1, *shape), 0.2 + x.endswith(suffix)) for x, shape in shapes}
        return read.scores(read.points(values), np.array([2.0]))

    assert (mean_with("cell_z") == mean_with("none")).all()
    assert (mean_with("drift_z") > mean_with("none")).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"periods": 0}, "number of periods"),
        ({"periods": []}, "no periods"),
        ({"periods": [1, 1]}, "must differ"),
        ({"periods": DAYS[::-1]}, "in order"),
        ({"periods": 3, "formula": "arm + period"}, "leave it out"),
    ],
)
def test_bad_periods_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        models.hierarchical(2, **arguments)
