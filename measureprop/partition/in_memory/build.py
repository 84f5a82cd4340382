"""Building a graph from edges that fit in memory."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.progress import track_phase
from measureprop.io.readers.edges import EdgeReader
from measureprop.partition.ids.edge_list import (
    EdgeListBuilder,
    RowGroup,
    check_node_count,
    consume_batches,
    restore_integer_ids,
)
from measureprop.partition.ids.node_types import build_typed_index, check_entities, list_names
from measureprop.partition.ids.ranks import RankIndex
from measureprop.partition.in_memory.graph import MemoryGraph
from measureprop.partition.in_memory.matrix import build_from_edges
from measureprop.partition.inputs import RewindableReader, combine_reports, make_empty_input_error
from measureprop.partition.options import BuildOptions

_ROW_BYTES = 96  # The in-memory build's peak memory per input edge.

_MEMORY_PER_FILE_BYTE = 4  # A file rarely uses more than `_ROW_BYTES` / 4 per row.
_CHUNK_ROWS = 2**20


def build_in_memory(
    readers: Sequence[EdgeReader], options: BuildOptions, available_bytes: int
) -> MemoryGraph | None:
    """Return the graph of `readers`, or None as soon as it would need more than `available_bytes`."""
    if sum(reader.size_bytes for reader in readers) * _MEMORY_PER_FILE_BYTE > available_bytes:
        return None
    builder = EdgeListBuilder()
    batches = itertools.chain.from_iterable(
        reader.peek_batches() if isinstance(reader, RewindableReader) else reader.iter_batches()
        for reader in readers
    )
    with track_phase("read edges", unit="edges") as progress:
        for n_edges in consume_batches(batches, builder.add_rows, _CHUNK_ROWS):
            progress.add_progress(n_edges)
            if builder.n_rows * _ROW_BYTES + builder.text_bytes > available_bytes:
                return None
        if not builder.n_rows:
            raise make_empty_input_error()
        report = combine_reports([reader.report for reader in readers])
        edge_list = builder.finish_list()
        rows, ids = edge_list.endpoints, edge_list.text_ids
        if ids is None:
            low, high = int(rows.min()), int(rows.max())
            ranks = RankIndex.from_chunks([[rows]].__getitem__, 1, low, high, rows.size, available_bytes)
            rows = ranks.rank_keys(rows)
            ids = restore_integer_ids(ranks.select_keys(0, ranks.n_keys), builder.has_text_ids)
        check_node_count(len(ids))
        ids, node_types = _apply_node_types(rows, builder.groups, ids, available_bytes)
        edges = edge_list.extract_edges(rows)
        del edge_list, rows
    return build_from_edges(len(ids), *edges, options, ids, report, node_types)


def _apply_node_types(
    id_ranks: np.ndarray, groups: Sequence[RowGroup], ids: pa.Array, available_bytes: int
) -> tuple[pa.Array, dict[str, int]]:
    """Convert `id_ranks` to input rows in place. Return the id of each input row, and the node types."""
    names, is_typed = list_names(groups)
    if not is_typed and len(names) < 2:
        return ids, {}
    index = build_typed_index(
        lambda _: (id_ranks, groups), 1, names, len(ids), len(id_ranks), available_bytes
    )
    if not is_typed:
        check_entities(index, lambda rank: ids[rank].as_py())
        return ids, {}
    index.convert_to_rows(id_ranks, groups)
    return ids.take(
        from_numpy(index.ranks.select_keys(0, index.ranks.n_keys) % len(ids))
    ), index.count_nodes()
