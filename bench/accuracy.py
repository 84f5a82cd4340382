"""Accuracy against other tools and on unequal classes, and the cost of calibration and tuning."""

import argparse
import json
import time
import timeit
import warnings
from functools import partial
from itertools import product

import numpy as np
from scipy.spatial import cKDTree

import measureprop as mp
from bench import graphs
from bench.common import print_header, print_row
from bench.peers import predict_with_peer

PEERS = ("Poisson", "Laplace", "diffusion", "spreading 0.2", "spreading 0.9", "spreading 0.99")
EXTRA_SETTINGS = {"mass": {"rule": "mass"}, "centred": {"rule": "centred"}, "auto": {"method": "auto"}}


def get_scored_mask(truth, rows):
    """A mask of the nodes that are scored: those of known class that are not seeds."""
    mask = truth >= 0
    mask[rows] = False
    return mask


def compute_peer_accuracies(name, matrix, truth, seeding, draw):
    """Return the accuracy of each of `PEERS`, cached on disk."""
    file = graphs.CACHE / f"peers-{name}-{seeding}-{draw}.json"
    if not file.exists():
        rows = graphs.draw_seeds(truth, seeding, draw)
        classes, labels = np.unique(truth[rows], return_inverse=True)
        with warnings.catch_warnings(action="ignore"):
            predictions = [predict_with_peer(peer, matrix, rows, labels) for peer in PEERS]
        is_correct = [(values >= 0) & (classes[values] == truth) for values in predictions]
        file.write_text(json.dumps([values[get_scored_mask(truth, rows)].mean() for values in is_correct]))
    return json.loads(file.read_text())


def compute_accuracy(matrix, truth, rows, **options):
    """Return the fraction of unlabeled nodes that `propagate` labels correctly."""
    result = mp.propagate(matrix, graphs.get_seed_labels(truth, rows), **options)
    return np.mean((result.labels == truth)[get_scored_mask(truth, rows)])


def compare_peers(args):
    """Mean accuracy on the accuracy set, by the kind of graph and by the way of seeding."""
    settings = {"defaults": {}} | {name: EXTRA_SETTINGS[name] for name in args.also}
    accuracies = np.zeros((len(args.graphs), len(args.seedings), len(args.draws), len(settings) + len(PEERS)))
    for g, s, d in np.ndindex(accuracies.shape[:3]):
        name, seeding, draw = args.graphs[g], args.seedings[s], args.draws[d]
        matrix, truth = graphs.load_real_graph(args.data, name)
        rows = graphs.draw_seeds(truth, seeding, draw)
        case_accuracies = [compute_accuracy(matrix, truth, rows, **options) for options in settings.values()]
        accuracies[g, s, d] = [*case_accuracies, *compute_peer_accuracies(name, matrix, truth, seeding, draw)]
    accuracies = np.append(accuracies, accuracies[..., len(settings) :].max(axis=3, keepdims=True), axis=3)
    subsets = {"all": accuracies, "edge lists": accuracies[np.isin(args.graphs, graphs.EDGE_LISTS)]}
    subsets |= {seeding: accuracies[:, [s]] for s, seeding in enumerate(args.seedings)}
    subsets |= {name: accuracies[[g]] for g, name in enumerate(args.graphs)}
    print_header("cases", *settings, *PEERS, "best peer per case")
    for name, subset in subsets.items():
        if subset.size:
            print_row([name, *(f"{mean:.3f}" for mean in subset.mean(axis=(0, 1, 2)))])


def make_imbalanced_graph(minority_fraction, distance, draw, n=20_000):
    """The 10-NN graph of two Gaussians in 4 dimensions, `distance` apart."""
    rng = np.random.default_rng(draw)
    truth = (rng.random(n) < minority_fraction).astype(np.int64)
    points = rng.normal(size=(n, 4)) + truth[:, None] * distance / 2
    distances, neighbors = cKDTree(points).query(points, 11)
    return graphs.build_gaussian_matrix(neighbors[:, 1:], distances[:, 1:]), truth


def compare_imbalanced_classes(args):
    """Accuracy and macro-F1 of the default and of the fixed rules, with 500 random seeds."""
    from sklearn.metrics import f1_score

    rules = ("auto", "mass", "argmax")
    print_header("classes", "distance", *(f"{rule}: accuracy, F1" for rule in rules))
    for minority_fraction, distance in product((0.01, 0.1), (2, 3.5, 6)):
        matrix, truth = make_imbalanced_graph(minority_fraction, distance, 0)
        metrics = []
        for draw, rule in product(args.draws, rules):
            rows = graphs.draw_seeds(truth, "2.5%", draw)
            scored = get_scored_mask(truth, rows)
            label = mp.propagate(matrix, graphs.get_seed_labels(truth, rows), rule=rule).get_column("label")[
                scored
            ]
            f1 = f1_score(truth[scored], label, labels=[0, 1], average="macro")
            metrics.append([np.mean(label == truth[scored]), f1])
        means = np.reshape(metrics, (-1, len(rules), 2)).mean(axis=0)
        ratio = f"{100 - 100 * minority_fraction:.0f}:{100 * minority_fraction:.0f}"
        print_row([ratio, str(distance), *(f"{accuracy:.3f}, {f1:.3f}" for accuracy, f1 in means)])


def compute_calibration_error(probability, is_correct):
    """Expected calibration error over ten bins of equal width."""
    excess = np.bincount((probability * 10).astype(int).clip(max=9), probability - is_correct)
    return np.abs(excess).sum() / len(is_correct)


def report_costs(args):
    """The CPU time of the default call, of calibration and of tuning, in calls with a fixed rule."""
    print_header("graph", "seeds", "default", "calibrate", "tune")
    for name, seeding in product(args.graphs, args.seedings):
        matrix, truth = graphs.load_real_graph(args.data, name)
        seeds = graphs.get_seed_labels(truth, graphs.draw_seeds(truth, seeding))
        calls = [partial(mp.propagate, **options) for options in ({"rule": "mass"}, {}, {"calibrate": True})]
        plain, *others = (
            min(
                timeit.repeat(
                    partial(call, matrix, seeds, threads=1), timer=time.thread_time, number=1, repeat=2
                )
            )
            for call in (*calls, mp.tune)
        )
        print_row([name, seeding, *(seconds / plain for seconds in others)])


def main():
    benchmarks = {
        "peers": compare_peers,
        "unequal": compare_imbalanced_classes,
        "costs": report_costs,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=benchmarks)
    parser.add_argument("--data", help="The directory of the real data sets.")
    parser.add_argument("--graphs", nargs="+", default=graphs.ACCURACY_SET)
    parser.add_argument("--seedings", nargs="+", default=graphs.SEEDINGS)
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--also", nargs="+", choices=EXTRA_SETTINGS, default=[], help="More of our settings.")
    args = parser.parse_args()
    if args.data is None and args.part != "unequal":
        parser.error("--data is needed")
    benchmarks[args.part](args)


if __name__ == "__main__":
    main()
