import tracemalloc
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

import measureprop as mp
from measureprop.evaluation import hash_join
from measureprop.io.storage import spill
from measureprop.io.tables import decoding, text_table, typed_table


@pytest.fixture
def set_chunk_rows(monkeypatch):
    """Set the number of rows that are read and joined at a time, and force them to spill to disk."""

    def set_rows(n_rows):
        monkeypatch.setattr(hash_join, "_CHUNK_ROWS", n_rows)
        monkeypatch.setattr(typed_table, "BATCH_ROWS", n_rows)
        for module, name in (
            (decoding, "CHUNK_BYTES"),
            (text_table, "BATCH_BYTES"),
            (text_table, "HEAD_BYTES"),
        ):
            monkeypatch.setattr(module, name, 10 * n_rows)
        monkeypatch.setattr(spill, "_MAX_IN_MEMORY_BYTES", 1)

    return set_rows


def write_columns(path, **columns):
    (pq.write_table if path.suffix == ".parquet" else pa.csv.write_csv)(pa.table(columns), path)
    return path


@pytest.mark.parametrize("n_rows", [50, 10_000])
@pytest.mark.parametrize("name", ["truth.csv", "truth.parquet"])
@pytest.mark.parametrize("text_ids", [False, True])
def test_truth_with_duplicates_matches_reference(case, tmp_path, set_chunk_rows, n_rows, name, text_ids):
    set_chunk_rows(n_rows)
    generator, seeds = np.random.default_rng(0), {index: int(case.y[index]) for index in range(0, 300, 6)}
    rows = [generator.integers(high, size=900).tolist() for high in (330, 4, 3)]
    format_id = "n{}".format if text_ids else int
    path = write_columns(tmp_path / name, id=list(map(format_id, rows[0])), label=rows[1], weight=rows[2])
    graph = case.directory / "edges.csv" if text_ids else case.matrix
    result = mp.propagate(graph, {format_id(index): y for index, y in seeds.items()}, shards=3)
    result.write(tmp_path / "labels.csv")

    weights, label_of = {}, dict(zip(result.ids, result.labels, strict=True))
    for node, label, weight in zip(*rows, strict=True):
        if weight and node < 307 and node not in seeds:
            weights.setdefault(node, np.zeros(4))[label] = max(weights.get(node, np.zeros(4))[label], weight)
    expected = np.zeros((4, 5), int)
    for node, class_weights in weights.items():
        evaluation = label_of[format_id(node)]
        is_correct = evaluation is not None and class_weights[evaluation] == class_weights.max()
        expected[
            evaluation if is_correct else class_weights.argmax(), -1 if evaluation is None else evaluation
        ] += 1
    absent = list(dict.fromkeys(node for node in rows[0] if node >= 307))
    examples = [str(format_id(node)) if name == "truth.csv" else format_id(node) for node in absent[:3]]

    for source in (result, tmp_path / "labels.csv"):
        with pytest.warns(UserWarning, match=f"{len(absent)} ids .* such as {str(examples)[1:-1]}\\.$"):
            evaluation = mp.evaluate(source, path)
        assert np.array_equal(evaluation.confusion, expected)
        assert evaluation.left_out == {"seeds": len(set(rows[0]) & set(seeds)), "unknown ids": len(absent)}


def test_metrics_are_invariant_to_chunk_size(case, set_chunk_rows):
    unchunked = mp.evaluate(case.result, case.directory / "truth.tsv").to_dict()
    set_chunk_rows(20)
    evaluation = mp.evaluate(case.directory / "run", case.directory / "truth.tsv").to_dict()
    for row, expected in zip(evaluation.pop("reliability"), unchunked.pop("reliability"), strict=True):
        assert row == pytest.approx(expected)
    assert evaluation == unchunked


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (",x", r"format of seeds.*truth.csv, line 302: the id is empty"),
        ("m300,x", r"No id of the truth, such as 'm0', 'm1', 'm2', is in the graph"),
        ("n1,x", r"labels, such as 'x', match no predicted"),
    ],
)
def test_errors_are_reported_from_any_chunk(case, tmp_path, set_chunk_rows, last, message):
    set_chunk_rows(20)
    (path := tmp_path / "truth.csv").write_text(
        "id,label\n" + "".join(f"m{index},x\n" for index in range(300)) + last
    )
    with warnings.catch_warnings(action="ignore"), pytest.raises(mp.InputError, match=message):
        mp.evaluate(case.result, path)


def test_label_files_must_have_identical_columns(tmp_path):
    (tmp_path / "a.csv").write_text("id,label,status\na,x,inferred\n")
    (tmp_path / "b.csv").write_text("id,label\nb,x\n")
    with pytest.raises(mp.InputError, match=r"b\.csv has columns"):
        mp.evaluate(tmp_path / "*.csv", {"a": "x", "b": "x"})


def test_truth_memory_per_row_is_bounded(tmp_path, set_chunk_rows):
    n, generator = 200_000, np.random.default_rng(0)
    graph = sp.coo_array((np.ones(n), (np.arange(n), generator.integers(n // 100, size=n))), (n, n)).tocsr()
    seeds = {index: index % 4 for index in range(n // 100)}
    result = mp.propagate(graph + graph.T, seeds, shards=32, rule="argmax")
    path = write_columns(
        tmp_path / "truth.parquet", id=generator.permutation(n), label=generator.integers(4, size=n)
    )
    mp.evaluate(result, {n - 1: 0})  # Loads the kernels.
    set_chunk_rows(8000)
    tracemalloc.start()
    try:
        assert mp.evaluate(result, path).n_scored == n - len(seeds)
        assert tracemalloc.get_traced_memory()[1] < 20 * n
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_rows", [4, 10_000])
def test_ids_match_after_normalization(tmp_path, set_chunk_rows, n_rows):
    spellings = {
        "\u00e9": "e\u0301",
        "o\u0323\u0302": "\u1ed9",
        "\u1ead": "a\u0302\u0323",
        "=": "'=",
        "'q": "'q",
    }
    ids, typed = (
        [f"{stem}{index}" for stem in stems for index in range(8)]
        for stems in (spellings, spellings.values())
    )
    result = mp.propagate([("hub", id_) for id_ in ids] + [("left", "right")], {"hub": "x", "left": "y"})
    result.write(tmp_path / "labels.csv")
    path = write_columns(tmp_path / "truth.csv", id=typed + ids[::3], label=["x"] * 54)
    set_chunk_rows(n_rows)
    for source in (result, tmp_path / "labels.csv"):
        evaluation = mp.evaluate(source, path)
        assert (evaluation.n_scored, evaluation.left_out) == (40, {})


def test_labels_are_normalized_and_similar_labels_warn(caplog):
    result = mp.propagate([("a", "b"), ("x", "y")], {"a": "caf\u00e9", "x": "dog"})
    evaluation = mp.evaluate(result, {"b": "cafe\u0301", "y": "Dog"})
    assert evaluation.confusions == [[0, 0, 1], [2, 1, 1]]
    assert "'dog' and 'Dog' look alike" in caplog.text
