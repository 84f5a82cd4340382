"""Writes that fail or are interrupted: the exit code tells, the error names the file, and nothing remains."""

import contextlib
import io
import json
import os
import resource
import signal
import sys
import tempfile
import uuid
from functools import partial
from unittest.mock import AsyncMock

import pytest

import measureprop as mp
from measureprop.cli.main import main
from measureprop.core.progress import track_phase
from measureprop.io.storage import files
from tests.cluster.processes import start_process
from tests.runs.conftest import job  # noqa: F401
from tests.runs.helpers import inject_before_call, signal_self

CHAIN = [(node, node + 1) for node in range(9)]


def run_with_size_limit(arguments, directory, limit_bytes):
    """Run the entry point as under ``ulimit -f``, with the standard streams that PYTHONUNBUFFERED gives."""
    os.chdir(directory)
    sys.stdout, sys.stderr = (
        io.TextIOWrapper(io.FileIO(name, "w"), write_through=True) for name in ("out", "err")
    )
    sys.__stdout__ = sys.stdout
    sys.argv = ["measureprop", *arguments]
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, resource.RLIM_INFINITY))
    main()


@pytest.mark.parametrize(("output", "name"), [("-", "standard output"), ("labels.parquet", "labels.parquet")])
def test_short_write_fails_and_names_the_output(job, tmp_path, output, name):  # noqa: F811
    arguments = ["label", job.graph, "--seeds", job.seed_file, "-o", output, "-q"]
    (process := start_process(run_with_size_limit, arguments, tmp_path, 2000)).join(120)
    assert process.exitcode == 1
    assert f"{name} (File too large)" in (tmp_path / "err").read_text()
    assert sorted(os.listdir(tmp_path)) == ["err", "out"]


def test_short_write_of_a_message_fails(job, tmp_path):  # noqa: F811
    (process := start_process(run_with_size_limit, ["info", job.graph, "--json"], tmp_path, 100)).join(120)
    assert process.exitcode != 0 and "File too large" in (tmp_path / "err").read_text()


def test_short_writes_to_standard_output_lose_no_rows(job, tmp_path, monkeypatch):  # noqa: F811
    """A process that is stopped and continued returns early from a write to a pipe."""
    from measureprop.io.writers.output import _OutputFile

    write = _OutputFile.write
    monkeypatch.setattr(_OutputFile, "write", lambda self, data: write(self, data[:1000]))
    with io.TextIOWrapper(io.FileIO(tmp_path / "out", "w"), write_through=True) as stream:
        monkeypatch.setattr(sys, "stdout", stream)
        job.expected.write("-")
    job.assert_file_matches(tmp_path / "out")


def run_until_sigterm(function, target, directory):
    tempfile.tempdir = str(directory)
    os.chdir(directory)
    inject_before_call(target, partial(signal_self, signal.SIGTERM))
    with contextlib.suppress(mp.MeasurepropError):  # It must not pass for the signal's exit code.
        function()


def label_through_temporary_store():
    mp.propagate([(node, node + 1) for node in range(20_000)], {0: "a", 1: "b"}, memory="4MB")


def write_labels():
    mp.propagate(CHAIN, {0: "a", 1: "b"}).write("labels.csv")


@pytest.mark.parametrize(
    ("function", "target"),
    [
        (label_through_temporary_store, "measureprop.partition.external.build:number_ids"),
        (write_labels, "measureprop.io.writers.output:encode_csv"),
    ],
)
def test_sigterm_leaves_no_files(tmp_path, function, target):
    (process := start_process(run_until_sigterm, function, target, tmp_path)).join(120)
    assert process.exitcode == 1 and not os.listdir(tmp_path)


def test_denied_deletes_never_keep_the_old_graph(s3_bucket, tmp_path, client, caplog):
    import s3fs

    s3, bucket = s3fs.S3FileSystem(), uuid.uuid4().hex
    s3.mkdir(bucket)
    denial = {
        "Effect": "Deny",
        "Principal": "*",
        "Action": "s3:DeleteObject",
        "Resource": f"arn:aws:s3:::{bucket}/*",
    }
    s3.call_s3("put_bucket_policy", Bucket=bucket, Policy=json.dumps({"Statement": [denial]}))
    for name, text in {"old": "a,b\nb,c\n", "new": "a,b\nb,c\nc,d\n"}.items():
        (tmp_path / f"{name}.csv").write_text(f"source,target\n{text}")
    assert mp.build(tmp_path / "old.csv", f"s3://{bucket}/graph", client=client).n_nodes == 3
    assert "Unused files remain" in caplog.text
    with pytest.raises(mp.RunError, match=r"Cannot delete .*\.build"):
        mp.build(tmp_path / "new.csv", f"s3://{bucket}/graph", client=client, overwrite=True)
    s3.call_s3("delete_bucket_policy", Bucket=bucket)
    assert mp.build(tmp_path / "new.csv", f"s3://{bucket}/graph", overwrite=True).n_nodes == 4


def test_unreported_failure_to_delete_is_detected(s3_url, monkeypatch):
    """Older versions of s3fs ignore the errors of single keys."""
    files.write_file(f"{s3_url}/marker", b"stale")
    monkeypatch.setattr("s3fs.S3FileSystem._bulk_delete", AsyncMock(return_value=[]))
    with pytest.raises(mp.RunError, match="Cannot delete"):
        files.remove_path(s3_url)


def test_failed_store_write_names_its_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(mp.RunError, match=r"Cannot write .*file/chunk"):
        files.write_file(str(tmp_path / "file" / "chunk"), b"data")


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bars_appear_only_on_a_terminal(monkeypatch, is_terminal):
    monkeypatch.setattr("measureprop.core.progress._BAR_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: is_terminal
    with mp.show_progress(), track_phase("solve", total=2) as progress:
        progress.add_progress()
    assert ("solve" in stream.getvalue()) == is_terminal
