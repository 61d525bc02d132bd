"""Text and tables, for terminals, notebooks and pictures."""

import math
import re
from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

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
