"""Samplers find the mode that the data favour, and ``auto`` never decides from a failed sample."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from pmbandit.backends import NUTS, SMC

GRID = np.linspace(-0.6, 0.6, 2401)
LOG_PRIOR = np.logaddexp(*stats.norm.logpdf(GRID, [[-0.3], [0.3]], 0.03))


def two_peaks(name="d", **options):
    return pm.NormalMixture(name, [0.5, 0.5], [-0.3, 0.3], 0.03, **options)


def by_potential():
    d = pm.Normal("d", 0, 0.5)
    peaks = (pm.logp(pm.Normal.dist(mu, 0.03), d) for mu in (-0.3, 0.3))
    pm.Potential("peaks", pm.math.logaddexp(*peaks) + 2 * d**2)
    return d


def better_or_worse(prior=two_peaks):
    with pm.Model(coords={"arm": range(2)}) as model:
        pm.Bernoulli("reward", logit_p=-3 + prior() * np.arange(2), dims="arm")
    return model


def chance_of_a_gain(successes, pulls):
    level = successes * (GRID - 3) - pulls * np.logaddexp(0, GRID - 3)
    return special.softmax(LOG_PRIOR + level)[GRID > 0].sum()


@pytest.fixture(scope="module")
def mixture():
    return pmb.ThompsonSampling(better_or_worse(), seed=1)


def errors_by_day(agent, days, trials):
    for successes in days:
        agent.update(1, successes, trials=trials, elapsed=1)
        agent.select()
        exact = chance_of_a_gain(agent.statistics.total[1], agent.statistics.pulls[1])
        yield abs(agent.prob_best()[1] - exact)


@pytest.mark.parametrize(
    ("prior", "discount"), [(two_peaks, 0.9), (two_peaks, 1.0), (by_potential, 0.9)]
)
def test_a_lost_mode_comes_back_on_the_day(prior, discount):
    agent = pmb.ThompsonSampling(better_or_worse(prior), seed=1, discount=discount)
    days = np.random.default_rng(0).binomial(1000, np.repeat([0.036, 0.063], [20, 21]))
    assert max(errors_by_day(agent, days, 1000)) < 4 * 0.5 / 2000**0.5
    assert agent.backend.name == "smc"


def test_it_comes_back_when_only_a_sliver_of_the_data_is_new(mixture):
    agent = mixture.copy(1)
    agent.update([0, 1], [47_000, 4680], trials=[10**6, 10**5])
    assert agent.prob_best()[1] < 0.001
    assert max(errors_by_day(agent, [8] * 18, 8)) < 4 * 0.5 / 2000**0.5
    assert agent.prob_best()[1] > 0.999


def test_each_of_many_arms_has_its_own_modes():
    with pm.Model(coords={"arm": range(8)}) as model:
        pm.Bernoulli("reward", logit_p=-3 + two_peaks(dims="arm"), dims="arm")
    agent = pmb.ThompsonSampling(model, SMC(2000), seed=1)
    for totals in ([30, 48, 48, 50, 46, 48, 60, 48], [68, 48, 48, 48, 48, 48, 36, 48]):
        agent.update(range(8), totals, trials=1000)
        agent.select()
    rates, weights = agent.sample()
    exact = list(map(chance_of_a_gain, agent.statistics.total, agent.statistics.pulls))
    assert weights @ (rates > special.expit(-3)) == pytest.approx(exact, abs=4 * 0.5 / 700**0.5)


@pytest.mark.slow
def test_nuts_chains_all_start_in_the_mode_that_matters(mixture):
    for seed in range(20):
        agent = mixture.with_backend(NUTS(1000), seed=seed)
        agent.update(1, 630, trials=10_000)
        assert agent.prob_best()[1] == pytest.approx(1)


def test_nuts_chains_that_agree_by_chance_are_not_trusted(mixture):
    for seed in range(4):
        agent = mixture.with_backend(NUTS(400, 100, 0.99), seed=seed)
        with pytest.warns(pmb.SamplingWarning, match="R-hat"):
            agent.select()


def collapse(*_):
    raise pmb.SampleCollapsed("planted")


def test_auto_raises_when_both_samplers_fail_and_loses_nothing(mixture, monkeypatch):
    agent = mixture.with_backend(pmb.backends.Auto(), seed=1)
    agent.update(1, 48, trials=1000)
    with monkeypatch.context() as patch:
        patch.setattr(SMC, "update", collapse)
        for call in (agent.select, lambda: agent.posterior(10, 1)):
            with pytest.raises(pmb.SampleCollapsed, match="R-hat"):
                call()
    assert agent.prob_best()[1] == pytest.approx(chance_of_a_gain(48, 1000), abs=0.04)


def test_auto_refuses_a_failed_state_and_repairs_it_with_particles(mixture):
    auto, model, rng = pmb.backends.Auto(), mixture.read_model, np.random.default_rng(0)
    with pytest.warns(pmb.SamplingWarning):
        failed = NUTS(400, 100, 0.99).fit(model, mixture.statistics, rng)
    assert auto.serving(model, failed).name == "nuts"
    with pytest.raises(pmb.SampleCollapsed):
        auto.draw(model, failed, 1, rng)
    repaired = auto.update(model, failed, mixture.statistics, rng)
    assert auto.serving(model, repaired).name == "smc"
    assert (auto.draw(model, repaired, 5000, rng) > 0).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("model", "name"), [(pmb.models.bernoulli, "conjugate"), (pmb.models.probit, "smc")]
)
def test_auto_decides_as_the_backend_that_it_picks(model, name):
    def decisions(backend):
        agent = pmb.ThompsonSampling(model(3), backend, seed=1)
        for reward in [0, 1, 1, 0] * 5:
            agent.update(arm := agent.select(), reward)
            yield arm
        yield agent.log_evidence(), agent.posterior(10, 2).posterior["mean_reward"].sum().item()

    assert list(decisions(pmb.backends.Auto())) == list(decisions(name))
