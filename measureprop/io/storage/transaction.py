"""Transactional writing of a graph store, which never destroys existing data on failure.

A store's arrays are in one of two directories, and its manifest names the active one. A new graph is
written to the other, so replacing the manifest switches graphs atomically, on S3 as on a local disk.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from measureprop.core.errors import InputError, StoreError
from measureprop.core.messages import name_option
from measureprop.core.signals import exit_on_termination
from measureprop.io.storage import files as files
from measureprop.io.storage.arrays import METADATA_FILE, write_group
from measureprop.io.storage.lock import DirectoryLock, list_content_names
from measureprop.io.storage.manifest import read_manifest, read_store_kind, write_manifest

GRAPH_KIND = "graph"
UNFINISHED_GRAPH_KIND = "graph whose build has not finished"
GRAPH_FORMAT_VERSION = 2  # Adds node types. A graph without them is written as version 1.
SHARD_DIRECTORIES = ("shards", "shards-b")
SCRATCH_DIRECTORY = ".build"


class StoreTransaction:
    """A store that is being written. Shards go under `directory`; `commit_manifest` activates them.

    `check_owner` raises if another build has taken over the store. Call it before writing a shard.
    """

    def __init__(self, path: str, overwrite: bool, check_owner: Callable[[], None] = lambda: None) -> None:
        self.path, self.check_owner = path, check_owner
        names = list_content_names(path)
        kind = read_store_kind(path) if names else None
        self._replaces_graph = kind == GRAPH_KIND
        if self._replaces_graph and not overwrite:
            raise InputError(
                f"{path} already contains a graph. Choose another path, or pass "
                f"{name_option('overwrite', True)}."
            )
        is_occupied = names or files.is_file(path)
        if is_occupied and kind not in (GRAPH_KIND, UNFINISHED_GRAPH_KIND):
            raise InputError(
                f"{path} exists and is not a measureprop graph, so it is not replaced. Choose another path."
            )
        self._directory_name, self._old_directory_name = SHARD_DIRECTORIES
        if self._replaces_graph and self._read_active_directory_name() == self._directory_name:
            self._old_directory_name, self._directory_name = SHARD_DIRECTORIES
        self.directory = files.join_path(path, self._directory_name)
        self._committed = False

    def _read_active_directory_name(self) -> Any:
        with contextlib.suppress(StoreError):
            return read_manifest(self.path, GRAPH_KIND, GRAPH_FORMAT_VERSION).get("folder")
        return SHARD_DIRECTORIES[not files.path_exists(files.join_path(self.path, SHARD_DIRECTORIES[0]))]

    def mark_unfinished(self) -> None:
        """Write a placeholder manifest to a new store, so that a later build may resume in it."""
        if not self._replaces_graph:
            write_manifest(self.path, UNFINISHED_GRAPH_KIND, 1, {})

    def remove_partial_output(self) -> None:
        """Delete the files of an interrupted build: first the scratch files, which refer to the shards."""
        self.check_owner()
        files.remove_path(files.join_path(self.path, SCRATCH_DIRECTORY))
        files.remove_path(self.directory)

    def commit_manifest(self, body: dict[str, Any]) -> None:
        """Write the manifest, then delete the graph that it replaces."""
        write_group(self.directory)
        files.sync_paths([files.join_path(self.directory, METADATA_FILE), self.directory, self.path])
        self.check_owner()
        self._committed = True
        version = GRAPH_FORMAT_VERSION if "node_types" in body else 1
        write_manifest(self.path, GRAPH_KIND, version, {**body, "folder": self._directory_name})
        for name in (SCRATCH_DIRECTORY, self._old_directory_name):
            files.discard_path(files.join_path(self.path, name))

    def roll_back(self) -> None:
        """Restore `path` to its state before the transaction, unless it was committed or taken over."""
        if self._committed:
            return
        with contextlib.suppress(*files.STORAGE_ERRORS):  # They would mask the cause of the rollback.
            self.remove_partial_output()
            if not self._replaces_graph:
                files.remove_file(files.join_path(self.path, METADATA_FILE))


@contextlib.contextmanager
def open_transaction(path: str | os.PathLike[str], overwrite: bool) -> Iterator[StoreTransaction]:
    """Lock `path` for a new graph. An exception rolls back, unless there are scratch files to resume from.

    Raises
    ------
    InputError
        If `path` contains a graph and `overwrite` is false, or contains anything else, or is being built.
    """
    path = files.resolve_path(path)
    path_existed = files.path_exists(path)
    StoreTransaction(path, overwrite)  # Validate before the lock creates files.
    with contextlib.ExitStack() as stack:
        stack.enter_context(exit_on_termination())
        if not path_existed:
            stack.callback(files.remove_empty_directory, path)
        lock = stack.enter_context(DirectoryLock(path, "build").hold_lock())
        # Validate again, because a concurrent build may have ended.
        transaction = StoreTransaction(path, overwrite, lock.check_owner)
        try:
            transaction.mark_unfinished()
            yield transaction
        except BaseException:
            if not files.path_exists(files.join_path(transaction.path, SCRATCH_DIRECTORY)):
                transaction.roll_back()
            raise
