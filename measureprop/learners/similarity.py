"""Similarities to landmarks as features (Balcan and Blum), and margins that evaluate a similarity.

A similarity need not be a kernel or symmetric, because a linear learner only reads its values.
"""

from collections.abc import Callable
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.metrics import pairwise_distances
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from measureprop.core.blas import map_with_serial_blas
from measureprop.core.errors import InputError
from measureprop.core.progress import track_phase
from measureprop.core.validation import check_count
from measureprop.jit.decorators import as_read_only, kernel
from measureprop.learners.validation import check_features, check_memory, check_targets, find_labeled_rows
from measureprop.neighbors.points import compute_squared_norms, split_rows

SIMILARITIES = ("ranked", "naive")

_BLOCK_VALUES = 2**16
_CANCELLATION_THRESHOLD = 1e-4  # Below this fraction of the squared norms, recompute from differences.


class SimilarityKeywords(TypedDict, total=False):
    """The parameters of `SimilarityFeatures` that define a similarity."""

    n_landmarks: int
    similarity: str | Callable[[Any, Any], float]
    metric: str
    ranked: bool
    random_state: Any


class SimilarityFeatures(TransformerMixin, BaseEstimator):
    """A transformer that appends each point's similarities to sampled landmarks to its features.

    Parameters
    ----------
    n_landmarks : int
        The number of fitted rows, labeled or not, to sample as landmarks; at most the row count.
    similarity : "ranked", "naive" or callable
        ``"naive"`` is ``1 / (1 + distance)``. ``"ranked"`` sorts a point's similarities and spaces
        them evenly from +1 to -1; ties get their mean. A callable takes a point and a
        landmark and returns a number. Points may then be any objects, such as strings.
    metric : str
        The distance, by its name in `sklearn.metrics.pairwise_distances`.
    ranked : bool
        Rank the values of a callable too.
    append : bool
        Keep the input features, before the similarities. Objects have none.
    random_state : int, RandomState or None

    Attributes
    ----------
    landmarks_ : the landmarks
    landmark_rows_ : (n_landmarks,) their rows in the fitted data, ascending

    Examples
    --------
    >>> shared = lambda word, landmark: len(set(word) & set(landmark))
    >>> SimilarityFeatures(similarity=shared).fit(["cat", "dog"]).transform(["goat"])
    array([[2., 2.]])
    """

    def __init__(
        self,
        n_landmarks: int = 500,
        *,
        similarity: str | Callable[[Any, Any], float] = "ranked",
        metric: str = "euclidean",
        ranked: bool = False,
        append: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.n_landmarks = n_landmarks
        self.similarity = similarity
        self.metric = metric
        self.ranked = ranked
        self.append = append
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the landmarks from `X`: (n, d) features, dense or sparse, or n objects. `y` is not read."""
        if not callable(self.similarity) and self.similarity not in SIMILARITIES:
            raise InputError(f"Unknown similarity {self.similarity!r}. Give ranked, naive or a function.")
        n_landmarks = check_count("n_landmarks", self.n_landmarks)
        self._on_objects = callable(self.similarity) and not _is_table(X)
        X = self._check_points(X, reset=True)
        if X.shape[0] == 0:
            raise InputError("There are no points to draw landmarks from.")
        sampled_rows = check_random_state(self.random_state).permutation(X.shape[0])[:n_landmarks]
        self.landmark_rows_ = np.sort(sampled_rows)
        self.landmarks_ = X[self.landmark_rows_]
        return self

    def transform(self, X: Any) -> Any:
        """Return (n, d + n_landmarks) features: float32 if `X` is, and sparse if appended to a sparse `X`."""
        check_is_fitted(self)
        X = self._check_points(X, reset=False)
        n, n_landmarks = X.shape[0], len(self.landmark_rows_)
        n_dense = X.shape[1] if self._appends and not sparse.issparse(X) else 0
        check_memory(8 * n * (n_dense + n_landmarks), "The features", "Transform fewer rows at a time.")
        features = np.empty((n, n_dense + n_landmarks), np.float32 if X.dtype == np.float32 else np.float64)
        compare = self._call_similarity if callable(self.similarity) else self._make_distance_function(X)

        def fill_rows(rows: slice) -> None:
            if n_dense:
                features[rows, :n_dense] = X[rows]
            features[rows, n_dense:] = self._convert_to_features(compare(X[rows]))
            progress.add_progress(rows.stop - rows.start)

        with track_phase("similarities", n, "rows") as progress:
            # pairwise_distances validates the landmarks on every call, so it gets larger blocks.
            is_dense_euclidean = self.metric == "euclidean" and not sparse.issparse(X)
            blocks = split_rows(n, _BLOCK_VALUES * (1 if is_dense_euclidean else 16) // n_landmarks)
            # A user's similarity function may not be thread-safe.
            list((map if callable(self.similarity) else map_with_serial_blas)(fill_rows, blocks))
        if self._appends and not n_dense:
            columns = np.tile(np.arange(n_landmarks, dtype=np.int32), n)
            similarities = sparse.csr_array((features.ravel(), columns, np.arange(n + 1) * n_landmarks))
            return sparse.hstack([X, similarities], format="csr")
        return features

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the input features' names, then ``similarity_R`` for the landmark from row R."""
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features) if self._appends else []
        return np.array([*names, *(f"similarity_{row}" for row in self.landmark_rows_)], dtype=object)

    @property
    def _appends(self) -> bool:
        return self.append and not self._on_objects

    def _check_points(self, X: Any, reset: bool) -> Any:
        if not self._on_objects:
            return check_features(self, X, reset)
        if isinstance(X, str):
            raise InputError(f"Give a list of points, such as [{X[:20]!r}], not one string.")
        return np.fromiter(np.asarray(X) if hasattr(X, "shape") else X, dtype=object)

    def _call_similarity(self, X: Any) -> np.ndarray:
        function: Any = self.similarity
        landmarks = list(self.landmarks_)
        values = np.array([[function(x, landmark) for landmark in landmarks] for x in X], float)
        if values.ndim != 2:
            raise InputError("The similarity must return one number for a point and a landmark.")
        return values

    def _make_distance_function(self, X: Any) -> Callable[[Any], np.ndarray]:
        """Return a function that computes the distances from a block of rows of `X` to the landmarks."""
        landmarks = self.landmarks_.astype(np.float64)
        if self.metric != "euclidean" or sparse.issparse(X) or sparse.issparse(landmarks):
            return lambda rows: pairwise_distances(rows.astype(np.float64), landmarks, metric=self.metric)
        center = np.sort(landmarks[:: len(landmarks) // 16 + 1], axis=0)
        center = center[len(center) // 2]  # Centering avoids cancellation from a large common offset.
        landmarks = as_read_only(landmarks)
        centered_landmarks = landmarks - center
        landmark_norms = compute_squared_norms(centered_landmarks)

        def compute_euclidean_distances(rows: np.ndarray) -> np.ndarray:
            points = as_read_only(rows, np.float64)
            products = (centered_points := points - center) @ centered_landmarks.T
            _convert_to_squared_distances(
                products, points, compute_squared_norms(centered_points), landmarks, landmark_norms
            )
            return np.sqrt(products, out=products)

        return compute_euclidean_distances

    def _convert_to_features(self, values: np.ndarray) -> np.ndarray:
        """Convert distances, or the values of a callable `similarity`, to features."""
        row_maxima = values.max(axis=1, keepdims=True)
        if not np.isfinite([values.min(), row_maxima.max()]).all():
            raise InputError("A similarity is NaN or infinite; it must be finite for every pair.")
        if self.similarity == "naive":
            return np.reciprocal(np.add(values, 1, out=values), out=values)
        if self.similarity == "ranked":
            # Round to float32, so that equal distances tie despite rounding errors in the products.
            values /= np.maximum(row_maxima, 1e-300)
            return _rank_rows(np.abs(values, dtype=np.float32).view(np.int32))  # Sorts like the floats.
        return _rank_rows(-rankdata(values, "dense", axis=1)) if self.ranked else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_table(X: Any) -> bool:
    try:
        table = X if sparse.issparse(X) else np.asarray(X)
    except ValueError:  # Sequences of several lengths.
        return False
    return table.ndim == 2 and table.dtype.kind in "biuf"


@kernel
def _convert_to_squared_distances(
    products: np.ndarray,
    points: np.ndarray,
    point_norms: np.ndarray,
    landmarks: np.ndarray,
    landmark_norms: np.ndarray,
) -> None:
    """Convert dot `products` of centered vectors to squared distances in place. The norms are squared."""
    for a in range(len(points)):
        for b in range(len(landmarks)):
            products[a, b] = point_norms[a] + landmark_norms[b] - 2 * products[a, b]
        for b in range(len(landmarks)):
            if products[a, b] < _CANCELLATION_THRESHOLD * (point_norms[a] + landmark_norms[b]):
                squared_distance = 0.0
                for axis in range(points.shape[1]):
                    squared_distance += (points[a, axis] - landmarks[b, axis]) ** 2
                products[a, b] = squared_distance


def _rank_rows(values: np.ndarray) -> np.ndarray:
    """Rank each row of 32-bit integers, on a linear scale from +1 for the minimum to -1 for the maximum."""
    keys = values.astype(np.int64)
    keys <<= 32
    keys |= np.arange(keys.shape[1])
    keys.sort(axis=1)  # Several times faster than argsort.
    _write_scaled_ranks(keys, ranks := np.empty(keys.shape))
    return ranks


@kernel
def _write_scaled_ranks(keys: np.ndarray, ranks: np.ndarray) -> None:
    n, count = keys.shape
    rank_values = np.empty(2 * count)  # The value of each integer and half-integer rank.
    for index in range(2 * count):
        rank_values[index] = (count - 1 - index) / max(count - 1, 1)
    for row in range(n):
        first = 0
        for last in range(count):
            if last + 1 == count or keys[row, last + 1] >> 32 != keys[row, last] >> 32:
                for index in range(first, last + 1):
                    ranks[row, np.uint32(keys[row, np.uint64(index)])] = rank_values[np.uint64(first + last)]
                first = last + 1


def similarity_margins(X: Any, y: Any, **options: Unpack[SimilarityKeywords]) -> np.ndarray:
    """Return each labeled point's mean similarity to its class, minus the highest to another class.

    A similarity suits a task if most margins are well above 0. A point is not compared with itself,
    so the only member of a class has the margin NaN.

    Parameters
    ----------
    X, y : the points and their labels; -1, None or NaN marks an unlabeled point, which is excluded
    **options : as for `SimilarityFeatures`
        The means run over `n_landmarks` of the labeled points.

    Returns
    -------
    (n_labeled,) float64, in the order of the points
    """
    features = SimilarityFeatures(**options, append=False).fit(X)
    X = features._check_points(X, reset=False)
    rows, labels = find_labeled_rows(check_targets(y, X.shape[0]))
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise InputError("Margins need labels of at least two classes.")
    points = X[rows]
    landmarks = features.fit(points).landmark_rows_
    membership = np.equal.outer(codes[landmarks], np.arange(len(classes))).astype(np.float64)
    sums, counts = np.empty((len(rows), len(classes))), np.tile(membership.sum(axis=0), (len(rows), 1))
    counts[landmarks] -= membership
    for block in split_rows(len(rows), 64 * _BLOCK_VALUES // len(landmarks)):
        values = features.transform(points[block])
        block_landmarks = np.flatnonzero((block.start <= landmarks) & (landmarks < block.stop))
        values[landmarks[block_landmarks] - block.start, block_landmarks] = 0
        sums[block] = values @ membership
    with np.errstate(invalid="ignore"):
        means = sums / counts
    same_class_means = means[np.arange(len(rows)), codes]
    means[np.arange(len(rows)), codes] = np.nan
    return same_class_means - np.fmax.reduce(means, axis=1)
