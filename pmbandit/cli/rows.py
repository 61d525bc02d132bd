"""The rows below a header, piece by piece. One whose cells may have slipped is refused."""

import io
import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.cells import is_numeral, refuse_first
from pmbandit.cli.header import Header
from pmbandit.cli.lines import Lines, split

CELLS_PER_PIECE = 2_000_000
_LINES_PER_READ = 10_000
_SPARE = 4  # columns read beyond the header's
_END = "\v"  # white space, so it is stripped like any other


class _Marked(io.TextIOBase):
    """Lines in a form that shows how many cells each has, which pandas does not tell.

    pandas pads a short row with blanks and takes the first row's length on trust. So it is given
    a header with spare columns, and a mark in the last cell of each line.
    """

    def __init__(self, lines: Lines, sep: str, width: int) -> None:
        self.lines, self.header = lines, sep.join("x" * width) + "\n"
        self.end = "\n" if sep == " " else _END + "\n"  # spaces make no blank cells

    def read(self, size: int | None = -1) -> str:
        header, self.header = self.header, ""
        return header + self.lines.take(_LINES_PER_READ).replace("\n", self.end)


def _categorical(cells: "pd.Series[str]") -> "pd.Categorical[str]":
    """Not by ``dtype="category"``, under which pandas may turn text into numbers."""
    codes, distinct = pd.factorize(cells.to_numpy())
    return pd.Categorical.from_codes(codes, pd.Index(distinct, dtype=str))


def _matches(column: "pd.Series[str]", text: str) -> NDArray[np.bool_]:
    """Which cells of a categorical column hold this text, but for spaces and letter case."""
    cells = column.cat.categories.str.lstrip("\ufeff").str.strip().str.lower()
    return np.asarray(cells == text.lower())[column.cat.codes.to_numpy()]


class Rows:
    """Yields tables of text, with columns by position and the rows' numbers as their index.

    The columns ``counts`` and ``factors`` are categorical. Those in ``blank`` must hold nothing.
    """

    def __init__(
        self, lines: Lines, header: Header, counts: list[int], factors: list[int], blank: list[int]
    ) -> None:
        self.lines, self.header, self.counts, self.blank = lines, header, counts, blank
        self.used, self.width = [*counts, *factors], len(header.names) + _SPARE
        self._first_row: dict[int, int] = {}
        """By the number of cells beyond the header's, the first row that has so many."""

    def __iter__(self) -> Iterator[pd.DataFrame]:
        header = self.header
        for piece in self._pieces():
            self._mend_breaks(piece)
            for at in (*self.used, *self.blank, *range(header.end, self.width)):
                piece[at] = _categorical(piece[at])
            empty = np.all([_matches(piece[at], "") for at in self.used], axis=0)
            again = np.all([_matches(piece[at], header.names[at]) for at in self.used], axis=0)
            if (empty | again).any():
                piece = piece[~(empty | again)].copy()
                for at in self.used:
                    piece[at] = piece[at].cat.remove_unused_categories()
            if len(piece):
                self._check_cells(piece)
                self._check_lengths(piece)
                yield piece.iloc[:, : header.end]

    def _pieces(self) -> Iterator[pd.DataFrame]:
        (_, row, sep), columns = self.header, range(self.width)
        try:
            with split(
                _Marked(self.lines, sep, self.width),
                sep,
                header=0,
                names=columns,
                usecols=columns,
                index_col=False,
                chunksize=max(1, CELLS_PER_PIECE // self.width),
            ) as pieces:
                for piece in pieces:
                    yield piece.set_axis(piece.index + row + 1)
        except pd.errors.ParserError as error:
            if found := re.search(r"EOF inside string starting at row (\d+)", str(error)):
                raise ValueError(f"row {row + int(found[1])}: a quote is never closed") from None
            raise

    def _mend_breaks(self, piece: pd.DataFrame) -> None:
        """Take the marks out of cells with several lines, unless those lines are rows."""
        sep = self.header.sep
        for at, name in enumerate(self.header.names):
            if "\n" not in "".join(cells := piece[at].tolist()):
                continue
            broken = piece[np.array(["\n" in cell for cell in cells])]
            for row, own in zip(broken.index, broken.to_numpy()[:, :-_SPARE], strict=True):
                if sum(map(self._is_row, sep.join(own).split("\n"))) > 1:
                    raise ValueError(
                        f"row {row}: a stray quote in {name!r} takes in the rows below it; "
                        'remove it, or write it as "" inside a quoted cell'
                    )
            piece[at] = piece[at].str.replace(_END + "\n", "\n")

    def _is_row(self, line: str) -> bool:
        cells = line.split(None if self.header.sep == " " else self.header.sep)
        return len(cells) > max(self.used) and all(is_numeral(cells[at]) for at in self.counts)

    def _check_cells(self, piece: pd.DataFrame) -> None:
        header = self.header
        for at in (*self.blank, *range(header.end, self.width)):
            why = "but has no name; name it in the header, or choose columns with --factors"
            if at >= header.end:
                why = f"beyond the header's last name; quote any cell that holds {header.sep!r}"
            refuse_first(piece[at].rename(f"column {at + 1}"), ~_matches(piece[at], ""), why)

    def _check_lengths(self, piece: pd.DataFrame) -> None:
        """A separator at the end of every row is a habit. In some rows only, it is a slip."""
        header, first = self.header, self._first_row
        if header.sep == " " and (short := piece[header.end - 1] == "").any():
            raise ValueError(
                f"row {short.idxmax()}: a cell is missing, and spaces do not show which; fill it in"
            )
        extra = np.zeros(len(piece), int)
        for count, at in enumerate(range(len(header.names), self.width), 1):
            extra[piece[at] != ""] = count
        for count in pd.unique(extra).tolist():
            first.setdefault(count, piece.index[int(np.argmax(extra == count))])
        if len(first) > 1:
            raise ValueError(
                f"row {first[max(first)]}: there are more cells than in the header and in row "
                f"{first[min(first)]}; quote any cell that holds {header.sep!r}, or remove the "
                "one at the row's end"
            )
