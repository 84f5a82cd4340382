"""Select the source, target and weight columns of an edge table."""

import logging
import re

import numpy as np

from measureprop.core.messages import Message, name_option
from measureprop.io.columns.edge_header import find_numbered_pair, is_entity_name
from measureprop.io.columns.entities import get_entity, get_entity_pair, is_id_name, is_named_for
from measureprop.io.columns.roles import (
    EDGE_WEIGHT,
    ENDPOINT_TIERS,
    NEO4J_NODE_ID,
    SOURCE,
    TARGET,
    ColumnRoles,
)
from measureprop.io.options import EdgeOptions
from measureprop.io.tables import headers
from measureprop.io.tables.headers import Row, get_column, is_number
from measureprop.io.tables.rows import Table

logger = logging.getLogger(__name__)

_PREFIXED_ENDPOINT_NAMES = (
    "(source|src|from).+|.+(source|src|from)",
    "(target|dst|dest|to).+|.+(target|dst|dest|to)",
)
_NON_WEIGHT_NAMES = ".*(time|date|year|cost|dist|length|type|id|index).*|ts|key"
_ENDPOINT_HINT = f"Choose them with {SOURCE.option} and {TARGET.option}."
_WEIGHT_HINT = (
    f"Choose the weights with {EDGE_WEIGHT.option}, or pass {name_option('EdgeOptions.unweighted', True)}."
)
_YEAR_RANGE = (1500, 2100)


def select_edge_columns(table: Table, options: EdgeOptions) -> ColumnRoles:
    """Return the columns selected in `options`, or else detect them by name or position."""
    columns = ColumnRoles(table.name, table.names, table.width)
    if table.width < 2:
        raise columns.make_error(
            "an edge needs two columns", f"If it has two, set {name_option('EdgeOptions.separator')}."
        )
    columns.assign_selected(SOURCE, options.source)
    columns.assign_selected(TARGET, options.target)
    columns.assign_selected(EDGE_WEIGHT, None if options.unweighted else options.weight)
    matched_by_name = True
    if None in (options.source, options.target):
        matched_by_name = _assign_named_endpoints(columns, options)
        if not matched_by_name:
            _reject_dense_matrix(columns, table.sample)
            matched_by_name = _assign_leading_endpoints(columns, table.sample, options)
        if table.report["format"] == "text":
            _check_id_formats(columns, table.sample)
    if not options.unweighted:
        columns.assign_by_name(EDGE_WEIGHT, EDGE_WEIGHT.tiers[:1])
        if EDGE_WEIGHT not in columns.indices and table.width > 2:
            _assign_weight(columns, table.sample, matched_by_name)
    return columns


def _assign_named_endpoints(columns: ColumnRoles, options: EdgeOptions) -> bool:
    """Assign the endpoints and return True, if their names are known or are the node types."""
    selected = dict(columns.indices)
    for source_pattern, target_pattern in [*ENDPOINT_TIERS, _PREFIXED_ENDPOINT_NAMES]:
        if columns.match_names(source_pattern) and columns.match_names(target_pattern):
            columns.assign_by_name(SOURCE, [source_pattern])
            columns.assign_by_name(TARGET, [target_pattern])
            if {SOURCE, TARGET} <= columns.indices.keys():
                return True
            columns.indices = dict(selected)
    if any(map(NEO4J_NODE_ID.fullmatch, columns.names or [])):
        raise columns.make_error(
            "this is a Neo4j node file, not a list of edges",
            "Pass the relationship file, with :START_ID and :END_ID.",
        )
    if {SOURCE, TARGET} & selected.keys():
        return False
    free_columns = columns.select_free(range(columns.width))
    type_names = options.node_type_pair or ()
    pair = [
        index
        for index in free_columns
        if any(is_named_for(columns.get_name(index), type_name) for type_name in type_names)
    ]
    if len(pair) != 2:
        names = [name if index in free_columns else "" for index, name in enumerate(columns.normalized_names)]
        pair = list(find_numbered_pair(names) or ())
    for role, column in zip((SOURCE, TARGET), pair, strict=False):
        columns.assign_column(role, column)
    return bool(pair)


def _reject_dense_matrix(columns: ColumnRoles, sample: list[Row]) -> None:
    """Raise InputError if the table has a column per node: it is square, or its names are its row labels."""
    if columns.width <= 3 or len(sample) < 3 or columns.indices.keys() & {SOURCE, TARGET}:
        return
    if columns.names:
        is_matrix = columns.names[1 : len(sample) + 1] == get_column(sample, 0)
    else:
        square = [row[: len(sample)] for row in sample]
        is_symmetric = square == list(map(list, zip(*square, strict=False)))
        is_matrix = len(sample) <= columns.width and (is_symmetric or {*sample[0], *sample[1]} == {"0", "1"})
    if is_matrix:
        raise columns.make_error(
            "this is an adjacency matrix, not a list of edges",
            "Save it as Matrix Market or with scipy.sparse.save_npz.",
        )


def _assign_leading_endpoints(columns: ColumnRoles, sample: list[Row], options: EdgeOptions) -> bool:
    """Assign the endpoints by position. Return whether their names confirm the choice."""
    roles = [role for role in (SOURCE, TARGET) if role not in columns.indices]
    unassigned = columns.list_unassigned(sample)
    weight_tiers = EDGE_WEIGHT.tiers if len(unassigned) > len(roles) else EDGE_WEIGHT.tiers[:1]
    unassigned = sorted(set(unassigned) - set(columns.match_names("|".join(weight_tiers))))
    names = list(map(columns.get_name, unassigned))
    are_named = is_ambiguous = False
    if len(roles) == 2 <= len(unassigned) and columns.names:
        entities = get_entity_pair(*names[:2])
        is_one_entity = entities is not None and entities[0] == entities[1]
        is_row_key = len(set(get_column(sample, unassigned[0]))) == len(sample) and not options.node_types
        is_ambiguous = not is_one_entity and is_id_name(names[0]) and any(map(is_id_name, names[2:]))
        are_named = all(map(is_entity_name, names[:2])) and all(map(get_entity, names[:2])) and not is_row_key
    if len(unassigned) != len(roles) and not are_named:
        is_ambiguous |= len(unassigned) < 2 or len(roles) == 1
        is_ambiguous = is_ambiguous or not _are_first_two_endpoints(columns, unassigned, sample)
    if is_ambiguous:
        raise columns.make_error(
            "cannot determine which two columns are the source and target", _ENDPOINT_HINT
        )
    for role, column in zip(roles, unassigned, strict=False):
        columns.assign_column(role, column)
    return are_named


def _are_first_two_endpoints(columns: ColumnRoles, unassigned: list[int], sample: list[Row]) -> bool:
    """Return whether the first two columns show no sign of being a row index or a relation type."""
    sources, targets, *others = (get_column(sample, index) for index in unassigned)
    endpoints, columns_overlap = {*sources, *targets}, not set(sources).isdisjoint(targets)
    if columns.match_names("|".join(ENDPOINT_TIERS[0])):
        return columns_overlap  # One endpoint has a known name, so the other may be missing.
    if not headers.are_mostly_numbers(others[0]):
        return endpoints.isdisjoint(others[0]) and (
            columns_overlap or (not columns.names and len(set(targets)) > len(set(others[0])))
        )
    is_row_key = len(set(sources)) == len(sources) > 2 and set(sources).isdisjoint([*targets, *others[0]])
    if is_row_key and 2 * len(set(targets) & set(others[0])) > len(sources):
        return False  # The next two columns share their values, as endpoints do.
    is_row_index = len(sources) > 2 and (headers.is_sequence(sources, 0) or headers.is_sequence(sources, 1))
    if is_row_index and not headers.are_mostly_numbers(targets):
        return False
    return not columns.names or len(unassigned) == 3 or columns_overlap


def _check_id_formats(columns: ColumnRoles, sample: list[Row]) -> None:
    """Reject ids written as 7.0 in one column and 7 in the other, as pandas does after a missing value."""
    source, target = columns.indices[SOURCE], columns.indices[TARGET]
    for float_column, integer_column in ((source, target), (target, source)):
        float_ids, integer_ids = get_column(sample, float_column), get_column(sample, integer_column)
        has_floats = len(sample) > 1 and all(re.fullmatch(r"\d+\.0", cell) for cell in float_ids)
        if has_floats and all(map(str.isdigit, integer_ids)):
            raise columns.make_error(
                f"one endpoint is written like {float_ids[0]!r} and the other like {integer_ids[0]!r}, "
                "so no ids match",
                f"Write both as integers, or confirm them with {SOURCE.option} and {TARGET.option}.",
            )


def _assign_weight(columns: ColumnRoles, sample: list[Row], matched_by_name: bool) -> None:
    """Assign the weight among the numeric columns: by a less specific name, or else by position."""
    unassigned = columns.list_unassigned(sample)
    numeric = [index for index in unassigned if any(map(is_number, get_column(sample, index)))]
    if not numeric:
        return
    if columns.names:
        columns.excluded |= set(range(columns.width)) - set(numeric)
        columns.assign_by_name(EDGE_WEIGHT)
        unrecognized = sorted(set(numeric) - set(columns.match_names(_NON_WEIGHT_NAMES)))
        if EDGE_WEIGHT in columns.indices:
            return
        if unrecognized and not matched_by_name:
            problem = f"cannot determine whether {columns.names[unrecognized[0]]!r} contains weights"
            raise columns.make_error(problem, _WEIGHT_HINT)
        warn_unweighted(columns, numeric)
        return
    non_timestamps = [index for index in numeric if not _are_timestamps(get_column(sample, index))]
    if not non_timestamps:
        raise columns.make_error(f"column {numeric[0] + 1} may contain timestamps or weights", _WEIGHT_HINT)
    if non_timestamps != unassigned[:1]:
        raise columns.make_error("cannot determine which column contains the weights", _WEIGHT_HINT)
    columns.assign_column(EDGE_WEIGHT, non_timestamps[0])


def warn_unweighted(columns: ColumnRoles, numeric_columns: list[int]) -> None:
    """Warn that none of `numeric_columns` is used as the weight, unless all are named like ids."""
    if names := [repr(name) for name in map(columns.get_name, numeric_columns) if not is_id_name(name)]:
        message = (
            f"{columns.table_name} is read as unweighted. If {', '.join(names[:5])} contains weights, pass "
            f"{EDGE_WEIGHT.option}."
        )
        logger.warning(Message(message))


def _are_timestamps(cells: Row) -> bool:
    """Return whether all `cells` could be Unix times since 1973, in s to ns, or YYYYMM[DD[hhmmss]]."""
    pattern = r"(\d{9}|[12]\d{9}(\d{3}){0,3})(\.\d*)?|(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d(\d{6})?)?"
    return all(re.fullmatch(pattern, cell) for cell in cells if cell)


class UnnamedWeightCheck:
    """Checks that an unnamed column of weights, over the whole file, does not look like years or codes."""

    def __init__(self, columns: ColumnRoles) -> None:
        self._columns = columns
        self._is_present: np.ndarray | None = np.zeros(_YEAR_RANGE[1] + 1, bool)  # None once ruled out.

    def add_weights(self, weights: np.ndarray) -> None:
        """Record the distinct `weights`, as long as all are small integers."""
        if self._is_present is None:
            return
        if weights.max() <= _YEAR_RANGE[1] and np.array_equal(integers := weights.astype(np.int16), weights):
            self._is_present[integers] = True
        else:
            self._is_present = None

    def check_weights(self) -> None:
        """Raise InputError for years, and for codes: integers from 0 that fill most of their range."""
        if self._is_present is None or not len(values := np.flatnonzero(self._is_present)):
            return
        are_years = values[-1] > 0 and values[values > 0][0] >= _YEAR_RANGE[0]  # 0 is an unknown year.
        if are_years or (values[0] == 0 and values[-1] < 2 * len(values)):
            position = self._columns.indices[EDGE_WEIGHT] + 1
            meaning = "years or weights" if are_years else "type codes, or weights of which 0 drops an edge"
            raise self._columns.make_error(
                f"column {position}, with integers from {values[0]} to {values[-1]}, may contain {meaning}",
                f"Pass {name_option('EdgeOptions.unweighted', True)} to ignore it, or "
                f"{name_option('EdgeOptions.weight', position)} to use it as the weights.",
            )
