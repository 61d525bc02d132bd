"""Posteriors of one or two arms, as draws and as curves."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import special

import pmbandit as pmb
from pmbandit.experiments.study import Study

_DRAWS = 1000


def _scatter(study: Study, ax: Axes, panel: str, agent: Any) -> None:
    """Joint draws of two arms' rates, marked by the winner."""
    rates = agent.posterior(_DRAWS, chains=1)["posterior"]["mean_reward"].to_numpy()[0]
    for arm, marker in enumerate("o^"):
        wins, name = rates.argmax(axis=1) == arm, f"arm {arm + 1}"
        ax.plot(
            *rates[wins].T,
            marker,
            color=pmb.plots.COLOURS[arm],
            markersize=3,
            alpha=0.6,
            markeredgewidth=0,
            label=f"{name} wins: {wins.mean():.1%}",
        )
        study.record(panel, name, "rate", None, rates[:, arm])
        study.record(panel, name, "share of wins", None, wins)

    ax.axline((0, 0), slope=1, color="0.5", linewidth=0.8)
    ax.set(xlim=(0, 1), ylim=(0, 1), aspect=1, title=panel)
    ax.set(xlabel="rate of arm 1", ylabel="rate of arm 2")


def beta_draws(study: Study) -> None:
    """The share of draws that an arm wins is its probability of being best."""
    axes = study.title(f"{_DRAWS:,} draws of two Beta posteriors", 10, 5.3).subplots(1, 2)
    for ax, (a, b) in zip(axes, ((2, 1), (20, 10)), strict=True):
        agent = pmb.ThompsonSampling(pmb.models.bernoulli(2, [a, 10], [b, 20]), seed=a)
        _scatter(study, ax, f"Beta({a}, {b}) against Beta(10, 20)", agent)
        ax.legend(loc="upper left", markerscale=2)


def sun_density(study: Study) -> None:
    """One observation skews the N(0, 1) prior, the more the larger |x| is."""
    figure = study.title("The posterior after one observation, under a N(0, 1) prior", 11, 4.2)
    theta = np.linspace(-4, 4, 321).round(3)
    for reward, ax in zip((1, 0), figure.subplots(1, 2, sharey=True), strict=True):
        panel = f"reward {reward}"
        curves = {-3: "--", -1: "--", 0: ":", 1: "-", 3: "-"}
        for (x, dashes), colour in zip(curves.items(), pmb.plots.COLOURS, strict=False):
            density = pmb.UnifiedSkewNormal.from_probit([[x]], [reward]).pdf(theta[:, None])
            label = f"x = {x}" if x else "x = 0 (the prior)"
            ax.plot(theta, density, dashes, color=colour, label=label)
            study.record_exact(panel, f"x = {x}", "density", theta, density)
        ax.set(title=panel, xlabel="θ", ylabel="density", xlim=(-4, 4), ylim=(0, 0.72))
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, fontsize="small")


def sun_draws(study: Study) -> None:
    """Exact draws close in on the two true rates."""
    design, rng = np.array([[1.0, 0.0], [1.0, 1.0]]), np.random.default_rng(1)
    truth = special.ndtr(design @ [-0.5, 0.5])
    pulled = rng.integers(2, size=100)
    rewards = rng.random(100) < truth[pulled]
    prior = pmb.ThompsonSampling(pmb.models.probit(design), "sun")
    axes = study.title(f"{_DRAWS:,} exact draws of a probit posterior", 10, 5.3).subplots(1, 2)
    for ax, pulls in zip(axes, (10, 100), strict=True):
        agent, panel = prior.copy(pulls), f"after {pulls} random pulls"
        agent.update(pulled[:pulls], rewards[:pulls])
        _scatter(study, ax, panel, agent)
        ax.plot(*truth, "+", color="black", markersize=8, markeredgewidth=2, label="truth")
        ax.legend(loc="upper left", markerscale=1.5)
        for arm, rate in enumerate(truth, 1):
            study.record_exact(panel, f"arm {arm}", "true rate", None, rate)
