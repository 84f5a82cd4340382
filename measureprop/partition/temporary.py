"""Temporary stores, for graphs that do not fit in memory and have no output path."""

import contextlib
import logging
import os
import tempfile
import weakref
from collections.abc import Callable

from measureprop.core.graph import Graph
from measureprop.core.limits import format_bytes
from measureprop.io.storage import files
from measureprop.io.storage.transaction import StoreTransaction, open_transaction

logger = logging.getLogger(__name__)

_GRAPH_PREFIX = "measureprop-graph-"


def build_temporary_graph(
    build: Callable[[StoreTransaction], Graph], source: str, budget_bytes: int
) -> Graph:
    """Call `build` on a new store that is deleted with the graph. The other arguments are for the log."""
    directory = tempfile.mkdtemp(prefix=_GRAPH_PREFIX)
    logger.info("The %s do not fit in %s; using %s.", source, format_bytes(budget_bytes), directory)
    try:
        with open_transaction(directory, overwrite=False) as target:
            graph = build(target)
    except BaseException:
        remove_temporary_directory(directory, os.getpid())
        raise
    weakref.finalize(graph, remove_temporary_directory, directory, os.getpid())
    return graph


def is_persistent(graph: Graph) -> bool:
    """Return whether `graph` is in a store that outlives the object."""
    prefix = os.path.join(tempfile.gettempdir(), _GRAPH_PREFIX)
    return graph.path is not None and not graph.path.startswith(prefix)


def remove_temporary_directory(path: str, pid: int) -> None:
    """Finalizer: remove `path` if this is the process `pid` that created it. Errors are ignored."""
    if pid == os.getpid():  # A forked child inherits the finalizer.
        with contextlib.suppress(*files.STORAGE_ERRORS, RuntimeError):
            files.remove_path(path)
