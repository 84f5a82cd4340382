"""Graphs and seeds for the benchmarks: synthetic ones with shuffled rows, and the real ones.

Every graph comes as ``(matrix, truth)``: a symmetric float32 CSR matrix, and a class per row.
Graphs are cached in ``MEASUREPROP_BENCH_CACHE``, or in the system's temporary directory.
"""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

EDGE_LISTS = ("cora", "citeseer", "pubmed", "facebook_pages", "polblogs", "email_eu_core")
FEATURE_SETS = ("optdigits", "chapelle_digit1", "chapelle_usps", "chapelle_coil", "reuters_r8", "webkb")
ACCURACY_SET = EDGE_LISTS + FEATURE_SETS
SEEDINGS = ("5 per class", "5 per class, one at 50", "1%", "10%")

CACHE = Path(os.environ.get("MEASUREPROP_BENCH_CACHE") or Path(tempfile.gettempdir(), "measureprop-bench"))


def _cache_graph(make):
    @functools.wraps(make)
    def load_graph(*args):
        file = CACHE / ("-".join([make.__name__, *(Path(str(arg)).name for arg in args)]) + ".npz")
        if not file.exists():
            matrix, truth = make(*args)
            matrix = sp.csr_matrix(matrix, dtype=np.float32)
            matrix.sort_indices()
            CACHE.mkdir(exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=CACHE, delete=False) as partial:
                np.savez(partial, data=matrix.data, indices=matrix.indices, indptr=matrix.indptr, truth=truth)
            Path(partial.name).replace(file)
        with np.load(file) as saved:
            truth = saved["truth"]
            arrays = (saved["data"], saved["indices"], saved["indptr"])
            return sp.csr_matrix(arrays, shape=(len(truth), len(truth))), truth

    return load_graph


def build_gaussian_matrix(neighbors, distances):
    n, k = neighbors.shape
    weights = np.exp(-4 * distances**2 / np.maximum(distances[:, -1:] ** 2, 1e-30))
    one_way = sp.csr_matrix((weights.ravel(), neighbors.ravel(), np.arange(0, n * k + 1, k)), shape=(n, n))
    return (one_way + one_way.T) / 2


@_cache_graph
def make_knn_graph(n, n_classes):
    """The 10-NN graph of overlapping Gaussians in 4 dimensions, one per class."""
    rng = np.random.default_rng(n_classes)
    truth = rng.integers(n_classes, size=n)
    centers = rng.normal(size=(n_classes, 4)) * 2 * (n_classes / 10) ** 0.25
    points = centers[truth] + rng.normal(size=(n, 4))
    tree = cKDTree(points)
    distances, neighbors = np.empty((n, 11)), np.empty((n, 11), np.int32)
    distances[tree.indices], neighbors[tree.indices] = tree.query(points[tree.indices], 11, workers=-1)
    return build_gaussian_matrix(neighbors[:, 1:], distances[:, 1:]), truth


@_cache_graph
def make_power_law_graph(n, n_classes):
    """Unit weights, degrees of exponent 2.5 and mean 12, and four edges in five inside a class."""
    rng = np.random.default_rng(n_classes)
    size = n // n_classes
    truth = np.minimum(np.arange(n) // size, n_classes - 1)
    source = rng.integers(n, size=6 * n)
    group = np.where(rng.random(6 * n) < 0.8, truth[source], rng.integers(n_classes, size=6 * n))
    target = group * size + (size * rng.random(6 * n) ** 3).astype(np.int64)
    new_of_old = rng.permutation(n)
    keep = source != target
    one_way = sp.csr_matrix(
        (np.ones(keep.sum()), (new_of_old[source[keep]], new_of_old[target[keep]])), (n, n)
    )
    return (one_way + one_way.T) > 0, truth[np.argsort(new_of_old)]


def load_features(data, name):
    """A real set's features (tf-idf rows of unit length for text) and classes."""
    with np.load(Path(data) / f"{name}.npz") as saved:
        if "X" in saved:
            return saved["X"].astype(np.float64), saved["y"]
        from sklearn.feature_extraction.text import TfidfTransformer

        counts = sp.csr_matrix(
            (saved["X_data"], saved["X_indices"], saved["X_indptr"]), tuple(saved["X_shape"])
        )
        return TfidfTransformer().fit_transform(counts), saved["y"]


@_cache_graph
def load_whole_graph(data, name):
    """A real edge list, or the 10-NN graph of a real set of features."""
    with np.load(Path(data) / f"{name}.npz") as saved:
        truth, edges = saved["y"], saved.get("edges")
    if edges is None:
        from sklearn.neighbors import NearestNeighbors

        points = load_features(data, name)[0]
        search = NearestNeighbors(n_neighbors=10, metric="cosine" if sp.issparse(points) else "euclidean")
        distances, neighbors = search.fit(points).kneighbors()
        matrix = build_gaussian_matrix(neighbors, distances)
    else:
        matrix = sp.csr_matrix((np.ones(len(edges)), edges.T), shape=(len(truth), len(truth)))
        matrix = (sp.triu(matrix + matrix.T, 1) > 0).astype(np.float32)
        matrix = (matrix + matrix.T).tocsr()
    return matrix, truth.astype(np.int64)


def find_largest_component(matrix):
    component = connected_components(matrix)[1]
    return np.flatnonzero(component == np.bincount(component).argmax())


@_cache_graph
def load_real_graph(data, name):
    """The largest component of `load_whole_graph`."""
    matrix, truth = load_whole_graph(data, name)
    keep = find_largest_component(matrix)
    return matrix[keep][:, keep], truth[keep]


def draw_seeds(truth, seeding, draw=0):
    """Seed rows, by one of `SEEDINGS` or any percentage. Every class gets at least one."""
    rng = np.random.default_rng(draw)
    members = [rng.permutation(np.flatnonzero(truth == y)) for y in np.unique(truth[truth >= 0])]
    if seeding.endswith("%"):
        known = np.flatnonzero(truth >= 0)
        rows = rng.choice(known, round(len(known) * float(seeding[:-1]) / 100), replace=False)
        return np.union1d(rows, [group[0] for group in members if truth[group[0]] not in truth[rows]]).astype(
            int
        )
    counts = np.full(len(members), 5)
    if seeding == SEEDINGS[1]:
        counts[rng.choice([y for y, group in enumerate(members) if len(group) >= 55])] = 50
    return np.sort(np.concatenate([group[:count] for group, count in zip(members, counts, strict=True)]))


def get_seed_labels(truth, rows):
    """``{row: class}``, as `measureprop.propagate` takes it."""
    return dict(zip(rows.tolist(), truth[rows].tolist(), strict=True))


def load_named_graph(name, data=None):
    """``knn:NODES:CLASSES``, ``power_law:NODES:CLASSES``, or the name of a real graph in `data`."""
    kind, *sizes = name.split(":")
    if not sizes:
        return load_real_graph(data, name)
    return {"knn": make_knn_graph, "power_law": make_power_law_graph}[kind](
        *(int(float(size)) for size in sizes)
    )
