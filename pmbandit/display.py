"""Progress bars and tables, for terminals and notebooks."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

type Advance = Callable[[float], None]


def titled_html(title: str, table: str) -> str:
    """A table for a notebook, which will not read labels between dollar signs as formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>{table}</div>'


@contextmanager
def progress_bar(title: str, total: float, show: bool = True) -> Iterator[Advance]:
    """Yield a function that advances a bar. It vanishes when done, and is never put in a file."""
    console = Console(stderr=True)
    if show and console.is_jupyter:
        yield from _in_notebook(title, total)
    elif show and console.is_terminal:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        bar = Progress(
            *columns, TimeRemainingColumn(), console=console, transient=True, redirect_stdout=False
        )
        with bar:
            task = bar.add_task(title, total=total)
            yield lambda amount: bar.advance(task, amount)
    else:
        yield lambda amount: None


def _in_notebook(title: str, total: float) -> Iterator[Advance]:
    """rich's bar would need ipywidgets, and leave a widget behind in the saved notebook."""
    from IPython.display import display

    done, handle, due = 0.0, None, time.monotonic() + 0.5  # a quick call shows nothing

    def advance(amount: float) -> None:
        nonlocal done, handle, due
        done += amount
        if time.monotonic() >= due:
            due = time.monotonic() + 0.1
            bar = {
                "text/html": f'{escape(title)} <progress value="{done}" max="{total}"></progress>'
            }
            if handle is None:
                handle = display(bar, raw=True, display_id=True)
            else:
                handle.update(bar, raw=True)

    try:
        yield advance
    finally:
        if handle is not None:
            handle.update({"text/plain": ""}, raw=True)
