"""What a command was asked to read, and the model to give it to."""

from dataclasses import dataclass
from pathlib import Path

import click

from pmbandit.cli.text import name_key

MAX_ARMS = 5_000
BINARY_MODELS = "hierarchical", "probit", "logit", "bernoulli"
PERIOD_MODELS = "hierarchical", "probit", "logit", "revenue", "counts", "linear"
CONTEXT_MODELS = *PERIOD_MODELS, "ratings"
MODELS = (
    *BINARY_MODELS,
    "revenue",
    "counts",
    "ratings",
    "poisson",
    "exponential",
    "normal",
    "linear",
)
DATE_ORDERS = "dmy", "mdy", "ymd"


@dataclass(frozen=True)
class Request:
    """Each field is an option. Those that contradict each other are refused."""

    files: tuple[str, ...]
    rewards: str | None = None
    trials: str | None = None
    factors: tuple[str, ...] | None = None
    model: str | None = None
    prior: tuple[float, float] | None = None
    seed: int = 0
    period: str | None = None
    by: tuple[str, ...] = ()
    buyers: str | None = None
    squares: str | None = None
    propensity: str | None = None
    success: tuple[str, ...] = ()
    arm_columns: tuple[str, ...] = ()
    skip_missing: bool = False
    encoding: str = "utf-8"
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    exact_levels: bool = False

    def __post_init__(self) -> None:
        model, trials = self.model, self.trials
        has_spread = self.squares and (self.buyers or model != "revenue")
        for is_wrong, why in (
            (
                not (self.rewards or self.arm_columns),
                "name the column of rewards with --rewards, or if each arm has a column of its "
                "own, those with --arm-columns",
            ),
            (
                self.arm_columns and (self.rewards or trials or self.factors),
                "--arm-columns takes the place of --rewards, --trials and --factors",
            ),
            (len(self.arm_columns) == 1, "--arm-columns takes two columns or more"),
            (
                len({name_key(name) for name in self.columns}) < len(self.columns),
                "the options must name different columns",
            ),
            (self.prior and model != "bernoulli", "--prior is for --model bernoulli"),
            (self.success and trials, "--success is for one row per visitor, without --trials"),
            ((self.buyers or self.squares) and not trials, "--buyers and --squares need --trials"),
            (self.buyers and not self.squares, "--buyers needs --squares, for the amounts' spread"),
            (self.buyers and model not in (None, "revenue"), "--buyers is for --model revenue"),
            (
                self.squares and model not in (None, "revenue", "normal", "linear"),
                "--squares is for --model revenue, normal or linear",
            ),
            (
                trials and model in ("counts", "ratings"),
                f"--model {model} needs one row per reward, without --trials",
            ),
            (
                trials and model in ("revenue", "normal", "linear") and not has_spread,
                f"--model {model} learns the spread from single rewards, which totals hide: give "
                f"one row per reward, or add {'--buyers and ' * (model == 'revenue')}--squares",
            ),
            (self.sep and not self.sep.isascii(), "--sep must be an ASCII character"),
            (
                self.decimal and self.decimal == self.thousands,
                "--decimal and --thousands must differ",
            ),
            (
                len({Path(file).resolve() for file in self.files}) < len(self.files),
                "a file is named twice, so its rows would count twice",
            ),
        ):
            if is_wrong:
                raise click.UsageError(why)

    @property
    def pools(self) -> bool:
        """Whether ``--period none`` was given."""
        return (self.period or "").lower() == "none"

    @property
    def decimal_mark(self) -> str | None:
        """The one that was stated, or that the thousands separator leaves."""
        return self.decimal or {".": ",", ",": "."}.get(self.thousands or "")

    @property
    def numbers(self) -> list[str]:
        """The columns of rewards, trials, buyers, squares and propensities, if given."""
        rest = filter(None, (self.trials, self.buyers, self.squares, self.propensity))
        return [self.rewards or "reward", *rest]

    @property
    def columns(self) -> list[str]:
        """The columns that were asked for by name."""
        period = [self.period] if self.period and not self.pools else []
        return [*(self.arm_columns or self.numbers), *(self.factors or ()), *self.by, *period]
