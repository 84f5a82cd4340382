"""The learned model: its sweeps against dense equations, its fit against an optimizer, and its effects."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import measureprop as mp
from measureprop.api.prepare import prepare_problem
from measureprop.decision.base import POSTERIOR
from measureprop.decision.learned import channels, logit
from measureprop.decision.learned.walks import gather_fields
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.methods.solver import run_solver
from tests.decision.graphs import compute_accuracy, generate_block_graph, sample_seeds

MATRIX, TRUTH = generate_block_graph([500, 300, 200], within_fraction=0.5)
SEEDS = sample_seeds(TRUTH, 200)


@pytest.mark.parametrize("directed", [False, True])
def test_posterior_is_softmax_of_sampled_channels(directed):
    rng = np.random.default_rng(0)
    matrix = sp.block_diag([sp.triu(MATRIX, 1) + 2 * directed * sp.tril(MATRIX, -500), sp.eye_array(5, k=1)])
    seeds = SEEDS | {1000: 0, 1004: {1: 0.7, 0: 0.3}}
    problem = prepare_problem(
        matrix, seeds, directed=directed, ordering="none", shards=3, node_features=rng.normal(size=(1005, 4))
    )
    engine = Engine(problem.graph, problem.seeds, LocalExecutor(problem.graph))
    resolution = run_solver(engine, problem.method, 500).state.resolution
    nodes, fractions = (
        np.setdiff1d(np.arange(1005), list(seeds)),
        channels.compute_seed_fractions(problem.seeds),
    )
    sample = channels.sample_channels(engine, problem.features, resolution, fractions, nodes, 0 * nodes)

    weights = channels.Weights(
        {name: rng.normal(0, 0.3) for name in sample.channels}, rng.normal(0, 0.3, (3, 6))
    )
    channels.write_posterior(engine, problem.features, weights, resolution)
    logits = sum(weights.channels[name] * values for name, values in sample.channels.items())
    expected = softmax(logits + sample.inputs @ weights.classes.T, axis=1)
    np.testing.assert_allclose(gather_fields(engine, [POSTERIOR], nodes)[0], expected, atol=1e-4)

    symmetric, labels = (matrix + matrix.T).toarray(), np.zeros((1005, 3))
    labels[problem.seeds.node, problem.seeds.label] = problem.seeds.probability
    counts = np.count_nonzero(matrix.toarray(), axis=0) + np.count_nonzero(matrix.toarray(), axis=1)
    walk = symmetric / symmetric.sum(axis=1, keepdims=True)
    ratios = np.log1p(counts[:, None] * (walk @ labels) / (2 * fractions))
    two_hop = np.sqrt(counts)[:, None] * (walk @ (ratios - ratios.mean(axis=1, keepdims=True)))
    np.testing.assert_allclose(sample.channels["two_hop"], two_hop[nodes], atol=1e-4)
    np.testing.assert_allclose(sample.channels["three_hop"], (walk @ two_hop)[nodes], atol=1e-4)


def test_fit_and_leave_one_out_match_general_optimizer():
    rng = np.random.default_rng(0)
    design = logit.Design(rng.normal(size=(150, 3, 2)).astype("f4"), rng.normal(size=(150, 2)).astype("f4"))
    targets = np.eye(3, dtype="f4")[(design.channels[:, :, 0] + rng.gumbel(size=(150, 3))).argmax(axis=1)]
    mean, covariance = np.array([0.5, 0.1]), np.array([[1, 0.3], [0.3, 0.5]])

    def compute_logits(parameters):
        return design.channels @ parameters[:2] + design.inputs @ parameters[2:].reshape(3, 2).T

    def minimize_loss(rows):
        def compute_loss(parameters):
            offset = parameters[:2] - mean
            penalty = offset @ np.linalg.solve(covariance, offset) + np.sum((parameters[2:] / 0.5) ** 2)
            return penalty / 2 - np.sum((targets * log_softmax(compute_logits(parameters), axis=1))[rows])

        return minimize(compute_loss, np.zeros(8)).x

    fit = logit.fit_logit(design, targets, mean, covariance, np.full(2, 0.5))
    np.testing.assert_allclose(fit.parameters, minimize_loss(slice(None)), atol=0.01)
    actual = logit.compute_leave_one_out_logits(design, targets, fit)[0]
    np.testing.assert_allclose(actual, compute_logits(minimize_loss(slice(1, None)))[0], atol=0.02)


def test_edges_between_unlike_classes_are_learned():
    rng, truth = np.random.default_rng(0), np.arange(1500) % 3
    sources = np.repeat(np.arange(1500), 4)
    targets = 3 * rng.integers(500, size=len(sources)) + (truth[sources] + 1) % 3
    matrix, seeds = (
        sp.coo_array((np.ones(len(sources)), (sources, targets)), (1500, 1500)),
        sample_seeds(truth, 300),
    )
    assert compute_accuracy(mp.propagate(matrix, seeds), truth) > 0.8
    assert compute_accuracy(mp.propagate(matrix, seeds, rule="centred"), truth) < 0.4


def test_degree_is_learned():
    rng, truth = np.random.default_rng(0), (np.arange(1000) < 400).astype(int)
    endpoints = rng.choice(1000, (2, 8000), p=(1 + 4 * truth) / np.sum(1 + 4 * truth))
    result = mp.propagate(sp.coo_array((np.ones(8000), endpoints), (1000, 1000)), sample_seeds(truth, 100))
    assert compute_accuracy(result, truth) > 0.93


def test_shuffled_labels_score_as_chance():
    truth = np.random.default_rng(0).permutation(1000) % 4
    result = mp.propagate(MATRIX, sample_seeds(truth, 500), calibrate=True)
    assert result.summary["held_out"]["accuracy"] == pytest.approx(0.25, abs=0.06)
    assert result.get_column("probability")[result.status == "inferred"].mean() < 0.33


def test_calibration_changes_no_label_of_a_fitted_run():
    np.testing.assert_array_equal(
        mp.propagate(MATRIX, SEEDS).scores, mp.propagate(MATRIX, SEEDS, calibrate=True).scores
    )


def test_stored_scores_match_and_stay_out_of_output_table(tmp_path):
    result = mp.propagate(MATRIX, SEEDS, run_dir=tmp_path / "run", shards=2)
    opened = mp.open_result(tmp_path / "run")
    np.testing.assert_array_equal(opened.scores, result.scores)
    np.testing.assert_allclose(opened.scores.max(axis=1), opened.get_column("score"), atol=1e-6)
    assert opened.to_arrow().column_names == ["id", "label", "score", "margin", "status"]


def test_scores_are_identical_for_any_threads_and_workers(client, tmp_path):
    graph = mp.build(MATRIX, tmp_path / "graph", shards=4)
    features = np.random.default_rng(0).normal(size=(1000, 5)) + TRUTH[:, None]
    expected = mp.propagate(graph, SEEDS, node_features=features, threads=1)
    for resources in {"threads": 3}, {"client": client}:
        np.testing.assert_array_equal(
            mp.propagate(graph, SEEDS, node_features=features, **resources).scores, expected.scores
        )
