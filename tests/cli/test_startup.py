"""A small job imports no library whose import time exceeds its run time."""

import subprocess
import sys

from measureprop import build, propagate

SCRIPT = """
import sys
from measureprop.cli.main import main

def check_imports(source, *others):
    for name in {"pandas", "scipy.linalg", "dask", "zarr", "sklearn", *others} & sys.modules.keys():
        print(f"Heavy: {source} imported {name}")

for graph in ("edges.csv", "graph.zarr"):
    main(["label", graph, "--seeds", "seeds.csv", "-o", f"{graph}.labels.csv"], standalone_mode=False)
    check_imports(graph, "scipy.sparse")

import numpy as np, scipy.sparse, measureprop

path = scipy.sparse.csr_array(np.eye(4, k=1) + np.eye(4, k=-1))
assert measureprop.propagate(path, {0: "x", 3: "y"}).labels.tolist() == ["x", "x", "y", "y"]
check_imports("a matrix")
"""


def test_labeling_imports_no_heavy_library(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\n1,2\n2,3\n3,four\n")
    (tmp_path / "seeds.csv").write_text("id,label\n1,x\n3,y\nabsent,y\n")
    build([(1, 2), (2, 3), (3, 4)], tmp_path / "graph.zarr")
    for _ in range(2):  # Compiling imports scipy.linalg, so the first run may only fill the cache.
        run = subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        if not (heavy := [line for line in run.stdout.splitlines() if line.startswith("Heavy")]):
            break
    assert not heavy
    assert len(list(tmp_path.glob("*.labels.csv"))) == 2


def test_inspection_commands_do_not_import_numba(tmp_path):
    propagate(build([(1, 2), (2, 3)], tmp_path / "graph.zarr"), {1: "x", 3: "y"}, run_dir=tmp_path / "run")
    script = """
import sys
from measureprop.cli.main import main
for line in ("status run", "cancel run", "verify graph.zarr", "info graph.zarr"):
    main(line.split(), standalone_mode=False)
assert "numba" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
