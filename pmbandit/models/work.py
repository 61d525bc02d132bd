"""A count of a sampler's work. No clock is read, so that a seed gives one result."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pmbandit.history import Statistics

_LEFT: ContextVar[list[float] | None] = ContextVar("work left", default=None)


class WorkLimitError(Exception):
    """A sampler has used up its ``work_limit``."""


def terms(size: int, statistics: Statistics) -> int:
    """The work of a log density at one point: a term for each parameter and each entry of data."""
    return size + max(len(statistics.pulls), len(statistics.rewards))


@contextmanager
def work_limit(most: float) -> Iterator[None]:
    """Raise ``WorkLimitError`` rather than evaluate more terms. It replaces any outer limit."""
    token = _LEFT.set([most])
    try:
        yield
    finally:
        _LEFT.reset(token)


def spend(work: float) -> None:
    """Count work that is about to be done."""
    if (left := _LEFT.get()) is not None:
        left[0] -= work
        if left[0] < 0:
            raise WorkLimitError
