"""Storage of a graph's vectors, for later neighbor queries by new points.

Vectors that were searched in memory are stored as one array, and indexed again when opened. Those that were
searched out of core are stored in *partitions*, each a range of cells, which are read on demand.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.errors import InputError, StoreError
from measureprop.io.storage import files
from measureprop.io.storage.arrays import ArrayEntry, make_corruption_error, read_array, write_arrays
from measureprop.io.storage.manifest import read_manifest, write_manifest
from measureprop.neighbors.coordinates import CoordinateMap
from measureprop.neighbors.knn.cells import Cells, Centroids, QueryBatch, split_queries
from measureprop.neighbors.knn.heaps import allocate_heaps, unpack_heaps
from measureprop.neighbors.options import NeighborOptions
from measureprop.neighbors.points import Points, as_points

KIND, VERSION = "set of vectors", 1

_PROBE_BYTES = 32  # Memory per (query, probed cell) pair while the pairs are grouped.


@dataclass(frozen=True)
class StoredCells:
    """Inverted-file search over `directory`. Partition p starts at cell ``cell_bounds[p]``."""

    directory: str
    shape: tuple[int, int]
    options: NeighborOptions
    space: CoordinateMap
    centroids: Centroids
    cell_bounds: list[int]
    entries: list[dict[str, ArrayEntry]]
    k: int
    n_probes: int
    use_float64: bool

    def read_partition_array(self, partition_index: int, name: str) -> np.ndarray:
        """Return a partition's ``points``, which are coordinates, or their ``rows``."""
        value_range = (0, self.shape[0] - 1) if name == "rows" else None
        directory = files.join_path(self.directory, str(partition_index))
        return read_array(directory, name, self.entries[partition_index][name], value_range=value_range)

    def read_partition(self, partition_index: int) -> Cells:
        directory = files.join_path(self.directory, str(partition_index))
        entries = self.entries[partition_index]
        points, rows = (self.read_partition_array(partition_index, name) for name in ("points", "rows"))
        cell_indices = read_array(
            directory, "homes", entries["homes"], value_range=(0, len(self.centroids) - 1)
        )
        dtypes = points.dtype.kind, rows.dtype, cell_indices.dtype
        shapes_match = rows.shape == cell_indices.shape and points.shape == (*rows.shape, self.shape[1])
        if not shapes_match or dtypes != ("f", np.int32, np.uint16):
            raise make_corruption_error(directory, "holds arrays with inconsistent shapes or dtypes")
        cells = Cells(self.centroids, points, rows, cell_indices)
        cells.use_float64 = self.use_float64
        return cells

    def search_partitions(
        self, queries: np.ndarray, rows: np.ndarray, budget_bytes: int, first_partition: int = 0
    ) -> np.ndarray:
        """Return the heaps of `queries`, which are coordinates. Query i does not match ``rows[i]``."""
        heaps = allocate_heaps(len(queries), self.k)

        def search_block(block: slice) -> None:
            batch = QueryBatch(self.centroids, queries[block], rows[block], self.k, self.n_probes)
            for partition_index in np.roll(range(len(self.entries)), -first_partition).tolist():
                if batch.probes_cell_range(*self.cell_bounds[partition_index : partition_index + 2]):
                    self.read_partition(partition_index).search_batch(batch)
            heaps[block] = batch.heaps

        map_with_serial_blas(
            search_block, split_queries(len(queries), self.n_probes, budget_bytes // _PROBE_BYTES)
        )
        return heaps

    def find_neighbors(self, Q: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the nearest stored rows to each row of `Q`, and their distances."""
        queries = as_points(Q, n_features=self.shape[1])
        heaps = self.search_partitions(
            self.space.transform_points(queries), np.full(queries.shape[0], -1), 2**25
        )
        heaps[~self.space.compute_valid_mask(queries)] = allocate_heaps(1, self.k)
        neighbors, squared_distances = unpack_heaps(heaps)
        return neighbors, self.space.to_metric_distances(squared_distances)

    def commit_store(self, columns: list[str] | None) -> None:
        """Write the centroids and the manifest, which completes the store."""
        arrays = {"centres": self.centroids.vectors, "centre": self.space.center}
        cells = {"scale": self.space.scale, "cuts": self.cell_bounds, "parts": self.entries}
        search_settings = {"k": self.k, "probes": self.n_probes, "precise": self.use_float64}
        _write_store(self.directory, arrays, self.shape, self.options, columns, **cells, **search_settings)


def write_vectors(
    directory: str, points: Points, options: NeighborOptions, columns: list[str] | None
) -> None:
    """Store vectors that fit in memory. For precomputed distances only the shape is stored."""
    if options.metric == "precomputed":
        points = sparse.csr_array(points.shape)
    if points.dtype.kind == "f" and points.dtype.itemsize not in (4, 8):
        points = points.astype(np.float32 if points.dtype.itemsize < 4 else np.float64)
    arrays = {"points": points}
    if sparse.issparse(points):
        arrays = {"data": points.data, "indices": points.indices, "indptr": points.indptr}
    _write_store(directory, arrays, points.shape, options, columns)


def _write_store(
    directory: str,
    arrays: Any,
    shape: Any,
    options: NeighborOptions,
    columns: list[str] | None,
    **extra_keys: Any,
) -> None:
    body = {"shape": [int(size) for size in shape], "options": vars(options), "columns": columns}
    write_manifest(
        directory, KIND, VERSION, {**body, **extra_keys, "arrays": write_arrays(directory, arrays)}
    )


def open_vectors(directory: str) -> tuple[Points | StoredCells, NeighborOptions, list[str] | None]:
    """Return the vectors in `directory`, their graph's options, and their feature names, if any."""
    body = read_manifest(directory, KIND, VERSION)
    try:
        options, (n, n_features) = NeighborOptions(**body["options"]), body["shape"]
        arrays = {name: read_array(directory, name, entry) for name, entry in body["arrays"].items()}
        if "parts" in body:
            return _parse_stored_cells(directory, body, arrays, options), options, body["columns"]
        points = arrays.get("points")
        if points is None:
            csr = [np.array(arrays[name]) for name in ("data", "indices", "indptr")]
            points = sparse.csr_array(tuple(csr), shape=(n, n_features))
            points.check_format(full_check=True)
        return as_points(points), options, body["columns"]
    except StoreError:
        raise
    except (InputError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise make_corruption_error(
            directory, f"holds vectors that do not match its manifest ({error})"
        ) from None


def _parse_stored_cells(
    directory: str, body: dict[str, Any], arrays: dict[str, Any], options: NeighborOptions
) -> StoredCells:
    (n, n_features) = body["shape"]
    centroids = Centroids(arrays["centres"])
    cell_bounds = [int(bound) for bound in body["cuts"]]
    shapes_match = centroids.vectors.shape[1:] == arrays["centre"].shape == (n_features,)
    counts_valid = 0 < body["k"] <= options.n_neighbors and 0 < body["probes"] <= len(centroids) <= 2**16
    bounds_valid = all(0 <= bound <= len(centroids) for bound in cell_bounds)
    if not (shapes_match and counts_valid and bounds_valid and len(cell_bounds) == len(body["parts"]) + 1):
        raise ValueError("inconsistent sizes")
    space = CoordinateMap(options.metric, arrays["centre"], float(body["scale"]))
    search_settings = body["k"], body["probes"], bool(body["precise"])
    return StoredCells(
        directory, (n, n_features), options, space, centroids, cell_bounds, body["parts"], *search_settings
    )
