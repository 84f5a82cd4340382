"""Time and peak memory of a run whose edges stream, or whose fields spill, against a resident one.

    python -m bench.streaming [--nodes 1e7] [--max-iter 20]

Each case is a fresh process that labels a stored graph and writes a Parquet file. The budgets are
the interpreter, the fields and a quarter of the edges; and the interpreter and a fraction of the fields.
"""

import argparse
import hashlib
import multiprocessing
import shutil
import statistics
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import measureprop as mp
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes
from bench.generate import generate_graph
from bench.graphs import CACHE
from measureprop.cluster.memory import INTERPRETER_BYTES


def build_stored_job(n_nodes, scratch):
    """The store and the seed file of a graph from `bench.generate`, made once under `scratch`."""
    directory = Path(scratch) / f"stored-{n_nodes}"
    if not (directory / "ready").exists():
        shutil.rmtree(directory, ignore_errors=True)
        generate_graph(directory, n_nodes)
        mp.build(str(directory / "edges" / "*"), directory / "graph.zarr")
        shutil.rmtree(directory / "edges")
        (directory / "ready").touch()
    return str(directory / "graph.zarr"), str(directory / "seeds.csv")


def make_job_parser(description, n_nodes):
    """The options that the benchmarks on a stored graph share."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("--nodes", type=lambda text: int(float(text)), default=n_nodes)
    parser.add_argument("--max-iter", type=int, default=20)
    parser.add_argument("--scratch", default=CACHE, help="where the graph is kept")
    return parser


def get_iteration_seconds(result):
    """The median, since the first iteration also reads the shards."""
    return statistics.median(record["seconds"] for record in result.history)


def _run_job(job, max_iter, budget_bytes):
    warnings.simplefilter("ignore", mp.ConvergenceWarning)
    seconds, result = measure_best_time(lambda: mp.propagate(*job, max_iter=max_iter, memory=budget_bytes), 1)
    with tempfile.TemporaryDirectory() as directory:
        result.write(Path(directory) / "labels.parquet")
    peak_bytes, labels = read_memory_bytes(), hashlib.sha256()
    for arrays in result.shard_arrays:
        labels.update(arrays["label"])
    return result.summary["memory"][0], seconds, get_iteration_seconds(result), peak_bytes, labels.digest()


def main():
    parser = make_job_parser(__doc__, 10**7)
    parser.add_argument("--field-fractions", type=float, nargs="*", default=[0.85, 0.25])
    args = parser.parse_args()
    job = build_stored_job(args.nodes, args.scratch)

    def run_in_subprocess(budget_bytes):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_run_job, job, args.max_iter, budget_bytes).result()

    plan, base_seconds, base_iteration_seconds, _, expected_digest = resident = run_in_subprocess(None)
    budgets = {"resident": None, "streamed": plan["field_bytes"] + plan["edge_bytes"] // 4}
    budgets |= {
        f"{fraction:.0%} of the fields": int(fraction * plan["field_bytes"])
        for fraction in args.field_fractions
    }
    print_header(
        *("case", "resident shards", "spilled", "budget MB", "estimate MB", "peak MB"),
        *("s per iteration", "ratio", "s in all", "ratio"),
    )
    for case, available_bytes in budgets.items():
        budget_bytes = available_bytes and INTERPRETER_BYTES + available_bytes
        try:
            outcome = run_in_subprocess(budget_bytes) if available_bytes else resident
        except mp.InputError:
            print_row([case, "does not fit", *"-" * 8])
            continue
        plan, seconds, seconds_per_iteration, peak_bytes, labels = outcome
        assert labels == expected_digest, f"{case} gives other labels"
        residency = f"{plan['resident_shards']} of {plan['n_shards']}", ", ".join(plan["spilled"]) or "none"
        sizes = (
            size // 10**6 if size else "-" for size in (budget_bytes, plan["estimate_bytes"], peak_bytes)
        )
        print_row(
            [
                case,
                *residency,
                *sizes,
                seconds_per_iteration,
                seconds_per_iteration / base_iteration_seconds,
                seconds,
                seconds / base_seconds,
            ]
        )


if __name__ == "__main__":
    main()
