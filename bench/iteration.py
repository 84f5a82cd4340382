"""One plain iteration against scipy, GraphBLAS and the memory's speed, all on the same node order.

With ``--to-bound``, the whole solve against the plain iteration in scipy instead.
"""

import argparse
import warnings

import numpy as np

import measureprop as mp
from bench import graphs
from bench.common import get_processor_name, measure_best_time, print_header, print_row
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.methods.mincut.matrix import assemble_matrix
from measureprop.partition.in_memory.matrix import build_from_matrix

GRAPHS = [f"{kind}:2e6:{m}" for kind in ("knn", "power_law") for m in (2, 10, 64)]


def iterate_with_scipy(matrix, r, mu, nu, alpha):
    """Yield (p, bound, objective) of the paper's iteration, in float32."""
    m, degree = r.shape[1], np.asarray(matrix.sum(axis=1)).reshape(-1, 1) + alpha
    gamma, weight = nu + mu * degree, r.sum(axis=1, keepdims=True) + mu * degree
    log_q, constant = np.full_like(r, -np.log(m)), r.sum(dtype=float) * np.log(m)
    while True:
        log_p = (matrix @ log_q + alpha * log_q) * (mu / gamma)
        log_p -= log_p.max(axis=1, keepdims=True)
        p = np.exp(log_p)
        total = p.sum(axis=1, keepdims=True)
        p /= total
        q = (r + mu * (matrix @ p + alpha * p)) / weight
        log_q, before = np.log(q), log_q
        bound = (weight[:, 0] * (log_q - before).max(axis=1)).sum(dtype=float)

        def compute_objective(p=p, q=q, log_p=log_p, log_q=log_q, total=total):
            of_p = np.einsum("ij,ij->i", p, log_p) - np.log(total[:, 0] / m)
            of_q = np.einsum("ij,ij->i", q, log_q) + np.log(m)
            return constant + (gamma[:, 0] * of_p - weight[:, 0] * of_q).sum(dtype=float)

        yield p, bound, compute_objective


def time_graphblas(matrix, m):
    """The two products alone, with no exp, log or bound."""
    import graphblas as gb

    gb.ss.config["nthreads"] = get_thread_count()
    weights = gb.io.from_scipy_sparse(matrix)
    field = gb.Matrix.from_dense(np.random.default_rng(0).random((matrix.shape[0], m), np.float32))
    product = field.dup()

    def multiply_twice():
        for _ in range(2):
            product(gb.binary.plus) << weights.mxm(field)  # Adding into a full matrix is its fast path.
            product.wait()

    return measure_best_time(multiply_twice)[0]


def measure_copy_bandwidth():
    """Bytes read plus bytes written per second, by all threads."""
    source = np.ones((get_thread_count(), 2**26), np.float32)
    target = source.copy()
    seconds, _ = measure_best_time(
        lambda: map_on_threads(lambda k: np.copyto(target[k], source[k]), range(len(source))), 5
    )
    return 2 * source.nbytes / seconds


def build_ordered_problem(name, data):
    """The graph in the product's order, both as a Graph and as a matrix, with its seeds in both forms."""
    matrix, truth = graphs.load_named_graph(name, data)
    rows = graphs.draw_seeds(truth, "0.1%")
    classes, labels = np.unique(truth[rows], return_inverse=True)
    graph = build_from_matrix(matrix)
    ordered = assemble_matrix(graph).astype(np.float32)
    ordered.indices, ordered.indptr = ordered.indices.astype(np.int32), ordered.indptr.astype(np.int32)
    r = np.zeros((graph.n_nodes, len(classes)), np.float32)
    r[graph.lookup_nodes(rows), labels] = 1
    return graph, graphs.get_seed_labels(truth, rows), ordered, r


def time_iteration(name, data):
    graph, seeds, matrix, r = build_ordered_problem(name, data)
    result = mp.propagate(graph, seeds, accelerate=False, max_iter=12, degree_power=0)
    own_seconds = min(record["seconds"] for record in result.history)
    parameters = {key: float(result.summary["parameters"][key]) for key in ("mu", "nu", "alpha")}
    iterations = iterate_with_scipy(matrix, r, **parameters)
    scipy, (_, bound, _) = measure_best_time(lambda: next(iterations), 2)
    assert np.isclose(bound, result.history[1]["bound"], rtol=0.02), "The two iterations disagree."
    graphblas = time_graphblas(matrix, r.shape[1])
    # Each sweep reads the edges. The p-step reads log q and writes p; the q-step reads both and writes log q.
    size_bytes = 2 * (graph.n_edges * (4 + 4 * graph.weighted) + 8 * graph.n_nodes) + 5 * r.nbytes
    stream = size_bytes / measure_copy_bandwidth()
    times = [1e3 * seconds for seconds in (own_seconds, scipy, graphblas, stream)]
    return [
        name,
        graph.report["ordering"],
        *times,
        scipy / own_seconds,
        graphblas / own_seconds,
        own_seconds / stream,
    ]


def time_solve(name, data):
    graph, seeds, matrix, r = build_ordered_problem(name, data)
    own_seconds, result = measure_best_time(lambda: mp.propagate(graph, seeds, degree_power=0))
    parameters = {key: float(result.summary["parameters"][key]) for key in ("mu", "nu", "alpha")}

    def solve_with_scipy():
        for count, (_, bound, objective) in enumerate(iterate_with_scipy(matrix, r, **parameters), 1):
            if bound <= 1e-3 * result.objective:  # Knowing the objective spares scipy its cost.
                return count, objective()
        return None

    scipy, (count, objective) = measure_best_time(solve_with_scipy, 1)
    assert np.isclose(objective, result.objective, rtol=0.02), "The two optima disagree."
    return [name, result.n_iter, own_seconds, count, scipy, scipy / own_seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="*", default=GRAPHS, help=graphs.load_named_graph.__doc__)
    parser.add_argument("--data", help="The directory of real graphs.")
    parser.add_argument("--to-bound", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", mp.ConvergenceWarning)
    print(f"Processor: {get_processor_name()}\n")
    if arguments.to_bound:
        print_header("graph", "iterations", "s", "scipy iterations", "scipy s", "times faster")
    else:
        times = ("ms", "scipy ms", "GraphBLAS ms", "streaming ms")
        print_header("graph", "order", *times, "× scipy", "× GraphBLAS", "÷ streaming")
    for name in arguments.graphs:
        print_row((time_solve if arguments.to_bound else time_iteration)(name, arguments.data))


if __name__ == "__main__":
    main()
