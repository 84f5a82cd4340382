"""Prediction for new points from their nearest fitted points, without solving again."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from measureprop.api.resume import open_result
from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import select_text
from measureprop.core.signatures import expand_keywords
from measureprop.decision.base import STATUSES, UNREACHABLE, assign_statuses, build_columns
from measureprop.io.options import VectorKeywords
from measureprop.io.writers.output import check_output, write_table
from measureprop.neighbors.fitted import open_fitted_vectors
from measureprop.neighbors.points import split_rows
from measureprop.neighbors.reader import VectorReader
from measureprop.neighbors.scores import average_neighbor_scores, compute_top_score_and_margin
from measureprop.neighbors.store import StoredCells
from measureprop.neighbors.vectors import Vectors
from measureprop.results.columns import build_label_array
from measureprop.results.induction import InductiveScores
from measureprop.results.result import Result, decode_labels
from measureprop.results.table import build_label_batch

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 2**25
_BLOCK_SCORES = 2**21
_TIE_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Prediction:
    """New points' labels, in the order of the input.

    Attributes
    ----------
    classes : (m,) array
    scores : (n, m) array
        Rows sum to 1. They are uniform where no neighbor is reachable from a seed.
    table : pyarrow.Table
        ``id, label, score, margin, status``.
    labels : (n,) array
        If any point has no label, the dtype is object and that entry is None.
    """

    classes: np.ndarray
    scores: np.ndarray
    table: pa.Table
    labels: np.ndarray

    @property
    def ids(self) -> np.ndarray:
        return self.table["id"].to_numpy()

    @property
    def status(self) -> np.ndarray:
        """(n,) "inferred", "undecided" or "unreachable"."""
        return self.table["status"].to_numpy()

    def to_pandas(self) -> Any:
        return self.table.to_pandas()


@expand_keywords
def predict(
    run: Result | str | os.PathLike[str], vectors: Any, **read_options: Unpack[VectorKeywords]
) -> Prediction:
    """Label new points by the similarity-weighted mean of their nearest fitted points' scores.

    If the run used its vectors as features, a new point's own vector counts as a fitted point's did.

    Parameters
    ----------
    run : Result or path
        A result on a graph of `Vectors`, or the ``run_dir`` where it was saved.
    vectors
        Anything that `Vectors` reads, with the features that were fitted.
    **read_options
        The table-reading options of `Vectors`.

    Examples
    --------
    >>> from measureprop import propagate
    >>> result = propagate(Vectors([[0], [10], [100], [110]]), {0: "low", 2: "high"})
    >>> predict(result, [[-5], [95]]).labels.tolist()
    ['low', 'high']
    """
    result = _open_run(run)
    batches, scores, class_indices = zip(*_predict_blocks(result, vectors, read_options), strict=True)
    labels = decode_labels(np.concatenate(class_indices), result.classes)
    return Prediction(result.classes, np.concatenate(scores), pa.Table.from_batches(batches), labels)


@expand_keywords
def predict_to_file(
    run: Result | str | os.PathLike[str],
    vectors: Any,
    path: str | os.PathLike[str],
    **read_options: Unpack[VectorKeywords],
) -> dict[str, int]:
    """Stream `predict` to a CSV, TSV or Parquet file at `path`. Return the count of each status."""
    result, counts = _open_run(run), Counter[str]()
    check_output(path, [run, getattr(vectors, "path", vectors), result.graph.path, *result.problem.inputs])

    def generate_batches() -> Iterator[pa.RecordBatch]:
        for batch, _, _ in _predict_blocks(result, vectors, read_options):
            status_counts = np.bincount(to_numpy(batch["status"].indices), minlength=len(STATUSES))
            counts.update(dict(zip(STATUSES, status_counts.tolist(), strict=True)))
            yield batch

    write_table(generate_batches(), path)
    return dict(+counts)


def _open_run(run: Any) -> Result:
    if not isinstance(run, Result | str | os.PathLike):
        raise InputError(
            f"run must be a Result or a run directory, not a {type(run).__name__}. "
            "For an estimator, call its predict method."
        )
    result = run if isinstance(run, Result) else open_result(run)
    if not isinstance(result, Result):
        raise InputError("predict needs labels, but this run is a ranking.")
    if result.problem.real_valued:
        raise InputError(
            "predict needs a run with classes, not real values. Use "
            f"{select_text('LocalLinearRegressor', '`measureprop regress`')}."
        )
    if result.problem.rule.calibrate:
        logger.warning(
            "Calibration applies only to the fitted points: new points get scores, and never abstain."
        )
    return result


def _predict_blocks(
    result: Result, source: Any, read_options: VectorKeywords
) -> Iterator[tuple[pa.RecordBatch, np.ndarray, np.ndarray]]:
    """Yield each block's output table, scores, and class indices (-1 for no label)."""
    vectors = source if isinstance(source, Vectors) else Vectors(source, **read_options)
    index, columns = open_fitted_vectors(result.graph)
    reachable_mask, labels = result.get_column("status") != UNREACHABLE, build_label_array(result.classes)
    source = result.problem.feature_source
    fitted = (
        InductiveScores.from_result(result)
        if source and source.is_graph_vectors
        else InductiveScores(result.scores)
    )
    reader = VectorReader(vectors.source, vectors.read_options, _BLOCK_BYTES, index.shape[1], columns)
    for points in reader.read_blocks():
        first_row = reader.n_rows - points.shape[0]
        ids = reader.ids.pop() if reader.ids else from_numpy(np.arange(first_row, reader.n_rows))
        for rows in split_rows(len(ids), _BLOCK_SCORES // max(len(labels), index.options.n_neighbors)):
            neighbors, distances = index.find_neighbors(points[rows])
            scores = average_neighbor_scores(
                neighbors, distances, fitted.scores, reachable_mask, index.options
            )
            own = (
                index.space.transform_points(points[rows]) if isinstance(index, StoredCells) else points[rows]
            )
            scores = fitted.add_own_evidence(scores, own)
            decision_columns = _decide_labels(scores)
            yield build_label_batch(ids[rows], decision_columns, labels), scores, decision_columns["label"]


def _decide_labels(scores: np.ndarray) -> dict[str, np.ndarray]:
    """Return the output table's columns. Zero rows of `scores` are made uniform in place."""
    top_scores, margin = compute_top_score_and_margin(scores)
    status = assign_statuses(top_scores, margin, _TIE_TOLERANCE, is_unreachable=top_scores == 0)
    scores[top_scores == 0] = 1 / scores.shape[1]
    return build_columns(scores.argmax(axis=1), top_scores, margin, status)
