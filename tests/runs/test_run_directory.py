import json
import shutil
import signal
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import zarr

import measureprop as mp
from measureprop.io.storage.manifest import read_manifest, write_manifest
from measureprop.methods.registry import METHODS, get_method_class
from measureprop.runs import checkpoint
from measureprop.runs.directory import RunDirectory
from measureprop.runs.lease import queue_job
from tests.runs import helpers
from tests.runs.helpers import (
    ITERATION,
    PROMOTED,
    SAVE_ROWS,
    SWEEP,
    assert_same_result,
    inject_before_call,
    make_ring_matrix,
    make_ring_seeds,
)

ITERATIVE_METHODS = [name for name in METHODS if not get_method_class(name).capabilities.in_memory]


def raise_crash():
    raise ZeroDivisionError


def run_until_crash(job, directory, monkeypatch, target=SWEEP, count=30):
    monkeypatch.setenv("MEASUREPROP_CHECKPOINT_SECONDS", "0")
    inject_before_call(target, raise_crash, count)
    with pytest.raises(ZeroDivisionError):
        job.propagate(run_dir=directory)
    monkeypatch.delenv("MEASUREPROP_CHECKPOINT_SECONDS")
    return sorted((directory / "checkpoints").glob("0*"))


def read_contents(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_stored_result_matches_and_opens_in_zarr(job, tmp_path):
    job.assert_matches(job.propagate(run_dir=tmp_path))
    result = mp.open_result(tmp_path)
    job.assert_matches(result)
    assert result.to_arrow().equals(job.expected.to_arrow())
    np.testing.assert_array_equal(result.scores, job.expected.scores)
    assert not (tmp_path / "checkpoints").exists()
    (shards,) = (tmp_path / "result").glob("shards-*")
    stored = zarr.open_group(tmp_path, mode="r")[f"result/{shards.name}/00002/distributions"]
    np.testing.assert_array_equal(stored[:], job.expected.shard_arrays[2]["distributions"])


def test_finished_run_is_not_repeated(job, tmp_path):
    job.propagate(run_dir=tmp_path)
    original_contents = read_contents(tmp_path)
    inject_before_call(SWEEP, raise_crash)
    job.assert_matches(job.propagate(run_dir=tmp_path))
    job.assert_matches(mp.resume(tmp_path))
    assert read_contents(tmp_path) == original_contents


@pytest.fixture
def default_sigint_handler():
    """A shell starts a background command with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize("method", ITERATIVE_METHODS)
def test_resume_after_sigint_matches_uninterrupted_run(job, tmp_path, default_sigint_handler, method):
    expected = job.propagate(method=method)
    stop_iteration = expected.n_iter // 2 + 1
    interrupt = partial(helpers.signal_self, signal.SIGINT)
    inject_before_call(ITERATION, interrupt, stop_iteration)
    with pytest.raises(KeyboardInterrupt):
        job.propagate(method=method, run_dir=tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert mp.Job(tmp_path).status().items() >= {"state": "stopped", "iteration": stop_iteration}.items()
    result = mp.resume(tmp_path, threads=1)
    assert "start" not in result.summary["seconds"]
    assert_same_result(result, expected)


def test_higher_max_iter_resumes_across_float64_fallback(job, tmp_path):
    expected = job.propagate(**PROMOTED)
    with pytest.warns(mp.ConvergenceWarning):
        first = job.propagate(max_iter=4, run_dir=tmp_path, **PROMOTED)
        assert mp.resume(tmp_path, max_iter=expected.n_iter - 2).n_iter == expected.n_iter - 2
    assert (first.summary["precision"], expected.summary["precision"]) == ("float32", "float64")
    assert_same_result(job.propagate(run_dir=tmp_path, **PROMOTED), expected)


def test_crash_at_max_iter_is_recoverable(job, tmp_path):
    inject_before_call(helpers.WRITE_RESULT, raise_crash, 2)
    with pytest.raises(ZeroDivisionError):
        job.propagate(max_iter=5, run_dir=tmp_path)
    with pytest.warns(mp.ConvergenceWarning):
        assert_same_result(mp.resume(tmp_path), job.propagate(max_iter=5))
    assert len(list((tmp_path / "result").glob("shards-*"))) == 1


def test_crash_during_checkpoint_keeps_previous_one(job, tmp_path, monkeypatch):
    (remaining,) = run_until_crash(job, tmp_path, monkeypatch, SAVE_ROWS, count=15)
    assert remaining.name.startswith("000000002")
    assert mp.Job(tmp_path).status()["state"] == "failed"
    with pytest.raises(mp.StoreError, match="has not finished"):
        mp.open_result(tmp_path)
    job.assert_matches(mp.resume(tmp_path))


@pytest.mark.parametrize("corrupt_count", [1, 2])
def test_corrupt_checkpoints_are_skipped(job, tmp_path, monkeypatch, caplog, corrupt_count):
    checkpoints = run_until_crash(job, tmp_path, monkeypatch)
    assert len(checkpoints) == 2
    for directory in checkpoints[-corrupt_count:]:
        chunk = directory / "00003" / "x" / "c.0.0"
        chunk.write_bytes(bytes(chunk.stat().st_size))
    result = mp.resume(tmp_path)
    job.assert_matches(result)
    assert caplog.text.count("checksum") == corrupt_count
    assert ("start" in result.summary["seconds"]) == (corrupt_count == 2)


def rewrite_manifest(directory, old_text, new_text, version=1):
    """Edit a checkpoint's manifest, and give it a valid checksum."""
    body_text = json.dumps(read_manifest(str(directory), "checkpoint", 1))
    assert old_text in body_text
    write_manifest(str(directory), "checkpoint", version, json.loads(body_text.replace(old_text, new_text)))


@pytest.mark.parametrize(
    ("old_text", "new_text", "version", "message"),
    [
        ('"ended"', '"unknown"', 1, "cannot interpret"),
        ('"momentum"', '"unknown"', 1, "cannot interpret"),
        ('"velocity"', '"unknown"', 1, "cannot interpret"),
        ('["field"', '["unknown"', 1, "cannot interpret"),
        ('"whole"', '"whole"', 2, "version 2"),
    ],
)
def test_uninterpretable_checkpoint_is_not_deleted(
    job, tmp_path, monkeypatch, old_text, new_text, version, message
):
    newest = run_until_crash(job, tmp_path, monkeypatch)[-1]
    rewrite_manifest(newest, old_text, new_text, version)
    original_contents = read_contents(tmp_path / "checkpoints")
    with pytest.raises(mp.StoreError, match=message):
        mp.resume(tmp_path)
    assert read_contents(tmp_path / "checkpoints") == original_contents


@pytest.mark.parametrize("old_text", ['"checkpoint"', '"measureprop"', '"history"', "{"])
def test_checkpoint_with_corrupt_manifest_is_skipped(job, tmp_path, monkeypatch, caplog, old_text):
    manifest = run_until_crash(job, tmp_path, monkeypatch)[-1] / "zarr.json"
    manifest.write_text(manifest.read_text().replace(old_text, '"corrupt"'))
    job.assert_matches(mp.resume(tmp_path))
    assert "Skipping a corrupt checkpoint" in caplog.text


@pytest.mark.parametrize("change", ["graph", "seeds", "parameters"])
def test_different_job_is_rejected(job, tmp_path, monkeypatch, change):
    run_until_crash(job, tmp_path, monkeypatch)
    original_contents = read_contents(tmp_path)
    graph = make_ring_matrix(seed=1) if change == "graph" else job.graph
    seeds = job.seeds | {5: "b"} if change == "seeds" else job.seeds
    with pytest.raises(mp.InputError, match=f"differs in its {change}"):
        mp.propagate(graph, seeds, tol=0.01 if change == "parameters" else None, run_dir=tmp_path)
    assert read_contents(tmp_path) == original_contents


def test_output_options_are_part_of_the_fingerprint(job, tmp_path):
    job.propagate(run_dir=tmp_path)
    with pytest.raises(mp.InputError, match="differs in its parameters"):
        job.propagate(run_dir=tmp_path, top_k=2)


def test_checkpoint_of_different_job_is_rejected(job, tmp_path, monkeypatch):
    run_until_crash(job, tmp_path / "one", monkeypatch)
    inject_before_call(SWEEP, raise_crash, 1)
    with pytest.raises(ZeroDivisionError):
        job.propagate(mu=0.5, run_dir=tmp_path / "two")
    shutil.copytree(tmp_path / "one" / "checkpoints", tmp_path / "two" / "checkpoints")
    with pytest.raises(mp.InputError, match="checkpoint of another"):
        mp.resume(tmp_path / "two")


def test_rebuilt_graph_is_detected(tmp_path):
    mp.propagate(
        mp.build(make_ring_matrix(), tmp_path / "graph"), make_ring_seeds(), run_dir=tmp_path / "run"
    )
    mp.build(make_ring_matrix(seed=1), tmp_path / "graph", overwrite=True)
    with pytest.raises(mp.StoreError, match="another graph"):
        mp.resume(tmp_path / "run")


def test_other_directories_are_not_modified(job, tmp_path):
    (tmp_path / "result").write_text("mine")
    for path in (tmp_path, tmp_path / "result", job.graph):
        with pytest.raises(mp.InputError, match="not modified"):
            job.propagate(run_dir=path)
        with pytest.raises(mp.StoreError):
            mp.resume(path, max_iter=3)
    assert read_contents(tmp_path) == {tmp_path / "result": b"mine"}


def test_in_memory_graph_moves_with_run_directory(tmp_path):
    seeds = {node: {"a": -1, "b": "1", "c": 2.5}[label] for node, label in make_ring_seeds().items()}
    expected = mp.propagate(make_ring_matrix(), seeds, rule="mass")
    with pytest.warns(mp.ConvergenceWarning):
        mp.propagate(make_ring_matrix(), seeds, rule="mass", max_iter=3, run_dir=tmp_path / "original")
    (tmp_path / "original").rename(tmp_path / "moved")
    assert_same_result(mp.resume(tmp_path / "moved", max_iter=1000), expected)
    assert repr(mp.open_result(tmp_path / "moved").classes) == repr(expected.classes)


def test_run_with_lost_lease_commits_nothing(job, tmp_path):
    inject_before_call(SWEEP, lambda: queue_job(RunDirectory(tmp_path)), 5)
    with pytest.raises(mp.RunError, match="taken over"):
        job.propagate(run_dir=tmp_path)
    assert not RunDirectory(tmp_path).has_result()
    job.assert_matches(mp.resume(tmp_path))


@pytest.mark.parametrize(("free_bytes", "expected_count"), [(10**9, 1), (5000, 0), (0, 1)])
def test_last_checkpoint_is_deleted_only_if_that_frees_enough_space(
    job, tmp_path, monkeypatch, free_bytes, expected_count
):
    monkeypatch.setattr(checkpoint, "_MIN_RECLAIM_BYTES", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    assert len(run_until_crash(job, tmp_path, monkeypatch, SAVE_ROWS, count=15)) == expected_count


def test_checkpoint_interval_is_25_times_the_write_time(job, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(checkpoint, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    inject_before_call(ITERATION, lambda: setattr(clock, "now", clock.now + 30))
    inject_before_call(SAVE_ROWS, lambda: setattr(clock, "now", clock.now + 1))
    result = job.propagate(run_dir=tmp_path, threads=1)
    # An iteration takes 30 s and a checkpoint 6 s, so one follows the first iteration and every fifth.
    assert result.summary["checkpoints"] == len(range(1, result.n_iter, 5))
