"""Published kinds of input file, from the command line to the labels."""

import csv
import shlex
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from measureprop.cli.main import main

PATH_GRAPH = "source,target\np,q\nq,r\nr,s\n"
END_SEEDS = "id,label\np,X\ns,Y\n"
GRAPHML_EDGES = "".join(f'<edge source="{u}" target="{v}"/>' for u, v in ("pq", "qr", "rs"))
PATH_LABELS = {"q": "X", "r": "Y"}

# The edges, the seeds, the options that the first run must ask for, and the expected labels.
CASES = {
    "konect": (
        "% bip unweighted\n1 2\n2 1\n",
        "id,label\n1,A\n2,B\n",
        "--seed-node-type left",
        {"right 2": "A", "right 1": "B"},
    ),
    "neo4j": (
        ":START_ID(Fan),:END_ID(Song)\n1,2\n1,3\n2,1\n2,4\n",
        ":ID(Song),:LABEL\n3,folk\n4,soul\n",
        "",
        {"Song 2": "folk", "Song 1": "soul"},
    ),
    "entities": (
        "readerId,bookId,rating\n1,3,5\n1,2,4\n2,1,3\n2,4,3\n",
        "bookId,label\n3,poem\n4,play\n",
        "--node-types header",
        {"book 2": "poem", "book 1": "play"},
    ),
    "rectangular": (
        "%%MatrixMarket matrix coordinate pattern general\n2 3 3\n1 2\n1 3\n2 1\n",
        "id,label\n1,A\n2,B\n",
        "--seed-node-type row",
        {"column 1": "B", "column 3": "A"},
    ),
    "one entity": ("follower,followee\n1,2\n2,3\n3,4\n", "id,label\n1,X\n4,Y\n", "", {"2": "X", "3": "Y"}),
    "disjoint entities": ("user,item\n1,8\n2,9\n", "id,label\n1,X\n2,Y\n", "", {"8": "X", "9": "Y"}),
    "placeholder": (PATH_GRAPH + "t,s\n", END_SEEDS + "q,-1\nr,-1\nt,-1\n", "--unlabelled -1", PATH_LABELS),
    "years": ("p q 1995\nq r 2001\nr s 2019\n", END_SEEDS, "--unweighted", PATH_LABELS),
    "type codes": ("p q 0\nq r 1\nr s 0\n", END_SEEDS, "--unweighted", PATH_LABELS),
    "comment header": (
        "#Row ID\tNode A\tNode B\n7\t1\t2\n8\t2\t3\n9\t3\t4\n",
        "1,X\n4,Y\n",
        "",
        {"2": "X", "3": "Y"},
    ),
    "metis": (
        "6 6\n2 6\n1 3\n2 4\n3 5\n4 6\n5 1\n",
        "1,X\n4,Y\n",
        "",
        {"2": "X", "6": "X", "3": "Y", "5": "Y"},
    ),
    "pajek": ('*Vertices 3\n1 "p"\n2 "q"\n3 "s"\n*Edges\n1 2 1\n2 3 7\n', END_SEEDS, "", {"q": "Y"}),
    "graphml": (
        f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><graph>{GRAPHML_EDGES}</graph></graphml>',
        END_SEEDS,
        "",
        PATH_LABELS,
    ),
    "ogb": ("0,1\n1,2\n2,3\n", "7\nnan\nnan\n8\n", "", {"1": "7", "2": "8"}),
    "tu": ("1, 2\n2, 3\n3, 4\n", "7\n\n\n8\n", "", {"2": "7", "3": "8"}),
    "label lists": ("1 2\n3 4\n", "1 5 5\n4 6 6\n", "--label-lists", {"2": "5", "3": "6"}),
    "predictions": (
        PATH_GRAPH,
        "id,label,score,margin,status\np,X,1,1,seed\nq,Y,1,1,inferred\ns,Y,1,1,seed\n",
        "--seed-status seed",
        PATH_LABELS,
    ),
}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_label(arguments, exit_code=0):
    outcome = CliRunner().invoke(
        main, ["label", "-o", "labels.csv", *shlex.split(arguments)], catch_exceptions=False
    )
    assert outcome.exit_code == exit_code, outcome.output
    return outcome.output


def read_labels():
    rows = csv.DictReader(Path("labels.csv").read_text().splitlines())
    return {f"{row.get('node_type', '')} {row['id']}".strip(): row["label"] for row in rows}


@pytest.mark.parametrize("case", CASES)
def test_file_gives_expected_labels_after_any_advice(case):
    edges, seeds, options, expected = CASES[case]
    Path("edges").write_text(edges)
    Path("seeds").write_text(seeds)
    if options:
        assert options.split()[0] in run_label("edges --seeds seeds", exit_code=2)
        assert not Path("labels.csv").exists()
    run_label(f"edges --seeds seeds {options}")
    assert expected.items() <= read_labels().items()


def test_repeated_seeds_all_count_and_are_never_overwritten():
    Path("edges.csv").write_text(PATH_GRAPH)
    Path("first.csv").write_text("id,label\np,X\n")
    pq.write_to_dataset(
        pa.table({"id": ["s"], "batch": [3], "label": ["Y"]}), "second", partition_cols=["label"]
    )
    assert "first.csv and 1 more" in run_label("edges.csv --seeds first.csv --seeds second")
    assert PATH_LABELS.items() <= read_labels().items()
    assert "the input" in run_label("edges.csv --seeds first.csv --seeds second -o first.csv", exit_code=2)


@pytest.mark.parametrize(("multipliers", "label"), [("5,1", "X"), ("1,5", "Y")])
def test_weight_multipliers_decide_between_edge_files(multipliers, label):
    Path("phones.csv").write_text("account_id,phone_id\n1,2\n2,2\n")
    Path("cards.csv").write_text("account_id,card_id\n2,2\n3,2\n")
    Path("seeds.csv").write_text("account_id,label\n1,X\n3,Y\n")
    arguments = f"phones.csv cards.csv --seeds seeds.csv --weight-multipliers {multipliers}"
    assert "--node-types" in run_label(arguments, exit_code=2)
    run_label(f"{arguments} --node-types account,phone --node-types account,card")
    assert read_labels()["account 2"] == label


@pytest.mark.parametrize(
    ("edges", "description"),
    [
        ("p s 0.5\n", "weights from column 3"),
        ("from,to,count\np,s,2\n", "weights from column 'count'"),
        (PATH_GRAPH, "unweighted"),
    ],
)
def test_summary_names_weight_column(edges, description):
    Path("edges").write_text(edges)
    Path("seeds").write_text(END_SEEDS)
    assert description in run_label("edges --seeds seeds")


def test_result_is_accepted_as_prior():
    Path("edges").write_text(PATH_GRAPH)
    Path("seeds").write_text(END_SEEDS)
    Path("prior.csv").write_text("id,label,score,margin,status\nq,X,1,1,inferred\nr,Y,1,1,inferred\n")
    run_label("edges --seeds seeds --p0 prior.csv")
    assert PATH_LABELS.items() <= read_labels().items()


def test_symmetric_file_stores_both_directions_of_directed_graph():
    Path("edges").write_text("%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 2\n")
    Path("seeds").write_text("1,X\n3,Y\n")
    assert "4 stored edges" in run_label("edges --seeds seeds --directed")
