"""Detect the header of an edge table."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_text
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.io.columns.entities import is_id_name
from measureprop.io.columns.roles import EDGE_WEIGHT, ENDPOINT_TIERS, NEO4J_NODE_ID
from measureprop.io.options import EdgeOptions
from measureprop.io.tables import headers
from measureprop.io.tables.headers import HeaderDetector, Row, get_column, is_number

_MIN_CONCLUSIVE_ROWS = 20
_ENTITY_NAMES = (
    "(node|vertex|id|name|user|person|friend|neighbou?r|account|customer|product|item|page|paper|author|"
    "actor|movie|gene|protein|word|entity|doc|document|member|site|url|company)(id|name)?"
)


def find_numbered_pair(names: Row) -> tuple[int, int] | None:
    """Return the indices of two names that differ only in suffix: ``id_1, id_2`` or ``userA, userB``."""
    for first_suffix, second_suffix in ("12", "ab", "01"):
        for index, name in enumerate(names[:50]):
            match = re.fullmatch(f"(.{{2,}}){first_suffix}(id|name)?", name)
            if match and (other := f"{match[1]}{second_suffix}{match[2] or ''}") in names:
                return index, names.index(other)
    return None


def is_entity_name(name: str) -> bool:
    """Return whether `name` is that of a column of ids, such as ``user`` or ``device_id``."""
    return is_id_name(name) or re.fullmatch(_ENTITY_NAMES, headers.normalize_name(name)) is not None


def find_endpoint_tier(row: Row) -> int | None:
    """Return the first index into `ENDPOINT_TIERS` for which `row` names both endpoints, or None."""
    names = [headers.normalize_name(cell) for cell in row[:50]]
    for tier, patterns in enumerate(ENDPOINT_TIERS):
        if all(any(re.fullmatch(pattern, name) for name in names) for pattern in patterns):
            return tier
    return None


class EdgeHeaderDetector(HeaderDetector):
    """The first row is a header if it has known names, or differs in type or pattern from the other rows.

    With text ids the sample is inconclusive, so `check_ids` checks every edge: a header cell must
    not occur as a node id, and a first edge between two words must be adjacent to another edge.
    """

    def __init__(self, name: str, options: EdgeOptions) -> None:
        self._name = name
        self._selected_names = headers.normalize_selectors(options.source, options.target, options.weight)
        self._ambiguous_cells: Row = []
        self._assumed_header, self._occurrences = False, 0
        self._count_row: Row = []  # The first row, if it could be the counts of nodes and edges.
        self._edge_count = 0

    def has_known_names(self, row: Row) -> bool:
        """Return whether `row` names both endpoints, or the columns selected in the options."""
        return find_endpoint_tier(row) is not None or headers.contains_names(row, self._selected_names)

    def has_plausible_names(self, row: Row) -> bool:
        """Return whether `row` has known names, a pair such as ``Gene A, Gene B``, or two id columns."""
        has_pair = find_numbered_pair(list(map(headers.normalize_name, row))) is not None
        return has_pair or sum(map(is_entity_name, row)) > 1 or self.has_known_names(row)

    def describe_ragged_rows(self, rows: Sequence[Row]) -> str:
        """Suggest adjacency lists, unless `rows` could be edges that have weights or attributes."""
        has_distinct_nodes = len({row[0] for row in rows}) == len(rows)
        cells = [cell for row in rows for cell in row]
        has_one_pattern = len({is_number(cell) for cell in cells}) == 1 and not re.search(
            "[.=]", "".join(cells)
        )
        could_be_weighted = max(map(len, rows)) <= 3 and is_number(cells[-1])
        if has_distinct_nodes and has_one_pattern and not could_be_weighted:
            return (
                "If each line is a node and its neighbors, pass "
                f"{name_option('EdgeOptions.format', 'adjacency')}."
            )
        return ""

    def is_header(self, first_row: Row, other_rows: Sequence[Row]) -> bool:
        """Return whether `first_row` is a header, based on the sample `other_rows`."""
        self._ambiguous_cells = []
        self._count_row = first_row if _could_be_counts(first_row, other_rows) else []
        if self._selected_names and self.has_known_names(first_row):
            return True
        if any(map(is_number, first_row)):
            return super().is_header(first_row, other_rows)
        other_cells = {cell for row in other_rows if row != first_row for cell in row if cell}
        recurs, tier = any(cell in other_cells for cell in first_row[:2]), find_endpoint_tier(first_row)
        names_weight = any(
            re.fullmatch(EDGE_WEIGHT.tiers[0], headers.normalize_name(cell)) for cell in first_row[2:]
        )
        is_commented = first_row[0].startswith(("#", "%")) and not any(
            cell[0] in "#%" for cell in other_cells
        )
        is_marked = any(map(NEO4J_NODE_ID.fullmatch, first_row))
        if not recurs and (is_marked or (is_commented and self.has_plausible_names(first_row))):
            return True
        if names_weight or (tier == 0 and not recurs):
            return True
        if tier == 0:
            raise self._make_ambiguity_error(
                first_row, "looks like a header, but names a node of a later row"
            )
        if recurs:
            return False
        if all(headers.are_all_numbers(get_column(other_rows, index)) for index in (0, 1)):
            return True
        header = tier is not None or super().is_header(first_row, other_rows)
        header = header or _looks_like_names(first_row[:2], other_rows, other_cells)
        if header or _are_isolated_words(first_row[:2], other_rows):
            self._ambiguous_cells, self._assumed_header = first_row[:2], header
        return header

    def check_ids(self, source: pa.Array, target: pa.Array) -> None:
        """Raise InputError if a batch of edges contradicts the assumption that the first row is a header."""
        self._edge_count += len(source)
        for name in from_text(self._ambiguous_cells):
            self._occurrences += sum(
                pc.equal(ids.cast(name.type), name).true_count for ids in (source, target)
            )
        if self._occurrences and self._assumed_header:
            raise self._make_ambiguity_error(
                self._ambiguous_cells, "looks like a header, but names a node of a later row"
            )
        if self._occurrences > len(self._ambiguous_cells):
            self._ambiguous_cells = []

    def check_resolved(self) -> None:
        """Raise InputError if the first row remains ambiguous after the last batch."""
        if self._ambiguous_cells and not self._assumed_header:
            raise self._make_ambiguity_error(self._ambiguous_cells, "may be a header, or an isolated edge")
        if self._count_row and int(self._count_row[-1]) == self._edge_count - 1:
            raise self._make_ambiguity_error(
                self._count_row, "may be a header with the counts of nodes and edges, or an edge"
            )

    def _make_ambiguity_error(self, first_row: Row, reason: str) -> InputError:
        return InputError(
            f"{self._name}: the first row, {', '.join(first_row)!r:.80}, {reason}. Pass "
            f"{name_option('header', True)} or {name_option('header', False)}."
        )


def _could_be_counts(first_row: Row, other_rows: Sequence[Row]) -> bool:
    """Return whether `first_row` is ``n m`` or ``n n m``, above rows with the ids of up to ``n`` nodes."""
    ids = [cell for row in other_rows for cell in row[:2]]
    if len(other_rows) < 3 or not all(re.fullmatch("[0-9]{1,18}", cell) for cell in (*first_row, *ids)):
        return False
    n_nodes = int(first_row[0])
    # In a short file, the counts could match by chance.
    has_most_nodes = len(other_rows) >= _MIN_CONCLUSIVE_ROWS or len(set(ids)) >= n_nodes
    has_count_shape = len(first_row) <= 3 and len(set(first_row[:-1])) == 1
    return has_count_shape and has_most_nodes and max(map(int, ids)) <= n_nodes


def _are_isolated_words(first_row: Row, other_rows: Sequence[Row]) -> bool:
    """Return whether both cells could be column names, in a file where an isolated edge is atypical."""
    occurrences = Counter(cell for row in other_rows for cell in row[:2])
    is_isolated = (all(occurrences[cell] == 1 for cell in row[:2]) for row in other_rows)
    has_isolated_edge = len(other_rows) < 100 and any(is_isolated)
    words = all(re.fullmatch(r"[#%]?[^\W\d][^\d.@/#]+", cell) for cell in first_row)
    return words and len(set(first_row)) == 2 and bool(other_rows) and not has_isolated_edge


def _looks_like_names(first_row: Row, other_rows: Sequence[Row], other_cells: set[str]) -> bool:
    if {re.sub(r"\d+", "", cell) for cell in first_row} & {re.sub(r"\d+", "", cell) for cell in other_cells}:
        return False  # node1, node2 above node3, node4.
    patterns = [
        set(map(headers.get_character_pattern, get_column(other_rows, index)))
        for index in range(len(first_row))
    ]
    if len(other_rows) >= 3 and all(
        len(column_patterns) <= 2 and headers.get_character_pattern(cell) not in column_patterns
        for cell, column_patterns in zip(first_row, patterns, strict=True)
    ):
        return all(re.fullmatch(r"[^\W\d][\w .-]*", cell) for cell in first_row)
    names = [headers.normalize_name(cell) for cell in first_row]
    prefixed = all(
        re.fullmatch(r"(?i)(source|src|from|target|dst|to)[_ ].+|.+[_ ](id|name)", cell) for cell in first_row
    )
    return prefixed or all(re.fullmatch(f"{_ENTITY_NAMES}[12ab]?", name) for name in names)
