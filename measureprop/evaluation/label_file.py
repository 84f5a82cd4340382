"""Evaluation of a label file, which is read in chunks."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, is_empty, match_regex, to_numpy
from measureprop.core.errors import InputError
from measureprop.core.id_lookup import lookup_ids
from measureprop.core.messages import Message, name_option
from measureprop.core.seeds import Seeds
from measureprop.core.urls import is_url
from measureprop.evaluation.evaluation import Evaluation
from measureprop.evaluation.hash_join import N_KEYS, get_column, split_key_ranges
from measureprop.evaluation.metrics import MetricsAccumulator
from measureprop.evaluation.truth import GroundTruth
from measureprop.io.columns.entities import get_entity, is_named_for
from measureprop.io.columns.seeds import SeedHeaderDetector
from measureprop.io.input_files import find_files, get_display_name, is_path
from measureprop.io.options import SeedOptions
from measureprop.io.readers.node_types import parse_type_name
from measureprop.io.readers.seed_table import SeedTable
from measureprop.io.readers.seeds import read_seeds
from measureprop.io.storage.graph_store import is_store
from measureprop.io.storage.spill import SpillFile
from measureprop.io.tables.formats import open_table
from measureprop.io.tables.headers import normalize_name
from measureprop.io.tables.rows import RowBatch

_COLUMNS = ("id", "label", "status", "probability", "score", "rank", "node_type")
_HEADER_DETECTOR = SeedHeaderDetector(SeedOptions(), None)


def is_label_file(source: Any, seeds: Any) -> bool:
    """Return whether `source` is a label file. With `seeds` it could be a graph, so its header decides."""
    if not is_path(source) or is_store(source):
        return False
    if seeds is None:
        return True
    if not (os.path.isfile(source) or is_url(os.fspath(source))):  # A pipe can be read only once.
        return False
    try:
        with open_table(source, None, _HEADER_DETECTOR) as table:
            return {"id", "label"} <= set(map(normalize_name, table.names or ()))
    except InputError:
        return False  # The graph reader either supports this format or reports the error.


def score_label_file(
    path: Any, source: Any, seeds: Any, options: SeedOptions | None, output_node_type: str | None = None
) -> Evaluation:
    """Score the file at `path` against `source`. Seeds are identified by ``status`` or by `seeds`."""
    name = get_display_name(os.fspath(path))
    with GroundTruth() as truth:
        tables, node_types = _collect_node_types(_read_tables(path), truth.create_spill())
        if output_node_type is not None:
            code = parse_type_name(output_node_type, node_types, name_option("output_node_type"))
            output_node_type = node_types[code]
        truth.read_labels(source, options, None, node_types)
        if len(node_types) == 1 and not (options and options.node_type):
            _check_id_column(truth.id_column, node_types[0], name)
        seed_table = None if seeds is None else read_seeds(seeds, options, node_types=node_types)
        truth.match_nodes(
            (_add_node_columns(rows, seed_table, node_types, output_node_type) for rows in tables), name
        )
        names = next(truth.iter_matched_rows()).column_names
        if "status" not in names and seeds is None:
            message = (
                f"has no status column, so any seeds in it are scored. Pass {name_option('seeds')} to "
                "exclude them."
            )
            warnings.warn(Message(f"{name} {message}"), stacklevel=3)
        label_chunks = (get_column(rows, "label") for rows in truth.iter_matched_rows())
        file_labels = sorted({label for chunk in label_chunks for label in _list_distinct(chunk)})
        truth.match_classes(np.array(file_labels, object))
        accumulator = MetricsAccumulator(truth.classes, truth.member_counts)
        # With two classes, the top score determines the other.
        ranked = len(truth.classes) == 2 and "score" in names
        for labels, rows in truth.iter_chunks():
            _accumulate_rows(rows, from_text(file_labels), labels, accumulator, ranked)
        return accumulator.build_evaluation("the given truth", truth.left_out, "probability" in names, ranked)


def _check_id_column(column_name: str, node_type: str, file_name: str) -> None:
    """Raise InputError if the truth's ids may be of a type that the label file was written without."""
    if get_entity(column_name) and not is_named_for(column_name, node_type):
        raise InputError(
            f"The truth's ids are in the column {column_name!r}, but {file_name} has only nodes of type "
            f"{node_type}. If they are of that type, pass {name_option('SeedOptions.node_type', node_type)}."
        )


def _accumulate_rows(
    rows: pa.Table, classes: pa.Array, truth: Seeds, accumulator: MetricsAccumulator, ranked: bool
) -> None:
    """Add the file's `rows`, one per node of `truth`, to `accumulator`."""
    columns = {name: get_column(rows, name) for name in rows.column_names}
    label = lookup_ids(columns["label"], [classes])
    text = columns.get("status", from_text([""] * len(rows)))
    statuses = ("no label", *sorted(_list_distinct(text)))
    status = lookup_ids(text, [from_text(statuses[1:])]) + 1
    confidence = columns.get("probability", columns.get("score"))
    confidence = None if confidence is None else to_numpy(confidence)
    accumulator.add_predictions(truth, label, status, statuses, confidence)
    if ranked:
        reached = ~match_regex(text, "^unreachable$")
        top_score = np.where(label < 0, 0.5, to_numpy(columns["score"]))
        for y in range(2):
            is_member = np.logical_or.reduceat(truth.label == y, truth.start_offsets)
            scores = np.where(label == y, top_score, 1 - top_score)
            accumulator.add_scores(y, scores[reached], is_member[reached])


def _collect_node_types(tables: Iterator[pa.Table], spill: SpillFile) -> tuple[Iterator[pa.Table], list[str]]:
    """Return the rows of `tables` and their distinct node types, which reading the truth requires.

    Typed rows pass through `spill`, since the file may be a pipe.
    """
    first_table = next(tables)
    tables = itertools.chain([first_table], tables)
    if "node_type" not in first_table.column_names:
        return tables, []
    node_types = set()
    for table in tables:
        node_types.update(_list_distinct(get_column(table, "node_type")))
        rows = table.set_column(0, "id", table["id"].cast(pa.large_string()))
        spill.append_rows(rows, np.arange(len(table)) % N_KEYS)
    return (spill.read_rows(*keys) for keys in split_key_ranges(spill.counts)), sorted(node_types)


def _add_node_columns(
    rows: pa.Table, seeds: SeedTable | None, node_types: Sequence[str], output_node_type: str | None
) -> pa.Table:
    """Add the columns that `GroundTruth.match_nodes` requires."""
    ids, has_status = get_column(rows, "id"), "status" in rows.column_names
    is_seed: np.ndarray = (
        match_regex(get_column(rows, "status"), "^seed$") if has_status else np.zeros(len(rows), bool)
    )
    if node_types:
        codes = lookup_ids(get_column(rows, "node_type"), [from_text(node_types)])
        if (codes < 0).any():
            raise InputError(f"The id {ids[int(codes.argmin())].as_py()!r} has an empty node_type. Add one.")
        is_output = np.array([output_node_type in (None, name) for name in node_types]).take(codes)
        rows = rows.append_column("type", from_numpy(codes)).append_column("is_output", from_numpy(is_output))
    if seeds is not None and seeds.type_codes is None:
        is_seed = is_seed | (lookup_ids(ids, [seeds.ids]) >= 0)
    elif seeds is not None:
        # A seed without a type matches its id in every type, unless the statuses identify it.
        for code in range(0 if has_status else -1, len(node_types)):
            type_ids = seeds.ids.filter(from_numpy(np.asarray(seeds.type_codes) == code))
            is_match = lookup_ids(ids, [type_ids]) >= 0
            is_seed = is_seed | (is_match if code < 0 else is_match & (codes == code))
    return rows.append_column("is_seed", from_numpy(is_seed))


def _read_tables(path: Any) -> Iterator[pa.Table]:
    """Yield the rows of the files at `path`."""
    n_rows, expected = 0, None
    for file in find_files(path):
        with open_table(file, None, _HEADER_DETECTOR) as table:
            header = list(map(normalize_name, table.names or ()))
            names = [name for name in _COLUMNS if normalize_name(name) in header]
            if names[:2] != ["id", "label"]:
                raise InputError(
                    f"{table.name} is not a label file: it lacks a header with id and label. If it is a "
                    f"graph, pass {name_option('seeds')}."
                )
            if names != (expected := expected or names):
                raise InputError(f"{table.name} has columns {names}, not {expected}. Score it separately.")
            for rows in table.iter_batches(
                [header.index(normalize_name(name)) for name in names], short_rows=True
            ):
                chunk = _parse_columns(rows, names)
                n_rows += len(chunk)
                yield chunk
    if not n_rows:
        raise InputError(f"{get_display_name(os.fspath(path))} has no rows.")


def _parse_columns(rows: RowBatch, names: list[str]) -> pa.Table:
    columns = {"id": rows.parse_ids(0)}
    for index, name in enumerate(names[1:], 1):
        if name in ("label", "status", "node_type"):
            columns[name] = rows.parse_text(index, name)
        else:
            numbers, is_present = np.zeros(len(rows)), ~is_empty(rows.columns[index])
            present_values = rows.columns[index].filter(from_numpy(is_present))
            numbers[is_present] = RowBatch(
                [present_values], np.asarray(rows.lines)[is_present], rows.location_prefix, rows.decimal
            ).parse_numbers(0, name)
            columns[name] = from_numpy(np.nan_to_num(numbers))
    table = pa.table(columns)
    # A multi-label file has one row per label of a node. Only rank 1 is scored.
    return table.filter(from_numpy(to_numpy(columns["rank"]) <= 1)) if "rank" in names else table


def _list_distinct(text: pa.Array) -> list[str]:
    return [value for value in pc.unique(text).to_pylist() if value]
