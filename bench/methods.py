"""The other methods against their peers, the two solvers of the paper, top-k and warm starts.

python -m bench.methods peers [--nodes 300000] [--only harmonic]
python -m bench.methods multipliers | top-k | warm  --data DIRECTORY
python -m bench.methods many-classes [--nodes 1000000] [--classes 5000]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.special import rel_entr

import measureprop as mp
from bench import graphs
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes, reset_peak_memory
from measureprop.methods.bregman import defaults

RESIDUAL = 1e-5
ALPHA = 0.9


class LinearSystem:
    """A graph and its seeds, with each linear method's relative residual as measureprop defines it."""

    def __init__(self, n):
        matrix, self.truth = graphs.make_knn_graph(n, 10)
        self.matrix, self.w = matrix, matrix.astype(np.float64)
        self.rows = graphs.draw_seeds(self.truth, "1%")
        self.r = np.zeros((n, 10))
        self.r[self.rows, self.truth[self.rows]] = 1
        self.degree, self.seeded = np.asarray(self.w.sum(axis=1)), self.r.sum(axis=1, keepdims=True)

    def compute_norm(self, rows):
        return np.linalg.norm(rows / np.sqrt(self.degree))

    def apply_spreading(self, f):
        return ALPHA * (self.w @ (f / np.sqrt(self.degree))) / np.sqrt(self.degree) + (1 - ALPHA) * self.r

    def compute_spreading_residual(self, f):
        return np.linalg.norm(self.apply_spreading(f) - f) / np.linalg.norm((1 - ALPHA) * self.r)

    def time_fit(self, model):
        return measure_best_time(
            lambda: model().fit(self.rows, self.truth[self.rows]), 1 + 4 * (len(self.r) < 10**4)
        )


# Each peer returns its seconds, its scores and their residual.
def run_laplace_peer(system):
    import graphlearning as gl

    free = 1 - system.seeded
    size = system.compute_norm(free * (system.w @ system.r))
    seconds, f = system.time_fit(lambda: gl.ssl.laplace(system.w, tol=RESIDUAL * size))
    return seconds, f, system.compute_norm(free * (system.w @ f - system.degree * f)) / size


def run_poisson_peer(system):
    import graphlearning as gl

    source = system.r - system.seeded * system.r[system.rows].mean(axis=0)
    seconds, f = system.time_fit(lambda: gl.ssl.poisson(system.w, tol=RESIDUAL * system.compute_norm(source)))
    return (
        seconds,
        f,
        system.compute_norm(source + system.w @ f - system.degree * f) / system.compute_norm(source),
    )


def run_random_walk_peer(system):
    import graphlearning as gl

    seconds, f = system.time_fit(lambda: gl.ssl.randomwalk(system.w, alpha=ALPHA))  # Its tolerance is fixed.
    return seconds, f, system.compute_spreading_residual((1 - ALPHA) * f)


def run_spreading_peer(system):
    from sklearn.semi_supervised import LabelSpreading

    # It keeps only normalised rows, so follow its iteration here to learn how many steps it needs.
    f, after, n_iter = system.r, system.apply_spreading(system.r), 0
    while np.linalg.norm(after - f) > RESIDUAL * np.linalg.norm((1 - ALPHA) * system.r):
        f, after, n_iter = after, system.apply_spreading(after), n_iter + 1
    y = np.where(system.seeded[:, 0], system.truth, -1)
    model = LabelSpreading(lambda a, b: system.w, alpha=ALPHA, tol=0, max_iter=n_iter)
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = measure_best_time(lambda: model.fit(y[:, None], y), 1 + 4 * (len(y) < 10**4))
    return seconds, model.label_distributions_, system.compute_spreading_residual(f)


PEERS = {
    "harmonic": ("harmonic", "GraphLearning `laplace`", run_laplace_peer),
    "poisson": ("poisson", "GraphLearning `run_poisson_peer`", run_poisson_peer),
    "scikit-learn": ("spreading", "scikit-learn `LabelSpreading`", run_spreading_peer),
    "randomwalk": ("spreading", "GraphLearning `randomwalk`", run_random_walk_peer),
}


def compare_peers(args):
    system = LinearSystem(args.nodes or 300_000)
    seeds, free = graphs.get_seed_labels(system.truth, system.rows), system.seeded[:, 0] == 0
    print_header("nodes", "method", "peer", "residual", "peer, s", "ours, s", "ratio", "same labels")
    for method, name, peer in (PEERS[key] for key in args.only):
        peer_seconds, scores, residual = peer(system)

        def solve_to_residual(method=method, residual=residual):
            result = mp.propagate(system.matrix, seeds, method, tol=residual, rule="argmax")
            assert result.converged
            return result.labels

        own_seconds, labels = measure_best_time(solve_to_residual, 2 if peer_seconds > 1 else 6)
        same = f"{np.mean((labels == scores.argmax(axis=1))[free]):.3%}"
        print_row(
            [
                len(free),
                f"`{method}`",
                name,
                f"{residual:.1e}",
                peer_seconds,
                own_seconds,
                peer_seconds / own_seconds,
                same,
            ]
        )


def compute_unsplit_objective(matrix, r, p, mu, nu):
    p, edges = p.astype(np.float64), sp.coo_array(matrix)
    smooth = edges.data @ rel_entr(p[edges.row], p[edges.col]).sum(axis=1)
    return rel_entr(r, p).sum() + mu * smooth + nu * rel_entr(p, 1 / p.shape[1]).sum()


def compare_multipliers(args):
    """Time to bring the unsplit objective within 1% of its optimum, without a stopping rule's help."""
    print_header("graph", "optimum", "multipliers, s", "alternating, s", "its α / d", "ratio")
    for name in ("cora", "optdigits", "pubmed"):
        matrix, truth = graphs.load_real_graph(args.data, name)
        rows = graphs.draw_seeds(truth, "1%")
        seeds, r = graphs.get_seed_labels(truth, rows), np.zeros((len(truth), truth.max() + 1))
        r[rows, truth[rows]] = 1
        degree = matrix.sum() / len(truth)
        shared = {"mu": defaults.MU_TIMES_DEGREE / degree, "nu": defaults.NU, "rule": "argmax"}
        slow = mp.propagate(matrix, seeds, "multipliers", **shared)
        goal = 1.01 * slow.objective
        required_iterations = next(
            record["iteration"] for record in slow.history if record["objective"] <= goal
        )

        def time_method(method, matrix=matrix, seeds=seeds, shared=shared, **options):
            with warnings.catch_warnings(action="ignore"):
                return measure_best_time(lambda: mp.propagate(matrix, seeds, method, **shared, **options), 2)

        slow_seconds, timings = time_method("multipliers", max_iter=required_iterations)[0], []
        for alpha in (3, 10, 30, 100):
            for tol in (1e-1, 1e-2, 1e-3):
                seconds, result = time_method("measure", alpha=alpha * degree, tol=tol)
                if (
                    compute_unsplit_objective(matrix, r, result.distributions, shared["mu"], shared["nu"])
                    <= goal
                ):
                    timings.append((seconds, alpha))
                    break
        print_row([name, slow.objective, slow_seconds, *min(timings), slow_seconds / min(timings)[0]])


def _iter_cases(args, names, seedings):
    """Each graph and seeding, with its draws of (seed rows, the other labelled rows)."""
    for name in names:
        matrix, truth = graphs.load_real_graph(args.data, name)
        for seeding in seedings:
            draws = [graphs.draw_seeds(truth, seeding, draw) for draw in range(1, 1 + args.draws)]
            yield (
                name,
                seeding,
                matrix,
                truth,
                [(rows, np.setdiff1d(np.flatnonzero(truth >= 0), rows)) for rows in draws],
            )


def compare_top_k(args):
    settings = {"dense": {}, "k = 8": {"keep": 8}}
    print_header("graph", "seeds", *settings)
    for name, seeding, matrix, truth, draws in _iter_cases(
        args, ("cora_23k", "dblp_citation"), ("5 per class", "1%", "10%")
    ):
        accuracies = [
            [
                np.mean(
                    (mp.propagate(matrix, graphs.get_seed_labels(truth, rows), **options).labels == truth)[
                        scored_rows
                    ]
                )
                for options in settings.values()
            ]
            for rows, scored_rows in draws
        ]
        print_row([name, seeding, *(f"{100 * accuracy:.1f}" for accuracy in np.mean(accuracies, axis=0))])


def compare_warm_start(args):
    print_header("graph", "seeds", "cold iterations", "warm", "ratio")
    names = ("pubmed", "facebook_pages", "optdigits", "cora_23k")
    for name, seeding, matrix, truth, draws in _iter_cases(args, names, ("1%", "10%")):
        counts = []
        for rows, scored_rows in draws:
            more = np.random.default_rng(0).choice(scored_rows, -(-len(rows) // 100), replace=False)
            first = mp.propagate(matrix, graphs.get_seed_labels(truth, rows))
            cold = mp.propagate(matrix, graphs.get_seed_labels(truth, np.union1d(rows, more)))
            counts.append((cold.n_iter, first.update(graphs.get_seed_labels(truth, more)).n_iter))
        cold, warm = np.mean(counts, axis=0)
        print_row([name, seeding, cold, warm, warm / cold])


def time_many_classes(args):
    matrix, truth = graphs.make_power_law_graph(args.nodes or 10**6, args.classes)
    seeds = graphs.get_seed_labels(truth, np.flatnonzero(np.random.default_rng(0).random(len(truth)) < 0.05))
    reset_peak_memory()
    start_time = time.perf_counter()
    result = mp.propagate(matrix, seeds, memory="2GiB", top_k=3)
    with tempfile.TemporaryDirectory() as directory:
        result.write(Path(directory) / "labels.parquet")
    seconds, accuracies = (
        time.perf_counter() - start_time,
        (result.labels == truth)[result.status != "seed"].mean(),
    )
    assert result.converged
    print_header("nodes", "classes", "method", "iterations", "seconds", "peak GiB", "accuracy")
    print_row(
        [
            len(truth),
            len(result.classes),
            result.summary["method"],
            result.n_iter,
            seconds,
            read_memory_bytes() / 2**30,
            accuracies,
        ]
    )


def main():
    parts = {
        "peers": compare_peers,
        "multipliers": compare_multipliers,
        "top-k": compare_top_k,
        "warm": compare_warm_start,
        "many-classes": time_many_classes,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", help="The directory of real data sets.")
    parser.add_argument("--nodes", type=int)
    parser.add_argument("--classes", type=int, default=5000)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PEERS, default=PEERS)
    args = parser.parse_args()
    if args.part in ("multipliers", "top-k", "warm") and not args.data:
        parser.error(f"{args.part} needs --data")
    parts[args.part](args)


if __name__ == "__main__":
    main()
