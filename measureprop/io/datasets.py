"""Directories that are one table: Hive-partitioned data sets and Delta Lake tables."""

import re
import tempfile
import urllib.parse
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from measureprop.core.errors import InputError

Partition = tuple[tuple[str, str], ...]
"""The names and values of a file's partition keys. A null is an empty string."""

DELTA_LOG = "_delta_log"


def parse_hive_partitions(relative_paths: Sequence[str]) -> list[Partition]:
    """Return the keys in each path's directories, such as ``label=cat/``. They are text, so 007 is not 7."""
    keys = (key for path in relative_paths for key in re.findall(r"(?:^|/)([^/=]+)=[^/]*(?=/)", path))
    if not (names := list(dict.fromkeys(map(urllib.parse.unquote, keys)))):
        return [()] * len(relative_paths)
    import pyarrow.dataset as ds

    partitioning = ds.HivePartitioning(pa.schema([(name, pa.string()) for name in names]))
    partitions = (ds.get_partition_keys(partitioning.parse(path)) for path in relative_paths)
    return [tuple((name, values.get(name) or "") for name in names) for values in partitions]


def list_delta_files(filesystem: Any, directory: str, name: str) -> list[tuple[str, int, Partition]]:
    """Return the relative path, size and partition of each file in a Delta table's current version."""
    try:
        import deltalake
    except ImportError:
        raise InputError(
            f"{name} is a Delta table, whose directory also holds deleted rows. "
            "Install measureprop[delta] to read it through its log, or export it as Parquet."
        ) from None
    with tempfile.TemporaryDirectory() as local_directory:
        # deltalake has its own object store client, so it gets a copy of the log.
        filesystem.get(f"{directory}/{DELTA_LOG}", f"{local_directory}/{DELTA_LOG}", recursive=True)
        table = deltalake.DeltaTable(local_directory)
        settings, keys = table.metadata().configuration, table.metadata().partition_columns
        has_deletion_vectors = "deletionVectors" in (table.protocol().reader_features or ())
        if has_deletion_vectors or settings.get("delta.columnMapping.mode", "none") != "none":
            raise InputError(
                f"{name} is a Delta table with deletion vectors or column mapping, which are not supported. "
                "Export it as Parquet."
            )
        actions = pa.table(table.get_add_actions(flatten=True)).to_pylist()
    return sorted(
        (
            urllib.parse.unquote(action["path"]),
            action["size_bytes"],
            tuple((key, "" if (value := action[f"partition.{key}"]) is None else str(value)) for key in keys),
        )
        for action in actions
    )
