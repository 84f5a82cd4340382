"""An exclusive lock on a directory, local, shared between hosts or on S3, which a dead owner does not keep.

The lock is a lease: the highest-numbered file in `LOCK_DIRECTORY`, which its owner keeps rewriting. A
contender that finds it abandoned creates the next number, which only one contender can. The previous
owner, if it was only disconnected, detects this before it commits or deletes anything.
"""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterator
from typing import Any

from measureprop.core.errors import InputError, RunError
from measureprop.core.processes import ProcessState, get_process_identity, get_process_state
from measureprop.io.storage import files
from measureprop.io.storage.heartbeat import (
    HEARTBEAT_SECONDS,
    encode_heartbeat,
    read_heartbeat,
    run_heartbeat,
)

logger = logging.getLogger(__name__)

LOCK_DIRECTORY = ".measureprop-lock"
EXPIRY_SECONDS = 30.0  # A lock that is not renewed for this long is abandoned.

_POLL_SECONDS = 0.1


class LockLostError(RunError):
    """Another process has taken over a directory."""


def list_content_names(directory: str) -> list[str]:
    """Return the entries of `directory`, except for its lock and the temporary files of writers."""
    names = files.list_names(directory)
    return [name for name in names if name != LOCK_DIRECTORY and not files.is_partial(name)]


class DirectoryLock:
    """One acquisition of the lock on `path`. `owner_kind`, such as "build", is for messages."""

    def __init__(self, path: str, owner_kind: str) -> None:
        self._path, self._owner_kind = path, owner_kind
        self._directory = files.join_path(path, LOCK_DIRECTORY)
        self._record = {"id": uuid.uuid4().hex, **get_process_identity()}
        self._number = 0

    @contextlib.contextmanager
    def hold_lock(self, timeout_seconds: float = 0) -> Iterator["DirectoryLock"]:
        """Create and lock the directory. Raises InputError if its owner is alive after `timeout_seconds`."""
        files.create_directory(self._path)
        deadline = time.monotonic() + timeout_seconds
        try:
            while not self._replace_owner(*self._wait_until_abandoned(deadline)):
                time.sleep(_POLL_SECONDS)
            with run_heartbeat(self._renew_lock):
                yield self
        finally:
            with contextlib.suppress(*files.STORAGE_ERRORS):
                self._release_lock()

    def check_owner(self) -> None:
        """Raise LockLostError unless this object holds the lock."""
        if not self._is_owner():
            raise LockLostError(
                f"Another {self._owner_kind} has taken over {self._path}, so this one stopped."
            )

    def _wait_until_abandoned(self, deadline: float) -> tuple[int, dict[str, Any]]:
        """Return the newest lease's number and record once it is abandoned. Without one it is 0."""
        previous, renewal_time, has_logged = None, time.monotonic(), False
        while True:
            number, record = newest = self._read_newest()
            state = get_process_state(record)
            if not number or record.get("released") or state is ProcessState.EXITED:
                return newest
            # Hosts' clocks may disagree, so expiry is observed here, not computed from the record's time.
            if state is ProcessState.SUSPENDED or (record and previous not in (None, newest)):
                renewal_time = time.monotonic()
                if renewal_time >= deadline:
                    raise InputError(
                        f"Another {self._owner_kind} is writing {self._path}. "
                        "Wait for it, or choose another path."
                    )
            elif (silent_seconds := time.monotonic() - renewal_time) > EXPIRY_SECONDS:
                return newest
            elif silent_seconds > 3 * HEARTBEAT_SECONDS and not has_logged:
                logger.info(
                    "Waiting up to %g seconds for the lock on %s to expire.", EXPIRY_SECONDS, self._path
                )
                has_logged = True
            previous = newest
            time.sleep(_POLL_SECONDS)

    def _replace_owner(self, number: int, record: dict[str, Any]) -> bool:
        """Try to succeed the abandoned lease `number`, which held `record`."""
        self._number = number + 1
        if not files.create_file(self._get_file(self._number), encode_heartbeat(self._record)):
            return False
        # Numbers restart after a release, so a new owner may have reused `number` since it was read.
        predecessor = read_heartbeat(self._get_file(number)) if number else {}
        if predecessor.get("id") in (None, record.get("id")) and self._is_owner():
            return True
        if read_heartbeat(self._get_file(self._number)).get("id") == self._record["id"]:
            files.remove_file(self._get_file(self._number))
        return False

    def _renew_lock(self) -> None:
        self.check_owner()
        files.write_file(self._get_file(self._number), encode_heartbeat(self._record))

    def _release_lock(self) -> None:
        """Delete this lease last, and by name, because a successor may start as soon as it is gone."""
        if not self._is_owner():
            return
        try:
            for name in sorted(files.list_names(self._directory), key=lambda name: name == str(self._number)):
                files.remove_file(files.join_path(self._directory, name))
        except files.STORAGE_ERRORS:
            files.write_file(self._get_file(self._number), encode_heartbeat({"released": True}))
        files.remove_empty_directory(self._directory)

    def _is_owner(self) -> bool:
        return self._read_newest()[1].get("id") == self._record["id"]

    def _read_newest(self) -> tuple[int, dict[str, Any]]:
        number = max((int(name) for name in files.list_names(self._directory) if name.isdecimal()), default=0)
        return number, read_heartbeat(self._get_file(number)) if number else {}

    def _get_file(self, number: int) -> str:
        return files.join_path(self._directory, str(number))
