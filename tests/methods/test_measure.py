from itertools import islice

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from tests.reference import compute_objective, iterate_reference, make_random_problem, solve_convex_problem

PARAMETERS = {"mu": 0.3, "nu": 0.01, "alpha": 0.5}

pytestmark = pytest.mark.filterwarnings("ignore::measureprop.ConvergenceWarning")


def make_ring_with_chords(n, seed=0):
    rng = np.random.default_rng(seed)
    source = np.repeat(np.arange(n), 4)
    matrix = sp.csr_array(
        (rng.random(4 * n) + 0.1, (source, (source + rng.integers(1, 30, 4 * n)) % n)), (n, n)
    )
    return (matrix + matrix.T).astype(np.float32)


@pytest.mark.parametrize("m", [2, 3, 4, 5, 8, 9, 10, 16, 17, 33, 41, 64, 70, 130])
@pytest.mark.parametrize(("tol", "accuracy"), [(2e-5, 3e-6), (0, 1e-12)], ids=["float32", "float64"])
def test_plain_iterates_match_the_dense_equations(m, tol, accuracy):
    matrix, seeds, r = make_random_problem(m, n=171, m=m, n_seeds=max(m, 20))
    result = mp.propagate(matrix, seeds, **PARAMETERS, accelerate=False, tol=tol, max_iter=4, shards=2)
    iterates = list(islice(iterate_reference(matrix, r, **PARAMETERS), result.n_iter))
    np.testing.assert_allclose(result.distributions, iterates[-1][0], atol=accuracy)
    for record, (p, q, bound) in zip(result.history, iterates, strict=True):
        assert record["objective"] == pytest.approx(
            compute_objective(matrix, r, p, q, **PARAMETERS), abs=200 * accuracy
        )
        assert record["bound"] == pytest.approx(bound, abs=200 * accuracy)


def test_soft_and_multi_label_seeds_match_dense_equations():
    matrix, _, _ = make_random_problem(0)
    r = np.zeros((40, 3))
    r[0], r[5], r[9] = (0.75, 0.25, 0), (0, 0.5, 0.5), (0, 0, 1)
    seeds = {0: {"a": 3, "b": 1}, 5: ["b", "c"], 9: "c"}
    result = mp.propagate(matrix, seeds, **PARAMETERS, accelerate=False, tol=0, max_iter=6)
    p, q, _ = next(islice(iterate_reference(matrix, r, **PARAMETERS), 5, None))
    np.testing.assert_allclose(result.distributions, p, atol=1e-12)
    assert result.objective == pytest.approx(compute_objective(matrix, r, p, q, **PARAMETERS))
    np.testing.assert_allclose(result.scores[[0, 5, 9]], r[[0, 5, 9]])


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_optimum_matches_a_convex_solver(seed, accelerate):
    matrix, seeds, r = make_random_problem(seed, n=12, n_seeds=4)
    optimum, p = solve_convex_problem(matrix, r, **PARAMETERS)
    result = mp.propagate(matrix, seeds, **PARAMETERS, tol=1e-9, accelerate=accelerate)
    assert result.converged
    assert result.objective == pytest.approx(optimum, rel=1e-6)
    np.testing.assert_allclose(result.distributions, p, atol=1e-3)


@pytest.mark.parametrize("mu", [1e-6, 1e-3, 0.1, 3, 100])
@pytest.mark.parametrize("nu", [0, 1e-4, 0.1])
def test_bound_is_never_below_the_true_gap(mu, nu):
    for seed in range(4):
        matrix, seeds, r = make_random_problem(seed, n=30, degree=2 + seed, n_seeds=6)
        options = {"mu": mu, "nu": nu, "alpha": (0.1, 2)[seed % 2]}
        # For any p and its optimal q, the objective is an upper bound on the optimum.
        p = mp.propagate(matrix, seeds, **options, tol=1e-10).distributions
        w = matrix.toarray() + options["alpha"] * np.eye(30)
        q = r + mu * w @ p
        upper_bound = compute_objective(matrix, r, p, q / q.sum(axis=1, keepdims=True), **options)
        for accelerate in (False, True):
            result = mp.propagate(matrix, seeds, **options, accelerate=accelerate, max_iter=200, rule="mass")
            assert all(
                record["objective"] - record["bound"] <= upper_bound + 1e-13 for record in result.history
            )
            assert result.converged or not accelerate or mu >= 3


def test_plain_step_never_increases_objective():
    matrix, seeds, _ = make_random_problem(1, n=200)
    history = mp.propagate(matrix, seeds, accelerate=False, tol=0, max_iter=60).history
    assert np.all(np.diff([record["objective"] for record in history]) <= 1e-13)


def test_degree_power_matches_prenormalized_matrix():
    matrix, seeds, _ = make_random_problem(2, n=100, degree=8)
    scale = sp.diags_array(np.maximum(matrix.sum(axis=1), 1e-9) ** -0.3)
    expected = mp.propagate(scale @ matrix @ scale, seeds, **PARAMETERS, tol=1e-10)
    result = mp.propagate(matrix, seeds, **PARAMETERS, tol=1e-10, degree_power=0.3)
    np.testing.assert_allclose(result.distributions, expected.distributions, atol=1e-7)
    assert result.objective == pytest.approx(expected.objective)


def test_momentum_takes_several_times_fewer_iterations():
    matrix, seeds = make_ring_with_chords(3000), {0: "a", 1000: "b", 2000: "c"}
    accelerated, plain = (mp.propagate(matrix, seeds, accelerate=accelerate) for accelerate in (True, False))
    assert accelerated.converged and plain.converged
    assert 5 * accelerated.n_iter < plain.n_iter
    assert accelerated.objective == pytest.approx(plain.objective, rel=1e-3)


def test_momentum_adds_few_iterations_to_easy_problem():
    matrix, seeds, _ = make_random_problem(3, n=60, n_seeds=60)
    accelerated, plain = (
        mp.propagate(matrix, seeds, mu=1e-3, nu=0, accelerate=a, rule="mass") for a in (True, False)
    )
    assert accelerated.n_iter <= 1.5 * plain.n_iter


def test_run_switches_to_float64_at_rounding_floor():
    matrix, seeds = make_ring_with_chords(40_000), {0: "a", 500: "b"}
    result = mp.propagate(matrix, seeds, tol=1e-4, rule="mass")
    exact = mp.propagate(matrix, seeds, tol=1e-7)
    assert result.converged and result.n_iter < 1000
    assert result.summary["precision"] == "float64"
    assert result.objective - exact.objective <= result.bound <= 1e-4 * result.objective
    assert result.status[20_000] == "undecided"


def test_zero_optimum_converges():
    matrix, _, _ = make_random_problem(4)
    result = mp.propagate(matrix, {0: {"a": 1, "b": 1}, 1: {"a": 1, "b": 1}}, nu=0)
    assert result.converged
    assert result.objective == pytest.approx(0, abs=1e-12)


def test_hub_sum_is_accurate_in_float32():
    n = 200_001
    star = sp.csr_array((np.full(n - 1, 0.1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    seeds = {i: i % 3 % 2 for i in range(1, n, 10)}
    options = {"accelerate": False, "max_iter": 3, **PARAMETERS}
    single, double = (mp.propagate(star, seeds, tol=tol, **options) for tol in (1e-3, 0))
    assert single.distributions.dtype == np.float32
    np.testing.assert_allclose(single.distributions, double.distributions, atol=2e-5)


@pytest.fixture(scope="module")
def large_problem():
    matrix = make_ring_with_chords(30_000)
    seeds = {i: i // 3000 for i in range(0, 30_000, 100)}
    return matrix, seeds, mp.propagate(matrix, seeds, threads=1)


@pytest.mark.parametrize("threads", [2, 5])
def test_thread_counts_give_bit_identical_results(large_problem, threads):
    matrix, seeds, expected = large_problem
    result = mp.propagate(matrix, seeds, threads=threads)
    assert (result.n_iter, result.objective, result.bound) == (
        expected.n_iter,
        expected.objective,
        expected.bound,
    )
    np.testing.assert_array_equal(result.scores, expected.scores)


@pytest.mark.parametrize("change", ["shards", "order", "rcm", "tiny weights", "huge weights"])
def test_layout_and_scale_change_result_within_tolerance(large_problem, change):
    matrix, seeds, expected = large_problem
    old_of_new = np.arange(30_000)
    if change == "order":
        old_of_new = np.random.default_rng(0).permutation(30_000)
        matrix = matrix[old_of_new][:, old_of_new]
        seeds = {new: seeds[old] for new, old in enumerate(old_of_new.tolist()) if old in seeds}
    scale = {"tiny weights": 1e-200, "huge weights": 3e200}.get(change, 1)
    options = {"shards": {"shards": 7}, "rcm": {"ordering": "rcm"}}.get(change, {})
    result = mp.propagate(matrix.astype(float) * scale, seeds, **options)
    assert result.objective == pytest.approx(expected.objective, rel=1e-3)
    assert np.mean(result.labels == expected.labels[old_of_new]) > 0.998


def test_priors_set_predicted_fractions(large_problem):
    matrix, seeds, _ = large_problem
    fractions = np.array([3, 1, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5]) / 10
    result = mp.propagate(matrix, seeds, priors=dict(enumerate(fractions)))
    np.testing.assert_allclose(
        [row["predicted_share"] for row in result.summary["classes"]], fractions, atol=0.01
    )
    np.testing.assert_allclose(result.scores.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"mu": 0}, {"alpha": 0}, {"nu": -1}, {"tol": np.nan}, {"max_iter": 0}, {"priors": [1, 2]}, {"gamma": 1}],
)
def test_error_names_invalid_option(options):
    matrix, seeds, _ = make_random_problem(0)
    with pytest.raises(mp.InputError, match=next(iter(options))):
        mp.propagate(matrix, seeds, **options)
