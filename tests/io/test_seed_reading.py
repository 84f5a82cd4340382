import gzip

import click
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from measureprop.cli.options.readers import add_edge_options, add_seed_options
from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_CLASSES
from measureprop.io.options import EdgeOptions, SeedOptions
from measureprop.io.readers.seeds import read_seeds
from tests.io.helpers import read_seed_tuples, save_file

HARD_SEEDS = [("a", "cat", 1), ("b", "-1", 1)]


@pytest.mark.parametrize(
    "content",
    [
        "a,cat\nb,-1\n",
        "id,label\na,cat\nc,\nb,-1\nd\n",
        "Class;Remarks;Node ID\ncat;x;a\n-1;y;b\n",
        "node label\na cat\nc\nb -1\n",
        "a\tcat\t1.0\nb\t-1\t1.0\n",
        "user_id,team\na,cat\nb,-1\n",
        ",0\na,cat\nb,-1\n",
        "Seeds for May\n\nid,label\na , cat\n\nb,-1\na,cat\n",
        "id,label,score,margin,status\na,cat,0.9,0.8,seed\nb,-1,0.6,0.2,seed\nc,,,,unreachable\n",
        gzip.compress(b"a,cat\nb,-1\n"),
    ],
    ids=lambda content: ascii(content)[:30] if isinstance(content, str) else "gzip",
)
def test_seed_labels_are_read_verbatim(tmp_path, content):
    assert read_seed_tuples(save_file(tmp_path, content)) == HARD_SEEDS


def test_unlabeled_and_duplicate_rows_are_counted(tmp_path):
    seeds = read_seeds(
        save_file(tmp_path, "id,label,confidence,weight\na,X,1,2\nb,,,\na,Y,.5,1\na,X,1,3\nc,NA,0,1\n")
    )
    assert [seeds.report[key] for key in ("rows", "unlabelled", "repeated")] == [5, 1, 1]
    assert seeds.classes.tolist() == ["NA", "X", "Y"]
    assert (seeds.label.tolist(), seeds.weight.tolist()) == ([2, 1, 0], [1, 3, 1])
    assert seeds.confidence.tolist() == [0.5, 1, 0]


def test_node_ids_disambiguate_header(tmp_path):
    path = save_file(tmp_path, "wer,was\na,cat\nb,-1\n")
    assert read_seed_tuples(path, node_ids={"a", "b"}) == HARD_SEEDS
    assert read_seed_tuples(path, node_ids={"wer", "a", "b"}) == [("wer", "was", 1), *HARD_SEEDS]
    assert len(read_seed_tuples(save_file(tmp_path, "ghost,cat\na,cat\n"), node_ids={"a"})) == 2


def test_id_is_normalized_only_to_match_node(tmp_path):
    path = save_file(tmp_path, "id,label\n'@a,X\n'@b,X\nZoe\u0308,X\n")
    assert [seed[0] for seed in read_seed_tuples(path, node_ids={"@a", "@b", "'@b", "Zoë"})] == [
        "@a",
        "'@b",
        "Zoë",
    ]


def test_ambiguous_label_column_error_lists_columns(tmp_path):
    path = save_file(tmp_path, "id,facebook_id,page_name,page_type\n0,1456,The Voice,tvshow\n")
    with pytest.raises(InputError, match=r"'id', 'facebook_id', 'page_name', 'page_type'.*label="):
        read_seeds(path)
    assert read_seed_tuples(path, label="Page Type") == [("0", "tvshow", 1)]


def test_multi_label_cell_is_split(tmp_path):
    expected = [("m", "A", 1), ("m", "B", 1)]
    assert (
        read_seed_tuples(save_file(tmp_path, "movieId:ID,title,:LABEL\nm,The Matrix,A;B\nn,Other,\n"))
        == expected
    )
    pq.write_table(
        pa.table({"id": ["n", "m", "o"], "labels": [[], ["A", "B"], None]}), tmp_path / "s.parquet"
    )
    assert read_seed_tuples(tmp_path / "s.parquet") == expected


def test_workbook_cells_are_read_as_displayed(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "on the data"])
    sheet = book.create_sheet("Seeds")
    for row in (["May"], [], [None, "ID", "Label"], [None, 7, "cat"], [None, 8.0, 2], [None, "x"]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(tmp_path / "s.xlsx")
    assert read_seed_tuples(tmp_path / "s.xlsx") == [("007", "cat", 1), ("8", "2", 1)]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "s.xlsx")
    with pytest.raises(InputError, match=r"'Seeds', 'Seeds Copy'.*with sheet"):
        read_seeds(tmp_path / "s.xlsx")
    assert len(read_seed_tuples(tmp_path / "s.xlsx", sheet="seeds")) == 2


@pytest.mark.parametrize(
    "source",
    [
        {5: 10, 6: -2, 7: None},
        {np.int32(5): np.int64(10), 6: [-2], 7: float("nan")},
        {5: {10: 1}, 6: {-2}, 7: []},
        pd.Series([10, -2, None], [5, 6, 7], "Int64"),
        pd.DataFrame({"label": pd.array([10, -2, None])}, [5, 6, 7]),
        pl.DataFrame({"node": [5, 6, 7], "class": [10, -2, None]}),
        [(5, 10), (6, -2), (7, None)],
    ],
)
def test_python_labels_keep_their_type(source):
    seeds = read_seeds(source)
    assert read_seed_tuples(source) == [(5, 10, 1), (6, -2, 1)]
    assert (seeds.classes.tolist(), seeds.classes.dtype, seeds.label.dtype) == ([-2, 10], np.int64, np.int32)
    assert (seeds.ids.type, seeds.report["unlabelled"]) == (pa.int64(), 1)


def test_class_order_is_independent_of_row_order():
    items = [("a", "x"), ("b", 2), ("c", 0.5), ("d", "1")]
    for order in (items, items[::-1]):
        assert read_seeds(dict(order)).classes.tolist() == [0.5, 2, "1", "x"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({}, "no seeds"),
        ([], "no seeds"),
        ({1: None}, "no seeds"),
        ({1: {"a": -1}}, "Seed 1 .* weight -1"),
        ({1: {"a": "2"}}, "weight '2'"),
        ({1: [["a"]]}, "text or a number"),
        ({at: at for at in range(MAX_CLASSES + 1)}, "limit"),
        (3, "Cannot read seeds"),
        ("", "no seeds"),
        ("id,label\n", "no seeds"),
        ("id,label\na,X\n,Y\n", "line 3: the id is empty"),
        ("id,label,weight\nz,,\na,X,-1\n", "line 3: the weight"),
        ("id,label\na,X,Y\n", "line 2: .* 3 cell"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_invalid_seeds_are_rejected(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        read_seeds(save_file(tmp_path, source) if isinstance(source, str) else source)


def test_flags_become_options():
    calls = []

    @click.command()
    @add_edge_options
    @click.option("--other")
    @add_seed_options
    def command(**arguments):
        calls.append(arguments)

    for flags in ("", "--no-header --weight-column w --unweighted --label-column 2 --seed-header --other x"):
        CliRunner().invoke(command, flags, catch_exceptions=False)
    assert calls[0] == {"edge_options": EdgeOptions(), "seed_options": SeedOptions(), "other": None}
    assert calls[1]["edge_options"] == EdgeOptions(header=False, weight="w", unweighted=True)
    assert calls[1]["seed_options"] == SeedOptions(header=True, label="2")


def test_real_values_accept_either_decimal_mark(tmp_path):
    path = save_file(tmp_path, "id;note;value\na;x;0,25\nb;y;NA\nc;z;\N{MINUS SIGN}1.250,5\nd;z;\n")
    seeds = read_seeds(path, numeric=True)
    assert (seeds.ids.to_pylist(), seeds.classes[seeds.label].tolist()) == (["a", "c"], [0.25, -1250.5])
    assert seeds.report["unlabelled"] == 2


def test_real_values_are_exempt_from_class_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("measureprop.io.readers.seed_reader.MAX_CLASSES", 1)
    for source in ({"a": 0.5, "b": 1.5}, save_file(tmp_path, "id,y\na,0.5\nb,1.5\n")):
        assert read_seeds(source, numeric=True).classes.tolist() == [0.5, 1.5]
        with pytest.raises(InputError, match="limit"):
            read_seeds(source)


@pytest.mark.parametrize(
    ("source", "label", "weight"),
    [
        ("a\nb\n", "seed", 1),
        ("account_id\na\nb\n", "seed", 1),
        ("id,date,note\na,2024,x\nb,2025,y\n", "seed", 1),
        ("a,0.5\nb,0.5\n", "seed", 0.5),
        ("a,bad\nb,bad\n", "bad", 1),
        (pd.DataFrame({"account": ["a", "b"]}), "seed", 1),
    ],
)
def test_default_label_makes_label_column_optional(tmp_path, source, label, weight):
    seeds = read_seeds(
        save_file(tmp_path, source) if isinstance(source, str) else source, default_label="seed"
    )
    assert (seeds.ids.to_pylist(), seeds.classes.tolist()) == (["a", "b"], [label])
    assert seeds.weight.tolist() == [weight, weight]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,1\nb,2\n", "labels or weights"), ("id,score,rank,status\na,1,1,inferred\n", "prediction")],
)
def test_ambiguous_table_is_rejected_despite_default_label(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_seeds(save_file(tmp_path, text), default_label="seed")
