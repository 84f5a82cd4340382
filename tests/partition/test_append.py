"""Appending to a store gives the graph of a build from all the edges."""

import itertools
import os
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import measureprop as mp
from measureprop.core.progress import collect_phase_times
from measureprop.io.storage.manifest import read_manifest, write_manifest
from measureprop.partition.ghosts import compute_global_columns
from tests.partition.graphs import (
    assert_same_edges,
    compute_expected_edges,
    make_random_rows,
    read_all_ids,
    read_edge_weights,
    read_ids_by_input_row,
    snapshot_directory,
    write_parts,
)
from tests.partition.test_build import ID_FORMATTERS, SMALL_BUDGET, interrupt_after_writes
from tests.partition.test_commands import run_cli

RELEASE_STORE = Path(__file__).parents[1] / "fixtures" / "format1" / "graph.zarr"
COUNTS = ("edges_read", "zero_weights_dropped", "self_loops_dropped", "duplicates_merged", "components")
ID_KINDS = {"int64": int, **ID_FORMATTERS}


def read_keys(graph):
    """Return each node's id or, in a typed graph, its (type, id)."""
    if not graph.node_types:
        return read_all_ids(graph)
    codes = np.concatenate([graph.read_type_codes(k) for k in range(graph.n_shards)])
    return [(list(graph.node_types)[code], id_) for code, id_ in zip(codes, read_all_ids(graph), strict=True)]


def check_store(graph, old, expected):
    """Assert that `graph` has the `expected` edges, exact ghosts and components, and maps to `old`."""
    graph.verify()
    keys, old_keys, shards = read_keys(graph), read_keys(old), range(graph.n_shards)
    assert_same_edges(read_edge_weights(graph, ids=keys), expected)
    assert_same_edges(read_edge_weights(graph, True, keys), {(b, a): w for (a, b), w in expected.items()})
    for shard in map(graph.read_shard, shards):
        assert set(shard.ghosts) == set(compute_global_columns(shard)) - set(range(shard.start, shard.stop))
    reference = nx.Graph(list(expected))
    reference.add_nodes_from(keys)
    components = pd.Series(keys).groupby(np.concatenate([*map(graph.read_components, shards)])).agg(frozenset)
    assert set(components) == set(map(frozenset, nx.connected_components(reference)))
    previous_nodes = np.concatenate([*map(graph.read_previous_nodes, shards)])
    node_of_key = {key: node for node, key in enumerate(old_keys)}
    assert previous_nodes.tolist() == [node_of_key.get(key, -1) for key in keys]
    assert graph.report["appended_to"] == old.digest


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("seed", "duplicates"), list(enumerate(["max", "sum", "mean"] * 2)))
def test_repeated_appends_equal_one_build(tmp_path, directed, seed, duplicates):
    name = list(ID_KINDS.values())[(seed + directed) % len(ID_KINDS)]
    policy = {"directed": directed, "duplicates": duplicates, "self_loops": ("drop", "keep")[seed % 2]}
    days = [
        make_random_rows(*size, seed + day, name)
        for day, size in enumerate([(40, 300), (50, 60), (400, 900)])
    ]
    if seed >= 3:
        days = [[(a, b, 1) for a, b, _ in rows] for rows in days[:2]] + days[2:]
    graph = mp.build(days[0], tmp_path / "0", shards=3, **policy)
    for day, is_ordered in ((1, False), (2, True)):  # The last day more than doubles the shards.
        old, rows = graph, list(itertools.chain(*days[: day + 1]))
        with collect_phase_times() as seconds:
            graph = mp.build([old, days[day]], tmp_path / str(day))
        assert ("order" in seconds) == is_ordered
        check_store(graph, old, compute_expected_edges(rows, **policy))
        full = mp.build(rows, tmp_path / f"full-{day}", **policy)
        assert read_ids_by_input_row(graph) == read_ids_by_input_row(full)
        assert [graph.report[name] for name in COUNTS] == [full.report[name] for name in COUNTS]
        assert graph.weighted == full.weighted


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("duplicates", "kind"), [("max", "text"), ("sum", "int64"), ("mean", "integers")])
def test_removal_precedes_the_new_edges_and_keeps_nodes(tmp_path, directed, duplicates, kind):
    policy, name = {"directed": directed, "duplicates": duplicates, "self_loops": "keep"}, ID_KINDS[kind]
    first, second = make_random_rows(300, 400, 0, name), make_random_rows(320, 40, 1, name)
    removed = [row[:2] for row in first[::3] + second[:5]] + [row[1::-1] for row in first[1::9]]
    second += first[:12]
    old = mp.build(first, tmp_path / "old", shards=4, **policy)
    graph = mp.build([old, second], tmp_path / "new", remove=[*removed, (name(1), name(9999))])
    pairs = {*removed, *(() if directed else (pair[::-1] for pair in removed))}
    check_store(
        graph, old, compute_expected_edges([r for r in first if r[:2] not in pairs] + second, **policy)
    )
    assert set(read_all_ids(graph)) == {id_ for row in first + second for id_ in row[:2]}
    n_removed = len({pair if directed else frozenset(pair) for pair in pairs & read_edge_weights(old).keys()})
    assert graph.report["appended"]["edges_removed"] == n_removed
    assert graph.report["appended"]["removals_ignored"] == len(removed) + 1 - n_removed


@pytest.mark.parametrize("kind", ["int64", "text"])
def test_typed_append_matches_nodes_by_type_and_id(tmp_path, kind):
    relations = [("account", "device"), ("card", "account"), ("account", "shop")]
    frames, typed_rows = [], []
    for index, (a_type, b_type) in enumerate(relations):
        rows = make_random_rows(60 + 20 * index, 200 // 4**index, index, ID_KINDS[kind])
        frames.append(pd.DataFrame(rows, columns=[f"{a_type}_id", f"{b_type}_id", "weight"]))
        typed_rows += [((a_type, a), (b_type, b), weight) for a, b, weight in rows]
    paths = [tmp_path / f"{index}.parquet" for index in range(4)]
    for frame, path in zip([frames[0][:180], frames[1], frames[0][180:], frames[2]], paths, strict=True):
        frame.to_parquet(path)
    old = mp.build(paths[:2], tmp_path / "old", node_types="header", shards=3)
    with pytest.raises(mp.InputError, match=r"named for shop.*node_types"):
        mp.build([old, *paths[2:]], tmp_path / "new")
    graph = mp.build([old, *paths[2:]], tmp_path / "new", node_types="header")
    check_store(graph, old, compute_expected_edges(typed_rows))
    full = mp.build(paths, tmp_path / "full", node_types="header")
    assert list(graph.node_types.items()) == list(full.node_types.items())
    assert kind == "text" or read_ids_by_input_row(graph) == read_ids_by_input_row(full)
    smaller = mp.build([graph, paths[2]], tmp_path / "smaller", remove=paths[3], node_types="header")
    check_store(smaller, graph, compute_expected_edges(row for row in typed_rows if row[1][0] != "shop"))
    assert mp.build([old, paths[2]], tmp_path / "inferred").node_types.keys() == old.node_types.keys()


def test_text_id_turns_a_store_of_integers_into_text(tmp_path):
    old = mp.build([(7, 8), (8, 9)], tmp_path / "old")
    graph = mp.build([old, [("007", "7")]], tmp_path / "new")
    assert read_ids_by_input_row(graph) == ["7", "8", "9", "007"]
    assert set(read_edge_weights(graph)) == set(itertools.permutations(["007", "7"])) | {
        (str(a), str(b)) for a, b in read_edge_weights(old)
    }


@pytest.mark.parametrize(
    ("old_weight", "new_weight"), [(3, 3), (3, 5), (1e-40, 3e-41), (1e300, 2e302), (2, 1e20)]
)
def test_weights_of_any_scale_are_combined(tmp_path, old_weight, new_weight):
    first, second = [(1, 2, old_weight), (2, 3, old_weight)], [(3, 4, new_weight)]
    old = mp.build(first, tmp_path / "old", duplicates="sum")
    graph = mp.build([old, second], tmp_path / "new")
    check_store(graph, old, compute_expected_edges(first + second))
    assert graph.weighted == (old_weight != new_weight)


def test_new_nodes_follow_their_strongest_neighbor(tmp_path):
    old = mp.build([(n, n + 1, 1.0) for n in range(99)], tmp_path / "old", shards=4, ordering="none")
    graph = mp.build([old, [(500, 10, 1), (500, 70, 2), (501, 500, 9), (600, 601, 1)]], tmp_path / "new")
    assert read_all_ids(graph) == [*range(71), 500, 501, *range(71, 100), 600, 601]


def test_decayed_locality_triggers_an_ordering(tmp_path):
    rng, n_nodes = np.random.default_rng(0), 20_000
    graph = mp.build(np.stack([np.arange(n_nodes - 1), np.arange(1, n_nodes)], 1), tmp_path / "0", shards=4)
    reasons = []
    for day in range(1, 4):
        graph = mp.build([graph, rng.integers(n_nodes, size=(1500, 2))], tmp_path / str(day))
        reasons.append("drift" in graph.report)
    assert reasons == [True, True, False]
    assert graph.report["ordering"] == "cluster"


def test_store_of_the_release_accepts_edges_and_stays_valid(tmp_path, caplog):
    before, old = snapshot_directory(RELEASE_STORE), mp.open_graph(RELEASE_STORE)
    edges = read_edge_weights(old)
    (a, b), weight = next(iter(edges.items()))
    first, second = (
        [(*pair, w) for pair, w in edges.items() if pair[0] < pair[1]],
        [(a, b, 3 * weight), (a, "new", 1)],
    )
    for duplicates in (None, "sum", "mean"):
        caplog.clear()
        graph = mp.build([RELEASE_STORE, second], tmp_path / str(duplicates), duplicates=duplicates)
        check_store(graph, old, compute_expected_edges(first + second, duplicates=duplicates or "max"))
        assert ("does not record its duplicates option" in caplog.text) == (duplicates is None)
        assert graph.report.get("duplicates") == duplicates
    assert snapshot_directory(RELEASE_STORE) == before


def test_mean_is_refused_without_multiplicities(tmp_path):
    store = shutil.copytree(RELEASE_STORE, tmp_path / "old")
    body = read_manifest(str(store), "graph", 1)
    write_manifest(str(store), "graph", 1, body | {"report": body["report"] | {"duplicates_merged": 1}})
    with pytest.raises(mp.InputError, match="does not record how often each edge was listed"):
        mp.build([store, [("a", "b", 1)]], tmp_path / "new", duplicates="mean")


def test_stored_append_arrays_still_open(tmp_path):
    """The fixture is never regenerated. It is (a, b, 1), (a, b, 2), (b, c, 1), and then (c, d, 4)."""
    old = mp.open_graph(RELEASE_STORE.parents[1] / "appended.zarr")
    old.verify()
    assert dict(zip(read_all_ids(old), old.read_previous_nodes(0), strict=True)) == {
        "a": 0,
        "b": 1,
        "c": 2,
        "d": -1,
    }
    assert read_edge_weights(mp.build([old, [("b", "a", 6)]], tmp_path))["a", "b"] == 3


def test_copy_of_a_store_keeps_its_multiplicities(tmp_path):
    old = mp.build([(1, 2, 1), (1, 2, 2), (2, 3, 1)], tmp_path / "old", duplicates="mean")
    graph = mp.build([mp.build(old, tmp_path / "copy"), [(2, 1, 6)]], tmp_path / "new")
    assert read_edge_weights(graph)[1, 2] == 3


@pytest.mark.parametrize(
    ("new_edges", "options", "message"),
    [
        ([("x", "y", 1), ("c", "b", 1)], {}, "between 'b' and 'c' is listed more than once"),
        ([("x", "y", 1), ("y", "x", 1)], {}, "between 'x' and 'y' is listed more than once"),
        ([("x", "y", 1)], {"duplicates": "max"}, "duplicates set to error, so duplicates='max' cannot"),
        ([("x", "y", 1)], {"directed": True}, "directed set to False"),
        ([("x", "y")], {}, "has weights and the edge table has none"),
        ([("x", "y", 1)], {"node_types": ("u", "v")}, "has node types and .*old has none"),
        ([("x", "x", 1)], {"remove": [("a", "b"), ("c", "b")]}, "include every edge"),
    ],
)
def test_invalid_append_leaves_nothing(tmp_path, new_edges, options, message):
    old = mp.build([("a", "b", 1), ("b", "c", 2)], tmp_path / "old", duplicates="error")
    with pytest.raises(mp.InputError, match=message):
        mp.build([old, new_edges], tmp_path / "new", **options)
    assert os.listdir(tmp_path) == ["old"]


@pytest.fixture(scope="module")
def large_append(tmp_path_factory):
    """The arguments of an append that exceeds the budget, and its store."""
    directory, name = tmp_path_factory.mktemp("append"), ID_FORMATTERS["text"]
    first, second = make_random_rows(3000, 12_000, 0, name), make_random_rows(6000, 18_000, 1, name)
    old = mp.build(first, directory / "old", shards=2)
    source = [old.path, write_parts(directory / "new", second, 2)]
    options = {"remove": write_parts(directory / "gone", first[:99], 1), "memory": SMALL_BUDGET}
    graph = mp.build(source, directory / "graph", threads=1, **options)
    removed = {frozenset(row[:2]) for row in first[:99]}
    check_store(
        graph, old, compute_expected_edges([r for r in first if frozenset(r[:2]) not in removed] + second)
    )
    return source, options, Path(graph.path)


def test_workers_append_the_same_bytes_as_one_thread(large_append, tmp_path, client):
    source, options, expected = large_append
    mp.build(source, tmp_path / "ordered", client=client, **options)
    assert snapshot_directory(tmp_path / "ordered") == snapshot_directory(expected)
    for name, arguments in {"threads": {"threads": 32}, "workers": {"client": client}}.items():
        mp.build([expected, options["remove"]], tmp_path / name, **arguments)
    assert snapshot_directory(tmp_path / "threads") == snapshot_directory(tmp_path / "workers")


def test_append_from_s3_to_s3(s3_url):
    old = mp.build([("a", "b", 1), ("b", "c", 2)], f"{s3_url}/old")
    graph = mp.build([old.path, [("c", "d", 3)]], f"{s3_url}/new", remove=[("b", "a")])
    check_store(graph, old, compute_expected_edges([("b", "c", 2), ("c", "d", 3)]))


def test_interrupted_append_resumes(large_append, tmp_path, monkeypatch):
    source, options, expected = large_append
    for attempt in range(99):
        with monkeypatch.context() as patch:
            interrupt_after_writes(patch, 5 + attempt % 7)
            try:
                mp.build(source, tmp_path, threads=1, **options)
                break
            except KeyboardInterrupt:
                with pytest.raises(mp.StoreError, match="not finished"):
                    mp.open_graph(tmp_path)
    assert attempt > 5
    assert snapshot_directory(tmp_path) == snapshot_directory(expected)


def test_command_appends_and_removes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in {
        "one": "a,b,1\nb,c,2\n",
        "two": "b,a,2\nc,d,1\n",
        "gone": "c,b,1\n",
        "none": "",
    }.items():
        Path(f"{name}.csv").write_text("source,target,weight\n" + lines)
    run_cli("build one.csv -o one.zarr --duplicates sum")
    stderr = run_cli("build one.zarr two.csv --remove gone.csv -o two.zarr").stderr
    assert "1 edge added, 1 node added, 1 edge removed" in stderr
    assert_same_edges(
        read_edge_weights(mp.open_graph("two.zarr")), compute_expected_edges([("a", "b", 3), ("c", "d", 1)])
    )
    run_cli("build one.zarr none.csv -o same.zarr")
    assert mp.open_graph("same.zarr").digest == mp.open_graph("one.zarr").digest
    assert (
        "both the source and the output"
        in run_cli("build one.zarr two.csv -o one.zarr --overwrite", 2).stderr
    )
    assert "Only one input" in run_cli("build one.zarr two.zarr -o three.zarr", 2).stderr
    assert "applies to a stored graph" in run_cli("build one.csv --remove gone.csv -o three.zarr", 2).stderr
