"""Temporary directories, for runs without a run directory."""

import os
import tempfile
import uuid
import weakref
from typing import Any

from measureprop.cluster.workers import find_workers
from measureprop.core.errors import MeasurepropError, RunError
from measureprop.core.graph import Graph
from measureprop.core.messages import name_option
from measureprop.io.storage import files
from measureprop.io.storage.arrays import write_group
from measureprop.partition.temporary import remove_temporary_directory


class TemporaryDirectory:
    """A new directory in `parent`, local or on S3, that is removed with this object or at exit."""

    def __init__(self, parent: str | None = None) -> None:
        self.path = files.join_path(parent or tempfile.gettempdir(), f"measureprop-run-{uuid.uuid4().hex}")
        if not files.is_remote(self.path):
            os.mkdir(self.path, 0o700)
        self.remove = weakref.finalize(self, remove_temporary_directory, self.path, os.getpid())
        write_group(self.path)


def create_shared_directory(client: Any, graph: Graph) -> TemporaryDirectory | None:
    """Create a directory that every worker can write: in the system's temporary directory, or beside `graph`.

    Returns None if neither works and `graph` is in memory, because its result returns to this process.
    """
    for parent in [None, *([os.path.dirname(graph.path)] if graph.path else [])]:
        try:
            directory = TemporaryDirectory(parent)
        except (MeasurepropError, OSError):
            continue
        workers = find_workers(client, graph.path, directory.path)
        if all(worker.can_write for worker in workers):
            return directory
        directory.remove()
    if graph.path is None:
        return None
    raise RunError(
        "The workers need a shared directory for the result, and can write neither the temporary directory "
        f"nor the parent of {graph.path}. Pass a {name_option('run_dir')} on a shared file system or s3://."
    )
