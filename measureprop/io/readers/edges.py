"""Batched edge readers for files, tables and networkx graphs.

Readers validate each row and count each line. Duplicates, self-loops and id numbering are handled
by the graph builder.
"""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.input_files import (
    InputFile,
    find_files,
    get_display_name,
    is_path,
    is_url,
    list_paths,
    open_file,
)
from measureprop.io.options import EdgeOptions
from measureprop.io.readers.edge_batch import EdgeBatch
from measureprop.io.readers.edge_reader import BYTES_PER_EDGE, EdgeReader
from measureprop.io.readers.formats.base import EdgeFile
from measureprop.io.readers.formats.registry import select_format
from measureprop.io.readers.formats.tables import read_edge_table
from measureprop.io.readers.graph_objects import NetworkxReader
from measureprop.io.readers.normalization import unify_unicode_forms
from measureprop.io.tables.typed_table import is_frame, open_frame_table

__all__ = ["EdgeReader", "create_edge_readers"]


class _FileReader(EdgeReader):
    def __init__(self, file: InputFile, options: EdgeOptions) -> None:
        super().__init__(get_display_name(file.path), file.size_bytes, options)
        # A worker may have a different working directory.
        self.path = file.path if file.path == "-" or is_url(file.path) else os.path.abspath(file.path)
        self._partition, self._opened = file.partition, False

    def _read_batches(self) -> Iterator[EdgeBatch]:
        if self._opened and (self.path == "-" or not (is_url(self.path) or os.path.isfile(self.path))):
            raise InputError(f"{self.name} can be read only once. Save the edges to a file.")
        self._opened = True
        with open_file(self.path) as (stream, magic):
            file = EdgeFile(self.name, stream, magic, self._partition, self.options, self.report)
            yield from unify_unicode_forms(select_format(file).read_batches(file))


class _FrameReader(EdgeReader):
    def __init__(self, frame: Any, name: str, options: EdgeOptions) -> None:
        lazy = hasattr(frame, "to_delayed") or not hasattr(frame, "__len__")
        super().__init__(name, 0 if lazy else BYTES_PER_EDGE * len(frame), options)
        self._frame = frame

    def _read_batches(self) -> Iterator[EdgeBatch]:
        frame, options = self._frame, self.options
        if isinstance(frame, list | tuple) and frame and _has_attributes(frame[0]):
            key = options.weight or "weight"
            frame = [(*row[:2], row[2].get(key, 1.0)) if _has_attributes(row) else row for row in frame]
            options = dataclasses.replace(options, weight=None)
        table = open_frame_table(frame, self.name)
        if table.names is None and table.width > 2 and (options.source, options.target) == (None, None):
            if table.width > 3:
                raise InputError(
                    f"{self.name} has {table.width} columns; edges have a source, a target and optionally a "
                    "weight. Pass a matrix of weights as scipy.sparse.csr_array(matrix), and an "
                    "edge_index as an integer array of shape (2, E)."
                )
            options = dataclasses.replace(options, source=1, target=2, weight=options.weight or 3)
        return read_edge_table(table, options, self.report)


def _has_attributes(row: Any) -> bool:
    return isinstance(row, tuple | list) and len(row) == 3 and isinstance(row[2], Mapping)


def create_edge_readers(
    source: Any, options: EdgeOptions | None = None, directed: bool = False
) -> list[EdgeReader]:
    """Return one reader per file or partition of `source`, without reading. File readers are picklable.

    Parameters
    ----------
    source
        A path, glob, directory of Parquet files, URL, ``"-"`` or a list of these; a pandas, polars,
        Arrow or dask table; a networkx graph; an array of shape (m, 2) or (m, 3); or a list of tuples.
    options : EdgeOptions, optional
    directed : bool
        Yield both directions of each edge of a source that declares itself undirected.

    Examples
    --------
    >>> (reader,) = create_edge_readers([("a", "b", 2.0), ("b", "c", 0.5)])
    >>> [batch.weight.tolist() for batch in reader.iter_batches()]
    [[2.0, 0.5]]
    """
    inputs = list_paths(source) or [source]
    readers: dict[Any, EdgeReader] = {}
    for item, item_options in zip(inputs, _split_options(options or EdgeOptions(), len(inputs)), strict=True):
        for reader in _create_readers(item, item_options):
            reader.directed = directed
            readers.setdefault(getattr(reader, "path", reader), reader)  # A file is read once.
    return list(readers.values())


def _split_options(options: EdgeOptions, input_count: int) -> list[EdgeOptions]:
    """Return the options of each input, with its own node types and weight multiplier."""
    node_types = (
        options.node_types if isinstance(options.node_types, list) else [options.node_types] * input_count
    )
    multipliers: list[Any] = [[factor] for factor in options.weight_multipliers or ()]
    multipliers = multipliers or [None] * input_count
    for keyword, values in (("node_types", node_types), ("weight_multipliers", multipliers)):
        if len(values) != input_count:
            raise InputError(
                f"{name_option(keyword)} has {len(values)} value(s) for {input_count} input(s). Pass one "
                "per input, in the same order. A quoted glob is one input."
            )
    return [
        dataclasses.replace(options, node_types=types, weight_multipliers=multiplier)
        for types, multiplier in zip(node_types, multipliers, strict=True)
    ]


def _create_readers(source: Any, options: EdgeOptions) -> list[EdgeReader]:
    if is_path(source):
        return [_FileReader(file, options) for file in find_files(source)]
    if hasattr(source, "is_multigraph"):
        return [NetworkxReader(source, options)]
    if hasattr(source, "to_delayed") and hasattr(source, "columns"):
        return [
            _FrameReader(partition, f"partition {position} of the edges", options)
            for position, partition in enumerate(source.partitions)
        ]
    if is_frame(source) or isinstance(source, np.ndarray | list | tuple):
        return [_FrameReader(source, "the edge table", options)]
    if isinstance(source, Iterator | set) or type(source).__name__.endswith(("EdgeView", "EdgeDataView")):
        items = list(source)  # Edges, or the paths of `Path.glob`.
        if list_paths(items):
            return [reader for path in items for reader in _create_readers(path, options)]
        return _create_readers(items, options)
    raise InputError(
        f"Cannot read edges from a {type(source).__name__}. Pass a path, a sparse matrix, a table, "
        "a networkx or igraph graph, or a list of (source, target[, weight])."
    )
