"""Submitting a run to a dask cluster."""

import os
from typing import Any, Unpack

from measureprop.api.prepare import prepare_problem
from measureprop.cluster.elasticity import keep_cluster_active
from measureprop.cluster.workers import (
    check_client,
    check_writable,
    find_workers,
    get_worker_info,
)
from measureprop.core.errors import InputError
from measureprop.core.limits import parse_bytes
from measureprop.core.signatures import expand_keywords
from measureprop.io.storage import files
from measureprop.problem.keywords import PropagateKeywords
from measureprop.runs.directory import RunDirectory
from measureprop.runs.job import Job
from measureprop.runs.job_driver import start_job


@expand_keywords
def submit(
    graph: Any,
    seeds: Any,
    method: str = "measure",
    *,
    client: Any,
    run_dir: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    memory: int | str | None = None,
    **options: Unpack[PropagateKeywords],
) -> Job:
    """Start `propagate` on a dask cluster, and return without waiting for it.

    The inputs are read and checked here, and saved in `run_dir`, so a stored graph is the fastest
    to submit. Submitting the same job again resumes it from its last checkpoint.

    Parameters
    ----------
    graph, seeds, method, memory, **options
        As for `propagate`.
    client : dask.distributed.Client
        It may be closed afterwards.
    run_dir : path or ``s3://`` URL
        A directory that the workers can access.
    output : path or ``s3://`` URL, optional
        A label file for the job to write when it ends, as `Result.write` does.
    """
    from measureprop.io.writers.output import check_output

    check_client(client)
    budget_bytes, directory = None if memory is None else parse_bytes(memory), RunDirectory(run_dir)
    directory.check_usable()
    with keep_cluster_active(client):
        problem = prepare_problem(
            graph, seeds, method, memory=memory, client=client, output_path=output, **options
        )
        if output is not None:
            if os.fspath(output) == "-":
                raise InputError("A job cannot write to standard output. Give a file path as the output.")
            check_output(
                output := files.resolve_path(output), [*problem.inputs, *directory.list_reserved_paths()]
            )
        directory.register_problem(problem, for_cluster=True)
        if get_worker_info(client):  # A cluster without workers is checked when the job starts.
            check_writable(
                find_workers(client, directory.read_problem().graph.path, directory.path), directory.path
            )
        return start_job(client, directory, budget_bytes, output)
