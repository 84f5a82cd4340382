"""Round trips, validation and overwrite protection of stored graphs."""

import copy
import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
import zarr

import measureprop as mp
from measureprop.io.storage import graph_store
from measureprop.io.storage.arrays import write_arrays
from measureprop.io.storage.manifest import read_manifest, write_manifest
from measureprop.io.storage.transaction import open_transaction
from tests.partition.graphs import (
    assert_same_edges,
    compute_expected_edges,
    make_random_rows,
    read_all_ids,
    read_edge_weights,
    snapshot_directory,
)

ROWS = make_random_rows(40, 120, name="n{}".format)
OTHER = [("x", "y", 2.0), ("y", "z", 1.0)]


@pytest.fixture
def path(tmp_path):
    mp.build(ROWS, tmp_path / "graph.zarr", shards=2)
    return tmp_path / "graph.zarr"


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("shards", [1, 3, 45])
def test_stored_graph_has_input_edges(tmp_path, directed, shards):
    mp.build(ROWS, tmp_path, directed=directed, shards=shards)
    graph, expected = mp.open_graph(tmp_path), compute_expected_edges(ROWS, directed)
    graph.verify()
    assert (graph.n_shards, graph.directed) == (shards, directed)
    assert_same_edges(read_edge_weights(graph), expected)
    assert_same_edges(read_edge_weights(graph, True), {(b, a): weight for (a, b), weight in expected.items()})


def test_zarr_reads_stored_graph(path):
    graph, groups = mp.open_graph(path), dict(zarr.open(path, mode="r")["shards"].groups())
    assert sorted(groups) == ["00000", "00001"]
    assert groups["00001"]["ids"][:].tolist() == graph.read_ids(1).to_pylist()
    np.testing.assert_array_equal(groups["00001"]["indices"][:], graph.read_shard(1).indices)


def test_lookup_matches_integers_to_canonical_text_only(tmp_path):
    graph = mp.build([("7", "007"), ("007", "8")], tmp_path, shards=2)
    ids = read_all_ids(graph)
    assert graph.lookup_nodes(np.array([8, 7, 9])).tolist() == [ids.index("8"), ids.index("7"), -1]
    assert graph.lookup_nodes(pa.array(["007", "07"])).tolist() == [ids.index("007"), -1]


def test_pickle_stores_path_and_detects_replacement(path):
    graph = mp.open_graph(path)
    pickled = pickle.dumps(graph)
    assert len(pickled) < len(str(path)) + 200
    assert pickle.loads(pickled).digest == graph.digest
    mp.build(OTHER, path, overwrite=True)
    with pytest.raises(mp.StoreError, match="replaced"):
        pickle.loads(pickled)


def test_reader_of_rebuilt_store_continues_or_reports_replacement(path):
    graph = mp.open_graph(path)
    mp.build(ROWS, path, shards=2, overwrite=True)
    assert_same_edges(read_edge_weights(graph), compute_expected_edges(ROWS))
    for _ in range(2):  # The second build reuses the reader's directory.
        mp.build(OTHER, path, overwrite=True)
        with pytest.raises(mp.StoreError, match="replaced by another graph"):
            graph.read_shard(0)


def test_verify_detects_missing_or_modified_file(path):
    for name, data in snapshot_directory(path).items():
        middle = len(data) // 2
        for changed in (None, data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]):
            (path / name).unlink() if changed is None else (path / name).write_bytes(changed)
            with pytest.raises(mp.StoreError):
                mp.open_graph(path).verify()
        (path / name).write_bytes(data)
    mp.open_graph(path).verify()


@pytest.mark.parametrize(
    ("name", "index", "value"),
    [
        ("indices", 3, 40),
        ("indptr", 0, 1),
        ("indptr", 5, 0),
        ("indptr", -1, 10**6),
        ("ghosts", 0, 0),
        ("ghosts", 0, -1),
        ("ghosts", -1, 40),
        ("weights", 2, np.nan),
        ("weights", 2, -1),
        ("components", 0, 40),
        ("input_rows", 0, -1),
    ],
)
def test_invalid_value_is_rejected_despite_valid_checksum(path, name, index, value):
    body, directory = read_manifest(str(path), "graph", 1), path / "shards" / "00000"
    array = zarr.open(directory / name, mode="r")[:]
    array[index] = value
    body["shards"][0] |= write_arrays(str(directory), {name: array}, durable=False)
    write_manifest(str(path), "graph", 1, body)
    graph = mp.open_graph(path)
    with pytest.raises(mp.StoreError, match=name):
        graph.read_shard(0), graph.read_components(0), graph.read_input_rows(0)


def _iter_key_paths(value, key_path=()):
    yield key_path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _iter_key_paths(value[key], (*key_path, key))


def test_mutated_manifest_raises_store_error(path, monkeypatch):
    original = read_manifest(str(path), "graph", 1)
    invalid_values = [
        None,
        -1,
        0,
        2**31,
        10**30,
        0.5e-320,
        float("nan"),
        True,
        "../..",
        "float16",
        [],
        [2**39],
        {},
        [[1]],
    ]
    rng = np.random.default_rng(0)
    key_paths = [
        key_path
        for key_path in _iter_key_paths(original)
        if key_path and key_path[0] not in ("report", "weight_scale")
    ]
    for key_path in key_paths:
        for index in rng.choice(len(invalid_values), 4, replace=False):
            body = container = copy.deepcopy(original)
            for key in key_path[:-1]:
                container = container[key]
            container[key_path[-1]] = invalid_values[index]
            if json.dumps(body) != json.dumps(original):
                monkeypatch.setattr(graph_store, "read_manifest", lambda *_, body=body: body)
                with pytest.raises(mp.StoreError):
                    mp.open_graph(path).verify()


def test_existing_data_is_not_overwritten(path, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "a.txt").write_text("mine")
    zarr.create_array(tmp_path / "other.zarr", data=np.arange(3))
    before = snapshot_directory(tmp_path)
    with pytest.raises(mp.InputError, match="overwrite=True"):
        mp.build(OTHER, path)
    for name in ("notes", "notes/a.txt", "notes/a.txt/inside", "other.zarr"):
        with pytest.raises(mp.InputError):
            mp.build(OTHER, tmp_path / name, overwrite=True)
    assert snapshot_directory(tmp_path) == before


def test_failed_overwrite_preserves_existing_graph(path, monkeypatch):
    before = snapshot_directory(path)
    with pytest.raises(mp.InputError):
        mp.build([("a", "b", -1.0)], path, overwrite=True)

    def fill_disk(*arguments):
        write_shard(*arguments)
        raise mp.RunError("No disk space")

    write_shard = graph_store.write_shard
    monkeypatch.setattr(graph_store, "write_shard", fill_disk)
    with pytest.raises(mp.RunError):
        mp.build(OTHER, path, overwrite=True)
    assert snapshot_directory(path) == before


def test_overwrite_replaces_graph_and_preserves_other_files(path):
    (path / "README").write_text("mine")
    for rows in (OTHER, ROWS):
        assert_same_edges(
            read_edge_weights(mp.build(rows, path, overwrite=True)), compute_expected_edges(rows)
        )
        assert len(list(path.iterdir())) == 3
    assert (path / "README").read_text() == "mine"


def test_concurrent_build_is_rejected(tmp_path):
    with open_transaction(tmp_path, False), pytest.raises(mp.InputError, match="Another build"):
        mp.build(OTHER, tmp_path)


def test_s3_graph_matches_local_graph(path, s3_url):
    mp.build(OTHER, s3_url)
    with pytest.raises(mp.InputError, match="overwrite=True"):
        mp.build(ROWS, s3_url)
    mp.build(ROWS, s3_url, shards=2, overwrite=True).verify()
    assert mp.open_graph(s3_url).digest == mp.open_graph(path).digest
