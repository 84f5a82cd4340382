"""The process-wide thread pool, which runs serial kernels concurrently."""

import contextlib
import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from measureprop.core.cgroups import read_cpu_limit
from measureprop.core.errors import InputError

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 256
_threads: contextvars.ContextVar[int | None] = contextvars.ContextVar("threads", default=None)


def get_thread_count() -> int:
    """Return the count set by `use_threads`, or else the number of cores available to this process."""
    return min(_threads.get() or _count_cores(), MAX_THREADS)


def _count_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _get_cpu_limit(os.getpid()) or cores)


@functools.cache
def _get_cpu_limit(pid: int) -> int | None:
    return read_cpu_limit()


@contextlib.contextmanager
def use_threads(threads: int | None) -> Iterator[None]:
    """Set the thread count for the block. None keeps the current count."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}.")
    token = _threads.set(int(threads) if threads else _threads.get())
    try:
        yield
    finally:
        _threads.reset(token)


@functools.cache
def _get_pool(pid: int) -> ThreadPoolExecutor:
    # Keyed by pid, because threads do not survive a fork. Threads start on demand.
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="measureprop")


def map_on_threads(function: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> list[R]:
    """Return ``function(item)`` for each item, in order. `threads` defaults to `get_thread_count`."""
    indexed_items = list(enumerate(items))
    n_pool_threads = min(threads or get_thread_count(), len(indexed_items)) - 1
    if n_pool_threads < 1:
        return [function(item) for _, item in indexed_items]
    results: list[Any] = [None] * len(indexed_items)
    queue = iter(indexed_items)

    def process_queue() -> None:
        try:
            with use_threads(1):
                for index, item in queue:
                    results[index] = function(item)
        except BaseException:
            indexed_items.clear()  # Also terminates the other threads' loops.
            raise

    pool = _get_pool(os.getpid())
    futures = [pool.submit(contextvars.copy_context().run, process_queue) for _ in range(n_pool_threads)]
    try:
        process_queue()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return results
