"""The arguments that several commands share, and their checks."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

from pmbandit.cli.text import name_key

MAX_ARMS = 5_000
BINARY_MODELS = "hierarchical", "probit", "logit", "bernoulli"
MODELS = *BINARY_MODELS, "poisson", "exponential", "normal"
_PICTURES = ".png", ".svg", ".pdf", ".jpg", ".jpeg"
_PRIORS = {"uniform": (1.0, 1.0), "jeffreys": (0.5, 0.5)}


@dataclass(frozen=True)
class Request:
    """Which results to read, how they are written, and the model to give them to."""

    files: tuple[str, ...]
    rewards: str
    trials: str | None = None
    factors: tuple[str, ...] | None = None
    model: str = "hierarchical"
    prior: tuple[float, float] | None = None
    seed: int = 0
    encoding: str = "utf-8"
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    exact_levels: bool = False

    def __post_init__(self) -> None:
        if len({name_key(name) for name in self.columns}) < len(self.columns):
            raise click.UsageError("--rewards, --trials and --factors must name different columns")
        if self.prior and self.model != "bernoulli":
            raise click.UsageError("--prior is for --model bernoulli")
        if self.trials and self.model == "normal":
            raise click.UsageError(
                "--model normal learns the spread from single rewards, which totals hide: "
                "give one row per reward, without --trials"
            )
        if self.decimal and self.decimal == self.thousands:
            raise click.UsageError("--decimal and --thousands must differ")
        if len({Path(file).resolve() for file in self.files}) < len(self.files):
            raise click.UsageError("a file is named twice, so its rows would count twice")

    @property
    def columns(self) -> list[str]:
        """The columns that were asked for by name."""
        return [self.rewards, *([self.trials] if self.trials else []), *(self.factors or ())]


def number(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    """A finite number, also written as 5/6 or 2.5%."""
    if text is None:
        return None
    try:
        return float(Fraction(text.removesuffix("%")) / (100 if text.endswith("%") else 1))
    except (ValueError, ArithmeticError):
        raise click.BadParameter(f"{text!r} is not a number such as 0.05, 5% or 1/20") from None


def names(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, ...] | None:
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


def _picture(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path is not None and path.suffix.lower() not in _PICTURES:
        raise click.BadParameter(f"{str(path)!r} must end in one of {', '.join(_PICTURES)}")
    if path is not None and not path.parent.is_dir():
        raise click.BadParameter(f"the folder {str(path.parent)!r} does not exist")
    return path


def plot_option[F: Callable[..., Any]](help: str, default: str | None = None) -> Callable[[F], F]:
    """``--plot FILE``, checked before any work is done."""
    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option("--plot", type=kind, default=default, callback=_picture, help=help)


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


def request_options[F: Callable[..., Any]](model: str) -> Callable[[F], F]:
    """The fields of ``Request``, with this default model."""
    file = click.Path(exists=True, dir_okay=False, allow_dash=True)
    options = [
        click.argument("files", nargs=-1, type=file),
        click.option(
            "--rewards",
            required=True,
            metavar="COL",
            callback=_column,
            help="Column of rewards, or with --trials of their totals.",
        ),
        click.option(
            "--trials",
            metavar="COL",
            callback=_column,
            help="Column of the number of pulls behind each row. [default: one]",
        ),
        click.option(
            "--factors",
            metavar="A,B",
            callback=names,
            help="Columns that tell the arms apart. [default: all others]",
        ),
        click.option(
            "--model",
            type=click.Choice(MODELS, case_sensitive=False),
            default=model,
            help="The first four take rewards of 0 or 1.",
        ),
        click.option(
            "--prior",
            metavar="NAME|A,B",
            callback=_prior,
            help="Beta prior of bernoulli: uniform, jeffreys or A,B. [default: uniform]",
        ),
        seed_option,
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
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
