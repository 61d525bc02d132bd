"""Adding arms, concluding, and arguments that would otherwise be lost or misread."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pmbandit as pmb
from tests.live.support import contents, serve


def test_a_concluded_experiment_never_says_to_keep_going(create, tmp_path):
    test, page = create(["a", "b"]), tmp_path / "page.html"
    serve(test, range(600), {"a": 0.1, "b": 0.1})
    test.conclude("b")
    test.refresh()
    found = test.report(page, notes="By the board.")
    assert found[:3] == test.verdict()[:3] == ('Concluded: new units get "b".', True, "b")
    assert test.status().verdict == found.sentence
    assert "Keep going" not in page.read_text("utf-8")
    assert ">By the board.<" in page.read_text("utf-8")
    test.conclude(None)
    assert test.status().verdict.startswith("Keep going")


@pytest.mark.parametrize(
    ("arms", "labels"),
    [
        (pd.DataFrame({"colour": ["red", "blue"], "size": [1, 2]}), [2, 3]),
        (pmb.factorial(colour=["red"], size=[1, 2]), ["green|1", "green|2"]),
    ],
)
def test_rows_without_labels_are_labelled_as_the_others(create, url, arms, labels):
    test = create(arms)
    test.add_arms(pd.DataFrame({"size": [1, 2], "colour": "green"}))
    assert pmb.Experiment(url).allocation.index.tolist() == [*arms.index, *labels]
    assert test.assign("new", context={"colour": "green", "size": 2}).arm == labels[1]


def test_arms_whose_labels_cannot_be_told_are_refused(create, url):
    test, before = create(pd.DataFrame({"size": [1, 2]}, ["small", "large"])), contents(url)
    with pytest.raises(ValueError, match="as the table's index"):
        test.add_arms(pd.DataFrame({"size": [3]}))
    with pytest.raises(TypeError, match=r"such as \[3\]"):
        test.add_arms(3)
    assert contents(url) == before


def test_arms_that_contexts_keep_apart_are_not_compared(create):
    test = create(pmb.factorial(device=["phone", "desk"], page=["p", "q"]))
    devices = pd.DataFrame({"device": ["phone", "desk"] * 600})
    rates = {"phone|p": 0.05, "phone|q": 0.2, "desk|p": 0.6, "desk|q": 0.3}
    serve(test, range(1200), rates, context=devices)
    assert test.verdict()[:3] == ('Stop: the best option depends on "device".', True, None)
    test.refresh()
    test.conclude("desk|q")
    later = test.assign(range(2000, 3200), context=devices).groupby("arm")["propensity"].mean()
    assert later.to_dict() == pytest.approx({"desk|q": 1, "phone|p": 0.05, "phone|q": 0.95}, 0.01)
    assert test.assign("one", context={"device": "phone"}).arm.startswith("phone")


def slopes(arms):
    with pm.Model(coords={"arm": arms, "feature": ["u", "v"]}) as model:
        arm = pm.Data("arm_idx", [0], dims="pull")
        x = pm.Data("x", np.ones((1, 2)), dims=("pull", "feature"))
        means = (pm.Normal("slope", dims=("arm", "feature"))[arm] * x).sum(axis=1)
        pm.Normal("y", means, 1, dims="pull")
    return model


def test_an_input_may_be_a_vector_with_named_entries(create):
    test = create(["a", "b"], model=slopes)
    seen = test.assign(range(60), context={"x": [1, 2]})
    test.record(seen["unit"], 5.0 * (seen["arm"] == "b"))
    assert test.refresh()["b"] == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"policy_args": {"goal": "min"}}, "pass goal= to create"),
        ({"policy_args": {"floor": 0.2}}, "pass floor= to create"),
        ({"policy": lambda model, **_: pmb.BayesUCB(model), "goal": "min"}, "does not follow goal"),
    ],
)
def test_a_setting_that_would_be_lost_is_refused(create, options, words):
    with pytest.raises(ValueError, match=words):
        create(**options)


def test_rewards_that_are_indexed_by_units_in_another_order_are_refused(create):
    test, rewards = create(), pd.Series({"bob": 1, "ann": 0})
    test.assign(["ann", "bob"])
    for units in ["ann", "bob"], pd.Series(["ann", "bob"]):
        for given in rewards, {"reward": rewards}:
            with pytest.raises(ValueError, match=r"\.loc\[units\]"):
                test.record(units, given)
    test.record(rewards.index, rewards)
    assert test.log()["reward"].tolist() == [0, 1]
