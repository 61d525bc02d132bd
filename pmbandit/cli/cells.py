"""Cells as numbers. pandas' own ``thousands`` reads 1,5 as 15, so the marks are checked here."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.request import Request
from pmbandit.cli.text import quoted

MISSING = "", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "–", "—", "?", "."
_WORDS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_ASCII = str.maketrans("−－０１２３４５６７８９．，", "--0123456789.,")
_OTHER_MARK = {".": ",", ",": "."}
_NEVER_DECIMAL = " '’\xa0\u202f\u2009"
_NUMERAL = re.compile(f"[+-]?[.,]?[0-9][0-9.,e+{_NEVER_DECIMAL}-]*")


def holds(column: "pd.Series[str]", *texts: str) -> NDArray[np.bool_]:
    """Which cells hold one of these texts, but for spaces and letter case."""
    codes, cells = pd.factorize(column)
    keys = cells.str.lstrip("\ufeff").str.strip().str.lower()
    return np.asarray(keys.isin(pd.Index(texts).str.lower()))[codes]


def refuse_first(column: "pd.Series[str]", bad: NDArray[np.bool_], why: str) -> None:
    """Name the first bad cell, if there is one. The column's index holds the row numbers."""
    if bad.any():
        cell = column.iloc[at := int(bad.argmax())].strip()
        found = f"holds {quoted(cell)}" if cell else "is empty"
        raise ValueError(f"row {column.index[at]}: {quoted(str(column.name))} {found}, {why}")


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
    return plain.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


class Numbers:
    """Reads one column of one file, piece by piece, and settles its decimal mark on the way.

    ``whole`` says that it holds counts, and ``at_most_one`` chances. ``advice`` is for a cell
    that holds a word.
    """

    def __init__(
        self, request: Request, sep: str, whole: bool, advice: str = "", at_most_one: bool = False
    ) -> None:
        self.sep, self.whole, self.advice, self.thousands = sep, whole, advice, request.thousands
        self.at_most_one = at_most_one
        stated = request.decimal_mark
        self.marks = [stated] if stated else [",", "."] if sep == ";" else [".", ","]
        """The decimal marks that fit the cells so far, the usual one for the separator first."""

    def read(self, column: "pd.Series[str]") -> NDArray[np.float64]:
        """A column's numbers. Each distinct cell is parsed once."""
        codes, cells = pd.factorize(column)
        cells = cells.str.strip().str.lower()
        if not cells.str.isascii().all():
            cells = cells.str.translate(_ASCII)
        for word, digit in _WORDS.items():
            cells = cells.where(cells != word, digit)
        readings = {mark: _values(cells, mark, self.thousands) for mark in self.marks}
        unread = np.array([~np.isfinite(values) for values in readings.values()])
        if (bad := unread.all(axis=0)).any():
            cell = cells[int(bad.argmax())]
            hint = "check --decimal and --thousands" if len(self.marks) == 1 else "mend the cell"
            if cell in MISSING:
                hint = "fill it in, or pass --skip-missing to leave out such rows"
            elif not is_numeral(cell):
                hint = (
                    self.advice
                    if self.advice and not re.search(r"[0-9]|^[+-]?inf", cell)
                    else "mend the cell"
                )
            refuse_first(column, bad[codes], f"but a plain number is needed; {hint}")
        if unread.any(axis=1).all():
            odd = unread[unread.sum(axis=1).argmin()]
            refuse_first(column, odd[codes], "but other rows have the other decimal mark")
        self.marks = [mark for mark, bad in zip(self.marks, unread, strict=True) if not bad.any()]
        usual, other = readings[self.marks[0]], readings[self.marks[-1]]
        doubtful = usual != other
        if self.at_most_one or (self.advice and np.isin(usual, (0, 1)).all()):
            return np.asarray(np.minimum(usual, other)[codes])  # Here 1.000 can only be 1.
        if self.whole:  # beside the usual 1,016, a count of 1.016 is no rival
            is_grouped = np.abs(usual) > np.abs(other)
            doubtful &= ~(is_grouped & (self.sep == "," or (other[doubtful] % 1).any()))
        elif self.sep == ",":
            doubtful[:] = False
        why = "whose mark could be decimal or for thousands; give --decimal . or --decimal ,"
        refuse_first(column, doubtful[codes], why)
        if (usual != other).any():  # later pieces must not be read another way
            self.marks = self.marks[:1]
        return np.asarray(usual[codes])
