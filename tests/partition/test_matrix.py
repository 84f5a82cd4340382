import collections
import itertools

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop.core.errors import InputError
from measureprop.partition import edge_policy
from measureprop.partition.in_memory.matrix import build_from_edges, build_from_matrix
from measureprop.partition.options import BuildOptions
from tests.ordering.graphs import make_knn_graph, make_path_graph, shuffle_matrix


def convert_to_matrix(graph, transposed=False):
    """The graph's weights by input row, read through the `Graph` interface alone."""
    old_of_new = np.concatenate([graph.read_input_rows(k) for k in range(graph.n_shards)])
    rows, columns, weights = [], [], []
    for k in range(graph.n_shards):
        shard = graph.read_shard(k, transposed)
        assert (shard.indptr.dtype, shard.indices.dtype, shard.ghosts.dtype) == (
            np.int64,
            np.uint32,
            np.int64,
        )
        local_nodes = np.arange(shard.start, shard.stop)
        rows.append(np.repeat(local_nodes, np.diff(shard.indptr)))
        columns.append(np.concatenate([local_nodes, shard.ghosts])[shard.indices])
        weights.append(np.ones(len(shard.indices)) if shard.weights is None else shard.weights.astype(float))
    endpoints = old_of_new[np.concatenate(rows)], old_of_new[np.concatenate(columns)]
    matrix = sp.csr_array((np.concatenate(weights) * graph.weight_scale, endpoints), (graph.n_nodes,) * 2)
    assert matrix.nnz == graph.n_edges
    return matrix


def make_random_dense(seed=0, n=12):
    rng = np.random.default_rng(seed)
    return rng.integers(1, 9, (n, n)) * (rng.random((n, n)) < 0.3) * (1 - np.eye(n, dtype=int))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.float64, np.longdouble])
def test_graph_is_independent_of_format_and_dtype(dtype):
    dense = make_random_dense().astype(dtype)
    wide = sp.csr_array(dense)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    forms = [
        sp.coo_matrix(dense).asformat(name) for name in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr")
    ]
    for matrix in [dense, dense.tolist(), wide, *forms]:
        assert np.array_equal(
            convert_to_matrix(build_from_matrix(matrix)).toarray(), np.maximum(dense, dense.T)
        )


@pytest.mark.parametrize("seed", range(12))
def test_edge_policy_matches_reference(seed):
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(9, size=(2, 700 if seed % 4 == 0 else 40))
    weights = rng.integers(4, size=len(sources)).astype(float) if seed % 3 else None
    merges = {"max": max, "sum": sum, "mean": np.mean}
    for directed, duplicates, loops in itertools.product((False, True), merges, ("drop", "keep")):
        weights_by_edge = collections.defaultdict(list)
        for a, b, weight in zip(sources, targets, np.ones(999) if weights is None else weights, strict=False):
            if weight > 0 and (a != b or loops == "keep"):
                weights_by_edge[(a, b) if directed else (min(a, b), max(a, b))].append(weight)
        expected = np.zeros((10, 10))
        for pair, listed in weights_by_edge.items():
            expected[pair] = merges[duplicates](listed)
        expected = expected if directed else np.maximum(expected, expected.T)
        options = BuildOptions(directed, duplicates, loops, ("rcm", "cluster", "none")[seed % 3], seed + 1)
        graph = build_from_edges(10, sources, targets, weights, options)
        np.testing.assert_allclose(convert_to_matrix(graph).toarray(), expected, rtol=1e-6)
        np.testing.assert_allclose(convert_to_matrix(graph, transposed=True).toarray(), expected.T, rtol=1e-6)
        report = graph.report
        n_removed = (
            report["zero_weights_dropped"] + report["self_loops_dropped"] + report["duplicates_merged"]
        )
        assert report["edges_read"] - n_removed == len(weights_by_edge)
        assert report["components"] == connected_components(expected, connection="weak")[0]


def test_triangular_and_symmetric_inputs_have_equal_digests():
    dense = np.triu(make_random_dense()).astype(float)
    assert len({build_from_matrix(matrix).digest for matrix in (dense, dense.T, dense + dense.T)}) == 1


def test_symmetric_matrix_has_no_duplicates():
    dense = make_random_dense() + make_random_dense().T + np.eye(12)
    for duplicates in ("sum", "error"):
        graph = build_from_matrix(dense, BuildOptions(duplicates=duplicates))
        assert np.array_equal(convert_to_matrix(graph).toarray(), dense - np.eye(12))
        assert graph.report["self_loops_dropped"] == 12


def test_one_ulp_asymmetry_is_detected():
    matrix = make_knn_graph(60_000).copy()
    matrix.data[-1] = np.nextafter(np.float32(1), np.float32(2))
    assert (convert_to_matrix(build_from_matrix(matrix)) != matrix.maximum(matrix.T)).nnz == 0
    cycle = np.roll(np.eye(3), 1, axis=1)
    assert build_from_matrix(cycle).n_edges == 6


def test_duplicate_entries_are_summed_and_explicit_zeros_dropped():
    matrix = sp.csr_array(([1.0, 0.0, 2.0, 3.0], [1, 2, 1, 0], [0, 3, 4, 4]), shape=(3, 3))
    for form in (matrix, matrix.tocoo()):
        graph = build_from_matrix(form)
        assert np.array_equal(convert_to_matrix(graph).toarray(), matrix.toarray())
        assert (graph.report["zero_weights_dropped"], graph.report["components"]) == (1, 2)
    assert matrix.indices.tolist() == [1, 2, 1, 0]


def test_input_is_unmodified_and_not_copied_without_reordering():
    matrix = shuffle_matrix(sp.csr_array(make_random_dense() + make_random_dense().T, dtype=np.float32))
    matrix.indices = matrix.indices.astype(np.int32)
    before = matrix.copy()
    for ordering in ("rcm", "none"):
        shard = build_from_matrix(matrix, BuildOptions(ordering=ordering)).read_shard(0)
    assert np.shares_memory(shard.indices, matrix.indices) and np.shares_memory(shard.weights, matrix.data)
    assert np.array_equal(matrix.indices, before.indices) and np.array_equal(matrix.data, before.data)
    assert matrix.data.flags.writeable


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1, 1e300])
@pytest.mark.parametrize("limit", [0, 2**20])
def test_weights_round_trip_at_any_scale(scale, limit, monkeypatch):
    monkeypatch.setattr(edge_policy, "MAX_FLOAT64_EDGES", limit)
    dense = make_random_dense() * scale
    for matrix in (dense, np.maximum(dense, dense.T)):
        graph = build_from_matrix(matrix)
        assert graph.read_shard(0).weights.dtype == (np.float64 if limit else np.float32)
        np.testing.assert_allclose(convert_to_matrix(graph).toarray(), np.maximum(dense, dense.T), rtol=1e-7)
    equal = build_from_matrix((dense > 0) * scale)
    assert (equal.weighted, equal.weight_scale) == (False, scale)


def test_weights_do_not_underflow_or_overflow(monkeypatch):
    monkeypatch.setattr(edge_policy, "MAX_FLOAT64_EDGES", 0)
    weights = np.array([1.7e308, 1.7e308, 5e-324])
    graph = build_from_edges(
        3, np.array([0, 0, 1]), np.array([1, 1, 2]), weights, BuildOptions(duplicates="sum")
    )
    stored = graph.read_shard(0).weights
    assert len(stored) == 4 and stored.min() > 0 and stored.max() < 8 and np.isfinite(graph.weight_scale)


@pytest.mark.parametrize("weight", [np.nan, np.inf, -np.inf, -0.5])
def test_invalid_weight_error_names_row_and_column(weight):
    dense = make_random_dense().astype(float)
    dense[7, 3] = weight
    for matrix in (dense, sp.csc_array(dense), sp.coo_array(dense)):
        with pytest.raises(InputError, match=f"row 7, column 3 has weight {weight}"):
            build_from_matrix(matrix)
    with pytest.raises(InputError, match="row 1, column 2"):
        build_from_edges(3, np.array([0, 1]), np.array([1, 2]), np.array([1, weight]))


@pytest.mark.parametrize("form", ["csr", "csc", "bsr"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_corrupt_index_arrays_are_rejected(form, index_type):
    corruptions = [
        ("indices", 1, 5),
        ("indices", 1, -1),
        ("indptr", 0, 1),
        ("indptr", 2, 99),
        ("indptr", 5, 99),
    ]
    for name, index, value in corruptions:
        matrix = make_path_graph(5).asformat(form)
        setattr(matrix, name, getattr(matrix, name).astype(index_type))
        getattr(matrix, name)[index] = value
        with pytest.raises(InputError, match="corrupt"):
            build_from_matrix(matrix)


def test_corrupt_coordinates_are_rejected():
    matrix = make_path_graph(5).tocoo()
    matrix.row[0] = 10**9
    with pytest.raises(InputError, match="corrupt"):
        build_from_matrix(matrix)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((3, 4)), "square"),
        (np.ones(3), "square"),
        ([[0, 1], [1]], "square"),
        (np.ones((2, 2), complex), "real numbers"),
        (np.zeros((0, 0)), "0 rows"),
        (sp.coo_array((2**31, 2**31)), "2,147,483,647 nodes"),
        (sp.csr_array((4, 4)), "no edges"),
        (np.eye(4), "self-loops"),
    ],
)
def test_invalid_matrix_is_rejected(matrix, message):
    with pytest.raises(InputError, match=message):
        build_from_matrix(matrix)


def test_duplicate_edge_error_names_ids():
    with pytest.raises(InputError, match="'b' and 'c' is listed more than once"):
        endpoints = np.array([0, 1, 2]), np.array([1, 2, 1])
        build_from_edges(3, *endpoints, None, BuildOptions(duplicates="error"), pa.array(["a", "b", "c"]))


@pytest.mark.parametrize(
    "option",
    [{"duplicates": "min"}, {"self_loops": True}, {"ordering": None}, {"shards": 0}, {"shards": 2.5}],
)
def test_invalid_option_error_names_option(option):
    with pytest.raises(InputError, match=next(iter(option))):
        BuildOptions(**option)


def test_resharding_preserves_edges_and_changes_digest():
    dense = make_random_dense()
    graph = build_from_matrix(dense, BuildOptions(directed=True, ordering="rcm", shards=3))
    digest = graph.digest
    for n_shards in (1, 5, 40):
        resharded = graph.with_shard_count(n_shards)
        assert (
            resharded.n_shards == n_shards
            and resharded.digest != digest == resharded.with_shard_count(3).digest
        )
        assert np.array_equal(convert_to_matrix(resharded).toarray(), dense)
        assert np.array_equal(convert_to_matrix(resharded, transposed=True).toarray(), dense.T)


def test_resharding_with_reorder_reduces_ghosts():
    matrix = make_knn_graph(60_000)
    graph = build_from_matrix(matrix)
    resharded, reordered = graph.with_shard_count(16), graph.with_shard_count(16, reorder=True)
    assert (graph.report["ordering"], reordered.report["ordering"]) == ("rcm", "cluster")
    assert reordered.ghost_counts.sum() < resharded.ghost_counts.sum() / 2
    assert reordered.digest == build_from_matrix(matrix, BuildOptions(shards=16)).digest
    assert (convert_to_matrix(reordered) != matrix).nnz == 0


def test_ids_are_permuted_with_nodes_and_affect_digest():
    names = pa.array([f"n{row}" for row in range(50)])
    options, line = BuildOptions(ordering="rcm", shards=4), shuffle_matrix(make_path_graph(50))
    graphs = [build_from_matrix(line, options, ids) for ids in (None, names, names[::-1])]
    for graph in graphs:
        ids = pa.concat_arrays([graph.read_ids(k) for k in range(4)])
        assert graph.lookup_nodes(ids).tolist() == list(range(50))
        assert graph.lookup_nodes(np.array([-1, 50])).tolist() == [-1, -1]
    assert graphs[1].read_ids(2).to_pylist() == [f"n{row}" for row in graphs[1].read_input_rows(2)]
    assert len({graph.digest for graph in graphs}) == 3
