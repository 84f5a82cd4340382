"""The experiments of Rwebangira's thesis, beside its figures: cuts, regression and Winnow."""

import argparse
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import measureprop as mp
from bench.common import print_header, print_row
from bench.graphs import get_seed_labels, load_features
from measureprop.neighbors.graphs import neighbor_graph

GRAPHS = {"tree, unit": {"kind": "mst", "weights": "unit"}, "tree": {"kind": "mst"}, "10-NN": {"kind": "knn"}}
MARGINS = (0, 0.25, 0.5, 0.75, 0.999, 1.001)
REGRESSORS = ("wkr", "llr", "llreg", "llsr")
THESIS_WINNOW = {
    "Congress": (93.79, 90.90, 92.24),
    "Credit": (78.50, 59.10, 77.36),
    "Wisconsin": (95.03, 93.65, 94.49),
    "Digit1": (73.26, 94.21, 91.31),
    "USPS": (71.85, 86.72, 88.57),
    "Credit and Digit1": (72.41, 74.25, 83.95),
}


def draw_splits(n, n_labeled, draws):
    """The labelled rows, and the others, of each draw."""
    return [np.split(np.random.default_rng(draw).permutation(n), [n_labeled]) for draw in range(draws)]


def format_mean_and_error(values, digits=1):
    return f"{np.mean(values):.{digits}f} ± {np.std(values, ddof=1) / np.sqrt(len(values)):.{digits}f}"


def score_predictions(scores, truth):
    """Return 1 for a correct binary prediction, 0 for a wrong one, and 0.5 for a tie."""
    lead = (scores[:, 1] - scores[:, 0]) * (2 * truth - 1)
    return np.where(abs(lead) < 1e-12, 0.5, lead > 0)


def iter_cut_tasks(data):
    X, digit = load_features(data, "optdigits")
    pair = np.isin(digit, [1, 2])
    yield "ones, twos", X[pair], digit[pair] - 1, "euclidean", 20
    yield "odd, even", X, digit % 2, "euclidean", 100
    X, group = load_features(data, "newsgroups20")
    names = np.load(Path(data) / "newsgroups20.npz")["classes"][group]
    pair = np.isin(names, ["comp.sys.ibm.pc.hardware", "comp.sys.mac.hardware"])
    yield "PC, Mac", X[pair], (names[pair] == "comp.sys.mac.hardware").astype(int), "cosine", 100


def compare_cuts(data, draws):
    print_header("task", "labels", "graph", "plain cut", "randomized", "gain", "Gaussian fields")
    by_margin = {}
    for task, X, truth, metric, n_labeled in iter_cut_tasks(data):
        for name, options in GRAPHS.items():
            graph, accuracies, voted = neighbor_graph(X, metric=metric, **options), [], []
            for labeled_rows, unlabeled_rows in draw_splits(len(truth), n_labeled, draws):
                y = np.full(len(truth), -1)
                y[labeled_rows] = truth[labeled_rows]
                plain, vote = (mp.RandomizedMincut("precomputed", noise=n).fit(graph, y) for n in (0, None))
                fields = mp.propagate(graph, get_seed_labels(truth, labeled_rows), "harmonic")
                score_matrices = plain.label_distributions_, vote.label_distributions_, fields.scores
                correctness = [score_predictions(scores, truth)[unlabeled_rows] for scores in score_matrices]
                accuracies.append(100 * np.mean(correctness, axis=1))
                voted.append([vote.margin_[unlabeled_rows], correctness[1]])
            plain, vote, fields = np.transpose(accuracies)
            print_row(
                [task, n_labeled, name, *map(format_mean_and_error, (plain, vote, vote - plain, fields))]
            )
            by_margin[task, name] = np.hstack(voted)
    print()
    print_header("task", "graph", "margin < 0.25", "to 0.5", "to 0.75", "to 1", "unanimous")
    for row, (margins, correctness) in by_margin.items():
        bins = [correctness[np.digitize(margins, MARGINS) == index] for index in range(1, len(MARGINS))]
        print_row(
            [
                *row,
                *(f"{100 * b.mean():.1f} ({len(b) / len(correctness):.1%})" if len(b) else "" for b in bins),
            ]
        )


def iter_regression_tasks(data):
    def make_gong_sampler(start):
        def draw_sample(seed):
            X, y = mp.make_gong(800, start=start, random_state=seed)
            return X, y, np.sin(15 / X[:, 0]) / X[:, 0]

        return draw_sample

    yield "Gong on 0.4 to 1", make_gong_sampler(0.4), 80
    yield "Gong on 0.2 to 1", make_gong_sampler(0.2), 80
    yield "Gong on 0.2 to 1", make_gong_sampler(0.2), 240
    X, y = load_features(data, "auto_mpg")
    yield "Auto MPG", lambda _: (X, y, y), 100
    yield "Auto MPG, standardized", lambda _: (StandardScaler().fit_transform(X), y, y), 100


def compare_regressors(data, draws):
    print_header("task", "labels", "WKR", "LLR", "LL-Reg", "LLSR", "LLSR beats LLR")
    for task, make, n_labeled in iter_regression_tasks(data):
        errors = np.empty((len(REGRESSORS), draws))
        for draw in range(draws):
            X, observed, truth = make(draw)
            labeled_rows, unlabeled_rows = draw_splits(len(X), n_labeled, draws)[draw]
            y = np.full(len(X), np.nan)
            y[labeled_rows] = observed[labeled_rows]
            for row, method in enumerate(REGRESSORS):
                fitted = mp.LocalLinearRegressor(method).fit(X, y).transduction_
                errors[row, draw] = np.mean((fitted - truth)[unlabeled_rows] ** 2)
        cells = [format_mean_and_error(row, 3 if "Gong" in task else 1) for row in errors]
        print_row([task, n_labeled, *cells, f"{np.sum(errors[3] < errors[1])} of {draws}"])


def iter_winnow_tasks(data):
    names = "congress_votes", "credit", "wisconsin", "chapelle_digit1", "chapelle_usps"
    tasks = {task: load_features(data, name) for task, name in zip(THESIS_WINNOW, names, strict=False)}
    X, y = tasks["Wisconsin"]
    tasks["Wisconsin"] = OneHotEncoder(sparse_output=False).fit_transform(X), y
    (left, y), (right, z) = tasks["Credit"], tasks["Digit1"]
    tasks["Credit and Digit1"] = block_diag(left, right[: len(y)]), np.r_[y, z[: len(y)]]
    for task, (X, y) in tasks.items():
        yield task, X, y, 100, "ranked"
    yield "circle", *mp.make_circle(random_state=0), 100, "ranked"
    for similarity in "naive", "ranked":
        yield f"blobs and lines, {similarity}", *mp.make_blobs_and_lines(random_state=0), 400, similarity


def compare_winnow(data, draws):
    print_header("data", "labels", "Winnow", "similarities", "both", "thesis", "SVM", "1-NN")
    for task, X, y, n_labeled, similarity in iter_winnow_tasks(data):
        both = mp.SimilarityFeatures(similarity=similarity).fit_transform(X)
        runs = [(mp.Winnow(), table) for table in (X, both[:, X.shape[1] :], both)]
        runs += [(SVC(), X), (KNeighborsClassifier(1), X)]
        cells = [
            format_mean_and_error(
                [
                    100
                    * model.fit(table[labeled_rows], y[labeled_rows]).score(
                        table[unlabeled_rows], y[unlabeled_rows]
                    )
                    for labeled_rows, unlabeled_rows in draw_splits(len(y), n_labeled, draws)
                ]
            )
            for model, table in runs
        ]
        thesis = ", ".join(f"{figure:.2f}" for figure in THESIS_WINNOW.get(task, ()))
        print_row([task, n_labeled, *cells[:3], thesis, *cells[3:]])


if __name__ == "__main__":
    parts = {"cuts": compare_cuts, "regression": compare_regressors, "winnow": compare_winnow}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", required=True, help="the directory of the real data sets")
    parser.add_argument("--draws", type=int, default=10, help="draws of the labelled rows")
    arguments = parser.parse_args()
    parts[arguments.part](arguments.data, arguments.draws)
