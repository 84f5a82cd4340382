import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

import measureprop as mp
from measureprop.core.threads import use_threads
from measureprop.ordering.blocks import BlockedPattern, invert_permutation
from measureprop.ordering.components import find_components
from measureprop.ordering.selection import compute_ordering
from measureprop.partition.options import ORDERINGS
from tests.ordering.graphs import (
    count_ghost_rows,
    make_knn_graph,
    make_path_graph,
    make_random_graph,
    make_star_graph,
    make_streamed_pattern,
    permute_matrix,
    shuffle_matrix,
)

EDGE_CASE_GRAPHS = {
    "one node": lambda: sp.csr_array((1, 1)),
    "no edges": lambda: sp.csr_array((3000, 3000)),
    "only loops": lambda: sp.eye_array(2000, format="csr"),
    "pairs": lambda: sp.kron(sp.eye_array(3000), make_path_graph(2), format="csr"),
    "star": lambda: shuffle_matrix(make_star_graph(30_000)),
    "clique": lambda: sp.csr_array(np.ones((300, 300))),
    "path": lambda: shuffle_matrix(make_path_graph(10_000)),
    "fragments": lambda: make_random_graph(20_000, 9_000),
    "expander": lambda: make_random_graph(8_000, 40_000),
}


def compute_bandwidth(matrix, old_of_new):
    edges = permute_matrix(matrix, old_of_new).tocoo()
    return np.abs(edges.row - edges.col).max()


def make_resident_pattern(matrix):
    return BlockedPattern.from_csr(matrix.indptr, matrix.indices)


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_every_method_returns_a_permutation(name):
    matrix = EDGE_CASE_GRAPHS[name]()
    for method in ORDERINGS:
        assert np.array_equal(np.sort(mp.order(matrix, method)), np.arange(matrix.shape[0]))


@pytest.mark.parametrize("name", EDGE_CASE_GRAPHS)
def test_components_match_scipy(name):
    matrix = EDGE_CASE_GRAPHS[name]()
    count, expected = connected_components(matrix)
    blocks = make_streamed_pattern(matrix, 7)
    for actual in (find_components(blocks), compute_ordering(blocks, "rcm").components):
        assert actual.max() + 1 == count == len(set(zip(actual.tolist(), expected.tolist(), strict=True)))


def test_rcm_bandwidth_is_comparable_to_scipy():
    line, matrix = shuffle_matrix(make_path_graph(500)), make_knn_graph(20_000)
    assert compute_bandwidth(line, mp.order(line, "rcm")) == 1
    assert compute_bandwidth(matrix, mp.order(matrix, "rcm")) <= 1.2 * compute_bandwidth(
        matrix, reverse_cuthill_mckee(matrix)
    )


@pytest.mark.parametrize("seed", range(5))
def test_greedy_matches_dense_reference(seed):
    matrix = make_random_graph(80, 60 * (seed + 1), seed)
    shared = (matrix @ matrix).toarray()
    expected = [0]
    while len(expected) < 80:
        shared[:, expected[-1]] = -1
        expected.append(int(shared[expected[-1]].argmax()))
    assert mp.order(matrix, "greedy").tolist() == expected


def test_cluster_order_has_fewer_ghosts_than_rcm():
    matrix = make_knn_graph(60_000)
    rcm = count_ghost_rows(matrix, mp.order(matrix, "rcm"))
    assert count_ghost_rows(matrix, mp.order(matrix)) < 0.4 * rcm
    assert (
        count_ghost_rows(matrix, compute_ordering(make_streamed_pattern(matrix, 20), "cluster").old_of_new)
        < 0.4 * rcm
    )


def test_lattice_ghost_count_is_near_optimal():
    lattice = sp.kronsum(make_path_graph(200), make_path_graph(200), format="csr")
    squares = 2 * 6 * 200
    for matrix in (lattice, shuffle_matrix(lattice)):
        assert count_ghost_rows(matrix, mp.order(matrix, "cluster")) < 1.4 * squares


def test_cluster_boundaries_nest():
    levels = compute_ordering(make_resident_pattern(make_knn_graph(20_000)), "cluster").boundaries
    assert len(levels) > 1
    for coarse, fine in itertools.pairwise(levels):
        assert (coarse[0], coarse[-1]) == (0, 20_000)
        assert (np.diff(fine) > 0).all() and np.isin(coarse, fine).all()


def test_cluster_order_is_independent_of_threads_and_workers(tmp_path):
    from distributed import Client

    blocks = make_streamed_pattern(make_knn_graph(20_000), 6)
    with use_threads(1):
        expected = compute_ordering(blocks, "cluster").old_of_new
    with use_threads(5):
        assert np.array_equal(compute_ordering(blocks, "cluster").old_of_new, expected)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:

        def map_on_workers(function, items):
            return client.gather(client.map(function, items, pure=False))

        actual = compute_ordering(blocks, "cluster", map_function=map_on_workers, scratch_directory=tmp_path)
    assert np.array_equal(actual.old_of_new, expected)
    assert not list(tmp_path.iterdir())


def test_auto_selects_expected_method():
    def select_method(matrix, **options):
        return compute_ordering(make_resident_pattern(matrix), "auto", **options).method

    matrix = make_knn_graph(60_000)
    assert select_method(matrix, sharded=False) == "rcm"
    assert select_method(make_knn_graph(5000), sharded=False) == "none"
    assert select_method(matrix, sharded=True) == "cluster"
    assert select_method(permute_matrix(matrix, mp.order(matrix, "rcm")), sharded=False) == "none"
    assert select_method(permute_matrix(matrix, mp.order(matrix)), sharded=True) == "none"
    assert select_method(make_path_graph(50_000), sharded=True) == "none"
    assert select_method(make_random_graph(60_000, 400_000), sharded=False) == "none"
    assert compute_ordering(make_streamed_pattern(matrix, 4), "auto", sharded=False).method == "cluster"


def test_direction_is_ignored():
    line = shuffle_matrix(make_path_graph(500))
    assert compute_bandwidth(line, mp.order(sp.triu(line), "rcm")) == 1


def test_invert_permutation_matches_argsort():
    old_of_new = np.random.default_rng(0).permutation(50)
    assert np.array_equal(invert_permutation(old_of_new), np.argsort(old_of_new))


def test_unknown_method_error_lists_choices():
    with pytest.raises(mp.InputError, match="auto, cluster, rcm, greedy, none"):
        mp.order(make_path_graph(3), "metis")
