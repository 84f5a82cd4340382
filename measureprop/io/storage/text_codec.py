"""zarr's ``vlen-utf8`` codec: an item count, then each item's length and bytes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from measureprop.core.arrow import from_text, get_text_buffers, make_text_array
from measureprop.jit.decorators import kernel


def encode_text(text: pa.Array | pa.ChunkedArray) -> list[np.ndarray]:
    """Return the buffers that form the chunk for `text`."""
    if not len(text):
        return []
    if text.null_count:
        raise ValueError("Stored text cannot contain nulls.")
    text = text.cast(pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.combine_chunks()
    lengths = np.diff(get_text_buffers(text)[0]).astype("<u4").view(np.uint8)
    prefixes = make_text_array(np.arange(len(text) + 1, dtype=np.int64) * 4, lengths)
    offsets, data = get_text_buffers(
        pc.binary_join_element_wise(prefixes, text, from_text([""]).cast(text.type)[0])
    )
    return [np.array([len(text)], "<u4").view(np.uint8), data[offsets[0] : offsets[-1]]]


def decode_text(chunk: np.ndarray, count: int) -> pa.Array | None:
    """Return the `count` strings in `chunk`, or None if it is malformed."""
    offsets = np.zeros(count + 1, np.int64)
    data = np.empty(max(len(chunk) - 4 * (count + 1), 0), np.uint8)
    if count and not _split_text(chunk, offsets, data):
        return None
    text = make_text_array(offsets, data)
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        return None
    return text


@kernel
def _split_text(chunk: np.ndarray, offsets: np.ndarray, data: np.ndarray) -> bool:
    end = 0
    for item in range(len(offsets) - 1):
        offset = end + 4 * (item + 1)
        length = 0
        for byte in range(4):
            length |= np.int64(chunk[offset + byte]) << (8 * byte)  # type: ignore[assignment]
        if end + length > len(data):
            return False
        for byte in range(length):
            data[np.uint64(end + byte)] = chunk[np.uint64(offset + 4 + byte)]
        end += length
        offsets[item + 1] = end
    return end == len(data)
