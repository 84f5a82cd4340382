"""The experiments of Subramanya and Bilmes (2011), with their protocol.

Each method's graph and parameters are chosen on the first draw of seeds, and its score is the mean
over the other draws: 11 official splits for the Chapelle sets, and 20 random ones for the rest.

python -m bench.paper --data DIRECTORY [--sets optdigits webkb]
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np

import measureprop as mp
from bench import peers
from bench.common import print_header, print_row
from bench.graphs import get_seed_labels, load_features
from measureprop.evaluation.break_even import compute_prbep

CHAPELLE = [f"chapelle_{name}" for name in ("digit1", "usps", "coil", "bci", "g241c", "g241d")]
SEED_COUNTS = {**dict.fromkeys(CHAPELLE, (10, 100)), "optdigits": (50, 100, 150)}
SEED_COUNTS |= {"reuters_r8": (100,), "webkb": (48,)}
TEXT = ("reuters_r8", "webkb")
N_DRAWS = 21


def make_own_method(method):
    def compute_scores(graph, rows, truth, mu, nu):
        degree = graph.sum() / graph.shape[0]
        return mp.propagate(graph, get_seed_labels(truth, rows), method, mu=mu / degree, nu=nu).scores

    return compute_scores, list(itertools.product((0.01, 0.1, 1), (1e-5, 1e-3)))


def compute_spreading_scores(graph, rows, truth, alpha):
    return peers.fit_label_spreading(
        graph, rows, truth[rows], alpha=alpha, max_iter=1000
    ).label_distributions_


def make_graph_learning_method(name):
    return lambda graph, rows, truth: peers.make_graph_learning_model(name, graph).fit(rows, truth[rows]), [
        ()
    ]


METHODS = {
    "measure": make_own_method("measure"),
    "SQ-Loss-I": make_own_method("squared"),
    "LabelSpreading": (compute_spreading_scores, [(0.2,), (0.9,), (0.99,)]),
    "Laplace": make_graph_learning_method("laplace"),
    "Poisson": make_graph_learning_method("poisson"),
}


def compute_accuracy(scores, truth):
    return np.mean(scores.argmax(axis=1) == truth)


def compute_break_even(scores, truth):
    """The mean over classes of the precision among as many top-ranked rows as the class has."""
    return np.mean([compute_prbep(column, truth == label) for label, column in enumerate(scores.T)])


def load_splits(data, name, truth, count):
    """The rows of each draw of seeds. A random draw is repeated until it has every class."""
    if name in CHAPELLE:
        with np.load(data / f"{name}.npz") as saved:
            return list(saved[f"labeled_{count}"])
    rng = np.random.default_rng(count)
    candidates = (rng.choice(len(truth), count, replace=False) for _ in itertools.count())
    return list(
        itertools.islice((rows for rows in candidates if len(set(truth[rows])) > truth.max()), N_DRAWS)
    )


def compute_tuned_score(method, graphs, splits, truth, measure):
    solve, grid = METHODS[method]

    def score(setting, rows):
        graph, parameters = setting
        scores = solve(graph, rows, truth, *parameters)
        return measure(np.delete(scores, rows, axis=0), np.delete(truth, rows))

    best = max(itertools.product(graphs, grid), key=lambda setting: score(setting, splits[0]))
    return np.mean([score(best, rows) for rows in splits[1:]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", choices=SEED_COUNTS, default=list(SEED_COUNTS))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print_header("set", "seeds", "measure, untuned", *METHODS)
    for name in args.sets:
        X, truth = load_features(args.data, name)
        truth = truth.astype(np.int64)
        metric, measure = ("cosine", compute_break_even) if name in TEXT else ("euclidean", compute_accuracy)
        weights = "cosine" if name in TEXT else "gaussian"
        if name in TEXT:  # WebKB has some empty pages, which nothing can label.
            filled = X.getnnz(axis=1) > 0
            X, truth = X[filled], truth[filled]
        default = mp.neighbor_graph(X, metric=metric)
        graphs = [mp.neighbor_graph(X, n_neighbors=k, metric=metric, weights=weights) for k in (10, 5, 40)]
        for count in SEED_COUNTS[name]:
            splits = load_splits(args.data, name, truth, count)
            untuned = [
                measure(
                    np.delete(mp.propagate(default, get_seed_labels(truth, rows)).scores, rows, axis=0),
                    np.delete(truth, rows),
                )
                for rows in splits[1:]
            ]
            tuned = [compute_tuned_score(method, graphs, splits, truth, measure) for method in METHODS]
            print_row([name, count, *(f"{100 * score:.1f}" for score in (np.mean(untuned), *tuned))])


if __name__ == "__main__":
    main()
