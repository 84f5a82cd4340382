"""Encode record batches as CSV, with parallel formatting and compression.

Arrow's CSV writer quotes either every text cell or none, so lines are assembled with its string kernels.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_numpy, from_text, get_text_bytes, match_regex
from measureprop.core.threads import get_thread_count, map_on_threads
from measureprop.io.tables.formulas import escape_formulas

_CHUNK_ROWS = 2**15
_MAX_CHUNKS = 32  # In memory at once.


def encode_csv(
    batches: Iterable[pa.RecordBatch], names: Sequence[str], separator: str, codec: str | None
) -> Iterator[pa.Buffer]:
    """Yield the header, then the rows. Chunks are compressed independently, as gzip and zstd allow."""

    def encode_chunk(columns: Sequence[pa.Array]) -> pa.Buffer:
        text = _format_lines(columns, separator)
        return pa.Codec(codec, compression_level=3).compress(text) if codec else text

    yield encode_chunk([from_text([name]) for name in names])
    column_slices = (
        batch.slice(start, _CHUNK_ROWS).columns
        for batch in batches
        for start in range(0, len(batch), _CHUNK_ROWS)
    )
    while group := list(itertools.islice(column_slices, min(2 * get_thread_count(), _MAX_CHUNKS))):
        yield from map_on_threads(encode_chunk, group)


def _format_lines(columns: Sequence[pa.Array], separator: str) -> pa.Buffer:
    delimiter, newline, empty = from_text([separator, "\n", ""])
    cells = [_format_cells(column, separator) for column in columns]
    cells[-1] = pc.binary_join_element_wise(cells[-1], empty, newline, null_handling="replace")
    return get_text_bytes(pc.binary_join_element_wise(*cells, delimiter, null_handling="replace"))


def _format_cells(values: pa.Array, separator: str) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        if len(values.dictionary) > len(values):
            return _format_cells(values.dictionary_decode(), separator)
        return _format_cells(values.dictionary, separator).take(values.indices)
    text = values.cast(pa.string())
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return text
    # Fast pre-check on the raw bytes: most columns contain none of these characters.
    data = get_text_bytes(text).to_pybytes()
    if any(character in data for character in b"=+-@\t\r"):
        text = escape_formulas(text)
    if any(character in data for character in b'"\r\n\t #%' + separator.encode()):
        needs_quotes = match_regex(text, rf'["\r\n{separator}]|^[#%\s]|\s$')
        if needs_quotes.any():
            quote, empty = from_text(['"', ""])
            quoted = pc.binary_join_element_wise(quote, pc.replace_substring(text, '"', '""'), quote, empty)
            text = pc.if_else(from_numpy(needs_quotes), quoted, text)
    return text
