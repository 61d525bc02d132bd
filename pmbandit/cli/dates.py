"""Columns of dates, however spelled, as periods in order. A timestamp counts as its day."""

import re
from contextlib import suppress
from datetime import date, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pmbandit.cli.cells import MISSING, holds, refuse_first
from pmbandit.cli.levels import level_order
from pmbandit.cli.request import DATE_ORDERS
from pmbandit.cli.text import name_key, quoted, tidy

MOST_PERIODS = 2_000
_MOST_NUMBERED = 400
_NO_YEAR = 1908  # a leap year, as is 1904, so that 29 February is a day
_MONTHS = (  # in English, German, Dutch, French, Spanish, Italian and Portuguese
    "january januar jänner januari janvier enero gennaio janeiro",
    "february februar februari février febrero febbraio fevereiro",
    "march märz mrz maart mrt mars marzo março",
    "april avril abril aprile",
    "may mai mei mayo maggio maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august augustus août agosto",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTH = {
    name[:length]: month
    for month, names in enumerate(_MONTHS, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
}
_TIME_OF_DAY = "(T|,?[ \xa0]+(at |um )?)[0-9]{1,2}[:h][0-9]{2}.*$|T[0-9]{4,6}Z?$"
_OTHER_STAMPS = (  # A range of days counts as its first.
    (r"^(\d{4}-\d\d-\d\d)(Z|[-+]\d\d:\d\d|_[\d:-]+| ?([-–/]|to) ?\d{4}-\d\d-\d\d)$", r"\1"),
    (r"^(20\d\d[01]\d[0-3]\d)[0-2]\d[0-5]\d[0-5]\d$", r"\1"),
    (r"^(\d\d/\w{3}/\d{4}):\d\d:.*", r"\1"),
    (r"^\w{3} (\w{3}) +(\d\d?) \d\d:\d\d:.* (\d{4})$", r"\1 \2 \3"),
)
_DAY, _YEAR, _WORD = r"[0-3]?\d", r"(19|20)\d\d", r"[^\W\d]+\.?"
_DATE = re.compile(
    rf"""({_WORD},?\ )?  # a weekday
    ( {_YEAR}[-/.年년]\ ?[01]?\d([-/.月월]\ ?{_DAY})?[月日일.]? | {_YEAR}[01]\d[0-3]\d
    | {_YEAR}[-\ ]?(W\d\d?|Q[1-4]) | Q[1-4][-\ ]{_YEAR} | [01]?\d[-/]{_YEAR}
    | {_DAY}[-/.]\ ?{_DAY}[-/.]\ ?{_YEAR} | {_DAY}[-/]{_DAY}[-/]\d\d | [0-3]\d\.[01]\d\.(\d\d)?
    | {_DAY}(st|nd|rd|th|er|\.)?(\ de|\ of)?[-/\ ]?{_WORD}((\ de|,)?[-/\ ]?(\d\d|{_YEAR}))?
    | {_WORD}[-\ ]\d{{1,4}}(st|nd|rd|th)?(,?[-\ ]{_YEAR})? | {_YEAR}[-\ ]{_WORD}([-\ ]{_DAY})?
    )(\ ?\(\w+\))?""",
    re.IGNORECASE | re.VERBOSE,
)
_COUNTERS = (  # a spelling, how many digits count, so many a day, and since when
    (r"1\d{9}(\d{3})?(\.\d+)?", 10, 86_400, "1970-01-01"),
    (r"4\d{4}([.,]\d+)?", 5, 1, "1899-12-30"),  # a spreadsheet's date without its format
)
_FOREIGN = re.compile(rf"{_DAY}\.? [^\W\d]{{3,}}\.? {_YEAR}")
# The price 1999.10, an ID of ten digits and the arm Set 2 are dates only under the name of a time.
_DOUBTFUL = re.compile(
    r"(?i)\d+[.,]\d+|\d{5}|\d{9,}|(\d+ ?)?(set|gen|out|ago|mag|mars)([- ]\d\d?)?|\D+"
)
_TIME_NAME = re.compile(r"date|datum|fecha|day|week|month|period|timestamp|woche|jour|semaine")
_CLOCK_NAME = re.compile(r"(time|timestamp|date|\bts|\bat|epoch|created)\b")


def days_of(column: "pd.Series[str]") -> "pd.Series[str]":
    """The cells without their time of day. Seconds or milliseconds since 1970 are taken in UTC."""
    column = column.str.strip()
    for pattern, digits, per_day, origin in _COUNTERS:
        if column[:50].str.fullmatch(pattern).any():
            counts = column.str[:digits].where(column.str.fullmatch(pattern)).astype(float)
            codes, days = pd.factorize(counts // per_day, use_na_sentinel=False)
            spelled = pd.to_datetime(days, unit="D", origin=origin).strftime("%Y-%m-%d")[codes]
            column = column.where(counts.isna(), pd.Series(spelled, column.index))
    if column.str.match(r"\d{4}-\d\d-\d\d[T ]\d\d:").all():  # The usual spelling is quick to cut.
        return column.str[:10]
    codes, cells = pd.factorize(column)
    for pattern, day in *_OTHER_STAMPS, (_TIME_OF_DAY, ""):
        cells = cells.str.replace(pattern, day, regex=True)
    return pd.Series(cells.take(codes), column.index, name=column.name)


def parse(text: str, order: str) -> date | None:
    """The day, or the first of a week, month or quarter. ``order`` is for ambiguous dates.

    Examples
    --------
    >>> [str(parse(x, "dmy")) for x in ("3/2/26", "2026-W06", "mar. 3 févr. 2026", "3 sizes")]
    ['2026-02-03', '2026-02-02', '2026-02-03', 'None']
    """
    text = text.lower()
    digits = re.findall(r"\d+", text)
    if len(digits) == 1 and len(digits[0]) == 8:
        digits = [digits[0][:4], digits[0][4:6], digits[0][6:]]
    year = [int(x) for x in digits if len(x) == 4]
    rest = [int(x) for x in digits if len(x) < 4]
    words = re.findall(r"[^\W\d]{3,}", text)
    months = [_MONTH[word] for word in words if word in _MONTH]
    with suppress(ValueError, IndexError, KeyError):
        if re.search(r"(?<![a-z])w\d", text):
            return date.fromisocalendar(year[0], rest[0], 1)
        if re.search(r"q\d", text):
            return date(year[0], 3 * rest[0] - 2, 1)
        if months and len(digits) < 3:
            year += [2000 + x for x in rest[1:]]
            return date(year[0] if year else _NO_YEAR, months[-1], rest[0] if rest else 1)
        if re.search("[a-z]", text) and len(digits) < 3:
            return None
        fields = order.replace("y", "") if year or len(rest) < 3 else order
        if len(digits[0]) == 4 or (year and len(rest) == 1):
            fields, rest = "md", [*rest, 1]
        given = dict(zip(fields, rest, strict=False))
        year += [2000 + given["y"] if "y" in given else _NO_YEAR]
        return date(year[0], given["m"], given["d"])
    return None


def _is_date(text: str) -> bool:
    is_shaped = text.lower() in _MONTH or bool(_DATE.fullmatch(text))
    return is_shaped and any(parse(text, order) for order in DATE_ORDERS)


def is_named_for_a_time(name: str) -> bool:
    """Whether a word of a column's name is one such as ``date`` or ``week``."""
    return any(map(_TIME_NAME.fullmatch, name_key(name).split()))


def share_of_periods(column: "pd.Series[str]") -> float:
    """The share of cells that are dates, or numbered periods under a name such as ``week``."""
    name, sample = name_key(str(column.name)), column[:: len(column) // 300 + 1]
    cells = days_of(sample).map(tidy)
    is_date = cells.map(lambda cell: _is_date(cell) or bool(_FOREIGN.fullmatch(cell)))
    if not (_CLOCK_NAME.search(name) or _TIME_NAME.fullmatch(name)):
        is_date &= ~sample.map(lambda cell: bool(_DOUBTFUL.fullmatch(cell.strip())))
    if not is_date.any() and _TIME_NAME.fullmatch(name) and column.nunique() <= _MOST_NUMBERED:
        is_date = cells.str.contains(r"\d")
    return float(is_date.mean())


class Period:
    """Numbers the days of one column as they turn up, and puts them in order at the end."""

    def __init__(self, name: str, order: str | None) -> None:
        self.name, self.orders = name, [order] if order else list(DATE_ORDERS)
        self.codes: dict[str, int] = {}
        self.are_dates: bool | None = None

    def read(self, column: "pd.Series[str]") -> NDArray[np.int64]:
        """The code of each cell."""
        local, cells = pd.factorize(days_of(column))
        others = "--period COL names another column, and --period none pools the rows"
        if len(cells) > MOST_PERIODS or len(self.codes) > MOST_PERIODS:
            raise ValueError(f"{quoted(self.name)} has over {MOST_PERIODS:,} periods; {others}")
        why = f"but each row needs its period; fill it in, or pass --skip-missing. {others}"
        refuse_first(column, holds(pd.Series(cells), *MISSING)[local], why)
        days = [tidy(cell) for cell in cells]
        if self.are_dates is None:
            self.are_dates = bool(np.array([*map(_is_date, days)])[local].mean() > 0.5)
        for at, day in enumerate(days):
            if self.are_dates and day not in self.codes:
                self.orders = [order for order in self.orders if parse(day, order)]
                why = f"which is no date as the others are written; mend the cell. {others}"
                refuse_first(column, (local == at) & (not self.orders), why)
            self.codes.setdefault(day, len(self.codes))
        return np.array([self.codes[day] for day in days])[local]

    def column(self, codes: NDArray[np.int64]) -> "pd.Categorical[str]":
        """These codes as labels, with the categories in the order of time.

        Labels that are neither dates nor numbered stay in the order of the rows.
        """
        labels = order = list(self.codes)
        if self.are_dates:
            days = self._days()
            labels = [_label(day) for day in days]
            order = [_label(day) for day in _with_empty_days(sorted(set(days)))]
        elif len({re.sub(r"\d+", "0", label) for label in labels}) == 1:  # such as week 1, week 2
            order = sorted(labels, key=level_order)
        return pd.Categorical(labels, order, ordered=True).take(codes)

    def _days(self) -> list[date]:
        readings = {x: [parse(day, x) or date.min for day in self.codes] for x in self.orders}
        # Read with the year first, 24/01/26 and 25/01/26 would lie a year apart.
        brief = {x: days for x, days in readings.items() if (max(days) - min(days)).days < 365}
        if "ymd" in readings and len(readings) > 1:
            if list(brief) == ["ymd"]:
                readings = brief
            else:
                del readings["ymd"]
        (first, days), *others = readings.items()
        for other, rival in others:
            for text, one, two in zip(self.codes, days, rival, strict=True):
                # With dots, the day comes first. A constant date is no period, whichever it is.
                if one != two and "." not in text and len(days) > 1:
                    raise ValueError(
                        f"{quoted(self.name)} holds {quoted(text)}, which could be {one:%d %B} or "
                        f"{two:%d %B}; give --date-order {first} or --date-order {other}"
                    )
        if max(days).year == _NO_YEAR:  # The longest gap is the time before the start.
            ordered = sorted(days)
            gaps = np.diff([day.toordinal() for day in (ordered[-1] - timedelta(366), *ordered)])
            start = ordered[int(gaps.argmax())]
            days = [day.replace(year=_NO_YEAR - 4) if day >= start else day for day in days]
        return days


def _label(day: date) -> str:
    return f"{day:%b %d}" if day.year <= _NO_YEAR else day.isoformat()


def _with_empty_days(days: list[date]) -> list[date]:
    """The base rate also moves on the days or weeks without rows, unless those are most of them."""
    gaps = np.diff([day.toordinal() for day in days])
    if not len(gaps) or days[0].year <= _NO_YEAR or (gaps % (step := int(gaps.min()))).any():
        return days
    if (count := int(gaps.sum()) // step + 1) > 3 * len(days):
        return days
    return [days[0] + timedelta(step * at) for at in range(count)]
