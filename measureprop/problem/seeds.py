"""Matching the user's seeds and class fractions to a graph."""

import contextlib
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from measureprop.core.arrow import from_numpy
from measureprop.core.errors import AmbiguousIdError, InputError
from measureprop.core.gather import gather_values, list_example_ids
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.seeds import Seeds
from measureprop.io.options import SeedOptions
from measureprop.io.readers.node_types import (
    check_inferred_types,
    find_untyped_numbers,
    make_seed_type_error,
    split_typed_keys,
)
from measureprop.io.readers.seeds import read_seeds
from measureprop.io.tables.typed_table import convert_python_ids
from measureprop.problem.label_arrays import convert_label_array

_MAX_EXAMPLES = 5


def join_seeds(
    graph: Graph, source: Any, options: Any = None, numeric: bool = False
) -> tuple[Seeds, np.ndarray, dict[str, Any]]:
    """Read the seeds in `source` and look up their nodes. Return them, each class's label, and a report.

    A seed that is not in `graph` causes a warning, and a class with no other seed is dropped. If a label
    is listed twice for one seed, the larger weight is used.
    """
    entries, classes, report = match_seeds(graph, source, options, numeric)
    start_offsets = entries.start_offsets
    label_counts = np.diff(start_offsets, append=len(entries.node))

    def reduce_by_node(operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(operation.reduceat(values, start_offsets), label_counts)

    weight = entries.probability / reduce_by_node(np.maximum, entries.probability)  # No sum can overflow.
    probability = weight / reduce_by_node(np.add, weight)
    seeds = replace(
        entries, probability=probability, confidence=reduce_by_node(np.maximum, entries.confidence)
    )
    return seeds.select_entries(probability > 0), classes, report


def match_seeds(
    graph: Graph, source: Any, options: Any, numeric: bool = False, default_label: str | None = None
) -> tuple[Seeds, np.ndarray, dict[str, Any]]:
    """`join_seeds` without normalization: each entry's ``probability`` is its weight as it was read."""
    if not isinstance(options, SeedOptions | None):
        raise InputError(f"seed_options must be a measureprop.SeedOptions, not a {type(options).__name__}.")
    converted = convert_label_array(graph, source, options or SeedOptions(), numeric)
    table = read_seeds(converted, options, graph.contains_ids, numeric, list(graph.node_types), default_label)
    try:
        node = graph.lookup_nodes(table.ids, table.type_codes)
    except AmbiguousIdError as error:
        raise make_seed_type_error(*error.args) from None
    if table.type_codes is not None:
        inferred_nodes = node[find_untyped_numbers(table.ids, table.type_codes) & (node >= 0)]
        if len(inferred_nodes):
            type_codes = gather_values(graph, graph.read_type_codes, inferred_nodes)
            check_inferred_types(type_codes, list(graph.node_types), "seeds")
    missing_rows = np.flatnonzero(node < 0)
    missing_ids = (
        list(dict.fromkeys(table.ids.take(from_numpy(missing_rows)).to_pylist())) if len(missing_rows) else []
    )
    examples = ", ".join(map(repr, missing_ids[:_MAX_EXAMPLES]))
    location = f" in {source}" if isinstance(source, str | os.PathLike) else ""
    if missing_ids and len(missing_rows) == len(node):
        graph_examples = ", ".join(map(repr, list_example_ids(graph, _MAX_EXAMPLES)))
        hint = "check the seeds' node type" if graph.node_types else "check which column holds the ids"
        if hasattr(source, "iloc") and "name" not in graph.report:
            hint = "name a matrix's rows with ids="
        raise InputError(
            f"No seed{location} is a node of the graph. The seeds' ids look like {examples}, and the graph's "
            f"like {graph_examples}. Use the same id format in both, and {hint}."
        )
    if missing_ids:
        message = f"{len(missing_ids):,} of the seeds{location} are not in the graph, such as {examples}."
        warnings.warn(message, stacklevel=5)

    confidence = np.ones(len(node)) if table.confidence is None else table.confidence
    rows = np.flatnonzero((node >= 0) & (table.weight > 0) & (confidence > 0))
    if not len(rows):
        raise InputError(
            f"There are no seeds{location}. Give at least one node a label with a positive weight."
        )
    is_seeded = np.bincount(table.label[rows], minlength=len(table.classes)) > 0
    pair_keys = node[rows] * len(is_seeded) + table.label[rows]
    order = np.argsort(pair_keys)
    rows, pair_offsets = rows[order], np.flatnonzero(np.diff(pair_keys[order], prepend=-1))
    weight = np.maximum.reduceat(table.weight[rows], pair_offsets)
    confidence = np.maximum.reduceat(confidence[rows], pair_offsets)
    node = node[rows[pair_offsets]]
    label = (np.cumsum(is_seeded) - 1)[table.label[rows[pair_offsets]]].astype(np.int32)

    entries = Seeds(int(is_seeded.sum()), node, label, weight, confidence)
    start_offsets = entries.start_offsets
    label_counts = np.diff(start_offsets, append=len(node))
    report = {
        **table.report,
        "used": len(start_offsets),
        "with_several_labels": int(np.count_nonzero(label_counts > 1)),
        "repeated": table.report.get("repeated", 0) + len(rows) - len(node),
        "not_in_graph": len(missing_ids),
        "not_in_graph_examples": missing_ids[:_MAX_EXAMPLES],
    }
    if graph.node_types:
        codes = gather_values(graph, graph.read_type_codes, node[start_offsets])
        report["node_types"] = dict(zip(graph.node_types, np.bincount(codes).tolist(), strict=False))
    return entries, table.classes[is_seeded], report


def lookup_keys(graph: Graph, keys: Sequence[Any]) -> np.ndarray:
    """Return the node of each Python id, or -1. In a typed graph a key may be a pair of a type and an id."""
    ids, type_codes = split_typed_keys(keys, list(graph.node_types))
    try:
        return graph.lookup_nodes(convert_python_ids(ids), type_codes)
    except AmbiguousIdError as error:
        raise InputError(f"{error} Pass it as {(error.args[1][0], error.args[0])!r}.") from None


def join_targets(
    graph: Graph, source: Any, options: Any = None, previous: tuple[Seeds, np.ndarray] | None = None
) -> tuple[Seeds, np.ndarray, dict[str, Any]]:
    """`join_seeds` for real values. The two classes are the minimum target and the maximum target.

    A node with several values gets their mean. `previous` seeds and classes supply the other nodes' targets.
    """
    seeds, labels, report = join_seeds(graph, source, options, numeric=True)
    targets = _decode_targets(seeds, np.array([_parse_target(label) for label in labels.tolist()]))
    if previous is not None:
        merged = [np.append(*pair) for pair in zip(targets, _decode_targets(*previous), strict=True)]
        first_indices = np.unique(merged[0], return_index=True)[1]
        targets = [array[first_indices] for array in merged]
    node, value, confidence = targets
    limits = np.array([value.min(), value.max()])
    fraction = (value / 2 - limits[0] / 2) / (limits[1] / 2 - limits[0] / 2 or 1)
    label = np.tile(np.array([0, 1], np.int32), len(node))
    probability = np.column_stack([1 - fraction, fraction]).ravel()
    seeds = Seeds(2, node.repeat(2), label, probability, confidence.repeat(2))
    return seeds.select_entries(probability > 0), limits, report


def _decode_targets(seeds: Seeds, class_values: np.ndarray) -> list[np.ndarray]:
    """Return each seed's node, its weighted mean of `class_values`, and its confidence."""
    offsets = seeds.start_offsets
    values = np.add.reduceat(seeds.probability * class_values[seeds.label], offsets)
    return [seeds.node[offsets], values, seeds.confidence[offsets]]


def _parse_target(label: Any) -> float:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(label)):
            return number
    raise InputError(
        f"With {name_option('real_valued')}, each seed needs a finite number such as 2.5, not {label!r}."
    )


def create_empty_seeds(n_classes: int) -> Seeds:
    return Seeds(n_classes, np.zeros(0, np.int64), np.zeros(0, np.int32), np.zeros(0), np.zeros(0))


def find_class_indices(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each label's index in `classes`, or -1. A number matches its string form."""
    index_of = {key: index for index, label in enumerate(classes.tolist()) for key in (str(label), label)}
    integer_keys = {
        str(int(key)): index for key, index in index_of.items() if isinstance(key, float) and key.is_integer()
    }
    index_of = integer_keys | index_of  # pandas turns integer labels into floats when some are missing.
    return np.array(
        [index_of.get(label, index_of.get(str(label), -1)) for label in labels.tolist()], np.int32
    )


def relabel_seeds(seeds: Seeds, new_of_old: np.ndarray, n_classes: int) -> Seeds:
    """Return `seeds` with each class ``y`` renumbered to ``new_of_old[y]``."""
    relabeled = replace(seeds, n_classes=n_classes, label=new_of_old[seeds.label])
    return relabeled.select_entries(np.lexsort((relabeled.label, relabeled.node)))


def merge_seeds(old: Seeds, new: Seeds) -> Seeds:
    """Return the union of two seed sets with the same classes. A node in both gets its `new` labels."""
    old = old.select_entries(~np.isin(old.node, new.node))
    merged = old.replace_arrays(map(np.append, old.arrays.values(), new.arrays.values()))
    return merged.select_entries(np.argsort(merged.node, kind="stable"))


def compute_seed_fractions(seeds: Seeds) -> np.ndarray:
    """Return each class's fraction of the seeds."""
    return np.bincount(seeds.label, seeds.probability, seeds.n_classes) / (seeds.probability.sum() or 1)


def parse_class_fractions(
    fractions: Any, keyword: str, classes: np.ndarray, seeds: Seeds
) -> np.ndarray | None:
    """Return one fraction per class, summing to 1. `keyword` names the option in errors.

    `fractions` is None, "seeds", "uniform", ``{label: fraction}``, ``"cat=0.8,dog=0.2"``, or a sequence in
    the order of `classes`.
    """
    if fractions is None:
        return None
    names, option = [str(label) for label in classes], name_option(keyword)
    if isinstance(fractions, str):
        if fractions == "seeds":
            return compute_seed_fractions(seeds)
        if fractions == "uniform":
            fractions = [1] * len(names)
        elif "=" in fractions:
            fractions = {
                label.strip(): fraction
                for label, _, fraction in (item.rpartition("=") for item in fractions.split(","))
            }
        else:
            fractions = fractions.split(",")
    if isinstance(fractions, Mapping) or hasattr(fractions, "to_dict"):
        by_name = {str(label): fraction for label, fraction in fractions.items()}
        if mismatch := sorted(by_name.keys() ^ set(names)):
            raise InputError(
                f"{option} must give a fraction to each class of the seeds and to no other, but differs on "
                f"{', '.join(map(repr, mismatch[:_MAX_EXAMPLES]))}. The classes are {', '.join(names[:20])}."
            )
        fractions = [by_name[name] for name in names]
    try:
        values = np.array(fractions, np.float64)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.shape != (len(names),) or not (np.all(values >= 0) and 0 < values.sum() < np.inf):
        raise InputError(
            f"{option} must be 'seeds', 'uniform', or a non-negative number for each of the {len(names)} "
            f"classes, like {','.join(f'{name}={1 / len(names):.2g}' for name in names[:3])}."
        )
    return values / values.sum()
