"""Executing a problem, locally or on a cluster, from the start or from a checkpoint."""

import contextlib
import logging
import uuid
from functools import partial
from typing import Any

import numpy as np

from measureprop.cluster.elasticity import keep_cluster_active
from measureprop.core.limits import parse_bytes
from measureprop.core.progress import collect_phase_times, track_phase
from measureprop.decision.base import POSTERIOR, REFINED, Decision
from measureprop.engine.cpu.executor import LocalExecutor
from measureprop.engine.engine import Engine
from measureprop.engine.executor import Executor
from measureprop.engine.shard_view import ShardView
from measureprop.io.storage import files
from measureprop.io.storage.arrays import write_arrays, write_group
from measureprop.io.storage.graph_store import get_shard_directory
from measureprop.io.storage.heartbeat import read_heartbeat
from measureprop.methods.base import DISTRIBUTIONS_FIELD, IterationResult
from measureprop.methods.solver import SolverProgress, run_solver
from measureprop.problem.problem import Problem
from measureprop.problem.reshard import reshard_problem
from measureprop.results.result import Result
from measureprop.results.summary import build_summary, count_nodes
from measureprop.runs.checkpoint import CheckpointStore
from measureprop.runs.directory import RunDirectory
from measureprop.runs.lease import RunCancelledError, RunLease
from measureprop.runs.records import open_stored_shards
from measureprop.runs.run_files import CHECKPOINTS, RESULT, STATUS
from measureprop.runs.schema import StoredResult
from measureprop.runs.signals import StopSignals
from measureprop.runs.temporary import TemporaryDirectory, create_shared_directory

logger = logging.getLogger(__name__)

_COLUMN_BYTES = 13  # A node's label, score, margin and status.


def execute_problem(
    problem: Problem, memory: int | str | None = None, client: Any = None, run_dir: Any = None
) -> Result:
    """Solve `problem` and decide its labels. If `run_dir` holds the same job, resume it."""
    budget_bytes = None if memory is None else parse_bytes(memory)
    with collect_phase_times():
        if run_dir is None:
            result = _RunDriver(problem, budget_bytes, client).complete_run()
            result.budget_bytes = budget_bytes
            return result
        directory = RunDirectory(run_dir)
        directory.register_problem(problem, for_cluster=client is not None)
        result = resume_run(directory, budget_bytes, client)
        result.graph.id_objects = problem.graph.id_objects
        return result


def open_stored_result(directory: RunDirectory, problem: Problem | None = None) -> Result:
    """Return the result in `directory`. Its arrays are read on access."""
    problem, stored = problem or directory.read_problem(), directory.read_result()
    shard_arrays = directory.open_result_shards(stored)
    return Result(problem, stored.decision, shard_arrays, stored.summary, stored.history, execute_problem)


def resume_run(
    directory: RunDirectory, memory: int | str | None, client: Any, lease: RunLease | None = None
) -> Result:
    """Finish the job in `directory`, under a `lease` that the caller holds or else under a new one."""
    problem, budget_bytes = directory.read_problem(), None if memory is None else parse_bytes(memory)
    is_done = lease is None and read_heartbeat(directory / STATUS).get("state") == "done"
    if is_done and (result := _open_final_result(directory, problem)) is not None:
        result.budget_bytes = budget_bytes
        return result
    with contextlib.ExitStack() as stack:
        if lease is None:
            lease = RunLease(directory)
            stack.enter_context(lease.hold_lease())
        # Look for a result under the lease, because the previous owner could commit one until then.
        result = _open_final_result(directory, problem)
        result = result or _RunDriver(problem, budget_bytes, client, lease).complete_run()
        result.budget_bytes = budget_bytes
        lease.progress |= {"iteration": result.n_iter, "bound": result.bound, "converged": result.converged}
        return result


def _open_final_result(directory: RunDirectory, problem: Problem) -> Result | None:
    """Return the stored result, unless there is none or it stopped at a lower `max_iter`."""
    if not directory.has_result():
        return None
    result = open_stored_result(directory, problem)
    if result.summary["stopped_at_max_iter"] and result.n_iter < problem.max_iter:
        return None
    logger.info("The run in %s has finished already.", directory.path)
    return result


class _RunDriver:
    """The state of a run that survives the loss of a worker. `lease` is None without a run directory."""

    def __init__(
        self, problem: Problem, budget_bytes: int | None, client: Any, lease: RunLease | None = None
    ) -> None:
        self._problem, self._budget_bytes, self._client, self._lease = problem, budget_bytes, client, lease
        self._signals = StopSignals()
        self._scratch: TemporaryDirectory | None = None
        self._checkpoints: CheckpointStore | None = None
        self._supervisor: Any = None
        if lease is not None and not problem.method.capabilities.in_memory:
            directory = lease.directory
            self._checkpoints = CheckpointStore(
                directory / CHECKPOINTS, directory.read_job_digest(), problem.method, lease.check_owner
            )

    def complete_run(self) -> Result:
        try:
            with self._signals.install_handlers(), keep_cluster_active(self._client):
                if self._client is not None and not self._problem.method.capabilities.in_memory:
                    return self._solve_on_cluster()
                return self._solve_problem(LocalExecutor(self._problem.graph, self._budget_bytes))
        except BaseException:
            if self._scratch is not None:
                self._scratch.remove()
            elif self._checkpoints is not None:
                with contextlib.suppress(*files.STORAGE_ERRORS):
                    self._checkpoints.remove_uncommitted()
            raise

    def _solve_on_cluster(self) -> Result:
        from measureprop.engine.dask.recovery import ClusterSupervisor

        self._problem = reshard_problem(self._problem, for_cluster=True)
        graph = self._problem.graph
        shared_path = self._lease.directory.path if self._lease else None
        if self._lease is None and (scratch := create_shared_directory(self._client, graph)):
            self._scratch, shared_path = scratch, scratch.path
            self._checkpoints = CheckpointStore(
                files.join_path(scratch.path, CHECKPOINTS), "temporary", self._problem.method, durable=False
            )
        self._supervisor = ClusterSupervisor(self._client, graph, self._budget_bytes, shared_path)
        return self._supervisor.run_with_recovery(self._solve_problem, self._check_stop)

    def _solve_problem(self, executor: Executor) -> Result:
        problem, checkpoints, lease = self._problem, self._checkpoints, self._lease
        self._check_stop()
        with collect_phase_times() as phase_seconds:
            engine = Engine(
                problem.graph, problem.seeds, executor, self._client, problem.output.output_node_type
            )
            model = problem.rule.fit_model(
                engine, problem.method, problem.features, problem.max_iter, self._check_stop
            )
            progress = checkpoints.restore_latest(engine, problem.max_iter) if checkpoints else None
            callback = partial(self._handle_iteration, engine)
            progress = run_solver(engine, problem.method, problem.max_iter, progress, callback)
            with track_phase("decide"):
                decision = problem.rule.fit(
                    engine,
                    problem.method,
                    problem.features,
                    progress.state.resolution,
                    model,
                    problem.output.multi_label,
                )
                directory_name = f"shards-{uuid.uuid4().hex[:8]}"
                directory = self._create_result_directory(engine, directory_name)
                decide_shard = partial(
                    _decide_shard, decision, engine.output_node_type, directory, lease is not None
                )
                shards, counts = zip(*engine.map_shards(decide_shard), strict=True)
        summary = build_summary(problem, engine, progress, decision, sum(counts), phase_seconds)
        summary["held_out"] = model.report if model else {}
        summary["stopped_at_max_iter"] = self._is_at_max_iter(progress)
        summary["checkpoints"] = checkpoints.n_saved if checkpoints else 0
        summary |= self._supervisor.get_report() if self._supervisor else {}
        if lease is None:
            shard_arrays = (
                shards if directory is None else open_stored_shards(directory, shards, self._scratch)
            )
        else:
            run = RunDirectory(lease.directory.path, job_digest := lease.directory.read_job_digest())
            stored = StoredResult(
                job_digest, directory_name, list(shards), decision, summary, progress.history
            )
            with run.hold_lock():
                lease.check_owner()
                run.commit_result(stored)
            shard_arrays = run.open_result_shards(stored)
        if checkpoints and not (lease and self._is_at_max_iter(progress)):
            with contextlib.suppress(
                *files.STORAGE_ERRORS
            ):  # The result stands even if the lease is now lost.
                checkpoints.remove_all()
        return Result(problem, decision, shard_arrays, summary, progress.history, execute_problem)

    def _create_result_directory(self, engine: Engine, name: str) -> str | None:
        """Return the directory for the shards' results, or None if they stay in this process's memory."""
        graph = engine.graph
        if self._lease is not None:
            parent = self._lease.directory / RESULT
        elif graph.path if self._supervisor else engine.has_spilled:
            self._scratch = self._scratch or TemporaryDirectory()
            parent = self._scratch.path
        else:
            return None
        if self._checkpoints is not None:
            values_per_row = engine.seeds.n_classes * (1 + (POSTERIOR in engine.fields))
            row_bytes = values_per_row * engine.dtype.itemsize + _COLUMN_BYTES
            self._checkpoints.reclaim_space(graph.n_nodes * row_bytes)
        write_group(directory := files.join_path(parent, name))
        return directory

    def _is_at_max_iter(self, progress: SolverProgress) -> bool:
        return not progress.finished and len(progress.history) >= self._problem.max_iter

    def _handle_iteration(self, engine: Engine, progress: SolverProgress, latest: IterationResult) -> None:
        """Update the status, and write a checkpoint if one is due or a stop was requested."""
        lease, checkpoints, iteration = self._lease, self._checkpoints, len(progress.history)
        if lease is not None:
            lease.progress = {
                "iteration": iteration,
                "bound": latest.bound,
                "target": latest.target,
                "workers": len(engine.memory_plans) if self._supervisor else 0,
            }
            lease.check_owner(use_cached=True)
        if checkpoints is None or progress.finished:
            return
        save_checkpoint = partial(checkpoints.save_checkpoint, engine, progress)
        self._signals.deferred = lease is not None
        if self._is_at_max_iter(progress):
            if lease is not None:  # The run can then be resumed with a higher max_iter.
                save_checkpoint(all_fields=True)
        elif lease is not None and (lease.is_cancelled or self._signals.pending):
            save_checkpoint()
            message = "Saved iteration %s. Continue with: measureprop resume %s"
            logger.warning(message, f"{iteration:,}", lease.directory.path)
            self._check_stop()
        elif checkpoints.is_due(engine):
            save_checkpoint()
            if self._supervisor is not None:
                self._supervisor.handle_checkpoint()

    def _check_stop(self) -> None:
        self._signals.deferred = False
        self._signals.deliver_pending()
        if self._lease is not None and self._lease.is_cancelled:
            raise RunCancelledError(f"The run in {self._lease.directory.path} was cancelled.")


def _decide_shard(
    decision: Decision, node_type: str | None, directory: str | None, durable: bool, shard: ShardView
) -> tuple[dict[str, Any], np.ndarray]:
    """Return the shard's result arrays, or their entries once written to `directory`, and its node counts."""
    arrays = {"distributions": shard.fields[DISTRIBUTIONS_FIELD], **decision.compute_columns(shard)}
    if POSTERIOR in shard.fields:
        arrays[REFINED] = shard.fields[POSTERIOR]
    counts = count_nodes(
        arrays, shard.graph.read_type_mask(shard.shard_index, node_type), shard.seeds.n_classes
    )
    if directory is None:
        return arrays, counts
    return write_arrays(get_shard_directory(directory, shard.shard_index), arrays, durable), counts
