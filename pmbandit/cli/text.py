"""Users' text: comparing it, and showing it so that it stays text."""

import re
import unicodedata
from collections.abc import Iterable

_INVISIBLE = re.compile("[\ufeff\u200b]")
_SIGNED_NUMBER = re.compile(r"[+-][0-9]+([.,][0-9]+)?%?")


def tidy(cell: str) -> str:
    """A cell without the differences that nobody can see."""
    cell = _INVISIBLE.sub("", unicodedata.normalize("NFC", cell))
    return cell.replace("\xa0", " ").replace("\r\n", "\n").strip()


def name_key(name: str) -> str:
    """What two spellings of one column's name share."""
    return " ".join(tidy(name).casefold().replace("_", " ").split())


def inert(cell: str) -> str:
    """A CSV cell that a spreadsheet shows, where it would have run it as a formula."""
    is_formula = cell.startswith(("=", "+", "-", "@")) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula and len(cell) > 1 else cell


def quoted(cell: str) -> str:
    """A cell for a message."""
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def listed(cells: Iterable[str], most: int = 12) -> str:
    """The first few cells, for a message."""
    shown = [quoted(cell) for cell in cells]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "")


def counted(count: float, what: str) -> str:
    """A number with its noun."""
    return f"{count:,.0f} {what}{'s' * (int(count) != 1)}"
