"""Checkpoints of the engine's fields and seeds and of the solver's progress.

Each shard's fields are written by the process that holds them, so any number of workers can restore them.
"""

import contextlib
import logging
import shutil
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial

from measureprop.cluster.timeouts import get_checkpoint_interval
from measureprop.core.errors import InputError, StoreError
from measureprop.core.messages import name_option
from measureprop.core.progress import track_phase
from measureprop.engine.engine import Engine
from measureprop.engine.shard_view import ShardView
from measureprop.io.storage import files
from measureprop.io.storage.arrays import (
    METADATA_FILE,
    ArrayEntry,
    CorruptStoreError,
    write_arrays,
    write_group,
)
from measureprop.io.storage.graph_store import get_shard_directory
from measureprop.io.storage.manifest import has_valid_checksum
from measureprop.methods.base import Method
from measureprop.methods.solver import SolverProgress
from measureprop.runs import schema
from measureprop.runs.records import open_stored_shards, read_record, translate_schema_errors, write_record
from measureprop.runs.schema import ENGINE_FIELD_NAMES, STORED_FIELD_NAMES, StoredCheckpoint

logger = logging.getLogger(__name__)

KIND = "checkpoint"

_INTERVAL_PER_WRITE_TIME = 25  # Checkpoints then take 4% of the run time.
_MIN_INTERVAL_SECONDS = 2.0
_ESTIMATED_BYTES_PER_SECOND = 400e6  # Per process. Used until a checkpoint has been timed.
_ESTIMATED_SECONDS_PER_ARRAY = 0.005
_MIN_RECLAIM_BYTES = 10**9  # The newest checkpoint is never deleted to free space for a smaller write.


class CheckpointStore:
    """The last two checkpoints of the job with the digest `job_digest`.

    `check_owner` is called before each commit and deletion, and raises if the lease is lost.
    With ``durable=False``, arrays are not synced to disk.
    """

    def __init__(
        self,
        directory: str,
        job_digest: str,
        method: Method,
        check_owner: Callable[[], None] = lambda: None,
        durable: bool = True,
    ) -> None:
        self.directory, self.n_saved = directory, 0
        self._job_digest, self._method = job_digest, method
        self._check_owner, self._durable = check_owner, durable
        self._interval_start = time.perf_counter()
        self._write_seconds: float | None = None
        self._fixed_interval_seconds = get_checkpoint_interval()

    def is_due(self, engine: Engine) -> bool:
        """Return whether the checkpoint interval has elapsed."""
        elapsed_seconds = time.perf_counter() - self._interval_start
        if self._fixed_interval_seconds is not None:
            return elapsed_seconds >= self._fixed_interval_seconds
        if elapsed_seconds < _MIN_INTERVAL_SECONDS:
            return False
        names = _list_saved_fields(engine, all_fields=False)
        estimated_seconds = _compute_size_bytes(engine, names) / _ESTIMATED_BYTES_PER_SECOND
        estimated_seconds += len(names) * engine.graph.n_shards * _ESTIMATED_SECONDS_PER_ARRAY
        write_seconds = self._write_seconds or estimated_seconds / len(engine.memory_plans)
        return elapsed_seconds >= _INTERVAL_PER_WRITE_TIME * write_seconds

    def save_checkpoint(self, engine: Engine, progress: SolverProgress, all_fields: bool = False) -> None:
        """Write a checkpoint. With `all_fields`, a restored run can finish without another iteration."""
        start_time, names = time.perf_counter(), _list_saved_fields(engine, all_fields)
        directory = files.join_path(self.directory, f"{len(progress.history):09d}-{uuid.uuid4().hex[:8]}")
        stored_progress = schema.encode_progress(self._method, progress)
        fields = {STORED_FIELD_NAMES[name]: field for name, field in engine.fields.items()}
        with track_phase("checkpoint"):
            self.reclaim_space(_compute_size_bytes(engine, names))
            write_group(self.directory)
            entries = engine.map_shards(partial(_write_shard_fields, directory, names, self._durable))
            self._check_owner()
            checkpoint = StoredCheckpoint(
                self._job_digest,
                all_fields,
                stored_progress,
                engine.seeds,
                fields,
                engine.dtype.name,
                entries,
            )
            write_record(directory, KIND, schema.CHECKPOINT.encode_keys(checkpoint))
        self._interval_start = time.perf_counter()
        self._write_seconds = self._interval_start - start_time
        self.n_saved += 1

    def restore_latest(self, engine: Engine, max_iter: int) -> SolverProgress | None:
        """Load the newest intact checkpoint into `engine`. Return None if there is none.

        A corrupt checkpoint is deleted. An intact one that cannot be interpreted raises StoreError.
        """
        for name in reversed(self._list_committed()):
            directory = files.join_path(self.directory, name)
            try:
                return self._restore_checkpoint(directory, engine, max_iter)
            except StoreError as error:
                if not isinstance(error, CorruptStoreError) and has_valid_checksum(directory):
                    raise
                logger.warning("Skipping a corrupt checkpoint. %s", error)
                engine.allocate_fields({}, "float32")
                self._remove_checkpoint(name)
        return None

    def reclaim_space(self, size_bytes: int) -> None:
        """Delete all but the newest checkpoint, and that one too if only this lets a large write fit."""
        newest = self._list_committed()[-1:]
        for name in set(files.list_names(self.directory)) - {*newest, METADATA_FILE}:
            self._remove_checkpoint(name)
        if newest and size_bytes >= _MIN_RECLAIM_BYTES and not files.is_remote(self.directory):
            missing_bytes = 1.02 * size_bytes - shutil.disk_usage(self.directory).free
            if 0 < missing_bytes <= self._read_stored_bytes(newest[0]):
                logger.warning("Deleting the last checkpoint, because the disk has too little free space.")
                self._remove_checkpoint(newest[0])

    def remove_uncommitted(self) -> None:
        """Delete the files of interrupted checkpoint writes."""
        for name in set(files.list_names(self.directory)) - {*self._list_committed(), METADATA_FILE}:
            self._remove_checkpoint(name)

    def remove_all(self) -> None:
        """Delete every checkpoint."""
        self._check_owner()
        files.discard_path(self.directory)

    def _restore_checkpoint(self, directory: str, engine: Engine, max_iter: int) -> SolverProgress:
        checkpoint: StoredCheckpoint = read_record(directory, KIND, schema.CHECKPOINT.decode_keys)
        if checkpoint.job_digest != self._job_digest:
            raise InputError(
                f"{directory} is a checkpoint of another graph, other seeds or other parameters. "
                "Delete it to restart the run."
            )
        with translate_schema_errors(directory, KIND):
            progress = schema.decode_progress(self._method, checkpoint.progress)
            fields = {ENGINE_FIELD_NAMES[name]: field for name, field in checkpoint.fields.items()}
            shard_entries = [
                {ENGINE_FIELD_NAMES[name]: entry for name, entry in entries.items()}
                for entries in checkpoint.shard_entries
            ]
        iteration_count = len(progress.history)
        if iteration_count + (not checkpoint.has_all_fields) > max_iter:
            raise InputError(
                f"{name_option('max_iter', max_iter)} must exceed the checkpoint's iteration count, "
                f"{iteration_count:,}."
            )
        with track_phase("restore"):
            engine.allocate_fields(fields, checkpoint.dtype)
            engine.load_fields(open_stored_shards(directory, shard_entries, stored_names=STORED_FIELD_NAMES))
            if checkpoint.seeds.digest != engine.seeds.digest:  # Version 0.1.0 saved solves without a fold.
                self._method.update_seeds(engine, progress.state)
        logger.info("Restored the checkpoint of iteration %s.", f"{iteration_count:,}")
        self._interval_start = time.perf_counter()
        return progress

    def _list_committed(self) -> list[str]:
        names = files.list_names(self.directory)
        return [
            name for name in names if files.path_exists(files.join_path(self.directory, name, METADATA_FILE))
        ]

    def _read_stored_bytes(self, name: str) -> int:
        checkpoint = read_record(files.join_path(self.directory, name), KIND, schema.CHECKPOINT.decode_keys)
        return sum(entry["bytes"] for entries in checkpoint.shard_entries for entry in entries.values())

    def _remove_checkpoint(self, name: str) -> None:
        self._check_owner()
        directory = files.join_path(self.directory, name)
        with contextlib.suppress(*files.STORAGE_ERRORS):  # The manifest goes first, which uncommits it.
            files.remove_file(files.join_path(directory, METADATA_FILE))
        files.discard_path(directory)


def _list_saved_fields(engine: Engine, all_fields: bool) -> list[str]:
    return [name for name, field in engine.fields.items() if all_fields or field.saved]


def _compute_size_bytes(engine: Engine, names: Sequence[str]) -> int:
    return engine.graph.n_nodes * sum(engine.fields[name].width for name in names) * engine.dtype.itemsize


def _write_shard_fields(
    directory: str, names: Sequence[str], durable: bool, shard: ShardView
) -> dict[str, ArrayEntry]:
    arrays = {STORED_FIELD_NAMES[name]: shard.fields[name] for name in names}
    return write_arrays(get_shard_directory(directory, shard.shard_index), arrays, durable)
