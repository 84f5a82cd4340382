"""Validation of combinations of commands and options."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main

LABEL_COMMAND = "label --vectors v.csv -k 2 --seeds s.csv"


def run_cli(line, exit_code=0, **options):
    outcome = CliRunner().invoke(main, line.split(), catch_exceptions=False, **options)
    assert outcome.exit_code == exit_code, outcome.output
    return outcome.output


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "v.csv": "x\n" + "".join(f"{x}\n" for x in range(10)),
        "s.csv": "id,label\n0,0\n9,90\n",
        "p.json": '{"method": "measure"}',
        "p0.csv": "id,label,weight\n3,0,1\n",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    yield
    assert {name: Path(name).read_text() for name in files} == files


@pytest.mark.parametrize(
    "line",
    [
        "resume run -o v.csv",
        "suggest run -o v.csv",
        "resume run --summary run/zarr.json",
        "resume run --summary run/status.json",
        "report run -o run/owner.json",
        f"{LABEL_COMMAND} --run-dir run -o run/result/o.csv",
        f"{LABEL_COMMAND} --start-from run --summary run/status.json",
        f"{LABEL_COMMAND} --run-dir o.csv -o o.csv",
        f"{LABEL_COMMAND} -o o.csv --summary ./o.csv",
        f"{LABEL_COMMAND} --params p.json --summary p.json",
        f"{LABEL_COMMAND} --p0 p0.csv --summary p0.csv",
    ],
)
def test_output_path_collision_is_rejected(line):
    run_cli(f"{LABEL_COMMAND} --run-dir run")
    assert "Choose another name" in run_cli(line, 2)
    assert mp.open_result("run").converged
    assert run_cli("status run").startswith("done")


def test_output_in_run_directory_is_allowed():
    run_cli(f"{LABEL_COMMAND} --run-dir run")
    run_cli("resume run -o run/labels.csv")
    assert len(Path("run/labels.csv").read_text().splitlines()) == 11


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("label s.csv --seeds e.csv", "look like edges"),
        ("label v.csv --seeds absent.csv", "absent.csv: no such file"),  # Checked before the invalid graph.
        ("label --seeds s.csv", "Missing input"),
        (f"{LABEL_COMMAND} --memory 8", "like 8GB"),
        (f"{LABEL_COMMAND} --p0 absent.csv", "absent.csv: no such file"),
        (f"{LABEL_COMMAND} --p0 absent.npy", "absent.npy: no such file"),
        (f"{LABEL_COMMAND} --unweighted", "--weights unit"),
        ("label g.zarr --seeds s.csv --unweighted", "built already"),
        ("build e.csv -o -", "standard output"),
        ("build g.zarr -o copy.zarr --weight-column 3", "Omit those options"),
    ],
)
def test_usage_error_reports_cause(line, message):
    Path("e.csv").write_text("source,target,weight\n0,1,2\n1,9,1\n")
    mp.build("e.csv", "g.zarr")
    assert message in run_cli(line, 2)


@pytest.mark.parametrize("name", ["edge_options", "seed_options"])
def test_reader_options_reject_dict(name):
    with pytest.raises(mp.InputError, match=f"{name} must be an? .*Options, not a dict"):
        mp.propagate([(0, 9)], "s.csv", **{name: {"header": True}})


def test_predict_rejects_estimator():
    with pytest.raises(mp.InputError, match="call its predict method"):
        mp.predict(mp.MeasurePropagation(), [[0]])


def test_id_column_allows_seeds_with_edge_header():
    Path("t.csv").write_text("source,target\n0,low\n9,high\n")
    assert "8,high" in run_cli("label --vectors v.csv -k 2 --seeds t.csv --id-column source")


def test_saved_matrix_can_be_read_as_unweighted():
    sp.save_npz("m.npz", sp.diags_array([50.0] * 8 + [1.0], offsets=1).tocsr())
    assert "\n7,0," in run_cli("label m.npz --seeds s.csv --rule argmax --method harmonic")
    assert "\n7,90," in run_cli("label m.npz --seeds s.csv --rule argmax --method harmonic --unweighted")


def test_help_is_untruncated_and_grouped():
    assert not [line for line in run_cli("--help").split("Commands:")[1].splitlines() if line.endswith("...")]
    for name in main.list_commands(None):
        text = run_cli(f"{name} --help")
        flags = [
            flag
            for parameter in main.get_command(None, name).params
            for flag in parameter.opts
            if flag[0] == "-"
        ]
        assert all(flag in text for flag in flags)
    ungrouped_help, grouped_help = run_cli("label --help").split("The method:")
    assert "--seeds" in ungrouped_help and "--output" in ungrouped_help and "--mu " in grouped_help


def test_updated_run_keeps_its_vectors():
    result = mp.propagate(mp.Vectors(np.arange(10.0)[:, None], 2), {0: "low", 9: "high"})
    result.update({1: "low"}, run_dir="run")
    assert mp.predict("run", [[-1], [12]]).labels.tolist() == ["low", "high"]


def test_real_values_are_not_predicted_as_classes():
    run_cli(f"{LABEL_COMMAND} --method harmonic --real-valued --run-dir run")
    with pytest.raises(mp.InputError, match="real values"):
        mp.predict("run", [[4.4]])


def test_tuning_on_vectors_rejects_stdin():
    assert "standard input" in run_cli("label --vectors v.csv --seeds - --method auto", 2, input="0,a\n9,b\n")


def test_mincut_rejects_directed_graph():
    with pytest.raises(mp.InputError, match="undirected"):
        mp.propagate([(0, 1), (1, 2)], {0: "a", 2: "b"}, method="mincut", directed=True)


def test_run_moves_together_with_its_graph():
    Path("before").mkdir()
    mp.build([(0, 1), (1, 2), (2, 3)], "before/graph.zarr")
    mp.propagate("before/graph.zarr", {0: "a", 3: "b"}, run_dir="before/run")
    Path("before").rename("after")
    assert mp.open_result("after/run").labels.tolist() == ["a", "a", "b", "b"]
