"""Sweeps on many threads, and on a range of shards whose ghost rows arrive during the sweep."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.core.seeds import Seeds
from measureprop.core.threads import use_threads
from measureprop.engine.cpu import binding
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.executor import Sweep
from tests.engine.test_sweep import collect_product, make_engine, multiply_neighbor_sum
from tests.runs.helpers import assert_same_result, make_ring_matrix, make_ring_seeds

N, M = 20_000, 5
MATRIX = sp.diags_array([1.0, 2.0, 2.0, 1.0], offsets=[-9, -1, 1, 9], shape=(N, N), format="csr")
VALUES = np.random.default_rng(0).normal(size=(N, M))


@pytest.fixture(autouse=True)
def use_all_threads(monkeypatch):
    monkeypatch.setattr(binding, "MIN_WORK_PER_THREAD", 1)


def sweep_repeatedly(threads, shards=128, repeats=20):
    """Return the distinct results, as bytes. Each sweep starts from a cleared product."""
    results = set()
    with use_threads(threads):
        engine = make_engine(MATRIX, VALUES, np.float32, shards=shards)
    for _ in range(repeats):
        engine.run_sweep(multiply_neighbor_sum, "g", factor=np.zeros(M))
        sums = engine.run_sweep(multiply_neighbor_sum, "g", factor=np.ones(M))
        results.add(engine.read_field("product").tobytes() + sums["total"].tobytes())
    return results


@pytest.mark.parametrize("shards", [1, 128])
def test_sweeps_on_32_threads_match_one_thread(shards):
    assert sweep_repeatedly(32, shards) == sweep_repeatedly(1, shards, repeats=1)
    assert sum(thread.name == "measureprop-team" for thread in threading.enumerate()) >= 31


@pytest.mark.parametrize("options", [{}, {"shards": 40, "directed": True}, {"keep": 2}])
def test_solve_on_32_threads_matches_one_thread(options):
    results = (
        mp.propagate(make_ring_matrix(), make_ring_seeds(), threads=threads, tol=0.05, **options)
        for threads in (32, 1)
    )
    assert_same_result(*results)


def test_concurrent_callers_do_not_interfere():
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(sweep_repeatedly, [4, 3, 2]))
    assert results == [sweep_repeatedly(1, repeats=1)] * 3


def assert_sweeps_match(expected):
    assert sweep_repeatedly(4, repeats=3) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_forked_process_starts_its_own_threads():
    expected = sweep_repeatedly(4, repeats=1)
    process = multiprocessing.get_context("fork").Process(target=assert_sweeps_match, args=(expected,))
    process.start()
    process.join()
    assert process.exitcode == 0


def test_interior_rows_are_swept_before_the_ghost_rows_arrive():
    engine = make_engine(MATRIX, VALUES, np.float32, shards=6)
    engine.run_sweep(multiply_neighbor_sum, "g", factor=np.ones(M))
    start, stop = engine.graph.bounds[[2, 5]]
    expected = collect_product(engine)[start:stop]

    executor = LocalExecutor(engine.graph, shards=range(2, 5))
    executor.set_seeds(engine.seeds)
    executor.allocate_fields(engine.fields, engine.dtype, (), {})
    executor.map_shards(lambda view: np.copyto(view.fields["g"], VALUES[view.start : view.stop]))
    ghost_rows, early_products = VALUES[executor.get_ghosts(0)], []
    executor.write_ghost_rows("g", 0, 0, np.full_like(ghost_rows, np.nan))

    def wait_for_ghosts():
        early_products.append(executor.read_field("product", 0))
        executor.write_ghost_rows("g", 0, 0, ghost_rows)

    executor.run_sweep(
        Sweep(multiply_neighbor_sum, "g", False, {"factor": np.ones(M)}, 0, 0), wait_for_ghosts
    )
    np.testing.assert_array_equal(executor.read_field("product", 0), expected)
    assert 0.9 < np.mean(early_products[0] == expected) < 1


def test_row_ranges_partition_each_shard():
    n = 150_000
    path = sp.eye_array(n // 2, k=1)
    engine = make_engine(sp.block_diag([path, path]), np.zeros((n, 2)), np.float32)

    def describe_range(view):
        view.fields["product"][:, 0] = np.arange(view.start, view.stop)
        return view.read_components(), view.seeds.node

    components, seed_nodes = zip(*engine.map_row_ranges(describe_range), strict=True)
    assert len(components) > 1
    np.testing.assert_array_equal(np.concatenate(components), engine.graph.read_components(0))
    np.testing.assert_array_equal(np.concatenate(seed_nodes), engine.seeds.node)
    np.testing.assert_array_equal(collect_product(engine)[:, 0], np.arange(n))


def test_every_range_of_shards_can_be_swept_even_if_empty():
    engine = make_engine(sp.eye_array(3, k=1), np.ones((3, 2)), np.float32, shards=6)
    sweep, totals = Sweep(multiply_neighbor_sum, "g", False, {"factor": np.zeros(2)}, 0, 0), []
    for shard_index in range(engine.graph.n_shards):
        executor = LocalExecutor(engine.graph, shards=range(shard_index, shard_index + 1))
        executor.set_seeds(Seeds(2, np.array([1]), np.zeros(1, np.int32), np.ones(1), np.ones(1)))
        executor.allocate_fields(engine.fields, engine.dtype, (), {})
        totals.extend(executor.run_sweep(sweep, wait_for_ghosts=lambda: None).by_shard)
    assert len(totals) == np.count_nonzero(np.diff(engine.graph.bounds)) < engine.graph.n_shards
    assert np.sum(totals, axis=0).tolist() == [1, 0]
