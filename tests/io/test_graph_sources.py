import io
import zipfile

import dask.dataframe as dd
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.io import mmwrite

from measureprop.core.errors import InputError
from measureprop.io.readers.matrices import read_matrix
from tests.io.helpers import read_edge_tuples, read_node_ids, save_file

EDGES = [(1, 2, 0.5), (2, 3, 2.0), (3, 7, 1.0)]
COLUMNS = {"Weight": [0.5, 2.0, 1.0], "note": ["x", None, "z"], "dst": [2, 3, 7], "src": [1, 2, 3]}
BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize(
    "make_source",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).set_index(["src", "dst"]),
        lambda columns: pd.DataFrame(columns).astype({"src": "category", "dst": "UInt8"}),
        lambda columns: dd.from_pandas(pd.DataFrame(columns), npartitions=2),
        pl.DataFrame,
        pl.LazyFrame,
        pa.table,
        pa.record_batch,
        lambda columns: pa.table(columns).to_reader(),
        lambda _: EDGES,
        lambda _: iter(EDGES),
        lambda _: np.array(EDGES),
        lambda _: pd.DataFrame(EDGES),
        lambda _: nx.Graph([(u, v, {"weight": w}) for u, v, w in EDGES]).edges(data=True),
    ],
)
def test_in_memory_tables_preserve_integer_ids(make_source):
    edges = read_edge_tuples(make_source(COLUMNS))
    assert edges == EDGES
    assert type(edges[0][0]) is int


def test_mixed_type_ids_become_text():
    assert read_edge_tuples([(1, "a"), ("b", 2**70)]) == [("1", "a"), ("b", str(2**70))]
    assert read_edge_tuples(pl.DataFrame({"from": [1], "to": ["007"]})) == [("1", "007")]
    assert read_edge_tuples(np.array([[1, 2**63]], np.uint64)) == [("1", str(2**63))]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([(1, 2), (2, None)], "row 1: the target is empty"),
        ([(1, 2, float("nan"))], "row 0: the weight"),
        ([(1, 2, 1), (2, 3, -1)], "row 1: the weight is -1"),
        ([(1, 2), (2, 3, 1)], "row 1"),
        (np.array([[1, 2.5]]), "row 0: the target 2.5"),
        (np.eye(5), "csr_array"),
        (np.arange(3), "shape"),
        (7, "Cannot read edges"),
        (nx.Graph([(1, "1")]), "same text"),
        (nx.Graph([(1, 2, {"weight": -1})]), "edge 0: the weight"),
    ],
)
def test_invalid_table_error_names_row(source, message):
    with pytest.raises(InputError, match=message):
        read_edge_tuples(source)


def test_networkx_order_and_isolated_nodes_are_preserved():
    graph = nx.MultiGraph()
    graph.add_nodes_from([9, 2, 1])
    graph.add_edges_from([(2, 1, {"weight": 3}), (2, 1, {})])
    assert (read_node_ids(graph), read_edge_tuples(graph)) == ([9, 2, 1], [(2, 1, 3), (2, 1, 1)])
    assert read_edge_tuples(nx.grid_2d_graph(1, 2)) == [("(0, 0)", "(0, 1)")]


def test_networkx_files_round_trip(tmp_path):
    graph = nx.relabel_nodes(nx.karate_club_graph(), str)
    nx.write_edgelist(graph, tmp_path / "edges.txt")
    assert read_edge_tuples(tmp_path / "edges.txt") == list(graph.edges(data="weight"))
    graph.add_node("alone")
    nx.write_adjlist(graph, tmp_path / "g.adjlist")
    assert read_edge_tuples(tmp_path / "g.adjlist") == list(graph.edges)
    assert read_node_ids(tmp_path / "g.adjlist") == list(graph)


@pytest.mark.parametrize(
    "text", ["a b c\n\nd\n", "a,b,c\nd,,\n", "a: b c\nd:\n", "a: b, c\nd:\n", "a\tb,c\nd\n"]
)
def test_adjacency_lists_are_read_by_option(tmp_path, text):
    assert read_edge_tuples(save_file(tmp_path, text), format="adjacency") == [("a", "b"), ("a", "c")]
    assert read_node_ids(save_file(tmp_path, text), format="adjacency") == ["a", "d"]


def test_parquet_directory_skips_marker_files(tmp_path):
    table = pa.table(COLUMNS)
    pq.write_table(table[:1], tmp_path / "part-0.parquet")
    pq.write_table(table[1:], tmp_path / "part-1.parquet")
    save_file(tmp_path, "", "_SUCCESS")
    assert read_edge_tuples(tmp_path) == read_edge_tuples(tmp_path / "*") == EDGES
    with pytest.raises(InputError, match="not a valid Parquet file"):
        read_edge_tuples(save_file(tmp_path, (tmp_path / "part-0.parquet").read_bytes()[:-9]))


@pytest.mark.parametrize(
    ("field", "symmetry"), [("real", "general"), ("real", "symmetric"), ("pattern", "symmetric")]
)
def test_matrix_market_agrees_with_scipy(tmp_path, field, symmetry):
    lower = sparse.tril(sparse.random_array((30, 30), density=0.05, rng=0), -1)
    mmwrite(tmp_path / "m.mtx", lower + lower.T, field=field, symmetry=symmetry, comment="a comment")
    stored = (lower if symmetry == "symmetric" else lower + lower.T).tocoo()
    entries = zip(stored.row + 1, stored.col + 1, stored.data, strict=True)
    assert sorted(read_edge_tuples(tmp_path / "m.mtx")) == sorted(
        e[:2] if field == "pattern" else e for e in entries
    )
    assert read_node_ids(tmp_path / "m.mtx") == list(range(1, 31))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BANNER + "3 3 2\n1 2 1\n", "declares 2 entries but contains 1"),
        (BANNER + "% note\n3 3 2\n1 2 1\n1 4 1\n", "line 5: the index '4'"),
        (BANNER + "3 3 1\n1 2 -1\n", "line 3: the weight"),
        (BANNER + "3 4 1\n4 2 1\n", "the index '4' is not one of 1 to 3"),
        (BANNER + "2000000000 2000000000 1\n1 2 1\n", "the limit"),
        (BANNER + "2000000000 2000000000 9000000000\n1 2 1\n", "but contains 1"),
        (BANNER, "counts"),
        (BANNER.replace("real", "complex") + "3 3 1\n1 2 1 1\n", "line 1"),
    ],
)
def test_invalid_matrix_market_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_tuples(save_file(tmp_path, text))


@pytest.mark.parametrize("matrix_format", ["csr", "csc", "coo", "dia"])
def test_npz_matrix_round_trips(tmp_path, matrix_format):
    matrix = sparse.random_array((9, 9), density=0.3, rng=0, format=matrix_format)
    sparse.save_npz(tmp_path / "m.npz", matrix)
    assert np.array_equal(read_matrix(tmp_path / "m.npz").toarray(), matrix.toarray())
    assert read_matrix(tmp_path / "m.csv") is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": np.array([{}])}, "pickled"),
        ({"indices": [7]}, "not a valid sparse matrix"),
        ({"shape": [2, 10**9]}, "the limit"),
        ({"format": "coo", "row": [0], "col": [1], "shape": [10**9, 10**9]}, "the limit"),
    ],
)
def test_invalid_npz_matrix_is_rejected(tmp_path, change, message):
    arrays = {"format": "csr", "shape": [2, 2], "data": [1.0], "indices": [1], "indptr": [0, 1, 1]}
    np.savez(tmp_path / "m.npz", **arrays | change)
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "m.npz")


def test_oversized_array_header_is_rejected_before_allocation(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"shape": (10**12,), "fortran_order": False, "descr": "<f8"})
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("format.npy", header.getvalue())
    with pytest.raises(InputError, match="more than it contains"):
        read_matrix(tmp_path / "m.npz")
