"""Local linear models with their slopes eliminated.

Point ``j`` fits ``f_j + s·z_t`` to values ``v_t`` at offsets ``z_t``, with weights ``w_t`` and a ridge
``λ`` on the slope ``s``. That slope appears in no other point's terms, so it can be eliminated:

    min_s Σ_t w_t (v_t − f_j − s·z_t)² + λ |s|²  =  eᵀ (W − Q Qᵀ) e,    e = v − f_j,

where ``Q Qᵀ = W Z (Zᵀ W Z + λ I)⁻¹ Zᵀ W``. The result has one unknown per point instead of
``d + 1``, and ``Q`` has at most as many columns as there are neighbors, however large ``d`` is.

The arithmetic is the same for every point, so a tile of eight points is processed with one per SIMD lane.
An array of shape (n, ...) in point layout has shape (n / 8, ..., 8) in tile layout.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from measureprop.jit.decorators import inline, kernel
from measureprop.jit.prefetch import prefetch_element
from measureprop.jit.simd import absolute, exp, maximum, minimum, sqrt, where_positive, zeros_like
from measureprop.jit.simd_types import COLUMN_BYTES, Tile

LANES = COLUMN_BYTES // 8

_TAIL_WEIGHT = 1e-10


def allocate_tiles(*shape: int) -> np.ndarray:
    """Allocate a float64 array of shape ``(*shape, LANES)``, with the alignment that the kernels require."""
    size = math.prod(shape) * LANES
    memory = np.empty(size + LANES)
    start = -memory.ctypes.data % COLUMN_BYTES // 8
    return memory[start : start + size].reshape(*shape, LANES)


def to_tile_layout(array: np.ndarray) -> np.ndarray:
    """Return a copy in tile layout, with the last point repeated in the padding lanes."""
    padded = np.concatenate([array, array[-1:].repeat(-len(array) % LANES, axis=0)])
    return np.moveaxis(padded.reshape(len(padded) // LANES, LANES, *array.shape[1:]), 1, -1).copy()


def to_point_layout(array: np.ndarray, n: int) -> np.ndarray:
    """Invert `to_tile_layout` for `n` points."""
    return np.moveaxis(array, -1, 1).reshape(len(array) * LANES, *array.shape[1:-1])[:n]


class QuadraticTerms(NamedTuple):
    """Each point's term of the objective, in tile layout: a quadratic in k + 1 values.

    With ``v`` the k neighbors' values followed by the point's value ``f``, the term is
    ``vᵀ diag(weights) v + sign |factors v|² − 2 f couplings·v − 2 rhs·v``.
    The sign is -1 for the output of `eliminate_slopes`.
    """

    weights: np.ndarray  # (n, k + 1)
    factors: np.ndarray  # (n, rank, k)
    couplings: np.ndarray  # (n, k)
    rhs: np.ndarray  # (n, k + 1)

    @classmethod
    def allocate_empty(cls, n_tiles: int, k: int, rank: int) -> "QuadraticTerms":
        return cls(*(allocate_tiles(n_tiles, *shape) for shape in ([k + 1], [rank, k], [k], [k + 1])))


@intrinsic
def _get_tile(typing: Any, array: Any, tile_index: Any, row_index: Any) -> Any:
    """Return a vector pointer to ``array[tile_index, row_index]``. `array` comes from `allocate_tiles`."""

    def generate_code(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        array_struct = context.make_array(array)(context, builder, values[0])
        address = builder.ptrtoint(array_struct.data, values[1].type)
        for axis, index in enumerate(values[1:]):
            address = builder.add(
                address, builder.mul(index, builder.extract_value(array_struct.strides, axis))
            )
        return builder.inttoptr(address, context.get_value_type(sig.return_type))

    return Tile(types.float64)(array, types.intp, types.intp), generate_code


@inline
def _dot_vectors(a: Any, b: Any, count: int) -> Any:
    even = odd = zeros_like(a)  # Two accumulators shorten the dependency chain.
    for t in range(1, count, 2):
        even += a[t - 1] * b[t - 1]
        odd += a[t] * b[t]
    if count % 2:
        even += a[count - 1] * b[count - 1]
    return even + odd


@inline
def _add_scaled(a: Any, scale: Any, b: Any, count: int) -> None:
    for t in range(count):
        a[t] += scale * b[t]


@inline
def _gather_values(values: np.ndarray, slots: np.ndarray, j: int, out: np.ndarray) -> None:
    for t in range(slots.shape[1]):
        for lane in range(LANES):
            out[0, t, lane] = values[slots[j, t, lane]]


@inline
def _apply_gaussian_weights(
    squared_distances: Any, count: int, bandwidth: float, rescale: bool, weights: Any
) -> None:
    """Multiply `weights` by a Gaussian, which if `rescale` is 1 at the nearest slot of positive weight."""
    precision, min_exponent = 0.5 / bandwidth**2, zeros_like(squared_distances) + (1e50 if rescale else 0.0)
    for t in range(count):
        min_exponent = where_positive(
            weights[t], minimum(squared_distances[t] * precision, min_exponent), min_exponent
        )
    for t in range(count):
        exponent = maximum(minimum(squared_distances[t] * precision, 1e50) - min_exponent, 0.0)
        # The small heavy tail keeps an outlier coupled to its nearest points.
        weights[t] *= where_positive(85 - exponent, exp(-exponent), 0.0) + _TAIL_WEIGHT / (1 + exponent)


@kernel
def eliminate_slopes(
    offsets: np.ndarray,
    squared_distances: np.ndarray,
    labeled_rows: np.ndarray,
    y: np.ndarray,
    hyperparameters: tuple[float, float, float],
    rescale: bool,
    work: np.ndarray,
    out: QuadraticTerms,
) -> None:
    """Fill `out` from each point's (rank, K) `offsets` and K `squared_distances`.

    The first k of the K slots are neighbors; the others are `labeled_rows`, ignored where `y` is NaN.
    `work` holds (rank + 3, K + rank) vectors. ``λ`` is the ridge times the trace of ``Zᵀ W Z``.
    ``Q`` comes from Gram-Schmidt on ``[√W Z; √λ I]``, which stays accurate for a tiny ridge.
    """
    bandwidth, gamma, ridge = hyperparameters
    n_tiles, rank, k, _ = out.factors.shape
    n_slots = squared_distances.shape[1]
    targets, weights, sqrt_weights = _get_tile(work, 0, 0), _get_tile(work, 1, 0), _get_tile(work, 2, 0)
    for j in range(n_tiles):
        couplings = _get_tile(out.couplings, j, 0)
        rhs = _get_tile(out.rhs, j, 0)
        zeros = zeros_like(sqrt_weights)
        _gather_values(y, labeled_rows, j, work)
        for t in range(k):
            weights[t] = gamma
        for t in range(n_slots - k):
            weights[k + t] = where_positive(absolute(targets[t]) + 1, 1.0, 0.0)  # 0 for NaN.
            targets[t] = where_positive(weights[k + t], targets[t], 0.0)
        _apply_gaussian_weights(_get_tile(squared_distances, j, 0), n_slots, bandwidth, rescale, weights)
        total, center_rhs = zeros, _dot_vectors(_get_tile(work, 1, k), targets, n_slots - k)
        for t in range(n_slots):
            total += weights[t]
            sqrt_weights[t] = sqrt(weights[t])
        for t in range(k):
            _get_tile(out.weights, j, 0)[t] = couplings[t] = weights[t]
            rhs[t] = zeros
        for t in range(n_slots - k):
            targets[t] *= sqrt_weights[k + t]
        penalty = sqrt(ridge * (_dot_vectors(weights, _get_tile(squared_distances, j, 0), n_slots) + 1e-300))
        for a in range(rank):
            column = _get_tile(work, 3 + a, 0)
            axis_offsets = _get_tile(offsets, j, a)
            factors = _get_tile(out.factors, j, a)
            for t in range(n_slots):
                column[t] = sqrt_weights[t] * axis_offsets[t]
            for b in range(a):
                column[n_slots + b] = zeros
            column[n_slots + a] = penalty
            for b in range(a):
                basis_vector = _get_tile(work, 3 + b, 0)
                projection = _dot_vectors(column, basis_vector, n_slots + b + 1)
                _add_scaled(column, -projection, basis_vector, n_slots + b + 1)
            scale = 1 / sqrt(_dot_vectors(column, column, n_slots + a + 1))
            for t in range(n_slots + a + 1):
                column[t] *= scale
            ones_projection = _dot_vectors(column, sqrt_weights, n_slots)
            target_projection = _dot_vectors(_get_tile(work, 3 + a, k), targets, n_slots - k)
            total -= ones_projection * ones_projection
            center_rhs -= ones_projection * target_projection
            for t in range(k):
                factors[t] = factor = column[t] * sqrt_weights[t]
                couplings[t] -= factor * ones_projection
                rhs[t] += factor * target_projection
        _get_tile(out.weights, j, 0)[k], rhs[k] = total, center_rhs


@kernel
def apply_system_matrix(
    slots: np.ndarray, terms: QuadraticTerms, sign: float, f: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """Add ``A f`` to `out`, where ``A`` is the sum of the points' quadratics.

    `slots` lists each point's neighbors and then itself. `work` holds (2, k + 1) vectors.
    """
    n_tiles, rank, k, _ = terms.factors.shape
    values, products = _get_tile(work, 0, 0), _get_tile(work, 1, 0)
    for j in range(n_tiles):
        weights, couplings = _get_tile(terms.weights, j, 0), _get_tile(terms.couplings, j, 0)
        _gather_values(f, slots, j, work)
        for t in range(k):
            products[t] = weights[t] * values[t] - couplings[t] * values[k]
        products[k] = weights[k] * values[k] - _dot_vectors(couplings, values, k)
        for a in range(rank):
            factors = _get_tile(terms.factors, j, a)
            _add_scaled(products, sign * _dot_vectors(factors, values, k), factors, k)
        for t in range(k + 1):
            for a in range(rank):  # Prefetch the next tile's terms.
                prefetch_element(terms.factors, (((j + 1) * k + t) * rank + a) * LANES)
            prefetch_element(terms.weights, ((j + 1) * (k + 1) + t) * LANES)
            prefetch_element(terms.couplings, ((j + 1) * k + t) * LANES)
            for lane in range(LANES):
                out[slots[j, t, lane]] += work[1, t, lane]


@kernel
def assemble_band_matrix(
    band_indices: np.ndarray, terms: QuadraticTerms, sign: float, work: np.ndarray, band: np.ndarray
) -> None:
    """Add ``A[p + offset, p]`` to ``band[p, offset]``. `band_indices` gives each slot's row ``p``."""
    n_tiles, rank, k, _ = terms.factors.shape
    entries = _get_tile(work, 0, 0)
    for j in range(n_tiles):
        for t in range(k + 1):
            for u in range(t):
                entries[u] = zeros_like(entries) if t < k else -_get_tile(terms.couplings, j, 0)[u]
            entries[t] = _get_tile(terms.weights, j, 0)[t]
            for a in range(rank if t < k else 0):
                factors = _get_tile(terms.factors, j, a)
                _add_scaled(entries, sign * factors[t], factors, t + 1)
            for u in range(t + 1):
                for lane in range(LANES):
                    p, q = band_indices[j, t, lane], band_indices[j, u, lane]
                    band[np.uint64(min(p, q)), np.uint64(abs(p - q))] += work[0, u, lane]
