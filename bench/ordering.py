"""Each ordering against shuffled order: its cost, the time of an iteration, and the ghost rows.

    python -m bench.ordering [--graphs knn:2e6 power_law:2e6 facebook_pages] [--data DIRECTORY] [--metis]
    python -m bench.ordering --lattice 100

The cost is the whole way from the matrix to the graph, less that of the shuffled order, so it
includes copying the edges. Iterations are plain ones, in memory, on one shard. The two "auto"
rows, for 1 and 16 shards, share the iteration time of the order that they chose.

`--lattice SIDE` instead times the streamed order alone, on a shuffled lattice of SIDE^4 nodes.
"""

import argparse
import functools
import time
import warnings

import numpy as np

import measureprop as mp
from bench import graphs
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes, reset_peak_memory
from measureprop.ordering.blocks import BlockedPattern, invert_permutation
from measureprop.ordering.components import find_components
from measureprop.ordering.selection import compute_ordering
from measureprop.partition.balance import choose_shard_count
from measureprop.partition.in_memory.matrix import build_from_matrix
from measureprop.partition.locality import compute_locality_statistics
from measureprop.partition.options import BuildOptions

SHARDS = 16
METHODS = ("none", "greedy", "rcm", "cluster")


def load_shuffled_graph(name, data, n_classes):
    if ":" in name:
        return graphs.load_named_graph(f"{name}:{n_classes}")
    matrix, truth = graphs.load_real_graph(data, name)
    rows = np.random.default_rng(0).permutation(len(truth))
    return matrix[rows][:, rows].sorted_indices(), truth[rows]


def time_iteration(graph, seeds):
    """The median over a run of plain iterations."""
    count = min(max(10**8 // graph.n_edges, 5), 40)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mp.ConvergenceWarning)
        result = mp.propagate(graph, seeds, accelerate=False, max_iter=count)
    return float(np.median([step["seconds"] for step in result.history]))


def compute_ghosts_per_node(graph):
    return compute_locality_statistics(graph.with_shard_count(SHARDS))["ghost_rows_per_node"]


def compare_orderings(name, matrix, truth, repeats):
    seeds = graphs.get_seed_labels(truth, graphs.draw_seeds(truth, "0.1%"))
    build = functools.partial(build_from_matrix, matrix)
    built = {
        method: measure_best_time(lambda m=method: build(BuildOptions(ordering=m)), repeats)
        for method in METHODS
    }
    # Interleave the orderings, so that machine noise affects all of them equally.
    rounds = [[time_iteration(graph, seeds) for _, graph in built.values()] for _ in range(repeats + 1)]
    iterations = dict(zip(built, np.min(rounds, axis=0).tolist(), strict=True))

    def print_ordering(label, seconds, graph):
        iteration = iterations[graph.report["ordering"]]
        cost, saved = max(seconds - built["none"][0], 0.0), iterations["none"] - iteration
        break_even_iterations = cost / saved if saved > 0.05 * iterations["none"] else "–"
        timings = [
            1e3 * cost,
            cost / iteration,
            1e3 * iteration,
            iterations["none"] / iteration,
            break_even_iterations,
        ]
        print_row([name, label, *timings, compute_ghosts_per_node(graph)])

    for method in METHODS:
        print_ordering("shuffled" if method == "none" else method, *built[method])
    for shards in (1, SHARDS):
        seconds, graph = measure_best_time(lambda n=shards: build(BuildOptions(shards=n)), repeats)
        print_ordering(f"auto for {shards}: {graph.report['ordering']}", seconds, graph)


def time_metis(name, matrix):
    import pymetis

    start_time = time.perf_counter()
    pattern = pymetis.CSRAdjacency(matrix.indptr, matrix.indices)
    parts = np.asarray(pymetis.part_graph(SHARDS, pattern, vweights=np.diff(matrix.indptr) + 1)[1])
    seconds = time.perf_counter() - start_time
    readers = np.repeat(parts, np.diff(matrix.indptr))
    outside = readers != parts[matrix.indices]
    ghosts = len(np.unique(matrix.indices[outside].astype(np.int64) * SHARDS + readers[outside]))
    print_row([name, "pymetis", 1e3 * seconds, *"––––", ghosts / len(parts)])


def time_lattice(side):
    """Order a 4-dimensional torus with one diagonal, of degree 10. Its blocks wait in memory."""
    n = side**4
    steps = np.array([1, side, side**2, side**3, side + 1])
    steps = np.concatenate([steps, -steps])
    row_of_cell = np.random.default_rng(0).permutation(n).astype(np.uint32)
    parts, start = [], 0
    for cells in np.array_split(invert_permutation(row_of_cell), max(choose_shard_count(n, 10 * n), SHARDS)):
        parts.append(
            (start, start + len(cells), row_of_cell.take(cells[:, None] + steps, mode="wrap").ravel())
        )
        start += len(cells)

    def read_block(k):
        start, stop, columns = parts[k]
        return start, stop, np.arange(0, len(columns) + 1, 10), columns

    blocks = BlockedPattern(n, 10 * n, len(parts), read_block)
    print_header("nodes", "step", "seconds", "CPU seconds", "peak bytes per node", "result")
    for name, step in (
        ("order", lambda: compute_ordering(blocks).reason),
        ("components", lambda: int(find_components(blocks).max()) + 1),
    ):
        reset_peak_memory()
        baseline_bytes, start_time = read_memory_bytes("VmRSS"), time.process_time()
        seconds, result = measure_best_time(step, 1)
        print_row(
            [
                n,
                name,
                seconds,
                time.process_time() - start_time,
                (read_memory_bytes() - baseline_bytes) / n,
                result,
            ]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", nargs="+", default=["knn:2e6", "power_law:2e6"])
    parser.add_argument("--data", help="the directory of the real graphs")
    parser.add_argument("--classes", type=int, default=10, help="of the synthetic graphs")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--metis", action="store_true", help="add pymetis, which is slow")
    parser.add_argument("--lattice", type=int, metavar="SIDE")
    args = parser.parse_args()

    for method in METHODS:  # Load the kernels.
        build_from_matrix(graphs.make_knn_graph(10_000, 10)[0], BuildOptions(ordering=method))
    if args.lattice:
        time_lattice(args.lattice)
        return
    columns = "cost, ms", "cost in iterations", "iteration, ms", "speed-up", "iterations to repay"
    print_header("graph", "order", *columns, "ghost rows per node")
    for name in args.graphs:
        matrix, truth = load_shuffled_graph(name, args.data, args.classes)
        compare_orderings(name, matrix, truth, args.repeats)
        if args.metis:
            time_metis(name, matrix)


if __name__ == "__main__":
    main()
