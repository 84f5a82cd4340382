"""Cross-validation, parameter files and the method auto."""

import json

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from distributed import get_task_stream

import measureprop as mp
from measureprop.cli.main import main
from measureprop.model_selection import cross_validation, search
from measureprop.neighbors.vectors import Vectors
from tests.decision.graphs import compute_accuracy, generate_block_graph, sample_seeds

MATRIX, TRUTH = generate_block_graph([300, 300])
SEEDS = sample_seeds(TRUTH, 60)


def test_shuffled_labels_score_as_random_and_keep_the_defaults():
    rows = np.random.default_rng(0).permutation(len(TRUTH))[:400]
    tuning = mp.tune(MATRIX, {int(row): i % 2 for i, row in enumerate(rows)})
    assert len(tuning.settings) == 10
    assert all(abs(setting["accuracy"] - 0.5) < 0.08 for setting in tuning.settings)
    assert tuning.params == {"method": "measure"}


def test_auto_finds_neighbor_count_that_separates_small_clusters():
    truth = np.arange(600) // 6 % 2
    points = (np.arange(600) // 6 + 0.1 * np.random.default_rng(0).random(600))[:, None]
    vectors, seeds = Vectors(points, 40, weights="unit"), {i: int(truth[i]) for i in range(0, 600, 2)}
    assert mp.tune(vectors, seeds, "measure").params["n_neighbors"] == 5
    assert compute_accuracy(mp.propagate(vectors, seeds, "auto"), truth) == 1


@pytest.mark.parametrize("rule", [None, "mass"])
def test_accuracy_of_defaults_predicts_that_of_a_run(rule):
    matrix, truth = generate_block_graph([150] * 6, within_fraction=0.4, degree=10, seed=3)
    seeds = sample_seeds(truth, 300, seed=3)
    accuracy = compute_accuracy(mp.propagate(matrix, seeds, rule=rule), truth)
    assert mp.tune(matrix, seeds, "measure", rule=rule).settings[0]["accuracy"] == pytest.approx(
        accuracy, abs=0.08
    )


def test_dask_tasks_match_local_tuning(client):
    with get_task_stream(client) as stream:
        tuning = mp.tune(MATRIX, SEEDS, client=client)
    assert tuning == mp.tune(MATRIX, SEEDS)
    assert len(stream.data) >= len(tuning.settings)


def test_large_graph_is_tuned_on_all_workers(client, tmp_path, monkeypatch):
    graph = mp.build(MATRIX, tmp_path / "graph.zarr", shards=3)
    monkeypatch.setattr(search, "MEASURE_GRID", search.MEASURE_GRID[:2])
    monkeypatch.setattr(search, "OTHER_METHODS_GRID", search.OTHER_METHODS_GRID[-1:])
    as_tasks = mp.tune(graph, SEEDS)
    monkeypatch.setattr(cross_validation, "_MAX_TASK_SIZE", 0)
    tuning = mp.tune(graph, SEEDS, client=client)
    assert tuning == mp.tune(graph, SEEDS)
    for actual, alternative in zip(tuning.settings, as_tasks.settings, strict=True):
        assert actual["accuracy"] == pytest.approx(alternative["accuracy"], abs=0.06)


def test_auto_keeps_the_defaults_when_no_seed_can_be_held_out():
    assert mp.propagate([(0, 1), (1, 2), (2, 3)], {0: "x", 3: "y"}, "auto").labels.tolist() == list("xxyy")
    with pytest.raises(mp.InputError, match="two seeds"):
        mp.tune([(0, 1)], {0: "x", 1: "y"})


def test_label_reads_parameter_file_from_tune(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("edges.csv", np.transpose(sp.triu(MATRIX, 1).nonzero()), "%d", ",")
    np.savetxt("seeds.csv", list(SEEDS.items()), "%d", ",", header="id,label", comments="")
    arguments = ["edges.csv", "--seeds", "seeds.csv"]
    assert CliRunner().invoke(main, ["tune", *arguments, "-o", "params.json"]).exit_code == 0
    params = json.loads((tmp_path / "params.json").read_text())
    (tmp_path / "params.json").write_text(json.dumps(params | {"mu": 0.25, "nu": 0.5}))
    flags = ["--params", "params.json", "--nu", "0.01", "--calibrate", "--summary", "summary.json"]
    invocation = CliRunner().invoke(main, ["label", *arguments, *flags])
    assert invocation.stdout.startswith("id,label,score,margin,status,probability")
    parameters = json.loads((tmp_path / "summary.json").read_text())["parameters"]
    assert (parameters["mu"], parameters["nu"]) == (0.25, 0.01)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mu = 1", "is not JSON"),
        ("[1]", "must map"),
        ('{"run_dir": "x"}', "must map"),
        ('{"mu": "big"}', "mu must be"),
        ('{"n_neighbors": 5}', "needs vectors"),
    ],
)
def test_invalid_parameter_file_is_rejected(tmp_path, text, message):
    (tmp_path / "params.json").write_text(text)
    with pytest.raises(mp.InputError, match=message):
        mp.propagate(MATRIX, SEEDS, params=tmp_path / "params.json")


def test_held_out_soft_seeds_are_scored_on_their_predicted_labels():
    seeds = {row: {label: 0.8, 1 - label: 0.2} for row, label in SEEDS.items()}
    assert mp.tune(MATRIX, seeds, "measure").settings[0]["accuracy"] == pytest.approx(0.8, abs=0.04)
