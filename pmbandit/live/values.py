"""Units, times and settings as the database holds them."""

import datetime as dt
import hashlib
import json
import re
import time
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

from pmbandit import encoding

_DIGEST = "sha256:"
_LONGEST_KEY = 200  # PostgreSQL cannot index much more than 2,700 bytes.
_NOT_IN_SQL = re.compile("[\0\ud800-\udfff]")
_EPOCH, _MICROSECOND = dt.datetime(1970, 1, 1, tzinfo=dt.UTC), dt.timedelta(microseconds=1)
_MONDAY = dt.datetime(1970, 1, 5)


def dumps(value: Any) -> str:
    """A value as JSON in ASCII, which any database can hold. Reading it runs no code."""
    node, arrays = encoding.encode_checked(value)
    return json.dumps(_with_values(node, arrays) if arrays else node, separators=(",", ":"))


def _with_values(node: Any, arrays: encoding.Arrays) -> Any:
    if isinstance(node, list):
        return [_with_values(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("$") == "array" and "variable" in node:
        values = encoding.encode(arrays[node.pop("variable")].ravel().tolist(), "", {})
        return node | {"values": values}
    return {key: _with_values(item, arrays) for key, item in node.items()}


def loads(text: str) -> Any:
    """The inverse of ``dumps``."""
    return encoding.decode(json.loads(text), {}) if '"$"' in text else json.loads(text)


def table_of(texts: Iterable[str]) -> pd.DataFrame:
    """A row for each JSON object. Each distinct one is read once."""
    codes, distinct = pd.factorize(np.array(list(texts), object))
    rows = loads(f"[{','.join(distinct)}]")
    return pd.DataFrame(rows, pd.RangeIndex(len(rows))).iloc[codes].reset_index(drop=True)


def digest(text: str) -> str:
    """A short key for any text."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def is_one(value: object) -> bool:
    """Whether a value is a single unit, time or reward, and not a sequence of them."""
    is_many = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return isinstance(value, str | bytes) or not is_many


def each(name: str, values: Any, size: int | None = None) -> list[Any]:
    """A sequence as a list. With a ``size``, it must have that length, or be one value for all."""
    if size is not None and is_one(values):
        return [values] * size
    if isinstance(values, Mapping | set | frozenset) or getattr(values, "ndim", 1) != 1:
        raise TypeError(f"{name} must be a list, an array or a Series, not {type(values).__name__}")
    is_numpy_time = isinstance(values, np.ndarray) and values.dtype.kind == "M"
    listed = values.tolist() if hasattr(values, "tolist") and not is_numpy_time else list(values)
    if size is not None and len(listed) != size:
        raise ValueError(f"got {size} units but {len(listed)} of {name}: give one for each")
    return listed


def check_pairing(listed: list[Any], units: Any, **others: Any) -> None:
    """Refuse a table of another length than the units, or whose index tells of another order."""
    for name, other in others.copy().items():
        if isinstance(other, Mapping):
            others |= {f"{name}[{key!r}]": value for key, value in other.items()}
        if isinstance(other, pd.DataFrame) and len(other) != len(listed):
            raise ValueError(
                f"got {len(listed)} units but {len(other)} rows of {name}: give one for each"
            )
    tables = ({"units": units} | others).items()
    indexes = {k: x.index for k, x in tables if isinstance(x, pd.Series | pd.DataFrame)}
    for name, index in indexes.items() if len(listed) > 1 else ():
        first, rows = next(iter(indexes.items()))
        fix = f"{first}.index" if _is_reordered(index, rows) else None
        is_own = first == "units" and index.equals(rows)  # They are columns of one table.
        are_row_numbers = index.name is None and index.isin(range(len(index))).all()
        if not (is_own or are_row_numbers) and _is_reordered(index, pd.Index(listed)):
            fix = "units"
        if fix is not None:
            raise ValueError(
                f"{name} is paired with the units by position, but its index has their rows in "
                f"another order: pass {name}.loc[{fix}]"
            )


def _is_reordered(index: "pd.Index[Any]", other: "pd.Index[Any]") -> bool:
    return not index.equals(other) and bool(index.to_flat_index().isin(other.to_flat_index()).all())


def shown(value: object) -> str:
    """A user's value for a message."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def fits_key(text: str) -> bool:
    """Whether every database can store and index this text as it is."""
    return 0 < len(text) <= _LONGEST_KEY and not _NOT_IN_SQL.search(text)


def unit_key(unit: Any) -> tuple[str, str | None]:
    """A unit's key and, if that is a digest, the unit's text as JSON.

    A number is the same unit as its text, since one comes from a table and the other from a URL.
    """
    is_number = not isinstance(unit, str) and isinstance(unit, Real) and not isinstance(unit, bool)
    if isinstance(unit, str | UUID):
        text = str.__str__(unit) if isinstance(unit, str) else str(unit)
    elif is_number and (isinstance(unit, Integral) or _is_exact(unit)):
        text = str(int(unit))
    else:
        raise TypeError(f"a unit must be text, a whole number or a UUID, not {shown(unit)}")
    if fits_key(text) and not text.startswith(_DIGEST):
        return text, None
    if not text:
        raise ValueError("a unit must not be empty, or all visitors without an id would be one")
    return _DIGEST + digest(text), json.dumps(text)


def _is_exact(number: Any) -> bool:
    """Whether a float is a whole number that no other id has been rounded to."""
    return bool(np.isfinite(number) and number % 1 == 0 and abs(np.spacing(number)) <= 1)


def unit_column(units: list[Any]) -> Any:
    """Units for a table. Arrow's text, which pandas prefers, cannot hold all that Python's can."""
    try:
        return pd.Series(units, dtype=None if units else str)
    except UnicodeError:
        return pd.Series(units, dtype=object)


def now() -> int:
    """Microseconds since 1970."""
    return time.time_ns() // 1000


class Calendar(NamedTuple):
    """Turns times into microseconds and periods, by the clocks of one time zone."""

    zone: dt.tzinfo
    period: dt.timedelta | None

    @classmethod
    def checked(cls, timezone: str, period: Any) -> "Calendar":
        """What a user passed as ``timezone`` and ``period``."""
        try:
            zone = dt.UTC if timezone == "UTC" else ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, TypeError, ValueError, OSError):
            raise ValueError(
                f"timezone must be a name such as 'Europe/Paris', not {timezone!r}"
            ) from None
        if period is None:
            return cls(zone, None)
        try:
            length = pd.Timedelta(period).to_pytimedelta()
        except (ValueError, TypeError, AttributeError):
            length = dt.timedelta()
        if length < dt.timedelta(minutes=1):
            raise ValueError(
                "period must be None, or a length of at least a minute such as '6h', '1D' or "
                f"'7D', not {period!r}"
            )
        return cls(zone, length)

    def microseconds(self, at: Any) -> int:
        """What a user passed as ``at``. A time without a zone is in the experiment's."""
        moment: Any = None
        if isinstance(at, dt.datetime):
            moment = at
        elif isinstance(at, str | dt.date | np.datetime64):
            try:
                moment = dt.datetime.fromisoformat(at) if isinstance(at, str) else pd.Timestamp(at)
            except ValueError:
                moment = None
        if moment is None or moment is pd.NaT or not 1970 <= moment.year < 9999:
            raise ValueError(
                f"at must be a datetime, or text such as '2027-03-01 14:30', not {shown(at)}"
            )
        if isinstance(moment, pd.Timestamp):
            moment = moment.to_pydatetime(warn=False)
        aware: dt.datetime = moment if moment.tzinfo else moment.replace(tzinfo=self.zone)
        return (aware - _EPOCH) // _MICROSECOND

    def time(self, microseconds: int) -> dt.datetime:
        """A stored time, in the experiment's zone."""
        return (_EPOCH + microseconds * _MICROSECOND).astimezone(self.zone)

    def times(self, microseconds: Iterable[int | None]) -> pd.DatetimeIndex:
        """Stored times, with NaT for None."""
        return pd.DatetimeIndex(np.array(list(microseconds), "M8[us]"), tz="UTC").tz_convert(
            self.zone
        )

    def period_of(self, time: dt.datetime) -> int:
        """The number of a local time's period. Days begin at midnight, and weeks on Monday."""
        return 0 if self.period is None else (time.replace(tzinfo=None) - _MONDAY) // self.period

    def label(self, period: int) -> str:
        """When a period begins."""
        assert self.period is not None
        start = _MONDAY + period * self.period
        if not self.period % dt.timedelta(days=1):
            return start.date().isoformat()
        return start.isoformat(" ", "seconds" if self.period.seconds % 60 else "minutes")
