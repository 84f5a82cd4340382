"""Checksummed arrays and manifests."""

import json
import os
import sys
import time

import numpy as np
import pyarrow as pa
import pytest
import zarr

from measureprop import InputError, StoreError, open_graph
from measureprop.io.storage import files as files
from measureprop.io.storage.arrays import compute_digest, read_array, write_arrays
from measureprop.io.storage.manifest import read_manifest, read_store_kind, write_manifest

ARRAYS = {
    "mapped": np.arange(100_000, dtype=np.uint32),
    "field": np.random.default_rng(0).random((5, 3), np.float32).T,
    "flags": np.array([True, False]),
    "nothing": np.empty((0, 4)),
    "text": pa.array(["skipped", "007", "", "NA", "naïve 日本", "x" * 300])[1:],
    "no_text": pa.array([], pa.string()),
}


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    return str(tmp_path / "store") if request.param == "disk" else request.getfixturevalue("s3_url")


def test_arrays_round_trip_and_match_zarr(directory):
    write_manifest(directory, "test", 1, {"arrays": write_arrays(directory, ARRAYS)})
    entries, group = read_manifest(directory, "test", 1)["arrays"], zarr.open(directory, mode="r")
    assert sorted(group.array_keys()) == sorted(ARRAYS)
    for name, array in ARRAYS.items():
        actual = read_array(directory, name, entries[name], force_verify=True)
        if isinstance(array, np.ndarray):
            np.testing.assert_array_equal(actual, array, strict=True)
            np.testing.assert_array_equal(group[name][:], array, strict=True)
            assert not actual.flags.writeable
        else:
            assert actual.to_pylist() == group[name][:].tolist() == array.to_pylist()


@pytest.mark.parametrize("corruption", ["missing", "empty", "truncated", "flipped", "swapped"])
def test_corrupt_chunk_error_names_file(directory, corruption):
    entries = write_arrays(directory, {"a": np.arange(50), "b": np.arange(1, 51)})
    chunk = files.join_path(directory, "a", "c.0")
    data, other = (bytes(files.read_file(files.join_path(directory, name, "c.0"))) for name in "ab")
    files.remove_path(chunk)
    if corruption != "missing":
        changes = {"empty": b"", "truncated": data[:-8], "flipped": b"\1" + data[1:], "swapped": other}
        files.write_file(chunk, changes[corruption])
    with pytest.raises(StoreError, match=r"a/c\.0"):
        read_array(directory, "a", entries["a"])


def test_modified_chunk_is_verified_again(tmp_path):
    entry = write_arrays(str(tmp_path), {"a": np.arange(100_000)})["a"]
    time.sleep(0.03)
    read_array(str(tmp_path), "a", entry)
    chunk = tmp_path / "a" / "c.0"
    before = chunk.stat()
    with chunk.open("r+b") as file:
        file.write(b"\1")
    os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(StoreError, match="checksum"):
        read_array(str(tmp_path), "a", entry)


def test_mapped_arrays_hold_no_file_descriptor(tmp_path):
    import psutil

    entry = write_arrays(str(tmp_path), {"a": ARRAYS["mapped"]})["a"]
    before = psutil.Process().num_fds()
    arrays = [read_array(str(tmp_path), "a", entry) for _ in range(100)]
    assert psutil.Process().num_fds() < before + 50
    files.remove_path(str(tmp_path))
    assert arrays[-1][-1] == 99_999


def test_mutated_text_chunk_is_decoded_or_rejected(tmp_path):
    entry = write_arrays(str(tmp_path), {"text": ARRAYS["text"]})["text"]
    chunk, rng, rejected_count = tmp_path / "text" / "c.0", np.random.default_rng(0), 0
    original = chunk.read_bytes()
    for _ in range(200):
        data = bytearray(original)
        data[rng.integers(4, 45)] = rng.integers(256)
        chunk.write_bytes(data)
        try:
            assert (
                len(read_array(str(tmp_path), "text", {**entry, "digest": compute_digest(data)}).to_pylist())
                == 5
            )
        except StoreError:
            rejected_count += 1
    assert rejected_count > 100


def test_manifest_kind_version_and_checksum_are_validated(tmp_path):
    directory = str(tmp_path)
    assert read_store_kind(directory) is None
    write_manifest(directory, "result", 2, {"count": 5})
    assert read_store_kind(directory) == "result"
    with pytest.raises(StoreError, match="result, not a graph"):
        read_manifest(directory, "graph", 2)
    with pytest.raises(StoreError, match="format version 2"):
        read_manifest(directory, "result", 1)
    text = (tmp_path / "zarr.json").read_text()
    for changed in (text.replace('"count": 5', '"count": 6'), text[:-9], "[" * 10**5, json.dumps([1]), ""):
        (tmp_path / "zarr.json").write_text(changed)
        with pytest.raises(StoreError):
            read_manifest(directory, "result", 2)


def test_remove_path_preserves_sibling_with_same_prefix(directory):
    for name in ("shards", "shards-b"):
        files.write_file(files.join_path(directory, name, "file"), b"x")
    files.remove_path(files.join_path(directory, "shards"))
    files.remove_path(files.join_path(directory, "absent"))
    assert files.list_names(directory) == ["shards-b"]
    assert not files.path_exists(files.join_path(directory, "shards"))


@pytest.mark.parametrize("path", ["", "ftp://host/graph", "s3://", "s3://bucket/a*"])
def test_unsupported_locations_are_rejected(path):
    with pytest.raises(InputError):
        files.resolve_path(path)


def test_missing_s3fs_is_not_reported_as_corruption(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(InputError, match="needs s3fs"):
        open_graph("s3://bucket/graph.zarr")
