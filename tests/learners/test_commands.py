import csv
import io
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main


@pytest.fixture(autouse=True)
def points_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("points.csv").write_text("id,x\n" + "".join(f"{i:03},{i}\n" for i in range(20)))


def run_command(command, seeds, *flags, source="points.csv", code=0):
    Path("seeds.csv").write_text(seeds)
    result = CliRunner().invoke(
        main, [command, source, "--seeds", "seeds.csv", *flags], catch_exceptions=False
    )
    assert result.exit_code == code, result.output
    return list(csv.DictReader(io.StringIO(result.stdout))), result.stderr


@pytest.mark.parametrize(
    "seeds",
    [
        "id,price\n002,0\n005,1.5\n011,4.5\n018,8\n",
        "018,8\n002,0\n005,1.5\n011,4.5\n",
        "\ufeffid;price\r\n002;0\r\n003;\r\n004;NA\r\n005;1,5\r\n011;4\r\n011;5\r\n018;8\r\n",
    ],
)
def test_regress_recovers_line_from_any_seed_format(seeds):
    rows, _ = run_command("regress", seeds)
    assert [row["id"] for row in rows] == [f"{i:03}" for i in range(20)]
    np.testing.assert_allclose([float(row["value"]) for row in rows], np.arange(20) / 2 - 1, atol=1e-4)
    assert [i for i, row in enumerate(rows) if row["status"] == "seed"] == [2, 5, 11, 18]


def test_regress_reports_unknown_seeds_and_non_convergence():
    flags = "--max-iter", "1", "--gamma", "5", "--bandwidth", "2", "--standardize"
    rows, stderr = run_command("regress", "id,y\n002,0\n005,9\n011,1\nlost,3\n", *flags, code=3)
    assert len(rows) == 20
    assert "'lost'" in stderr and "not converged" in stderr


@pytest.mark.parametrize(
    ("command", "seeds", "message"),
    [
        ("regress", "id,y\n002,0\n005,cheap\n", "seeds.csv, line 3"),
        ("regress", "id,y\n002,0\n005,inf\n", "seeds.csv, line 3"),
        ("regress", "id,y\n2,0\n5,1\n", "No id"),
        ("regress", "id,y\n", "No row has a value"),
        ("winnow", "id,label\n002,a\n005,a\n005,b\n", "'005' has several labels"),
    ],
)
def test_invalid_seeds_are_reported_and_no_output_is_written(command, seeds, message):
    assert message in run_command(command, seeds, "-o", "out.csv", code=2)[1]
    assert not Path("out.csv").exists()


def test_input_is_never_overwritten():
    run_command("regress", "id,y\n002,0\n", "-o", "points.csv", code=2)
    assert Path("points.csv").read_text().startswith("id,x")


def test_winnow_labels_a_circle_only_with_similarities():
    X, y = mp.make_circle(500, random_state=0)
    np.save("circle.npy", X)
    names = np.array(["-1", "1"])[y]
    seeds = "id,label\n" + "".join(f"{i},{names[i]}\n" for i in range(200))

    def measure_accuracy(*flags):
        rows, _ = run_command("winnow", seeds, *flags, source="circle.npy")
        assert [row["label"] for row in rows if row["status"] == "seed"] == names[:200].tolist()
        return np.mean([row["label"] for row in rows[200:]] == names[200:])

    assert measure_accuracy("--similarity", "none") < 0.7
    assert measure_accuracy("--landmarks", "200") > 0.9


def test_label_accepts_mincut_method():
    Path("edges.csv").write_text("source,target,weight\na,b,1\nb,c,9\n")
    rows, _ = run_command("label", "id,label\na,X\nc,Y\n", "--method", "mincut", source="edges.csv")
    assert [row["label"] for row in rows] == ["X", "Y", "Y"]


def test_label_passes_its_flags_to_mincut():
    Path("edges.csv").write_text("source,target\na,b\nb,c\n")
    flags = "--method", "mincut", "--n-cuts", "7", "--noise", "0.25"
    _, stderr = run_command("label", "id,label\na,X\nc,Y\n", *flags, source="edges.csv")
    assert "n cuts 7, noise 0.25" in stderr
