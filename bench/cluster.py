"""One-thread dask workers against as many threads of one process, on the same stored graph.

    python -m bench.cluster [--nodes 2e6] [--workers 2] [--max-iter 20] [--repeats 3]

The two alternate, after one warm-up run of each. The best of the repeats counts.
"""

import warnings
from functools import partial

import numpy as np
from distributed import Client, LocalCluster

import measureprop as mp
from bench.common import measure_best_time, print_header, print_row
from bench.streaming import build_stored_job, get_iteration_seconds, make_job_parser


def main():
    parser = make_job_parser(__doc__, 2 * 10**6)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    job = build_stored_job(args.nodes, args.scratch)
    warnings.simplefilter("ignore", mp.ConvergenceWarning)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=args.workers, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        executors = {"threads": {"threads": args.workers}, "workers": {"client": client}}
        runs = {name: [] for name in executors}
        for max_iter in [2] + [args.max_iter] * args.repeats:
            for name, options in executors.items():
                runs[name].append(
                    measure_best_time(partial(mp.propagate, *job, max_iter=max_iter, **options), 1)
                )
    (base_seconds, base), (_, result) = best = [
        min(runs[name][1:], key=lambda run: run[0]) for name in executors
    ]
    assert result.n_iter == base.n_iter and np.array_equal(
        result.get_column("label"), base.get_column("label")
    )

    print(f"{base.graph.n_nodes:,} nodes, {base.graph.n_shards} shards, {base.n_iter} iterations\n")
    print_header("run on", "ms per iteration", "speed", "s in all", "speed", "slowest repeat, s")
    for name, (seconds, run) in zip(executors, best, strict=True):
        iteration_time, slowest = get_iteration_seconds(run), max(seconds for seconds, _ in runs[name][1:])
        speeds = f"{get_iteration_seconds(base) / iteration_time:.0%}", f"{base_seconds / seconds:.0%}"
        print_row([f"{args.workers} {name}", 1000 * iteration_time, speeds[0], seconds, speeds[1], slowest])
    print()
    print_header("worker", "shards", "kernels ms", "exchange ms", "waiting ms", "MB received")
    for index, worker in enumerate(result.summary["workers"]):
        milliseconds = (1000 * worker[f"{phase}_seconds"] for phase in ("kernel", "exchange", "waiting"))
        totals = (*milliseconds, worker["bytes_received"] / 1e6)
        print_row([index, worker["shards"], *(total / result.n_iter for total in totals)])


if __name__ == "__main__":
    main()
