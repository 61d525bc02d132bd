"""One progress bar for terminals and notebooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextmanager
def progress_bar(title: str, total: float, show: bool = True) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar on standard error. The bar vanishes when done.

    Nothing is drawn into a file or a pipe, nor in a notebook without ipywidgets.
    """
    console = Console(stderr=True)
    can_draw = find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (show and can_draw),
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)
