"""Probabilities are calibrated per class and in small components."""

import numpy as np
import pytest
import scipy.sparse as sp

import measureprop as mp
from tests.decision.graphs import generate_block_graph, sample_seeds

MATRIX, TRUTH = generate_block_graph([3000, 800, 200], within_fraction=0.5)
SEEDS = sample_seeds(TRUTH, 800)


def compute_overconfidence(result, truth, mask):
    """Return the mean probability minus the accuracy of the inferred nodes in `mask`."""
    mask = mask & (result.status == "inferred")
    return result.get_column("probability")[mask].mean() - np.mean((result.labels == truth)[mask])


def test_overpredicted_class_gets_lower_probabilities():
    result = mp.propagate(MATRIX, SEEDS, calibrate=True, rule="mass")
    assert np.mean(TRUTH[result.labels == 2] == 2) < np.mean(TRUTH[result.labels == 0] == 0) - 0.3
    for y in range(3):
        assert abs(compute_overconfidence(result, TRUTH, result.labels == y)) < 0.1


def test_single_seed_component_is_not_overconfident():
    triangles = sp.block_diag([np.ones((3, 3)) - np.eye(3)] * 700)
    truth = np.append(TRUTH, np.random.default_rng(0).integers(3, size=2100))
    result = mp.propagate(sp.block_diag([MATRIX, triangles]), sample_seeds(truth, 1500), calibrate=True)
    is_in_triangle = np.arange(len(truth)) >= len(TRUTH)
    assert abs(compute_overconfidence(result, truth, is_in_triangle)) < 0.1
    assert abs(compute_overconfidence(result, truth, ~is_in_triangle)) < 0.05


def test_priors_replace_class_fractions_of_seeds():
    matrix, truth = generate_block_graph([5880, 220], within_fraction=0.5)
    seeds = dict.fromkeys(range(20), 0) | dict.fromkeys(range(5880, 6080), 1)
    result = mp.propagate(matrix, seeds, priors=[0.98, 0.02], calibrate=True)
    assert abs(compute_overconfidence(result, truth, True)) < 0.03
    assert result.get_column("probability")[(result.status == "inferred") & (result.labels == 1)].mean() < 0.6
    evaluation = mp.evaluate(result)
    assert evaluation.accuracy == pytest.approx(
        np.dot([0.98, 0.02], [row["recall"] for row in evaluation.classes])
    )
    assert evaluation.baseline["accuracy"] == pytest.approx(0.98)


def test_node_prior_has_no_cross_validated_accuracy():
    with pytest.raises(mp.InputError, match="may have been fitted on them"):
        mp.evaluate(MATRIX, seeds=SEEDS, p0=np.eye(3)[TRUTH] + 1)


def test_hard_seeds_give_no_accuracy_and_no_probability(caplog):
    matrix, truth = generate_block_graph([1000] * 3, within_fraction=0.5)
    margins = mp.propagate(matrix, sample_seeds(truth, 1500)).get_column("margin")
    seeds = sample_seeds(truth, 150, seed=1) | {row: truth[row] for row in np.argsort(margins)[:300].tolist()}
    result = mp.propagate(matrix, seeds, calibrate=True)
    assert result.summary["held_out"]["accuracy"] is None and "harder to predict" in caplog.text
    assert "probability" not in result.to_arrow().column_names
    evaluation = mp.evaluate(result)
    assert evaluation.accuracy is None and "No estimate" in str(evaluation)
    assert "No estimate" in mp.report(result, folds=5)
    with pytest.raises(mp.InputError, match="min_confidence needs a probability"):
        mp.propagate(matrix, seeds, min_confidence=0.9)
