"""Keeping only each node's top classes."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import rel_entr, softmax

import measureprop as mp
from tests.methods import direct

SEEDS = {5 * y: y for y in range(12)} | {1: {0: 1, 3: 3}}
PARAMETERS = {"mu": 0.3, "nu": 0.02, "alpha": 1.5}


def truncate_rows(rows, k):
    """Return each row with all but its `k` largest entries replaced by their mean."""
    is_top = rows >= np.sort(rows, axis=1)[:, [-k]]
    remainder = (rows * ~is_top).sum(axis=1, keepdims=True) / np.maximum(
        (~is_top).sum(axis=1, keepdims=True), 1
    )
    return np.where(is_top, rows, remainder)


@pytest.mark.parametrize("directed", [False, True])
def test_plain_steps_match_truncated_dense_steps(directed):
    matrix = direct.make_random_graph(60, directed=True)
    matrix.data = np.random.default_rng(0).uniform(0.5, 2, matrix.nnz)  # So that no two classes tie.
    matrix = matrix if directed else matrix + matrix.T
    (mu, nu, alpha), r = PARAMETERS.values(), direct.make_seed_matrix(60, SEEDS)
    w, q = matrix.toarray() + alpha * np.eye(60), np.full(r.shape, 1 / 12)
    for _ in range(8):
        p = softmax(truncate_rows(mu * w @ np.log(q) / (nu + mu * w.sum(axis=1, keepdims=True)), 3), axis=1)
        q = truncate_rows((r + mu * w.T @ p) / (r.sum(axis=1) + mu * w.sum(axis=0))[:, None], 3)
    edges = np.sum(w * rel_entr(p[:, None], q[None]).sum(axis=2))
    with pytest.warns(mp.ConvergenceWarning):
        result = mp.propagate(
            matrix, SEEDS, keep=3, accelerate=False, max_iter=8, directed=directed, **PARAMETERS
        )
    np.testing.assert_allclose(result.distributions, p, atol=1e-5)
    assert result.objective == pytest.approx(
        rel_entr(r, q).sum() + mu * edges + nu * rel_entr(p, 1 / 12).sum(), rel=1e-5
    )


@pytest.mark.parametrize("power", [0, 0.5])
def test_keeping_all_classes_matches_dense_result(power):
    options = PARAMETERS | {"degree_power": power, "tol": 2e-5, "rule": "argmax"}
    sparse, dense = (
        mp.propagate(direct.make_random_graph(60), SEEDS, keep=keep, **options) for keep in (12, None)
    )
    np.testing.assert_allclose(sparse.distributions, dense.distributions, atol=1e-3)
    assert np.array_equal(sparse.labels, dense.labels)


def test_exceeding_memory_falls_back_to_top_k_with_warning(caplog):
    m, size = 2000, 8
    links = sp.kron(direct.make_path_graph(m), sp.csr_matrix(([0.1], ([0], [0])), (size, size)))
    matrix = sp.kron(sp.eye(m), 1 - np.eye(size)) + links
    result = mp.propagate(matrix, {y * size + 3: y for y in range(m)}, memory="400MB", top_k=2)
    assert "approximate" in caplog.text
    assert (result.summary["method"], result.summary["certified"]) == ("measure-sparse", False)
    assert result.bound == result.objective
    assert np.array_equal(result.labels, np.arange(m * size) // size)
    assert result.to_arrow()["label_2"][0].as_py() == 1


def test_update_warm_starts_packed_rows_with_new_class():
    matrix = direct.make_random_graph(60)
    previous = mp.propagate(matrix, SEEDS, keep=6, **PARAMETERS)
    warm, cold = previous.update({33: -1}), mp.propagate(matrix, SEEDS | {33: -1}, keep=6, **PARAMETERS)
    assert warm.history[0]["objective"] < cold.history[1]["objective"]
    assert warm.objective == pytest.approx(cold.objective, rel=2e-3)
    assert np.mean(warm.labels == cold.labels) > 0.9
