"""Feature vectors as a graph source."""

from typing import Any, Unpack

from measureprop.core.errors import InputError
from measureprop.core.signatures import expand_keywords
from measureprop.io.options import DialectKeywords, VectorOptions
from measureprop.neighbors.options import NeighborOptions


class Vectors:
    """Vectors and the options of their graph. `build` and `propagate` accept this as a graph.

    The source is read lazily. Node ids are zero-based row indices, unless a table has ids.

    Parameters
    ----------
    source
        A NumPy, sparse, zarr or dask array; a pandas, polars, Arrow or dask table; or a path, glob
        or list of .npy, .npz, zarr, Parquet or CSV files. It need not fit in memory.
    n_neighbors, metric, kind, weights, width, radius, search, recall, random_state
        As for `neighbor_graph`.
    id_column : str or int, optional
        A table's column of ids, by name or by position from 1, or ``"none"``.
    features, ignore_columns : sequence of columns, optional
        The columns to include, or to exclude.
    **table_options
        ``header``, ``separator``, ``encoding``, ``decimal``, ``comment`` and ``sheet``.

    Examples
    --------
    >>> from measureprop import propagate
    >>> propagate(Vectors([[0], [10], [100], [110]]), {0: "low", 2: "high"}).labels.tolist()
    ['low', 'low', 'high', 'high']
    """

    @expand_keywords
    def __init__(
        self,
        source: Any,
        n_neighbors: int = 10,
        *,
        metric: str = "euclidean",
        kind: str = "knn",
        weights: str = "gaussian",
        width: float | None = None,
        radius: float | None = None,
        search: str = "auto",
        recall: float = 0.95,
        random_state: int = 0,
        id_column: str | int | None = None,
        features: Any = (),
        ignore_columns: Any = (),
        **table_options: Unpack[DialectKeywords],
    ) -> None:
        self.source = source
        self.options = NeighborOptions(
            kind, n_neighbors, metric, weights, width, radius, search, recall, random_state
        )
        features, ignore_columns = _as_column_tuple(features), _as_column_tuple(ignore_columns)
        try:
            self.read_options = VectorOptions(
                id=id_column, features=features, ignore=ignore_columns, **table_options
            )
        except TypeError as error:
            raise InputError(f"Vectors{str(error).partition('()')[2]}.") from None

    @property
    def path(self) -> Any:
        """Alias of `source`: callers read a graph source's input files from `path`."""
        return self.source

    def __repr__(self) -> str:
        return (
            f"<Vectors for a {self.options.kind} graph, {self.options.metric}, k={self.options.n_neighbors}>"
        )


def _as_column_tuple(columns: Any) -> tuple[Any, ...]:
    if columns is None:
        return ()
    return (columns,) if isinstance(columns, str | int) else tuple(columns)
