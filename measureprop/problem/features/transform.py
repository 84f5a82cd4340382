"""The map from a user's features to at most `MAX_DENSE_WIDTH` centered columns, in rows of norm about 1.

Counts, such as a bag of words, are weighted by tf-idf and projected on their top singular vectors. Other
columns are standardized. The map depends on the values, not on whether they are stored densely.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

# The stored schema imports this module, so scipy.sparse, which is slow to import, is imported on use.
if TYPE_CHECKING:
    from measureprop.neighbors.points import Points

MAX_DENSE_WIDTH = 256

_SINGULAR_VECTOR_COUNT = 128
_MAX_SPARSE_DENSITY, _MIN_SPARSE_WIDTH = 0.25, 65
_MAX_COLUMNS = 2**15  # Of sparse features, only the most frequent are used.
_MAX_STANDARD_SCORE = 6.0
_OVERSAMPLING, _POWER_ITERATIONS = 16, 3


@dataclass(frozen=True)
class FeatureTransform:
    """Scales `columns`, applies any `projection`, and subtracts `center`.

    Dense features have an `offset`, which is subtracted first. Sparse ones have None: their square roots
    are taken instead, and their rows are normalized.
    """

    columns: np.ndarray
    offset: np.ndarray | None
    scale: np.ndarray
    projection: np.ndarray | None = None
    center: np.ndarray | None = None

    def transform_rows(self, points: "Points") -> np.ndarray:
        """Return float32 rows. An empty sparse row becomes 0, which marks a node without features."""
        from measureprop.neighbors.points import as_dense

        rows = self._scale_columns(points)
        rows = as_dense(rows if self.projection is None else rows @ self.projection)
        if self.offset is None:
            norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
            rows = (rows / np.maximum(norms, 1e-30) - (0 if self.center is None else self.center)) * (
                norms > 0
            )
        return rows

    def _scale_columns(self, points: "Points") -> "Points":
        from measureprop.neighbors.points import as_dense, as_sparse

        if self.offset is not None:
            rows = np.subtract(as_dense(points), self.offset)
            rows *= self.scale
            limit = _MAX_STANDARD_SCORE / len(self.columns) ** 0.5
            return np.clip(rows, -limit, limit, out=rows).astype(np.float32, copy=False)
        rows = as_sparse(points)[:, self.columns]
        rows.data = np.sign(rows.data) * np.sqrt(np.abs(rows.data)) * self.scale[rows.indices]
        norms = np.sqrt((rows * rows).sum(axis=1))
        rows.data /= np.repeat(np.maximum(norms, 1e-300), np.diff(rows.indptr))
        return rows.astype(np.float32)


def fit_transform(sample: "Points") -> FeatureTransform:
    """Fit the map to a `sample` of the rows."""
    from scipy import sparse

    from measureprop.neighbors.points import as_dense

    n, width = sample.shape
    nonzero_count = sample.count_nonzero() if sparse.issparse(sample) else np.count_nonzero(sample)
    if width < _MIN_SPARSE_WIDTH or nonzero_count > _MAX_SPARSE_DENSITY * n * width:
        values = as_dense(sample).astype(np.float64)
        magnitudes = np.maximum(np.abs(values).max(axis=0), 1e-300)  # So that no square overflows.
        means, deviations = (magnitudes * reduce(values / magnitudes, axis=0) for reduce in (np.mean, np.std))
        scale = np.divide(width**-0.5, deviations, out=np.zeros(width), where=deviations > 1e-7 * magnitudes)
        dtype = np.float32 if sample.dtype == np.float32 else np.float64
        transform = FeatureTransform(np.arange(width), means.astype(dtype), scale.astype(dtype))
        if width <= MAX_DENSE_WIDTH:
            return transform
        return replace(
            transform, projection=_find_singular_vectors(transform._scale_columns(sample), MAX_DENSE_WIDTH)
        )
    if not nonzero_count:  # The only column then has no weight.
        return FeatureTransform(np.zeros(1, np.int64), None, np.zeros(1))
    columns, counts = np.unique(sparse.csr_array(sample).nonzero()[1], return_counts=True)
    frequent = np.sort(np.argsort(-counts, kind="stable")[:_MAX_COLUMNS])
    transform = FeatureTransform(columns[frequent], None, 1 + np.log((1 + n) / (1 + counts[frequent])))
    if len(frequent) > _SINGULAR_VECTOR_COUNT:
        projection = _find_singular_vectors(transform._scale_columns(sample), _SINGULAR_VECTOR_COUNT)
        transform = replace(transform, projection=projection)
    return replace(transform, center=transform.transform_rows(sample).mean(axis=0))


def _find_singular_vectors(rows: "Points", count: int) -> np.ndarray:
    """Return up to `count` top right singular vectors as columns, by randomized subspace iteration."""
    size = min(count + _OVERSAMPLING, *rows.shape)
    left = np.random.default_rng(0).standard_normal((rows.shape[0], size), np.float32)
    for _ in range(_POWER_ITERATIONS):
        left = _orthonormalize(rows @ (rows.T @ left), size)
    return _orthonormalize(rows.T @ left, count)


def _orthonormalize(vectors: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` top left singular vectors of a tall matrix, from its Gram matrix."""
    precise = vectors.astype(np.float64)
    values, rotation = np.linalg.eigh(precise.T @ precise)
    top = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:count]
    return vectors @ (rotation[:, top] / np.sqrt(values[top])).astype(np.float32)
