"""``pmbandit recommend``."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pmbandit as pmb
from pmbandit.cli import options
from pmbandit.cli.text import listed

if TYPE_CHECKING:
    import pandas as pd


_MOST_PLOTTED = 40


@click.command(
    short_help="Rank the arms of a results file, and allocate the next period.",
    epilog=f"At most {options.MAX_ARMS:,} arms are taken. The number of rows is not limited.",
)
@options.request_options(model="hierarchical")
@click.option(
    "--floor",
    metavar="P",
    default="0",
    callback=options.number,
    help="Least share of the next period for each arm.",
)
@click.option(
    "--threshold",
    metavar="X",
    callback=options.number,
    help="Add prob_profitable, the chance that an arm's mean reaches X.",
)
@click.option("--untried", is_flag=True, help="Add the combinations of levels that have no rows.")
@options.format_option
@options.plot_option("Save a picture of the arms and of P(best).")
def recommend(
    floor: float, threshold: float | None, untried: bool, form: str, plot: Path | None, **given: Any
) -> None:
    """Each arm's mean reward, 95% interval, P(best) and share of the next period.

    FILES are CSV with one row per visitor, or with counts and --trials. Their rows are added up.
    Without a file, or for -, standard input is read.

    \b
    Example:
      pmbandit recommend results.csv --rewards signups --trials visitors
    """
    request = options.Request(**given)
    is_rate = request.model in options.BINARY_MODELS
    if threshold is not None and is_rate and not 0 <= threshold <= 1:
        raise click.UsageError(f"--threshold is a rate from 0 to 1 here, not {threshold:g}")

    from pmbandit.cli.reading import read_results

    results = read_results(request)  # a bad file fails before the slow imports

    from pmbandit.cli import fitting, output

    arms = fitting.list_arms(results, untried)
    if not 0 <= floor <= 1 / len(arms):
        raise click.UsageError(f"--floor must be from 0 to 1/{len(arms)} (the arms), not {floor:g}")

    agent = fitting.informed_agent(request, results, arms, floor)

    summary = (agent if threshold is None else pmb.Profitable(agent, threshold)).summary()
    figures = summary.drop(columns="threshold", errors="ignore")
    figures["allocation"] = agent.probabilities()
    figures = figures.sort_values(["prob_best", "mean"], ascending=False)
    is_known = figures["prob_best"].notna().all()
    remaining = agent.value_remaining() if is_known else math.nan

    remarks = [
        f"{request.model} model, {_counted(len(arms), 'arm')}, "
        f"{_counted(figures['pulls'].sum(), 'pull')}. lower to upper is a 95% interval.",
        f"Factors: {', '.join(arms.columns)}."
        + ("" if request.factors else " --factors chooses others."),
        *_verdict(figures, remaining),
    ]
    if missing := fitting.combinations(arms) - len(arms):
        remarks.append(f"Combinations of levels without rows: {missing:,}. --untried adds them.")
    labels = arms.loc[figures.index]
    if form == "table":
        text = output.formatted(figures.drop(columns="sd"), _formats(figures))
        output.print_table(output.beside(labels, text), labels.shape[1])
    else:
        output.print_data(output.beside(labels, figures.assign(value_remaining=remaining)), form)
    output.print_remarks(remarks, form)
    if plot is not None:
        click.echo(_plot(summary, plot), err=True)


def _counted(count: float, what: str) -> str:
    return f"{count:,.0f} {what}{'s' * (int(count) != 1)}"


def _figure(value: float) -> str:
    """At least three digits, and no exponent for a large amount."""
    return format(value, ",.0f" if value >= 100 else ".3g")


def _formats(figures: "pd.DataFrame") -> dict[str, str]:
    """Enough decimals to tell the ends of the narrowest interval apart, in any unit."""
    narrowest = (figures["upper"] - figures["lower"]).min()
    places = max(0, 2 - math.floor(math.log10(narrowest))) if 0 < narrowest < math.inf else 4
    reward = f",.{places}f" if places <= 9 else ".3e"
    return {
        **dict.fromkeys(["mean", "lower", "upper", "expected_loss"], reward),
        **dict.fromkeys(["prob_best", "prob_profitable", "allocation"], ".3f"),
        "pulls": ",.0f",
        "total": reward if (figures["total"] % 1).any() else ",.0f",
    }


def _verdict(figures: "pd.DataFrame", remaining: float) -> list[str]:
    if figures["prob_best"].isna().any():
        waiting = figures.index[figures["allocation"] == figures["allocation"].max()]
        return [f"No P(best) yet: {listed(waiting, 5)} must have more rewards, and so come first."]
    best = figures.iloc[0]
    if best["pulls"] == 0:
        return [f"Do not stop: {best.name} is most likely best, but has not been tried yet."]
    return [
        f"Most likely best: {best.name}, with probability {best['prob_best']:.3f}.",
        f"Expected loss if you stop and keep it: {_figure(best['expected_loss'])} per pull.",
        f"Value remaining: {remaining:.1%} (the 95% quantile of what another arm could add).",
    ]


def _plot(summary: "pd.DataFrame", path: Path) -> str:
    from pmbandit.cli import output

    is_known = bool(summary["prob_best"].notna().all())
    size = 11 if is_known else 7, 1.5 + 0.22 * min(len(summary), _MOST_PLOTTED)
    with output.pyplot() as plt:
        figure, axes = plt.subplots(
            1, 1 + is_known, figsize=size, layout="constrained", squeeze=False
        )
        pmb.plots.arms(summary, ax=axes[0, 0], most=_MOST_PLOTTED)
        if is_known:
            pmb.plots.prob_best(summary["prob_best"], ax=axes[0, 1])
        return output.save_figure(figure, path)
