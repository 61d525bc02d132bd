"""An experiment fits once for as long as its data stand."""

import pandas as pd

import pmbandit as pmb
from pmbandit.backends import Drift
from tests.live.support import START


def test_readings_share_the_fit_of_a_refresh_until_the_data_change(tmp_path, monkeypatch):
    test = pmb.Experiment.create(tmp_path / "test.db", ["a", "b"], seed=1)
    visits = test.assign(range(200), at=START)
    test.record(visits["unit"], visits["arm"] == "b")
    fits, update = [], Drift.update
    monkeypatch.setattr(Drift, "update", lambda *given: fits.append(1) or update(*given))
    test.refresh()
    first = test.summary()
    test.verdict()
    test.agent.update("a", 90, trials=90, context={"period": f"{START:%Y-%m-%d}"})
    pd.testing.assert_frame_equal(test.summary(), first)
    assert len(fits) == 1
    with pmb.Experiment(tmp_path / "test.db") as other:
        pd.testing.assert_frame_equal(other.summary(), first)
        other.record(visits["unit"], visits["arm"] == "a")
    assert test.summary()["prob_best"].idxmax() == "a"
    test.add_arms(["c"])
    assert len(test.summary()) == 3
    test.close()
