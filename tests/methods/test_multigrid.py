from itertools import pairwise

import numpy as np
import pyamg
import pytest
import scipy.sparse as sp
from scipy.spatial import cKDTree

import measureprop as mp
from measureprop.api.prepare import prepare_problem
from measureprop.core.seeds import FoldedSeeds
from measureprop.engine import memory_plan
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.methods.acceleration import multigrid
from measureprop.methods.solver import run_solver
from tests.partition.levels import read_matrix, read_prolongation

N = 3000
SEEDS = {node: "XYZ"[node % 3] for node in range(15)} | {N: "X", N + 2: "Y"}


@pytest.fixture(scope="module")
def matrix():
    """A directed 6-NN graph, a 3-node path with a tie at its midpoint, and an edge without seeds."""
    rng = np.random.default_rng(0)
    points = rng.random((N, 3))
    neighbors = cKDTree(points).query(points, 7)[1][:, 1:]
    endpoints = np.column_stack([np.repeat(np.arange(N), 6), neighbors.ravel()])
    endpoints = np.concatenate([endpoints, N + np.array([[0, 1], [1, 2], [3, 4]])])
    weights = np.append(rng.uniform(0.1, 1, 6 * N), [1, 1, 1])
    return sp.csr_array((weights, endpoints.T), (N + 5, N + 5))


@pytest.fixture(scope="module")
def store(matrix, tmp_path_factory):
    return mp.build(matrix, tmp_path_factory.mktemp("multigrid") / "graph", shards=5)


def run_method(graph, seeds=SEEDS, **options):
    return mp.propagate(graph, seeds, rule="argmax", **options)


def disable_multigrid(monkeypatch):
    monkeypatch.setattr(multigrid, "load_hierarchy", lambda *_: [])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "squared-am"},
        {"directed": True},
        {"degree_power": 0.5},
        {"p0": {"X": 0.7, "Y": 0.2, "Z": 0.1}},
        {"p0": np.random.default_rng(1).dirichlet([5, 5, 5], N + 5), "nu": 1e-3},
    ],
    ids=lambda options: " ".join(options),
)
def test_multigrid_reaches_same_optimum_in_under_half_the_iterations(matrix, options, monkeypatch):
    result = run_method(matrix, **options)
    disable_multigrid(monkeypatch)
    unpreconditioned, exact = run_method(matrix, **options), run_method(matrix, tol=3e-5, **options)
    assert result.n_iter <= min(30, unpreconditioned.n_iter / 2)
    assert -1e-4 * exact.objective < result.objective - exact.objective <= result.bound
    assert np.mean(result.labels == exact.labels) > 0.995


def test_folds_match_separate_solves(matrix):
    problem = prepare_problem(matrix, SEEDS, tol=1e-4)
    folds = [problem.seeds.select_entries(np.arange(len(SEEDS)) % 4 != fold) for fold in range(2)]

    def solve_seeds(seeds):
        engine = Engine(problem.graph, seeds, LocalExecutor(problem.graph))
        assert len(run_solver(engine, problem.method, 100).history) <= 35
        return engine.read_field("p")

    expected = np.hstack([solve_seeds(fold) for fold in folds])
    np.testing.assert_allclose(solve_seeds(FoldedSeeds.from_folds(folds)), expected, atol=1e-4)


def test_large_mu_converges_to_seed_mean(matrix):
    result = run_method(matrix, mu=200, nu=0, max_iter=600)
    assert result.converged
    np.testing.assert_allclose(result.distributions[:N], 1 / 3, atol=0.01)


def test_small_components_are_not_corrected(matrix):
    result = run_method(matrix, ordering="none")
    assert result.status[N:].tolist() == ["seed", "undecided", "seed", "unreachable", "unreachable"]
    assert np.ptp(result.distributions[N + 3 :]) == 0


@pytest.mark.parametrize("method", ["measure", "harmonic", "poisson"])
def test_mirrored_grid_keeps_its_tied_column(method):
    side = 41
    path = sp.diags_array([np.ones(side - 1)] * 2, offsets=[-1, 1])
    grid, first_node = sp.kronsum(path, path, format="csr"), side * (side // 2)
    result = run_method(grid, {first_node: "X", first_node + side - 1: "Y"}, method=method)
    assert result.converged
    np.testing.assert_array_equal(result.status == "undecided", np.arange(side**2) % side == side // 2)
    asymmetric = run_method(grid, {first_node + 3 * side + 5: "X", first_node + side - 9: "Y"}, method=method)
    assert asymmetric.n_iter < 0.8 * result.n_iter


def test_solver_error_does_not_label_far_nodes():
    n = 10_000
    path = sp.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]).tocsr()
    result = run_method(path, {3: "X", 7: "X", n - 10: "Y"})
    assert set(result.labels[: n // 2]) == {"X", None}
    assert set(result.labels[n // 2 :]) == {"Y", None}
    assert set(result.labels[:200]) == {"X"}


@pytest.mark.parametrize("softening", [0.2, 1e-3])
def test_guards_recover_from_an_overcorrecting_cycle(matrix, softening, monkeypatch):
    expected = run_method(matrix)
    monkeypatch.setattr(multigrid, "_SOFTENING", softening)
    result = run_method(matrix, max_iter=300)
    assert result.converged
    assert result.objective == pytest.approx(expected.objective, rel=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "harmonic"},
        {"method": "poisson"},
        {"method": "squared"},
        {"method": "spreading", "alpha": 0.995},
        {"method": "adsorption", "mu3": 0},
    ],
    ids=lambda options: options["method"],
)
def test_conjugate_gradients_reach_same_solution_in_half_the_iterations(matrix, options, monkeypatch):
    result = run_method(matrix, **options)
    disable_multigrid(monkeypatch)
    expected = run_method(matrix, **options)
    assert result.converged
    assert result.n_iter <= expected.n_iter / 2
    np.testing.assert_allclose(result.distributions, expected.distributions, atol=1e-3)


def test_scores_beyond_float32_precision_stay_accurate():
    """Along this path the scores of label spreading decay to 1e-12 of a seed's."""
    n, alpha = 400, 0.99
    path = sp.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1]).tocsr()
    result = run_method(path, {0: "X", 8: "Y", n - 1: "Y"}, method="spreading", alpha=alpha)
    degrees, seeds = path.sum(axis=1), np.zeros((n, 2))
    seeds[[0, 8, n - 1], [0, 1, 1]] = 1
    scores = np.linalg.solve(np.diag(degrees) - alpha * path, np.sqrt(degrees)[:, None] * seeds)
    np.testing.assert_allclose(result.distributions, scores / scores.sum(axis=1, keepdims=True), atol=0.01)


@pytest.mark.parametrize("max_direct_nodes", [0, 2048])
def test_cycle_matches_pyamg(store, max_direct_nodes, monkeypatch):
    monkeypatch.setattr(multigrid, "_MAX_DIRECT_NODES", max_direct_nodes)
    problem, rng = prepare_problem(store, SEEDS), np.random.default_rng(0)
    anchors, residual = rng.uniform(0.1, 0.2, (N + 5, 1)), rng.normal(size=(N + 5, 3))
    engine = Engine(store, problem.seeds, LocalExecutor(store))
    engine.allocate_fields({"anchor": Field(1), "r": Field(3)}, np.float64)
    assert multigrid.allocate_levels(engine)
    engine.load_fields([{"anchor": anchors[a:b], "r": residual[a:b]} for a, b in pairwise(store.bounds)])
    energy = multigrid.Multigrid(engine, 2.0, "anchor").run_cycle("r")

    levels, prolongations = [], [read_prolongation(level) for level in engine.coarse_levels]
    for index, level in enumerate(engine.coarse_levels):
        anchors, laplacian = prolongations[index].T @ anchors, sp.csgraph.laplacian(read_matrix(level))
        levels.append(pyamg.MultilevelSolver.Level())
        softening = multigrid._SOFTENING ** (index + 1)
        levels[-1].A = sp.csr_array(2 * softening * laplacian + sp.diags_array(anchors[:, 0]))
        levels[-1].A.indices, levels[-1].A.indptr = (
            a.astype(np.int32) for a in (levels[-1].A.indices, levels[-1].A.indptr)
        )
    for level, prolongation in zip(levels, prolongations[1:], strict=False):
        level.P, level.R = prolongation, prolongation.T
    jacobi = {"omega": multigrid._DAMPING, "withrho": False}
    solver = pyamg.MultilevelSolver(
        levels, "splu" if max_direct_nodes else ("jacobi", jacobi | {"iterations": 2})
    )
    pyamg.relaxation.smoothing.change_smoothers(solver, ("jacobi", jacobi), ("jacobi", jacobi))
    right_hand_side = prolongations[0].T @ residual
    expected = np.column_stack([solver.aspreconditioner() @ column.copy() for column in right_hand_side.T])
    assert len(levels) > 1
    np.testing.assert_allclose(engine.read_field(multigrid.CORRECTION_FIELD, 1), expected, atol=1e-4)
    assert energy == pytest.approx(np.sum(right_hand_side * expected), rel=1e-4)


def assert_identical(result, expected):
    assert [row["bound"] for row in result.history] == [row["bound"] for row in expected.history]
    np.testing.assert_array_equal(result.distributions, expected.distributions)


@pytest.mark.parametrize("method", ["measure", "poisson"])
def test_result_is_identical_on_threads_disk_and_dask_and_after_resume(
    store, method, client, tmp_path, monkeypatch
):
    expected = run_method(store, method=method, threads=1)
    assert_identical(run_method(store, method=method, threads=3), expected)
    with pytest.warns(mp.ConvergenceWarning):
        run_method(store, method=method, run_dir=tmp_path, max_iter=9)
    assert_identical(mp.resume(tmp_path, max_iter=1000, client=client), expected)

    def plan_nothing_resident(graph, shards, n_ghosts, fields, *_):
        return memory_plan.MemoryPlan(0, 0, 0, len(shards), 0, (*fields, memory_plan.COARSE_LEVELS), 2)

    monkeypatch.setattr("measureprop.engine.cpu.executor.plan_memory", plan_nothing_resident)
    assert_identical(run_method(store, method=method), expected)
