"""Text, tables and progress bars, for terminals, notebooks and pictures."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

type Advance = Callable[[float], None]

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    """Text with its control characters spelled out: a terminal obeys them, and SVG forbids them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def as_text(numbers: Iterable[float], form: str) -> list[str]:
    """Numbers in one format, with a dash for what is undefined."""
    return ["-" if math.isnan(x) else format(x, form) for x in numbers]


def titled_html(title: str, table: str) -> str:
    """A table for a notebook, which will not read labels between dollar signs as formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>{table}</div>'


def table_html(title: str, table: "pd.DataFrame") -> str:
    """A summary for a notebook."""
    body = table.to_html(
        max_rows=30, float_format=lambda x: f"{x:,.0f}" if abs(x) >= 1000 else f"{x:.4g}"
    )
    return titled_html(title, body)


@contextmanager
def progress_bar(title: str, total: float, show: bool = True) -> Iterator[Advance]:
    """Yield a function that advances a bar. It vanishes when done, and is never put in a file."""
    from rich.console import Console  # not at the top, so that ``--help`` stays quick
    from rich.progress import (
        BarColumn,
        Progress,
        TaskProgressColumn,
        TextColumn,
        TimeRemainingColumn,
    )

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
