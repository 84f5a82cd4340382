"""Accuracy of the default call on the real labeled graphs, beside its peers and a baseline checkout.

Each graph is scored with priors that were fitted without its family. Accuracies are cached on disk: ours
by a digest of the decision's source.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import tempfile
import warnings
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse as sp

import measureprop as mp
from bench import fit_prior, graphs, labeled_graphs, peers
from bench.accuracy import compute_calibration_error, get_scored_mask
from bench.baseline import start_worker
from bench.common import print_header, print_row
from measureprop.decision.learned import model

EDGE_PEERS = ("Poisson", "spreading 0.9", "LINK")
FEATURE_PEERS = ("logistic", "Correct and Smooth", "smoothed logistic")


@contextlib.contextmanager
def use_priors_without(args, name):
    """Replace the package's priors by those from the graphs outside the family of `name`."""
    family = next(family for family in labeled_graphs.FAMILIES if name in family)
    priors = fit_prior.fit_priors(args.data, [other for other in args.prior_graphs if other not in family])
    with mock.patch.dict(model.load_priors(), {key: model.Prior.from_json(priors[key]) for key in priors}):
        yield


@functools.cache
def compute_source_digest():
    files = sorted(Path(model.__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def score_case(args, tool, name, seeding, draw, predict):
    """Return the accuracy of ``predict(matrix, rows, labels)``, which gives each node's class."""
    file = graphs.CACHE / f"accuracy-{tool}-{Path(name).name}-{seeding}-{draw}.json"
    if not file.exists():
        matrix, truth = labeled_graphs.load_graph(args.data, name)
        rows = labeled_graphs.draw_seeds(truth, seeding, draw)
        with warnings.catch_warnings(action="ignore"):
            is_correct = predict(matrix, rows, truth[rows]) == truth
        file.write_text(json.dumps(is_correct[get_scored_mask(truth, rows)].mean()))
    return json.loads(file.read_text())


def predict_default(features, matrix, rows, labels):
    seeds = dict(zip(rows.tolist(), labels.tolist(), strict=True))
    return mp.propagate(matrix, seeds, node_features=features).get_column("label")


def predict_with_baseline(time_call, matrix, rows, labels):
    with tempfile.TemporaryDirectory() as directory:
        sp.save_npz(f"{directory}/matrix.npz", matrix, compressed=False)
        time_call(
            f"{directory}/matrix.npz", np.transpose([rows, labels]).tolist(), {}, f"{directory}/output.npz"
        )
        return np.load(f"{directory}/output.npz")["labels"]


@functools.lru_cache(1)
def embed_graph(data, name):
    embedding = peers.embed_features(labeled_graphs.load_features(data, name))
    return embedding, peers.smooth_rows(labeled_graphs.load_graph(data, name)[0], embedding, 0.9)


def predict_with_feature_peer(data, name, peer, matrix, rows, labels):
    return peers.predict_with_feature_peers(matrix, *embed_graph(data, name), rows, labels)[peer]


def list_tools(args, name, time_baseline):
    """Return the function that predicts for each cache key: ours, the baseline's, and then the peers'."""
    has_features = args.part == "features"
    features = labeled_graphs.load_features(args.data, name) if has_features else None
    tools = {f"{args.part} {compute_source_digest()}": functools.partial(predict_default, features)}
    tools["baseline"] = functools.partial(predict_with_baseline, time_baseline)
    tools |= {peer: functools.partial(peers.predict_with_peer, peer) for peer in EDGE_PEERS}
    for peer in FEATURE_PEERS if has_features else ():
        tools[peer] = functools.partial(predict_with_feature_peer, args.data, name, peer)
    return tools


def compare_peers(args):
    """Mean accuracy by seeding and by graph, and the margin over the largest class with 10% seeds or more."""
    names = args.graphs
    if args.part == "features":
        names = [name for name in names if labeled_graphs.has_edges_and_features(args.data, name)]
    cases, accuracies, margins = list(product(args.seedings, args.draws)), [], []
    with start_worker(args.baseline) as time_baseline:
        for name in names:
            tools, truth = (
                list_tools(args, name, time_baseline),
                labeled_graphs.load_graph(args.data, name)[1],
            )
            with use_priors_without(args, name):
                accuracies.append(
                    [[score_case(args, tool, name, *case, tools[tool]) for tool in tools] for case in cases]
                )
            gaps = [
                row[0] - compute_largest_fraction(truth, *case)
                for row, case in zip(accuracies[-1], cases, strict=True)
            ]
            by_seeding = np.reshape(gaps, (len(args.seedings), -1)).mean(axis=1)
            margins.append(min(by_seeding[np.isin(args.seedings, ("10%", "50%"))], default=np.nan))
    accuracies = np.reshape(accuracies, (len(names), len(args.seedings), len(args.draws), -1))
    accuracies = np.append(accuracies, accuracies[..., 2:].max(axis=3, keepdims=True), axis=3)
    subsets = [("all", accuracies, None)]
    subsets += [(seeding, accuracies[:, [s]], None) for s, seeding in enumerate(args.seedings)]
    subsets += [(Path(name).name, accuracies[[g]], margins[g]) for g, name in enumerate(names)]
    print_header("cases", "default", *list(tools)[1:], "best peer per case", "over the largest class")
    for title, subset, margin in subsets:
        means = (f"{mean:.3f}" for mean in subset.mean(axis=(0, 1, 2)))
        print_row([title, *means, "" if margin is None else f"{margin:+.3f}"])


def compute_largest_fraction(truth, seeding, draw):
    scored = truth[get_scored_mask(truth, labeled_graphs.draw_seeds(truth, seeding, draw))]
    return np.bincount(scored).max() / len(scored)


def score_public_splits(args):
    """Test accuracy on whole graphs with a public split, from its training nodes alone."""
    print_header("graph", "edges alone", "with features")
    for name in args.graphs:
        (matrix, truth), split = (
            graphs.load_whole_graph(args.data, name),
            np.load(Path(args.data) / f"{name}.npz"),
        )
        with use_priors_without(args, name):
            predictions = [
                predict_default(features, matrix, split["train"], truth[split["train"]])
                for features in (None, labeled_graphs.read_features(args.data, name))
            ]
        print_row([name, *(f"{np.mean((labels == truth)[split['test']]):.3f}" for labels in predictions)])


def compare_vectors(args):
    """Accuracy of a run on vectors and of `predict` on a fifth of them, beside logistic regression."""
    print_header("data", "seeds", "default", "graph alone", "logistic", "predict", "logistic on those points")
    for name, seeding in product(args.graphs, args.seedings):
        points, truth = graphs.load_features(args.data, name)
        is_new, metric = (
            np.random.default_rng(0).random(len(truth)) < 0.2,
            "cosine" if sp.issparse(points) else "euclidean",
        )
        graph = mp.Vectors(points[~is_new], metric=metric)
        rows = labeled_graphs.draw_seeds(fitted_truth := truth[~is_new], seeding, args.draws[0])
        seeds, is_scored = graphs.get_seed_labels(fitted_truth, rows), get_scored_mask(fitted_truth, rows)
        with use_priors_without(args, name):
            result = mp.propagate(graph, seeds)
            graph_alone = mp.propagate(result.graph, seeds, node_features=False)
        scaled = points if sp.issparse(points) else peers.embed_features(points)
        logistic = peers.predict_probabilities(
            scaled, np.flatnonzero(~is_new)[rows], fitted_truth[rows], 0.1
        ).argmax(axis=1)
        fitted = [
            np.mean((labels == fitted_truth)[is_scored])
            for labels in (result.labels, graph_alone.labels, logistic[~is_new])
        ]
        new = [
            np.mean(labels == truth[is_new])
            for labels in (mp.predict(result, points[is_new]).labels, logistic[is_new])
        ]
        print_row([name, seeding, *(f"{value:.3f}" for value in (*fitted, *new))])


def report_calibration(args):
    """With 500 random seeds: the calibration error, the estimated accuracy, and shuffled labels."""
    print_header("graph", "calibration error", "estimated accuracy", "accuracy", "shuffled", "largest class")
    for name in args.graphs:
        matrix, truth = labeled_graphs.load_graph(args.data, name)
        if (known_count := np.count_nonzero(truth >= 0)) < 1000:
            continue
        shuffled, measurements = truth.copy(), []
        shuffled[truth >= 0] = np.random.default_rng(1).permutation(truth[truth >= 0])
        with use_priors_without(args, name):
            for draw in args.draws:
                rows = labeled_graphs.draw_seeds(truth, seeding := f"{50_000 / known_count}%", draw)
                result, is_scored = (
                    mp.propagate(matrix, graphs.get_seed_labels(truth, rows), calibrate=True),
                    get_scored_mask(truth, rows),
                )
                is_correct, table = (result.labels == truth)[is_scored], result.to_pandas()[is_scored]
                error = (
                    compute_calibration_error(table["probability"].to_numpy(), is_correct)
                    if "probability" in table
                    else np.nan
                )
                measurements.append(
                    [error, result.summary["held_out"]["accuracy"] or np.nan, is_correct.mean()]
                )
            chance = np.mean((predict_default(None, matrix, rows, shuffled[rows]) == shuffled)[is_scored])
        values = (*np.mean(measurements, axis=0), chance, compute_largest_fraction(truth, seeding, draw))
        print_row([Path(name).name, *("none" if np.isnan(value) else f"{value:.3f}" for value in values)])


def main():
    parts = {
        "edges": (compare_peers, labeled_graphs.NAMES),
        "features": (compare_peers, labeled_graphs.NAMES),
        "splits": (score_public_splits, ("cora", "citeseer")),
        "vectors": (compare_vectors, graphs.FEATURE_SETS),
        "calibration": (report_calibration, labeled_graphs.NAMES),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", required=True, help="The directory of the real data sets.")
    parser.add_argument("--baseline", default=".", help="A checkout of the version to compare with.")
    parser.add_argument("--graphs", nargs="+")
    parser.add_argument("--prior-graphs", nargs="+", default=labeled_graphs.PRIOR_NAMES)
    parser.add_argument("--seedings", nargs="+", default=labeled_graphs.SEEDINGS)
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    function, default_graphs = parts[args.part]
    args.graphs = args.graphs or default_graphs
    function(args)


if __name__ == "__main__":
    main()
