"""The rows below a header, piece by piece. One whose cells may have slipped is refused."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv

from pmbandit.cli.cells import holds, is_numeral, refuse_first
from pmbandit.cli.header import Header, without_padding
from pmbandit.cli.sources import Text

CHARACTERS_PER_PIECE = 4_000_000
_SPARE = 4  # A slip moves cells by a few places. What lies further right is a note in the margin.


def pieces(
    text: Text, header: Header, counts: list[int], used: list[int]
) -> Iterator[pd.DataFrame]:
    """Tables of text by row number and column position, without blank rows and repeated headers.

    The columns ``counts`` hold numbers, and ``used`` are all that the caller needs.
    """
    (names, row, sep), block = header, ""
    first_row: dict[int, int] = {}  # by the number of cells beyond the header's
    while more := text.take(max(CHARACTERS_PER_PIECE, len(block))):
        block += more
        # The blank line comes back as a blank row, unless the block ends inside a quote.
        piece, lengths = _split(without_padding(block, sep) + "\n", sep, len(names) + _SPARE)
        piece.index += row
        if any(piece.iloc[-1]):
            continue
        if len(piece) <= block.count("\n"):
            _check_quotes(piece, header, counts, max(used))
        row, block = row + len(piece) - 1, ""
        filler = holds(piece[used[0]], "", names[used[0]])
        rest = piece[filler]
        filler[filler] = np.all([holds(rest[at], "") for at in used], axis=0) | np.all(
            [holds(rest[at], names[at]) for at in used], axis=0
        )
        piece, extra = piece[~filler], lengths[~filler] - len(names)
        for at in range(header.end, len(names) + min(int(extra.max(initial=0)), _SPARE)):
            why = f"beyond the header's last name; quote any cell that holds {sep!r}"
            refuse_first(piece[at].rename(f"column {at + 1}"), ~holds(piece[at], ""), why)
        if sep == " " and (short := piece[header.end - 1] == "").any():
            why = "a cell is missing, and spaces do not show which; fill it in"
            raise ValueError(f"row {short.idxmax()}: {why}")
        # A separator at the end of every row is a habit. In some rows only, it is a slip.
        extra[(extra < 0) | (extra > _SPARE)] = 0
        for count in pd.unique(extra).tolist():
            first_row.setdefault(count, piece.index[int(np.argmax(extra == count))])
        if len(first_row) > 1:
            raise ValueError(
                f"row {first_row[max(first_row)]}: there are more cells than in the header and in "
                f"row {first_row[min(first_row)]}; quote any cell that holds {sep!r}, or remove "
                "the one at the row's end"
            )
        if len(piece):
            yield piece.iloc[:, : header.end]
    if block:
        raise ValueError(f"row {piece.index[-1]}: a quote is never closed")


def _parse(data: bytes, sep: str, length: int, on_other: Any = None) -> pa.Table:
    """The rows of this length."""
    names = [str(at) for at in range(length)]
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        csv.ParseOptions(
            delimiter=sep,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_other,
        ),
        csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    )


def _split(text: str, sep: str, width: int) -> tuple[pd.DataFrame, NDArray[np.int64]]:
    """Rows counted from 1, cut or padded to ``width``, and how many cells each had."""
    ragged: dict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: Any) -> str:
        ragged[row.actual_columns][row.number] = row.text
        return "skip"

    data, unquoted = text.encode(), re.sub('".*?"', "", text[:5000])
    seen = [line.count(sep) + 1 for line in unquoted.split("\n")[:-1] if line]
    usual, lengths = mode(seen or [1]), None
    if len(set(seen)) > 1 and '"' not in text:  # A call for each short row would take long.
        marks, usual = np.frombuffer(data, np.uint8), min(max(seen), width)
        ends = np.flatnonzero(marks == ord("\n"))
        lengths = np.diff(np.flatnonzero(marks == ord(sep)).searchsorted(ends), prepend=0) + 1
        data = np.insert(marks, ends.repeat((usual - lengths).clip(0)), ord(sep)).tobytes()
    tables = [_parse(data, sep, usual, set_aside)]
    tables += [_parse("\n".join([*x.values(), ""]).encode(), sep, n) for n, x in ragged.items()]
    sizes = np.repeat([usual, *ragged], [len(table) for table in tables])
    tables = [table.select(table.column_names[:width]) for table in tables]
    table = pa.concat_tables(tables, promote_options="default")
    if ragged:
        aside = np.concatenate([np.fromiter(rows, int) for rows in ragged.values()]) - 1
        order = np.argsort(np.r_[np.delete(np.arange(len(table)), aside), aside], kind="stable")
        table, sizes = table.take(order), sizes[order]
    blank = pa.repeat(pa.scalar("", pa.large_string()), len(table))
    columns = [column.fill_null("") for column in table.columns] + [blank] * width
    cells = {at: pd.array(columns[at], "str") for at in range(width)}
    return pd.DataFrame(
        cells, pd.RangeIndex(1, len(table) + 1)
    ), sizes if lengths is None else lengths


def _check_quotes(piece: pd.DataFrame, header: Header, counts: list[int], last: int) -> None:
    """A cell may have several lines, unless those lines are rows."""
    names, _, sep = header
    for at, name in enumerate(names):
        broken = piece[piece[at].str.contains("\n", regex=False)]
        for row, cells in zip(broken.index, broken.to_numpy()[:, : len(names)], strict=True):
            lines = [x.split(None if sep == " " else sep) for x in sep.join(cells).split("\n")]
            if sum(len(x) > last and all(is_numeral(x[c]) for c in counts) for x in lines) > 1:
                raise ValueError(
                    f"row {row}: a stray quote in {name!r} takes in the rows below it; "
                    'remove it, or write it as "" inside a quoted cell'
                )
