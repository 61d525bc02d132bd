"""Regret of each Bayesian policy and model on the factorial beds, in paired runs.

    python examples/regret_study.py [BED ...] [--runs-share 0.1] [--signup web_signup.csv]

Prints a Markdown table per bed. `ratio` is to the bed's first row, with its paired standard error.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext

import numpy as np
import pandas as pd

import pmbandit as pmb

SEED = 2027
PARTICLES = 2000
# bed: arms, variance of the interactions, rounds, pulls per round, runs
BEDS = {
    "30": (30, 0, 400, 1, 1000),
    "30-batches": (30, 0, 200, 100, 300),
    "30-interactions": (30, 0.25, 200, 100, 300),
    "120": (120, 0, 100, 100, 40),
    "480": (480, 0, 400, 1, 30),
}


def contestants(arms, pulls, single):
    """Agents by name. No prior uses a bed's truth."""
    smc = pmb.backends.SMC(PARTICLES)
    probit, hierarchical = pmb.models.probit(arms, sigma=1), pmb.models.hierarchical(arms)
    agents = {
        "Thompson, probit": pmb.ThompsonSampling(probit, smc),
        "Thompson, Beta": pmb.ThompsonSampling(pmb.models.bernoulli(arms)),
        "Thompson, hierarchical": pmb.ThompsonSampling(hierarchical, smc),
        "information-directed, probit": pmb.InformationDirected(probit, smc),
    }
    if single:
        agents["Bayes-UCB, probit"] = pmb.BayesUCB(probit, smc)
        agents["information-directed, horizon, probit"] = pmb.InformationDirected(
            probit, smc, pulls
        )
    agents["information-directed, horizon, hierarchical"] = pmb.InformationDirected(
        hierarchical, smc, pulls
    )
    return agents


def report(title, arms, bed, rounds, batch, runs, executor):
    """Simulate one bed and print its table."""
    agents = contestants(arms, rounds * batch, batch == 1)
    result = pmb.simulate(
        agents, bed, rounds, runs, batch, every=rounds, seed=SEED, executor=executor
    )
    final = result["regret"].to_numpy()[..., -1]
    print(f"\n{title}: {runs} runs of {rounds} rounds of {batch}\n")
    print(
        "| Policy, model | Mean regret | Ratio | Median | 95th percentile |\n" + "| --- " * 5 + "|"
    )
    for name, regret in zip(agents, final, strict=True):
        ratio = regret.mean() / final[0].mean()
        errors = (
            np.std([regret, (regret - ratio * final[0]) / final[0].mean()], 1, ddof=1) / runs**0.5
        )
        cells = f"{regret.mean():.1f} ± {errors[0]:.1f} | {ratio:.3f} ± {errors[1]:.3f}"
        print(
            f"| {name} | {cells} | {np.median(regret):.1f} | {np.quantile(regret, 0.95):.1f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("beds", nargs="*", choices=list(BEDS), help="by default all")
    parser.add_argument(
        "--signup", help="a CSV of factors, visitors and signups, to take rates from"
    )
    parser.add_argument("--runs-share", type=float, default=1, help="run this share of the runs")
    parser.add_argument("--workers", type=int, default=multiprocessing.cpu_count())
    options = parser.parse_args()
    settings = {}
    for name in options.beds or BEDS:
        size, interactions, *sizes = BEDS[name]
        settings[name] = (
            pmb.beds.factorial_arms(size),
            pmb.beds.factorial_bed(size, interactions),
            *sizes,
        )
    if options.signup:
        table = pd.read_csv(options.signup)
        arms = table.drop(columns=["visitors", "signups"]).astype("category")
        settings["signup"] = arms, pmb.Environment(table.signups / table.visitors), 100, 400, 100
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(options.workers, spawn)
        if options.workers > 1
        else nullcontext() as pool
    ):
        for name, (*setting, runs) in settings.items():
            report(name, *setting, max(2, round(runs * options.runs_share)), pool)


if __name__ == "__main__":
    main()
