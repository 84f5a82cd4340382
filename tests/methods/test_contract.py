"""What every method that runs on the engine must do, in process, streamed and on dask."""

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.api.prepare import prepare_problem
from measureprop.engine import memory_plan
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.methods.base import DISTRIBUTIONS_FIELD
from measureprop.methods.registry import METHODS, get_method_class
from measureprop.methods.solver import run_solver
from tests.methods import direct

ENGINE_METHODS = [name for name in METHODS if not get_method_class(name).capabilities.in_memory]
every_method = pytest.mark.parametrize("method", ENGINE_METHODS)

# Two seeded components, one without seeds, and two isolated nodes of which one is a seed.
COMPONENTS = [
    direct.make_random_graph(90),
    direct.make_path_graph(6),
    direct.make_path_graph(3),
    sp.csr_matrix((2, 2)),
]
MATRIX = sp.block_diag(COMPONENTS, format="csr")
SEEDS = {0: 0, 5: 1, 37: 2, 50: {0: 1, 2: 3}, 90: 0, 95: 1, 99: 2}
UNREACHABLE = [96, 97, 98, 100]

VARIANTS = {name: {"method": name} for name in ENGINE_METHODS} | {
    "prior per node": {"p0": np.random.default_rng(0).dirichlet(np.ones(3), 101)},
    "class balance": {"kappa": 3.0, "balance_mean": "geometric"},
    "real values": {"method": "harmonic", "real_valued": True, "tol": 1e-5},
}
VARIANTS["multipliers"] |= {"mu": 0.3, "nu": 0.5, "tol": 0.01}  # It is slow, especially on dask.
every_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return mp.build(MATRIX, tmp_path_factory.mktemp("contract") / "graph.zarr", shards=2)


def assert_identical(result, expected):
    assert (result.n_iter, result.objective) == (expected.n_iter, expected.objective)
    assert np.array_equal(result.distributions, expected.distributions)
    assert result.to_arrow().equals(expected.to_arrow())


def run_unconverged(graph, max_iter=3, **options):
    with pytest.warns(mp.ConvergenceWarning):
        return mp.propagate(graph, SEEDS, max_iter=max_iter, **options)


@every_variant
def test_streamed_and_spilled_run_is_bit_identical(store, options, monkeypatch):
    options = options | {"tol": 1e-5} | ({"max_iter": 1} if "mu" in options else {})
    expected = run_unconverged(store, **options)

    def plan_nothing_resident(graph, shards, n_ghosts, fields, *_):
        return memory_plan.MemoryPlan(0, 0, 0, len(shards), 0, tuple(fields), 1)

    monkeypatch.setattr("measureprop.engine.cpu.executor.plan_memory", plan_nothing_resident)
    assert_identical(run_unconverged(store, **options), expected)


@every_variant
def test_dask_resume_of_local_checkpoint_is_bit_identical(store, options, client, tmp_path):
    options, stop = options | {"tol": 1e-5}, 1 if "mu" in options else 3
    run_unconverged(store, stop, run_dir=tmp_path / "run", **options)
    resumed = run_unconverged(store, 2 * stop, run_dir=tmp_path / "run", client=client, **options)
    assert_identical(resumed, run_unconverged(store, 2 * stop, **options))


@every_method
def test_dask_run_is_bit_identical(store, method, client):
    options = VARIANTS[method] | {"tol": 1e-5, "max_iter": 1}
    assert_identical(run_unconverged(store, client=client, **options), run_unconverged(store, **options))


@every_method
def test_statuses_and_distributions_are_valid(method):
    result = mp.propagate(MATRIX, SEEDS, method)
    assert result.converged
    assert np.flatnonzero(result.status == "unreachable").tolist() == UNREACHABLE
    assert np.flatnonzero(result.status == "seed").tolist() == list(SEEDS)
    assert result.labels[90:96].tolist() == [0, 0, 0, 1, 1, 1]
    for rows in (result.distributions, result.scores):
        assert rows.min() >= 0
        np.testing.assert_allclose(rows.sum(axis=1), 1, atol=1e-5)


@every_method
def test_path_splits_at_midpoint_and_tie_is_undecided(method):
    assert (
        mp.propagate(direct.make_path_graph(100), {0: "X", 99: "Y"}, method).labels.tolist()
        == ["X"] * 50 + ["Y"] * 50
    )
    assert mp.propagate(direct.make_path_graph(3), {0: "X", 2: "Y"}, method).status[1] == "undecided"
    assert mp.propagate(direct.make_path_graph(2), {0: "X", 1: "Y"}, method).converged


# Poisson learning ties here: the degree-weighted mean moves with the weights.
@pytest.mark.parametrize("method", [name for name in ENGINE_METHODS if name != "poisson"])
def test_heavier_edge_determines_label(method):
    for weights, label in (((1, 9), "Y"), ((9, 1), "X")):
        edges = [("a", "b", weights[0]), ("b", "c", weights[1])]
        assert mp.propagate(edges, {"a": "X", "c": "Y"}, method).labels[1] == label


@pytest.mark.parametrize("method", [name for name in ENGINE_METHODS if name != "adsorption"])
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_labels_are_invariant_to_weight_scale(method, scale):
    results = [mp.propagate(factor * COMPONENTS[0], {0: 0, 5: 1, 37: 2}, method) for factor in (1, scale)]
    assert np.array_equal(results[0].labels, results[1].labels)


@every_method
def test_update_seeds_matches_cold_start(method):
    options = {"tol": 1e-5} | ({} if method in direct.SOLVERS else {"mu": 0.3, "nu": 0.02})
    problem = prepare_problem(COMPONENTS[0], {0: 0, 5: 1, 37: 2, 50: 0}, method, rule="argmax", **options)
    engine = Engine(problem.graph, problem.seeds.select_entries(slice(1, None)), LocalExecutor(problem.graph))
    solver, state = problem.method, problem.method.initialize_state(engine)
    for _ in range(3):
        solver.run_iteration(engine, state)
        solver.write_distributions(engine, state)
    engine.set_seeds(problem.seeds)
    solver.update_seeds(engine, state)
    assert any((result := solver.run_iteration(engine, state)).bound <= result.target for _ in range(1000))
    solver.finalize_fields(engine, state)
    warm = np.concatenate(engine.map_shards(lambda shard: shard.fields[DISTRIBUTIONS_FIELD].copy()))
    run_solver(engine, solver, 1000)
    cold = np.concatenate(engine.map_shards(lambda shard: shard.fields[DISTRIBUTIONS_FIELD]))
    columns = slice(3) if method == "measure-sparse" else slice(None)
    np.testing.assert_allclose(warm[:, columns], cold[:, columns], atol=3e-3)


@every_method
def test_unused_option_is_rejected(method):
    unused = "mu" if method == "adsorption" else "beta"
    with pytest.raises(mp.InputError, match=f"does not use {unused}"):
        mp.propagate(MATRIX, SEEDS, method, **{unused: 2})


@pytest.mark.parametrize("method", METHODS)
def test_directed_capability_matches_behavior(method):
    arguments = direct.make_random_graph(12, directed=True), {0: 0, 5: 1}, method
    if get_method_class(method).capabilities.directed:
        assert mp.propagate(*arguments, directed=True).converged
    else:
        with pytest.raises(mp.InputError, match=f"{method} needs an undirected graph"):
            mp.propagate(*arguments, directed=True)
