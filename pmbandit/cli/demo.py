"""``pmbandit demo``."""

from pathlib import Path

import click

import pmbandit as pmb
from pmbandit.cli import options


@click.command(short_help="Race probit against Beta Thompson sampling on 30 arms.")
@options.whole_option("--runs", 2, 50, "Experiments, each with a truth of its own.")
@options.whole_option("--horizon", 1, 400, "Visitors of each experiment.")
@options.seed_option
@options.plot_option("Where to save the regret curves.", default="pmbandit-demo.png")
def demo(runs: int, horizon: int, seed: int, plot: Path) -> None:
    """Simulate a page with 2 x 3 x 5 variants, and print and plot the regret of two agents.

    Both use Thompson sampling. One has a probit model, which shares what it learns between
    variants; the other has an independent Beta prior for each.
    """
    click.echo(f"Simulating {runs} experiments of {horizon} visitors on 30 arms ...", err=True)

    from pmbandit.cli import output

    arms = pmb.beds.factorial_arms(30)
    agents = {
        "probit Thompson": pmb.ThompsonSampling(pmb.models.probit(arms)),
        "Beta Thompson": pmb.ThompsonSampling(pmb.models.bernoulli(arms)),
    }
    result = pmb.simulate(agents, pmb.beds.factorial_bed(30), horizon, runs, seed=seed)

    final = result["regret"].isel(round=-1).to_series().unstack("policy")[list(agents)]
    figures = final.agg(["mean", "sem", "median"]).T.set_axis(["regret", "se", "median"], axis=1)
    text = output.formatted(figures, dict.fromkeys(figures.columns, ".1f"))
    output.print_table(text.reset_index(names="policy"), labels=1)
    with output.pyplot():
        ax = pmb.plots.regret(result)
        ax.set_title(f"30 arms (2 × 3 × 5), mean of {runs} runs")
        saved = output.save_figure(ax.figure, plot)
    meaning = "Regret is the number of successes lost by not knowing the best arm from the start."
    output.print_remarks([meaning, saved])
