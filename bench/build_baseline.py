"""The build from edge files beside another version of measureprop, at several thread counts.

    git worktree add ../release 87bfa38
    python -m bench.build_baseline ../release [--nodes 1e7] [--ids text] [--threads 2 16] [--repeats 2]

Each build runs in a new process, and the versions alternate. The first run of a version may compile kernels,
so each cell is the best of the repeats. Every store must have the generated graph's size.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from bench.build import generate_inputs
from bench.common import get_processor_name, print_header, print_row
from bench.graphs import CACHE

# It uses only public names, so that it runs under any version.
WORKER_SOURCE = """
import sys, time
import measureprop as mp
build, (edges, store, memory, threads, n_nodes) = mp.build, sys.argv[1:]
wall_start, cpu_start = time.perf_counter(), time.process_time()
graph = build(edges, store, memory=memory, threads=int(threads))
seconds = [time.perf_counter() - wall_start, time.process_time() - cpu_start]
assert (graph.n_nodes, graph.n_edges) == (int(n_nodes), 2 * graph.report["edges_read"])
print([*seconds, float(graph.ghost_counts.sum() / graph.n_nodes)])
"""


def time_build(checkout, directory, threads, args):
    """Return the wall-clock seconds, processor seconds and ghosts per node of one build."""
    shutil.rmtree(store := directory / "graph.zarr", ignore_errors=True)
    arguments = map(str, [directory / "edges", store, args.memory, threads, int(args.nodes)])
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-c", WORKER_SOURCE, *arguments]
    return json.loads(subprocess.check_output(command, cwd=checkout, env=environment))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("baseline", type=Path, help="a checkout of the other version")
    parser.add_argument("--nodes", type=float, default=1e7)
    parser.add_argument("--ids", choices=("integer", "text"), default="integer")
    parser.add_argument("--memory", default="20GiB")
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--directory", type=Path, default=CACHE)
    args = parser.parse_args()
    directory = generate_inputs(args, "parquet", args.ids).resolve()
    checkouts = args.baseline.resolve(), Path(__file__).resolve().parents[1]
    print(f"Processor: {get_processor_name()}; {int(args.nodes):,} nodes\n")
    print_header(
        "threads",
        "baseline, s",
        "this version, s",
        "speed-up",
        "in CPU time",
        "ghosts per node: baseline; this",
    )
    for threads in args.threads:
        runs = [
            [time_build(path, directory, threads, args) for path in checkouts] for _ in range(args.repeats)
        ]
        old, new = (min(times) for times in zip(*runs, strict=True))
        print_row([threads, old[0], new[0], old[0] / new[0], old[1] / new[1], f"{old[2]:.3f}; {new[2]:.3f}"])


if __name__ == "__main__":
    main()
