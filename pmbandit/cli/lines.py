"""A file's lines as text, and the one pandas call that splits them into cells."""

import codecs
import io
from itertools import islice
from typing import Any

import pandas as pd

_NOT_TEXT = "save it as CSV in UTF-8, or give --encoding cp1252, --encoding utf-16 or the like"


class Lines:
    """Hands out whole lines, and counts them so that what is not text can be placed."""

    def __init__(self, stream: io.TextIOWrapper) -> None:
        self.stream, self.taken = stream, 0
        self._misread_mark = codecs.BOM_UTF8.decode(stream.encoding, "replace").strip("\ufeff")

    def take(self, most: int) -> str:
        """The next lines, each with its line end. Empty at the end of the file."""
        lines: list[str] = []
        try:
            lines.extend(islice(self.stream, most))
        except UnicodeDecodeError as error:
            raise self._not_text(len(lines) + error.object.count(b"\n", 0, error.start)) from None
        text = "".join(lines)
        if "\0" in text:  # pandas would end the cell there without a word
            raise self._not_text(text.count("\n", 0, text.index("\0")))
        if not self.taken and self._misread_mark and text.startswith(self._misread_mark):
            raise ValueError("row 1: its byte-order mark says UTF-8; leave out --encoding")
        self.taken += len(lines)
        return text + "\n" if text and not text.endswith("\n") else text

    def _not_text(self, ahead: int) -> ValueError:
        row = self.taken + ahead + 1
        return ValueError(f"row {row}: this is not {self.stream.encoding} text; {_NOT_TEXT}")


def split(text: io.TextIOBase, sep: str, **options: Any) -> Any:
    """``pandas.read_csv`` with every cell left as text. A run of spaces is one separator."""
    return pd.read_csv(
        text,
        sep=r"\s+" if sep == " " else sep,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        **options,
    )
