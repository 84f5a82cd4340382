"""Files with one label per line, in which the line number is the id, as in OGB and the TU data sets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, is_text, match_regex
from measureprop.core.errors import InputError
from measureprop.core.messages import name_command, name_option
from measureprop.io.columns.seeds import check_label_column
from measureprop.io.readers.normalization import NodePredicate
from measureprop.io.tables.headers import Row
from measureprop.io.tables.rows import RowBatch, Table

_GAP_IDS = 1000  # How many ids past the last line are checked not to be nodes.

MISSING_VALUE = r"(?i)^\s*(nan?|#?n/a|null|none)\s*$"
"""How a file without ids, or of real values, says that a value is missing."""


class LabelLineTable:
    """A `Table` of ids and labels, over a `table` with one column. A blank line is an unlabelled node.

    Without `first_id`, the ids start at 0 or 1 as the graph's do, and must also end where the graph's do.
    """

    width, is_result = 2, False

    def __init__(self, table: Table, first_id: int | None, is_node: NodePredicate | None) -> None:
        check_label_column(table)
        self.name, self._table, self._is_node = table.name, table, is_node
        self.names: Row | None = ["id", "label"]
        self.sample: list[Row] = []
        self._is_detected = first_id is None
        self._first_id = int(not self._has_any_node(0, 1)) if first_id is None else first_id

    @property
    def report(self) -> dict[str, Any]:
        """The report of the stored table, and the first id."""
        return self._table.report | {"format": "labels", "first_id": self._first_id}

    def iter_batches(
        self, columns: Sequence[int], *, short_rows: bool = False, max_rows: int | None = None
    ) -> Iterator[RowBatch]:
        """Yield `columns`, where 0 is the id and 1 the label."""
        preamble_count, last_id = self._count_other_lines(), self._first_id
        first_line = preamble_count + 1 if "lines" in self._table.report else None
        for rows in self._table.iter_batches([0]):
            first_line = rows.lines[0] if first_line is None else first_line
            ids, (labels,) = np.asarray(rows.lines, np.int64) - first_line + self._first_id, rows.columns
            if is_text(labels.type):
                labels = pc.if_else(
                    from_numpy(match_regex(labels, MISSING_VALUE)), from_text([""])[0], labels
                )
            last_id = int(ids[-1])
            yield replace(rows, columns=[(from_numpy(ids), labels)[column] for column in columns])
        if self._count_other_lines() > preamble_count:
            raise InputError(f"{self.name} has one label per line, and other lines among them. Remove those.")
        stop_id = max(last_id + 1, self._first_id + self._table.report.get("lines", 0) - preamble_count)
        if self._is_detected and not self._spans_graph(last_id, stop_id):
            raise InputError(
                f"{self.name} has one column, but its {stop_id - self._first_id:,} rows are not one per "
                "node of the graph. For one label per line, pass the first line's id: "
                f"{name_option('SeedOptions.first_id', 0)} or 1. Otherwise a seed needs an id and a label; "
                f"if it has both, set {name_option('SeedOptions.separator')}. To rank nodes from a list of "
                f"ids, use {name_command('rank')}."
            )

    def _count_other_lines(self) -> int:
        return sum(
            self._table.report.get(f"{kind}_lines", 0) for kind in ("header", "comment", "title", "continued")
        )

    def _spans_graph(self, last_id: int, stop_id: int) -> bool:
        """Return whether the graph's ids start and end with the file's, apart from trailing blank lines."""
        has_ends = self._has_any_node(self._first_id, self._first_id + 1) and self._has_any_node(
            last_id, stop_id
        )
        return has_ends and not self._has_any_node(stop_id, stop_id + _GAP_IDS)

    def _has_any_node(self, start: int, stop: int) -> bool:
        ids = from_numpy(np.arange(start, stop)).cast(pa.string())
        return self._is_node is not None and bool(np.any(self._is_node(ids)))
