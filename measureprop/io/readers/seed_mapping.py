"""Read seeds from the items of a dictionary or a pandas Series."""

import itertools
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.io.columns.placeholders import check_placeholders, is_minus_one_unlabelled, parse_unlabelled
from measureprop.io.readers.node_types import split_typed_keys
from measureprop.io.readers.seed_reader import SeedBatch, SeedContext, SeedReader
from measureprop.io.tables.typed_table import convert_python_ids, is_missing

_COLLECTION_TYPES = (Mapping, list, tuple, set, frozenset, np.ndarray)


class MappingSeedReader(SeedReader):
    """Reads one label, a collection of labels, or a weight per label for each key.

    For a typed graph, a key may be a pair of a node type and an id. `is_series` applies scikit-learn's
    convention that -1 is unlabelled.
    """

    def __init__(
        self,
        keys: list[Any],
        values: list[Any],
        has_unique_ids: bool,
        context: SeedContext,
        is_series: bool = False,
    ) -> None:
        super().__init__(context)
        self._keys, self._values, self.has_unique_ids = keys, values, has_unique_ids
        self._is_series = is_series
        self.report = {"name": "the seeds", "format": "mapping", "rows": len(keys), "unlabelled": 0}

    def iter_batches(self) -> Iterator[SeedBatch]:
        """Yield a single batch, since the seeds are already in memory."""
        keys, labels, weight = self._keys, self._values, np.ones(len(self._keys))
        if any(issubclass(label_type, _COLLECTION_TYPES) for label_type in set(map(type, labels))):
            keys, labels, weight = _flatten_labels(keys, labels)
            self.has_unique_ids = False
        try:
            index = {label: code for code, label in enumerate(dict.fromkeys(labels))}
        except TypeError as error:
            raise InputError(f"A seed's label must be text or a number ({error}).") from None
        codes = np.fromiter(map(index.__getitem__, labels), np.int32, len(labels))
        is_class = self._select_classes(list(index), np.bincount(codes, minlength=len(index)))
        if not is_class.all():
            is_labeled = is_class[codes]
            self.report["unlabelled"] = len(keys) - int(is_labeled.sum())
            keys, weight = list(itertools.compress(keys, is_labeled)), weight[is_labeled]
            codes = (np.cumsum(is_class, dtype=np.int32) - 1)[codes[is_labeled]]
        id_values, type_codes = split_typed_keys(keys, self._context.node_types, self._default_type_code)
        ids = convert_python_ids(id_values)
        self.has_unique_ids &= type_codes is None
        self.has_unique_ids &= ids.type == pa.int64() or set(map(type, keys)) == {str}
        yield SeedBatch(ids, codes, weight, None, type_codes)

    def _select_classes(self, labels: list[Any], counts: np.ndarray) -> np.ndarray:
        """Set `self.labels`, and return the mask of the distinct `labels` that are classes."""
        name, options = self.report["name"], self._context.options
        is_unlabelled = parse_unlabelled(options)
        is_class = np.array([not (is_missing(label) or is_unlabelled(label)) for label in labels], bool)
        self.labels = list(itertools.compress(labels, is_class))
        self._check_class_count(len(self.labels))
        if self.labels and not self._context.numeric:
            is_label_vector = self._is_series and options.unlabelled is None
            if is_label_vector and is_minus_one_unlabelled(self.labels):
                is_class[np.flatnonzero(is_class)[self.labels.index(-1)]] = False
                self.labels.remove(-1)
            if self.labels:
                check_placeholders(name, self.labels, counts[is_class], options)
        if not self.labels:
            raise self._make_no_seeds_error()
        return is_class


def _flatten_labels(keys: list[Any], values: list[Any]) -> tuple[list[Any], list[Any], np.ndarray]:
    """Return parallel keys, labels and weights, with one entry per label of each seed."""
    entries = []
    for key, value in zip(keys, values, strict=True):
        if isinstance(value, Mapping):
            label_weights = list(value.items())
        else:
            seed_labels = value if isinstance(value, _COLLECTION_TYPES) else [value]
            label_weights = [(label, 1.0) for label in seed_labels]
        for label, weight in label_weights or [(None, 1.0)]:
            if not (isinstance(weight, numbers.Real | np.bool_) and 0 <= float(weight) < np.inf):
                raise InputError(
                    f"Seed {key!r} gives label {label!r} the weight {weight!r}, "
                    "but weights must be finite, non-negative numbers."
                )
            entries.append((key, label, weight))
    ids, labels, weights = zip(*entries, strict=True)
    return list(ids), list(labels), np.array(weights, np.float64)
