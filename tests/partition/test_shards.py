import json

import numpy as np
import pytest
import scipy.sparse as sp

from measureprop.partition.balance import choose_shard_count, compute_shard_bounds
from measureprop.partition.ghosts import compute_global_columns, localize_columns
from measureprop.partition.in_memory.matrix import build_from_matrix
from measureprop.partition.locality import compute_adjacency_histograms, compute_locality_statistics
from measureprop.partition.options import BuildOptions
from tests.ordering.graphs import (
    make_knn_graph,
    make_path_graph,
    make_star_graph,
    permute_matrix,
    shuffle_matrix,
)


@pytest.mark.parametrize("ordering", ["none", "rcm", "auto"])
def test_shards_are_balanced_for_hub_and_path(ordering):
    matrix = sp.block_diag([make_star_graph(50_001), make_path_graph(100_000)], format="csr")
    assert (
        compute_locality_statistics(build_from_matrix(matrix, BuildOptions(ordering=ordering, shards=8)))[
            "imbalance"
        ]
        < 1.1
    )


def test_oversized_row_leaves_other_shards_balanced():
    indptr = np.cumsum([0, 10**6, *[1] * 700])
    assert compute_shard_bounds(indptr, 8).tolist() == [0, *range(1, 702, 100)]


def test_bounds_snap_to_coarsest_boundary_within_tolerance():
    indptr = np.arange(1001) * 5
    coarse, fine = np.array([0, 300, 510, 1000]), np.array([0, 300, 499, 510, 1000])
    assert compute_shard_bounds(indptr, 2, [coarse, fine]).tolist() == [0, 510, 1000]
    assert compute_shard_bounds(indptr, 2, [coarse[:2], fine]).tolist() == [0, 499, 1000]
    assert compute_shard_bounds(indptr, 2, [coarse[:2]]).tolist() == [0, 500, 1000]


def test_shard_bounds_separate_communities():
    sizes = [1010, 995, 1000, 995]
    matrix = shuffle_matrix(sp.block_diag([make_knn_graph(size) for size in sizes], format="csr"))
    graph = build_from_matrix(matrix, BuildOptions(shards=4))
    assert sorted(np.diff(graph.bounds)) == sorted(sizes) and graph.ghost_counts.sum() == 0


def test_default_shard_count_grows_sublinearly():
    assert [choose_shard_count(n, 10 * n) for n in (0, 10**5, 10**6, 10**8)] == [1, 1, 4, 128]


@pytest.mark.parametrize("start", [0, 500, 2**31 - 101])
def test_localize_columns_lists_each_ghost_once(start):
    rng = np.random.default_rng(0)
    columns = rng.choice([0, 7, 2**31 - 2, *range(max(start - 20, 0), start + 100)], 800).astype(np.uint32)
    shard = localize_columns(start, start + 80, np.arange(0, 801, 10), columns, None)
    assert shard.ghosts.tolist() == sorted(set(columns.tolist()) - set(range(start, start + 80)))
    assert np.array_equal(compute_global_columns(shard), columns)


def test_statistics_and_histograms_match_direct_counts():
    matrix = make_knn_graph(1000)
    graph = build_from_matrix(matrix, BuildOptions(ordering="cluster", shards=5))
    ordered = permute_matrix(matrix, np.concatenate([graph.read_input_rows(k) for k in range(5)])).tocoo()
    reader, owner = (np.searchsorted(graph.bounds, endpoints, "right") for endpoints in ordered.coords)
    statistics = json.loads(json.dumps(compute_locality_statistics(graph)))
    assert statistics["ghost_rows"] == len(
        set(zip(reader[reader != owner], ordered.col[reader != owner], strict=True))
    )
    assert statistics["crossing_share"] == pytest.approx(np.mean(reader != owner))
    assert statistics["median_span"] == int(np.median(np.abs(ordered.row - ordered.col)))
    for pattern, edges in zip(
        compute_adjacency_histograms(graph, 10), (matrix.tocoo(), ordered), strict=True
    ):
        assert np.array_equal(pattern, np.histogram2d(*edges.coords, bins=np.arange(0, 1001, 100))[0])
