"""``pmbandit evaluate``."""

import sys
from typing import Any

import click

from pmbandit.cli import options
from pmbandit.cli.request import Request


@click.command(short_help="Estimate from a log what another policy would have earned.")
@options.files_argument
@options.column_option("--arm", "Column of the arm that was shown.", default="arm")
@options.column_option("--rewards", "Column of rewards.", default="reward")
@options.column_option("--propensity", "Column of the shown arm's chance.", default="propensity")
@click.option("--policy", default="uniform", metavar="POLICY", help="The policy to estimate.")
@click.option("--baseline", metavar="POLICY", help="Add this one, and the difference from it.")
@options.names_option("--context", "Columns of levels or numbers that help to predict the reward.")
@click.option(
    "--slots",
    type=click.IntRange(1),
    metavar="N",
    help="Arms that each decision showed. [default: read from the log]",
)
@options.interval_option
@options.format_option
@options.file_options
def evaluate(
    arm: str,
    propensity: str,
    policy: str,
    baseline: str | None,
    context: tuple[str, ...],
    slots: int | None,
    interval: float,
    form: str,
    **given: Any,
) -> None:
    """Estimate a policy's mean reward from a log with a row for each arm that was shown.

    A live experiment's log is taken as it is, with its units that have no record yet.

    \b
    A POLICY is one of:
      uniform       equal shares for the log's arms
      logged        the policy that wrote the log
      B             always this arm
      A=20%,B=80%   these shares
      COL           a column with the policy's arm for each row, or
                    with its chance of the arm that the row showed

    \b
    Example:
      pmbandit evaluate log.csv --rewards clicked --policy B --baseline logged
    """
    if not given["files"] and sys.stdin.isatty():
        raise click.UsageError("name a log, or pipe one in")
    request = Request(**given, factors=(arm, *context), propensity=propensity)

    from pmbandit.cli import logs, output

    specs = {"policy": policy} | ({} if baseline is None else {"baseline": baseline})
    log = logs.read_log(request, list(specs.values()))
    table, remarks = logs.estimates(log, specs, slots, interval)
    if form == "table":
        formats = dict.fromkeys(["estimate", "se", "lower", "upper"], output.places(table))
        formats |= {"effective_size": ",.0f", "unlogged": ".3f"}
        output.print_table(output.formatted(table, formats).reset_index(), table.index.nlevels)
    else:
        output.print_data(table.reset_index(), form)
    output.print_remarks(remarks, form)
