"""``pmbandit compare``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import pmbandit as pmb
from pmbandit.analysis import COMPARED
from pmbandit.cli import options
from pmbandit.cli.request import Request

_PYTHON_ADVICE = r"[;.] [^;.]*\bbackend=.*"


def _backends(ctx: click.Context, option: click.Parameter, text: str | None) -> list[str] | None:
    choice = click.Choice(COMPARED, case_sensitive=False)
    given = options.names(ctx, option, text)
    return (
        None if given is None else [*dict.fromkeys(choice.convert(n, option, ctx) for n in given)]
    )


@click.command(short_help="Compare the samplers on the posterior of a results file.")
@options.request_options(model="probit")
@click.option(
    "--backends",
    metavar="A,B",
    callback=_backends,
    help=f"Some of {', '.join(COMPARED)}. [default: all]",
)
@options.whole_option("--draws", 4, 1000, "Draws of each chain.")
@options.whole_option("--chains", 1, 4, "Independent chains of each backend.")
@options.file_options
@options.format_option
@options.plot_option("Save traces, autocorrelations, ranks and marginals.")
def compare(
    backends: list[str] | None, draws: int, chains: int, form: str, plot: Path | None, **given: Any
) -> None:
    """Sample one posterior with each backend, and print its time, ESS, R-hat and error.

    FILES are read as by recommend, but dates are pooled unless --period names them.
    A backend that cannot serve the model says why.

    \b
    Example:
      pmbandit compare results.csv --rewards signups --trials visitors
    """
    # Most backends cannot serve a model with periods, so here those are used only if asked for.
    given["period"] = given["period"] or "none"
    request = Request(**given)

    from pmbandit.cli.reading import read_results

    results = read_results(request)  # a bad file fails before the slow imports

    from pmbandit.cli import fitting, output

    agent = fitting.informed_agent(request, results, fitting.list_arms(results))
    comparison = pmb.compare_backends(agent, backends, draws, chains, request.seed)
    reasons = comparison.table["note"].str.replace(_PYTHON_ADVICE, "", regex=True)
    comparison = replace(comparison, table=comparison.table.assign(note=reasons))
    remarks = results.remarks + results.notes
    if form == "table":
        text, notes = comparison.formatted()
        output.print_table(text.reset_index(names="backend"), labels=1)
        output.print_remarks([*notes, *remarks])
    else:
        output.print_data(comparison.table.reset_index(), form)
        output.print_remarks(remarks, form)
    if plot is not None:
        with output.pyplot():
            saved = output.save_figure(comparison.plot()[0, 0].figure, plot)
        click.echo(saved, err=True)
