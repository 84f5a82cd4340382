"""Detect the header of a seed table, and select its columns."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from measureprop.core.arrow import from_text
from measureprop.core.messages import name_command, name_option
from measureprop.io.columns.edge_header import find_endpoint_tier, is_entity_name
from measureprop.io.columns.entities import is_id_name, is_named_for
from measureprop.io.columns.placeholders import is_placeholder
from measureprop.io.columns.roles import (
    CONFIDENCE,
    LABEL,
    NODE_TYPE,
    SEED_ID,
    SEED_WEIGHT,
    STATUS,
    VALUE_TIERS,
    ColumnRoles,
)
from measureprop.io.options import SeedOptions
from measureprop.io.tables import headers
from measureprop.io.tables.formulas import RESULT_COLUMNS
from measureprop.io.tables.headers import HeaderDetector, Row, get_column, is_number
from measureprop.io.tables.rows import Table

_LABEL_LISTS_HINT = (
    f"If each line is an id and its labels, pass {name_option('SeedOptions.label_lists', True)}."
)


def _has_matching_name(row: Row, tiers: Sequence[str]) -> bool:
    return any(re.fullmatch("|".join(tiers), headers.normalize_name(cell)) for cell in row[:50])


class SeedHeaderDetector(HeaderDetector):
    """The first row is a header if it has known names, or if its id is not a node and its label is unique."""

    def __init__(
        self, options: SeedOptions, is_node: Callable[[pa.Array], np.ndarray] | None, needs_label: bool = True
    ) -> None:
        selectors = (options.id, options.label, options.weight, options.confidence)
        self._selected_names = headers.normalize_selectors(*selectors) - {"none"}
        self._is_node, self._needs_label = is_node, needs_label

    def has_known_names(self, row: Row) -> bool:
        """Return whether `row` names the id and label columns, or the columns selected in the options."""
        if headers.contains_names(row, self._selected_names):
            return True
        return _has_matching_name(row, SEED_ID.tiers) and _has_matching_name(row, LABEL.tiers)

    def has_plausible_names(self, row: Row) -> bool:
        """Return whether `row` has known names, or at least names the label column."""
        return self.has_known_names(row) or _has_matching_name(row[1:], LABEL.tiers[:1])

    def describe_ragged_rows(self, rows: Sequence[Row]) -> str:
        """Suggest label lists."""
        return _LABEL_LISTS_HINT

    def is_header(self, first_row: Row, other_rows: Sequence[Row]) -> bool:
        """Return whether `first_row` is a header, based on the sample `other_rows`."""
        if self.has_known_names(first_row):
            return True
        if len(first_row) < 2 and not self._needs_label:  # A list of ids.
            is_name = is_entity_name(first_row[0]) or _has_matching_name(first_row, SEED_ID.tiers)
            return not self._is_first_cell_node(first_row) and (
                is_name or super().is_header(first_row, other_rows)
            )
        if len(first_row) < 2:  # One label per line.
            is_word_above_numbers = super().is_header(first_row, other_rows) and not is_placeholder(
                first_row[0]
            )
            is_unique = first_row not in other_rows
            return is_unique and (
                is_word_above_numbers or _has_matching_name(first_row, LABEL.tiers + SEED_ID.tiers)
            )
        if not first_row[1]:
            return False
        if not first_row[0]:
            names_label = _has_matching_name(first_row, LABEL.tiers) or first_row[1] == "0"
            return names_label or super().is_header(first_row, other_rows)
        if is_number(first_row[0]) or self._is_first_cell_node(first_row):
            return False
        if first_row[1] in get_column(other_rows, 1):
            return False
        names_id = _has_matching_name(first_row[:1], [".{2,}id"])
        if names_id or _has_matching_name(first_row, (SEED_ID.tiers[0], LABEL.tiers[0])):
            return True
        # Labels are opaque, so text above numbers in the label column is no evidence of a header.
        if super().is_header([first_row[0], "", *first_row[2:]], other_rows):
            return True
        id_pattern = headers.get_character_pattern(first_row[0])
        patterns = set(map(headers.get_character_pattern, get_column(other_rows, 0)))
        if self._is_node:  # An id with the same pattern as the other ids is a seed that is not in the graph.
            resembles_ids = "9" in id_pattern and id_pattern in patterns
            return len(first_row[1]) > 1 and not is_number(first_row[1]) and not resembles_ids
        return len(other_rows) >= 3 and all("9" in pattern for pattern in patterns) and "9" not in id_pattern

    def _is_first_cell_node(self, row: Row) -> bool:
        return self._is_node is not None and bool(self._is_node(from_text(row[:1]))[0])


def check_label_column(table: Table) -> None:
    """Raise InputError if the only column of `table` is named like a column of ids."""
    if table.names and (_has_matching_name(table.names, SEED_ID.tiers) or is_id_name(table.names[0])):
        columns = ColumnRoles(table.name, table.names, table.width)
        if not columns.match_names(LABEL.tiers[0]):
            raise columns.make_error(
                "a seed needs an id and a label", f"Add a column of labels, or use {name_command('rank')}."
            )


def select_seed_columns(
    table: Table, options: SeedOptions, numeric: bool, node_types: Sequence[str], needs_label: bool
) -> ColumnRoles:
    """Return the columns selected in `options`, or else detect them by name or position."""
    columns = ColumnRoles(table.name, table.names, table.width)
    is_weighted = options.weight != "none"
    columns.assign_selected(SEED_ID, options.id)
    columns.assign_selected(LABEL, options.label)
    columns.assign_selected(SEED_WEIGHT, options.weight if is_weighted else None)
    columns.assign_selected(CONFIDENCE, options.confidence)

    if node_types and table.width > 1 + needs_label:
        columns.assign_by_name(NODE_TYPE)
        _assign_typed_id(columns, [options.node_type] if options.node_type else node_types)
    columns.assign_by_name(SEED_ID)
    columns.assign_by_name(LABEL, LABEL.tiers + VALUE_TIERS if numeric else None)
    columns.assign_by_name(CONFIDENCE)
    if is_weighted:
        # In a result file, `score` is the label's confidence, not a seed weight.
        is_result = columns.match_names("|".join(RESULT_COLUMNS[3:]))
        columns.assign_by_name(SEED_WEIGHT, SEED_WEIGHT.tiers[:1] if is_result else None)
    if SEED_ID not in columns.indices:
        _assign_id(columns, table.sample, int(LABEL not in columns.indices))
    if LABEL not in columns.indices:
        (_assign_label if needs_label else _assign_optional_label)(columns, table, is_weighted)
    if options.status is not None or _has_predicted_labels(columns):
        columns.assign_by_name(STATUS)
    if options.id is None:
        _reject_edge_table(columns)
    return columns


def _assign_typed_id(columns: ColumnRoles, node_types: Sequence[str]) -> None:
    """Assign the column that is named for one of `node_types`. Beside it, ``id`` could be a row key."""
    candidates = columns.match_names(SEED_ID.tiers[0])
    if not (candidates and NODE_TYPE in columns.indices):
        candidates += [
            index
            for index, name in enumerate(columns.names or [])
            if is_id_name(name) and any(is_named_for(name, type_name) for type_name in node_types)
        ]
    columns.assign_only(SEED_ID, sorted(set(candidates)))


def _list_candidates(columns: ColumnRoles, sample: list[Row], role_count: int) -> list[int]:
    """Return the unassigned columns, with a data frame's index if `role_count` roles need it."""
    unassigned = columns.list_unassigned(sample)
    return unassigned if len(unassigned) >= role_count else columns.select_free(range(columns.width))


def _assign_id(columns: ColumnRoles, sample: list[Row], other_role_count: int) -> None:
    """Assign the first free column, unless further named columns could be the id."""
    unassigned = _list_candidates(columns, sample, 1 + other_role_count)
    id_columns = [index for index in columns.match_names(".*id") if index in unassigned]
    is_ambiguous = columns.names and len(unassigned) > 1 + other_role_count and id_columns != unassigned[:1]
    if not unassigned or is_ambiguous:
        raise columns.make_error(
            "cannot determine which column contains the ids",
            f"Choose it with {SEED_ID.option}.",
        )
    columns.assign_column(SEED_ID, unassigned[0])


def _assign_optional_label(columns: ColumnRoles, table: Table, is_weighted: bool) -> None:
    """Assign the second column of a headerless table: text is the label, and numbers are the weight."""
    if columns.names or not (unassigned := columns.list_unassigned(table.sample)):
        return
    cells = get_column(table.sample, unassigned[0])
    if len(unassigned) > 1 or not headers.are_all_numbers(cells):
        _assign_label(columns, table, is_weighted)
    elif len(set(cells)) > 1 and "".join(cells).isdigit():
        position = unassigned[0] + 1
        hint = (
            f"Pass {name_option('SeedOptions.label', position)} or "
            f"{name_option('SeedOptions.weight', position)}."
        )
        raise columns.make_error(f"column {position} may contain labels or weights", hint)
    elif is_weighted:
        columns.assign_column(SEED_WEIGHT, unassigned[0])


def _assign_label(columns: ColumnRoles, table: Table, is_weighted: bool) -> None:
    """Assign the only free column or, without a header, the first of two, whose second is the weight."""
    sample = table.sample
    unassigned = _list_candidates(columns, sample, 1)
    needs_weight = len(unassigned) == 2 and is_weighted and SEED_WEIGHT not in columns.indices
    if not 1 <= len(unassigned) <= (1 if columns.names else 2) or (
        needs_weight and not any(map(is_number, get_column(sample, unassigned[1])))
    ):
        hint = f"Choose it with {LABEL.option}." + ("" if columns.names else f" {_LABEL_LISTS_HINT}")
        raise columns.make_error("cannot determine which column contains the labels", hint)
    columns.assign_column(LABEL, unassigned[0])
    if needs_weight:  # Junto's node, label, score.
        labels, weights = (set(get_column(sample, index)) for index in unassigned)
        if table.report["format"] == "text" and weights != {"1"} and "".join(labels | weights).isdigit():
            position = unassigned[1] + 1
            raise columns.make_error(
                f"column {position} may contain weights or further labels",
                f"{_LABEL_LISTS_HINT} For weights, pass {name_option('SeedOptions.weight', position)}.",
            )
        columns.assign_column(SEED_WEIGHT, unassigned[1])


def _has_predicted_labels(columns: ColumnRoles) -> bool:
    """Return whether the labels may be a result's. A table from `suggest` has a reason, and was reviewed."""
    return columns.indices.get(LABEL) in (None, *columns.match_names("label")) and not columns.match_names(
        "reason"
    )


def is_result_without_status(columns: ColumnRoles) -> bool:
    """Return whether the table has a result's score and margin, but no status to identify the predictions."""
    has_scores = len(columns.match_names("score|margin")) == 2
    return has_scores and STATUS not in columns.indices and _has_predicted_labels(columns)


def _reject_edge_table(columns: ColumnRoles) -> None:
    """Edges are valid as seeds and seeds as edges, so swapping the two would go unnoticed."""
    names = [columns.get_name(columns.indices[role]) for role in (SEED_ID, LABEL) if role in columns.indices]
    if find_endpoint_tier(names) is not None:
        raise columns.make_error(
            "the seeds look like edges",
            f"Pass the graph first and then the seeds, or set {SEED_ID.option}.",
        )
