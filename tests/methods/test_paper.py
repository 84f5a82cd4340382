"""The paper's variants of measure propagation against a general convex solver, and its claims."""

import re
import zlib
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax

import measureprop as mp
from measureprop.methods import bregman, registry
from tests.methods import direct

N, SEEDS = 16, {0: 0, 1: 0, 2: 0, 7: 1, 11: {1: 1, 2: 3}}
R = direct.make_seed_matrix(N, SEEDS)
DELTA = R.sum(axis=1)
PARAMETERS = {"mu": 0.3, "nu": 0.02, "alpha": 1.5}
UNIFORM = np.full(3, 1 / 3)
PER_NODE = np.random.default_rng(0).dirichlet(np.ones(3), N)


def build_kl_terms(a, b):
    return cp.sum(cp.rel_entr(a, b), axis=1)


def build_squared_terms(a, b):
    return cp.sum(cp.square(a - b), axis=1)


def solve_convex_problem(
    matrix,
    divergence=build_kl_terms,
    p0=UNIFORM,
    delta=DELTA,
    kappa=0,
    split=True,
    mu=0.3,
    nu=0.02,
    alpha=1.5,
):
    """Return (C*, p) from the objective's definition."""
    w = sp.coo_array(matrix + alpha * split * sp.eye(N))
    p = cp.Variable(R.shape, nonneg=True)
    q, p0, seeds = cp.Variable(R.shape, nonneg=True) if split else p, p0 * np.ones(R.shape), list(SEEDS)
    cost = delta[seeds] @ divergence(R[seeds], q[seeds]) + mu * w.data @ divergence(p[w.row], q[w.col])
    cost += nu * cp.sum(divergence(p, p0)) + kappa * cp.sum(cp.rel_entr(p0.mean(axis=0), cp.mean(p, axis=0)))
    problem = cp.Problem(cp.Minimize(cost), [cp.sum(p, axis=1) == 1, cp.sum(q, axis=1) == 1])
    return problem.solve(solver="CLARABEL"), p.value


def solve_with_argmax(matrix, method="measure", seeds=SEEDS, **options):
    return mp.propagate(matrix, seeds, method, rule="argmax", **{**PARAMETERS, "tol": 1e-7, **options})


def assert_certified(result, expected):
    """Assert that `result` is the optimum, and that every iteration's bound covers its true gap."""
    value, p = expected
    assert result.converged
    np.testing.assert_allclose(result.distributions, p, atol=5e-4)
    assert result.objective == pytest.approx(value, rel=1e-5)
    for record in result.history:
        assert -1e-6 <= record["objective"] - value <= record["bound"] + 1e-6


@pytest.mark.parametrize(
    ("method", "divergence"), [("measure", build_kl_terms), ("squared-am", build_squared_terms)]
)
@pytest.mark.parametrize(
    "p0", [None, np.array([0.1, 0.2, 0.7]), PER_NODE], ids=["uniform", "global", "per node"]
)
def test_each_divergence_reaches_its_optimum_under_each_prior(method, divergence, p0):
    matrix = direct.make_random_graph(N)
    assert_certified(
        solve_with_argmax(matrix, method, p0=p0),
        solve_convex_problem(matrix, divergence, UNIFORM if p0 is None else p0),
    )


def test_confidences_weight_seed_terms():
    delta, (node, label) = DELTA * np.linspace(0.1, 5, N), np.nonzero(R)
    seeds = pd.DataFrame({"id": node, "label": label, "weight": R[node, label], "confidence": delta[node]})
    matrix = direct.make_random_graph(N)
    assert_certified(solve_with_argmax(matrix, seeds=seeds), solve_convex_problem(matrix, delta=delta))
    with pytest.raises(mp.InputError, match="does not use their confidences"):
        mp.propagate(matrix, seeds, "harmonic")


@pytest.mark.parametrize(("direction", "power"), [("D2", 0), ("D1", 0), ("D1", 0.5)])
def test_directed_graph_reaches_optimum_for_each_direction(direction, power):
    w = direct.make_random_graph(N, directed=True).toarray()
    s = ((w.sum(axis=0) + w.sum(axis=1)) / 2) ** -power
    scaled = s[:, None] * (w if direction == "D2" else w.T) * s
    result = solve_with_argmax(sp.csr_matrix(w), directed=True, direction=direction, degree_power=power)
    assert_certified(result, solve_convex_problem(sp.csr_matrix(scaled)))


@pytest.mark.parametrize("direction", ["D1", "D2"])
def test_directed_equals_undirected_on_a_symmetric_graph(direction):
    matrix = direct.make_random_graph(N)
    both = solve_with_argmax(matrix), solve_with_argmax(matrix, directed=True, direction=direction)
    np.testing.assert_allclose(both[0].distributions, both[1].distributions, atol=1e-7)


@pytest.mark.parametrize(("kappa", "p0"), [(0.5, UNIFORM), (40, np.array([0.1, 0.2, 0.7])), (20, PER_NODE)])
def test_class_balance_reaches_certified_optimum(kappa, p0):
    matrix = direct.make_random_graph(N)
    assert_certified(
        solve_with_argmax(matrix, kappa=kappa, p0=p0), solve_convex_problem(matrix, p0=p0, kappa=kappa)
    )


def test_geometric_balance_matches_bfgs_and_is_uncertified():
    matrix, (mu, nu, alpha), kappa = direct.make_random_graph(N), PARAMETERS.values(), 5
    w = matrix.toarray() + alpha * np.eye(N)

    def compute_objective(logits):
        p = softmax(logits.reshape(R.shape), axis=1)
        q = (R + mu * w.T @ p) / (DELTA + mu * w.sum(axis=0))[:, None]
        edges = np.sum(w * rel_entr(p[:, None], q[None]).sum(axis=2))
        balance = rel_entr(UNIFORM, softmax(np.log(p + 0.1).mean(axis=0))).sum()
        return rel_entr(R, q).sum() + mu * edges + nu * rel_entr(p, UNIFORM).sum() + kappa * balance

    expected = minimize(compute_objective, np.zeros(R.size), method="BFGS")
    result = solve_with_argmax(matrix, kappa=kappa, balance_mean="geometric")
    np.testing.assert_allclose(result.distributions, softmax(expected.x.reshape(R.shape), axis=1), atol=1e-3)
    assert result.objective == pytest.approx(expected.fun, rel=1e-5)
    assert (result.summary["certified"], result.bound) == (False, result.objective)


@pytest.mark.parametrize("directed", [False, True])
def test_multipliers_reach_the_optimum_of_the_unsplit_objective(directed):
    matrix = direct.make_random_graph(N, directed=directed)
    result = solve_with_argmax(matrix, "multipliers", alpha=None, tol=1e-5, directed=directed)
    assert_certified(result, solve_convex_problem(matrix, split=False))


def test_the_split_objective_approaches_the_unsplit_one_as_one_over_alpha():
    matrix = direct.make_random_graph(N)
    value, p = solve_convex_problem(matrix, split=False)
    results = [solve_with_argmax(matrix, alpha=alpha) for alpha in (30, 300, 3000)]
    objective_gaps = np.array([value - result.objective for result in results])
    distances = np.array([np.abs(result.distributions - p).max() for result in results])
    assert np.all(objective_gaps > 0)
    for errors in (objective_gaps, distances):
        np.testing.assert_allclose(errors[:-1] / errors[1:], 10, rtol=0.3)


def test_node_prior_labels_unseeded_components_and_classes():
    edges = [("a", "b"), ("b", "c"), ("d", "e"), ("e", "f"), ("g", "h")]
    p0 = pd.DataFrame([[1, 0, 9], [4, 1, 3], [1, 0, 9]], index=list("def"), columns=["cat", "dog", "fox"])
    result = mp.propagate(edges, {"a": "dog"}, p0=p0)
    assert result.labels.tolist() == ["dog"] * 3 + ["fox"] * 3 + [None] * 2
    assert mp.propagate(edges, None, p0=p0).labels.tolist() == [None] * 3 + ["fox"] * 3 + [None] * 2


def test_documented_divergence_reaches_optimum(monkeypatch, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "methods.md").read_text()
    source = re.search(r"```py\n(.*?)```", manual, re.DOTALL)[1]
    name = f"smoothed_{zlib.crc32(source.encode())}"  # Compiled steps are cached under the module's name.
    (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.setattr(bregman, "__path__", [*bregman.__path__, str(tmp_path)])
    monkeypatch.setattr(registry, "METHODS", ("smoothed",))
    monkeypatch.setitem(registry._CLASS_PATHS, "smoothed", f"bregman.{name}:SmoothedMethod")
    matrix = direct.make_random_graph(N)
    assert_certified(
        solve_with_argmax(matrix, "smoothed"),
        solve_convex_problem(matrix, lambda a, b: build_kl_terms(a + 0.05, b + 0.05)),
    )
