"""Under the default rule, labels derive from refined scores rather than ``p``. So must every analysis."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import confusion_matrix

import measureprop as mp
from measureprop.core.gather import gather_ids
from measureprop.evaluation.held_out import select_held_out_sets, solve_without
from measureprop.evaluation.source import open_source
from measureprop.reporting.charts import CHART_BUILDERS, RunData

N_LARGE = 1500


@pytest.fixture(scope="module")
def noisy_case(tmp_path_factory):
    """A large component with three classes, and a path of 20 nodes with two."""
    generator, run = np.random.default_rng(0), tmp_path_factory.mktemp("refined") / "run"
    y = np.append(generator.choice(3, N_LARGE, p=[0.6, 0.25, 0.15]), np.repeat([0, 1], 10))
    adjacency = np.triu(generator.random((len(y), len(y))) < np.where(y[:, None] == y, 0.014, 0.003), 1)
    adjacency[:, N_LARGE:] = False
    adjacency |= np.diag(np.arange(1, len(y)) != N_LARGE, 1)
    matrix = sp.csr_array(adjacency | adjacency.T, dtype=np.float32)
    seeds = {node: int(y[node]) for node in (*range(0, N_LARGE, 4), N_LARGE, len(y) - 1)}
    result = mp.propagate(matrix, seeds, shards=3)
    mp.propagate(matrix, seeds, shards=3, run_dir=run)
    unseeded = np.setdiff1d(np.arange(len(y)), list(seeds))
    return SimpleNamespace(matrix=matrix, y=y, seeds=seeds, result=result, run=run, unseeded=unseeded)


@pytest.fixture(params=["result", "run"])
def source(noisy_case, request):
    return getattr(noisy_case, request.param)


def get_folds(source):
    run = open_source(source, None, {})
    held_out_sets = select_held_out_sets(run, None, None, 0)
    return run, [
        (held_out, gather_ids(run.problem.graph, held_out.node).to_numpy()) for held_out in held_out_sets
    ]


def propagate_without_seeds(noisy_case, ids):
    return mp.propagate(
        noisy_case.matrix, {node: y for node, y in noisy_case.seeds.items() if node not in ids}, shards=3
    )


def compute_top_precision(scores, is_member):
    return is_member[np.argsort(-scores)[: is_member.sum()]].mean()


def test_metrics_use_refined_scores(noisy_case, source):
    unseeded = noisy_case.unseeded[noisy_case.unseeded < N_LARGE]
    refined, p, y = (
        noisy_case.result.get_column("refined")[unseeded],
        noisy_case.result.distributions[unseeded],
        noisy_case.y[unseeded],
    )
    evaluation = mp.evaluate(source, dict(zip(unseeded, y, strict=True)))
    assert np.array_equal(evaluation.confusion[:, :3], confusion_matrix(y, refined.argmax(axis=1)))
    refined_prbep, unrefined_prbep = (
        [compute_top_precision(field[:, c], y == c) for c in range(3)] for field in (refined, p)
    )
    assert [row["prbep"] for row in evaluation.classes] == pytest.approx(refined_prbep)
    assert refined_prbep != pytest.approx(unrefined_prbep)
    total = sum(row["count"] * row["confidence"] for row in evaluation.reliability)
    assert total == pytest.approx(refined.max(axis=1).sum(), rel=1e-5)


def test_explanation_ranks_by_decision_scores(noisy_case, source):
    result = noisy_case.result
    centered = mp.propagate(noisy_case.matrix, noisy_case.seeds, rule="centred")
    changed_nodes = np.flatnonzero(result.labels != centered.labels)[:3].tolist()
    assert len(changed_nodes) == 3
    cases = [(node, result.get_column("refined")[node]) for node in changed_nodes]
    rule_scores = result.get_column("refined")[N_LARGE + 3, :2]  # The classes that are seeded in the path.
    for node, scores in [*cases, (N_LARGE + 3, rule_scores / rule_scores.sum())]:
        explanation, best = mp.explain(source, node), np.argsort(-scores)[: np.count_nonzero(scores)]
        assert [row["label"] for row in explanation.scores] == best.tolist() and explanation.label == best[0]
        assert [row["score"] for row in explanation.scores] == pytest.approx(scores[best], abs=1e-6)
        assert explanation.margin == pytest.approx(
            explanation.scores[0]["score"] - explanation.scores[1]["score"], abs=1e-6
        )


def test_suggestions_and_report_use_refined_scores(noisy_case, source):
    ranked = np.sort(noisy_case.result.get_column("refined"), axis=1)
    rows = [row for row in mp.suggest(source, 30).to_pylist() if row["id"] < N_LARGE]
    margins = (ranked[:, -1] - ranked[:, -2])[:N_LARGE]
    assert [row["margin"] for row in rows] == pytest.approx([margins[row["id"]] for row in rows], abs=1e-6)
    assert np.mean([row["margin"] for row in rows]) < np.median(margins)
    result = open_source(source, None, {}).get_result()
    chart, scores = (
        CHART_BUILDERS["confidence"](RunData(result.summary, [], result.shard_arrays)),
        ranked[noisy_case.unseeded[noisy_case.unseeded < N_LARGE], -1],
    )
    assert np.abs(np.histogram(scores, chart.x)[0] - chart.series[""]).sum() <= 20  # The path's nodes.
    page = mp.report(source, truth=noisy_case.y)
    assert f"<td>{np.mean((result.labels == noisy_case.y)[noisy_case.unseeded]):.3f}</td>" in page


def test_folds_match_independent_runs(noisy_case, source):
    fold_results, contradicted = [], {}
    for _, ids in get_folds(source)[1]:
        reference = propagate_without_seeds(noisy_case, ids)
        fold_results.append((noisy_case.y[ids], reference.labels[ids], reference.scores[ids]))
        for node in ids[(reference.labels[ids] != noisy_case.y[ids]) & (ids < N_LARGE)]:
            if (
                fraction := np.mean(
                    reference.labels[noisy_case.matrix[[node]].indices] == reference.labels[node]
                )
            ) >= 2 / 3:
                contradicted[node] = pytest.approx(
                    (reference.labels[node], fraction, reference.get_column("margin")[node])
                )
    y, labels, scores = map(np.concatenate, zip(*fold_results, strict=True))
    evaluation = mp.evaluate(source)
    assert np.array_equal(evaluation.confusion[:, :3], confusion_matrix(y, labels))
    assert [row["prbep"] for row in evaluation.classes] == pytest.approx(
        [compute_top_precision(scores[:, c], y == c) for c in range(3)], abs=0.01
    )
    rows = [row for row in mp.contradicted_seeds(source).to_pylist() if row["id"] < N_LARGE]
    assert contradicted
    assert {
        row["id"]: (row["suggested"], row["neighbor_share"], row["margin"]) for row in rows
    } == contradicted


def test_folds_discard_warm_start_state(noisy_case):
    updated = noisy_case.result.update({0: noisy_case.seeds[0]})
    assert updated.problem.rule.held_out and updated.problem.method.start_from is not None
    run, ((held_out, ids), *_) = get_folds(updated)
    assert np.array_equal(
        solve_without(run, held_out).scores, propagate_without_seeds(noisy_case, ids).scores
    )
