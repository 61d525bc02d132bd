"""The levels of a factor: always text, in an order that does not depend on the rows'."""

import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.cells import refuse_first
from pmbandit.cli.request import MAX_ARMS
from pmbandit.cli.text import quoted, tidy

_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|\.[0-9]+)")
SUM = re.compile(r"(grand |sub)?totals?:?|sum|summe|gesamt|totaal|totale", re.IGNORECASE)
_BROKEN_FORMULA = re.compile(r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_AS_WRITTEN = "or pass --exact-levels to take it as written"


def _meaning(level: str) -> Decimal | str:
    """What two levels share if they are probably one, spelled in two ways."""
    level = unicodedata.normalize("NFKC", level).rstrip(".") or level
    if _NUMBER.fullmatch(level):
        return Decimal(level.replace(",", "."))
    return " ".join(level.casefold().split())


def level_order(level: str) -> tuple[object, ...]:
    """Numbers by value, then text by alphabet, with v2 before v10.

    Examples
    --------
    >>> sorted(["v10", "10", "V2", "-1.5", "9"], key=level_order)
    ['-1.5', '9', '10', 'V2', 'v10']
    """
    if isinstance(meaning := _meaning(level), Decimal):
        return 0, meaning, level
    parts = enumerate(re.split("([0-9]+)", meaning))
    return 1, [Decimal(part) if at % 2 else part for at, part in parts], level


class Factor:
    """Numbers the levels of one column as they turn up, over all files."""

    def __init__(
        self, name: str, exact: bool, advice: str = "name the factors with --factors"
    ) -> None:
        self.name, self.exact, self._advice = name, exact, advice
        self.codes: dict[str, int] = {}
        self._spellings: dict[Decimal | str, str] = {}

    def read(self, column: "pd.Series[str]") -> NDArray[np.int64]:
        """The code of each cell of a column."""
        local, cells = pd.factorize(column)
        codes = np.empty(len(cells), np.int64)
        for at, cell in enumerate(cells):
            if (level := tidy(cell)) not in self.codes:
                if len(self.codes) == MAX_ARMS:
                    raise ValueError(
                        f"{quoted(self.name)} has more than {MAX_ARMS:,} different values, the "
                        f"limit on arms; if it is an ID or a time, {self._advice}"
                    )
                if why := self._objection(level):
                    refuse_first(column, local == at, why)
                self.codes[level] = len(self.codes)
            codes[at] = self.codes[level]
        return codes[local]

    def _objection(self, level: str) -> str | None:
        if not level:
            return "but each row needs a level; fill it in, or pass --skip-missing to leave it out"
        if self.exact:
            return None
        if _BROKEN_FORMULA.fullmatch(level):
            return f"which is a spreadsheet's error; mend the cell, {_AS_WRITTEN}"
        if SUM.fullmatch(level):
            return f"which looks like the sum of other rows; remove the row, {_AS_WRITTEN}"
        if (first := self._spellings.setdefault(_meaning(level), level)) != level:
            return f"and an earlier row holds {quoted(first)}; spell them alike, {_AS_WRITTEN}"
        return None

    def column(self, codes: NDArray[np.int64]) -> "pd.Categorical[str]":
        """These codes as levels, with the categories in their fixed order."""
        found = pd.Categorical.from_codes(codes, pd.Index(list(self.codes)))
        return found.reorder_categories(sorted(self.codes, key=level_order))
