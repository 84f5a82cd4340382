"""The linear methods against direct solves and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.semi_supervised import LabelSpreading

import measureprop as mp
from tests.methods import direct

SEEDS = {0: 0, 5: 1, 37: 2, 50: {0: 1, 2: 3}}
every_method = pytest.mark.parametrize("method", direct.SOLVERS)


def solve_with_argmax(matrix, seeds, method, **options):
    return mp.propagate(matrix, seeds, method, rule="argmax", **options)


@every_method
@pytest.mark.parametrize("tol", [None, 1e-11])
def test_solution_and_objective_match_direct_solve(method, tol):
    matrix = 3 * direct.make_random_graph(80)
    expected, objective = direct.SOLVERS[method](matrix.toarray(), direct.make_seed_matrix(80, SEEDS))
    result = solve_with_argmax(matrix, SEEDS, method, tol=tol)
    assert result.converged
    np.testing.assert_allclose(result.distributions, expected, atol=100 * (tol or 1e-5))
    assert result.objective == pytest.approx(objective, rel=10 * (tol or 1e-5))
    inferred = result.status == "inferred"
    assert inferred.sum() == 76
    assert np.array_equal(result.labels[inferred], expected.argmax(axis=1)[inferred])


@pytest.mark.parametrize(
    ("method", "options"),
    [("squared", {"mu": 7, "nu": 0.2}), ("adsorption", {"mu1": 3, "mu2": 0.5, "mu3": 0.1, "beta": 4})],
)
def test_parameters_apply_to_unscaled_weights(method, options):
    matrix = sp.block_diag([40 * direct.make_random_graph(60), direct.make_path_graph(4)], format="csr")
    seeds = SEEDS | {60: 1}  # This one has a single neighbor.
    expected = direct.SOLVERS[method](matrix.toarray(), direct.make_seed_matrix(64, seeds), **options)[0]
    result = solve_with_argmax(matrix, seeds, method, tol=1e-10, **options)
    np.testing.assert_allclose(result.distributions, expected, atol=1e-7)


@pytest.mark.parametrize("alpha", [0.2, 0.95])
def test_spreading_matches_scikit_learn(alpha):
    matrix, y = direct.make_random_graph(80, seed=1), np.full(80, -1)
    y[[3, 20, 41, 60]] = 0, 1, 2, 0
    peer = LabelSpreading(lambda a, b: matrix.toarray(), alpha=alpha, tol=1e-14, max_iter=5000)
    peer.fit(np.zeros((80, 1)), y)
    result = solve_with_argmax(matrix, {i: y[i] for i in np.flatnonzero(y >= 0)}, "spreading", alpha=alpha)
    np.testing.assert_allclose(result.distributions, peer.label_distributions_, atol=1e-3)
    assert np.array_equal(result.labels[y < 0], peer.transduction_[y < 0])


def test_poisson_centers_each_component_separately():
    matrix = sp.block_diag([direct.make_random_graph(60), direct.make_random_graph(30, seed=1)], format="csr")
    seeds = SEEDS | {61: 0, 70: 1, 80: 1}
    expected = direct.solve_poisson(matrix.toarray(), direct.make_seed_matrix(90, seeds))[0]
    np.testing.assert_allclose(solve_with_argmax(matrix, seeds, "poisson").distributions, expected, atol=1e-4)


def test_scores_below_float32_range_label_path():
    result = solve_with_argmax(direct.make_path_graph(160), {0: "X", 159: "Y"}, "spreading", alpha=0.2)
    assert result.converged
    assert result.labels.tolist() == ["X"] * 80 + ["Y"] * 80


def test_underflowed_scores_are_undecided_not_wrong():
    result = solve_with_argmax(direct.make_path_graph(700), {0: "X", 699: "Y"}, "spreading", alpha=0.2)
    assert result.converged
    assert set(result.labels[:350]) == {"X", None}
    assert set(result.labels[350:]) == {"Y", None}


def test_harmonic_propagates_across_tiny_weight():
    edges = [(0, 1, 1.0), (1, 2, 1.0), (2, 3, 1.0), (2, 4, 1e-12), (4, 5, 1.0)]
    result = solve_with_argmax(edges, {0: "X", 3: "Y"}, "harmonic")
    np.testing.assert_allclose(result.distributions[-1], [1 / 3, 2 / 3], atol=1e-3)


@every_method
def test_unreachable_tolerance_stops_before_max_iter(method):
    with pytest.warns(mp.ConvergenceWarning):
        result = solve_with_argmax(direct.make_random_graph(80), SEEDS, method, tol=1e-30)
    assert result.n_iter < 400
    assert result.bound < 1e-12


def test_ill_conditioned_system_finishes_in_float64():
    matrix = direct.make_random_graph(80)
    result = solve_with_argmax(matrix, SEEDS, "squared", mu=1e5)
    assert (result.converged, result.summary["precision"]) == (True, "float64")
    expected = direct.solve_squared(matrix.toarray(), direct.make_seed_matrix(80, SEEDS), mu=1e5)[0]
    np.testing.assert_allclose(result.distributions, expected, atol=1e-5)


def test_jacobi_converges_at_spectral_radius():
    matrix, mu, nu = direct.make_random_graph(80), 0.1, 0.05
    result = solve_with_argmax(matrix, SEEDS, "squared", mu=mu, nu=nu, accelerate=False, tol=1e-12)
    w = matrix.toarray()
    diagonal = direct.make_seed_matrix(80, SEEDS).sum(axis=1) + nu + mu * w.sum(axis=1)
    rate = np.abs(np.linalg.eigvals(mu * w / diagonal[:, None])).max()
    residuals = np.array([record["bound"] for record in result.history[:-1]])
    assert np.all(residuals[1:] <= rate * residuals[:-1] * (1 + 1e-6))
    assert residuals[-1] / residuals[-2] == pytest.approx(rate, abs=0.02)


def test_real_values_match_harmonic_extension():
    matrix = sp.block_diag([direct.make_random_graph(60), direct.make_path_graph(2)], format="csr")
    targets = {0: -250.5, 7: 0.0, 30: 1e3, 31: 12.25}
    seed_nodes, free_nodes = list(targets), np.setdiff1d(range(60), list(targets))
    w = matrix.toarray()
    expected = np.linalg.solve(
        (np.diag(w.sum(axis=1)) - w)[free_nodes][:, free_nodes],
        w[free_nodes][:, seed_nodes] @ list(targets.values()),
    )
    result = mp.propagate(matrix, targets, "harmonic", real_valued=True)
    np.testing.assert_allclose(result.values[free_nodes], expected, atol=1e-4)
    np.testing.assert_allclose(result.values[seed_nodes], list(targets.values()), atol=1e-12)
    assert result.to_arrow().slice(61).to_pylist() == [{"id": 61, "value": None, "status": "unreachable"}]


def test_constant_targets_give_constant_values():
    result = mp.propagate(direct.make_path_graph(4), {0: 2.5, 1: 2.5}, "harmonic", real_valued=True)
    assert result.values.tolist() == [2.5] * 4
    np.testing.assert_allclose(result.update({3: 4.5}).values, [2.5, 2.5, 3.5, 4.5])
