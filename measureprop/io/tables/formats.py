"""File format detection, and the `open_table` entry point that edges, seeds and vectors share.

Examples
--------
>>> with open_table("vectors.csv") as table:  # doctest: +SKIP
...     for rows in table.iter_batches(range(table.width)):
...         ids, first_feature = rows.parse_ids(0), rows.parse_numbers(1)
"""

import contextlib
import dataclasses
import io
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from measureprop.core.errors import InputError
from measureprop.core.messages import select_text
from measureprop.io.input_files import InputFile, ensure_seekable, get_display_name, is_path, open_file
from measureprop.io.options import TableOptions
from measureprop.io.tables.decoding import read_text_chunks
from measureprop.io.tables.headers import HeaderDetector
from measureprop.io.tables.partitions import append_partition_columns
from measureprop.io.tables.rows import Table
from measureprop.io.tables.text_table import TextTable
from measureprop.io.tables.typed_table import open_frame_table, open_parquet_table
from measureprop.io.tables.workbooks import convert_sheet_to_csv

_UNSUPPORTED_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook. Save it as .xlsx or CSV",
    rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a": "an archive. Unpack it, or compress it with gzip or zstd",
    rb"\x93NUMPY": (
        f"a NumPy array. Pass vectors with {select_text('Vectors', '--vectors')}, and edges as CSV or Parquet"
    ),
    rb"\x80[\x02-\x05]": "a pickle, which is never loaded. Export it as CSV or Parquet",
    rb"ARROW1\0": "an Arrow file. Export it as Parquet",
    rb"(?i)\s*<(\?xml|!doctype|html|graphml|gexf)\b": "XML or HTML. Export its table as CSV",
    rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\[': "JSON. Export it as CSV or Parquet",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data with git lfs pull",
}


@contextlib.contextmanager
def open_table(
    source: Any,
    options: TableOptions | None = None,
    detector: HeaderDetector | None = None,
    name: str = "the table",
) -> Iterator[Table]:
    """Open an in-memory table, or a file, whose format is detected from its content.

    Parameters
    ----------
    source : InputFile, path, "-", URL, data frame, Arrow table, array or list of rows
    options : TableOptions, optional
    detector : HeaderDetector, optional
        Decides whether a text table's first row is a header, if ``options.header`` is None.
    name : str
        The display name of an in-memory table.
    """
    if is_path(source):
        source = InputFile(os.fspath(source), 0)
    if not isinstance(source, InputFile):
        yield open_frame_table(source, name)
        return
    options, detector = options or TableOptions(), detector or HeaderDetector()
    name = get_display_name(source.path)
    with open_file(source.path) as (stream, magic):
        if is_binary_table(magic, name):
            table = open_binary_table(stream, magic, name, options, detector)
        else:
            table = TextTable(read_text_chunks(stream, name, options.encoding), name, options, detector)
        yield append_partition_columns(table, source.partition)


def is_binary_table(magic: bytes, name: str) -> bool:
    """Return whether `magic` starts a Parquet file or a workbook. An unsupported format raises InputError."""
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, magic):
            raise InputError(f"{name} is {description}.")
    return re.match(rb"PAR1[\x15\x19\0]|PK\x03\x04", magic) is not None  # PAR1 alone is also a gene.


def open_binary_table(
    stream: BinaryIO, magic: bytes, name: str, options: TableOptions, detector: HeaderDetector
) -> Table:
    """Open a Parquet file or a workbook, according to `magic`."""
    if magic.startswith(b"PAR1"):
        return open_parquet_table(ensure_seekable(stream), name)
    text = io.BytesIO(convert_sheet_to_csv(ensure_seekable(stream), name, options.sheet, detector))
    return TextTable(
        read_text_chunks(text, name, None), name, dataclasses.replace(options, separator=","), detector
    )
