"""Rows bucketed by small integer keys, spilled to disk, and read back by key range."""

import tempfile
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import RunError

_MAX_IN_MEMORY_BYTES = 2**24


class SpillFile:
    """Tables of one schema, held in memory up to 16 MiB and in an anonymous temporary file beyond that.

    Attributes
    ----------
    counts : (n_keys,) int64
        The number of rows with each key.
    """

    def __init__(self, n_keys: int) -> None:
        self.counts = np.zeros(n_keys, np.int64)
        self._file = tempfile.SpooledTemporaryFile(_MAX_IN_MEMORY_BYTES)  # noqa: SIM115
        self._offsets: list[np.ndarray] = []  # Per appended table, the file offset of each key's rows.
        self._schema = pa.schema([])

    def close(self) -> None:
        """Delete the rows."""
        self._file.close()

    def append_rows(self, table: pa.Table, keys: np.ndarray) -> None:
        """Append row ``i`` of `table` to bucket ``keys[i]``."""
        counts, self._schema = np.bincount(keys, minlength=len(self.counts)), table.schema
        order = np.argsort(keys.astype(np.min_scalar_type(len(counts))), kind="stable")
        batches = table.take(from_numpy(order)).combine_chunks().to_batches()
        offsets = [self._file.seek(0, 2)]
        try:
            for start, stop in pairwise([0, *np.cumsum(counts).tolist()]):
                if start < stop:
                    self._file.write(batches[0][start:stop].serialize())
                offsets.append(self._file.tell())
            self._file.flush()
        except OSError as error:
            raise RunError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Free disk space there, or set TMPDIR to another directory."
            ) from None
        self._offsets.append(np.array(offsets))
        self.counts += counts

    def read_rows(self, start: int, stop: int) -> pa.Table:
        """Return the rows whose keys are in ``range(start, stop)``."""
        return pa.Table.from_batches(self._iter_batches(start, stop), self._schema).combine_chunks()

    def _iter_batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for offsets in self._offsets:
            self._file.seek(offsets[start])
            for size in np.diff(offsets[start : stop + 1]).tolist():
                if size:
                    yield pa.ipc.read_record_batch(self._file.read(size), self._schema)
