"""Stream a large k-NN graph with planted classes into edge files, with shuffled ids and rows.

    python -m bench.generate DIRECTORY --nodes 1e7 [--format csv] [--ids text]

One point lies at random in each cell of a 4-dimensional grid, and is joined to its 9 nearest among
the 80 cells around it, so the mean degree is a little over 10. Each edge is listed once. Classes
are drawn from the posterior of ten Gaussians, so they overlap. A point's position and class follow
from its id alone: `compute_true_classes` needs no file.

Slabs of the grid scatter their edges at random into parts on disk, and each part is then shuffled.
Memory holds one slab or one part for each thread.
"""

import argparse
import itertools
import math
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from measureprop.core.threads import map_on_threads
from measureprop.jit.decorators import inline, kernel

DIMENSIONS = 4
NEIGHBOR_COUNT = 9
CLASSES = 10
SEED_FRACTION = 0.001
TEXT_PREFIX = "n"

_CLASS_WIDTH = 0.11  # The Gaussians' standard deviation, in a unit cube.
_CENTERS = np.random.default_rng(3).uniform(0.1, 0.9, (CLASSES, DIMENSIONS))
_SLAB_CELLS = 5_000_000
_PART_NODES = 2_000_000
_TILE = 512
_ROUNDS = 4
_EDGE = np.dtype([("source", "u4"), ("target", "u4"), ("weight", "f4")])


@inline
def _hash_value(value, stream):
    bits = (np.uint64(value) * np.uint64(64) + np.uint64(stream)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(1))


@inline
def _draw_uniform(value, stream):
    return ((_hash_value(value, stream) >> 11) + 0.5) * 2.0**-52


@kernel
def _permute_in_place(values, n, half_bits, forward):
    """A Feistel network, applied again until the value falls below `n`: a bijection on 0..n-1."""
    mask = (1 << half_bits) - 1
    for i in range(len(values)):
        value = values[i]
        while True:
            left, right = value >> half_bits, value & mask
            for step in range(_ROUNDS):
                stream = 32 + (step if forward else _ROUNDS - 1 - step)
                left, right = right, left ^ (_hash_value(right, stream) & mask)
            value = (right << half_bits) | left
            if value < n:
                break
        values[i] = value


@inline
def _compute_point(cell, side, point):
    remainder = cell
    for axis in range(DIMENSIONS):
        point[axis] = remainder % side + _draw_uniform(cell, axis)
        remainder //= side


@kernel
def _fill_points(first, n, side, points):
    for i in range(points.shape[1]):
        if 0 <= first + i < n:
            _compute_point(first + i, side, points[:, i])


@inline
def _fill_squared_distances(points, index, offset, count, squares):
    for i in range(count):
        squares[i] = 0
    for axis in range(DIMENSIONS):
        coordinates, neighbor_coordinates = points[axis, index:], points[axis, index + offset :]
        for i in range(count):
            squares[i] += (coordinates[i] - neighbor_coordinates[i]) * (
                coordinates[i] - neighbor_coordinates[i]
            )


@kernel
def _fill_radii(points, first, offsets, radii):
    """The squared distance to each point's last neighbor."""
    squares, best = np.empty(_TILE, np.float32), np.empty((NEIGHBOR_COUNT, _TILE), np.float32)
    for tile in range(0, len(radii), _TILE):
        count = min(_TILE, len(radii) - tile)
        best.fill(np.inf)
        for offset in offsets:
            _fill_squared_distances(points, first + tile, offset, count, squares)
            for rank in range(NEIGHBOR_COUNT):
                nearest = best[rank]
                for i in range(count):
                    a, b = nearest[i], squares[i]
                    nearest[i], squares[i] = (a if a < b else b), (b if a < b else a)
        for i in range(count):
            radii[tile + i] = best[NEIGHBOR_COUNT - 1, i]


@kernel
def _fill_edges(points, first, n_cells, offsets, radii, ids, edges):
    """List each pair in which one point is among the other's nearest; return the count."""
    squares, size = np.empty(_TILE, np.float32), 0
    for tile in range(0, n_cells, _TILE):
        for offset in offsets:
            count = min(_TILE, n_cells - tile, len(ids) - tile - offset)
            _fill_squared_distances(points, first + tile, offset, count, squares)
            for i in range(count):
                u, v = np.uint64(tile + i), np.uint64(tile + i + offset)
                radius = max(radii[u], radii[v])
                edge = edges[size]
                edge.source, edge.target, edge.weight = ids[u], ids[v], squares[i] / radius
                size += squares[i] <= radius
    return size


@kernel
def _scatter_edges(edges, salt, end_offsets, scattered):
    """Group `edges` by a random part, each with a random direction and a Gaussian weight."""
    for i in range(len(edges)):
        end_offsets[(_hash_value(salt + i, 8) >> 31) * len(end_offsets) >> 32] += 1
    total = 0
    for part in range(len(end_offsets)):
        end_offsets[part], total = total, total + end_offsets[part]
    for i in range(len(edges)):
        bits, edge = _hash_value(salt + i, 8), edges[i]
        part = (bits >> 31) * len(end_offsets) >> 32
        out, swap = scattered[end_offsets[part]], (edge.source ^ edge.target) * (bits & 1)
        out.source, out.target = edge.source ^ swap, edge.target ^ swap
        out.weight = np.exp(np.float32(-4) * edge.weight)
        end_offsets[part] += 1


@kernel
def _shuffle_rows(rows, salt):
    for i in range(len(rows) - 1, 0, -1):
        j = (_hash_value(salt + i, 9) >> 32) * (i + 1) >> 31
        for column in range(3):
            rows[i, column], rows[j, column] = rows[j, column], rows[i, column]


@kernel
def _fill_classes(cells, side, centers, classes):
    point, odds = np.empty(DIMENSIONS, np.float32), np.empty(CLASSES)
    for i in range(len(cells)):
        _compute_point(cells[i], side, point)
        total = 0.0
        for y in range(CLASSES):
            square = 0.0
            for axis in range(DIMENSIONS):
                square += (point[axis] / side - centers[y, axis]) ** 2
            total += np.exp(-square / (2 * _CLASS_WIDTH**2))
            odds[y] = total
        draw = _draw_uniform(cells[i], 10) * total
        for y in range(CLASSES - 1):
            classes[i] += odds[y] < draw


def _get_side_length(n):
    return math.ceil(n ** (1 / DIMENSIONS) - 1e-9)


def _permute_ids(values, n, forward):
    values = np.array(values, np.int64)
    if len(values) and not 0 <= values.min() <= values.max() < n:
        raise ValueError(f"ids must lie in 0..{n - 1}")
    _permute_in_place(values, n, ((n - 1).bit_length() + 1) // 2, forward)
    return values


def compute_true_classes(ids, n):
    """The planted class (int8) of each id, integer or text, in the graph of `n` nodes."""
    if isinstance(ids, pa.Array | pa.ChunkedArray):
        if not pa.types.is_integer(ids.type):
            ids = pc.utf8_ltrim(ids, TEXT_PREFIX).cast(pa.int64())
        ids = ids.to_numpy()
    classes = np.zeros(len(ids), np.int8)
    _fill_classes(_permute_ids(ids, n, False), _get_side_length(n), _CENTERS, classes)
    return classes


def _generate_slab(start, stop, n, n_parts):
    """Return the edges from cells ``start:stop``, grouped by part, and each part's end offset."""
    side = _get_side_length(n)
    steps = np.array(list(itertools.product((-1, 0, 1), repeat=DIMENSIONS)))
    offsets = np.setdiff1d(steps @ side ** np.arange(DIMENSIONS), [0])
    halo = int(offsets[-1])
    ids = _permute_ids(np.arange(start, min(stop + halo, n)), n, True)
    points = np.full((DIMENSIONS, len(ids) + 2 * halo), 1e9, np.float32)  # Absent cells are far away.
    _fill_points(start - halo, n, side, points)
    radii = np.empty(len(ids), np.float32)
    _fill_radii(points, halo, offsets, radii)
    edges = np.empty(2 * NEIGHBOR_COUNT * len(ids), _EDGE)  # Only the pages that are filled take memory.
    size = _fill_edges(points, halo, stop - start, offsets[offsets > 0], radii, ids, edges)
    end_offsets, scattered = np.zeros(n_parts, np.int64), np.empty(size, _EDGE)
    _scatter_edges(edges[:size], start * 64, end_offsets, scattered)
    return scattered, end_offsets


def write_columns(file, columns, text_ids):
    table = {}
    for name, values in columns.items():
        is_id = name in ("source", "target", "id")
        table[name] = pa.array(values.astype(np.int64) if is_id else values)
        if is_id and text_ids:
            table[name] = pc.binary_join_element_wise(TEXT_PREFIX, table[name].cast(pa.string()), "")
    table = pa.table(table)
    if file.suffix == ".csv":
        pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(quoting_style="none"))
        return
    packed = {field.name: "DELTA_BINARY_PACKED" for field in table.schema if field.type == pa.int64()}
    codec = "zstd" if text_ids else "none"
    pyarrow.parquet.write_table(table, file, use_dictionary=False, column_encoding=packed, compression=codec)


def generate_graph(directory, n, file_format="parquet", text_ids=False):
    """Write ``edges/part-*`` and ``seeds.csv`` into `directory`, and return the number of edge rows."""
    directory = Path(directory)
    (directory / "edges").mkdir(parents=True)
    (scattered := directory / "dealt").mkdir()
    n_parts = max(math.ceil(n / _PART_NODES), 2)
    starts = np.linspace(0, n, 2 * math.ceil(n / _SLAB_CELLS / 2) + 1).astype(int).tolist()

    def scatter_slab(slab):
        edges, end_offsets = _generate_slab(starts[slab], starts[slab + 1], n, n_parts)
        for part, segment in enumerate(np.split(edges, end_offsets[:-1])):
            segment.tofile(scattered / f"{part}-{slab}")

    def write_part(part):
        segments = [scattered / f"{part}-{slab}" for slab in range(len(starts) - 1)]
        edges = np.concatenate([np.fromfile(segment, np.uint32) for segment in segments])
        for segment in segments:
            segment.unlink()
        _shuffle_rows(edges.reshape(-1, 3), part << 32)
        edges = edges.view(_EDGE)
        file = directory / "edges" / f"part-{part:05d}.{file_format}"
        write_columns(file, {name: edges[name] for name in _EDGE.names}, text_ids)
        return len(edges)

    map_on_threads(scatter_slab, range(len(starts) - 1))
    n_rows = sum(map_on_threads(write_part, range(n_parts)))
    shutil.rmtree(scattered)
    seeds = np.random.default_rng(0).choice(n, max(round(n * SEED_FRACTION), 1), replace=False)
    write_columns(directory / "seeds.csv", {"id": seeds, "label": compute_true_classes(seeds, n)}, text_ids)
    return n_rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--nodes", type=float, default=1e6)
    parser.add_argument("--format", choices=("parquet", "csv"), default="parquet")
    parser.add_argument("--ids", choices=("integer", "text"), default="integer")
    args = parser.parse_args()
    n = int(args.nodes)
    if not 1000 <= n < 2**31:
        parser.error("--nodes must be from 1000 to 2**31 - 1")
    if (args.directory / "edges").exists():
        parser.error(f"{args.directory / 'edges'} exists already")
    start_time = time.perf_counter()
    n_rows = generate_graph(args.directory, n, args.format, args.ids == "text")
    seconds = time.perf_counter() - start_time
    print(f"{n:,} nodes, {n_rows:,} edge rows, mean degree {2 * n_rows / n:.2f}, in {seconds:.1f} s")


if __name__ == "__main__":
    main()
