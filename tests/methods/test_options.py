"""The methods' options and outputs, from Python and from the command line."""

import csv
import io

import numpy as np
import pytest
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main
from tests.methods import direct


@pytest.fixture
def run_label(tmp_path, monkeypatch):
    """Run the command on the path a-b-c-d-e and the pair x-y, and return its rows."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\nc,d\nd,e\nx,y\n")

    def invoke_label(seeds, *flags):
        (tmp_path / "seeds.csv").write_text("id,label\n" + seeds)
        invocation = CliRunner().invoke(main, ["label", "edges.csv", "--seeds", "seeds.csv", *flags])
        assert invocation.exit_code == 0, invocation.output
        return list(csv.DictReader(io.StringIO(invocation.stdout)))

    return invoke_label


def test_top_k_ranks_the_scores():
    result = mp.propagate(direct.make_random_graph(50), {10 * y: y for y in range(5)}, top_k=3, shards=2)
    (labels, scores), table = result.top(3), result.to_arrow().to_pydict()
    inferred = result.status == "inferred"
    assert np.array_equal(labels[inferred], np.argsort(-result.scores)[inferred, :3])
    np.testing.assert_allclose(scores, -np.sort(-result.scores)[:, :3], atol=1e-7)
    assert [table[name] for name in ("label", "label_2", "label_3")] == labels.T.tolist()
    assert result.label_sets[0] == [0]


def test_multi_label_matches_mean_seed_label_count():
    seeds = {node: [node % 5, (node + 1) % 5][: 1 + node % 2] for node in range(0, 300, 15)}
    result = mp.propagate(direct.make_random_graph(300), seeds, multi_label=True)
    assert all(set(result.label_sets[node]) == set(labels) for node, labels in seeds.items())
    assert np.mean([len(labels) for labels in result.label_sets]) == pytest.approx(1.5, abs=0.01)
    table = result.to_arrow().to_pydict()
    pairs = [(node, label) for node, labels in enumerate(result.label_sets) for label in labels]
    assert list(zip(table["id"], table["label"], strict=True)) == pairs


def test_cli_writes_top_k_and_multi_label(run_label):
    rows = run_label("a,cat\ne,dog\n", "--top-k", "2")
    assert list(rows[1]) == ["id", "label", "score", "margin", "status", "label_2", "score_2"]
    assert (rows[1]["label"], rows[1]["label_2"], rows[-1]["label_2"]) == ("cat", "dog", "")
    rows = run_label(
        "a,cat\na,fox\ne,dog\n", "--multi-label", "--label-threshold", "0.99", "--method", "harmonic"
    )
    assert [(row["label"], row["rank"]) for row in rows if row["id"] == "a"] == [("cat", "1"), ("fox", "2")]
    assert [row["status"] for row in rows if row["id"] == "x"] == ["unreachable"]


def test_cli_writes_real_values(run_label):
    rows = run_label("a,-1\ne,3.0\n", "--method", "harmonic", "--real-valued")
    assert [float(row["value"]) for row in rows[:5]] == pytest.approx([-1, 0, 1, 2, 3], abs=1e-6)


def test_cli_reads_node_prior_and_start_from(run_label, tmp_path):
    (tmp_path / "p0.csv").write_text("id,label,weight\nx,cat,0.1\nx,dog,0.9\n")
    assert run_label("a,cat\n", "--p0", "p0.csv", "--run-dir", "run")[-1]["label"] == "dog"
    assert run_label("a,cat\ne,dog\n", "--start-from", "run")[3]["label"] == "dog"


def test_prior_columns_match_numeric_string_labels():
    p0 = np.eye(11)[[2, 10, 10]]
    result = mp.propagate(direct.make_path_graph(3), {0: "2"}, p0=p0, nu=10)
    assert result.labels.tolist() == ["2", "10", "10"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "spreading", "alpha": 1}, "alpha must be below 1"),
        ({"method": "harmonic", "real_valued": True}, "finite number such as 2.5, not 'X'"),
        ({"method": "harmonic", "real_valued": True, "top_k": 2}, "top_k cannot be used"),
        ({"method": "poisson", "p0": [1, 2]}, "does not use p0"),
        ({"direction": "D1"}, "for directed graphs"),
        ({"balance_mean": "geometric"}, "without kappa"),
        ({"label_threshold": 0.5}, "without multi_label"),
        ({"top_k": 0}, "top_k must be"),
        ({"keep": 4, "priors": "seeds"}, "priors cannot be used"),
        ({"p0": np.ones((2, 2))}, "a row for each of the 3 nodes"),
        ({"p0": [[1, 1], [1, -1], [1, 1]]}, "Row 1 of p0"),
        ({"p0": {1: {"X": 1}}}, "no value for the seeds' class 'Y'"),
        ({"start_from": 3}, "a result or a run directory"),
    ],
)
def test_error_names_invalid_option(options, message):
    with pytest.raises(mp.InputError, match=message):
        mp.propagate(direct.make_path_graph(3), {0: "X", 2: "Y"}, **options)
