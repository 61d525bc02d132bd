"""The arguments that several commands share, and their checks."""

import csv
import io
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from pmbandit.cli.request import DATE_ORDERS, MODELS
from pmbandit.cli.text import name_key

_PICTURES = ".png", ".svg", ".pdf", ".jpg", ".jpeg"
_PRIORS = {"uniform": (1.0, 1.0), "jeffreys": (0.5, 0.5)}


def number(_: object, __: object, text: str | None) -> float | None:
    """A finite number, also written as 5/6 or 2.5%."""
    if text is None:
        return None
    try:
        return float(Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except (ValueError, ArithmeticError):
        raise click.BadParameter(f"{text!r} is not a number such as 0.05, 5% or 1/20") from None


def names(_: object, __: object, text: str | None) -> tuple[str, ...] | None:
    """Names between commas. One that holds a comma is quoted as in CSV."""
    if text is None:
        return None
    cells = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True), [])
    if not cells or not all(cell.strip() for cell in cells):
        raise click.BadParameter(f"{text!r} must be names between commas")
    return tuple(cell.strip() for cell in cells)


def _column(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not name_key(text):
        raise click.BadParameter("a column's name cannot be empty")
    return text


def _prior(ctx: click.Context, option: click.Parameter, text: str | None) -> Any:
    if text is None or text.lower() in _PRIORS:
        return text and _PRIORS[text.lower()]
    parts = [number(ctx, option, part) or 0 for part in text.split(",")] if "," in text else []
    if len(parts) != 2 or min(parts) <= 0:
        raise click.BadParameter(f"{text!r} must be uniform, jeffreys or two positive numbers A,B")
    return tuple(parts)


def _mark(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    mark = "\t" if text in ("tab", r"\t") else text
    if mark is not None and (len(mark) != 1 or mark.isalnum() or mark in '"\r\n'):
        raise click.BadParameter(f"{text!r} must be one punctuation mark, a space, or 'tab'")
    return mark


def _encoding(_: click.Context, __: click.Parameter, name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except LookupError:
        raise click.BadParameter(f"{name!r} is no encoding such as cp1252 or utf-16") from None
    return name


def output_option[F: Callable[..., Any]](
    name: str, suffixes: tuple[str, ...], help: str, default: str | None = None
) -> Callable[[F], F]:
    """A file to write, checked before any work is done."""

    def check(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
        if path is not None and path.suffix.lower() not in suffixes:
            raise click.BadParameter(f"{str(path)!r} must end in {' or '.join(suffixes)}")
        if path is not None and not path.parent.is_dir():
            raise click.BadParameter(f"the folder {str(path.parent)!r} does not exist")
        return path

    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option(name, type=kind, default=default, callback=check, help=help)


def plot_option[F: Callable[..., Any]](help: str, default: str | None = None) -> Callable[[F], F]:
    """``--plot FILE``."""
    return output_option("--plot", _PICTURES, help, default)


def column_option[F: Callable[..., Any]](name: str, help: str, **more: Any) -> Callable[[F], F]:
    """An option that names a column."""
    return click.option(name, metavar="COL", callback=_column, help=help, **more)


def names_option[F: Callable[..., Any]](name: str, help: str) -> Callable[[F], F]:
    """An option that takes names between commas, and by default none."""
    return click.option(name, metavar="A,B", callback=lambda *x: names(*x) or (), help=help)


def _level(ctx: click.Context, option: click.Parameter, text: str) -> float:
    if not 0 < (level := number(ctx, option, text) or 0) < 1:
        raise click.BadParameter(f"{text!r} must lie between 0 and 1, as 0.9 or 90% does")
    return level


def _all_of[F: Callable[..., Any]](*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def whole_option[F: Callable[..., Any]](
    name: str, least: int, default: int, help: str
) -> Callable[[F], F]:
    """An option that takes a whole number."""
    return click.option(name, type=click.IntRange(least), default=default, metavar="N", help=help)


seed_option = whole_option("--seed", 0, 0, "Seed of the random numbers.")
format_option = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    help="With csv and json, remarks go to standard error.",
)


interval_option = click.option(
    "--interval", metavar="P", default="0.95", callback=_level, help="Level of the intervals."
)
files_argument = click.argument(
    "files", nargs=-1, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
file_options = _all_of(
    names_option("--success", "Words in the rewards' column that mean 1. All others mean 0."),
    click.option("--skip-missing", is_flag=True, help="Leave out rows with a missing cell."),
    click.option("--sheet", metavar="NAME", help="Sheet. [default: the one with the columns]"),
    click.option(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        callback=_encoding,
        help="Encoding of the files, such as cp1252 or utf-16.",
    ),
    click.option(
        "--sep",
        metavar="CHAR",
        callback=_mark,
        help="Separator. [default: the header's comma, semicolon, tab or bar]",
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="Decimal mark."),
    click.option("--thousands", metavar="CHAR", callback=_mark, help="Thousands separator."),
    click.option(
        "--exact-levels",
        is_flag=True,
        help="Take levels as written, even Red beside red, 1.1 beside 1.10, or a sum of rows.",
    ),
)


def request_options[F: Callable[..., Any]](model: str | None) -> Callable[[F], F]:
    """The fields of ``Request`` for a file of results, with this default model."""
    return _all_of(
        files_argument,
        column_option("--rewards", "Column of rewards, or with --trials of their totals."),
        column_option("--trials", "Column of the number of pulls behind each row. [default: one]"),
        click.option(
            "--factors",
            metavar="A,B",
            callback=names,
            help="Columns that tell the arms apart. [default: all but dates and measures]",
        ),
        column_option("--period", "Column of periods, or none to pool. [default: that of dates]"),
        click.option(
            "--date-order",
            type=click.Choice(DATE_ORDERS, case_sensitive=False),
            help="Order of day, month and year in a date such as 01/02/2026.",
        ),
        click.option(
            "--model",
            type=click.Choice(MODELS, case_sensitive=False),
            default=model,
            metavar="NAME",
            help=f"One of {', '.join(MODELS)}. The first four take rewards of 0 or 1."
            + " [default: chosen by the rewards]" * (model is None),
        ),
        click.option(
            "--prior",
            metavar="NAME|A,B",
            callback=_prior,
            help="Beta prior of bernoulli: uniform, jeffreys or A,B. [default: uniform]",
        ),
        column_option("--buyers", "With totals of revenue, the column of the number of buyers."),
        column_option("--squares", "With totals of amounts, the column of their sum of squares."),
        names_option("--arm-columns", "Columns that each hold one arm's rewards."),
        seed_option,
    )
