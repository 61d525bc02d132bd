"""A file's lines, and its rows below the header. One whose cells may have slipped is refused."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from operator import length_hint

import numpy as np
import pandas as pd

from pmbandit.cli.cells import is_numeral, refusal
from pmbandit.cli.header import Header, split

CELLS_PER_PIECE = 1_000_000


def text_lines(stream: io.TextIOWrapper) -> Iterator[str]:
    """The lines, up to one that is not text in the stream's encoding."""
    misread_mark = codecs.BOM_UTF8.decode(stream.encoding, "replace").strip("\ufeff")
    row = 0
    try:
        for row, line in enumerate(stream, 1):
            if row == 1 and misread_mark and line.startswith(misread_mark):
                raise ValueError("row 1: its byte-order mark says UTF-8; leave out --encoding")
            if "\0" in line:
                break
            yield line
        else:
            return
    except UnicodeDecodeError as error:
        row += 1 + error.object.count(b"\n", 0, error.start)
    raise ValueError(
        f"row {row}: this is not {stream.encoding} text; save it as CSV in UTF-8, "
        "or give --encoding cp1252, --encoding utf-16 or the like"
    )


class Rows:
    """Yields tables of text, with columns by position and the rows' numbers as their index.

    The columns ``counts`` and ``factors`` are categorical. Those in ``blank`` must hold nothing.
    """

    def __init__(
        self, header: Header, counts: list[int], factors: list[int], blank: list[int]
    ) -> None:
        self.header, self.counts, self.blank = header, counts, blank
        self.used = [*counts, *factors]
        self._first_row: dict[int, int] = {}
        """By their number of cells, the first of the rows. Short rows count as full ones."""

    def pieces(self, lines: Iterator[str]) -> Iterator[pd.DataFrame]:
        """The rest of a file, without its blank rows and repeated headers."""
        header, end, past_the_end = self.header, self.header.end, iter(["\n"])
        reader = split(chain(lines, past_the_end), header.sep)
        reward, lines_ahead, is_plain = self.counts[0], -header.row, False
        no_reward = {"", *(mark + _key(header.names[reward]) for mark in ("", "\ufeff"))}
        rows: list[int] = []
        kept: list[str] = []
        for row, cells in enumerate(reader, header.row + 1):
            if reader.line_num - row > lines_ahead:  # This row took several lines.
                lines_ahead = reader.line_num - row
                if not length_hint(past_the_end):
                    raise ValueError(f"row {row}: a quote is never closed")
                self._check_quotes(row, cells)
            # The checks would take most of the time, and a row like the last one passes them.
            if not is_plain or len(cells) != end or cells[reward].strip().lower() in no_reward:
                cells += [""] * (len(header.names) - len(cells))
                if self._is_filler(cells):
                    continue
                self._check_cells(row, cells, end)
                is_plain = len(cells) == end and not self.blank
                del cells[end:]
            rows.append(row)
            kept += cells
            if len(kept) >= CELLS_PER_PIECE:
                yield self._table(rows, kept)
                rows, kept = [], []
        if rows:
            yield self._table(rows, kept)

    def _table(self, rows: list[int], cells: list[str]) -> pd.DataFrame:
        grid = np.fromiter(cells, object).reshape(len(rows), -1)
        table = pd.DataFrame(grid, np.array(rows), dtype=object)
        for at in self.used:  # Under dtype="category", pandas may turn text into numbers.
            codes, distinct = pd.factorize(table[at].to_numpy())
            table[at] = pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=str))
        return table

    def _is_filler(self, cells: list[str]) -> bool:
        found = [_key(cells[at]) for at in self.used]
        return not any(found) or found == [_key(self.header.names[at]) for at in self.used]

    def _check_quotes(self, row: int, cells: list[str]) -> None:
        """A cell may have several lines, unless those lines are rows."""
        names, _, sep = self.header
        parts = [x.split(None if sep == " " else sep) for x in sep.join(cells).split("\n")]
        full = [x for x in parts if len(x) > max(self.used)]
        if sum(all(is_numeral(x[at]) for at in self.counts) for x in full) > 1:
            name = next((x for x, cell in zip(names, cells, strict=False) if "\n" in cell), "")
            raise ValueError(
                f"row {row}: a stray quote in {name!r} takes in the rows below it; "
                'remove it, or write it as "" inside a quoted cell'
            )

    def _check_cells(self, row: int, cells: list[str], end: int) -> None:
        sep, first = self.header.sep, self._first_row
        for at in self.blank:
            if _key(cells[at]):
                why = "but has no name; name it in the header, or choose columns with --factors"
                raise refusal(row, f"column {at + 1}", cells[at], why)
        for at in range(end, len(cells)):
            if _key(cells[at]):
                why = f"beyond the header's last name; quote any cell that holds {sep!r}"
                raise refusal(row, f"column {at + 1}", cells[at], why)
        if sep == " " and not cells[end - 1]:
            raise ValueError(
                f"row {row}: a cell is missing, and spaces do not show which; fill it in"
            )
        # A separator at the end of every row is a habit. In some rows only, it is a slip.
        first.setdefault(len(cells), row)
        if len(first) > 1:
            raise ValueError(
                f"row {first[max(first)]}: there are more cells than in the header and in row "
                f"{first[min(first)]}; quote any cell that holds {sep!r}, or remove the "
                "one at the row's end"
            )


def _key(cell: str) -> str:
    return cell.lstrip("\ufeff").strip().lower()
