"""Runs the learners on vector and seed files, and returns a table with one row per vector."""

import logging

import numpy as np
import pyarrow as pa
from scipy import sparse

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.decision.base import INFERRED, SEED, assign_statuses, build_columns
from measureprop.io.options import SeedOptions
from measureprop.io.readers.targets import read_targets
from measureprop.learners.local_linear.regressor import LocalLinearRegressor
from measureprop.learners.similarity import SimilarityFeatures
from measureprop.learners.validation import check_memory
from measureprop.learners.winnow import Winnow
from measureprop.neighbors.graphs import estimate_vector_bytes
from measureprop.neighbors.points import Points, as_dense, split_rows, stack_blocks
from measureprop.neighbors.reader import VectorReader
from measureprop.neighbors.scores import compute_top_score_and_margin
from measureprop.neighbors.vectors import Vectors
from measureprop.partition.in_memory.matrix import build_from_matrix
from measureprop.partition.options import BuildOptions
from measureprop.problem.seeds import join_seeds
from measureprop.results.columns import build_label_array, build_status_array
from measureprop.results.table import build_label_batch

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 2**25
_BLOCK_ROWS = 8192


def regress_vectors(
    vectors: Vectors,
    seeds: str | list[str],
    seed_options: SeedOptions,
    model: LocalLinearRegressor,
    standardize: bool,
) -> pa.RecordBatch:
    """Fit `model`, and return ``id, value, status``. A seed's value is the mean of its input values."""
    X, id_graph = _read_vectors(vectors)
    check_memory(8 * X.shape[0] * X.shape[1], "Dense features", "Reduce them to fewer dimensions first.")
    X = as_dense(X)
    if standardize:
        from sklearn.preprocessing import StandardScaler

        X = StandardScaler().fit_transform(X)
    rows, values = read_targets(seeds, seed_options, id_graph.lookup_nodes)
    with np.errstate(invalid="ignore"):
        y = np.bincount(rows, values, len(X)) / np.bincount(rows, minlength=len(X))
    model.fit(X, y)
    message = (
        "Fitted %s points to %s values: bandwidth %.3g, gamma %.3g, ridge %.3g, left-out squared error %.3g."
    )
    hyperparameters = model.bandwidth_, model.gamma_, model.ridge_, model.loo_error_
    logger.info(message, f"{len(X):,}", f"{len(np.unique(rows)):,}", *hyperparameters)
    unlabeled = np.isnan(y)
    status = build_status_array(np.where(unlabeled, INFERRED, SEED))
    return pa.record_batch(
        {"id": id_graph.read_ids(0), "value": np.where(unlabeled, model.transduction_, y), "status": status}
    )


def classify_vectors(
    vectors: Vectors,
    seeds: str | list[str],
    seed_options: SeedOptions,
    features: SimilarityFeatures | None,
    model: Winnow,
) -> pa.RecordBatch:
    """Fit `model` on `features` of the seeds, and return ``id, label, score, margin, status``.

    The scores are Winnow's decision values, rescaled to [0, 1]. They are not probabilities.
    """
    X, id_graph = _read_vectors(vectors)
    joined_seeds, classes, report = join_seeds(id_graph, seeds, seed_options)
    if report["with_several_labels"]:
        node_id = id_graph.read_ids(0)[joined_seeds.node[np.argmin(np.diff(joined_seeds.node))]].as_py()
        raise InputError(f"{report['name']}: {node_id!r} has several labels, but Winnow accepts one per id.")
    transform = (lambda points: points) if features is None else features.fit(X).transform
    model.fit(transform(X[joined_seeds.node]), joined_seeds.label)
    decision_values = np.concatenate(
        [model.decision_function(transform(X[rows])) for rows in split_rows(X.shape[0], _BLOCK_ROWS)]
    )
    if decision_values.ndim == 1:
        decision_values = np.column_stack([-decision_values, decision_values])
    score, margin = compute_top_score_and_margin(((1 + decision_values) / 2).clip(0, 1))
    # Clipping can make distinct values tie, so the status comes from the unclipped ones.
    padded = np.pad(decision_values, ((0, 0), (0, 1)), constant_values=-np.inf)  # For a single class.
    status = assign_statuses(*compute_top_score_and_margin(padded), resolution=0)
    columns = build_columns(decision_values.argmax(axis=1), score, margin, status)
    for name, seed_value in ("label", joined_seeds.label), ("score", 1), ("margin", 1), ("status", SEED):
        columns[name][joined_seeds.node] = seed_value
    logger.info("Labelled %s points from %s seeds.", f"{X.shape[0]:,}", f"{len(joined_seeds.node):,}")
    return build_label_batch(id_graph.read_ids(0), columns, build_label_array(classes))


def _read_vectors(vectors: Vectors) -> tuple[Points, Graph]:
    """Return all vectors, and a graph of self-loops that maps their ids to row indices."""
    reader, blocks, vector_bytes = VectorReader(vectors.source, vectors.read_options, _BLOCK_BYTES), [], 0
    for points in reader.read_blocks():
        blocks.append(points)
        vector_bytes += estimate_vector_bytes(points)
        check_memory(
            2 * vector_bytes, "The vectors", "Use `measureprop label --vectors`, which streams them."
        )
    loops = sparse.eye_array(reader.n_rows, format="csr")
    options = BuildOptions(ordering="none", self_loops="keep")
    return stack_blocks(blocks), build_from_matrix(loops, options, reader.collect_distinct_ids())
