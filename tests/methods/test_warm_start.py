"""Warm starts."""

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from tests.methods import direct

MATRIX = direct.make_random_graph(300)
SEEDS = {node: "bcd"[node % 3] for node in range(0, 300, 20)}
OPTIONS = {"tol": 2e-5, "rule": "argmax"}


@pytest.mark.parametrize("method", ["measure", "squared-am", "squared", "harmonic", "poisson", "spreading"])
def test_update_with_new_class_and_changed_seed_matches_cold_start(method):
    new_seeds = {7: "a", 20: "b"}
    previous = mp.propagate(MATRIX, SEEDS, method, **OPTIONS)
    original = previous.distributions.copy()
    warm, cold = previous.update(new_seeds), mp.propagate(MATRIX, SEEDS | new_seeds, method, **OPTIONS)
    assert warm.classes.tolist() == list("abcd")
    np.testing.assert_allclose(warm.distributions, cold.distributions, atol=1e-3)
    assert np.array_equal(previous.get_column("distributions"), original)


@pytest.mark.parametrize("method", ["measure", "squared-am", "squared", "harmonic", "poisson"])
def test_start_from_solution_converges_fast_after_reordering(method):
    cold = mp.propagate(MATRIX, SEEDS, method, **OPTIONS)
    warm = mp.propagate(
        MATRIX, SEEDS, method, start_from=cold, ordering="rcm", shards=3, rule="argmax", tol=1e-3
    )
    assert warm.converged
    assert warm.n_iter <= 2 < cold.n_iter / 5


def test_dask_starts_from_run_directory(tmp_path, client):
    store = mp.build(MATRIX, tmp_path / "graph.zarr", shards=2)
    cold = mp.propagate(store, SEEDS, run_dir=tmp_path / "run", **OPTIONS)
    warm = mp.propagate(store, SEEDS, start_from=tmp_path / "run", client=client, rule="argmax")
    assert warm.n_iter <= 2
    assert np.array_equal(warm.labels, cold.labels)
    assert warm.update({7: "a"}, client=client).labels[7] == "a"


def test_incompatible_start_from_is_rejected():
    previous = mp.propagate(MATRIX, SEEDS)
    with pytest.raises(mp.InputError, match="no class in common"):
        mp.propagate(MATRIX, {0: "x", 1: "y"}, start_from=previous)
    with pytest.raises(mp.InputError, match="no node in common"):
        mp.propagate([("u", "v")], {"u": "b"}, start_from=previous)
    with pytest.raises(mp.InputError, match="no value for the new class 'a'"):
        mp.propagate(MATRIX, SEEDS, p0=[1, 2, 3]).update({7: "a"})


def test_warm_start_reuses_held_out_results():
    matrix = sp.block_diag([direct.make_path_graph(5), direct.make_random_graph(1500)], format="csr")
    truth = (np.arange(1505) > 1300).astype(int)
    previous = mp.propagate(matrix, {node: truth[node] for node in range(5, 1505, 4)})
    weights = previous.summary["held_out"]["class_weights"]
    reordered = mp.propagate(
        matrix, {node: truth[node] for node in range(5, 1505, 4)}, start_from=previous, ordering="rcm"
    )
    for warm in (previous.update({6: 0}).update({7: 0}), reordered):
        assert warm.summary["held_out"]["class_weights"] == weights
        assert "hold out" not in warm.summary["seconds"]
        assert np.mean(warm.labels == previous.labels) > 0.99
