"""Matching the user's prior ``p0`` to a graph and its seeds."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from measureprop.core.errors import InputError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.core.node_values import NodeValues
from measureprop.core.seeds import Seeds
from measureprop.io.options import SeedOptions
from measureprop.problem.seeds import (
    create_empty_seeds,
    find_class_indices,
    join_seeds,
    lookup_keys,
    parse_class_fractions,
    relabel_seeds,
)

MIN_PRIOR = 1e-12

# Matches the name of a missing file too, so that the error names the file.
_FILENAME_PATTERN = re.compile(r"[^=]*\.[a-z]{2,}", re.IGNORECASE)


def is_node_prior(p0: Any) -> bool:
    """Return whether `p0` is an (n, m) array, a table, ``{id: {label: weight}}`` or a file."""
    if isinstance(p0, str):
        return os.path.exists(p0) or "://" in p0 or bool(_FILENAME_PATTERN.fullmatch(p0))
    if isinstance(p0, Mapping):
        p0 = list(p0.values())[:1]
    if isinstance(p0, list | tuple):
        return bool(p0) and isinstance(p0[0], Mapping | list | tuple | np.ndarray)
    return isinstance(p0, os.PathLike) or len(getattr(p0, "shape", ())) == 2


def resolve_global_prior(p0: Any, classes: np.ndarray, seeds: Seeds) -> np.ndarray | None:
    """Return one positive probability per class, or None if `p0` is None."""
    fractions = parse_class_fractions(p0, "p0", classes, seeds)
    return None if fractions is None else _normalize_rows(fractions[None])[0]


def resolve_node_prior(
    p0: Any, graph: Graph, seeds: Seeds | None, classes: np.ndarray, node_type: str | None = None
) -> tuple[NodeValues, Seeds, np.ndarray]:
    """Return the prior, `seeds` renumbered to its classes, and those classes. Omitted nodes are uniform.

    `node_type` is the type of the ids in a table that specifies none.
    """
    if isinstance(p0, str | os.PathLike) and os.fspath(p0).endswith(".npy"):
        try:
            p0 = np.load(p0, mmap_mode="r", allow_pickle=False)
        except FileNotFoundError:
            raise InputError(f"{p0}: no such file. Check the path.") from None
        except (ValueError, EOFError) as error:
            raise InputError(f"{p0} is not an array of numbers ({error}).") from None
    if isinstance(p0, np.ndarray | list | tuple):
        shards, prior_classes = _read_array_prior(_to_float_array(p0), graph, classes)
    elif hasattr(p0, "iloc") and "label" not in p0.columns:
        if "id" in p0.columns:
            p0 = p0.set_index(["node_type", "id"] if graph.node_types and "node_type" in p0.columns else "id")
        shards, prior_classes = _read_frame_prior(p0, graph)
    else:
        # A prior is a prediction, whose labels are classes.
        options = SeedOptions(node_type=node_type, unlabelled="", status="all", label_separator="none")
        prior_entries, prior_classes, _ = join_seeds(graph, p0, options)
        shards = [_densify_seeds(prior_entries, start, stop) for start, stop in pairwise(graph.bounds)]
    values = NodeValues([_normalize_rows(shard) for shard in shards])
    new_of_old = find_class_indices(classes, prior_classes)
    if np.any(new_of_old < 0):
        raise InputError(
            f"{name_option('p0')} has no value for the seeds' class "
            f"{classes[new_of_old < 0].tolist()[0]!r}. Its classes are "
            f"{', '.join(map(str, prior_classes[:20]))}. A file needs the columns id, label and weight."
        )
    if prior_classes.dtype != classes.dtype and len(classes):  # Labels keep the seeds' type.
        prior_classes = prior_classes.astype(str if isinstance(classes[0], str) else object).astype(object)
        prior_classes[new_of_old] = classes
    m = len(prior_classes)
    return (
        values,
        create_empty_seeds(m) if seeds is None else relabel_seeds(seeds, new_of_old, m),
        prior_classes,
    )


def _to_float_array(table: Any) -> np.ndarray:
    try:
        values = np.asarray(table)
        return values if values.dtype.kind == "f" else values.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError("A p0 per node must hold numbers, with one column per class.") from None


def _read_array_prior(
    values: np.ndarray, graph: Graph, classes: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """Rows are in the order of the input. Columns are classes 0, 1, ..., or else the seeds' classes."""
    class_numbers = np.arange(values.shape[-1] if values.ndim else 0)
    prior_classes = class_numbers if np.all(find_class_indices(classes, class_numbers) >= 0) else classes
    if values.shape != (graph.n_nodes, len(prior_classes)) or not values.size:
        raise InputError(
            f"A p0 per node needs a row for each of the {graph.n_nodes:,} nodes and a column for each of "
            f"the {len(classes):,} classes, but its shape is {values.shape}. For other classes, give a "
            "data frame with their labels as its columns."
        )
    _check_rows(values, range(len(values)))
    return [values[graph.read_input_rows(index)] for index in range(graph.n_shards)], prior_classes


def _read_frame_prior(frame: Any, graph: Graph) -> tuple[list[np.ndarray], np.ndarray]:
    values, node = _to_float_array(frame), lookup_keys(graph, frame.index.tolist())
    if not values.size or np.all(node < 0) or not (frame.index.is_unique and frame.columns.is_unique):
        raise InputError(
            "A data frame for p0 needs the nodes' ids as its index, and a column per class, once each."
        )
    _check_rows(values, frame.index)
    node_values = np.zeros((graph.n_nodes, values.shape[1]), values.dtype)
    node_values[node[node >= 0]] = values[node >= 0]
    return np.split(node_values, graph.bounds[1:-1]), frame.columns.to_numpy()


def _densify_seeds(prior_entries: Seeds, start: int, stop: int) -> np.ndarray:
    rows, entries = np.zeros((stop - start, prior_entries.n_classes)), prior_entries.select_range(start, stop)
    rows[entries.node - start, entries.label] = entries.probability
    return rows


def _check_rows(values: np.ndarray, row_names: Any) -> None:
    if len(invalid_rows := np.flatnonzero(~((values >= 0) & (values < np.inf)).all(axis=1))):
        row = invalid_rows[0]
        raise InputError(
            f"Row {row_names[row]} of p0 is {values[row][:20].tolist()}, but its values must be finite and "
            "non-negative. Give probabilities, not logits."
        )


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Normalize, clip below at `MIN_PRIOR`, and renormalize. A row of zeros becomes uniform."""
    rows = rows.astype(np.promote_types(rows.dtype, np.float32))
    rows /= np.maximum(rows.max(axis=1, keepdims=True), np.finfo(rows.dtype).tiny)
    rows = np.maximum(rows / np.maximum(rows.sum(axis=1, keepdims=True), 1), MIN_PRIOR)
    return rows / rows.sum(axis=1, keepdims=True)
