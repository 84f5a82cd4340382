"""Monitoring and cancelling a job through its run directory."""

import os
import time
from typing import TYPE_CHECKING, Any

from measureprop.cluster.timeouts import get_worker_timeout
from measureprop.core.errors import RunError
from measureprop.core.processes import ProcessState, get_process_state
from measureprop.io.storage import files
from measureprop.io.storage.heartbeat import read_heartbeat
from measureprop.runs.lease import write_status_file
from measureprop.runs.run_files import CANCEL, STATUS, RunFiles

if TYPE_CHECKING:
    from measureprop.results.ranking import Ranking
    from measureprop.results.result import Result

ACTIVE_STATES = ("queued", "running")

_POLL_SECONDS = 0.1


class Job:
    """A handle to the run in `run_dir`. It needs access to that directory, but no cluster connection."""

    def __init__(self, run_dir: str | os.PathLike[str]) -> None:
        self._directory = RunFiles(run_dir)
        self._directory.read_run_manifest()
        self.run_dir = self._directory.path
        self._driver_future: Any = None

    def status(self) -> dict[str, Any]:
        """Return the current status.

        Returns
        -------
        dict
            ``state`` is "queued", "running", "done", "cancelled", "stopped" (by a signal), "failed"
            (see ``error``) or "lost" (the driver's heartbeat expired). Once the run iterates there
            are also ``iteration``, ``bound``, ``target`` and ``workers``; when it is done, ``converged``.
        """
        status = self._read_status()
        # The driver may have written its final status and exited since that was read.
        if _is_heartbeat_expired(status) and _is_heartbeat_expired(status := self._read_status()):
            status["state"] = "lost"
        if status["state"] in ("queued", "lost") and files.path_exists(self._directory / CANCEL):
            status["state"] = "cancelled"
        return status

    def result(self, timeout: float | None = None) -> "Result | Ranking":
        """Wait for the run to end, and open its result.

        Raises
        ------
        RunError
            If the run ends without a result.
        TimeoutError
            If the run is still active after `timeout` seconds. It is not stopped.
        """
        from measureprop.results.ranking import wrap_result
        from measureprop.runs.directory import RunDirectory
        from measureprop.runs.execute import open_stored_result

        status = self._wait_for_exit(timeout)
        if status["state"] == "done":
            directory = RunDirectory(self.run_dir, self._directory.read_job_digest())
            return wrap_result(open_stored_result(directory))
        cause = f" {status['error']}" if "error" in status else ""
        raise RunError(
            f"The run in {self.run_dir} has ended as {status['state']}.{cause} Continue it with `resume`."
        )

    def cancel(self, timeout: float | None = None) -> dict[str, Any]:
        """Request a checkpoint and a stop after the current iteration. Wait for it, and return `status`."""
        if self.status()["state"] in (*ACTIVE_STATES, "lost"):
            write_status_file(self._directory, CANCEL, {})
        return self._wait_for_exit(timeout)

    def __repr__(self) -> str:
        return f"<Job in {self.run_dir}: {self.status()['state']}>"

    def _read_status(self) -> dict[str, Any]:
        status = read_heartbeat(self._directory / STATUS)
        return status or {"state": "done" if self._directory.has_result() else "lost"}

    def _wait_for_exit(self, timeout: float | None) -> dict[str, Any]:
        start_time = time.monotonic()
        while True:
            # Read before the status file, because a driver writes its final status before it exits.
            driver_status = self._driver_future and self._driver_future.status
            status = self.status()
            if status["state"] not in (*ACTIVE_STATES, "lost"):
                return status
            if driver_status == "error":
                return status | {
                    "state": "failed",
                    "error": f"Its driver failed: {self._driver_future.exception()}",
                }
            if status["state"] == "lost" and driver_status != "pending":
                return status
            if self._driver_future is not None and self._driver_future.client.status == "connecting":
                from measureprop.cluster.workers import check_scheduler

                check_scheduler(self._driver_future.client)
            if timeout is not None and time.monotonic() - start_time > timeout:
                raise TimeoutError(f"The run in {self.run_dir} is still {status['state']}.")
            time.sleep(_POLL_SECONDS)


def _is_heartbeat_expired(status: dict[str, Any]) -> bool:
    """Return whether the heartbeat timed out, or a local driver exited that dask will not restart."""
    if status["state"] != "running":
        return False
    is_timed_out = time.time() - status["updated"] > 2 * get_worker_timeout()
    return is_timed_out or (not status["submitted"] and get_process_state(status) is ProcessState.EXITED)
