"""The full run from the shell: shuffled edge files, to a store, to a label file.

Memory is the largest sum of the resident sizes of a command's processes, and disk the largest size
of the directory, input included; both are sampled. Everything but the input is deleted at the end.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bench.build import generate_inputs, watch_disk
from bench.common import print_header, print_row
from bench.generate import compute_true_classes
from bench.graphs import CACHE
from measureprop.core.limits import format_bytes

DISK_BYTES_PER_NODE = 450


def run_command(directory, *arguments):
    """Run a command. Returns its seconds, its peak memory and what it printed."""
    start_time, peak = time.perf_counter(), 0
    with open(directory / "log.txt", "w") as log:
        process = psutil.Popen([sys.executable, "-m", "measureprop", *arguments], cwd=directory, stderr=log)
        while True:
            with suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                code = process.wait(0.25)
                break
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(member.memory_info().rss for member in [process, *process.children(True)])
                )
    printed = (directory / "log.txt").read_text()
    assert code == 0, printed[-2000:]
    return time.perf_counter() - start_time, peak, printed


def compute_accuracy(file, n):
    correct_count = scored_count = 0
    for batch in pq.ParquetFile(file).iter_batches(2**20, columns=["id", "label", "status"]):
        batch = batch.filter(pc.not_equal(batch["status"], "seed"))
        label = batch["label"].cast("int8").fill_null(-1)
        correct_count += int((label.to_numpy() == compute_true_classes(batch["id"], n)).sum())
        scored_count += len(batch)
    return correct_count / scored_count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=float, default=1e7)
    parser.add_argument("--ids", choices=("integer", "text"), default="integer")
    parser.add_argument("--memory", default="18GiB", help="The budget of each process.")
    parser.add_argument("--workers", help="Run on this many local dask workers.")
    parser.add_argument("--directory", type=Path, default=CACHE)
    args = parser.parse_args()
    args.directory.mkdir(exist_ok=True)
    if shutil.disk_usage(args.directory).free < DISK_BYTES_PER_NODE * args.nodes:
        sys.exit(f"This needs {format_bytes(DISK_BYTES_PER_NODE * args.nodes)} free in {args.directory}.")
    directory = generate_inputs(args, "parquet", args.ids)
    resource_flags = ["--memory", args.memory, *(["--workers", args.workers] if args.workers else [])]
    label = ["--seeds", "seeds.csv", "-o", "labels.parquet", "--summary", "summary.json", "--run-dir", "run"]
    try:
        with watch_disk(directory) as sizes:
            build_seconds, build_peak, printed = run_command(
                directory, "build", "edges", "-o", "scale.zarr", *resource_flags
            )
            label_seconds, label_peak, _ = run_command(
                directory, "label", "scale.zarr", *label, *resource_flags
            )
        summary = json.loads((directory / "summary.json").read_text())
        graph, seconds = summary["graph"], summary["seconds"]
        rows = {
            "build, s": build_seconds,
            "its phases": next(line[4:].strip() for line in printed.splitlines() if line.startswith("Time")),
            "label, s": label_seconds,
            **{f"  {name}, s": phase_seconds for name, phase_seconds in seconds.items()},
            "iterations; precision": f"{summary['iterations']}; {summary['precision']}",
            "ns per edge and iteration": 1e9
            * seconds["solve"]
            / summary["iterations"]
            / graph["stored_edges"],
            "peak memory: build; label": f"{format_bytes(build_peak)}; {format_bytes(label_peak)}",
            "plan": summary["memory"],
            "workers": summary.get("workers", ""),
            "checkpoints": summary["checkpoints"],
            "peak disk": format_bytes(max(sizes)),
            "accuracy": f"{compute_accuracy(directory / 'labels.parquet', int(args.nodes)):.2%}",
        }
        print_header(f"{graph['nodes']:,} nodes, {graph['stored_edges']:,} stored edges", "")
        for row in rows.items():
            print_row(row)
    finally:
        for name in ("scale.zarr", "run"):
            shutil.rmtree(directory / name, ignore_errors=True)
        for name in ("labels.parquet", "summary.json", "log.txt"):
            (directory / name).unlink(missing_ok=True)


if __name__ == "__main__":
    main()
