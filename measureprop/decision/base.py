"""The `Decision` protocol, and the columns and statuses that every decision produces."""

from typing import Protocol

import numpy as np

from measureprop.engine.shard_view import ShardView

STATUSES = ("seed", "inferred", "undecided", "unreachable")
SEED, INFERRED, UNDECIDED, UNREACHABLE = range(4)

POSTERIOR = "posterior"  # The field of the learned model's probabilities, which a decision prefers to ``p``.
REFINED = "refined"  # The result array that stores that field.
PROBABILITY = "probability"  # The field and the column of the probability that a label is correct.

Columns = dict[str, np.ndarray]


class Decision(Protocol):
    """A fitted rule: a small, picklable value that labels any shard from that shard's fields alone."""

    @property
    def rule(self) -> str:
        """The name that the summary reports."""

    @property
    def resolution(self) -> float:
        """The relative difference below which two scores tie."""

    def compute_columns(self, shard: ShardView) -> Columns:
        """Return each row's ``label`` (a class, or -1), ``score``, ``margin`` and ``status``.

        ``status`` indexes `STATUSES`. A calibrated decision adds ``probability``.
        """

    def compute_scores(self, shard: ShardView) -> np.ndarray:
        """Return (n_rows, m) scores that sum to 1: a seed's given ones, and uniform ones if unreachable."""

    def compute_class_scores(self, shard: ShardView) -> tuple[np.ndarray, np.ndarray]:
        """Return (n_rows, k) classes, or -1, and their scores. Unlisted classes score 0."""


def list_all_classes(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return dense `scores` in the format of `Decision.compute_class_scores`, without copying."""
    return np.broadcast_to(np.arange(scores.shape[1], dtype=np.int32), scores.shape), scores


def assign_statuses(
    best: np.ndarray, margin: np.ndarray, resolution: float, is_unreachable: np.ndarray | bool = False
) -> np.ndarray:
    """Return each row's status. The top two scores tie where ``margin <= resolution * best``."""
    status = np.where(margin > resolution * best, INFERRED, UNDECIDED)
    return np.where(is_unreachable, UNREACHABLE, status).astype(np.int8)


def build_columns(
    best_class: np.ndarray, best: np.ndarray, margin: np.ndarray, status: np.ndarray
) -> Columns:
    """Return the output columns. Undecided and unreachable rows get the label -1 and the margin 0."""
    has_label = status <= INFERRED
    return {
        "label": np.where(has_label, best_class, -1).astype(np.int32),
        "score": best.astype(np.float32),
        "margin": np.where(has_label, margin, 0).astype(np.float32),
        "status": status,
    }
