"""Every release opens what format version 1 stored. The fixtures are never regenerated."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import measureprop as mp
from tests.reference import solve_convex_problem

FIXTURES = Path(__file__).parent / "fixtures" / "format1"

IDS = ["a", "b", "007", "é", "NA", "z", "x", "y"]
EDGES = [
    ("a", "b", 2.0),
    ("a", "007", 1.0),
    ("b", "007", 1.5),
    ("007", "é", 0.25),
    ("é", "NA", 1.0),
    ("é", "z", 3.0),
    ("NA", "z", 2.0),
    ("x", "y", 1.0),
]
SEEDS = {"a": "cat", "z": "dog"}
PARAMETERS = {"mu": 0.5, "nu": 0.01, "alpha": 1.0, "tol": 1e-5}
LABELS = ["cat", "cat", "cat", "dog", "dog", "dog", None, None]
STATUS = ["seed", "inferred", "inferred", "inferred", "inferred", "seed", "unreachable", "unreachable"]
CAT_PROBABILITIES = [0.8330, 0.8435, 0.8036, 0.1508, 0.1384, 0.1607]
OBJECTIVE = 0.553664


@pytest.fixture
def fixture_copy(tmp_path):
    return shutil.copytree(FIXTURES, tmp_path / "a copy")


def assert_expected_result(result):
    table = result.to_arrow().to_pydict()
    assert (table["id"], table["label"], table["status"]) == (IDS, LABELS, STATUS)
    assert result.classes.tolist() == ["cat", "dog"]
    assert result.converged
    assert result.objective == pytest.approx(OBJECTIVE, rel=1e-4)
    np.testing.assert_allclose(result.distributions[:6, 0], CAT_PROBABILITIES, atol=1e-3)


def test_expected_values_are_the_optimum():
    sources, targets, weights = zip(*EDGES[:-1], strict=True)
    endpoints = [[IDS.index(id) for id in side] for side in (sources, targets)]
    directed_matrix = sp.csr_array((weights, endpoints), shape=(6, 6))
    r = np.zeros((6, 2))
    r[0, 0] = r[5, 1] = 1
    objective, p = solve_convex_problem(
        directed_matrix + directed_matrix.T, r, *(PARAMETERS[name] for name in ("mu", "nu", "alpha"))
    )
    assert objective == pytest.approx(OBJECTIVE, rel=1e-4)
    np.testing.assert_allclose(p[:, 0], CAT_PROBABILITIES, atol=1e-3)


def test_stored_graph_verifies_and_propagates(fixture_copy):
    graph = mp.open_graph(fixture_copy / "graph.zarr")
    graph.verify()
    assert (graph.n_nodes, graph.n_edges, graph.n_shards, graph.directed) == (8, 16, 2, False)
    assert_expected_result(mp.propagate(graph, SEEDS, **PARAMETERS))


def test_zarr_alone_reads_the_edges(fixture_copy):
    root = zarr.open(fixture_copy / "graph.zarr", mode="r")
    body = root.attrs["measureprop"]["body"]
    shards = [root[body["folder"]][name] for name in ("00000", "00001")]
    ids = np.concatenate([shard["ids"][:] for shard in shards])
    edges = set()
    for shard in shards:
        local_ids = shard["ids"][:]
        sources = np.repeat(local_ids, np.diff(shard["indptr"][:]))
        targets = np.append(local_ids, ids[shard["ghosts"][:]])[shard["indices"][:]]
        weights = (shard["weights"][:] * body["weight_scale"]).round(12)
        edges |= set(zip(sources, targets, weights, strict=True))
    assert edges == {*EDGES, *((target, source, weight) for source, target, weight in EDGES)}


def test_vector_graph_predicts_new_points(fixture_copy):
    graph = mp.open_graph(fixture_copy / "vectors.zarr")
    graph.verify()
    result = mp.propagate(graph, {0: "near", 3: "far"})
    assert result.labels.tolist() == ["near"] * 3 + ["far"] * 3
    assert mp.predict(result, np.array([[8.5, 8.5], [0.5, 0.5]])).labels.tolist() == ["far", "near"]


def test_finished_run_opens_with_its_result(fixture_copy):
    result = mp.open_result(fixture_copy / "finished")
    result.graph.verify()
    assert_expected_result(result)
    assert result.n_iter == len(result.history) == 54
    scores = [1, 0.856064, 0.818995, 0.814707, 0.827277, 1]
    np.testing.assert_allclose(result.get_column("score")[:6], scores, atol=1e-6)
    np.testing.assert_allclose(result.scores[1:5].max(axis=1), scores[1:5], atol=1e-6)
    assert mp.Job(fixture_copy / "finished").status()["state"] == "done"


def test_stopped_run_resumes_from_its_checkpoint(fixture_copy, caplog):
    assert mp.Job(fixture_copy / "stopped").status()["state"] == "stopped"
    (manifest,) = (fixture_copy / "stopped").glob("checkpoints/*/zarr.json")
    stored_text = manifest.read_text()
    with caplog.at_level(logging.WARNING):
        result = mp.resume(fixture_copy / "stopped")
    assert not caplog.records
    assert_expected_result(result)
    # A restarted run would reach the same result, but with other timings.
    assert [json.dumps(row["seconds"]) in stored_text for row in result.history[:4]] == [
        True,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("name", ["finished", "stopped"])
def test_same_call_matches_the_stored_fingerprint(fixture_copy, name):
    assert_expected_result(mp.propagate(EDGES, SEEDS, **PARAMETERS, shards=2, run_dir=fixture_copy / name))
