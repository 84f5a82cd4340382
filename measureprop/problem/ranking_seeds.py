"""The seeds of a ranking, whose labels are optional and whose weights are not normalized per node."""

import glob
import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.seeds import FoldedSeeds, Seeds
from measureprop.core.urls import is_url
from measureprop.io.input_files import is_path, list_paths
from measureprop.io.readers.arrays import convert_tensor
from measureprop.problem.seeds import match_seeds

DEFAULT_LABEL = "seed"  # The class of seeds that have none.


def join_ranking_seeds(graph: Graph, source: Any, options: Any) -> tuple[Seeds, np.ndarray, dict[str, Any]]:
    """`join_seeds` for a ranking. Labels are optional, and each entry's weight becomes its confidence."""
    entries, classes, report = match_seeds(
        graph, _convert_ids(graph, source), options, default_label=DEFAULT_LABEL
    )
    with np.errstate(over="ignore"):
        weights = entries.probability * entries.confidence
        if not (np.isfinite(weights.sum()) and weights.min() > 0):
            raise InputError("The seeds' weights are too extreme to add up. Scale them towards 1.")
    return (
        FoldedSeeds(len(classes), entries.node, entries.label, np.ones(len(weights)), weights, len(classes)),
        classes,
        report,
    )


def _convert_ids(graph: Graph, source: Any) -> Any:
    """Give `DEFAULT_LABEL` to a collection of ids, a mask or ``{id: weight}``. Tables are unchanged."""
    source = convert_tensor(source)
    if isinstance(source, np.ndarray) and source.shape[1:] == (1,):
        source = source[:, 0]
    if is_path(source) or _are_paths(graph, source) or len(getattr(source, "shape", ())) > 1:
        return source
    if hasattr(source, "iloc") and _has_ids_as_index(graph, source):
        source = source.to_dict()
    if isinstance(source, Mapping):
        return {key: {DEFAULT_LABEL: value} if _is_weight(value) else value for key, value in source.items()}
    if not isinstance(source, Iterable) or hasattr(source, "columns"):
        return source
    items = source.to_pylist() if hasattr(source, "to_pylist") else list(source)
    if _is_mask(items):
        return np.array([DEFAULT_LABEL if item else None for item in items], object)  # A label vector.
    if len(items) == graph.n_nodes and all(map(_is_weight, items)) and 2 * len(set(items)) < len(items):
        raise InputError(
            "The seeds look like a value per node. Pass their ids, {id: weight} or {id: {label: weight}}."
        )
    rows = [item for item in items if isinstance(item, list | tuple) and not _is_tuple_id(graph, item)]
    if not rows:
        return dict.fromkeys(items, DEFAULT_LABEL)
    are_weighted_ids = len(rows) == len(items) and all(len(row) == 2 and _is_weight(row[1]) for row in rows)
    return {row[0]: {DEFAULT_LABEL: row[1]} for row in rows} if are_weighted_ids else items


def _is_weight(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_)


def _is_mask(items: list[Any]) -> bool:
    """Return whether `items` are booleans, or are too many zeros and ones to be distinct ids."""
    is_binary = bool(items) and all(_is_weight(item) and item in (0, 1) for item in items)
    return is_binary and (len(items) > 2 or isinstance(items[0], bool | np.bool_))


def _is_tuple_id(graph: Graph, item: Any) -> bool:
    """Return whether `item` is a pair of a node type and an id, or a node of a networkx graph."""
    is_typed = len(item) == 2 and isinstance(item[0], str) and item[0] in graph.node_types
    return isinstance(item, tuple) and (is_typed or str(item) in graph.id_objects)


def _are_paths(graph: Graph, source: Any) -> bool:
    """Return whether `source` is a list of files rather than of ids."""
    paths = list(map(os.fspath, list_paths(source)))
    are_files = all(os.path.exists(path) or is_url(path) or path == "-" or glob.glob(path) for path in paths)
    return bool(paths) and are_files and not graph.contains_ids(np.array(paths, object)).any()


def _has_ids_as_index(graph: Graph, series: Any) -> bool:
    """Return whether a pandas Series holds weights, a mask or labels. Otherwise its values are the ids."""
    if series.index.dtype.kind not in "iu" or _is_mask(series.tolist()):
        return True
    if series.dtype.kind != "f":
        return not graph.contains_ids(series.to_numpy()).any()
    if series.is_unique and (series % 1 == 0).all():
        raise InputError("The Series of seeds may hold ids or weights. Pass .tolist() or .to_dict().")
    return True
