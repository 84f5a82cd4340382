"""The threaded CSR operations agree with NumPy and scipy, at any thread count."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from measureprop.core.csr import group_edges, merge_duplicates, permute_rows
from measureprop.core.parallel import accumulate_in_place
from measureprop.core.threads import use_threads
from measureprop.ordering.components import find_components
from measureprop.ordering.multilevel import coarsening
from measureprop.ordering.selection import compute_ordering
from measureprop.partition.ids.ranks import RankIndex
from tests.ordering.graphs import count_ghost_rows, make_knn_graph, make_random_graph, make_streamed_pattern

N_NODES = 150_000


def make_skewed_edges():
    """Return enough edges for several chunks and row ranges. Row lengths range from 0 to thousands."""
    rng = np.random.default_rng(0)
    sources, targets = (N_NODES * rng.random((2, 600_000)) ** 4).astype(np.uint32)
    return sources, targets, rng.integers(1, 100, len(sources)).astype(np.float32)


def convert_to_scipy(rows):
    return sp.csr_array((rows.weights, rows.columns, rows.indptr), (len(rows.indptr) - 1, N_NODES))


@pytest.mark.parametrize("threads", [1, 32])
def test_grouping_is_stable_and_merging_matches_scipy(threads):
    sources, targets, weights = make_skewed_edges()
    with use_threads(threads):
        rows = group_edges(N_NODES, sources, targets, weights, mirror=False)
        assert np.array_equal(rows.columns, targets[np.argsort(sources, kind="stable")])
        rows, first_duplicate, _ = merge_duplicates(rows, "sum")
        pattern = group_edges(N_NODES, sources, targets, None, mirror=False)
        multiplicities = merge_duplicates(pattern, "max", count_entries=True).multiplicities
    expected, counts = (
        sp.csr_array((values, (sources, targets)), (N_NODES, N_NODES)) for values in (weights, weights**0)
    )
    for actual, reference in zip(rows, (expected.indptr, expected.indices, expected.data), strict=True):
        assert np.array_equal(actual, reference)
    assert np.array_equal(multiplicities, counts.data)
    assert first_duplicate == min(zip(*(counts > 1).nonzero(), strict=True))


def test_permutation_matches_scipy():
    rows = merge_duplicates(group_edges(N_NODES, *make_skewed_edges(), mirror=False), "sum").rows
    old_of_new = np.random.default_rng(1).permutation(N_NODES).astype(np.int32)
    with use_threads(32):
        permuted = permute_rows(rows, old_of_new, np.argsort(old_of_new).astype(np.int32))
    assert (convert_to_scipy(permuted) != convert_to_scipy(rows)[old_of_new][:, old_of_new]).nnz == 0


@pytest.mark.parametrize("length", [0, 1, 2**17, 2**18 + 1])
def test_accumulation_matches_cumsum(length):
    values = np.random.default_rng(0).integers(9, size=length)
    expected = np.cumsum(values)
    accumulate_in_place(values)
    assert np.array_equal(values, expected)


@pytest.mark.parametrize("key_limit", [10**6, 2**62])
def test_concurrent_rank_index_matches_unique(key_limit):
    chunks = np.random.default_rng(0).integers(key_limit, size=(40, 1, 20_000))
    with use_threads(32):
        ranks = RankIndex.from_chunks(chunks.__getitem__, len(chunks), 0, key_limit, chunks.size, 2**20)
    keys, expected = np.unique(chunks, return_inverse=True)
    assert np.array_equal(ranks.select_keys(0, ranks.n_keys), keys)
    assert np.array_equal(ranks.rank_keys(chunks), expected.reshape(chunks.shape))


def test_concurrent_components_match_scipy():
    matrix = make_random_graph(N_NODES, N_NODES * 3 // 5)
    with use_threads(32):
        assert np.array_equal(
            find_components(make_streamed_pattern(matrix, 32)), connected_components(matrix)[1]
        )


def test_batched_coarsening_is_deterministic_and_keeps_its_quality(monkeypatch):
    matrix = make_knn_graph(60_000)
    blocks = make_streamed_pattern(matrix, 8)
    serial = compute_ordering(blocks, "cluster").old_of_new
    monkeypatch.setattr(coarsening, "_MIN_BATCH_NODES", 16)
    orders = []
    for threads in (1, 32):
        with use_threads(threads):
            orders.append(compute_ordering(blocks, "cluster").old_of_new)
    assert np.array_equal(*orders)
    assert count_ghost_rows(matrix, orders[0]) < 1.15 * count_ghost_rows(matrix, serial)
