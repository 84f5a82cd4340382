"""Centering and scaling of vectors, so that distances computed from dot products are accurate."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from measureprop.neighbors.points import Points, as_dense, as_sparse, compute_squared_norms, split_rows

_MAX_COORDINATE = 1e14  # Coordinates are clipped to this, so that their squares fit in float32.
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class CoordinateMap:
    """The map from features to coordinates whose Euclidean distances order points as `metric` does.

    Vectors are normalized if the metric is cosine, translated by `center` unless they are sparse, and
    divided by `scale`. `scale` is a power of two, so integer features and their ties stay exact.
    """

    metric: str
    center: np.ndarray | None = None
    scale: float = 1.0

    @classmethod
    def fit_points(cls, points: Points, metric: str, densify: bool = False) -> "CoordinateMap":
        """Return the map under which the median row of `points` has coordinates of magnitude about 1."""
        sample = points[:: max(1, points.shape[0] // 256)].astype(np.float64)
        sample = as_dense(sample) if densify else sample
        center = None
        if metric == "cosine":
            sample = normalize_rows(sample)
        if not sparse.issparse(sample) and metric != "precomputed":
            center = np.sort(sample, axis=0)[len(sample) // 2]
            sample = sample / 2 - center / 2
        magnitudes = _compute_row_maxima(sample)
        if not magnitudes.any() and metric != "cosine":
            magnitudes = _compute_row_maxima(points)
        magnitudes = np.sort(magnitudes[magnitudes > 0])
        median_magnitude = magnitudes[len(magnitudes) // 2] if len(magnitudes) else 1.0
        return cls(metric, center, float(np.ldexp(0.5, np.frexp(median_magnitude)[1])))

    def transform_points(self, points: Points) -> Points:
        """Return the coordinates of `points`: dense if the map has a `center`, else float64 CSR."""
        if self.center is None:
            if self.metric == "precomputed" and not sparse.issparse(points):
                return self._rescale_values(points.astype(np.float64))
            coordinates = as_sparse(points)
            if self.metric == "cosine":
                coordinates = normalize_rows(coordinates)
            self._rescale_values(coordinates.data)
            return coordinates
        dtype = np.result_type(points.dtype, np.float32) if points.dtype.itemsize < 8 else np.float64
        coordinates = np.empty(points.shape, dtype)
        for rows in split_rows(len(coordinates), _BLOCK_VALUES // coordinates.shape[1]):
            block = as_dense(points[rows]).astype(np.float64)
            if self.metric == "cosine":
                block = normalize_rows(block)
            coordinates[rows] = self._rescale_values(block, self.center)
        return coordinates

    def _rescale_values(self, values: np.ndarray, center: np.ndarray | None = None) -> np.ndarray:
        with np.errstate(over="ignore"):
            if center is not None:
                values -= center
            values /= self.scale
        return np.clip(values, -_MAX_COORDINATE, _MAX_COORDINATE, out=values)

    def compute_valid_mask(self, points: Points) -> np.ndarray:
        """Return the (n,) mask of rows that have coordinates: all but zero rows under the cosine metric."""
        return _compute_row_maxima(points) > 0 if self.metric == "cosine" else np.ones(points.shape[0], bool)

    def to_metric_distances(self, squared_distances: np.ndarray) -> np.ndarray:
        """Convert squared distances between coordinates to float64 distances in `metric`."""
        distances = squared_distances.astype(np.float64)
        if self.metric == "cosine":
            return np.multiply(distances, self.scale**2 / 2, out=distances)
        np.sqrt(distances, out=distances)
        with np.errstate(over="ignore"):
            distances *= self.scale
        return np.minimum(
            distances, np.finfo(np.float64).max, out=distances, where=np.isfinite(squared_distances)
        )


def _compute_row_maxima(points: Points) -> np.ndarray:
    """Return the maximum absolute value of each row."""
    if sparse.issparse(points):
        return abs(points.astype(np.float64)).max(axis=1).toarray().ravel()
    return np.maximum(points.max(axis=1).astype(np.float64), -points.min(axis=1).astype(np.float64))


def normalize_rows(points: Points) -> Points:
    """Scale float64 rows to unit norm in place, dividing by their maxima first to avoid overflow."""
    for compute_divisors in (_compute_row_maxima, lambda rows: np.sqrt(compute_squared_norms(rows))):
        divisors = compute_divisors(points)
        divisors[divisors == 0] = 1
        if sparse.issparse(points):
            points.data /= np.repeat(divisors, np.diff(points.indptr))
        else:
            points /= divisors[:, None]
    return points
