"""Node features, in every form and through every call that keeps them."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from click.testing import CliRunner
from sklearn.linear_model import LogisticRegression

import measureprop as mp
from measureprop.cli.main import main
from measureprop.problem.features import loading, rows
from tests.decision.graphs import compute_accuracy, generate_block_graph, sample_seeds

MATRIX, TRUTH = generate_block_graph([300, 300, 200], within_fraction=0.35, degree=4)
SEEDS = sample_seeds(TRUTH, 120)
RNG = np.random.default_rng(1)
FEATURES = RNG.normal(size=(800, 8)) + 1.5 * np.eye(3, 8)[TRUTH]
COUNTS = RNG.poisson(0.03 + 0.05 * (np.arange(300) // 100 == TRUTH[:, None])).astype(np.float64)


def make_table(selected_rows=slice(None)):
    return pd.DataFrame(FEATURES).add_prefix("f").assign(id=np.arange(800)).iloc[selected_rows]


@pytest.mark.parametrize("features", [FEATURES, sp.csr_array(COUNTS)], ids=["dense", "counts"])
def test_features_and_edges_outperform_either_alone(features):
    classifier = LogisticRegression().fit(features[list(SEEDS)], list(SEEDS.values()))
    feature_accuracy = np.delete(classifier.predict(features) == TRUTH, list(SEEDS)).mean()
    best_alone = max(feature_accuracy, compute_accuracy(mp.propagate(MATRIX, SEEDS), TRUTH))
    assert compute_accuracy(mp.propagate(MATRIX, SEEDS, node_features=features), TRUTH) > best_alone + 0.03


def test_noise_features_do_little_harm():
    noisy = mp.propagate(MATRIX, SEEDS, node_features=np.random.default_rng(0).normal(size=(800, 30)))
    assert compute_accuracy(noisy, TRUTH) > compute_accuracy(mp.propagate(MATRIX, SEEDS), TRUTH) - 0.03


def test_forms_give_same_scores(tmp_path):
    expected = mp.propagate(MATRIX, SEEDS, node_features=FEATURES).scores
    np.save(tmp_path / "features.npy", FEATURES)
    shuffled = make_table(np.random.default_rng(0).permutation(800))
    shuffled.to_parquet(tmp_path / "features.parquet", index=False)
    rescaled = FEATURES * 10.0 ** np.arange(-4, 4) + 3
    for source in sp.coo_array(FEATURES), shuffled, rescaled, *tmp_path.iterdir():
        np.testing.assert_allclose(
            mp.propagate(MATRIX, SEEDS, node_features=source).scores, expected, atol=2e-3
        )
    dense, sparse = (
        mp.propagate(MATRIX, SEEDS, node_features=form).scores for form in (COUNTS, sp.csr_array(COUNTS))
    )
    np.testing.assert_allclose(dense, sparse, atol=2e-3)


def test_absent_rows_equal_nan_rows():
    features = np.where(np.arange(800)[:, None] % 2, np.nan, FEATURES)
    table, array = (
        mp.propagate(MATRIX, SEEDS, node_features=source)
        for source in (make_table(slice(0, 800, 2)), features)
    )
    np.testing.assert_allclose(table.scores, array.scores, atol=1e-4)
    assert table.summary["features"] == {"columns": 8, "rows": 400, "not_in_graph": 0}


@pytest.mark.parametrize("seed_count", [9, 120])
def test_unreachable_nodes_get_labels_from_features(seed_count):
    matrix = sp.block_diag([MATRIX, sp.csr_array((4, 4))])
    features = np.vstack([FEATURES + 3 * np.eye(3, 8)[TRUTH], 4.5 * np.eye(3, 8), np.full(8, np.nan)])
    seeds = {row: TRUTH[row] for row in np.linspace(0, 799, seed_count, dtype=int).tolist()}
    result = mp.propagate(matrix, seeds, node_features=features)
    assert result.labels[800:].tolist() == [0, 1, 2, None]
    assert result.status[800:].tolist() == ["inferred"] * 3 + ["unreachable"]


def test_features_on_disk_give_identical_scores(monkeypatch):
    expected = mp.propagate(MATRIX, SEEDS, node_features=make_table(slice(None, 50, -1)), shards=3).scores
    monkeypatch.setattr(loading, "_BUDGET_FRACTION", 0)
    monkeypatch.setattr(rows, "_BUCKET_VALUES", 800)
    result = mp.propagate(MATRIX, SEEDS, node_features=make_table(slice(None, 50, -1)), shards=3)
    assert isinstance(result.problem.features.shards[1], np.memmap)
    np.testing.assert_array_equal(result.scores, expected)


def test_run_directory_keeps_features_for_resume_and_update(tmp_path):
    expected = mp.propagate(MATRIX, SEEDS, node_features=FEATURES, shards=2)
    with pytest.warns(mp.ConvergenceWarning):
        mp.propagate(MATRIX, SEEDS, node_features=FEATURES, shards=2, run_dir=tmp_path / "run", max_iter=2)
    resumed = mp.resume(tmp_path / "run", max_iter=5000)
    np.testing.assert_array_equal(resumed.scores, expected.scores)
    assert np.mean(resumed.update({1: 0}).labels == expected.labels) > 0.98
    assert mp.evaluate(resumed).accuracy == pytest.approx(compute_accuracy(expected, TRUTH), abs=0.08)
    with pytest.raises(mp.InputError, match="differs in its parameters"):
        mp.propagate(MATRIX, SEEDS, node_features=FEATURES[::-1], shards=2, run_dir=tmp_path / "run")


def test_command_matches_features_by_text_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt(
        "edges.csv",
        np.transpose(sp.triu(MATRIX, 1).nonzero()),
        "n%d,n%d",
        header="source,target",
        comments="",
    )
    np.savetxt("seeds.csv", list(SEEDS.items()), "n%d,%d", header="id,label", comments="")
    make_table().assign(id=[f"n{row}" for row in range(800)]).to_csv("features.csv", index=False)
    arguments = [
        "label",
        "edges.csv",
        "--seeds",
        "seeds.csv",
        "--node-features",
        "features.csv",
        "-o",
        "labels.csv",
    ]
    invocation = CliRunner().invoke(main, arguments)
    assert "800 rows used" in invocation.output and "held-out seeds" in invocation.output
    table = pd.read_csv("labels.csv")
    assert np.mean(table["label"] == TRUTH[table["id"].str[1:].astype(int)]) > 0.8


def test_vectors_are_features_for_fitted_and_new_points():
    rng, truth = np.random.default_rng(0), np.arange(1200) % 2
    points = rng.normal(size=(1200, 40)) + 0.45 * truth[:, None] * rng.choice([-1, 1], 40)
    seeds, labels = {row: truth[row] for row in range(200)}, np.where(np.arange(800) < 200, truth[:800], -1)
    result, without = (
        mp.propagate(mp.Vectors(points[:800]), seeds, node_features=flag) for flag in (None, False)
    )
    assert compute_accuracy(result, truth[:800]) > compute_accuracy(without, truth[:800]) + 0.01
    prediction = mp.predict(result, points[800:]).labels
    assert np.mean(prediction == truth[800:]) > compute_accuracy(result, truth[:800]) - 0.04
    assert np.mean(mp.predict(result, points[200:800]).labels == result.labels[200:]) > 0.97
    assert (
        np.mean(mp.MeasurePropagation().fit(points[:800], labels).predict(points[800:]) == prediction) > 0.99
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"node_features": FEATURES[:700]}, "700 rows, but the graph has 800 nodes"),
        ({"node_features": make_table().assign(id=np.arange(1000, 1800))}, "No id of"),
        ({"node_features": make_table().assign(id=0)}, "is on rows"),
        ({"node_features": np.where(np.eye(800, 8), np.nan, FEATURES)}, "(?i)nan"),
        ({"node_features": FEATURES, "rule": "mass"}, "auto"),
        ({"node_features": FEATURES, "keep": 2}, "cannot be used"),
    ],
)
def test_unusable_features_are_rejected(options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.propagate(MATRIX, SEEDS, **options)


def test_array_is_rejected_for_text_ids():
    with pytest.raises(mp.InputError, match="column named id"):
        mp.propagate([("a", "b"), ("b", "c")], {"a": 0, "c": 1}, node_features=np.eye(3))


def test_stored_run_with_features_resumes_and_predicts(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "fixtures" / "features.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    queries = [[0.5, 0], [30, 1]]
    assert mp.predict(mp.open_result(tmp_path / "run"), queries).labels.tolist() == ["low", "high"]
    resumed = mp.resume(tmp_path / "run", max_iter=500)
    assert resumed.labels.tolist() == ["low"] * 16 + ["high"] * 16
    assert resumed.summary["features"]["columns"] == 2
