"""The base class of classifiers that predict new points from their fitted neighbors' scores."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from measureprop.core.errors import InputError
from measureprop.learners.validation import check_features, check_targets, find_labeled_rows
from measureprop.neighbors.graphs import VectorGraphIndex
from measureprop.neighbors.points import Points, check_non_negative, split_rows
from measureprop.neighbors.scores import average_neighbor_scores

_BLOCK_ROWS = 2**16
_BLOCK_AFFINITIES = 2**24


class InductiveClassifier(ClassifierMixin, BaseEstimator):
    """A transductive classifier, extended to new rows by averaging the scores of nearby fitted rows."""

    label_distributions_: np.ndarray
    _reachable_mask: np.ndarray  # (n,) bool: whether a fitted row is connected to a labeled row.
    _index: VectorGraphIndex | None  # None if `_compute_affinities` gives the weights.

    def _get_precomputed_flags(self) -> tuple[bool, bool]:
        """Return whether `X` holds precomputed weights, and whether it holds precomputed distances."""
        return False, False

    def _compute_affinities(self, X: Points, fitting: bool = False) -> Points:
        """Return the (n_rows, n_fitted) weights from the rows of `X` to the fitted rows."""
        return X

    def _encode_labels(
        self, X: Any, y: Any, allow_signed_labels: bool
    ) -> tuple[Points, np.ndarray, np.ndarray]:
        """Set `classes_`. Return the validated `X`, the labeled rows, and their class indices."""
        X = check_features(self, X, reset=True)
        rows, labels = find_labeled_rows(
            check_targets(y, X.shape[0]), allow_signed_labels=allow_signed_labels
        )
        if X.shape[0] == 1:
            raise InputError("A graph needs at least 2 rows, and X has 1 sample.")
        self.classes_, codes = np.unique(labels, return_inverse=True)
        return X, rows, codes

    def _get_neighbor_scores(self) -> np.ndarray:
        """Return the (n_fitted, m) scores that a new row averages."""
        return self.label_distributions_

    def _average_scores(self, X: Any) -> np.ndarray:
        """Return (n, m) weighted neighbor scores; zeros for a row with no reachable neighbor."""
        check_is_fitted(self, "label_distributions_")
        X, index, scores = check_features(self, X, reset=False), self._index, self._get_neighbor_scores()
        means = np.empty((X.shape[0], len(self.classes_)))
        if index is None:
            reachable_scores = scores * self._reachable_mask[:, None]
            for rows in split_rows(len(means), _BLOCK_AFFINITIES // len(scores)):
                weights = self._compute_affinities(X[rows])
                check_non_negative(weights, rows.start)
                means[rows] = weights @ reachable_scores
        else:
            for rows in split_rows(len(means), _BLOCK_ROWS):
                means[rows] = average_neighbor_scores(
                    *index.find_neighbors(X[rows]), scores, self._reachable_mask, index.options
                )
        return means

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the (n, m) weighted mean of the neighbors' scores; uniform if no neighbor is reachable."""
        means = self._average_scores(X)
        means[~means.any(axis=1)] = 1
        return means / means.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's most probable class, or -1 if no neighbor is reachable from a label."""
        means = self._average_scores(X)
        return decode_classes(np.where(means.any(axis=1), means.argmax(axis=1), -1), self.classes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        weights, distances = self._get_precomputed_flags()
        tags.input_tags.pairwise = tags.input_tags.positive_only = weights or distances
        tags.classifier_tags.poor_score = weights  # The checks' linear kernel is not a similarity.
        return tags


def decode_classes(class_indices: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Map `class_indices` to `classes`. Index -1 maps to -1, or to None if -1 is a class."""
    if class_indices.min() >= 0:
        return classes[class_indices]
    if -1 in classes.tolist():
        return np.array([*classes.tolist(), None])[class_indices]
    dtype: Any = {"i": classes.dtype, "f": classes.dtype, "u": np.int64}.get(classes.dtype.kind, object)
    return np.append(classes.astype(dtype), -1)[class_indices]
