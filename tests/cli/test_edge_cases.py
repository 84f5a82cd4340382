"""End-to-end tests of `label` on edge lists that other label-propagation tools mishandle."""

import csv
import json
from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main


@pytest.fixture
def run_label(tmp_path):
    """Run the command on lines of edges and seeds, separated by spaces."""

    def run_command(edges, seeds, *options, edge_header="source,target", exit_code=0):
        files = {name: tmp_path / name for name in ("edges.csv", "seeds.csv", "labels.csv", "summary.json")}
        files["labels.csv"].unlink(missing_ok=True)
        files["edges.csv"].write_text("\n".join([edge_header, *edges.split()]) + "\n")
        files["seeds.csv"].write_text("\n".join(["id,label", *seeds.split()]) + "\n")
        edge_file, seed_file, output, summary = map(str, files.values())
        arguments = ["label", edge_file, "--seeds", seed_file, "-o", output, "--summary", summary, *options]
        outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert outcome.exit_code == exit_code, outcome.output
        if exit_code == 2:
            assert not files["labels.csv"].exists()
            return outcome.output
        with open(output, newline="") as file:
            rows = {row["id"]: row for row in csv.DictReader(file)}
        return SimpleNamespace(
            rows=rows,
            labels={id_: row["label"] for id_, row in rows.items()},
            summary=json.loads(files["summary.json"].read_text()),
            text=outcome.output,
        )

    return run_command


def make_path_edges(n):
    return " ".join(f"n{i},n{i + 1}" for i in range(n - 1))


def test_unseeded_component_is_unreachable(run_label):
    run = run_label("a,b b,c c,d e,f", "a,X d,Y")
    assert run.labels == {"a": "X", "b": "X", "c": "Y", "d": "Y", "e": "", "f": ""}
    assert [row["status"] for row in run.rows.values()] == [
        "seed",
        *["inferred"] * 2,
        "seed",
        *["unreachable"] * 2,
    ]
    assert list(run.rows["a"]) == ["id", "label", "score", "margin", "status"]
    assert run.summary["status"]["unreachable"] == 2
    assert "2 unreachable" in run.text


def test_isolated_node_does_not_affect_others(run_label):
    before = run_label("a,b b,c c,d e,f", "a,X d,Y").rows
    after = run_label("a,b b,c c,d e,f g,g", "a,X d,Y").rows
    assert after.pop("g")["status"] == "unreachable"
    assert after == before


def test_components_are_labeled_independently(run_label):
    assert run_label("a,b b,c d,e e,f", "a,X d,Y").labels == dict(zip("abcdef", "XXXYYY", strict=True))


def test_long_path_splits_in_the_middle(run_label):
    assert list(run_label(make_path_edges(100), "n0,X n99,Y").labels.values()) == ["X"] * 50 + ["Y"] * 50


@pytest.mark.parametrize("half", range(2, 12))
def test_short_path_splits_in_the_middle(half):
    # On a bipartite graph, p and q form two chains that only alpha couples.
    result = mp.propagate(sp.eye_array(2 * half, k=1), {0: "X", 2 * half - 1: "Y"})
    assert result.labels.tolist() == ["X"] * half + ["Y"] * half


@pytest.mark.parametrize("edges", ["a,b b,c", "c,b b,a", "b,a b,c"])
@pytest.mark.parametrize(
    "options", [["--threads", "1"], ["--threads", "4"], ["--shards", "3"], ["--tol", "1e-9"]]
)
def test_tie_is_undecided(run_label, edges, options):
    row = run_label(edges, "a,X c,Y", *options).rows["b"]
    assert (row["label"], row["status"]) == ("", "undecided")


@pytest.mark.parametrize("side", [5, 21, 61])
def test_middle_of_a_symmetric_grid_is_undecided(side):
    line = sp.eye_array(side, k=1)
    grid = sp.kron(line, sp.eye_array(side)) + sp.kron(sp.eye_array(side), line)
    status = mp.propagate(grid, {0: "X", side - 1: "Y"}).status.reshape(side, side)
    assert set(status[:, side // 2]) == {"undecided"}
    assert "undecided" not in np.delete(status, side // 2, axis=1)


def test_seed_imbalance_does_not_dominate(run_label):
    cliques = [f"{side}{i},{side}{j}" for side in "xy" for i, j in combinations(range(20), 2)]
    edges = " ".join(cliques + [f"x{i},y{i}" for i in range(20)])
    run = run_label(edges, " ".join([*(f"x{i},X" for i in range(10)), "y19,Y"]))
    assert all(label == id_[0].upper() for id_, label in run.labels.items())


@pytest.mark.parametrize(("edges", "expected"), [("a,b,1 b,c,9", "Y"), ("a,b,9 b,c,1", "X")])
def test_edge_weights_determine_label(run_label, edges, expected):
    assert run_label(edges, "a,X c,Y", edge_header="source,target,weight").labels["b"] == expected


def test_reverse_edges_are_redundant(run_label):
    one = run_label("a,b b,c c,d d,e", "a,X e,Y")
    both = run_label("a,b b,c c,d d,e b,a c,b d,c e,d", "a,X e,Y")
    assert one.rows == both.rows
    assert one.summary["objective"] == both.summary["objective"]


def test_duplicates_and_self_loops_follow_policy(run_label):
    edges, seeds = "a,b a,b b,c b,b", "a,X c,Y"
    run = run_label(edges, seeds)
    assert run.rows["b"]["status"] == "undecided"
    assert (run.summary["graph"]["duplicates_merged"], run.summary["graph"]["self_loops_dropped"]) == (1, 1)
    assert run_label(edges, seeds, "--duplicates", "sum").labels["b"] == "X"
    assert run_label(edges, seeds, "--self-loops", "keep").summary["graph"]["stored_edges"] == 5


@pytest.mark.parametrize("weight", ["nan", "inf", "-0.3"])
def test_invalid_weight_reports_file_and_line(run_label, weight):
    message = run_label(f"a,b,1 b,c,{weight}", "a,X", edge_header="source,target,weight", exit_code=2)
    assert "edges.csv" in message and "line 3" in message


def test_ids_are_preserved_verbatim(run_label):
    run = run_label("007,7 7,NA NA,null null,page#1 page#1,7.0", "007,X 7.0,Y")
    assert run.labels == {"007": "X", "7": "X", "NA": "X", "null": "Y", "page#1": "Y", "7.0": "Y"}


def test_header_over_text_ids_is_not_an_edge(run_label):
    run = run_label("a,b b,c", "a,X c,Y", edge_header="src,dst")
    assert list(run.labels) == ["a", "b", "c"]
    assert "header" in run.text and "src" in run.text


@pytest.mark.parametrize("classes", [("cat", "-1", "0"), ("1", "2", "01")])
def test_labels_are_preserved_verbatim(run_label, classes):
    run = run_label(
        "a,b c,d e,f", " ".join(f"{id_},{name}" for id_, name in zip("ace", classes, strict=True))
    )
    assert [run.labels[id_] for id_ in "bdf"] == list(classes)


def test_seed_outside_the_graph_is_reported(run_label):
    run = run_label("a,b", "a,X b,Y ghost,Y")
    assert "'ghost'" in run.text
    assert run.summary["seeds"]["not_in_graph_examples"] == ["ghost"]
    assert "No seed" in run_label("a,b", "ghost,Y", exit_code=2)


def test_one_class_no_seeds_and_no_edges(run_label):
    assert "measureprop rank" in run_label("a,b", "a,X", exit_code=2)
    labels = run_label(make_path_edges(3000) + " w,x y,z", "n0,X w,Y").labels
    assert Counter(labels.values()) == {"X": 3000, "Y": 2, "": 2}
    assert "no seeds" in run_label("a,b", "", exit_code=2).lower()
    assert "no edges" in run_label("", "a,X", exit_code=2).lower()


def test_max_iter_writes_warns_and_exits_with_3(run_label):
    run = run_label(make_path_edges(100), "n0,X n99,Y", "--max-iter", "3", exit_code=3)
    assert len(run.rows) == 100
    assert (run.summary["converged"], run.summary["iterations"]) == (False, 3)
    assert "Warning" in run.text
    with pytest.warns(mp.ConvergenceWarning):
        assert not mp.propagate(sp.eye_array(100, k=1), {0: "X", 99: "Y"}, max_iter=3).converged


def test_shards_are_balanced_around_a_hub(tmp_path):
    leaves, length = 50_000, 400_000
    sources = np.concatenate([np.zeros(leaves, int), np.arange(leaves, leaves + length)])
    graph = mp.build(np.column_stack([sources, np.arange(1, len(sources) + 1)]), tmp_path / "graph", shards=8)
    work = graph.edge_counts[0] + np.diff(graph.bounds)
    assert work.max() < 1.25 * work.mean()


@pytest.mark.parametrize("target", ["edges.csv", "seeds.csv"])
@pytest.mark.parametrize("flag", ["-o", "--summary"])
def test_output_never_replaces_an_input(run_label, tmp_path, flag, target):
    assert target in run_label("a,b", "a,X", flag, str(tmp_path / target), exit_code=2)
    assert (tmp_path / target).read_text().splitlines()[1].startswith("a,")


def test_demo_files_are_valid_input(tmp_path):
    directory = tmp_path / "demo"
    outcome = CliRunner().invoke(main, ["demo", str(directory)], catch_exceptions=False)
    assert float(outcome.output.split("Held-out accuracy: ")[1].split("%")[0]) > 90
    second_outcome = CliRunner().invoke(
        main, ["label", str(directory / "edges.csv"), "--seeds", str(directory / "seeds.csv")]
    )
    assert second_outcome.stdout == (directory / "labels.csv").read_text()

    (directory / "ABOUT.txt").unlink()
    assert CliRunner().invoke(main, ["demo", str(directory)]).exit_code == 2
