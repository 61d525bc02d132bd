"""``pmbandit reproduce``."""

from pathlib import Path

import click

from pmbandit import experiments
from pmbandit.experiments import NAMES


@click.command(
    short_help="Redraw the published experiments.", epilog=f"The names are {', '.join(NAMES)}."
)
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[NAME]...")
@click.option("--quick", is_flag=True, help="Run at a small size, not at the published one.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="figures",
    metavar="DIR",
    help="Folder for the files.",
)
def reproduce(names: tuple[str, ...], quick: bool, out: Path) -> None:
    """Run the named experiments, by default all, and write NAME.png and NAME.csv for each."""
    for path in experiments.reproduce(names, out, quick=quick):
        click.echo(path)
