"""Each likelihood on what an agent keeps, against PyMC's own density of the raw rewards."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from scipy import stats

import pmbandit as pmb
from pmbandit.backends.modes import can_hide_modes
from pmbandit.models.evaluation import AtPoints
from pmbandit.models.means import mean_of
from pmbandit.models.sufficiency import keeps_density
from tests.models.likelihoods import ARMS, CASES, TRUTH, distribution, model_of

pytestmark = pytest.mark.filterwarnings("ignore:No safe default", "ignore:nothing in the model")
PLAIN = Mode("py", None)
FORMS = pytest.mark.parametrize("rows", [False, True], ids=["short", "rows"])
PLAYED = np.random.default_rng(0).integers(3, size=900)
LABELS = np.array(ARMS)[PLAYED]
OTHER = {"x": TRUTH["x"] + 0.4, "s": TRUTH["s"] * 1.3, "p": TRUTH["p"] - 0.2}


@cache
def rewards_of(name):
    return pm.draw(distribution(name, PLAYED), random_seed=1, mode=PLAIN)


def taught(name, rows, **options):
    agent = pmb.ThompsonSampling(model_of(name, rows), seed=1, **options)
    for part in np.arange(900).reshape(3, 300):
        agent.update(LABELS[part], rewards_of(name)[part], elapsed=1)
    return agent


def log_likelihood(agent, values=OTHER):
    """That of the graph that backends compile, on the data that they get."""
    model = agent.read_model
    data = model.likelihood.data(agent.row_statistics)
    terms = model.likelihood.terms({key: pm.math.constant(x) for key, x in data.items()})
    point = model.prior.layout.pack(values[name][None] for name in model.names)
    return AtPoints(model.prior.layout, [terms])(point)[0].sum()


def wanted(name, discount=1.0):
    each = pm.logp(distribution(name, PLAYED, OTHER), rewards_of(name)).eval(mode=PLAIN)
    return each @ discount ** np.repeat([2, 1, 0], 300)


@FORMS
@pytest.mark.parametrize("name", CASES)
def test_a_few_rows_have_the_likelihood_of_all_rewards(name, rows):
    agent = taught(name, rows, discount=0.8)
    assert log_likelihood(agent) == pytest.approx(wanted(name, 0.8), rel=1e-11)
    statistics = agent.row_statistics
    kept = len(statistics.pulls if rows else statistics.rewards)
    assert kept <= 3 * (CASES[name].most_rows or 300)


def test_a_binomial_may_take_its_trials_from_an_input():
    with pm.Model(coords={"arm": ARMS}) as model:
        arm_idx, age = pm.Data("arm_idx", [0], dims="pull"), pm.Data("age", [0.0], dims="pull")
        shown, x = pm.Data("shown", [1], dims="pull"), pm.Normal("x", dims="arm")
        pm.Binomial("reward", shown, logit_p=x[arm_idx] + age, dims="pull")
    rng, agent = np.random.default_rng(1), pmb.ThompsonSampling(model)
    shown = rng.choice([50, 400], 900)
    rewards = rng.binomial(shown, 0.4)
    agent.update(LABELS, rewards, context=pd.DataFrame({"age": 0.0, "shown": shown}))
    assert len(agent.row_statistics.pulls) == 3 * 2 * 3
    chance = 1 / (1 + np.exp(-OTHER["x"][PLAYED]))
    assert log_likelihood(agent) == pytest.approx(
        stats.binom.logpmf(rewards, shown, chance).sum(), rel=1e-11
    )
    with pytest.raises(ValueError, match=r"a whole number from 0 to 12$"):
        agent.update("a", 13, context={"age": 0.0, "shown": 12})


@pytest.mark.parametrize(
    "reward",
    [
        lambda s: pm.Truncated("reward", pm.LogNormal.dist(0, s), upper=20 + s, dims="arm"),
        lambda s: pm.Censored("reward", pm.LogNormal.dist(0, s), None, 20, dims="arm"),
        lambda s: pm.Uniform("reward", 0, 20 * s, dims="arm"),
    ],
)
def test_truncation_censoring_and_a_moving_support_are_not_compressed(reward):
    with pm.Model(coords={"arm": ARMS}) as model:
        reward(pm.Deterministic("mean_reward", pm.LogNormal("s", dims="arm"), dims="arm"))
    agent = pmb.ThompsonSampling(model)
    agent.update("a", np.tile(np.linspace(0.1, 20, 100), 2))
    assert agent.row_statistics.rewards[:, 2].tolist() == [2] * 100


def test_a_density_that_stand_ins_would_change_is_noticed():
    compress = pmb.ThompsonSampling(model_of("gamma", False)).read_model.family.compress
    cell = np.zeros(1, int), np.empty((1, 0))
    assert keeps_density(compress, *cell, lambda _, y, __: stats.gamma(2).logpdf(y))
    for other in (stats.lognorm(1), stats.uniform(0, 5)):
        assert not keeps_density(compress, *cell, lambda _, y, __, law=other: law.logpdf(y))


@FORMS
def test_stand_ins_survive_saving_and_pickling(rows, tmp_path):
    agent = taught("hurdle gamma", rows, discount=0.8)
    agent.save(tmp_path / "agent.nc")
    others = pmb.load(tmp_path / "agent.nc", model_of("hurdle gamma", rows)), agent.copy()
    others += (pickle.loads(pickle.dumps(agent)),)
    for each in (agent, *others):
        each.update(LABELS, rewards_of("hurdle gamma"), elapsed=1)
        assert log_likelihood(each) == log_likelihood(agent)
        assert len(each.row_statistics.pulls) <= 12
    np.testing.assert_allclose(others[0].statistics.rewards, agent.statistics.rewards, 1e-14)


def test_the_short_form_still_has_each_reward_for_another_likelihood():
    agent = taught("gamma", False, discount=0.8)
    weights = 0.8 ** np.repeat([2, 1, 0], 300)
    np.testing.assert_allclose(
        agent.statistics.rewards, np.column_stack([PLAYED, rewards_of("gamma"), weights])
    )
    each = pm.logp(distribution("log-normal", PLAYED, OTHER), rewards_of("gamma")).eval(mode=PLAIN)
    for rows in (False, True):
        moved = agent.with_model(model_of("log-normal", rows))
        assert log_likelihood(moved) == pytest.approx(each @ weights, rel=1e-11)


def test_old_rewards_fade_rightly_over_any_time():
    agent = pmb.ThompsonSampling(model_of("gamma", False), discount=0.5)
    for reward in (1.0, 2.0, 3.0, 4.0):
        agent.update("a", reward, elapsed=300)
    np.testing.assert_allclose(agent.statistics.rewards[:, 2], 0.5 ** np.array([900, 600, 300, 0]))


def test_stand_ins_on_rows_move_only_to_a_likelihood_that_they_determine():
    agent = taught("gamma", True)
    for name, rows in [("log-normal", True), ("student", True), ("gamma", False)]:
        with pytest.raises(ValueError, match="keep_rewards=True"):
            agent.with_model(model_of(name, rows))
    with pytest.raises(ValueError, match="keep_rewards=True"):
        taught("binomial", True).with_model(model_of("binomial by arm", True))
    moved = agent.with_model(model_of("hurdle gamma", True))
    hurdle = np.log(OTHER["p"][PLAYED]).sum()
    assert log_likelihood(moved) == pytest.approx(wanted("gamma") + hurdle, rel=1e-11)
    sums = agent.with_model(pmb.models.normal(ARMS)).statistics
    np.testing.assert_allclose(sums.total, np.bincount(PLAYED, rewards_of("gamma")))
    kept = taught("gamma", True, keep_rewards=True).with_model(model_of("student", True))
    assert len(kept.row_statistics.pulls) == 900


MEANS = {
    "hurdle log-normal": lambda: pm.HurdleLogNormal.dist([0.3, 0.8], 0.5, 0.4),
    "hurdle gamma": lambda: pm.HurdleGamma.dist([0.3, 0.8], mu=4, sigma=2),
    "hurdle poisson": lambda: pm.HurdlePoisson.dist([0.3, 0.8], 0.7),
    "hurdle negative binomial": lambda: pm.HurdleNegativeBinomial.dist([0.3, 0.8], 1.5, 2),
    "inflated poisson": lambda: pm.ZeroInflatedPoisson.dist([0.3, 0.8], 3),
    "inflated binomial": lambda: pm.ZeroInflatedBinomial.dist([0.3, 0.8], 9, 0.4),
    "inflated negative binomial": lambda: pm.ZeroInflatedNegativeBinomial.dist([0.3, 0.8], 3, 2),
    "categorical": lambda: pm.Categorical.dist([[0.2, 0.3, 0.5], [0.7, 0.1, 0.2]]),
    "ordered logistic": lambda: pm.OrderedLogistic.dist([0.0, 1.0], [-1.0, 0.5, 2.0]),
    "ordered probit": lambda: pm.OrderedProbit.dist([0.0, 1.0], [-1.0, 0.5, 2.0]),
    "normal mixture": lambda: pm.NormalMixture.dist([0.3, 0.7], [[0, 4], [1, -2]], 1),
    "mixture": lambda: pm.Mixture.dist([0.3, 0.7], [pm.Gamma.dist([2, 3], 1), pm.LogNormal.dist()]),
}


@pytest.mark.parametrize("name", MEANS)
def test_a_mean_is_the_sum_or_the_integral_of_the_density(name):
    rv = MEANS[name]()
    step = 1 if rv.dtype.startswith("int") else 0.01
    grid = np.arange(0, 150) if step == 1 else np.arange(-12.005, 150, step)
    density = np.exp(pm.logp(rv, grid[:, None]).eval(mode=PLAIN))
    np.testing.assert_allclose(mean_of(rv).eval(mode=PLAIN), step * grid @ density, rtol=1e-4)


@FORMS
@pytest.mark.parametrize(
    ("name", "reward", "values"),
    [
        ("ordinal", 5, "one of 0, 1, 2, 3, 4"),
        ("categorical", 1.5, "one of 0, 1, 2, 3, 4"),
        ("hurdle log-normal", -1, "0 or more"),
        ("binomial by arm", 26, "a whole number from 0 to 25"),
        ("beta", 1, "between 0 and 1, exclusive"),
        ("gamma", 0, "more than 0"),
        ("inflated poisson", -1, "a whole number of at least 0"),
    ],
)
def test_an_impossible_reward_is_told_the_possible_ones(name, reward, values, rows):
    agent = pmb.ThompsonSampling(model_of(name, rows))
    with pytest.raises(ValueError, match=f"reward is {values}$"):
        agent.update("c", reward)
    assert not agent.statistics.pulls.any()


@FORMS
@pytest.mark.parametrize(
    ("parameters", "can_hide"),
    [
        (lambda x, s, p: {"psi": p, "mu": s, "sigma": s}, False),
        (lambda x, s, p: {"psi": pm.math.sigmoid(x), "alpha": s, "beta": s / np.exp(x)}, False),
        (lambda x, s, p: {"psi": p * (1 - p), "mu": s, "sigma": s}, True),
        (lambda x, s, p: {"psi": pm.math.sigmoid(x**2), "mu": s, "sigma": s}, True),
        (lambda x, s, p: {"psi": p, "alpha": s, "beta": np.exp(x**2)}, True),
        (lambda x, s, p: {"psi": p, "alpha": s, "beta": x * x}, True),
    ],
)
def test_only_a_hurdle_with_one_peak_is_spared_the_search_for_others(parameters, can_hide, rows):
    with pm.Model(coords={"arm": ARMS}) as model:
        given = [pm.Normal("x", dims="arm"), pm.HalfNormal("s", dims="arm")]
        given += [pm.Beta("p", 1, 1, dims="arm")]
        if rows:
            arm_idx = pm.Data("arm_idx", [0], dims="pull")
            given = [x[arm_idx] for x in given]
        pm.HurdleGamma("reward", **parameters(*given), dims="pull" if rows else "arm")
    assert can_hide_modes(pmb.models.ReadModel(model)) == can_hide
