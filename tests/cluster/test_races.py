"""Processes that start on one run directory or store at the same moment, and owners that die."""

import json
import multiprocessing
import os
import shutil
import signal
import threading
from functools import partial

import psutil
import pytest
from scipy.sparse import csr_array

import measureprop as mp
from measureprop.io.storage import files, lock
from measureprop.io.storage.transaction import open_transaction
from measureprop.runs import job as job_module
from measureprop.runs.directory import RunDirectory
from measureprop.runs.lease import write_initial_status
from tests.cluster.processes import start_process
from tests.runs.helpers import SWEEP, inject_before_call, signal_self, wait_until

CHAIN = [(node, node + 1) for node in range(9)]


@pytest.fixture(params=["local", "s3"])
def location(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else str(tmp_path)


def label_chain(index, path):
    return mp.propagate(CHAIN, {0: "other", 1: f"job {index}"}, run_dir=path).labels[-1]


def label_same_chain(index, path):
    return label_chain(0, path)


def build_chain(index, path):
    return mp.build(CHAIN[index:], path).n_nodes


def run_trials(function, index, paths, barrier, connection):
    function(index, f"{paths[0]}-warm-up-{index}")
    outcomes = []
    for path in paths:
        barrier.wait(120)
        try:
            outcomes.append(function(index, path))
        except mp.MeasurepropError as error:
            outcomes.append(error)
    connection.send(outcomes)


def run_race(function, location):
    """Call `function` in two processes at once, on several new paths. Yield each path and both outcomes."""
    paths = [f"{location}/{trial}" for trial in range(1 if files.is_remote(location) else 6)]
    context = multiprocessing.get_context("forkserver")
    barrier, receivers = context.Barrier(2), []
    for index in range(2):
        receiver, sender = context.Pipe(duplex=False)
        start_process(run_trials, function, index, paths, barrier, sender)
        sender.close()
        receivers.append(receiver)
    return zip(paths, zip(*(receiver.recv() for receiver in receivers), strict=True), strict=True)


def test_one_of_two_different_jobs_finishes_with_its_own_labels(location):
    for path, outcomes in run_race(label_chain, location):
        (winner,) = [index for index in range(2) if isinstance(outcomes[index], str)]
        assert outcomes[winner] == mp.open_result(path).labels[-1] == f"job {winner}"
        assert "differs in its seeds" in str(outcomes[1 - winner])


def test_two_equal_jobs_leave_a_result(tmp_path):
    for path, outcomes in run_race(label_same_chain, str(tmp_path)):
        assert "job 0" in outcomes
        assert all(outcome == "job 0" or "taken over" in str(outcome) for outcome in outcomes)
        assert mp.Job(path).result(0).labels[-1] == "job 0"


def test_one_of_two_builds_stores_its_own_graph(location):
    for path, outcomes in run_race(build_chain, location):
        (winner,) = [index for index in range(2) if isinstance(outcomes[index], int)]
        assert outcomes[winner] == mp.open_graph(path).n_nodes == 10 - winner
        assert isinstance(outcomes[1 - winner], mp.InputError)
        mp.open_graph(path).verify()


def signal_while_locked(function, path, signal_number):
    inject_before_call("measureprop.io.storage.graph_store:write_shard", partial(signal_self, signal_number))
    function(0, path)


@pytest.mark.parametrize(("function", "expected"), [(label_chain, "job 1"), (build_chain, 9)])
def test_killed_owner_does_not_keep_the_lock(location, function, expected):
    process = start_process(signal_while_locked, function, location, signal.SIGKILL)
    process.join(120)
    assert lock.LOCK_DIRECTORY in files.list_names(location)
    assert function(1, location) == expected
    assert lock.LOCK_DIRECTORY not in files.list_names(location)


def test_suspended_owner_keeps_the_lock(tmp_path, monkeypatch):

    process = start_process(signal_while_locked, build_chain, str(tmp_path), signal.SIGSTOP)
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 0)
    try:
        with pytest.raises(mp.InputError, match="Another build"):
            build_chain(1, tmp_path)
    finally:
        os.kill(process.pid, signal.SIGCONT)
    process.join(120)
    assert mp.open_graph(tmp_path).n_nodes == 10


def test_disconnected_owner_is_replaced_and_changes_nothing(location, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 0.3)
    monkeypatch.setattr(lock.DirectoryLock, "_renew_lock", lambda self: None)
    with pytest.raises(mp.RunError, match="taken over"), open_transaction(location, False) as transaction:
        build_chain(1, location)
        transaction.commit_manifest({})
    mp.open_graph(location).verify()


def test_disconnected_external_build_writes_no_shard_over_its_successor(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "EXPIRY_SECONDS", 0.3)
    monkeypatch.setattr(lock.DirectoryLock, "_renew_lock", lambda self: None)
    monkeypatch.setattr("measureprop.api.build.build_in_memory", lambda *_: None)
    successor = partial(mp.build, csr_array([[0, 1], [1, 0]]), tmp_path / "graph")
    inject_before_call("measureprop.partition.external.build:order_and_write", successor)
    with pytest.raises(mp.RunError, match="Another build"):
        mp.build(CHAIN, tmp_path / "graph", scratch=tmp_path)
    mp.open_graph(tmp_path / "graph").verify()


def test_replaced_run_directory_gives_no_result_of_the_other_job(tmp_path):
    def replace_job():
        shutil.rmtree(tmp_path / "run")
        (tmp_path / "other").rename(tmp_path / "run")

    label_chain(1, tmp_path / "other")
    inject_before_call("measureprop.runs.execute:resume_run", replace_job)
    with pytest.raises(mp.StoreError, match="replaced by another job"):
        label_chain(0, tmp_path / "run")


def test_replaced_result_is_not_reported_as_corrupt(job, tmp_path):
    with pytest.warns(mp.ConvergenceWarning):
        first = job.propagate(max_iter=3, run_dir=tmp_path)
    job.propagate(run_dir=tmp_path)
    with pytest.raises(mp.StoreError, match="replaced while in use"):
        first.to_arrow()


def test_job_is_running_from_the_moment_it_is_saved(job, tmp_path):
    states = []
    for target in ("measureprop.runs.execute:resume_run", SWEEP):
        inject_before_call(target, lambda: states.append(mp.Job(tmp_path).status()["state"]), 1)
    job.propagate(run_dir=tmp_path)
    assert states == ["running", "running"]


def test_status_file_is_read_whole_while_it_is_replaced(tmp_path):
    label_chain(0, tmp_path)
    write_initial_status(RunDirectory(tmp_path))
    handle, status = mp.Job(tmp_path), json.loads((tmp_path / "status.json").read_text())

    def replace_status():
        for index in range(500):
            text = json.dumps(status | {"iteration": 10 ** (index % 9)})
            files.write_file(str(tmp_path / "status.json"), text.encode())

    (writer := threading.Thread(target=replace_status)).start()
    states = {handle.status()["state"]}
    while writer.is_alive():
        states.add(handle.status()["state"])
    assert states == {"running"}


def test_driver_that_finishes_during_a_status_call_is_not_lost(tmp_path, monkeypatch):
    def finish_and_exit(status):
        (tmp_path / "status.json").write_bytes(final_status)
        return job_module.ProcessState.EXITED

    label_chain(0, tmp_path)
    final_status = (tmp_path / "status.json").read_bytes()
    write_initial_status(RunDirectory(tmp_path))
    monkeypatch.setattr(job_module, "get_process_state", finish_and_exit)
    assert mp.Job(tmp_path).status()["state"] == "done"
