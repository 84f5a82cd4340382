"""Extend a result to new points, with the evidence of their own features."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from measureprop.decision.affine import AllClassDecision
from measureprop.problem.features.transform import FeatureTransform

_MAX_LOGIT_RANGE = 30.0


@dataclass(frozen=True)
class InductiveScores:
    """The fitted points' (n, m) `scores` without their own features' term, and the map that computes it.

    A new point takes the mean of its neighbors' `scores`, and `add_own_evidence` then applies its own term.
    """

    scores: np.ndarray
    transform: FeatureTransform | None = None
    coefficients: np.ndarray | None = None

    @classmethod
    def from_result(cls, result: Any) -> "InductiveScores":
        """The features of `result`, if it has any, must be the vectors of its graph."""
        problem, decision = result.problem, result.decision
        if not isinstance(decision, AllClassDecision) or decision.feature_coefficients is None:
            return cls(result.scores)
        scores = result.scores.copy()
        for shard_index in range(problem.graph.n_shards):
            rows = problem.graph.read_input_rows(shard_index)
            logits = problem.features.read_rows(shard_index) @ decision.feature_coefficients
            scores[rows] = _multiply_odds(scores[rows], -logits)
        return cls(scores, problem.feature_source.transform, decision.feature_coefficients)

    def add_own_evidence(self, mean_scores: np.ndarray, points: Any) -> np.ndarray:
        """Return the scores of `points` from their neighbors' `mean_scores`. A row of zeros remains one."""
        if self.transform is None:
            return mean_scores
        return _multiply_odds(mean_scores, self.transform.transform_rows(points) @ self.coefficients)


def _multiply_odds(scores: np.ndarray, logits: np.ndarray) -> np.ndarray:
    logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -_MAX_LOGIT_RANGE)
    products = scores * np.exp(logits, dtype=np.float64)
    return products / np.maximum(products.sum(axis=1, keepdims=True), 1e-300)
