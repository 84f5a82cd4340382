"""Threaded versions of the NumPy operations that a build applies to per-node arrays."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from measureprop.core.threads import map_on_threads
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.jit.prefetch import prefetch_element

R = TypeVar("R")

_SLICE_LENGTH = 2**17
_PREFETCH_DISTANCE = 64


def map_slices(function: Callable[[slice], R], length: int, slice_length: int = _SLICE_LENGTH) -> list[R]:
    """Call `function` on consecutive slices that cover ``0:length``, and on one empty slice if it is 0."""
    starts = range(0, max(length, 1), slice_length)
    return map_on_threads(function, [slice(start, min(start + slice_length, length)) for start in starts])


def make_range(length: int) -> np.ndarray:
    """Return ``np.arange(length)`` as uint32."""
    values = np.empty(length, np.uint32)
    map_slices(
        lambda span: np.copyto(values[span], np.arange(span.start, span.stop, dtype=np.uint32)), length
    )
    return values


def take_values(values: np.ndarray, indices: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Return ``values[indices]``, without a bounds check. `indices` has 32 bits, and may be `out`."""
    result = np.empty(len(indices), values.dtype) if out is None else out
    values, indices = as_read_only(values), as_read_only(indices).view(np.uint32)
    map_slices(
        lambda span: _take_values(values, indices[span], result[span]), len(indices), 4 * _SLICE_LENGTH
    )
    return result


def put_values(out: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """Set ``out[indices] = values``, without a bounds check. Equal 32-bit `indices` need equal values."""
    values, indices = as_read_only(values, out.dtype), as_read_only(indices).view(np.uint32)
    map_slices(lambda span: _put_values(values[span], indices[span], out), len(indices))


def accumulate_in_place(values: np.ndarray) -> None:
    """Replace the integers in `values` by their cumulative sum."""
    totals = np.cumsum(map_slices(lambda span: values[span].sum(), len(values)))
    values[_SLICE_LENGTH::_SLICE_LENGTH] += totals[:-1].astype(values.dtype)
    map_slices(lambda span: _accumulate_values(values[span]), len(values))


@kernel
def _take_values(values: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    last = len(indices) - 1
    for index in range(len(indices)):
        prefetch_element(values, indices[np.uint64(min(index + _PREFETCH_DISTANCE, last))])
        out[index] = values[indices[index]]


@kernel
def _put_values(values: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    last = len(indices) - 1
    for index in range(len(indices)):
        prefetch_element(out, indices[np.uint64(min(index + _PREFETCH_DISTANCE, last))])
        out[indices[index]] = values[index]


@kernel
def _accumulate_values(values: np.ndarray) -> None:
    total = 0
    for index in range(len(values)):
        total += values[index]
        values[index] = total
