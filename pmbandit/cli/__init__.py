"""The command line. Commands import the library only when they run, so that help is instant."""

import sys
import warnings
from typing import Any

import click

from pmbandit import __version__
from pmbandit.cli.compare import compare
from pmbandit.cli.database import refresh, report, status
from pmbandit.cli.demo import demo
from pmbandit.cli.evaluate import evaluate
from pmbandit.cli.plan import plan
from pmbandit.cli.recommend import recommend
from pmbandit.cli.reproduce import reproduce
from pmbandit.display import printable
from pmbandit.errors import SampleCollapsed, SamplingBudgetExceeded
from pmbandit.progress import paused

__all__ = ["main"]


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    with paused():
        click.echo(f"Warning: {printable(str(message))}", err=True)


class _Commands(click.Group):
    """Turns the library's errors and warnings into one line on standard error."""

    def invoke(self, ctx: click.Context) -> Any:
        # A level that the terminal's encoding lacks must not end the run.
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when `head` has seen enough
        except (ValueError, OSError, SampleCollapsed, SamplingBudgetExceeded) as error:
            raise click.ClickException(printable(str(error))) from None
        except MemoryError:
            raise click.ClickException("out of memory: use fewer arms or draws") from None


@click.group(
    cls=_Commands,
    commands=[compare, demo, evaluate, plan, recommend, refresh, report, reproduce, status],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(__version__, prog_name="pmbandit")
def main() -> None:
    """Bayesian bandits in which every policy is an ordinary PyMC model."""
