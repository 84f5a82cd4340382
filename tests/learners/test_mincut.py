import itertools
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_moons

import measureprop as mp
from measureprop.core.threads import use_threads
from measureprop.methods.mincut import flow, voting


def make_graph(n, edges):
    weights = np.zeros((n, n))
    for a, b, *weight in edges:
        weights[a, b] = weights[b, a] = weight[0] if weight else 1
    return weights


def make_path_graph(n):
    return make_graph(n, [(i, i + 1) for i in range(n - 1)])


def fit_mincut(weights, y, **options):
    return mp.RandomizedMincut("precomputed", **options).fit(weights, y)


def make_partly_labeled_moons(n=300):
    X, truth = make_moons(n, noise=0.07, random_state=0)
    return X, np.where(np.arange(n) < 10, truth, -1), truth


def enumerate_minimum_cuts(weights, y, label):
    """Return every minimum cut between `label` and the other seeds, by exhaustive search."""
    sides = np.tile(y == label, (2 ** (y < 0).sum(), 1))
    sides[:, y < 0] = list(itertools.product([False, True], repeat=(y < 0).sum()))
    costs = np.einsum("si,ij,sj->s", sides, weights, ~sides)
    return sides[costs <= costs.min() * (1 + 1e-13)]


@pytest.mark.parametrize("kind", ["integer", "real", "wide", "tiny", "huge"])
def test_plain_cut_matches_exhaustive_search(kind):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        values = rng.integers(1, 3, (11, 11)) if kind == "integer" else rng.random((11, 11))
        values = values ** (12 if kind == "wide" else 1) * {"tiny": 1e-200, "huge": 1e200}.get(kind, 1)
        weights = np.triu(values * ((rng.random((11, 11)) < 0.3) | (make_path_graph(11) > 0)), 1)
        weights, y = weights + weights.T, rng.permutation([0, 0, 1, 1] + [-1] * 7)
        minimum_cuts = enumerate_minimum_cuts(weights, y, 1)
        expected = np.select([minimum_cuts.all(axis=0), minimum_cuts.any(axis=0)], [1, -1], 0)
        np.testing.assert_array_equal(fit_mincut(weights, y, noise=0).transduction_, expected)


def test_multiclass_cuts_are_one_vs_rest():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        weights = np.triu(rng.random((10, 10)) ** 8, 1)
        weights, y = weights + weights.T, np.array([0, 1, 2] + [-1] * 7)
        expected = np.full(10, -1)
        for label in range(3):
            expected[enumerate_minimum_cuts(weights, y, label)[0]] = label
        np.testing.assert_array_equal(fit_mincut(weights, y, noise=0).transduction_, expected)


@pytest.mark.parametrize("graph", ["mst", "knn"])
@pytest.mark.parametrize("noise", [0, None])
def test_node_contraction_preserves_votes(graph, noise, monkeypatch):
    X, y = make_blobs(600, centers=3, cluster_std=3, random_state=0)
    y[30:] = -1
    model = mp.RandomizedMincut(graph, n_cuts=4, noise=noise, weights="unit")
    merged = model.fit(X, y).label_distributions_
    monkeypatch.setattr(flow, "_MIN_MERGED_FRACTION", 1)
    np.testing.assert_array_equal(model.fit(X, y).label_distributions_, merged)


def test_votes_on_path_match_cut_probability():
    model = fit_mincut(make_path_graph(11), [0] + [-1] * 9 + [1], n_cuts=1000, min_balance=0)
    np.testing.assert_allclose(model.label_distributions_[:, 1], np.linspace(0, 1, 11), atol=0.05)
    np.testing.assert_allclose(model.margin_, abs(np.linspace(-1, 1, 11)), atol=0.1)


@pytest.mark.parametrize("noise", [0, None])
def test_ties_and_unseeded_components_get_no_label(noise):
    weights = make_graph(8, [(0, 1), (1, 2), (3, 4), (5, 6)])
    model = fit_mincut(weights, ["x", None, "y", "y", None, None, None, None], noise=noise)
    assert model.transduction_.tolist() == ["x", -1, "y", "y", "y", -1, -1, -1]
    assert model.status_[[0, 1, 4, 5]].tolist() == ["seed", "undecided", "inferred", "unreachable"]
    np.testing.assert_allclose(model.predict_proba([[0] * 7 + [1], [0] * 4 + [1] * 4]), [[0.5, 0.5], [0, 1]])


def test_unbalanced_cuts_are_discarded_unless_all_are():
    weights = make_path_graph(100)
    weights[0, 1] = weights[1, 0] = 0.2
    y = [0] + [-1] * 98 + [1]
    unfiltered, balanced = fit_mincut(weights, y, min_balance=0), fit_mincut(weights, y)
    assert unfiltered.transduction_[2] == 1
    assert balanced.label_distributions_[4, 0] == 1
    assert 0 < balanced.n_kept_[0] < unfiltered.n_kept_[0] == 100
    assert (fit_mincut(weights, y, noise=0).transduction_[1:] == 1).all()


@pytest.mark.parametrize("options", [{}, {"graph": "knn"}, {"graph": "radius", "radius": 0.3}])
def test_every_graph_kind_separates_moons(options):
    X, y, truth = make_partly_labeled_moons()
    model = mp.RandomizedMincut(n_cuts=20, **options).fit(X, y)
    assert (model.transduction_ == truth).mean() > 0.97
    assert model.score(*make_moons(100, noise=0.07, random_state=1)) > 0.95


def test_text_labels_of_three_classes_on_sparse_features():
    X, truth = make_blobs(90, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    names = np.array(["ant", "cat", "dog"])[truth]
    y = np.where(np.arange(90) < 12, names, "-1")
    assert (mp.RandomizedMincut(n_cuts=10).fit(sparse.csr_array(X), y).transduction_ == names).all()


def test_votes_depend_only_on_random_state(monkeypatch):
    from distributed import Client

    def compute_votes(seed, client=None):
        model = mp.RandomizedMincut("precomputed", n_cuts=6, random_state=seed)
        return model.fit(make_path_graph(40), [0] + [-1] * 38 + [1], client=client).label_distributions_

    expected = compute_votes(3)
    assert not np.array_equal(compute_votes(4), expected)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        np.testing.assert_array_equal(compute_votes(3, client), expected)
        log = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert sum(log.values()) >= 6
    for limit in "_MIN_THREADED_EDGES", "_MIN_MULTIPROCESS_CYCLES":
        monkeypatch.setattr(voting, limit, -np.inf)
        with use_threads(2):
            np.testing.assert_array_equal(compute_votes(3), expected)


def test_propagate_accepts_mincut_method():
    edges = [("a", "b", 1), ("b", "c", 9), ("c", "d", 1), ("e", "f", 1)]
    result = mp.propagate(edges, {"a": "x", "c": {"y": 3, "x": 1}}, method="mincut", n_cuts=20)
    assert dict(zip(result.ids, result.labels, strict=True)) == dict(
        a="x", b="y", c="y", d="y", e=None, f=None
    )
    assert result.converged


@pytest.mark.parametrize(
    ("weights", "y", "options", "message"),
    [
        (-make_path_graph(3), [0, -1, 1], {}, "non-negative"),
        (np.ones((3, 2)), [0, -1, 1], {}, "square"),
        (make_path_graph(3), [-1, -1, -1], {}, "No row has a label"),
        (make_path_graph(3), [0, None, "a"], {}, "mixes text and numbers"),
        (make_path_graph(3), [0, 1], {}, "3 rows but y has 2"),
        (make_path_graph(3), [0, -1, 1], {"n_cuts": 0}, "n_cuts"),
        (make_path_graph(3), [0, -1, 1], {"noise": np.nan}, "noise"),
    ],
)
def test_invalid_input_is_rejected(weights, y, options, message):
    with pytest.raises(mp.InputError, match=message):
        fit_mincut(weights, y, **options)


def test_oversized_vote_matrix_is_rejected():
    with pytest.raises(mp.InputError, match="run in memory"):
        fit_mincut(sparse.eye_array(30_000, k=1), np.arange(30_000))


def test_missing_ortools_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.graph.python.max_flow", None)
    with pytest.raises(mp.InputError, match=r"Install measureprop\[mincut\]"):
        mp.propagate(make_path_graph(4), {0: "a", 3: "b"}, method="mincut")
