"""``auto`` on models as a modeller writes them: its choices, its short cuts and its posteriors."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import pmbandit as pmb
from benchmarks import handwritten
from benchmarks.handwritten_models import CASES
from pmbandit.backends import Auto, costs, nuts
from pmbandit.backends.modes import can_hide_modes
from pmbandit.backends.smc import mode_check


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_a_run_and_a_first_fit_agree_with_pm_sample(name):
    case = CASES[name]
    case = case._replace(rounds=case.rounds // 4, batch=4 * case.batch)
    blank = pmb.ThompsonSampling(case.model())
    seen = handwritten.play(live := blank.copy(1), case)
    reference = handwritten.refit(case, seen, draws=4000, target_accept=0.95)
    theirs = np.array([az.ess(x) for x in np.moveaxis(reference, 2, 0)])
    reference = np.vstack(reference)
    for agent in (live, handwritten.first_fit(blank.copy(2), case, seen)):
        draws, weights = handwritten.values(agent, case)
        # Copies of a particle, and a chain's neighbours, may cost half of the effective size.
        error = np.sqrt(2 * weights @ weights + 1 / theirs)
        for level in (0.1, 0.5, 0.9):
            below = weights @ (draws < np.quantile(reference, level, axis=0))
            np.testing.assert_array_less(
                abs(below - level), 4 * error * (level * (1 - level)) ** 0.5
            )


def test_a_gaussian_process_goes_to_nuts_and_counts_are_spared_the_search():
    assert pmb.ThompsonSampling(CASES["gaussian_process"].model()).backend.name == "nuts"
    assert not can_hide_modes(pmb.models.ReadModel(CASES["negative_binomial"].model()))


GRID = np.linspace(-12, 12, 24_001)


def heavy_tails(tilt=0.0):
    """Independent arms, so that each one's posterior and evidence is a sum over a grid."""
    with pm.Model(coords={"arm": range(12)}) as model:
        logit = pm.StudentT("logit", nu=4, sigma=1, dims="arm")
        if tilt:
            pm.Potential("tilt", -tilt * logit**2)
        pm.Bernoulli("reward", logit_p=logit, dims="arm")
    return model


def assert_as_on_the_grid(agent, tilt=0.0):
    """Returns the exact log evidence."""
    pulls, total = (x[:, None] for x in agent.statistics[:2])
    prior = special.log_softmax(stats.t.logpdf(GRID, 4) - tilt * GRID**2)
    joint = prior + total * GRID - pulls * np.logaddexp(0, GRID)
    mass, rates = special.softmax(joint, axis=1), special.expit(GRID)
    mean, table = mass @ rates, agent.summary()
    sd = np.sqrt(mass @ rates**2 - mean**2)
    np.testing.assert_array_less(abs(table["mean"] - mean) / sd, 4 / 1000**0.5)
    np.testing.assert_allclose(table["sd"], sd, rtol=4 / 1000**0.5)
    return special.logsumexp(joint, axis=1).sum()


@pytest.mark.parametrize("tilt", [0.0, 0.3])
def test_a_bridge_from_a_pilot_gives_the_posterior_and_the_evidence(tilt, monkeypatch):
    bridges, bridged = [], mode_check.bridged
    monkeypatch.setattr(mode_check, "bridged", lambda *x: bridges.append(bridged(*x)) or bridges[0])
    agent = pmb.ThompsonSampling(heavy_tails(tilt), seed=1)
    agent.update(range(12), np.arange(12) * 9, trials=200)
    exact = assert_as_on_the_grid(agent, tilt)
    assert agent.log_evidence() == pytest.approx(exact, abs=0.15)
    assert bridges[0].log_evidence == agent.log_evidence()


def test_a_prior_without_its_constant_gives_the_same_evidence():
    def draw(rng=None, size=None):
        return rng.normal(size=size)

    with pm.Model(coords={"arm": range(24)}) as model:
        logit = pm.CustomDist("logit", logp=lambda x: -(x**2) / 2, random=draw, shape=2)
        pm.Bernoulli("reward", logit_p=logit[np.arange(24) % 2], dims="arm")
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(range(24), [3] * 24, trials=6)
    joint = special.log_softmax(-(GRID**2) / 2) + 36 * GRID - 72 * np.logaddexp(0, GRID)
    assert agent.log_evidence() == pytest.approx(2 * special.logsumexp(joint), abs=0.15)


@pytest.fixture
def exact_chains(monkeypatch):
    """Draws from the grid in place of NUTS, which would take seconds to compile."""
    searches = []

    def tuned(self, model, statistics, state, draws, chains, rng, starts=None):
        searches.append(starts is None)
        pulls, total = (x[:, None] for x in statistics[:2])
        joint = stats.t.logpdf(GRID, 4) + total * GRID - pulls * np.logaddexp(0, GRID)
        points = [rng.choice(GRID, (chains, draws), p=p) for p in special.softmax(joint, axis=1)]
        report = {"target_accept": 0.8, "divergent": 0.0, "r_hat": 1.0, "one_mode": True}
        return nuts.Chains(np.stack(points, -1)), {k: np.array(x) for k, x in report.items()}

    monkeypatch.setattr(nuts.NUTS, "tuned", tuned)
    monkeypatch.setattr("pmbandit.backends.auto.work_of_nuts", lambda *_: -1)
    monkeypatch.setattr("pmbandit.backends.reweighting.can_hide_modes", lambda _: True)
    with pm.Model(coords={"arm": range(12)}) as model:
        logit = pm.StudentT("logit", nu=4, sigma=1, dims="arm")
        pm.Bernoulli("reward", p=1 / (1 + np.exp(-logit)), dims="arm")
    return model, searches


@pytest.mark.parametrize("discount", [1.0, 0.98])
def test_the_short_form_gives_way_to_nuts_and_is_weighed_between_fits(exact_chains, discount):
    model, searches = exact_chains
    agent, rng = pmb.ThompsonSampling(model, seed=1, discount=discount), np.random.default_rng(0)
    for trials in [100] + [2] * 28:
        agent.update(range(12), rng.binomial(trials, 0.3, 12), trials=trials, elapsed=1)
        agent.select()
        assert_as_on_the_grid(agent)
    assert agent.backend.name == "nuts"
    assert sum(searches) < len(searches) < 14
    assert sum(searches) == (2 if discount == 1 else 1)  # This discount keeps the counts level.


def test_the_particles_of_auto_are_saved_while_nuts_serves(exact_chains, tmp_path):
    model, _ = exact_chains
    agent = pmb.ThompsonSampling(model, Auto(particles=3000), seed=1)
    agent.update(0, 3, trials=10)
    agent.select()
    agent.save(tmp_path / "agent.nc")
    loaded = pmb.load(tmp_path / "agent.nc", model=model)
    loaded.update(range(12), [30] * 12, trials=100)
    assert (loaded.backend.name, loaded.diagnostics()["draws"]) == ("nuts", 3000)


def test_the_work_of_a_fit_grows_with_the_rewards_that_are_kept():
    agent = pmb.ThompsonSampling(CASES["student_t"].model())
    few, many = (agent.statistics._replace(rewards=np.ones((n, 3))) for n in (10**3, 10**4))
    work = [costs.work_of_nuts(agent.read_model, x, 5000) for x in (few, many)]
    assert work[1] == pytest.approx(10 * work[0], rel=0.05)


def test_a_first_fit_that_is_worth_a_pilot_keeps_the_minor_modes():
    with pm.Model(coords={"arm": range(10)}) as model:
        logit = pm.NormalMixture("logit", [0.5, 0.5], [-1, 1], 0.05, dims="arm")
        pm.Bernoulli("reward", logit_p=logit, dims="arm")
    agent, totals = pmb.ThompsonSampling(model, Auto(1500), seed=1), np.r_[11, 9, [2] * 8]
    agent.update(range(10), totals, trials=20)
    prior = np.logaddexp(*stats.norm.logpdf(GRID, [[-1], [1]], 0.05))
    joint = prior + totals[:, None] * GRID - 20 * np.logaddexp(0, GRID)
    exact = special.softmax(joint, axis=1)[:, GRID > 0].sum(axis=1)
    rates, weights = agent.sample()
    assert weights @ (rates > 0.5) == pytest.approx(exact, abs=4 * (0.12 * 0.88 / 500) ** 0.5)
