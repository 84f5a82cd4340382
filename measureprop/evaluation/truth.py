"""Ground-truth labels of any size, joined with nodes and read back in chunks."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, to_mask, to_numpy
from measureprop.core.errors import AmbiguousIdError, InputError
from measureprop.core.id_lookup import lookup_typed_ids
from measureprop.core.messages import name_option, quote_error
from measureprop.core.seeds import Seeds
from measureprop.evaluation import hash_join
from measureprop.evaluation.hash_join import N_KEYS, get_column
from measureprop.io.options import SeedOptions
from measureprop.io.readers import normalization
from measureprop.io.readers.node_types import check_inferred_types, find_untyped_numbers, make_seed_type_error
from measureprop.io.readers.normalization import NodePredicate, normalize_ids, normalize_label
from measureprop.io.readers.seed_reader import SeedBatch
from measureprop.io.readers.seed_table import sort_classes
from measureprop.io.readers.seeds import open_seeds
from measureprop.io.storage.spill import SpillFile
from measureprop.problem.seeds import find_class_indices

_MAX_EXAMPLES = 3


class GroundTruth(contextlib.ExitStack):
    """True labels in temporary files. In its context, call `read_labels`, `match_nodes`, `match_classes`.

    Attributes
    ----------
    left_out : dict
        The counts of its ids that are seeds, and that are unknown.
    classes : list
        The predicted classes, followed by any other true classes.
    member_counts : (m,) int64
        The number of nodes to be scored in each class.
    id_column : str
        The name or position of the column of ids, if there is one.
    """

    left_out: dict[str, int]
    classes: list[Any]
    member_counts: np.ndarray
    id_column: str

    def read_labels(
        self,
        source: Any,
        options: SeedOptions | None,
        is_node: NodePredicate | None = None,
        node_types: Sequence[str] = (),
    ) -> None:
        """Read the labels from `source`, in any form that `read_seeds` accepts."""
        self._labels_by_id, self._has_text_ids = self.create_spill(), False
        try:
            reader = open_seeds(source, options, is_node, node_types=node_types)
            hash_join.spill_by_id(self._labels_by_id, map(self._build_table, reader.iter_batches()))
        except InputError as error:
            raise InputError(
                f"Cannot read {name_option('truth')}, which has the format of seeds. {quote_error(error)}"
            ) from None
        self._name, self._labels = reader.report["name"], reader.labels
        self._needs_id_normalization, self._node_types = reader.needs_id_normalization, node_types
        self._inferred_types = np.zeros(0, np.int32)
        self.id_column = str(reader.report.get("columns", {}).get("id", ""))

    def create_spill(self) -> SpillFile:
        """Return a spill file that is deleted when the context exits."""
        return self.enter_context(contextlib.closing(SpillFile(N_KEYS)))

    def _build_table(self, batch: SeedBatch) -> pa.Table:
        self._has_text_ids |= not pa.types.is_integer(batch.ids.type)
        table = pa.table(
            {"id": batch.ids, "code": from_numpy(batch.codes), "weight": from_numpy(batch.weight)}
        )
        return (
            table if batch.type_codes is None else table.append_column("type", from_numpy(batch.type_codes))
        )

    def match_nodes(self, nodes: Iterable[pa.Table], source_name: str, n_nodes: int = 0) -> None:
        """Join the ids with `nodes`, whose columns include ``id`` and ``is_seed``.

        A node's index is its ``row`` in `nodes`. If `n_nodes` is set, each chunk is a range of nodes.
        Typed nodes also have the columns ``type``, a type code, and ``is_output``. Others are not scored.
        """
        self._matched, stride = self.create_spill(), n_nodes // N_KEYS + 1
        n_seeds, n_absent, n_other_types, examples = 0, 0, 0, []
        for truth, node_rows in hash_join.iter_join_partitions(self._labels_by_id, nodes):
            keys, node_keys = self._resolve_ids(truth, node_rows), get_column(node_rows, "id")
            is_output = np.ones(len(node_rows) + 1, bool)  # An unknown id indexes the last entry.
            if self._node_types:
                is_output[:-1] = to_mask(get_column(node_rows, "is_output"))
                keys = _prefix_types(self._resolve_types(keys, truth, node_rows), keys)
                node_keys = _prefix_types(to_numpy(get_column(node_rows, "type")), node_keys)
            ids = keys.dictionary_encode()
            id_of_entry = to_numpy(ids.indices)
            row_of_id = _find_indices(ids.dictionary, node_keys, source_name)
            n_other_types += int(np.count_nonzero(~is_output[row_of_id]))
            n_absent += int(np.count_nonzero(row_of_id < 0))
            examples += _find_first_ids(truth, id_of_entry, row_of_id[id_of_entry] < 0)
            row_of_id[~is_output[row_of_id]] = -1
            n_seeds += int(to_mask(get_column(node_rows, "is_seed"))[row_of_id[row_of_id >= 0]].sum())
            is_matched = row_of_id[id_of_entry] >= 0
            matched = node_rows.drop_columns("id").take(from_numpy(row_of_id[id_of_entry[is_matched]]))
            for name in ("code", "weight"):
                matched = matched.append_column(name, truth[name].filter(from_numpy(is_matched)))
            self._matched.append_rows(matched, to_numpy(get_column(matched, "row")) // stride % N_KEYS)
        self._labels_by_id.close()
        self.left_out = {"seeds": n_seeds, "unknown ids": n_absent}
        if n_other_types:
            self.left_out["nodes of other types"] = n_other_types
            if not self._matched.counts.any():
                raise InputError("No node of the truth has the output node type. Choose the truth's type.")

        listing = _format_examples([id_ if self._has_text_ids else int(id_) for _, id_ in sorted(examples)])
        if not self._matched.counts.any():
            raise InputError(
                f"No id of the truth, such as {listing}, is in {source_name}. Check the ids' spelling and "
                "the id column."
            )
        if n_absent:
            message = f"{n_absent:,} ids of the truth are not in {source_name}, such as {listing}."
            warnings.warn(message, stacklevel=4)

    def _resolve_ids(self, truth: pa.Table, nodes: pa.Table) -> pa.Array:
        ids, node_ids = get_column(truth, "id"), get_column(nodes, "id")
        if not self._needs_id_normalization:
            return ids
        return normalize_ids(ids, lambda candidates: to_mask(pc.is_in(candidates, node_ids)))

    def _resolve_types(self, ids: pa.Array, truth: pa.Table, nodes: pa.Table) -> np.ndarray:
        """Return the type code of each of `ids`. One without a type prefers a node that is in the output."""
        type_codes = to_numpy(get_column(truth, "type")).copy()
        is_untyped = find_untyped_numbers(ids, type_codes)
        for candidates in (nodes.filter(nodes["is_output"]), nodes):
            entries, candidate_types = (
                np.flatnonzero(type_codes < 0),
                to_numpy(get_column(candidates, "type")),
            )
            chunks = [get_column(candidates, "id")], [candidate_types]
            try:
                rows = lookup_typed_ids(ids.take(from_numpy(entries)), None, *chunks, self._node_types)
            except AmbiguousIdError as error:
                raise make_seed_type_error(error.args[0], error.args[1], "truth") from None
            type_codes[entries] = np.append(candidate_types, -1)[rows]
        is_scored = np.isin(type_codes, to_numpy(get_column(nodes.filter(nodes["is_output"]), "type")))
        self._inferred_types = np.union1d(self._inferred_types, type_codes[is_untyped & is_scored])
        check_inferred_types(self._inferred_types, self._node_types, "truth")
        return type_codes

    def iter_matched_rows(self) -> Iterator[pa.Table]:
        """Yield the node columns of every matched entry, including seeds."""
        return (self._matched.read_rows(*keys) for keys in hash_join.split_key_ranges(self._matched.counts))

    def match_classes(self, predicted: np.ndarray) -> None:
        """Match the true labels to the `predicted` classes, and count their members."""
        true_classes, rank = sort_classes(self._labels)
        class_index = find_class_indices(true_classes, predicted)
        normalized_index = find_class_indices(_normalize_labels(true_classes), _normalize_labels(predicted))
        class_index = np.where(class_index < 0, normalized_index, class_index)
        if len(predicted) and np.all(class_index < 0):
            raise InputError(
                f"The truth's labels, such as {_format_examples(true_classes.tolist())}, match no predicted "
                f"class, such as {_format_examples(predicted.tolist())}. Check their spelling and the label "
                "column."
            )
        new_classes = np.flatnonzero(class_index < 0)
        new_labels = true_classes[new_classes].tolist()
        unmatched = np.delete(predicted, class_index[class_index >= 0])
        if len(new_classes) and len(unmatched):
            normalization.warn_on_similar_labels(map(str, [*unmatched.tolist(), *new_labels]))
        class_index[new_classes] = len(predicted) + np.arange(len(new_classes))
        self.classes = [*predicted.tolist(), *new_labels]
        self._class_of_code = class_index[rank]
        self.member_counts = np.zeros(len(self.classes), np.int64)
        for labels, _ in self.iter_chunks():
            self.member_counts += np.bincount(labels.label, minlength=len(self.classes))
        if not self.member_counts.any():
            raise InputError(
                f"No node can be scored: every node in {self._name} is a seed, and seeds are never "
                "scored. Pass the labels of other nodes, or omit truth to cross-validate the seeds."
            )

    def iter_chunks(self) -> Iterator[tuple[Seeds, pa.Table]]:
        """Yield chunks of the top-weighted labels of non-seed nodes, with one table row per node."""
        m = len(self.classes)
        for table in self.iter_matched_rows():
            node, code, weight = (to_numpy(get_column(table, name)) for name in ("row", "code", "weight"))
            entries = np.flatnonzero(~to_mask(get_column(table, "is_seed")) & (weight > 0))
            if len(entries):
                label = self._class_of_code[code]
                pair = node[entries] * m + label[entries]
                order = np.argsort(pair)
                distinct = np.flatnonzero(np.diff(pair[order], prepend=-1))
                max_weight = np.maximum.reduceat(weight[entries[order]], distinct)
                entries = entries[order[distinct]]
                confidence = np.broadcast_to(1.0, len(entries))
                labels = Seeds(m, node[entries], label[entries], max_weight, confidence)
                yield select_top_labels(labels), table.take(from_numpy(entries[labels.start_offsets]))


def select_top_labels(labels: Seeds) -> Seeds:
    """Select each node's entries of maximum probability."""
    start_offsets = labels.start_offsets
    if len(start_offsets) == len(labels.node):
        return labels
    maxima = np.maximum.reduceat(labels.probability, start_offsets)
    largest = np.repeat(maxima, np.diff(start_offsets, append=len(labels.node)))
    return labels.select_entries(labels.probability == largest)


def _prefix_types(type_codes: np.ndarray, ids: pa.Array) -> pa.Array:
    """Return a text key for each pair of a type code and an id."""
    separator = from_text([":"]).cast(ids.type)[0]
    return pc.binary_join_element_wise(from_numpy(type_codes).cast(ids.type), ids, separator)


def _normalize_labels(labels: np.ndarray) -> np.ndarray:
    return np.fromiter(map(normalize_label, labels.tolist()), object, len(labels))


def _find_indices(distinct: pa.Array, ids: pa.Array, source_name: str) -> np.ndarray:
    """Return the index in `ids` of each of `distinct`, or -1 if it is absent."""
    matches, indices = pc.index_in(ids, distinct), np.full(len(distinct), -1)
    present = np.flatnonzero(to_mask(matches.is_valid()))
    indices[to_numpy(matches.drop_null())] = present
    if np.count_nonzero(indices >= 0) < len(present):
        raise InputError(f"{source_name} has several rows for one id. Remove the duplicates.")
    return indices


def _find_first_ids(truth: pa.Table, id_of_entry: np.ndarray, mask: np.ndarray) -> list[tuple[int, str]]:
    """Return ``(row, id)`` for the first `_MAX_EXAMPLES` distinct ids among the entries in `mask`."""
    rows, entries, examples = to_numpy(get_column(truth, "row")), np.flatnonzero(mask), []
    for _ in range(_MAX_EXAMPLES):
        if len(entries):
            first = int(entries[rows[entries].argmin()])
            examples.append((int(rows[first]), truth["id"][first].as_py()))
            entries = entries[id_of_entry[entries] != id_of_entry[first]]
    return examples


def _format_examples(values: list[Any]) -> str:
    return ", ".join(map(repr, values[:_MAX_EXAMPLES]))
