"""The operations on a run directory that do not import the solver."""

import contextlib
import os
from typing import Any

from measureprop.core.errors import InputError, StoreError
from measureprop.io.storage import files
from measureprop.io.storage.arrays import METADATA_FILE
from measureprop.io.storage.lock import EXPIRY_SECONDS, DirectoryLock, list_content_names
from measureprop.io.storage.manifest import compute_json_digest, read_manifest, read_store_kind

KIND = "run"
VERSION = 1

GRAPH, PROBLEM, CHECKPOINTS, RESULT = "graph", "problem", "checkpoints", "result"
OWNER, STATUS, CANCEL = "owner.json", "status.json", "cancel.json"


class RunFiles:
    """The files of one job, at a path or an ``s3://`` URL.

    The job is the one with `job_digest`, or else the one that is first read here. Reading the manifest raises
    once the directory holds another.
    """

    def __init__(self, path: str | os.PathLike[str], job_digest: str | None = None) -> None:
        self.path, self._job_digest = files.resolve_path(path), job_digest

    def __truediv__(self, name: str) -> str:
        return files.join_path(self.path, name)

    def list_reserved_paths(self) -> list[str]:
        """Return the paths that the run writes and deletes. No output may be at or under them."""
        return [self / name for name in (GRAPH, PROBLEM, CHECKPOINTS, RESULT, OWNER, STATUS, CANCEL)]

    def check_usable(self) -> None:
        """Raise InputError unless the path is a run directory, an empty directory, or missing."""
        # List first, because a concurrent run writes its manifest before its other files.
        is_occupied = list_content_names(self.path) or files.is_file(self.path)
        if is_occupied and read_store_kind(self.path) != KIND:
            raise InputError(
                f"{self.path} exists and is not a measureprop run directory, so it is not modified. "
                "Choose a new or empty directory."
            )

    def hold_lock(self) -> contextlib.AbstractContextManager[DirectoryLock]:
        """Lock the directory briefly: to save its job, to change its owner, or to commit its result."""
        return DirectoryLock(self.path, KIND).hold_lock(timeout_seconds=2 * EXPIRY_SECONDS)

    def read_run_manifest(self) -> dict[str, Any]:
        """Return the manifest's body. Raises StoreError unless the directory holds a job."""
        if not (body := read_manifest(self.path, KIND, VERSION)):
            raise StoreError(f"The run in {self.path} stopped before its job was saved. Restart it.")
        job_digest = compute_json_digest(body["job"])
        self._job_digest = self._job_digest or job_digest
        if job_digest != self._job_digest:
            raise StoreError(
                f"The run in {self.path} was replaced by another job while in use. "
                "Choose another run directory."
            )
        return body

    def read_job_digest(self) -> str:
        return compute_json_digest(self.read_run_manifest()["job"])

    def has_result(self) -> bool:
        return files.path_exists(files.join_path(self / RESULT, METADATA_FILE))
