"""The whole call beside another version of measureprop: time, iterations, accuracy and agreement.

    git worktree add ../release 87bfa38
    python -m bench.baseline ../release [GRAPH ...] [--data DIRECTORY] [--seeds 0.1%] [--options JSON]

Each version runs in its own process. The two alternate, after one warm-up call of each.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from bench import graphs
from bench.accuracy import get_scored_mask
from bench.common import get_processor_name, print_header, print_row

GRAPHS = ["knn:3e3:10", "knn:3e5:10", "knn:1e5:48", "power_law:3e5:10"]

# It uses only public names, so that it runs under any version. Each input line requests one timed call.
WORKER_SOURCE = """
import json, sys, time
import numpy as np, scipy.sparse as sp, measureprop as mp
for line in sys.stdin:
    matrix_file, seed_pairs, options, output_file = json.loads(line)
    matrix, seeds = sp.load_npz(matrix_file), dict(seed_pairs)
    start_time = time.perf_counter()
    result = mp.propagate(matrix, seeds, **options)
    labels = result.labels
    seconds = time.perf_counter() - start_time
    if output_file:
        labels = np.array([-1 if label is None else label for label in labels.tolist()])
        np.savez(output_file, labels=labels, scores=result.scores, iterations=result.n_iter)
    print(seconds, flush=True)
"""


@contextlib.contextmanager
def start_worker(checkout):
    """Yield a function that times one call under the measureprop of the directory `checkout`."""
    checkout = Path(checkout).resolve()
    with subprocess.Popen(
        [sys.executable, "-c", WORKER_SOURCE],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def time_call(*request):
            print(json.dumps(request), file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield time_call


def compare_versions(workers, name, args, directory):
    """Return the table row of the graph `name`. `workers` are the baseline's and this checkout's."""
    matrix, truth = graphs.load_named_graph(name, args.data)
    rows = graphs.draw_seeds(truth, args.seeds)
    sp.save_npz(matrix_file := f"{directory}/matrix.npz", matrix, compressed=False)
    request = matrix_file, list(graphs.get_seed_labels(truth, rows).items()), args.options
    outputs = []
    for time_call in workers:
        time_call(*request, output_file := f"{directory}/output.npz")
        with np.load(output_file) as arrays:
            outputs.append(dict(arrays))
    repeats = [[time_call(*request, None) for time_call in workers] for _ in range(args.repeats)]
    baseline_seconds, seconds = np.min(repeats, axis=0).tolist()
    baseline, current = outputs
    scored = get_scored_mask(truth, rows)
    return [
        *(name, 1e3 * baseline_seconds, 1e3 * seconds, baseline_seconds / seconds),
        *(int(output["iterations"]) for output in outputs),
        *(f"{np.mean((output['labels'] == truth)[scored]):.3f}" for output in outputs),
        f"{np.mean(baseline['labels'] == current['labels']):.2%}",
        float(np.nanmax(np.abs(baseline["scores"] - current["scores"]))),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("baseline", help="A checkout of the other version.")
    parser.add_argument("graphs", nargs="*", default=GRAPHS, help=graphs.load_named_graph.__doc__)
    parser.add_argument("--data", help="The directory of the real graphs.")
    parser.add_argument("--seeds", default="0.1%")
    parser.add_argument("--options", type=json.loads, default={}, help="Keywords of propagate, as JSON.")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"{get_processor_name()}, {args.seeds} seeds\n")
    print_header(
        *("graph", "baseline ms", "ms", "speed-up", "baseline iterations", "iterations"),
        *("baseline accuracy", "accuracy", "equal labels", "maximum score difference"),
    )
    with (
        start_worker(args.baseline) as baseline,
        start_worker(Path(__file__).parent.parent) as current,
        tempfile.TemporaryDirectory() as directory,
    ):
        for name in args.graphs:
            print_row(compare_versions((baseline, current), name, args, directory))


if __name__ == "__main__":
    main()
