"""Detect the header of a table of vectors, and select its id and feature columns."""

import re
from collections.abc import Sequence

import numpy as np

from measureprop.core.messages import name_option
from measureprop.io.columns.roles import VECTOR_ID, ColumnRoles
from measureprop.io.options import VectorOptions
from measureprop.io.tables import headers
from measureprop.io.tables.headers import HeaderDetector, Row, get_column, is_number

BOOLEAN_LITERALS = ("true", "false")
_NON_FEATURE_NAMES = r"labels?|class|target|category|id|index|indexlevel\d"


class VectorHeaderDetector(HeaderDetector):
    """The first row is a header if it has no numbers, numbers its columns, or lies above lists."""

    def is_header(self, first_row: Row, other_rows: Sequence[Row]) -> bool:
        if any(map(_is_list, first_row)):
            return False
        counts_columns = len(first_row) > 3 and headers.is_sequence(first_row, 0)
        above_lists = bool(other_rows) and any(map(_is_list, other_rows[0]))
        has_no_numbers = not any(map(is_number, first_row))
        return counts_columns or above_lists or has_no_numbers or super().is_header(first_row, other_rows)

    def has_known_names(self, row: Row) -> bool:
        return any(headers.normalize_name(cell) == "id" for cell in row if "id" in cell.lower())


def select_vector_columns(
    columns: ColumnRoles, sample: list[Row], options: VectorOptions, expected: list[str] | None
) -> list[int]:
    """Assign the id column, if there is one, and return the feature columns."""
    features = [columns.resolve_selector(selector, name_option("features")) for selector in options.features]
    if expected and columns.names and not features:
        if missing := sorted({*expected} - {*columns.names}):
            raise columns.make_error(
                f"the feature {missing[0]!r} is missing", "Provide the columns that were fitted."
            )
        features = [columns.names.index(name) for name in expected]
    columns.excluded.update(features)
    columns.excluded.update(
        columns.resolve_selector(selector, name_option("ignore_columns")) for selector in options.ignore
    )
    if options.id is None:
        _assign_id(columns, sample)
    elif options.id != "none":
        columns.assign_selected(VECTOR_ID, options.id)
    if len({*features} - {*columns.indices.values()}) < len(features):
        raise columns.make_error("one column was chosen twice", "Choose a different column for each role.")
    return features or _find_features(columns, sample)


def _find_features(columns: ColumnRoles, sample: list[Row]) -> list[int]:
    unassigned = columns.list_unassigned(sample)
    if lists := [index for index in unassigned if is_list_column(sample, index)]:
        if len(lists) > 1:
            raise columns.make_error(
                "several columns contain vectors", f"Choose one with {name_option('features')}."
            )
        return lists
    unassigned = sorted(set(unassigned) - set(columns.match_names(_NON_FEATURE_NAMES)))
    for index in unassigned:
        if is_text_column(sample, index):
            hint = (
                f"List it in {name_option('ignore_columns')}, or set {VECTOR_ID.option} if it contains the "
                "ids."
            )
            raise columns.make_error(
                f"column {columns.describe_column(index)!r} contains text, not a feature", hint
            )
    if not unassigned:
        raise columns.make_error("no column contains features", "Provide one numeric column per feature.")
    return unassigned


def _assign_id(columns: ColumnRoles, sample: list[Row]) -> None:
    """Assign the column with an id-like name, or else a first column that is text or unnamed."""
    names = enumerate(columns.names or [])
    columns.assign_by_name(VECTOR_ID, VECTOR_ID.tiers[:1])
    columns.assign_only(
        VECTOR_ID, [index for index, name in names if re.search(r"(?i:[\W_]id)$|[a-z]I[dD]$", name)]
    )
    columns.assign_by_name(VECTOR_ID)
    cells = get_column(sample, 0)
    if columns.indices or 0 in columns.excluded or columns.width == 1 or not all(cells):
        return
    if is_list_column(sample, 0) or 0 in columns.match_names(_NON_FEATURE_NAMES):
        return
    if is_text_column(sample, 0) or 0 in columns.match_names("|unnamed0"):
        columns.assign_column(VECTOR_ID, 0)
        return
    is_integer = [all(re.fullmatch(r"\d+", cell) for cell in get_column(sample, index)) for index in (0, 1)]
    is_sequential = (
        is_integer[0] and len(cells) >= 10 and (np.diff([int(cell[:18]) for cell in cells]) == 1).all()
    )
    are_unique_integers = is_integer == [True, False] and len({*cells}) == len(cells) > 2
    if is_sequential or (not columns.names and are_unique_integers):
        hint = (
            f"Pass {name_option('id_column', 1)} for ids, or {name_option('id_column', 'none')} for a "
            "feature."
        )
        raise columns.make_error("the first column may contain ids or a feature", hint)


def _is_list(cell: str) -> bool:
    """Return whether `cell` is a list. ``(3)`` is not: in a spreadsheet it is a negative number."""
    return re.match(r"[\[{(]\s*([-+]?\.?\d|nan|-?inf|None)[^,\s]*(,|\s|[\]}]$)", cell) is not None


def is_list_column(sample: list[Row], column: int) -> bool:
    """Return whether `column` contains lists of numbers, such as ``[0.1, 0.2]``."""
    cells = [cell for cell in get_column(sample, column) if cell]
    return any(map(_is_list, cells)) and not any(map(is_number, cells))


def is_text_column(sample: list[Row], column: int) -> bool:
    """Return whether most non-empty cells are non-numeric. A minority is reported later, by line."""
    cells = [cell for cell in get_column(sample, column) if cell]
    text_count = sum(not is_number(cell) and cell.lower() not in BOOLEAN_LITERALS for cell in cells)
    return 2 * text_count > len(cells)
