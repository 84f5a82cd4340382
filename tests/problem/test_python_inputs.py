"""Graphs and seeds as arrays and as other libraries' objects. The reference is a matrix with a mapping."""

import decimal

import igraph
import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

import measureprop as mp
from tests.partition.graphs import read_edge_weights

N_NODES = 40  # The last node is isolated.
RNG = np.random.default_rng(0)
UPPER = sp.triu(sp.random_array((N_NODES - 1, N_NODES - 1), density=0.2, rng=RNG), 1).tocoo()
UPPER.resize((N_NODES, N_NODES))
MATRIX, EDGE_INDEX = (UPPER + UPPER.T).tocsr(), np.array(UPPER.coords, np.int64)
SEEDS = {3: 0, 8: 1, 17: 2, 20: 0, 31: 1}
Y = np.array([SEEDS.get(row, -1) for row in range(N_NODES)])
ONE_HOT = Y[:, None] == np.arange(3)
NAMES = [f"cell-{row * 7 % N_NODES}" for row in range(N_NODES)]
PATH = [(0, 1), (1, 2), (2, 3)]


def assert_same_result(result, expected):
    assert result.labels.tolist() == expected.labels.tolist()
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-4)


@pytest.fixture(scope="module")
def expected():
    return mp.propagate(MATRIX, SEEDS)


def test_edge_index_equals_its_matrix(expected):
    both_directions = np.hstack([EDGE_INDEX, EDGE_INDEX[::-1]]).astype(np.uint16)
    assert_same_result(mp.propagate((EDGE_INDEX, UPPER.data), Y), expected)
    assert_same_result(mp.propagate(both_directions, Y, edge_weight=np.tile(UPPER.data, 2)), expected)
    for source in (EDGE_INDEX, tuple(EDGE_INDEX)):
        assert_same_result(mp.propagate(source, ONE_HOT), mp.propagate(MATRIX != 0, SEEDS))


def test_torch_tensors_are_read(expected):
    torch = pytest.importorskip("torch")
    edge_index, y, weights = map(torch.tensor, (EDGE_INDEX, Y, UPPER.data))
    assert_same_result(mp.propagate(edge_index, y, edge_weight=weights.requires_grad_()), expected)
    adjacency = torch.tensor(MATRIX.toarray()).to_sparse()
    assert_same_result(mp.propagate(adjacency, torch.tensor(ONE_HOT).bfloat16()), expected)
    assert mp.propagate(torch.tensor(PATH).T, torch.tensor([5, -1, -1, 6])).labels.tolist() == [5, 5, 6, 6]


@pytest.mark.parametrize(
    "labels",
    [
        Y,
        Y[:, None],
        Y.tolist(),
        np.where(Y < 0, np.nan, Y),
        np.where(Y < 0, None, Y),
        np.ma.masked_less(Y, 0),
        pd.Series(Y),
        pa.array(Y, mask=Y < 0),
        pl.Series(Y).replace(-1, None),
        ONE_HOT,
        ONE_HOT.astype(int),
        ONE_HOT.astype(float).tolist(),
        np.where(Y[:, None] < 0, np.nan, ONE_HOT),
        np.pad(ONE_HOT * 3, ((0, 0), (0, 2))),
        sp.csr_array(ONE_HOT),
        pd.DataFrame(ONE_HOT),
        np.array(list(SEEDS.items())),
    ],
    ids=lambda labels: type(labels).__name__,
)
def test_label_array_equals_its_mapping(expected, labels):
    assert_same_result(mp.propagate(MATRIX, labels), expected)


def test_frame_of_zeros_and_ones_is_read_by_its_names_and_index():
    one_hot = pd.DataFrame({"cat": [1, 0], "dog": [0, 1]}, [0, 3])
    assert mp.propagate(PATH, one_hot).labels.tolist() == ["cat", "cat", "dog", "dog"]
    multi_hot = pd.DataFrame({"cat": [1, 0, 0, 1], "dog": [0, 0, 0, 1]})
    assert_same_result(mp.propagate(PATH, multi_hot), mp.propagate(PATH, {0: "cat", 3: ["cat", "dog"]}))
    table = pd.DataFrame({"label": [True, False], "checked": True}, pd.Index([0, 3], name="id"))
    assert mp.propagate(PATH, table).labels.tolist() == [True, True, False, False]
    for pairs in ([(0, 1), (1, 0)], [[0, 1], [1, 0]], pd.DataFrame([(0, 1), (1, 0)])):
        assert mp.propagate(PATH, pairs).labels.tolist() == [1, 0, 0, 0]


def test_adjacency_frame_equals_its_matrix(expected):
    result = mp.propagate(pd.DataFrame(MATRIX.toarray(), NAMES, NAMES), Y)
    assert result.ids.tolist() == NAMES
    assert_same_result(result, expected)


def test_pair_of_id_columns_is_an_edge_list():
    result = mp.propagate((pd.Series(["a", "b"]), pd.Series(["c", "d"])), {"a": 0, "b": 1})
    assert dict(zip(result.ids, result.labels, strict=True)) == {"a": 0, "b": 1, "c": 0, "d": 1}


def test_soft_label_matrix_equals_its_mapping():
    soft_labels = np.array([[0.8, 0.2], [0, 0], [0, 0], [0.1, 0.9]])
    expected = mp.propagate(PATH, {0: {0: 0.8, 1: 0.2}, 3: {0: 0.1, 1: 0.9}})
    assert_same_result(mp.propagate(PATH, soft_labels), expected)


def test_label_vector_keeps_its_label_type():
    assert mp.propagate(PATH, np.array(["a", "", "", "b"])).labels.tolist() == list("aabb")
    assert mp.propagate(PATH, pd.Categorical(["a", None, None, "b"])).labels.tolist() == list("aabb")
    signs = mp.propagate(PATH, np.array([-1, 0, 0, 1]), seed_options=mp.SeedOptions(unlabelled=0))
    assert signs.labels.tolist() == [-1, -1, 1, 1]
    values = mp.propagate(PATH, np.array([-1, np.nan, np.nan, 2]), "harmonic", real_valued=True).values
    np.testing.assert_allclose(values, [-1, 0, 1, 2], atol=1e-2)


def test_label_vector_follows_the_rows_of_vectors():
    table = pd.DataFrame({"id": [5, 4, 3, 2, 1, 0], "x": [0, 1, 2, 10, 11, 12.0]})
    result = mp.propagate(mp.Vectors(table, n_neighbors=2), np.array([7, -1, -1, -1, -1, 8]))
    assert (result.ids.tolist(), result.labels.tolist()) == (table["id"].tolist(), [7, 7, 7, 8, 8, 8])


def test_label_matrix_is_a_truth(expected):
    truth = np.arange(N_NODES) % 3
    accuracy = np.mean((expected.labels == truth)[Y < 0])
    assert mp.evaluate(expected, np.eye(3)[truth]).accuracy == pytest.approx(accuracy)


def test_ids_name_the_rows(expected, tmp_path):
    """The graph and the seeds have the types of AnnData's connectivities and of an ``obs`` column."""
    column = pd.Series(pd.Categorical.from_codes(Y, list("xyz")), NAMES)
    result = mp.propagate(sp.csr_matrix(MATRIX), column[::-1], ids=column.index)
    assert result.ids.tolist() == NAMES
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-4)
    for dtype in (bool, float):
        assert_same_result(mp.propagate(MATRIX, pd.get_dummies(column, dtype=dtype), ids=NAMES), result)
    store = mp.build(EDGE_INDEX, tmp_path / "graph", ids=NAMES, edge_weight=UPPER.data, shards=3)
    assert_same_result(mp.propagate(store, Y), expected)
    with pytest.raises(mp.InputError, match="name a matrix's rows with ids="):
        mp.propagate(MATRIX, column)


@pytest.mark.parametrize(
    "ids", [pd.date_range("2020-01-01", periods=3), nx.path_graph([(0, 1), "b", 2]).nodes]
)
def test_ids_may_be_objects(ids):
    keys = list(ids)
    result = mp.propagate(sp.csr_array([[0, 1, 0], [1, 0, 9], [0, 9, 0]]), {keys[0]: 5, keys[2]: 6}, ids=ids)
    assert dict(zip(result.ids, result.labels, strict=True)) == dict(zip(keys, (5, 6, 6), strict=True))


def test_igraph_equals_its_matrix(expected, tmp_path):
    graph = igraph.Graph(N_NODES, EDGE_INDEX.T.tolist(), edge_attrs={"weight": UPPER.data.tolist()})
    assert_same_result(mp.propagate(graph, Y), expected)
    directed = mp.build(graph, tmp_path / "directed", directed=True)
    assert read_edge_weights(directed) == pytest.approx(dict(MATRIX.todok().items()))
    graph.vs["name"] = NAMES
    result = mp.propagate(graph, {NAMES[row]: label for row, label in SEEDS.items()})
    assert result.ids.tolist() == NAMES
    assert_same_result(result, expected)


@pytest.mark.parametrize(
    "nodes",
    [[(0, 0), (0, 1), (1, 0), (1, 1)], [1, "b", 2.5, frozenset("d")], [4.0, 3.0, 2.0, decimal.Decimal(1)]],
)
def test_networkx_nodes_come_back_as_objects(nodes, tmp_path):
    for run_dir in (None, tmp_path):
        result = mp.propagate(nx.path_graph(nodes), {nodes[0]: "a", nodes[3]: "b"}, run_dir=run_dir)
        assert dict(zip(result.ids, result.labels, strict=True)) == dict(zip(nodes, "aabb", strict=True))
        assert set(map(repr, result.to_pandas()["id"])) == set(map(repr, nodes))
        assert mp.explain(result, nodes[2]).id is nodes[2]


def test_label_vector_follows_networkx_node_order():
    assert mp.propagate(nx.path_graph("dcba"), [7, -1, -1, 8]).labels.tolist() == [7, 7, 8, 8]


@pytest.mark.parametrize("shape", [(30, 20), (20, 20)])
def test_biadjacency_equals_its_block_matrix(shape):
    matrix, n_rows = sp.random_array(shape, density=0.15, rng=1, format="csc"), shape[0]
    expected = mp.propagate(sp.block_array([[None, matrix], [matrix.T, None]]), {n_rows: 0, n_rows + 19: 1})
    options = {"edge_options": mp.EdgeOptions(node_types=("user", "movie"))}
    seeds, y = {("movie", 0): 0, ("movie", 19): 1}, np.array([0, *[-1] * 18, 1])
    for source in (matrix, matrix.toarray()):
        result = mp.propagate(source, seeds, **options)
        assert_same_result(result, expected)
    assert result.ids.tolist() == [*range(n_rows), *range(20)]
    options |= {"ids": (NAMES[:n_rows], NAMES[:20]), "seed_options": mp.SeedOptions(node_type="movie")}
    entries = matrix.tocoo()
    assert_same_result(mp.propagate((np.array(entries.coords), entries.data), y, **options), expected)
    if n_rows != 20:
        assert mp.propagate(matrix, y).graph.node_types == {"row": 30, "column": 20}


@pytest.mark.parametrize(
    ("graph", "seeds", "options", "message"),
    [
        (np.array([[0, 1, 2], [1, 2, 3]]), SEEDS, {}, "a list of edges or an edge_index"),
        (np.array([[0, 1], [1, 2]]), SEEDS, {}, "a weight matrix or a list of edges or an edge_index"),
        (EDGE_INDEX, SEEDS, {"edge_options": mp.EdgeOptions(node_types="a,b")}, "matrix or an edge_index"),
        (PATH[:2], np.array([[1, 0], [0, 0], [0, 1]]), {}, "could be a label matrix"),
        (PATH, np.array([[5, 0], [0, 0], [0, 0], [0, 3]]), {}, "could be a label matrix"),
        (PATH, np.array([-1, np.nan, np.nan, 1]), {}, "-1 may be a class"),
        (nx.path_graph([1, 0, 2]), [0, -1, 1], {}, "could follow either order"),
        ([(1, 2), (2, 3)], [0, -1, 1], {}, "ids 0 to 2, but the graph has the id 3"),
        ([("a", "b")], [0, 1], {}, "the graph has the id 'a'"),
        (MATRIX, Y[1:], {}, "39 labels for 40 nodes"),
        (EDGE_INDEX, ONE_HOT[:20] * 1, {}, "20 labels for 39 nodes"),
        (MATRIX, sp.csr_array(ONE_HOT * -1), {}, "Row 3 of the label matrix has the value -1"),
        (MATRIX, Y, {"ids": NAMES[1:]}, "39 ids for 40 nodes"),
        (MATRIX, Y, {"ids": [*NAMES[1:], "cell-7"]}, "the same text, 'cell-7'"),
        (MATRIX, Y, {"ids": [*NAMES[1:], None]}, "missing id"),
        (MATRIX[:5], SEEDS, {"ids": NAMES}, "ids must be a pair"),
        (PATH, SEEDS, {"ids": list("abcd")}, "has its own ids"),
        (MATRIX, Y, {"edge_weight": UPPER.data}, "requires an edge_index"),
        (EDGE_INDEX, Y, {"edge_weight": UPPER.data[1:]}, "edge_weight must have shape"),
        (EDGE_INDEX - 1, Y, {}, "rows from 0 to 39"),
        (EDGE_INDEX * 10**7, SEEDS, {}, "largest index of edge_index"),
        (sp.csr_array([[1, 0, -2]]), SEEDS, {}, "row 0, column 2 has weight -2"),
        (MATRIX[:5], SEEDS, {"edge_options": mp.EdgeOptions(node_types="none")}, "has two node types"),
        (MATRIX[:5], SEEDS, {}, "exists in several node types: row, column"),
        (MATRIX, SEEDS, {"edge_options": mp.EdgeOptions(node_types="header")}, "cannot be chosen"),
    ],
)
def test_ambiguous_or_invalid_input_is_refused(graph, seeds, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.propagate(graph, seeds, **options)
