"""The storage of a field: in memory, or spilled to a temporary file."""

import mmap
import os
import tempfile
from itertools import pairwise

import numpy as np

from measureprop.core.errors import RunError
from measureprop.core.limits import format_bytes
from measureprop.engine import memory_plan
from measureprop.jit.simd_memory import PADDING_VALUE_COUNT


class FieldArray:
    """Zeroed, 64-byte aligned rows, followed by padding for vector loads past the last row.

    With a `spill_directory` they map an unlinked file in it, and use memory only until `release_rows`.
    """

    def __init__(self, n_rows: int, width: int, dtype: np.dtype, spill_directory: str | None = None) -> None:
        count = n_rows * width + PADDING_VALUE_COUNT
        self._map = None if spill_directory is None else _map_file(count * dtype.itemsize, spill_directory)
        values = np.zeros(count + 16, dtype) if self._map is None else np.frombuffer(self._map, dtype)
        offset = -values.ctypes.data % 64 // dtype.itemsize
        self.rows = values[offset : offset + n_rows * width].reshape(n_rows, width)
        self.address: int = values.ctypes.data + offset * dtype.itemsize

    @property
    def spilled(self) -> bool:
        return self._map is not None

    def release_rows(self, start: int, stop: int) -> None:
        """Unmap the pages of spilled rows ``start:stop``. Their values remain in the file."""
        if self._map is not None and hasattr(self._map, "madvise"):
            # The kernel also maps pages around the accessed ones, so extend by a huge page on each side.
            offset = max(start * self.rows.strides[0] // 2**21 - 1, 0) * 2**21
            self._map.madvise(mmap.MADV_DONTNEED, offset, stop * self.rows.strides[0] + 2**22 - offset)

    def copy_rows(self, rows: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Copy `rows` into `out`. Spilled rows are read one window at a time, which is fast if sorted."""
        if not self.spilled or not len(rows):
            return np.take(self.rows, rows, axis=0, out=out, mode="clip")
        window_rows = max(memory_plan.WINDOW_BYTES // self.rows.strides[0], 1)
        windows = rows // window_rows
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(windows)) + 1), len(rows)]):
            np.take(self.rows, rows[start:stop], axis=0, out=out[start:stop], mode="clip")
            self.release_rows(int(windows[start]) * window_rows, (int(windows[start]) + 1) * window_rows)
        return out


def _map_file(size_bytes: int, directory: str) -> mmap.mmap:
    try:
        with tempfile.TemporaryFile(dir=directory, prefix="measureprop-") as file:
            # Allocate the disk blocks now: a write to a map on a full disk would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size_bytes)
            else:
                file.truncate(size_bytes)
            return mmap.mmap(file.fileno(), size_bytes)
    except OSError as error:
        raise RunError(
            f"Cannot spill {format_bytes(size_bytes)} to {directory}: {error.strerror}. "
            "Free disk space, or set TMPDIR to a directory on a larger disk."
        ) from None
