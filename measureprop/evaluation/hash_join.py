"""An external hash join of the truth's ids with those of a graph or a label file.

Both sides are spilled by a hash of the normalized id, so that all spellings of an id share a partition.
"""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy
from measureprop.io.readers.normalization import compute_normalization_keys
from measureprop.io.storage.spill import SpillFile
from measureprop.partition.ids.dictionary import hash_ids

N_KEYS = 256

_CHUNK_ROWS = 2**18  # Approximate number of rows in memory at a time.


def get_column(table: pa.Table, name: str) -> pa.Array:
    return table[name].combine_chunks()


def split_key_ranges(counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Split the keys into ranges of about `_CHUNK_ROWS` rows, given the row `counts` per key."""
    start_keys = np.unique(np.cumsum(counts) // _CHUNK_ROWS, return_index=True)[1]
    return pairwise([*start_keys.tolist(), len(counts)])


def spill_by_id(spill: SpillFile, tables: Iterable[pa.Table], required_keys: pa.Array | None = None) -> None:
    """Add rows to `spill`, filtered by any `required_keys`. Casts ``id`` to text and appends ``row``."""
    for table in _number_rows(tables):
        keys = compute_normalization_keys(get_column(table, "id"))
        if required_keys is not None:
            is_required = pc.is_in(keys, required_keys)
            table, keys = table.filter(is_required), keys.filter(is_required)
        spill.append_rows(table, (hash_ids(keys) % N_KEYS).astype(np.int64))


def iter_join_partitions(truth: SpillFile, nodes: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yield each partition of `truth`, with a superset of the rows of `nodes` that have the same ids."""
    required_keys = None
    if truth.counts.sum() <= _CHUNK_ROWS:  # A small truth filters `nodes` before the spill.
        required_keys = compute_normalization_keys(get_column(truth.read_rows(0, N_KEYS), "id"))
    with contextlib.closing(SpillFile(N_KEYS)) as node_spill:
        spill_by_id(node_spill, nodes, required_keys)
        for keys in split_key_ranges(truth.counts + node_spill.counts):
            yield truth.read_rows(*keys), node_spill.read_rows(*keys)


def _number_rows(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield chunks of about `_CHUNK_ROWS` rows with a ``row`` index. Column 0 must be the id."""
    buffered_chunks, n_rows = [], 0
    for table in tables:
        for start in range(0, len(table), _CHUNK_ROWS):
            chunk = table.slice(start, _CHUNK_ROWS)
            chunk = chunk.set_column(0, "id", chunk["id"].cast(pa.large_string()))
            buffered_chunks.append(chunk.append_column("row", from_numpy(n_rows + np.arange(len(chunk)))))
            n_rows += len(chunk)
            if sum(map(len, buffered_chunks)) >= _CHUNK_ROWS:
                yield pa.concat_tables(buffered_chunks)
                buffered_chunks = []
    if buffered_chunks:
        yield pa.concat_tables(buffered_chunks)
