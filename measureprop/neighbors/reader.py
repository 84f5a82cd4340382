"""Single-pass reading and validation of vectors, block by block."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import to_numpy
from measureprop.core.errors import InputError
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.io.options import VectorOptions
from measureprop.io.readers.vectors import read_vectors
from measureprop.neighbors.points import Points, as_points


class VectorReader:
    """Reads `source` once. The rows must match `n_features` and `columns`, if given.

    Attributes
    ----------
    n_rows : int
        The number of rows read so far.
    ids : list of pyarrow.Array
        The ids of each block so far; empty if the input has none.
    """

    def __init__(
        self,
        source: Any,
        options: VectorOptions,
        block_bytes: int,
        n_features: int | None = None,
        columns: list[str] | None = None,
    ) -> None:
        self._blocks = read_vectors(source, options, block_bytes, columns)
        self.n_features, self.columns, self.n_rows = n_features, columns, 0
        self.ids: list[pa.Array] = []
        self.report: dict[str, Any] = {}

    def read_blocks(self) -> Iterator[Points]:
        """Yield validated blocks of rows, and report progress."""
        has_ids = None
        with track_phase("read vectors", unit="rows") as progress:
            for block in self._blocks:
                points = as_points(block.values, block.name, self.n_features, block.first_row)
                if not points.shape[0]:
                    continue
                if has_ids not in (None, block.ids is not None):
                    raise InputError(
                        f"Only some of the inputs have ids; {block.name} differs. Give all or none."
                    )
                has_ids = block.ids is not None
                self.ids += [block.ids] if has_ids else []
                self.n_features, self.columns = points.shape[1], self.columns or block.columns
                self.n_rows += points.shape[0]
                self.report = self.report or {
                    "name": block.name,
                    "ignored_columns": list(block.ignored[:100]),
                }
                yield points
                progress.add_progress(points.shape[0])
        if not self.n_rows:
            raise InputError("The input has no vectors. Give a row of numbers for each point.")

    def collect_distinct_ids(self) -> pa.Array | None:
        """Return every row's id, or None if the input has no ids. A duplicate id raises `InputError`."""
        if not self.ids:
            return None
        id_type = pa.int64() if all(ids.type == pa.int64() for ids in self.ids) else pa.large_string()
        all_ids = pa.concat_arrays([ids.cast(id_type) for ids in self.ids])
        codes = to_numpy(pc.dictionary_encode(all_ids).indices)
        if (repeats := codes != np.arange(len(codes))).any():
            row = int(repeats.argmax())
            raise InputError(
                f"{self.report['name']}: the id {all_ids[row].as_py()!r:.60} is on rows {codes[row] + 1:,} "
                f"and {row + 1:,} of the vectors. Give each row its own id, or pass "
                f"{name_option('id_column', 'none')}."
            )
        return all_ids
