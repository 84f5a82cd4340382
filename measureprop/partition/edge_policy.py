"""The edge policy of both builds: filter the edges, scale their weights, merge duplicates, and scale again.

The in-memory build applies each function to all edges, and the external build to one chunk or block.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from measureprop.core.csr import CsrRows, rescale_weights
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.partition.options import BuildOptions

MAX_FLOAT64_EDGES = 2**20


class EdgeCounts(NamedTuple):
    """The number of input edges, and how many of them were dropped for each reason."""

    n_read: int
    n_zero_weights: int = 0
    n_self_loops: int = 0

    @property
    def n_retained(self) -> int:
        return self.n_read - self.n_zero_weights - self.n_self_loops

    def check_nonempty(self) -> None:
        if self.n_retained == 0:
            cause = f": all {self.n_read:,} are self-loops or have weight 0" if self.n_read else ""
            raise InputError(f"The graph has no edges{cause}. Label propagation needs at least one edge.")

    def make_report(self, n_merged_edges: int, options: BuildOptions) -> dict[str, Any]:
        """Return the report's policy and counts, where `n_merged_edges` remain after merging duplicates."""
        return {
            "duplicates": options.duplicates,
            "self_loops": options.self_loops,
            "edges_read": self.n_read,
            "zero_weights_dropped": self.n_zero_weights,
            "self_loops_dropped": self.n_self_loops,
            "duplicates_merged": self.n_retained - n_merged_edges,
        }


@dataclass(frozen=True)
class WeightRange:
    """The statistics of all weights that determine how any subset of them is stored."""

    minimum: float
    maximum: float
    n_edges: int

    @classmethod
    def from_extremes(cls, extremes: Iterable[list[float]], n_edges: int) -> "WeightRange":
        """Combine results of `compute_extremes`."""
        weights = [weight for pair in extremes for weight in pair]
        return cls(min(weights), max(weights), n_edges)

    @property
    def is_uniform(self) -> bool:
        return self.minimum >= self.maximum

    @property
    def scale(self) -> float:
        """The uniform weight, or else a power of two near `maximum`. 1 if no scaled copy is needed."""
        if self.is_uniform:
            return self.maximum
        return 1.0 if 2.0**-16 <= self.maximum <= 2.0**16 else math.ldexp(0.5, math.frexp(self.maximum)[1])

    @property
    def max_dtype(self) -> type[np.floating]:
        """The widest dtype in which the weights are stored."""
        return np.float64 if self.n_edges <= MAX_FLOAT64_EDGES else np.float32

    def restore_precision(self, weights: np.ndarray | None) -> np.ndarray | None:
        """Undo `downcast_losslessly` in a graph that is small enough to store float64 weights."""
        if weights is None or self.n_edges > MAX_FLOAT64_EDGES:
            return weights
        return weights.astype(np.float64, copy=False)

    def normalize_weights(self, weights: np.ndarray | None) -> np.ndarray | None:
        """Return the weights to store, in units of `scale`, or None if all are equal."""
        if weights is None or self.is_uniform:
            return None
        dtype = weights.dtype.type if self.n_edges <= MAX_FLOAT64_EDGES else np.float32
        if self.scale == 1 and dtype == weights.dtype and self.minimum >= float(np.finfo(dtype).tiny):
            return weights
        return rescale_weights(weights, self.scale, dtype)


def compute_extremes(weights: np.ndarray | None, n_edges: int) -> list[float]:
    """Return the minimum and maximum of the `n_edges` weights, or an empty list if there are none."""
    if n_edges == 0:
        return []
    return [1.0, 1.0] if weights is None else [float(weights.min()), float(weights.max())]


def compute_edge_mask(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, options: BuildOptions
) -> tuple[np.ndarray, EdgeCounts]:
    """Return a mask that excludes zero weights and, if `options` drops them, self-loops."""
    mask = np.ones(len(sources), bool) if weights is None else weights > 0
    n_positive = int(np.count_nonzero(mask))
    if options.self_loops == "drop":
        mask &= sources != targets
    return mask, EdgeCounts(len(mask), len(mask) - n_positive, n_positive - int(np.count_nonzero(mask)))


def filter_edges(
    sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None, options: BuildOptions
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, EdgeCounts]:
    """Apply `compute_edge_mask`. The arrays are copied only if an edge is dropped."""
    mask, counts = compute_edge_mask(sources, targets, weights, options)
    if counts.n_retained == counts.n_read:
        return sources, targets, weights, counts
    return sources[mask], targets[mask], None if weights is None else weights[mask], counts


def scale_input_weights(
    weights: np.ndarray | None, n_edges: int, input_range: WeightRange, options: BuildOptions
) -> np.ndarray | None:
    """Return the weights to merge. Scaling precedes merging, so that no sum overflows."""
    if input_range.is_uniform:
        return np.ones(n_edges, np.float32) if options.duplicates == "sum" else None
    return input_range.normalize_weights(np.ones(n_edges) if weights is None else weights)


def can_rescale(input_range: WeightRange, merged_range: WeightRange) -> bool:
    """Return whether the product of both scales is finite. If not, merged weights keep the input scale."""
    return input_range.scale * merged_range.scale < math.inf


def compute_merged_range(
    input_range: WeightRange, extremes: Iterable[list[float]], n_edges: int
) -> WeightRange:
    """Return the range of `n_edges` merged weights, or one of scale 1 if they cannot be scaled again."""
    merged_range = WeightRange.from_extremes(extremes, n_edges)
    return merged_range if can_rescale(input_range, merged_range) else WeightRange(0, 1, n_edges)


def count_self_loops(rows: CsrRows, start: int, options: BuildOptions) -> int:
    """Count the diagonal entries of merged `rows`, whose first row is input row `start`."""
    if options.self_loops == "drop":
        return 0
    return int(np.count_nonzero(rows.expand_row_indices() + start == rows.columns))


def count_merged_edges(n_stored: int, n_self_loops: int, options: BuildOptions) -> int:
    """Count distinct edges. An undirected edge is stored twice, unless it is a self-loop."""
    return n_stored if options.directed else (n_stored + n_self_loops) // 2


def make_duplicate_edge_error(source_id: object, target_id: object) -> InputError:
    """Return the error for ``duplicates="error"``."""
    return InputError(
        f"The edge between {source_id!r} and {target_id!r} is listed more than once. Remove the duplicate, "
        f"or set {name_option('duplicates')} to max, sum or mean."
    )
