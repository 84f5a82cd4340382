"""Clusters that scale up, scale down and time out."""

import logging
from functools import partial

import pytest
from distributed import Client, LocalCluster, Status
from distributed.system import MEMORY_LIMIT

import measureprop as mp
from measureprop.cli import clients
from measureprop.cluster.elasticity import keep_cluster_active
from tests.runs.helpers import ITERATION, inject_before_call, wait_until


def test_adaptive_cluster_scales_up_from_zero_and_back(job):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.ERROR}
    with LocalCluster(n_workers=0, threads_per_worker=1, **options) as cluster:
        adaptive = cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
        with Client(cluster, set_as_default=False) as client:
            result = job.propagate(client=client)
            wait_until(lambda: not client.nthreads())
    job.assert_matches(result)
    assert result.summary["recoveries"] == 0
    assert [recommendation["status"] for _, recommendation in adaptive.log] == ["up", "down"]


def describe_scheduler(dask_scheduler):
    dask_scheduler.check_idle()  # The first call only notes the recent transitions.
    is_idle = dask_scheduler.check_idle() is not None
    return {"is_idle": is_idle, "closable": len(dask_scheduler.workers_to_close(target=0))}


def test_scheduler_neither_idles_nor_proposes_to_close_workers_during_a_run(job, cluster):
    describe, states = partial(cluster.client.run_on_scheduler, describe_scheduler), []
    inject_before_call(ITERATION, lambda: states.append(describe()), 3)
    job.propagate(client=cluster.client)
    assert states == [{"is_idle": False, "closable": 0}]
    wait_until(lambda: describe() == {"is_idle": True, "closable": 2})


def test_adaptive_target_follows_the_requested_threads(cluster):
    get_target = partial(
        cluster.client.run_on_scheduler, lambda dask_scheduler: dask_scheduler.adaptive_target()
    )
    with keep_cluster_active(cluster.client, thread_count=5):
        wait_until(lambda: get_target() == 5)


def test_worker_with_closed_connection_pool_counts_as_lost(job, cluster):
    async def start_closing(dask_worker):
        """Take the steps of `Worker.close` that precede its message to the scheduler."""
        dask_worker.periodic_callbacks["heartbeat"].stop()
        dask_worker._status = Status.closing
        await dask_worker.rpc.close()

    address = list(cluster.get_worker_pids())[-1]
    inject_before_call(ITERATION, partial(cluster.client.run, start_closing, workers=[address]), 3)
    try:
        result = job.propagate(client=cluster.client)
    finally:
        cluster.scale_workers(0)
    job.assert_matches(result)
    assert result.summary["recoveries"] == 1
    assert address not in [worker["address"] for worker in result.summary["workers"]]


@pytest.mark.parametrize(("worker_count", "threads"), [(2, 64), (1, 1)])
def test_local_workers_divide_the_memory_whatever_their_threads(monkeypatch, worker_count, threads):
    monkeypatch.setattr("distributed.LocalCluster", partial(LocalCluster, processes=False, protocol="tcp"))
    monkeypatch.setattr(clients, "_SET_PROCESS_GROUP_SCRIPT", "import os\n")
    with clients.open_client({"workers": worker_count, "threads": threads}) as client:
        limits = [worker["memory_limit"] for worker in client.scheduler_info()["workers"].values()]
    assert limits == [MEMORY_LIMIT // worker_count] * worker_count


def test_summary_keys_are_those_of_format_1(job, cluster):
    summary = mp.propagate(job.graph, job.seeds, client=cluster.client, tol=0.5).summary
    memory_keys = "estimate_bytes field_bytes edge_bytes n_shards resident_shards spilled threads"
    worker_keys = (
        "address threads shards kernel_seconds exchange_seconds bytes_received bytes_sent waiting_seconds"
    )
    assert summary["memory"][0].keys() >= set(memory_keys.split())
    assert summary["workers"][0].keys() >= set(worker_keys.split())
