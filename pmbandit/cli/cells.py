"""Cells as numbers. pandas' own ``thousands`` reads 1,5 as 15, so the marks are checked here."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.options import Request
from pmbandit.cli.text import quoted

_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_ASCII = str.maketrans("−－０１２３４５６７８９．，", "--0123456789.,")
_OTHER_MARK = {".": ",", ",": "."}
_NEVER_DECIMAL = " '’\xa0\u202f\u2009"
_NUMERAL = re.compile(f"[+-]?[.,]?[0-9][0-9.,e+{_NEVER_DECIMAL}-]*")


def refusal(row: int, name: str, cell: str, why: str) -> ValueError:
    """The error for a bad cell."""
    found = f"holds {quoted(cell.strip())}" if cell.strip() else "is empty"
    return ValueError(f"row {row}: {quoted(name)} {found}, {why}")


def refuse_first(column: "pd.Series[str]", bad: NDArray[np.bool_], why: str) -> None:
    """Name the first bad cell, if there is one. The column's index holds the row numbers."""
    if bad.any():
        at = int(bad.argmax())
        raise refusal(column.index[at], str(column.name), column.iloc[at], why)


def is_numeral(cell: str) -> bool:
    """Whether a cell looks like a number, under any decimal mark."""
    cell = cell.strip().strip('"').lower().translate(_ASCII)
    return cell in _WORDS or _NUMERAL.fullmatch(cell) is not None


def _values(cells: "pd.Index[str]", decimal: str, thousands: str | None) -> NDArray[np.float64]:
    """The numbers under one decimal mark, and NaN for what is none."""
    group = f"[{re.escape(thousands or _OTHER_MARK[decimal])}{_NEVER_DECIMAL}]"
    point = re.escape(decimal)
    grouped = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+(?:{point}[0-9]*)?"
    # Nobody groups digits before an exponent, so the mark in 1.200E+03 is a decimal one.
    ungrouped = f"(?:[0-9]+(?:{point}[0-9]*)?|{point}[0-9]+)(?:e[+-]?[0-9]+)?"
    fine = cells.str.fullmatch(f"[+-]?(?:{grouped}|{ungrouped})")
    plain = cells.where(fine, "nan").str.replace(group, "", regex=True).str.replace(decimal, ".")
    return plain.to_numpy(object).astype(float)


class Numbers:
    """Reads one column of one file, piece by piece, and settles its decimal mark on the way.

    ``whole`` says that it holds counts, and ``binary`` that it holds 0 or 1.
    """

    def __init__(self, request: Request, sep: str, whole: bool, binary: bool = False) -> None:
        self.sep, self.whole, self.binary, self.thousands = sep, whole, binary, request.thousands
        stated = request.decimal or _OTHER_MARK.get(request.thousands or "")
        self.marks = [stated] if stated else [",", "."] if sep == ";" else [".", ","]
        """The decimal marks that fit the cells so far, the usual one for the separator first."""

    def read(self, column: "pd.Series[str]") -> NDArray[np.float64]:
        """A categorical column's numbers. Each distinct cell is parsed once."""
        codes = column.cat.codes.to_numpy()
        cells = column.cat.categories.str.strip().str.lower().str.translate(_ASCII)
        for word, digit in _WORDS.items():
            cells = cells.where(cells != word, digit)
        readings = {mark: _values(cells, mark, self.thousands) for mark in self.marks}
        unread = np.array([~np.isfinite(values) for values in readings.values()])
        hint = "check --decimal and --thousands" if len(self.marks) == 1 else "mend the cell"
        why = f"but a plain number is needed; {hint}, or remove the row"
        if self.binary:
            why = f"but one of 1, 0, {', '.join(_WORDS)} is needed, in any letter case"
        refuse_first(column, unread.all(axis=0)[codes], why)
        if unread.any(axis=1).all():
            odd = unread[unread.sum(axis=1).argmin()]
            refuse_first(column, odd[codes], "but other rows have the other decimal mark")
        self.marks = [mark for mark, bad in zip(self.marks, unread, strict=True) if not bad.any()]
        usual, other = readings[self.marks[0]], readings[self.marks[-1]]
        doubtful = usual != other
        if self.binary:
            doubtful &= usual != 1
        elif self.whole:  # beside the usual 1,016, a count of 1.016 is no rival
            is_grouped = np.abs(usual) > np.abs(other)
            doubtful &= ~(is_grouped & (self.sep == "," or (other[doubtful] % 1).any()))
        elif self.sep == ",":
            doubtful[:] = False
        why = "whose mark could be decimal or for thousands; give --decimal . or --decimal ,"
        refuse_first(column, doubtful[codes], why)
        if (usual != other).any():  # later pieces must not be read another way
            self.marks = self.marks[:1]
        return np.asarray(usual[codes])
