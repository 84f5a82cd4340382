"""Opening and resuming a stored run."""

import os
import warnings
from typing import Any

from measureprop.core.errors import ConvergenceWarning
from measureprop.core.messages import Message, name_option
from measureprop.core.progress import collect_phase_times
from measureprop.core.threads import use_threads
from measureprop.core.validation import check_count
from measureprop.results.ranking import Ranking, wrap_result
from measureprop.results.result import Result
from measureprop.runs.directory import RunDirectory
from measureprop.runs.execute import open_stored_result, resume_run


def open_result(run_dir: str | os.PathLike[str]) -> Result | Ranking:
    """Open the result in `run_dir`, a path or an ``s3://`` URL. Its arrays are read on access.

    Raises
    ------
    StoreError
        If the run has not finished, or its graph is missing.
    """
    return wrap_result(open_stored_result(RunDirectory(run_dir)))


def resume(
    run_dir: str | os.PathLike[str],
    *,
    max_iter: int | None = None,
    client: Any = None,
    memory: int | str | None = None,
    threads: int | None = None,
    write_output: bool = True,
) -> Result | Ranking:
    """Resume from the last checkpoint in `run_dir`, or return its result if the run has finished.

    Parameters
    ----------
    run_dir : path or ``s3://`` URL
        As given to `propagate` or `submit`. A run that is still active in it stops.
    max_iter : int, optional
        A new limit, counted from the run's first iteration.
    client, memory, threads
        As for `propagate`. They may differ from the run's original values, and do not change the result.
    write_output : bool, default True
        Write the job's output file, if it has recorded one.

    Examples
    --------
    >>> import tempfile, measureprop as mp
    >>> directory = tempfile.mkdtemp()
    >>> _ = mp.propagate([("a", "b"), ("b", "c"), ("c", "d")], {"a": "cat", "d": "dog"}, run_dir=directory)
    >>> resume(directory).labels.tolist()
    ['cat', 'cat', 'dog', 'dog']
    """
    directory = RunDirectory(run_dir)
    if max_iter is not None:
        directory.set_max_iter(check_count("max_iter", max_iter))
    with use_threads(threads), collect_phase_times():
        result = wrap_result(resume_run(directory, memory, client))
        if write_output and result.problem.output_path is not None:
            result.write()
    if not result.converged:
        message = f"The run in {directory.path} has not converged after {result.n_iter:,} iterations."
        warnings.warn(
            Message(f"{message} Resume it with a higher {name_option('max_iter')}."),
            ConvergenceWarning,
            stacklevel=2,
        )
    return result
