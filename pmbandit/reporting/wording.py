"""Labels and numbers as a reader sees them. No number claims more than is known."""

import datetime
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pmbandit.display import printable

UNKNOWN = "–"


def text_of(label: Any) -> str:
    """A label or a level as text. A day is written without its midnight."""
    if pd.api.types.is_scalar(label) and pd.isna(label):
        return "(missing)"
    if isinstance(label, datetime.datetime | np.datetime64):
        moment = pd.Timestamp(label)
        label = moment.date() if moment == moment.normalize() else moment
    text = printable(str(label)).encode(errors="backslashreplace").decode()
    return text if text.strip() else f"'{text}'"


def short_names(texts: Sequence[str]) -> list[str]:
    """Short forms of some texts. Those that would look alike are numbered."""
    names = [shortened(text) for text in texts]
    looks = [" ".join(name.split()) for name in names]
    times = Counter(looks)
    return [
        name if times[look] == 1 else f"{name} (#{at})"
        for at, (name, look) in enumerate(zip(names, looks, strict=True), 1)
    ]


def shortened(text: str, most: int = 60) -> str:
    """A long text without its middle, since labels often differ only at one end."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]}...{text[3 - most // 3 :]}"


def quoted(text: str) -> str:
    """A name within a sentence."""
    return f'"{shortened(text, 70)}"'


def conclusion(arm: Any) -> str:
    """The verdict on an experiment that has been ended, whatever its results."""
    return f"Concluded: new units get {quoted(text_of(arm))}."


def joined(parts: Iterable[str], most: int = 3) -> str:
    """The first few parts as a list in words."""
    parts = list(parts)
    if len(parts) > most + 1:
        parts = [*parts[:most], f"{len(parts) - most:,} others"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def counted(number: float, what: str) -> str:
    """A whole number of things."""
    return f"{number:,.0f} {what}{'s' * (round(number) != 1)}"


def chance(probability: float, words: bool = False) -> str:
    """A probability in whole percent, which is never 0 or 100."""
    if math.isnan(probability):
        return UNKNOWN
    if probability > 0.99:
        return "over 99%" if words else ">99%"
    if probability < 0.01:
        return "under 1%" if words else "<1%"
    return f"{probability:.0%}"


def share(part: float) -> str:
    """A share of the traffic. It is finer than a chance, since it may be split many ways."""
    if not 0.001 <= part <= 0.999:
        return "<0.1%" if part < 0.5 else ">99.9%"
    return f"{part:.0%}" if 0.0995 <= part < 0.99 else f"{part:.1%}"


class Digits(NamedTuple):
    """A way to write the numbers of one column."""

    places: int
    """After the decimal point; negative to round to tens or hundreds."""
    percent: bool = False
    signed: bool = False

    @classmethod
    def of(cls, widths: Any, percent: bool = False, signed: bool = False) -> "Digits":
        """Enough to tell the ends of the narrowest of some intervals from its middle."""
        widths = np.asarray(widths, float) * (100 if percent else 1)
        known = widths[np.isfinite(widths) & (widths > 0)]
        places = math.ceil(-math.log10(known.min() / 3)) if len(known) else 2
        return cls(max(places, 0) if percent else places, percent, signed)

    def __call__(self, value: float) -> str:
        """The value as text, or a dash if it is not known."""
        if not math.isfinite(value):
            return UNKNOWN
        value = round(float(value) * (100 if self.percent else 1), self.places)
        is_extreme = value != 0 and (abs(value) >= 1e15 or (abs(value) < 1e-6 and self.places > 9))
        text = format(abs(value), ".3g" if is_extreme else f",.{min(max(self.places, 0), 12)}f")
        sign = "-" if value < 0 else "+" if self.signed and value > 0 else ""
        return sign + text + "%" * self.percent
