"""The output table of a result: ``id, label, score, margin, status``, or ``id, value, status``.

The table of a typed graph has the column ``node_type`` after ``status``.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, from_text, to_mask
from measureprop.core.gather import group_by_shard
from measureprop.core.graph import Graph
from measureprop.decision.base import INFERRED, REFINED, UNDECIDED
from measureprop.decision.output import OutputOptions
from measureprop.partition.budget import release_memory
from measureprop.problem.output import list_top_classes
from measureprop.results.carried_columns import CarriedColumns
from measureprop.results.columns import (
    build_label_array,
    build_label_column,
    build_nullable_array,
    build_status_array,
)
from measureprop.results.top_labels import compute_output_labels
from measureprop.results.top_nodes import sort_nodes

MAX_SORTED_ROWS = 2**22  # A larger table is streamed by shard, so that it need not fit in memory.
_BATCH_ROWS = 2**16
_WRITER_BYTES = 2**25  # For encoding the batches.
_MAX_PASSES = 32  # Over the shards, to sort a table that does not fit in the budget.


def is_streamed(graph: Graph, output: OutputOptions) -> bool:
    """Return whether the table is produced shard by shard, rather than sorted."""
    return output.top is None and graph.n_nodes > MAX_SORTED_ROWS and graph.path is not None


def iter_result_batches(result: Any, output: OutputOptions) -> Iterator[pa.RecordBatch]:
    """Iterate over the rows: each class's ``top``, or else all in input order unless `is_streamed`."""
    graph = result.graph
    if output.top is not None:
        yield _build_top_batch(result, output)
        return
    carried = CarriedColumns(graph, output)
    if is_streamed(graph, output):
        yield from map(partial(_build_streamed_batch, result, output, carried), range(graph.n_shards))
        return
    rows = graph.get_type_rows(output.output_node_type)
    pass_rows = _choose_pass_rows(result, output)
    for start in rows[::pass_rows]:
        yield from _iter_sorted_batches(
            result, output, carried, range(start, min(start + pass_rows, rows.stop))
        )


def _choose_pass_rows(result: Any, output: OutputOptions) -> int:
    """Return how many rows can be sorted at once within the run's memory budget."""
    n_nodes = result.graph.n_nodes
    if result.budget_bytes is None or n_nodes <= _BATCH_ROWS:
        return n_nodes
    import psutil

    sample = build_shard_batch(result, output, int(np.diff(result.graph.bounds).argmax()))
    row_bytes = 2 * sample.nbytes // len(sample) + 12  # Two copies of the row, and its indices.
    release_memory()
    available_bytes = result.budget_bytes - psutil.Process().memory_info().rss - _WRITER_BYTES
    return max(available_bytes // row_bytes, _BATCH_ROWS, n_nodes // _MAX_PASSES)


def _iter_sorted_batches(
    result: Any, output: OutputOptions, carried: CarriedColumns, rows: range
) -> Iterator[pa.RecordBatch]:
    """Read every shard, and yield the input rows `rows` in order."""
    graph, batches, offset = result.graph, [], 0
    node_of_row, index_of_row = np.empty((2, len(rows)), np.int32)
    for k in range(graph.n_shards):
        input_rows = graph.read_input_rows(k)
        local_rows = np.flatnonzero((input_rows >= rows.start) & (input_rows < rows.stop))
        if not len(local_rows):
            continue
        batch, positions = build_shard_batch(result, output, k), input_rows[local_rows] - rows.start
        batches.append(batch if len(local_rows) == len(batch) else batch.take(from_numpy(local_rows)))
        node_of_row[positions] = local_rows + graph.bounds[k]
        index_of_row[positions] = np.arange(offset, offset := offset + len(local_rows))
    merged_batch = pa.concat_batches(batches)
    del batches
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = merged_batch.take(from_numpy(index_of_row[start : start + _BATCH_ROWS]))
        yield _finish_batch(batch, node_of_row[start : start + _BATCH_ROWS], output, carried)


def build_lazy_frame(result: Any, output: OutputOptions) -> Any:
    """Return a dask data frame with a partition per shard."""
    import dask.dataframe

    build_batch = partial(_build_streamed_batch, result, output, CarriedColumns(result.graph, output))
    return dask.dataframe.from_map(lambda k: build_batch(k).to_pandas(), range(result.graph.n_shards))


def gather_rows(result: Any, output: OutputOptions, nodes: np.ndarray) -> pa.RecordBatch:
    """Return the rows of `nodes`, which may be unsorted, without carried columns."""
    unique_nodes, inverse = np.unique(nodes, return_inverse=True)
    groups = group_by_shard(result.graph, unique_nodes)
    batches = [build_shard_batch(result, output, k).take(from_numpy(rows)) for k, _, rows in groups]
    return pa.concat_batches(batches or [build_shard_batch(result, output, 0)[:0]]).take(from_numpy(inverse))


def build_shard_batch(result: Any, output: OutputOptions, shard_index: int) -> pa.RecordBatch:
    """Return a row for each node of a shard."""
    batch = _add_type_column(_build_decision_batch(result, shard_index), result.graph, shard_index)
    if output.class_scores:
        scores = result.decision.compute_scores(result.get_shard_view(shard_index))
        for label, column in zip(result.classes, scores.T, strict=True):
            batch = batch.append_column(f"score_{label}", from_numpy(column.astype(np.float32)))
    return batch


def _build_streamed_batch(
    result: Any, output: OutputOptions, carried: CarriedColumns, shard_index: int
) -> pa.RecordBatch:
    batch, rows = (
        build_shard_batch(result, output, shard_index),
        np.flatnonzero(result.read_output_mask(shard_index)),
    )
    if len(rows) < len(batch):
        batch = batch.take(from_numpy(rows))
    return _finish_batch(batch, rows + result.graph.bounds[shard_index], output, carried)


def _finish_batch(
    batch: pa.RecordBatch, nodes: np.ndarray, output: OutputOptions, carried: CarriedColumns
) -> pa.RecordBatch:
    if output.multi_label:
        batch, rows = _explode_labels(batch)
        nodes = nodes[rows]
    return carried.append_columns(batch, nodes)


def _build_top_batch(result: Any, output: OutputOptions) -> pa.RecordBatch:
    """Return the inferred or undecided rows with each class's highest scores, whatever their label."""
    from scipy.sparse import csr_array

    classes = list_top_classes(output, result.classes)

    def iter_candidates(shard_index: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        status = result.shard_arrays[shard_index]["status"]
        is_candidate = np.isin(status, (INFERRED, UNDECIDED)) & result.read_output_mask(shard_index)
        class_indices, scores = result.decision.compute_class_scores(result.get_shard_view(shard_index))
        rows, entries = np.nonzero(is_candidate[:, None] & np.isin(class_indices, classes) & (scores > 0))
        shape = len(status), len(result.classes)
        matrix = csr_array((scores[rows, entries], (rows, class_indices[rows, entries])), shape).tocsc()
        for y in classes:
            column = slice(*matrix.indptr[y : y + 2])
            yield matrix.indices[column], matrix.data[column]

    ranked = sort_nodes(result.graph, iter_candidates, output.top)
    nodes, scores, _ = map(np.concatenate, zip(*ranked, strict=True))
    counts = [len(class_nodes.nodes) for class_nodes in ranked]
    columns = {
        "top_class": build_label_column(
            np.repeat(np.array(classes, np.int32), counts), build_label_array(result.classes)
        ),
        "class_score": from_numpy(scores.astype(np.float32)),
        "rank": from_numpy(np.concatenate([np.arange(1, count + 1, dtype=np.int32) for count in counts])),
    }
    batch = gather_rows(result, output, nodes)
    for name, column in columns.items():
        batch = batch.append_column(name, column)
    return CarriedColumns(result.graph, output, nodes).append_columns(batch, nodes)


def _add_type_column(batch: pa.RecordBatch, graph: Graph, shard_index: int) -> pa.RecordBatch:
    if not graph.node_types:
        return batch
    column = build_label_column(graph.read_type_codes(shard_index), from_text(list(graph.node_types)))
    return batch.add_column(batch.schema.get_field_index("status") + 1, "node_type", column)


def _build_decision_batch(result: Any, shard_index: int) -> pa.RecordBatch:
    labels = build_label_array(result.classes)
    ids, arrays = result.graph.read_ids(shard_index), result.shard_arrays[shard_index]
    if result.problem.real_valued:
        values = result.problem.interpolate_targets(arrays["score"])
        value = build_nullable_array(values, ~np.isnan(values))
        return pa.record_batch({"id": ids, "value": value, "status": build_status_array(arrays["status"])})
    batch = build_label_batch(ids, arrays, labels)
    if result.problem.output.top_k or result.problem.output.multi_label:
        classes, scores = compute_output_labels(result, shard_index)
        for rank in range(1, classes.shape[1]):
            batch = batch.append_column(f"label_{rank + 1}", build_label_column(classes[:, rank], labels))
            score = build_nullable_array(scores[:, rank], classes[:, rank] >= 0)
            batch = batch.append_column(f"score_{rank + 1}", score)
    return batch


def build_label_batch(ids: pa.Array, arrays: Mapping[str, np.ndarray], labels: pa.Array) -> pa.RecordBatch:
    """Build the output rows of `ids` from the decision's `arrays`. `labels` is from `build_label_array`."""
    columns = {
        "id": ids,
        "label": build_label_column(arrays["label"], labels),
        "score": from_numpy(arrays["score"]),
        "margin": from_numpy(arrays["margin"]),
        "status": build_status_array(arrays["status"]),
    }
    extra_names = [name for name in arrays if name not in (*columns, "distributions", REFINED)]
    return pa.record_batch(columns | {name: from_numpy(arrays[name]) for name in extra_names})


def _explode_labels(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, np.ndarray]:
    """Turn ``label_2, score_2, ...`` into rows, and return their source rows too.

    Columns about the top label are null except at rank 1.
    """
    suffixes = [name.removeprefix("label") for name in batch.schema.names if name.startswith("label")]
    is_present = np.column_stack([to_mask(batch[f"label{suffix}"].is_valid()) for suffix in suffixes])
    is_present[:, 0] = True
    row, rank = np.nonzero(is_present)
    columns = {}
    for name in batch.schema.names:
        if name in ("label", "score"):
            ranked = pa.concat_arrays([batch[name + suffix] for suffix in suffixes])
            columns[name] = ranked.take(from_numpy(rank * len(batch) + row))
        elif not name.startswith(("label", "score")):
            is_valid = (rank == 0) | (name in ("id", "status", "node_type"))
            columns[name] = batch[name].take(build_nullable_array(row, is_valid))
    return pa.record_batch(columns | {"rank": from_numpy(rank.astype(np.int32) + 1)}), row
