"""Write record batches as one Parquet file, or as a directory with a file per row group.

dask reads a directory as one partition per file, but splits a single file only if it is very large.
"""

import contextlib
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import pyarrow as pa

from measureprop.core.errors import InputError
from measureprop.core.signals import exit_on_termination
from measureprop.core.urls import is_url
from measureprop.io.storage.files import sync_paths, translate_write_errors

ROW_GROUP_ROWS = 2**18

_FILE_NAME = "measureprop-{:06d}.parquet"
_FILE_NAME_PATTERN = re.compile(r"measureprop-\d{6}\.parquet")


def iter_row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.Table]:
    """Regroup `batches` into tables of `ROW_GROUP_ROWS` rows, and a last one that may be shorter."""
    pending = pa.Table.from_batches([], schema)
    for batch in batches:
        pending = pa.concat_tables([pending, pa.Table.from_batches([batch])])
        while len(pending) > ROW_GROUP_ROWS:
            yield pending[:ROW_GROUP_ROWS]
            pending = pending[ROW_GROUP_ROWS:]
    yield pending


def write_parquet(row_groups: Iterable[pa.Table], schema: pa.Schema, file: BinaryIO) -> None:
    """Write one Parquet file."""
    import pyarrow.parquet as pq

    # Dictionary-encode only low-cardinality columns. Without Arrow's schema, readers see plain columns.
    repeated = [field.name for field in schema if pa.types.is_dictionary(field.type)]
    with pq.ParquetWriter(
        file, schema, use_dictionary=repeated, store_schema=False, write_page_checksum=True
    ) as writer:
        for row_group in filter(len, row_groups):
            writer.write_table(row_group)


def is_parquet_directory(path: str) -> bool:
    """Return whether `path` is local and ends in ``.parquet/``."""
    return path.lower().endswith((".parquet/", f".parquet{os.sep}")) and not is_url(path)


def check_parquet_directory(path: str, input_paths: Iterable[str]) -> None:
    """Raise InputError if replacing `path` would delete anything but an earlier output that is no input."""
    path = os.path.realpath(path)
    if not os.path.exists(path):
        return
    if not os.path.isdir(path) or not all(map(_FILE_NAME_PATTERN.fullmatch, os.listdir(path))):
        raise InputError(
            f"The output {path} exists and is not an earlier output directory. Choose another name."
        )
    if any(input_path.startswith(path + os.sep) for input_path in input_paths):
        raise InputError(f"The output {path} contains an input. Choose another name.")


def write_parquet_directory(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    path: str,
    open_file: Callable[[str], contextlib.AbstractContextManager[BinaryIO]],
) -> None:
    """Write the files beside `path`, and then swap directories, so that no reader sees a mixture."""
    parent, name = os.path.split(path)
    scratch = os.path.join(parent, f".{name[:40]}.{secrets.token_hex(4)}.tmp")
    new_path, old_path = os.path.join(scratch, "new"), os.path.join(scratch, "old")
    with exit_on_termination():
        try:
            with translate_write_errors(path):
                os.makedirs(new_path)
                if os.path.isdir(path):
                    shutil.copymode(path, new_path)
            for index, row_group in enumerate(iter_row_groups(batches, schema)):
                with open_file(os.path.join(new_path, _FILE_NAME.format(index))) as file:
                    write_parquet([row_group], schema, file)
            check_parquet_directory(path, ())
            with translate_write_errors(path):
                if os.path.exists(path):
                    os.rename(path, old_path)
                os.rename(new_path, path)
        finally:
            if os.path.exists(old_path) and not os.path.exists(path):
                os.rename(old_path, path)
            shutil.rmtree(scratch, ignore_errors=True)
    sync_paths([parent])
