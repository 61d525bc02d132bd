"""``pmbandit plan``."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pmbandit.cli import options
from pmbandit.cli.planned import MOST_ARMS, PlannedTest


def _share[F: Callable[..., Any]](name: str, help: str, **settings: Any) -> Callable[[F], F]:
    return click.option(*name.split(), metavar="P", callback=options.number, help=help, **settings)


def _count[F: Callable[..., Any]](
    name: str, help: str, least: int = 1, most: int | None = None, **settings: Any
) -> Callable[[F], F]:
    return click.option(name, type=click.IntRange(least, most), metavar="N", help=help, **settings)


@click.command(short_help="Find a test's threshold, power and length before it runs.")
@_share("--rate", "Conversion rate today, such as 4%.", required=True)
@_share("--lift", "Relative gain of the one better arm. Below 0, lower is better.", required=True)
@_count("--arms", "Arms, with today's.", 2, MOST_ARMS, default=2)
@_count("--daily", "Visitors a day, over all arms.", required=True)
@_count("--days", "Longest test. [default: enough for a power of about 90%]")
@_count("--every", "Days between looks. [default: 7, or 1 if under four weeks]")
@_share("--false-winner wrong", "Chance of naming a winner among equal arms.", default="5%")
@options.whole_option("--runs", 100, 4000, "Simulated tests behind each figure.")
@options.seed_option
@options.format_option
@options.plot_option("Where to save power against days.", default="pmbandit-plan.png")
def plan(runs: int, seed: int, form: str, plot: Path, **given: Any) -> None:
    """Simulate a test under an even split, Thompson sampling and top-two sampling.

    Each design stops when an arm's probability of being best passes a threshold. That is first set
    so that all designs name a false winner equally often among equal arms. The designs then meet
    one arm that is better by --lift.

    \b
    Example:
      pmbandit plan --rate 4% --lift 10% --arms 4 --daily 2000
    """
    test = PlannedTest.checked(**given)
    if runs * test.wrong < 10:
        raise click.UsageError(
            f"this --false-winner needs --runs {math.ceil(10 / test.wrong)} or more"
        )
    click.echo(f"Simulating {runs:,} tests of each design ...", err=True)

    import pmbandit as pmb
    from pmbandit.cli import designs, output

    result, table = designs.compare(test, runs, seed)
    if form == "table":
        output.print_table(designs.as_text(table).reset_index(), labels=1)
    else:
        output.print_data(table.reset_index(), form)
    with output.pyplot():
        ax = pmb.plots.power(result, daily=test.daily)
        ax.set_title(designs.title(test), fontsize="medium")
        saved = output.save_figure(ax.figure, plot)
    output.print_remarks([*designs.remarks(test, table), saved], form)
