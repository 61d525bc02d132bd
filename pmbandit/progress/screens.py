"""Where a line of progress can be drawn and taken away again: a terminal or a notebook."""

import os
import sys
from contextlib import suppress
from html import escape
from typing import Any, NamedTuple, Protocol, TextIO

from pmbandit.display import printable

_BAR_WIDTH = 20


class Line(NamedTuple):
    """A title, the share that is done if it is known, and what follows them."""

    title: str
    share: float | None
    note: str


class Screen(Protocol):
    """It holds one line at most."""

    def draw(self, line: Line) -> None:
        """Show this line in place of the last."""

    def erase(self) -> None:
        """Leave no trace of it."""


class _Terminal:
    """Only spaces and carriage returns are used, which every terminal understands.

    They bypass the stream's buffer, whose lock a fork in the middle of a write would copy.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._text = stream, ""

    def draw(self, line: Line) -> None:
        bar = ":"
        if line.share is not None:
            bar = f" [{'#' * int(_BAR_WIDTH * line.share):-<{_BAR_WIDTH}}] {line.share:.0%},"
        self._write(printable(f"{line.title}{bar} {line.note}"))

    def erase(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        if text == self._text or not _is_in_front(self._stream):
            return
        # A line that wrapped could not be erased. The cursor goes back to its start, so that other
        # output covers the line and does not trail it.
        width = (os.get_terminal_size(self._stream.fileno()).columns or 80) - 1
        covering, self._text = text.ljust(len(self._text))[:width], text
        os.write(self._stream.fileno(), f"\r{covering}\r".encode(self._stream.encoding, "replace"))


def _is_in_front(terminal: TextIO) -> bool:
    """A job in the background would write over the shell's prompt."""
    with suppress(OSError, AttributeError):
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return True


class _Notebook:
    """An output that is updated in place, which needs no widgets.

    Jupyter cannot remove one output of a cell. So a cell gets a single one, which is left empty.
    """

    _cell: Any = None
    _handle: Any = None

    def __init__(self, shell: Any) -> None:
        self._shell, self._html = shell, ""

    def draw(self, line: Line) -> None:
        bar = ":" if line.share is None else f' <progress value="{line.share:.3f}"></progress>'
        html = f"{escape(line.title)}{bar} {escape(line.note)}"
        if html == self._html:
            return
        if (cell := self._shell.execution_count) != _Notebook._cell:
            from IPython.display import display

            # It starts empty, for the consoles that show an output but cannot update it.
            _Notebook._cell, _Notebook._handle = cell, display({}, raw=True, display_id=True)
        self._html = html
        self._handle.update({"text/html": html}, raw=True)

    def erase(self) -> None:
        if self._html:
            self._handle.update({}, raw=True)


def find_screen() -> Screen | None:
    """None for a log or a pipe, in a worker process, and if ``PMBANDIT_PROGRESS`` is 0."""
    if os.environ.get("PMBANDIT_PROGRESS", "").lower() in ("0", "false", "no", "off"):
        return None
    # Either module may be halfway through its import, or absent.
    if getattr(sys.modules.get("multiprocessing"), "parent_process", lambda: None)():
        return None
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        return _Notebook(shell)
    with suppress(AttributeError, OSError, ValueError):  # It may be None, a stand-in or closed.
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            return _Terminal(sys.stderr)
    return None
