"""The default rule, its held-out solves, and calibration."""

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.runs.checkpoint import CheckpointStore
from tests.decision.graphs import compute_accuracy, generate_block_graph, sample_seeds

MATRIX, TRUTH = generate_block_graph([3600, 400], within_fraction=0.5)
SEEDS = sample_seeds(TRUTH, 500)


def test_centered_scores_match_formula():
    result = mp.propagate(MATRIX, SEEDS, rule="centred", self_loops="keep")
    is_unlabeled = result.status != "seed"
    p, degree = result.distributions[is_unlabeled].astype(float), np.ravel(MATRIX.sum(axis=1))[is_unlabeled]
    mean = (len(p) * np.average(p, axis=0, weights=degree) + 0.5) / (len(p) + 1)
    scores = (p - mean) / np.sqrt(mean) + np.sqrt(mean.max())
    np.testing.assert_allclose(
        result.scores[is_unlabeled], scores / scores.sum(axis=1, keepdims=True), atol=1e-5
    )


def test_default_matches_best_fixed_rule_on_imbalanced_classes():
    default, mass, argmax = (mp.propagate(MATRIX, SEEDS, rule=rule) for rule in (None, "mass", "argmax"))
    assert (
        compute_accuracy(default, TRUTH)
        > max(compute_accuracy(mass, TRUTH), compute_accuracy(argmax, TRUTH)) - 0.01
    )
    assert np.mean(default.labels[TRUTH == 1] == 1) > np.mean(argmax.labels[TRUTH == 1] == 1)


@pytest.mark.parametrize(("major_count", "minor_count"), [(50, 5), (500, 20)])
def test_skewed_seeds_do_not_determine_class_frequencies(major_count, minor_count):
    matrix, truth = generate_block_graph([2000, 2000])
    result = mp.propagate(
        matrix, dict.fromkeys(range(major_count), 0) | dict.fromkeys(range(2000, 2000 + minor_count), 1)
    )
    assert compute_accuracy(result, truth) > 0.9


@pytest.mark.parametrize(
    "method",
    ["measure", "squared", "squared-am", "multipliers", "harmonic", "spreading", "poisson", "adsorption"],
)
def test_held_out_solves_predict_accuracy_and_leave_distributions_unchanged(method):
    matrix, truth = generate_block_graph([300, 200, 100], within_fraction=0.6)
    learned, fixed = (
        mp.propagate(matrix, sample_seeds(truth, 200), method, rule=rule) for rule in ("auto", "mass")
    )
    np.testing.assert_array_equal(learned.distributions, fixed.distributions)
    assert learned.n_iter == fixed.n_iter
    assert learned.summary["held_out"]["accuracy"] == pytest.approx(
        compute_accuracy(learned, truth), abs=0.08
    )
    assert learned.summary["held_out"]["channel_weights"]["solve"] > 0


def test_labels_are_invariant_to_order_shards_and_other_components():
    expected = mp.propagate(MATRIX, SEEDS, ordering="none").labels
    assert np.mean(mp.propagate(MATRIX, SEEDS, ordering="rcm", shards=3).labels == expected) > 0.998
    other_matrix, truth = generate_block_graph([300, 2700], seed=1)
    other_seeds = {row + len(TRUTH): label for row, label in sample_seeds(truth, 400).items()}
    joined = mp.propagate(sp.block_diag([MATRIX, other_matrix]), SEEDS | other_seeds).labels
    assert np.mean(joined[: len(TRUTH)] == expected) > 0.985  # The components share the fitted weights.


def test_probabilities_match_accuracy():
    matrix, truth = generate_block_graph([1500, 1500, 1000], within_fraction=0.4)
    seeds = sample_seeds(truth, 800)
    result = mp.propagate(matrix, seeds, calibrate=True)
    is_unlabeled = result.status != "seed"
    probability, is_correct = (
        result.get_column("probability")[is_unlabeled],
        (result.labels == truth)[is_unlabeled],
    )
    assert np.abs(np.bincount((probability * 10).astype(int), probability - is_correct)).sum() < 0.05 * len(
        is_correct
    )
    assert np.ptp(probability) > 0.3
    assert "probability" not in mp.propagate(matrix, seeds).to_arrow().column_names


def test_nodes_below_min_confidence_abstain():
    result = mp.propagate(MATRIX, SEEDS, min_confidence=0.9)
    is_below_threshold = result.get_column("probability") < 0.9
    assert is_below_threshold.any()
    assert set(result.status[is_below_threshold]) == {"undecided"}
    assert set(result.labels[is_below_threshold]) == {None}
    assert np.mean((result.labels == TRUTH)[result.status == "inferred"]) > 0.9


def test_resume_matches_uninterrupted_run(tmp_path, monkeypatch):
    def save_and_stop(self, engine, progress):
        save(self, engine, progress)
        raise KeyboardInterrupt

    save = CheckpointStore.save_checkpoint
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "is_due", lambda *_: True)
        patch.setattr(CheckpointStore, "save_checkpoint", save_and_stop)
        mp.propagate(MATRIX, SEEDS, calibrate=True, run_dir=tmp_path / "run")
    resumed = mp.propagate(MATRIX, SEEDS, calibrate=True, run_dir=tmp_path / "run")
    uninterrupted = mp.propagate(MATRIX, SEEDS, calibrate=True, run_dir=tmp_path / "other")
    assert resumed.summary["status"]["seed"] == len(SEEDS)
    np.testing.assert_array_equal(resumed.get_column("probability"), uninterrupted.get_column("probability"))


@pytest.mark.parametrize(
    ("seeds", "options", "message"),
    [
        ({0: 0, 1: 0, 3999: 1}, {"calibrate": True}, "at least 20 seeds"),
        (SEEDS, {"min_confidence": 80}, "at most 1"),
        (SEEDS, {"calibrate": True, "method": "mincut"}, "cannot be calibrated"),
    ],
)
def test_infeasible_calibration_is_rejected(seeds, options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.propagate(MATRIX, seeds, **options)
