"""Each sampler on the data and the models that are hardest for it."""

import dataclasses
import datetime

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.backends import NUTS, Gibbs
from pmbandit.numerics.threads import as_worker


def with_data(model, backend, successes, trials):
    agent = pmb.ThompsonSampling(model, backend, seed=1)
    agent.update(agent.arms, successes, trials=trials)
    return agent


def assert_as_beta_arms(agent, tolerance):
    exact = with_data(pmb.models.bernoulli(4), "auto", *agent.statistics[1::-1])
    assert agent.prob_best().to_numpy() == pytest.approx(exact.prob_best(), abs=tolerance)


def test_a_live_gibbs_chain_is_right_on_rare_successes():
    agent = with_data(pmb.models.probit(np.eye(4), sigma=1), "gibbs", [2, 4, 5, 6], 5000)
    assert_as_beta_arms(agent, 0.03)
    assert agent.diagnostics()["effective_size"] > 1000


def test_it_runs_longer_where_metropolis_steps_fail_and_stops_at_its_budget(monkeypatch):
    monkeypatch.setattr("pmbandit.numerics.gibbs._PROPOSALS", 0)
    agent = with_data(pmb.models.probit(np.eye(4), sigma=1), "gibbs", [2, 4, 5, 6], 300)
    assert agent.diagnostics()["effective_size"] > 350
    assert_as_beta_arms(agent, 4 * 0.5 / 400**0.5)
    with pytest.raises(pmb.SamplingBudgetExceeded, match="mixes too slowly"):
        agent.with_backend(Gibbs(budget=5e6), seed=1).select()


def test_particles_on_a_simplex_count_as_distinct():
    with pm.Model(coords={"arm": range(3)}) as model:
        pm.Bernoulli("reward", pm.Dirichlet("share", np.ones(3)), dims="arm")
    assert pmb.ThompsonSampling(model, seed=1).diagnostics()["distinct_particles"] == 5000


@pytest.mark.slow
def test_the_gibbs_step_samples_an_agents_model_in_spawned_processes():
    agent = with_data(pmb.models.probit(np.eye(2), sigma=1), "ep", [2, 7], [6, 8])
    with agent.model:
        options = {"chains": 2, "cores": 2, "mp_ctx": "spawn", "random_seed": 1, "quiet": True}
        theta = pm.sample(step=pmb.AlbertChib(), **options).posterior["theta"]
    means = theta.mean(("chain", "draw")).to_numpy()
    assert means == pytest.approx([-0.3527, 0.9323], abs=4 * 0.47 / 500**0.5)


@pytest.mark.filterwarnings("ignore:PyTensor could not link to a BLAS")  # in nutpie, for a Scan
@pytest.mark.slow
def test_nuts_takes_any_labels_and_a_correlation_matrix():
    coords = {
        "arm": [datetime.date(2026, 1, day) for day in (1, 2, 3)],
        "band": pd.interval_range(0, 3),
        "mixed": ["a", 1, 2.5],
    }
    with pm.Model(coords=coords) as model:
        root = pm.LKJCorr("root", n=3, eta=2)
        eta = root @ pm.Normal("z", dims="band") + 0 * pm.Normal("unused", dims="mixed")
        pm.Bernoulli("reward", pm.math.invprobit(eta), dims="arm")
    agent = pmb.ThompsonSampling(model, "nuts", seed=1)
    assert agent.diagnostics()["r_hat"] < 1.01
    assert agent.summary()["sd"].to_numpy() == pytest.approx(12**-0.5, abs=0.015)


@pytest.mark.filterwarnings("ignore::pmbandit.SamplingWarning")  # each hit of a wall diverges
@pytest.mark.parametrize(("backend", "effective"), [("nuts", 30), ("auto", 1000)])
@pytest.mark.slow
def test_rates_held_in_order_by_a_potential_start_from_their_initval(backend, effective):
    with pm.Model(coords={"arm": range(12)}) as model:
        rate = pm.Beta("rate", 1, 1, dims="arm", initval=np.linspace(0.1, 0.9, 12))
        pm.Potential("order", pt.switch(pt.all(pt.diff(rate) > 0), 0, -np.inf))
        pm.Bernoulli("reward", rate, dims="arm")
    exact = stats.beta(np.arange(1, 13), np.arange(12, 0, -1))
    means = pmb.ThompsonSampling(model, backend, seed=1).summary()["mean"]
    assert (np.abs(means - exact.mean()) < 4 * exact.std() / effective**0.5).all()


@pytest.mark.slow
def test_nuts_keeps_to_the_threads_that_it_is_allowed(monkeypatch):
    asked, sample = [], nutpie.sample

    def spy(model, **options):
        asked.append(options.get("cores"))
        return sample(model, **options)

    monkeypatch.setattr(nutpie, "sample", spy)
    agent = pmb.ThompsonSampling(pmb.models.probit(2), NUTS(2000), seed=1)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 3)
    as_worker(agent.select)
    agent.posterior(chains=4)
    assert asked == [1, 3]


def test_the_undocumented_parts_of_nutpie_and_pymc_are_as_we_use_them():
    from pymc.step_methods.compound import StepMethodState
    from pymc.step_methods.state import dataclass_state
    from pymc.util import get_value_vars_from_user_vars

    assert dataclasses.is_dataclass(dataclass_state(type("State", (StepMethodState,), {})))
    with pm.Model() as model:
        b, a = pm.Normal("b"), pm.Normal("a", 100)
    assert get_value_vars_from_user_vars([b, a], model) == model.value_vars
    compiled = nutpie.compile_pymc_model(model)
    assert compiled.initial_point_func(0) == pytest.approx([0, 100], abs=1)
    seeds = []
    compiled = dataclasses.replace(
        compiled, initial_point_func=lambda seed: seeds.append(seed) or np.array([0.5, 99.0])
    )
    options = {"return_raw_trace": True, "progress_bar": False, "seed": 1}
    values, figures = nutpie.sample(
        compiled, draws=5, tune=20, chains=2, **options
    ).get_arrow_trace()
    assert len(set(seeds)) == 2
    assert [len(batch.column("a")) for batch in values] == [25, 25]
    assert {"diverging", "logp", "depth"} <= set(figures[0].schema.names)
