"""Text decoding: a stream into line-aligned UTF-8 chunks, and binary cells into strings."""

import codecs
import logging
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import webencodings

from measureprop.core.arrow import get_text_bytes
from measureprop.core.errors import InputError
from measureprop.core.limits import MAX_LINE_BYTES
from measureprop.core.messages import Message, name_table_option

logger = logging.getLogger(__name__)

CHUNK_BYTES = 2**20
_FALLBACK_ENCODING = "windows-1252"

_ENCODING_HINT = (
    "Save the file as UTF-8, or specify its encoding, such as "
    f"{name_table_option('encoding', 'windows-1251')}."
)


class LongLineError(Exception):
    """The line after the last chunk exceeds `MAX_LINE_BYTES`. The caller adds the line number."""


def make_long_line_error(name: str, line: int) -> InputError:
    """Return the InputError for a line or quoted cell that exceeds `MAX_LINE_BYTES`."""
    return InputError(
        f"{name}, line {line}: longer than the limit of {MAX_LINE_BYTES:,} bytes. "
        "Check that this is a text table, and that its quotes are closed."
    )


def read_text_chunks(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[bytes]:
    """Decode a stream by its byte-order mark, or else as `encoding`, or else as UTF-8 or Windows-1252.

    Undecodable bytes are preserved, so that `decode_cells` can report their line.
    """
    detected = encoding and "given"
    for chunk in _read_line_aligned_chunks(stream, name, encoding):
        if not detected and not chunk.isascii():  # The encodings agree on ASCII.
            from bs4 import UnicodeDammit

            detected = UnicodeDammit(chunk, ["utf-8", _FALLBACK_ENCODING]).original_encoding or "utf-8"
            if detected == _FALLBACK_ENCODING:
                message = f"{name} is not UTF-8, so it is read as Windows-1252. If that is wrong:"
                logger.warning(Message(f"{message} {_ENCODING_HINT}"))
        if detected == _FALLBACK_ENCODING:
            chunk = chunk.decode(_FALLBACK_ENCODING, "surrogateescape").encode(errors="surrogateescape")
        yield chunk


def _read_line_aligned_chunks(stream: BinaryIO, name: str, encoding: str | None) -> Iterator[bytes]:
    try:
        "".encode(encoding or "utf-8")
        codec = webencodings.Encoding(encoding, codecs.lookup(encoding or "utf-8"))
    except (LookupError, UnicodeError):
        raise InputError(f"{encoding!r} is not an encoding. Try utf-8, windows-1252 or utf-16-le.") from None
    remainder = b""
    try:
        raw_chunks = iter(lambda: stream.read(CHUNK_BYTES), b"")
        for text in webencodings.iter_decode(raw_chunks, codec, errors="surrogateescape")[0]:
            data = remainder + text.encode(errors="surrogateescape")
            end = 0
            while (next_end := _find_last_line_end(data, end, end + MAX_LINE_BYTES + 1)) > end:
                end = next_end
            if end:
                yield data[:end]
            remainder = data[end:]
            if len(remainder) > MAX_LINE_BYTES + 1:
                raise LongLineError
    except UnicodeError as error:
        raise InputError(f"{name} cannot be decoded: {error}. {_ENCODING_HINT}") from None
    except OSError as error:
        raise InputError(f"{name} is corrupt or truncated: {error}. Copy or export it again.") from None
    if remainder:
        yield remainder + b"\n"


def _find_last_line_end(data: bytes, start: int, stop: int) -> int:
    """Return the end offset of the last complete line in ``data[start:stop]``, or 0. Never splits a CRLF."""
    end = data.rfind(b"\n", start, stop) + 1
    end = max(end, data.rfind(b"\r", max(start, end), min(stop, len(data) - 1)) + 1)
    return end + 1 if end and data[end - 1 : end + 1] == b"\r\n" else end


def decode_cells(cells: pa.Array, lines: np.ndarray, name: str) -> pa.Array:
    """Decode column-major binary `cells` as UTF-8. `lines` gives each row's line number for errors."""
    try:
        return cells.cast(pa.string())
    except pa.ArrowInvalid:
        line, cell = min(
            (lines[index % len(lines)], cell)
            for index, cell in enumerate(cells.to_pylist())
            if cell.decode(errors="replace").encode() != cell
        )
        raise InputError(
            f"{name}, line {line}: {format_excerpt(cell)} cannot be decoded. {_ENCODING_HINT}"
        ) from None


def trim_whitespace(text: pa.Array) -> pa.Array:
    """Strip leading and trailing Unicode whitespace."""
    # As int8, every byte of a whitespace character is at most 32.
    has_spaces = np.frombuffer(get_text_bytes(text), np.int8).min(initial=127) <= 32
    return pc.utf8_trim_whitespace(text) if has_spaces else text


def format_excerpt(raw: bytes) -> str:
    """Return the first 60 bytes of `raw`, quoted for a message."""
    return repr(raw.strip()[:60].decode(errors="replace"))
