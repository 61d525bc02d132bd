"""``pmbandit recommend``."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import pmbandit as pmb
from pmbandit.cli import options
from pmbandit.cli.request import BINARY_MODELS, MAX_ARMS, Request
from pmbandit.cli.text import counted
from pmbandit.progress import Activity

if TYPE_CHECKING:
    import pandas as pd

_MOST_PLOTTED = 40


def _floors(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """By label, and under the empty one for all other arms."""
    parts = [text.rpartition("=") for text in given]
    return {label: options.number(ctx, option, share.strip()) for label, _, share in parts}


@click.command(
    short_help="Rank the arms of a results file, and allocate the next period.",
    epilog=f"At most {MAX_ARMS:,} arms are taken. The number of rows is not limited.",
)
@options.request_options(model=None)
@options.names_option("--by", "Columns of segments, each of which gets a ranking of its own.")
@click.option("--control", metavar="ARM", help="Add each arm's lift over this one.")
@click.option(
    "--goal",
    type=click.Choice(["max", "min"], case_sensitive=False),
    default="max",
    help="Whether higher or lower rewards are better.",
)
@click.option(
    "--floor",
    "floors",
    metavar="[ARM=]P",
    multiple=True,
    callback=_floors,
    help="Least share of the next period, for each arm or for one. May be repeated.",
)
@click.option(
    "--threshold",
    metavar="X",
    callback=options.number,
    help="Add prob_profitable, the chance that an arm's mean reaches X.",
)
@options.interval_option
@click.option("--untried", is_flag=True, help="Add the combinations of levels that have no rows.")
@options.format_option
@options.plot_option("Save a picture of the arms and of P(best).")
@options.output_option("--report", (".html", ".htm"), "Save a page for readers of any background.")
@options.file_options
def recommend(
    control: str | None,
    goal: str,
    floors: dict[str, float],
    threshold: float | None,
    interval: float,
    untried: bool,
    form: str,
    plot: Path | None,
    report: Path | None,
    **given: Any,
) -> None:
    """Each arm's mean reward, its interval, P(best) and share of the next period.

    FILES are CSV, Excel or Parquet, with one row per visitor, or with counts and --trials. Without
    a file, or for -, standard input is read. If a column holds dates, arms are compared within
    each day, so that a drifting base rate misleads nobody.

    \b
    Example:
      pmbandit recommend results.csv --rewards signups --trials visitors
    """
    request = Request(**given)

    from pmbandit.cli.reading import read_results

    # What writes to standard input may be asking for a password on the same terminal.
    with Activity("Reading") if request.files and "-" not in request.files else nullcontext():
        results = read_results(request)  # a bad file fails before the slow imports
    if threshold is not None and results.model in BINARY_MODELS and not 0 <= threshold <= 1:
        raise click.UsageError(f"--threshold is a rate from 0 to 1 here, not {threshold:g}")

    from pmbandit.cli import fitting, output, ranking
    from pmbandit.cli.first_use import compiling_ahead

    arms = fitting.list_arms(results, untried)
    control = None if control is None else fitting.find_label(control, arms.index, "--control")
    settings = {"floor": _floor(floors, arms.index), "goal": goal}
    with Activity("Fitting"), _fewer_collections():
        is_default = results.model == "hierarchical" and not fitting.inputs(results)
        with compiling_ahead() if is_default else nullcontext():
            agent = fitting.informed_agent(request, results, arms, **settings)
        question = ranking.Question(interval, control, threshold)
        overall = question.figures(agent)
        pulls = counted(results.totals["trials"].sum(), "pull")
        remarks = [
            f"{results.model} model, {counted(len(arms), 'arm')}, {pulls}. "
            f"lower to upper is a {100 * interval:g}% interval."
            + " Lower is better."
            * (goal == "min"),
            f"Factors: {', '.join(arms.columns)}."
            + ("" if request.factors or request.arm_columns else " --factors chooses others."),
            *results.remarks,
            *results.notes,
            *ranking.about_periods(results),
        ]
        if missing := fitting.combinations(arms) - len(arms):
            remarks.append(
                f"Combinations of levels without rows: {missing:,}. --untried adds them."
            )
        if request.by:
            labels, figures, said = ranking.by_segment(
                request, results, arms, agent, question, settings
            )
            remarks += said
        else:
            figures = ranking.ranked(overall)
            labels = arms.loc[figures.index]
            remarks += ranking.leader(figures)
        remarks.append(
            ranking.judge(request, results, arms, agent, question, report, results.notes)
        )

    if form == "table":
        text = output.formatted(
            figures.drop(columns=["sd", "value_remaining"]), ranking.formats(figures)
        )
        output.print_table(output.beside(labels, text), labels.shape[1])
    else:
        output.print_data(output.beside(labels, figures), form)
    output.print_remarks(remarks, form)
    if plot is not None:
        click.echo(_plot(overall, plot), err=True)
    if report is not None:
        click.echo(f"Report saved to {report}", err=True)


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """PyMC and Numba make millions of lasting objects, which the collector would keep visiting."""
    usual = gc.get_threshold()
    gc.set_threshold(2_000_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)
        atexit.register(gc.freeze)  # Python's last collection takes as long as a small fit.


def _floor(floors: dict[str, float], labels: "pd.Index[str]") -> float | dict[str, float]:
    from pmbandit.cli.fitting import find_label

    common = floors.get("", 0.0)
    if not 0 <= common <= 1 / len(labels):
        raise click.UsageError(
            f"--floor must be from 0 to 1/{len(labels)} (the arms), not {common:g}"
        )
    own = {find_label(text, labels, "--floor"): share for text, share in floors.items() if text}
    shares = dict.fromkeys(labels, common) | own
    if min(shares.values()) < 0 or sum(shares.values()) > 1 + 1e-12:
        raise click.UsageError("the shares of --floor must be at least 0, and add up to at most 1")
    return shares if own else common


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
