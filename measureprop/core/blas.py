"""Parallel matrix products on the project's thread pool."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from measureprop.core.threads import map_on_threads

T = TypeVar("T")
R = TypeVar("R")

_lock = threading.Lock()
_limit_stack = contextlib.ExitStack()
_active_call_count = 0


@functools.cache
def _find_blas_libraries(with_scipy: bool) -> Any:
    """Return the loaded BLAS libraries. `with_scipy` is a cache key, because scipy loads its own BLAS."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread until the last concurrent block exits, so that its rounding is repeatable."""
    global _active_call_count
    with _lock:
        if _active_call_count == 0:
            _limit_stack.enter_context(_find_blas_libraries("scipy.linalg" in sys.modules).limit(limits=1))
        _active_call_count += 1
    try:
        yield
    finally:
        with _lock:
            _active_call_count -= 1
            if _active_call_count == 0:
                _limit_stack.close()


def map_with_serial_blas(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map on the thread pool, with BLAS limited to one thread."""
    with limit_blas_threads():
        return map_on_threads(function, items)
