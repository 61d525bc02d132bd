"""The calls that are under way, and the thread that shows them.

A call only notes its start and its end, since most are over in microseconds. A thread looks at
those notes a few times a second and draws the line. It runs only while there is work and a screen.
"""

import inspect
import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import wraps
from time import monotonic, sleep
from types import FrameType

from pmbandit.progress.screens import Line, Screen, find_screen

type Advance = Callable[[float], None]

DELAY, BAR_DELAY = 2.0, 0.5
"""The seconds before an activity is shown, and before a bar or an inner activity is."""

_TICK = 0.2


class Activity:
    """A ``with`` block that is named on the screen once it has lasted ``DELAY`` seconds.

    Of nested ones, the outermost gives the time so far and the innermost the title.
    """

    __slots__ = ("frame", "is_shown", "start", "title")

    def __init__(self, title: str) -> None:
        self.title, self.is_shown = title, False

    def __enter__(self) -> None:
        self.start = now = monotonic()
        self.frame = sys._getframe(1)  # noqa: SLF001  It is documented, and the quickest.
        _open[self] = None
        if now > _watcher.next_look:
            _watcher.wake()

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        _open.pop(self, None)
        if self.is_shown:
            _watcher.erase()

    def line(self, inner: str | None, seconds: float) -> Line | None:
        """What to show, if this is the outermost activity."""
        return Line(inner or self.title, None, _duration(seconds)) if seconds >= DELAY else None


class _Bar(Activity):
    def __init__(self, title: str, total: float, show: bool) -> None:
        super().__init__(title)
        self.total, self.done, self.show = total, 0.0, show

    def advance(self, amount: float) -> None:
        self.done += amount

    def line(self, inner: str | None, seconds: float) -> Line | None:
        if not self.show or seconds < BAR_DELAY:
            return None
        share, note = min(self.done / (self.total or 1), 1.0), _duration(seconds)
        if inner:
            note += f". {inner}"
        elif share > 0:
            note += f", about {_duration(math.ceil(seconds / share - seconds))} left"
        return Line(self.title, share, note)


@contextmanager
def progress_bar(title: str, total: float, show: bool = True) -> Iterator[Advance]:
    """Yield a function that advances a bar. A hidden bar hides the activities inside it too."""
    bar = _Bar(title, total, show)
    with bar:
        yield bar.advance


def announced[**P, R](title: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Make each call of a function an ``Activity``."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            with Activity(title):
                return function(*args, **kwargs)

        return call

    return decorate


@contextmanager
def paused() -> Iterator[None]:
    """Take the line off the screen while something else is printed."""
    with _watcher.lock:
        _watcher.erase()
        yield


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame and those that wait for it."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def _duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _drop_abandoned() -> None:
    """Ctrl-C can strike as ``__exit__`` begins. Such an activity's frame is no longer running."""
    activities = list(_open)
    tops = sys._current_frames().values()  # noqa: SLF001  It is documented, and has no other name.
    running = {frame for top in tops for frame in callers(top)}
    for activity in activities:
        if not (activity.frame in running or activity.frame.f_code.co_flags & inspect.CO_GENERATOR):
            _open.pop(activity, None)


class _Watcher:
    """Owns the thread and the screen."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.next_look = -math.inf
        """The time from which a new activity must call ``wake``."""
        self._screen: Screen | None = None

    def wake(self) -> None:
        """Start the thread if somebody is looking."""
        with self.lock:
            if self.next_look == math.inf:
                return
            self.next_look = monotonic() + _TICK
            if find_screen() is not None:
                with suppress(RuntimeError):  # No thread can start while Python shuts down.
                    threading.Thread(target=self._run, name="pmbandit-line", daemon=True).start()

    def erase(self) -> None:
        """Leave the screen as it was."""
        with self.lock:
            if self._screen is not None:
                with suppress(OSError, ValueError):  # The terminal may be gone.
                    self._screen.erase()
                self._screen = None

    def _run(self) -> None:
        with self.lock:
            if self.next_look == math.inf:
                return
            self.next_look = math.inf
        while True:
            sleep(_TICK)
            with self.lock:
                # From here on a new activity wakes another thread, so none can be overlooked.
                self.next_look = -math.inf
                _drop_abandoned()
                if not _open:
                    self.erase()
                    return
                self.next_look = math.inf
                with suppress(OSError, ValueError):
                    self._draw()

    def _draw(self) -> None:
        now, activities = monotonic(), list(_open)
        if not activities:
            return
        outer, *others = activities
        inner = [x.title for x in others if now - x.start >= BAR_DELAY and type(x) is Activity]
        line = outer.line(inner[-1] if inner else None, now - outer.start)
        # It is marked first and looked for then, so if it ends now, it erases what is drawn here.
        outer.is_shown |= line is not None
        if line is None or outer not in _open:
            self.erase()
        elif screen := self._screen or find_screen():
            self._screen = screen
            screen.draw(line)

    def retire(self) -> None:
        """In a forked child, leave the screen to the parent."""
        self.lock, self.next_look, self._screen = threading.RLock(), math.inf, None


_open: dict[Activity, None] = {}
_watcher = _Watcher()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watcher.retire)
