"""Finding a file's header: the first row that names the columns asked for."""

import csv
import io
import re
from itertools import islice
from typing import NamedTuple

from pmbandit.cli.request import Request
from pmbandit.cli.sources import Text
from pmbandit.cli.text import listed, name_key, quoted, tidy

_SEPARATORS = ",", ";", "\t", "|"
_MOST_ROWS = 100
_LONGEST_LINE = 200_000


class Header(NamedTuple):
    """The columns' names, their row as a spreadsheet counts it, and the separator."""

    names: list[str]
    row: int
    sep: str

    def position(self, name: str) -> int:
        """Where the one column of this name stands."""
        found = [at for at, own in enumerate(self.names) if name_key(own) == name_key(name)]
        if len(found) > 1:
            raise ValueError(f"row {self.row}: two columns are named {quoted(name)}; rename one")
        return found[0]

    def lacks(self, wanted: list[str]) -> list[str]:
        """Those of these names that no column has."""
        keys = {name_key(name) for name in self.names}
        return [name for name in wanted if name_key(name) not in keys]

    @property
    def named(self) -> list[str]:
        """The names that are not blank."""
        return [name for name in self.names if name]

    @property
    def end(self) -> int:
        """The number of columns up to the last one with a name."""
        return max(at for at, name in enumerate(self.names) if name) + 1


def without_padding(text: str, sep: str) -> str:
    """Text without the spaces that align its columns, or that stand before an opening quote."""
    cell = '("(?:[^"]|"")*+"?)'  # What is quoted stays as it is.
    if sep == " " and '"' not in text:
        text = text.replace("\t", " ")
        while "  " in text:
            text = text.replace("   ", " ").replace("  ", " ")
        return text.replace(" \n", "\n").replace("\n ", "\n").lstrip(" ")
    if sep == " ":
        return re.sub(rf"(?m)(?<![^ \n]){cell}|^ +| +$| +(?= )", r"\1", text.replace("\t", " "))
    return re.sub(rf"(?<![^{re.escape(sep)}\n]) *{cell}", r"\1", text) if ' "' in text else text


def _names(text: str, sep: str) -> list[str]:
    """A row's cells, and none if it ends inside a quote, which takes in the blank lines added."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * _LONGEST_LINE))
    padded = without_padding(text[:_LONGEST_LINE], sep) + "\n\n"
    cells, *below = csv.reader(io.StringIO(padded), delimiter=sep)
    return [tidy(cell) for cell in cells] if below else []


def find_header(source: Text, request: Request) -> Header:
    """Read up to and including the header, past any titles above it."""
    seen: list[Header] = []
    unclosed = ""
    for row, marked in enumerate(islice(iter(source.take, ""), _MOST_ROWS), 1):
        line = marked.removeprefix("\ufeff")
        # A quoted name may hold a line break, and a title may hold a stray quote.
        for text in dict.fromkeys([unclosed + line, line]):
            for sep in source.sep or _SEPARATORS:
                header = Header(_names(text, sep), row, sep)
                if len(header.named) > 1 and not header.lacks(request.columns):
                    return header
                seen.append(header)
        unclosed = unclosed + line if (unclosed + line).count('"') % 2 else ""
    raise ValueError(_why_not([header for header in seen if header.named], request))


def _why_not(seen: list[Header], request: Request) -> str:
    if not seen:
        return "there is nothing in it"
    nearest = max(seen, key=lambda h: (-len(h.lacks(request.columns)), len(h.named)))
    if not (missing := nearest.lacks(request.columns)):
        return f"row {nearest.row}: a column that tells the arms apart is needed beside the rewards"
    hint = "; if that is several columns, give --sep" if len(nearest.named) == 1 else ""
    if missing[0] == request.rewards and not request.propensity and len(nearest.named) > 1:
        hint = "; if each arm has a column of its own, name them with --arm-columns"
    elif request.propensity and len(nearest.named) > 1:
        hint = "; name them with --arm, --rewards and --propensity"
    return (
        f"no header has the column {quoted(missing[0])}; "
        f"row {nearest.row} holds {listed(nearest.named)}{hint}"
    )
