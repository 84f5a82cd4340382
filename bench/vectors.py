"""From vectors to labels: the estimator against scikit-learn's, the searches, and builds in blocks.

python -m bench.vectors fit [--sets manifold blobs] [--peer manifold]
python -m bench.vectors small
python -m bench.vectors searches
python -m bench.vectors blocks [--memory 500MB]
python -m bench.vectors secstr --data DIRECTORY
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

import measureprop as mp
from bench.common import measure_best_time, print_header, print_row, read_memory_bytes, reset_peak_memory
from measureprop.neighbors.knn.index import NeighborIndex

SETS = ("manifold", "blobs", "noise")


def make_vectors(name, n, seed=0):
    """(n, 64) float32 in 10 overlapping classes, and the classes.

    "manifold" curves 12 dimensions through 64. "blobs" are round in all 64. "noise" has its classes
    in 8 dimensions beside 56 of noise, which leaves a search almost nothing to exploit.
    """
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    truth = rng.integers(10, size=n)
    noise = rng.standard_normal((n, 64), np.float32)
    if name == "manifold":
        hidden = 1.2 * shared.normal(size=(10, 12))[truth] + rng.normal(size=(n, 12))
        return (np.tanh(hidden @ shared.normal(size=(12, 64)) / 5) + 0.05 * noise).astype(np.float32), truth
    centers = shared.normal(size=(10, 64)) * (0.6 if name == "blobs" else np.arange(64) < 8)
    return noise + centers.astype(np.float32)[truth], truth


def mask_labels(truth, seed_fraction):
    return np.where(np.random.default_rng(0).random(len(truth)) < seed_fraction, truth, -1)


def compute_recall(X, neighbors, count=1000):
    """By scikit-learn's exact search, on rows that our search did not tune itself on."""
    from sklearn.neighbors import NearestNeighbors

    rows = np.arange(0, len(X), max(len(X) // count, 1))
    k = neighbors.shape[1]
    true = NearestNeighbors(n_neighbors=k + 1, algorithm="brute").fit(X).kneighbors(X[rows])[1][:, 1:]
    return float((neighbors[rows, :, None] == true[:, None, :]).any(axis=2).mean())


def format_accuracy(model, y, truth):
    return f"{np.mean((model.transduction_ == truth)[y < 0]):.4f}"


def time_fit(args):
    from sklearn.semi_supervised import LabelSpreading

    X, truth = make_vectors("blobs", 30_000)
    mp.MeasurePropagation().fit(X, mask_labels(truth, 0.01))
    print_header("set", "fit, s", "recall", "accuracy", "scikit-learn, s", "its accuracy", "ratio")
    for name in args.sets:
        X, truth = make_vectors(name, args.rows or 200_000)
        y = mask_labels(truth, 0.01)
        seconds, model = measure_best_time(lambda X=X, y=y: mp.MeasurePropagation().fit(X, y), 1)
        row = [name, seconds, model.summary_["graph"]["vectors"]["recall"], format_accuracy(model, y, truth)]
        if name in args.peer:
            peer_seconds, peer = measure_best_time(lambda X=X, y=y: LabelSpreading(kernel="knn").fit(X, y), 1)
            row += [peer_seconds, format_accuracy(peer, y, truth), peer_seconds / seconds]
        print_row(row + [""] * (7 - len(row)))


def time_small_fit(args):
    from sklearn.datasets import load_digits
    from sklearn.semi_supervised import LabelSpreading

    X, truth = load_digits(return_X_y=True)
    print_header("seeds", "estimator", "fit, ms", "accuracy", "time over scikit-learn's")
    for seed_fraction in 0.03, 0.1:
        y, base = mask_labels(truth, seed_fraction), None
        for name, model in {
            "scikit-learn's LabelSpreading": LabelSpreading(kernel="knn"),
            "MeasurePropagation": mp.MeasurePropagation(),
            "LabelSpreading": mp.LabelSpreading(kernel="knn"),
        }.items():
            seconds, model = measure_best_time(lambda model=model, y=y: model.fit(X, y), 15)
            base = base or seconds
            print_row(
                [
                    f"{seed_fraction:.0%}",
                    name,
                    1000 * seconds,
                    format_accuracy(model, y, truth),
                    seconds / base,
                ]
            )


def compare_searches(args):
    """Each of faiss's indexes gets the least effort that reaches the recall, and the tuning is not timed."""
    import faiss

    def faiss_search(X, description, parameter):
        start_time = time.perf_counter()
        index = faiss.index_factory(X.shape[1], description)
        index.train(X)
        index.add(X)
        building = time.perf_counter() - start_time
        true = faiss.knn(X[:1000], X, 11)[1][:, 1:]
        for effort in np.unique(np.geomspace(2, 1024, 40).astype(int)).tolist():
            faiss.ParameterSpace().set_index_parameter(index, parameter, effort)
            if (index.search(X[:1000], 11)[1][:, :, None] == true[:, None]).any(axis=1).mean() >= 0.95:
                break
        seconds, (_, indices) = measure_best_time(lambda: index.search(X, 11), 1)
        return building + seconds, indices[:, 1:]

    NeighborIndex(make_vectors("blobs", 2000)[0], search="approximate").find_self_neighbors(10)
    print_header("set", "search", "s", "recall")
    for name in args.sets:
        X, _ = make_vectors(name, args.rows or 100_000)
        timed = {
            "ours": measure_best_time(lambda X=X: NeighborIndex(X).find_self_neighbors(10)[0], 1),
            "faiss IVF": faiss_search(X, f"IVF{int(2 * len(X) ** 0.5)},Flat", "nprobe"),
            "faiss HNSW": faiss_search(X, "HNSW16", "efSearch"),
        }
        for search, (seconds, neighbors) in timed.items():
            print_row([name, search, seconds, compute_recall(X, neighbors)])


def time_block_build(args):
    n, step = args.rows or 2_000_000, 50_000
    with tempfile.TemporaryDirectory() as directory:
        for first in range(0, n, step):
            np.save(f"{directory}/{first:010d}.npy", make_vectors("manifold", min(step, n - first), first)[0])
        reset_peak_memory()
        source = mp.Vectors(f"{directory}/*.npy")
        seconds, graph = measure_best_time(
            lambda: mp.build(source, f"{directory}/graph.zarr", memory=args.memory), 1
        )
        print_header("rows", "vectors, MB", "budget", "peak, MB", "s", "recall")
        recall = graph.report["vectors"]["recall"]
        print_row([n, n * 256 // 10**6, args.memory, read_memory_bytes() // 10**6, seconds, recall])


def time_secstr(args):
    with np.load(args.data / "chapelle_secstr.npz") as saved:
        codes, truth, seed_rows = saved["X"], saved["y"], saved["labeled_10000"][0]
    with np.load(args.data / "chapelle_secstr_extra.npz") as saved:
        codes = np.vstack([codes, saved["X"]])[: args.rows]
    n, length, letters = *codes.shape, int(codes.max()) + 1
    columns = (codes + letters * np.arange(length, dtype=np.int32)).ravel()
    X = sparse.csr_array(
        (np.ones(columns.size, np.float32), columns, np.arange(n + 1, dtype=np.int32) * length)
    )
    seeds = dict(zip(seed_rows.tolist(), truth[seed_rows].tolist(), strict=True))
    reset_peak_memory()
    seconds, result = measure_best_time(lambda: mp.propagate(mp.Vectors(X, recall=args.recall), seeds), 1)
    accuracy = np.delete(result.labels[: len(truth)] == truth, seed_rows).mean()
    search_seconds = sum(result.summary["seconds"].get(name, 0) for name in ("clusters", "neighbours"))
    recall = result.graph.report["vectors"]["recall"]
    print_header("rows", "s", "of which search", "peak, MB", "recall", "accuracy")
    print_row([n, seconds, search_seconds, read_memory_bytes() // 10**6, recall, float(accuracy)])


def main():
    parts = {
        "fit": time_fit,
        "small": time_small_fit,
        "searches": compare_searches,
        "blocks": time_block_build,
        "secstr": time_secstr,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--peer", nargs="*", choices=SETS, default=SETS, help="sets to time scikit-learn on")
    parser.add_argument("--memory", default="500MB")
    parser.add_argument("--recall", type=float, default=0.95)
    parser.add_argument("--data", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    parts[args.part](args)


if __name__ == "__main__":
    main()
