"""A graph whose shards are in memory."""

import copy
import functools
import hashlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy
from measureprop.core.csr import CsrRows, permute_rows, symmetrize_pattern, transpose_rows
from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.id_lookup import lookup_ids, lookup_rows
from measureprop.core.parallel import take_values
from measureprop.core.progress import track_phase
from measureprop.core.shard import Shard
from measureprop.core.threads import map_on_threads
from measureprop.ordering.blocks import BlockedPattern, invert_permutation
from measureprop.ordering.components import find_components
from measureprop.ordering.selection import compute_ordering
from measureprop.partition.balance import compute_shard_bounds
from measureprop.partition.budget import release_memory
from measureprop.partition.ghosts import compute_global_columns, localize_columns
from measureprop.partition.options import BuildOptions


class MemoryGraph(Graph):
    """The result of `build_from_matrix` and `build_from_edges`. Takes 20 bytes per node, plus edges and ids.

    Parameters
    ----------
    rows : CsrRows
        The merged matrix, indexed by input row. It is ordered and sharded according to `options`.
    ids : (n_nodes,) text or int64, or None
        Indexed by input row. None means that the ids are the row numbers.
    """

    def __init__(
        self,
        rows: CsrRows,
        weight_scale: float,
        options: BuildOptions,
        ids: pa.Array | None,
        report: dict[str, Any],
        node_types: dict[str, int],
    ) -> None:
        if ids is not None and len(ids) != len(rows.indptr) - 1:
            raise InputError(
                f"There are {len(ids):,} ids for {len(rows.indptr) - 1:,} nodes. Pass one per row."
            )
        self.path, self.report, self._ids, self.node_types = None, report, ids, node_types
        self.weighted, self.weight_scale = rows.weights is not None, weight_scale
        self._order_and_shard(rows, options)

    def _order_and_shard(self, rows: CsrRows, options: BuildOptions) -> None:
        self._options, n_shards = options, options.shards or 1
        with track_phase("order"):
            pattern = symmetrize_pattern(rows) if options.directed else rows
            blocks = BlockedPattern.from_csr(pattern.indptr, pattern.columns)
            ordering = compute_ordering(blocks, options.ordering, sharded=n_shards > 1)
            del pattern, blocks
            if ordering.method == "cluster":
                release_memory()
            self._old_of_new = self._new_of_old = ordering.old_of_new
            self._boundaries = ordering.boundaries
            if ordering.method != "none":
                self._new_of_old = invert_permutation(self._old_of_new)
                rows = permute_rows(rows, self._old_of_new, self._new_of_old)
            if ordering.components is None:
                self._components = find_components(BlockedPattern.from_csr(rows.indptr, rows.columns))
            else:
                self._components = take_values(ordering.components, self._old_of_new)
            self._split_into_shards([rows, transpose_rows(rows)] if options.directed else [rows], n_shards)
        self.report = self.report | {"components": int(self._components.max()) + 1} | ordering.make_report()

    def _split_into_shards(self, matrices: list[CsrRows], n_shards: int) -> None:
        work = functools.reduce(np.add, (matrix.indptr for matrix in matrices))
        self.bounds = compute_shard_bounds(work, n_shards, self._boundaries)
        ranges = list(itertools.pairwise(self.bounds.tolist()))
        self._shards = [map_on_threads(functools.partial(_slice_shard, rows), ranges) for rows in matrices]
        self.edge_counts = np.array([[len(s.indices) for s in matrix] for matrix in self._shards], np.int64)
        self.ghost_counts = np.array([[len(s.ghosts) for s in matrix] for matrix in self._shards], np.int64)

    def with_shard_count(self, n_shards: int, reorder: bool = False) -> "MemoryGraph":
        """Return the same graph with `n_shards` shards of equal work.

        Nodes keep their numbers unless `reorder` is set and "auto" ordered them for a single shard. In
        that case the ordering is recomputed, which yields far fewer ghosts.
        """
        options = replace(self._options, shards=n_shards)
        if n_shards == self.n_shards:
            return self
        graph = copy.copy(self)
        vars(graph).pop("digest", None)
        if reorder and options.ordering == "auto" and (self._options.shards or 1) == 1:
            rows = _concatenate_shards(self._shards[0])
            if self.report["ordering"] != "none":
                rows = permute_rows(rows, self._new_of_old, self._old_of_new)
            graph._order_and_shard(rows, options)
        else:
            graph._split_into_shards([_concatenate_shards(matrix) for matrix in self._shards], n_shards)
        return graph

    @functools.cached_property
    def digest(self) -> str:  # type: ignore[override]
        digest = hashlib.sha256(repr((self.weight_scale, self.edge_counts.tolist())).encode())
        arrays: list[Any] = [self.bounds, self._old_of_new]
        for shard in itertools.chain(*self._shards):
            arrays += [shard.indptr, shard.indices, shard.weights, shard.ghosts]
        if self._ids is not None:
            text = self._ids.cast(pa.large_string()).take(from_numpy(self._old_of_new))  # Offset 0.
            offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1)
            arrays += [offsets, text.buffers()[2][: offsets[-1]]]
        if self.node_types:
            digest.update(repr(self.node_types).encode())
        for array in arrays:
            if array is not None:
                digest.update(array)
        return digest.hexdigest()

    def read_shard(self, shard_index: int, transposed: bool = False) -> Shard:
        return self._shards[-1 if transposed else 0][shard_index]

    def read_ghosts(self, shard_index: int, transposed: bool = False) -> np.ndarray:
        return self.read_shard(shard_index, transposed).ghosts

    def read_components(self, shard_index: int) -> np.ndarray:
        return self._components[self.bounds[shard_index] : self.bounds[shard_index + 1]]

    def read_input_rows(self, shard_index: int) -> np.ndarray:
        return self._old_of_new[self.bounds[shard_index] : self.bounds[shard_index + 1]]

    def read_ids(self, shard_index: int) -> pa.Array:
        rows = self.read_input_rows(shard_index)
        return from_numpy(rows.astype(np.int64)) if self._ids is None else self._ids.take(from_numpy(rows))

    def lookup_any_type(self, ids: pa.Array | np.ndarray) -> np.ndarray:
        rows = lookup_rows(ids, self.n_nodes) if self._ids is None else lookup_ids(ids, [self._ids])
        return np.where(rows < 0, np.int64(-1), self._new_of_old[rows])


def _slice_shard(rows: CsrRows, span: tuple[int, int]) -> Shard:
    start, stop = span
    if stop - start == len(rows.indptr) - 1:
        return Shard(start, stop, *rows, ghosts=np.empty(0, np.int64))
    edges = slice(rows.indptr[start], rows.indptr[stop])
    weights = None if rows.weights is None else rows.weights[edges]
    indptr = rows.indptr[start : stop + 1] - edges.start
    return localize_columns(start, stop, indptr, rows.columns[edges], weights)


def _concatenate_shards(shards: list[Shard]) -> CsrRows:
    if len(shards) == 1:
        return CsrRows(shards[0].indptr, shards[0].indices, shards[0].weights)
    indptr = np.concatenate([[0], *(np.diff(shard.indptr) for shard in shards)]).cumsum()
    weights = [shard.weights for shard in shards if shard.weights is not None]
    columns = np.concatenate(map_on_threads(compute_global_columns, shards))
    return CsrRows(indptr, columns, np.concatenate(weights) if weights else None)
