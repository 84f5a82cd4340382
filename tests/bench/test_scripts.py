"""Every benchmark script runs at a tiny size and prints its result. No timing is checked."""

import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from sklearn.neighbors import kneighbors_graph

ROOT = Path(__file__).parents[2]

# Each command line, and the peer libraries of the extra `bench` that it needs.
COMMANDS = {
    "accuracy peers --data {data} --graphs cora --seedings 10% --draws 0": ["graphlearning", "sknetwork"],
    "append --nodes 3000 --repeats 1": [],
    "baseline {root} knn:1e3:3 --seeds 1% --repeats 1": [],
    "build text --nodes 2000": [],
    "build typed --nodes 2000 --repeats 1": [],
    "build_baseline {root} --nodes 3000 --repeats 1": [],
    "cluster --nodes 3000 --max-iter 3 --repeats 1": [],
    "convergence knn:3e3:3 grid:1e3:2 generated:2e3": [],
    "decision edges --data {data} --graphs cora --prior-graphs chapelle_usps --seedings 10% --draws 0": [
        "graphlearning"
    ],
    "example --output-directory {output}": [],
    "faults --first-job 2 --jobs 3": ["moto"],
    "features knn:3e3:3 --width 8 --seeds 1% --repeats 1": [],
    "fit_prior --data {data} --graphs cora chapelle_usps --output {output}/prior.json": [],
    "footprint knn:3e3:3 --repeats 1": [],
    "generate {output}/graph --nodes 1000": [],
    "interfaces --sections csv --csv-nodes 2000 --csv-repeats 1": [],
    "iteration knn:3e3:3": ["graphblas"],
    "methods peers --nodes 1000 --only scikit-learn": [],
    "namespaces --nodes 3000 --max-iter 6": [],
    "ordering --graphs knn:3e3 --repeats 1": [],
    "paper --data {data} --sets chapelle_bci": ["graphlearning"],
    "plots --output-directory {output}": [],
    "ranking accuracy --data {data} --graphs cora --draws 1": [],
    "reading --edges 500 --rows 500 --repeats 1": [],
    "scale --nodes 2000": [],
    "shapes --nodes 2000 --shapes gzip --repeats 1": [],
    "streaming --nodes 3000 --max-iter 2 --field-fractions": [],
    "suggest prepare --graph knn:1e3:3 --scratch {output}": [],
    "sweep_overhead 4:3 --repeats 2": [],
    "thesis winnow --data {data} --draws 2": [],
    "thesis_scale flow -n 500": [],
    "vector_code --targets neon --classes 10": [],
    "update --nodes 20000 --repeats 1": [],
    "vectors blocks --rows 2000": [],
    "whole_call knn:1e3:3 --seeds 1% --peers 'spreading 0.99'": [],
}


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Synthetic files with the names and keys of the real data sets."""
    directory, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    y = np.arange(150) % 2
    X = rng.normal(size=(150, 3)) + 2 * y[:, None]
    edges = np.transpose(kneighbors_graph(X, 8).nonzero())
    np.savez(directory / "cora.npz", edges=edges, y=y)
    splits = {f"labeled_{count}": np.arange(count) + np.array([[0], [20]]) for count in (10, 100)}
    for name in "chapelle_bci", "chapelle_digit1", "chapelle_usps", "congress_votes", "credit", "wisconsin":
        np.savez(directory / f"{name}.npz", X=X, y=y, **splits)
    return directory


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


def test_every_script_has_a_command():
    scripts = {file.stem for file in ROOT.glob("bench/*.py") if '__name__ == "__main__"' in file.read_text()}
    assert scripts == {command.split()[0] for command in COMMANDS}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_script_produces_output(command, data_directory, cache_directory, tmp_path, monkeypatch):
    for library in COMMANDS[command]:
        if find_spec(library) is None:
            pytest.skip(f"{library} is not installed")
    if command.startswith("namespaces") and (os.geteuid() or not shutil.which("ip")):
        pytest.skip("network namespaces need root and iproute2")
    monkeypatch.setenv("MEASUREPROP_BENCH_CACHE", str(cache_directory))
    if command.startswith("namespaces"):
        monkeypatch.setenv("MEASUREPROP_PATIENCE_SECONDS", "4")
    paths = {"data": data_directory, "root": ROOT, "output": tmp_path}
    name, *arguments = (argument.format(**paths) for argument in shlex.split(command))
    process = subprocess.run(
        [sys.executable, "-m", f"bench.{name}", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert len(process.stdout.splitlines()) > 2 or any(tmp_path.iterdir())
