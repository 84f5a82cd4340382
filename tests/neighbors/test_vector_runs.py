"""Propagation and prediction on vectors: in memory, out of core, on dask and from the command line."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import sparse

import measureprop as mp
from measureprop.cli.main import main
from measureprop.problem.graph_source import load_graph


def make_blobs(n, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.arange(n) % 3
    return (rng.normal(size=(n, 8)) + 3.5 * np.eye(3, 8)[truth]).astype(np.float32), truth


def assemble_weight_matrix(graph):
    """Return the weight matrix of `graph`, indexed by input row."""
    input_rows = np.concatenate([graph.read_input_rows(k) for k in range(graph.n_shards)])
    matrix = sparse.csr_array((graph.n_nodes, graph.n_nodes))
    for shard in map(graph.read_shard, range(graph.n_shards)):
        nodes = input_rows[np.r_[shard.start : shard.stop, shard.ghosts]]
        endpoints = nodes[: shard.n_rows].repeat(np.diff(shard.indptr)), nodes[shard.indices]
        values = np.ones(len(endpoints[0])) if shard.weights is None else shard.weights
        matrix += sparse.csr_array((values * graph.weight_scale, endpoints), shape=matrix.shape)
    return matrix


def run_command(*arguments, code=0):
    invocation = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert invocation.exit_code == code, invocation.output
    return invocation


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 1, 1e30])
def test_labels_are_invariant_to_feature_scale(scale):
    result = mp.propagate(mp.Vectors(scale * np.array([[0], [10], [100], [110]])), {0: "X", 2: "Y"})
    assert result.labels.tolist() == ["X", "X", "Y", "Y"]


def test_duplicate_rows_get_same_label():
    X, truth = make_blobs(2000)
    X[100:130] = X[100] + 5 * np.eye(8)[truth[100]]
    result = mp.propagate(mp.Vectors(X), dict(enumerate(truth[:30].tolist())))
    assert np.isfinite(result.scores).all()
    assert set(result.labels[100:130]) == {truth[100]}


@pytest.mark.parametrize("options", [{}, {"width": 1.0}, {"metric": "cosine", "weights": "cosine"}])
def test_distant_query_gets_finite_scores(options):
    X, truth = make_blobs(200)
    result = mp.propagate(mp.Vectors(X, **options), dict(enumerate(truth[:9].tolist())))
    scores = mp.predict(result, np.outer([1e3, -1e9, 1e300, 0], np.ones(8))).scores
    np.testing.assert_allclose(scores.sum(axis=1), 1, rtol=1e-6)


def test_prediction_is_weighted_mean_of_neighbors():
    (X, truth), (Q, _) = make_blobs(300), make_blobs(20, seed=1)
    result = mp.propagate(mp.Vectors(X, 5), dict(enumerate(truth[:9].tolist())))
    distances = np.linalg.norm(Q[:, None] - X, axis=2)
    radii = np.sort(distances)[:, 4:5]
    weights = (distances <= radii) * np.exp(-4 * (distances / radii) ** 2)
    expected = weights @ result.scores / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(mp.predict(result, Q).scores, expected, atol=1e-5)


def test_unreachable_and_tied_queries_get_no_label():
    result = mp.propagate(
        mp.Vectors([[0], [1], [2], [20], [21], [22], [90], [91], [92]], 2),
        {0: "a", 3: "b"},
        node_features=False,
    )
    prediction = mp.predict(result, [[1], [11], [91]])
    assert prediction.status.tolist() == ["inferred", "undecided", "unreachable"]
    assert prediction.labels.tolist() == ["a", None, None]


@pytest.mark.parametrize("options", [{}, {"kind": "mutual", "metric": "cosine", "weights": "unit"}])
def test_out_of_core_build_matches_in_memory_build(options, tmp_path):
    X, _ = make_blobs(2500)
    X[2000:2040], X[7] = X[3], 0
    graph = mp.build(mp.Vectors(X, search="exact", **options), tmp_path / "graph.zarr", memory="1MB")
    assert graph.report["vectors"]["cells"] > 1
    assert graph.report["vectors"]["repeated_rows"] == 40
    differences = abs(assemble_weight_matrix(graph) - mp.neighbor_graph(X, **options))
    assert np.count_nonzero(differences.data > 1e-4) <= 4
    assert len(list((tmp_path / "graph.zarr").iterdir())) == 2  # The manifest and the arrays.


def test_cluster_build_matches_local_build(tmp_path, client):
    vectors = mp.Vectors(make_blobs(2500)[0])
    local_graph = mp.build(vectors, tmp_path / "local.zarr", memory="1MB")
    cluster_graph = mp.build(vectors, tmp_path / "cluster.zarr", memory="1MB", client=client)
    assert cluster_graph.report["vectors"]["recall"] >= 0.95
    assert abs(assemble_weight_matrix(local_graph) - assemble_weight_matrix(cluster_graph)).max() < 1e-5
    exact = mp.neighbor_graph(vectors.source)
    assert assemble_weight_matrix(cluster_graph).multiply(exact).nnz > 0.94 * exact.nnz


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
@pytest.mark.parametrize("stored", [False, True])
def test_saved_run_predicts_without_input_file(memory, stored, tmp_path):
    (X, truth), (Q, expected) = make_blobs(1500), make_blobs(200, seed=1)
    ids = np.arange(1500)[::-1] * 7
    pd.DataFrame({"id": ids, "v": list(X)}).to_parquet(source := tmp_path / "vectors.parquet")
    graph = mp.Vectors(source)
    if stored:
        graph = mp.build(graph, tmp_path / "graph.zarr", memory=memory)
    else:
        graph = load_graph(graph, memory=memory)
    result = mp.propagate(
        graph, dict(zip(ids[:30].tolist(), truth[:30], strict=True)), run_dir=tmp_path / "run"
    )
    assert np.array_equal(result.ids, ids)
    assert np.mean(result.labels == truth) > 0.95
    source.unlink()
    del graph, result
    assert np.mean(mp.predict(tmp_path / "run", Q).labels == expected) > 0.95


def test_cli_labels_and_predicts_from_tables(tmp_path):
    (X, truth), (Q, expected) = make_blobs(300), make_blobs(50, seed=1)
    names, columns = np.array(["=cat", "-1", "007"]), list("abcdefgh")
    pd.DataFrame(X, [f"p{row}" for row in range(300)], columns).to_csv(tmp_path / "old.csv", sep=";")
    pd.DataFrame(Q, [f"q{row}" for row in range(50)], columns)[columns[::-1]].to_csv(tmp_path / "new.csv")
    (tmp_path / "seeds.csv").write_text(
        "id,label\n" + "".join(f"p{i},{names[truth[i]]}\n" for i in range(12))
    )
    run_directory, output = tmp_path / "run", tmp_path / "new.parquet"
    inputs = "--vectors", tmp_path / "old.csv", "--seeds", tmp_path / "seeds.csv"
    run_command("label", *inputs, "-k", 8, "--run-dir", run_directory)
    run_command("predict", run_directory, tmp_path / "new.csv", "-o", output)
    table = pd.read_parquet(output)
    assert list(table) == ["id", "label", "score", "margin", "status"]
    assert table["id"].tolist() == [f"q{row}" for row in range(50)]
    assert np.mean(table["label"] == names[expected]) > 0.9

    before = output.read_bytes()
    np.save(tmp_path / "narrow.npy", Q[:, :5])
    failure = run_command("predict", run_directory, tmp_path / "narrow.npy", "-o", output, code=2)
    assert "row 0: it has 5 features" in failure.output
    assert output.read_bytes() == before
    failure = run_command("predict", run_directory, tmp_path / "new.csv", "-o", tmp_path / "new.csv", code=2)
    assert "input" in failure.output


def test_sparse_vectors_are_stored_and_corruption_is_detected(tmp_path):
    X, truth = make_blobs(200)
    sparse.save_npz(tmp_path / "counts.npz", sparse.csr_array(X * (X > 1)))
    run_command(
        "build", "--vectors", tmp_path / "counts.npz", "--metric", "cosine", "-o", tmp_path / "graph.zarr"
    )
    result = mp.propagate(tmp_path / "graph.zarr", dict(enumerate(truth[:12].tolist())))
    assert mp.predict(result, np.eye(3, 8)).labels.tolist() == [0, 1, 2]
    (chunk,) = tmp_path.glob("graph.zarr/*/vectors/data/c.0")
    chunk.write_bytes(chunk.read_bytes()[::-1])
    with pytest.raises(mp.StoreError, match="checksum"):
        mp.predict(result, np.eye(3, 8))


@pytest.mark.parametrize("memory", ["1MB", "2GB"])
def test_failed_build_preserves_existing_graph(memory, tmp_path):
    X, _ = make_blobs(9000)
    digest = mp.build(mp.Vectors(X[:50]), tmp_path / "graph.zarr").digest
    files = sorted(tmp_path.rglob("*"))
    X[8999, 1] = np.inf
    with pytest.raises(mp.InputError, match="row 8999"):
        mp.build(mp.Vectors(X), tmp_path / "graph.zarr", memory=memory, overwrite=True)
    assert mp.open_graph(tmp_path / "graph.zarr").digest == digest
    assert sorted(tmp_path.rglob("*")) == files


def test_predict_requires_vector_graph():
    with pytest.raises(mp.InputError, match="no vectors"):
        mp.predict(mp.propagate([("a", "b")], {"a": "X", "b": "Y"}), [[1.0]])


def test_out_of_core_build_writes_to_s3(s3_url):
    X, truth = make_blobs(1200)
    graph = mp.build(mp.Vectors(X), s3_url, memory="1MB")
    result = mp.propagate(graph, dict(enumerate(truth[:30].tolist())))
    assert mp.predict(result, 3.5 * np.eye(3, 8)).labels.tolist() == [0, 1, 2]
