"""Running a job as a dask task, so that it outlives the client that submitted it.

If the driving worker dies, dask restarts the task on another worker, which restores the last checkpoint.
"""

import time
import uuid
from typing import Any

from measureprop.cluster.workers import check_scheduler
from measureprop.core.errors import MeasurepropError, RunError
from measureprop.core.progress import collect_phase_times
from measureprop.io.storage import files
from measureprop.io.storage.lock import LockLostError
from measureprop.runs.directory import RunDirectory
from measureprop.runs.execute import resume_run
from measureprop.runs.job import Job
from measureprop.runs.lease import RunLease, WorkerShutdownError, queue_job
from measureprop.runs.run_files import OWNER

_EVENT_TOPIC = "measureprop"


def start_job(client: Any, directory: RunDirectory, budget_bytes: int | None, output: str | None) -> Job:
    """Submit the problem stored in `directory`, and return once the scheduler has received the task."""
    from distributed import fire_and_forget

    fencing_token = queue_job(directory)
    job, key = Job(directory.path), f"measureprop-job-{uuid.uuid4().hex}"
    arguments = directory, fencing_token, budget_bytes, output
    job._driver_future = client.submit(_drive_job, *arguments, key=key)
    fire_and_forget(job._driver_future)
    # An exiting client drops unsent messages. Events use the same ordered stream, so wait for a later one.
    client.log_event(_EVENT_TOPIC, {"submitted": key})
    while not any(event == {"submitted": key} for _, event in client.get_events(_EVENT_TOPIC)):
        check_scheduler(client)
        time.sleep(0.02)
    return job


def _drive_job(
    directory: RunDirectory, fencing_token: str, budget_bytes: int | None, output: str | None
) -> None:
    """Run the job on this worker. Errors are written to the status file, for `Job.status`."""
    from distributed import Reschedule, get_client, get_worker, secede

    worker = get_worker()
    secede()  # Frees a thread for this worker's own shard actor.
    lease = RunLease(directory, fencing_token)
    try:
        with lease.hold_lease(), collect_phase_times():
            try:
                result = resume_run(directory, budget_bytes, get_client(), lease)
            except Exception as error:
                if worker.status.name in ("running", "paused"):
                    raise
                raise WorkerShutdownError from error
            if output is not None:
                result.write(output)
    except WorkerShutdownError:
        raise Reschedule from None
    except LockLostError:
        pass  # The new owner reports the run's status.
    except MeasurepropError:
        if not files.path_exists(directory / OWNER):
            raise RunError(f"The worker at {worker.address} cannot access {directory.path}.") from None
        raise  # The status file may be unwritable too.
