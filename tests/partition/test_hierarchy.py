import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial import cKDTree

import measureprop as mp
from measureprop.core.errors import StoreError
from measureprop.core.threads import use_threads
from measureprop.io.storage.graph_store import StoredGraph
from measureprop.partition.hierarchy import aggregation, build, loading
from tests.partition.levels import read_matrix, read_prolongation

N = 2000


def make_edges(kind):
    """Return (source, target, weight) rows: a graph of `N` nodes, a ring of 200, and paths of 2 nodes."""
    rng = np.random.default_rng(0)
    points = rng.random((N, 2))
    targets = {
        "geometric": cKDTree(points).query(points, 6)[1][:, 1:],
        "expander": rng.integers(N, size=(N, 5)),
        "star": np.zeros((N, 1), int),
    }[kind]
    edges = np.column_stack([np.repeat(np.arange(N), targets.shape[1]), targets.ravel()])
    ring = N + np.column_stack([np.arange(200), np.roll(np.arange(200), 1)])
    edges = np.concatenate([edges, ring, N + 200 + np.arange(20).reshape(-1, 2)])
    return [
        (int(a), int(b), float(w)) for (a, b), w in zip(edges, rng.uniform(0.1, 1, len(edges)), strict=True)
    ]


def assert_galerkin_levels(graph, levels, degree_power=0.0):
    """Check that aggregates partition the large components, and that each level is ``PᵀWP``."""
    weights = read_matrix(graph)
    weights = (weights + weights.T) / 2
    scale = sp.diags_array(np.maximum(weights.sum(axis=1), 1e-30) ** -degree_power)
    weights = scale @ weights @ scale
    components = np.concatenate([graph.read_components(k) for k in range(graph.n_shards)])
    is_large = np.bincount(components)[components] >= build.MIN_COMPONENT_NODES
    np.testing.assert_array_equal(read_prolongation(levels[0]).sum(axis=1), is_large)
    membership = sp.csr_array((np.ones(len(components)), (np.arange(len(components)), components)))
    for level in levels:
        prolongation = read_prolongation(level)
        weights, membership = prolongation.T @ weights @ prolongation, prolongation.T @ membership
        weights -= sp.diags_array(weights.diagonal())
        assert abs(read_matrix(level) - weights).max() <= 1e-5 * weights.max()
        assert ((membership > 0).sum(axis=1) == 1).all()
    assert levels[-1].n_nodes <= 100
    assert sum(level.n_edges for level in levels) <= 0.7 * graph.edge_counts.sum()


@pytest.mark.parametrize("kind", ["geometric", "expander", "star"])
@pytest.mark.parametrize(("shards", "directed"), [(1, False), (5, False), (3, True)])
def test_stored_levels_are_galerkin_products(kind, shards, directed, tmp_path):
    graph = mp.build(make_edges(kind), tmp_path, shards=shards, directed=directed)
    assert_galerkin_levels(graph, graph.read_hierarchy())


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return mp.build(make_edges("geometric"), tmp_path_factory.mktemp("hierarchy"), shards=2)


def test_large_scaled_levels_are_independent_of_thread_count(store, monkeypatch):
    monkeypatch.setattr(aggregation, "_MIN_RANGE_EDGES", 1000)
    monkeypatch.setattr(build, "LARGE_LEVEL_NODES", 1000)
    monkeypatch.setattr(build, "_BATCH_GHOSTS", 1)
    hierarchies = []
    for threads in (1, 4):
        with use_threads(threads):
            hierarchies.append(build.build_hierarchy(store, options=build.HierarchyOptions(degree_power=0.5)))
    assert_galerkin_levels(store, hierarchies[0], 0.5)
    for first, second in zip(*hierarchies, strict=True):
        assert (read_matrix(first) != read_matrix(second)).nnz == 0


@pytest.mark.parametrize("max_in_memory_edges", [0, 10**6])
def test_store_without_hierarchy_gives_identical_result(
    store, max_in_memory_edges, tmp_path, client, monkeypatch
):
    seeds, path = {0: "a", 1: "b", 2: "a"}, shutil.copytree(store.path, tmp_path / "copy")
    shutil.rmtree(StoredGraph(path).hierarchy_directory)
    monkeypatch.setattr(loading, "_MAX_IN_MEMORY_EDGES", max_in_memory_edges)
    result, expected = (
        mp.propagate(path, seeds, rule="argmax", client=client),
        mp.propagate(store, seeds, rule="argmax"),
    )
    assert result.n_iter == expected.n_iter < 60
    np.testing.assert_array_equal(result.distributions, expected.distributions)


def test_workers_store_the_same_hierarchy(store, tmp_path, client, monkeypatch):
    monkeypatch.setattr("measureprop.api.build._MIN_CLUSTER_EDGES", 0)
    graph = mp.build(store, tmp_path, client=client)
    entries = [[level.shard_entries for level in built.read_hierarchy()] for built in (graph, store)]
    assert entries[0] == entries[1]


def test_corrupt_level_is_reported(store, tmp_path):
    graph = StoredGraph(shutil.copytree(store.path, tmp_path / "copy"))
    chunk = Path(graph.hierarchy_directory, "1", "00000", "aggregates", "c.0")
    chunk.write_bytes(chunk.read_bytes()[::-1])
    for read_store in (graph.verify, lambda: mp.propagate(graph, {0: "a", 1: "b"})):
        with pytest.raises(StoreError, match=r"aggregates.*checksum"):
            read_store()


def test_append_keeps_aggregates_except_across_components(store, tmp_path):
    cut_edges = [(N, N + 199), (N + 4, N + 5)]  # Separates 5 nodes from the ring.
    graph = mp.build([store, [(0, 5000, 1.0), (5000, 5001, 1.0)]], tmp_path, remove=cut_edges)
    assert_galerkin_levels(graph, graph.read_hierarchy())
    previous_nodes = np.concatenate([graph.read_previous_nodes(k) for k in range(graph.n_shards)])
    old, new = (read_prolongation(built.read_hierarchy()[0]) for built in (store, graph))
    overlaps = old[previous_nodes[previous_nodes >= 0]].T @ new[np.flatnonzero(previous_nodes >= 0)]
    assert (overlaps > 0).sum(axis=1).max() == 1


def test_stored_fixture_opens_with_its_hierarchy():
    graph = StoredGraph(Path(__file__).parents[1] / "fixtures" / "hierarchy.zarr")
    graph.verify()
    assert_galerkin_levels(graph, graph.read_hierarchy())
