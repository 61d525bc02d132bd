"""Tables as aligned text, CSV or JSON, and pictures as files."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import pandas as pd
from rich.cells import cell_len

from pmbandit.cli.text import inert
from pmbandit.display import as_text, printable

# Data end up in terminals too. Tabs and line ends do no harm there, and a cell may hold them.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def beside(labels: pd.DataFrame, figures: pd.DataFrame) -> pd.DataFrame:
    """Users' columns, then ours. One of ours gives way with an underscore if the names meet."""
    taken = {name.casefold() for name in labels.columns}
    table = labels.astype(str)
    for name, column in figures.items():
        name = str(name)
        while name in taken:
            name += "_"
        table[name] = column
    return table


def places(figures: pd.DataFrame) -> str:
    """A format with enough decimals to tell the ends of the narrowest interval apart."""
    narrowest = (figures["upper"] - figures["lower"]).min()
    count = max(0, 2 - math.floor(math.log10(narrowest))) if 0 < narrowest < math.inf else 4
    return f",.{count}f" if count <= 9 else ".3e"


def formatted(figures: pd.DataFrame, formats: dict[str, str]) -> pd.DataFrame:
    """Each column as text in its format."""
    text = {name: as_text(column, formats[str(name)]) for name, column in figures.items()}
    return pd.DataFrame(text, figures.index)


def print_table(table: pd.DataFrame, labels: int) -> None:
    """Print text with its first columns to the left. No cell is ever cut, wrapped or styled."""
    columns = []
    for at, (name, column) in enumerate(table.items()):
        cells = [printable(str(cell)) for cell in (name, *column)]
        width = max(map(cell_len, cells))
        gaps = [" " * (width - cell_len(cell)) for cell in cells]
        padded = [c + g if at < labels else g + c for c, g in zip(cells, gaps, strict=True)]
        columns.append([padded[0], "-" * width, *padded[1:]])
    click.echo("\n".join("  ".join(row) for row in zip(*columns, strict=True)))


def _plain(value: Any) -> Any:
    """Twelve digits: further ones would show the order in which rows were added up."""
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() and abs(value) < 2**53 else float(f"{value:.12g}")


def print_data(table: pd.DataFrame, form: str) -> None:
    """Print CSV or a JSON list of records, in UTF-8 whatever the terminal's encoding."""
    rows = [[_plain(value) for value in row] for row in table.to_numpy(object).tolist()]
    if form == "json":
        records = [dict(zip(table.columns, row, strict=True)) for row in rows]
        text = json.dumps(records, indent=2, ensure_ascii=False) + "\n"
        text = _OBEYED.sub(lambda found: json.dumps(found[0])[1:-1], text)
    else:
        out = io.StringIO()
        csv.writer(out, lineterminator="\n").writerows(
            [inert(cell) if isinstance(cell, str) else cell for cell in row]
            for row in [list(table.columns), *rows]
        )
        text = _OBEYED.sub(lambda found: printable(found[0]), out.getvalue())
    click.echo(text.encode(), nl=False)


def print_remarks(remarks: Iterable[str], form: str = "table") -> None:
    """Lines under a table. Beside CSV and JSON they go to standard error."""
    if lines := [printable(remark) for remark in remarks]:
        click.echo("\n".join([""] * (form == "table") + lines), err=form != "table")


@contextmanager
def pyplot() -> Iterator[Any]:
    """pyplot without a display. Its figures are closed afterwards."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    try:
        yield plt
    finally:
        plt.close("all")


def save_figure(figure: Any, path: Path) -> str:
    """Write the picture, and return the remark that says so."""
    figure.savefig(path, dpi=150)
    return f"Plot saved to {path}"
