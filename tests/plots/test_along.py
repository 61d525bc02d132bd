import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from matplotlib.figure import Figure
from scipy import stats

import pmbandit as pmb
from pmbandit import plots

ARMS, SITES, AGE = ["_hidden", r"$\nosuch$"], [r"$\north$", "south", "west"], r"$\age$"
SEEN = pd.DataFrame({AGE: [-1.0, 0, 1, 2] * 2, "site": ["south"] * 7 + ["west"]})
PLAYED, REWARDS = np.repeat([0, 1], 4), np.array([0.1, 0.9, 2.2, 2.8, 2.1, 1.4, 1.1, 0.2])


def model(arms):
    with pm.Model(coords={"arm": arms, "site": SITES}) as model:
        arm_idx, site = (pm.Data(name, [0], dims="pull") for name in ("arm_idx", "site_idx"))
        a, b = pm.Normal("a", dims="arm"), pm.Normal("b", dims="arm")
        mean = a[arm_idx] + b[arm_idx] * pm.Data(AGE, [0.0], dims="pull")
        pm.Normal("reward", mean + pm.Normal("c", dims="site")[site], 1, dims="pull")
    return model


@pytest.fixture(scope="module")
def agent():
    agent = pmb.ThompsonSampling(model(ARMS), seed=1)
    agent.update(agent.arms[PLAYED], REWARDS, context=SEEN)
    return agent


@pytest.fixture
def axes():
    return Figure(layout="constrained").subplots(2)


def design(arms, ages, sites):
    arms, ages, sites = np.broadcast_arrays(arms, ages, sites)
    return np.hstack([np.eye(2)[arms], np.eye(2)[arms] * ages[:, None], np.eye(3)[sites]])


def exact(rows):
    """The posterior mean and sd of these rows' mean rewards."""
    seen = design(PLAYED, SEEN[AGE], [1] * 7 + [2])
    cov = np.linalg.inv(np.eye(7) + seen.T @ seen)
    return rows @ cov @ seen.T @ REWARDS, np.sqrt(np.vecdot(rows @ cov, rows))


def heights(area, x):
    """The lower and upper edge of a filled area."""
    corners = area.get_paths()[0].vertices
    edges = [corners[corners[:, 0] == at, 1] for at in x]
    return np.array([[edge.min(), edge.max()] for edge in edges]).T


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(("context", "site"), [(None, 1), ({"site": SITES[0]}, 0)])
def test_a_number_shows_the_exact_posterior(agent, axes, context, site):
    before, figures = mpl.rcParams.copy(), plt.get_fignums()
    top, bottom = plots.along(agent, AGE, axes, context=context, interval=0.8)
    top.figure.draw_without_rendering()  # as formulas, the labels would raise
    assert [top, bottom] == list(axes)
    assert plt.get_fignums() == figures
    assert [k for k in before if k != "backend" and before[k] != mpl.rcParams[k]] == []
    assert (legend(top), bottom.get_xlabel()) == (ARMS, AGE)
    assert top.get_title("left") == f"at site = {SITES[site]}"
    x = top.lines[0].get_xdata()
    assert (x[0], x[-1]) == (-1, 2)
    for arm in (0, 1):
        mean, sd = exact(design(arm, x, site))
        assert (np.abs(top.lines[arm].get_ydata() - mean) < 4 * sd / 4000**0.5).all()
        limits = stats.norm.ppf([[0.1], [0.9]], mean, sd)
        assert (np.abs(heights(top.collections[arm], x) - limits) < 4 * 1.71 * sd / 4000**0.5).all()
    gap, sd = exact(design(0, x, site) - design(1, x, site))
    first = heights(bottom.collections[0], x)[1]
    assert first == pytest.approx(stats.norm.cdf(gap / sd), abs=4 * 0.5 / 4000**0.5)


def test_levels_are_shown_side_by_side(agent, axes):
    top, bottom = plots.along(agent, "site", axes, context=SEEN.assign(**{AGE: 2.0}))
    top.figure.draw_without_rendering()
    assert [label.get_text() for label in bottom.get_xticklabels()] == SITES
    mean, sd = exact(design(1, 2.0, [0, 1, 2]))
    assert (np.abs(top.lines[1].get_ydata() - mean) < 4 * sd / 4000**0.5).all()
    assert sum(bar.get_height() for bar in bottom.patches) == pytest.approx(3)


def test_an_entry_of_a_vector_is_shown_with_the_others_held(axes):
    with pm.Model(coords={"arm": ARMS, "entry": ["u", "v"]}) as vectors:
        arm_idx = pm.Data("arm_idx", [0, 0, 0], dims="pull")
        x = pm.Data("x", [[0.0, 1], [1, 2], [4, 9]], dims=("pull", "entry"))
        slopes = pm.Normal("slopes", [1, 10], 1e-6, dims=("arm", "entry"))
        pm.Normal("reward", (slopes[arm_idx] * x).sum(axis=1), dims="pull")
    agent = pmb.ThompsonSampling(vectors, seed=1)
    u, mean = plots.along(agent, "u", axes)[0].lines[0].get_data()
    assert mean == pytest.approx(u + 20)
    with pytest.raises(ValueError, match="cannot hold it"):
        plots.along(agent, "u", axes, context={"x": [1, 2]})


def test_of_many_arms_those_that_are_best_are_named(axes):
    agent = pmb.ThompsonSampling(model(range(30)), seed=1)
    with pytest.raises(ValueError, match="pass values="):
        plots.along(agent, AGE, axes)
    agent.update([7, 21], [900, 900], trials=100, context=SEEN.iloc[[0, 2]])
    top, _ = plots.along(agent, AGE, axes, values=[1, -1], most=2)
    assert legend(top) == ["7", "21", "28 other arms"]
    assert len(top.lines) == 30


def test_where_lower_is_better_the_lowest_arms_are_named(axes):
    model = pmb.models.linear(5, "0 + arm + x", pd.DataFrame({"x": [0.0, 1.0]}), sigma=1)
    agent = pmb.ThompsonSampling(model, goal="min", seed=1)
    for x in (0, 1):
        agent.update(range(5), [500, 100, 400, 200, 300], trials=100, context={"x": x})
    assert legend(plots.along(agent, "x", axes, most=2)[0]) == ["1", "3", "3 other arms"]
    shown = plots.arms(agent.summary(), axes[1], most=2, truth=[5, 1, 4, 2, 3])
    assert [label.get_text() for label in shown.get_yticklabels()] == ["1", "3"]


@pytest.mark.parametrize("name", ["arms", "prob_best", "effects", "prior_posterior"])
def test_the_other_plots_take_an_agent_with_inputs(agent, axes, name):
    getattr(plots, name)(agent, axes[0]).figure.draw_without_rendering()
    assert {label.get_text() for label in axes[0].get_yticklabels()} == set(ARMS)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("height", {}, "not 'height'; this model has"),
        (AGE, {"context": {AGE: 1}}, "as values="),
        (AGE, {"context": {"sight": "west"}}, "'sight'"),
        (AGE, {"context": {"site": "east"}}, "'east'"),
        (AGE, {"context": SEEN[[AGE]]}, "lacks the input 'site'"),
        (AGE, {"values": 3}, "must be a list"),
        (AGE, {"ax": [None]}, "two Matplotlib Axes"),
    ],
)
def test_bad_input(agent, name, options, message):
    figures = plt.get_fignums()
    with pytest.raises((TypeError, ValueError), match=message):
        plots.along(agent, name, **options)
    assert plt.get_fignums() == figures


def test_an_agent_without_inputs_is_refused():
    with pytest.raises(TypeError, match="Bayesian agent"):
        plots.along(pmb.LinUCB(2, ["x"]), "x")
    with pytest.raises(ValueError, match="has none"):
        plots.along(pmb.ThompsonSampling(pmb.models.bernoulli(2)), "x")
