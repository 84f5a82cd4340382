import json

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

import measureprop as mp
from measureprop.evaluation import hash_join, nodes
from measureprop.evaluation.break_even import BreakEvenAccumulator


def compute_prbep_by_sorting(scores, is_member):
    threshold = np.sort(scores)[-is_member.sum()]
    return (
        is_member[scores > threshold].sum()
        + (is_member.sum() - (scores > threshold).sum()) * is_member[scores == threshold].mean()
    ) / is_member.sum()


@pytest.mark.filterwarnings("ignore:y_pred contains")
@pytest.mark.parametrize("options", [{}, {"keep": 2}])
def test_metrics_match_scikit_learn(case, options, monkeypatch):
    monkeypatch.setattr(nodes, "_CHUNK_VALUES", 1)
    monkeypatch.setattr(nodes, "_MIN_CHUNK_ROWS", 40)
    result = mp.propagate(case.directory / "edges.csv", case.seeds, shards=3, **options)
    evaluation, scored, classes = (
        mp.evaluate(result, case.truth),
        result.status != "seed",
        list(result.classes),
    )
    true = np.array([case.truth[id_] for id_ in result.ids[scored]])
    predicted = [label or "none" for label in result.labels[scored]]

    assert (evaluation.n_scored, evaluation.left_out, evaluation.unlabelled["unreachable"]) == (
        257,
        {"seeds": 50},
        7,
    )
    for scores, labels in ((vars(evaluation), predicted), (evaluation.baseline, [case.truth["n0"]] * 257)):
        assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(true, labels))
        assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(true, labels))
        assert scores["macro_f1"] == pytest.approx(
            metrics.f1_score(true, labels, labels=classes, average="macro")
        )
    expected = metrics.precision_recall_fscore_support(true, predicted, labels=classes)
    for name, values in zip(("precision", "recall", "f1", "support"), expected, strict=True):
        assert [row[name] for row in evaluation.classes] == pytest.approx(values)
    assert np.array_equal(
        evaluation.confusion, metrics.confusion_matrix(true, predicted, labels=[*classes, "none"])[:3]
    )
    scores = (result.scores * (result.status != "unreachable")[:, None])[scored]
    for y, row in enumerate(evaluation.classes):
        assert row["prbep"] == pytest.approx(compute_prbep_by_sorting(scores[:, y], true == classes[y]))
    assert evaluation.signal is True
    interval = binomtest(round(evaluation.accuracy * 257), 257).proportion_ci(method="wilson")
    assert evaluation.accuracy_interval == pytest.approx(list(interval), abs=1e-4)
    assert (
        f"{np.mean(true == predicted) * 257 / (257 - sum(evaluation.unlabelled.values())):.1%} are correct"
        in str(evaluation)
    )


def test_minus_one_is_an_unknown_truth_unless_it_is_a_class(case):
    y = np.where(np.arange(307) < 100, -1, case.y)
    assert mp.evaluate(case.matrix, y, seeds={100: 0, 200: 1}).n_scored == 205
    assert mp.evaluate(case.matrix, y, seeds={0: -1, 200: 1}).n_scored == 305


def test_anticorrelated_labels_have_no_signal():
    path = [(node, node + 1) for node in range(99)]
    evaluation = mp.evaluate(path, seeds={node: node % 2 for node in range(100)}, rule="centred")
    assert evaluation.signal is False and "worse than chance" in evaluation.verdict


def test_calibrated_run_with_few_seeds_can_be_evaluated(case):
    result = mp.propagate(case.matrix, {i: case.y[i] for i in range(0, 300, 14)}, min_confidence=0.99)
    evaluation = mp.evaluate(result)
    assert not evaluation.calibrated and "too few left to calibrate" in evaluation.basis
    assert "margin" in mp.contradicted_seeds(result).column_names
    node = int(np.flatnonzero(result.status == "undecided")[0])
    explanation = mp.explain(result, node)
    assert [row["score"] for row in explanation.scores] == pytest.approx(sorted(result.scores[node])[::-1])
    assert "under the minimum confidence" in str(explanation)


@pytest.mark.parametrize("seed", range(20))
def test_prbep_is_invariant_to_chunks_and_tie_order(seed):
    generator = np.random.default_rng(seed)
    scores = generator.integers(8, size=200) * (generator.random(200) < generator.random())
    is_member = generator.permutation(200) <= generator.integers(150)
    streamed = BreakEvenAccumulator(is_member.sum())
    for chunk in np.array_split(np.flatnonzero(scores), 9):
        streamed.add_scores(scores[chunk], is_member[chunk])
    assert streamed.compute_prbep(200) == pytest.approx(compute_prbep_by_sorting(scores, is_member))


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.csv", {}), ("a.parquet", {}), ("a.tsv", {"multi_label": True, "label_threshold": 0.5})],
)
def test_label_file_metrics_match_run(case, tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(hash_join, "_CHUNK_ROWS", 40)
    result = mp.propagate(case.directory / "edges.csv", case.seeds, **options)
    result.write(tmp_path / name)
    file_evaluation, run_evaluation = (
        mp.evaluate(source, case.directory / "truth.tsv") for source in (tmp_path / name, result)
    )
    assert (file_evaluation.confusions, file_evaluation.left_out) == (
        run_evaluation.confusions,
        run_evaluation.left_out,
    )
    assert file_evaluation.unlabelled == run_evaluation.unlabelled


def test_label_file_of_two_classes_gives_the_break_even_point(case, tmp_path):
    y = (case.y > 0).astype(int)
    result = mp.propagate(case.matrix, {i: y[i] for i in range(0, 300, 20)})
    result.write(tmp_path / "labels.csv")
    file_evaluation, run_evaluation = (
        mp.evaluate(tmp_path / "labels.csv", dict(enumerate(y))),
        mp.evaluate(result, y),
    )
    assert [row["prbep"] for row in file_evaluation.classes] == pytest.approx(
        [row["prbep"] for row in run_evaluation.classes]
    )


def test_foreign_label_file_excludes_seeds(tmp_path):
    (path := tmp_path / "other.csv").write_text("id,label\na,x\nb,x\nc,\nd,y\n")
    with pytest.warns(UserWarning, match="1 ids of the truth are not in"):
        evaluation = mp.evaluate(
            path, {"a": "x", "b": ["z", "x"], "c": "y", "d": "z", "e": "y"}, seeds={"a": "x"}
        )
    assert (evaluation.accuracy, evaluation.unlabelled) == (1 / 3, {"no label": 1})
    assert evaluation.left_out == {"seeds": 1, "unknown ids": 1} and evaluation.signal is None
    path.write_text("id,label,status\na,x,inferred\na,y,inferred\n")
    with pytest.raises(mp.InputError, match="several rows"):
        mp.evaluate(path, {"a": "x"})


def test_cross_validation_distinguishes_signal_from_noise(case):
    real = mp.evaluate(case.result)
    assert real.signal and real.n_scored == 50 and real.accuracy > 0.7
    assert mp.evaluate(case.result, holdout=0.2).n_scored == 10
    shuffled = dict(zip(range(200), np.random.default_rng(1).permutation(case.y)[:200], strict=True))
    first = mp.propagate(case.matrix, shuffled)
    evaluation = mp.evaluate(
        case.matrix, seeds=shuffled, start_from=first
    )  # This warm start has used every seed.
    assert evaluation.signal is False and evaluation.accuracy < 0.55 and "No signal" in str(evaluation)


def test_singleton_class_seed_is_not_held_out(case):
    evaluation = mp.evaluate(case.matrix, seeds={0: "a", 1: "a", 200: "b"})
    assert (evaluation.n_scored, evaluation.left_out) == (2, {"only seeds of their class": 1})
    with pytest.raises(mp.InputError, match="Too few seeds"):
        mp.evaluate(case.matrix, seeds={0: "a", 200: "b"})


def test_calibration_error_requires_probabilities(case):
    assert mp.evaluate(case.result, case.truth).calibration_error is None
    result = mp.propagate(
        case.matrix, dict(enumerate(case.y[:300])) | dict.fromkeys(range(0, 300, 2)), calibrate=True
    )
    evaluation, scored = mp.evaluate(result, case.y), result.status == "inferred"
    mean = sum(row["count"] * row["confidence"] for row in evaluation.reliability) / scored.sum()
    assert mean == pytest.approx(result.get_column("probability")[scored].mean())
    assert (
        abs(mean - np.mean(result.labels[scored] == case.y[scored]))
        <= evaluation.calibration_error + 1e-6
        < 0.3
    )
    count, probability = (
        np.array([row[key] for row in evaluation.reliability]) for key in ("count", "confidence")
    )
    hits = np.random.default_rng(0).binomial(count, probability, (2000, len(count)))
    gaps = np.abs(hits - count * probability).sum(axis=1) / count.sum()
    assert evaluation.calibration_noise == pytest.approx(gaps.mean(), rel=0.05)


def test_command_takes_a_run_or_a_graph(case, run_cli, tmp_path):
    expected = mp.evaluate(case.result, case.truth)
    for source in (["run"], ["edges.csv", "--seeds", "seeds.tsv"]):
        evaluation = json.loads(run_cli("evaluate", *source, "--truth", "truth.tsv", "--json").stdout)
        assert evaluation["confusions"] == expected.confusions
    text = run_cli("evaluate", "run", "-o", tmp_path / "a.csv", "--confusion", tmp_path / "b.csv").stdout
    assert "5-fold" in text and "majority class" in text
    assert all("'=1+1" in (tmp_path / name).read_text(encoding="utf-8") for name in ("a.csv", "b.csv"))
    run_cli("evaluate", "edges.csv", "--seeds", "seeds.tsv", "--max-iter", 1, code=3)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("evaluate run --truth seeds.tsv", "seeds are never scored"),
        ("evaluate run --truth truth.tsv --folds 3", "no seeds are held out"),
        ("evaluate run --folds 1", "folds must be"),
        ("evaluate run --mu 3", "mu cannot be used"),
        ("evaluate edges.csv --truth truth.tsv", "pass --seeds"),
        ("evaluate run --truth truth.tsv -o truth.tsv", "lies within, the input"),
        ("suggest run -o edges.csv", "lies within, the input"),
        ("suggest edges.csv", "is not a run"),
        ("explain run nobody", "is not a node"),
        ("explain run", "ID or --contradicted"),
        ("report run -o run/status.json", "lies within, the input"),
    ],
)
def test_usage_error_reports_cause(run_cli, command_line, message):
    assert message in run_cli(*command_line.split(), code=2).stderr
