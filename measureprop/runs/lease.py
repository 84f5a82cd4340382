"""Ownership of a run directory, and the heartbeat that `Job.status` reads.

The newest lease owns the directory. A process that holds an older one, such as a disconnected worker,
detects this before it commits or deletes anything, and stops.
"""

import contextlib
import time
import uuid
from collections.abc import Iterator
from typing import Any

from measureprop.core.errors import RunError
from measureprop.core.messages import get_shell_text
from measureprop.core.processes import get_process_identity
from measureprop.core.urls import redact_message
from measureprop.io.storage import files
from measureprop.io.storage.heartbeat import encode_heartbeat, read_heartbeat, run_heartbeat
from measureprop.io.storage.lock import LockLostError
from measureprop.runs.run_files import CANCEL, OWNER, STATUS, RunFiles

_FINAL_STATUS_DELAYS_SECONDS = (0, 0.2, 1)  # Before each attempt to write it.


class RunCancelledError(RunError):
    """The job was cancelled."""


class WorkerShutdownError(Exception):
    """The worker that drives a job is shutting down. dask will restart the job on another worker."""


def write_status_file(directory: RunFiles, name: str, values: dict[str, Any]) -> None:
    files.write_file(directory / name, encode_heartbeat(values))


def write_initial_status(directory: RunFiles) -> None:
    """Report this process as running, for the time between saving a job and its first lease."""
    write_status_file(directory, STATUS, {"state": "running", "submitted": False, **get_process_identity()})


def queue_job(directory: RunFiles) -> str:
    """Invalidate every earlier lease and submission, and return the fencing token of a new submission."""
    with directory.hold_lock():
        fencing_token = uuid.uuid4().hex
        files.remove_path(directory / CANCEL)
        write_status_file(directory, OWNER, {"ticket": fencing_token})
        write_status_file(directory, STATUS, {"state": "queued", "submitted": True})
    return fencing_token


class RunLease:
    """One process's ownership of `directory`.

    A submitted job passes the `fencing_token` of its submission, because dask may start it more than once.
    """

    def __init__(self, directory: RunFiles, fencing_token: str | None = None) -> None:
        self.directory, self.is_cancelled = directory, False
        self.progress: dict[str, Any] = {}
        self._is_submitted = fencing_token is not None
        self._fencing_token, self._lease_id = fencing_token or uuid.uuid4().hex, uuid.uuid4().hex
        self._is_lost = False

    @contextlib.contextmanager
    def hold_lease(self) -> Iterator[None]:
        """Own the directory and write heartbeats during the block, then record its final state."""
        self.directory.read_run_manifest()
        final_status = {"state": "done"}
        try:
            self._take_ownership()
            with run_heartbeat(self._write_heartbeat):
                yield
        except RunCancelledError:
            final_status = {"state": "cancelled"}
            raise
        except WorkerShutdownError:
            final_status = {"state": "running"}
            raise
        except Exception as error:
            final_status = {"state": "failed", "error": redact_message(str(error) or repr(error))}
            if (shell_text := get_shell_text(error)) != str(error):
                final_status["shell_error"] = shell_text
            raise
        except BaseException:
            final_status = {"state": "stopped"}
            raise
        finally:
            self._write_final_status(final_status)

    def check_owner(self, use_cached: bool = False) -> None:
        """Raise LockLostError if a newer lease exists. `use_cached` relies on the last heartbeat's read."""
        if not use_cached:
            owner = read_heartbeat(self.directory / OWNER)
            # A submission has no attempt until one takes ownership.
            token, lease_id = owner.get("ticket"), owner.get("attempt", self._lease_id)
            self._is_lost |= (token, lease_id) != (self._fencing_token, self._lease_id)
        if self._is_lost:
            raise LockLostError(f"Another run has taken over {self.directory.path}, so this one stopped.")

    def _take_ownership(self) -> None:
        with self.directory.hold_lock():
            if self._is_submitted:
                self._is_lost = read_heartbeat(self.directory / OWNER).get("ticket") != self._fencing_token
                self.check_owner(use_cached=True)
            else:
                files.remove_path(self.directory / CANCEL)
            write_status_file(
                self.directory, OWNER, {"ticket": self._fencing_token, "attempt": self._lease_id}
            )
        with contextlib.suppress(*files.STORAGE_ERRORS):
            self._write_heartbeat()

    def _write_heartbeat(self) -> None:
        self.is_cancelled = files.path_exists(self.directory / CANCEL)
        self._write_status({"state": "running"})

    def _write_final_status(self, status: dict[str, str]) -> None:
        """A failure here must neither end a finished run nor mask the error that ended it."""
        for delay_seconds in _FINAL_STATUS_DELAYS_SECONDS:
            if self._is_lost:
                return
            time.sleep(delay_seconds)
            with contextlib.suppress(*files.STORAGE_ERRORS):
                self._write_status(status)
                return

    def _write_status(self, status: dict[str, str]) -> None:
        self.check_owner()
        process = {"submitted": self._is_submitted, **get_process_identity()}
        write_status_file(self.directory, STATUS, status | self.progress | process)
