"""Neighbor graphs, compared with dense implementations of their definitions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from measureprop import InputError, neighbor_graph
from measureprop.neighbors.knn import index


def make_clusters(seed, n=150):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 4)) + 9 * rng.normal(size=(5, 4))[rng.integers(5, size=n)]


def compute_dense_knn(X, k, metric="euclidean"):
    """Return all pairwise distances, each row's k-th distance, and the k-NN mask."""
    distances = cdist(X, X, metric) + np.diag(np.full(len(X), np.inf))
    radii = np.sort(distances, axis=1)[:, k - 1 : k]
    return distances, radii, distances <= radii


@pytest.mark.parametrize("seed", range(3))
def test_weights_match_definitions(seed):
    X = make_clusters(seed)
    distances, radii, knn_mask = compute_dense_knn(X, 6)
    self_tuning = knn_mask * np.exp(-4 * (distances / radii) ** 2)
    angles, _, cosine_mask = compute_dense_knn(X, 6, "cosine")
    for options, expected in [
        ({}, (self_tuning + self_tuning.T) / 2),
        ({"weights": "unit"}, knn_mask | knn_mask.T),
        ({"kind": "mutual", "weights": "unit"}, knn_mask & knn_mask.T),
        ({"width": 1.5}, (knn_mask | knn_mask.T) * np.exp(-(distances**2) / 4.5)),
        ({"kind": "radius", "radius": 4, "weights": "unit"}, distances <= 4),
        ({"metric": "cosine", "weights": "cosine"}, np.where(cosine_mask | cosine_mask.T, 1 - angles, 0)),
    ]:
        graph = neighbor_graph(X, n_neighbors=6, **options)
        np.testing.assert_allclose(graph.toarray(), expected, atol=1e-6, err_msg=str(options))
        assert (graph != graph.T).nnz == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kd_trees", [False, True])
def test_spanning_tree_is_minimal(seed, kd_trees, monkeypatch):
    if kd_trees:
        monkeypatch.setattr(index, "_MIN_TREE_ROWS", 0)
        monkeypatch.setattr(index, "_MIN_GROUP_TREE_QUERIES", 10)
    X = np.round(make_clusters(seed)) if seed % 2 else make_clusters(seed)  # Rounding creates duplicates.
    tree, lengths = neighbor_graph(X, kind="mst", n_neighbors=3), cdist(X, X) + 1
    assert tree.nnz == 2 * (len(X) - 1)
    assert connected_components(tree)[0] == 1
    assert lengths[tree.nonzero()].sum() / 2 == pytest.approx(minimum_spanning_tree(lengths).sum())


def test_precomputed_neighbors_give_same_graph():
    X = make_clusters(5)
    distances = cdist(X, X)
    neighbors = distances.argsort(axis=1)[:, :11]  # Includes the row itself, as most libraries do.
    neighbor_distances = np.take_along_axis(distances, neighbors, axis=1)
    matrix = sparse.csr_array((neighbor_distances.ravel(), neighbors.ravel(), np.arange(len(X) + 1) * 11))
    for source in distances, matrix, (neighbors, neighbor_distances):
        graph = neighbor_graph(source, metric="precomputed")
        np.testing.assert_allclose(graph.toarray(), neighbor_graph(X).toarray(), atol=1e-6)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize("k", [1, 2, 10])
def test_duplicate_rows_stay_connected(convert, k):
    X = np.random.default_rng(6).normal(size=(200, 20))
    X[50:80] = 3 * X[50]  # Outliers that are no other row's neighbors.
    graph = neighbor_graph(convert(X), n_neighbors=k)
    components = connected_components(graph)[1]
    assert np.isfinite(graph.data).all()
    assert len(set(components[50:80])) == 1
    assert np.count_nonzero(components == components[50]) > 30


def test_orthogonal_rows_are_not_connected():
    counts = sparse.csr_array(
        [[1, 1, 0, 0], [2, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 3], [0, 0, 0, 0], [0, 0, 0, 0]]
    )
    assert connected_components(neighbor_graph(counts, metric="cosine"))[1].tolist() == [0, 0, 1, 1, 2, 3]


@pytest.mark.parametrize("kind", ["knn", "mutual", "radius", "mst"])
def test_identical_rows_form_one_component(kind):
    assert connected_components(neighbor_graph(np.ones((12, 3)), kind=kind))[0] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 0}, "integer from 1"),
        ({"kind": "full"}, "Choose from"),
        ({"weights": "cosine"}, "metric"),
        ({"radius": 1}, "radius graph"),
        ({"width": 1e-9}, "every weight zero"),
        ({"recall": 95}, "at most 1"),
        ({"metric": "precomputed"}, "square"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        neighbor_graph(make_clusters(7, 20), **options)
