"""Time an update after 1% new edges, beside a cold run on the same store.

    python -m bench.update [--nodes 1e6 1e7] [--repeats 3]

The graphs are those of `bench.append`. Each run starts from the stores and ends with a result in a run
directory. `label` has the generator's 0.1% seeds, and `rank` has 20 seeds of one class.
"""

import argparse
import csv
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import measureprop as mp
from bench.append import split_edges
from bench.build import generate_inputs
from bench.common import get_processor_name, print_header, print_row
from bench.graphs import CACHE

RANK_SEED_COUNT = 20
TOP = 1000


def time_run(solve, run_dir):
    """Return the wall-clock seconds, the CPU seconds and the result."""
    shutil.rmtree(run_dir, ignore_errors=True)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = solve(run_dir=run_dir)
    assert result.converged
    return time.perf_counter() - wall_start, time.process_time() - cpu_start, result


def compute_agreement(cold, warm):
    """Return the fraction of equal labels, or of common nodes in the top of two rankings."""
    if isinstance(cold, mp.Ranking):
        return np.isin(warm.top(TOP)["id"], cold.top(TOP)["id"]).mean()
    return np.mean(cold.get_column("label") == warm.get_column("label"))


def compare_runs(title, solve, old, new, scratch, repeats):
    solve(old, run_dir=scratch / f"{title}-old")
    calls = {
        "cold": lambda run_dir: solve(new.path, run_dir=run_dir),
        "warm": lambda run_dir: mp.open_result(scratch / f"{title}-old").update(
            graph=new.path, run_dir=run_dir
        ),
    }
    runs = [[time_run(call, scratch / name) for name, call in calls.items()] for _ in range(repeats)]
    (cold_wall, cold_cpu, cold), (wall, cpu, warm) = (
        min(times, key=lambda run: run[0]) for times in zip(*runs, strict=True)
    )
    times = [cold_wall, wall, wall / cold_wall, cpu / cold_cpu]
    print_row(
        [
            new.n_nodes,
            title,
            *times,
            f"{cold.n_iter}; {warm.n_iter}",
            f"{compute_agreement(cold, warm):.4f}",
            len(warm.changes),
        ]
    )


def time_updates(arguments):
    directory = generate_inputs(arguments, "parquet", "integer")
    old_edges, new_edges = split_edges(directory)
    with tempfile.TemporaryDirectory(dir=directory) as name:
        scratch = Path(name)
        old = mp.build(old_edges, scratch / "old.zarr")
        new = mp.build([old, new_edges], scratch / "new.zarr")
        with open(directory / "seeds.csv") as file:
            rows = list(csv.reader(file))[1:]
        is_old = old.contains_ids(np.array([int(row[0]) for row in rows]))
        seeds = {int(id_): label for (id_, label), is_seed in zip(rows, is_old, strict=True) if is_seed}
        cases = [id_ for id_, label in seeds.items() if label == next(iter(seeds.values()))][:RANK_SEED_COUNT]
        solvers = {
            "label": lambda graph, run_dir: mp.propagate(graph, seeds, run_dir=run_dir),
            "rank": lambda graph, run_dir: mp.rank(graph, cases, run_dir=run_dir),
        }
        for title, solve in solvers.items():
            compare_runs(title, solve, old, new, scratch, arguments.repeats)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nodes", type=float, nargs="+", default=[1e6, 1e7])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--directory", type=Path, default=CACHE)
    arguments = parser.parse_args()
    print(f"Processor: {get_processor_name()}\n")
    print_header(
        "nodes",
        "command",
        "cold, s",
        "update, s",
        "ratio",
        "ratio of CPU time",
        "iterations: cold; update",
        "agreement",
        "changes",
    )
    for n_nodes in arguments.nodes:
        time_updates(argparse.Namespace(**vars(arguments) | {"nodes": n_nodes}))


if __name__ == "__main__":
    main()
