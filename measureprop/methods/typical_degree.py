"""The degree that scales the default parameters, which a few extreme weights must not determine."""

from functools import partial

import numpy as np

from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.methods.reachability import find_node_groups, get_seed_components

_OUTLIER_EXPONENT = 7  # An outlier's binary exponent exceeds the median degree's by more than this.
_MAX_MEAN_RATIO = 2  # Outliers that raise the mean by a larger factor are excluded from it.
_MIN_EXPONENT, _EXPONENT_COUNT = -150, 320


def compute_typical_degree(
    engine: Engine, field: str, mean_degree: float, all_reachable: bool = False
) -> float:
    """Return `mean_degree`, the reachable nodes' mean of `field`, or their mean without dominant outliers."""
    if not engine.graph.weighted:
        return mean_degree
    components = None if all_reachable else np.unique(get_seed_components(engine))
    counts, totals = np.sum(
        engine.map_row_ranges(partial(_sum_by_exponent, field, components)), axis=0
    ).cumsum(axis=1)
    last_bin = min(int(counts.searchsorted(counts[-1] / 2, "right")) + _OUTLIER_EXPONENT, _EXPONENT_COUNT - 1)
    if totals[-1] <= _MAX_MEAN_RATIO * totals[last_bin]:
        return mean_degree
    return float(totals[last_bin] / counts[last_bin])


def _sum_by_exponent(field: str, components: np.ndarray | None, shard: ShardView) -> np.ndarray:
    """Return the count and the sum of the positive degrees with each binary exponent."""
    degrees = shard.fields[field][:, 0]
    degrees = degrees[
        degrees > 0 if components is None else (degrees > 0) & (find_node_groups(shard, components) >= 0)
    ]
    bins = (np.frexp(degrees)[1] - _MIN_EXPONENT).clip(0, _EXPONENT_COUNT - 1)
    return np.array([np.bincount(bins, weights, _EXPONENT_COUNT) for weights in (None, degrees)])
