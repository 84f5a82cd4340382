"""A run directory: a job, its checkpoints and its result. ``docs/format.md`` describes the layout."""

import contextlib
import dataclasses
import os
from functools import partial
from typing import Any

from measureprop.core.errors import InputError, StoreError
from measureprop.core.messages import name_option, select_text
from measureprop.core.progress import track_phase
from measureprop.core.urls import redact_path
from measureprop.io.storage import files
from measureprop.io.storage.arrays import METADATA_FILE, make_corruption_error
from measureprop.io.storage.graph_store import StoredGraph, write_graph
from measureprop.io.storage.manifest import (
    compute_json_digest,
    read_manifest,
    read_store_kind,
    write_manifest,
)
from measureprop.partition.temporary import is_persistent
from measureprop.problem.problem import Problem
from measureprop.problem.reshard import reshard_problem
from measureprop.runs import schema
from measureprop.runs.lease import write_initial_status
from measureprop.runs.records import (
    StoredArrays,
    compute_fingerprint,
    open_stored_shards,
    read_record,
    write_record,
)
from measureprop.runs.run_files import GRAPH, KIND, PROBLEM, RESULT, VERSION, RunFiles


class RunDirectory(RunFiles):
    """Reads and writes the problem and the result of a run."""

    def register_problem(self, problem: Problem, for_cluster: bool) -> None:
        """Store `problem` unless it is stored already. Raises InputError if a different one is.

        Of several processes that start on a new directory, the first to lock it stores its problem.
        """
        self.check_usable()
        if any(redact_path(path) != path for path in problem.output.carry_from or ()):
            raise InputError(
                f"A run directory stores {name_option('carry_from')}, so that URL cannot have credentials "
                "or a query."
            )
        stored = schema.PROBLEM.encode_keys(problem)
        parameters = {key: value for key, value in stored.items() if key not in schema.NON_PARAMETER_KEYS}
        if problem.feature_source and problem.feature_source.is_graph_vectors:  # They follow from the graph.
            del parameters["features"]
        digests = {
            "graph": problem.graph.digest,
            "seeds": compute_fingerprint((problem.seeds, problem.classes)),
            "parameters": compute_fingerprint(parameters),
        }
        body = self._read_body() or self._claim_directory(problem, digests, for_cluster)
        if mismatches := [name for name in digests if digests[name] != body["job"][name]]:
            raise InputError(
                f"{self.path} holds a run that differs in its {' and '.join(mismatches)}. Choose another run "
                "directory, or continue that run with `resume`."
            )
        self._job_digest = compute_json_digest(digests)
        if body["graph"] != GRAPH and is_persistent(problem.graph):
            body["graph"] = problem.graph.path  # The store may have moved.
        self._update_manifest(body | _get_invocation_keys(problem))

    def set_max_iter(self, max_iter: int) -> None:
        self._update_manifest(self.read_run_manifest() | {"max_iter": max_iter})

    def read_problem(self) -> Problem:
        body = self.read_run_manifest()
        graph = StoredGraph(self._resolve_graph_path(body))
        if graph.digest != body["graph_digest"]:
            raise StoreError(
                f"{graph.path} holds another graph than the one that the run in {self.path} started with. "
                "Restore that graph, or restart in another run directory."
            )
        decode_problem = partial(
            schema.PROBLEM.decode_keys, graph=graph, max_iter=body["max_iter"], output_path=body.get("output")
        )
        problem = read_record(self / PROBLEM, "problem", decode_problem)
        if problem.seeds.digest != body["seeds_digest"]:
            raise make_corruption_error(self / PROBLEM, "holds the seeds of another run")
        return dataclasses.replace(problem, inputs=(*problem.inputs, graph.path, *self.list_reserved_paths()))

    def read_result(self) -> schema.StoredResult:
        if not self.has_result():
            raise StoreError(
                f"The run in {self.path} has not finished. See "
                f"{select_text('measureprop.Job.status', '`measureprop status`')}, or continue it with "
                "`resume`."
            )
        stored = read_record(self / RESULT, "result", schema.RESULT.decode_keys)
        if stored.job_digest != self.read_job_digest():
            raise make_corruption_error(self / RESULT, "is the result of another run")
        return stored

    def open_result_shards(self, stored: schema.StoredResult) -> list[StoredArrays]:
        """Return each shard's arrays of the result `stored`, which are read on access."""
        directory = files.join_path(self / RESULT, stored.directory_name)
        check_current = partial(self._check_current_result, stored.directory_name)
        return open_stored_shards(directory, stored.shard_entries, check_current=check_current)

    def commit_result(self, stored: schema.StoredResult) -> None:
        """Write the manifest of a result whose shards are written, and delete those of other results.

        The caller holds the directory's lock.
        """
        array_group = f"{stored.directory_name}/arrays"
        write_record(self / RESULT, "result", schema.RESULT.encode_keys(stored), array_group)
        for name in set(files.list_names(self / RESULT)) - {stored.directory_name, METADATA_FILE}:
            files.discard_path(files.join_path(self / RESULT, name))

    def _check_current_result(self, directory_name: str) -> None:
        if self.read_result().directory_name != directory_name:
            raise StoreError(f"The result in {self.path} was replaced while in use. Open it again.") from None

    def _read_body(self) -> dict[str, Any]:
        """Return the manifest's body, which is empty until a job has been saved."""
        return read_manifest(self.path, KIND, VERSION) if read_store_kind(self.path) else {}

    def _claim_directory(
        self, problem: Problem, digests: dict[str, str], for_cluster: bool
    ) -> dict[str, Any]:
        """Save `problem` unless another process saves one first, and return the manifest's body."""
        with track_phase("save job"), self.hold_lock() as lock:
            self.check_usable()
            if body := self._read_body():
                return body
            write_manifest(self.path, KIND, VERSION, {})
            body = {
                "job": digests,
                **self._write_problem(problem, for_cluster),
                **_get_invocation_keys(problem),
            }
            write_initial_status(self)
            lock.check_owner()
            write_manifest(self.path, KIND, VERSION, body)
            return body

    def _resolve_graph_path(self, body: dict[str, Any]) -> str:
        """Return the stored absolute path, or the relative one if the graph moved with this directory."""
        if body["graph"] == GRAPH:
            return self / GRAPH
        if "graph_beside" in body and not files.is_remote(self.path) and not files.path_exists(body["graph"]):
            moved_path = os.path.normpath(self / body["graph_beside"])
            return moved_path if files.path_exists(moved_path) else body["graph"]
        return body["graph"]

    def _update_manifest(self, body: dict[str, Any]) -> None:
        if body != self.read_run_manifest():
            write_manifest(self.path, KIND, VERSION, body)

    def _write_problem(self, problem: Problem, for_cluster: bool) -> dict[str, Any]:
        problem = dataclasses.replace(problem, inputs=tuple(map(redact_path, problem.inputs)))
        graph, graph_path = problem.graph, problem.graph.path
        if not is_persistent(graph):
            problem = reshard_problem(problem, for_cluster)
            graph, graph_path = write_graph(problem.graph, self / GRAPH, overwrite=True), GRAPH
            if "vectors" in graph.report:
                from measureprop.neighbors.fitted import copy_fitted_vectors

                copy_fitted_vectors(problem.graph, graph.shards_directory)
        write_record(self / PROBLEM, "problem", schema.PROBLEM.encode_keys(problem))
        body = {"graph": graph_path, "graph_digest": graph.digest, "seeds_digest": problem.seeds.digest}
        if os.path.isabs(str(graph_path)) and os.path.isabs(self.path):
            with contextlib.suppress(ValueError):  # On Windows they may be on different drives.
                body["graph_beside"] = os.path.relpath(str(graph_path), self.path)
        return body


def _get_invocation_keys(problem: Problem) -> dict[str, Any]:
    """Return the manifest's keys that may change when a job is repeated. A signed URL is omitted."""
    path = problem.output_path
    return {"max_iter": problem.max_iter} | ({"output": path} if path and redact_path(path) == path else {})
