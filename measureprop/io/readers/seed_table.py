"""Deduplicated seeds, with one entry per (id, label) pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_numpy, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option, select_text
from measureprop.io.readers.normalization import NodePredicate, normalize_ids
from measureprop.io.readers.seed_reader import SeedReader


@dataclass(frozen=True)
class SeedTable:
    """Labeled ids, with one entry per (id, label) pair.

    Attributes
    ----------
    ids : pyarrow.Array
        String, or int64 if the source is typed as integers.
    label : ndarray of int32
        Indices into `classes`.
    weight : ndarray of float64
        Finite and non-negative; not normalized.
    confidence : ndarray of float64, or None
        Finite and non-negative.
    classes : ndarray
        The distinct labels, sorted. Numbers of one kind keep their dtype; the rest are objects.
    report : dict
        Counts for the JSON summary: ``rows``, ``unlabelled`` and ``repeated`` among others.
    type_codes : ndarray of int32, or None
        For a typed graph, an index into its node types, or `UNSPECIFIED_TYPE`.
    """

    ids: pa.Array
    label: np.ndarray
    weight: np.ndarray
    confidence: np.ndarray | None
    classes: np.ndarray
    report: dict[str, Any]
    type_codes: np.ndarray | None = None


def _get_sort_key(label: Any) -> tuple[int, Any]:
    if isinstance(label, int | float):
        return 0, label
    return (1, label) if isinstance(label, str) else (2, repr(label))


def sort_classes(labels: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted labels (numbers, strings, then other types) and each label's index among them."""
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    keys = [_get_sort_key(label) for label in labels]
    order = sorted(range(len(labels)), key=keys.__getitem__)
    label_types = set(map(type, labels))
    fits_int64 = label_types == {int} and max(map(abs, labels)) < 2**63
    dtype = label_types.pop() if fits_int64 or label_types in ({bool}, {float}) else object
    classes: np.ndarray = np.fromiter((labels[index] for index in order), dtype, len(labels))
    class_index = np.empty(len(labels), np.int32)
    class_index[order] = np.arange(len(labels))
    return classes, class_index


def build_seed_table(reader: SeedReader, is_node: NodePredicate | None) -> SeedTable:
    """Read all entries of `reader`, sort the classes, and remove duplicate entries."""
    id_arrays, codes, weights, confidences, code_arrays = zip(*reader.iter_batches(), strict=True)
    if reader.first_prediction:
        raise InputError(
            f"{reader.first_prediction}: a label is a prediction, from a result table. Pass "
            f"{name_option('SeedOptions.status', 'seed')} to read only the rows that were seeds, or "
            f"{name_option('SeedOptions.status', 'all')} to use the predictions too."
        )
    mixed = len({array.type for array in id_arrays}) > 1
    ids = pa.concat_arrays([array.cast(pa.string()) if mixed else array for array in id_arrays])
    if is_node is not None and reader.needs_id_normalization:
        ids = normalize_ids(ids, is_node)
    classes, class_index = sort_classes(reader.labels)
    label, weight = class_index[np.concatenate(codes)], np.concatenate(weights)
    confidence, type_codes = (
        None if arrays[0] is None else np.concatenate(arrays) for arrays in (confidences, code_arrays)
    )
    report = reader.report | {"repeated": 0}
    if not reader.has_unique_ids and len((encoded := ids.dictionary_encode()).dictionary) < len(ids):
        pair = to_numpy(encoded.indices).astype(np.int64) * len(classes) + label
        if type_codes is not None:
            pair = pair * (int(type_codes.max()) + 2) + type_codes + 1
        # Keep each pair's maximum-weight entry, so that the result is independent of row order.
        order = np.lexsort((-weight if confidence is None else -confidence, -weight, pair))
        unique_rows = np.sort(order[np.diff(pair[order], prepend=-1) != 0])
        report["repeated"] = len(ids) - len(unique_rows)
        values = {*encoded.dictionary[:3].to_pylist(), *classes[:3].tolist()}
        if report["repeated"] and set(map(str, values)) == {"0", "1"}:
            raise InputError(
                f"The ids and labels of {report['name']} are all 0 or 1, and repeat, as in a one-hot matrix. "
                f"Give each row an id and a label{select_text(', or pass a NumPy array', '')}."
            )
        ids, label, weight = ids.take(from_numpy(unique_rows)), label[unique_rows], weight[unique_rows]
        confidence, type_codes = (
            None if array is None else array[unique_rows] for array in (confidence, type_codes)
        )
    return SeedTable(ids, label, weight, confidence, classes, report, type_codes)
