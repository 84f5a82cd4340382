"""Neighbor searches, compared with brute-force pairwise distances."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from measureprop.core.errors import InputError
from measureprop.core.threads import use_threads
from measureprop.neighbors.knn import approximate
from measureprop.neighbors.knn.index import NeighborIndex


def compute_true_distances(X, k, metric="euclidean"):
    distances = cdist(X, X, metric)
    np.fill_diagonal(distances, np.inf)
    return np.sort(distances, axis=1)[:, :k]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", ["dense", "float32", "sparse", "precomputed"])
def test_exact_search_matches_brute_force(metric, form):
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(600, 9)).astype(np.float32).astype(float), rng.normal(size=(40, 9))
    query_distances = cdist(Q, X, metric)
    inputs = {
        "dense": (X, Q, metric),
        "float32": (X.astype(np.float32), sparse.csr_array(Q), metric),
        "sparse": (sparse.csc_matrix(X), Q, metric),
        "precomputed": (cdist(X, X, metric), query_distances, "precomputed"),
    }[form]
    index = NeighborIndex(inputs[0], inputs[2])
    np.testing.assert_allclose(
        index.find_self_neighbors(7)[1], compute_true_distances(X, 7, metric), rtol=1e-5
    )
    np.testing.assert_array_equal(
        index.find_neighbors(inputs[1], 7)[0], query_distances.argsort(axis=1)[:, :7]
    )


def test_kd_tree_matches_brute_force():
    X = np.random.default_rng(1).normal(size=(4500, 3))
    neighbors, distances = NeighborIndex(X).find_self_neighbors(4)
    np.testing.assert_array_equal(neighbors[:200], cdist(X[:200], X).argsort(axis=1)[:, 1:5])
    np.testing.assert_allclose(distances, np.linalg.norm(X[neighbors] - X[:, None], axis=2), rtol=1e-6)


@pytest.mark.parametrize("change", [lambda X: X * 1e200, lambda X: X * 1e-200, lambda X: X / 10 + 1e6])
def test_neighbors_are_invariant_to_scale_and_offset(change):
    X = np.random.default_rng(2).normal(size=(200, 8))
    np.testing.assert_array_equal(
        NeighborIndex(change(X)).find_self_neighbors(5)[0], NeighborIndex(X).find_self_neighbors(5)[0]
    )


def test_ties_break_by_row_index_at_any_scale():
    X = np.random.default_rng(3).integers(3, size=(300, 8))
    distances = cdist(X, X) + np.diag(np.full(300, np.inf))
    for scale in 1, 0.1, 37:
        actual = NeighborIndex(X * scale).find_self_neighbors(6)[0]
        np.testing.assert_array_equal(actual, distances.argsort(axis=1, kind="stable")[:, :6])


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("target", [0.7, 0.95])
def test_approximate_search_reaches_reported_recall(target, symmetric, monkeypatch):
    monkeypatch.setattr(approximate, "_SYMMETRIC_COST_PAIRS", -np.inf if symmetric else np.inf)
    X = np.random.default_rng(4).normal(size=(2500, 12))
    index = NeighborIndex(X, search="approximate", recall=target)
    neighbors, distances = index.find_self_neighbors(10)
    recall = np.mean(distances <= compute_true_distances(X, 10)[:, -1:] * (1 + 1e-5))
    assert target <= recall < target + 0.1
    assert index.report["recall"] == pytest.approx(recall, abs=0.02)
    assert index.report["probes"] < index.report["cells"] / 2
    np.testing.assert_allclose(distances, np.linalg.norm(X[neighbors] - X[:, None], axis=2), rtol=1e-4)
    assert all(len({row, *actual}) == 11 for row, actual in enumerate(neighbors.tolist()))


def test_approximate_search_handles_new_points_and_any_thread_count():
    rng = np.random.default_rng(5)
    X, Q = rng.normal(size=(2000, 10)), rng.normal(size=(300, 10))
    index = NeighborIndex(X, search="approximate")
    assert np.mean(index.find_neighbors(Q, 5)[1] <= np.sort(cdist(Q, X))[:, 4:5] * (1 + 1e-5)) > 0.93
    with use_threads(1):
        single_threaded = index.find_self_neighbors(5)[0]
    with use_threads(3):
        np.testing.assert_array_equal(index.find_self_neighbors(5)[0], single_threaded)


def test_recall_is_robust_to_outliers():
    X = np.random.default_rng(6).normal(size=(1500, 10))
    X[:3] *= 1e30
    distances = NeighborIndex(X, search="approximate").find_self_neighbors(5)[1]
    assert np.mean(distances[3:] <= compute_true_distances(X, 5)[3:, -1:] * (1 + 1e-5)) >= 0.95


def test_zero_row_has_no_cosine_neighbors():
    neighbors, distances = NeighborIndex([[1, 0], [0, 0], [1, 1], [2, 1]], "cosine").find_self_neighbors(3)
    assert neighbors.tolist() == [[3, 2, -1], [-1, -1, -1], [3, 0, -1], [2, 0, -1]]
    assert np.array_equal(np.isinf(distances), neighbors < 0)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinite")])
def test_non_finite_feature_error_names_row(form, value, word):
    X = np.ones((5, 3))
    X[3, 1] = value
    with pytest.raises(InputError, match=f"row 3.*feature 1 is {word}"):
        NeighborIndex(form(X))


def test_feature_count_error_names_row():
    with pytest.raises(InputError, match="row 2: 1 features"):
        NeighborIndex([[1, 2], [3, 4], [5]])
    with pytest.raises(InputError, match="row 0: it has 3 features, but the fitted vectors have 2"):
        NeighborIndex([[1, 2], [3, 4]]).find_neighbors([[1, 2, 3]], 1)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_approximate_search_of_one_hot_rows(form):
    codes = np.random.default_rng(7).integers(12, size=(1600, 8))
    X, Q = np.split(np.eye(12, dtype=np.uint8)[codes].reshape(1600, -1), [1500])
    index = NeighborIndex(form(X), search="approximate")
    neighbors, distances = index.find_self_neighbors(5)
    assert index.report["search"] == "approximate"
    assert np.mean(distances <= compute_true_distances(X, 5)[:, -1:] + 1e-5) >= 0.95
    np.testing.assert_allclose(distances, np.take_along_axis(cdist(X, X), neighbors, axis=1), rtol=1e-6)
    assert np.mean(index.find_neighbors(Q, 5)[1] <= np.sort(cdist(Q, X))[:, 4:5] + 1e-5) > 0.9


def test_tight_clusters_are_searched_again_in_float64():
    rng = np.random.default_rng(8)
    X = rng.normal(size=(80, 10)).repeat(20, axis=0) + 1e-5 * rng.normal(size=(1600, 10))
    index = NeighborIndex(X, search="approximate")
    actual = np.take_along_axis(cdist(X, X), index.find_self_neighbors(5)[0], axis=1)
    assert index.report["search"] == "approximate"
    assert np.mean(actual <= compute_true_distances(X, 5)[:, -1:]) >= 0.95
