"""Spreads GIL-free kernels over the cores.

Numba's own ``parallel=True`` is not used: its thread pools either abort when two agents call at
once or do not survive the fork that ``pm.sample`` makes. Callers cut their work into pieces that
do not depend on the number of threads, so a seed gives the same result with any number.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import numba
import scipy.linalg  # noqa: F401  It has a BLAS of its own, which must be loaded to be found.
from threadpoolctl import ThreadpoolController

_local = threading.local()
_limiting = threading.Lock()


def thread_count() -> int:
    """The threads that kernels may use: ``NUMBA_NUM_THREADS``, by default one per core."""
    return 1 if getattr(_local, "is_worker", False) else int(numba.config.NUMBA_NUM_THREADS)


def as_worker[R](function: Callable[..., R], *arguments: object) -> R:
    """Call with all kernels kept on this thread, because its siblings use the other cores."""
    before, _local.is_worker = getattr(_local, "is_worker", False), True
    try:
        return function(*arguments)
    finally:
        _local.is_worker = before


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count(), "pmbandit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(
        before=_limiting.acquire,
        after_in_parent=_limiting.release,
        after_in_child=_limiting.release,
    )


def parallel_each[T, R](function: Callable[[T], R], pieces: Iterable[T]) -> Iterator[R]:
    """``map(function, pieces)`` on all cores. Ctrl-C drops the waiting pieces."""
    work = list(pieces)
    if len(work) < 2 or thread_count() < 2:
        return map(function, work)
    return _pool().map(partial(as_worker, function), work)


def parallel_map[T, R](function: Callable[[T], R], pieces: Iterable[T]) -> list[R]:
    """The results of ``parallel_each``, as a list."""
    return list(parallel_each(function, pieces))


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS on one thread: it cuts sums by its thread count, which changes their rounding."""
    with _limiting:  # a limit set inside another thread's would take 1 for the count to go back to
        is_held = all(library.num_threads == 1 for library in _blas().lib_controllers)
        limit = ExitStack()
        if not is_held:
            limit.enter_context(_blas().limit(limits=1))
    try:
        yield
    finally:
        with _limiting:
            limit.close()
