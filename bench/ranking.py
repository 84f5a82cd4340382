"""Ranking from known cases: mean average precision on real graphs, and speed against other libraries.

    python -m bench.ranking accuracy --data DATA [--graphs NAME ...] [--draws 2]
    python -m bench.ranking features --data DATA [--graphs NAME ...]
    python -m bench.ranking speed [knn:1e6:10 power_law:1e6:10] [--peers NAME ...]

Each case draws 20 seeds from one class. Average precision is over the other nodes whose class is known.
Every timed answer is checked by its residual, in the norm of `rank`'s stopping rule.
"""

import argparse
import functools
import tempfile
import time

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg
from sklearn.metrics import average_precision_score

import measureprop as mp
from bench.common import print_header, print_row
from bench.graphs import ACCURACY_SET, load_named_graph
from bench.labeled_graphs import load_features, load_graph

DAMPING = 0.95
SEED_COUNT = 20
TOL = 1e-5
MAX_CLASSES = 8  # Per graph, by descending size.
FEATURE_GRAPHS = [
    "cora",
    "citeseer",
    *(f"graphs/{name}" for name in ("acm", "actor", "cora_ml", "us_county_2016")),
]


def get_degrees(matrix):
    """Return the weighted degrees, with 1 for an isolated node."""
    degrees = matrix @ np.ones(matrix.shape[0], matrix.dtype)
    return np.where(degrees > 0, degrees, 1)


def make_restart_vector(matrix, seeds):
    return np.bincount(seeds, minlength=matrix.shape[0]) / len(seeds)


def measure_residual(matrix, seeds, pagerank):
    """Return the relative residual of the PageRank equation, in the norm weighted by 1 / degree."""
    matrix = matrix.astype(np.float64)
    degrees, source = get_degrees(matrix), (1 - DAMPING) * make_restart_vector(matrix, seeds)
    residual = source + DAMPING * (matrix @ (pagerank / degrees)) - pagerank
    return float(np.sqrt(np.sum(residual**2 / degrees) / np.sum(source**2 / degrees)))


def iterate_powers(matrix, seeds, tol=TOL):
    """Return PageRank by power iteration, and the iteration count."""
    inverse = 1 / get_degrees(matrix)
    pagerank = make_restart_vector(matrix, seeds).astype(matrix.dtype)
    source = (1 - DAMPING) * pagerank
    target = tol**2 * (source**2 @ inverse)
    for count in range(1, 2000):
        previous, pagerank = pagerank, source + DAMPING * (matrix @ (pagerank * inverse))
        if (pagerank - previous) ** 2 @ inverse <= target:
            return pagerank, count
    raise RuntimeError("The power iteration did not converge.")


def solve_by_conjugate_gradients(matrix, seeds):
    root = np.sqrt(get_degrees(matrix))
    operator = sp.linalg.LinearOperator(
        matrix.shape, lambda v: v - DAMPING * (matrix @ (v / root)) / root, dtype=matrix.dtype
    )
    source = ((1 - DAMPING) * make_restart_vector(matrix, seeds) / root).astype(matrix.dtype)
    return cg(operator, source, rtol=0.9 * TOL)[0] * root


def prepare_sknetwork(solver, matrix, seeds):
    from sknetwork.ranking import PageRank

    # Its tolerances use other norms, so power iteration gets the iteration count that `TOL` needs.
    options = (
        {"n_iter": iterate_powers(matrix, seeds)[1], "tol": 0} if solver == "piteration" else {"tol": 1e-9}
    )
    model = PageRank(damping_factor=DAMPING, solver=solver, **options)
    return lambda: model.fit_predict(matrix, weights=dict.fromkeys(seeds.tolist(), 1))


def prepare_igraph(matrix, seeds):
    import igraph

    edges = sp.triu(matrix).tocoo()
    graph, weights = (
        igraph.Graph(matrix.shape[0], np.column_stack([edges.row, edges.col])),
        edges.data.tolist(),
    )
    return lambda: np.array(
        graph.personalized_pagerank(damping=DAMPING, reset_vertices=seeds.tolist(), weights=weights)
    )


# Each returns the call to time. Converting the graph is not timed.
PEERS = {
    "scipy, power iteration": lambda matrix, seeds: lambda: iterate_powers(matrix, seeds)[0],
    "scipy, conjugate gradients": lambda matrix, seeds: lambda: solve_by_conjugate_gradients(matrix, seeds),
    "scikit-network, power iteration": functools.partial(prepare_sknetwork, "piteration"),
    "scikit-network, BiCGSTAB": functools.partial(prepare_sknetwork, "bicgstab"),
    "igraph, PRPACK": prepare_igraph,
}


def draw_cases(truth, draws):
    """Yield a class and its seeds, for each draw from each of the largest classes."""
    sizes, rng = np.bincount(truth[truth >= 0]), np.random.default_rng(0)
    for y in np.argsort(-sizes, kind="stable")[:MAX_CLASSES]:
        for _ in range(draws if sizes[y] >= 2 * SEED_COUNT else 0):
            yield y, rng.choice(np.flatnonzero(truth == y), SEED_COUNT, replace=False)


def score_ranking(truth, y, seeds, scores):
    """Return the average precision of `scores` for the class `y`."""
    is_scored = (truth >= 0) & ~np.isin(np.arange(len(truth)), seeds)
    return average_precision_score(truth[is_scored] == y, scores[is_scored])


def measure_accuracy(arguments):
    print_header(
        "graph", "cases", "base rate", "PageRank", "÷ degree", "`rank`", "cases with other parameters"
    )
    means = []
    for name in arguments.graphs:
        matrix, truth = load_named_graph(name, arguments.data)
        precisions, changed_count = [], 0
        for y, seeds in draw_cases(truth, arguments.draws):
            pagerank, ranking = (
                iterate_powers(matrix.astype(np.float64), seeds, 1e-8)[0],
                mp.rank(matrix, seeds),
            )
            by_degree = pagerank / get_degrees(matrix.astype(np.float64))
            scores = np.ones(len(truth)), pagerank, by_degree, ranking.scores  # Ties give the base rate.
            precisions.append([score_ranking(truth, y, seeds, values) for values in scores])
            parameters = ranking.summary["parameters"]
            changed_count += (parameters["damping"], parameters["degree_power"]) != (DAMPING, 1)
        means.append(np.mean(precisions, axis=0))
        print_row([name, len(precisions), *map("{:.3f}".format, means[-1]), changed_count])
    print_row(["mean", "", *map("{:.4f}".format, np.mean(means, axis=0)), ""])


def measure_features(arguments):
    """Shuffled features are a control: they carry no information, so they should cost little."""
    print_header("graph", "cases", "edges alone", "with features", "with shuffled features")
    means = []
    for name in arguments.graphs:
        (matrix, truth), features = load_graph(arguments.data, name), load_features(arguments.data, name)
        variants = None, features, features[np.random.default_rng(0).permutation(len(truth))]
        precisions = [
            [score_ranking(truth, y, seeds, mp.rank(matrix, seeds, node_features=X).scores) for X in variants]
            for y, seeds in draw_cases(truth, 1)
        ]
        means.append(np.mean(precisions, axis=0))
        print_row([name, len(precisions), *map("{:.3f}".format, means[-1])])
    print_row(["mean", "", *map("{:.3f}".format, np.mean(means, axis=0))])


def measure_speed(arguments):
    print_header("graph", "tool", "seconds", "CPU seconds", "residual")
    for name in arguments.graphs:
        matrix, truth = load_named_graph(name)
        seeds, degrees = next(draw_cases(truth, 1))[1], get_degrees(matrix)
        with tempfile.TemporaryDirectory() as directory:
            store = mp.build(matrix, f"{directory}/graph.zarr")
            calls = {peer: PEERS[peer](matrix, seeds) for peer in arguments.peers}
            for title, graph, validate in [
                ("a store, `validate=False`", store, False),
                ("a store", store, True),
                ("the matrix", matrix, True),
            ]:
                calls[f"`rank` from {title}"] = functools.partial(rank_nodes, graph, seeds, validate, degrees)
            rank_nodes(store, seeds, True, degrees)  # Loads the kernels.
            for title, call in calls.items():
                timings = []
                for _ in range(arguments.repeats):
                    start_time, start_cpu_time = time.perf_counter(), time.process_time()
                    pagerank = call()
                    timings.append((time.perf_counter() - start_time, time.process_time() - start_cpu_time))
                print_row([name, title, *min(timings), measure_residual(matrix, seeds, pagerank)])


def rank_nodes(graph, seeds, validate, degrees):
    ranking = mp.rank(graph, seeds, validate=validate)
    return ranking.scores * degrees ** ranking.summary["parameters"]["degree_power"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    sections = parser.add_subparsers(required=True)
    accuracy = sections.add_parser("accuracy")
    accuracy.add_argument("--data", required=True)
    accuracy.add_argument("--graphs", nargs="+", default=[*ACCURACY_SET, "cora_23k"])
    accuracy.add_argument("--draws", type=int, default=2)
    accuracy.set_defaults(run=measure_accuracy)
    features = sections.add_parser("features")
    features.add_argument("--data", required=True)
    features.add_argument("--graphs", nargs="+", default=FEATURE_GRAPHS)
    features.set_defaults(run=measure_features)
    speed = sections.add_parser("speed")
    speed.add_argument("graphs", nargs="*", default=["knn:1e6:10", "power_law:1e6:10"])
    speed.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    speed.add_argument("--repeats", type=int, default=2)
    speed.set_defaults(run=measure_speed)
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
