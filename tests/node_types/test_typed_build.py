"""Node types in both builds and in the store."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import measureprop as mp
from measureprop.core.errors import AmbiguousIdError, StoreError
from measureprop.io.storage.manifest import read_manifest, write_manifest
from tests.partition.graphs import (
    assert_same_edges,
    compute_expected_edges,
    make_random_rows,
    read_all_ids,
    read_edge_weights,
)
from tests.partition.test_build import ID_FORMATTERS, SMALL_BUDGET, build_and_compare

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format2" / "typed.zarr"
RELATIONS = [("account", "device"), ("card", "account"), ("account", "account")]


def write_relation(path, names, rows):
    header = f"from_{names[0]}_id,to_{names[1]}_id,weight"
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))
    return path


def read_typed_ids(graph):
    names = list(graph.node_types)
    codes = np.concatenate([graph.read_type_codes(k) for k in range(graph.n_shards)])
    return [(names[code], id_) for code, id_ in zip(codes, read_all_ids(graph), strict=True)]


@pytest.mark.parametrize("kind", ID_FORMATTERS)
def test_both_builds_keep_types_apart(tmp_path, kind):
    paths, typed_rows = [], []
    for index, names in enumerate(RELATIONS):
        rows = make_random_rows(3000 + 2000 * index, 7000, index, ID_FORMATTERS[kind])
        paths.append(write_relation(tmp_path / f"{index}.csv", names, rows))
        typed_rows += [((names[0], a), (names[1], b), weight) for a, b, weight in rows]
    graph = build_and_compare(paths, tmp_path, node_types="header", ordering="rcm")
    keys = read_typed_ids(graph)
    assert sorted(keys) == sorted({key for row in typed_rows for key in row[:2]})
    assert list(graph.node_types) == ["account", "device", "card"]
    assert_same_edges(read_edge_weights(graph, ids=keys), compute_expected_edges(typed_rows))
    codes = np.array([list(graph.node_types).index(name) for name, _ in keys])
    nodes = graph.lookup_nodes(pa.array([id_ for _, id_ in keys]), codes)
    assert nodes.tolist() == list(range(graph.n_nodes))


def test_cluster_builds_the_same_typed_graph(tmp_path, client):
    path = write_relation(tmp_path / "edges.csv", RELATIONS[0], make_random_rows(300, 1000))
    options = {"node_types": "header", "ordering": "none", "shards": 2}
    on_cluster = mp.build(path, tmp_path / "cluster", client=client, **options)
    assert on_cluster.digest == mp.build(path, tmp_path / "local", **options).digest


@pytest.mark.parametrize("memory", [None, SMALL_BUDGET])
@pytest.mark.parametrize("prefix", ["", "n"])
def test_id_under_two_entity_names_is_refused(tmp_path, memory, prefix):
    """Each file's columns are disjoint, but the last card has the id of a device."""
    rows = [(f"{prefix}{row}", f"{prefix}{row + 10_000}", 1) for row in range(9000)]
    devices = write_relation(tmp_path / "devices.csv", ("account", "device"), rows)
    rows = [(f"{prefix}{row}", f"{prefix}{row + 20_000}", 1) for row in range(9000)]
    cards = write_relation(tmp_path / "cards.csv", ("account", "card"), rows)
    graph = mp.build([devices, cards], tmp_path / "disjoint", memory=memory, ordering="none")
    assert (graph.n_nodes, graph.node_types) == (27_000, {})
    write_relation(cards, ("account", "card"), [*rows, (f"{prefix}1", f"{prefix}10005", 1)])
    with pytest.raises(mp.InputError, match=f"'{prefix}10005' occurs both as device and as card"):
        mp.build([devices, cards], tmp_path / "graph", memory=memory)
    assert not (tmp_path / "graph").exists()


def test_columns_that_share_most_names_are_one_id_space(tmp_path):
    def build(ids):
        edges = pd.DataFrame({"advisor": ids[:-1], "student": ids[1:]})
        return mp.build(edges, tmp_path / "graph", overwrite=True)

    assert build(["Gauss", "Gerling", "Pluecker", "Klein", "Lindemann"]).n_nodes == 5
    for ids in (["Gauss", "Gerling", "Pluecker"], [f"C-{index}" for index in range(9)], list("abcdef")):
        with pytest.raises(mp.InputError, match="both as advisor and as student"):
            build(ids)


def test_separate_neo4j_header_is_not_ignored(tmp_path):
    paths = [tmp_path / "header.csv", tmp_path / "part.csv"]
    for path, text in zip(paths, (":START_ID(User),:END_ID(Item)\n", "1,1\n1,2\n"), strict=True):
        path.write_text(text)
    with pytest.raises(mp.InputError, match=r"header.csv has node types and .*part.csv has none"):
        mp.build(paths, tmp_path / "graph")
    assert mp.build(paths, tmp_path / "graph", node_types="User,Item").node_types == {"User": 1, "Item": 2}


def test_typed_and_untyped_inputs_do_not_mix(tmp_path):
    paths = [write_relation(tmp_path / f"{name}.csv", RELATIONS[0], [(1, 2, 1)]) for name in "ab"]
    with pytest.raises(mp.InputError, match=r"a.csv has node types and .*b.csv has none"):
        mp.build(paths, tmp_path / "graph", node_types=["header", "none"])


def test_format_2_store_opens():
    graph = mp.open_graph(FIXTURE)
    graph.verify()
    assert graph.node_types == {"user": 2, "movie": 4}
    assert graph.lookup_nodes(np.array([4, 9])).tolist() == [read_typed_ids(graph).index(("movie", 4)), -1]
    with pytest.raises(AmbiguousIdError, match="id 2 exists in several node types: user, movie"):
        graph.lookup_nodes(np.array([2]))
    result = mp.propagate(graph, {("movie", 3): "comedy", ("movie", 1): "horror"})
    assert result.labels.tolist() == ["comedy", "horror", "horror", "horror", "comedy", "comedy"]


def test_only_typed_stores_need_format_2(tmp_path):
    versions, digests = [], set()
    for node_types in ("a,a", "b,b", "none"):
        graph = mp.build([(1, 2)], tmp_path / "graph", node_types=node_types, overwrite=True)
        metadata = json.loads((tmp_path / "graph" / "zarr.json").read_text())
        versions.append(metadata["attributes"]["measureprop"]["version"])
        digests.add(graph.digest)
    assert (versions, len(digests)) == ([2, 2, 1], 3)


@pytest.mark.parametrize("pairs", [[["user", 2]], [["a", 3], ["a", 3]], [["a", 7], ["b", -1]], [6], 6, None])
def test_invalid_stored_node_types_are_refused(tmp_path, pairs):
    path = str(shutil.copytree(FIXTURE, tmp_path / "graph"))
    write_manifest(path, "graph", 2, read_manifest(path, "graph", 2) | {"node_types": pairs})
    with pytest.raises(StoreError, match="invalid node_types"):
        mp.open_graph(path)
