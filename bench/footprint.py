"""Peak memory of the default call, and the time to label a small file from the shell."""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import measureprop as mp
from bench import graphs
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes, reset_peak_memory

GRAPHS = ["knn:2e6:2", "knn:2e6:10", "power_law:2e6:10", "knn:3e5:64"]


def measure_peak_memory(name):
    """What the call adds to a process that holds the matrix and has loaded its kernels."""
    small, truth = graphs.make_knn_graph(20_000, 10)
    mp.propagate(small, graphs.get_seed_labels(truth, graphs.draw_seeds(truth, "1%")), ordering="rcm")
    matrix, truth = graphs.load_named_graph(name)
    seeds = graphs.get_seed_labels(truth, graphs.draw_seeds(truth, "0.1%"))
    before = read_memory_bytes("VmRSS")
    reset_peak_memory()
    result = mp.propagate(matrix, seeds)
    added = read_memory_bytes() - before
    needed = (
        matrix.data.nbytes
        + matrix.indices.nbytes
        + matrix.indptr.nbytes
        + 12 * len(truth) * len(result.classes)
    )
    return [name, result.summary["precision"], added / 1e6, needed / 1e6, added / needed]


def time_startup(directory, repeats):
    matrix, truth = graphs.make_knn_graph(3000, 10)
    edges, rows = sp.triu(matrix, format="coo"), graphs.draw_seeds(truth, "1%")
    table = np.column_stack([edges.row, edges.col, edges.data])
    np.savetxt(directory / "edges.csv", table, "n%d,n%d,%g", header="source,target,weight", comments="")
    np.savetxt(
        directory / "seeds.csv",
        np.column_stack([rows, truth[rows]]),
        "n%d,c%d",
        header="id,label",
        comments="",
    )
    commands = (
        ["-m", "measureprop", "label", "edges.csv", "--seeds", "seeds.csv", "-o", "labels.csv"],
        ["-c", "import sklearn.semi_supervised"],
    )
    own_seconds, peer_seconds = (
        measure_best_time(
            lambda c=c: subprocess.run([sys.executable, *c], cwd=directory, check=True, capture_output=True),
            repeats,
        )[0]
        for c in commands
    )
    return [own_seconds, peer_seconds, own_seconds / peer_seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS, help=graphs.load_named_graph.__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="Of the start-up.")
    args = parser.parse_args()
    print_header("graph", "precision", "peak MB", "graph + 3 fields, MB", "ratio")
    for name in args.graphs:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print_row(pool.apply(measure_peak_memory, [name]))
    print()
    print_header("label 3,000 nodes, s", "import sklearn.semi_supervised, s", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        print_row(time_startup(Path(directory), args.repeats))


if __name__ == "__main__":
    main()
