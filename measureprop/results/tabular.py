"""The table methods that `Result` and `Ranking` share."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

from measureprop.core.errors import InputError
from measureprop.core.progress import track_phase
from measureprop.core.signatures import expand_keywords
from measureprop.decision.output import OutputOptions
from measureprop.problem.keywords import TableKeywords
from measureprop.problem.output import override_table_options
from measureprop.problem.problem import Problem

if TYPE_CHECKING:
    import dask.dataframe
    import pandas
    import polars
    import pyarrow as pa

_PARTITION_ROWS = 2**18


class TabularOutput(ABC):
    """An output table. Each method accepts the `options` below, which override those of the run.

    top : int
        Only each class's `top` best nodes that are not seeds, by descending score.
    top_class : label
        With `top`, only this class.
    class_scores : bool
        Add a column ``score_LABEL`` for each class. Not for rankings.
    carry, carry_from, carry_id_column
        Add the columns `carry` of the table or file `carry_from`, joined on its `carry_id_column`.
    """

    problem: Problem

    @abstractmethod
    def _iter_batches(self, output: OutputOptions) -> Iterator[Any]:
        """Yield at least one Arrow record batch."""

    @expand_keywords
    def iter_batches(self, **options: Unpack[TableKeywords]) -> Iterator["pa.RecordBatch"]:
        """Iterate over the output table as Arrow record batches."""
        return self._iter_batches(override_table_options(self.problem, options))

    @expand_keywords
    def to_arrow(self, **options: Unpack[TableKeywords]) -> "pa.Table":
        """Return the output table as a `pyarrow.Table`."""
        import pyarrow as pa

        return pa.Table.from_batches(self.iter_batches(**options))

    @expand_keywords
    def to_pandas(self, **options: Unpack[TableKeywords]) -> "pandas.DataFrame":
        """Return the output table as a pandas data frame."""
        frame, graph = self.to_arrow(**options).to_pandas(), self.problem.graph
        if graph.id_objects:
            frame["id"] = graph.restore_id_objects(frame["id"].to_numpy())
        return frame

    @expand_keywords
    def to_polars(self, **options: Unpack[TableKeywords]) -> "polars.DataFrame":
        """Return the output table as a polars data frame."""
        import polars

        return polars.from_arrow(self.to_arrow(**options))

    @expand_keywords
    def to_dask(self, **options: Unpack[TableKeywords]) -> "dask.dataframe.DataFrame":
        """Return the output table as a dask data frame."""
        import dask.dataframe

        frame = self.to_pandas(**options)
        partition_count = max(self.problem.graph.n_shards, len(frame) // _PARTITION_ROWS)
        return dask.dataframe.from_pandas(frame, npartitions=partition_count)

    @expand_keywords
    def write(self, path: str | os.PathLike[str] | None = None, **options: Unpack[TableKeywords]) -> None:
        """Atomically write the output table to a CSV, TSV or Parquet file, or a directory of Parquet files.

        The default `path` is the output that the run recorded. A directory's path ends in ``.parquet/``.
        """
        from measureprop.io.writers.output import check_output, write_table

        if (path := path or self.problem.output_path) is None:
            raise InputError("The run has no recorded output, so write needs a path.")
        output = override_table_options(self.problem, options)
        check_output(path, [*self.problem.inputs, output.carry_from])
        with track_phase("write"):
            write_table(self._iter_batches(output), path)
