import hashlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

from measureprop.core.seeds import Seeds
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.engine.fields import Field
from measureprop.engine.step import ClassSums, In, NeighborSum, Out, SeedMass, step
from measureprop.jit.simd import exp, log
from measureprop.partition.in_memory.matrix import build_from_matrix
from measureprop.partition.options import BuildOptions

ROOT = Path(__file__).parents[2]


@step
def multiply_neighbor_sum(
    m: int, neighbor_sum: NeighborSum, r: SeedMass, factor: In, product: Out, total: ClassSums
) -> None:
    for y in range(m):
        product[y] = total[y] = factor[y] * neighbor_sum[y] + r[y]


@step
def apply_exp_and_log(m: int, g: In, product: Out) -> None:
    product[0], product[1] = exp(g[0]), log(g[1])


def make_engine(matrix, values, dtype, **options):
    graph = build_from_matrix(matrix, BuildOptions(ordering="none", **options))
    m = values.shape[1]
    seeds = Seeds(
        m, np.array([3, 3]), np.array([0, m - 1], np.int32), np.array([0.25, 0.75]), np.full(2, 2.0)
    )
    engine = Engine(graph, seeds, LocalExecutor(graph))
    engine.allocate_fields({"g": Field(m, gathered=True), "product": Field(m)}, dtype)
    engine.map_shards(lambda view: np.copyto(view.fields["g"], values[view.start : view.stop]))
    return engine


def collect_product(engine):
    return np.concatenate(engine.map_shards(lambda view: view.fields["product"]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("n", "shards"), [(5, 9), (16, 1), (1003, 1), (1003, 4)])
def test_sweep_matches_sparse_product_for_every_width(n, shards, transposed, dtype):
    rng = np.random.default_rng(n)
    matrix = sp.random_array((n, n), density=min(0.5, 6 / n), rng=rng, format="csr")
    for m in [*range(2, 20), 31, 32, 33, 40, 41, 63, 64, 65, 81, 129]:
        values, factor = rng.normal(size=(n, m)), rng.normal(size=m)
        engine = make_engine(matrix, values, dtype, directed=True, self_loops="keep", shards=shards)
        sums = engine.run_sweep(
            multiply_neighbor_sum, "g", transposed, factor=factor * engine.graph.weight_scale
        )
        expected = factor * ((matrix.T if transposed else matrix) @ values)
        expected[3, [0, -1]] += 0.5, 1.5
        tolerance = 100 * np.finfo(dtype).eps
        np.testing.assert_allclose(collect_product(engine), expected, atol=tolerance)
        np.testing.assert_allclose(sums["total"], expected.sum(axis=0), atol=tolerance * n)


@pytest.mark.parametrize("m", [2, 3, 4, 10, 70])
def test_nonfinite_values_reach_only_their_neighbors(m):
    n, values = 40, np.ones((40, m))
    values[20] = np.inf
    engine = make_engine(sp.eye_array(n, k=1), values, np.float32)
    engine.run_sweep(multiply_neighbor_sum, "g", factor=np.ones(m))
    assert np.flatnonzero(~np.isfinite(collect_product(engine)).all(axis=1)).tolist() == [19, 21]


@pytest.mark.parametrize("m", [2, 10])
def test_rows_of_high_degree_are_summed_accurately(m):
    n, rng = 200_000, np.random.default_rng(0)
    star = sp.csr_array((np.ones(n - 1), (np.zeros(n - 1, int), np.arange(1, n))), (n, n))
    values = rng.uniform(0.1, 0.1001, (n, m)).astype(np.float32)
    engine = make_engine(star, values, np.float32)
    engine.run_sweep(multiply_neighbor_sum, "g", factor=np.ones(m))
    np.testing.assert_allclose(collect_product(engine)[0], values[1:].sum(axis=0, dtype=float), rtol=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_and_log_are_accurate_to_three_ulp(dtype):
    n = 20_000
    log_inputs = np.concatenate([np.geomspace(1e-36, 1e30, n // 2), np.linspace(0.5, 2, n // 2)])
    values = np.column_stack([np.linspace(-84, 80, n), log_inputs]).astype(dtype)
    values[:3] = (0, 1), (-np.inf, 0), (-1e30, 1e-44)
    engine = make_engine(sp.eye_array(n, k=1), values, dtype)
    engine.run_sweep(apply_exp_and_log)
    actual, inputs = collect_product(engine), values[3:].astype(np.longdouble)
    expected = np.column_stack([np.exp(inputs[:, 0]), np.log(inputs[:, 1])])
    np.testing.assert_allclose(actual[3:], expected, rtol=3 * np.finfo(dtype).eps)
    assert actual[0].tolist() == [1, 0]
    assert np.all((actual[1:3, 0] > 0) & (actual[1:3, 0] < 1e-36))
    np.testing.assert_allclose(actual[1:3, 1], np.log(1e-37), rtol=1e-6)


GENERIC_CPU_SCRIPT = """
from itertools import islice
import numpy as np
import measureprop as mp
from measureprop.engine.cpu.tiles import compile_sweep
from tests.reference import iterate_reference, make_random_problem

for m in (2, 3, 10, 21, 70):
    matrix, seeds, r = make_random_problem(0, n=101, m=m, n_seeds=70)
    result = mp.propagate(matrix, seeds, mu=1, nu=0.1, alpha=1, accelerate=False, tol=0.01, rule="argmax")
    p = next(islice(iterate_reference(matrix, r, 1, 0.1, 1), result.n_iter - 1, None))[0]
    np.testing.assert_allclose(result.distributions, p, atol=1e-5)
print(compile_sweep(np.dtype(np.float32)).cache_hits)
"""


def test_generic_cpu_kernels_are_correct_and_cached(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", GENERIC_CPU_SCRIPT]
    runs = [
        subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True) for _ in range(2)
    ]
    assert [run.stdout.strip() for run in runs] == ["0", "1"], runs[0].stderr


VECTOR_WIDTH_SCRIPT = """
from measureprop.jit import simd_types
simd_types.VECTOR_BYTES = 32 if simd_types.VECTOR_BYTES == 64 else 64
from tests.engine.test_sweep import compute_sweep_digest
print(compute_sweep_digest())
"""


def compute_sweep_digest():
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    matrix = sp.random_array((203, 203), density=0.05, rng=rng)
    for m in 2, 3, 7, 10, 70:
        engine = make_engine(matrix, rng.normal(size=(203, m)), np.float32)
        sums = engine.run_sweep(multiply_neighbor_sum, "g", factor=np.ones(m))
        digest.update(collect_product(engine).tobytes() + sums["total"].tobytes())
    return digest.hexdigest()


def test_results_are_bitwise_independent_of_the_vector_width():
    run = subprocess.run(
        [sys.executable, "-c", VECTOR_WIDTH_SCRIPT], cwd=ROOT, capture_output=True, text=True
    )
    assert run.stdout.strip() == compute_sweep_digest(), run.stderr
