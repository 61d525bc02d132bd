"""Makes an ``Activity`` of each of Numba's compilations that a call of this package sets off."""

import inspect
import math
import threading
from time import monotonic
from typing import Any

from numba.core import event

from pmbandit.progress.activities import Activity, callers

COMPILING = "Compiling (first use only, then cached)"
_PAUSE = 0.5  # Compilations that follow each other within these seconds count as one wait.


class _Spell(threading.local):
    """A thread's compilation. Those of the functions that it calls are part of it."""

    depth = 0
    activity: Activity | None = None
    start = end = -math.inf


class _Listener(event.Listener):  # type: ignore[misc]
    def __init__(self) -> None:
        self._spell = _Spell()

    def on_start(self, _: Any) -> None:
        spell = self._spell
        spell.depth += 1
        if spell.activity is not None and spell.activity.frame in callers(inspect.currentframe()):
            return
        spell.depth, spell.activity = 1, None  # Ctrl-C may have kept an end from being counted.
        frames = list(callers(inspect.currentframe()))[1:]
        modules = [frame.f_globals.get("__name__", "") for frame in frames]
        if not any(name.startswith("pmbandit.") for name in modules):
            return
        if monotonic() > spell.end + _PAUSE:
            spell.start = monotonic()
        spell.activity = activity = Activity(COMPILING)
        activity.__enter__()
        compiler = next(
            at for at, x in enumerate(modules) if x not in (event.__name__, "contextlib")
        )
        activity.start, activity.frame = spell.start, frames[compiler]

    def on_end(self, _: Any) -> None:
        spell = self._spell
        spell.depth -= 1
        if spell.depth == 0 and (activity := spell.activity) is not None:
            spell.activity, spell.end = None, monotonic()
            activity.__exit__(None, None, None)


def announce_compilations() -> None:
    """Listen from now on. Numba reports only what it does not find in its cache."""
    event.register("numba:compile", _Listener())
