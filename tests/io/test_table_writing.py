import csv
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from measureprop.core.errors import InputError
from measureprop.io.writers.output import check_output, open_atomic, write_table
from tests.io.helpers import read_seed_tuples, save_file


def make_result_batch(ids, labels):
    score = pa.array(np.linspace(0.1, 1, len(ids), dtype=np.float32))
    status = pa.array(["seed"] * len(ids)).dictionary_encode()
    columns = [pa.array(ids), pa.array(labels, pa.string()).dictionary_encode(), score, score, status]
    return pa.record_batch(columns, names=["id", "label", "score", "margin", "status"])


def test_ordinary_values_are_written_verbatim(capsysbinary):
    write_table(
        [
            make_result_batch(["007"], ["-1"]),
            make_result_batch(["NA"], [None]),
            make_result_batch(["a,b"], ["=1+1"]),
        ],
        "-",
    )
    assert capsysbinary.readouterr().out.decode().splitlines() == [
        "id,label,score,margin,status",
        "007,-1,0.1,0.1,seed",
        "NA,,0.1,0.1,seed",
        '"a,b",\'=1+1,0.1,0.1,seed',
    ]


@pytest.mark.parametrize("name", ["o.csv", "o.TSV", "o.csv.gz", "o.tsv.zst", "o.parquet"])
def test_pandas_reads_written_rows(tmp_path, name):
    batches = [make_result_batch(range(70_000), ["x", "y z"] * 35_000), make_result_batch([-4], ["w"])]
    write_table(batches, tmp_path / name)
    if name.endswith("parquet"):
        frame = pd.read_parquet(tmp_path / name)
    else:
        frame = pd.read_csv(pa.input_stream(tmp_path / name), sep="," if "csv" in name else "\t")
    expected = pa.Table.from_batches(batches)
    assert frame["id"].tolist() == expected["id"].to_pylist()
    assert frame["label"].tolist() == expected["label"].to_pylist()
    assert np.array_equal(frame["score"].astype(np.float32), expected["score"])


SPECIAL_TEXT = st.text("ab1=+-@'\",;\t\r\n #%é\xa0\ufeff", min_size=1, max_size=5)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(SPECIAL_TEXT, SPECIAL_TEXT, min_size=1, max_size=6), st.sampled_from([",", "\t"]))
def test_text_round_trips_with_formulas_escaped(tmp_path_factory, labels, separator):
    path = tmp_path_factory.getbasetemp() / ("o.csv" if separator == "," else "o.tsv")
    write_table([make_result_batch(list(labels), list(labels.values()))], path)
    assert [seed[:2] for seed in read_seed_tuples(path, label_separator="none", unlabelled="")] == list(
        labels.items()
    )
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file, delimiter=separator))
    assert len(rows) == len(labels) + 1
    for cell in (cell for row in rows for cell in row):
        assert not cell.lstrip(" \t\r\n").startswith(tuple("=+-@")) or cell.strip("1") in ("+", "-")


def test_failed_write_preserves_existing_file(tmp_path):
    def iter_failing_batches():
        yield make_result_batch(["a"], ["x"])
        raise KeyboardInterrupt

    for name in ("o.csv", "o.parquet"):
        with pytest.raises(KeyboardInterrupt):
            write_table(iter_failing_batches(), save_file(tmp_path, "old", name))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "o.csv": "old",
        "o.parquet": "old",
    }


def test_output_has_default_or_existing_permissions(tmp_path):
    plain, private = save_file(tmp_path, "", "plain"), save_file(tmp_path, "", "private")
    private.chmod(0o600)
    (tmp_path / "link").symlink_to(private)
    for name in ("new", "link"):
        with open_atomic(tmp_path / name) as file:
            file.write(b"text")
    assert (tmp_path / "new").stat().st_mode == plain.stat().st_mode
    assert (private.read_text(), private.stat().st_mode & 0o777) == ("text", 0o600)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        *[
            (name, "the input")
            for name in ("e1.csv", "soft.csv", "hard.csv", "g.zarr/../s.csv", "g.zarr/o.csv")
        ],
        ("g.zarr", "is a directory"),
        ("missing/o.csv", "does not exist"),
        ("o.xlsx", "format"),
    ],
)
def test_unsafe_output_is_rejected(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    os.symlink(save_file(tmp_path, "", "e1.csv"), "soft.csv")
    os.link(save_file(tmp_path, "", "s.csv"), "hard.csv")
    os.mkdir("g.zarr")
    inputs = [["e*.csv"], tmp_path / "s.csv", "g.zarr", None, {1: "x"}, "-"]
    check_output(save_file(tmp_path, "", "old.csv"), inputs)
    with pytest.raises(InputError, match=message):
        check_output(output, inputs)
