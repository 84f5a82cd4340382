"""Time and memory of the thesis's learners on large inputs, and of the choice of maximum flow."""

import argparse

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import maximum_flow

import measureprop as mp
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes, reset_peak_memory
from measureprop.core.progress import collect_phase_times
from measureprop.learners.local_linear.neighborhoods import Hyperparameters, Neighborhoods
from measureprop.learners.local_linear.smoothers import LocalLinearSmoother
from measureprop.neighbors.graphs import neighbor_graph
from measureprop.neighbors.knn.index import NeighborIndex


def make_labeled_moons(n):
    from sklearn.datasets import make_moons

    X, truth = make_moons(n, noise=0.15, random_state=0)
    return X, np.where(np.arange(n) < 100, truth, -1), truth


def make_manifold_task(n, d, n_labeled):
    """A smooth function on a manifold of at most 10 dimensions."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=(n, min(d, 10)))
    X = hidden if d <= 10 else np.tanh(hidden @ rng.normal(size=(10, d)) / 4)
    truth = np.sin(hidden[:, 0]) + hidden[:, 1] * hidden[:, 2] / 2
    return X, np.where(np.arange(n) < n_labeled, truth + rng.normal(0, 0.1, n), np.nan), truth


def time_cuts(n):
    X, y, truth = make_labeled_moons(n)
    mp.RandomizedMincut(n_cuts=2).fit(X[:3000], y[:3000])
    print_header("graph", "nodes", "fit, s", "of which 100 cuts, s", "accuracy")
    for graph in "mst", "knn":
        with collect_phase_times() as phases:
            seconds, model = measure_best_time(lambda: mp.RandomizedMincut(graph).fit(X, y), 1)  # noqa: B023
        print_row([graph, n, seconds, phases["cuts"], float(np.mean(model.transduction_ == truth))])


def time_flow(n):
    """One plain cut by this package, all its preparation included, and scipy's flow alone."""
    X, y, _ = make_labeled_moons(n)
    graph = neighbor_graph(X)
    merged = np.where(y < 0, np.arange(n), n + y)
    merge = sparse.csr_array((np.ones(n), (np.arange(n), merged)), (n, n + 2))
    capacities = (merge.T @ graph @ merge * 1e5).tocsr().astype(np.int32)
    own_seconds = measure_best_time(lambda: mp.RandomizedMincut("precomputed", noise=0).fit(graph, y), 2)[0]
    print_header("nodes", "one cut, s", "scipy's maximum_flow, s")
    print_row([n, own_seconds, measure_best_time(lambda: maximum_flow(capacities, n, n + 1), 1)[0]])


def time_regression(n):
    mp.LocalLinearRegressor().fit(*make_manifold_task(50, 10, 10)[:2])
    print_header(
        "n", "d", "labels", "fit, s", "of which tuning, s", "iterations", "peak, MB", "error", "LLR's"
    )
    for size in (1500, 199, 100), (n, 10, n // 100):
        X, y, truth = make_manifold_task(*size)
        reset_peak_memory()
        with collect_phase_times() as phases:
            seconds, model = measure_best_time(lambda: mp.LocalLinearRegressor().fit(X, y), 1)  # noqa: B023
        peak = read_memory_bytes() / 1e6
        errors = [
            float(np.mean((m.transduction_ - truth) ** 2))
            for m in (model, mp.LocalLinearRegressor("llr").fit(X, y))
        ]
        print_row([*size, seconds, phases["leave-one-out"], model.n_iter_, peak, *errors])


def time_iteration(n):
    X, y, _ = make_manifold_task(n, 10, n // 100)
    labeled = NeighborIndex(X[: n // 100]).find_neighbors(X, 20)[0]
    neighborhoods = Neighborhoods(X, X, NeighborIndex(X).find_self_neighbors(20)[0], labeled)
    model = LocalLinearSmoother(neighborhoods, Hyperparameters(1.0, 1.0, 0.1))
    few, many = (
        measure_best_time(lambda count=count: model.solve_values(y, np.zeros(n), 0, count), 2)[0]
        for count in (1, 21)
    )
    return (many - few) / 20


def report_iteration_times(n):
    print_header("n", "ms an iteration", "ns a point")
    for size in n // 8, n // 4, n // 2, n:
        seconds = time_iteration(size)
        print_row([size, 1e3 * seconds, 1e9 * seconds / size])


if __name__ == "__main__":
    parts = {
        "cuts": time_cuts,
        "flow": time_flow,
        "regression": time_regression,
        "iterations": report_iteration_times,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("-n", type=int, default=100_000, help="the largest number of points")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.n)
