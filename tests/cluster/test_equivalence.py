import gc
import itertools
from functools import partial

import numpy as np
import psutil
import pytest
from distributed import Client

import measureprop as mp
from measureprop.engine import memory_plan
from measureprop.engine.dask import actor
from measureprop.engine.dask.executor import assign_shards
from measureprop.methods.registry import METHODS
from measureprop.partition.in_memory.matrix import build_from_matrix
from tests.runs.helpers import assert_same_result, make_ring_matrix, make_ring_seeds, wait_until


@pytest.mark.parametrize("n_workers", [1, 3, 2])
def test_result_is_bitwise_independent_of_worker_count(job, cluster, n_workers):
    cluster.scale_workers(n_workers)
    result = job.propagate(client=cluster.client)
    job.assert_matches(result)
    assert [worker["shards"] for worker in result.summary["workers"]] == [6 // n_workers] * n_workers


@pytest.mark.filterwarnings("ignore::measureprop.ConvergenceWarning")
@pytest.mark.parametrize("method", [name for name in METHODS if name != "measure"])
def test_every_method_runs_on_workers(job, cluster, method):
    seeds = {node: label == "a" for node, label in job.seeds.items()}
    run = partial(mp.propagate, job.graph, seeds, method, max_iter=2)
    assert_same_result(run(client=cluster.client), run())


def test_only_ghost_rows_are_exchanged(job, cluster):
    # Plain iterations with argmax sweep no coarse level, and add no sweep for the decision.
    result = job.propagate(client=cluster.client, mu=0.5, tol=0.5, accelerate=False, rule="argmax")
    graph = mp.open_graph(job.graph)
    for worker, shards in zip(result.summary["workers"], (range(3), range(3, 6)), strict=True):
        read_nodes = set(np.concatenate([graph.read_ghosts(shard) for shard in shards]))
        ghosts = read_nodes - set(range(graph.bounds[shards.start], graph.bounds[shards.stop]))
        assert worker["bytes_received"] == 2 * result.n_iter * len(ghosts) * 3 * 4
        assert worker["kernel_seconds"] > 0 and worker["exchange_seconds"] > 0


def test_in_memory_directed_matrix_needs_no_shared_directory(cluster, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/nonexistent")
    result = mp.propagate(make_ring_matrix(), make_ring_seeds(), directed=True, client=cluster.client)
    assert len(result.summary["workers"]) == 2
    assert_same_result(result, mp.propagate(make_ring_matrix(), make_ring_seeds(), directed=True, shards=16))


@pytest.mark.parametrize("has_run_dir", [False, True])
def test_per_node_prior_matches_local_run(cluster, tmp_path, has_run_dir):
    p0 = np.random.default_rng(0).dirichlet(np.ones(3), 1200)
    run = partial(mp.propagate, make_ring_matrix(), make_ring_seeds(), p0=p0, nu=1.0)
    assert_same_result(run(client=cluster.client, run_dir=tmp_path if has_run_dir else None), run(shards=16))


def test_workers_can_be_called_through_the_scheduler(job, cluster):
    with Client(
        scheduler_file=cluster.scheduler_file, set_as_default=False, direct_to_workers=False
    ) as client:
        job.assert_matches(job.propagate(client=client))


def test_workers_spill_and_exchange_in_chunks(job, cluster):
    def set_sizes(*sizes):
        from measureprop.engine import memory_plan
        from measureprop.engine.dask import actor

        memory_plan.WINDOW_BYTES, memory_plan.EXCHANGE_BYTES, actor.MESSAGE_BYTES = sizes

    cluster.client.run(set_sizes, 0, 0, 600)
    try:
        with pytest.raises(mp.InputError, match="does not fit"):
            job.propagate(client=cluster.client, memory=memory_plan.INTERPRETER_BYTES)
        graph = mp.build(make_ring_matrix(), job.graph + "-fine", shards=48)
        expected = mp.propagate(graph, job.seeds, tol=0.5)
        result = mp.propagate(
            graph, job.seeds, tol=0.5, client=cluster.client, memory=memory_plan.INTERPRETER_BYTES + 21_000
        )
    finally:
        cluster.client.run(
            set_sizes, memory_plan.WINDOW_BYTES, memory_plan.EXCHANGE_BYTES, actor.MESSAGE_BYTES
        )
    assert all("x" in plan["spilled"] for plan in result.summary["memory"])
    assert_same_result(result, expected)


def test_graph_checkpoints_and_result_on_s3(job, cluster, s3_url):
    graph = mp.build(make_ring_matrix(), f"{s3_url}/graph", shards=2)
    with pytest.warns(mp.ConvergenceWarning):
        mp.propagate(
            graph, job.seeds, rule="mass", max_iter=3, client=cluster.client, run_dir=f"{s3_url}/run"
        )
    result = mp.resume(f"{s3_url}/run", max_iter=100, client=cluster.client)
    assert "start" not in result.summary["seconds"]
    assert_same_result(mp.open_result(f"{s3_url}/run"), mp.propagate(graph, job.seeds, rule="mass"))


def test_repeated_runs_leak_no_resources(job, cluster, temporary, early_checkpoints):
    def count_resources(dask_worker):
        from measureprop.engine.cpu.executor import LocalExecutor

        executor_count = sum(isinstance(item, LocalExecutor) for item in gc.get_objects())
        return len(dask_worker.state.actors), len(dask_worker.state.tasks), executor_count

    client, sizes = cluster.client, []
    for _ in range(6):
        result = job.propagate(client=client, tol=0.9)
        assert len(list(temporary.rglob("distributions"))) == 6 and not list(temporary.rglob("checkpoints"))
        del result
        assert not list(temporary.iterdir())
        processes = map(psutil.Process, cluster.get_worker_pids().values())
        sizes.append(np.array([(process.memory_info().rss, process.num_threads()) for process in processes]))
    assert np.all(sizes[-1] - sizes[2] <= (5e6, 2))
    wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
    wait_until(lambda: set(client.run(count_resources).values()) == {(0, 0, 0)})


def test_shard_assignment_is_proportional_to_threads():
    graph = build_from_matrix(make_ring_matrix()).with_shard_count(24)
    assert [len(shards) for shards in assign_shards(graph, [4, 1, 1])] == [16, 4, 4]
    for threads in ([1] * 24, [100, 1, 1], [1, 1, 100], [3]):
        assignment = assign_shards(graph, threads)
        assert all(assignment) and list(itertools.chain(*assignment)) == list(range(24))
