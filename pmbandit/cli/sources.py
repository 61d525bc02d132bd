"""Files as text. An Excel or Parquet file is written out as CSV, and so gets the same checks."""

import codecs
import csv
import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import click
import pyarrow as pa
import pyarrow.csv

from pmbandit.cli.request import Request
from pmbandit.cli.text import listed, name_key

# No text holds NUL, so one search finds both it and the bytes that could not be decoded.
codecs.register_error("pmbandit.nul", lambda error: ("\0", getattr(error, "end", 0)))


class Text:
    """Hands out whole lines, and counts them so that what is not text can be placed."""

    def __init__(self, binary: IO[bytes], encoding: str, sep: str | None) -> None:
        self.stream = io.TextIOWrapper(binary, encoding, "pmbandit.nul")
        self.sep, self.lines = sep, 0

    def take(self, size: int = 0) -> str:
        """So many characters and the rest of the line. Empty at the end of the file."""
        text, encoding = self.stream.read(size) + self.stream.readline(), self.stream.encoding
        if (at := text.find("\0")) >= 0:
            raise ValueError(
                f"row {self.lines + text.count('\n', 0, at) + 1}: this is not {encoding} text; "
                "save it as CSV in UTF-8, or give --encoding cp1252, --encoding utf-16 or the like"
            )
        misread_mark = codecs.BOM_UTF8.decode(encoding, "replace").strip("\ufeff")
        if not self.lines and misread_mark and text.startswith(misread_mark):
            raise ValueError("row 1: its byte-order mark says UTF-8; leave out --encoding")
        self.lines += text.count("\n")
        return text + "\n" if text and not text.endswith("\n") else text


@contextmanager
def opened(file: str, request: Request) -> Iterator[Text]:
    """A file's text. An error while it is open gets the file's name."""
    convert = _CONVERTERS.get(Path(file).suffix.lower())
    try:
        with tempfile.TemporaryFile() if convert else click.open_file(file, "rb") as binary:
            if convert:
                convert(file, request, binary)
                binary.seek(0)
            text = Text(binary, *(("utf-8", ",") if convert else (request.encoding, request.sep)))
            try:
                yield text
            finally:
                text.stream.detach()  # standard input is not ours to close
    except (ValueError, pa.ArrowException) as error:
        raise ValueError(f"{'standard input' if file == '-' else file}: {error}") from None


def _from_excel(file: str, request: Request, out: IO[bytes]) -> None:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(file) as book:
            names = [x for x in book.sheet_names if request.sheet in (None, x)]
            if not names:
                raise ValueError(f"--sheet must be one of {listed(book.sheet_names)}")
            merges = not file.lower().endswith(".ods")  # There the library cannot tell them.
            sheets = {
                x: _rows(book.get_sheet_by_name(x, load_merged_cells=merges), merges) for x in names
            }
    except CalamineError as error:
        raise ValueError(f"this is no workbook ({error}); text must end in .csv") from None
    wanted = {name_key(name) for name in request.columns}
    fitting = [
        name
        for name, rows in sheets.items()
        if any(wanted <= {name_key(str(cell)) for cell in row} for row in rows[:100])
    ]
    if len(fitting) > 1:
        raise ValueError(f"the sheets {listed(fitting)} all have these columns; give --sheet")

    def spelled(cell: Any) -> Any:
        is_number = isinstance(cell, float)  # A spreadsheet keeps 15 digits.
        return f"{cell:.15g}".replace(".", request.decimal_mark or ".") if is_number else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(spelled, row) for row in sheets[(fitting or names)[0]])
    out.write(text.getvalue().encode())


def _rows(sheet: Any, merges: bool) -> list[list[Any]]:
    """A label that is merged down holds for each of its rows. A number would then count twice."""
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges if merges else ():
        for row in rows[top + 1 : bottom + 1]:
            if left == right < len(row) and not isinstance(rows[top][left], int | float):
                row[left] = rows[top][left]
    return rows


def _from_parquet(file: str, request: Request, out: IO[bytes]) -> None:
    from pyarrow.parquet import ParquetFile

    if request.decimal_mark == ",":
        raise ValueError("Parquet holds numbers as such; leave out --decimal and --thousands")
    with ParquetFile(file) as source:
        # Lists, bytes and the row numbers that pandas adds are neither levels nor rewards.
        names = [
            field.name
            for field in source.schema_arrow
            if not (field.type.num_fields or "binary" in str(field.type))
            and not field.name.startswith("__index_level_")
        ]
        for at, batch in enumerate(source.iter_batches(columns=names)):
            pyarrow.csv.write_csv(batch, out, pyarrow.csv.WriteOptions(include_header=at == 0))


_CONVERTERS = dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _from_excel)
_CONVERTERS |= dict.fromkeys([".parquet", ".pq"], _from_parquet)
