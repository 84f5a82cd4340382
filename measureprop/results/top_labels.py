"""Each node's highest-scoring labels, for ``top_k`` and ``multi_label``."""

from typing import Any

import numpy as np

from measureprop.decision.base import INFERRED, SEED

DEFAULT_MAX_LABELS_PER_NODE = 32  # Applies under `multi_label` unless `top_k` is set.

_CHUNK_VALUES = 2**22
_SAMPLE_ROWS = 2**16


def compute_top_labels(result: Any, shard_index: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (n_rows, count) top classes of a shard and their scores, padded with -1 and 0."""
    rows, label = result.get_shard_view(shard_index), result.shard_arrays[shard_index]["label"]
    classes, scores = result.decision.compute_class_scores(rows)
    arrays = (np.array_split(array, 1 + scores.size // _CHUNK_VALUES) for array in (classes, scores, label))
    chunks = zip(*arrays, strict=True)
    order = np.concatenate([_rank_classes(*chunk)[:, :count].astype(np.int32) for chunk in chunks])
    classes = np.take_along_axis(classes, order, axis=1)
    scores = np.take_along_axis(scores, order, axis=1).astype(np.float32)
    is_empty = (classes < 0) | (scores <= 0) | (label < 0)[:, None]
    padding = ((0, 0), (0, count - classes.shape[1]))
    classes = np.pad(np.where(is_empty, -1, classes), padding, constant_values=-1)
    return classes, np.pad(scores * ~is_empty, padding)


def _rank_classes(classes: np.ndarray, scores: np.ndarray, label: np.ndarray) -> np.ndarray:
    """Sort each row's classes by descending score, with `label` first even if rounding makes it tie."""
    return np.argsort(np.where(classes == label[:, None], -np.inf, -scores), axis=1, kind="stable")


def compute_output_labels(result: Any, shard_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `compute_top_labels` for the result's ``top_k``, filtered by any ``label_threshold``."""
    classes, scores = compute_top_labels(result, shard_index, _get_label_count(result))
    if result.problem.output.multi_label:
        min_score = result.label_threshold * (1 - result.decision.resolution) * scores[:, :1]
        classes[(scores < min_score) & (result.shard_arrays[shard_index]["status"] != SEED)[:, None]] = -1
    return classes, scores


def fit_threshold(result: Any) -> float:
    """Return the score ratio at which inferred nodes get the same mean label count as the seeds."""
    seeds, stride = result.problem.seeds, 1 + result.graph.n_nodes // _SAMPLE_ROWS
    if len(seeds.node) == len(seeds.start_offsets):
        return 1.0
    samples = []
    for shard_index in range(result.graph.n_shards):
        is_inferred = result.shard_arrays[shard_index]["status"] == INFERRED
        is_inferred &= result.read_output_mask(shard_index)
        scores = compute_top_labels(result, shard_index, _get_label_count(result))[1][is_inferred][::stride]
        samples.append(scores / scores[:, :1])
    ratios = np.concatenate(samples)
    label_count = min(round(len(ratios) * len(seeds.node) / len(seeds.start_offsets)), ratios.size)
    return float(np.sort(ratios.ravel())[-label_count]) if label_count else 1.0


def _get_label_count(result: Any) -> int:
    return min(result.problem.output.top_k or DEFAULT_MAX_LABELS_PER_NODE, len(result.classes))
