"""Detecting a symmetry of the graph that exchanges two classes.

Such a symmetry gives exact ties, at the nodes that it leaves in place. Sweeps preserve them, but aggregates
are not symmetric, so multigrid breaks them by the solver's error. A solve must then converge further.

Two classes of one component can be symmetric only if their seeds have the same total mass and degree, and
their scores have the same moments.
"""

from functools import partial

import numpy as np

from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.methods.reachability import find_node_groups, get_seed_components
from measureprop.partition.hierarchy.build import DEFAULT_HIERARCHY, HierarchyOptions

_SEED_TOLERANCE = 1e-5  # The rounding error of the degrees.
_MOMENT_TOLERANCE = 5e-4  # Several times the error of a solve to the default tol.


def has_symmetric_classes(
    engine: Engine, score_field: str, degree_field: str, options: HierarchyOptions = DEFAULT_HIERARCHY
) -> bool:
    """Return whether two classes of a component with aggregates look symmetric."""
    seeds, n_classes = engine.seeds, engine.seeds.n_classes
    degrees = np.concatenate(engine.map_shards(partial(_read_seed_degrees, degree_field)))
    keys, class_of_entry = np.unique(
        get_seed_components(engine).astype(np.int64) * n_classes + seeds.label, return_inverse=True
    )
    masses = seeds.confidence * seeds.probability
    signatures = np.bincount(class_of_entry, masses * (np.pi + np.log1p(degrees) ** 2))
    problems = keys // (n_classes // seeds.n_folds)  # Each is a component and a fold.
    order = np.lexsort((signatures, problems))
    keys, problems, signatures = keys[order], problems[order], signatures[order]
    is_repeat = (np.diff(problems) == 0) & (np.diff(signatures) <= _SEED_TOLERANCE * np.abs(signatures[1:]))
    is_candidate = np.append(is_repeat, False) | np.append(False, is_repeat)
    if not is_candidate.any():
        return False
    candidate_sets = np.cumsum(np.append(0, ~is_repeat))[is_candidate]
    variances, skews, counts = _compute_moments(
        engine, score_field, *np.divmod(keys[is_candidate], n_classes)
    )
    order = np.lexsort((skews, candidate_sets))
    order = order[counts[order] >= options.min_component_nodes]
    has_equal_moments = (np.diff(skews[order]) <= _MOMENT_TOLERANCE * (1 + np.abs(skews[order][1:]))) & (
        np.abs(np.diff(variances[order])) <= _MOMENT_TOLERANCE * variances[order][1:]
    )
    return bool(np.any(has_equal_moments & (np.diff(candidate_sets[order]) == 0)))


def _read_seed_degrees(degree_field: str, shard: ShardView) -> np.ndarray:
    return shard.fields[degree_field][shard.seeds.node - shard.start, 0].astype(np.float64)


def _compute_moments(
    engine: Engine, field: str, components: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the variance, the skewness and the count of column ``labels[i]`` in ``components[i]``."""
    unique_components, groups = np.unique(components, return_inverse=True)
    columns, column_indices = np.unique(labels, return_inverse=True)
    sums = np.zeros((len(unique_components), 4, len(columns)))
    for present_groups, range_sums in engine.map_row_ranges(
        partial(_sum_powers, field, unique_components, columns)
    ):
        sums[present_groups] += range_sums
    counts, *power_sums = sums[groups, :, column_indices].T
    mean, mean_square, mean_cube = power_sums / counts
    variance = np.maximum(mean_square - mean**2, 1e-100)
    return variance, (mean_cube - 3 * mean * variance - mean**3) / variance**1.5, counts


def _sum_powers(
    field: str, components: np.ndarray, columns: np.ndarray, shard: ShardView
) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups in `shard`, and their sums of the powers 0 to 3 of `columns`."""
    groups = find_node_groups(shard, components)
    rows = np.argsort(groups, kind="stable")[np.count_nonzero(groups < 0) :]
    present_groups, offsets = np.unique(groups[rows], return_index=True)
    sums = np.zeros((len(present_groups), 4, len(columns)))
    for index, column in enumerate(columns if len(rows) else ()):
        values = shard.fields[field][rows, column].astype(np.float64)
        powers = np.ones(len(rows)), values, values * values, values * values * values
        sums[:, :, index] = np.transpose([np.add.reduceat(power, offsets) for power in powers])
    return present_groups, sums
