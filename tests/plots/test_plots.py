import io
import itertools
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import stats

import pmbandit as pmb
from pmbandit import plots
from pmbandit.plots import style

ODD = ["_hidden", r"$\nosuchcommand$", "$5 or $6"]


@pytest.fixture
def ax():
    return Figure(layout="constrained").subplots()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def result():
    agents = dict(zip(ODD, [pmb.UCB(5), pmb.UCBTuned(5), pmb.Softmax(5)], strict=True))
    return pmb.simulate(agents, pmb.beds.five_arms(), 105, runs=12, every=10, seed=1)


@pytest.fixture(scope="module")
def agent():
    agent = pmb.ThompsonSampling(pmb.models.bernoulli(ODD), seed=1)
    agent.update(ODD, [10, 30, 20], trials=100)
    return agent


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(1)
    agent = pmb.ThompsonSampling(pmb.models.probit(pmb.beds.factorial_arms(480)), "ep", seed=1)
    agent.update(agent.arms, rng.binomial(5, pmb.beds.factorial_bed(480).means(rng)), trials=5)
    return agent


def ticks(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()] if ax.get_legend() else []


@pytest.mark.parametrize("name", sorted(set(plots.__all__) - {"COLOURS", "along"}))
def test_every_plot_keeps_the_contract(name, ax, result, agent):
    data = result if name.startswith("regret") else agent
    data = [agent.probabilities()] * 3 if name == "allocation" else data
    if name == "power":
        agents = dict.fromkeys(ODD, pmb.EvenSplit(pmb.models.bernoulli(2)))
        rule, bed = pmb.stopping.ProbBest(0.9), pmb.Environment([0.2, 0.8])
        data = pmb.simulate(agents, bed, 30, runs=5, stop=rule, seed=1)
    before, figures = mpl.rcParams.copy(), plt.get_fignums()
    assert getattr(plots, name)(data, ax=ax) is ax
    ax.figure.draw_without_rendering()  # as a formula, one of the labels would raise
    assert plt.get_fignums() == figures
    assert [k for k in before if k != "backend" and before[k] != mpl.rcParams[k]] == []
    assert set(ODD) <= {*ticks(ax), *legend(ax)}
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    with pytest.raises(TypeError, match="not str"):
        getattr(plots, name)("data")
    with pytest.raises(TypeError, match="one Matplotlib Axes"):
        getattr(plots, name)(data, [ax])


def test_regret_draws_the_mean_its_t_interval_and_the_bound(ax, result):
    bed = pmb.beds.five_arms()
    plots.regret(result, ax, bed)
    final = result["regret"].to_numpy()[0, :, -1]
    assert ax.lines[0].get_xydata()[-1] == pytest.approx([105, final.mean()])
    band = ax.collections[0].get_paths()[0].vertices
    expected = stats.t.interval(0.95, 11, final.mean(), stats.sem(final))
    assert np.unique(band[band[:, 0] == 105, 1]) == pytest.approx(expected)
    assert ax.lines[-1].get_ydata()[-1] == pytest.approx(bed.lower_bound(105))


@pytest.mark.parametrize("bound", [7, lambda t: 7 + 0 * t, np.full(11, 7)])
def test_the_bound_has_several_spellings(ax, result, bound):
    assert plots.regret(result, ax, bound, log_x=True).lines[-1].get_ydata().tolist() == [7] * 11


@pytest.mark.parametrize("windows", [1, 3, 1000])
def test_regret_per_round_allows_for_unequal_windows(ax, result, windows):
    steady = xr.ones_like(result["regret"]) * 0.25 * result["round"]
    plots.regret(steady, ax, per_round=True, windows=windows)
    assert ax.lines[0].get_ydata() == pytest.approx([0.25] * min(windows, 11))


def test_boxes_are_the_quartiles_over_runs(ax, result):
    plots.regret_boxes(result, ax, windows=1)
    quartiles = np.quantile(result["regret"][1, :, -1] / 105, [0.25, 0.75])
    assert np.unique(ax.patches[1].get_path().vertices[:, 1]) == pytest.approx(quartiles)


@pytest.mark.parametrize("draw", [plots.regret, plots.regret_boxes, plots.regret_density])
def test_one_policy_run_and_round_without_regret(draw, ax, result):
    draw(0 * result["regret"].isel(policy=0, run=0, round=-1), ax).figure.draw_without_rendering()
    assert ODD[0] in ticks(ax) + legend(ax)


def test_the_density_estimate_keeps_its_mass_at_a_boundary():
    x, height = style.density(np.random.default_rng(1).random(20_000), 0, 1)
    assert height.sum() * (x[1] - x[0]) == pytest.approx(1)
    # The standard error at the ends is 0.026. Without reflection the height there is 1/2.
    assert np.abs(height - 1).max() < 4 * 0.026


def test_arms_are_sorted_with_their_intervals_and_truth(ax, agent):
    plots.arms(agent, ax, truth={ODD[2]: 0.2, ODD[0]: 0.1, ODD[1]: 0.3})
    assert ticks(ax) == [ODD[1], ODD[2], ODD[0]]
    assert ax.collections[0].get_segments()[0][:, 0] == pytest.approx(
        stats.beta(31, 71).interval(0.95)
    )
    assert ax.lines[1].get_xdata().tolist() == [0.3, 0.2, 0.1]


def test_arms_shows_thresholds_and_arms_without_a_posterior(ax):
    lender = pmb.Profitable(pmb.ThompsonSampling(pmb.models.poisson(["new", "old"])), 2.0)
    lender.update("old", [3, 4])
    plots.arms(lender, ax)
    assert (ticks(ax), legend(ax)) == (["old", "new"], ["posterior", "threshold"])
    assert [text.get_text() for text in ax.texts] == ["too few data"]
    with pytest.raises(ValueError, match="improper"):
        plots.prior_posterior(lender)


@pytest.mark.parametrize("most", [{}, {"most": 50}, {"most": None}])
@pytest.mark.parametrize("draw", [plots.arms, plots.prob_best])
def test_no_labels_overlap_at_480_arms(draw, wide, most):
    ax = draw(wide, **most)
    ax.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert ax.figure.get_figheight() < 13


def test_pooled_arms_lose_no_probability(ax, wide):
    plots.prob_best(wide.summary(), ax)
    assert ticks(ax)[-1] == "465 other arms"
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)
    stack = plots.allocation([wide.probabilities()] * 2)
    assert legend(stack)[0] == "472 other arms"
    assert stack.get_ylim() == pytest.approx((0, 1))


def test_effects_are_the_quantiles_of_the_draws(ax, wide):
    tree = wide.posterior(200, 2)
    plots.effects(tree, ax, interval=0.5)
    assert ticks(ax) == tree["posterior"]["coef"].to_numpy().tolist()[1:]
    expected = np.quantile(tree["posterior"]["theta"].sel(coef="a[1]"), [0.25, 0.75])
    assert ax.collections[0].get_segments()[0][:, 0] == pytest.approx(expected)


def test_the_prior_is_drawn_without_the_data(ax, agent):
    plots.prior_posterior(agent, ax, labels=ODD[1])
    prior, posterior = (c.get_paths()[0].vertices[:, 0] for c in ax.collections)
    assert np.ptp(prior) > 0.98
    low, high = stats.beta(31, 71).interval(1 - 1e-6)
    assert low < posterior.min() < posterior.max() < high


def test_bad_input_is_named_and_leaves_no_figure(result, agent):
    frequentist, figures = pmb.UCB(2), plt.get_fignums()
    for call, message in [
        (lambda: plots.regret(result, bound=[1, 2]), "each of the 11 recorded rounds"),
        (lambda: plots.regret(result, bound=1, per_round=True), "cumulative"),
        (lambda: plots.regret(result, band="sd"), "'mean', 'runs'"),
        (lambda: plots.regret(result.mean("run")), "along"),
        (lambda: plots.arms(frequentist), "Bayesian agent"),
        (lambda: plots.arms(frequentist.summary()), "'lower'"),
        (lambda: plots.arms(agent, most=0), "at least 1"),
        (lambda: plots.prob_best(pd.Series([0.5, np.nan])), "position 1"),
        (lambda: plots.allocation([[0.5, -0.5]] * 2), "at least 0"),
        (lambda: plots.effects(agent, variable="beta"), "'rate'"),
        (lambda: plots.effects(agent, labels=["x"]), "_hidden"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert plt.get_fignums() == figures


def test_long_labels_stay_distinct(ax):
    offer = "Sign up today and get your first {} free - no card needed - cancel any time"
    plots.prob_best(pd.Series([0.6, 0.4], [offer.format("month"), offer.format("year")]), ax)
    assert "month" in ticks(ax)[0]
    assert "year" in ticks(ax)[1]
    labels = ["x" * at + "y" + "x" * (200 - at) for at in range(200)] + ["\x01", "\\x01"]
    short = style.short_labels(labels)
    assert len(set(short)) == len(labels)
    assert max(map(len, short)) < 60
    assert style.short_labels(labels[::-1]) == short[::-1]


def test_control_characters_leave_svg_valid(ax):
    labels = ["a\x1b[31mb", "c\x01\uffff"]
    plots.prob_best(pd.Series([0.6, 0.4], labels), ax)
    plots.allocation(pd.DataFrame([[0.5, 0.5]] * 2, columns=labels), ax.figure.add_subplot())
    ax.figure.savefig(svg := io.BytesIO(), format="svg")
    ElementTree.fromstring(svg.getvalue())
    assert ticks(ax)[0] == "a\\x1b[31mb"


def test_an_installed_font_gives_the_glyphs_that_are_missing(ax, monkeypatch):
    monkeypatch.setattr(style, "_CJK_FONTS", ("not installed", "STIXGeneral"))
    plots.prob_best(pd.Series([1.0], ["の"]), ax).figure.draw_without_rendering()  # or it warns


@pytest.mark.parametrize("values", [[0, 1], [5, 5, 5, 5, 5, 9], [1, 1 + 1e-12]])
def test_the_density_of_few_or_tied_values(values):
    x, height = style.density(np.array(values, float), 0, 1.15 * max(values))
    assert height.sum() * (x[1] - x[0]) == pytest.approx(1)
