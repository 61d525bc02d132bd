"""Arms that are combinations of factors: a probit model against independent arms."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

import pmbandit as pmb
from pmbandit.experiments.independent import annealed
from pmbandit.experiments.study import Study


def _rows(figure: Figure, *heights: float) -> list[SubFigure]:
    """Rows that are laid out apart, so that one's legend leaves no gap beside the others."""
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    return [figure.add_subfigure(grid[row]) for row in range(len(heights))]


def _truth(study: Study, ax: Axes, result: xr.Dataset) -> None:
    rates, arms = result["means"].to_numpy()[0], result["arm"].to_numpy()
    study.record_exact("the first run's truth", "truth", "rate", arms, rates)
    ax.bar(arms, rates, color=np.where(rates == rates.max(), "black", "0.65"))
    ax.tick_params(axis="x", labelrotation=90, labelsize="x-small")
    ax.set(title="The first run's truth", xlabel="arm", ylabel="rate", xmargin=0.01)
    ax.spines[["top", "right"]].set_visible(False)


def _times(study: Study, ax: Axes, result: xr.Dataset, panel: str) -> None:
    policies = result["policy"].to_numpy()
    times = (
        1e3 * result["seconds"].transpose("part", "policy").to_numpy() / int(result["round"][-1])
    )
    for policy, samples in zip(policies, times.T, strict=True):
        study.record(panel, policy, "milliseconds per round", None, samples)
    means = times.mean(axis=0)
    bars = ax.barh(policies, means, 0.6, color=pmb.plots.COLOURS, log=True)
    ax.bar_label(bars, fmt="%.2g", padding=3, fontsize="small")
    ax.set(title="Time for one decision", xlabel="milliseconds per round", yticks=[])
    ax.set_xlim(means.min() / 3, means.max() * 8)
    ax.spines[["top", "right"]].set_visible(False)


def factorial(study: Study) -> None:
    """Sharing effects between arms pays, as long as the sampler keeps up with the posterior."""
    runs, horizon, draws, burn_in = study.size((40, 400, 5000, 2000), (3, 40, 500, 100))
    arms, bed, panel = pmb.beds.factorial_arms(30), pmb.beds.factorial_bed(30), "30 arms"
    model, backends, cutoff = pmb.models.probit(arms, sigma=1), pmb.backends, horizon // 2
    samplers = {
        "probit, plain Gibbs": backends.Gibbs(burn_in, expand=False, draws=draws, restart=True),
        "probit, exact draws": backends.SUN(),
        "probit, plain SMC": backends.SMC(draws, move=False),
        f"probit, plain SMC from round {cutoff}": backends.SMC(draws, move=False, cutoff=cutoff),
        "probit, resample-move SMC": backends.SMC(draws),
    }
    probit = {name: pmb.ThompsonSampling(model, b, draws) for name, b in samplers.items()}
    agents = annealed(arms) | {
        "UCB-Tuned": pmb.UCBTuned(arms),
        "Beta matching": pmb.ThompsonSampling(pmb.models.bernoulli(arms), draws=draws),
    }
    agents |= probit
    # Loading and compiling kernels is no part of the time per round.
    pmb.simulate(agents, bed, horizon // 4, seed=0, progress=False)
    # Only Gibbs lives in its kernel; in threads the others would time each other's Python.
    results = [
        study.simulate(panel, {name: agent}, bed, horizon, runs, every=5, threads="Gibbs" in name)
        for name, agent in agents.items()
    ]
    result = xr.concat(results, "policy", data_vars="minimal", compat="equals")

    figure = study.title(f"A 2×3×5 factorial bandit: {runs} runs", 13, 11)
    top, middle, bottom = _rows(figure, 2.2, 3.6, 4.4)
    _truth(study, top.subplots(), result)
    pmb.plots.regret_boxes(result, middle.subplots(), windows=4).set_title("Regret over time")
    left, right = bottom.subplots(1, 2, width_ratios=[2, 1])
    pmb.plots.regret_density(result, left).set_title("Final regret")
    _times(study, right, result, panel)
    right.set_ylim(left.get_ylim())


def factorial_batch(study: Study) -> None:
    """The same lesson at 120 arms, with rewards that arrive a hundred at a time."""
    runs, horizon = study.size((400, 100), (3, 10))
    arms, bed = pmb.beds.factorial_arms(120), pmb.beds.factorial_bed(120)
    agents = {
        "Beta Thompson": pmb.ThompsonSampling(pmb.models.bernoulli(arms)),
        "probit Thompson": pmb.ThompsonSampling(pmb.models.probit(arms, sigma=1), "sun"),
    }
    result = study.simulate("120 arms", agents, bed, horizon, runs, batch=100, threads=True)
    title = f"A 2×3×4×5 factorial bandit, 100 pulls a round: {runs} runs"
    top, bottom = _rows(study.title(title, 11, 7.5), 1, 1)
    pmb.plots.regret_boxes(result, top.subplots(), windows=20)
    left, right = bottom.subplots(1, 2)
    pmb.plots.regret(result, left)
    pmb.plots.regret_density(result, right)
