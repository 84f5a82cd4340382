"""The weights of balanced Winnow, and the compiled pass that updates them, eight features at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.jit.decorators import inline, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.jit.simd import exp, maximum, zeros_like
from measureprop.jit.simd_memory import load_vector, make_pointer, offset_pointer, store_vector
from measureprop.neighbors.points import Points, as_dense, split_rows

_NET, _PLUS, _MINUS, _CORRECTION = range(4)  # The rows of a class's weights. The first is plus − minus.
_TOTAL, _TIME, _MISTAKES = range(3)  # The indices of a class's counters.
_MIN_WEIGHT = 1e-100  # A multiplicative update cannot recover from 0.
_LANES = 8  # Rows are zero-padded to a multiple of this many features.
_MAX_CACHED_WEIGHTS = 2**16  # The maximum weight count of the classes that share one pass over the rows.


class WinnowWeights:
    """A positive and a negative weight for each of `d` features and a constant, in each of `n_models`."""

    def __init__(self, n_models: int, d: int) -> None:
        self._weights = np.zeros((n_models, 4, _pad_count(d + 2)))  # One more feature pads the CSR rows.
        self._weights[:, [_PLUS, _MINUS], : d + 1] = 0.5 / (d + 1)
        self._counters = np.zeros((n_models, 3))
        self._counters[:, _TOTAL] = 1
        self._feature_minima, self._feature_maxima = np.full(d, np.inf), np.full(d, -np.inf)
        self._n_seen = 0

    def run_epochs(
        self, X: Points, targets: np.ndarray, shuffle_seeds: Sequence[Any], rate: float, margin: float
    ) -> None:
        """Run one epoch for each of `shuffle_seeds`; a seed of None keeps the input order.

        Row i is a positive example for model ``targets[i]``, and a negative example for the others.
        """
        np.minimum(self._feature_minima, as_dense(X.min(axis=0)).ravel(), out=self._feature_minima)
        np.maximum(self._feature_maxima, as_dense(X.max(axis=0)).ravel(), out=self._feature_maxima)
        rows = _prepare_rows(X, *self._compute_scaling())

        def train_models(models: slice) -> None:
            counters = self._counters[models].copy()  # A private copy avoids false sharing.
            for seed in shuffle_seeds:
                order = np.arange(len(targets))
                if seed is not None:
                    np.random.default_rng(seed).shuffle(order)
                _run_epoch(
                    *rows, targets - models.start, order, rate, margin, self._weights[models], counters
                )
            self._counters[models] = counters

        n_models, _, width = self._weights.shape
        models_per_task = min(-(-n_models // get_thread_count()), _MAX_CACHED_WEIGHTS // width)
        map_on_threads(train_models, split_rows(n_models, models_per_task))
        self._n_seen += len(targets) * len(shuffle_seeds)

    def compute_linear_model(self, average: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients and intercepts for unscaled features, averaged over time if `average`."""
        centers, scales = self._compute_scaling()
        net, correction = (self._weights[:, kind, : len(scales) + 1] for kind in (_NET, _CORRECTION))
        if average:
            net = (net * self._counters[:, _TIME, None] - correction) / self._n_seen
        else:
            net = net / self._counters[:, _TOTAL, None]
        coefficients = net[:, :-1] / scales
        return coefficients, net[:, -1] - coefficients @ centers

    @property
    def mistakes(self) -> np.ndarray:
        return self._counters[:, _MISTAKES].astype(int)

    def _compute_scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centers and scales that map each feature's observed range into [-1, 1].

        Only a feature whose range excludes 0 is centered, so sparse rows stay sparse.
        """
        minima, maxima = self._feature_minima, self._feature_maxima
        centers = np.where((minima < maxima) & ((minima > 0) | (maxima < 0)), minima / 2 + maxima / 2, 0)
        scales = np.maximum(maxima - centers, centers - minima)
        return centers, np.where(scales > 0, scales, 1)


def _pad_count(count: Any) -> Any:
    return count + -count % _LANES


def _prepare_rows(
    X: Points, centers: np.ndarray, scales: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `X` centered, scaled, extended by a constant feature and padded, for `_run_epoch`."""
    n, d = X.shape
    if not sparse.issparse(X):
        table = np.zeros((n, _pad_count(d + 1)))
        np.subtract(X, centers, out=table[:, :d])
        table[:, :d] /= scales
        table[:, d] = 1
        return np.arange(n + 1) * table.shape[1], np.empty(0, np.uint32), table.ravel()
    counts = np.diff(X.indptr)
    indptr = np.r_[0, _pad_count(counts + 1).cumsum()]
    indices, values = np.full(indptr[-1], d + 1, np.uint32), np.zeros(indptr[-1])
    offsets = np.arange(X.nnz) + np.repeat(indptr[:-1] - X.indptr[:-1], counts)
    indices[offsets], values[offsets] = X.indices, (X.data - centers[X.indices]) / scales[X.indices]
    indices[indptr[:-1] + counts], values[indptr[:-1] + counts] = d, 1
    return indptr, indices, values


@inline
def _load_lanes(array: np.ndarray, index: int) -> Any:
    return load_vector(offset_pointer(make_pointer(array, array.ctypes.data), index), 16)


@inline
def _store_lanes(array: np.ndarray, index: int, vector: Any) -> None:
    store_vector(offset_pointer(make_pointer(array, array.ctypes.data), index), vector)


@inline
def _sum_lanes(vector: Any, work: np.ndarray) -> float:
    _store_lanes(work, 0, vector)
    return ((work[0] + work[1]) + (work[2] + work[3])) + ((work[4] + work[5]) + (work[6] + work[7]))


@inline
def _multiply_weights(weights: np.ndarray, offset: int, stride: int, exponents: Any, time: float) -> Any:
    """Update the weight vector at `offset`, whose rows are `stride` apart. Return the change in total."""
    plus = _load_lanes(weights, offset + _PLUS * stride)
    minus = _load_lanes(weights, offset + _MINUS * stride)
    factors = exp(exponents)
    new_plus, new_minus = maximum(plus * factors, _MIN_WEIGHT), maximum(minus / factors, _MIN_WEIGHT)
    net_change = (new_plus - plus) - (new_minus - minus)
    correction = _load_lanes(weights, offset + _CORRECTION * stride) + net_change * time
    _store_lanes(weights, offset + _NET * stride, new_plus - new_minus)
    _store_lanes(weights, offset + _PLUS * stride, new_plus)
    _store_lanes(weights, offset + _MINUS * stride, new_minus)
    _store_lanes(weights, offset + _CORRECTION * stride, correction)
    return (new_plus - plus) + (new_minus - minus)


@kernel
def _run_epoch(
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    targets: np.ndarray,
    order: np.ndarray,
    rate: float,
    margin: float,
    weights: np.ndarray,
    counters: np.ndarray,
) -> None:
    """Train `weights` on the rows in `order`. Rows are CSR, or dense if `indices` is empty.

    `targets` gives each row's model index within `weights`. The sum over time of the normalized weights
    is ``net · time - correction``, where `time` sums ``1 / total`` over the rows seen (lazy
    averaging), so an update touches only the row's stored features.
    """
    n_models, _, width = weights.shape
    is_dense, work = len(indices) == 0, np.empty(4 * _LANES)
    for position in range(len(order)):
        row, prefetch_row = order[position], order[min(position + 4, len(order) - 1)]
        prefetch_element(indptr, order[min(position + 8, len(order) - 1)])
        prefetch_element(targets, prefetch_row)
        prefetch_start = indptr[prefetch_row]
        for entry in range(prefetch_start, min(indptr[prefetch_row + 1], prefetch_start + 128), _LANES):
            prefetch_element(values, entry)
        start, stop = indptr[row], indptr[row + 1]
        for model in range(n_models):
            sign = 1.0 if targets[row] == model else -1.0
            total, time = counters[model, _TOTAL], counters[model, _TIME]
            base_offset, sums, score = 4 * model * width - start, zeros_like(_load_lanes(work, 0)), 0.0
            if is_dense:
                for entry in range(start, stop, _LANES):
                    sums += _load_lanes(weights, base_offset + entry) * _load_lanes(values, entry)
                score = _sum_lanes(sums, work)
            else:
                for entry in range(start, stop):
                    score += weights[model, _NET, indices[entry]] * values[entry]
            counters[model, _MISTAKES] += (score > 0) != (sign > 0)
            if sign * score <= margin * total:
                total_change = zeros_like(sums)
                for entry in range(start, stop, _LANES):
                    exponents = rate * sign * _load_lanes(values, entry)
                    if is_dense:
                        total_change += _multiply_weights(
                            weights, base_offset + entry, width, exponents, time
                        )
                        continue
                    # Gather the sparse features' weights into `work`, update them, and scatter them back.
                    for index in range(4 * _LANES):
                        work[index] = weights[model, index // _LANES, indices[entry + index % _LANES]]
                    total_change += _multiply_weights(work, 0, _LANES, exponents, time)
                    for index in range(4 * _LANES):
                        weights[model, index // _LANES, indices[entry + index % _LANES]] = work[index]
                total += _sum_lanes(total_change, work)
            if not 1e-4 < total < 1e4:
                old_total, total = total, 0.0
                for feature in range(width):
                    weights[model, _CORRECTION, feature] -= weights[model, _NET, feature] * time
                    for kind in range(_CORRECTION):
                        weights[model, kind, feature] /= old_total
                    total += weights[model, _PLUS, feature] + weights[model, _MINUS, feature]
                time = 0.0
            counters[model, _TOTAL], counters[model, _TIME] = total, time + 1 / total
