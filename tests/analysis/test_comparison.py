import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest

import pmbandit as pmb
from pmbandit.backends import EP, SMC, Backend, Gibbs


def agent_with(model, successes, trials):
    agent = pmb.ThompsonSampling(model, seed=1)
    agent.update(agent.arms, successes, trials=trials)
    return agent


class Shifted(EP):
    name = "shifted"

    def draw(self, model, state, n, rng):
        return super().draw(model, state, n, rng) + np.array([0.4687, 0.0])


class FewParticles(Backend):
    """Resamples 200 exact draws, so that a chain of any length is worth at most 200."""

    def update(self, model, state, statistics, rng):
        rates = rng.beta(1 + statistics.total, 1 + statistics.failures, (200, model.arms))
        return {"points": model.points({model.names[0]: rates})}

    def draw(self, model, state, n, rng):
        return rng.choice(state["points"], n)


@pytest.fixture(scope="module")
def agent():
    return agent_with(pmb.models.probit(["<b>", "$x_$"], sigma=1), [2, 7], [6, 8])


@pytest.fixture(scope="module")
def comparison(agent):
    backends = {"<i>": "sun", "$^$": "gibbs", "conjugate": "conjugate", "shifted": Shifted()}
    return pmb.compare_backends(agent, backends, seed=1)


def test_diagnostics_are_those_of_arviz(comparison):
    row, tree = comparison.table.loc["$^$"], comparison.posteriors["$^$"]
    summary = az.summary(tree, var_names="theta", round_to="none")
    assert row["ess_bulk"] == pytest.approx(summary["ess_bulk"].min())
    assert row["ess_tail"] == pytest.approx(summary["ess_tail"].min())
    assert row["r_hat"] == pytest.approx(summary["r_hat"].max())
    assert row["worst"] == summary["ess_bulk"].idxmin()
    assert row["ess_per_draw"] == pytest.approx(row["ess_bulk"] / 4000)
    assert row["ess_per_second"] == pytest.approx(row["ess_bulk"] / row["seconds"])


def test_errors_measure_a_planted_shift_of_one_sd(comparison):
    table, noise = comparison.table, 4 * np.sqrt(2 / 4000)
    assert 0 < table.loc["<i>", "mean_error"] < noise
    assert table.loc["shifted", "mean_error"] == pytest.approx(1, abs=noise)
    assert (
        table.loc["<i>", "prob_best_error"] < noise * 0.16 < table.loc["shifted", "prob_best_error"]
    )
    assert table.loc["shifted", "note"] == "approximate"


def test_a_refusal_is_a_row(comparison):
    assert "conjugate" not in comparison.posteriors
    assert np.isnan(comparison.table.loc["conjugate", "ess_bulk"])
    assert "smc" in comparison.table.loc["conjugate", "note"]
    assert "\nconjugate: " in repr(comparison)


def test_labels_stay_text(comparison):
    assert "&lt;i&gt;" in comparison._repr_html_()
    assert "<i>" not in comparison._repr_html_()
    axes = comparison.plot("theta[$x_$]")
    axes[0, 0].figure.canvas.draw()
    assert [ax.get_ylabel() for ax in axes[:, 0]] == ["<i>", "$^$", "shifted"]
    drawn = comparison.posteriors["$^$"].posterior["theta"][0, :, 1]
    np.testing.assert_array_equal(axes[1, 0].lines[0].get_ydata(), drawn)
    assert [line.get_color() for line in axes[1, 0].lines] == list(pmb.plots.COLOURS[:4])
    assert comparison.plot(ax=axes)[0, 0] is axes[0, 0]
    plt.close("all")
    with pytest.raises(ValueError, match="one scalar"):
        comparison.plot("theta")


def test_seeds_repeat_and_the_agent_is_untouched():
    used, untouched = (agent_with(pmb.models.bernoulli(2), [2, 7], [6, 8]) for _ in range(2))
    first, second = (pmb.compare_backends(used, ["conjugate"] * 2, 100, seed=3) for _ in range(2))
    assert list(first.table.index) == ["conjugate", "conjugate (2)"]
    assert first.table["mean_error"].equals(second.table["mean_error"])
    assert list(used.select(50)) == list(untouched.select(50))


def test_duplicates_that_arviz_misses_lower_the_ess():
    agent = agent_with(pmb.models.bernoulli(1), [2], [6])
    found = pmb.compare_backends(agent, [FewParticles()], seed=1)
    # 4 chains of 1/(1/200 + 1/1000) each, estimated with 23 degrees of freedom.
    assert 667 / 2.2 < found.table["ess_bulk"].iloc[0] < 667 * 3


def test_plain_smc_shows_its_collapse():
    agent = agent_with(pmb.models.probit(4, sigma=1), [300, 320, 340, 360], 1000)
    found = pmb.compare_backends(agent, {"plain": SMC(move=False), "moved": "smc"}, seed=1)
    assert found.posteriors["plain"].posterior.sizes["chain"] == 4
    assert found.table.loc["plain", "ess_bulk"] < 20
    assert found.table.loc["moved", "ess_bulk"] > 1000
    found.plot()
    plt.close("all")


@pytest.mark.parametrize("case", ["rare", "lupus"])
def test_plain_gibbs_is_far_from_independent_draws(case, data):
    if case == "rare":
        agent = agent_with(pmb.models.probit(1, sigma=1), [3], [20_000])
    else:
        lupus = data("lupus.csv")
        design = np.c_[np.ones(55), lupus[["x1", "x2"]]]
        agent = agent_with(pmb.models.probit(design, sigma=100), lupus["response"], 1)
    table = pmb.compare_backends(agent, {"sun": "sun", "plain": Gibbs(expand=False)}, seed=1).table
    assert table.loc["sun", "ess_per_draw"] > 0.8
    assert table.loc["sun", "r_hat"] < 1.01
    assert table.loc["plain", "ess_per_draw"] < 0.01
    assert table.loc["plain", "r_hat"] > 1.1


def test_a_warning_becomes_a_note(agent):
    table = pmb.compare_backends(agent, [EP(max_passes=1)], 50, 1, seed=1).table
    assert "not converged" in table.loc["ep", "note"]


def test_nothing_serves():
    found = pmb.compare_backends(agent_with(pmb.models.logit(2, sigma=1), [1, 2], 5), ["gibbs"])
    assert "logit" in repr(found)
    with pytest.raises(ValueError, match="no backend"):
        found.plot()


@pytest.mark.slow
def test_all_backends_by_default_and_no_errors_without_exact_draws():
    table = pmb.compare_backends(agent_with(pmb.models.logit(2, sigma=1), [1, 2], 5), seed=1).table
    assert len(table) == 7
    assert set(table["ess_bulk"].dropna().index) == {"ep", "nuts", "smc"}
    assert table["mean_error"].isna().all()


def test_bad_input(agent):
    with pytest.raises(TypeError, match="Bayesian agent"):
        pmb.compare_backends(pmb.UCB(2))
    with pytest.raises(ValueError, match="gibs"):
        pmb.compare_backends(agent, ["sun", "gibs"])
    with pytest.raises(ValueError, match="empty"):
        pmb.compare_backends(agent, [])
    with pytest.raises(ValueError, match="draws"):
        pmb.compare_backends(agent, draws=2)
