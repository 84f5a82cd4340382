"""The fixed cost of a sweep: its time on a graph of one tile per shard, with every thread made to take part.

The time includes Python, waking the threads and the kernels. The CPU time is that of all threads.
"""

import argparse
import statistics
import time
from unittest import mock

import numpy as np
import scipy.sparse as sp

from bench.common import get_processor_name, measure_best_time, print_header, print_row
from measureprop.api.prepare import prepare_problem
from measureprop.core.threads import use_threads
from measureprop.engine.cpu import binding
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine


def time_sweep(shard_count, threads, repeats):
    """The median seconds of a p-step, and its mean CPU seconds."""
    n = 16 * shard_count
    path = sp.diags_array([np.ones(n - 1)] * 2, offsets=[-1, 1], format="csr")
    problem = prepare_problem(path, {row: row for row in range(10)}, shards=shard_count, accelerate=False)
    with use_threads(threads), mock.patch.object(binding, "MIN_WORK_PER_THREAD", 1):
        engine = Engine(problem.graph, problem.seeds, LocalExecutor(problem.graph))
        state = problem.method.initialize_state(engine)
        problem.method.run_iteration(engine, state)
        start_time = time.process_time()
        runs = [measure_best_time(lambda: problem.method.update_p(engine, state), 1) for _ in range(repeats)]
        cpu_seconds = (time.process_time() - start_time) / repeats
    assert len({sums["objective"] for _, sums in runs}) == 1, "The sweeps disagree."
    return statistics.median(seconds for seconds, _ in runs), cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", default=["1:1", "128:1", "128:2", "128:64"], help="SHARDS:THREADS"
    )
    parser.add_argument("--repeats", type=int, default=1000)
    arguments = parser.parse_args()
    print(f"Processor: {get_processor_name()}\n")
    print_header("shards", "threads", "µs", "CPU µs")
    for case in arguments.cases:
        shard_count, threads = map(int, case.split(":"))
        times = time_sweep(shard_count, threads, arguments.repeats)
        print_row([shard_count, threads, *(1e6 * seconds for seconds in times)])


if __name__ == "__main__":
    main()
