import numpy as np
import pymc as pm
import pytest

import pmbandit as pmb


def written(scale=1.0):
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        effect = pm.Normal("effect", 0, pm.Data("scale", [scale, scale]), dims="arm")
        pm.Normal("reward", effect, 1, dims="arm")
    return model


def saved(model, path):
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(["a", "b", "b"], [1, 0, 1])
    agent.save(path)
    return agent


def test_loads_share_a_read_model_and_nothing_else(tmp_path):
    path = tmp_path / "agent.nc"
    agent = saved(pmb.models.bernoulli(["a", "b"]), path)
    first = pmb.load(path)
    first.update("a", 1)
    first.select(5)
    second = pmb.load(path)
    assert second.read_model is first.read_model
    assert second.select(50).tolist() == agent.select(50).tolist()

    other = saved(pmb.models.bernoulli(["a", "b"], 1, 30), tmp_path / "other.nc")
    assert pmb.load(tmp_path / "other.nc").summary().equals(other.summary())


def set_data(model):
    pm.set_data({"scale": [2.0, 2.0]}, model)


def write_in_place(model):
    model["scale"].get_value(borrow=True)[:] = 2.0


def add_a_potential(model):
    with model:
        pm.Potential("tilt", model["effect"].sum())


@pytest.mark.parametrize("change", [set_data, write_in_place, add_a_potential])
def test_a_model_that_changed_since_the_last_load_is_refused(change, tmp_path):
    path, model = tmp_path / "agent.nc", written()
    saved(model, path)
    assert pmb.load(path, model).read_model is pmb.load(path, model).read_model
    change(model)
    with pytest.raises(ValueError, match="not the model that was saved"):
        pmb.load(path, model)


def test_a_density_that_reads_a_changed_global_is_read_again(tmp_path):
    width = [1.0]
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        effect = pm.CustomDist("effect", logp=lambda x: -((x / width[0]) ** 2), dims="arm")
        pm.Normal("reward", effect, 1, dims="arm")
    pmb.ThompsonSampling(model, "nuts").save(tmp_path / "narrow.nc")
    width[0] = 3.0
    pmb.ThompsonSampling(model, "nuts").save(tmp_path / "wide.nc")
    for name, width[0] in {"narrow.nc": 1.0, "wide.nc": 3.0}.items():
        read = pmb.load(tmp_path / name, model).read_model
        assert read.prior.log_density(np.full((1, 2), width[0]))[0] == pytest.approx(-2)


def test_a_new_agent_reads_a_loaded_model_again(tmp_path):
    width = [1.0]
    with pm.Model(coords={"arm": ["a", "b"]}) as model:
        effect = pm.CustomDist("effect", logp=lambda x: -((x / width[0]) ** 2), dims="arm")
        pm.Normal("reward", effect, 1, dims="arm")
    pmb.ThompsonSampling(model, "nuts").save(tmp_path / "agent.nc")
    pmb.load(tmp_path / "agent.nc", model)
    width[0] = 3.0
    read = pmb.ThompsonSampling(model, "nuts").read_model
    assert read.prior.log_density(np.full((1, 2), 3.0))[0] == pytest.approx(-2)
