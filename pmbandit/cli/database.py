"""The commands for a live experiment: ``status``, ``refresh`` and ``report``."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from pmbandit.live.experiment import Experiment

PROBLEM = 3
"""The exit code of a ``status`` that finds one. Click takes 1 and 2."""


def _imported(_: click.Context, option: click.Parameter, name: str | None) -> Any:
    if name is None:
        return None
    sys.path.insert(0, os.getcwd())
    try:
        return resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise click.BadParameter(f"{error}; write it as MODULE:NAME", param=option) from None


def _which(command: Callable[..., None]) -> Callable[..., None]:
    name = click.option("--name", default="default", help="Which of the database's experiments.")
    return click.argument("database", envvar="PMBANDIT_DATABASE")(name(command))


def _own_code(command: Callable[..., None]) -> Callable[..., None]:
    for role in ("policy", "model"):
        words = f"The experiment's {role}, if it is one of your own."
        option = click.option(f"--{role}", metavar="MODULE:NAME", callback=_imported, help=words)
        command = option(command)
    return command


def _opened(database: str, **which: Any) -> "Experiment":
    from pmbandit.live.experiment import Experiment

    try:
        return Experiment(database, **which)
    except ImportError as error:
        raise click.ClickException(str(error)) from None


@click.command()
@_which
@click.option("--format", "form", type=click.Choice(["table", "csv", "json"]), default="table")
def status(database: str, name: str, form: str) -> None:
    """Show a live experiment's traffic and its last verdict.

    DATABASE is a path or a URL, by default $PMBANDIT_DATABASE. The exit code is 3 if there is a
    problem, such as traffic that does not match the propensities.
    """
    from pmbandit.cli import output

    found = _opened(database, name=name).status()
    table = found.table.reset_index()
    if form == "table":
        formats = {"share": ".3f", "units": ",", "expected": ",.0f", "recorded": ","}
        figures = output.formatted(table[list(formats)], formats)
        output.print_table(output.beside(table[["arm", "state"]], figures), 2)
    else:
        output.print_data(table.astype({"arm": str}), form)
    output.print_remarks([*found.notes, *(f"Problem: {x}" for x in found.problems)], form)
    if found.problems:
        sys.exit(PROBLEM)


@click.command()
@_which
@_own_code
def refresh(database: str, **which: Any) -> None:
    """Fit a live experiment, and publish its allocation.

    DATABASE is a path or a URL, by default $PMBANDIT_DATABASE.
    """
    from pmbandit.cli import output

    experiment = _opened(database, **which)
    shares = experiment.refresh().reset_index()
    figures = output.formatted(shares[["share"]], {"share": ".3f"})
    output.print_table(output.beside(shares[["arm"]], figures), 1)


@click.command()
@_which
@_own_code
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    default="report.html",
    help="The file to write.",
)
@click.option("--by", multiple=True, help="An input, or a column of the arms, to break down by.")
def report(database: str, output: Path, by: tuple[str, ...], **which: Any) -> None:
    """Write a live experiment's report, as one HTML file.

    DATABASE is a path or a URL, by default $PMBANDIT_DATABASE.
    """
    from pmbandit.display import printable

    verdict = _opened(database, **which).report(output, by=list(by) or None)
    click.echo(printable(str(verdict)))
    click.echo(printable(f"Report saved to {output}"))
