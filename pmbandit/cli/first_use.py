"""Compiles the kernels of the default model on two cores, the first time that they are needed.

Numba compiles one function at a time in a process. So a second process starts while PyMC loads,
both take jobs from one pipe, and they share the results through Numba's cache. What the second
fails to do is compiled when the fit calls it, as it would be anyway.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pmbandit.numerics import linear, multilevel, particles, random, samples
from pmbandit.numerics.threads import thread_count
from pmbandit.progress import Activity
from pmbandit.progress.compiling import COMPILING

_SECOND_PROCESS = f"import gc; gc.disable(); from {__name__} import work; work(0)"


def jobs() -> list[Callable[[], Any]]:
    """A call of each kernel on one arm and one particle, the slowest to compile first."""
    x, table, stream = np.ones(1), np.ones((1, 1)), np.ones(1, np.uint64)
    rows, group = (np.arange(2), np.zeros(1, np.int64), x, x), np.zeros(1, np.int64)
    model = rows, 0, multilevel.Sites(x, x, x, x, x, 0.0)
    tables, job = (table, table, table), multilevel.EVALUATE
    mask, sums = np.ones(1, bool), (x.copy(), x.copy())
    return [
        lambda: (  # These share many callees, which two processes would both compile.
            multilevel.transport(*model, group, 0, *tables, job, 0, x.copy()),
            multilevel.move_own(*model, x, table, table.copy(), stream),
            multilevel.fit_sites(0, table, x, x),
            linear.predict(rows, table),
            samples.rates(0, x),
        ),
        lambda: (
            particles.student_draws(x, table, 8.0, 1, stream),
            particles.student_log_density(x, table, 8.0, table),
            random.fill_normal(stream, table.copy()),
        ),
        lambda: samples.describe(table, x, 0.1),
        lambda: (samples.win_shares(table, x, mask), samples.add_leaders(table, mask, *sums)),
        lambda: particles.reweight(x, x, 1.0),
        lambda: particles.fit_gaussian(table),
        lambda: particles.systematic(x, stream),
        lambda: particles.accept(table.copy(), x.copy(), table, x, stream),
    ]


def work(pipe: int) -> None:
    """Do the jobs whose numbers the pipe still holds."""
    known = jobs()
    while number := os.read(pipe, 1):
        known[number[0]]()


def _is_worthwhile() -> bool:
    slowest: Any = multilevel.transport
    folder = slowest.stats.cache_path
    if folder is None or thread_count() < 2 or not sys.executable:
        return False
    return not any(Path(folder).glob(f"*{slowest.py_func.__qualname__}*.nbc"))


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Start to compile beside the block, and finish on both cores after it."""
    if not _is_worthwhile():
        yield
        return
    pipe, inlet = os.pipe()
    os.write(inlet, bytes(range(len(jobs()))))
    os.close(inlet)
    try:
        with _second_process(pipe):
            yield
            work(pipe)
    finally:
        os.close(pipe)


@contextmanager
def _second_process(pipe: int) -> Iterator[None]:
    """It is waited for after the block, or ended if the block fails."""
    try:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SECOND_PROCESS],
            stdin=pipe,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except OSError:
        yield
        return
    try:
        yield
        with Activity(COMPILING):
            process.wait()
    finally:
        process.kill()
        process.wait()
