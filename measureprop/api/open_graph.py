"""`measureprop.open_graph`: open a stored graph."""

import os

from measureprop.io.storage.graph_store import StoredGraph


def open_graph(path: str | os.PathLike[str]) -> StoredGraph:
    """Open a stored graph, at a path or an ``s3://`` URL. Only its manifest is read.

    Raises
    ------
    StoreError
        If `path` holds no complete graph of a known format version.
    """
    return StoredGraph(path)
