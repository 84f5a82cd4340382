"""Inputs that can be read in two ways, the options that settle them, and similar inputs that need none."""

import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest

from measureprop.core.errors import InputError
from measureprop.io.options import SeedOptions, VectorOptions
from measureprop.io.readers.seeds import read_seeds
from measureprop.io.readers.vectors import read_vectors
from tests.io.helpers import read_edge_tuples, read_edges_and_report, read_seed_tuples, save_file

RESULT = "id,label,score,margin,status\na,X,1,1,seed\nb,X,0.7,0.4,inferred\nc,,,,unreachable\n"


def format_edges(weights):
    return "".join(f"n{index} n{index + 1} {weight}\n" for index, weight in enumerate(weights))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1999, 2004, 2020], "years"),
        (["1987.0", "2011.0"], "years"),
        ([0, 1687, 2004], "years"),
        ([199912, 200401], "timestamps"),
        ([20190103120000, 20200103120000], "timestamps"),
        ([0, 1, 2, 0], "type codes"),
        ([1] * 600 + [2, 0], "type codes"),
    ],
)
def test_unnamed_years_and_codes_require_an_option(tmp_path, weights, message):
    path = save_file(tmp_path, format_edges(weights))
    with pytest.raises(InputError, match=f"{message}.*unweighted"):
        read_edge_tuples(path)
    assert [edge[2] for edge in read_edge_tuples(path, weight=3)] == list(map(float, weights))
    assert read_edge_tuples(path, unweighted=True)[0] == ("n0", "n1")


@pytest.mark.parametrize("weights", [[1, 2, 3], [0, 0.5, 1], [0, 17, 250], [5, 2000], [2000, 2500], [1, 1]])
def test_unnamed_weights_need_no_option(tmp_path, weights):
    assert [edge[2] for edge in read_edge_tuples(save_file(tmp_path, format_edges(weights)))] == weights


def test_declared_weights_may_be_zero_or_like_years(tmp_path):
    for first_line in ("source target weight\n", "% asym multiweighted\n"):
        assert read_edge_tuples(save_file(tmp_path, first_line + format_edges([0, 1])))[1] == ("n1", "n2", 1)
    assert read_edge_tuples([(1, 2, 2000)]) == [(1, 2, 2000)]


@pytest.mark.parametrize(
    "text",
    [
        "#Record\tProtein A\tProtein B\n71\t1\t2\n72\t2\t3\n",
        "#Record\tProtein A\tProtein B\nr1\t1\t2\nr2\t2\t3\n",
        "# Export 4\n# row,user1,user2\n# ------\n71,1,2\n72,2,3\n",
        "% source target year\n% 2 edges\n1 2 1999\n2 3 2004\n",
        "# made by me, today\n1,2\n2,3\n",
        "# A small graph\n1\t2\n2\t3\n",
    ],
)
def test_header_in_comment_selects_columns(tmp_path, text):
    assert read_edge_tuples(save_file(tmp_path, text)) == [("1", "2"), ("2", "3")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#case\tfoo\tbar\n71\t1\t2\n72\t2\t3\n", "'bar' contains weights"),
        ("rating_id,user_id,movie_id\n1,1,2\n2,2,3\n", "source="),
        ("71 1 2\n72 2 3\n73 3 4\n", "which two columns"),
        (",a,b,c\na,0,1,0\nb,1,0,2\nc,0,2,0\n", "adjacency matrix"),
        ("0 2 0 0\n2 0 3 0\n0 3 0 1\n0 0 1 0\n", "adjacency matrix"),
        ("0,1,0,0\n0,0,1,0\n0,0,0,1\n1,0,0,0\n", "adjacency matrix"),
        ("a 1\nb {'weight': 2}\nb 0\n", "multiline adjacency list"),
        ("cityId:ID,name,:LABEL\nrome,Rome,City\noslo,Oslo,City\n", "Neo4j node file"),
        ("key:ID,name,:LABEL\nann,Ann Lee,Poet\nbob,Bob Ray,Poet\ncy,Cy Do-Ho,Poet\n", "Neo4j node file"),
        (":ID(City),twin\n1,2\n2,3\n", "Neo4j node file"),
    ],
)
def test_table_without_clear_endpoints_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_edge_tuples(save_file(tmp_path, text))


def test_neo4j_ignored_columns_have_no_role(tmp_path):
    edges, report = read_edges_and_report(save_file(tmp_path, ":START_ID,:END_ID,weight:IGNORE\na,b,5\n"))
    assert (edges, report["ignored_columns"]) == ([("a", "b")], ["weight:IGNORE"])
    assert read_seed_tuples(save_file(tmp_path, "id:ID,label:IGNORE,genre\na,old,jazz\n")) == [
        ("a", "jazz", 1)
    ]


@pytest.mark.parametrize("name", ["Zoë", "Андрей", "서울", "北京が"])
def test_unicode_forms_of_one_id_are_one_node(tmp_path, name):
    composed, decomposed = (unicodedata.normalize(form, name) for form in ("NFC", "NFD"))
    for first, second, expected in [(decomposed, composed, composed), (decomposed, decomposed, decomposed)]:
        path = save_file(tmp_path, f"source,target\na,{first}\n{second},b\n")
        assert read_edge_tuples(path) == [("a", expected), (expected, "b")]


@pytest.mark.parametrize("placeholder", ["unknown", "-1", "-1.0", "N/A", "?", "Unlabeled"])
def test_majority_placeholder_requires_an_option(tmp_path, placeholder):
    path = save_file(tmp_path, "id,label\na,0\nb,1\n" + "".join(f"{id_},{placeholder}\n" for id_ in "cde"))
    for options in ({}, {"unlabelled": "other"}):
        with pytest.raises(InputError, match=r"3 of 5 rows.*unlabelled"):
            read_seed_tuples(path, **options)
    seeds = read_seeds(path, SeedOptions(unlabelled=-1 if "-1" in placeholder else ["x", placeholder]))
    assert (seeds.ids.to_pylist(), seeds.report["unlabelled"]) == (["a", "b"], 3)
    assert placeholder in read_seeds(path, SeedOptions(unlabelled="")).classes


@pytest.mark.parametrize("labels", [[-1, -1, -1, 1], [-1, 0, 1, 1], ["unknown", "cat", "dog"]])
def test_signs_and_minority_placeholders_are_classes(labels):
    for source in (dict(enumerate(labels)), list(enumerate(labels))):
        assert read_seeds(source).classes.tolist() == sorted(set(labels))


@pytest.mark.parametrize("labels", ["a?b?", "aa???bb", ["cat", "cat", "nan"], ["x", "x", "Unlabeled"]])
def test_most_frequent_placeholder_or_missing_marker_requires_an_option(labels):
    with pytest.raises(InputError, match="may mean that they have none"):
        read_seeds(list(enumerate(labels)))


def test_minority_placeholder_logs_a_warning(caplog):
    assert read_seeds(list(enumerate(["none", "pro", "pro"]))).classes.tolist() == ["none", "pro"]
    assert "'none' is the label of 1 of 3 rows" in caplog.text


def test_minus_one_in_series_is_unlabelled():
    assert read_seed_tuples(pd.Series([0, 0, -1, 1])) == [(0, 0, 1), (1, 0, 1), (3, 1, 1)]
    assert read_seed_tuples(pd.Series([np.nan, -1, 2.0])) == [(2, 2, 1)]
    assert read_seeds(pd.Series([-1, -1, 1])).classes.tolist() == [-1, 1]
    assert read_seeds(pd.Series([-2, -1, 1])).classes.tolist() == [-2, -1, 1]
    assert -1 in read_seeds(pd.Series([0, -1, 1]), SeedOptions(unlabelled="")).classes


@pytest.mark.parametrize(
    ("separator", "second_label"),
    [("|", "Drama"), (";", "Drama;War"), (" | ", "Comedy"), (",", "Drama,Comedy")],
)
def test_labels_in_one_cell_require_a_separator(tmp_path, separator, second_label):
    path = save_file(tmp_path, f"id\tgenres\n1\tComedy{separator}Drama\n2\t{second_label}\n")
    with pytest.raises(InputError, match="one label or several"):
        read_seeds(path)
    seeds = read_seed_tuples(path, label_separator=separator.strip())
    assert seeds[:2] == [("1", "Comedy", 1), ("1", "Drama", 1)]
    assert read_seed_tuples(path, label_separator="none")[0] == ("1", f"Comedy{separator}Drama", 1)


def test_lists_that_pandas_printed_require_a_separator(tmp_path):
    pd.DataFrame({"id": [1, 2, 3], "label": [["a", "it's"], ["b"], []]}).to_csv(path := tmp_path / "s.csv")
    with pytest.raises(InputError, match="one label or several"):
        read_seeds(path)
    assert read_seed_tuples(path, label_separator=",") == [("1", "a", 1), ("1", "it's", 1), ("2", "b", 1)]


@pytest.mark.parametrize(
    "labels", [["[0, 5]", "[5, 9]"], ["animal|cat", "animal|dog"], ["Washington", "Washington, D.C."]]
)
def test_hierarchies_and_names_are_single_labels(labels):
    assert read_seeds(list(enumerate(labels))).classes.tolist() == labels


@pytest.mark.parametrize("text", ["1,0\n0,0\n0,0\n0,1\n", "cat,dog\n1,0\n1,0\n0,1\n"])
def test_one_hot_file_is_rejected(tmp_path, text):
    with pytest.raises(InputError, match="one-hot matrix"):
        read_seeds(save_file(tmp_path, text))


@pytest.mark.parametrize(("counts", "weight"), [("5 4", ""), ("5 5 4", " 0.5")])
def test_count_line_requires_an_option(tmp_path, counts, weight):
    path = save_file(
        tmp_path, f"{counts}\n" + "".join(f"{index} {index + 1}{weight}\n" for index in range(4))
    )
    with pytest.raises(InputError, match="counts of nodes and edges"):
        read_edge_tuples(path)
    assert len(read_edge_tuples(path, header=False)) == 5
    assert read_edge_tuples(path, header=True, weight=3 if weight else None) == [
        (str(index), str(index + 1), *map(float, weight.split())) for index in range(4)
    ]


def test_label_partition_applies_below_its_directory(tmp_path):
    directories = [tmp_path / "day=1" / f"label={label}" for label in ("cat", "dog")]
    for id_, directory in enumerate(directories):
        directory.mkdir(parents=True)
        pd.DataFrame({"id": [id_], "batch": "b"}).to_parquet(directory / "000000_0")
    for source in (tmp_path / "day=1", directories, [directory / "000000_0" for directory in directories]):
        assert read_seed_tuples(source) == [(0, "cat", 1), (1, "dog", 1)]


def test_predictions_as_seeds_require_a_status(tmp_path):
    path = save_file(tmp_path, RESULT)
    pd.read_csv(path).to_parquet(tmp_path / "labels.parquet")
    for source in (path, tmp_path / "labels.parquet", pd.read_csv(path)[["status", "id", "label"]]):
        with pytest.raises(InputError, match=r"is a prediction.*status="):
            read_seeds(source)
        assert read_seed_tuples(source, status="seed") == [("a", "X", 1)]
        for status in ("all", "seed,inferred", ["seed", "inferred"]):
            assert read_seed_tuples(source, status=status) == [("a", "X", 1), ("b", "X", 1)]


def test_status_matches_in_any_case(tmp_path):
    path = save_file(tmp_path, RESULT.upper())
    with pytest.raises(InputError, match="is a prediction"):
        read_seeds(path)
    assert read_seed_tuples(path, status="Seed") == [("A", "X", 1)]


def test_result_without_status_requires_all_rows(tmp_path):
    path = save_file(tmp_path, "id,label,score,margin\nb,X,0.7,0.4\n")
    with pytest.raises(InputError, match="is a prediction"):
        read_seed_tuples(path, status="seed")
    assert read_seed_tuples(path, status="all") == [("b", "X", 1)]


def test_reviewed_labels_are_not_predictions(tmp_path):
    suggestions = save_file(tmp_path, "id,label,margin,status,reason\nb,Y,0.1,inferred,close call\n")
    assert read_seed_tuples(suggestions) == [("b", "Y", 1)]
    reviewed = save_file(tmp_path, "id,label,score,margin,status,verdict\nb,X,0.7,0.4,inferred,Y\n")
    assert read_seed_tuples(reviewed, label="verdict") == [("b", "Y", 1)]


@pytest.mark.parametrize(
    "text", ["1 3 7\n4 5 8\n", "1,3,7\n4,5\n6,2\n", "a x y\nb y z\n", "1 3 7 9\n4 5 8 2\n"]
)
def test_label_lists_require_an_option(tmp_path, text):
    path = save_file(tmp_path, text)
    with pytest.raises(InputError, match="label_lists=True"):
        read_seeds(path)
    lines = [line.replace(",", " ").split() for line in text.splitlines()]
    assert read_seed_tuples(path, label_lists=True) == [
        (id_, label, 1) for id_, *labels in lines for label in labels
    ]


def test_third_seed_column_is_weight_if_unlike_labels(tmp_path):
    for text, weight in (("1 3 0.5\n", 0.5), ("1 3 1\n", 1), ("1 cat 7\n", 7)):
        assert read_seed_tuples(save_file(tmp_path, text))[0][2] == weight
    assert read_seed_tuples(save_file(tmp_path, "1 3 7\n"), weight=3) == [("1", "3", 7)]


@pytest.mark.parametrize("first_id", [0, 1])
@pytest.mark.parametrize("text", ["5\nnan\nnan\n6\n", "label\n5\n\n\n6\n\n", '# classes\n5\n""\nNA\n6'])
def test_label_per_line_counts_as_graph_does(tmp_path, text, first_id):
    path, node_ids = save_file(tmp_path, text), {str(first_id + index) for index in range(4)}
    expected = [(first_id, "5", 1), (first_id + 3, "6", 1)]
    assert read_seed_tuples(path, node_ids) == read_seed_tuples(path, first_id=first_id) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2\n3\n", "first_id=0"),
        ("0\n5\n5\n6\n6\n", "first_id=0"),
        ("id\n0\n1\n2\n3\n", "needs an id and a label"),
        ("5\n# note\n5\n6\n", "other lines"),
    ],
)
def test_single_column_that_does_not_span_graph_is_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_seed_tuples(save_file(tmp_path, text), set("0123"))


def test_formula_without_stored_value_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "label"], ["a", "cat"], ["b", None]):
        book.active.append(row)
    book.active["B3"].number_format = "0.0"
    book.save(tmp_path / "s.xlsx")
    assert read_seed_tuples(tmp_path / "s.xlsx") == [("a", "cat", 1)]
    book.active["B3"] = "=B2"
    book.save(tmp_path / "s.xlsx")
    with pytest.raises(InputError, match="cell B3: the formula has no stored value"):
        read_seeds(tmp_path / "s.xlsx")


@pytest.mark.parametrize("name", ["Total", "Grand total", "AVERAGE"])
def test_summary_row_of_vectors_is_rejected(tmp_path, name):
    path = save_file(tmp_path, f"id,x,y\na,1,2\nb,3,4\n{name},4,6\n")
    with pytest.raises(InputError, match="line 4: the last row"):
        list(read_vectors(path, VectorOptions(), 2**20))
    words = save_file(tmp_path, f"word,x,y\n{name},1,2\nb,3,4\n", "words.csv")
    for source, options in ((path, VectorOptions(id="id")), (words, VectorOptions())):
        assert name in next(read_vectors(source, options, 2**20)).ids.to_pylist()


@pytest.mark.parametrize("cell", ["(3)", '"(1,250.5)"'])
def test_accounting_negative_is_not_a_vector(tmp_path, cell):
    with pytest.raises(InputError, match="line 3: the feature"):
        list(read_vectors(save_file(tmp_path, f"id,x,y\na,1,2\nb,{cell},4\nc,5,6\n"), VectorOptions(), 2**20))
