import os
import resource
import signal
import time
from functools import partial

import pytest

import measureprop as mp
from tests.cluster.processes import ProcessCluster, run_command, start_process
from tests.runs.helpers import ITERATION, SAVE_ROWS, SWEEP, WRITE_RESULT, inject_before_call, signal_self

KILL_PROCESS = partial(signal_self, signal.SIGKILL)


@pytest.mark.parametrize(
    ("target", "count", "has_run_dir"),
    [
        pytest.param(SWEEP, 1, False, id="start"),
        pytest.param(SWEEP, 20, True, id="sweep"),
        pytest.param(SWEEP, 20, False, id="sweep without a run directory"),
        pytest.param(SAVE_ROWS, 8, True, id="checkpoint"),
        pytest.param(WRITE_RESULT, 2, True, id="result"),
    ],
)
def test_killed_worker_does_not_change_result(
    job, cluster, tmp_path, early_checkpoints, target, count, has_run_dir
):
    cluster.inject_fault(target, KILL_PROCESS, count)
    result = job.propagate(client=cluster.client, run_dir=tmp_path if has_run_dir else None)
    job.assert_matches(result)
    assert result.summary["recoveries"] == 1 and len(result.summary["workers"]) == 1
    assert ("restore" in result.summary["seconds"]) == (count > 1)


def test_unresponsive_worker_is_excluded(job, cluster, monkeypatch):
    job.propagate(client=cluster.client, tol=0.5)
    stopped_pid = list(cluster.get_worker_pids().values())[-1]
    monkeypatch.setenv("MEASUREPROP_PATIENCE_SECONDS", "3")
    cluster.inject_fault(SWEEP, partial(signal_self, signal.SIGSTOP), 9)
    try:
        result = job.propagate(client=cluster.client)
    finally:
        os.kill(stopped_pid, signal.SIGCONT)
    job.assert_matches(result)
    assert len(result.summary["workers"]) == 1


def test_new_worker_is_used_after_checkpoint(job, cluster, early_checkpoints):
    cluster.scale_workers(1)
    inject_before_call(ITERATION, partial(cluster.scale_workers, 2), 3)
    result = job.propagate(client=cluster.client)
    job.assert_matches(result)
    assert len(result.summary["workers"]) == 2 and result.summary["recoveries"] == 0


def test_full_disk_preserves_last_checkpoint(job, cluster, tmp_path, early_checkpoints):
    limit_files = partial(cluster.client.run, resource.setrlimit, resource.RLIMIT_FSIZE)
    inject_before_call(ITERATION, partial(limit_files, (1000, resource.RLIM_INFINITY)), 4)
    try:
        with pytest.raises(mp.RunError, match="No disk space"):
            job.propagate(client=cluster.client, run_dir=tmp_path)
    finally:
        limit_files((resource.RLIM_INFINITY,) * 2)
    assert [path.name[:9] for path in (tmp_path / "checkpoints").glob("0*")] == ["000000003"]
    job.assert_matches(mp.resume(tmp_path))


def test_lost_scheduler_raises_and_preserves_last_checkpoint(job, tmp_path, early_checkpoints):
    cluster, kill_times = ProcessCluster(tmp_path), []
    try:
        cluster.scale_workers(1)
        inject_before_call(
            ITERATION, lambda: (cluster.scheduler.kill(), kill_times.append(time.monotonic())), 4
        )
        with pytest.raises(mp.RunError, match="scheduler is lost"):
            job.propagate(client=cluster.client, run_dir=tmp_path / "run")
        assert time.monotonic() - kill_times[0] < 20
    finally:
        cluster.close()
    result = mp.resume(tmp_path / "run")
    job.assert_matches(result)
    assert "restore" in result.summary["seconds"]


def test_error_names_path_missing_on_worker(job, cluster, tmp_path, monkeypatch):
    # Each process has its own /proc/self/cwd, so only this process can resolve these paths.
    if not os.path.isdir("/proc/self/cwd"):
        pytest.skip("needs /proc")
    monkeypatch.chdir(tmp_path)
    os.symlink(job.graph, "private.zarr")
    with pytest.raises(mp.RunError, match=r"worker at tcp.* cannot see /proc/self/cwd/private\.zarr"):
        mp.propagate("/proc/self/cwd/private.zarr", job.seeds, client=cluster.client)
    for call in (mp.propagate, mp.submit):
        with pytest.raises(mp.RunError, match="cannot see or write /proc/self/cwd/private-run"):
            call(job.graph, job.seeds, client=cluster.client, run_dir="/proc/self/cwd/private-run")


def test_error_names_worker_with_other_version(job, cluster):
    def set_version(version):
        import measureprop

        measureprop.__version__ = version

    address = next(iter(cluster.get_worker_pids()))
    cluster.client.run(set_version, "0.0.1", workers=[address])
    try:
        with pytest.raises(mp.RunError, match=f"{address} has measureprop 0.0.1"):
            job.propagate(client=cluster.client)
    finally:
        cluster.client.run(set_version, mp.__version__)


def test_empty_cluster_times_out(job, cluster, monkeypatch):
    cluster.scale_workers(0)
    monkeypatch.setenv("MEASUREPROP_PATIENCE_SECONDS", "1")
    with pytest.raises(mp.RunError, match="no workers"):
        job.propagate(client=cluster.client)


def signal_on_fourth_call(signal_number):
    time.sleep(0.1)  # So that a checkpoint is due.
    signal_on_fourth_call.calls = getattr(signal_on_fourth_call, "calls", 0) + 1
    if signal_on_fourth_call.calls == 4:
        os.killpg(0, signal_number)


@pytest.mark.parametrize(
    ("signal_number", "mode", "state"),
    [
        (signal.SIGKILL, "local", "lost"),
        (signal.SIGTERM, "local", "stopped"),
        (signal.SIGKILL, "--scheduler", "lost"),
        (signal.SIGINT, "--workers", "stopped"),
    ],
)
def test_interrupted_command_resumes(job, cluster, tmp_path, signal_number, mode, state):
    flags = {"local": [], "--scheduler": [mode, cluster.scheduler_file], "--workers": [mode, 1]}[mode]
    flags += ["-o", tmp_path / "no.csv", "--run-dir", tmp_path / "run", "-q"]
    arguments = ["label", job.graph, "--seeds", job.seed_file, *flags]
    process = start_process(run_command, arguments, ITERATION, partial(signal_on_fourth_call, signal_number))
    process.join(120)
    assert process.exitcode == (-signal.SIGKILL if state == "lost" else 1)
    assert mp.Job(tmp_path / "run").status()["state"] == state and not (tmp_path / "no.csv").exists()
    assert max((tmp_path / "run" / "checkpoints").glob("0*")).name[:9] == f"{3 if state == 'lost' else 4:09d}"
    job.assert_matches(mp.resume(tmp_path / "run", client=cluster.client))
