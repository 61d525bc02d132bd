"""A model is read as it is at that moment, in double precision, and with its initial values."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pmbandit as pmb
from pmbandit.models import ReadModel


def shifted(holder):
    with pm.Model(coords={"arm": range(2)}) as model:
        shift = holder(np.zeros(2))
        pm.Bernoulli("reward", pm.math.invprobit(pm.Normal("z", dims="arm") + shift), dims="arm")
    return model, shift


HOLDERS = [lambda x: pm.Data("shift", x), lambda x: pytensor.shared(x, "shift"), pytensor.shared]


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.filterwarnings("ignore:.*keeps the old value")
def test_a_changed_value_does_not_move_the_posterior(holder):
    model, shift = shifted(holder)
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update([0, 1], [2, 7], trials=[6, 8])
    before = agent.posterior(50, 1, log_densities=True, seed=1)
    shift.set_value(np.array([3.0, -3.0]))
    assert agent.posterior(50, 1, log_densities=True, seed=1).equals(before)
    at_zero = agent.model.compile_logp(mode="FAST_COMPILE")({"z": np.zeros(2)})
    assert at_zero == pytest.approx(14 * np.log(0.5) + 2 * stats.norm.logpdf(0))
    assert agent.with_model(model).read_model.latent.offset.tolist() == pytest.approx([3, -3])


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_changed_value_warns_once(holder):
    model, shift = shifted(holder)
    read = ReadModel(model)
    shift.set_value(np.zeros(2))
    read.warn_if_data_changed()
    shift.set_value(np.ones(2))
    with pytest.warns(UserWarning, match=r"(shift'|shared variable) has changed.*with_model"):
        read.warn_if_data_changed()
    shift.set_value(np.ones(3))
    read.warn_if_data_changed()


@pytest.fixture
def single_precision():
    with pytensor.config.change_flags(floatX="float32"):
        yield


@pytest.mark.usefixtures("single_precision")
def test_structure_is_recognised_in_single_precision():
    arms = pmb.factorial(a=2, b=2)
    for name in ("bernoulli", "poisson", "exponential", "normal"):
        assert ReadModel(getattr(pmb.models, name)(arms)).conjugate is not None, name
    for name in ("probit", "logit", "hierarchical"):
        assert ReadModel(getattr(pmb.models, name)(arms)).latent is not None, name
    assert pytensor.config.floatX == "float32"


@pytest.mark.usefixtures("single_precision")
@pytest.mark.parametrize("backend", ["sun", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_posterior_in_single_precision(backend, tmp_path):
    model, _ = shifted(HOLDERS[0])
    agent = pmb.ThompsonSampling(model, backend, seed=1)
    agent.update([0, 1], [2, 7], trials=[6, 8])
    assert agent.summary()["mean"].tolist() == pytest.approx([3 / 8, 8 / 10], abs=4 * 0.16 / 45)
    agent.posterior(20, 1, predictive=True, log_densities=True)
    agent.save(tmp_path / "agent.nc")
    assert pmb.load(tmp_path / "agent.nc", model=model).statistics.total.tolist() == [2, 7]
    assert agent.model["z"].dtype == "float32"  # as PyMC's own samplers need it
    point, _ = pmb.AlbertChib(model=agent.model).step({"z": np.zeros(2, "float32")})
    assert point["z"].dtype == "float32"


def ordered_rates(initval, alpha=1):
    with pm.Model(coords={"arm": range(12)}) as model:
        rate = pm.Beta("rate", alpha, 1, dims="arm", initval=initval)
        pm.Potential("order", pt.switch(pt.all(pt.diff(rate) > 0), 0, -np.inf))
        pm.Bernoulli("reward", rate, dims="arm")
    return model


@pytest.mark.parametrize("linspace", [np.linspace, pt.linspace])
def test_initial_values_are_kept_and_tell_priors_apart(linspace, tmp_path):
    model = ordered_rates(linspace(0.1, 0.9, 12))
    agent = pmb.ThompsonSampling(model, "nuts")
    conditioned = agent.model
    start = conditioned.rvs_to_initial_values[conditioned["rate"]]
    assert start == pytest.approx(np.linspace(0.1, 0.9, 12))
    agent.save(tmp_path / "agent.nc")
    pmb.load(tmp_path / "agent.nc", model=model)
    with pytest.raises(ValueError, match="prior has another log density"):
        pmb.load(tmp_path / "agent.nc", model=ordered_rates(start, alpha=2))


@pytest.mark.slow
def test_a_learned_correlation_keeps_its_prior_without_data():
    with pm.Model(coords={"arm": range(3)}) as model:
        root = pm.LKJCorr("root", n=3, eta=2)
        z = pm.MvNormal("z", 0, chol=root, dims="arm")
        pm.Bernoulli("reward", logit_p=z, dims="arm")
    tree = pmb.ThompsonSampling(model, "smc", seed=1).posterior(2000, 1, log_densities=True)
    correlation = tree.posterior["root"].values[0, :, 1, 0]
    assert (correlation**2).mean() == pytest.approx(1 / 6, abs=4 * 0.19 / 1000**0.5)


def test_models_read_in_threads_leave_the_users_mode_alone():
    before, built = pytensor.config.mode, [pmb.models.probit(3) for _ in range(8)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(pmb.ThompsonSampling, built))
        after = pytensor.config.mode
    finally:
        sys.setswitchinterval(interval)
        pytensor.config.mode = before
    assert after == before
