"""Read seeds from the rows of tables and files."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, is_empty, is_text, match_regex, to_mask, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.columns.entities import get_id_space
from measureprop.io.columns.placeholders import (
    PRINTED_LIST,
    check_label_lists,
    check_placeholders,
    parse_unlabelled,
)
from measureprop.io.columns.roles import (
    CONFIDENCE,
    LABEL,
    NODE_TYPE,
    SEED_ID,
    SEED_WEIGHT,
    STATUS,
    ColumnRoles,
    Role,
)
from measureprop.io.columns.seeds import SeedHeaderDetector, is_result_without_status, select_seed_columns
from measureprop.io.input_files import InputFile, get_display_name, open_file
from measureprop.io.options import list_values
from measureprop.io.readers.label_lines import MISSING_VALUE, LabelLineTable
from measureprop.io.readers.node_types import (
    UNSPECIFIED_TYPE,
    find_type_code,
    parse_type_column,
    parse_type_name,
)
from measureprop.io.readers.normalization import normalize_label, warn_on_similar_labels
from measureprop.io.readers.seed_reader import SeedBatch, SeedContext, SeedReader
from measureprop.io.tables.decoding import read_text_chunks
from measureprop.io.tables.formats import open_table
from measureprop.io.tables.lists import ListTable
from measureprop.io.tables.rows import RowBatch, Table
from measureprop.io.tables.typed_table import normalize_array

_ROLES = (SEED_ID, LABEL, SEED_WEIGHT, CONFIDENCE, NODE_TYPE, STATUS)  # In the order of a batch's columns.


def _split_labels(text: pa.Array, separator: str) -> pa.Array:
    """Split each cell at `separator`. A printed list loses its brackets and quotes."""
    items = pc.replace_substring_regex(text, r"""^\[['"]?|['"]?\]$""", "")
    items = pc.replace_substring_regex(items, r"""['"], ?['"]""", ",")
    text = pc.if_else(from_numpy(match_regex(text, PRINTED_LIST)), items, text)
    return pc.split_pattern_regex(text, rf"\s*{re.escape(separator)}\s*")


class TableSeedReader(SeedReader):
    """Reads the labeled rows of one in-memory table, or of one or more `InputFile`."""

    def __init__(self, sources: list[Any], context: SeedContext) -> None:
        super().__init__(context)
        self._sources, self._from_files = sources, isinstance(sources[0], InputFile)
        self._as_text = self._from_files and not context.numeric
        self._statuses = [
            name.strip().lower()
            for item in list_values(context.options.status)
            for name in str(item).split(",")
        ]
        self._code_of_label: dict[Any, int] = {}
        self._original_labels: dict[str, str] = {}
        self.report = {"unlabelled": 0}

    def iter_batches(self) -> Iterator[SeedBatch]:
        """Yield the entries of each source in turn."""
        has_confidence, counts = set(), np.zeros(0, np.int64)
        for source in self._sources:
            with self._open_table(source) as table:
                for batch in self._read_table(table):
                    has_confidence.add(batch.confidence is not None)
                    if not self._context.numeric:
                        counts = np.pad(counts, (0, len(self._code_of_label) - len(counts)))
                        counts += np.bincount(batch.codes, minlength=len(counts))
                    yield batch
        if len(self._sources) > 1:
            self.report["name"] += f" and {len(self._sources) - 1:,} more"
        if not self._code_of_label:
            raise self._make_no_seeds_error()
        if len(has_confidence) > 1:
            raise InputError(
                "Only some of the seed files have a confidence column. Include it in all, or in none."
            )
        self.labels = [self._original_labels.get(label, label) for label in self._code_of_label]
        if not self._context.numeric:
            check_placeholders(self.report["name"], self.labels, counts, self._context.options)
            if self._context.options.label_separator is None:
                check_label_lists(self.report["name"], self.labels)
        if self._as_text:
            warn_on_similar_labels(self._code_of_label)

    @contextlib.contextmanager
    def _open_table(self, source: Any) -> Iterator[Table]:
        options, is_node = self._context.options, self._context.is_node
        if options.label_lists and self._from_files:
            name = get_display_name(source.path)
            with open_file(source.path) as (stream, _):
                yield ListTable(read_text_chunks(stream, name, options.encoding), name, options)
        else:
            needs_label = self._context.default_label is None
            detector = SeedHeaderDetector(options, is_node, needs_label)
            with open_table(source, options, detector, "the seed table") as table:
                has_label_lines = needs_label and table.width == 1
                yield LabelLineTable(table, options.first_id, is_node) if has_label_lines else table

    def _read_table(self, table: Table) -> Iterator[SeedBatch]:
        self.report.setdefault("name", table.name)
        if table.width:
            context = self._context
            needs_label = context.default_label is None
            columns = select_seed_columns(
                table, context.options, context.numeric, context.node_types, needs_label
            )
            # Without a label column, the ids fill its position until the default label replaces them.
            indices = {LABEL: columns.indices[SEED_ID]} | columns.indices
            roles = [role for role in _ROLES if role in indices]
            is_neo4j = columns.get_name(indices[LABEL]).upper().endswith(":LABEL")
            separator = context.options.label_separator or (";" if is_neo4j else "none")
            type_code = self._get_type_code(columns)
            if "all" not in self._statuses and is_result_without_status(columns):
                self.first_prediction = self.first_prediction or table.name
            self.needs_id_normalization |= self._from_files and not table.is_result
            for rows in table.iter_batches([indices[role] for role in roles], short_rows=True):
                if context.default_label is not None and LABEL not in columns.indices:
                    rows = rows.replace_column(1, pa.repeat(from_text([context.default_label])[0], len(rows)))
                if STATUS in roles:
                    rows = self._select_statuses(rows)
                yield self._parse_batch(self._explode_labels(rows, separator), roles, type_code)
            self.report["columns"] = columns.describe_roles(*_ROLES[:4])
        for key, value in table.report.items():
            is_count = isinstance(value, int) and key != "first_id"
            self.report[key] = self.report.get(key, 0) + value if is_count else value

    def _get_type_code(self, columns: ColumnRoles) -> int:
        """Return the type that the id column's name or the options give to the rows of a table."""
        node_types, name = self._context.node_types, columns.get_name(columns.indices[SEED_ID])
        if node_types and (id_space := get_id_space(name)) and self._default_type_code == UNSPECIFIED_TYPE:
            return parse_type_name(id_space, node_types, columns.table_name)
        type_code = find_type_code(get_id_space(name) or name, node_types)
        if type_code == UNSPECIFIED_TYPE:
            return self._default_type_code
        if self._default_type_code not in (UNSPECIFIED_TYPE, type_code) and len(self._sources) == 1:
            raise columns.make_error(
                f"the id column names the type {node_types[type_code]!r}, but the seeds' node type is set to "
                f"{node_types[self._default_type_code]!r}",
                f"Omit {name_option('SeedOptions.node_type')}, or rename the column.",
            )
        return type_code

    def _select_statuses(self, rows: RowBatch) -> RowBatch:
        """Return the rows whose status, the last column, is selected. Count predictions if none is."""
        statuses = pc.utf8_lower(rows.parse_text(len(rows.columns) - 1, "status"))
        selected = self._statuses
        if not selected:
            is_predicted = match_regex(statuses, "^(inferred|undecided)$") & ~is_empty(rows.columns[1])
            if is_predicted.any() and self.first_prediction is None:
                self.first_prediction = rows.format_location(int(is_predicted.argmax()))
        if not selected or "all" in selected:
            return rows
        return rows.take_rows(np.flatnonzero(to_mask(pc.is_in(statuses, from_text(selected)))))

    def _explode_labels(self, rows: RowBatch, separator: str) -> RowBatch:
        """Return one row per label. A cell may be a list, or text with `separator` between its labels."""
        labels = rows.columns[1]
        if separator != "none" and is_text(labels.type):
            labels = _split_labels(rows.parse_text(1, "label"), separator)
        source_rows = np.arange(len(rows))
        if is_list := hasattr(labels, "value_parent_indices"):
            labels = labels.cast(pa.large_list(labels.type.value_type))
            source_rows, labels = to_numpy(pc.list_parent_indices(labels)), normalize_array(labels.flatten())
        is_labeled = ~self._are_missing(labels)
        if is_labeled.all() and not is_list:
            return rows
        source_rows = source_rows[is_labeled]
        self.report["unlabelled"] += len(rows) - int(np.count_nonzero(np.diff(source_rows, prepend=-1)))
        return rows.take_rows(source_rows).replace_column(1, labels.filter(from_numpy(is_labeled)))

    def _are_missing(self, labels: pa.Array) -> np.ndarray:
        is_missing = is_empty(labels)
        if self._context.numeric and is_text(labels.type):
            is_missing |= match_regex(labels, MISSING_VALUE)
        if self._context.options.unlabelled is not None and not labels.type.num_fields:
            distinct = pc.unique(labels)
            mask = np.fromiter(map(parse_unlabelled(self._context.options), distinct.to_pylist()), bool)
            is_missing = is_missing | to_mask(pc.is_in(labels, distinct.filter(from_numpy(mask))))
        return is_missing

    def _parse_batch(self, rows: RowBatch, roles: list[Role], type_code: int) -> SeedBatch:
        labels = rows.columns[1]
        if self._context.numeric:
            labels = from_numpy(values := rows.parse_numbers(1))
            rows.reject_rows(~np.isfinite(values), 1, "the value is {}. Leave it empty if it is unknown.")
        elif self._as_text or labels.type.num_fields:
            labels = rows.parse_text(1, "label")
        encoded = labels.dictionary_encode()
        self._check_class_count(len(encoded.dictionary))
        codes = np.array([self._encode_label(label) for label in encoded.dictionary.to_pylist()], np.int32)
        self._check_class_count(len(self._code_of_label))
        return SeedBatch(
            rows.parse_ids(0),
            codes[to_numpy(encoded.indices)],
            rows.parse_weights(roles.index(SEED_WEIGHT)) if SEED_WEIGHT in roles else np.ones(len(rows)),
            rows.parse_weights(roles.index(CONFIDENCE), "confidence") if CONFIDENCE in roles else None,
            parse_type_column(rows, roles.index(NODE_TYPE), self._context.node_types, type_code)
            if NODE_TYPE in roles
            else self._repeat_type_code(type_code, len(rows)),
        )

    def _encode_label(self, label: Any) -> int:
        if self._as_text:
            normalized = normalize_label(label)
            self._original_labels[normalized] = max(label, self._original_labels.get(normalized, label))
            label = normalized
        return self._code_of_label.setdefault(label, len(self._code_of_label))
