import asyncio
import json
import os
import signal
import time
from functools import partial

import pytest
from click.testing import CliRunner
from distributed import LocalCluster, Security

import measureprop as mp
from measureprop.cli.main import main
from tests.cluster.processes import run_command, start_process
from tests.runs import helpers
from tests.runs.helpers import SWEEP, assert_same_result, wait_until


def invoke_cli(*arguments, exit_code=0):
    outcome = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert outcome.exit_code == exit_code, outcome.output
    return outcome


def delay_sweeps(cluster, seconds=0.3):
    cluster.inject_fault(SWEEP, partial(time.sleep, seconds), workers=list(cluster.get_worker_pids()))


def test_job_continues_after_submit_exits(job, cluster, tmp_path):
    delay_sweeps(cluster)
    flags = ["--scheduler", cluster.scheduler_file, "--run-dir", tmp_path / "run"]
    flags += ["-o", tmp_path / "labels.csv"]
    process = start_process(run_command, ["submit", job.graph, "--seeds", job.seed_file, *flags])
    process.join(60)
    assert process.exitcode == 0
    status = json.loads(invoke_cli("status", tmp_path / "run", "--json").stdout)
    assert status["state"] in ("queued", "running")
    cluster.client.run(helpers.remove_injections)
    lines = invoke_cli("status", tmp_path / "run", "--watch").stdout.splitlines()
    assert lines[-1].startswith(f"done: iteration {job.expected.n_iter},")
    job.assert_file_matches(tmp_path / "labels.csv")


@pytest.mark.parametrize("failure", ["killed", "closed"])
def test_job_recovers_from_loss_of_driver(job, cluster, tmp_path, failure):
    async def close_worker_by_pid(pid, dask_worker):
        if pid == os.getpid():
            asyncio.get_running_loop().call_later(0.1, dask_worker.loop.add_callback, dask_worker.close)

    delay_sweeps(cluster)
    handle = mp.submit(job.graph, job.seeds, client=cluster.client, run_dir=tmp_path)
    wait_until(lambda: handle.status().get("iteration", 0) >= 2)
    driver_pid = handle.status()["pid"]
    if failure == "killed":
        os.kill(driver_pid, signal.SIGKILL)
    else:
        cluster.client.run(close_worker_by_pid, driver_pid)
    wait_until(lambda: len(cluster.client.nthreads()) == 1)
    cluster.client.run(helpers.remove_injections)
    result = mp.Job(tmp_path).result(60)
    job.assert_matches(result)
    assert handle.status()["pid"] != driver_pid and "start" not in result.summary["seconds"]
    cluster.scale_workers(0)


def test_cancelled_job_resumes(job, cluster, tmp_path):
    delay_sweeps(cluster)
    handle = mp.submit(job.graph, job.seeds, client=cluster.client, run_dir=tmp_path / "run")
    wait_until(lambda: "iteration" in handle.status())
    with pytest.raises(TimeoutError):
        handle.result(0)
    assert invoke_cli("cancel", tmp_path / "run").stdout.startswith("cancelled")
    with pytest.raises(mp.RunError, match="cancelled"):
        handle.result()
    invoke_cli("status", tmp_path / "run", "--watch", exit_code=1)
    assert (
        "Restored the checkpoint"
        in invoke_cli("resume", tmp_path / "run", "-o", tmp_path / "labels.csv").stderr
    )
    job.assert_file_matches(tmp_path / "labels.csv")
    assert handle.cancel()["state"] == "done"


def test_two_jobs_share_a_cluster(job, cluster, tmp_path):
    submit = partial(mp.submit, job.graph, job.seeds, client=cluster.client)
    first, second = submit(run_dir=tmp_path / "one"), submit(run_dir=tmp_path / "two", mu=0.5)
    job.assert_matches(first.result(60))
    assert_same_result(second.result(60), job.propagate(mu=0.5))


def test_failed_job_reports_error(job, cluster, tmp_path):
    handle = mp.submit(job.graph, job.seeds, client=cluster.client, run_dir=tmp_path, memory="1MB")
    with pytest.raises(mp.RunError, match="does not fit in 1 MB"):
        handle.result(60)
    job.assert_matches(mp.submit(job.graph, job.seeds, client=cluster.client, run_dir=tmp_path).result(60))


def test_cli_connects_over_tls(job, tmp_path):
    security = Security.temporary()
    (cert := tmp_path / "cert.pem").write_text(security.tls_client_cert)
    (key := tmp_path / "key.pem").write_text(security.tls_client_key)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tls"}
    with LocalCluster(n_workers=2, processes=False, security=security, **loopback) as cluster:
        arguments = ["label", job.graph, "--seeds", job.seed_file, "--scheduler", cluster.scheduler_address]
        assert "--tls options" in invoke_cli(*arguments, exit_code=2).stderr
        arguments += ["--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key]
        invoke_cli(*arguments, "-o", tmp_path / "labels.csv")
    job.assert_file_matches(tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("label", ["--workers", 2, "--scheduler", "tcp://127.0.0.1:1"], "Pass only one"),
        ("label", ["--scheduler", "absent.json"], "neither a scheduler file"),
        ("label", ["--scheduler", __file__], "not a file that"),
        ("label", ["--tls-cert", __file__], "need --scheduler"),
        ("submit", [], "needs --scheduler and --run-dir"),
    ],
)
def test_invalid_cluster_flags_are_rejected(job, name, flags, message):
    assert message in invoke_cli(name, job.graph, "--seeds", job.seed_file, *flags, exit_code=2).stderr
