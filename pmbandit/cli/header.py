"""Finding a file's header: the first row that names the columns asked for."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from pmbandit.cli.options import Request
from pmbandit.cli.text import listed, name_key, quoted, tidy

_SEPARATORS = ",", ";", "\t", "|"
_MOST_ROWS = 100
_LONGEST_LINE = 200_000
_BLANKS = re.compile(r'("[^"]*")|[ \t]+')  # The first part passes over quoted text.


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


def split(lines: Iterable[str], sep: str) -> Any:
    """A ``csv.reader`` of the lines. A run of spaces is one separator.

    The readers of pandas and PyArrow will not do: they pad or drop rows of another length.
    """
    csv.field_size_limit(2**31 - 1)
    if sep == " ":
        lines = (_BLANKS.sub(lambda x: x[1] or " ", line).rstrip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True)


def _names(text: str, sep: str) -> list[str]:
    """A row's cells, and none if it ends inside a quote, which takes in the blank lines added."""
    cells, *below = split(io.StringIO(text[:_LONGEST_LINE] + "\n\n"), sep)
    return [tidy(cell) for cell in cells] if below else []


def find_header(lines: Iterator[str], request: Request) -> Header:
    """Read up to and including the header, past any titles above it."""
    seen: list[Header] = []
    unclosed = ""
    for row, marked in enumerate(islice(lines, _MOST_ROWS), 1):
        line = marked.removeprefix("\ufeff")
        # A quoted name may hold a line break, and a title may hold a stray quote.
        for text in dict.fromkeys([unclosed + line, line]):
            for sep in request.sep or _SEPARATORS:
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
    return (
        f"no header has the column {quoted(missing[0])}; "
        f"row {nearest.row} holds {listed(nearest.named)}{hint}"
    )
