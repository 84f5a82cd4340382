"""``build``, ``info`` and ``verify``."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import measureprop as mp
from measureprop.cli.main import main
from tests.partition.graphs import read_edge_weights


@pytest.fixture(autouse=True)
def edges(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "edges.csv").write_text("src,dst,w\na,b,1\nb,a,2\nb,c,4\nc,c,1\nx,y,1\n")


def run_cli(line, exit_code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def test_build_applies_flags_and_reports_counts():
    stderr = run_cli("build edges.csv -o g.zarr --duplicates sum --weight-column w --shards 2").stderr
    assert "1 repeat merged" in stderr
    assert "1 self-loop dropped" in stderr
    assert read_edge_weights(mp.open_graph("g.zarr"))["a", "b"] == 3
    assert "--overwrite" in run_cli("build edges.csv -o g.zarr", 2).stderr
    assert run_cli("build edges.csv -o g.zarr --directed --overwrite -q").output == ""
    assert mp.open_graph("g.zarr").n_edges == 4


def test_verify_checks_stored_vectors(tmp_path):
    np.save("points.npy", np.arange(20.0).reshape(-1, 1) ** 2)
    run_cli("build --vectors points.npy -k 2 -o g.zarr")
    assert {(0, 1), (0, 2)} == {pair for pair in read_edge_weights(mp.open_graph("g.zarr")) if pair[0] == 0}
    run_cli("build edges.csv --vectors points.npy -o both.zarr", 2)
    mp.build("g.zarr", "copy.zarr").verify()
    (tmp_path / "copy.zarr/shards/vectors/points/c.0.0").write_bytes(b"")
    assert "vectors/points" in run_cli("verify copy.zarr", 2).stderr
    shutil.rmtree("copy.zarr/shards/vectors")
    assert "vectors is missing" in run_cli("verify copy.zarr", 2).stderr


def test_info_prints_statistics_and_writes_plot(tmp_path):
    run_cli("build edges.csv -o g.zarr --shards 2")
    info = json.loads(run_cli("info g.zarr --json").stdout)
    assert (info["nodes"], info["stored_edges"], info["report"]["components"]) == (5, 6, 2)
    assert "Ghosts" in run_cli("info g.zarr --plot pattern.png").stdout
    assert (tmp_path / "pattern.png").read_bytes().startswith(b"\x89PNG")
    run_cli("info g.zarr --plot edges.csv", 2)


def test_verify_names_missing_file(tmp_path):
    run_cli("build edges.csv -o g.zarr")
    assert "is intact" in run_cli("verify g.zarr").stdout
    (tmp_path / "g.zarr/shards/00000/weights/c.0").unlink()
    assert "weights/c.0 is missing" in run_cli("verify g.zarr", 2).stderr


@pytest.mark.parametrize(
    "line", ["info absent", "verify edges.csv", "verify .", "build absent.csv -o g.zarr"]
)
def test_invalid_path_exits_with_code_2(line, tmp_path):
    assert run_cli(line, 2).stderr.startswith("Error: ")
    assert [file.name for file in tmp_path.iterdir()] == ["edges.csv"]
